"""MMAs with accumulators in registers: mma.sync and Hopper's wgmma."""

from typing import Any

import numpy as np

from autograder.compiler.program import Instruction
from autograder.isa.accumulation import hopper_fp8, summed
from autograder.isa.matrix import MMA, WGMMA, WGMMA_COMMIT, WGMMA_FENCE, WGMMA_WAIT
from autograder.isa.types import E4M3, E5M2, F16, Format, widened
from autograder.simulator import usage, wording
from autograder.simulator.instructions import descriptors, wgmma_rules
from autograder.simulator.instructions.addressing import as_registers, stacked
from autograder.simulator.instructions.bulk_copies import listed
from autograder.simulator.instructions.registry import decoded, instruction
from autograder.simulator.machine import Wait, Warp
from autograder.simulator.order import join


def _fragment(registers: Any, carrier: str, form: Format, halves: int) -> np.ndarray:
    """[row, K]. A register holds 8 rows: lane // 4 is the row, lane % 4 the place in K."""
    values = widened(stacked(listed(registers), carrier), form)
    return (
        values.reshape(-1, halves, 8, values.shape[1] // 8)
        .transpose(1, 2, 0, 3)
        .reshape(8 * halves, -1)
    )


def _accumulator(registers: Any, carrier: str, form: Format) -> np.ndarray:
    """[16, N]. Each 8 columns take four values of a lane: two in its row, two eight rows below."""
    if form is F16:
        return _fragment(registers, carrier, F16, 2)
    values = stacked(registers, carrier).view(form.scalar)
    return values.reshape(-1, 2, 2, 8, 4).transpose(1, 3, 0, 4, 2).reshape(16, -1)


def _result(matrix: np.ndarray, carrier: str, form: Format) -> Any:
    if form is F16:
        halves = matrix.astype(np.float16).reshape(2, 8, -1, 8).transpose(2, 0, 1, 3)
        return as_registers(np.ascontiguousarray(halves).reshape(-1, 64), carrier)
    values = matrix.reshape(2, 8, -1, 4, 2).transpose(2, 0, 4, 1, 3)
    return as_registers(np.ascontiguousarray(values).reshape(-1, 32), carrier)


@instruction(MMA)
def multiply(warp: Warp, op: Instruction, a: Any, b: Any, c: Any) -> Any:
    warp.require(op, "mma.sync")
    form, saturates = decoded(warp, op), bool(op.modifiers.get("satfinite"))
    product = _fragment(a, op.types["a"], form.a, 2) @ _fragment(b, op.types["b"], form.b, 1).T
    usage.warp_mma(warp, op, form)
    total = summed(product, _accumulator(c, op.types["c"], form.c), form.d, saturates)
    return _result(total, op.types["d"], form.d)


def _require_hopper(warp: Warp, op: Instruction) -> None:
    warp.require(op, "wgmma")
    if warp.machine.program.arch != "sm_90a":
        headline = f"wgmma exists on sm_90a only, and this runs on {warp.machine.program.arch}."
        raise wording.at("invalid-instruction", warp, op, headline)


@instruction(WGMMA)
def multiply_async(
    warp: Warp,
    op: Instruction,
    d: list[Any],
    b_desc: Any,
    scale_d: Any,
    scale_a: int = 1,
    scale_b: int = 1,
    a_desc: Any = None,
    a: Any = None,
    trans_a: int = 0,
    trans_b: int = 0,
) -> Any:
    """Each warp works out its own 16 of the 64 rows."""
    _require_hopper(warp, op)
    wgmma_rules.check_issue(warp, op, a_desc, b_desc)
    queue, form = warp.queue("wgmma"), decoded(warp, op)
    event, n = warp.event(op, "MMA", queue.actor, queue.committed + 1), form.n
    held = queue.registers.setdefault(queue.committed + 1, {"d": set(), "a": set()})
    held["event"] = event
    for name in ("d", "a"):
        held[name] |= op.modifiers["held"].get(name, set())

    def from_shared(descriptor: Any, rows: range, kind: Format, transposed: int) -> np.ndarray:
        bits = warp.first(descriptor) & ~(1 << 61 | 1 << 52)
        return descriptors.operand(warp, op, event, warp.cta, bits, rows, kind, bool(transposed))

    if a is None:
        first = warp.index % 4 * 16
        left = from_shared(a_desc, range(first, first + 16), form.a, trans_a)
    else:
        left = _fragment(a, op.types["a"], form.a, 2)
    left, right = left * (scale_a * scale_b), from_shared(b_desc, range(n), form.b, trans_b)
    before = _accumulator(d, op.types["d"], form.d) if warp.first(scale_d) else None
    if form.a in (E4M3, E5M2):
        before = np.zeros((16, n)) if before is None else before
        total = hopper_fp8(left, right, before, (form.a, form.b, form.d))
    else:
        total = summed(left @ right.T, before, form.d, bool(op.modifiers.get("satfinite")))
    warp.steps += n
    where = {"b": descriptors.start_of(warp.first(b_desc))}
    where["a"] = None if a else descriptors.start_of(warp.first(a_desc))
    usage.warp_mma(warp, op, form, **where)
    return _result(total, op.types["d"], form.d)


@instruction(WGMMA_FENCE)
def fence(warp: Warp, op: Instruction) -> None:
    _require_hopper(warp, op)
    warp.advance()
    warp.unfenced_registers, warp.wgmma_fenced = set(), warp.accesses.time


@instruction(WGMMA_COMMIT)
def commit(warp: Warp, op: Instruction) -> None:
    _require_hopper(warp, op)
    warp.queue("wgmma").committed += 1
    usage.executed(warp, op)


@instruction(WGMMA_WAIT)
def wait(warp: Warp, op: Instruction, group: int) -> Any:
    """A wgmma is the whole warpgroup's, so one warp's wait covers the operands of all four."""
    _require_hopper(warp, op)
    queue, first = warp.queue("wgmma"), warp.index // 4 * 4
    done = queue.committed - group
    queues = [other.queue("wgmma") for other in warp.cta.warps[first : first + 4]]
    if len(queues) < 4:
        raise wording.at("divergent-collective", warp, op, "A wgmma needs a whole warpgroup.")
    if any(other.committed < done for other in queues):
        yield Wait(
            op,
            lambda: all(other.committed >= done for other in queues),
            lambda: "wgmma: not issued by all four warps of the warpgroup",
            on_cta_barrier=True,
        )
    join(warp.clock, dict.fromkeys((other.actor for other in queues), done))
    queue.registers = {number: held for number, held in queue.registers.items() if number > done}
    usage.with_setting(warp, op, pending=group)
