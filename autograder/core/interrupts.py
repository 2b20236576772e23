"""What Jupyter's Stop button does: it waits for a library to load, and shows no traceback of ours.

A library that is stopped while it loads cannot be loaded again in that process. A lesson imports
TVM before it imports this package, so `ipython_kernel_config.json` loads this as a kernel starts.
"""

import signal
import sys
import threading
import traceback
from types import FrameType
from typing import Any

_LIBRARIES = {"autograder", "ml_dtypes", "numba", "numpy", "torch", "tvm", "tvm_ffi"}


class Interrupted(KeyboardInterrupt):
    def _render_traceback_(self) -> list[str]:
        return [str(self) or "Interrupted. Your notebook is as it was, so run the cell again."]


def load_ipython_extension(shell: Any) -> None:
    shell.events.register("pre_run_cell", _take_over)  # a second registration changes nothing


def _take_over(_: object) -> None:
    # The kernel sets Python's own handler for each cell, and puts its earlier one back afterwards.
    in_main = threading.current_thread() is threading.main_thread()
    if in_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _stop)


def _stop(_: int, frame: FrameType | None) -> None:
    stack = [caller for caller, _ in traceback.walk_stack(frame)]
    if loading := [caller for caller in stack if _loads_a_library(caller)]:
        loading[-1].f_trace, loading[-1].f_trace_lines = _stop_on_return, False
        sys.settrace(lambda *_: None)  # without it, Python calls no frame's own trace function
    elif any(_package(caller.f_globals.get("__name__")) == "autograder" for caller in stack):
        raise Interrupted
    else:
        raise KeyboardInterrupt


def _loads_a_library(frame: FrameType) -> bool:
    is_import = frame.f_code.co_name == "_find_and_load"
    return is_import and _package(frame.f_locals.get("name")) in _LIBRARIES


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _stop_on_return(_: FrameType, event: str, __: object) -> Any:
    if event == "return":
        raise Interrupted("Interrupted, once a library had finished loading. Run the cell again.")
    return _stop_on_return
