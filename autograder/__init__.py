"""The TIRx course: check, simulate, estimate and measure GPU kernels."""

import sys
from importlib import import_module
from typing import Any

from autograder.core import accelerate
from autograder.core.released_names import MovedModules

sys.meta_path.append(MovedModules())  # type: ignore[arg-type]
accelerate.limit_from_the_start()

# Resolved on first use, so that a machine with only the runtime can import `autograder.gpu`.
_HOMES = {
    "check": "autograder.study",
    "last_report": "autograder.grading",
    "simulate": "autograder.simulator",
    "unsupported": "autograder.simulator",
    "chain": "autograder.compiler.chaining",
    "debug": "autograder.debugger",
    "estimate": "autograder.timing",
    "measure": "autograder.grading.measuring",
    "to_torch": "autograder.ops.torch_op",
    "tune": "autograder.ops.tuning",
    "TensorMap": "autograder.core.tensor_map",
    "todo": "autograder.core.blanks",
    "hint": "autograder.study",
    "solution": "autograder.study",
    "progress": "autograder.study",
    "reset": "autograder.study",
    "review": "autograder.study",
}
__all__ = list(_HOMES)
_WITHOUT_KERNELS = ("TensorMap", "todo", "hint", "solution", "progress", "reset")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'autograder' has no attribute {name!r}")
    if "ipykernel" in sys.modules:
        import_module("autograder.views.notebook").register()
        if name not in _WITHOUT_KERNELS:
            import_module("autograder.compiler.guarding").guard_this_process()
    return getattr(import_module(_HOMES[name]), name)
