"""Blackwell's tensor core: tcgen05.mma, cp and commit, which one thread's queue runs in order."""

from typing import Any

import numpy as np

from autograder.compiler.program import RANK_SHIFT, Instruction
from autograder.isa import matrix
from autograder.isa.accumulation import summed
from autograder.isa.tensor_forms import TensorMma, zeroed_columns
from autograder.isa.types import F16, unpadded
from autograder.simulator import usage, wording
from autograder.simulator.instructions import descriptors, mbarriers
from autograder.simulator.instructions.bulk_copies import listed
from autograder.simulator.instructions.registry import decoded, instruction
from autograder.simulator.instructions.tcgen05_operands import Operands, lanes_used
from autograder.simulator.instructions.tensor_memory import cells, require_blackwell
from autograder.simulator.machine import LANES, Cta, Warp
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
    warp.cta.cluster.tensor_queues.add(queue.actor)
    return warp.event(op, "MMA", queue.actor, queue.committed + 1, pipeline)


def _b_operand(operands: Operands, ctas: list[Cta], bits: int, zeroes: int) -> np.ndarray:
    """Each CTA of a pair holds half of B. `zeroes` is a `.ws` MMA's zero-column descriptor."""
    form, shift = operands.form, zeroes >> 56 & 63
    if shift > (most := 16 if form.m == 32 else 32):
        raise operands.refuse(f"B's columns can be shifted by at most {most}, not {shift}.")
    rows = range(shift + form.n // form.ctas)
    b = np.concatenate([operands.from_shared(c, bits, rows, form.b, form.b_mn_major) for c in ctas])
    if zeroes >> 39 & 1:
        b[shift:][zeroed_columns(zeroes, form)] = 0
    return b[shift:]


def _product(form: TensorMma, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """[column, lane]. `a` has a row for each lane. Each part of the lanes takes its part of B."""
    a = -a if form.negated else a
    if form.folds == 1:
        return b @ a.T
    parts = zip(np.split(a, form.folds), np.split(b, form.folds), strict=True)
    return np.hstack([right @ left.T for left, right in parts])


def _accumulate(form: TensorMma, words: np.ndarray, product: np.ndarray, adds: bool) -> np.ndarray:
    """An fp16 sum takes the low half of a word."""
    if form.d is F16:
        before = words.astype(np.uint16).view(np.float16) if adds else None
        return summed(product, before, F16, False).view(np.uint16)
    before = words.view(form.d.scalar) if adds else None
    return summed(product, before, form.d, form.saturates).view(np.uint32)


@instruction(matrix.TENSOR_MMA)
def multiply(
    warp: Warp,
    op: Instruction,
    d_tmem: Any,
    b_desc: Any,
    idesc: Any,
    enable_input_d: Any,
    a_desc: Any = None,
    a_tmem: Any = None,
    disable_output_lane: Any = 0,
    sfa_tmem: Any = 0,
    sfb_tmem: Any = 0,
    zero_col_mask: Any = 0,
) -> None:
    shape, adds = decoded(warp, op, warp.first(idesc)), bool(warp.first(enable_input_d))
    event = _issue(warp, op, (warp.first(d_tmem), shape.m, shape.n))
    ctas, operands = _pair(warp, op, shape.ctas), Operands(warp, op, event, shape)
    lane, column = divmod(warp.first(d_tmem), 1 << 16)
    height, width = shape.rows * shape.folds, shape.n // shape.folds
    if lane not in ((0, 16) if height == 64 else (0,)):
        raise wording.at("misaligned", warp, op, f"An accumulator cannot start at lane {lane}.")
    if shape.k == 96 and warp.machine.program.arch.startswith("sm_100"):
        raise operands.refuse(f"K = 96 needs sm_103a, not {warp.machine.program.arch}.")
    lanes, groups = lanes_used(height, lane)
    a_bits, b_bits = warp.first(a_tmem if a_desc is None else a_desc), warp.first(b_desc)
    b = _b_operand(operands, ctas, b_bits, warp.first(zero_col_mask))
    disabled = [warp.first(word) for word in listed(disable_output_lane)]
    for half, cta in enumerate(ctas):
        if a_desc is None:
            a = operands.from_tensor(cta, a_bits, lane)
        else:
            a = operands.from_shared(cta, a_bits, range(shape.rows), shape.a, shape.a_mn_major)
            a = np.tile(a, (shape.folds, 1)) if shape.folds > 1 else a
        if shape.scales:
            a = operands.scaled_a(cta, a, warp.first(sfa_tmem))
        scaled = operands.scaled_b(cta, b, warp.first(sfb_tmem)) if shape.scales else b
        touched, place = (
            cells(event, cta, groups, column, width),
            np.s_[column : column + width, lanes],
        )
        if adds:
            cta.tensor.note_read(event, touched, 1, remember=False)
        cta.tensor.note_write(event, touched, 1)
        before = cta.tensor.words[place]
        after = _accumulate(shape, before, _product(shape, a, scaled), adds)
        if any(disabled):
            kept = (np.array(disabled[4 * half :][:4])[:, None] >> LANES & 1).ravel()
            after = np.where(kept[lanes], before, after)
        cta.tensor.words[place] = after
    warp.steps += shape.n * shape.ctas
    a_place = a_bits & 0xFFFF if a_desc is None else descriptors.start_of(a_bits)
    detail = {"column": column, "a": a_place, "b": descriptors.start_of(b_bits)}
    detail["accumulates"] = adds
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
        if form.packed_bits:  # an FP4 value goes in the middle of its byte
            raw = unpadded(raw, form.packed_bits) << 2 * (form.packed_bits == 4)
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
