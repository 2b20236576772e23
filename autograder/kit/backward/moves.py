"""Loads, stores and hand-overs that module 5 has taught."""

from typing import Any

from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder.kit.attention.tiles import (
    QUARTER,
    TILE,
    TILE_BYTES,
    as_tile,
    fence_after_sync,
    fence_before_sync,
    fence_for_engines,
    sync_with_tmem,
    wait_for_tmem_loads,
    wait_for_tmem_stores,
)
from autograder.kit.backward.cta import Cta
from autograder.kit.gemm import span

commit_stores = T.ptx["cp.async.bulk.commit_group"]
wait_until_stores_have_read = T.ptx["cp.async.bulk.wait_group.read"]


def columns_from(first: Any, row: Any) -> slice:
    """As many columns as the thread's array `row` has, from `first` on."""
    return slice(first, first + int(row.shape[0]))


def _by_tma(barrier: Any, slot: Any) -> dict[str, Any]:
    return {"dispatch": "tma_auto", "mbar": barrier.ptr_to([slot])}


@T.inline
def load_keys(cta: Cta) -> None:
    keys, how = T.meta_var((span(cta.block, TILE), _by_tma(cta.kv_loaded, 0)))
    cta.kv_loaded.arrive(0, 2 * TILE_BYTES)
    Tx.copy_async(cta.k[:, :], cta.K[cta.kv_head, keys, :], **how)
    Tx.copy_async(cta.v[:, :], cta.V[cta.kv_head, keys, :], **how)


@T.inline
def load_queries(cta: Cta, turn: Any, stage: Any) -> None:
    """A tile of Q, with the reference and the delta of each of its queries."""
    head, tile = T.meta_var(cta.visit(turn))
    tokens, how = T.meta_var((span(tile, TILE), _by_tma(cta.q_loaded, stage)))
    cta.q_loaded.arrive(stage, TILE_BYTES + 2 * 4 * TILE)
    Tx.copy_async(cta.q[stage, :, :], cta.Q[head, tokens, :], **how)
    Tx.copy_async(cta.reference[stage, :], cta.Reference[head, tokens], **how)
    Tx.copy_async(cta.delta[stage, :], cta.Delta[head, tokens], **how)


@T.inline
def load_do(cta: Cta, turn: Any) -> None:
    head, tile = T.meta_var(cta.visit(turn))
    cta.do_loaded.arrive(0, TILE_BYTES)
    Tx.copy_async(cta.do[:, :], cta.dO[head, span(tile, TILE), :], **_by_tma(cta.do_loaded, 0))


@T.inline
def loader(cta: Cta) -> None:
    """The role of one warp. Turn `t` gets stage `t % 2` of Q, and the only stage of dO."""
    if T.cuda.elect_sync():
        load_keys(cta)
        for turn in T.serial(cta.turns, unroll=False):
            cta.q_consumed.wait(turn % 2, turn // 2 % 2)
            load_queries(cta, turn, turn % 2)
            cta.do_consumed.wait(0, turn % 2)
            load_do(cta, turn)


@T.inline
def load_and_wait(cta: Cta, turn: Any) -> None:
    """For a lone warpgroup: bring all that a turn needs, with Q in stage 0."""
    fence_for_engines()
    T.cuda.cta_sync()
    if cta.thread == 0:
        if turn == 0:
            load_keys(cta)
        load_queries(cta, turn, 0)
        load_do(cta, turn)
    cta.kv_loaded.wait(0, 0)
    cta.q_loaded.wait(0, turn % 2)
    cta.do_loaded.wait(0, turn % 2)


@T.inline
def wait_for(barrier: Any, phase: Any) -> None:
    """Wait on a barrier of one slot that hands over tensor memory."""
    barrier.wait(0, phase)
    fence_after_sync()


@T.inline
def signal(barrier: Any) -> None:
    """Each thread's arrival on such a barrier."""
    fence_before_sync()
    barrier.arrive(0)


@T.inline
def multiply_and_wait(cta: Cta, d: Any, a: Any, b: Any, **how: Any) -> None:
    """For a lone warpgroup: one MMA, after all that its threads have done so far."""
    sync_with_tmem()
    if cta.warp == 0:  # noqa: SIM102
        if T.cuda.elect_sync():
            Tx.gemm_async(d, a, b, dispatch="tcgen05", **how)
            cta.accumulated.arrive(0)
    wait_for(cta.accumulated, cta.per_product.phase)
    cta.per_product.advance()


@T.inline
def read_row(row: Any, tile: Any, first: Any = 0) -> None:
    """Fill `row` from this thread's row of a TMEM tile, from column `first` on."""
    for part in T.unroll(int(row.shape[0]) // QUARTER):  # one load of 128 needs too many registers
        start = T.meta_var(first + part * QUARTER)
        Tx.wg.copy_async(as_tile(row)[:, span(part, QUARTER)], tile[:, start : start + QUARTER])
    wait_for_tmem_loads()


@T.inline
def write_row(tile: Any, row: Any, first: Any = 0) -> None:
    """The reverse. `row` has the tile's type."""
    Tx.wg.copy_async(tile[:, columns_from(first, row)], as_tile(row))
    wait_for_tmem_stores()


@T.inline
def store_gradient(cta: Cta, tensor: Any, tile: Any, factor: float = 1.0) -> None:
    """Warpgroup 0 or 1 writes a TMEM tile, times `factor`, to this CTA's keys in `tensor`.

    It leaves through the warpgroup's stage of Q, so all MMAs that read Q must be finished.
    """
    exact, rounded = T.alloc_local((QUARTER,), "float32"), T.alloc_local((QUARTER,), cta.dtype)
    fence_for_engines()
    for part in T.unroll(4):
        read_row(exact, tile, part * QUARTER)
        Tx.mul(exact, exact, T.float32(factor))
        Tx.cast(rounded, exact)
        Tx.wg.copy(cta.q[cta.warpgroup, :, span(part, QUARTER)], as_tile(rounded))
    fence_for_engines()
    T.cuda.warpgroup_sync(1 + cta.warpgroup)
    if cta.thread == 0:
        keys = T.meta_var(span(cta.block, TILE))
        Tx.copy_async(tensor[cta.kv_head, keys, :], cta.q[cta.warpgroup, :, :], dispatch="tma_auto")
        commit_stores()
        wait_until_stores_have_read(0)
    T.cuda.warpgroup_sync(1 + cta.warpgroup)
