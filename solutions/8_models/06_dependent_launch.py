# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 50}
# ---

# %% [markdown]
# # Kernels that overlap
#
# One step of decoding is hundreds of kernels, and many of them take only a few microseconds.
# Between any two, the card drains, starts the next and waits for its first loads. In 50 minutes you
# will close those gaps around decode attention, with **programmatic dependent launch**, which
# Hopper and Blackwell both have.

# %%
import math

import numpy as np
from tvm.backend.cuda.lang.pipeline import PipelineState
from tvm.script import tirx as T

from autograder import chain, check, estimate, simulate, todo
from autograder.kit.decode.kernels import WORKSPACE, merge_kernel, parts_kernel
from autograder.kit.decode.warp import (
    BLOCK,
    HALF,
    LOWEST,
    SCALE,
    Plan,
    from_lane,
    ldmatrix,
    ldmatrix_transposed,
    mma,
)
from autograder.kit.hopper.instructions import pack
from autograder.views.timeline import timeline

# The spelling is TVM's.
DEPENDENT = {"tirx.kernel_launch_params": ["tirx.use_programtic_dependent_launch"]}
launch_dependents = T.ptx.griddepcontrol.launch_dependents
wait_for_launch_ahead = T.ptx.griddepcontrol.wait

# %% [markdown]
# ## A barrier that you place yourself
#
# ![](figure:dependent_launch)
#
# An ordinary launch starts only when the one ahead has ended and its writes are visible. That is a
# barrier before the kernel's first instruction, though much of what a kernel does first needs
# nothing from the one ahead: it sets up barriers, works out addresses, and loads weights or a
# cache. That work is its **prologue**. Three things move the barrier to the prologue's end.
#
# 1. `kernel.with_attr(DEPENDENT)` says that the later kernel may start early.
# 2. The earlier kernel calls `launch_dependents()`. Once all its CTAs have done so or ended, the
#    later kernel's CTAs may take any room that is free.
# 3. The later kernel calls `wait_for_launch_ahead()`, which stops the thread until the earlier
#    kernel has ended and its writes are visible.
#
# Only the wait orders memory. `launch_dependents` promises nothing about data, so it can be a
# kernel's first instruction. The early start is not promised either, so the earlier kernel must
# never wait for the later one.
#
# Here the second kernel adds a bias, which is an input, to what the first one writes. **Predict**
# what the simulator says without the wait.


# %%
def pair(dependent=True, waits=True):
    @T.prim_func
    def double(X: T.Buffer((32,), "float32"), Doubled: T.Buffer((32,), "float32")):
        T.device_entry()
        T.cta_id([1])
        thread = T.thread_id([32])
        launch_dependents()
        Doubled[thread] = 2 * X[thread]

    @T.prim_func
    def add(
        Doubled: T.Buffer((32,), "float32"),
        Bias: T.Buffer((32,), "float32"),
        Y: T.Buffer((32,), "float32"),
    ):
        T.device_entry()
        T.cta_id([1])
        thread = T.thread_id([32])
        bias = Bias[thread]
        if waits:
            wait_for_launch_ahead()
        Y[thread] = Doubled[thread] + bias

    return chain(double, add.with_attr(DEPENDENT) if dependent else add, workspace="Doubled")


# %% tags=["explore"]
x, bias, y = np.ones((3, 32), "float32")
simulate(pair(waits=False), x, bias, y)

# %% [markdown]
# A card would often give the right sums here, because the first kernel is so short, and then fail
# in a real model. With the wait there is no race, and the pair is quicker than two ordinary
# launches:

# %% tags=["explore"]
for name, kernel in {"ordinary": pair(dependent=False), "dependent": pair()}.items():
    print(f"{name}: {estimate(kernel, gpu='H100').seconds * 1e6:.1f} µs modelled on an H100")

# %% [markdown]
# ## The kernels so far
#
# This is the lesson on decode attention, with its role cut in two at the first wait. Run the cell,
# and read on.


# %%
def split_for(sms, pairs, keys):
    """The parts to cut each of `pairs` KV heads into: two CTAs an SM, of 128 keys or more."""
    return T.max(T.min(2 * sms // pairs, keys // 128), 1)


@T.inline
def attend_block(warp, stage, valid):
    """Add the first `valid` keys of a stage to the warp's running softmax."""
    b = T.alloc_local((4,), "uint32")
    scores = T.alloc_local((2, 4), "float32")
    weights = T.alloc_local((2,), "uint32")
    key, column = T.meta_var((warp.lane % 16, warp.lane // 16 * 8))
    for tile in T.unroll(2):
        for i in T.unroll(4):
            scores[tile, i] = 0.0
    for step in T.unroll(8):
        ldmatrix(b[0], b[1], b[2], b[3], warp.key_at(stage, key, 16 * step + column))
        for tile in T.unroll(2):
            mma(scores, tile, warp.query[2 * step], warp.query[2 * step + 1], b[tile], b[tile + 2])

    top = warp.top
    for tile in T.unroll(2):
        for i in T.unroll(2):
            seen: T.let = 8 * tile + warp.lane % 4 * 2 + i < valid
            scores[tile, i] = T.Select(seen, scores[tile, i] * SCALE, T.float32(-math.inf))
            top = T.max(top, scores[tile, i])
    for step in T.unroll(2):
        top = T.max(top, from_lane(top, 1 << step))
    factor: T.let = T.exp2(warp.top - top)
    warp.top = top
    warp.total = warp.total * factor
    for tile in T.unroll(2):
        low: T.let = T.exp2(scores[tile, 0] - top)
        high: T.let = T.exp2(scores[tile, 1] - top)
        warp.total = warp.total + low + high
        pack(weights[tile], low, high, HALF)

    for tile in T.unroll(16):
        for i in T.unroll(2):
            warp.output[tile, i] = warp.output[tile, i] * factor
    for step in T.unroll(8):
        ldmatrix_transposed(b[0], b[1], b[2], b[3], warp.value_at(stage, key, 16 * step + column))
        for tile in T.unroll(2):
            mma(warp.output, 2 * step + tile, weights[0], weights[1], b[2 * tile], b[2 * tile + 1])


@T.inline
def fill_ring(warp, keys):
    """Start to load the warp's first blocks."""
    for stage in T.unroll(warp.stages):
        first: T.let = BLOCK * (warp.number + stage * warp.warps)
        if first < keys:
            warp.fetch(stage, warp.request, first)


@T.inline
def attend_blocks(warp, keys):
    """Work through the warp's blocks, refilling the ring. The queries must have been loaded."""
    step = T.meta_var(BLOCK * warp.warps)
    ring = PipelineState(warp.stages, phase=0)
    first = BLOCK * warp.number
    while first < keys:
        warp.wait(ring.stage, ring.phase)
        attend_block(warp, ring.stage, keys - first)
        warp.release()
        if first + warp.stages * step < keys:
            warp.fetch(ring.stage, warp.request, first + warp.stages * step)
        ring.advance()
        first += step


@T.inline
def merge_parts(Parts, Lse, Out, request, head, warp, lane):
    """One warp's 32 columns of a head's result. Eight lanes share a part."""
    parts = T.meta_var(Parts.shape[2])
    column: T.let = 32 * warp + lane % 8 * 4
    held = T.alloc_local((4,), "float32")
    sums = T.alloc_local((4,), "float32")
    top, total = T.float32(LOWEST), T.float32(0)
    for turn in range(T.ceildiv(parts - lane, 32)):
        top = T.max(top, Lse[request, head, 32 * turn + lane])
    top = T.cuda.warp_max(top)
    for i in T.unroll(4):
        sums[i] = 0.0
    for turn in range(T.ceildiv(parts - lane // 8, 4)):
        part: T.let = 4 * turn + lane // 8
        weight: T.let = T.exp2(Lse[request, head, part] - top)
        total += weight
        for i in T.vectorized(4):
            held[i] = Parts[request, head, part, column + i]
        for i in T.unroll(4):
            sums[i] += weight * held[i]
    for step in T.unroll(2):
        total += from_lane(total, 8 << step)
        for i in T.unroll(4):
            sums[i] += from_lane(sums[i], 8 << step)
    if lane < 8:
        for i in T.vectorized(4):
            Out[request, head, column + i] = T.cast(sums[i] / T.max(total, 1.0), HALF)


# %% [markdown]
# ## Exercise: a merge that starts early
#
# Decode attention is such a pair: `parts_kernel` writes `Parts` and `Lse`, and `merge_kernel` reads
# them. Make the two overlap. You need these of the given code:
#
# | | |
# |---|---|
# | `fill_ring(warp, keys)` | starts TMA on the warp's first blocks of `K` and `V` |
# | `warp.load_queries()` | reads `Q` |
# | `attend_blocks(warp, keys)` | works through all the warp's blocks, refilling the ring |
# | `merge_parts(Parts, Lse, Out, request, head, warp, lane)` | the whole merge |
#
# `chain(first, second, workspace=WORKSPACE)` joins the two kernels.


# %% answer="serving.dependent"
@T.inline
def leading_attention(warp, keys):
    ### BEGIN SOLUTION
    launch_dependents()
    fill_ring(warp, keys)
    warp.load_queries()
    attend_blocks(warp, keys)
    ### END SOLUTION


@T.inline
def waiting_merge(Parts, Lse, Out, request, head, warp, lane):
    ### BEGIN SOLUTION
    wait_for_launch_ahead()
    merge_parts(Parts, Lse, Out, request, head, warp, lane)
    ### END SOLUTION


def attention_with(role, heads, kv_heads, sms):
    def count_parts(requests, keys):
        return split_for(sms, requests * kv_heads, keys)

    return parts_kernel(Plan(heads, kv_heads), count_parts, role)


def overlapped_decode(heads, kv_heads, sms):
    attention = attention_with(leading_attention, heads, kv_heads, sms)
    merge = merge_kernel(heads, waiting_merge)
    ### BEGIN SOLUTION
    return chain(attention, merge.with_attr(DEPENDENT), workspace=WORKSPACE)
    ### END SOLUTION


# %% test="serving.dependent"
check("serving.dependent", overlapped_decode)

# %% [markdown] why="serving.dependent"
# The merge reads nothing but what attention writes, so it has no prologue. What it gains is its own
# launch: its CTAs are already on the SMs when the last part is stored. They cannot crowd attention
# out, because they may start only after all of attention's CTAs have.

# %% [markdown]
# ## A prologue worth having
#
# Attention has a kernel ahead of it too. Most models give a query its position by a **rotary
# embedding**, which turns each pair of columns `i` and `i + 64` through an angle. The angles depend
# on the request's length, and come as `Cos` and `Sin` of `[requests, 64]`:
#
# ```python
# low, high = X[r, h, :64], X[r, h, 64:]
# Q[r, h, :64] = low * Cos[r] - high * Sin[r]
# Q[r, h, 64:] = high * Cos[r] + low * Sin[r]
# ```
#
# That kernel moves a few kilobytes, so memory idles while it runs. Attention needs its `Q`, but the
# cache is there already, and the rings can be filling.
#
# Loads in a prologue should be asynchronous copies, as these are. The assembler may move an
# ordinary load of read-only data down to its first use, past the wait, to save registers. The
# result is then still right, and the overlap is gone.
#
# ## Exercise: three launches
#
# Write the rotation, in float32 with one rounding to float16. Then write attention's role, so that
# its rings fill while the rotation runs, and join all three kernels with each overlapping the one
# ahead. `Q` is now part of the workspace: `["Q", *WORKSPACE]`.


# %% answer="serving.prologue"
def rotation(heads):
    @T.prim_func
    def rotate(x: T.handle, cos: T.handle, sin: T.handle, q: T.handle):
        requests = T.int32()
        X = T.match_buffer(x, (requests, heads, 128), HALF)
        Cos = T.match_buffer(cos, (requests, 64), "float32")
        Sin = T.match_buffer(sin, (requests, 64), "float32")
        Q = T.match_buffer(q, (requests, heads, 128), HALF)
        T.device_entry()
        head, request = T.cta_id([heads, requests])
        i = T.thread_id([64])
        ### BEGIN SOLUTION
        launch_dependents()
        low: T.let = T.float32(X[request, head, i])
        high: T.let = T.float32(X[request, head, i + 64])
        Q[request, head, i] = T.cast(low * Cos[request, i] - high * Sin[request, i], HALF)
        Q[request, head, i + 64] = T.cast(high * Cos[request, i] + low * Sin[request, i], HALF)
        ### END SOLUTION

    return rotate


@T.inline
def early_attention(warp, keys):
    ### BEGIN SOLUTION
    fill_ring(warp, keys)
    launch_dependents()
    wait_for_launch_ahead()
    warp.load_queries()
    attend_blocks(warp, keys)
    ### END SOLUTION


def decode_step(heads, kv_heads, sms):
    attention = attention_with(early_attention, heads, kv_heads, sms)
    merge = merge_kernel(heads, waiting_merge)
    ### BEGIN SOLUTION
    later = [kernel.with_attr(DEPENDENT) for kernel in (attention, merge)]
    return chain(rotation(heads), *later, workspace=["Q", *WORKSPACE])
    ### END SOLUTION


# %% test="serving.prologue"
check("serving.prologue", decode_step)

# %% [markdown] why="serving.prologue"
# The wait stands just before the first read of `Q`. All three kernels can be on the card at once,
# and are still in order: the merge waits for attention to end, and attention cannot end before its
# own wait has seen the rotation end.

# %% tags=["explore"]
timeline("serving.prologue")

# %% [markdown] question="serving.newest_key" points=2
# **Question.** In a real model, the kernel that rotates the query also writes the new token's key
# and value to the end of the cache. What can now go wrong in your attention kernel, and at which
# lengths? Mend it without giving up the early loads.
#
# ### BEGIN RUBRIC
# - 1 point: `fill_ring` may load the last block before the new key is in it. That happens only
#   when the last block is among some warp's first two, so with short requests or many parts, and
#   tests at long lengths miss it.
# - 1 point: load early only the blocks that end before the newest key, and fetch the last one after
#   the wait. Or let the one warp that has it in its first stages wait before it fills its ring.
# ### END RUBRIC

# %% [markdown]
# ## What changed, and what still limits it
#
# Measured on an H200, the early merge saved about a microsecond. That is little beside attention
# over a long cache, and a good share of a step of short kernels. The three launches showed no
# reliable gain there, and their time varied widely from run to run (`docs/decode.md`). An early
# start is an offer that the card may not take up, so measure it in your own model.
#
# The timeline draws the launches one after another, and the time model takes off only the launch
# and the instructions before the wait. It gives no credit for loads that are still in flight there.
#
# The wait is still for the whole of the kernel ahead, down to its slowest CTA. To do better, fuse
# the two, as a rotation this small usually is, or let each CTA wait on flags for just the data it
# needs.
