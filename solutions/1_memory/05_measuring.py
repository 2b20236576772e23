# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 50}
# ---

# %% [markdown]
# # Measuring honestly
#
# The course's times come from a model. One day you will time a kernel on a card, and the first
# number that you get will be wrong. You will write a stopwatch that avoids the usual mistakes, and
# read a profiler's report. The readings here were recorded on a real H100, so you need no card.
# Allow 50 minutes.

# %%
from statistics import median

from tvm.script import tirx as T

from autograder import check, todo
from autograder.views.readings import clocks, profiles, stopwatches

# %% [markdown]
# ## One kernel, five times
#
# Here is the lesson's patient. It exchanges neighbouring elements through shared memory. `stride`
# spreads its loads, `pitch` spreads its shared words, and `ctas` sets how much of the card it uses.
# `warp_sync` is a barrier for one warp, which is enough here: `thread ^ 1` is in the same warp.


# %%
def patient(n, stride=1, pitch=1, ctas=1056):
    @T.prim_func
    def kernel(A: T.Buffer((n * stride,), "float32"), B: T.Buffer((n,), "float32")):
        T.device_entry()
        cta = T.cta_id([ctas])
        thread = T.thread_id([256])
        words = T.alloc_shared((256 * pitch,), "float32")
        for trip in T.serial(n // (ctas * 256), unroll=False):
            i = (trip * ctas + cta) * 256 + thread
            words[thread * pitch] = A[i * stride]
            T.cuda.warp_sync()
            B[i] = words[(thread ^ 1) * pitch]
            T.cuda.warp_sync()

    return kernel


# %% [markdown]
# The same launch of it was timed in five ways. **Predict** which way gives the shortest time.

# %% tags=["explore"]
stopwatches(patient)

# %% [markdown]
# Each of the five is a true reading of something. Only the cold one is the kernel as a layer of a
# network meets it, and that is what the course's model estimates.
#
# - **A launch does not wait.** It puts the kernel in a queue and returns, so the host's clock times
#   only that. Waiting for the card cures it, but adds the cost of the launch and of the wait.
# - **An event** is a marker in the same queue, at which the card reads its own clock. Two events
#   round a kernel time the kernel, if the card has other work to do until all three are queued.
#   Otherwise it reaches the first event early, and times the host's delay too. Emptying the cache
#   is such work, so do not wait after it.
# - **The first launch** loads the code. Throw it away: that is called warming up.
# - **The cache remembers.** A loop over one small buffer finds it in the L2 every time. In a real
#   program other kernels run in between, so empty the cache before each launch.
#
# ![](figure:stopwatch)
#
# Even then, something else disturbs a launch now and again, and only ever makes it longer. So take
# many readings and report their **median**, which a few bad ones cannot move. The minimum
# would flatter a real kernel, whose undisturbed launches vary too.
#
# ## Exercise: a stopwatch
#
# The check gives your function a pretend `card` that has all of these habits. It has one kernel.
#
# | Call | Meaning | In torch |
# |---|---|---|
# | `card.launch()` | queue the kernel | your op |
# | `card.empty_cache()` | queue a long read that pushes all else out of the L2 | a large `.sum()` |
# | `event = card.record()` | queue an event | `torch.cuda.Event(True).record()` |
# | `card.synchronize()` | wait until the queue is empty | `torch.cuda.synchronize()` |
# | `card.elapsed(a, b)` | µs from one finished event to another | `1000 * a.elapsed_time(b)` |
#
# Return the kernel's time in microseconds with a cold L2, to within 2%. About one launch in eight
# is disturbed. You may launch it up to 200 times.


# %% answer="memory.stopwatch"
def time_kernel(card):
    ### BEGIN SOLUTION
    card.launch()
    pairs = []
    for _ in range(31):
        card.empty_cache()
        start = card.record()
        card.launch()
        pairs.append((start, card.record()))
    card.synchronize()
    return median(card.elapsed(start, end) for start, end in pairs)
    ### END SOLUTION


# %% test="memory.stopwatch"
check("memory.stopwatch", time_kernel)

# %% [markdown] why="memory.stopwatch"
# Emptying the cache has two jobs. It makes the launch cold, and it keeps the card busy while the
# host queues the events and the kernel. It stands before the first event, so it is not timed. One
# wait at the end is enough. The median would absorb the first launch by itself, but a mean or a
# short series would not.

# %% [markdown]
# `autograder.measure(kernel, *arguments)` does just this on a real card, and also gives the spread
# of its readings. A difference between two kernels that is smaller than the spread means nothing.
#
# ## The clock moves
#
# A card has a limit on its power, and lowers its clock to stay under it. How much power it draws
# depends on how many bits flip. Here is one matrix multiply, repeated for a few seconds, on two
# kinds of data.

# %% tags=["explore"]
clocks()

# %% [markdown]
# The code is the same in both rows. So never time a kernel on zeros, and compare two kernels in
# turns within one run, not one today and the other tomorrow.
#
# ## Reading Nsight Compute
#
# A stopwatch says how long. NVIDIA's profiler, **Nsight Compute**, says why: it replays a kernel
# and reads the chip's counters. `ncu --set full python script.py` prints hundreds of them. Begin
# with the section called *Speed of Light*, which gives how busy the busiest compute unit and the
# busiest part of the memory system were, as shares of their peaks.
#
# ![](figure:speed_of_light)
#
# A busy memory system is not always a useful one, for it counts wasted sectors and replayed
# wavefronts as work. So next divide the raw counters by each other. A **request** is one load by
# one warp. If each lane loads 4 bytes, the best is 4 sectors for a global request and 1 wavefront
# for a shared one.
#
# ## Exercise: from counters to a diagnosis
#
# Every lane of this kernel loads 4 bytes. Given the counters, return three numbers:
#
# 1. how many times more sectors the global loads took than the best;
# 2. how many times more wavefronts the shared loads took than the best;
# 3. HBM's bandwidth, in TB/s. A TB is 10¹² bytes.


# %% answer="memory.profile"
def diagnose(requests, sectors, shared_requests, wavefronts, hbm_bytes, microseconds):
    ### BEGIN SOLUTION
    terabytes_per_second = hbm_bytes / 1e12 / (microseconds / 1e6)
    return sectors / (4 * requests), wavefronts / shared_requests, terabytes_per_second
    ### END SOLUTION


# %% test="memory.profile"
check("memory.profile", diagnose)

# %% [markdown] why="memory.profile"
# Totals grow with the size of the problem, and say little. Ratios have a known best value, so each
# points at one cause, and says how much there is to gain.

# %% [markdown]
# Four launches of `patient` went through the profiler. One is healthy, one has a `stride` of 8, one
# a `pitch` of 32, and one only 33 CTAs. Each cell has the card's reading, and under it the model's
# where it has one. The last rows come from your `diagnose`. Work out which launch is which.
#
# Expect small differences. The card counts a few percent more wavefronts than any conflict
# explains. It also counts fewer bytes of HBM than the kernel moves, as the last stores are still
# in the L2.

# %% tags=["explore"]
profiles(patient)

# %% [markdown] question="memory.measuring" points=2
# **Question.** Say which of the four launches is which, and which reading gives each away. Then
# explain why the one with the highest HBM bandwidth is not the fastest.
#
# ### BEGIN RUBRIC
# - 1 point: A has the pitch, with 32 wavefronts to a request. B has few CTAs: no waste, but low
#   occupancy and both throughputs low. C is healthy. D has the stride, with 8 times the sectors.
# - 1 point: D keeps HBM busiest, but seven eighths of the bytes that it reads are never used. A
#   counter measures work, not useful work.
# ### END RUBRIC

# %% [markdown]
# ## What changed, and what still limits it
#
# You can time a kernel so that the number means something, and go from a profile to a cause. You
# have also seen what to expect of the model. It counts sectors and wavefronts by the card's own
# rules, so those agree, but for a few percent of extra wavefronts on the card. Its times are
# estimates, which are good for ranking designs and no substitute for a last measurement.
#
# Module 2 turns to the arrangements of data that tensor cores expect.
