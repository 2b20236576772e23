"""Programs and notebooks written against a release keep working."""

import json
import re
import subprocess
import sys
from importlib import import_module
from pkgutil import resolve_name

import nbformat
import pytest

from autograder.core.released_names import MOVED
from autograder.exercises import find
from tools.record_release import help_of, parameters_of


@pytest.fixture
def interface(held):
    return json.loads((held / "interface.json").read_bytes())


def test_functions_and_classes_keep_their_names_and_parameters(interface):
    changed = {}
    for name, then in interface["names"].items():
        now = parameters_of(resolve_name(name))
        if then and [parameter for parameter in now if parameter in then] != then:
            changed[name] = then, now
    assert len(interface["names"]) > 100 and changed == {}


def test_commands_keep_their_flags(interface):
    for command, flags in interface["flags"].items():
        text = help_of(command.split())
        assert text.startswith(f"usage: tirx-course {command}")
        assert set(flags) <= set(re.findall(r"--[\w-]+", text))


def test_exercises_keep_their_ids_and_points(interface):
    assert {name: find(name).points for name in interface["exercises"]} == interface["exercises"]


def test_all_that_the_notebooks_and_the_class_import_resolves(held):
    notebooks = [nbformat.read(path, 4) for path in held.glob("copy/**/*.ipynb")]
    text = "\n".join(cell.source for notebook in notebooks for cell in notebook.cells)
    imports = set(re.findall(r"(?m)^from autograder\S* import (?:\([^)]*\)|.*)", text))
    assert len(imports) > 20
    exec("\n".join(imports), {})
    plugins = re.findall(
        r'"(autograder\.[\w.]+)"', (held / "class/nbgrader_config.json").read_text()
    )
    assert len(plugins) == 4 and all(isinstance(resolve_name(name), type) for name in plugins)


@pytest.mark.parametrize("old", [name for name in MOVED if not name.endswith("__main__")])
def test_a_moved_module_is_the_same_under_its_old_name(old):
    assert import_module(f"autograder.{old}") is import_module(f"autograder.{MOVED[old]}")


def test_the_job_runner_starts_by_its_old_name():
    usage = subprocess.check_output([sys.executable, "-m", "autograder.gpu", "--help"], text=True)
    assert usage.startswith("usage: python -m autograder.gpu")
