"""The roles that move data, and the hand-overs that the other roles call."""

from typing import Any

from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder.kit.attention.cta import Cta, Task
from autograder.kit.attention.tiles import (
    QUARTER,
    TILE,
    TILE_BYTES,
    as_tile,
    fence_after_sync,
    fence_before_sync,
    fence_for_engines,
    mask_row,
    quarter,
    wait_for_tmem_loads,
    wait_for_tmem_stores,
)

raise_registers = T.ptx["setmaxnreg.inc.sync.aligned.u32"]
lower_registers = T.ptx["setmaxnreg.dec.sync.aligned.u32"]


def query_box(tensor: Any, cta: Cta, task: Task, tile: Any) -> Any:
    """The part of Q or the result that a tile covers: head after head, each with its tokens."""
    head, token = task.head, task.first_token(tile)
    return tensor[head : head + cta.plan.heads_per_tile(), token : token + task.tokens, :]


def by_head(tiles: Any, cta: Cta) -> Any:
    """Shared tiles with their rows split as a `query_box`'s are."""
    return tiles.view(
        *tiles.shape[:-2], cta.plan.heads_per_tile(), cta.plan.tokens_per_tile(), TILE
    )


@T.inline
def load_queries(cta: Cta, task: Task, tile: Any) -> None:
    box = query_box(cta.Q, cta, task, tile)
    cta.q_consumed.wait(tile, cta.per_task.phase)
    if T.cuda.elect_sync():
        cta.q_loaded.arrive(tile, TILE_BYTES)
        Tx.copy_async(
            by_head(cta.q, cta)[tile, :, :, :],
            box,
            dispatch="tma_auto",
            mbar=cta.q_loaded.ptr_to([tile]),
        )


@T.inline
def load_into_ring(cta: Cta, task: Task, tensor: Any, block: Any) -> None:
    box = tensor[task.kv_head, block * TILE : block * TILE + TILE, :]
    stage: T.let = cta.ring.stage
    cta.kv_consumed.wait(stage, cta.ring.phase)
    if T.cuda.elect_sync():
        cta.kv_loaded.arrive(stage, TILE_BYTES)
        Tx.copy_async(
            cta.kv[stage, :, :], box, dispatch="tma_auto", mbar=cta.kv_loaded.ptr_to([stage])
        )
    cta.ring.advance()


@T.inline
def loader(cta: Cta, task: Task) -> None:
    """One warp. It fills the ring in the order K0, V0, K1, V1 and so on."""
    for block in T.serial(task.blocks, unroll=False):
        load_into_ring(cta, task, cta.K, block)
        if block == 0:
            for tile in T.unroll(cta.plan.tiles):
                load_queries(cta, task, tile)
        load_into_ring(cta, task, cta.V, block)


@T.inline
def storer(cta: Cta, task: Task) -> None:
    """One warp. It sends each finished tile from shared to global memory."""
    for tile in T.unroll(cta.plan.tiles):
        box = query_box(cta.Out, cta, task, tile)
        cta.staged.wait(0, cta.per_tile.phase)
        if T.cuda.elect_sync():
            Tx.copy_async(box, by_head(cta.staging, cta)[:, :, :], dispatch="tma_auto")
            T.ptx["cp.async.bulk.commit_group"]()
            T.ptx["cp.async.bulk.wait_group.read"](0)
            cta.stored.arrive(0)
        cta.per_tile.advance()


def next_stage(cta: Cta) -> Any:
    """The multiplier's side of the ring: wait for the next K or V block, and give its stage."""
    stage = T.Bind(cta.ring.stage + 0)  # a copy, which stays put when the ring advances
    cta.kv_loaded.wait(stage, cta.ring.phase)
    cta.ring.advance()
    return stage


@T.inline
def commit(barrier: Any, slot: Any) -> None:
    """Arrive once every MMA that this warp has issued is finished."""
    if T.cuda.elect_sync():
        barrier.arrive(slot)


@T.inline
def read_scores(cta: Cta, task: Task, tile: Any, block: Any, x: Any) -> None:
    """Load this thread's scores into `x`, and hide the keys that the plan says it may not see."""
    for part in T.unroll(4):
        Tx.wg.copy_async(as_tile(x)[:, quarter(part)], cta.scores[tile, :, quarter(part)])
    wait_for_tmem_loads()
    if block >= cta.plan.whole_blocks(task.first_token(tile)):
        token: T.let = task.first_token(tile) + cta.plan.token_in_tile(cta.thread)
        mask_row(x, cta.plan.visible_keys(token) - block * TILE)


@T.inline
def hand_over_weights(cta: Cta, tile: Any, x: Any, part: Any) -> None:
    """Round a quarter of `x` into TMEM. The third and the fourth each signal the multiplier."""
    rounded = T.alloc_local((QUARTER,), cta.plan.dtype)
    Tx.cast(rounded, x[quarter(part)])
    Tx.wg.copy_async(cta.weights[tile, :, quarter(part)], as_tile(rounded))
    if part >= 2:
        wait_for_tmem_stores()
        fence_before_sync()
        if part == 2:
            cta.mostly_weighted.arrive(tile)
        else:
            cta.weighted.arrive(tile)


@T.inline
def post(cta: Cta, tile: Any, value: Any) -> None:
    """Softmax's side of the mailbox: send a number to the correction thread of the same row."""
    cta.collected.wait(tile, cta.per_letter.phase)
    cta.mailbox[tile, cta.thread] = value
    cta.posted.arrive(tile)
    cta.per_letter.advance()


@T.inline
def collect(cta: Cta, tile: Any, letter: Any) -> None:
    """Correction's side: wait for that number and put it in `letter[0]`. Take tiles in turn."""
    cta.posted.wait(tile, cta.per_letter.phase)
    letter[0] = cta.mailbox[tile, cta.thread]
    cta.collected.arrive(tile)
    if tile == cta.plan.tiles - 1:
        cta.per_letter.advance()


@T.inline
def finish(cta: Cta) -> None:
    """Correction's last duty: divide each tile of O by its totals and hand it to the storer."""
    total = T.alloc_local((1,), "float32")
    exact = T.alloc_local((QUARTER,), "float32")
    rounded = T.alloc_local((QUARTER,), cta.plan.dtype)
    for tile in T.serial(cta.plan.tiles, unroll=False):
        collect(cta, tile, total)
        inverse: T.let = T.Select(total[0] > 0, 1 / total[0], T.float32(0))  # no keys: zeros
        cta.stored.wait(0, cta.per_tile.phase)
        cta.accumulated.wait(tile, cta.per_task.phase)
        fence_after_sync()
        for part in T.unroll(4):
            Tx.wg.copy_async(as_tile(exact), cta.output[tile, :, quarter(part)])
            wait_for_tmem_loads()
            Tx.mul(exact, exact, inverse)
            Tx.cast(rounded, exact)
            Tx.wg.copy(cta.staging[:, quarter(part)], as_tile(rounded))
        fence_before_sync()
        fence_for_engines()
        cta.staged.arrive(0)
        cta.per_tile.advance()
