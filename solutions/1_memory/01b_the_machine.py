# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 45}
# ---

# %% [markdown]
# # The machine
#
# You have launched thousands of threads without asking what runs them. By the end of this lesson
# you can draw the card, say how many of your CTAs it runs at once, and show why that number sets a
# kernel's speed. Allow 45 minutes.

# %%
from math import ceil

from tvm.script import tirx as T

from autograder import check, todo
from autograder.views.probes import probe

# %% [markdown]
# ## The card
#
# A GPU is many copies of one small processor, the **SM** (streaming multiprocessor): 148 on a B200
# and 132 on an H100. Your buffers lie in the card's DRAM, which is called **HBM**, and every access
# to them passes through one shared cache, the **L2**.
#
# ![](figure:card)
#
# A launch hands the card a list of CTAs. The card starts as many as fit, and whenever one ends it
# starts another in its place. You do not choose the SM or the order, which is why a CTA must not
# count on any other CTA having run.
#
# ## The SM
#
# ![](figure:sm)
#
# An SM has four quarters, and deals a CTA's warps out among them. On each clock cycle, a quarter's
# **warp scheduler** picks one of its warps and **issues** that warp's next instruction, for all 32
# lanes at once. So an SM issues at most four instructions a cycle, however many threads it holds.
#
# The other parts have lessons of their own. The tensor cores multiply matrices, tensor memory holds
# their sums, and TMA copies tiles. These **engines** take an order from a thread and work on while
# the thread does something else.
#
# ## Hiding latency
#
# An instruction's result comes some time after it is issued: about 4 cycles for an addition, and
# over 600 for a load from HBM. That delay is its **latency**. A warp that needs a result which is
# not there yet must wait.
#
# A CPU spends most of its silicon on making such waits shorter. A GPU lets them be long, and has
# the scheduler pick another warp meanwhile. Switching is free, because nothing is saved or
# restored: every warp keeps its own registers for as long as it lives.
#
# ![](figure:latency_hiding)
#
# ## Occupancy
#
# That trick needs many warps on the SM at once, or **resident**. Their number, as a share of the 64
# that an SM can hold, is the **occupancy**. A CTA starts only when the SM has all that it needs:
#
# | An SM has | A CTA takes |
# |---|---|
# | room for 2,048 threads | its threads |
# | 65,536 registers | for each thread, the kernel's registers rounded up to a multiple of 8 |
# | 228 KiB of shared memory | what it allocates, and 1 KiB more that the system keeps |
#
# ![](figure:occupancy)
#
# A **register** holds one 4-byte variable of one thread. The compiler decides how many a kernel
# uses, and **spills** to memory what does not fit. Every check reports both numbers.
#
# ## Exercise: how many CTAs fit?
#
# In plain Python, return the number of CTAs that one SM can hold. `threads` is a multiple of 128,
# `registers` is for one thread, and `shared_bytes` is for the whole CTA. A KiB is 1,024 bytes. The
# answer may be 0: such a kernel cannot be launched.


# %% answer="memory.occupancy"
def resident_ctas(threads, registers, shared_bytes):
    ### BEGIN SOLUTION
    by_threads = 2048 // threads
    by_registers = 65536 // (threads * ceil(registers / 8) * 8)
    by_shared = 228 * 1024 // (shared_bytes + 1024)
    return min(by_threads, by_registers, by_shared)
    ### END SOLUTION


# %% test="memory.occupancy"
check("memory.occupancy", resident_ctas)

# %% [markdown] why="memory.occupancy"
# Each resource allows a whole number of CTAs, and the scarcest decides. The rounding makes cliffs:
# with 256 threads, going from 32 registers to 33 takes an SM from eight CTAs to six.

# %% [markdown]
# ## Waves
#
# The CTAs that the whole card runs at once are a **wave**. If all CTAs take equally long, a launch
# runs wave after wave, and a last wave that is nearly empty takes as long as a full one. With 148
# SMs and one CTA on each, 149 CTAs take two waves, and use just over half of the places in them.
#
# ## Exercise: the last wave
#
# A launch has `ctas` CTAs, and each of `sms` SMs holds `resident` of them. Return two numbers: how
# many waves it takes, and the share of those waves' places that it uses, from 0 to 1.


# %% answer="memory.waves"
def waves_of(ctas, sms, resident):
    ### BEGIN SOLUTION
    places = sms * resident
    waves = ceil(ctas / places)
    return waves, ctas / (waves * places)
    ### END SOLUTION


# %% test="memory.waves"
check("memory.waves", waves_of)

# %% [markdown] why="memory.waves"
# The loss is at most one wave, so it matters for a launch of two or three waves and vanishes in one
# of fifty. Kernels with a few large CTAs, such as matrix multiplies, feel it most.

# %% [markdown]
# ## Exercise: a launch of any size
#
# To see latency being hidden, you need a kernel whose number of warps you can choose. So far the
# data has fixed the launch: one thread for each element. In a **grid-stride loop** the launch is
# whatever you like, and each thread takes several elements, a whole launch apart. With 64 threads,
# thread 5 takes elements 5, 69, 133 and so on. Neighbouring lanes still take neighbouring elements.
#
# Compute `B = A + 1`, for any `n`, with `ctas` CTAs of `warps` warps. The loop is given, and runs
# often enough to cover `n`. Write one trip of it. `T.serial(..., unroll=False)` is a `range` that
# the compiler must leave as a loop, so each thread waits for one load at a time.


# %% answer="memory.grid_stride"
def add_one(n, ctas, warps):
    threads = 32 * warps
    launched = ctas * threads

    @T.prim_func
    def kernel(A: T.Buffer((n,), "float32"), B: T.Buffer((n,), "float32")):
        T.device_entry()
        cta = T.cta_id([ctas])
        thread = T.thread_id([threads])
        for trip in T.serial(ceil(n / launched), unroll=False):
            ### BEGIN SOLUTION
            i = trip * launched + cta * threads + thread
            if i < n:
                B[i] = A[i] + 1.0
            ### END SOLUTION

    return kernel


# %% test="memory.grid_stride"
check("memory.grid_stride", add_one)

# %% [markdown] why="memory.grid_stride"
# On each trip the launch as a whole covers one run of `launched` elements, so every access is
# coalesced. Giving each thread a run of its own would be just as right, and would put the lanes of
# a warp in 32 different sectors.

# %% [markdown]
# `probe` times the kernel that you last checked, once for each value in a list. Here every SM of a
# B200 gets one CTA, and the work is the same in every row. **Predict** what doubling the warps does
# to the time. The SM has no more arithmetic units than before.

# %% tags=["explore"]
probe("memory.grid_stride", n=2**21, ctas=148, warps=[1, 2, 4, 8, 16, 32])

# %% [markdown]
# At first each doubling nearly halves the time. A warp spends almost all of its life waiting for
# its load, so a second one gets in nobody's way. The gain fades when something else sets the pace:
# here the few microseconds that any launch takes, and in the end the memory itself.

# %% [markdown] question="memory.the_machine" points=2
# **Question.** A kernel with CTAs of 256 threads uses 64 registers a thread and no shared memory. A
# change makes it use 72. What happens to its occupancy? Describe one kernel that this would slow
# down, and one that it would not.
#
# ### BEGIN RUBRIC
# - 1 point: four CTAs fitted and now three do, so 32 warps become 24, or 50% becomes 37.5%.
# - 1 point: a kernel whose warps mostly wait, such as `add_one`, slows down, since fewer waits
#   overlap. One that already keeps the schedulers, an engine or the memory busy with 24 warps does
#   not. Occupancy is a means of hiding latency, and no goal in itself.
# ### END RUBRIC

# %% [markdown]
# ## What changed, and what still limits it
#
# A launch is now a number of waves, and an SM a set of warps that take turns. More warps hide more
# waiting, but they cannot make a wasteful access cheap. The next lesson counts what each access
# costs.
