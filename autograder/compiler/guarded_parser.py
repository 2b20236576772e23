"""In a notebook, a slip in a kernel gives a check's finding, not a dead kernel or a traceback."""

import contextlib
import io
import os
from functools import cache, partial
from typing import Any

from tvm.tirx.script.parser import entry

from autograder.compiler.errors import explain
from autograder.compiler.parsing import explain_crash
from autograder.compiler.quick_parser import speed_up_parser
from autograder.core.findings import KernelError
from autograder.core.isolation import isolated

PARSING_SECONDS = 120


@cache
def guard_parser() -> None:
    """From now on, this process rehearses each `@T.prim_func` in a child before parsing it."""
    speed_up_parser()
    entry.parse = partial(_parse, entry.parse, os.getpid())


def _parse(parse: Any, guarded: int, *args: Any, **kwargs: Any) -> Any:
    def rehearse() -> None:
        with contextlib.suppress(Exception), contextlib.redirect_stdout(io.StringIO()):
            parse(*args, **kwargs)

    if os.getpid() != guarded:  # a check's child, which may crash
        return parse(*args, **kwargs)
    try:
        isolated(rehearse, "Building the kernel", PARSING_SECONDS)
    except KernelError as error:
        if error.finding.kind != "crash":
            raise
        raise KernelError(explain_crash(rehearse, error.finding, PARSING_SECONDS)) from None
    try:
        return parse(*args, **kwargs)
    except Exception as error:
        # The error keeps its class. IPython shows these lines in place of TVM's stack.
        lines = [explain(error).message]
        error._render_traceback_ = lambda: lines  # type: ignore[attr-defined]
        raise
