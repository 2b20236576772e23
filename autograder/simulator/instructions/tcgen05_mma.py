"""Blackwell's tensor core: tcgen05.mma, cp and commit, which one thread's queue runs in order."""

from functools import cache
from typing import Any

import numpy as np

from autograder.compiler.program import RANK_SHIFT, Instruction
from autograder.isa import matrix
from autograder.simulator import usage, wording
from autograder.simulator.instructions import descriptors, mbarriers
from autograder.simulator.instructions.addressing import note_remote
from autograder.simulator.instructions.bulk_copies import listed
from autograder.simulator.instructions.registry import decoded, instruction, unsupported
from autograder.simulator.instructions.tensor_memory import cells, require_blackwell
from autograder.simulator.machine import Cta, Warp
from autograder.simulator.memories import TMEM_GROUP
from autograder.simulator.order import Event
from autograder.simulator.shadow import COPY


def _pair(warp: Warp, op: Instruction, ctas: int) -> list[Cta]:
    require_blackwell(warp, op)
    first = warp.cta.rank // ctas * ctas
    group = warp.cta.cluster.ctas[first : first + ctas]
    if len(group) < ctas:
        headline = "cta_group::2 needs a cluster with an even number of CTAs."
        raise wording.at("invalid-instruction", warp, op, headline)
    return group


def _issue(warp: Warp, op: Instruction, pipeline: Any) -> Event:
    if (issuers := warp.active().size) > 1:
        headline = f"{issuers} threads each issue this tcgen05.{op.modifiers['action']}."
        advice = "One thread starts it for the whole CTA: put it under `if T.cuda.elect_sync():`."
        raise wording.at("invalid-instruction", warp, op, headline, advice)
    queue = warp.queue(("tensor core", warp.running()))
    return warp.event(op, "MMA", queue.actor, queue.committed + 1, pipeline)


@cache
def _lanes(rows: int, ctas: int, lane: int) -> tuple[Any, tuple[int, ...]]:
    """The TMEM lanes of a CTA's rows, and their groups. 64 rows take half of each quarter."""
    if rows == 128 or ctas == 2:
        return slice(None), tuple(range(8))
    lanes = np.arange(64) // 16 * 32 + np.arange(64) % 16 + lane
    return lanes, tuple((lanes[::TMEM_GROUP] // TMEM_GROUP).tolist())


@instruction(matrix.TENSOR_MMA)
def multiply(
    warp: Warp,
    op: Instruction,
    d_tmem: Any,
    b_desc: Any,
    idesc: Any,
    disable_output_lane: list[Any],
    enable_input_d: Any,
    a_desc: Any = None,
    a_tmem: Any = None,
) -> None:
    shape = decoded(warp, op, warp.first(idesc))
    event = _issue(warp, op, (warp.first(d_tmem), shape.m, shape.n))
    ctas, rows = _pair(warp, op, shape.ctas), shape.m // shape.ctas
    lane, column = divmod(warp.first(d_tmem), 1 << 16)
    folded = rows == 64 and shape.ctas == 2  # the halves of N lie in lanes 0-63 and 64-127
    if any(map(warp.first, listed(disable_output_lane))) or folded and a_desc is None:
        raise unsupported(warp, op, "with lanes disabled, or a 64-row A from TMEM in a CTA pair")
    if lane not in ((0, 16) if rows == 64 and not folded else (0,)):
        raise wording.at("misaligned", warp, op, f"An accumulator cannot start at lane {lane}.")
    lanes, groups = _lanes(rows, shape.ctas, lane)
    width, b_bits = shape.n // (1 + folded), warp.first(b_desc)
    a_bits = warp.first(a_tmem if a_desc is None else a_desc)

    def from_shared(cta: Cta, bits: int, count: int, dtype: str, mn_major: bool) -> np.ndarray:
        if bits >> 46 & 7 != 1:
            headline = "This is not a tcgen05 matrix descriptor: bits 46 to 48 must hold 1."
            raise wording.at("invalid-instruction", warp, op, headline)
        note_remote(cta.shared, event)
        return descriptors.operand(warp, op, event, cta, bits, range(count), dtype, mn_major)

    share = shape.n // shape.ctas
    b = np.concatenate(
        [from_shared(c, b_bits, share, shape.b.name, shape.b_mn_major) for c in ctas]
    )
    for cta in ctas:
        tensor = cta.tensor
        if a_desc is None:
            first = a_bits & 0xFFFF
            tensor.note_read(event, cells(event, cta, groups, first, 8), 1)
            words = np.ascontiguousarray(tensor.words[first : first + 8, lanes].T)
            a = descriptors.widened(words, shape.a.name)
        else:
            a = from_shared(cta, a_bits, rows, shape.a.name, shape.a_mn_major)
        product = b @ (-a if shape.negated else a).T
        product = np.hstack(np.split(product, 2)) if folded else product
        touched, sums = cells(event, cta, groups, column, width), tensor.words.view(np.float32)
        if warp.first(enable_input_d):
            tensor.note_read(event, touched, 1, remember=False)
            product += sums[column : column + width, lanes]
        tensor.note_write(event, touched, 1)
        sums[column : column + width, lanes] = product
    warp.steps += shape.n * shape.ctas
    a_place = a_bits & 0xFFFF if a_desc is None else descriptors.start_of(a_bits)
    detail = {"column": column, "a": a_place, "b": descriptors.start_of(b_bits)}
    detail["accumulates"] = bool(warp.first(enable_input_d))
    usage.tensor_mma(warp, op, shape, descriptors.swizzle_of(b_bits), **detail)


# For each multicast, the source row of each of the 128 lanes
_COPY_ROWS = {
    "": np.arange(128),
    "warpx2::02_13": np.arange(128) % 64,
    "warpx2::01_23": np.arange(128) // 64 * 32 + np.arange(128) % 32,
    "warpx4": np.arange(128) % 32,
}


@instruction(matrix.TMEM_COPY)
def copy(warp: Warp, op: Instruction, taddr: Any, s_desc: Any) -> None:
    form, event, column = decoded(warp, op), _issue(warp, op, COPY), warp.first(taddr) & 0xFFFF
    rows, width, source = _COPY_ROWS[form.multicast], form.bits // 32, range(form.rows)
    for cta in _pair(warp, op, form.ctas):
        raw = descriptors.read(
            warp, op, event, cta, warp.first(s_desc), source, row_bytes=4 * width
        )
        cta.tensor.note_write(event, cells(event, cta, tuple(range(8)), column, width), 1)
        cta.tensor.words[column : column + width] = raw.view(np.uint32)[rows].T
    usage.tmem_copy(warp, op, form, column)


def signalled(address: int, mask: int | None) -> list[int]:
    if mask is None:
        return [address]
    return [r << RANK_SHIFT | address % (1 << RANK_SHIFT) for r in range(16) if mask >> r & 1]


@instruction(matrix.TENSOR_COMMIT)
def commit(warp: Warp, op: Instruction, mbar: Any, mask: Any = None) -> None:
    require_blackwell(warp, op)
    # Each thread commits its own operations.
    keys = [("tensor core", 1 << lane) for lane in warp.active().tolist()]
    if not any(key in warp.queues for key in keys):
        warp.cta.empty_commit = warp.event(op)
    finished = {}
    for queue in map(warp.queue, keys):
        queue.committed += 1
        finished[queue.actor] = queue.committed
    for address in signalled(warp.first(mbar), None if mask is None else warp.first(mask)):
        barrier = mbarriers.find(warp, op, address, op.target)
        barrier.arrive(warp, op, len(keys), finished)
        barrier.record(warp, op, "tcgen05.commit").detail["multicast"] = mask is not None
