"""The frame of the first attention kernels: one warpgroup does everything for one query tile."""

from collections.abc import Callable
from typing import Any

from tvm.backend.cuda.lang.pipeline import TCGen05Bar, TMABar
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder.kit.attention.tiles import (
    QUARTER,
    TILE,
    TILE_BYTES,
    allocate_tmem,
    as_tile,
    free_tmem,
    quarter,
    tmem_tile,
    wait_for_tmem_loads,
)


@T.meta_class
class Workspace:
    """What one CTA has: its place in the grid, its tiles and its barriers."""

    def __init__(self, tensors: tuple[Any, ...], head: Any, tile: Any, warp: Any, thread: Any):
        self.Q, self.K, self.V, self.Out = tensors
        self.q_len, self.kv_len = (int(tensor.shape[1]) for tensor in tensors[:2])
        self.dtype = str(tensors[0].dtype)
        self.head, self.first_token, self.warp, self.thread = head, tile * TILE, warp, thread

        self.pool = T.SMEMPool()
        self.q, self.k, self.v = (
            self.pool.alloc_tcgen05_mma_AB((TILE, TILE), self.dtype) for _ in range(3)
        )
        self.tmem_address = self.pool.alloc((1,), "uint32")
        self.loaded = TMABar(self.pool, 1)
        self.scored = TCGen05Bar(self.pool, 1)
        self.accumulated = TCGen05Bar(self.pool, 1)
        self.pool.commit()
        for barrier in (self.loaded, self.scored, self.accumulated):
            barrier.init(1)

        self.scores = tmem_tile(0)
        self.weights = tmem_tile(128, self.dtype)
        self.output = tmem_tile(256)


@T.inline
def load_block(w: Workspace, block: Any) -> None:
    """Bring a block of K and V to shared memory, with Q the first time, and wait for them."""
    keys = T.meta_var(slice(block * TILE, block * TILE + TILE))
    tokens = T.meta_var(slice(w.first_token, w.first_token + TILE))
    by_tma = T.meta_var({"dispatch": "tma_auto", "mbar": w.loaded.ptr_to([0])})
    if w.warp == 0:  # noqa: SIM102
        if T.cuda.elect_sync():
            w.loaded.arrive(0, T.Select(block == 0, 3, 2) * TILE_BYTES)
            if block == 0:
                Tx.copy_async(w.q[:, :], w.Q[w.head, tokens, :], **by_tma)
            Tx.copy_async(w.k[:, :], w.K[w.head, keys, :], **by_tma)
            Tx.copy_async(w.v[:, :], w.V[w.head, keys, :], **by_tma)
    w.loaded.wait(0, block % 2)


@T.inline
def store_row(w: Workspace, row: Any, start: Any = 0) -> None:
    """Write `row` to this thread's row of the result, if the thread has a query."""
    if w.first_token + w.thread < w.q_len:
        Tx.copy(w.Out[w.head, w.first_token + w.thread, start : start + row.shape[0]], row[:])


@T.inline
def store_divided(w: Workspace, tile: Any, total: Any) -> None:
    """Write this thread's row of a TMEM tile to the result, divided by `total`."""
    found = T.alloc_local((QUARTER,), tile.dtype)
    divided = T.alloc_local((QUARTER,), w.Out.dtype)
    inverse: T.let = 1 / total
    for part in range(4):
        Tx.wg.copy_async(as_tile(found), tile[:, quarter(part)])
        wait_for_tmem_loads()
        for i in T.unroll(QUARTER):
            divided[i] = T.cast(T.cast(found[i], "float32") * inverse, divided.dtype)
        store_row(w, divided, part * QUARTER)


def one_warpgroup(
    body: Callable[[Workspace], None],
    heads: int,
    q_len: int,
    kv_len: int,
    dtype: str,
    result_dtype: str,
) -> Any:
    """A kernel with a CTA for each head and query tile, which sets up and runs `body`."""

    @T.prim_func
    def attention(  # type: ignore[no-untyped-def]
        Q: T.Buffer((heads, q_len, TILE), dtype),  # type: ignore[valid-type]
        K: T.Buffer((heads, kv_len, TILE), dtype),  # type: ignore[valid-type]
        V: T.Buffer((heads, kv_len, TILE), dtype),  # type: ignore[valid-type]
        Out: T.Buffer((heads, q_len, TILE), result_dtype),  # type: ignore[valid-type]
    ):
        T.device_entry()
        tile, head = T.cta_id([(q_len + TILE - 1) // TILE, heads])
        T.warpgroup_id([1])
        warp = T.warp_id_in_wg([4])
        lane = T.lane_id([32])
        w = Workspace((Q, K, V, Out), head, tile, warp, warp * 32 + lane)
        allocate_tmem(warp == 0, w.tmem_address)
        body(w)
        free_tmem(warp == 0, w.tmem_address)

    return attention
