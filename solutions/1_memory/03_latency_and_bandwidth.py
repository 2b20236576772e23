# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 60}
# ---

# %% [markdown]
# # Latency and bandwidth
#
# **Latency** is how long one load takes. **Bandwidth** is how many bytes arrive each second. You
# will measure the first with a pointer chase, work out from it how many bytes must be on their way
# to reach the second, and write a copy that keeps that many in flight. It takes about an hour.

# %%
import numpy as np
from tvm.script import tirx as T

from autograder import check, simulate, todo
from autograder.views.accesses import access_map
from autograder.views.probes import probe

# %% [markdown]
# ## Timing one load
#
# ![](figure:memory_hierarchy)
#
# A load passes through up to three levels. Each is larger and further away than the last.
#
# | Level | Size on a B200 | Serves |
# |---|---|---|
# | shared memory, and the L1 cache beside it | up to 228 KiB of shared memory | one SM |
# | L2 cache | 126 MB | every SM |
# | HBM | the card's whole memory | every SM |
#
# A warp does not stop when it issues a load. It stops when it first *uses* the result. So a run of
# independent loads overlaps, and timing it says little about any one of them.
#
# ![](figure:pointer_chase)
#
# A **pointer chase** removes the overlap. Each load returns the index of the next, so none can
# start before the one before it has finished, and the time per hop is the latency:

# %%
ring = [2, 3, 1, 0]
position = 0
for hop in range(3):
    position = ring[position]  # 0 -> 2 -> 1 -> 3
position

# %% [markdown]
# ## Exercise: chase through shared memory
#
# The kernel has already copied the ring into shared memory. Let thread 0 alone start at position
# 0, make `hops` hops, and store where it ends in `End[0]`.


# %% answer="memory.chase_shared"
def chase_shared(slots, hops):
    @T.prim_func
    def kernel(Next: T.Buffer((slots,), "int32"), End: T.Buffer((1,), "int32")):
        T.device_entry()
        cta = T.cta_id([1])
        thread = T.thread_id([slots])
        ring = T.alloc_shared((slots,), "int32")
        ring[thread] = Next[thread]
        T.cuda.cta_sync()
        ### BEGIN SOLUTION
        if thread == 0:
            position = T.int32(0)
            for hop in range(hops):
                position = ring[position]
            End[0] = position
        ### END SOLUTION

    return kernel


# %% test="memory.chase_shared"
check("memory.chase_shared", chase_shared)

# %% [markdown] why="memory.chase_shared"
# One thread keeps every other load out of the way. The final store matters too: without it
# nothing depends on the chase, and the compiler deletes the loop.

# %% [markdown]
# The time of a run includes the launch and the copy. Those are the same for any number of hops,
# so the *difference* between two runs leaves only hops. `per="hops"` shows that difference.

# %% tags=["explore"]
probe("memory.chase_shared", slots=256, hops=[1024, 2048, 4096], per="hops")

# %% [markdown]
# ## Choosing the instruction
#
# In global memory, the level that answers depends on what was read before. The first visit to an
# address goes to HBM. A second visit finds it in the SM's L1 cache, and so never shows us the L2.
#
# **PTX**, NVIDIA's assembly language, has a load that skips the L1: `ld.global.cg`, for "cache at
# the global level". `T.ptx` offers each PTX instruction under its own name, with an underscore
# after Python's keywords. `.s32` is a signed 32-bit integer. The destination comes first, and
# `ptr_to` gives an element's address:


# %%
def fetch_seventh():
    @T.prim_func
    def kernel(A: T.Buffer((8,), "int32"), Out: T.Buffer((1,), "int32")):
        T.device_entry()
        cta = T.cta_id([1])
        thread = T.thread_id([1])
        value = T.int32(0)
        T.ptx.ld.global_.cg.s32(value, A.ptr_to([7]))  # value = A[7], from the L2 or beyond
        Out[0] = value

    return kernel


# %% tags=["explore"]
out = np.zeros(1, dtype="int32")
simulate(fetch_seventh(), np.arange(8, dtype="int32") * 10, out)
out

# %% [markdown]
# ## Exercise: chase through the L2 and HBM
#
# Make the same chase, straight from `Next` and past the L1. The slots of this ring are 128 bytes
# apart, because caches keep sectors in lines of four, and fetching one slot must not bring in
# another. Each holds the index in `Next` of the following slot, ready to use.


# %% answer="memory.chase_global"
def chase_global(slots, hops):
    @T.prim_func
    def kernel(Next: T.Buffer((slots * 32,), "int32"), End: T.Buffer((1,), "int32")):
        T.device_entry()
        cta = T.cta_id([1])
        thread = T.thread_id([1])
        ### BEGIN SOLUTION
        position = T.int32(0)
        for hop in range(hops):
            T.ptx.ld.global_.cg.s32(position, Next.ptr_to([position]))
        End[0] = position
        ### END SOLUTION

    return kernel


# %% test="memory.chase_global"
check("memory.chase_global", chase_global)

# %% [markdown] why="memory.chase_global"
# `position` is both the index and the destination, which is the dependency that we want to time.
# A plain `Next[position]` gives the same result, but from the second lap on it times the L1.

# %% [markdown]
# Each run starts with an empty L2. The ring below has 512 slots, so the first 512 hops go to HBM
# and all later ones stop at the L2. **Predict** how each compares with shared memory.

# %% tags=["explore"]
probe("memory.chase_global", slots=512, hops=[256, 512, 768, 1024], per="hops")

# %% [markdown]
# ## Bytes in flight
#
# ![](figure:bytes_in_flight)
#
# A thread that waits half a microsecond for every 4 bytes moves 8 MB/s. To move a million times
# that, many loads must be on their way at once. **Little's law** says how many:
#
# $$\text{bytes in flight} = \text{bandwidth} \times \text{latency}$$
#
# For 3 TB/s at 600 ns, that is 1.8 MB. Spread over 132 SMs it is about 14 KB each: with 1,024
# threads on an SM and 4 bytes to a load, every thread needs 3.3 loads in flight, so 4.
#
# ## Exercise: Little's law
#
# Return the smallest whole number of loads that each thread must keep in flight. `bandwidth` is in
# bytes per second and `latency` in seconds. Each of `sms` SMs runs `threads` threads, and a load
# brings `width` bytes to one thread.


# %% answer="memory.littles_law"
def loads_in_flight(bandwidth, latency, sms, threads, width):
    ### BEGIN SOLUTION
    bytes_per_thread = bandwidth * latency / (sms * threads)
    return int(np.ceil(bytes_per_thread / width))
    ### END SOLUTION


# %% test="memory.littles_law"
check("memory.littles_law", loads_in_flight)

# %% [markdown] why="memory.littles_law"
# The product is what the whole card must have outstanding, and every resident thread carries an
# equal share. It rounds up because one load fewer would leave the memory idle part of the time.

# %% [markdown]
# An SM holds at most 2,048 threads. With one float each, that is 8 KB in flight, where reading
# 8 TB/s on a B200 with a latency of 350 ns would take 19 KB. More threads cannot close the gap.
# Two things can: wider loads, and more loads per thread.
#
# ## Wider loads
#
# One instruction can move 16 bytes per thread, if the address is a multiple of 16. A
# `T.vectorized` loop over consecutive elements becomes one such instruction:


# %%
def double_by_fours(n):
    @T.prim_func
    def kernel(A: T.Buffer((n,), "float32"), B: T.Buffer((n,), "float32")):
        T.device_entry()
        cta = T.cta_id([n // 1024])
        thread = T.thread_id([256])
        first: T.let = (cta * 256 + thread) * 4
        for k in T.vectorized(4):
            B[first + k] = A[first + k] * 2.0

    return kernel


# %% tags=["explore"]
a = np.ones(1024, dtype="float32")
access_map(simulate(double_by_fours(1024), a, np.zeros_like(a)))

# %% [markdown]
# The compiler must be able to *prove* that the four elements are aligned and all wanted. When it
# cannot, it falls back to narrow accesses without a word. There are two common causes:
#
# - **A plain variable in the index.** `first = ...` makes a variable that could be assigned again,
#   so the compiler forgets that it is a multiple of 4. `first: T.let = ...` names the expression
#   itself. Remove `: T.let` above and look at the picture again.
# - **A guard inside the loop.** `if first + k < n` may hold for only some of the four.
#
# ## Exercise: a 16-byte copy
#
# Copy `A` to `B` for any `n`, four floats to a thread. A thread that has all four moves them 16
# bytes at a time. The thread at the ragged end moves what is left one by one.


# %% answer="memory.wide_copy"
def wide_copy(n):
    @T.prim_func
    def kernel(A: T.Buffer((n,), "float32"), B: T.Buffer((n,), "float32")):
        T.device_entry()
        cta = T.cta_id([(n + 1023) // 1024])
        thread = T.thread_id([256])
        ### BEGIN SOLUTION
        first: T.let = (cta * 256 + thread) * 4
        if first + 4 <= n:
            for k in T.vectorized(4):
                B[first + k] = A[first + k]
        else:
            for k in T.unroll(3):
                if first + k < n:
                    B[first + k] = A[first + k]
        ### END SOLUTION

    return kernel


# %% test="memory.wide_copy"
check("memory.wide_copy", wide_copy)

# %% [markdown] why="memory.wide_copy"
# The guard stands outside the vectorized loop and decides for all four elements at once. At most
# one thread of the launch has a partial group, so the speed of the other branch does not matter.

# %% [markdown]
# ## More loads per thread
#
# Kernels that need many registers or much shared memory fit only a few hundred threads on an SM.
# They keep the memory busy by issuing several loads before they use any.
#
# The loaded values need somewhere to wait. `T.alloc_local` gives each thread a private array. It
# stays in registers as long as every index is a constant, which is what `T.unroll` and
# `T.vectorized` provide:
#
# ```python
# held = T.alloc_local((2, 4), "float32")
# for k in T.vectorized(4):
#     held[0, k] = A[first + k]  # issued; nothing waits until held[0] is used
# ```
#
# ## Exercise: the tuned copy
#
# This launch has a fixed number of CTAs, which loop over the array. On each trip a CTA copies
# `depth` slices of 1,024 floats, one after another in memory. A thread's four floats of the first
# slice start at `first`. Issue all `depth` 16-byte loads, and only then store them.
#
# NVIDIA's assembler reorders instructions as it sees fit, and two given lines stop it from undoing
# your work. The attribute says that it need not save registers to fit more CTAs on an SM.
# `T.serial(..., unroll=False)` is a `range` that it must leave as a loop.


# %% answer="memory.tuned_copy"
def tuned_copy(n, ctas, depth):
    @T.prim_func
    def kernel(A: T.Buffer((n,), "float32"), B: T.Buffer((n,), "float32")):
        T.device_entry()
        T.attr({"tirx.launch_bounds_min_blocks_per_sm": 1})
        cta = T.cta_id([ctas])
        thread = T.thread_id([256])
        for trip in T.serial(n // (ctas * depth * 1024), unroll=False):
            first: T.let = (trip * ctas + cta) * depth * 1024 + thread * 4
            ### BEGIN SOLUTION
            held = T.alloc_local((depth, 4), "float32")
            for part in T.unroll(depth):
                for k in T.vectorized(4):
                    held[part, k] = A[first + part * 1024 + k]
            for part in T.unroll(depth):
                for k in T.vectorized(4):
                    B[first + part * 1024 + k] = held[part, k]
            ### END SOLUTION

    return kernel


# %% test="memory.tuned_copy"
check("memory.tuned_copy", tuned_copy)

# %% [markdown] why="memory.tuned_copy"
# No load depends on another, so the warp issues them all and first waits at the first store. A
# thread's loads are a whole slice apart, which keeps each one coalesced across the warp. The
# assembler would find this order from one unrolled loop too, because it knows that `A` and `B` do
# not overlap. It cannot do so across the trips of a real loop, or within one buffer.

# %% [markdown]
# With one CTA on each of the B200's SMs, every step of `depth` adds 4 KB in flight per SM.
# **Predict**, with your `loads_in_flight` and the HBM latency from your chase, the depth at which
# the bandwidth levels off. The probe counts the bytes read and the bytes written. Nothing waits for
# a store, so ask for half of the 8 TB/s.

# %% tags=["explore"]
n = 148 * 1024 * 96
probe("memory.tuned_copy", n=n, ctas=148, depth=[1, 2, 4, 8, 16], moved=2 * 4 * n)

# %% [markdown]
# Little's law gives a minimum, so expect to need more. The chase timed an idle memory, and in a
# busy one each load also waits in a queue. The kernel also has nothing in flight for a moment
# between trips. Measured on an H200, where the same sum gives a depth of 2, the bandwidth went on
# rising up to 8.
#
# The level is below 8 TB/s because DRAM never delivers its paper figure, and because the launch
# takes a few microseconds of so short a run.

# %% [markdown] question="memory.latency_and_bandwidth" points=2
# **Question.** A new card has twice the bandwidth of the old one, with the same latency and the
# same number of SMs. A copy that just saturated the old card runs hardly faster on the new one.
# Why? Give two changes that would help, and a limit on each.
#
# ### BEGIN RUBRIC
# - 1 point: by Little's law, bandwidth is bytes in flight over latency. The kernel keeps the same
#   bytes in flight and the latency is the same, so the bandwidth is too. It needs twice as many.
# - 1 point: two of these, each with its limit. Wider loads (the widest instruction, and
#   alignment). More loads per thread (registers). More threads per SM (2,048, or the registers and
#   shared memory that they need). Asynchronous copies into shared memory (its size).
# ### END RUBRIC

# %% [markdown]
# ## What changed, and what still limits it
#
# The latency has not changed, and no kernel can change it. The tuned copy hides it, and is now
# limited by HBM itself. So is your 16-byte copy, but it needs all 2,048 threads of each SM, where
# this one needs 256.
#
# The price is registers: 64 KB in flight takes a quarter of an SM's register file. A matrix
# multiply cannot spare that, which is why module 3 hands the copying to an engine that writes
# straight into shared memory.
