"""Tiles of 128 x 128 in tensor memory, and the thread's own row of them in registers."""

import math
from collections.abc import Sequence
from typing import Any

from tvm.script import tirx as T
from tvm.tirx.layout import S, TCol, TileLayout, TLane, wg_local_layout

TILE = 128  # queries in a tile, keys in a block, and the head dimension
TILE_BYTES = TILE * TILE * 2
QUARTER = TILE // 4
SCALE = math.log2(math.e) / math.sqrt(TILE)  # turns q . k into a base-2 exponent
# Below every score but finite, so that a row with no visible key never computes inf - inf.
NO_REFERENCE = -1e30

wait_for_tmem_loads = T.ptx["tcgen05.wait::ld.sync.aligned"]
wait_for_tmem_stores = T.ptx["tcgen05.wait::st.sync.aligned"]
fence_before_sync = T.ptx["tcgen05.fence::before_thread_sync"]
fence_after_sync = T.ptx["tcgen05.fence::after_thread_sync"]
fence_for_engines = T.ptx["fence.proxy.async.shared::cta"]


@T.meta_class
class Row:
    """The running softmax of this thread's query."""

    def __init__(self) -> None:
        self.reference = T.local_scalar("float32")  # subtracted from every exponent
        self.total = T.local_scalar("float32")  # the sum of the weights so far
        self.factor = T.local_scalar("float32")  # what this block multiplies older sums by
        self.reset()

    @T.inline
    def reset(self) -> None:
        self.reference = T.float32(NO_REFERENCE)
        self.total = T.float32(0)
        self.factor = T.float32(1)


def tmem_tile(column: int, dtype: str = "float32") -> Any:
    """The tile that starts at `column`. It is 128 columns wide in float32, and 64 in 16 bits."""
    layout = TileLayout(S[(TILE, TILE) : (1 @ TLane, 1 @ TCol)])
    return T.decl_buffer((TILE, TILE), dtype, scope="tmem", allocated_addr=column, layout=layout)


def tmem_tiles(columns: Sequence[int], dtype: str = "float32") -> Any:
    """Such tiles as one buffer, whose first index picks the tile. The second may be unused."""
    if len(columns) > 2 or list(columns) != sorted(set(columns)):
        raise ValueError(f"Give one TMEM column for each tile, the lower first, not {columns}.")
    apart = (columns[-1] - columns[0] or TILE) * (1 if dtype == "float32" else 2)
    shape = (2, TILE, TILE)
    layout = TileLayout(S[shape : (apart @ TCol, 1 @ TLane, 1 @ TCol)])
    return T.decl_buffer(shape, dtype, scope="tmem", allocated_addr=columns[0], layout=layout)


def quarter(index: Any) -> slice:
    """The 32 columns of a row that a thread moves at a time."""
    return slice(index * QUARTER, index * QUARTER + QUARTER)


def as_tile(row: Any) -> Any:
    """The warpgroup's 128 private rows, seen together as one tile."""
    columns = int(row.shape[0])
    return row.view(TILE, columns, layout=wg_local_layout(columns))


@T.inline
def mask_row(row: Any, keep: Any) -> None:
    """Set all but the first `keep` scores to minus infinity. `keep` may be any integer."""
    limit: T.let = keep
    for column in T.unroll(TILE):
        row[column] = T.Select(column < limit, row[column], T.float32(-math.inf))


@T.inline
def exp2_in_place(row: Any, start: Any, count: int) -> None:
    """Raise 2 to `count` elements of `row`, on the exp2 unit."""
    for i in T.unroll(count):
        T.ptx.ex2.approx.ftz.f32(row[start + i], row[start + i])


@T.inline
def sync_with_tmem() -> None:
    fence_before_sync()
    T.cuda.cta_sync()
    fence_after_sync()


@T.inline
def allocate_tmem(in_charge: Any, address: Any) -> None:
    """One warp takes all 512 columns, which so start at 0. Barriers are usable afterwards."""
    if in_charge:
        T.ptx["tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32"](
            address.ptr_to([0]), T.uint32(512)
        )
        T.ptx["tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned"]()
    fence_for_engines()
    T.ptx["fence.mbarrier_init.release.cluster"]()
    sync_with_tmem()


@T.inline
def free_tmem(in_charge: Any, address: Any) -> None:
    sync_with_tmem()
    if in_charge:
        T.ptx["tcgen05.dealloc.cta_group::1.sync.aligned.b32"](address[0], T.uint32(512))
