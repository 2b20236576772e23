"""The first exercise passes in JupyterLab from a wheel, from a git URL and as Binder sets it up.

Each gets a new environment outside the checkout. The dependencies are linked in from this one.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.browser.first_exercise import LESSON, SOLVED, run_up_to_check
from tests.browser.lab import Lab, serving

ROOT = Path(__file__).parents[2]


def run(*command, folder=None):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    for folder in ("autograder", "binder", "course", "solutions"):
        shutil.copytree(ROOT / folder, tmp_path / "source" / folder)
    for file in ("pyproject.toml", "constraints.txt", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / file, tmp_path / "source")
    return tmp_path / "source"


@pytest.fixture
def environment(tmp_path, monkeypatch):
    """A function that makes and enters an environment without the course. It gives its Python."""

    def make(without=()):
        prefix = tmp_path / "environment"
        venv.create(prefix, symlinks=True)
        (packages,) = prefix.glob("lib/python*/site-packages")
        for entry in Path(sysconfig.get_path("purelib")).iterdir():
            if "tirx_course" not in entry.name and not entry.name.startswith(without):
                (packages / entry.name).symlink_to(entry)
        monkeypatch.setenv("PATH", str(prefix / "bin"), prepend=os.pathsep)
        monkeypatch.setenv("JUPYTERLAB_DIR", f"{sys.prefix}/share/jupyter/lab")
        monkeypatch.setenv("JUPYTER_PATH", f"{sys.prefix}/share/jupyter")
        monkeypatch.setenv("JUPYTER_CONFIG_PATH", f"{sys.prefix}/etc/jupyter")
        monkeypatch.delenv("PYTHONPATH", raising=False)
        return prefix / "bin/python"

    return make


def pass_first_exercise(lab, route, folder=""):
    lab.visit(route)
    lab.wait_for_notebook(Path(folder, "start.ipynb"))
    lab.page.locator(".tirx .next").get_by_role("link").click()
    lab.wait_for_notebook(folder / LESSON.notebook)
    output = run_up_to_check(lab, SOLVED)
    output.get_by_role("button", name="Compare with the solution").click()
    output.get_by_text("Your answer is the same as the solution").wait_for()
    return output.inner_text()


def study_outside_the_checkout(page, python, source, tmp_path):
    shutil.rmtree(source)
    run(python.with_name("tirx-course"), "init", "mine", folder=tmp_path)
    notebooks = [path.relative_to(ROOT / "course") for path in ROOT.glob("course/**/*.ipynb")]
    assert notebooks and all((tmp_path / "mine" / notebook).exists() for notebook in notebooks)
    command = ["autograder", "lab", "mine", "--no-browser"]
    with serving(command, tmp_path, tmp_path / "jupyter", python) as server:
        return pass_first_exercise(Lab(page, tmp_path / "mine", server), "")


def test_from_a_wheel(page, environment, source, tmp_path):
    python = environment()
    run(python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
    run(python, "-m", "pip", "install", "--no-index", *tmp_path.glob("*.whl"))
    assert (python.parents[1] / "share/jupyter/lab/settings/overrides.d/tirx-course.json").exists()
    study_outside_the_checkout(page, python, source, tmp_path)


def test_from_a_git_url_without_nvrtc_as_on_macos(page, environment, source, tmp_path):
    python = environment(without=("nvidia", "cuda"))
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*identity, "commit", "--message=Start"]):
        run("git", *command, folder=source)
    run(python, "-m", "pip", "install", "--no-deps", f"git+{source.as_uri()}")
    report = study_outside_the_checkout(page, python, source, tmp_path)
    assert "assembly was skipped" in report.lower()


def test_as_binder_builds_it(page, environment, source, tmp_path, monkeypatch):
    python = environment()
    monkeypatch.setenv("JUPYTERLAB_WORKSPACES_DIR", str(tmp_path / "jupyter/workspaces"))
    run("bash", "binder/postBuild", folder=source)
    with serving(["jupyterlab", "--no-browser"], source, tmp_path / "jupyter", python) as server:
        pass_first_exercise(Lab(page, source, server), "lab", "my-course")
