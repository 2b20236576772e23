# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 45}
# ---

# %% [markdown]
# # A first GEMM
#
# This module builds one kernel thirteen times. It multiplies matrices, `D = A @ B.T`, and each
# version adds one idea to the last, like the rungs of a ladder. The top rungs have the design of
# the vendor's library. This lesson takes 45 minutes and climbs three: one tile, a loop over K, and
# a grid of tiles.
#
# `A` is M × K and `B` is N × K, so the dimension that is summed over is contiguous in both. All
# three matrices are fp16, and the sums are kept in fp32. Kernels are compiled for a B200, run in
# the simulator, and timed by a model of that card. If you are stuck, the buttons under each
# check open three hints and the solution.

# %%
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import check, todo
from autograder.kit.gemm import HALF, Workspace, span, write_sums
from autograder.views.ladder import ladder, rung_timeline

# %% [markdown]
# ## Tiles, blocks and the path of the data
#
# ![](figure:tiles_and_blocks)
#
# We cut `D` into **tiles** of 128 × 128, and K into **blocks** of 64. Tile `(m, n)` is a sum over
# the blocks:
#
#     D[span(m, 128), span(n, 128)] = sum over k of
#         A[span(m, 128), span(k, 64)] @ B[span(n, 128), span(k, 64)].T
#
# `span(i, size)` is the slice `i * size : i * size + size`. A block is 64 wide because 64 halves
# are 128 bytes, the widest row that a swizzle covers.
#
# The tensor core reads its operands from shared memory and keeps its sums in **tensor memory**
# (TMEM), so every number takes this path:
#
# ![](figure:rung_tile)
#
# You set up each of these by hand in module 3. From here on, `cta = Workspace(K)` does it, and
# gives you these parts. (Run `Workspace??` in a cell to read its source.)
#
# | | |
# |---|---|
# | `cta.A`, `cta.B` | swizzled shared buffers, indexed `[stage, row, column]`; one stage so far |
# | `cta.sums` | tensor memory: 128 rows × 512 columns of fp32 |
# | `cta.consumed` | an mbarrier per stage, for "the MMAs that read this stage have finished" |
# | `cta.blocks` | the number of K blocks |
# | `cta.thread` | this thread's index in its warpgroup, 0 to 127 |
# | `cta.open()`, `cta.close()` | allocate and free tensor memory; initialise barriers first |
# | `cta.sync()` | a barrier for the whole CTA, with the fences that tensor memory needs |
#
# `write_sums(cta, D, m, n)` is the **epilogue**, the end of the path: each thread reads its row of
# `cta.sums`, rounds it to fp16 and stores it. It begins with the `tcgen05` fence that module 3 put
# after the wait for an MMA, so you need not write that one.
#
# ## Rung 1: one tile
#
# Start with M = N = 128 and K = 64: one CTA, one tile, one block. You need these calls.
#
# ```python
# Tx.cta.copy(target, source)  # all threads share a copy from slice to slice
# T.ptx["fence.proxy.async.shared::cta"]()  # show my shared writes to the engines
# Tx.gemm_async(sums, a, b, accum=False, dispatch="tcgen05")  # one thread: a @ b.T
# cta.consumed.arrive(0)  # that thread: arrive on slot 0 once my MMAs have finished
# cta.consumed.wait(0, 0)  # any thread: wait for slot 0 to complete phase 0
# ```
#
# The tensor core is a separate engine. It sees what threads wrote only after each writer has
# fenced and all have met at a barrier. And `gemm_async` returns at once: only the mbarrier says
# when the sums exist.
#
# Write `copy_block`, which brings block `k` of tile `(m, n)` into stage 0 and leaves it ready for
# the tensor core. Use `m`, `n` and `k` although they are zero for now: the next two rungs call this
# function. Then, in the kernel, multiply into `cta.sums[:, :128]` and wait for the result.


# %% answer="gemm.tile"
@T.inline
def copy_block(cta, A, B, m, n, k):
    ### BEGIN SOLUTION
    Tx.cta.copy(cta.A[0, :, :], A[span(m, 128), span(k, 64)])
    Tx.cta.copy(cta.B[0, :, :], B[span(n, 128), span(k, 64)])
    T.ptx["fence.proxy.async.shared::cta"]()
    cta.sync()
    ### END SOLUTION


def gemm_tile(M, N, K):
    @T.prim_func
    def kernel(A: T.Buffer((M, K), HALF), B: T.Buffer((N, K), HALF), D: T.Buffer((M, N), HALF)):
        T.device_entry()
        T.cta_id([1])
        cta = Workspace(K, staging=None)
        cta.consumed.init(1)  # one arrival completes a phase
        cta.open()
        copy_block(cta, A, B, 0, 0, 0)
        ### BEGIN SOLUTION
        if cta.thread == 0:
            Tx.gemm_async(
                cta.sums[:, :128], cta.A[0, :, :], cta.B[0, :, :], accum=False, dispatch="tcgen05"
            )
            cta.consumed.arrive(0)
        cta.consumed.wait(0, 0)
        ### END SOLUTION
        write_sums(cta, D, 0, 0)
        cta.close()

    return kernel


# %% test="gemm.tile"
check("gemm.tile", gemm_tile)

# %% [markdown] why="gemm.tile"
# The fence comes before the barrier because each thread can only fence its own writes; the barrier
# then tells thread 0 that everyone has. One thread issues the MMA, since a second would compute it
# again. All 128 wait, since all of them read the sums. `accum=False` matters even here: freshly
# allocated tensor memory holds whatever the last kernel left in it.

# %% [markdown]
# A **timeline** shows what the first CTA did, with a row for each group of warps and each engine.
# The cell below draws yours once the check has passed, and the reference's until then. Find the
# MMA. It is a sliver: nearly all the time goes into getting data to it and away from it.

# %% tags=["explore"]
rung_timeline("gemm.tile")

# %% [markdown]
# ## Rung 2: the K loop
#
# ![](figure:rung_k_loop)
#
# A longer K spreads the set-up and the epilogue over many blocks. The sums stay in tensor memory
# throughout: with `accum` true, an MMA adds to what is there. `accum` may be an expression that is
# only known at run time.
#
# The barrier is now used once per block. Each use completes one **phase**, and `wait(slot, parity)`
# names a phase only by its parity: 0 for the first, 1 for the second, 0 again for the third. A wait
# with the previous phase's parity returns at once.
#
# **Predict.** The tensor core needs 256 cycles for a block, and a load from global memory takes
# longer than that to arrive. With 64 blocks, will the tensor core be busy for more or less than
# half of the timeline?
#
# Write `sum_blocks`, for any K that is a multiple of 64. When it returns, `cta.sums[:, :128]` holds
# the finished tile. Call your `copy_block`. TIRx binds that name when this cell runs, so if you
# change an earlier function, run the cells below it again.


# %% answer="gemm.k_loop"
@T.inline
def sum_blocks(cta, A, B, m, n):
    ### BEGIN SOLUTION
    for k in range(cta.blocks):
        copy_block(cta, A, B, m, n, k)
        if cta.thread == 0:
            Tx.gemm_async(
                cta.sums[:, :128], cta.A[0, :, :], cta.B[0, :, :], accum=k > 0, dispatch="tcgen05"
            )
            cta.consumed.arrive(0)
        cta.consumed.wait(0, k % 2)
        T.ptx["fence.proxy.async"]()
    ### END SOLUTION


def gemm_k_loop(M, N, K):
    @T.prim_func
    def kernel(A: T.Buffer((M, K), HALF), B: T.Buffer((N, K), HALF), D: T.Buffer((M, N), HALF)):
        T.device_entry()
        T.cta_id([1])
        cta = Workspace(K, staging=None)
        cta.consumed.init(1)
        cta.open()
        sum_blocks(cta, A, B, 0, 0)
        write_sums(cta, D, 0, 0)
        cta.close()

    return kernel


# %% test="gemm.k_loop"
check("gemm.k_loop", gemm_k_loop)

# %% [markdown] why="gemm.k_loop"
# The first MMA overwrites and the rest add, which saves clearing the accumulator. The wait has two
# jobs. Inside the loop, it stops the next copy from overwriting operands that the tensor core is
# still reading. After the last block, it says that the sums are complete. Block `k` completes the
# barrier's phase `k`, so its parity is `k % 2`. The fence after the wait orders the tensor core's
# reads before the threads' next stores. The check does not ask for it, but the TIRx makers' own
# race checker does.

# %% tags=["explore"]
rung_timeline("gemm.k_loop")

# %% [markdown]
# ## Rung 3: a grid of tiles
#
# That timeline is one SM's. The other 147 did nothing. Tiles of `D` do not depend on one another,
# so each can go to a CTA of its own. `x, y = T.cta_id([X, Y])` launches X × Y CTAs and tells this
# one which it is.
#
# ![](figure:rung_grid)
#
# **Predict.** At 4096³ there are 32 × 32 tiles. Our CTA takes all of an SM's tensor memory, so an
# SM runs one at a time, and the grid runs in **waves** of 148. How many waves is that? Multiply by
# rung 2's time, which was for one such tile.
#
# Write the kernel's body, for any M and N that are multiples of 128. Call your `sum_blocks`.


# %% answer="gemm.grid"
def gemm_grid(M, N, K):
    @T.prim_func
    def kernel(A: T.Buffer((M, K), HALF), B: T.Buffer((N, K), HALF), D: T.Buffer((M, N), HALF)):
        T.device_entry()
        ### BEGIN SOLUTION
        m, n = T.cta_id([M // 128, N // 128])
        cta = Workspace(K, staging=None)
        cta.consumed.init(1)
        cta.open()
        sum_blocks(cta, A, B, m, n)
        write_sums(cta, D, m, n)
        cta.close()
        ### END SOLUTION

    return kernel


# %% test="gemm.grid"
check("gemm.grid", gemm_grid)

# %% [markdown] why="gemm.grid"
# `m` picks rows of `A` and of `D`. `n` picks rows of `B`, which are columns of `D`. CTAs share
# nothing that they write, so they need no synchronisation with each other. 1,024 tiles make seven
# waves, the last of them 136 CTAs strong.

# %% tags=["explore"]
rung_timeline("gemm.grid")

# %% [markdown]
# The **ladder chart** sets each rung that you have passed beside its reference. It plots TFLOP/s,
# so that rungs timed at different shapes can be compared.

# %% tags=["explore"]
ladder("gemm.grid")

# %% [markdown] question="gemm.first_gemm" points=2
# **Question.** A colleague's K loop calls `cta.consumed.wait(0, 0)` for every block. It is right at
# K = 64. On a real card, block 1's wait can go wrong in two ways, depending on whether the thread
# or the tensor core gets there first. Describe both.
#
# ### BEGIN RUBRIC
# - 1 point: if the thread is first, the wait returns at once, because phase 0 is complete. The next
#   copy (or the epilogue) then runs while the MMA is still at work, so the sums can be wrong.
# - 1 point: if the tensor core is first, phase 1 is complete too, and parity 0 now means phase 2.
#   That needs block 2's MMA, which is not issued until this thread goes on, so the kernel hangs.
# ### END RUBRIC

# %% [markdown]
# ## What changed, and what still limits it
#
# You have a complete GEMM that uses every SM. Within an SM, though, things happen one after the
# other: threads fetch a block into registers, store it to shared memory, meet, and then watch the
# tensor core. The next lesson hands the copying to the TMA engine, and then runs it ahead.
