# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 90}
# ---

# %% [markdown]
# # Project: add and normalise
#
# From here on the cell is blank. Each project gives a specification, a checklist and milestones,
# and the design is yours. Use TVM alone: a kernel that calls `autograder.kit` does not count,
# because the point is code that you can take with you. Earlier notebooks are yours to consult, and
# so is the TIRx quick reference. This one needs module 1. Allow an hour and a half.

# %%
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import check, todo

# %% [markdown]
# ## Specification
#
# Between the layers of a transformer stand two small steps. The layer's output `X` is added to the
# **residual** `R`, and each row of the sum is normalised. Done apart, they write the sum and read
# it back. Fused, every byte moves once.
#
# ![](figure:add_and_normalise)
#
# ```python
# H = X + R
# mean = H.mean(axis=1, keepdims=True)
# variance = ((H - mean) ** 2).mean(axis=1, keepdims=True)
# Y = (H - mean) / np.sqrt(variance + 1e-5) * W + B
# ```
#
# | | |
# |---|---|
# | Builder | `add_and_normalise(width)`, where `width` is 1,024, 2,048, 3,072 or 4,096 |
# | Arguments, in order | `X`, `R`, `W`, `B`, and the outputs `H` and `Y`, all float16 |
# | Shapes | `W` and `B` are `(width,)`, and the others `(rows, width)` |
# | Rows | any number from 1 up, **known only at run time** |
# | Data | some rows have a mean near 1,000 and a small spread; some are constant |
# | Rounding | the mean and the variance may come from the sum before or after it is rounded |
# | Timed at | 4,096 rows of 4,096 |
#
# ## A size that comes from the arguments
#
# A server cannot compile again for each batch. So declare the size as a variable, and take each
# buffer that depends on it as a `T.handle`. The launch reads `n` from the shapes that it is given,
# and the grid may be any formula of it.


# %%
@T.prim_func
def negate(a: T.handle, b: T.handle):
    n = T.int32()
    A = T.match_buffer(a, (n, 32), "float32")
    B = T.match_buffer(b, (n, 32), "float32")
    T.device_entry()
    row = T.cta_id([n])
    lane = T.thread_id([32])
    B[row, lane] = -A[row, lane]


# %% tags=["explore"]
import numpy as np

from autograder import simulate

for n in (2, 5):
    b = np.zeros((n, 32), "float32")
    simulate(negate, np.ones((n, 32), "float32"), b)
    print(n, "rows:", b[:, 0])

# %% [markdown]
# ## Design checklist
#
# Answer these on paper before you type.
#
# 1. How many bytes must move at the timed shape? At 7 TB/s, how long is that?
# 2. Who owns a row: a warp or a CTA? How many registers does each thread's share take?
# 3. Is every global access 16 bytes wide, with neighbouring lanes on neighbouring addresses?
# 4. How many bytes does an SM have in flight while one of its CTAs is reducing?
# 5. In which type do you add up? What does the mean of the squares, less the square of the mean,
#    give in float32 for a row near 1,000?
# 6. If two reductions share a buffer, what keeps the second from overwriting the first too soon?
#
# ## Milestones
#
# One check scores them all, so run it after each step.
#
# | Milestone | Points |
# |---|---|
# | Right, for any number of rows | 6 |
# | `X` and `R` are read once, and `H` never | 2 |
# | At least 90% of the speed of a plain copy of the same bytes, both modelled on a B200 | 4 |


# %% answer="project.layer_norm"
### BEGIN SOLUTION
def add_and_normalise(width):
    threads, pieces = 128, width // 1024

    @T.inline
    def average(value, slots, thread):
        value[0] = T.cuda.warp_sum(value[0])
        if thread % 32 == 0:
            slots[thread // 32] = value[0]
        T.cuda.cta_sync()
        value[0] = (slots[0] + slots[1] + slots[2] + slots[3]) / width

    @T.prim_func
    def kernel(
        x: T.handle,
        r: T.handle,
        W: T.Buffer((width,), "float16"),
        B: T.Buffer((width,), "float16"),
        h: T.handle,
        y: T.handle,
    ):
        rows = T.int32()
        X = T.match_buffer(x, (rows, width), "float16")
        R = T.match_buffer(r, (rows, width), "float16")
        H = T.match_buffer(h, (rows, width), "float16")
        Y = T.match_buffer(y, (rows, width), "float16")
        T.device_entry()
        row = T.cta_id([rows])
        thread = T.thread_id([threads])
        kept, other = [T.alloc_local((pieces, 8), "float16") for _ in range(2)]
        gain, shift = [T.alloc_local((8,), "float16") for _ in range(2)]
        mean, spread = [T.alloc_local((1,), "float32") for _ in range(2)]
        for_mean, for_spread = [T.alloc_shared((4,), "float32") for _ in range(2)]

        for piece in T.unroll(pieces):
            for i in T.vectorized(8):
                kept[piece, i] = X[row, (piece * threads + thread) * 8 + i]
            for i in T.vectorized(8):
                other[piece, i] = R[row, (piece * threads + thread) * 8 + i]
        mean[0] = 0.0
        for piece in T.unroll(pieces):
            for i in T.unroll(8):
                kept[piece, i] += other[piece, i]
                mean[0] += T.float32(kept[piece, i])
            for i in T.vectorized(8):
                H[row, (piece * threads + thread) * 8 + i] = kept[piece, i]
        average(mean, for_mean, thread)

        spread[0] = 0.0
        for piece in T.unroll(pieces):
            for i in T.unroll(8):
                off: T.let = T.float32(kept[piece, i]) - mean[0]
                spread[0] += off * off
        average(spread, for_spread, thread)
        scale = T.rsqrt(spread[0] + 1e-5)

        for piece in T.unroll(pieces):
            for i in T.vectorized(8):
                gain[i] = W[(piece * threads + thread) * 8 + i]
            for i in T.vectorized(8):
                shift[i] = B[(piece * threads + thread) * 8 + i]
            for i in T.unroll(8):
                normal: T.let = (T.float32(kept[piece, i]) - mean[0]) * scale
                kept[piece, i] = T.float16(normal * T.float32(gain[i]) + T.float32(shift[i]))
            for i in T.vectorized(8):
                Y[row, (piece * threads + thread) * 8 + i] = kept[piece, i]

    return kernel


### END SOLUTION
### BEGIN STARTER
# def add_and_normalise(width):
#     todo("a whole kernel, of about 50 lines")
### END STARTER


# %% test="project.layer_norm"
check("project.layer_norm", add_and_normalise)

# %% [markdown] why="project.layer_norm"
# A CTA of 128 threads owns a row, and holds it in registers as float16. All of its loads are issued
# before any is used, and several CTAs share an SM, so others load while one reduces. The second
# pass over the registers costs no memory traffic, and makes the variance exact. Each reduction has
# slots of its own, which saves a barrier.

# %% [markdown] question="project.fusion" points=2
# **Question.** A server that is decoding calls your kernel with 16 rows. What limits it then? And
# why is `width` fixed when the kernel is built, if `rows` need not be?
#
# ### BEGIN RUBRIC
# - 1 point: latency, not bandwidth. Sixteen rows use at most 16 SMs, so the time is that of the
#   launch, one round of loads and two reductions: a few microseconds, however few the bytes.
# - 1 point: `width` sets how much each thread holds, and an array stays in registers only if its
#   size and indices are constants. `rows` only sets the size of the grid.
# ### END RUBRIC

# %% [markdown]
# ## What changed, and what still limits it
#
# You took a kernel from a formula to the speed of memory. Only moving fewer bytes could make it
# faster, as by folding the add into the epilogue of the GEMM before it. The next project writes
# such an epilogue.
