# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 55}
# ---

# %% [markdown]
# # Sectors and banks
#
# The cost of a load is set by the 32 addresses of a warp, taken together. In this lesson you find
# out which threads share a warp, predict what their addresses cost in global and in shared memory,
# and write **probes**: small kernels that each show one property of the hardware. It takes about
# 55 minutes.
#
# The probes run on any NVIDIA card from the generation called sm_80 up, RTX cards included. If this
# machine has one, they show its readings beside the model's. If not, they say that they show the
# model.

# %%
from tvm.script import tirx as T

from autograder import check, todo
from autograder.views.accesses import access_map
from autograder.views.probes import probe

# %% [markdown]
# ## Who runs together
#
# ![](figure:thread_hierarchy)
#
# Each CTA is placed on one SM and stays there, usually beside several others. Inside a CTA, threads
# are grouped twice:
#
# | Group | Size | What its members do together | Index, in TIRx |
# |---|---|---|---|
# | CTA | up to 1,024 threads | use shared memory, meet at barriers | `T.cta_id([ctas])` |
# | warpgroup | 4 warps | run some tensor-core instructions | `T.warpgroup_id([groups])` |
# | warp | 32 threads | issue each instruction | `T.warp_id_in_wg([4])` |
# | lane | 1 thread | | `T.lane_id([32])` |
#
# `T.warp_id([warps])` and `T.thread_id([threads])` count across the whole CTA instead. Declare
# whichever indices you need, as long as their extents agree. They all describe the same threads:
#
# ```python
# warp = T.warp_id([8])  # eight warps,
# lane = T.lane_id([32])  # so 256 threads
# thread = T.thread_id([256])  # always equal to warp * 32 + lane
# ```
#
# ## Exercise: a map of the threads
#
# Launch `ctas` CTAs of `warpgroups` warpgroups each, and number all their threads consecutively:
# first those of CTA 0, then those of CTA 1, and so on. Thread `i` fills row `i` of `Map` with its
# CTA, its warpgroup, its warp within that warpgroup, and its lane. With two warpgroups per CTA,
# row 421 is `[1, 1, 1, 5]`, because 421 = 256 + 128 + 32 + 5.


# %% answer="memory.thread_map"
def thread_map(ctas, warpgroups):
    @T.prim_func
    def kernel(Map: T.Buffer((ctas * warpgroups * 128, 4), "int32")):
        T.device_entry()
        ### BEGIN SOLUTION
        cta = T.cta_id([ctas])
        warpgroup = T.warpgroup_id([warpgroups])
        warp = T.warp_id_in_wg([4])
        lane = T.lane_id([32])
        i = ((cta * warpgroups + warpgroup) * 4 + warp) * 32 + lane
        Map[i, 0] = cta
        Map[i, 1] = warpgroup
        Map[i, 2] = warp
        Map[i, 3] = lane
        ### END SOLUTION

    return kernel


# %% test="memory.thread_map"
check("memory.thread_map", thread_map)

# %% [markdown] why="memory.thread_map"
# The four indices are the digits of `i` in a mixed radix. The hardware only knows the CTA and the
# thread: TIRx derives the others with shifts and masks, and works out the size of the CTA from
# their extents.

# %% [markdown]
# ## Sectors
#
# The buffers that a kernel receives live in **global memory**: DRAM (HBM, on a data-centre card)
# behind a cache, the L2, that all SMs share. Both are read in aligned 32-byte **sectors**. Byte `b`
# lies in sector `b // 32`, and a warp's load costs the number of *different* sectors that its
# lanes touch. The order of the lanes does not matter.
#
# ![](figure:sectors)
#
# | Lane `l` reads the float | Bytes | Sectors |
# |---|---|---|
# | `A[l]` | 0 to 127 | 4 |
# | `A[l + 1]` | 4 to 131 | 5 |
# | `A[2 * l]` | 0 to 251, with gaps | 8 |
# | `A[0]` | 0 to 3 | 1 |
#
# ## Exercise: predict the sectors
#
# In plain Python: lane `l` reads `A[offset + l * stride]`, and each element has `itemsize` bytes.
# Return the number of sectors that the warp touches. `A` starts on a sector boundary, and no
# element straddles two sectors.


# %% answer="memory.count_sectors"
def count_sectors(stride, offset, itemsize):
    ### BEGIN SOLUTION
    addresses = [(offset + lane * stride) * itemsize for lane in range(32)]
    return len({address // 32 for address in addresses})
    ### END SOLUTION


# %% test="memory.count_sectors"
check("memory.count_sectors", count_sectors)

# %% [markdown] why="memory.count_sectors"
# A set counts each sector once, however many lanes touch it. A formula would need special cases
# for a stride of 0, for strides past a sector, and for an offset that spills into one more sector.

# %% [markdown]
# ## Exercise: a coalescing probe
#
# Now write the kernel that shows it: `B = A[offset::stride]`, with `n` elements in `B`. Use CTAs
# of 256 threads, and let thread `i` of the launch produce `B[i]`. `n` is a multiple of 256.


# %% answer="memory.strided_copy"
def strided_copy(n, stride, offset):
    @T.prim_func
    def kernel(A: T.Buffer((offset + n * stride,), "float32"), B: T.Buffer((n,), "float32")):
        T.device_entry()
        ### BEGIN SOLUTION
        cta = T.cta_id([n // 256])
        thread = T.thread_id([256])
        i = cta * 256 + thread
        B[i] = A[offset + i * stride]
        ### END SOLUTION

    return kernel


# %% test="memory.strided_copy"
check("memory.strided_copy", strided_copy)

# %% [markdown] why="memory.strided_copy"
# Consecutive lanes have consecutive `i`, so the stores always take 4 sectors per warp and only the
# loads depend on the stride. A probe should vary one thing.

# %% [markdown]
# The picture below comes from the run that `check` made of your kernel, with a stride of 3 and an
# offset of 5. Each row is four sectors, and each number is the lane that asked for that word.
# Compare the load with `count_sectors(3, 5, 4)`, then choose the store from the menu.

# %% tags=["explore"]
access_map("memory.strided_copy")

# %% [markdown]
# `probe` times the last kernel that you checked, once for each value in a list. Every run below
# delivers the same 8 MB. **Predict** the stride at which the count of sectors stops growing.

# %% tags=["explore"]
probe("memory.strided_copy", n=2**21, offset=0, stride=[1, 2, 4, 8, 16])

# %% [markdown]
# The sectors double with the stride. The time follows only once they fill the memory's bandwidth:
# at small strides, this kernel spends most of its time starting CTAs and waiting. From a stride of
# 8 floats, each lane has a sector to itself, and the count cannot pass 32. The time still grows at
# 16, in the model as on a card, because HBM delivers sectors in pairs, wanted or not.
#
# ## Banks
#
# Shared memory is split into 32 **banks**. Picture it as a table with 32 columns, filled row by
# row with 4-byte words: word `w` is in row `w // 32` of bank `w % 32`. In one **wavefront**, each
# bank can read one of its rows. So a warp's load takes as many wavefronts as its busiest bank has
# *different* words to deliver. If that number is `n`, the load has an **n-way conflict**.
#
# ![](figure:bank_conflicts)
#
# | Lane `l` reads the word | Busiest bank | Wavefronts |
# |---|---|---|
# | `l` | one word in each | 1 |
# | `2 * l` | bank 0 has words 0 and 32 | 2 |
# | `32 * l` | bank 0 has all 32 | 32 |
# | `33 * l` | one word in each | 1 |
#
# ## Exercise: build a conflict
#
# Build a conflict of any degree from 1 to 32. Split the lanes into groups of `ways` consecutive
# lanes; the last group may be smaller. Group `g` uses bank `g`: its first lane starts at row 0 of
# that bank, its second at row 1, and so on.
#
# One load is too quick to time. So add up `turns` words, beginning at the lane's start and moving
# on by 33 words each turn (one row down, one bank along), wrapping around at 1,024. All lanes move
# together, so every load has the same conflict.
#
# A `range` loop in a kernel is a real loop on the GPU, though the compiler may **unroll** a short
# one: write its turns out in full. A variable such as `total` lives in a register, and its first
# value fixes its type.


# %% answer="memory.bank_conflict"
def bank_conflict(ways, turns, ctas):
    @T.prim_func
    def kernel(A: T.Buffer((1024,), "int32"), Sums: T.Buffer((ctas, 256), "int32")):
        T.device_entry()
        cta = T.cta_id([ctas])
        thread = T.thread_id([256])
        lane = T.lane_id([32])
        table = T.alloc_shared((1024,), "int32")
        for step in T.unroll(4):
            table[step * 256 + thread] = A[step * 256 + thread]
        T.cuda.cta_sync()
        total = T.int32(0)
        ### BEGIN SOLUTION
        start = (lane % ways) * 32 + lane // ways
        for turn in range(turns):
            total += table[(start + 33 * turn) % 1024]
        ### END SOLUTION
        Sums[cta, thread] = total

    return kernel


# %% test="memory.bank_conflict"
check("memory.bank_conflict", bank_conflict)

# %% [markdown] why="memory.bank_conflict"
# `lane // ways` is the group, and so the bank. `lane % ways` is the place in the group, and so the
# row, and rows are 32 words apart. Each turn rotates the banks but keeps the groups together. The
# step of 33 stops the compiler from helping: it would load a repeated address only once, and could
# merge neighbouring words into one wide load.

# %% [markdown]
# Here is your 4-way conflict. Each column is a bank, and each row is a wavefront. Move the slider
# to step through the turns.

# %% tags=["explore"]
access_map("memory.bank_conflict", instruction="ld.shared")

# %% [markdown]
# An SM serves one wavefront per cycle. **Predict** how the time grows with `ways`, beyond the few
# microseconds that it takes to launch the kernel and fill the table.

# %% tags=["explore"]
probe("memory.bank_conflict", turns=128, ctas=592, ways=[1, 2, 4, 8, 16, 32])

# %% [markdown]
# ## Exercise: a broadcast
#
# Only *different* words conflict. When several lanes want the *same* word, the bank reads it once
# and hands it to all of them. This is a **broadcast**, and it makes shared memory a good home for
# a small table that every thread walks in step.
#
# ![](figure:broadcast)
#
# Evaluate a polynomial at `n` points, as `np.polyval(C, X)` does:
#
# ```python
# y = 0
# for k in range(terms):
#     y = y * x + C[k]
# ```
#
# First copy the `terms` coefficients into shared memory, one per thread. There are at most 256 of
# them. Then have each thread evaluate one point, reading the coefficients from there.


# %% answer="memory.broadcast"
def polynomial(n, terms):
    @T.prim_func
    def kernel(
        C: T.Buffer((terms,), "float32"), X: T.Buffer((n,), "float32"), Y: T.Buffer((n,), "float32")
    ):
        T.device_entry()
        cta = T.cta_id([n // 256])
        thread = T.thread_id([256])
        x = X[cta * 256 + thread]
        y = T.float32(0)
        ### BEGIN SOLUTION
        coefficients = T.alloc_shared((terms,), "float32")
        if thread < terms:
            coefficients[thread] = C[thread]
        T.cuda.cta_sync()
        for k in T.unroll(terms):
            y = y * x + coefficients[k]
        ### END SOLUTION
        Y[cta * 256 + thread] = y

    return kernel


# %% test="memory.broadcast"
check("memory.broadcast", polynomial)

# %% [markdown] why="memory.broadcast"
# The index `k` is the same in every lane, so each read is a broadcast. The barrier stands outside
# the `if`, because every thread of the CTA has to reach it, including those that copied nothing.

# %% [markdown]
# This run has five terms. If the loop was unrolled, the compiler merges the first four reads into
# one load of 16 bytes a lane, and the map opens on two rows of four cells marked ×16. So wide a
# load serves half of the warp at a time, so it takes two wavefronts in place of four. Move the
# slider on to the fifth term: its single cell, marked ×32, is one word going to the whole warp.

# %% tags=["explore"]
access_map("memory.broadcast", instruction="ld.shared")

# %% [markdown] question="memory.sectors_and_banks" points=2
# **Question.** Lane `l` reads the float at index `3 * l` of an aligned array. How many sectors
# does that cost if the array is in global memory, and how many wavefronts if it is in shared
# memory? Explain why the same stride wastes one and not the other.
#
# ### BEGIN RUBRIC
# - 1 point: 12 sectors, three times the minimum, and 1 wavefront.
# - 1 point: global memory charges for every sector in the span, gaps included. Shared memory only
#   charges when two words fall in one bank, and since 3 shares no factor with 32, `3 * l % 32`
#   takes all 32 values.
# ### END RUBRIC

# %% [markdown]
# ## What changed, and what still limits it
#
# You can now price an access from its index. In global memory, count the different sectors. In
# shared memory, count the different words in the busiest bank.
#
# Yet at a stride of 1, with no sector wasted, the coalescing probe is still far from the 8 TB/s
# that a B200 offers on paper. Wasting nothing is not enough: a kernel also has to ask for enough
# at once. That is the next lesson.
