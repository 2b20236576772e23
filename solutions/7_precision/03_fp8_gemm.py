# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 45}
# ---

# %% [markdown]
# # An FP8 GEMM
#
# Module 4 ended with pairs of CTAs that keep the tensor core busy. In 45 minutes you will give that
# design 8-bit operands with a scale for each row, and nearly double its speed. Very little changes,
# and this lesson is about why.

# %%
from functools import partial

from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import check, todo
from autograder.kit.gemm import grouped_tiles, read_sums, span
from autograder.kit.precision import BF16, E4M3, NarrowWorkspace, run_pair, send
from autograder.views.timeline import timeline

# %% [markdown]
# ## The tensor core counts bytes
#
# One `tcgen05.mma` takes 32 bytes from each row of its operands, and it takes the same time
# whatever they hold. That is 16 of K in fp16, 32 in FP8 and 64 in FP4.
#
# ![](figure:bytes_of_k)
#
# So a **K block**, the part of each operand that one stage holds, is still 128 bytes wide. (It has
# nothing to do with the blocks that share a scale.) It has the same swizzle, and still feeds four
# MMAs. A stage is as large as before and lasts as long. It just covers twice as much of K. The sums
# are still fp32. `Tx.gemm_async` picks the instruction, `kind::f8f6f4`, from the buffers' type.
#
# Row `i` of `A` has the scale `SA[i]`, and row `j` of `B` has `SB[j]`. Neither changes along K, so
# both come out of the sum, and the main loop never sees them:
#
#     D[i, j] = SA[i] * SB[j] * sum(A[i, k] * B[j, k] for k in range(K))
#
# **Predict.** Rung 11 takes about 0.09 ms at 4096³. Which parts of that time halve in FP8, and
# which stay as they are?
#
# ## What is given
#
# The loops and barriers are rung 11's, and are in the kit: run `run_pair??` to read them. A pair
# works on tile `(m, n)` of 256 × 256, and calls three functions of yours.
#
# - `load(m, n, k, stage)` runs on one thread of each CTA, once the stage is free. It announces and
#   starts the loads of K block `k`.
# - `multiply(k, stage, slot)` runs on one thread of the leader, once the stage is loaded. It issues
#   the MMAs into accumulator `slot`. The kit commits them.
# - `finish(m, n, slot)` runs on each writer warpgroup, once the tile is summed. It writes the tile,
#   and arrives on the leader's `drained`.
#
# `partial(f, cta, A, B)` fills in the first arguments of `f`. `NarrowWorkspace` is module 4's
# `Workspace` with K blocks of 128 × 128 bytes. `cta.by_tma(stage)` gives the keywords that count a
# load on the leader's `loaded`. Here is the loader's function, as the worked example.


# %%
@T.inline
def load_block(cta, A, B, m, n, k, stage):
    if cta.rank == 0:
        cta.loaded.arrive(stage, 2 * (128 + 128) * 128)
    how = T.meta_var(cta.by_tma(stage))
    Tx.copy_async(cta.A[stage, :, :], A[span(2 * m + cta.rank, 128), span(k, 128)], **how)
    Tx.copy_async(cta.B[stage, :, :], B[span(2 * n + cta.rank, 128), span(k, 128)], **how)


# %% [markdown]
# ## Exercise: multiply, and scale the sums
#
# M and N are multiples of 256, and K of 128. There are two blanks.
#
# 1. `multiply_block` is one `Tx.gemm_async` for the pair, into columns `span(slot, 256)` of
#    `cta.sums`.
# 2. `finish_tile` writes this CTA's 128 rows, which start at `top`, 64 columns at a time. There are
#    two writer warpgroups, and each takes half of the 256 columns. `read_sums(cta, exact, column)`
#    gives thread `cta.thread` its row, as `mine`. Scale it in fp32. Then `send(cta, box, exact)`
#    rounds it to bf16 and stores it to a box of `D`, such as
#    `D[top : top + 128, left : left + 64]`. When it has read all its sums, every thread calls
#    `cta.drained.arrive(slot, remote=0)`.
#
# A thread needs one entry of `SA`, and all threads need the same entries of `SB`. Load those four
# at a time, with `T.vectorized(4)`.


# %% answer="precision.fp8_gemm"
@T.inline
def multiply_block(cta, k, stage, slot):
    ### BEGIN SOLUTION
    a, b = T.meta_var((cta.A[stage, :, :], cta.B[stage, :, :]))
    Tx.gemm_async(cta.sums[:, span(slot, 256)], a, b, accum=k > 0, dispatch="tcgen05", cta_group=2)
    ### END SOLUTION


@T.inline
def finish_tile(cta, SA, SB, D, m, n, slot):
    top: T.let = 256 * m + 128 * cta.rank
    exact = T.wg_reg_tile(64, "float32")
    mine = exact.local()
    ### BEGIN SOLUTION
    row_scale: T.let = SA[top + cta.thread]
    column_scales = T.alloc_local((64,), "float32")
    for piece in range(2):
        column: T.let = 128 * cta.warpgroup + 64 * piece
        left: T.let = 256 * n + column
        for quad in T.unroll(16):
            for j in T.vectorized(4):
                column_scales[4 * quad + j] = SB[left + 4 * quad + j]
        read_sums(cta, exact, 256 * slot + column)
        for j in T.unroll(64):
            mine[j] = mine[j] * row_scale * column_scales[j]
        send(cta, D[top : top + 128, left : left + 64], exact)
    cta.drained.arrive(slot, remote=0)
    ### END SOLUTION


def fp8_gemm(M, N, K, sms):
    @T.prim_func
    def kernel(
        A: T.Buffer((M, K), E4M3),
        B: T.Buffer((N, K), E4M3),
        SA: T.Buffer((M,), "float32"),
        SB: T.Buffer((N,), "float32"),
        D: T.Buffer((M, N), BF16),
    ):
        T.device_entry()
        me = T.cta_id([sms // 2 * 2])
        cta = NarrowWorkspace(K // 128, E4M3, writers=2, cluster=2, stages=6, accumulators=2)
        run_pair(
            cta,
            grouped_tiles(M // 256, N // 256, me // 2, sms // 2),
            partial(load_block, cta, A, B),
            partial(multiply_block, cta),
            partial(finish_tile, cta, SA, SB, D),
        )

    return kernel


# %% test="precision.fp8_gemm"
check("precision.fp8_gemm", fp8_gemm)

# %% [markdown] why="precision.fp8_gemm"
# The MMA's line is rung 11's, unchanged. The scales are applied before the one rounding to bf16.
# Every lane asks for the same address in `SB`, so each load is one broadcast, and asking before
# `read_sums` lets the two waits overlap.

# %% tags=["explore"]
timeline("precision.fp8_gemm")

# %% [markdown] question="precision.what_halves" points=2
# **Question.** At 4096³, compare this kernel with rung 11: the bytes loaded for each cycle of MMAs,
# the cycles of MMAs for each tile, and the bytes stored for each tile. Which role comes nearer to
# being the limit as the operands get narrower? An MMA of this size takes 128 cycles.
#
# ### BEGIN RUBRIC
# - 1 point: a CTA loads 32 KiB for four MMAs in both, which is 64 bytes a cycle. A tile has 32
#   blocks in place of 64, so 16,384 cycles in place of 32,768. A CTA stores 64 KiB of it in both.
# - 1 point: the writer. It has the same work and half the time to hide it in, while the loader's
#   rate is unchanged. The launch, the first loads and the last tile's stores also stay as they
#   were.
# ### END RUBRIC

# %% [markdown]
# ## What changed, and what still limits it
#
# Each tile's main loop takes half as long. The start and the last epilogue do not, so the whole
# gain is a little under two. This worked because a scale per row can wait until the end. The first
# lesson showed that 4-bit values need a scale for every few elements of K, and those cannot wait.
# The next lesson hands them to the tensor core.
