# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 45}
# ---

# %% [markdown]
# # What the compiler does
#
# `Tx.cta.copy` is one line, and the card has no such instruction. You will follow that line through
# the compiler to the machine code, predict the one choice in it that decides its speed, and then do
# the compiler's job by hand. Allow 45 minutes.

# %%
from math import gcd

from tvm.backend.cuda.tile_primitive.tma_utils import SwizzleMode, mma_shared_layout
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import check, todo
from autograder.views.accesses import access_map
from autograder.views.listing import generated_code

# %% [markdown]
# ## Five forms of one kernel
#
# ![](figure:compiler_stages)
#
# TVM first **lowers** each tile primitive: it looks at the two slices and their layouts, picks a
# way to do the job, and writes that out as loops over single threads' work. It prints the result as
# CUDA C++. NVIDIA's compiler, NVRTC, turns that into **PTX**, an assembly language for an imaginary
# GPU with as many registers as it likes. Last, the assembler `ptxas` makes **SASS**, the machine
# code of one kind of card.
#
# This kernel takes a small tile into shared memory and out again.


# %%
@T.prim_func
def round_trip(X: T.Buffer((8, 64), "float16"), Y: T.Buffer((8, 64), "float16")):
    T.device_entry()
    T.cta_id([1])
    T.thread_id([32])
    tile = T.alloc_shared((8, 64), "float16")
    Tx.cta.copy(tile[:, :], X[:, :])
    T.cuda.cta_sync()
    Tx.cta.copy(Y[:, :], tile[:, :])


# %% [markdown]
# **Predict** how many load instructions each thread runs for the first copy. The tile is 1,024
# bytes. Then open the four listings in turn, with the guide below.

# %% tags=["explore"]
generated_code(round_trip)

# %% [markdown]
# - **Lowered TIRx.** Find `f * 256 + tid * 8`. The tile has become flat, and a thread moves 8
#   float16 values, or **halves**, in each of two rounds.
# - **CUDA.** Scroll to the end. The kernel is the last function, and says the same in C++. The
#   small functions just above it each wrap one PTX instruction.
# - **PTX.** Find `ld.global.v4.u32`, a load of 16 bytes. The loop has been written out: load,
#   store, load, store.
# - **SASS.** Find `LDG.E.128`. Both loads now come first, so that their latencies overlap.
#
# ![](figure:copy_shares)
#
# SASS has no manual, but a few names go a long way. On an instruction's name, `.64` or `.128` is a
# width in bits.
#
# | SASS | Meaning |
# |---|---|
# | `LDG`, `STG` | load from and store to global memory |
# | `LDS`, `STS` | the same for shared memory |
# | `LDL`, `STL` | the same for *local* memory: values that could not stay in registers |
# | `BAR`, `BRA` | a barrier; a branch |
# | `IMAD`, `FFMA` | multiply-add, on integers and on floats |
#
# When a kernel is slower than you expect, look there for three things: accesses that are narrower
# than you meant, `LDL` or `STL`, and a `BRA` between loads that should be in flight together.
#
# ## How wide is a copy?
#
# An access of `w` bytes must start at a multiple of `w`, where `w` is a power of two up to 16. The
# compiler picks one width for the whole copy, and it must be able to *prove* that width right for
# every thread. All that it knows is that the buffer itself is aligned, and the numbers in your
# slice. It never warns when the answer is small.
#
# ## Exercise: predict the width
#
# `X` is a row-major matrix with `pitch` elements to a row, each of `itemsize` bytes. Thread `t`
# runs
#
# ```python
# Tx.copy(mine[:], X[t, first : first + count])
# ```
#
# Return the bytes that each load instruction moves: the widest that suits the start of every
# thread's slice, and that the slice holds a whole number of. `gcd(a, b, c)` is the greatest common
# divisor of any number of integers.


# %% answer="layout.copy_width"
def copy_width(itemsize, pitch, first, count):
    ### BEGIN SOLUTION
    return gcd(16, pitch * itemsize, first * itemsize, count * itemsize)
    ### END SOLUTION


# %% test="layout.copy_width"
check("layout.copy_width", copy_width)

# %% [markdown] why="layout.copy_width"
# Thread `t` starts at byte `(t * pitch + first) * itemsize`. That is a multiple of `w` for every
# `t` just when both terms are. The divisors of 16 are exactly the widths that exist. So one odd
# number anywhere, such as a row padded by one element, makes every access narrow.

# %% [markdown]
# ## Exercise: be the compiler
#
# With a swizzled destination, lowering has one more job: to put each 16-byte chunk where the layout
# says. Do that yourself, for `rows` rows of 64 halves, with 128 threads. `rows` is a multiple of 16
# up to 256.
#
# `raw` is the shared memory as a flat array with no layout. The last line reads the same bytes
# through the 128-byte swizzle, so `Y` equals `X` only if every chunk is in its place.
#
# 1. Number the tile's chunks in row-major order. A row has eight. In each round, consecutive
#    threads take consecutive chunks, as in the figure.
# 2. The 128-byte swizzle stores chunk `c` of row `r` in place `c ^ (r % 8)` of that row.
# 3. Move each chunk with one 16-byte load and one 16-byte store. A `T.vectorized(8)` loop does it,
#    if the compiler can see that both indices start at a multiple of 8. Name their parts with
#    `T.let`, as in `row: T.let = ...`, and multiply by 8 last.


# %% answer="layout.copy_by_hand"
def copy_by_hand(rows):
    swizzled = mma_shared_layout("float16", SwizzleMode.SWIZZLE_128B_ATOM, (rows, 64))

    @T.prim_func
    def kernel(X: T.Buffer((rows, 64), "float16"), Y: T.Buffer((rows, 64), "float16")):
        T.device_entry()
        T.cta_id([1])
        thread = T.thread_id([128])
        raw = T.alloc_shared((rows * 64,), "float16", align=1024)
        ### BEGIN SOLUTION
        for turn in T.unroll(rows // 16):
            row: T.let = turn * 16 + thread // 8
            chunk: T.let = thread % 8
            place: T.let = chunk ^ (row % 8)
            for i in T.vectorized(8):
                raw[(row * 8 + place) * 8 + i] = X[row, chunk * 8 + i]
        ### END SOLUTION
        T.cuda.cta_sync()
        Tx.cta.copy(Y[:, :], raw.view(rows, 64, layout=swizzled)[:, :])

    return kernel


# %% test="layout.copy_by_hand"
check("layout.copy_by_hand", copy_by_hand)

# %% [markdown] why="layout.copy_by_hand"
# Eight threads share a row, so a warp loads 512 consecutive bytes. The XOR only reorders those
# eight among the eight bank groups, so the stores have no conflict. A thread's rows are 16 apart,
# which leaves `row % 8` the same in every round: the assembler computes the XOR once.

# %% tags=["explore"]
access_map("layout.copy_by_hand", instruction="st.shared")

# %% [markdown] question="layout.compiler" points=2
# **Question.** A colleague counts the instructions in a kernel's PTX, finds loads and stores
# alternating, and concludes that each thread has only one load in flight. Why may that be wrong?
# Name one other thing that the PTX cannot tell them.
#
# ### BEGIN RUBRIC
# - 1 point: the assembler reorders instructions. In `round_trip` it moves both loads before the
#   first store. Only the SASS shows the order that runs.
# - 1 point: any of these. How many registers the kernel uses, and so its occupancy. Whether it
#   spills. Whether neighbouring accesses were merged, or a loop unrolled further.
# ### END RUBRIC

# %% [markdown]
# ## What changed, and what still limits it
#
# A tile primitive is no longer magic: it is a loop that you could write, chosen from what the
# compiler can prove about your slices. When it chooses badly, the listings show where. But even the
# best such loop takes the threads' time and registers. Module 3 hands the copy to an engine.
