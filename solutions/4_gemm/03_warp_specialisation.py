# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 50}
# ---

# %% [markdown]
# # Warp specialisation
#
# One thread has been driving two engines and the epilogue in turn. In this lesson, about 50
# minutes, you split that program into three that run side by side (rung 7), and then give them a
# ring deep enough to use their freedom (rung 8). Every later kernel in the course has this shape.

# %%
from tvm.backend.cuda.lang.pipeline import PipelineState
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import check, todo
from autograder.kit.gemm import HALF, Workspace, grouped_tiles, read_sums, span
from autograder.views.ladder import compare, ladder, rung_timeline

# %% tags=["explore"]
rung_timeline("gemm.persistent")

# %% [markdown]
# ## Three roles and four barriers
#
# Find a boundary between two tiles above: TMA loads nothing while the threads write `D`. Warps are
# scheduled independently, so different warps can run different loops, and one that waits holds up
# nobody else. Such a loop is a **role**.
#
# ![](figure:rung_roles)
#
# Each buffer between two roles has a barrier in each direction: one says "full", one says "free".
#
# | Barrier | Says | Who arrives | Who waits |
# |---|---|---|---|
# | `cta.loaded[stage]` | the block is in | the loader, and TMA's bytes | issuer |
# | `cta.consumed[stage]` | the stage is free | the tensor core | loader |
# | `cta.summed[0]` | the tile is complete | the tensor core | writer |
# | `cta.drained[0]` | the accumulator is free | each of the writer's 128 threads | issuer |
#
# Buffers start free, yet nobody has arrived to say so. A fresh barrier behaves as if a phase of
# parity 1 had just completed. So a role that waits for "free" starts its cursor at phase 1 and
# passes straight through its first lap, and a role that waits for "full" starts at phase 0. The
# accumulator is a ring of one stage, whose cursor is `PipelineState(1, phase=...)`.
#
# Here are the pieces from the last lesson. One thing has changed: `cta.sync()` would wait for the
# other roles, which never come, so the store uses `T.cuda.warpgroup_sync`, a barrier for its own
# warpgroup alone. `T.meta_var` gives a name to a Python value, such as a slice or a dictionary of
# arguments, and generates no code.


# %%
@T.inline
def load_block(cta, A, B, m, n, k, stage):
    """One thread starts loading a block, and arrives on `cta.loaded[stage]`."""
    how = T.meta_var({"dispatch": "tma_auto", "mbar": cta.loaded.ptr_to([stage])})
    cta.loaded.arrive(stage, (128 + 128) * 64 * 2)
    Tx.copy_async(cta.A[stage, :, :], A[span(m, 128), span(k, 64)], **how)
    Tx.copy_async(cta.B[stage, :, :], B[span(n, 128), span(k, 64)], **how)


@T.inline
def start_mma(cta, stage, accumulate):
    """One thread starts multiplying a stage. The tensor core arrives on `cta.consumed[stage]`."""
    T.ptx["tcgen05.fence::after_thread_sync"]()
    a, b = T.meta_var((cta.A[stage, :, :], cta.B[stage, :, :]))
    Tx.gemm_async(cta.sums[:, :128], a, b, accum=accumulate, dispatch="tcgen05")
    cta.consumed.arrive(stage)


@T.inline
def store_tile(cta, D, values, m, n):
    """A warpgroup writes a register tile to tile (m, n) of D, and waits for the store."""
    Tx.wg.copy(cta.staging[0, :, :], values[:, :])
    T.ptx["fence.proxy.async.shared::cta"]()
    T.cuda.warpgroup_sync(1)  # hardware barrier 1; number 0 is the whole CTA's
    if cta.thread == 0:
        Tx.copy_async(D[span(m, 128), span(n, 128)], cta.staging[0, :, :], dispatch="tma_auto")
        T.ptx["cp.async.bulk.commit_group"]()
        T.ptx["cp.async.bulk.wait_group"](0)
    T.cuda.warpgroup_sync(1)  # the staging buffer is free again


# %% [markdown]
# The builder below launches two warpgroups. The first is the writer, because reading all 128 rows
# of tensor memory takes four warps. In the second, `T.cuda.elect_sync()` picks one thread of warp 0
# to issue MMAs and one of warp 1 to load. `grouped_tiles` is TVM's version of your `tile_at`. Each
# role walks the same tiles at its own pace:
#
# ```python
# while tiles.valid():
#     ...  # work on tile (tiles.m_idx, tiles.n_idx)
#     tiles.next_tile()
# ```


# %%
def with_roles(M, N, K, sms, stages, loader, issuer, writer):
    @T.prim_func
    def kernel(A: T.Buffer((M, K), HALF), B: T.Buffer((N, K), HALF), D: T.Buffer((M, N), HALF)):
        T.device_entry()
        first = T.cta_id([sms])
        cta = Workspace(K, warpgroups=2, stages=stages)
        cta.loaded.init(1)
        cta.consumed.init(1)
        cta.summed.init(1)
        cta.drained.init(128)
        cta.open()
        tiles = grouped_tiles(M // 128, N // 128, first, sms)
        if cta.warpgroup == 0:
            writer(cta, D, tiles)
        elif cta.warp == 0:
            if T.cuda.elect_sync():
                issuer(cta, tiles)
        elif cta.warp == 1:
            if T.cuda.elect_sync():
                loader(cta, A, B, tiles)
        cta.close()

    return kernel


# %% [markdown]
# ## Rung 7: write the roles
#
# **Predict.** The ring still has two stages, so at most two loads are in flight, as in rung 6. Will
# the roles bring a large gain or a small one?
#
# Write the three roles, following the table.
#
# - The **loader** refills each stage as soon as it is free, and runs on into the next tile.
# - The **issuer** never waits for an MMA. After a tile's last one, `cta.summed.arrive(0)` makes the
#   tensor core arrive when all of them have finished.
# - The **writer** calls `read_sums(cta, values, 0)` and `store_tile`. Let it free the accumulator,
#   with `cta.drained.arrive(0)`, at the earliest moment that is safe.


# %% answer="gemm.specialise"
@T.inline
def loader(cta, A, B, tiles):
    ### BEGIN SOLUTION
    feed = PipelineState(cta.stages, phase=1)
    while tiles.valid():
        for k in range(cta.blocks):
            cta.consumed.wait(feed.stage, feed.phase)
            load_block(cta, A, B, tiles.m_idx, tiles.n_idx, k, feed.stage)
            feed.advance()
        tiles.next_tile()
    ### END SOLUTION


@T.inline
def issuer(cta, tiles):
    ### BEGIN SOLUTION
    ring = PipelineState(cta.stages, phase=0)
    free = PipelineState(1, phase=1)
    while tiles.valid():
        cta.drained.wait(0, free.phase)
        free.advance()
        for k in range(cta.blocks):
            cta.loaded.wait(ring.stage, ring.phase)
            start_mma(cta, ring.stage, k > 0)
            ring.advance()
        cta.summed.arrive(0)
        tiles.next_tile()
    ### END SOLUTION


@T.inline
def writer(cta, D, tiles):
    values = T.wg_reg_tile(128, HALF)
    ### BEGIN SOLUTION
    full = PipelineState(1, phase=0)
    while tiles.valid():
        cta.summed.wait(0, full.phase)
        full.advance()
        read_sums(cta, values, 0)
        cta.drained.arrive(0)
        store_tile(cta, D, values, tiles.m_idx, tiles.n_idx)
        tiles.next_tile()
    ### END SOLUTION


def gemm_specialise(M, N, K, sms):
    return with_roles(M, N, K, sms, 2, loader, issuer, writer)


# %% test="gemm.specialise"
check("gemm.specialise", gemm_specialise)

# %% [markdown] why="gemm.specialise"
# All three roles have one pattern: wait for the buffer, use it, tell the other side, advance. The
# two that fill a buffer start at phase 1, and the two waits for a full one start at phase 0. There
# is no prologue, since the loader's first lap is one. The writer frees the accumulator once the
# sums are in registers, so the store overlaps the next tile's MMAs.

# %% tags=["explore"]
rung_timeline("gemm.specialise")

# %% tags=["explore"]
ladder("gemm.specialise")

# %% [markdown]
# ## Rung 8: a deeper ring
#
# The gain is small, and the timeline shows why: the issuer spends its time waiting on `loaded`.
# Roles remove the order between the jobs, but not the latency of a load. Follow one stage round: it
# is requested, arrives, is multiplied, and is requested again. That lap takes a load's latency plus
# an MMA, and the tensor core gets one block per stage per lap. This is Little's law again:
#
#     stages needed = time of a lap / time of one block's MMA
#
# ![](figure:rung_deep_ring)
#
# **Predict.** Zoom in on rung 7's timeline, and read off both times. How many stages would keep the
# tensor core busy, if latency were the only limit?
#
# Stages cost shared memory, and a CTA can have 227 KiB at most. Say that 192 KiB are yours, and the
# rest is kept for whatever gets fused into the kernel later. The workspace holds:
#
# - for each stage, a 128 × 64 block of `A`, one of `B`, and two mbarriers of 8 bytes;
# - one 128 × 128 staging buffer for `D`;
# - two more mbarriers, and 4 bytes for the address of the tensor memory.
#
# Write `deepest_ring`: the most stages that fit in `budget` bytes. It is plain Python. If your
# roles use `cta.stages` throughout, they need no change.


# %% answer="gemm.deep_ring"
def deepest_ring(budget):
    ### BEGIN SOLUTION
    per_stage = 2 * 128 * 64 * 2 + 2 * 8
    fixed = 128 * 128 * 2 + 2 * 8 + 4
    return (budget - fixed) // per_stage
    ### END SOLUTION


def gemm_deep_ring(M, N, K, sms, budget=192 * 1024):
    return with_roles(M, N, K, sms, deepest_ring(budget), loader, issuer, writer)


# %% test="gemm.deep_ring"
check("gemm.deep_ring", gemm_deep_ring)

# %% [markdown] why="gemm.deep_ring"
# A stage is 32 KiB and so is the staging buffer, so five stages would fill 192 KiB exactly, and the
# barriers' hundred bytes would not fit. The answer is four. Real kernels meet the same edge, which
# is why they often stage the epilogue in narrower pieces: that can buy a whole stage.

# %% tags=["explore"]
rung_timeline("gemm.deep_ring")

# %% tags=["explore"]
ladder("gemm.deep_ring")

# %% [markdown]
# Would the rest of the shared memory help? Compare the time with the traffic from L2.

# %% tags=["explore"]
compare(
    {
        f"{kib} KiB": lambda kib=kib: gemm_deep_ring(4096, 4096, 4096, 148, kib * 1024)
        for kib in (130, 192, 227)
    }
)

# %% [markdown] question="gemm.warp_specialisation" points=2
# **Question.** Suppose the ring could be as deep as you like. A block's MMA takes 256 cycles at
# 1.7 GHz. Work out how many bytes per second 148 SMs would need from L2 to keep their tensor cores
# busy. L2 delivers about 20 TB/s at best. What has to change, and why does that help?
#
# ### BEGIN RUBRIC
# - 1 point: 32 KiB per 256 cycles is 128 bytes per cycle per SM, which is about 32 TB/s in all.
#   That is more than L2 can deliver, and depth hides latency but adds no bandwidth.
# - 1 point: the tile must grow (or SMs must share their loads). Work grows with the tile's area and
#   bytes with its edges, so a 256 × 256 tile needs half the bytes per FLOP.
# ### END RUBRIC

# %% [markdown]
# ## What changed, and what still limits it
#
# Loads, MMAs and stores now overlap, and depth hides the latency of the loads. What is left is
# their volume: a 128 × 128 tile does only 64 FLOP for each byte that it loads. The next lesson
# makes the tile larger than one SM.
