# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 120}
# ---

# %% [markdown]
# # Capstone: a gated layer in NVFP4
#
# The feed-forward block of most language models multiplies its input by two matrices, and uses one
# product to gate the other:
#
#     H = silu(A @ B1.T) * (A @ B2.T)        silu(x) = x / (1 + exp(-x))
#
# You will write this as one kernel that reads NVFP4 and writes NVFP4, ready for the next GEMM. Once
# it is right, it is scored on speed alone, with full marks for coming within 5% of the reference.
# Any design will do. Allow two hours.

# %%
from functools import partial

from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import check, todo
from autograder.kit.gemm import grouped_tiles, read_sums, span
from autograder.kit.precision import BYTE, E4M3, NarrowWorkspace, descriptor, operands, run_pair
from autograder.views.timeline import timeline

# %% [markdown]
# ## The task
#
# ![](figure:gated_layer)
#
# `A` has M rows, and `B1` and `B2` have N each. All three are packed, with tiled scales, as in the
# last lesson. M and K are multiples of 256, and N of 128. `G` holds four tensor scales: those of
# `A`, `B1`, `B2` and the result. For each block of 16 along a row of `H`:
#
# ```python
# gate, up = sums1 * G[0] * G[1], sums2 * G[0] * G[2]
# h = silu(gate) * up / G[3]
# scale = round_to_e4m3(abs(h).max() / 6)  # saturates: G[3] was fixed beforehand
# codes = e2m1_codes(h / scale)  # if the scale is zero, any codes will do
# ```
#
# `SFD` takes the scales in the tiled order. `D` takes the codes, and is declared as `uint32`: eight
# codes to a word, the first in the lowest four bits. Those are the same bytes as a packed
# operand's.
#
# A value that lies almost midway between two codes may rightly become either, and the check allows
# for that. Keep everything in fp32 until these two roundings. The hardware's approximations are
# accurate enough: `T.ptx.ex2.approx.ftz.f32(result, x)` is 2ˣ,
# `T.ptx.rcp.approx.ftz.f32(result, x)` is 1/x, and with `T.ptx.tanh.approx.f32(result, x)`, SiLU is
# `x/2 * (1 + tanh(x/2))`.
#
# ## Making codes
#
# `T.cast(x, E4M3)` rounds a scale, and `T.cast(scale, "float32")` gives what was stored. Do not
# store to a buffer of `float4_e2m1fn`: TVM compiles that as if each value had a byte. Use the
# instruction that rounds two values into one byte, as this helper does for eight.


# %%
@T.inline
def pack_eight(words, index, values, first, factor):
    """words[index] = the e2m1 codes of values[first : first + 8] * factor."""
    pair = T.alloc_local((1,), "uint8")
    words[index] = T.uint32(0)
    for i in T.unroll(4):
        low, high = T.meta_var((values[first + 2 * i], values[first + 2 * i + 1]))
        T.ptx["cvt.rn.satfinite.e2m1x2.f32"](pair[0], high * factor, low * factor)
        words[index] = words[index] | T.cast(pair[0], "uint32") << T.cast(8 * i, "uint32")


# %% [markdown]
# ## Before you write
#
# - The gate and the other product of one element must meet in one thread. Where must the two lie in
#   tensor memory, and how many columns of `H` can a tile then have?
# - In the NVFP4 GEMM, CTA 0 supplies the first 128 columns' rows of `B`, and CTA 1 the rest. Must
#   they come from the same matrix?
# - A thread reads a row of the sums. Does a block's maximum need any shuffle? How many columns make
#   one cell of a scale tile, and one whole sector of `D`?
#
# **Predict** the time. The timed shape is M = 4096, N = 2048, K = 4096, which has as many MMAs as
# the last lesson's GEMM. An SM computes 16 exponentials or reciprocals per cycle: does the epilogue
# fit under a tile's 8,192 cycles?
#
# Bring the functions that you need from the last notebook into the cell below.


# %% answer="precision.capstone"
def gated_layer(M, N, K, sms):
    ### BEGIN SOLUTION
    copy = T.ptx["tcgen05.cp.cta_group::2.32x128b.warpx4"]
    product = T.ptx["tcgen05.mma.cta_group::2.kind::mxf4nvf4.block_scale.scale_vec::4X"]
    form = 1 << 7 | 1 << 10 | 32 << 17 | 2 << 27

    @T.inline
    def load_rows(cta, ring, codes, landing, scales, group, k, stage, extra):
        how = T.meta_var(cta.by_tma(stage))
        Tx.copy_async(ring[stage, :, :], codes[span(group, 128), span(k, 128)], **how)
        Tx.copy_async(landing, scales[group, span(k, 4), :], **how, **extra)

    @T.inline
    def load(cta, A, B1, B2, SFA, SFB1, SFB2, m, n, k, stage):
        both = T.meta_var({"cta_mask": 0b11})
        load_rows(cta, cta.A, A, cta.SFA[stage, 0, :, :], SFA, 2 * m + cta.rank, k, stage, {})
        if cta.rank == 0:
            cta.loaded.arrive(stage, 2 * 38 * 1024)
            load_rows(cta, cta.B, B1, cta.SFB[stage, 0, :, :], SFB1, n, k, stage, both)
        else:
            load_rows(cta, cta.B, B2, cta.SFB[stage, 1, :, :], SFB2, n, k, stage, both)

    @T.inline
    def multiply(cta, k, stage, slot):
        for step in T.unroll(4):
            at: T.let = cta.column(256 + 48 * stage + 12 * step)
            copy(at, descriptor(cta.SFA.ptr_to([stage, 0, step, 0]), 128, 0))
            copy(at + 4, descriptor(cta.SFB.ptr_to([stage, 0, step, 0]), 128, 0))
            copy(at + 8, descriptor(cta.SFB.ptr_to([stage, 1, step, 0]), 128, 0))
            a, b = T.meta_var(operands(cta, stage, step))
            product(cta.column(0), a, b, T.uint32(form), at, at + 4, k + step > 0)

    @T.inline
    def activate(h, up, factors):
        """h holds the gate's sums, and then the result over its tensor scale."""
        curve = T.local_scalar("float32")
        for j in T.unroll(64):
            half: T.let = h[j] * factors[0]
            T.ptx.tanh.approx.f32(curve, half)
            h[j] = (half * curve + half) * (up[j] * factors[1])

    @T.inline
    def quantise(h, words, scales):
        top, inverse = T.alloc_local((1,), "float32"), T.alloc_local((1,), "float32")
        for block in T.unroll(4):
            top[0] = 0.0
            for j in T.unroll(16):
                top[0] = T.max(top[0], T.abs(h[16 * block + j]))
            scales[block] = T.cast(top[0] * (1 / 6), E4M3)
            T.ptx.rcp.approx.ftz.f32(inverse[0], T.cast(scales[block], "float32"))
            for word in T.unroll(2):
                pack_eight(words, 2 * block + word, h, 16 * block + 8 * word, inverse[0])

    @T.inline
    def finish(cta, factors, D, SFD, m, n, slot):
        gate, up = T.wg_reg_tile(64, "float32"), T.wg_reg_tile(64, "float32")
        words, scales = T.alloc_local((8,), "uint32"), T.alloc_local((4,), E4M3)
        read_sums(cta, gate, 64 * cta.warpgroup)
        read_sums(cta, up, 128 + 64 * cta.warpgroup)
        cta.drained.arrive(slot, remote=0)
        activate(gate.local(), up.local(), factors)
        quantise(gate.local(), words, scales)
        group, tile = T.meta_var((2 * m + cta.rank, 2 * n + cta.warpgroup))
        for part in T.unroll(2):
            for j in T.vectorized(4):
                D[128 * group + cta.thread, 8 * tile + 4 * part + j] = words[4 * part + j]
        for j in T.vectorized(4):
            SFD[group, tile, 16 * cta.lane + 4 * cta.warp + j] = scales[j]

    ### END SOLUTION

    @T.prim_func
    def kernel(
        A: T.Buffer((M, K // 2), BYTE),
        B1: T.Buffer((N, K // 2), BYTE),
        B2: T.Buffer((N, K // 2), BYTE),
        SFA: T.Buffer((M // 128, K // 64, 512), BYTE),
        SFB1: T.Buffer((N // 128, K // 64, 512), BYTE),
        SFB2: T.Buffer((N // 128, K // 64, 512), BYTE),
        G: T.Buffer((4,), "float32"),
        D: T.Buffer((M, N // 8), "uint32"),
        SFD: T.Buffer((M // 128, N // 64, 512), E4M3),
    ):
        T.device_entry()
        ### BEGIN SOLUTION
        me = T.cta_id([sms // 2 * 2])
        cta = NarrowWorkspace(K // 256, BYTE, scale_tiles=4, writers=2, cluster=2, stages=5)
        factors = T.alloc_local((2,), "float32")
        factors[0] = 0.5 * G[0] * G[1]
        factors[1] = G[0] * G[2] / G[3]
        run_pair(
            cta,
            grouped_tiles(M // 256, N // 128, me // 2, sms // 2),
            partial(load, cta, A, B1, B2, SFA, SFB1, SFB2),
            partial(multiply, cta),
            partial(finish, cta, factors, D, SFD),
        )
        ### END SOLUTION

    return kernel


# %% test="precision.capstone"
check("precision.capstone", gated_layer)

# %% [markdown] why="precision.capstone"
# The main loop is the NVFP4 GEMM's. CTA 0 supplies 128 rows of `B1` and CTA 1 the same rows of
# `B2`, so one MMA puts the gate in columns 0 to 127 and the other product beside it. Each writer
# takes 64 columns of both. A thread then has four whole blocks, which make one cell of a scale tile
# and one sector of codes, so it stores them itself. A scale of zero makes the factor infinite and
# the codes meaningless, which is harmless, because e2m1 has no NaN.

# %% tags=["explore"]
timeline("precision.capstone")

# %% [markdown] question="precision.fusion" points=2
# **Question.** At the timed shape, count the bytes that your kernel writes. Compare them with what
# two GEMMs with bf16 results, a gating kernel and a quantiser would write and read back. Why must
# `G[3]` be given to the kernel, when the block scales need not be, and what happens if it is too
# small?
#
# ### BEGIN RUBRIC
# - 1 point: `H` has 8.4 million elements, so 4.7 MB in NVFP4. Apart, three bf16 tensors of 16.8 MB
#   are each written and read back, which adds about 100 MB.
# - 1 point: a block's maximum is in one thread, but the tensor's is known only when every tile is
#   finished, and the codes depend on it. If `G[3]` is too small, the largest blocks' scales
#   saturate at 448 and their large values are cut off at 6.
# ### END RUBRIC

# %% [markdown]
# ## What changed, and what still limits it
#
# A layer now goes from 4.5 bits a value to 4.5 bits a value, and nothing wider ever reaches memory.
# The timeline reads as the GEMM's did, and the same things limit it: the wait for the first loads,
# a last round that is under half full, and a last epilogue with nothing to hide under. The final
# lesson goes back to Hopper, where threads must do what the tensor core did here.
