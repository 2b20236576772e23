# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 60}
# ---

# %% [markdown]
# # TMA and a pipeline
#
# The last lesson's GEMM spent most of its time fetching operands. In the next hour you
# will give that job to the TMA engine (rung 4), make it load ahead of the tensor core (rung 5), and
# keep each CTA alive for many tiles (rung 6). From here on every rung is timed at 4096³.

# %%
from tvm.backend.cuda.lang.pipeline import PipelineState
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import check, todo
from autograder.kit.gemm import HALF, Workspace, read_sums, span
from autograder.views.ladder import compare, ladder, rung_timeline

# %% tags=["explore"]
rung_timeline("gemm.grid")

# %% [markdown]
# ## Rung 4: TMA loads and stores
#
# Above, each block costs every thread sixteen loads and sixteen stores. TMA copies a whole box,
# swizzle included, for one instruction from one thread, and uses no registers. It reports to an
# mbarrier, by counting bytes. The workspace has one such barrier per stage, `cta.loaded`.
#
# ```python
# cta.loaded.arrive(stage, size)  # arrive, and expect `size` bytes in this phase
# Tx.copy_async(shared, source, dispatch="tma_auto", mbar=cta.loaded.ptr_to([stage]))
# ```
#
# ![](figure:rung_tma)
#
# The way out is TMA's too. `write_sums` had each thread store its own row, so the lanes of a warp
# hit 32 different rows at once. Now the threads put the tile in `cta.staging[0, :, :]`, a swizzled
# 128 × 128 shared buffer, and TMA writes it out in whole rows. Stores have no barrier. The thread
# that issues them closes a **group** and waits for that.
#
# ```python
# Tx.wg.copy(shared, values[:, :])  # the warpgroup: registers to shared memory
# Tx.copy_async(target, shared, dispatch="tma_auto")  # one thread: shared to global
# T.ptx["cp.async.bulk.commit_group"]()  # that thread: close a group of stores
# T.ptx["cp.async.bulk.wait_group"](0)  # that thread: wait until no group is pending
# ```
#
# TMA reads shared memory as the tensor core does, so what threads wrote needs the same fence and
# barrier first. Here is the MMA from the last lesson, as a function of the stage.


# %%
@T.inline
def start_mma(cta, stage, accumulate):
    """One thread starts multiplying a stage. `cta.consumed` tells when that has finished."""
    T.ptx["tcgen05.fence::after_thread_sync"]()  # keeps the MMA after the wait before it
    Tx.gemm_async(
        cta.sums[:, :128],
        cta.A[stage, :, :],
        cta.B[stage, :, :],
        accum=accumulate,
        dispatch="tcgen05",
    )
    cta.consumed.arrive(stage)


# %% [markdown]
# **Predict.** The kernel below still does one thing at a time: load, wait, multiply, wait. Which of
# the two waits will be the longer?
#
# Write `load_block`, which one thread calls to start loading block `k` of tile `(m, n)` into
# `stage`. Then finish `write_tile`, which the whole CTA calls. It returns with the store complete.


# %% answer="gemm.tma"
@T.inline
def load_block(cta, A, B, m, n, k, stage):
    ### BEGIN SOLUTION
    cta.loaded.arrive(stage, 2 * 128 * 64 * 2)
    bar = cta.loaded.ptr_to([stage])
    Tx.copy_async(cta.A[stage, :, :], A[span(m, 128), span(k, 64)], dispatch="tma_auto", mbar=bar)
    Tx.copy_async(cta.B[stage, :, :], B[span(n, 128), span(k, 64)], dispatch="tma_auto", mbar=bar)
    ### END SOLUTION


@T.inline
def write_tile(cta, D, m, n):
    values = T.wg_reg_tile(128, HALF)  # 128 columns in registers, a row per thread
    read_sums(cta, values, 0)  # from column 0 of tensor memory
    ### BEGIN SOLUTION
    Tx.wg.copy(cta.staging[0, :, :], values[:, :])
    T.ptx["fence.proxy.async.shared::cta"]()
    cta.sync()
    if cta.thread == 0:
        Tx.copy_async(D[span(m, 128), span(n, 128)], cta.staging[0, :, :], dispatch="tma_auto")
        T.ptx["cp.async.bulk.commit_group"]()
        T.ptx["cp.async.bulk.wait_group"](0)
    ### END SOLUTION


def gemm_tma(M, N, K, columns=512):
    @T.prim_func
    def kernel(A: T.Buffer((M, K), HALF), B: T.Buffer((N, K), HALF), D: T.Buffer((M, N), HALF)):
        T.device_entry()
        m, n = T.cta_id([M // 128, N // 128])
        cta = Workspace(K, columns=columns)
        cta.loaded.init(1)
        cta.consumed.init(1)
        cta.open()
        if cta.thread == 0:
            for k in range(cta.blocks):
                load_block(cta, A, B, m, n, k, 0)
                cta.loaded.wait(0, k % 2)
                start_mma(cta, 0, k > 0)
                cta.consumed.wait(0, k % 2)
        cta.sync()
        write_tile(cta, D, m, n)
        cta.close()

    return kernel


# %% test="gemm.tma"
check("gemm.tma", gemm_tma)

# %% [markdown] why="gemm.tma"
# Both boxes report to one barrier, so it expects their bytes together: two boxes of 128 × 64
# halves. No fence is needed on the way in, because TMA and the tensor core reach shared memory by
# the same route. On the way out, threads write and TMA reads, so the fence is back. The final wait
# keeps the staging buffer alive until TMA has finished with it.

# %% tags=["explore"]
rung_timeline("gemm.tma")

# %% tags=["explore"]
ladder("gemm.tma")

# %% [markdown]
# TMA has a whole block in flight at once, and the threads are free. But the tensor core still idles
# most of the time, because each block waits out a whole trip to L2. The larger gift is a load that
# nobody has to stay with, which the rest of the ladder depends on.
#
# ### What occupancy alone would buy
#
# The classic cure for waiting is **occupancy**: put several CTAs on an SM, so that one computes
# while another waits. Our CTA prevents that by allocating all 512 columns of tensor memory. It uses
# 128. `compare` builds your kernel with other arguments and models each version.

# %% tags=["explore"]
compare(
    {
        "512 columns": lambda: gemm_tma(4096, 4096, 4096),
        "128 columns": lambda: gemm_tma(4096, 4096, 4096, columns=128),
    }
)

# %% [markdown]
# That is a large gain for one number, and it rivals the next three rungs. But it is a dead end.
# Each extra CTA brings its own small tile, and small tiles load the most bytes per FLOP. The top of
# the ladder gives all of an SM's tensor memory and shared memory to one CTA with a large tile, and
# that CTA has to hide its own waits. So we keep 512 columns and learn how.
#
# ## Rung 5: a software pipeline
#
# In rung 4's timeline, TMA and the tensor core take turns, because they share one buffer. With two
# **stages**, TMA can fill one while the tensor core reads the other. Stages are used round and
# round, as a **ring**:
#
# ![](figure:rung_pipeline)
#
# A `PipelineState` is a cursor on the ring. It has a `.stage` and a `.phase`, and `.advance()`
# moves it to the next stage, flipping the phase when it wraps. You get two: `feed` is where the
# next load goes, and `ring` is where the next MMA reads.
#
# **Predict.** A load takes several times as long as an MMA. With two loads in flight, is the best
# you can hope for a small gain, a factor of two, or a tensor core that never rests?
#
# Write `sum_tile`, which one thread runs. First start a load in every stage. Then for each block,
# wait for it, multiply, wait for the MMA, and refill the stage. K may have fewer blocks than the
# ring has stages (`cta.stages`). Load no block beyond the last, and advance a cursor once for every
# block that passes it: rung 6 will carry both cursors on to another tile.


# %% answer="gemm.pipeline"
@T.inline
def sum_tile(cta, A, B, m, n, feed, ring):
    ### BEGIN SOLUTION
    for k in range(min(cta.stages, cta.blocks)):
        load_block(cta, A, B, m, n, k, feed.stage)
        feed.advance()
    for k in range(cta.blocks):
        cta.loaded.wait(ring.stage, ring.phase)
        start_mma(cta, ring.stage, k > 0)
        cta.consumed.wait(ring.stage, ring.phase)
        ring.advance()
        if k + cta.stages < cta.blocks:
            load_block(cta, A, B, m, n, k + cta.stages, feed.stage)
            feed.advance()
    ### END SOLUTION


def gemm_pipeline(M, N, K):
    @T.prim_func
    def kernel(A: T.Buffer((M, K), HALF), B: T.Buffer((N, K), HALF), D: T.Buffer((M, N), HALF)):
        T.device_entry()
        m, n = T.cta_id([M // 128, N // 128])
        cta = Workspace(K, stages=2)
        cta.loaded.init(1)
        cta.consumed.init(1)
        cta.open()
        feed = PipelineState(cta.stages, phase=0)
        ring = PipelineState(cta.stages, phase=0)
        if cta.thread == 0:
            sum_tile(cta, A, B, m, n, feed, ring)
        cta.sync()
        write_tile(cta, D, m, n)
        cta.close()

    return kernel


# %% test="gemm.pipeline"
check("gemm.pipeline", gemm_pipeline)

# %% [markdown] why="gemm.pipeline"
# The first loop, the prologue, puts the loads a whole ring ahead, and the second keeps them there.
# A stage is refilled only after `consumed` says that its MMA has finished. Each stage's two
# barriers complete once per lap, so one phase serves both waits. The guard matters: a load that
# nobody waits for would still be in flight when the CTA ends.

# %% tags=["explore"]
rung_timeline("gemm.pipeline")

# %% tags=["explore"]
ladder("gemm.pipeline")

# %% [markdown]
# ## Rung 6: a persistent kernel
#
# Look at the two ends of rung 5's timeline. Every CTA is launched, allocates tensor memory and
# initialises barriers, and each SM pays for that seven times. A **persistent** kernel launches one
# CTA per SM, and each loops over tiles: CTA `c` takes tiles `c`, `c + sms`, `c + 2 * sms`, and so
# on. Barriers are not reset between tiles. Their phases just keep counting.
#
# The kernel now also chooses the order of the tiles, and the order decides what L2 must hold. The
# 148 tiles in progress share operands when they share a row or a column. If `D` is 256 tiles wide,
# 148 tiles from one row read 1 + 148 strips of `A` and `B`. A patch of 8 × 19 tiles reads 27. So
# take the rows in **groups** of 8, and go down each column of a group before moving right. With
# groups of 3, a matrix of 5 × 4 tiles is numbered as on the right. The last group is short.
#
# ![](figure:rung_persistent)
#
# **Predict.** At 4096³, `A` and `B` together are 64 MB, and L2 holds 126. How much will the order
# matter there?
#
# Write `tile_at`, which gives the `(m, n)` of tile number `index`, in a matrix of `down` × `across`
# tiles. It is plain Python that builds an expression: `index` is only known at run time, so use
# `//`, `%` and `T.min` on it, and no `if`. Then write the loop over this CTA's tiles, from your
# `sum_tile` and `write_tile`. They have only run once per CTA so far, so a failure here may lie in
# them. In a kernel, `range(start, stop, step)` may start at a run-time value.


# %% answer="gemm.persistent"
def tile_at(index, down, across, group):
    ### BEGIN SOLUTION
    top = index // (group * across) * group
    height = T.min(group, down - top)
    within = index % (group * across)
    return top + within % height, within // height
    ### END SOLUTION


def gemm_persistent(M, N, K, sms, group=8):
    down, across = M // 128, N // 128

    @T.prim_func
    def kernel(A: T.Buffer((M, K), HALF), B: T.Buffer((N, K), HALF), D: T.Buffer((M, N), HALF)):
        T.device_entry()
        first = T.cta_id([min(sms, down * across)])
        cta = Workspace(K, stages=2)
        cta.loaded.init(1)
        cta.consumed.init(1)
        cta.open()
        ### BEGIN SOLUTION
        feed = PipelineState(cta.stages, phase=0)
        ring = PipelineState(cta.stages, phase=0)
        for index in range(first, down * across, sms):
            m, n = tile_at(index, down, across, group)
            if cta.thread == 0:
                sum_tile(cta, A, B, m, n, feed, ring)
            cta.sync()
            write_tile(cta, D, m, n)
        ### END SOLUTION
        cta.close()

    return kernel


# %% test="gemm.persistent"
check("gemm.persistent", gemm_persistent)

# %% [markdown] why="gemm.persistent"
# The cursors are made outside the tile loop because the barriers remember. After a tile of three
# blocks, stage 0 has completed two phases and stage 1 one, and a fresh cursor would wait on the
# wrong parity. The barrier inside `write_tile` does a second job now: it keeps the next tile's
# first MMA from overwriting sums that some thread has yet to read. In `tile_at`, only the last
# group can be short, so `index // (group * across)` finds the group in every case.

# %% tags=["explore"]
rung_timeline("gemm.persistent")

# %% tags=["explore"]
ladder("gemm.persistent")

# %% [markdown]
# ### Where this rung pays
#
# The gain is modest. Persistence saves each tile's set-up, as the first table shows for short
# tiles, and does nothing for the waits within a tile. Its larger worth comes next lesson: a CTA
# that knows its next tile can start loading it early.
#
# The order buys little at 4096³, where everything fits in L2. It pays when the operands outgrow L2,
# as in the second table, where `group=1` takes the tiles row by row. The time moves far less than
# the traffic to HBM, because this kernel is still too slow for HBM to limit it.

# %% tags=["explore"]
compare(
    {
        "K = 256, a CTA per tile": lambda: gemm_pipeline(4096, 4096, 256),
        "K = 256, persistent": lambda: gemm_persistent(4096, 4096, 256, sms=148),
    }
)

# %% tags=["explore"]
compare(
    {
        "N = 32768, row by row": lambda: gemm_persistent(1024, 32768, 4096, sms=148, group=1),
        "N = 32768, groups of 8": lambda: gemm_persistent(1024, 32768, 4096, sms=148),
    }
)

# %% [markdown] question="gemm.tma_pipeline" points=2
# **Question.** Give rung 5 six stages, so that every block has arrived long before it is needed.
# The tensor core would still idle at two kinds of moment. Name both, and the wait that causes each.
#
# ### BEGIN RUBRIC
# - 1 point: between blocks. The one thread waits on `consumed` for each MMA to finish before it
#   issues the next, so the tensor core's queue runs empty every time.
# - 1 point: between tiles. Nothing is loaded or multiplied during the epilogue, and the next tile
#   then starts with an empty ring and a full wait on `loaded`.
# ### END RUBRIC

# %% [markdown]
# ## What changed, and what still limits it
#
# Copies cost no thread any work, two loads are in flight, and set-up is paid once. But one thread
# still runs everything in a fixed order, so each of its waits holds up both engines, and both stand
# still during the epilogue. The next lesson gives each job a warp of its own.
