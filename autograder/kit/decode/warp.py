"""One warp of a decode kernel: its ring of keys and values, its registers, and its ending."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tvm.backend.cuda.lang.pipeline import TMABar
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder.kit.hopper.instructions import fence_for_engines, swizzled

HALF = "float16"
BLOCK = 16  # keys
WARPS = 4  # in a CTA
SCALE = math.log2(math.e) / math.sqrt(128)  # turns q . k into a base-2 exponent
LOWEST = -1e30  # below any score, but finite, so that it can be subtracted from itself

ldmatrix = T.ptx["ldmatrix.sync.aligned.m8n8.x4.shared.b16"]
ldmatrix_transposed = T.ptx["ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16"]
_mma = T.ptx["mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"]


def mma(sums: Any, tile: Any, a0: Any, a2: Any, b0: Any, b1: Any) -> Any:
    """Add a product to `sums[tile]`. Rows 8 to 15 of A are zeros, and add nothing."""
    d = [sums[tile, i] for i in range(4)]
    return _mma(*d, a0, T.uint32(0), a2, T.uint32(0), b0, b1, *d)


def from_lane(value: Any, distance: Any) -> Any:
    """`value` as lane `lane ^ distance` has it."""
    return T.cuda.__shfl_xor_sync(0xFFFFFFFF, value, distance, 32)


@dataclass(frozen=True)
class Plan:
    """What is fixed when a kernel is built. Each KV head serves a group of 1 to 8 query heads."""

    heads: int
    kv_heads: int
    stages: int = 2

    @property
    def group(self) -> int:
        return self.heads // self.kv_heads


def _in_panels(cache: Any) -> Any:
    """A swizzled box is at most 64 columns wide, so a row's two halves become an axis."""
    return cache.view(*cache.shape[:3], 2, 64).permute(0, 1, 3, 2, 4)


@T.meta_class
class Warp:
    """`warps` of these share one KV head of one request, and this one is `number` among them.

    K and V are [slab, KV head, key, 128], where a slab is a whole request or one page.
    """

    def __init__(self, plan: Plan, inputs: Sequence[Any], place: Sequence[Any], parts: Any) -> None:
        self.group, self.stages = plan.group, plan.stages
        self.Q, self.K, self.V = inputs
        self.part, self.head, self.request = place
        self.in_cta = T.warp_id([WARPS])
        self.lane = T.lane_id([32])
        self.parts, self.warps = parts, WARPS * parts
        self.number = WARPS * self.part + self.in_cta

        pool, slots = T.SMEMPool(), WARPS * plan.stages
        self.keys = swizzled(pool, (slots, 2, BLOCK, 64), HALF)
        self.values = swizzled(pool, (slots, 2, BLOCK, 64), HALF)
        # The padding puts the heads in different banks.
        self.outputs = pool.alloc((WARPS, plan.group, 128 + 8), "float32", align=16)
        self.tops = pool.alloc((WARPS, plan.group), "float32")
        self.totals = pool.alloc((WARPS, plan.group), "float32")
        self.loaded = TMABar(pool, slots)
        pool.commit()

        self.query = T.alloc_local((16,), "uint32")
        self.output = T.alloc_local((16, 4), "float32")
        self.top = T.local_scalar("float32")
        self.total = T.local_scalar("float32")
        self._open()

    @T.inline
    def _open(self) -> None:
        self.loaded.init(1)
        fence_for_engines()
        T.cuda.cta_sync()
        self.top = T.float32(LOWEST)
        self.total = 0.0
        for tile in T.unroll(16):
            for i in T.unroll(4):
                self.output[tile, i] = 0.0

    def _slot(self, stage: Any) -> Any:
        return self.in_cta * self.stages + stage

    def key_at(self, stage: Any, key: Any, column: Any) -> Any:
        return self.keys.ptr_to([self._slot(stage), column // 64, key, column % 64])

    def value_at(self, stage: Any, key: Any, column: Any) -> Any:
        return self.values.ptr_to([self._slot(stage), column // 64, key, column % 64])

    def _copy(self, ring: Any, cache: Any, slot: Any, slab: Any, first: Any) -> None:
        box = _in_panels(cache)[slab, self.head, :, first : first + BLOCK, :]
        # `tma_auto` refuses strides that are known only at run time.
        options = {"dispatch": "tma_explicit", "cache_hint": "evict_first"}
        Tx.copy_async(ring[slot, :, :, :], box, mbar=self.loaded.ptr_to([slot]), **options)

    @T.inline
    def fetch(self, stage: Any, slab: Any, first: Any) -> None:
        """Start to load the block from key `first` of a slab. Keys past its end come as zeros."""
        if T.cuda.elect_sync():
            self.loaded.arrive(self._slot(stage), 2 * BLOCK * 128 * 2)
            self._copy(self.keys, self.K, self._slot(stage), slab, first)
            self._copy(self.values, self.V, self._slot(stage), slab, first)

    def wait(self, stage: Any, phase: Any) -> None:
        self.loaded.wait(self._slot(stage), phase)

    @T.inline
    def release(self) -> None:
        """Every lane has finished with the stage, so that TMA may overwrite it."""
        fence_for_engines()
        T.cuda.warp_sync()

    @T.inline
    def clear_value(self, stage: Any, key: Any) -> None:
        """Each lane sets four of that key's 128 values to zero."""
        for i in T.vectorized(4):
            self.values[self._slot(stage), self.lane // 16, key, self.lane % 16 * 4 + i] = 0.0

    @T.inline
    def load_queries(self) -> None:
        """Rows beyond the group repeat its last head, and their results are dropped."""
        head: T.let = self.head * self.group + T.min(self.lane // 4, self.group - 1)
        for i in T.unroll(16):
            pair: T.let = self.Q.ptr_to([self.request, head, 8 * i + self.lane % 4 * 2])
            T.ptx["ld.global.b32"](self.query[i], pair)


@T.inline
def _publish(warp: Warp) -> None:
    for step in T.unroll(2):
        warp.total = warp.total + from_lane(warp.total, 1 << step)
    row: T.let = warp.lane // 4
    if row < warp.group:
        for tile in T.unroll(16):
            for i in T.vectorized(2):
                column: T.let = 8 * tile + warp.lane % 4 * 2 + i
                warp.outputs[warp.in_cta, row, column] = warp.output[tile, i]
        if warp.lane % 4 == 0:
            warp.tops[warp.in_cta, row] = warp.top
            warp.totals[warp.in_cta, row] = warp.total


@T.inline
def _store_head(warp: Warp, row: Any, Parts: Any, Lse: Any, Out: Any) -> None:
    top, total = T.float32(LOWEST), T.float32(0)
    for other in T.unroll(WARPS):
        top = T.max(top, warp.tops[other, row])
    sums = T.alloc_local((4,), "float32")
    for i in T.unroll(4):
        sums[i] = 0.0
    for other in T.unroll(WARPS):
        factor: T.let = T.exp2(warp.tops[other, row] - top)
        total += factor * warp.totals[other, row]
        for i in T.vectorized(4):
            sums[i] += factor * warp.outputs[other, row, 4 * warp.lane + i]
    # The best key alone weighs 1, so only a part with no keys has a total below that.
    inverse: T.let = 1.0 / T.max(total, 1.0)
    head: T.let = warp.head * warp.group + row
    if warp.parts == 1:
        for i in T.vectorized(4):
            Out[warp.request, head, 4 * warp.lane + i] = T.cast(sums[i] * inverse, HALF)
    else:
        for i in T.vectorized(4):
            Parts[warp.request, head, warp.part, 4 * warp.lane + i] = sums[i] * inverse
        if warp.lane == 0:
            Lse[warp.request, head, warp.part] = top + T.log2(total)


@T.inline
def finish(warp: Warp, Parts: Any, Lse: Any, Out: Any) -> None:
    """Merge the CTA's warps into one part. If there is no other part, it is the result."""
    _publish(warp)
    T.cuda.cta_sync()
    for turn in T.unroll(-(-warp.group // WARPS)):
        if WARPS * turn + warp.in_cta < warp.group:
            _store_head(warp, WARPS * turn + warp.in_cta, Parts, Lse, Out)
