"""In a notebook, a slip in a kernel gives a check's finding, not a dead kernel or a traceback."""

import contextlib
import io
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from tvm.tirx.script.parser import entry

from autograder.compiler.errors import explain
from autograder.compiler.parsing import explain_crash
from autograder.compiler.quick_parser import speed_up_parser
from autograder.core.findings import KernelError
from autograder.core.isolation import isolated

REHEARSAL_SECONDS = 120
_guarded: int | None = None  # a process's id, so that its children, which may crash, are not
_rehearsed = False  # whether the work in hand has been, with all that it calls


def guard_this_process() -> None:
    """From now on, whatever can crash TVM is tried in a child first."""
    global _guarded
    if _guarded is None:
        speed_up_parser()
        entry.parse = partial(_parse, entry.parse)
        _guarded = os.getpid()


def after_rehearsal(work: Callable[[], Any], doing: str) -> Any:
    """The value of `work`. In a guarded process, a crash or a hang raises `KernelError`."""
    global _rehearsed
    if _rehearsed or os.getpid() != _guarded:
        return work()
    isolated(partial(_quietly, work), doing, REHEARSAL_SECONDS)
    _rehearsed = True
    try:
        return work()
    finally:
        _rehearsed = False


def _quietly(work: Callable[[], Any]) -> None:
    with contextlib.suppress(Exception), contextlib.redirect_stdout(io.StringIO()):
        work()


def _parse(parse: Any, *args: Any, **kwargs: Any) -> Any:
    work = partial(parse, *args, **kwargs)
    if _rehearsed or os.getpid() != _guarded:
        return work()
    try:
        return after_rehearsal(work, "Building the kernel")
    except KernelError as error:
        if error.finding.kind != "crash":
            raise
        crash = explain_crash(partial(_quietly, work), error.finding, REHEARSAL_SECONDS)
        raise KernelError(crash) from None
    except Exception as error:
        # The error keeps its class. IPython shows these lines in place of TVM's stack.
        lines = [explain(error).message]
        error._render_traceback_ = lambda: lines  # type: ignore[attr-defined]
        raise
