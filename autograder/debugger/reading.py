"""The values of a recorded run at one time, under the names and shapes that the author gave."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autograder.compiler.program import RANK_SHIFT, Register
from autograder.debugger.declarations import COLUMN_BYTES, Declaration
from autograder.debugger.recording import CtaLog, Record, Step, Store, WarpLog
from autograder.isa.types import BITS, numpy_type
from autograder.simulator.instructions.addressing import stacked
from autograder.simulator.memories import POISON_BYTE


class Tensor(NamedTuple):
    """A declaration, `start` bytes into a memory or into some of a thread's registers."""

    declaration: Declaration
    start: int
    store: Store | None = None
    registers: Sequence[Register] = ()


def tensor_of(record: Record) -> Tensor:
    declaration = record.about.declaration
    address = int(np.broadcast_to(record.values[0], 32)[record.lanes[0]])
    if record.about.registers:
        return Tensor(declaration, address, None, record.about.registers)
    lane, column = divmod(address, 1 << 16)
    in_tmem = declaration.space == "tensor"
    start = column * COLUMN_BYTES + lane * 4 if in_tmem else address % (1 << RANK_SHIFT)
    return Tensor(declaration, start, record.warp.cta.stores.get(declaration.space))


def buffers_of(cta: CtaLog) -> list[Tensor]:
    """In the order declared. Every warp declares them, and a view may move."""
    latest = {(r.about.declaration, r.warp.index // 4): r for r in cta.buffers}
    placed = {(t.declaration, t.start): t for t in map(tensor_of, latest.values()) if t.store}
    return list(placed.values())


def visible(warp: WarpLog, time: int) -> dict[str, Tensor]:
    """What each name last stood for in this warp, or else in its CTA."""
    buffers = sorted(warp.cta.buffers, key=lambda r: r.warp is warp and r.time < time)
    records = [*buffers, *(r for r in warp.declarations if r.time < time)]
    latest = {record.about.declaration.name: record for record in records}
    return {name: t for name, r in latest.items() if (t := tensor_of(r)).store or t.registers}


def mentions(step: Step | None, name: str) -> bool:
    text = " ".join(location.text for location in step.line.stack) if step else ""
    return bool(re.search(rf"\b{re.escape(name.rpartition('.')[2])}\b", text))


def bytes_in(dtype: str) -> int:
    return -(-BITS.get(dtype, 64) // 8)


def lane_bytes(values: Iterable[Any], dtype: str) -> np.ndarray:
    """[value, lane, byte]"""
    table = np.ascontiguousarray(stacked(list(values), dtype))
    return table.view(np.uint8).reshape(len(table), 32, -1)


def register_bytes(warp: WarpLog, register: Register, time: int) -> np.ma.MaskedArray:
    """[lane, byte], masked in lanes that have not set it."""
    raw = np.full((32, bytes_in(register.dtype)), POISON_BYTE, np.uint8)
    unset = np.ones(32, bool)
    for record, position in warp.assignments_before(register, time):
        fresh = unset if record.mask is None else unset & record.mask
        if fresh.any():
            raw[fresh] = lane_bytes([record.values[position]], register.dtype)[0, fresh]
            unset = unset & ~fresh
            if not unset.any():
                break
    return np.ma.MaskedArray(raw, np.broadcast_to(unset[:, None], raw.shape))


def decoded(raw: np.ndarray, bit_offsets: np.ndarray, dtype: str) -> np.ndarray:
    """The elements that start at these bits of the last axis of `raw`."""
    size = bytes_in(dtype)
    pieces = raw.take(bit_offsets[..., None] // 8 + np.arange(size), axis=-1, mode="clip")
    if BITS[dtype] < 8:
        pieces = pieces >> (bit_offsets[..., None] % 8).astype(np.uint8) & (1 << BITS[dtype]) - 1
    return np.ascontiguousarray(pieces).view(numpy_type(dtype))[..., 0]


def by_lane(tensor: Tensor, warp: WarpLog, time: int) -> np.ma.MaskedArray:
    """[lane, element], as if each thread held every element."""
    declaration = tensor.declaration
    raw = np.ma.hstack([register_bytes(warp, register, time) for register in tensor.registers])
    places = tensor.start * 8 + declaration.bit_offsets
    unset = np.ma.getmaskarray(raw).take(places // 8, axis=1, mode="clip")
    return np.ma.MaskedArray(decoded(raw.data, places, declaration.dtype), unset)


def read(tensor: Tensor, warp: WarpLog, time: int) -> np.ma.MaskedArray:
    """Memory and register tiles in their declared shape. A thread's own values have a lane axis."""
    declaration = tensor.declaration
    if tensor.store:
        data = tensor.store.at(time)
        if declaration.space == "global" and not declaration.digits:
            values = data.view(numpy_type(declaration.dtype)).copy()
        else:
            values = decoded(data, tensor.start * 8 + declaration.bit_offsets, declaration.dtype)
        return np.ma.MaskedArray(values.reshape(declaration.shape))
    if not declaration.group:
        return by_lane(tensor, warp, time).reshape(32, *declaration.shape)
    tile = np.ma.masked_all(declaration.offsets.size, numpy_type(declaration.dtype))
    first = warp.index * 32 // declaration.group * declaration.group // 32
    for other in warp.cta.warps[first : first + declaration.group // 32]:
        (held,) = np.nonzero(declaration.threads // 32 == other.index - first)
        if held.size:
            values = by_lane(tensor, other, same_place(other, warp, time))
            tile[held] = values[declaration.threads[held] % 32, held]
    return tile.reshape(declaration.shape)


def same_place(other: WarpLog, warp: WarpLog, time: int) -> int:
    """When `other` is where `warp` is at `time`. Warps take turns, so they are seldom level."""
    step = current = warp.step_at(time)
    while step and other is not warp:
        visit = bisect_left(warp.visits[step.line.stack], step.time, key=lambda s: s.time)
        if theirs := other.visits.get(step.line.stack, [])[visit : visit + 1]:
            if step is current:
                return theirs[0].time
            later = (s.time for s in other.steps if s.time > theirs[0].time)
            return max(time, next(later, time))
        step = step.previous
    return time


def shown(value: Any) -> str:
    if value is None or value is np.ma.masked:
        return "unset"
    return (
        str(int(value)) if isinstance(value, int | np.integer | np.bool_) else f"{float(value):.6g}"
    )
