"""The set-up that every GEMM of the course shares: buffers, barriers and tensor memory."""

from typing import Any

from tvm.backend.cuda.lang.pipeline import MBarrier, TCGen05Bar, TMABar
from tvm.backend.cuda.lang.tile_scheduler import ClusterPersistentScheduler2D
from tvm.script import tirx as T
from tvm.script.ir_builder import IRBuilder
from tvm.script.tirx import tile as Tx
from tvm.tirx.layout import S, TCol, TileLayout, TLane

HALF = "float16"


def span(index: Any, size: int) -> slice:
    """The `index`-th run of `size` rows or columns: `span(2, 64)` is `128:192`."""
    return slice(index * size, index * size + size)


@T.meta_class
class Workspace:
    """What one CTA owns. Initialise the barriers you use, then `open()`, work, and `close()`.

    A, B      the ring: `stages` blocks of `rows` x 64 of A and of `b_rows` x 64 of B
    staging   buffers of 128 rows that D leaves through; `staging` is (how many, columns)
    sums      tensor memory: 128 lanes x `columns` of fp32
    loaded    per stage: its blocks have arrived
    consumed  per stage: the MMAs that read it have finished
    summed    per accumulator: its tile is complete
    drained   per accumulator: it has been read out

    With `cluster=2`, two CTAs allocate their tensor memory as a pair. `pool` has room for more.
    """

    def __init__(
        self,
        K: int,
        *,
        warpgroups: int = 1,
        cluster: int = 1,
        stages: int = 1,
        rows: int = 128,
        b_rows: int = 128,
        accumulators: int = 1,
        staging: tuple[int, int] | None = (1, 128),
        columns: int = 512,
        dtype: str = HALF,
    ) -> None:
        self.blocks = -(-K // 64)
        self.cluster, self.stages, self.rows = cluster, stages, rows
        self.columns, self.dtype = columns, dtype

        self.rank = T.cta_id_in_cluster([cluster]) if cluster > 1 else 0
        self.warpgroup = T.warpgroup_id([warpgroups])
        self.warp = T.warp_id_in_wg([4])
        self.lane = T.lane_id([32])
        self.thread = T.thread_id_in_wg([128])

        self.pool = T.SMEMPool()
        self.A = self.pool.alloc_tcgen05_mma_AB((stages, rows, 64), dtype)
        self.B = self.pool.alloc_tcgen05_mma_AB((stages, b_rows, 64), dtype)
        if staging:
            self.staging = self.pool.alloc_tcgen05_mma_AB((staging[0], 128, staging[1]), dtype)
        self.loaded = TMABar(self.pool, stages)
        self.consumed = TCGen05Bar(self.pool, stages)
        self.summed = TCGen05Bar(self.pool, accumulators)
        self.drained = MBarrier(self.pool, accumulators)
        self.sums_address = self.pool.alloc((1,), "uint32", align=4)

    def open(self) -> None:
        """Allocate tensor memory, and let every thread and engine see it and the barriers."""
        self.pool.commit()
        self._allocate()
        self.sums = T.decl_buffer(
            (128, self.columns),
            "float32",
            scope="tmem",
            allocated_addr=T.Bind(self.sums_address[0]),
            layout=TileLayout(S[(128, self.columns) : (1 @ TLane, 1 @ TCol)]),
        )
        IRBuilder.name("sums", self.sums)

    @T.inline
    def _allocate(self) -> None:
        if self.cluster > 1:  # a pair may allocate only once both CTAs have started
            T.ptx["barrier.cluster.arrive.relaxed.aligned"]()
            T.ptx["barrier.cluster.wait.aligned"]()
        if self.warpgroup == 0 and self.warp == 0:
            T.ptx[f"tcgen05.alloc.cta_group::{self.cluster}.sync.aligned.shared::cta.b32"](
                self.sums_address.ptr_to([0]), T.uint32(self.columns)
            )
            T.ptx[f"tcgen05.relinquish_alloc_permit.cta_group::{self.cluster}.sync.aligned"]()
        T.ptx["fence.proxy.async.shared::cta"]()
        T.ptx["fence.mbarrier_init.release.cluster"]()
        self.sync()

    @T.inline
    def sync(self) -> None:
        """Every thread of the CTA, or of the pair, meets here. Orders tensor memory too."""
        T.ptx["tcgen05.fence::before_thread_sync"]()
        if self.cluster > 1:
            T.cuda.cluster_sync()
        else:
            T.cuda.cta_sync()
        T.ptx["tcgen05.fence::after_thread_sync"]()

    @T.inline
    def close(self) -> None:
        """Wait until everyone is done with tensor memory, and free it."""
        self.sync()
        if self.warpgroup == 0 and self.warp == 0:
            T.ptx[f"tcgen05.dealloc.cta_group::{self.cluster}.sync.aligned.b32"](
                self.sums_address[0], T.uint32(self.columns)
            )


@T.inline
def read_sums(cta: Workspace, values: Any, column: Any) -> None:
    """A warpgroup fills the register tile `values` from `cta.sums`, starting at `column`.

    Thread t gets row t, cast to the type of `values`. The read has finished on return.
    """
    exact = T.wg_reg_tile(values.shape[1], "float32")
    T.ptx["tcgen05.fence::after_thread_sync"]()
    Tx.wg.copy_async(exact[:, :], cta.sums[:, column : column + values.shape[1]])
    T.ptx["tcgen05.wait::ld.sync.aligned"]()
    T.ptx["tcgen05.fence::before_thread_sync"]()
    Tx.wg.cast(values[:, :], exact[:, :])


@T.inline
def write_sums(cta: Workspace, D: Any, m: Any, n: Any, width: int = 128) -> None:
    """A warpgroup writes `cta.sums` to tile (m, n) of D, each thread storing its own row."""
    values = T.wg_reg_tile(width, cta.dtype)
    read_sums(cta, values, 0)
    Tx.wg.copy(D[span(m, 128), span(n, width)], values[:, :])


def grouped_tiles(down: int, across: int, first: Any, step: int) -> Any:
    """TVM's persistent scheduler over `down` x `across` tiles, in groups of 8 rows.

    It visits tiles `first`, `first + step`, ... While `valid()`, the current one is at
    (`m_idx`, `n_idx`), and `next_tile()` moves on. Every thread has a cursor of its own.
    """
    tiles = ClusterPersistentScheduler2D("tiles", down, across, step, l2_group_size=8)
    tiles.init(first)
    return tiles
