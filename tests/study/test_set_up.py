"""The command line starts quickly, and Binder's environment follows the root one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from autograder.commands import study as commands
from autograder.commands.cli import main
from autograder.study import updating
from tests.study.small_course import FIRST, MASTER, release

ROOT = Path(__file__).parents[2]


def test_binder_has_the_same_conda_packages():
    ours, binders = (
        yaml.safe_load((f / "environment.yml").read_text()) for f in (ROOT, ROOT / "binder")
    )
    from_pip = ours["dependencies"][-1]["pip"]
    assert [from_pip.pop(), from_pip.pop()] == ["-e .[dev]", "-c constraints.txt"]
    assert binders == ours
    assert " -c constraints.txt --editable .\n" in (ROOT / "binder/postBuild").read_text()


def test_choosing_a_command_imports_nothing_heavy():
    script = """
import sys
from autograder.commands.cli import main
main(["progress", "."])
print(sorted({"torch", "tvm", "numpy", "numba", "nbgrader"} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "[]\n" and "not a personal copy" in done.stderr


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Run a command as if installed from a wheel. Gives the options that JupyterLab would get."""
    course, started = release(tmp_path, {"01_first": MASTER}), []
    monkeypatch.setattr(updating, "course_folder", lambda: course)
    monkeypatch.setattr(commands, "CHECKOUT", tmp_path / "site-packages")
    monkeypatch.setattr(commands, "_memo", lambda: tmp_path / "memo")
    monkeypatch.setattr("jupyterlab.labapp.LabApp.launch_instance", started.extend)

    def launch(*arguments):
        started.clear()
        monkeypatch.chdir(tmp_path)
        assert main(arguments) == 0
        return started

    return launch


def test_lab_makes_a_copy_when_there_is_none(launch, tmp_path):
    assert f"--ServerApp.root_dir={tmp_path / 'my-course'}" in launch("lab")
    assert (tmp_path / "my-course" / FIRST).exists()


def test_lab_opens_the_copy_that_init_made(launch, tmp_path):
    launch("init", "kernels 101")
    assert f"--ServerApp.root_dir={tmp_path / 'kernels 101'}" in launch("lab")


def test_lab_opens_another_folder_as_it_is(launch, tmp_path):
    options = launch("lab", "solutions", "--ip=localhost")
    assert os.listdir(tmp_path / "solutions") == ["1_memory"]
    assert [option for option in options if "ip=" in option] == ["--ip=localhost"]
    assert not any("default_url" in option for option in options)


def test_lab_from_a_class_handout_opens_the_working_folder(launch, tmp_path, monkeypatch):
    for name in ("course_folder", "masters_folder"):
        monkeypatch.setattr(commands, name, lambda: None)
    assert f"--ServerApp.root_dir={tmp_path}" in launch("lab")


def test_an_options_value_is_not_taken_for_the_folder(launch, tmp_path):
    with pytest.raises(SystemExit):
        launch("lab", "--browser", "firefox")
    assert not (tmp_path / "firefox").exists()
