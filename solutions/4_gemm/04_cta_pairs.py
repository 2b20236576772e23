# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 60}
# ---

# %% [markdown]
# # Pairs of CTAs
#
# The ring hides how long a load takes, but the SMs now ask L2 for bytes about as fast as it can
# deliver them. In the next hour you will load fewer. Two CTAs will multiply one 256 × 256 tile
# together (rung 9), and then use each block of `B` twice (rung 10).

# %%
from tvm.backend.cuda.lang.pipeline import PipelineState
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import check, todo
from autograder.kit.gemm import HALF, Workspace, grouped_tiles, read_sums, span
from autograder.views.ladder import compare, ladder, rung_timeline

# %% tags=["explore"]
rung_timeline("gemm.deep_ring")

# %% [markdown]
# ## One MMA on two SMs
#
# The two CTAs of a cluster can join their tensor cores. In an MMA with `cta_group=2`, each CTA
# supplies 128 rows of `A` and 128 rows of `B` from its own shared memory. Each tensor core
# multiplies its own half of `A` by *both* halves of `B`, into 256 columns of its own tensor memory.
#
# ![](figure:rung_pair)
#
# So a CTA loads the same 32 KiB per block as before, and does twice the work with it.
#
# `Workspace(K, cluster=2)` launches CTAs in pairs, and `cta.rank` is 0 or 1. Only CTA 0, the
# **leader**, issues MMAs. A thread can only wait on a barrier in its own CTA, so whatever the
# issuer waits for must be sent to the leader, and whatever it announces must reach both.
#
# | Barrier | Used in | Who arrives |
# |---|---|---|
# | `loaded` | the leader | the leader's loader, expecting the bytes of both CTAs |
# | `consumed`, `summed` | both | the tensor core, once in each CTA |
# | `drained` | the leader | every writer thread of both CTAs |
#
# These are the calls that cross the pair. On a load, `cta_group=2` lets the barrier be in the other
# CTA. The data still lands in this one.
#
# ```python
# leader = cta.loaded.remote_view(0)  # CTA 0's copy of the barrier
# Tx.copy_async(..., dispatch="tma_auto", cta_group=2, mbar=leader.ptr_to([stage]))
# Tx.gemm_async(..., dispatch="tcgen05", cta_group=2)  # 256 sums wide; our a and b
# cta.consumed.arrive(stage, cta_group=2, cta_mask=0b11)  # a bit for each CTA
# cta.drained.arrive(slot, remote=0)  # a thread arrives in CTA 0
# ```
#
# The loader's loop is the last lesson's, and takes the function that loads a block. The writer is
# given as the worked example. It is written for rung 10 as well, in which a CTA holds `cta.rows` =
# 256 rows of `A` and has two **consumers**, each with 128 of the rows, an accumulator, an issuer
# and a writer. For now `cta.rows` is 128 and `consumer` is 0.


# %%
@T.inline
def loader(cta, A, B, tiles, load):
    feed = PipelineState(cta.stages, phase=1)
    while tiles.valid():
        for k in range(cta.blocks):
            cta.consumed.wait(feed.stage, feed.phase)
            load(cta, A, B, tiles.m_idx, tiles.n_idx, k, feed.stage)
            feed.advance()
        tiles.next_tile()


@T.inline
def pair_writer(cta, D, tiles, consumer):
    """A warpgroup writes its consumer's 128 x 256 sums, a staging buffer's width at a time."""
    width = T.meta_var(int(cta.staging.shape[2]))
    staging = T.meta_var(cta.staging[consumer, :, :])
    values = T.wg_reg_tile(width, HALF)
    full = PipelineState(1, phase=0)
    while tiles.valid():
        top: T.let = (2 * tiles.m_idx + cta.rank) * cta.rows + consumer * 128
        cta.summed.wait(consumer, full.phase)
        for piece in range(256 // width):
            read_sums(cta, values, consumer * 256 + piece * width)
            Tx.wg.copy(staging, values[:, :])
            T.ptx["fence.proxy.async.shared::cta"]()
            T.cuda.warpgroup_sync(consumer + 1)
            if cta.thread == 0:
                left: T.let = tiles.n_idx * 256 + piece * width
                Tx.copy_async(D[top : top + 128, left : left + width], staging, dispatch="tma_auto")
                T.ptx["cp.async.bulk.commit_group"]()
                T.ptx["cp.async.bulk.wait_group"](0)
            T.cuda.warpgroup_sync(consumer + 1)
        cta.drained.arrive(consumer, remote=0)
        full.advance()
        tiles.next_tile()


# %% [markdown]
# ## Rung 9: a two-CTA MMA
#
# **Predict.** Rung 8 loaded 2.1 GB through L2. How much will this rung load? The tensor cores alone
# need about 0.07 ms for the whole product, so can the time fall by as much?
#
# M and N are multiples of 256, and tile `(m, n)` belongs to the pair. Fill in three blanks.
#
# 1. `load_pair_block` runs in both CTAs. Each loads its own `cta.rows` rows of `A` (the writer's
#    `top` shows which) and its own 128 of the tile's 256 rows of `B`.
# 2. `pair_issuer` is the last lesson's issuer, for a pair, with the work of `start_mma` written
#    into it. Consumer `c` multiplies rows `span(c, 128)` of the stage's `A` into columns
#    `span(c, 256)` of `cta.sums`, and uses slot `c` of `summed` and `drained`.
# 3. Initialise the four barriers with their arrival counts.


# %% answer="gemm.pair"
@T.inline
def load_pair_block(cta, A, B, m, n, k, stage):
    ### BEGIN SOLUTION
    if cta.rank == 0:
        cta.loaded.arrive(stage, 2 * (cta.rows + 128) * 64 * 2)
    leader = cta.loaded.remote_view(0)
    how = T.meta_var({"dispatch": "tma_auto", "cta_group": 2, "mbar": leader.ptr_to([stage])})
    Tx.copy_async(cta.A[stage, :, :], A[span(2 * m + cta.rank, cta.rows), span(k, 64)], **how)
    Tx.copy_async(cta.B[stage, :, :], B[span(2 * n + cta.rank, 128), span(k, 64)], **how)
    ### END SOLUTION


@T.inline
def pair_issuer(cta, tiles, consumer):
    ring = PipelineState(cta.stages, phase=0)
    free = PipelineState(1, phase=1)
    ### BEGIN SOLUTION
    while tiles.valid():
        cta.drained.wait(consumer, free.phase)
        free.advance()
        for k in range(cta.blocks):
            cta.loaded.wait(ring.stage, ring.phase)
            T.ptx["tcgen05.fence::after_thread_sync"]()
            Tx.gemm_async(
                cta.sums[:, span(consumer, 256)],
                cta.A[ring.stage, span(consumer, 128), :],
                cta.B[ring.stage, :, :],
                accum=k > 0,
                dispatch="tcgen05",
                cta_group=2,
            )
            cta.consumed.arrive(ring.stage, cta_group=2, cta_mask=0b11)
            ring.advance()
        cta.summed.arrive(consumer, cta_group=2, cta_mask=0b11)
        tiles.next_tile()
    ### END SOLUTION


def gemm_pair(M, N, K, sms):
    pairs = sms // 2

    @T.prim_func
    def kernel(A: T.Buffer((M, K), HALF), B: T.Buffer((N, K), HALF), D: T.Buffer((M, N), HALF)):
        T.device_entry()
        me = T.cta_id([2 * pairs])
        cta = Workspace(K, warpgroups=2, cluster=2, stages=4)
        ### BEGIN SOLUTION
        cta.loaded.init(1)
        cta.consumed.init(1)
        cta.summed.init(1)
        cta.drained.init(2 * 128)
        ### END SOLUTION
        cta.open()
        tiles = grouped_tiles(M // 256, N // 256, me // 2, pairs)
        if cta.warpgroup == 0:
            pair_writer(cta, D, tiles, 0)
        elif cta.warp == 3:
            if T.cuda.elect_sync():
                loader(cta, A, B, tiles, load_pair_block)
        elif cta.warp == 0 and cta.rank == 0:
            if T.cuda.elect_sync():
                pair_issuer(cta, tiles, 0)
        cta.close()

    return kernel


# %% test="gemm.pair"
check("gemm.pair", gemm_pair)

# %% [markdown] why="gemm.pair"
# One barrier counts all four boxes, so the issuer needs one wait to know that both CTAs are ready.
# The other CTA's bytes may land before the leader has announced them. That is safe: the phase
# cannot complete without the leader's arrival. `consumed` goes to both CTAs, since each has a
# loader waiting to refill its half. One MMA overwrites the tensor memory of both, so `drained`
# counts 256 threads.

# %% tags=["explore"]
rung_timeline("gemm.pair")

# %% tags=["explore"]
ladder("gemm.pair")

# %% [markdown]
# ## Rung 10: two consumers share B
#
# ![](figure:rung_consumers)
#
# Half of the tensor memory is still unused. Put a second accumulator there, for another 128 rows of
# `A` per CTA, and multiply both by the same block of `B`. The pair's tile becomes 512 × 256. A
# stage grows from 32 to 48 KiB and feeds twice the MMAs, so it also lasts twice as long, which
# gives the loads behind it more time.
#
# **Predict.** By how much do the bytes per FLOP fall? And in the timeline above, find the gap in
# the tensor core's row between two tiles. Will a second consumer fill it?
#
# Write the kernel's body, for M a multiple of 512, from your functions and the given ones.
#
# - The workspace takes `warpgroups=3`, `cluster=2`, `stages=4`, `rows=256` and `accumulators=2`.
#   Four such stages leave room for a staging buffer of 64 columns per consumer: `staging=(2, 64)`.
# - Warpgroups 0 and 1 are the writers. In warpgroup 2, the leader's warps 0 and 1 issue for one
#   consumer each, and warp 3 of each CTA loads. `consumer` can be a run-time value.
# - One arrival count changes. Ask of each barrier who must be done before its waiter may go on.


# %% answer="gemm.consumers"
def gemm_consumers(M, N, K, sms):
    pairs = sms // 2

    @T.prim_func
    def kernel(A: T.Buffer((M, K), HALF), B: T.Buffer((N, K), HALF), D: T.Buffer((M, N), HALF)):
        T.device_entry()
        me = T.cta_id([2 * pairs])
        ### BEGIN SOLUTION
        cta = Workspace(
            K, warpgroups=3, cluster=2, stages=4, rows=256, accumulators=2, staging=(2, 64)
        )
        cta.loaded.init(1)
        cta.consumed.init(2)
        cta.summed.init(1)
        cta.drained.init(256)
        cta.open()
        tiles = grouped_tiles(M // 512, N // 256, me // 2, pairs)
        if cta.warpgroup < 2:
            pair_writer(cta, D, tiles, cta.warpgroup)
        elif cta.warp == 3:
            if T.cuda.elect_sync():
                loader(cta, A, B, tiles, load_pair_block)
        elif cta.warp < 2 and cta.rank == 0:
            if T.cuda.elect_sync():
                pair_issuer(cta, tiles, cta.warp)
        cta.close()
        ### END SOLUTION

    return kernel


# %% test="gemm.consumers"
check("gemm.consumers", gemm_consumers)

# %% [markdown] why="gemm.consumers"
# Both issuers read each stage, and a commit covers only its own thread's MMAs, so `consumed` needs
# two arrivals. `loaded` is unchanged: waiting takes nothing from a barrier, so any number of
# threads can wait on one phase. `summed` and `drained` have a slot per consumer, each with the
# count that it had before.

# %% tags=["explore"]
rung_timeline("gemm.consumers")

# %% tags=["explore"]
ladder("gemm.consumers")

# %% [markdown]
# At 4096³ the gain is small: rung 9 had already taken most of the load off L2, and the gap between
# tiles is still there. Large tiles also have a price: there are fewer of them. At 2048 × 2048 there
# are 64 tiles of 256 × 256 for 74 pairs, and only 32 of 512 × 256. And when K is short, the gap
# between tiles is much of the time. Keep the last figure for the next lesson.

# %% tags=["explore"]
compare(
    {
        "2048 × 2048, one consumer": lambda: gemm_pair(2048, 2048, 4096, sms=148),
        "2048 × 2048, two consumers": lambda: gemm_consumers(2048, 2048, 4096, sms=148),
        "K = 512, two consumers": lambda: gemm_consumers(4096, 4096, 512, sms=148),
    }
)

# %% [markdown] question="gemm.cta_pairs" points=2
# **Question.** For tiles of 128 × 128, 256 × 256 and 512 × 256, work out the FLOP done per byte
# loaded. Why can a pair not go on to 512 × 512?
#
# ### BEGIN RUBRIC
# - 1 point: a tile of m × n does 2mn FLOP for 2(m + n) bytes per step of K, which gives 64, 128 and
#   about 171.
# - 1 point: the sums would not fit. Two SMs have 2 × 128 × 512 cells of tensor memory, and a
#   512 × 256 tile of fp32 fills them all.
# ### END RUBRIC

# %% [markdown]
# ## What changed, and what still limits it
#
# The kernel loads three eighths of the bytes that rung 8 did, and within a tile the tensor core
# hardly rests. Between tiles it does: both consumers finish together, and both accumulators are
# full until the writers have emptied them. The next lesson spends the same tensor memory in another
# way, to close that gap.
