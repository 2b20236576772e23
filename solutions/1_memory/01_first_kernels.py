# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 40}
# ---

# %% [markdown]
# # First kernels
#
# You will write two GPU kernels: a vector add, which takes about five minutes, and a matrix
# transpose that runs as fast as a copy. Allow 40 minutes in all.
#
# You need no GPU. Your kernels are compiled for a real one, run in a simulator on your CPU, and
# timed by a model of an NVIDIA B200. Run each cell in turn with Shift+Enter. The first one takes
# a few seconds.

# %%
import numpy as np
from tvm.script import tirx as T

from autograder import check, estimate, simulate, todo

# %% [markdown]
# ## A kernel to read
#
# A kernel is a function that thousands of threads run at once. Threads come in groups called
# **CTAs** (CUDA's thread blocks). Each thread asks which CTA it is in and which thread it is, and
# uses the two numbers to choose its share of the work.
#
# ![](figure:threads_to_elements)
#
# This kernel doubles `n` numbers, one per thread. It is written in **TIRx**, the Python dialect
# of the Apache TVM compiler.


# %%
def double(n):
    @T.prim_func
    def kernel(A: T.Buffer((n,), "float32"), B: T.Buffer((n,), "float32")):
        T.device_entry()  # what follows runs on the GPU, in every thread
        cta = T.cta_id([n // 256])  # launch n // 256 CTAs; which one is this?
        thread = T.thread_id([256])  # give each CTA 256 threads; which one is this?
        i = cta * 256 + thread
        B[i] = A[i] * 2.0

    return kernel


# %% [markdown]
# - `double` is a **builder**: plain Python that returns a kernel for one size. Inside the kernel,
#   `n` is a constant.
# - Python never runs the body of a `@T.prim_func`. TVM reads its text and compiles it. So `if`
#   and `for` work there, but Python's `print` and NumPy do not.
# - `T.cta_id` and `T.thread_id` do two jobs: they set the size of the launch, and they return the
#   index that CUDA calls `blockIdx.x` or `threadIdx.x`.
#
# `simulate` runs a kernel on NumPy arrays, and writes its results into them.

# %% tags=["explore"]
a = np.arange(512, dtype="float32")
b = np.zeros_like(a)
simulate(double(512), a, b)
b[:5], b[-5:]

# %% [markdown]
# To see what a thread has, print it with `T.cuda.printf`. The format is C's: `%d` for an integer
# and `%f` for a float. Every thread that reaches the call prints, so put it under an `if`.
#
# **Predict** the `i` of thread 1 in each of the two CTAs.


# %%
@T.prim_func
def show(A: T.Buffer((512,), "float32")):
    T.device_entry()
    cta = T.cta_id([2])
    thread = T.thread_id([256])
    i = cta * 256 + thread
    if thread < 2:
        T.cuda.printf("CTA %d, thread %d: A[%d] is %f\n", cta, thread, i, A[i])


# %% tags=["explore"]
simulate(show, np.arange(512, dtype="float32") / 4)

# %% [markdown]
# ## Exercise: vector add
#
# `double` only works when `n` is a multiple of 256. For `n = 1000` it launches three CTAs and
# misses the last 232 elements. The kernel below rounds up to four CTAs, which leaves 24 threads
# with no element of their own. They must not touch memory.
#
# Replace the `todo(...)` line so that `C = A + B`, for any `n` from 1 up. Then run that cell and
# the `check` below it.


# %% answer="memory.vector_add"
def vector_add(n):
    @T.prim_func
    def kernel(
        A: T.Buffer((n,), "float32"), B: T.Buffer((n,), "float32"), C: T.Buffer((n,), "float32")
    ):
        T.device_entry()
        cta = T.cta_id([(n + 255) // 256])
        thread = T.thread_id([256])
        ### BEGIN SOLUTION
        i = cta * 256 + thread
        if i < n:
            C[i] = A[i] + B[i]
        ### END SOLUTION

    return kernel


# %% test="memory.vector_add"
check("memory.vector_add", vector_add)

# %% [markdown] why="memory.vector_add"
# CTAs come whole, so the launch rounds up and the guard switches off the spare threads. It covers
# the loads as well as the store: a read past the end is a bug even when its value is thrown away.
# Neighbouring threads take neighbouring elements, which lets the hardware serve 32 of them with
# one request.

# %% [markdown]
# `check` builds your kernel for several sizes, compares its results with PyTorch's, and compares
# its modelled time with that of a reference solution. Check as often as you like. Take the guard
# out once, to see what a failure looks like. Whatever your kernel prints appears under the report.
#
# Every exercise has three hints, from a nudge to nearly the answer, and a solution. Buttons under
# the report open them.
#
# ## Why a transpose is slow
#
# The hardware runs threads 32 at a time. Such a group is a **warp**, and its threads are its
# **lanes**. When a warp loads or stores, its 32 addresses travel together, and memory answers in
# aligned pieces of 32 bytes called **sectors**. Thirty-two neighbouring floats fill 4 sectors.
# Thirty-two floats from different rows need 32 sectors, of which seven eighths go unused.
#
# ![](figure:transpose_sectors)
#
# Here is the obvious transpose. Each CTA takes one 64 × 64 tile. Given two extents, `T.cta_id`
# and `T.thread_id` return two indices, and the first one varies fastest: the lanes of a warp have
# consecutive `x` and the same `y`. The 64 × 4 threads cover four rows at a time, so the tile takes
# 16 steps. `T.unroll` is a `range` that the compiler writes out in full.


# %%
def direct_transpose(m, n):
    @T.prim_func
    def kernel(A: T.Buffer((m, n), "float32"), B: T.Buffer((n, m), "float32")):
        T.device_entry()
        tile_row, tile_column = T.cta_id([m // 64, n // 64])
        x, y = T.thread_id([64, 4])
        top = tile_row * 64  # the tile's first element is A[top, left]
        left = tile_column * 64
        for step in T.unroll(16):
            row = step * 4 + y
            B[left + x, top + row] = A[top + row, left + x]

    return kernel


# %% [markdown]
# **Predict** before you run the next cell. A 64 × 64 matrix of floats fills 512 sectors. How many
# will the loads touch, and how many the stores?

# %% tags=["explore"]
a = np.arange(64 * 64, dtype="float32").reshape(64, 64)
direct = simulate(direct_transpose(64, 64), a, np.zeros_like(a))
direct.counters["global_load_sectors"], direct.counters["global_store_sectors"]

# %% [markdown]
# The loads run along a row of `A` and touch 512 sectors: they are **coalesced**. The stores run
# down a column of `B` and touch 4,096. Swapping the roles of `x` and `row` would only move the
# waste to the loads.
#
# ## Shared memory
#
# The way out is to turn the tile around somewhere that has no sectors. **Shared memory** is a
# small, fast scratchpad on the chip. Each CTA gets its own, and all of its threads can use it.
#
# This kernel reverses each run of 256 numbers. Every thread reads a value that another thread
# wrote. Warps run at their own pace, so a **barrier** must stand between the writes and the
# reads: no thread passes `T.cuda.cta_sync()` until every thread of its CTA has reached it.


# %%
def reverse_runs(n):
    @T.prim_func
    def kernel(A: T.Buffer((n,), "float32"), B: T.Buffer((n,), "float32")):
        T.device_entry()
        cta = T.cta_id([n // 256])
        thread = T.thread_id([256])
        staged = T.alloc_shared((256,), "float32")
        staged[thread] = A[cta * 256 + thread]
        T.cuda.cta_sync()
        B[cta * 256 + thread] = staged[255 - thread]

    return kernel


# %% tags=["explore"]
a = np.arange(256, dtype="float32")
simulate(reverse_runs(256), a, np.zeros_like(a))

# %% [markdown]
# Delete the barrier and run both cells again. A real GPU might give the right numbers a thousand
# times before it gave a wrong one. The simulator reports the race every time.
#
# ## Exercise: transpose
#
# ![](figure:tile_turn)
#
# Make `B = A.T`, where `m` and `n` are multiples of 64. Copy the CTA's tile of `A` into shared
# memory, wait, and write it out transposed. In both loops, consecutive `x` must touch consecutive
# addresses of `A` or `B`. The transposed tile starts at `B[left, top]`.
#
# Begin with a 64 × 64 shared tile. A right answer of that shape earns only part of the points:
# the report says why, and the next section explains it.


# %% answer="memory.transpose"
def transpose(m, n):
    @T.prim_func
    def kernel(A: T.Buffer((m, n), "float32"), B: T.Buffer((n, m), "float32")):
        T.device_entry()
        tile_row, tile_column = T.cta_id([m // 64, n // 64])
        x, y = T.thread_id([64, 4])
        top = tile_row * 64
        left = tile_column * 64
        ### BEGIN SOLUTION
        tile = T.alloc_shared((64, 65), "float32")
        for step in T.unroll(16):
            row = step * 4 + y
            tile[row, x] = A[top + row, left + x]
        T.cuda.cta_sync()
        for step in T.unroll(16):
            row = step * 4 + y
            B[left + row, top + x] = tile[x, row]
        ### END SOLUTION

    return kernel


# %% test="memory.transpose"
check("memory.transpose", transpose)

# %% [markdown] why="memory.transpose"
# `x` is the last index of both `A` and `B`, so every global access is coalesced. The turn happens
# in shared memory, which is written as `tile[row, x]` and read as `tile[x, row]`. With 65 floats
# to a row, `tile[x, row]` lies in bank `(x + row) % 32`, so the lanes of a warp use 32 different
# banks. The spare column is never read or written.

# %% [markdown]
# ## Banks
#
# Shared memory has no sectors, but it has a rule of its own. It is built from 32 **banks**, and
# consecutive 4-byte words go to consecutive banks: word `w` lives in bank `w % 32`. Each bank
# delivers one word at a time. If the lanes of a warp want different words from the same bank, the
# access is replayed until all are served. Each pass is a **wavefront**, and the need for more than
# one is a **bank conflict**.
#
# ![](figure:column_in_one_bank)
#
# In a 64 × 64 tile, `tile[r, c]` is word `64 * r + c`, in bank `c % 32`. A warp that reads down a
# column asks one bank for 32 words, and takes 32 wavefronts.
#
# Nothing obliges a row of the shared tile to be exactly as long as the data in it. Find a row
# length that spreads a column over all 32 banks, change your kernel, and check it again.
#
# `estimate` models the time of any kernel. Here is the direct transpose at the size that `check`
# times, to set beside your two. Read only the time for now: the next lessons name the rest.

# %% tags=["explore"]
estimate(direct_transpose(4096, 4096), gpu="B200")

# %% [markdown] question="memory.first_kernels" points=2
# **Question.** A colleague pads the shared tile to 64 × 66, "to be safe". How many wavefronts does
# a warp now need to read 32 elements of one column? Which row lengths need only one, and why?
#
# ### BEGIN RUBRIC
# - 1 point: two wavefronts. Lane `x` reads bank `(2 * x + c) % 32`, so lanes `x` and `x + 16` ask
#   the same bank for different words.
# - 1 point: any odd length. It shares no factor with 32, so 32 consecutive rows start in 32
#   different banks.
# ### END RUBRIC

# %% [markdown]
# ## What changed, and what still limits it
#
# All three transposes move the same bytes. The direct one touches eight times as many sectors as
# its stores need. The square tile cures that, and pays 32 wavefronts for each read of a column.
# The padded tile has neither cost, and what remains is the time to read `A` and write `B` once.
#
# The next lesson looks at the machine that ran them. The one after it takes sectors and banks one
# at a time, until you can predict both from an index expression.
