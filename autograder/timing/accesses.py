"""The events of loads, stores and copies."""

from typing import Any

import numpy as np

from autograder.compiler.program import ARGUMENT_SHIFT, RANK_SHIFT, Instruction
from autograder.isa import copies, memory
from autograder.isa.record import Space
from autograder.isa.types import BITS, FLOATS, numpy_type
from autograder.simulator import costs, wording
from autograder.simulator.arguments import Buffer
from autograder.simulator.instructions import boxes, bulk_copies
from autograder.simulator.instructions.loads import cache_operator
from autograder.simulator.machine import LANES
from autograder.simulator.usage import access_family, moved
from autograder.simulator.usage import box_copy as record_box
from autograder.timing.footprints import cover, patterns_of
from autograder.timing.ordering import is_skipped
from autograder.timing.script import LINE_BYTES, Event
from autograder.timing.slicing import is_global_load
from autograder.timing.survey import Surveyor

_MATRICES = memory.LOAD_MATRIX + memory.STORE_MATRIX
_ATOMICS = memory.ATOMIC + memory.REDUCTION
_SAMPLED_CLUSTERS = 32


def _width(op: Instruction, cp_size: int) -> int:
    if cp_size or op.record in _MATRICES:
        return cp_size or 16
    values = op.operands.get("value", op.outs)
    return BITS[op.types.get("value") or op.types["d"]] // 8 * len(bulk_copies.listed(values))


def _parts(op: Instruction, terms: list[Any]) -> tuple[Any, np.ndarray]:
    """An address as the sum of what depends on the cluster alone, and the rest."""
    cta, lane = op.modifiers["constant"], 0 * LANES
    for term, factor in zip(terms, op.modifiers["factors"], strict=True):
        if type(term) is np.ndarray and term.shape[-1] == 32:
            lane = lane + term * factor
        else:
            cta = cta + term * factor
    return cta, lane


def _patterns(warp: Surveyor, cta: Any, lane: np.ndarray, mask: Any) -> tuple[np.ndarray, ...]:
    if type(cta) is np.ndarray or lane.ndim > 1 or mask is not None and mask.ndim > 1:
        return patterns_of(cta, lane, mask)
    key = (cta % LINE_BYTES, lane.tobytes(), None if mask is None else mask.tobytes())
    if key not in warp.survey.plans:
        warp.survey.plans[key] = patterns_of(cta % LINE_BYTES, lane, mask)
    bases, chosen, patterns = warp.survey.plans[key]
    return bases + (cta & -LINE_BYTES), chosen, patterns


def thread_access(
    warp: Surveyor, op: Instruction, terms: list[Any], cp_size: int = 0, **operands: Any
) -> Any:
    width, mask = _width(op, cp_size), warp.note_mask()
    if op.record in _MATRICES:
        mask = (len(op.outs) or len(bulk_copies.listed(op.operands["r"]))) > LANES // 8
    elif "src_size" in operands or "ignore_src" in operands:
        reads = np.logical_not(operands.get("ignore_src", False)) & (
            operands.get("src_size", 1) > 0
        )
        mask = (True if mask is None else mask) & reads & (LANES >= 0)
        if not mask.any():
            return ()
    cta, lane = _parts(op, terms)
    bases, chosen, patterns = _patterns(warp, cta, lane, mask)
    running = np.ones(len(bases), bool) if len(bases) == 1 or warp.running is None else warp.running
    weights = np.bincount(chosen[running], minlength=len(patterns))
    weights = weights * (warp.count if len(bases) == 1 else 1)
    sample = int(bases[running.argmax()] + patterns[chosen[running.argmax()]].max())
    slot = op.target if isinstance(op.target, int) else None
    if slot is None:
        slot = (sample + (1 << ARGUMENT_SHIFT - 1) >> ARGUMENT_SHIFT) - 1
    writes = (Space.SHARED if slot < 0 else Space.GLOBAL) in op.record.writes
    family = access_family(op, "shared" if slot < 0 else "global")
    start = sample >> RANK_SHIFT << RANK_SHIFT if slot < 0 else slot + 1 << ARGUMENT_SHIFT
    bases, size = bases - start, int(weights @ (patterns >= 0).sum(axis=1)) * width

    def offsets() -> np.ndarray:
        return np.where(patterns[chosen[0]] < 0, -1, patterns[chosen[0]] + bases[0])

    if slot < 0:
        region = op.target or warp.survey.program.region_at(sample - start)
        usage = warp.record(op, family, getattr(region, "name", ""), offsets, width)
        passes = np.array([_wavefronts(warp, op, p, width) for p in patterns])
        usage.wavefronts += int(weights @ passes[:, 0])
        usage.ideal_wavefronts += int(weights @ passes[:, 1])
        each = passes[0, 0] if len(passes) == 1 else passes[chosen, 0]
        warp.emit(op, Event.SHARED, each, start >> RANK_SHIFT != warp.rank)
    else:
        buffer = _buffer(warp, op, slot)
        usage = warp.record(op, family, buffer.name, offsets, width)
        footprints, mine = warp.survey.footprints, (bases[running], chosen[running], patterns)
        if _in_bounds(warp, op, buffer, *mine, width):
            cover(footprints.seen(buffer, writes, width), *mine, width.bit_length() - 1)
        number, sectors = footprints.register(patterns)
        usage.sectors += int(weights @ sectors)
        if _is_combined(op, terms):
            number = footprints.register(patterns.max(axis=1, keepdims=True))[0]
        lines = bases // LINE_BYTES + footprints.first_line[buffer]
        where = lines if len(lines) > 1 else lines[0], number + (len(patterns) > 1 and chosen)
        if op.record in _ATOMICS:
            warp.emit(op, Event.ATOMIC, *where, op.types["value"] in FLOATS)
        elif _is_spared(warp, op):
            pass
        elif writes:
            parts = -(-int(weights @ sectors) * costs.SECTOR_BYTES // max(size, 1))
            if parts > 1:
                footprints.partly_written.add(buffer)
            warp.emit(op, Event.GLOBAL_STORE, *where, parts * (parts > 1))
        else:
            cached = cache_operator(op).get("cache", "ca") in ("ca", "cs", "lu")
            warp.emit(op, Event.COPY_ASYNC if cp_size else Event.GLOBAL_LOAD, *where, cached)
    usage.bytes += size
    usage.detail |= cache_operator(op)
    if op in warp.survey.sliced.used and is_global_load(op):
        return _gathered(op, buffer, cta + lane - start, width)
    return replayed(warp, op)


def _is_combined(op: Instruction, terms: list[Any]) -> bool:
    """ptxas makes one integer atomic of a warp's, where it can see that all name one word."""
    if op.record not in _ATOMICS or op.types["value"] in FLOATS or "compare" in op.operands:
        return False
    return all(type(term) is not np.ndarray or term.shape[-1] == 1 for term in terms)


def _is_spared(warp: Surveyor, op: Instruction) -> bool:
    """Whether the compiler does without this access: see `reuse.py`."""
    if "once" in op.modifiers and "reused" not in op.modifiers and op not in warp.done_once:
        warp.done_once.add(op)
        return False
    return is_skipped(op)


def local_access(warp: Surveyor, op: Instruction, offset: Any) -> None:
    """Each word of a local array is a line, with a place in it for each lane."""
    name, writes = op.modifiers["name"], op.modifiers["writing"]
    if filled := round(op.modifiers.get("filled", 0)):
        warp.record(op, "st.local", name)
        warp.emit(op, Event.LOCAL, filled, 4 * filled)
    words = np.broadcast_to(offset // 4, np.shape(offset)[:-1] + (32,)).reshape(-1, 32)
    words = words[:_SAMPLED_CLUSTERS]
    lines, sectors = (
        round(1 + np.count_nonzero(np.diff(np.sort(places))) / len(words))
        for places in (words, words * 4 + LANES // 8)
    )
    warp.record(op, "st.local" if writes else "ld.local", name)
    warp.emit(op, Event.LOCAL, lines, sectors * writes, lines > 1)


def _buffer(warp: Surveyor, op: Instruction, slot: int) -> Buffer:
    slots = warp.survey.arguments.slots
    buffer = slots[slot] if 0 <= slot < len(slots) else None
    buffer = getattr(buffer, "buffer", buffer)  # reading a tensor map costs what any line does
    if not isinstance(buffer, Buffer):
        raise wording.at("out-of-bounds", warp, op, "This address is in no argument.")
    return buffer


def _in_bounds(
    warp: Surveyor,
    op: Instruction,
    buffer: Buffer,
    bases: np.ndarray,
    chosen: np.ndarray,
    patterns: np.ndarray,
    width: int,
) -> bool:
    used = patterns >= 0
    low = (bases + np.where(used, patterns, 1 << 60).min(axis=1)[chosen]).min()
    high = (bases + np.where(used, patterns, -(1 << 60)).max(axis=1)[chosen]).max() + width
    inside = low >= 0 and high <= buffer.data.size
    if not inside and warp.survey.sliced.exact and "src_size" not in op.operands:
        element = (low if low < 0 else high - 1) // buffer.itemsize
        headline = f"Out of bounds: an access to `{buffer.name}` reaches element {element:,} of "
        raise wording.at(
            "out-of-bounds", warp, op, f"{headline}{buffer.data.size // buffer.itemsize:,}."
        )
    if inside and warp.survey.sliced.exact and (used & (patterns % width > 0))[chosen[:64]].any():
        headline = f"Misaligned: an access to `{buffer.name}` is not on a {width}-byte boundary."
        raise wording.at("misaligned", warp, op, headline)
    return inside


def _wavefronts(
    warp: Surveyor, op: Instruction, pattern: np.ndarray, width: int
) -> tuple[int, int]:
    key, plans = (pattern.tobytes(), width, op.record, *op.types.values()), warp.survey.plans
    if key not in plans:
        passes, ideal = costs.wavefronts(
            pattern, width, op.record in memory.LOAD + memory.ORDERED_LOAD
        )
        if op.record in _ATOMICS:  # lanes that name one word are served one by one
            words = pattern[pattern >= 0] // 4
            passes = int(np.bincount(words % costs.BANKS).max(initial=1))
            if op.types["value"] in FLOATS:  # in a loop, which other warps' tries prolong
                repeats = int(np.unique(words, return_counts=True)[1].max(initial=1))
                passes *= int(max(warp.survey.pipeline.shared_float_atomic_passes, repeats // 2))
        plans[key] = passes, ideal
    return plans[key]


def _gathered(op: Instruction, buffer: Buffer, offsets: np.ndarray, width: int) -> list[Any]:
    dtype = op.types["d"]
    rows = buffer.data[: buffer.data.size // width * width].view(numpy_type(dtype))
    values = rows.reshape(-1, len(op.outs)).take(offsets // width, axis=0, mode="clip")
    values = values if dtype in FLOATS or dtype == "bool" else values.astype(np.int64)
    return list(np.moveaxis(values, -1, 0))


def replayed(warp: Surveyor, op: Instruction) -> Any:
    """An instruction's results in the sample run, over again if they run out; else zeros."""
    results = warp.survey.replay.get((op.modifiers["original"], warp.rank, warp.index))
    if results:
        turn = warp.replays[op] = warp.replays.get(op, -1) + 1
        return results[turn % len(results)]
    dtype = op.types.get("d") or op.types.get("r")
    return [FLOATS[dtype](0) if dtype in FLOATS else 0] * len(op.outs)


def _receivers(warp: Surveyor, op: Instruction, cta_mask: Any) -> int:
    return 0 if cta_mask is None else warp.uniform(op, bulk_copies.listed(cta_mask)[0])


def _issuers(warp: Surveyor, op: Instruction, *values: Any) -> list[list[Any]]:
    """The operands of each thread that issues a copy."""
    if type(warp.lanes) is int and warp.lanes == 1:
        return [[warp.first(value) for value in values]]
    lanes = (
        LANES
        if warp.mask is None
        else (warp.mask & (LANES >= 0)).reshape(-1, 32).any(0).nonzero()[0]
    )

    def in_lane(value: Any, lane: Any) -> Any:
        varies = type(value) is np.ndarray and value.shape[-1] == 32
        return warp.first(value[..., lane, None] if varies else value)

    return [[in_lane(value, lane) for value in values] for lane in lanes]


def box_copy(
    warp: Surveyor,
    op: Instruction,
    tmap: Any,
    coords: Any,
    dst_mem: Any = None,
    src_mem: Any = None,
    mbar: Any = 0,
    cta_mask: Any = None,
) -> None:
    writes, survey = dst_mem is None, warp.survey
    receivers, paired = (
        _receivers(warp, op, cta_mask),
        op.modifiers.get("cta_group") == "cta_group::2",
    )
    bound = boxes.tensor_map(warp, op, warp.uniform(op, tmap), len(bulk_copies.listed(coords)))
    extents = (bound.box[0] * bound.itemsize, *bound.box[1:])
    box = survey.footprints.box(
        extents, bound.strides, receivers, paired, op.record in copies.BOX_REDUCE
    )
    tile = src_mem if writes else dst_mem
    issued = _issuers(warp, op, tile, mbar, *bulk_copies.listed(coords))
    for shared, signal, at in (
        (s, m, c) for s, m, *given in issued for c in boxes.corners(op, bound, given)
    ):
        corners = np.empty((survey.batch, len(at)), np.int64)
        for axis, coordinate in enumerate(at):
            corners[:, axis] = coordinate
        survey.footprints.add_corners(
            bound, writes, corners if warp.running is None else corners[warp.running]
        )
        address = corners @ bound.strides + (
            bound.offset + survey.footprints.first_line[bound.buffer] * LINE_BYTES
        )
        detail = {"coordinates": at, "shared": shared % (1 << RANK_SHIFT)}
        if not writes:
            detail["barrier"], detail["slot"] = warp.barrier(np.reshape(signal, -1)[0])[1:]
        record_box(warp, op, bound, receivers.bit_count(), **detail)
        warp.emit(op, Event.BOX_STORE if writes else Event.BOX_LOAD, address, box, signal)


def bulk_copy(
    warp: Surveyor,
    op: Instruction,
    dst_mem: Any,
    src_mem: Any,
    size: Any,
    mbar: Any = 0,
    cta_mask: Any = None,
) -> None:
    length, footprints = warp.uniform(op, size), warp.survey.footprints
    writes = Space.GLOBAL in op.record.writes
    for far, signal in _issuers(warp, op, dst_mem if writes else src_mem, mbar):
        if op.record in copies.BULK_BETWEEN_CTAS + copies.BULK_REDUCE_BETWEEN_CTAS:
            moved(warp, op, length, bytes=length)
            warp.emit(op, Event.DELIVER, signal, length)
            continue
        far = np.broadcast_to(far, warp.survey.batch)
        mine = far if warp.running is None else far[warp.running]
        slot = (int(mine[0]) >> ARGUMENT_SHIFT) - 1
        buffer, start = _buffer(warp, op, slot), slot + 1 << ARGUMENT_SHIFT
        if mine.min() < start or mine.max() + length > start + buffer.data.size:
            raise wording.at("out-of-bounds", warp, op, f"This copy runs outside `{buffer.name}`.")
        footprints.seen(buffer, writes, 16)[
            np.add.outer((mine - start) // 16, np.arange(length // 16))
        ] = True
        moved(warp, op, length, buffer.name, bytes=length)
        reduces = op.record in copies.BULK_REDUCE
        box = footprints.box((length,), (1,), _receivers(warp, op, cta_mask), False, reduces)
        address = far - start + footprints.first_line[buffer] * LINE_BYTES
        warp.emit(op, Event.BOX_STORE if writes else Event.BOX_LOAD, address, box, signal)
