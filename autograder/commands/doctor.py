"""What this machine can do, and how to get what it lacks."""

import platform
import subprocess
import sys
from collections.abc import Callable
from importlib.metadata import PackageNotFoundError, version

from autograder.compiler import nvrtc
from autograder.gpu import NoCard, require_card

Verdict = tuple[bool, str]
_REINSTALL = "Run `./run` again, or `pip install --force-reinstall tirx-course`."


def _python(code: str) -> tuple[bool, str]:
    """Try heavy imports in a process of their own, since a broken one can crash."""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    lines = (done.stderr if done.returncode else done.stdout).strip().splitlines()
    return done.returncode == 0, lines[-1] if lines else f"exit status {done.returncode}"


def _simulate() -> Verdict:
    works, text = _python(
        "import torch, tvm.script.tirx; print(f'TVM {tvm.__version__}, torch {torch.__version__}')"
    )
    return works, text if works else f"{text}. {_REINSTALL}"


def _notebooks() -> Verdict:
    try:
        return True, f"JupyterLab {version('jupyterlab')}, nbgrader {version('nbgrader')}"
    except PackageNotFoundError as error:
        return False, f"{error.name} is not installed. {_REINSTALL}"


def _assemble() -> Verdict:
    if nvrtc.version() and nvrtc.include_folder():
        return True, f"NVRTC {nvrtc.version()}"
    remedy = _REINSTALL if sys.platform == "linux" else "NVIDIA builds it only for Linux and WSL2."
    lacking = "CUDA's headers are" if nvrtc.version() else "NVRTC is"
    return False, f"{lacking} missing, so checks skip assembly and registers are unknown. {remedy}"


def _measure() -> Verdict:
    try:
        card = require_card()
    except NoCard as error:
        return False, f"{error} Checks use the simulator and modelled times."
    return True, f"{card}, with a driver for CUDA {card.cuda}"


def _torch_on_a_card() -> Verdict:
    _, text = _python("import torch; print(torch.version.cuda, torch.cuda.is_available())")
    built_for, _, usable = text.partition(" ")
    if usable == "True":
        return True, f"torch is built for CUDA {built_for}"
    if built_for != "None":
        return False, "torch finds no card, so `to_torch` takes CPU tensors, and simulates."
    return False, (
        "This torch is for the CPU, so `to_torch` simulates. On Linux, PyPI's has CUDA: in a "
        "checkout, run `rm -rf .venv && python3 -m venv .venv && ./run doctor`."
    )


def _grade() -> Verdict:
    from autograder.classroom.sandbox import describe

    return describe()


# (ability, whether the course needs it, test)
ABILITIES: list[tuple[str, bool, Callable[[], Verdict]]] = [
    ("Check and simulate", True, _simulate),
    ("Open notebooks", True, _notebooks),
    ("Assemble cubins", False, _assemble),
    ("Measure on a card", False, _measure),
    ("Use CUDA tensors", False, _torch_on_a_card),
    ("Grade a class", False, _grade),
]


def report() -> bool:
    """Print each verdict. True if the course can be taken here."""
    print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}")
    ready = True
    for ability, needed, test in ABILITIES:
        works, text = test()
        print(f"{ability:20}{'yes' if works else 'no':5}{text}", flush=True)
        ready &= works or not needed
    return ready
