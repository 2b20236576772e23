"""The kinds of sandbox, what each can see, and which of them work on this machine."""

import os
import shutil
import site
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from autograder.core.files import PACKAGE
from autograder.lessons import masters_folder

_TITLES = {"bubblewrap": "bubblewrap with seccomp", "landlock": "Landlock with seccomp"}
CHOICES = ("auto", *_TITLES, "none")
_SYSTEM = ("/usr/lib", "/usr/lib64", "/lib", "/lib64", "/etc/ld.so.cache")
# pyseccomp finds its library by running ldconfig.
_LIBRARY_FINDER = ("/sbin/ldconfig", "/sbin/ldconfig.real", "/bin/sh")
_TRIAL = """
import sys, pyseccomp
from autograder.classroom.sandbox import confinement
if sys.argv[1] == "landlock":
    confinement.restrict_files([], [])
confinement.restrict_system_calls()
"""


class SandboxError(Exception):
    """The sandbox itself failed. This is never the student's fault."""


def choose(wanted: str = "auto") -> str:
    """The kind to use: `wanted`, or for "auto" the first that works."""
    if wanted == "none":
        return wanted
    kinds = list(_TITLES) if wanted == "auto" else [wanted]
    for kind in kinds:
        if _obstacle(kind) is None:
            return kind
    reasons = "; ".join(f"{kind}: {_obstacle(kind)}" for kind in kinds)
    raise SandboxError(
        f"No sandbox works here ({reasons}). Grading needs Linux with libseccomp, and either "
        "bubblewrap or a kernel with Landlock (5.13 or later). `--no-sandbox` grades without one, "
        "and lets students' code do whatever you can."
    )


def describe() -> tuple[bool, str]:
    """For `doctor`: whether a class can be graded safely here, and how or why not."""
    try:
        return True, _TITLES[choose()]
    except SandboxError as error:
        return False, str(error)


def readable() -> list[str]:
    """Python, its packages and the system's libraries. A checkout shows only `autograder`."""
    python = [sys.prefix, sys.base_prefix, *site.getsitepackages(), site.getusersitepackages()]
    places = dict.fromkeys([*_SYSTEM, *python, str(PACKAGE)])
    return [place for place in places if os.path.exists(place)]


def with_answers(unseen: Sequence[str]) -> list[str]:
    """`unseen` and the places that hold the course's own solutions, as real paths."""
    places = [*unseen, masters_folder(), PACKAGE / "_shipped"]
    if (PACKAGE.parent / "pyproject.toml").exists():
        places.append(PACKAGE.parent)
    return sorted({os.path.realpath(place) for place in places if place and os.path.exists(place)})


def launch(
    kind: str, unseen: Sequence[str], arguments: Sequence[str], keep: Sequence[int] = ()
) -> subprocess.Popen[bytes]:
    """Start Python with none of this process's environment, in bubblewrap if that is the kind."""
    environment = {
        "PYTHONPATH": os.pathsep.join([str(PACKAGE.parent), site.getusersitepackages()]),
        "PYTHONHASHSEED": "0",
        "PYTHONUTF8": "1",
        "USER": "student",
        **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    }
    wrapper = _bubblewrap(unseen) if kind == "bubblewrap" else []
    return subprocess.Popen(
        [*wrapper, sys.executable, "-P", "-W", "ignore", *arguments],
        env=environment,
        cwd="/",
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        pass_fds=keep,
        start_new_session=True,
    )


def _bubblewrap(unseen: Sequence[str]) -> list[str]:
    command = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--cap-drop", "ALL"]
    command += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--setenv", "HOME", "/tmp"]
    shown = readable()
    mounts = [(place, ["--ro-bind-try", place, place]) for place in (*shown, *_LIBRARY_FINDER)]
    for place in shown:
        real = os.path.realpath(place)
        for path in map(Path, unseen):
            if path.is_relative_to(real) and str(path) != real:
                inside = str(place / path.relative_to(real))
                cover = ["--tmpfs"] if path.is_dir() else ["--ro-bind", os.devnull]
                mounts.append((inside, [*cover, inside]))
    # Outer paths come first, so that each mount lies over the one that contains it.
    return command + [word for _, words in sorted(mounts) for word in words]


@cache
def _obstacle(kind: str) -> str | None:
    if sys.platform != "linux":
        return "this is not Linux"
    if kind == "bubblewrap" and not shutil.which("bwrap"):
        return "bwrap is not installed"
    trial = launch(kind, with_answers([]), ["-c", _TRIAL, kind])
    complaint = trial.communicate()[1].decode(errors="replace").strip()
    return (complaint.rpartition("\n")[2] or "its trial failed") if trial.returncode else None
