# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 180}
# ---

# %% [markdown]
# # Project: a GEMM from nothing
#
# In module 4 the kit allocated the buffers, made the barriers and opened tensor memory. Now you do
# all of it, with TVM alone, and fuse an activation into the epilogue. Allow three hours. The last
# section tunes a kernel by machine.

# %%
from tvm.backend.cuda.lang.pipeline import MBarrier, PipelineState, TCGen05Bar, TMABar
from tvm.backend.cuda.lang.tile_scheduler import ClusterPersistentScheduler2D
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx
from tvm.tirx.layout import S, TCol, TileLayout, TLane

from autograder import check, todo

# %% [markdown]
# ## Specification
#
# This is the first half of a feed-forward layer, with the squared ReLU as its activation.
#
# ```python
# D = np.maximum(A @ B.T + bias, 0) ** 2  # all in float32, and rounded once
# ```
#
# | | |
# |---|---|
# | Builder | `feed_forward(M, N, K, sms)`, where `sms` is the number of SMs, and is even |
# | Arguments, in order | `A`, `B`, `bias` and the output `D`, all float16 |
# | Shapes | `(M, K)`, `(N, K)`, `(N,)` and `(M, N)` |
# | Sizes | `M` and `N` are multiples of 256, and `K` of 64 |
# | Timed at | 4,096 × 4,096, with `K` = 2,048 |
#
# ## What the kit did for you
#
# ![](figure:kernel_life)
#
# The lessons "One tensor-core tile" and "Clusters" show each step with no kit. These are the calls,
# in their order. Where `G` stands, write 1 for a single CTA and 2 for a pair.
#
# ```python
# pool = T.SMEMPool()
# tile = pool.alloc_tcgen05_mma_AB(shape, dtype)  # swizzled, for TMA and the tensor core
# slot = pool.alloc((1,), "uint32")  # for tensor memory's address
# barrier = TMABar(pool, slots)  # or TCGen05Bar, or MBarrier
# pool.commit()
# barrier.init(arrivals)
# T.ptx["fence.proxy.async.shared::cta"]()
# T.ptx["fence.mbarrier_init.release.cluster"]()  # for a pair, which then meets before it allocates
#
# # One whole warp:
# T.ptx["tcgen05.alloc.cta_group::G.sync.aligned.shared::cta.b32"](
#     slot.ptr_to([0]), T.uint32(columns)
# )
# T.ptx["tcgen05.relinquish_alloc_permit.cta_group::G.sync.aligned"]()
#
# # Everyone, after `T.cuda.cta_sync()`, or for a pair `T.cuda.cluster_sync()`:
# base: T.let = slot[0]
# layout = T.meta_var(TileLayout(S[(128, columns) : (1 @ TLane, 1 @ TCol)]))
# sums = T.decl_buffer((128, columns), "float32", scope="tmem", allocated_addr=base, layout=layout)
#
# # A warpgroup reads some columns, and each thread gets a row:
# values = T.wg_reg_tile(64, "float32")
# Tx.wg.copy_async(values[:, :], sums[:, 0:64])
# T.ptx["tcgen05.wait::ld.sync.aligned"]()
# row = values.local()
#
# # The warp that allocated, after everyone has met again:
# T.ptx["tcgen05.dealloc.cta_group::G.sync.aligned.b32"](base, T.uint32(columns))
# ```
#
# ## Design checklist
#
# 1. What is the tile, and how many FLOP does it do for each byte that it loads?
# 2. How do the ring, the staging buffers and the barriers share 227 KiB?
# 3. Which warp has which role? Which roles need a whole warpgroup?
# 4. For each barrier: who arrives, how many arrivals, who waits, and in which phase do they start?
# 5. Where does a thread's write meet an engine's read? Each such place needs its fence.
# 6. What does the tensor core do while a tile is written out?
# 7. A thread holds a row of the tile, so all threads want the same `bias`. When do they load it?
# 8. May a CTA end while a store, or its partner, still needs its shared memory?
#
# ## Milestones
#
# Start with one CTA for each tile and no overlap, and keep a copy of each version that passes. The
# rates are modelled on a B200.
#
# | Milestone | Points |
# |---|---|
# | Right, on the tensor core | 6 |
# | 500 TFLOP/s: loads overlap the MMAs | 3 |
# | 1,000 TFLOP/s: the tensor core rarely waits | 3 |
# | Within 5% of the reference's time | 8 |


# %% answer="project.gemm"
### BEGIN SOLUTION
def feed_forward(M, N, K, sms, stages=6, group=8):
    pairs = min(sms // 2, (M // 256) * (N // 256))

    @T.inline
    def meet():
        T.ptx["tcgen05.fence::before_thread_sync"]()
        T.cuda.cluster_sync()
        T.ptx["tcgen05.fence::after_thread_sync"]()

    @T.prim_func
    def kernel(
        A: T.Buffer((M, K), "float16"),
        B: T.Buffer((N, K), "float16"),
        bias: T.Buffer((N,), "float16"),
        D: T.Buffer((M, N), "float16"),
    ):
        T.device_entry()
        index = T.cta_id([2 * pairs])
        rank = T.cta_id_in_cluster([2])
        warpgroup = T.warpgroup_id([2])
        warp = T.warp_id_in_wg([4])
        thread = T.thread_id_in_wg([128])

        pool = T.SMEMPool()
        a_ring = pool.alloc_tcgen05_mma_AB((stages, 128, 64), "float16")
        b_ring = pool.alloc_tcgen05_mma_AB((stages, 128, 64), "float16")
        outbox = pool.alloc_tcgen05_mma_AB((2, 128, 64), "float16")
        offsets = pool.alloc((256,), "float32", align=16)
        filled = TMABar(pool, stages)
        emptied = TCGen05Bar(pool, stages)
        finished = TCGen05Bar(pool, 2)
        cleared = MBarrier(pool, 2)
        slot = pool.alloc((1,), "uint32")
        pool.commit()
        filled.init(1)
        emptied.init(1)
        finished.init(1)
        cleared.init(256)
        T.ptx["fence.proxy.async.shared::cta"]()
        T.ptx["fence.mbarrier_init.release.cluster"]()
        meet()
        if warpgroup == 1 and warp == 2:
            T.ptx["tcgen05.alloc.cta_group::2.sync.aligned.shared::cta.b32"](
                slot.ptr_to([0]), T.uint32(512)
            )
            T.ptx["tcgen05.relinquish_alloc_permit.cta_group::2.sync.aligned"]()
        meet()
        base: T.let = slot[0]
        lanes = T.meta_var(TileLayout(S[(128, 512) : (1 @ TLane, 1 @ TCol)]))
        sums = T.decl_buffer((128, 512), "float32", scope="tmem", allocated_addr=base, layout=lanes)

        order = ClusterPersistentScheduler2D("order", M // 256, N // 256, pairs, group)
        order.init(index // 2)
        top = T.meta_var(order.m_idx * 256 + rank * 128)
        left = T.meta_var(order.n_idx * 256)

        if warpgroup == 1 and warp == 0:
            if T.cuda.elect_sync():
                free = PipelineState(stages, phase=1)
                at_leader = T.meta_var(filled.remote_view(0).ptr_to([free.stage]))
                tma = T.meta_var({"dispatch": "tma_auto", "cta_group": 2, "mbar": at_leader})
                while order.valid():
                    mine: T.let = left + rank * 128
                    for k in range(0, K, 64):
                        emptied.wait(free.stage, free.phase)
                        if rank == 0:
                            filled.arrive(free.stage, 2 * 256 * 64 * 2)
                        Tx.copy_async(
                            a_ring[free.stage, :, :], A[top : top + 128, k : k + 64], **tma
                        )
                        Tx.copy_async(
                            b_ring[free.stage, :, :], B[mine : mine + 128, k : k + 64], **tma
                        )
                        free.advance()
                    order.next_tile()
        elif warpgroup == 1 and warp == 1 and rank == 0:
            if T.cuda.elect_sync():
                full = PipelineState(stages, phase=0)
                spare = PipelineState(2, phase=1)
                while order.valid():
                    cleared.wait(spare.stage, spare.phase)
                    for step in range(K // 64):
                        filled.wait(full.stage, full.phase)
                        T.ptx["tcgen05.fence::after_thread_sync"]()
                        Tx.gemm_async(
                            sums[:, spare.stage * 256 : spare.stage * 256 + 256],
                            a_ring[full.stage, :, :],
                            b_ring[full.stage, :, :],
                            accum=step > 0,
                            dispatch="tcgen05",
                            cta_group=2,
                        )
                        emptied.arrive(full.stage, cta_group=2, cta_mask=0b11)
                        full.advance()
                    finished.arrive(spare.stage, cta_group=2, cta_mask=0b11)
                    spare.advance()
                    order.next_tile()
        elif warpgroup == 0:
            ready = PipelineState(2, phase=0)
            exact = T.wg_reg_tile(64, "float32")
            rounded = T.wg_reg_tile(64, "float16")
            own = exact.local()
            while order.valid():
                for column in T.unroll(2):
                    offsets[column * 128 + thread] = T.float32(bias[left + column * 128 + thread])
                T.cuda.warpgroup_sync(1)
                finished.wait(ready.stage, ready.phase)
                T.ptx["tcgen05.fence::after_thread_sync"]()
                for piece in range(4):
                    start: T.let = ready.stage * 256 + piece * 64
                    Tx.wg.copy_async(exact[:, :], sums[:, start : start + 64])
                    T.ptx["tcgen05.wait::ld.sync.aligned"]()
                    for i in T.unroll(64):
                        positive: T.let = T.max(own[i] + offsets[piece * 64 + i], T.float32(0))
                        own[i] = positive * positive
                    Tx.wg.cast(rounded[:, :], exact[:, :])
                    if thread == 0:
                        T.ptx["cp.async.bulk.wait_group.read"](1)
                    T.cuda.warpgroup_sync(1)
                    Tx.wg.copy(outbox[piece % 2, :, :], rounded[:, :])
                    T.ptx["fence.proxy.async.shared::cta"]()
                    T.cuda.warpgroup_sync(1)
                    if thread == 0:
                        first: T.let = left + piece * 64
                        box = T.meta_var(D[top : top + 128, first : first + 64])
                        Tx.copy_async(box, outbox[piece % 2, :, :], dispatch="tma_auto")
                        T.ptx["cp.async.bulk.commit_group"]()
                T.ptx["tcgen05.fence::before_thread_sync"]()
                cleared.arrive(ready.stage, remote=0)
                ready.advance()
                order.next_tile()
            T.ptx["cp.async.bulk.wait_group"](0)

        meet()
        if warpgroup == 1 and warp == 2:
            T.ptx["tcgen05.dealloc.cta_group::2.sync.aligned.b32"](base, T.uint32(512))

    return kernel


### END SOLUTION
### BEGIN STARTER
# def feed_forward(M, N, K, sms):
#     todo("a whole kernel, of 60 lines at first and about 130 in the end")
### END STARTER


# %% test="project.gemm"
check("project.gemm", feed_forward)

# %% [markdown] why="project.gemm"
# This is rung 11 with its frame written out: pairs on 256 × 256 tiles, a ring of six stages, and
# two accumulators, so that the epilogue's arithmetic hides behind the next tile's MMAs. The tile's
# bias goes to shared memory while the epilogue would be waiting anyway, and every thread then reads
# the same word, which is a broadcast.

# %% [markdown]
# ## Let the machine try
#
# Some choices, such as the depth of a ring, are quicker tried than reasoned out. Make each a
# parameter of the builder, and give `tune` a list of values for it. It checks every combination at
# `small` sizes against an `oracle`, drops those that are wrong or do not fit, and ranks the rest.
# With a card it measures the best. Here it tunes a small kernel. Then try it on yours.

# %% tags=["explore"]
from autograder import tune


def doubling(n, threads, each):
    @T.prim_func
    def kernel(X: T.Buffer((n,), "float32"), Y: T.Buffer((n,), "float32")):
        T.device_entry()
        cta = T.cta_id([n // (threads * each)])
        thread = T.thread_id([threads])
        for i in T.vectorized(each):
            Y[(cta * threads + thread) * each + i] = 2 * X[(cta * threads + thread) * each + i]

    return kernel


tune(
    doubling,
    n=2**22,
    threads=[32, 256, 2048],
    each=[1, 4],
    small={"n": 2**13},
    oracle=lambda x, y: y.copy_(2 * x),
)

# %% [markdown] question="project.epilogue" points=2
# **Question.** With two accumulators, the activation costs almost nothing at `K` = 2,048. Why? For
# what kind of shape does it stop being free, and what would you change then?
#
# ### BEGIN RUBRIC
# - 1 point: the epilogue of one tile runs while the tensor core sums the next, so it is hidden for
#   as long as it is shorter than a tile's MMAs. Only the last tile's shows.
# - 1 point: a small `K`, since the MMAs shrink with it and the epilogue does not. Then give the
#   epilogue a second warpgroup or cheaper arithmetic, until writing `D` is what limits it.
# ### END RUBRIC

# %% [markdown]
# ## What changed, and what still limits it
#
# Nothing in this kernel belongs to the course, so it will compile wherever TVM does. It has one
# chain of hand-offs, from loads to MMAs to stores. Attention has a loop in that chain.
