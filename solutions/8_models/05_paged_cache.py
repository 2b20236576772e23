# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 75}
# ---

# %% [markdown]
# # A paged KV cache
#
# A server does not know how long a reply will be. If it gave every request room for the longest,
# most of the card's memory would stand empty, and few requests would fit. So it hands the cache out
# in small pages, as an operating system does. In 75 minutes you will make the last lesson's decode
# attention follow a page table, with a different length for each request, at almost no cost in
# time.

# %%
import math

from tvm.backend.cuda.lang.pipeline import PipelineState
from tvm.script import tirx as T

from autograder import chain, check, todo
from autograder.kit.decode.kernels import WORKSPACE, merge_kernel
from autograder.kit.decode.warp import (
    HALF,
    LOWEST,
    SCALE,
    Plan,
    Warp,
    finish,
    from_lane,
    ldmatrix,
    ldmatrix_transposed,
    mma,
)
from autograder.kit.hopper.instructions import pack
from autograder.views.timeline import timeline

PAGE = 16  # keys

# %% [markdown]
# ## Pages
#
# ![](figure:page_table)
#
# `K` and `V` are now pools of `[pages, kv_heads, 16, 128]`. A request that fills its last page
# takes any free one, so its pages end up scattered. Row `r` of `Table` lists them in order, and
# `Lengths[r]` counts its keys. Key `i` of request `r` is
#
# ```python
# K[Table[r, i // 16], head, i % 16]
# ```
#
# In the figure, key 20 of request 0 is key 4 of page 2. A request wastes at most 15 keys of room,
# and two requests with the same prompt can list the same pages.
#
# Nothing beyond a request's length can be trusted. The table is as wide as the longest request
# needs, and the unused entries of other rows are -1. The rest of a last page holds whatever was
# there before, which in the checks is NaN. A length may be zero, since servers pad their batches.
#
# ## Exercise: follow the table
#
# The simplest way to use pages is to copy them into one array. Fill
# `Flat[requests, kv_heads, 16 * width, 128]` with each request's keys in order, and with zeros
# beyond its length. A CTA has one entry of the table and one KV head, and each of its 256 threads
# moves eight values.


# %% answer="serving.gather"
def gather(kv_heads):
    @T.prim_func
    def kernel(k: T.handle, table: T.handle, lengths: T.handle, flat: T.handle):
        pages, requests, width = T.int32(), T.int32(), T.int32()
        K = T.match_buffer(k, (pages, kv_heads, PAGE, 128), HALF)
        Table = T.match_buffer(table, (requests, width), "int32")
        Lengths = T.match_buffer(lengths, (requests,), "int32")
        Flat = T.match_buffer(flat, (requests, kv_heads, PAGE * width, 128), HALF)
        T.device_entry()
        entry, head, request = T.cta_id([width, kv_heads, requests])
        thread = T.thread_id([256])
        held = T.alloc_local((8,), HALF)
        ### BEGIN SOLUTION
        key: T.let = thread // 16
        column: T.let = thread % 16 * 8
        for i in T.unroll(8):
            held[i] = 0.0
        if PAGE * entry + key < Lengths[request]:
            page: T.let = Table[request, entry]
            for i in T.vectorized(8):
                held[i] = K[page, head, key, column + i]
        for i in T.vectorized(8):
            Flat[request, head, PAGE * entry + key, column + i] = held[i]
        ### END SOLUTION

    return kernel


# %% test="serving.gather"
check("serving.gather", gather)

# %% [markdown] why="serving.gather"
# One guard covers both dangers: a key that exists has a real page, and is not part of its stale
# end.

# %% [markdown]
# **Predict** how much slower a decode step would be if it gathered `K` and `V` first.
#
# Each byte would be read, written and read again, so at least three times as slow, and worse with
# the padding. The attention kernel must follow the table itself.
#
# ## The kernels so far
#
# These three are from the last lesson. Run the cell, and read on.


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
# ## A page is a block
#
# Pages need little change, because one KV head of one page is exactly the block of 16 keys that a
# warp loads. It is 4 KB of `K` and 4 KB of `V`, long enough for memory to run at full speed. To TMA
# the page is only another coordinate: `warp.fetch(stage, page, 0)`. The last lesson's work is
# given:
#
# | | |
# |---|---|
# | `warp.number`, `warp.warps` | it takes entries `number`, `number + warps` and so on |
# | `warp.request`, `warp.stages` | its row of the table, and the depth of its ring |
# | `warp.load_queries()` | needed once, before the first block |
# | `warp.wait(stage, phase)`, `warp.release()` | before reading a stage; before refilling it |
# | `attend_block(warp, stage, valid)` | adds the block, and masks the scores from `valid` on |
# | `split_for(sms, pairs, keys)` | parts for each of `pairs` KV heads with `keys` keys |
#
# Three things are new.
#
# **A load before each load.** A refill cannot start until its page's number has arrived. A warp
# stalls only where it first uses a loaded value, so ask for the number before you work on the
# current block, and use it after.
#
# **Stale values.** TMA filled the end of a contiguous request with zeros, but a page is always
# whole. Masking a score gives its key the weight 0, and the second product still multiplies that
# weight by the key's value. 0 × NaN is NaN. `warp.clear_value(stage, key)` makes the warp's lanes
# write zeros over one row of the block. Other lanes will read those, so follow it with
# `T.cuda.warp_sync()`. The check cannot tell if that is missing before an `ldmatrix`.
#
# **Uneven work.**
#
# ![](figure:ragged_parts)
#
# The kernel ends when its longest request does. The host chooses the grid and cannot read
# `Lengths`, which is on the card, but the server tells it their sum, `tokens`. The table's width
# gives the longest. Cut that request as if all the keys belonged to requests of its length, and
# round their number down, so that the CTAs fit on the card together. Every request gets the same
# number of parts, and those of a short one end early. A part with no keys needs no special care:
# `finish` stores zeros and `-inf`, which the merge accepts.
#
# ## Exercise: attention over pages
#
# Write the role, and the formula for the parts. `tokens` may be zero, and so must not be a divisor.


# %% answer="serving.paged"
@T.inline
def stream_pages(warp, Table, Lengths):
    ### BEGIN SOLUTION
    length: T.let = Lengths[warp.request]
    entries: T.let = T.ceildiv(length, PAGE)
    entry = warp.number
    for stage in T.unroll(warp.stages):
        if entry + stage * warp.warps < entries:
            page: T.let = Table[warp.request, entry + stage * warp.warps]
            warp.fetch(stage, page, 0)
    warp.load_queries()
    ring = PipelineState(warp.stages, phase=0)
    while entry < entries:
        ahead: T.let = entry + warp.stages * warp.warps
        next_page: T.let = Table[warp.request, T.min(ahead, entries - 1)]
        valid: T.let = length - PAGE * entry
        warp.wait(ring.stage, ring.phase)
        if valid < PAGE:
            for key in range(valid, PAGE):
                warp.clear_value(ring.stage, key)
            T.cuda.warp_sync()
        attend_block(warp, ring.stage, valid)
        warp.release()
        if ahead < entries:
            warp.fetch(ring.stage, next_page, 0)
        ring.advance()
        entry += warp.warps
    ### END SOLUTION


def paged_decode(heads, kv_heads, sms):
    def count_parts(tokens, longest):
        ### BEGIN SOLUTION
        return split_for(sms, T.max(kv_heads * tokens // longest, 1), longest)
        ### END SOLUTION

    @T.prim_func
    def parts_of(
        q: T.handle,
        k: T.handle,
        v: T.handle,
        table: T.handle,
        lengths: T.handle,
        tokens: T.int32,
        p: T.handle,
        s: T.handle,
        o: T.handle,
    ):
        pages, requests, width = T.int32(), T.int32(), T.int32()
        parts = T.meta_var(count_parts(tokens, PAGE * width))
        Q = T.match_buffer(q, (requests, heads, 128), HALF)
        K = T.match_buffer(k, (pages, kv_heads, PAGE, 128), HALF)
        V = T.match_buffer(v, (pages, kv_heads, PAGE, 128), HALF)
        Table = T.match_buffer(table, (requests, width), "int32")
        Lengths = T.match_buffer(lengths, (requests,), "int32")
        Parts = T.match_buffer(p, (requests, heads, parts, 128), "float32")
        Lse = T.match_buffer(s, (requests, heads, parts), "float32")
        Out = T.match_buffer(o, (requests, heads, 128), HALF)
        T.device_entry()
        head, part, request = T.cta_id([kv_heads, parts, requests])
        warp = Warp(Plan(heads, kv_heads), (Q, K, V), (part, head, request), parts)
        stream_pages(warp, Table, Lengths)
        finish(warp, Parts, Lse, Out)

    return chain(parts_of, merge_kernel(heads, merge_parts), workspace=WORKSPACE)


# %% test="serving.paged"
check("serving.paged", paged_decode)

# %% [markdown] why="serving.paged"
# The early lookup is clamped, not guarded, so that it always reads a real entry and needs no
# branch. Only a request's last page is ever cleared. Stale keys need no clearing: each spoils only
# its own score, and `T.Select` replaces that score where a multiplication would keep the NaN.

# %% tags=["explore"]
timeline("serving.paged")

# %% [markdown] question="serving.page_size" points=2
# **Question.** A server holds 200 requests, and its model has 32 layers of 8 KV heads. How much
# memory do partly filled pages waste on average, with 16 keys to a page and with 256? What would go
# wrong in this kernel with one key to a page?
#
# ### BEGIN RUBRIC
# - 1 point: a key takes 32 × 8 × 128 × 2 × 2 = 128 KB over all layers, and a request wastes about
#   half a page. That is about 200 MB with 16 keys to a page, and 3.3 GB with 256.
# - 1 point: a block would need 16 lookups and 32 copies of 256 bytes, where it has one lookup and
#   two copies. Issuing those limits the warp, and short scattered reads use memory less well.
# ### END RUBRIC

# %% [markdown]
# ## What changed, and what still limits it
#
# The cache now takes only the room that it needs, and the kernel still reads each byte once. Its
# start is later by two loads in a row, the length and then the first page's number, and after that
# the lookups hide behind the arithmetic. `docs/decode.md` has the measured cost on a Hopper card.
#
# One long request among many short ones still gives every short one many parts, each a CTA that
# starts, finds little to do and stores a result. Serving libraries avoid that with a list of work,
# made on the host once for all the layers of a step, in which every CTA gets about as many pages.
