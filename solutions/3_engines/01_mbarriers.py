# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 50}
# ---

# %% [markdown]
# # Hand-offs with mbarriers
#
# A modern kernel is a small factory. Some warps fetch, some compute, and engines that are not
# threads at all do the heavy work. `cta_sync()` is too blunt to run it: everybody stops, and an
# engine cannot take part. You will learn the barrier that replaces it, and build a ring of buffers
# in which a producer runs ahead of its consumer. Every fast kernel later in the course is made of
# such rings. Allow 50 minutes.

# %%
import numpy as np
from tvm.backend.cuda.lang.pipeline import MBarrier, PipelineState
from tvm.script import tirx as T

from autograder import check, simulate, todo
from autograder.views.barrier_stepper import barrier_stepper

# %% [markdown]
# ## Arriving and waiting
#
# ![](figure:handoff)
#
# An **mbarrier** is eight bytes of shared memory. It splits a barrier into two halves, which
# different threads may do.
#
# | Call | Meaning |
# |---|---|
# | `bar = MBarrier(pool, slots)` | room for `slots` independent barriers |
# | `bar.init(count)` | thread 0 sets each of them to expect `count` arrivals |
# | `bar.arrive(slot)` | one arrival **for each thread** that calls it; never blocks |
# | `bar.wait(slot, 0)` | blocks until the first `count` arrivals are in |
#
# What a thread did before it arrived is visible to any thread after its wait. That is what makes
# it a hand-off, and not just a counter.
#
# Barriers and buffers come from a `T.SMEMPool()`, which hands out consecutive pieces of shared
# memory until `commit()`. One `cta_sync()` remains, after `init`: nobody may use a barrier before
# thread 0 has set it up.
#
# In this example one lane of warp 0 leaves a note, and all of warp 1 reads it. We name a barrier
# for what has happened once it opens.


# %%
@T.prim_func
def pass_a_note(X: T.Buffer((1,), "float32"), Y: T.Buffer((32,), "float32")):
    T.device_entry()
    T.cta_id([1])
    warp = T.warp_id([2])
    lane = T.lane_id([32])
    pool = T.SMEMPool()
    written = MBarrier(pool, 1)
    note = pool.alloc((1,), "float32")
    pool.commit()
    written.init(1)
    T.cuda.cta_sync()

    if warp == 0:
        if lane == 0:
            note[0] = X[0]
            written.arrive(0)
    else:
        written.wait(0, 0)
        Y[lane] = note[0]


# %% [markdown]
# The stepper replays a run, one barrier operation at a time. It shows one order that the warps
# could take; a card may take another. A wait appears at the moment when it passes.

# %% tags=["explore"]
barrier_stepper(simulate(pass_a_note, np.ones(1, "float32"), np.zeros(32, "float32")))

# %% [markdown]
# ## Exercise: a hand-off
#
# Now `producers` warps, from 1 to 7 of them, each put a row of 32 numbers in shared memory. The
# last warp adds the rows up. Set up `loaded`, and add the arrival and the wait. Use no further
# `cta_sync()`: a producer should be free to go as soon as it has delivered.
#
# **Predict** what happens if the count is too high, and if it is too low. Try both afterwards. Only
# one of the two is sure to show itself on a card.


# %% answer="engines.handoff"
def sum_rows(producers):
    @T.prim_func
    def kernel(X: T.Buffer((producers, 32), "float32"), Y: T.Buffer((32,), "float32")):
        T.device_entry()
        T.cta_id([1])
        warp = T.warp_id([producers + 1])
        lane = T.lane_id([32])
        pool = T.SMEMPool()
        loaded = MBarrier(pool, 1)
        rows = pool.alloc((producers, 32), "float32")
        pool.commit()
        ### BEGIN SOLUTION
        loaded.init(32 * producers)
        ### END SOLUTION
        T.cuda.cta_sync()

        if warp < producers:
            rows[warp, lane] = X[warp, lane]
            ### BEGIN SOLUTION
            loaded.arrive(0)
            ### END SOLUTION
        else:
            ### BEGIN SOLUTION
            loaded.wait(0, 0)
            ### END SOLUTION
            total: T.float32 = 0.0
            for row in range(producers):
                total = total + rows[row, lane]
            Y[lane] = total

    return kernel


# %% test="engines.handoff"
check("engines.handoff", sum_rows)

# %% [markdown] why="engines.handoff"
# Arrivals count threads, not warps, and each arrival vouches for that thread's own store. A common
# alternative is `T.cuda.warp_sync()` and then one arrival from lane 0, with a count of `producers`.
# The `warp_sync` is what lets lane 0 speak for the other 31.

# %% tags=["explore", "spoiler"]
barrier_stepper("engines.handoff")

# %% [markdown]
# ## Phases
#
# ![](figure:phases)
#
# When the last arrival comes in, the barrier resets its count and begins a new **phase**. So one
# barrier serves for any number of hand-offs: phase 0, phase 1, phase 2.
#
# The hardware keeps only the lowest bit of that number, its **parity**. The second argument of
# `wait` is the parity of the phase that you want to see *completed*. The wait blocks while the
# barrier is in a phase of that parity:
#
# | The barrier is in phase | `wait(slot, 0)` | `wait(slot, 1)` |
# |---|---|---|
# | 0 (fresh) | blocks | passes |
# | 1 | passes | blocks |
# | 2 | blocks | passes |
#
# Notice the top right corner. A fresh barrier acts as though a phase "−1" had just completed.
#
# ## A ring
#
# ![](figure:ring)
#
# With one buffer, producer and consumer take turns. With `stages` buffers, used round and round,
# the producer can be up to `stages` items ahead, which hides its delays. Each slot has two
# barriers, one for each direction:
#
# | Producer, for each item | Consumer, for each item |
# |---|---|
# | wait for the slot's `consumed` | wait for the slot's `loaded` |
# | write the slot | read the slot |
# | arrive on its `loaded` | arrive on its `consumed` |
#
# Each barrier completes one phase per lap of the ring. The consumer waits for this lap's load. The
# producer waits until the *previous* lap's item has been consumed, and on the first lap it must not
# wait at all.
#
# ## Exercise: phases in a ring
#
# In plain Python, return three numbers for item `item` (counting from 0): its slot, the parity with
# which the producer waits on `consumed`, and the parity with which the consumer waits on `loaded`.
# `stages` is from 1 to 8, and there are up to five laps.


# %% answer="engines.phases"
def ring_position(item, stages):
    ### BEGIN SOLUTION
    lap, slot = divmod(item, stages)
    return slot, (lap - 1) % 2, lap % 2
    ### END SOLUTION


# %% test="engines.phases"
check("engines.phases", ring_position)

# %% [markdown] why="engines.phases"
# The parity belongs to the slot's barrier, which sees one item per lap. So it flips when the ring
# wraps, not with each item. The producer is one phase behind, and on lap 0 that is the phase "−1"
# which a fresh barrier treats as complete.

# %% [markdown]
# ## Exercise: the ring
#
# In a kernel, `PipelineState` does this counting without a division:
#
# ```python
# ring = PipelineState(stages, phase=0)   # slot 0, and the parity for the first lap
# bar.wait(ring.stage, ring.phase)
# ring.advance()                          # the next slot; flips the parity when it wraps
# ```
#
# Each role keeps its own. Warp 0 feeds the rows of `X` through the ring. Warp 1 keeps a running
# total, so that `Y[i] = X[0] + ... + X[i]`, and must get its rows from `slots`. Write both roles.
# `items` is from 1 to 40 and `stages` from 1 to 4. The producer must be able to fill the whole ring
# before the consumer has started.


# %% answer="engines.ring"
def running_total(items, stages):
    @T.prim_func
    def kernel(X: T.Buffer((items, 32), "float32"), Y: T.Buffer((items, 32), "float32")):
        T.device_entry()
        T.cta_id([1])
        warp = T.warp_id([2])
        lane = T.lane_id([32])
        pool = T.SMEMPool()
        loaded = MBarrier(pool, stages)
        consumed = MBarrier(pool, stages)
        slots = pool.alloc((stages, 32), "float32")
        pool.commit()
        loaded.init(32)
        consumed.init(32)
        T.cuda.cta_sync()

        if warp == 0:
            ### BEGIN SOLUTION
            fill = PipelineState(stages, phase=1)
            for item in range(items):
                consumed.wait(fill.stage, fill.phase)
                slots[fill.stage, lane] = X[item, lane]
                loaded.arrive(fill.stage)
                fill.advance()
            ### END SOLUTION
        else:
            total: T.float32 = 0.0
            ### BEGIN SOLUTION
            drain = PipelineState(stages, phase=0)
            for item in range(items):
                loaded.wait(drain.stage, drain.phase)
                total = total + slots[drain.stage, lane]
                consumed.arrive(drain.stage)
                Y[item, lane] = total
                drain.advance()
            ### END SOLUTION

    return kernel


# %% test="engines.ring"
check("engines.ring", running_total)

# %% [markdown] why="engines.ring"
# The two loops mirror each other, and differ in the parity that they start with. The consumer gives
# the slot back as soon as the value is in a register, before its own store: the sooner a slot is
# free, the further the producer can run ahead.

# %% [markdown]
# Step through your ring, and find the first wait at which the producer depends on the consumer.
# Then start the producer with the other parity, check again, and look at where the run ends.

# %% tags=["explore", "spoiler"]
barrier_stepper("engines.ring")

# %% [markdown]
# ## What changed, and what still limits it
#
# The two warps now meet only where data changes hands. But the producer is still a poor one: it
# waits for each load to reach a register before it can store it, so only one row is ever in flight.
# The next lesson gives that job to an engine, which arrives on the very same barriers.

# %% [markdown] question="engines.mbarriers" points=2
# **Question.** A colleague removes `consumed` from the ring, because "the consumer is faster than
# the producer anyway". Suppose that one day the consumer is held up for two laps. Describe two
# different things that go wrong. Why is a single bit of phase enough when `consumed` is there?
#
# ### BEGIN RUBRIC
# - 1 point: the producer overwrites slots that have not been read, and `loaded` moves on by two
#   phases, so its parity looks unchanged and the consumer misses them or blocks for ever.
# - 1 point: with `consumed`, neither barrier can complete another phase until the other side has
#   seen the last one. A waiter only ever has to tell two consecutive phases apart.
# ### END RUBRIC
