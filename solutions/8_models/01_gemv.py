# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 40}
# ---

# %% [markdown]
# # One token at memory speed
#
# A model that writes text makes one token at a time, and every token passes through every weight.
# The GEMMs of module 4 had thousands of rows to share each weight among. Here there is one row. You
# will write that product, a **GEMV**, so that it takes no longer than reading the weights. Allow 40
# minutes.
#
# The first lessons of this module are modelled on an H100, and assemble for Blackwell too.

# %%
from math import gcd

from tvm.script import tirx as T

from autograder import check, todo
from autograder.views.roofline import roofline

BF16 = "bfloat16"

# %% [markdown]
# ## Count first
#
# A layer computes `Y = X @ W.T`. `X` has a row of `K` features for each of `M` tokens, and `W` has
# `N` rows of `K` weights. With few tokens, `W` is nearly all of the bytes. Each weight is 2 bytes
# and does `2 * M` FLOP, so the intensity is `M` FLOP a byte, whatever the layer's size.
#
# ![](figure:gemv_rows)
#
# An H100 reads about 3.1 TB/s and multiplies about 800 TFLOP/s. **Predict** the time for `N = K =
# 4096` and one token, if a launch and its first load take 4.5 µs. How many tokens could share the
# weights before the tensor cores became the limit?

# %% tags=["explore"]
for tokens in (1, 16, 128, 512):
    reading, multiplying = 2 * 4096**2 / 3.1e12, 2 * tokens * 4096**2 / 800e12
    print(
        f"{tokens:3} tokens: {reading * 1e6:.1f} µs to read, {multiplying * 1e6:4.1f} to multiply"
    )

# %% [markdown]
# Up to about 250 tokens cost no more than one, which is why a server gathers requests into batches.
# For one token the tensor cores have nothing to offer. This is a problem from module 1:
#
# - **Wide, coalesced loads.** A lane loads 16 bytes, which is 8 weights, and a warp 256 weights.
# - **Enough bytes in flight.** By Little's law the card needs about 3 MB, or 24 KiB for each SM.
#   Many warps give that, and so do several loads from each before it uses the first.
# - **No staging.** A weight is used once, by one lane, so shared memory would only be a detour. `X`
#   is used by every warp, but it is 8 KiB, and stays in each SM's L1.
#
# ## Eight weights in four registers
#
# A bf16 number is the upper half of a float32, so widening one is a shift or a mask. `load_eight`
# fills piece `piece` of a local array of words, and `widened` gives any of the array's numbers.


# %%
def load_eight(words, piece, pointer):
    return T.ptx["ld.global.nc.v4.b32"](*(words[4 * piece + i] for i in range(4)), pointer)


def widened(words, index):
    word = words[index // 2]
    return T.reinterpret("float32", T.Select(index % 2 == 0, word << 16, word >> 16 << 16))


@T.prim_func
def widen(X: T.Buffer((256,), BF16), Y: T.Buffer((256,), "float32")):
    T.device_entry()
    T.cta_id([1])
    lane = T.thread_id([32])
    words = T.alloc_local((4,), "uint32")
    load_eight(words, 0, X.ptr_to([8 * lane]))
    for i in T.unroll(8):
        Y[8 * lane + i] = widened(words, i)


# %% tags=["explore"]
import torch

from autograder import simulate

x, y = torch.randn(256).bfloat16(), torch.zeros(256)
simulate(widen, x, y)
print("Exact:", torch.equal(y, x.float()))

# %% [markdown]
# `.nc` promises that nothing writes these bytes while the kernel runs, so the assembler may move
# the load as early as it likes.
#
# ## Exercise: a GEMV
#
# Write the whole kernel, with its launch. `N` is any number, and `K` a multiple of 256. Sum in
# float32, and round once. `T.cuda.warp_sum(value)` gives every lane the sum over its warp.
#
# **Predict** the bytes in flight on an SM if each row has a warp, with one load of `W` at a time.
# Is that enough?


# %% answer="serving.gemv"
def gemv(N, K):
    @T.prim_func
    def kernel(X: T.Buffer((1, K), BF16), W: T.Buffer((N, K), BF16), Y: T.Buffer((1, N), BF16)):
        T.device_entry()
        ### BEGIN SOLUTION
        cta = T.cta_id([(N + 3) // 4])
        warp = T.warp_id([4])
        lane = T.lane_id([32])
        row: T.let = 4 * cta + warp
        depth = T.meta_var(gcd(4, K // 256))
        weights = T.alloc_local((4 * depth,), "uint32")
        features = T.alloc_local((4 * depth,), "uint32")
        if row < N:
            total: T.float32 = 0.0
            for trip in T.serial(K // 256 // depth, unroll=False):
                first: T.let = 256 * depth * trip + 8 * lane
                for piece in T.unroll(depth):
                    load_eight(weights, piece, W.ptr_to([row, first + 256 * piece]))
                for piece in T.unroll(depth):
                    load_eight(features, piece, X.ptr_to([0, first + 256 * piece]))
                for i in T.unroll(8 * depth):
                    total += widened(weights, i) * widened(features, i)
            whole: T.let = T.cuda.warp_sum(total)
            if lane == 0:
                Y[0, row] = T.Cast(BF16, whole)
        ### END SOLUTION

    return kernel


# %% test="serving.gemv"
check("serving.gemv", gemv)

# %% [markdown] why="serving.gemv"
# 4,096 warps are 31 for each SM, all resident at once. With one load each they have 16 KiB in
# flight, which is too little, and with four they have 62 KiB. The loads come first, in loops of
# their own, so that none waits for the arithmetic on the one before. A plain loop of single loads
# can be as quick, because the assembler unrolls it and moves the loads up, but only while nothing
# in the loop stops that. `gcd` picks a depth that divides the row, so the loop needs no guard.

# %% tags=["explore"]
roofline("serving.gemv")

# %% [markdown]
# ## What changed, and what still limits it
#
# The kernel sits under the sloping roof, and what separates the two is the launch: nearly a third
# of the time passes with no weights moving. No change to the loop can win that back. A later lesson
# of this module overlaps one kernel's start with the end of the one before.
#
# The other ways forward are fewer bytes for each weight, which was module 7, and more tokens for
# each byte, which is next.

# %% [markdown] question="serving.small_layers" points=2
# **Question.** A layer has `N` = 256 and `K` = 65,536, so as many weights as the timed one. Why is
# a kernel with a warp for each row much slower there? Change the design so that it is not, and say
# what the change costs.
#
# ### BEGIN RUBRIC
# - 1 point: there are only 256 warps, about two for each SM. With four loads each they have 0.5 MB
#   in flight, a sixth of what the card needs, so latency sets the time.
# - 1 point: split each row along K, among the warps of a CTA or among CTAs. The parts must then be
#   added, through shared memory and a barrier, or through atomics or a cluster.
# ### END RUBRIC
