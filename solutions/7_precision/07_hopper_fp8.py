# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 75}
# ---

# %% [markdown]
# # Block scales on Hopper
#
# Hopper's tensor core multiplies FP8, but knows nothing of scales. Block scaling is still possible
# if threads apply the scales between MMAs, which is how DeepSeek-V3 was trained. Here you will
# write that GEMM. Measured on an H100, the reference is faster than torch's. You need module 6's
# GEMM, and the first lesson of this module. Allow 75 minutes.

# %%
import torch
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import check, simulate, todo
from autograder.kit.hopper.fp8 import E4M3, release, scaled_gemm_kernel, wgmma_fp8
from autograder.kit.hopper.gemm import PARTS, Plan, pack_tile, send_part
from autograder.kit.hopper.instructions import (
    advanced,
    describe,
    fence_for_engines,
    swizzled,
    wgmma_commit,
    wgmma_fence,
    wgmma_wait,
)
from autograder.views.timeline import timeline

# %% [markdown]
# ## Two sets of sums
#
# `A` has a float32 scale for each 1 × 128, and `B` one for each 128 × 128. So within a block of 128
# along K, all the terms of a sum have the same two scales. The tensor core sums one block into
# `partial`, starting afresh. Then the threads **promote** it: they scale it, and add it to `acc`.
#
# ![](figure:promotion)
#
#     acc[i, j] += SA[block, i] * SB[j // 128, block] * partial[i, j]
#
# There is a second reason to do so. The registers of an FP8 `wgmma` are float32, but its adder is
# not: it keeps only 13 bits below the largest term, and drops the rest. The simulator does the
# same, bit for bit. In this example every term is 1.125², and one group after another adds to the
# same registers. `wgmma_fp8` covers 32 of K, which is 32 bytes as before.


# %%
@T.prim_func
def long_sum(X: T.Buffer((64, 128), E4M3), Sums: T.Buffer((64,), "float32")):
    T.device_entry()
    T.cta_id([1])
    thread = T.thread_id([128])
    pool = T.SMEMPool()
    tile = swizzled(pool, (64, 128), E4M3)
    pool.commit()
    Tx.cta.copy(tile[:, :], X[:, :])
    fence_for_engines()
    T.cuda.cta_sync()
    sums = T.alloc_local((4,), "float32")
    start: T.let = describe(tile.ptr_to([0, 0]))
    for k in range(64):
        wgmma_fence()
        for step in T.unroll(4):
            wgmma_fp8(sums, advanced(start, 32 * step), advanced(start, 32 * step), k + step > 0)
        wgmma_commit()
        wgmma_wait(0)
        if thread == 0:
            Sums[k] = sums[0]


# %% tags=["explore"]
sums = torch.empty(64)
simulate(long_sum, torch.full((64, 128), 1.125).to(torch.float8_e4m3fn), sums, arch="sm_90a")
for blocks in (1, 8, 32, 64):
    print(f"K = {128 * blocks:4}: {sums[blocks - 1]:7.1f}, exactly {128 * blocks * 1.125**2:7.1f}")

# %% [markdown]
# The longer the sum, the more of each term is lost. Promotion keeps the tensor core's sums short,
# and does the long one in true float32.
#
# ## Keeping the tensor core busy
#
# A consumer's 64 × 256 of the tile take 128 registers of `acc`. Another 128 for `partial` would not
# fit, so it takes each block in two **halves** of 128 columns, through 64 registers. A half also
# has just one scale of `B`.
#
# A consumer must wait for its group before it can promote, so its own MMAs cannot overlap that. The
# other consumer's can. The two fall into taking turns, with no barrier to make them.
#
# ![](figure:promotion_turns)
#
# **Predict.** A half's four MMAs take 256 cycles. Each of a consumer's warps has a scheduler that
# issues one instruction a cycle. How many of the other consumer's 256 cycles does the promotion
# use? The rest must cover the waits, the barriers and the descriptors.
#
# ## What is given
#
# `scaled_gemm_kernel` has module 6's persistent pairs, producer and `cta`. A block is now 128 of K,
# and each stage also holds its scales:
#
# | | |
# |---|---|
# | `cta.a_scales[stage, row]` | for each of the tile's 128 rows |
# | `cta.b_scales[stage, half]` | for each half |
# | `release(cta)` | this warp has finished with `cta.ring.stage`, its scales included |
#
# In global memory `SA` is `[block, row]`, so that a stage's scales are one run of bytes for TMA.
#
# Recall the fragment. A thread has two rows of the tile: `64 * cta.warpgroup + 16 * cta.warp +
# cta.lane // 4`, and the row 8 below it. Register `i` is in the lower one if `i // 2 % 2` is 1.
# Register `i` of half `h` belongs to `cta.acc[64 * h + i]`.
#
# ## Exercise: promote every block
#
# M and N are multiples of 256, and K of 512. The timed shape is 2048³. There are two blanks.
#
# 1. `start_half` issues and commits one group: this consumer's 64 rows of `cta.As` by the half's
#    128 rows of `cta.Bs`, into `partial`. The example above has the pattern.
# 2. `consume_block` waits for the stage, and for each half starts it, waits and promotes. Then it
#    moves the ring on. Promote with one multiply-add for each register, by multiplying the two
#    scales first. Do what you can while a group runs, and release the stage as soon as you can.


# %% answer="precision.hopper"
@T.inline
def start_half(cta, partial, half):
    ### BEGIN SOLUTION
    a: T.let = describe(cta.As.ptr_to([cta.ring.stage, 64 * cta.warpgroup, 0]))
    b: T.let = describe(cta.Bs.ptr_to([cta.ring.stage, 128 * half, 0]))
    wgmma_fence()
    for step in T.unroll(4):
        wgmma_fp8(partial, advanced(a, 32 * step), advanced(b, 32 * step), step > 0)
    wgmma_commit()
    ### END SOLUTION


@T.inline
def consume_block(cta, partial):
    stage: T.let = cta.ring.stage
    ### BEGIN SOLUTION
    row: T.let = 64 * cta.warpgroup + 16 * cta.warp + cta.lane // 4
    scales = T.alloc_local((2, 2), "float32")
    cta.loaded.wait(stage, cta.ring.phase)
    for half in T.unroll(2):
        start_half(cta, partial, half)
        if half == 0:
            for h in T.unroll(2):
                for lower in T.unroll(2):
                    scales[h, lower] = cta.a_scales[stage, row + 8 * lower] * cta.b_scales[stage, h]
        wgmma_wait(0)
        if half == 1:
            release(cta)
        for i in T.unroll(64):
            cta.acc[64 * half + i] += partial[i] * scales[half, i // 2 % 2]
    cta.ring.advance()
    ### END SOLUTION


@T.inline
def consumer(cta):
    partial = T.alloc_local((64,), "float32")
    for turn in T.serial(cta.turns, unroll=False):
        for i in T.unroll(128):
            cta.acc[i] = 0.0
        for _ in T.serial(cta.blocks // 4, unroll=False):
            for _block in T.unroll(4):
                consume_block(cta, partial)
        pack_tile(cta)
        for part in T.unroll(PARTS):
            send_part(cta, turn, part)


def block_scaled(M, N, K, sms=132):
    return scaled_gemm_kernel(Plan(M, N, K, "bfloat16", cluster=2, sms=sms), consumer)


# %% test="precision.hopper"
check("precision.hopper", block_scaled)

# %% [markdown] why="precision.hopper"
# All four products of scales are made while the first group runs, so between a wait and the next
# group there are only the 64 multiply-adds. They are in registers by then, so the stage can be
# released before the second promotion.

# %% tags=["explore"]
timeline("precision.hopper")

# %% [markdown] question="precision.promotion" points=2
# **Question.** Suppose that Hopper used MXFP8's blocks of 32 in this way. How many cycles of MMAs
# would there be between promotions, and what would limit the kernel? Separately, with a scale per
# row nothing needs scaling inside the loop. Why do libraries still promote by default?
#
# ### BEGIN RUBRIC
# - 1 point: one MMA, of 64 cycles, for the same 64 multiply-adds and as many again to make each
#   column's scale. With the waits, the threads would take longer than the other consumer's MMA, and
#   the tensor core would idle much of the time.
# - 1 point: `wgmma` keeps 13 bits below its running sum, so in a long sum it drops a growing part
#   of every term, always towards zero. Promotion bounds that, whatever the scales.
# ### END RUBRIC

# %% [markdown]
# ## What changed, and what still limits it
#
# Measured on an H100, this kernel beats `torch._scaled_mm` with the same scales, at 4096³ and at
# 8192³. `docs/precision.md` has the figures, and `tirx-course confirm precision` repeats them on
# your own card.
#
# The margin comes from a detail. `consumer` unrolls four blocks, which lets ptxas start the next
# block's barrier test among this block's multiply-adds. With one block in the loop, the kernel is
# only level with torch's: the few dozen cycles between blocks are more than a turn has to spare.
# The time model does not see that difference, and a card does.
#
# At 2048³ each CTA has only one tile, so the launch, the first loads and the stores leave the
# tensor core idle for nearly half of the time. At 4096³ the model has it idle for about a seventh.
# It still waits whenever a consumer is late, and the stores no longer hide under the next tile,
# since `partial` has taken their registers. Blackwell's scales in tensor memory remove all of this
# work from the threads.
