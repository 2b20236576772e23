"""The copy engine: TMA boxes, plain bulk copies, st.async, and the groups that stores drain in."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from autograder.compiler.program import RANK_SHIFT, Instruction
from autograder.isa import copies
from autograder.isa.types import numpy_type
from autograder.simulator import usage, wording
from autograder.simulator.arguments import BoundMap, unmodelled_part
from autograder.simulator.instructions import mbarriers, tensor_maps
from autograder.simulator.instructions.addressing import (
    check_range,
    check_swizzle,
    note_remote,
    resolve,
    shared_span,
    stacked,
    swizzled,
)
from autograder.simulator.instructions.registry import instruction, unsupported
from autograder.simulator.machine import Cta, Warp
from autograder.simulator.order import Event

CHUNK = 16


def tensor_map(warp: Any, op: Instruction, address: int, rank: int) -> BoundMap:
    found = tensor_maps.at(warp, op, address)
    if part := unmodelled_part(found.encoding):
        raise unsupported(warp, op, part)
    if op.modifiers["load_mode"] not in ("", "tile"):
        raise unsupported(warp, op, "in this mode")
    if rank != len(found.dims):
        headline = f"A {rank}-dimensional copy is given a tensor map of rank {len(found.dims)}."
        raise wording.at("invalid-instruction", warp, op, headline)
    if found.swizzle > found.box[0] * found.itemsize:
        raise unsupported(warp, op, "with box rows narrower than the swizzle")
    return found


def listed(operand: Any) -> list[Any]:
    return operand if isinstance(operand, list) else [operand]


class Box:
    """The part of a box that lies inside its tensor. Axes run outermost first, ending in bytes."""

    def __init__(self, warp: Warp, op: Instruction, bound: BoundMap, at: list[int]) -> None:
        self.bound, self.memory = bound, warp.machine.memories[bound.buffer]
        if at[0] * bound.itemsize % CHUNK:
            headline = f"A TMA box must start on a 16-byte boundary, not at element {at[0]}."
            raise wording.at("misaligned", warp, op, headline)
        low = [max(c, 0) for c in at]
        sizes = [
            max(0, min(c + b, d) - s)
            for c, b, d, s in zip(at, bound.box, bound.dims, low, strict=True)
        ]
        scale = [bound.itemsize] + [1] * (len(at) - 1)
        self.shape = [b * k for b, k in zip(bound.box, scale, strict=True)][::-1]
        self.extents = [n * k for n, k in zip(sizes, scale, strict=True)][::-1]
        parts = zip(low, at, sizes, scale, strict=True)
        self.inside = tuple(slice((s - c) * k, (s - c + n) * k) for s, c, n, k in parts)[::-1]
        self.empty, self.whole = 0 in sizes, self.extents == self.shape
        self.start = bound.offset + sum(
            s * step for s, step in zip(low, bound.strides, strict=True)
        )
        self.strides = [*bound.strides[:0:-1], 1]
        if not self.empty:
            span = 1 + sum((n - 1) * s for n, s in zip(self.extents, self.strides, strict=True))
            check_range(warp, op, self.memory, self.start, span, 1)

    def view(self) -> np.ndarray:
        return as_strided(self.memory.data[self.start :], self.extents, self.strides)

    def pieces(self) -> tuple[np.ndarray, int]:
        """The box in global memory, as indices of aligned pieces, and their width."""
        width = CHUNK if self.extents[-1] % CHUNK == 0 else self.bound.itemsize
        offsets = self.start + np.arange(0, self.extents[-1], width)
        for extent, stride in zip(self.extents[-2::-1], self.strides[-2::-1], strict=True):
            offsets = np.add.outer(np.arange(extent) * stride, offsets)
        return offsets.ravel() // width, width


def _tile_chunks(warp: Warp, offset: int, size: int, swizzle: int) -> Any:
    key = ("tile", offset, size, swizzle)
    if key not in warp.machine.plans:
        warp.machine.plans[key] = (
            swizzled(np.arange(offset, offset + size, CHUNK), swizzle) // CHUNK
        )
    return warp.machine.plans[key]


def _run(offset: int, size: int) -> slice:
    return slice(offset // CHUNK, (offset + size) // CHUNK)


def destinations(target: int, barrier: int, cta_mask: Any, group: str) -> list[Any]:
    """(address, barrier address) for each CTA that a copy to shared memory writes.

    A multicast signals each receiver's own barrier. Under cta_group::2 it signals the one in the
    half of the receiver's pair that the given barrier is in.
    """
    if cta_mask is None:
        return [(target, barrier)]
    offset, signal = target % (1 << RANK_SHIFT), barrier % (1 << RANK_SHIFT)
    ranks = [r for r in range(16) if cta_mask >> r & 1]
    owners = [r & ~1 | barrier >> RANK_SHIFT & 1 if group == "cta_group::2" else r for r in ranks]
    pairs = zip(ranks, owners, strict=True)
    return [(r << RANK_SHIFT | offset, owner << RANK_SHIFT | signal) for r, owner in pairs]


def _deliver(
    warp: Warp, op: Instruction, places: list[Any], chunks: np.ndarray, swizzle: int, alignment: int
) -> tuple[Cta, int, Any, Event]:
    if not places:
        raise wording.at("invalid-instruction", warp, op, "The multicast mask names no CTA.")
    for address, signal in places:
        cta, offset = shared_span(warp, op, address, chunks.size, alignment)
        check_swizzle(warp, op, offset, swizzle)
        barrier = mbarriers.find(warp, op, signal)
        if barrier.cta is not cta and op.modifiers.get("cta_group") != "cta_group::2":
            headline = "A copy's mbarrier must be in the CTA that receives its bytes."
            raise wording.at("invalid-instruction", warp, op, headline)
        event = barrier.start_copy(warp, op, chunks.size)
        rows = _tile_chunks(warp, offset, chunks.size, swizzle)
        cta.shared.note_write(
            event, rows if chunks.size % 128 else _run(offset, chunks.size), CHUNK
        )
        note_remote(cta.shared, event)
        cta.shared.rows(CHUNK)[rows] = chunks.reshape(-1, CHUNK)
    return cta, offset, barrier, event


@instruction(copies.BOX_LOAD)
def load_box(
    warp: Warp,
    op: Instruction,
    dst_mem: Any,
    tmap: Any,
    coords: Any,
    mbar: Any,
    cta_mask: Any = None,
) -> None:
    mask = -1 if cta_mask is None else listed(cta_mask)[0]
    for _, target, address, signal, ctas, *at in warp.each(
        dst_mem, tmap, mbar, mask, *listed(coords)
    ):
        bound = tensor_map(warp, op, address, len(at))
        box = Box(warp, op, bound, at)
        tile = np.zeros(box.shape, np.uint8)
        if bound.nan_fill and not box.whole:
            tile.view(numpy_type(bound.dtype))[...] = np.nan
        if not box.empty:
            tile[box.inside] = box.view()
        shared_span(warp, op, target, tile.size, 128, op.target)
        group = op.modifiers["cta_group"]
        places = destinations(target, signal, None if ctas < 0 else ctas, group)
        cta, offset, barrier, event = _deliver(warp, op, places, tile, bound.swizzle, 128)
        if (box.memory.shadow or box.memory.watched) and not box.empty:
            box.memory.note_read(event, *box.pieces())
        warp.steps += tile.size // 256
        signalled = {"barrier": barrier.buffer, "slot": barrier.slot}
        where = {"coordinates": at, "shared": offset, "tile": cta.shared.name_at(offset)}
        usage.box_copy(warp, op, bound, len(places), **where, **signalled)


def _store_events(warp: Warp, op: Instruction, lane: int) -> tuple[Event, Event]:
    """Each thread has its own groups. A store has read its source before it has finished."""
    queue = warp.queue(("bulk", lane))
    group = queue.committed + 1
    queue.last_read = warp.event(op, "TMA", queue.reading_actor, group)
    return queue.last_read, warp.event(op, "TMA", queue.actor, group)


@instruction(copies.BOX_STORE)
def store_box(warp: Warp, op: Instruction, tmap: Any, coords: Any, src_mem: Any) -> None:
    for lane, address, source, *at in warp.each(tmap, src_mem, *listed(coords)):
        bound = tensor_map(warp, op, address, len(at))
        if min(at) < 0:
            headline = f"A TMA store cannot start at negative coordinates, as {tuple(at)} does."
            raise wording.at("invalid-instruction", warp, op, headline)
        box, (reading, writing) = Box(warp, op, bound, at), _store_events(warp, op, lane)
        cta, offset = shared_span(warp, op, source, bound.box_bytes, 128)
        check_swizzle(warp, op, offset, bound.swizzle)
        rows = _tile_chunks(warp, offset, bound.box_bytes, bound.swizzle)
        if not box.empty:
            used = np.zeros(box.shape, bool)
            used[box.inside] = True
            cta.shared.note_read(reading, rows[used.reshape(-1, CHUNK)[:, 0]], CHUNK)
            box.memory.note_write(writing, *box.pieces())
            box.view()[...] = cta.shared.rows(CHUNK)[rows].reshape(box.shape)[box.inside]
        warp.steps += bound.box_bytes // 128
        usage.box_copy(warp, op, bound, 1, coordinates=at, shared=offset)


def _span(warp: Warp, op: Instruction, address: int, size: int) -> tuple[Any, slice]:
    if size <= 0 or size % CHUNK:
        headline = f"A bulk copy moves a positive multiple of 16 bytes, not {size}."
        raise wording.at("invalid-instruction", warp, op, headline)
    memory, base = resolve(warp, op, address)
    check_range(warp, op, memory, address - base, size, CHUNK)
    return memory, _run(address - base, size)


@instruction(copies.BULK_LOAD, copies.BULK_BETWEEN_CTAS)
def copy_to_shared(
    warp: Warp,
    op: Instruction,
    dst_mem: Any,
    src_mem: Any,
    size: Any,
    mbar: Any,
    cta_mask: Any = None,
) -> None:
    if op.modifiers.get("ignore_oob"):
        raise unsupported(warp, op)
    mask = -1 if cta_mask is None else listed(cta_mask)[0]
    for _, target, source, length, signal, ctas in warp.each(dst_mem, src_mem, size, mbar, mask):
        memory, rows = _span(warp, op, source, length)
        places = destinations(target, signal, None if ctas < 0 else ctas, "")
        _, offset, barrier, event = _deliver(warp, op, places, memory.rows(CHUNK)[rows], 0, CHUNK)
        memory.note_read(event, rows, CHUNK)
        if memory.space == "shared":
            warp.cta.cluster.remote_accesses[warp.cta, event.actor] = event
        detail: dict[str, Any] = {
            "bytes": length,
            "shared": offset,
            "barrier": barrier.buffer,
            "slot": barrier.slot,
        }
        usage.moved(warp, op, length, memory.name_at(rows.start * CHUNK), **detail)


@instruction(copies.BULK_STORE)
def copy_to_global(warp: Warp, op: Instruction, dst_mem: Any, src_mem: Any, size: Any) -> None:
    if op.modifiers["cp_mask"]:
        raise unsupported(warp, op)
    for lane, target, source, length in warp.each(dst_mem, src_mem, size):
        reading, writing = _store_events(warp, op, lane)
        (shared, rows), (memory, out) = (
            _span(warp, op, source, length),
            _span(warp, op, target, length),
        )
        shared.note_read(reading, rows, CHUNK)
        memory.note_write(writing, out, CHUNK)
        memory.rows(CHUNK)[out] = shared.rows(CHUNK)[rows]
        usage.moved(warp, op, length, memory.name_at(0), bytes=length)


@instruction(copies.STORE_ASYNC)
def store_async(warp: Warp, op: Instruction, addr: Any, b: Any, mbar: Any) -> None:
    raw = np.ascontiguousarray(stacked(listed(b), op.types["b"]).T).view(np.uint8)
    width = raw.shape[1]
    for lane, address, signal in warp.each(addr, mbar):
        cta, offset = shared_span(warp, op, address, width, width)
        event = mbarriers.find(warp, op, signal).start_copy(warp, op, width, "st.async")
        cta.shared.note_write(event, np.array([offset // width]), width)
        note_remote(cta.shared, event)
        cta.shared.data[offset : offset + width] = raw[lane]
    usage.moved(warp, op, width * warp.active().size)


def _own_queues(warp: Warp) -> list[Any]:
    running = warp.mask
    found = [(key[1], queue) for key, queue in warp.queues.items() if key[0] == "bulk"]
    return [(lane, queue) for lane, queue in found if running is None or running[lane]]


@instruction(copies.COMMIT_STORES)
def commit_stores(warp: Warp, op: Instruction) -> None:
    for _, queue in _own_queues(warp):
        queue.committed += 1
    usage.executed(warp, op)


@instruction(copies.WAIT_FOR_STORES)
def wait_for_stores(warp: Warp, op: Instruction, group: int) -> None:
    for lane, queue in _own_queues(warp):
        for actor in (queue.reading_actor, queue.actor)[: 1 if op.modifiers["read"] else 2]:
            warp.acquire({actor: queue.committed - group}, 1 << lane)
    usage.with_setting(warp, op, pending=group)
