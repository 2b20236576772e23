"""The frame of Hopper's FP8 GEMM: that of `kit.hopper.gemm`, with scales in the ring."""

from collections.abc import Callable, Sequence
from typing import Any

from tvm.backend.cuda.lang.pipeline import MBarrier, PipelineState, TMABar
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder.kit.hopper.gemm import STAGE_BYTES, STAGES, Cta, Plan, span
from autograder.kit.hopper.instructions import (
    fence_for_engines,
    lower_registers,
    raise_registers,
    swizzled,
)
from autograder.kit.hopper.staging import WARPS, Staging

E4M3 = "float8_e4m3fn"


def wgmma_fp8(sums: Any, a: Any, b: Any, accumulate: Any) -> Any:
    """One 64 x n x 32 product in e4m3, where `sums` has n / 2 registers.

    `a` and `b` are descriptors: of 64 rows of 32, and of n rows.
    """
    count = int(sums.shape[0])
    instruction = T.ptx[f"wgmma.mma_async.sync.aligned.m64n{2 * count}k32.f32.e4m3.e4m3"]
    return instruction(*[sums[i] for i in range(count)], a, b, accumulate, 1, 1)


@T.meta_class
class ScaledCta(Cta):
    """A block is 128 of K. A stage also has `a_scales` for its 128 rows and two `b_scales`."""

    def __init__(self, plan: Plan, tensors: Sequence[Any], ids: Sequence[Any]) -> None:
        self.plan, self.dtype, self.blocks = plan, plan.dtype, plan.K // 128
        self.A, self.B, self.SA, self.SB, self.D = tensors
        index, self.rank, self.warpgroup, self.warp, self.lane = ids
        self._first = index // plan.cluster
        self.turns = (plan.stacks - self._first + plan.clusters - 1) // plan.clusters

        self.pool = T.SMEMPool()
        self.As = swizzled(self.pool, (STAGES, 128, 128), E4M3)
        self.Bs = swizzled(self.pool, (STAGES, 256, 128), E4M3)
        self.staging = Staging(self.pool, plan.dtype, 4 * self.warpgroup + self.warp, self.lane)
        self.a_scales = self.pool.alloc((STAGES, 128), "float32", align=128)
        self.b_scales = self.pool.alloc((STAGES, 2), "float32", align=8)
        self.loaded = TMABar(self.pool, STAGES)
        self.consumed = MBarrier(self.pool, STAGES, phase_offset=1)
        self.pool.commit()
        self.loaded.init(1)
        self.consumed.init(WARPS * plan.cluster)

        self.ring = PipelineState(STAGES, phase=0)
        self.acc = T.alloc_local((128,), "float32")
        self.packed = T.alloc_local((64,), "uint32")


@T.inline
def _load_block(cta: ScaledCta, top: Any, left: Any, along: Any) -> None:
    stage: T.let = cta.ring.stage
    block: T.let = along.start // 64
    # Two scales are too few bytes for TMA. They are fetched first, so that the wait hides it.
    scales = T.alloc_local((2,), "float32")
    for half in T.unroll(2):
        scales[half] = cta.SB[left // 128 + half, block]
    cta.consumed.wait(stage, cta.ring.phase)
    fence_for_engines()  # threads have read the scales that TMA is about to overwrite
    for half in T.vectorized(2):
        cta.b_scales[stage, half] = scales[half]
    cta.loaded.arrive(stage, STAGE_BYTES + 128 * 4)
    columns, rows = T.meta_var((span(128 * block, 128), 256 // cta.plan.cluster))
    Tx.copy_async(cta.As[stage, :, :], cta.A[span(top, 128), columns], **cta.by_tma())
    Tx.copy_async(
        cta.Bs[stage, span(rows * cta.rank, rows), :],
        cta.B[span(left + rows * cta.rank, rows), columns],
        **cta.by_tma(),
        **({"cta_mask": 0b11} if cta.plan.cluster > 1 else {}),
    )
    Tx.copy_async(cta.a_scales[stage, :], cta.SA[block, span(top, 128)], **cta.by_tma())
    cta.ring.advance()


@T.inline
def _produce(cta: ScaledCta) -> None:
    for turn in T.serial(cta.turns, unroll=False):
        top: T.let = cta.corner(turn)[0]
        left: T.let = cta.corner(turn)[1]
        for k in T.serial(cta.blocks, unroll=False):
            _load_block(cta, top, left, cta.along(turn, k))
    # The other CTA still arrives on this one's barriers, so stay until every stage is released.
    for _ in T.serial(STAGES, unroll=False):
        cta.consumed.wait(cta.ring.stage, cta.ring.phase)
        cta.ring.advance()


@T.inline
def release(cta: ScaledCta) -> None:
    """A warp tells the cluster's producers that it has finished with the ring's current stage."""
    T.cuda.warp_sync()  # every lane has read its scales
    if cta.lane < cta.plan.cluster:
        cta.consumed.arrive(cta.ring.stage, remote=cta.lane)


def scaled_gemm_kernel(plan: Plan, consumer: Callable[..., None]) -> Any:
    """A kernel whose producer is given, and whose warpgroups 0 and 1 run `consumer(cta)`."""
    M, N, K = plan.M, plan.N, plan.K

    @T.prim_func
    def gemm(  # type: ignore[no-untyped-def]
        A: T.Buffer((M, K), E4M3),  # type: ignore[valid-type]
        B: T.Buffer((N, K), E4M3),  # type: ignore[valid-type]
        SA: T.Buffer((K // 128, M), "float32"),  # type: ignore[valid-type]
        SB: T.Buffer((N // 128, K // 128), "float32"),  # type: ignore[valid-type]
        D: T.Buffer((M, N), plan.dtype),  # type: ignore[valid-type]
    ):
        T.device_entry()
        T.attr({"tirx.launch_bounds_min_blocks_per_sm": 1})  # ptxas needs it for setmaxnreg
        rank = T.cta_id_in_cluster([plan.cluster])
        index = T.cta_id([plan.clusters * plan.cluster])
        warpgroup = T.warpgroup_id([3])
        warp = T.warp_id_in_wg([4])
        lane = T.lane_id([32])
        cta = ScaledCta(plan, (A, B, SA, SB, D), (index, rank, warpgroup, warp, lane))
        T.ptx["fence.mbarrier_init.release.cluster"]()
        T.ptx["barrier.cluster.arrive.relaxed.aligned"]()
        T.ptx["barrier.cluster.wait.aligned"]()
        if warpgroup == 2:
            lower_registers(40)
            if warp == 0:  # noqa: SIM102  (only a whole warp may elect)
                if T.cuda.elect_sync():
                    _produce(cta)
        else:
            raise_registers(232)
            consumer(cta)
            cta.staging.drain()

    return gemm
