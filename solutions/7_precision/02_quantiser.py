# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 45}
# ---

# %% [markdown]
# # A quantiser at memory speed
#
# Before an 8-bit GEMM can run, its activations must be quantised. If that is slow, it takes back
# what the GEMM gains. In 45 minutes you will write a kernel that turns bf16 into MXFP8 as fast as
# memory can move the bytes. It needs no tensor core, and also runs on a Hopper card.

# %%
import torch
from tvm.script import tirx as T

from autograder import check, simulate, todo
from autograder.views.timeline import timeline

E4M3 = "float8_e4m3fn"
EVERY_LANE = 0xFFFFFFFF

# %% [markdown]
# ## The job
#
# In MXFP8, each **block** of 32 neighbouring values becomes 32 e4m3 codes and one e8m0 scale. No
# block depends on another, so the kernel sees any tensor as `X[blocks, 32]`.
#
# ```python
# S = e8m0_above(abs(X).max(axis=1) / 448)
# Q = round_to(X / 2.0 ** (S[:, None] - 127), "e4m3")
# ```
#
# A scale per tensor would need two passes over `X`: one to find the maximum, and one to divide.
# A block is small enough to stay in registers between the two.
#
# ![](figure:quantiser_lanes)
#
# One thread could take a whole block, but then each of a warp's loads would touch 32 lines. With
# eight values to a thread, a warp loads 512 consecutive bytes and stores 256. The four lanes of a
# block agree on its maximum by shuffles, as in module 1:
# `T.cuda.__shfl_xor_sync(EVERY_LANE, value, distance, 32)` gives `value` from lane
# `lane ^ distance`.
#
# **Predict** the time for 4096 × 8192 values on a B200, whose memory moves about 7 TB/s. Count the
# bytes that are read and written for each value.
#
# ## A scale from the bits of a float
#
# A float32 has 23 bits of mantissa, and above them an exponent with a bias of 127. So for a
# positive float, `bits >> 23` is already an e8m0 code, rounded down. Going the other way,
# `code << 23` is the float `2 ** (code - 127)`. `T.reinterpret(dtype, value)` changes a value's
# type and leaves its bits alone.
#
# This example rounds down to a power of two. It also shows the cast to e4m3, which rounds and
# saturates as your `round_to` does. A `T.vectorized` loop of two or four casts converts two values
# with each instruction. One of eight does not compile.


# %%
@T.prim_func
def example(X: T.Buffer((4,), "float32"), P: T.Buffer((4,), "float32"), Q: T.Buffer((4,), E4M3)):
    T.device_entry()
    T.cta_id([1])
    T.thread_id([1])
    for i in range(4):
        code: T.let = T.reinterpret("int32", X[i]) >> 23
        P[i] = T.reinterpret("float32", code << 23)
    for i in T.vectorized(4):
        Q[i] = T.cast(X[i], E4M3)


# %% tags=["explore"]
x = torch.tensor([0.3, 4.0, 21.0, 1000.0])
powers, codes = torch.empty(4), torch.empty(4, dtype=torch.float8_e4m3fn)
simulate(example, x, powers, codes)
powers, codes

# %% [markdown]
# ## Exercise: bf16 to MXFP8
#
# `blocks` is any number. A CTA of 256 threads takes 64 of them. There are two blanks.
#
# 1. `scale_code` gives the e8m0 code for a block whose largest magnitude is the float32 `top`, as
#    an int32. It must round up, but leave an exact power of two alone: what can you add to the
#    bits, so that any mantissa but zero carries into the exponent? `top * (1 / 448)` is exact where
#    that matters.
# 2. The kernel's body. Load with one 16-byte access, work in float32, and store with one of 8
#    bytes. Multiply by the scale's reciprocal, which you can also make from bits: it is exact, and
#    finite even for a block of zeros. One lane of each four stores the scale.
# `T.abs` and `T.max` work on float32 values. Every lane must take part in a shuffle, even beyond
# the last block. Clamp the index that you load from with `T.min`, and guard only the stores.


# %% answer="precision.quantise"
def scale_code(top):
    ### BEGIN SOLUTION
    return (T.reinterpret("int32", top * (1 / 448)) + 0x7FFFFF) >> 23
    ### END SOLUTION


def quantiser(blocks):
    @T.prim_func
    def kernel(
        X: T.Buffer((blocks, 32), "bfloat16"),
        Q: T.Buffer((blocks, 32), E4M3),
        S: T.Buffer((blocks,), "uint8"),
    ):
        T.device_entry()
        cta = T.cta_id([(blocks + 63) // 64])
        thread = T.thread_id([256])
        block: T.let = 64 * cta + thread // 4
        first: T.let = thread % 4 * 8
        held = T.alloc_local((8,), "bfloat16")
        scaled = T.alloc_local((8,), "float32")
        codes = T.alloc_local((8,), E4M3)
        ### BEGIN SOLUTION
        for i in T.vectorized(8):
            held[i] = X[T.min(block, blocks - 1), first + i]
        top = T.float32(0)
        for i in T.unroll(8):
            top = T.max(top, T.abs(T.float32(held[i])))
        for step in T.unroll(2):
            top = T.max(top, T.cuda.__shfl_xor_sync(EVERY_LANE, top, 1 << step, 32))
        code: T.let = scale_code(top)
        for i in T.unroll(8):
            scaled[i] = T.float32(held[i]) * T.reinterpret("float32", (254 - code) << 23)
        for half in T.unroll(2):
            for i in T.vectorized(4):
                codes[4 * half + i] = T.cast(scaled[4 * half + i], E4M3)
        if block < blocks:
            for i in T.vectorized(8):
                Q[block, first + i] = codes[i]
            if first == 0:
                S[block] = T.cast(code, "uint8")
        ### END SOLUTION

    return kernel


# %% test="precision.quantise"
check("precision.quantise", quantiser)

# %% [markdown] why="precision.quantise"
# Adding 23 one-bits carries unless the mantissa is zero. The reciprocal of `2 ** (code - 127)` has
# the code `254 - code`. A block of zeros gets the code 0 and is multiplied by 2¹²⁷, which leaves it
# zero with no branch. Everything before the cast is exact, so there is just one right answer, and
# the check compares every byte.

# %% tags=["explore"]
timeline("precision.quantise")

# %% [markdown] question="precision.round_up" points=2
# **Question.** A block's largest value is 500. What are its scale, and that value after quantising,
# if the scale is rounded up? And if it is rounded down? Rounding up can leave nearly half of the
# format's range unused. Why does that cost e4m3 little, and e2m1 much?
#
# ### BEGIN RUBRIC
# - 1 point: 500 / 448 is 1.12. Rounded up, the scale is 2, and 250 becomes 256, which stands for
#   512: 2.4% off. Rounded down, it is 1, and 500 saturates at 448: 10% off, and always too small.
# - 1 point: halving a normal value only changes its exponent, and e4m3 has 15 of those, so only
#   values thousands of times below the largest lose a bit. e2m1 has three, and leaving the top one
#   unused gives up two of its seven magnitudes.
# ### END RUBRIC

# %% [markdown]
# ## What changed, and what still limits it
#
# Each value costs 2 bytes read and 1 + 1/32 written, which is 102 MB in all, and the kernel takes
# little longer than memory needs for them. Measured on an H100, it moves bytes about as fast as
# torch's own copy does: `docs/precision.md` has the figures.
#
# The timeline puts most of the time down to the latency of loads. That is how a busy memory looks
# from inside a warp: its load waits behind all the others. Moving fewer bytes is the way left to
# gain much. So production code quantises inside the kernel that made the values, while they are
# still in registers, as you will in the capstone. It also stores the scales in another order, for a
# reason that the lesson after next explains.
