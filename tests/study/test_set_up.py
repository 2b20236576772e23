"""The command line starts quickly, and Binder's environment follows the root one."""

import json
import os
import signal
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from autograder.commands import study as commands
from autograder.commands.cli import main
from autograder.core import accelerate, interrupts
from autograder.core.isolation import isolated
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

    def launch(*arguments, cwd=tmp_path):
        started.clear()
        monkeypatch.chdir(cwd)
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


@pytest.mark.parametrize("inside", [".", "source"])
def test_lab_in_a_class_directory_opens_it_as_it_is(launch, tmp_path, monkeypatch, inside):
    for folder in ("source", ".tirx-course"):
        (tmp_path / "class" / folder).mkdir(parents=True)
    (tmp_path / "class/.tirx-course/secret").write_text("0")
    before = set(tmp_path.rglob("*"))
    opened = f"--ServerApp.root_dir={tmp_path / 'class'}"
    assert opened in launch("lab", "class")
    assert opened in launch("lab", cwd=tmp_path / "class" / inside)
    assert main(["init", str(tmp_path / "class")]) == 1
    assert set(tmp_path.rglob("*")) == before


def test_an_install_gives_kernels_the_stop_button_extension():
    wheel = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    places = {to: ours for ours, to in wheel["targets"]["wheel"]["shared-data"].items()}
    settings = json.loads((ROOT / places["etc/ipython/ipython_kernel_config.json"]).read_text())
    assert settings["IPKernelApp"]["extra_extensions"] == [interrupts.__name__]


def test_stopping_our_code_shows_no_traceback_and_stopping_the_students_does(monkeypatch):
    from autograder.views import probes

    def press_stop(*_):
        signal.raise_signal(signal.SIGINT)

    shell = SimpleNamespace(events=SimpleNamespace(register=lambda _, begin: begin(None)))
    monkeypatch.setattr(probes, "find", press_stop)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        interrupts.load_ipython_extension(shell)
        with pytest.raises(KeyboardInterrupt) as ours:
            probes.probe("memory.strided_copy")
        with pytest.raises(KeyboardInterrupt) as theirs:
            press_stop()
    finally:
        signal.signal(signal.SIGINT, before)
    assert "run the cell again" in ours.value._render_traceback_()[0]
    assert theirs.type is KeyboardInterrupt


def test_on_macos_accelerate_gets_one_thread_before_a_fork(monkeypatch):
    modes = []
    monkeypatch.setattr(accelerate, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(accelerate.os, "environ", {})
    library = SimpleNamespace(BLASSetThreading=modes.append)
    monkeypatch.setattr(accelerate, "ctypes", SimpleNamespace(CDLL=lambda _: library))
    accelerate.limit_from_the_start()
    assert isolated(lambda: (modes, os.environ["VECLIB_MAXIMUM_THREADS"]), "Looking") == ([1], "1")
    del library.BLASSetThreading  # as before macOS 15
    assert isolated(lambda: 1, "Looking") == 1
