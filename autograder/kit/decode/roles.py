"""What the first lesson on decode attention builds, for the lessons after it."""

import math
from typing import Any

from tvm.backend.cuda.lang.pipeline import PipelineState
from tvm.script import tirx as T

from autograder.kit.decode.warp import (
    BLOCK,
    HALF,
    LOWEST,
    SCALE,
    Warp,
    from_lane,
    ldmatrix,
    ldmatrix_transposed,
    mma,
)
from autograder.kit.hopper.instructions import pack


def split_for(sms: int, pairs: Any, keys: Any) -> Any:
    """The parts to cut each of `pairs` KV heads into: two CTAs an SM, of 128 keys or more."""
    return T.max(T.min(2 * sms // pairs, keys // 128), 1)


@T.inline
def attend_block(warp: Warp, stage: Any, valid: Any) -> None:
    """Add the first `valid` keys of a stage to the warp's running softmax."""
    b = T.alloc_local((4,), "uint32")
    scores = T.alloc_local((2, 4), "float32")
    weights = T.alloc_local((2,), "uint32")
    key, column = T.meta_var((warp.lane % 16, warp.lane // 16 * 8))
    for tile in T.unroll(2):
        for i in T.unroll(4):
            scores[tile, i] = 0.0
    for step in T.unroll(8):
        ldmatrix(b[0], b[1], b[2], b[3], warp.key_at(stage, key, 16 * step + column))
        for tile in T.unroll(2):
            mma(scores, tile, warp.query[2 * step], warp.query[2 * step + 1], b[tile], b[tile + 2])

    top = warp.top
    for tile in T.unroll(2):
        for i in T.unroll(2):
            seen: T.let = 8 * tile + warp.lane % 4 * 2 + i < valid
            scores[tile, i] = T.Select(seen, scores[tile, i] * SCALE, T.float32(-math.inf))
            top = T.max(top, scores[tile, i])
    for step in T.unroll(2):
        top = T.max(top, from_lane(top, 1 << step))
    factor: T.let = T.exp2(warp.top - top)
    warp.top = top
    warp.total = warp.total * factor
    for tile in T.unroll(2):
        low: T.let = T.exp2(scores[tile, 0] - top)
        high: T.let = T.exp2(scores[tile, 1] - top)
        warp.total = warp.total + low + high
        pack(weights[tile], low, high, HALF)

    for tile in T.unroll(16):
        for i in T.unroll(2):
            warp.output[tile, i] = warp.output[tile, i] * factor
    for step in T.unroll(8):
        ldmatrix_transposed(b[0], b[1], b[2], b[3], warp.value_at(stage, key, 16 * step + column))
        for tile in T.unroll(2):
            mma(warp.output, 2 * step + tile, weights[0], weights[1], b[2 * tile], b[2 * tile + 1])


@T.inline
def fill_ring(warp: Warp, keys: Any) -> None:
    """Start to load the warp's first blocks."""
    for stage in T.unroll(warp.stages):
        first: T.let = BLOCK * (warp.number + stage * warp.warps)
        if first < keys:
            warp.fetch(stage, warp.request, first)


@T.inline
def attend_blocks(warp: Warp, keys: Any) -> None:
    """Work through the warp's blocks, refilling the ring. The queries must have been loaded."""
    step = T.meta_var(BLOCK * warp.warps)
    ring = PipelineState(warp.stages, phase=0)
    first = BLOCK * warp.number
    while first < keys:
        warp.wait(ring.stage, ring.phase)
        attend_block(warp, ring.stage, keys - first)
        warp.release()
        if first + warp.stages * step < keys:
            warp.fetch(ring.stage, warp.request, first + warp.stages * step)
        ring.advance()
        first += step


@T.inline
def merge_parts(
    Parts: Any, Lse: Any, Out: Any, request: Any, head: Any, warp: Any, lane: Any
) -> None:
    """One warp's 32 columns of a head's result. Eight lanes share a part."""
    parts = T.meta_var(Parts.shape[2])
    column: T.let = 32 * warp + lane % 8 * 4
    held = T.alloc_local((4,), "float32")
    sums = T.alloc_local((4,), "float32")
    top, total = T.float32(LOWEST), T.float32(0)
    for turn in range(T.ceildiv(parts - lane, 32)):
        top = T.max(top, Lse[request, head, 32 * turn + lane])
    top = T.cuda.warp_max(top)
    for i in T.unroll(4):
        sums[i] = 0.0
    for turn in range(T.ceildiv(parts - lane // 8, 4)):
        part: T.let = 4 * turn + lane // 8
        weight: T.let = T.exp2(Lse[request, head, part] - top)
        total += weight
        for i in T.vectorized(4):
            held[i] = Parts[request, head, part, column + i]
        for i in T.unroll(4):
            sums[i] += weight * held[i]
    for step in T.unroll(2):
        total += from_lane(total, 8 << step)
        for i in T.unroll(4):
            sums[i] += from_lane(sums[i], 8 << step)
    if lane < 8:
        for i in T.vectorized(4):
            Out[request, head, column + i] = T.cast(sums[i] / T.max(total, 1.0), HALF)
