"""What in a kernel is not modelled, found without running it."""

from collections.abc import Iterator
from typing import Any

from autograder.compiler.program import Instruction, Program, Value, argument_address, walk
from autograder.compiler.tolerance import lower_what_can_be
from autograder.core.findings import Finding, fault
from autograder.isa import control
from autograder.isa.forms import IllegalForm, UnmodelledForm
from autograder.simulator.arguments import unmodelled_part
from autograder.simulator.instructions import handler_for
from autograder.simulator.instructions.registry import refuse
from autograder.simulator.machine import special_register


def unmodelled(kernel: Any, arch: str) -> list[Finding]:
    """Each construct once for each line that has it, in the order of the lines."""
    programs, findings = lower_what_can_be(kernel, arch)
    for program in programs:
        for op in walk(program.body):
            if isinstance(op, Instruction):
                findings += (_finding(op, what) for what in _gaps(program, op))
    distinct = {(finding.message, finding.locations): finding for finding in findings}
    return sorted(distinct.values(), key=lambda finding: finding.lines)


def _finding(op: Instruction, what: str) -> Finding:
    where = f" on line {op.location.line}" if op.location else ""
    return fault("unsupported", f"The simulator does not model {what}{where}.", op.location).finding


def _gaps(program: Program, op: Instruction) -> Iterator[str]:
    spelt, plan = f"`{op.record.spelt(op.modifiers)}`", program.plan
    if handler_for(op) is refuse:
        yield spelt
    elif op.record in control.SPECIAL:
        name = op.modifiers["name"]
        if not name.startswith("argument:") and special_register(program, name, 0, 0, 0) is None:
            yield f"the special register `%{name}`"
    elif op.record.decoder:
        descriptor = op.operands.get("idesc")
        bits = [descriptor.constant] if isinstance(descriptor, Value) else []
        try:
            if None not in bits:  # a descriptor made at run time is checked at run time
                op.record.decoder(op.modifiers, *bits)
        except UnmodelledForm as error:
            yield f"{spelt} {error}".strip()
        except IllegalForm:
            pass  # a fault of the kernel's, which `simulate` reports
    tensor_map = op.operands.get("tmap")
    if isinstance(tensor_map, Value) and tensor_map.constant:
        first = len(plan.parameters) + len(plan.workspace)
        for slot, operand in enumerate(plan.maps, first):
            used = operand.encoding if tensor_map.constant == argument_address(slot) else None
            if used and (part := unmodelled_part(used)):
                yield f"{spelt} {part}"
