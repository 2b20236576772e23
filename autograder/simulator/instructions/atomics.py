"""Atomics, and polling."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograder.compiler.program import Instruction, argument_address
from autograder.isa.memory import ATOMIC, REDUCTION
from autograder.isa.reductions import updated
from autograder.isa.types import BITS, numpy_type
from autograder.simulator.instructions.addressing import (
    accesses,
    as_registers,
    count,
    note_remote,
    resolve,
    stacked,
)
from autograder.simulator.instructions.fences import observe, publish
from autograder.simulator.instructions.registry import instruction
from autograder.simulator.machine import Wait, Warp

_HALVES = {"f16": "float16", "f16x2": "float16", "bf16": "bfloat16", "bf16x2": "bfloat16"}
_SIGNEDNESS = {"s32": "int32", "u32": "uint32", "s64": "int64", "u64": "uint64"}


@dataclass
class OnOtherClusters(Wait):
    """A wait that a cluster other than the warp's own may have to end."""

    address: int = 0


def poll(op: Instruction, state: Callable[[], str] = lambda: "polls memory") -> Wait:
    return Wait(op, lambda: True, state, polling=True)


def poll_memory(warp: Warp, op: Instruction, addresses: Any) -> Wait:
    """Let the others run before a read that may be one turn of a spin."""
    address = warp.first(addresses)
    if address < argument_address(0):
        return poll(op)

    def state() -> str:
        memory, base = resolve(warp, op, address)
        return f"polls {memory.place(address - base)}"

    advice = "Check that something writes the value that is awaited, to this very element."
    return OnOtherClusters(op, lambda: True, state, lambda: advice, polling=True, address=address)


@instruction(ATOMIC, REDUCTION, unless=["b128"])
def atomic(
    warp: Warp, op: Instruction, addr: Any, value: Any, compare: Any = 0
) -> Generator[Wait, None, Any]:
    dtype, token = op.types["value"], op.modifiers.get("type", "")
    arithmetic = numpy_type(_HALVES.get(token) or _SIGNEDNESS.get(token) or dtype)
    values = value if isinstance(value, list) else [value]
    width = BITS[dtype] // 8 * len(values)
    new = np.ascontiguousarray(stacked(values, dtype).T).view(arithmetic)
    expected = stacked([compare], dtype).T.copy().view(arithmetic)
    old, event, name = np.zeros_like(new), warp.event(op, "atomic"), op.modifiers["op"]
    observe(warp, op, addr)
    changed = False
    for access in accesses(warp, op, addr, width):
        memory = access.memory
        memory.note_read(event, access.rows, width, access.lanes, remember=False)
        memory.note_write(event, access.rows, width, access.lanes)
        note_remote(memory, event)
        cells = memory.rows(width).view(arithmetic)
        before = cells[access.rows].tobytes()
        flushes = memory.space == "global" and not op.modifiers.get("noftz")
        turns = zip(access.lanes, access.rows, strict=True)
        for lane, row in turns if access.overlaps else [(access.lanes, access.rows)]:
            old[lane] = cells[row]
            cells[row] = updated(name, old[lane], new[lane], expected[lane], flushes)
        changed |= before != cells[access.rows].tobytes()
        count(warp, op, access, width)
    publish(warp, op, addr)
    warp.cta.cluster.progress += changed
    if op.outs and not changed:  # a lock that was taken, or a counter that was only read
        yield poll_memory(warp, op, addr)
    return as_registers(old, dtype).T if op.outs else ()
