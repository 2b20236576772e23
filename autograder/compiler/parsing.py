"""Two things about TVM's parser that no exception reports: where it crashed, and stale helpers."""

import contextlib
import inspect
import json
import mmap
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from autograder.compiler import advice
from autograder.compiler.errors import is_library, located, place_at
from autograder.core.findings import Finding, KernelError
from autograder.core.isolation import isolated


def explain_crash(build: Callable[[], object], crash: Finding, seconds: float) -> Finding:
    """Build again, noting each statement in shared memory, to learn which one was the last."""
    from tvm.script.parser.core.parser import Parser

    with mmap.mmap(-1, 8192) as last:

        def traced() -> None:
            visit = Parser.visit

            def noting(parser: Any, node: Any) -> None:
                source, outer = parser.diag.source, last[:]
                if hasattr(node, "lineno") and not is_library(source.source_name):
                    last.seek(0)
                    place = [source.source_name, source.location(node)[0]]
                    last.write(json.dumps(place).encode() + b"\0")
                visit(parser, node)
                last[:] = outer

            Parser.visit = noting
            with contextlib.suppress(Exception):
                build()
            last[0] = 0

        with contextlib.suppress(KernelError):
            isolated(traced, "Building the kernel", seconds)
        noted = last[:].partition(b"\0")[0]
    if not noted:
        return crash
    place = place_at(*json.loads(noted))
    return located("crash", "TVM's parser crashed on this line.", [place], advice.STORING_NONE)


def stale_helpers(answer: object) -> list[str]:
    """Warnings about inline functions that still hold an old version of something they use."""
    warnings, seen, pending = [], set(), [answer]
    while pending:
        function = pending.pop()
        if not inspect.isfunction(function) or function in seen:
            continue
        seen.add(function)
        inline = _inline_behind(function)
        function = inline.func if inline else function
        if is_library(function.__code__.co_filename):
            continue
        for name in sorted(set(_names(function.__code__)) & set(function.__globals__)):
            now = function.__globals__[name]
            then = inline.closure_vars.get(name, now) if inline else now
            pending.append(then)
            if _differs(then, now):
                warnings.append(
                    f"`{function.__name__}` still uses the `{name}` that existed when it was "
                    f"defined. Run the cell that defines `{function.__name__}` again."
                )
    return warnings


def _inline_behind(function: Any) -> Any:
    if not inspect.isfunction(function) or not str(function.__module__).startswith("tvm."):
        return None
    held = inspect.getclosurevars(function).nonlocals.values()
    return next((value for value in held if hasattr(value, "closure_vars")), None)


def _differs(then: Any, now: Any) -> bool:
    if isinstance(then, int | float | str):
        return type(then) is not type(now) or then != now
    return inspect.isfunction(then) and inspect.isfunction(now) and _code(then) != _code(now)


def _code(function: Any) -> CodeType:
    inline = _inline_behind(function)
    return (inline.func if inline else function).__code__


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
