"""Several functions as one kernel: a list of them, launched in order."""

from collections.abc import Sequence
from typing import Any

import tvm

from autograder.core.findings import fault

# Attributes of a chain's first function, so that they are stored with its IR
ARGUMENTS, WORKSPACE, ZEROED = (f"tirx_course.{n}" for n in ("arguments", "workspace", "zeroed"))


def functions_of(kernel: Any) -> list[Any]:
    """The PrimFuncs of a kernel, in order. Empty if it is not one."""
    kernel = getattr(kernel, "func", kernel)
    if isinstance(kernel, tvm.tirx.PrimFunc):
        return [kernel]
    if isinstance(kernel, tvm.IRModule):  # whose functions have no order
        return functions_of([*kernel.functions.values()]) if len(kernel.functions) == 1 else []
    if not isinstance(kernel, Sequence) or isinstance(kernel, str | bytes):
        return []
    parts = [functions_of(part) for part in kernel]
    return [function for part in parts for function in part] if all(parts) else []


def distinctly_named(functions: list[Any]) -> list[Any]:
    """A launch is known by its function's symbol, and most functions are called `kernel`."""
    symbols = [str(function.attrs.get("global_symbol", "f")) for function in functions]
    if len(functions) == 1 and symbols[0].isascii():
        return functions
    plain = (symbol.encode("ascii", "ignore").decode() for symbol in symbols)  # as CUDA needs
    return [
        function.with_attr("global_symbol", f"{symbol.lstrip('0123456789')}_{number}")
        for number, (function, symbol) in enumerate(zip(functions, plain, strict=True), 1)
    ]


def chain(
    *kernels: Any,
    workspace: Sequence[str] = (),
    zeroed: Sequence[str] = (),
    arguments: Sequence[str] = (),
) -> list[Any]:
    """One kernel that launches `kernels` in order. Parameters with one name are one argument.

    The buffers named in `workspace` are made for each call and start unwritten; those in `zeroed`
    start as zeros. The caller passes the rest, in the order that they first appear, or in the
    order of `arguments`.
    """
    functions = functions_of(kernels)
    if not functions:
        kinds = ", ".join(type(kernel).__name__ for kernel in kernels) or "nothing"
        raise fault("build-error", f"`chain` takes kernels (PrimFuncs), and was given {kinds}.")
    workspace, zeroed, arguments = (
        [names] if isinstance(names, str) else list(names)
        for names in (workspace, zeroed, arguments)
    )
    workspace = [name for name in workspace if name not in zeroed]
    declared = {str(p.name): p for function in functions for p in function.params}
    listed = [*arguments, *workspace, *zeroed]
    for name in listed:
        if name not in declared:
            message = f"No launch has a parameter `{name}`. They have {', '.join(declared)}."
            raise fault("build-error", message)
        if listed.count(name) > 1:
            raise fault("build-error", f"`chain` is given the name `{name}` twice.")
        if name not in arguments and type(declared[name].ty).__name__ != "BufferType":
            raise fault("build-error", f"`{name}` needs a shape to be a workspace: use `T.Buffer`.")
    if arguments and (missing := [name for name in declared if name not in listed]):
        raise fault("build-error", f"`arguments` leaves out {', '.join(missing)}.")
    first, *later = functions
    return [first.with_attr({ARGUMENTS: arguments, WORKSPACE: workspace, ZEROED: zeroed}), *later]
