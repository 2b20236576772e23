"""Which function runs which instruction."""

from collections.abc import Callable, Collection
from typing import Any, NoReturn

from autograder.compiler.program import Instruction
from autograder.core.findings import KernelError
from autograder.isa.forms import IllegalForm, UnmodelledForm
from autograder.isa.record import Group, Record
from autograder.simulator import wording
from autograder.simulator.translate import Handler

HANDLERS: dict[Record, Handler] = {}
_GAPS: dict[Record, Collection[str]] = {}


def instruction(*groups: Group, unless: Collection[str] = ()) -> Callable[[Handler], Handler]:
    """Register `handler(warp, instruction, **operands)` for groups of records from `isa`.

    It names the operands it wants and returns the results. One that can block is a generator.
    `unless` lists the modifiers, as PTX spells them, with which it is not modelled.
    """

    def register(handler: Handler) -> Handler:
        HANDLERS.update({record: handler for group in groups for record in group})
        _GAPS.update({record: unless for group in groups for record in group})
        return handler

    return register


def unsupported(warp: Any, op: Instruction, form: str = "") -> KernelError:
    name = op.record.spelt(op.modifiers)
    headline = f"The simulator does not model `{name}`{' ' * bool(form)}{form}."
    return wording.at("unsupported", warp, op, headline)


def decoded(warp: Any, op: Instruction, *descriptor: int) -> Any:
    """An instruction's form, from its record's decoder."""
    assert op.record.decoder
    try:
        return op.record.decoder(op.modifiers, *descriptor)
    except UnmodelledForm as error:
        raise unsupported(warp, op, str(error)) from None
    except IllegalForm as error:
        raise wording.at("invalid-instruction", warp, op, str(error)) from None


def refuse(warp: Any, op: Instruction) -> NoReturn:
    raise unsupported(warp, op)


def handler_for(op: Instruction) -> Handler:
    gaps = _GAPS.get(op.record, ())
    if any(modifier in gaps for modifier in op.modifiers.values() if isinstance(modifier, str)):
        return refuse
    return HANDLERS.get(op.record, refuse)
