# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 110}
# ---

# %% [markdown]
# # Decode attention
#
# A model writes its reply one token at a time, which is called **decoding**. For each new token,
# every head has a single query, and must read the keys and values of all the tokens before it. They
# are kept in the **KV cache**. In 110 minutes you will write attention for that case: a kernel that
# cuts the keys into parts, and one that merges the parts. Both take their sizes at run time, and
# run on Hopper as well as Blackwell. You need `mma.sync` from module 2, TMA's ring from module 4
# and the online softmax of module 5.

# %%
import math

from tvm.backend.cuda.lang.pipeline import PipelineState
from tvm.script import tirx as T

from autograder import chain, check, todo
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

# %% [markdown]
# ## One query, many keys
#
# `Q` and `Out` are `[requests, heads, 128]`, and `K` and `V` are `[requests, kv_heads, keys, 128]`,
# all in float16. Each KV head serves a **group** of `heads // kv_heads` neighbouring query heads.
#
# ```python
# Out[r, h] = softmax(K[r, h // group] @ Q[r, h] / sqrt(128)) @ V[r, h // group]
# ```
#
# **Predict** the time for one request of 65,536 keys, with 32 heads and 8 KV heads, on an H100. Its
# memory moves 3 TB/s, and its tensor cores do 800 TFLOP/s.
#
# The cache is 268 MB, which takes 89 µs. The products are 1.1 GFLOP, which take 1.3 µs. So the only
# aims are to read each byte once, and to keep memory busy. The first means that a group's heads
# must work together. That leaves eight tasks for 132 SMs, and eight SMs cannot keep memory busy.
# The only axis left to cut is the keys.
#
# ![](figure:decode_parts)
#
# ## Parts that can be merged
#
# Each part does attention over its own keys, as if there were no others. Beside that result it
# stores its **log-sum-exp**, `Lse = log2(sum(2 ** scores))`, which says how much weight its keys
# have in all. The whole result is the mean of the parts, weighted by `2 ** Lse`.
#
# Say that one part gives 10 with an `Lse` of 201, and another gives 40 with 200. 2²⁰¹ overflows a
# float32, but only ratios matter, so subtract the larger `Lse` from both. The weights are then 1
# and 0.5, and the result is (10 + 20) / 1.5 = 20.
#
# ## Sizes at run time
#
# A server's requests grow by a key at every step, and it cannot compile a kernel for each length.
# So the builders here are told only what the model fixes. The kernels that are given to you declare
# the other sizes as variables, which each call binds from its arguments' shapes:
#
# ```python
# def merge(p: T.handle, s: T.handle, o: T.handle):
#     requests, parts = T.int32(), T.int32()
#     Parts = T.match_buffer(p, (requests, heads, parts, 128), "float32")
# ```
#
# Such a size can be used in a grid, a `range` or an `if`, but not in `T.unroll`. Use `T.min`,
# `T.max` and `T.ceildiv` on it.
#
# ## Exercise: merge the parts
#
# `Parts` is `[requests, heads, parts, 128]` and `Lse` is `[requests, heads, parts]`, in float32.
# `merge_kernel` starts a CTA of four warps for each head of each request, and calls your role.
#
# A part with no keys holds zeros, and its `Lse` is `-inf`. If all of a head's parts are like that,
# its result must be zeros. `LOWEST` is below any score but finite, which helps.
#
# There are few heads and may be dozens of parts, so the time is all latency. Do not let one thread
# walk through every part. For example, give each warp 32 columns. Eight lanes load those, 16 bytes
# each, so the warp covers four parts at a time. Keep an `if` out of that loop, or each turn's loads
# wait for the turn before: give each lane its own number of turns. `T.cuda.warp_max(value)` gives
# every lane the warp's maximum, and `from_lane(value, distance)` gives the value of lane `lane ^
# distance`.


# %% answer="serving.merge"
@T.inline
def merge_parts(Parts, Lse, Out, request, head, warp, lane):
    parts = T.meta_var(Parts.shape[2])
    ### BEGIN SOLUTION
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
    ### END SOLUTION


def merge(heads):
    return merge_kernel(heads, merge_parts)


# %% test="serving.merge"
check("serving.merge", merge)

# %% [markdown] why="serving.merge"
# Starting the maximum at `LOWEST` keeps `-inf - -inf` out of the exponent. The best part's weight
# is exactly 1, so the total is either 0 or at least 1, and `T.max(total, 1.0)` changes only a head
# with no keys. No shuffle stands inside a loop, since lanes make different numbers of turns.

# %% [markdown]
# ## A group is a very flat matrix
#
# With four heads to a group, each byte of the cache is used in four FLOP, after a conversion to
# float32. On ordinary cores that comes uncomfortably near the time that the byte takes to arrive.
# `wgmma` and `tcgen05.mma` want 64 rows or more. `mma.sync` wants 16, belongs to one warp and
# exists on both cards, so use that, with a head in each row.
#
# ![](figure:decode_fragments)
#
# A group has at most eight heads, so rows 8 to 15 are always zero. The helper
# `mma(sums, tile, a0, a2, b0, b1)` fills in those zeros, and adds to the four registers
# `sums[tile, :]`. Only the first two matter: they are columns `8 * tile + 2 * (lane % 4)` and the
# next, of head `lane // 4`. So each lane has one head, one maximum and one total.
#
# `parts_kernel` gives each warp an object `warp`, and stores its results when your role returns.
#
# | | |
# |---|---|
# | `warp.lane`, `warp.request` | this thread's lane, and the warp's request |
# | `warp.load_queries()` | fills `warp.query`; needed once, before the first block |
# | `warp.query` | `a0` and `a2` for columns `16 * step` on are at `2 * step` and the next |
# | `warp.output` | `[16, 4]`: the sums of weights times values, in 16 tiles of 8 columns |
# | `warp.top` | the head's largest base-2 score so far; its four lanes must agree on it |
# | `warp.total` | the sum of this lane's own weights; the four lanes are added at the end |
# | `warp.key_at(stage, key, column)`, `warp.value_at(...)` | addresses in a block of 16 keys |
# | `warp.fetch(stage, request, first)` | start TMA on the block that begins at key `first` |
# | `warp.wait(stage, phase)`, `warp.release()` | it has arrived; the warp has finished reading it |
#
# As in module 2, let lane `l` point `ldmatrix` at key `l % 16` and column
# `16 * step + l // 16 * 8`. Its four registers then hold:
#
# | | columns 0 to 7 | columns 8 to 15 |
# |---|---|---|
# | keys 0 to 7 | `b[0]` | `b[2]` |
# | keys 8 to 15 | `b[1]` | `b[3]` |
#
# The first product sums over columns, so each MMA takes a row of this table. The second sums over
# keys, so each MMA takes a column of it, and needs pairs of keys in a register where `V` has pairs
# of columns. `ldmatrix_transposed` turns each 8 × 8 block as it loads.
#
# ## Exercise: one block of keys
#
# Write `attend_block`, which adds a stage's block to the warp's running softmax.
#
# 1. Multiply the queries by the keys, in eight steps, into the two tiles of `scores`.
# 2. Multiply by `SCALE`. Only the first `valid` keys exist, and `valid` may be over 16. TMA fills
#    the others with zeros, but a score of zero is not a weight of zero.
# 3. Move `warp.top`, and correct `warp.total` and `warp.output` for the move.
# 4. `pack(weights[tile], low, high, HALF)` rounds a lane's two weights of a tile into one register.
#    The two registers are `a0` and `a2` of the second product: no weight changes lanes.
#
# The role beneath it is the simplest that works. There is one part, whose four warps take turns at
# the blocks, and each waits for a block before it asks for the next.


# %% answer="serving.attend"
@T.inline
def attend_block(warp, stage, valid):
    b = T.alloc_local((4,), "uint32")
    scores = T.alloc_local((2, 4), "float32")
    weights = T.alloc_local((2,), "uint32")
    ### BEGIN SOLUTION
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
    ### END SOLUTION


@T.inline
def block_by_block(warp, keys):
    warp.load_queries()
    for turn in range(T.ceildiv(keys - BLOCK * warp.number, BLOCK * warp.warps)):
        start: T.let = BLOCK * (warp.number + turn * warp.warps)
        warp.fetch(0, warp.request, start)
        warp.wait(0, turn % 2)
        attend_block(warp, 0, keys - start)
        warp.release()


def unsplit(heads, kv_heads):
    kernel = parts_kernel(Plan(heads, kv_heads, stages=1), lambda requests, keys: 1, block_by_block)
    return chain(kernel, workspace=WORKSPACE)


# %% test="serving.attend"
check("serving.attend", unsplit)

# %% [markdown] why="serving.attend"
# A score that is masked to `-inf` gets the weight 0, and cannot become the maximum. Every block has
# a real key, so `top` is a real score from the first block on. Three quarters of each MMA's rows
# are wasted for a group of four, which does not matter: the tensor cores still idle most of the
# time.

# %% tags=["explore"]
timeline("serving.attend")

# %% [markdown]
# That was two requests of 512 keys, so 16 CTAs in all. Each warp spends most of its time waiting
# for one block, and most SMs have no warp.
#
# ## Exercise: split, and keep a ring full
#
# By Little's law, a B200 needs about 7 TB/s × 0.7 µs = 5 MB in flight, or 33 KB for each SM, and
# more to be safe while warps compute. A block of keys and values is 8 KB. Write two things.
#
# 1. `count_parts` says how many CTAs share each KV head of each request. It is a formula over
#    run-time sizes, which the host works out at each call. Aim for about two CTAs on each SM, all
#    there at once: three fit. Give at least 1, and avoid parts of only a block or two for each
#    warp, which cost more to start and to merge than they save.
# 2. `stream` is the role. `warp.warps` warps share the KV head, counted over all its parts. This
#    one takes blocks `warp.number`, `warp.number + warp.warps` and so on, and may have none. It has
#    a ring of `warp.stages` stages to itself, so it needs no `consumed` barrier: once it has
#    released a stage, it can refill it.
#
# `chain` joins the two kernels, and makes `Parts` and `Lse` for each call. With one part there is
# nothing to merge: the first kernel then writes `Out` itself, and the second is not launched.


# %% answer="serving.decode"
@T.inline
def stream(warp, keys):
    ### BEGIN SOLUTION
    step = T.meta_var(BLOCK * warp.warps)
    first = BLOCK * warp.number
    for stage in T.unroll(warp.stages):
        if first + stage * step < keys:
            warp.fetch(stage, warp.request, first + stage * step)
    warp.load_queries()
    ring = PipelineState(warp.stages, phase=0)
    while first < keys:
        warp.wait(ring.stage, ring.phase)
        attend_block(warp, ring.stage, keys - first)
        warp.release()
        if first + warp.stages * step < keys:
            warp.fetch(ring.stage, warp.request, first + warp.stages * step)
        ring.advance()
        first += step
    ### END SOLUTION


def decode(heads, kv_heads, sms):
    def count_parts(requests, keys):
        ### BEGIN SOLUTION
        return T.max(T.min(2 * sms // (requests * kv_heads), keys // 128), 1)
        ### END SOLUTION

    split = parts_kernel(Plan(heads, kv_heads, stages=2), count_parts, stream)
    return chain(split, merge(heads), workspace=WORKSPACE)


# %% test="serving.decode"
check("serving.decode", decode)

# %% [markdown] why="serving.decode"
# Rounding the count down keeps every CTA in the first wave. Two CTAs of four warps with two stages
# have up to 128 KB in flight on each SM. Warps take turns at the blocks, so their shares differ by
# one block at most, and together they read one moving stretch of memory.

# %% tags=["explore"]
timeline("serving.decode")

# %% [markdown] question="serving.parts" points=2
# **Question.** With 32 heads and 8 KV heads, count the bytes that one CTA writes to `Parts`, and
# those of the cache that it reads if it has 128 keys. Why not always use parts that small? A user
# then notices that the same request gives slightly different results when the server is busy. Why,
# and what would you change to prevent it?
#
# ### BEGIN RUBRIC
# - 1 point: it writes 4 × 128 × 4 = 2 KB, which the merge reads again, and reads 64 KB: 6% more
#   traffic. Each CTA also pays for its start, for an empty ring and for its ending, and the merge
#   has more parts to walk through.
# - 1 point: the number of parts depends on the number of requests, and with it the order of the
#   sums and the rounding of the weights. Cut each request by its own length alone, at some cost in
#   speed.
# ### END RUBRIC

# %% [markdown]
# ## What changed, and what still limits it
#
# Prefill attention was a contest for the tensor cores. Here they idle, and the kernel is a copy
# with some arithmetic attached. The checks use a small cache, so the launches and the first loads
# are a large share of their time. With hundreds of megabytes, these kernels run at memory's speed,
# level with cuDNN on a Hopper card: `docs/decode.md` has the measured times. Only fewer bytes can
# gain much more, which is why models have few KV heads, and why servers keep caches in FP8.
#
# Two things remain. Real requests differ in length, and do not lie in one array. And the merge does
# almost nothing, yet takes microseconds. Those are the next two lessons.
