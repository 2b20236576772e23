# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 100}
# ---

# %% [markdown]
# # NVFP4
#
# Four bits a value doubles the tensor core's rate once more. Here you will quantise to NVFP4,
# multiply one tile in it, and then build the whole pipelined GEMM on pairs of CTAs, which comes
# within a few percent of a tuned library's in the time model. Allow 100 minutes.

# %%
from functools import partial

import ml_dtypes
import numpy as np
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import check, todo
from autograder.kit.gemm import grouped_tiles, read_sums, span
from autograder.kit.precision import (
    BF16,
    BYTE,
    NarrowWorkspace,
    descriptor,
    one_tile,
    operands,
    run_pair,
    send,
)
from autograder.views.scale_explorer import scale_explorer
from autograder.views.timeline import timeline

# %% [markdown]
# ## Two levels of scale
#
# e2m1 has only seven magnitudes besides zero, and a scale that is a power of two can leave the top
# two unused. So NVFP4 gives each block of 16 a scale in **e4m3**, which can put the block's largest
# value close to 6. But e4m3 has far less range than e8m0. A second scale, one float32 for the whole
# tensor, brings the block scales into that range.
#
# ![](figure:nvfp4_levels)
#
# 1. The **tensor scale** makes the largest magnitude of all a code of 6 under a block scale of 448.
# 2. A **block scale** is the block's largest magnitude, over 6 and the tensor scale, rounded to the
#    nearest e4m3 value. It may round down, and then that value saturates a little.
# 3. A **code** is the value over both scales, rounded to e2m1. Use the block scale as it is stored.
#    Where that is zero, the codes are zero.
# 4. Two codes go in a byte, with the first in the low half.
#
# These two functions do the roundings that you wrote in the first lesson.


# %%
def round_to_e4m3(x):
    return np.clip(x, -448, 448).astype(ml_dtypes.float8_e4m3fn).astype(float)


def e2m1_codes(x):
    codes = np.clip(x, -6, 6).astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
    return np.where(codes == 0b1000, 0, codes)  # minus zero is zero


e2m1_codes(np.array([0.4, 1.0, -1.0, 7.0]))

# %% [markdown]
# ## Exercise: quantise to NVFP4
#
# `x` has `K` columns, a multiple of 16, and is not all zeros. Return the tensor scale, the block
# scales as numbers in the shape `(rows, K // 16)`, and the bytes in the shape `(rows, K // 2)`.


# %% answer="precision.two_levels"
def to_nvfp4(x):
    blocks = x.reshape(len(x), -1, 16)
    ### BEGIN SOLUTION
    tensor_scale = np.abs(x).max() / (6 * 448)
    scales = round_to_e4m3(np.abs(blocks).max(axis=2) / (6 * tensor_scale))
    divisors = np.where(scales > 0, scales * tensor_scale, np.inf)
    codes = e2m1_codes(blocks / divisors[:, :, None]).reshape(x.shape)
    return tensor_scale, scales, codes[:, 0::2] | codes[:, 1::2] << 4
    ### END SOLUTION


# %% test="precision.two_levels"
check("precision.two_levels", to_nvfp4)

# %% [markdown] why="precision.two_levels"
# A block's scale can be zero when its values are not, if they are about half a million times
# smaller than the tensor's largest. The tensor scale needs a pass over the whole tensor first. For
# activations it is therefore usually fixed beforehand, from sample data.

# %% [markdown]
# ## The MMA in NVFP4
#
# A kernel sees packed operands as `uint8`, with `K // 2` columns. A K block is still 128 bytes and
# four MMAs, and now covers 256 of K. Each MMA covers 64, so it needs four scales from each row
# (`scale_vec::4X`). That is a whole cell, and so a whole scale tile.
#
# | | MXFP8 | NVFP4 |
# |---|---|---|
# | Scale tiles in a stage, for 128 rows | 1 | 4 |
# | From one MMA to the next | the next byte of each cell | the next tile's columns |
# | Types of `A` and `B`, bits 7 and 10 | 0 | 1, for e2m1 |
# | Type of the scales, bit 23 | 1 | 0, for e4m3 |
# | Bytes of the scales, bits 4 and 29 | the step | 0 |
#
# N is still `n // 8` at bit 17, and M is `m // 128` at bit 27. With 256 rows of `B`, the two tiles
# *of one MMA* must lie side by side, though in shared memory they are four tiles apart.
#
# ![](figure:nvfp4_columns)
#
# The tensor core knows nothing of the tensor scales. They are the same for every term, so the
# epilogue multiplies by both. The kernels here get them as `G[0]` and `G[1]`.

# %% tags=["explore"]
scale_explorer("NVFP4")

# %% [markdown]
# ## Exercise: one tile in NVFP4
#
# `n` is 128 or 256, and K is a multiple of 256. There are three blanks. Write the first two so that
# they also serve a pair, whose MMA has `128 * cta.cluster` rows: you will use them again below.
#
# 1. `nvfp4_instruction` returns the instruction descriptor, as a Python integer.
# 2. `multiply_block` copies the scale tiles of each step, and issues its MMA into column 0.
#    `cta.SFA` and `cta.SFB` are indexed `[stage, group, tile, byte]`. A stage has 48 columns of
#    its own: 16 for `A`'s scales from `a_scales` on, and 32 for `B`'s from `b_scales` on. `slot` is
#    there for `run_pair`, and is always 0.
# 3. Apply the tensor scales to `mine`, a thread's 32 sums.


# %% answer="precision.nvfp4"
def copy_tile(cta, column, pointer):
    copy = T.ptx[f"tcgen05.cp.cta_group::{cta.cluster}.32x128b.warpx4"]
    return copy(cta.column(column), descriptor(pointer, 128, 0))


def mma(cta, a, b, instruction, a_column, b_column, accumulate):
    name = f"tcgen05.mma.cta_group::{cta.cluster}.kind::mxf4nvf4.block_scale.scale_vec::4X"
    scales = cta.column(a_column), cta.column(b_column)
    return T.ptx[name](cta.column(0), a, b, T.uint32(instruction), *scales, accumulate)


def nvfp4_instruction(m, n):
    ### BEGIN SOLUTION
    return 1 << 7 | 1 << 10 | n // 8 << 17 | m // 128 << 27
    ### END SOLUTION


@T.inline
def multiply_block(cta, k, stage, slot=0):
    a_scales: T.let = 256 + 48 * stage
    b_scales: T.let = a_scales + 16
    ### BEGIN SOLUTION
    instruction = T.meta_var(nvfp4_instruction(128 * cta.cluster, cta.n))
    for step in T.unroll(4):
        a_column: T.let = a_scales + 4 * step
        b_column: T.let = b_scales + 8 * step
        copy_tile(cta, a_column, cta.SFA.ptr_to([stage, 0, step, 0]))
        for group in T.unroll(cta.n // 128):
            copy_tile(cta, b_column + 4 * group, cta.SFB.ptr_to([stage, group, step, 0]))
        mma(cta, *operands(cta, stage, step), instruction, a_column, b_column, k + step > 0)
    ### END SOLUTION


def nvfp4_tile(n, K):
    @T.prim_func
    def kernel(
        A: T.Buffer((128, K // 2), BYTE),
        B: T.Buffer((n, K // 2), BYTE),
        SFA: T.Buffer((1, K // 64, 512), BYTE),
        SFB: T.Buffer((n // 128, K // 64, 512), BYTE),
        G: T.Buffer((2,), "float32"),
        D: T.Buffer((128, n), "float32"),
    ):
        T.device_entry()
        T.cta_id([1])
        cta = NarrowWorkspace(K // 256, BYTE, n=n, scale_tiles=4)
        one_tile(cta, (A, B, SFA, SFB), multiply_block)
        exact = T.wg_reg_tile(32, "float32")
        mine = exact.local()
        for piece in range(n // 32):
            read_sums(cta, exact, 32 * piece)
            ### BEGIN SOLUTION
            for j in T.unroll(32):
                mine[j] = mine[j] * (G[0] * G[1])
            ### END SOLUTION
            Tx.wg.copy(D[:, span(piece, 32)], exact[:, :])
        cta.close()

    return kernel


# %% test="precision.nvfp4"
check("precision.nvfp4", nvfp4_tile)

# %% [markdown] why="precision.nvfp4"
# `B`'s tiles are ordered by group and then step in shared memory, and by step and then group in
# tensor memory. The copies make that change for free. Issuing each step's copies just before its
# MMA lets the first MMA start after three copies, not twelve.

# %% [markdown]
# ## The scales join the ring
#
# Now the FP8 GEMM's pairs, with `run_pair` as before. In a pair, each CTA holds half of `B`, but
# its tensor core multiplies by both halves. The hardware shares the codes between the two SMs. It
# does not share the scales: each CTA needs those of all 256 rows in its own tensor memory.
#
# ![](figure:nvfp4_stage)
#
# So each CTA loads the scales of its own half of `B`, and has TMA deliver them to both, by adding
# `cta_mask=0b11` to the copy. They land at the same place in each, and every byte that lands in
# either CTA counts on the leader's `loaded`. The leader's `tcgen05.cp` with `cta_group::2` then
# copies in both CTAs, each from its own shared memory. The commit that frees a stage covers the
# copies too, and frees the stage's columns with it, so the scales need no barrier of their own.
#
# ## One accumulator
#
# Two accumulators of 256 columns would fill tensor memory, and the scales need 48 for each stage.
# Beside one accumulator there is room for five stages' worth. But then the tensor core stands still
# from a tile's last MMA until the writers arrive on `drained`. So make that time short. Two writer
# warpgroups take 128 columns each, which fit in their registers. They can read everything, arrive,
# and only then scale and store.
#
# **Predict** the bytes of a stage, and how many stages fit in 227 KiB beside 32 KiB of staging.
# Then the time at 4096³, where 256 tiles go to 74 pairs and an MMA takes 128 cycles at about 1.5
# GHz.
#
# ## Exercise: the NVFP4 GEMM
#
# M, N and K are multiples of 256. Your `multiply_block` is used as it is. There are three blanks.
#
# 1. `load_block`: in the leader, announce the bytes of both CTAs. In each, load its 128 rows of `A`
#    and of `B`, and their four scale tiles. `SFA[group, span(k, 4), :]` is one group's.
# 2. `finish_tile`: for this warpgroup's 128 columns, as two register tiles of 64. `read_sums` and
#    `send` are as in the FP8 GEMM, and `alpha` is the product of the tensor scales.
# 3. The workspace, with `scale_tiles=4`, `writers=2`, `cluster=2` and as many `stages` as fit.


# %% answer="precision.nvfp4_gemm"
@T.inline
def load_block(cta, A, B, SFA, SFB, m, n, k, stage):
    how = T.meta_var(cta.by_tma(stage))
    ### BEGIN SOLUTION
    if cta.rank == 0:
        cta.loaded.arrive(stage, 2 * (2 * 128 * 128 + 3 * 4 * 512))
    a_group, b_group = T.meta_var((2 * m + cta.rank, 2 * n + cta.rank))
    Tx.copy_async(cta.A[stage, :, :], A[span(a_group, 128), span(k, 128)], **how)
    Tx.copy_async(cta.B[stage, :, :], B[span(b_group, 128), span(k, 128)], **how)
    Tx.copy_async(cta.SFA[stage, 0, :, :], SFA[a_group, span(k, 4), :], **how)
    Tx.copy_async(cta.SFB[stage, cta.rank, :, :], SFB[b_group, span(k, 4), :], cta_mask=0b11, **how)
    ### END SOLUTION


@T.inline
def scale_and_send(cta, box, exact, alpha):
    mine = exact.local()
    for j in T.unroll(64):
        mine[j] = mine[j] * alpha
    send(cta, box, exact)


@T.inline
def finish_tile(cta, D, alpha, m, n, slot):
    ### BEGIN SOLUTION
    first, second = T.wg_reg_tile(64, "float32"), T.wg_reg_tile(64, "float32")
    read_sums(cta, first, 128 * cta.warpgroup)
    read_sums(cta, second, 128 * cta.warpgroup + 64)
    cta.drained.arrive(slot, remote=0)
    rows, piece = T.meta_var((span(2 * m + cta.rank, 128), 4 * n + 2 * cta.warpgroup))
    scale_and_send(cta, D[rows, span(piece, 64)], first, alpha)
    scale_and_send(cta, D[rows, span(piece + 1, 64)], second, alpha)
    ### END SOLUTION


def nvfp4_gemm(M, N, K, sms):
    @T.prim_func
    def kernel(
        A: T.Buffer((M, K // 2), BYTE),
        B: T.Buffer((N, K // 2), BYTE),
        SFA: T.Buffer((M // 128, K // 64, 512), BYTE),
        SFB: T.Buffer((N // 128, K // 64, 512), BYTE),
        G: T.Buffer((2,), "float32"),
        D: T.Buffer((M, N), BF16),
    ):
        T.device_entry()
        me = T.cta_id([sms // 2 * 2])
        ### BEGIN SOLUTION
        cta = NarrowWorkspace(K // 256, BYTE, scale_tiles=4, writers=2, cluster=2, stages=5)
        ### END SOLUTION
        alpha: T.let = G[0] * G[1]
        run_pair(
            cta,
            grouped_tiles(M // 256, N // 256, me // 2, sms // 2),
            partial(load_block, cta, A, B, SFA, SFB),
            partial(multiply_block, cta),
            partial(finish_tile, cta, D, alpha),
        )

    return kernel


# %% test="precision.nvfp4_gemm"
check("precision.nvfp4_gemm", nvfp4_gemm)

# %% [markdown] why="precision.nvfp4_gemm"
# A stage is 32 KiB of codes and 6 KiB of scales, so five fit, as do their 240 columns. Each CTA
# asks for only 36 KiB, but 38 land in it, and the barrier counts what lands. The registers act as
# the second accumulator: the stores, which take far longer than the reads, run under the next
# tile's MMAs.

# %% tags=["explore"]
timeline("precision.nvfp4_gemm")

# %% [markdown] question="precision.narrower_tiles" points=2
# **Question.** Tiles of 256 × 128 would leave room for two accumulators, and close the gap between
# tiles. Work out the bytes that land in a CTA for each cycle of MMAs, for that tile and for
# 256 × 256. An MMA's time is in proportion to its N. Why does the reference keep the gap?
#
# ### BEGIN RUBRIC
# - 1 point: 38 KiB for 512 cycles is 76 bytes a cycle. The narrow tile has 16 KiB of `A`, 8 of `B`
#   and 2 + 2 of scales for 256 cycles, which is 112.
# - 1 point: that is about half as much again through L2 and shared memory, for every K block, and
#   the loads would become the limit. The gap costs about 700 cycles, once for a tile's 8,192.
# ### END RUBRIC

# %% [markdown]
# ## What changed, and what still limits it
#
# The same product now takes about a third of the time that it took in fp16. It is not a quarter,
# because what never shrank has become a large share. In the timeline, about 3 µs pass before the
# first MMA and 4 after the last, and each gap between tiles is half a microsecond. The last of the
# four rounds also has tiles for only 34 of the 74 pairs. The sentence above the timeline names
# `loaded`, since the issuer runs ahead of the tensor core and does its waiting there. But within a
# tile, the tensor core's own row has almost no gaps.
#
# `D` is now the largest thing that moves: 34 MB in bf16, against 19 MB for both operands with their
# scales. If the next layer wants NVFP4 anyway, most of that is waste. The capstone removes it.
