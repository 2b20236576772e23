"""The frame of Hopper's warp-specialised GEMMs: a producer, and two consumers of 64 rows each."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tvm.backend.cuda.lang.pipeline import MBarrier, PipelineState, TMABar
from tvm.script import tirx as T

from autograder.kit.hopper.instructions import pack, swizzled
from autograder.kit.hopper.staging import WARPS, Staging

STAGES = 4
STAGE_BYTES = (128 + 256) * 64 * 2
PARTS = 256 // 64
GROUP_ROWS = 2048


def _to_and_fro(sweep: Any, step: Any, steps: int) -> Any:
    """Odd sweeps run backwards, and so begin with what L2 still holds."""
    return step + sweep % 2 * (steps - 1 - 2 * step)


@dataclass(frozen=True)
class Plan:
    """A cluster's CTAs take tiles of 128 x 256 that lie one above the other."""

    M: int
    N: int
    K: int
    dtype: str = "float16"
    cluster: int = 1
    sms: int | None = None  # persistent on this many SMs; otherwise a CTA for each tile

    @property
    def stacks(self) -> int:
        return self.M // (128 * self.cluster) * (self.N // 256)

    @property
    def clusters(self) -> int:
        """The fewest that need no more rounds, so that a round is a whole block of tiles."""
        rounds = math.ceil(self.stacks / (self.sms // self.cluster)) if self.sms else 1
        return math.ceil(self.stacks / rounds)

    def corner(self, stack: Any) -> tuple[Any, Any]:
        """A stack's first row and column. Those that run together lie together, and share L2."""
        height, across = 128 * self.cluster, self.N // 256
        group = math.gcd(self.M, GROUP_ROWS) // height
        band, column = stack // (group * across), stack // group % across
        return (band * group + stack % group) * height, _to_and_fro(band, column, across) * 256


@T.meta_class
class Cta:
    def __init__(self, plan: Plan, tensors: Sequence[Any], ids: Sequence[Any]) -> None:
        self.plan, self.dtype, self.blocks = plan, plan.dtype, plan.K // 64
        self.A, self.B, self.D = tensors
        index, self.rank, self.warpgroup, self.warp, self.lane = ids
        self._first = index // plan.cluster
        self.turns = (plan.stacks - self._first + plan.clusters - 1) // plan.clusters

        self.pool = T.SMEMPool()
        self.As = swizzled(self.pool, (STAGES, 128, 64), plan.dtype)
        self.Bs = swizzled(self.pool, (STAGES, 256, 64), plan.dtype)
        self.staging = Staging(self.pool, plan.dtype, 4 * self.warpgroup + self.warp, self.lane)
        self.loaded = TMABar(self.pool, STAGES)
        self.consumed = MBarrier(self.pool, STAGES, phase_offset=1)  # stages start free
        self.pool.commit()
        self.loaded.init(1)
        self.consumed.init(WARPS * plan.cluster)

        # Each thread has its own copy of the rest.
        self.ring = PipelineState(STAGES, phase=0)
        self.acc = T.alloc_local((128,), "float32")
        self.packed = T.alloc_local((64,), "uint32")

    def corner(self, turn: Any) -> tuple[Any, Any]:
        """The first row and column of the tile that this CTA computes on its `turn`."""
        top, left = self.plan.corner(self._first + turn * self.plan.clusters)
        return top + 128 * self.rank, left

    def along(self, turn: Any, k: Any) -> slice:
        """The columns of A and B that make up a turn's `k`-th block."""
        return span(64 * _to_and_fro(turn, k, self.blocks), 64)

    def previous_stage(self) -> Any:
        return (self.ring.stage + STAGES - 1) % STAGES

    def by_tma(self) -> dict[str, Any]:
        """Keywords for a `Tx.copy_async` into the ring's current stage."""
        barrier = self.loaded.ptr_to([self.ring.stage])
        return {"dispatch": "tma_auto", "mbar": barrier, "prefetch_tensormap": True}


def span(start: Any, size: int) -> slice:
    return slice(start, start + size)


@T.inline
def pack_tile(cta: Cta) -> None:
    """Round `acc` into `packed`, after which `acc` is free."""
    for i in T.unroll(64):
        pack(cta.packed[i], cta.acc[2 * i], cta.acc[2 * i + 1], cta.dtype)


@T.inline
def send_part(cta: Cta, turn: Any, part: Any) -> None:
    """Start storing 64 columns of `packed` to the tile of `turn`. `part` must be a constant."""
    top: T.let = cta.corner(turn)[0] + 64 * cta.warpgroup + 16 * cta.warp
    left: T.let = cta.corner(turn)[1] + 64 * part
    cta.staging.send(cta.D[span(top, 16), span(left, 64)], cta.packed, part)


@T.inline
def stagger(cta: Cta, turn: Any, k: Any) -> None:
    """Call after each block. Consumer 0 ends first, and stores while consumer 1 multiplies."""
    if turn == cta.turns - 1:
        if cta.warpgroup == 1 and k == cta.blocks - 4:
            T.ptx["bar.sync"](T.uint32(1), T.uint32(32 * WARPS))
        if cta.warpgroup == 0 and k == cta.blocks - 1:
            T.ptx["bar.arrive"](T.uint32(1), T.uint32(32 * WARPS))


def gemm_kernel(plan: Plan, roles: Callable[..., None], *arguments: Any) -> Any:
    """A kernel of three warpgroups, which sets up a `Cta` and runs `roles(cta, *arguments)`."""
    M, N, K, dtype = plan.M, plan.N, plan.K, plan.dtype

    @T.prim_func
    def gemm(  # type: ignore[no-untyped-def]
        A: T.Buffer((M, K), dtype),  # type: ignore[valid-type]
        B: T.Buffer((N, K), dtype),  # type: ignore[valid-type]
        D: T.Buffer((M, N), dtype),  # type: ignore[valid-type]
    ):
        T.device_entry()
        T.attr({"tirx.launch_bounds_min_blocks_per_sm": 1})  # ptxas needs it for setmaxnreg
        rank = T.cta_id_in_cluster([plan.cluster])
        index = T.cta_id([plan.clusters * plan.cluster])
        warpgroup = T.warpgroup_id([3])
        warp = T.warp_id_in_wg([4])
        lane = T.lane_id([32])
        cta = Cta(plan, (A, B, D), (index, rank, warpgroup, warp, lane))
        T.ptx["fence.mbarrier_init.release.cluster"]()
        T.ptx["barrier.cluster.arrive.relaxed.aligned"]()
        T.ptx["barrier.cluster.wait.aligned"]()
        roles(cta, *arguments)

    return gemm
