"""The copy engine: TMA boxes, plain bulk copies, st.async, and the groups that stores drain in."""

from typing import Any

import numpy as np

from autograder.compiler.program import RANK_SHIFT, Instruction
from autograder.isa import copies
from autograder.isa.reductions import MAP_ELEMENTS, updated
from autograder.isa.types import numpy_type
from autograder.simulator import usage, wording
from autograder.simulator.arguments import BoundMap
from autograder.simulator.instructions import copy_rules, mbarriers
from autograder.simulator.instructions.addressing import (
    check_range,
    check_swizzle,
    note_remote,
    resolve,
    shared_span,
    stacked,
)
from autograder.simulator.instructions.boxes import (
    CHUNK,
    Box,
    corners,
    tensor_map,
    tile_bytes,
    tile_chunks,
)
from autograder.simulator.instructions.registry import instruction, unsupported
from autograder.simulator.machine import Cta, Warp
from autograder.simulator.memories import SharedMemory
from autograder.simulator.order import SOURCE_READ, Event
from autograder.simulator.shadow import REDUCING

_REDUCED_TYPES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}
_REDUCED_TYPES |= {f"{k}{n}": f"{'u' * (k != 's')}int{n}" for k in "bus" for n in (32, 64)}


def listed(operand: Any) -> list[Any]:
    return operand if isinstance(operand, list) else [operand]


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


def _reduced(op: Instruction, dtype: str, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Bytes with others added in, or whatever the reduction is. `dtype` may be PTX's name."""
    scalar = numpy_type(_REDUCED_TYPES.get(dtype, dtype))
    old, new = (np.ascontiguousarray(side).view(scalar) for side in (old, new))
    result = updated(op.modifiers["redop"], old, new)
    return result.astype(scalar).view(np.uint8)  # type: ignore[no-any-return]


def _deliver(
    warp: Warp,
    op: Instruction,
    places: list[Any],
    chunks: np.ndarray,
    bound: BoundMap | None = None,
) -> tuple[Cta, int, Any, Event]:
    extent, alignment = (tile_bytes(bound, chunks.size), 128) if bound else (chunks.size, CHUNK)
    # Padding is not among the bytes that the barrier counts.
    size = bound.units(chunks.size) if bound and bound.is_padded else chunks.size
    if not places:
        raise wording.at("invalid-instruction", warp, op, "The multicast mask names no CTA.")
    for address, signal in places:
        cta, offset = shared_span(warp, op, address, extent, alignment)
        check_swizzle(warp, op, offset, bound.swizzle if bound else 0)
        barrier = mbarriers.find(warp, op, signal)
        copy_rules.check_destination(warp, op, cta, barrier.cta)
        event = barrier.start_copy(warp, op, size)
        whole = _run(offset, chunks.size)
        rows = tile_chunks(warp, bound, offset, chunks.size) if bound else whole
        if "redop" in op.modifiers:
            event.pipeline = REDUCING
            cta.shared.note_read(event, rows, CHUNK, remember=False)
            chunks = _reduced(op, op.modifiers["type"], cta.shared.rows(CHUNK)[rows], chunks)
        has_gaps = extent > chunks.size or chunks.size % 128
        cta.shared.note_write(event, rows if has_gaps else whole, CHUNK)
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
        boxes = [Box(warp, op, bound, corner) for corner in corners(op, bound, at)]
        tile = np.concatenate([box.read() for box in boxes])
        shared_span(warp, op, target, tile_bytes(bound, tile.size), 128, op.target)
        group = op.modifiers["cta_group"]
        places = destinations(target, signal, None if ctas < 0 else ctas, group)
        cta, offset, barrier, event = _deliver(warp, op, places, tile, bound)
        for box in boxes:
            if (box.memory.shadow or box.memory.watched) and not box.empty:
                box.memory.note_read(event, *box.pieces())
        warp.steps += tile.size // 256
        signalled = {"barrier": barrier.buffer, "slot": barrier.slot}
        where = {"coordinates": at, "shared": offset, "tile": cta.shared.name_at(offset)}
        for _ in boxes:
            usage.box_copy(warp, op, bound, len(places), **where, **signalled)


def _store_events(warp: Warp, op: Instruction, lane: int) -> tuple[Event, Event]:
    """Each thread has its own groups. A store has read its source before it has finished."""
    queue = warp.queue(("bulk", lane))
    group = queue.committed + 1
    queue.last_read = warp.event(op, "TMA", queue.reading_actor, group)
    pipeline = REDUCING if "redop" in op.modifiers else None
    return queue.last_read, warp.event(op, "TMA", queue.actor, group, pipeline)


@instruction(copies.BOX_STORE, copies.BOX_REDUCE)
def store_box(warp: Warp, op: Instruction, tmap: Any, coords: Any, src_mem: Any) -> None:
    for lane, address, source, *at in warp.each(tmap, src_mem, *listed(coords)):
        bound = tensor_map(warp, op, address, len(at))
        _check_store(warp, op, bound, at)
        starts, (reading, writing) = corners(op, bound, at), _store_events(warp, op, lane)
        size = bound.box_bytes * len(starts)
        cta, offset = shared_span(warp, op, source, tile_bytes(bound, size), 128)
        check_swizzle(warp, op, offset, bound.swizzle)
        copy_rules.check_source(warp, op, cta)
        chunks = tile_chunks(warp, bound, offset, size)
        for corner, rows in zip(starts, chunks.reshape(len(starts), -1), strict=True):
            box = Box(warp, op, bound, corner)
            if not box.empty:
                used = np.zeros(box.shape, bool)
                used[box.inside] = True
                cta.shared.note_read(reading, rows[used.reshape(-1, CHUNK)[:, 0]], CHUNK)
                tile = cta.shared.rows(CHUNK)[rows].reshape(box.shape)[box.inside]
                if op.record in copies.BOX_REDUCE:
                    box.memory.note_read(writing, *box.pieces(), remember=False)
                    tile = _reduced(op, bound.dtype, box.view(), tile)
                box.memory.note_write(writing, *box.pieces())
                box.view()[...] = tile
            usage.box_copy(warp, op, bound, 1, coordinates=at, shared=offset)
        warp.steps += size // 128


def _check_store(warp: Warp, op: Instruction, bound: BoundMap, at: list[int]) -> None:
    if bound.is_padded:
        raise unsupported(warp, op, "through a padded tensor map")
    if min(at) < 0:
        headline = f"A TMA store cannot start at negative coordinates, as {tuple(at)} does."
        raise wording.at("invalid-instruction", warp, op, headline)
    name = op.modifiers.get("redop")
    if name and bound.dtype not in MAP_ELEMENTS[name]:
        headline = f"A TMA reduction cannot `{name}` elements of {bound.encoding.dtype}."
        advice = f"It takes {', '.join(MAP_ELEMENTS[name])}."
        raise wording.at("invalid-instruction", warp, op, headline, advice)


def _span(warp: Warp, op: Instruction, address: int, size: int) -> tuple[Any, slice]:
    if size <= 0 or size % CHUNK:
        headline = f"A bulk copy moves a positive multiple of 16 bytes, not {size}."
        raise wording.at("invalid-instruction", warp, op, headline)
    memory, base = resolve(warp, op, address)
    check_range(warp, op, memory, address - base, size, CHUNK)
    if isinstance(memory, SharedMemory):
        copy_rules.check_source(warp, op, memory.cta)
    return memory, _run(address - base, size)


@instruction(
    copies.BULK_LOAD,
    copies.BULK_BETWEEN_CTAS,
    copies.BULK_REDUCE_BETWEEN_CTAS,
    unless=["ignore_oob"],
)
def copy_to_shared(
    warp: Warp,
    op: Instruction,
    dst_mem: Any,
    src_mem: Any,
    size: Any,
    mbar: Any,
    cta_mask: Any = None,
) -> None:
    mask = -1 if cta_mask is None else listed(cta_mask)[0]
    for _, target, source, length, signal, ctas in warp.each(dst_mem, src_mem, size, mbar, mask):
        memory, rows = _span(warp, op, source, length)
        places = destinations(target, signal, None if ctas < 0 else ctas, "")
        _, offset, barrier, event = _deliver(warp, op, places, memory.rows(CHUNK)[rows])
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


@instruction(copies.BULK_STORE, copies.BULK_REDUCE, unless=["cp_mask"])
def copy_to_global(warp: Warp, op: Instruction, dst_mem: Any, src_mem: Any, size: Any) -> None:
    for lane, target, source, length in warp.each(dst_mem, src_mem, size):
        reading, writing = _store_events(warp, op, lane)
        (shared, rows), (memory, out) = (
            _span(warp, op, source, length),
            _span(warp, op, target, length),
        )
        shared.note_read(reading, rows, CHUNK)
        chunks = shared.rows(CHUNK)[rows]
        if op.record in copies.BULK_REDUCE:
            memory.note_read(writing, out, CHUNK, remember=False)
            chunks = _reduced(op, op.modifiers["type"], memory.rows(CHUNK)[out], chunks)
        memory.note_write(writing, out, CHUNK)
        memory.rows(CHUNK)[out] = chunks
        usage.moved(warp, op, length, memory.name_at(0), bytes=length)


@instruction(copies.STORE_ASYNC)
def store_async(warp: Warp, op: Instruction, addr: Any, b: Any, mbar: Any) -> None:
    raw = np.ascontiguousarray(stacked(listed(b), op.types["b"]).T).view(np.uint8)
    width = raw.shape[1]
    for lane, address, signal in warp.each(addr, mbar):
        cta, offset = shared_span(warp, op, address, width, width)
        barrier = mbarriers.find(warp, op, signal)
        copy_rules.check_destination(warp, op, cta, barrier.cta)
        event = barrier.start_copy(warp, op, width, "st.async")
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
        keys = queue.reading_actor, queue.actor + SOURCE_READ * bool(op.modifiers["read"])
        warp.acquire(dict.fromkeys(keys, queue.committed - group), 1 << lane)
    usage.with_setting(warp, op, pending=group)
