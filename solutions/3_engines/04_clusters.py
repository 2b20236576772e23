# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 45}
# ---

# %% [markdown]
# # Clusters
#
# Until now a CTA has been alone with its shared memory, and could reach its neighbours only through
# global memory. Since Hopper, CTAs can be launched in **clusters** that write into each other's
# shared memory. You will add up a result across CTAs without touching global memory, and fetch a
# tile once for several CTAs. Allow 45 minutes.

# %%
import numpy as np
from tvm.backend.cuda.lang.pipeline import TMABar
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import check, simulate, todo
from autograder.views.barrier_stepper import barrier_stepper

# %% [markdown]
# ## Distributed shared memory
#
# A cluster is up to eight consecutive CTAs that are sure to run at the same time, on SMs that are
# wired together. `T.cta_id_in_cluster([size])` sets its size and returns this CTA's **rank** in it.
# `T.cuda.cluster_sync()` is a barrier for all of the cluster's threads.
#
# ![](figure:cluster)
#
# Every CTA runs the same code, so every buffer is at the same offset in each. An offset and a rank
# therefore name any byte of the cluster's shared memory. This copy goes from *my* `source` to the
# `destination` of CTA `r`, and counts its bytes on the barrier of CTA `r`:
#
# ```python
# Tx.copy_async(destination, source, dispatch="dsmem", remote_cta_id=r, mbar=received.ptr_to([0]))
# ```
#
# It is an engine's copy, so all that you know from TMA holds: one thread issues it, those who wrote
# the source fence first, and the receiver announces the bytes. `r` must be another CTA. Two rules
# are new:
#
# 1. **Do not start early.** The other CTA's barrier must be set up before your bytes reach it, so
#    the barrier after `init` must span the cluster.
# 2. **Do not leave early.** A CTA's shared memory goes when the CTA ends. It must stay while a copy
#    reads from it or writes to it, so end with a `cluster_sync()`.

# %%
fence_for_engines = T.ptx["fence.proxy.async.shared::cta"]
fence_barrier_init = T.ptx["fence.mbarrier_init.release.cluster"]


@T.inline
def publish_to_cluster():
    fence_barrier_init()
    fence_for_engines()
    T.cuda.cluster_sync()


@T.prim_func
def swap(X: T.Buffer((2, 32), "float32"), Y: T.Buffer((2, 32), "float32")):
    T.device_entry()
    cta = T.cta_id([2])
    rank = T.cta_id_in_cluster([2])
    thread = T.thread_id([32])
    pool = T.SMEMPool()
    received = TMABar(pool, 1)
    mine = pool.alloc((32,), "float32", align=16)
    theirs = pool.alloc((32,), "float32", align=16)
    pool.commit()
    received.init(1)
    publish_to_cluster()

    mine[thread] = X[cta, thread]
    fence_for_engines()
    T.cuda.cta_sync()
    if thread == 0:
        received.arrive(0, 32 * 4)  # for the bytes that are coming here
        Tx.copy_async(
            theirs[:], mine[:], dispatch="dsmem", remote_cta_id=1 - rank, mbar=received.ptr_to([0])
        )
    received.wait(0, 0)
    Y[cta, thread] = theirs[thread]
    T.cuda.cluster_sync()


# %% tags=["explore"]
x, y = np.arange(64, dtype="float32").reshape(2, 32), np.zeros((2, 32), "float32")
run = simulate(swap, x, y)
print("The rows changed places:", np.array_equal(y, x[::-1]))
barrier_stepper(run)

# %% [markdown]
# One CTA's bytes may land before the other has announced them. That is allowed: the count of
# bytes goes below zero for a while, and the phase cannot complete because its arrival is missing.
#
# ## Exercise: a sum across a cluster
#
# When a long sum is split over several CTAs, their partial results must meet. Compute
# `Y[g] = X[g].sum(axis=0)`, with one cluster for each group `g`. The CTA of rank `r` has put its
# 128 values in row `r` of its own `parts`. Get every row to rank 0, which adds them up. `size` is
# 2, 4 or 8, and there is any number of groups.
#
# **Predict** how many bytes rank 0 must expect, and which CTAs should wait on `received`.


# %% answer="engines.dsmem"
def cluster_sum(groups, size):
    @T.prim_func
    def kernel(X: T.Buffer((groups, size, 128), "float32"), Y: T.Buffer((groups, 128), "float32")):
        T.device_entry()
        cta = T.cta_id([groups * size])
        rank = T.cta_id_in_cluster([size])
        thread = T.thread_id([128])
        pool = T.SMEMPool()
        received = TMABar(pool, 1)
        parts = pool.alloc((size, 128), "float32", align=16)
        pool.commit()
        received.init(1)
        publish_to_cluster()
        parts[rank, thread] = X[cta // size, rank, thread]

        ### BEGIN SOLUTION
        fence_for_engines()
        T.cuda.cta_sync()
        if rank == 0:
            if thread == 0:
                received.arrive(0, (size - 1) * 128 * 4)
            received.wait(0, 0)
        elif thread == 0:
            bar = received.ptr_to([0])
            Tx.copy_async(
                parts[rank, :], parts[rank, :], dispatch="dsmem", remote_cta_id=0, mbar=bar
            )
        ### END SOLUTION

        if rank == 0:
            total: T.float32 = 0.0
            for part in T.unroll(size):
                total = total + parts[part, thread]
            Y[cta // size, thread] = total
        T.cuda.cluster_sync()

    return kernel


# %% test="engines.dsmem"
check("engines.dsmem", cluster_sum)

# %% [markdown] why="engines.dsmem"
# Source and destination are the same slice, in different CTAs. Rank 0 already has its own row, so
# it expects one fewer than `size`. Nothing ever arrives on the senders' barriers, so they must not
# wait there. They learn that their rows have been read at the final `cluster_sync`, which rank 0
# reaches only after its wait.

# %% tags=["explore", "spoiler"]
barrier_stepper("engines.dsmem")

# %% [markdown]
# ## Multicast
#
# Neighbouring CTAs often need the same tile. In a GEMM, all the CTAs along a row of the output read
# the same rows of `A`. L2 saves the trips to HBM, but it must still send the tile to each SM, and
# its bandwidth runs out too.
#
# ![](figure:multicast)
#
# Add `cta_mask=` to a TMA load, and the engine reads the box once and delivers it to every CTA
# whose bit is set: `0b0101` means ranks 0 and 2. In each of them the bytes land at the same offset,
# and are counted on *that CTA's* barrier. So a CTA announces what it will **receive**, no matter
# who asked for it.
#
# ## Exercise: multicast
#
# Multiply each of `count` tiles by the same 32 × 64 weights: `Y[i] = X[i] * W`. There is one CTA
# for each tile. `size` is 2, 4 or 8 and divides `count`.
#
# Bring `W` into every CTA's `Ws`, reading it only once per cluster. The usual way shares the work:
# each rank loads `32 // size` of the rows, for everybody. A slice's length must be a constant, so
# write that number in place or name it with `T.meta_var`.


# %% answer="engines.multicast"
def weigh_tiles(count, size):
    @T.prim_func
    def kernel(
        X: T.Buffer((count, 32, 64), "float32"),
        W: T.Buffer((32, 64), "float32"),
        Y: T.Buffer((count, 32, 64), "float32"),
    ):
        T.device_entry()
        cta = T.cta_id([count])
        rank = T.cta_id_in_cluster([size])
        thread = T.thread_id([128])
        pool = T.SMEMPool()
        loaded = TMABar(pool, 1)
        Ws = pool.alloc((32, 64), "float32", align=128)
        pool.commit()
        loaded.init(1)
        publish_to_cluster()

        ### BEGIN SOLUTION
        if thread == 0:
            loaded.arrive(0, 32 * 64 * 4)
            first = rank * (32 // size)
            Tx.copy_async(
                Ws[first : first + 32 // size, :],
                W[first : first + 32 // size, :],
                dispatch="tma_auto",
                mbar=loaded.ptr_to([0]),
                cta_mask=(1 << size) - 1,
            )
        loaded.wait(0, 0)
        ### END SOLUTION

        for step in T.unroll(16):
            row = 2 * step + thread // 64
            Y[cta, row, thread % 64] = X[cta, row, thread % 64] * Ws[row, thread % 64]
        T.cuda.cluster_sync()

    return kernel


# %% test="engines.multicast"
check("engines.multicast", weigh_tiles)

# %% [markdown] why="engines.multicast"
# Each CTA issues one slice and receives all of them, so it expects the whole tile. The mask
# includes the issuer itself. Rank 0 could load everything instead; slices spread the work over the
# engines of all the SMs.

# %% tags=["explore", "spoiler"]
barrier_stepper("engines.multicast")

# %% [markdown]
# ## What changed, and what still limits it
#
# A cluster of four reads `W` from L2 a quarter as often, and partial sums no longer make a round
# trip through global memory. The price is coupling. A cluster starts only when there is room for
# all of it, and moves at the pace of its slowest CTA. Fast GEMMs usually settle for two.
#
# You now have every part of a modern kernel: layouts, barriers, the copy engine, the tensor core
# and clusters. The next module puts them together, after a look inside the MMA instruction.

# %% [markdown] question="engines.clusters" points=2
# **Question.** You turn `weigh_tiles` into a loop that multicasts a new `W` into the same `Ws` on
# every round. In a single CTA, the producer would wait on its own `consumed` barrier first. Why is
# that no longer enough? Say who must arrive on which barriers, and with what count.
#
# ### BEGIN RUBRIC
# - 1 point: a multicast writes into every CTA's `Ws`, so a fast CTA would overwrite rows that a
#   slower one is still reading.
# - 1 point: each CTA's consumers arrive on the `consumed` barrier of every CTA that issues a load,
#   so its count is `size` times that of a single CTA. A `cluster_sync` on each round also earns the
#   point, if the answer notes that it stops the loads from running ahead.
# ### END RUBRIC
