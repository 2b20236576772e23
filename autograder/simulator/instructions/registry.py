"""Which function runs which instruction."""

from collections.abc import Callable
from typing import Any, NoReturn

from autograder.compiler.program import Instruction
from autograder.core.findings import KernelError
from autograder.simulator import wording
from autograder.simulator.translate import Handler

HANDLERS: dict[str, Handler] = {}


def instruction(*names: str) -> Callable[[Handler], Handler]:
    """Register `handler(warp, instruction, **operands)` under names of TVM's PTX table.

    It names the operands it wants and returns the results. One that can block is a generator.
    """

    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


def unsupported(warp: Any, op: Instruction, form: str = "") -> KernelError:
    modifiers = [m for m in op.modifiers.values() if m and isinstance(m, str)]
    name = ".".join([op.name.partition("_")[0], *modifiers])
    headline = f"The simulator does not model `{name}`{' ' * bool(form)}{form}."
    return wording.at("unsupported", warp, op, headline)


def _refuse(warp: Any, op: Instruction) -> NoReturn:
    raise unsupported(warp, op)


def handler_for(op: Instruction) -> Handler:
    return HANDLERS.get(op.name, _refuse)
