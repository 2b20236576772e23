"""`./run`, in a scratch checkout whose installers are stand-ins that log their calls."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TOOLS = "bash cat cksum cp dirname ln mkdir readlink rm sleep touch"
PYTHON = """#!/bin/sh
echo "python $*" >>"$LOG"
case "$1 $2" in
"-m venv") mkdir -p "$3/bin" && cp "$0" "$3/bin/python" ;;
"-m pip") echo chatter; [ -z "$OFFLINE" ] ;;
"-c "*) ;;
*) for argument; do echo "[$argument]"; done ;;
esac
"""
CONDA = """#!/bin/sh
echo "${0##*/} $*" >>"$LOG"
echo chatter
[ ! -e .venv ] || exit 1
mkdir -p .venv/bin && cp "$STAND_IN" .venv/bin/python
[ -z "$KILL" ] || kill -9 0
"""


class Checkout:
    def __init__(self, folder):
        self.root, self.bin, self.log = folder / "a checkout", folder / "bin", folder / "log"
        self.root.mkdir()
        self.bin.mkdir()
        for name in ("run", "pyproject.toml", "constraints.txt"):
            shutil.copy(ROOT / name, self.root)
        for tool in TOOLS.split():
            (self.bin / tool).symlink_to(shutil.which(tool))
        self.provide("stand-in", PYTHON)

    def provide(self, name, script=CONDA):
        (self.bin / name).write_text(script)
        (self.bin / name).chmod(0o755)

    def start(self, *arguments, **variables):
        known = {"PATH": self.bin, "LOG": self.log, "STAND_IN": self.bin / "stand-in"}
        return subprocess.Popen(
            [self.bin / "bash", self.root / "run", *arguments],
            env=known | variables,
            cwd=self.bin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,  # so that KILL reaches only this run
        )

    def run(self, *arguments, **variables):
        process = self.start(*arguments, **variables)
        out, err = process.communicate(timeout=120)
        return process.returncode, out, err

    def calls(self, words):
        return self.log.read_text().count(words)


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


@pytest.mark.parametrize("tool", ["micromamba", "mamba", "conda"])
def test_set_up_happens_once_and_speaks_on_stderr(checkout, tool):
    checkout.provide(tool)
    status, out, err = checkout.run("check", "a b.ipynb")
    assert (status, out) == (0, "[-m]\n[autograder]\n[check]\n[a b.ipynb]\n")
    assert "Installing" in err and "chatter" in err
    assert checkout.run("python", "x.py") == (0, "[x.py]\n", "")
    assert checkout.calls(f"{tool} env create") == checkout.calls("warm_up()") == 1


def test_without_conda_it_makes_a_venv(checkout):
    checkout.provide("python3", PYTHON)
    assert checkout.run("python", "x.py")[:2] == (0, "[x.py]\n")
    assert checkout.calls("-m venv") == checkout.calls("-c constraints.txt --editable .[dev]") == 1


def test_with_no_installer_it_says_what_to_get(checkout):
    status, _, err = checkout.run("lab")
    assert status == 1 and "Python 3.11 or later" in err


def test_a_killed_install_starts_again(checkout):
    checkout.provide("micromamba")
    assert checkout.run("lab", KILL="yes")[0] == -9
    status, _, err = checkout.run("lab")
    assert status == 0 and "did not finish" in err
    assert sorted(os.listdir(checkout.root)) == [
        ".venv",
        "constraints.txt",
        "pyproject.toml",
        "run",
    ]


def test_a_failed_install_is_not_taken_for_a_whole_one(checkout):
    checkout.provide("python3", PYTHON)
    assert checkout.run("lab", OFFLINE="yes")[:2] == (1, "")
    assert checkout.run("lab")[0] == 0 and checkout.calls("-m venv") == 2


def test_new_dependencies_update_the_environment_in_place(checkout):
    checkout.provide("conda")
    checkout.run("lab")
    (checkout.root / "pyproject.toml").write_text("changed")
    assert checkout.run("lab", OFFLINE="yes")[0] == 1
    assert checkout.run("lab")[0] == 0
    assert (checkout.calls("env create"), checkout.calls("pip install")) == (1, 2)


def test_two_first_runs_install_once(checkout):
    checkout.provide("conda", CONDA + "sleep 1\n")
    processes = [checkout.start("lab") for _ in range(2)]
    for process in processes:
        assert process.communicate(timeout=120)[0].endswith("[lab]\n")
    assert checkout.calls("env create") == 1


def test_all_lifts_the_filter_on_slow_tests(checkout):
    checkout.provide("conda")
    assert checkout.run("test")[1] == "[-m]\n[pytest]\n"
    assert (
        checkout.run("test", "--all", "-k", "a b")[1] == "[-m]\n[pytest]\n[-m]\n[]\n[-k]\n[a b]\n"
    )
