# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 60}
# ---

# %% [markdown]
# # Overlap and dynamic scheduling
#
# Within a tile, the tensor core is now busy. This lesson, about an hour, is about what happens
# between tiles. You will hide the epilogue behind the next tile's MMAs (rung 11), and let the
# hardware decide which pair takes which tile (rung 12).

# %%
from tvm.backend.cuda.lang.clc import query_cancel_first_ctaid_x
from tvm.backend.cuda.lang.pipeline import MBarrier, PipelineState, TMABar
from tvm.backend.cuda.lang.tile_scheduler import ClusterPersistentScheduler2D
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import check, todo
from autograder.kit.gemm import HALF, Workspace, grouped_tiles, read_sums, span
from autograder.views.ladder import compare, ladder, rung_timeline

# %% tags=["explore"]
rung_timeline("gemm.consumers")

# %% [markdown]
# ## Tensor memory as a ring
#
# Above, the tensor core stops whenever the writers work, because they occupy all of its sums. You
# have met this before: TMA and the tensor core took turns while they shared one buffer. The cure is
# the same. Go back to one consumer and a 256 × 256 tile, and use the two halves of tensor memory as
# a ring of two **slots**.
#
# ![](figure:rung_overlap)
#
# That gives up the sharing of `B`. In return a stage is 32 KiB again, so six fit.
#
# Here are the last lesson's loads and MMAs. The store is new. With two staging buffers used in
# turn, it need not wait for its own copy, only for the one before last.
# `wait_group.read(1)` returns when at most one group is still *reading* shared memory.


# %%
@T.inline
def pair_loader(cta, A, B, tiles):
    feed = PipelineState(cta.stages, phase=1)
    leader = cta.loaded.remote_view(0)
    how = T.meta_var({"dispatch": "tma_auto", "cta_group": 2, "mbar": leader.ptr_to([feed.stage])})
    while tiles.valid():
        m, n = 2 * tiles.m_idx + cta.rank, 2 * tiles.n_idx + cta.rank
        for k in range(cta.blocks):
            cta.consumed.wait(feed.stage, feed.phase)
            if cta.rank == 0:
                cta.loaded.arrive(feed.stage, 4 * 128 * 64 * 2)
            Tx.copy_async(cta.A[feed.stage, :, :], A[span(m, 128), span(k, 64)], **how)
            Tx.copy_async(cta.B[feed.stage, :, :], B[span(n, 128), span(k, 64)], **how)
            feed.advance()
        tiles.next_tile()


@T.inline
def multiply_tile(cta, ring, sums):
    """Issue a tile's MMAs into `sums`, 256 columns of `cta.sums`, and free the stages."""
    for k in range(cta.blocks):
        cta.loaded.wait(ring.stage, ring.phase)
        T.ptx["tcgen05.fence::after_thread_sync"]()
        a, b = T.meta_var((cta.A[ring.stage, :, :], cta.B[ring.stage, :, :]))
        Tx.gemm_async(sums, a, b, accum=k > 0, dispatch="tcgen05", cta_group=2)
        cta.consumed.arrive(ring.stage, cta_group=2, cta_mask=0b11)
        ring.advance()


@T.inline
def store_piece(cta, D, values, tiles, piece):
    """Start storing piece 0, 1, 2 or 3 (64 columns each) of this CTA's half of the tile."""
    staging = T.meta_var(cta.staging[piece % 2, :, :])
    if cta.thread == 0:
        T.ptx["cp.async.bulk.wait_group.read"](1)
    T.cuda.warpgroup_sync(1)
    Tx.wg.copy(staging, values[:, :])
    T.ptx["fence.proxy.async.shared::cta"]()
    T.cuda.warpgroup_sync(1)
    if cta.thread == 0:
        m, n = 2 * tiles.m_idx + cta.rank, 4 * tiles.n_idx + piece
        Tx.copy_async(D[span(m, 128), span(n, 64)], staging, dispatch="tma_auto")
        T.ptx["cp.async.bulk.commit_group"]()


@T.inline
def run_roles(cta, A, B, D, tiles, issuer, writer):
    """Open the workspace and give each warp its role. Warp 1 of warpgroup 1 is left free."""
    cta.loaded.init(1)
    cta.consumed.init(1)
    cta.summed.init(1)
    cta.drained.init(256)
    cta.open()
    if cta.warpgroup == 0:
        writer(cta, D, tiles)
        T.ptx["cp.async.bulk.wait_group"](0)
    elif cta.warp == 0 and cta.rank == 0:
        if T.cuda.elect_sync():
            issuer(cta, tiles)
    elif cta.warp == 3:
        if T.cuda.elect_sync():
            pair_loader(cta, A, B, tiles)


TWO_SLOTS = {"warpgroups": 2, "cluster": 2, "stages": 6, "accumulators": 2, "staging": (2, 64)}

# %% [markdown]
# ## Rung 11: overlap the epilogue
#
# **Predict.** Add up the gaps in the tensor core's row above. Which of them can overlap remove, and
# which one stays? Would the gain be larger or smaller at K = 512?
#
# Write the issuer and the writer. Slot `s` is columns `span(s, 256)` of `cta.sums`, and has slot
# `s` of `cta.summed` and `cta.drained`. As in the last lesson, `summed` must reach both CTAs
# (`cta_group=2, cta_mask=0b11`) and every writer thread arrives on the leader's `drained`
# (`remote=0`). `read_sums(cta, values, column)` reads 64 columns here.


# %% answer="gemm.overlap"
@T.inline
def alternating_issuer(cta, tiles):
    ring = PipelineState(cta.stages, phase=0)
    ### BEGIN SOLUTION
    free = PipelineState(2, phase=1)
    while tiles.valid():
        cta.drained.wait(free.stage, free.phase)
        multiply_tile(cta, ring, cta.sums[:, span(free.stage, 256)])
        cta.summed.arrive(free.stage, cta_group=2, cta_mask=0b11)
        free.advance()
        tiles.next_tile()
    ### END SOLUTION


@T.inline
def alternating_writer(cta, D, tiles):
    values = T.wg_reg_tile(64, HALF)
    ### BEGIN SOLUTION
    full = PipelineState(2, phase=0)
    while tiles.valid():
        cta.summed.wait(full.stage, full.phase)
        for piece in range(4):
            read_sums(cta, values, full.stage * 256 + piece * 64)
            store_piece(cta, D, values, tiles, piece)
        cta.drained.arrive(full.stage, remote=0)
        full.advance()
        tiles.next_tile()
    ### END SOLUTION


def gemm_overlap(M, N, K, sms):
    pairs = sms // 2

    @T.prim_func
    def kernel(A: T.Buffer((M, K), HALF), B: T.Buffer((N, K), HALF), D: T.Buffer((M, N), HALF)):
        T.device_entry()
        me = T.cta_id([2 * pairs])
        cta = Workspace(K, **TWO_SLOTS)
        tiles = grouped_tiles(M // 256, N // 256, me // 2, pairs)
        run_roles(cta, A, B, D, tiles, alternating_issuer, alternating_writer)
        cta.close()

    return kernel


# %% test="gemm.overlap"
check("gemm.overlap", gemm_overlap)

# %% [markdown] why="gemm.overlap"
# The roles are the old ones with a cursor of depth 2 on the accumulator. The issuer starts at phase
# 1, so it passes for both slots and first waits at the third tile. The writer has a whole tile's
# time to empty a slot, so it hardly matters any more when it arrives on `drained`. Only the last
# tile's epilogue has nothing to hide behind.

# %% tags=["explore"]
rung_timeline("gemm.overlap")

# %% tags=["explore"]
ladder("gemm.overlap")

# %% [markdown]
# At 4096³ the two uses of tensor memory are close. The epilogue is a small share of a long tile,
# and without a shared `B` there is a third more to load. Overlap pays most when K is short, or when
# the epilogue does more than round and store. Set this beside the last lesson's time for the same
# shape.

# %% tags=["explore"]
compare({"K = 512, overlapped": lambda: gemm_overlap(4096, 4096, 512, sms=148)})

# %% [markdown]
# ## Rung 12: cluster launch control
#
# In the timeline above, the pair knew all its tiles before it started. That plan assumes that every
# pair starts at once and runs equally fast. If another kernel holds a few SMs, some of our pairs
# start only when others have finished, with their whole share still to do.
#
# Blackwell's **cluster launch control** (CLC) gives persistence without a plan. Launch one cluster
# per tile, as if the kernel were not persistent. A running cluster may then ask the hardware to
# *cancel* a cluster that has not started, and do that tile itself. When a request fails, nothing is
# left, and the cluster must not ask again.
#
# ![](figure:rung_dynamic)
#
# The answer is 16 bytes that arrive in the shared memory of both CTAs, counted by an mbarrier like
# a TMA load. So it is one more buffer with two barriers: `answered` in each CTA, and `read` in the
# leader. A fourth role, the **scheduler**, fills it, and every thread that walks the tiles reads
# it. The class below is a cursor like `grouped_tiles`, so your roles run on it unchanged.
# `@T.meta_class` lets a kernel hold an object of the class, and `T.local_scalar` makes a variable
# for a call to set.
#
# **Predict.** On an idle card, with tiles that all cost the same, what will this gain?
#
# Fill in three blanks.
#
# 1. `next_tile`: wait for the answer (`self.turn` is the cursor), decode it, and tell the leader
#    that this thread has read it. `query_cancel_first_ctaid_x(first, self.answer.ptr_to([0]))` sets
#    `first` to the id of the cancelled cluster's first CTA, or to `NONE_LEFT`. Then call
#    `self.init(number)` with the tile's number as an int32 (`T.Cast("int32", ...)`). Number
#    `self.count` ends the walk.
# 2. `scheduler`, which one thread of the leader runs. For each tile, wait until the last answer has
#    been read, make `answered` expect 16 bytes in both CTAs (`arrive(0, 16, remote=r)` does it in
#    CTA `r`), call `tiles.try_cancel()`, and move to the next tile like any other role.
# 3. The two arrival counts. Count every thread of the pair that calls `next_tile`.


# %% answer="gemm.dynamic"
NONE_LEFT = 0xFFFFFFFF


@T.meta_class
class StolenTiles(ClusterPersistentScheduler2D):
    def __init__(self, cta, down, across):
        super().__init__("tiles", down, across, down * across)
        self.count = down * across
        self.answer = cta.pool.alloc((4,), "uint32", align=16)
        self.answered = TMABar(cta.pool, 1)
        self.read = MBarrier(cta.pool, 1)
        self.turn = PipelineState(1, phase=0)  # this thread's cursor on `answered`

    @T.inline
    def try_cancel(self):
        T.ptx[
            "clusterlaunchcontrol.try_cancel.async.shared::cta"
            ".mbarrier::complete_tx::bytes.multicast::cluster::all.b128"
        ](self.answer.ptr_to([0]), self.answered.ptr_to([0]))

    @T.inline
    def next_tile(self):
        first = T.local_scalar("uint32")
        ### BEGIN SOLUTION
        self.answered.wait(0, self.turn.phase)
        self.turn.advance()
        query_cancel_first_ctaid_x(first, self.answer.ptr_to([0]))
        self.read.arrive(0, remote=0)
        if first == T.uint32(NONE_LEFT):
            self.init(self.count)
        else:
            self.init(T.Cast("int32", first // 2))
        ### END SOLUTION


@T.inline
def scheduler(tiles):
    ### BEGIN SOLUTION
    empty = PipelineState(1, phase=1)
    while tiles.valid():
        tiles.read.wait(0, empty.phase)
        empty.advance()
        for rank in T.unroll(2):
            tiles.answered.arrive(0, 16, remote=rank)
        tiles.try_cancel()
        tiles.next_tile()
    ### END SOLUTION


def gemm_dynamic(M, N, K):
    down, across = M // 256, N // 256

    @T.prim_func
    def kernel(A: T.Buffer((M, K), HALF), B: T.Buffer((N, K), HALF), D: T.Buffer((M, N), HALF)):
        T.device_entry()
        me = T.cta_id([2 * down * across])
        cta = Workspace(K, **TWO_SLOTS)
        tiles = StolenTiles(cta, down, across)
        tiles.init(me // 2)  # the first tile is the cluster's own
        ### BEGIN SOLUTION
        tiles.answered.init(1)
        tiles.read.init(2 * 128 + 2 + 1 + 1)  # writers, loaders, the issuer, the scheduler
        ### END SOLUTION
        run_roles(cta, A, B, D, tiles, alternating_issuer, alternating_writer)
        if cta.warpgroup == 1 and cta.warp == 1 and cta.rank == 0:
            if T.cuda.elect_sync():
                scheduler(tiles)
        cta.close()

    return kernel


# %% test="gemm.dynamic"
check("gemm.dynamic", gemm_dynamic)

# %% [markdown] why="gemm.dynamic"
# The scheduler asks for the next tile while the current one is being computed, so the answer is
# waiting when the loader wants it. It reads each answer itself, which is how it knows to stop after
# the first failure. `read` counts 260 threads. With fewer, the next answer could overwrite one that
# the writers, a tile behind the loader, have yet to see. The id in the answer counts CTAs, and a
# tile has two.

# %% tags=["explore"]
rung_timeline("gemm.dynamic")

# %% tags=["explore"]
ladder("gemm.dynamic")

# %% [markdown]
# On an idle card it gains nothing. It pays when the plan is wrong. The model has no second kernel,
# but planning for 160 SMs on a card with 148 has the same effect as finding 12 of them taken. The
# dynamic kernel is never told how many there are.

# %% tags=["explore"]
compare(
    {
        "static, 12 SMs short": lambda: gemm_overlap(4096, 4096, 4096, sms=160),
        "dynamic": lambda: gemm_dynamic(4096, 4096, 4096),
    }
)

# %% [markdown] question="gemm.overlap_and_scheduling" points=2
# **Question.** At 4096³, rung 12 has 256 tiles for 74 pairs. Suppose that no tensor core ever waits
# while its pair has a tile. What share of the card's peak can the kernel reach? Why does dynamic
# scheduling not raise that, and what would?
#
# ### BEGIN RUBRIC
# - 1 point: some pair must do four tiles, so at most 256 / (4 × 74), about 86%.
# - 1 point: scheduling moves whole tiles, and the 34 tiles of the last wave cannot occupy 74 pairs.
#   Smaller pieces of work would: narrower tiles, or splitting the last tiles along K.
# ### END RUBRIC

# %% [markdown]
# ## What changed, and what still limits it
#
# The tensor core no longer waits for epilogues, and the work spreads over whichever SMs the kernel
# gets. What remains is the load on L2, the start, the last epilogue, and a last wave that leaves
# SMs idle. The capstone takes this kernel to the shapes and the epilogue of a real layer.
