"""The set-up and the loops that Blackwell's FP8 and FP4 kernels share.

A block of an operand is 128 rows of 128 bytes, whatever its type. A scale tile is 512 bytes.
"""

from collections.abc import Callable
from typing import Any

from tvm.backend.cuda.lang.pipeline import MBarrier, PipelineState, TCGen05Bar, TMABar
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder.kit.gemm import Workspace, span

BF16, E4M3, BYTE = "bfloat16", "float8_e4m3fn", "uint8"


@T.meta_class
class NarrowWorkspace(Workspace):
    """A `Workspace` whose K is `blocks` blocks of 128 bytes, and whose tile has `n` columns.

    A, B       the ring: `stages` blocks of this CTA's rows, in `dtype`
    SFA, SFB   [stage, group of 128 rows, tile, byte]: `scale_tiles` tiles for each group
    staging    for each of `writers` warpgroups, a buffer of 128 x 64 that D leaves through

    There is one warpgroup more than `writers`.
    """

    def __init__(
        self,
        blocks: int,
        dtype: str,
        *,
        n: int = 256,
        scale_tiles: int = 0,
        cluster: int = 1,
        stages: int = 1,
        accumulators: int = 1,
        writers: int = 0,
    ) -> None:
        self.blocks, self.n, self.cluster, self.stages = blocks, n, cluster, stages
        self.writers, self.accumulators = writers, accumulators
        self.columns, self.dtype = 512, dtype
        self.rank = T.cta_id_in_cluster([cluster]) if cluster > 1 else 0
        self.warpgroup, self.warp = T.warpgroup_id([writers + 1]), T.warp_id_in_wg([4])
        self.lane, self.thread = T.lane_id([32]), T.thread_id_in_wg([128])

        self.pool = pool = T.SMEMPool()
        self.A = pool.alloc_tcgen05_mma_AB((stages, 128, 128), dtype)
        self.B = pool.alloc_tcgen05_mma_AB((stages, n // cluster, 128), dtype)
        if writers:
            self.staging = pool.alloc_tcgen05_mma_AB((writers, 128, 64), BF16)
        if scale_tiles:
            self.SFA = pool.alloc((stages, 1, scale_tiles, 512), BYTE, align=128)
            self.SFB = pool.alloc((stages, n // 128, scale_tiles, 512), BYTE, align=128)
        self.loaded, self.consumed = TMABar(pool, stages), TCGen05Bar(pool, stages)
        self.summed, self.drained = TCGen05Bar(pool, accumulators), MBarrier(pool, accumulators)
        self.sums_address = pool.alloc((1,), "uint32", align=4)

    def open(self) -> None:
        super().open()
        self._base = T.Bind(self.sums_address[0])

    def column(self, column: Any) -> Any:
        """The address in tensor memory of that column, at lane 0."""
        return self._base + T.cast(column, "uint32")

    def by_tma(self, stage: Any) -> dict[str, Any]:
        """Keywords for a `Tx.copy_async` whose bytes count on `loaded`: in a pair, the leader's."""
        loaded = self.loaded.remote_view(0) if self.cluster > 1 else self.loaded
        return {"dispatch": "tma_auto", "cta_group": self.cluster, "mbar": loaded.ptr_to([stage])}


def descriptor(pointer: Any, stride: int, swizzle: int) -> Any:
    """A shared-memory descriptor. Groups of eight rows lie `stride` bytes apart.

    `swizzle` is its width in bytes, or 0 for rows of 16 bytes that follow each other.
    """
    start = T.cast(T.cuda.cvta_generic_to_shared(pointer) >> 4 & 0x3FFF, "uint64")
    code = T.uint64({0: 0, 128: 2, 64: 4, 32: 6}[swizzle]) << T.uint64(61)
    return start | T.uint64(stride // 16 << 32 | 1 << 46) | code


def operands(cta: NarrowWorkspace, stage: Any, step: Any) -> tuple[Any, ...]:
    """The descriptors of the `step`-th 32 bytes of a stage's A and B."""
    starts = (descriptor(ring.ptr_to([stage, 0, 0]), 1024, 128) for ring in (cta.A, cta.B))
    return tuple(start + T.cast(2 * step, "uint64") for start in starts)


@T.inline
def _open_pair(cta: NarrowWorkspace) -> None:
    cta.loaded.init(1)
    cta.consumed.init(1)
    cta.summed.init(1)
    cta.drained.init(2 * 128 * cta.writers)
    cta.open()


@T.inline
def _loader(cta: NarrowWorkspace, tiles: Any, load: Callable[..., None]) -> None:
    feed = PipelineState(cta.stages, phase=1)
    while tiles.valid():
        for k in range(cta.blocks):
            cta.consumed.wait(feed.stage, feed.phase)
            load(tiles.m_idx, tiles.n_idx, k, feed.stage)
            feed.advance()
        tiles.next_tile()


@T.inline
def _issuer(cta: NarrowWorkspace, tiles: Any, multiply: Callable[..., None]) -> None:
    ring = PipelineState(cta.stages, phase=0)
    free = PipelineState(cta.accumulators, phase=1)
    while tiles.valid():
        cta.drained.wait(free.stage, free.phase)
        for k in range(cta.blocks):
            cta.loaded.wait(ring.stage, ring.phase)
            T.ptx["tcgen05.fence::after_thread_sync"]()
            multiply(k, ring.stage, free.stage)
            cta.consumed.arrive(ring.stage, cta_group=2, cta_mask=0b11)
            ring.advance()
        cta.summed.arrive(free.stage, cta_group=2, cta_mask=0b11)
        free.advance()
        tiles.next_tile()


@T.inline
def _writer(cta: NarrowWorkspace, tiles: Any, finish: Callable[..., None]) -> None:
    full = PipelineState(cta.accumulators, phase=0)
    while tiles.valid():
        cta.summed.wait(full.stage, full.phase)
        finish(tiles.m_idx, tiles.n_idx, full.stage)
        full.advance()
        tiles.next_tile()
    T.ptx["cp.async.bulk.wait_group.read"](0)


@T.inline
def run_pair(
    cta: NarrowWorkspace,
    tiles: Any,
    load: Callable[..., None],
    multiply: Callable[..., None],
    finish: Callable[..., None],
) -> None:
    """All of a pair's kernel, from its barriers to `close`. The last warpgroup loads and issues.

    load(m, n, k, stage)      one thread of each CTA, once the stage is free
    multiply(k, stage, slot)  one thread of the leader, once the stage is loaded and the slot free
    finish(m, n, slot)        every other warpgroup, once the slot is summed; arrives on `drained`
    """
    _open_pair(cta)
    if cta.warpgroup < cta.writers:
        _writer(cta, tiles, finish)
    elif cta.warp == 3:
        if T.cuda.elect_sync():
            _loader(cta, tiles, load)
    elif cta.warp == 0 and cta.rank == 0:  # noqa: SIM102  (only a whole warp may elect)
        if T.cuda.elect_sync():
            _issuer(cta, tiles, multiply)
    cta.close()


@T.inline
def send(cta: NarrowWorkspace, box: Any, exact: Any) -> None:
    """A warpgroup rounds the register tile `exact` to bf16, and starts storing it to `box`.

    Both are 128 x 64.
    """
    staging = T.meta_var(cta.staging[cta.warpgroup, :, :])
    rounded = T.wg_reg_tile(64, BF16)
    Tx.wg.cast(rounded[:, :], exact[:, :])
    T.ptx["cp.async.bulk.wait_group.read"](0)
    T.cuda.warpgroup_sync(cta.warpgroup + 1)
    Tx.wg.copy(staging, rounded[:, :])
    T.ptx["fence.proxy.async.shared::cta"]()
    T.cuda.warpgroup_sync(cta.warpgroup + 1)
    if cta.thread == 0:
        Tx.copy_async(box, staging, dispatch="tma_auto")
        T.ptx["cp.async.bulk.commit_group"]()


@T.inline
def one_tile(cta: NarrowWorkspace, given: tuple[Any, ...], multiply: Callable[..., None]) -> None:
    """A lone CTA with one stage: load block `k` of `given`, `multiply(cta, k, 0)`, wait, repeat.

    `given` is A, B, SFA and SFB. On return the sums are ready to read.
    """
    A, B, SFA, SFB = T.meta_var(given)
    tiles = T.meta_var(int(cta.SFA.shape[2]))
    cta.loaded.init(1)
    cta.consumed.init(1)
    cta.open()
    if cta.warp == 0:  # noqa: SIM102
        if T.cuda.elect_sync():
            for k in range(cta.blocks):
                cta.loaded.arrive(0, (128 + cta.n) * (128 + 4 * tiles))
                Tx.copy_async(cta.A[0, :, :], A[:, span(k, 128)], **cta.by_tma(0))
                Tx.copy_async(cta.B[0, :, :], B[:, span(k, 128)], **cta.by_tma(0))
                Tx.copy_async(cta.SFA[0, :, :, :], SFA[:, span(k, tiles), :], **cta.by_tma(0))
                Tx.copy_async(cta.SFB[0, :, :, :], SFB[:, span(k, tiles), :], **cta.by_tma(0))
                cta.loaded.wait(0, k % 2)
                T.ptx["tcgen05.fence::after_thread_sync"]()
                multiply(cta, k, 0)
                cta.consumed.arrive(0)
                cta.consumed.wait(0, k % 2)
    cta.sync()
