"""Take a function exercise's oracle out of a guest, since calling it would be an answer."""

import dis
import os
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any

from autograder.core.files import PACKAGE
from autograder.core.findings import fault

_SPECS = str(PACKAGE / "exercises") + os.sep
# Lessons hand these to students as tools.
_TOOLS = ("layout/banks.py", "layout/placement.py", "attention/problem.py")
_REFUSAL = "This answer uses the course's own checker, so it earns nothing. Work the result out."


def withhold(judge: Any, observe: Any) -> None:
    """Disable what `judge` calls and `observe` does not, and any new reading of the specs."""
    for function in set(_reached(judge, set())) - set(_reached(observe, set())):
        function.__code__ = _refusing(function.__code__.co_freevars)
    sys.addaudithook(_refuse_reading)


def _reached(value: Any, seen: set[int]) -> Iterator[FunctionType]:
    function = value.__func__ if isinstance(value, MethodType) else value
    function = getattr(function, "__wrapped__", getattr(function, "func", function))
    if not isinstance(function, FunctionType) or id(function) in seen:
        return
    file = function.__code__.co_filename
    if not file.startswith(_SPECS) or file.endswith(_TOOLS):
        return
    seen.add(id(function))
    yield function
    owner = getattr(value, "__self__", None)
    for other in (
        *(cell.cell_contents for cell in function.__closure__ or ()),
        *(function.__globals__.get(name) for name in _names(function.__code__, "GLOBAL")),
        *(getattr(owner, name, None) for name in _names(function.__code__, "ATTR", "METHOD")),
        *getattr(value, "args", ()),
    ):
        yield from _reached(other, seen)


def _names(code: CodeType, *kinds: str) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname.endswith(kinds))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant, *kinds)


def _refusing(free: tuple[str, ...]) -> CodeType:
    # Code can only replace code with as many free variables.
    names = "".join(f"{name}, " for name in free)
    text = (
        f"def outer({names}):\n def refuse(*_, **__):\n  ({names})\n"
        f"  from {__name__} import refusal\n  raise refusal()\n return refuse"
    )
    scope: dict[str, Any] = {}
    exec(compile(text, __file__, "exec"), scope)
    return scope["outer"](*free).__code__


def refusal() -> Exception:
    return fault("wrong-result", _REFUSAL)


def _refuse_reading(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and not isinstance(arguments[0], int):
        path = os.path.realpath(os.fsdecode(arguments[0]))
        if path.startswith(os.path.realpath(_SPECS) + os.sep) and path.endswith((".py", ".pyc")):
            raise PermissionError(_REFUSAL)
