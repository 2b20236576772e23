# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 60}
# ---

# %% [markdown]
# # Reductions and the roofline
#
# So far each output came from one thread. Here threads combine their values: first across a warp,
# then across a CTA. You will then work out how fast a kernel can possibly be, and write RMSNorm,
# the normalisation in most language models, at that speed. It takes about an hour.

# %%
import numpy as np
from tvm.script import tirx as T

from autograder import check, simulate, todo
from autograder.views.roofline import roofline

# %% [markdown]
# ## Shuffles
#
# The lanes of a warp can read each other's registers, with no memory and no barrier. In
# `T.cuda.__shfl_xor_sync(EVERY_LANE, value, distance, 32)`, each lane offers its `value` and gets
# back that of lane `lane ^ distance`. The first argument has one bit for each lane that takes
# part, and all of those must reach the call.
#
# ![](figure:butterfly)
#
# Below, each lane keeps the larger of its own value and its neighbour's. The step is a
# **`@T.inline` helper**, whose body is pasted into the kernel that calls it. Such a helper returns
# nothing. To hand back a result, it writes into a small local array that the caller passes in.

# %%
EVERY_LANE = T.uint32(0xFFFFFFFF)


@T.inline
def pair_max(best):
    best[0] = T.max(best[0], T.cuda.__shfl_xor_sync(EVERY_LANE, best[0], 1, 32))


def pair_maxima():
    @T.prim_func
    def kernel(A: T.Buffer((32,), "float32"), B: T.Buffer((32,), "float32")):
        T.device_entry()
        cta = T.cta_id([1])
        thread = T.thread_id([32])
        best = T.alloc_local((1,), "float32")
        best[0] = A[thread]
        pair_max(best)
        B[thread] = best[0]

    return kernel


# %% tags=["explore"]
b = np.zeros(32, dtype="float32")
simulate(pair_maxima(), np.arange(32, dtype="float32"), b)
b

# %% [markdown]
# After one exchange, each pair of lanes agrees. An exchange at distance 2 would make each group of
# four agree, and so on, doubling every time. This pattern is called a **butterfly**.
#
# ## Exercise: sum across a warp
#
# Complete `warp_sum`, so that `total[0]` ends as the sum over the warp *in every lane*. The kernel
# below it is there to test it. TIRx has this ready-made as `T.cuda.warp_sum`; write it out once.
# `**` does not work on a kernel's variables: write a power of two as `1 << k`.


# %% answer="memory.warp_sum"
@T.inline
def warp_sum(total):
    ### BEGIN SOLUTION
    for step in T.unroll(5):
        total[0] += T.cuda.__shfl_xor_sync(EVERY_LANE, total[0], 1 << step, 32)
    ### END SOLUTION


def warp_sums(rows):
    @T.prim_func
    def kernel(A: T.Buffer((rows, 32), "float32"), B: T.Buffer((rows, 32), "float32")):
        T.device_entry()
        row = T.cta_id([rows])
        thread = T.thread_id([32])
        total = T.alloc_local((1,), "float32")
        total[0] = A[row, thread]
        warp_sum(total)
        B[row, thread] = total[0]

    return kernel


# %% test="memory.warp_sum"
check("memory.warp_sum", warp_sums)

# %% [markdown] why="memory.warp_sum"
# Five doublings cover 32 lanes. Both partners of an exchange add the same two numbers, so every
# lane ends with the same bits, and no last step is needed to hand the result round.

# %% [markdown]
# ## Exercise: sum across a CTA
#
# ![](figure:cta_sum)
#
# Shuffles stop at the edge of a warp. Between warps, values go through shared memory, and that
# needs a barrier. The cheap way sends one number per warp:
#
# 1. Sum within each warp, with your `warp_sum`.
# 2. One lane of each warp stores that sum in shared memory.
# 3. After one barrier, every thread adds up the `warps` stored sums.
#
# Complete `cta_sum`, so that `total[0]` ends as the sum over the CTA in every thread. `warps` is a
# Python number from 1 to 32.
#
# A helper remembers the helpers that existed when its cell ran. If you change `warp_sum`, run this
# cell again too.


# %% answer="memory.cta_sum"
@T.inline
def cta_sum(total, warp, lane, warps):
    partial = T.alloc_shared((warps,), "float32")
    ### BEGIN SOLUTION
    warp_sum(total)
    if lane == 0:
        partial[warp] = total[0]
    T.cuda.cta_sync()
    total[0] = 0.0
    for other in T.unroll(warps):
        total[0] += partial[other]
    ### END SOLUTION


def cta_sums(rows, warps):
    @T.prim_func
    def kernel(
        A: T.Buffer((rows, warps * 32), "float32"), B: T.Buffer((rows, warps * 32), "float32")
    ):
        T.device_entry()
        row = T.cta_id([rows])
        warp = T.warp_id([warps])
        lane = T.lane_id([32])
        total = T.alloc_local((1,), "float32")
        total[0] = A[row, warp * 32 + lane]
        cta_sum(total, warp, lane, warps)
        B[row, warp * 32 + lane] = total[0]

    return kernel


# %% test="memory.cta_sum"
check("memory.cta_sum", cta_sums)

# %% [markdown] why="memory.cta_sum"
# Every thread repeats the last few additions. Leaving them to one warp would need a second barrier
# to share the result, and that costs more than a handful of broadcast loads. A kernel that called
# `cta_sum` in a loop would need a second barrier anyway, before `partial` is overwritten.

# %% [markdown]
# ## The roofline
#
# A kernel must do its arithmetic and move its bytes, and at best the two overlap. Its **arithmetic
# intensity** is the ratio between them: floating-point operations (FLOP) per byte of HBM traffic.
# That gives two ceilings on its rate, and the lower one applies:
#
# $$\text{FLOP/s} \le \min(\text{peak FLOP/s},\ \text{intensity} \times \text{bandwidth})$$
#
# ![](figure:roofline)
#
# Plotted against intensity, this is a slope that meets a flat roof. Kernels under the slope are
# **memory-bound**, and those under the roof are **compute-bound**.
#
# Take the vector add. Each element costs one addition and 12 bytes: two floats read and one
# written. Its intensity is 1/12, so at 8 TB/s it cannot pass 0.67 TFLOP/s. That is about a
# three-thousandth of what a B200's **tensor cores**, its units for multiplying matrices, can do.
#
# ## Exercise: place a matrix multiply
#
# Multiply an `m × k` matrix by a `k × n` one, all three matrices in float16. Count a multiply and
# an add as two operations, and suppose that each matrix crosses HBM exactly once. Return the
# intensity, and the ceiling in FLOP/s.


# %% answer="memory.roofline"
def place_matmul(m, n, k, peak_flops, bandwidth):
    ### BEGIN SOLUTION
    flops = 2 * m * n * k
    moved = 2 * (m * k + k * n + m * n)
    intensity = flops / moved
    return intensity, min(peak_flops, intensity * bandwidth)
    ### END SOLUTION


# %% test="memory.roofline"
check("memory.roofline", place_matmul)

# %% [markdown] why="memory.roofline"
# The operations grow with the product of all three sizes and the bytes with products of two, so
# the intensity is close to the smallest size when that is much smaller than the others. Reading
# each input once is the best case: a kernel that fetches them again sits further left.

# %% [markdown]
# Try it with `n = k = 4096`, `peak_flops=2.25e15` and `bandwidth=8e12`. With `m = 1`, as when a
# language model produces one token, the intensity is 1 and the tensor cores can be busy 0.4% of
# the time. With `m = 4096` it is 1,365, and the multiply is compute-bound.
#
# ## Exercise: RMSNorm at memory speed
#
# RMSNorm scales each row to a root mean square of 1, and then weights its columns:
#
# ```python
# Y = X / np.sqrt((X * X).mean(axis=1, keepdims=True) + 1e-5) * W
# ```
#
# That is four operations for four bytes of float16, so it is memory-bound, and the best possible
# RMSNorm takes as long as a copy. The catch is that each element is needed twice: for the sum, and
# again for the output. So read it once, and keep it in registers.
#
# One CTA of 128 threads takes a row, in slices of 1,024 elements. Sixteen bytes are 8 float16, and
# a thread's eight in slice `part` start at column `part * 1024 + thread * 8`.
#
# 1. Load the thread's elements of the row into `held`, 16 bytes at a time.
# 2. Add their squares into `total[0]`, and call your `cta_sum`.
# 3. For each slice, load eight weights into `weights`, scale `held` in place, and store it.
#
# Do the arithmetic in float32: the largest float16 is 65,504, which is less than 256². Convert
# with `T.float32(x)` and `T.float16(x)`. `T.rsqrt(x)` is `1 / sqrt(x)`. Use `T.vectorized` for the
# loops that touch `X`, `W` or `Y`, and `T.unroll` for the arithmetic.


# %% answer="memory.rmsnorm"
def rmsnorm(rows, width):
    parts = width // 1024

    @T.prim_func
    def kernel(
        X: T.Buffer((rows, width), "float16"),
        W: T.Buffer((width,), "float16"),
        Y: T.Buffer((rows, width), "float16"),
    ):
        T.device_entry()
        row = T.cta_id([rows])
        thread = T.thread_id([128])
        warp = T.warp_id([4])
        lane = T.lane_id([32])
        held = T.alloc_local((parts, 8), "float16")
        weights = T.alloc_local((8,), "float16")
        total = T.alloc_local((1,), "float32")
        total[0] = 0.0
        ### BEGIN SOLUTION
        for part in T.unroll(parts):
            for k in T.vectorized(8):
                held[part, k] = X[row, part * 1024 + thread * 8 + k]
        for part in T.unroll(parts):
            for k in T.unroll(8):
                total[0] += T.float32(held[part, k]) * T.float32(held[part, k])
        cta_sum(total, warp, lane, 4)
        scale = T.rsqrt(total[0] / width + 1e-5)
        for part in T.unroll(parts):
            for k in T.vectorized(8):
                weights[k] = W[part * 1024 + thread * 8 + k]
            for k in T.unroll(8):
                held[part, k] = T.float16(T.float32(held[part, k]) * scale * T.float32(weights[k]))
            for k in T.vectorized(8):
                Y[row, part * 1024 + thread * 8 + k] = held[part, k]
        ### END SOLUTION

    return kernel


# %% test="memory.rmsnorm"
check("memory.rmsnorm", rmsnorm)

# %% [markdown] why="memory.rmsnorm"
# This is the tuned copy with arithmetic in the middle. All of a row's loads are issued before the
# first is used, and the row waits in registers, as float16, while the CTA agrees on its scale.
# Meanwhile other CTAs on the same SM keep the memory busy. Every CTA reads all of `W`, but after
# the first few that comes from a cache.

# %% [markdown]
# Here are two of your kernels on the B200's roofline. They use no tensor cores, so the flat roof
# is that of ordinary float32 arithmetic, and the slope is the bandwidth that HBM can sustain.
# Choose a kernel to see how close it is to its ceiling. The slider shows what another memory would
# do to that ceiling. `cta_sums` is much further below the slope, because each thread loads one
# float and then waits: too few bytes are in flight.

# %% tags=["explore"]
roofline("memory.rmsnorm", "memory.cta_sum")

# %% [markdown] question="memory.reductions_and_roofline" points=2
# **Question.** A transformer computes `H = X + R`, keeps `H` for later, and then computes
# `Y = rmsnorm(H)`. All are float16 and much larger than the L2. What speed-up do you expect from
# fusing the two kernels into one? What would you gain by halving RMSNorm's arithmetic instead?
#
# ### BEGIN RUBRIC
# - 1 point: apart, they make five passes over memory (read X and R, write H; read H, write Y), or
#   10 bytes per element. Fused, they make four, or 8 bytes. The speed-up is about 1.25.
# - 1 point: next to nothing. At about 1 FLOP per byte the kernel is under the slope, where time is
#   set by bytes and the arithmetic is hidden behind the loads.
# ### END RUBRIC

# %% [markdown]
# ## What changed, and what still limits it
#
# RMSNorm now reads each element once and writes it once, and its reduction hides behind other
# CTAs' loads. Only moving fewer bytes can make it much faster, by fusing it with a neighbour or by
# using a narrower type.
#
# A large matrix multiply sits at the other end of the roofline, but only if each byte that it
# fetches is used hundreds of times. That means holding tiles in shared memory and registers, in
# just the arrangement that the tensor cores expect. Module 2 is about those arrangements.
# First, one lesson on checking a time against a real card.
