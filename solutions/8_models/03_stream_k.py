# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 75}
# ---

# %% [markdown]
# # Stream-K
#
# Split-K needs a number of splits that happens to fill the card. For most layers there is none.
# **Stream-K** gives every SM the same amount of work whatever the shape, by letting a CTA start and
# stop in the middle of a tile. You will write its schedule, and the fix-up that joins the parts in
# the same order on every run. Allow 75 minutes.

# %%
from tvm.script import tirx as T

from autograder import chain, check, todo
from autograder.kit.skinny import BF16, BLOCK, TILE, Cta, multiplying_warps
from autograder.views.timeline import timeline

# %% [markdown]
# ## Equal shares
#
# A layer with `N` = 9,216 has 144 tiles of 64 columns. On 132 SMs they take two waves, and in the
# second only 12 SMs work, far too few to keep HBM busy. Two splits make three waves, the last again
# nearly empty.
#
# ![](figure:stream_k_shares)
#
# So stop counting tiles. Lay all the tiles' blocks of `K` in one line, and cut it into a **share**
# for each CTA. Of `total` blocks, CTA `c` has those from `c * total // ctas` up to where the next
# CTA starts. Tiles' edges cut a share into **segments**.
#
# **Predict.** With `K` = 4,096 a tile has 32 blocks. How many blocks does the busiest SM sum with a
# CTA for each tile, with two splits, and with stream-K?
#
# ## Exercise: a CTA's segments
#
# In plain Python, return the segments of CTA `me` in order, each as `(tile, first, count)`, where
# `first` counts from the tile's own first block. In the figure, CTA 1 has `(1, 1, 3)` and
# `(2, 0, 2)`. There are at least as many blocks as CTAs. A share may lie inside one tile, or cover
# many.


# %% answer="serving.segments"
def segments(me, ctas, tiles, blocks):
    ### BEGIN SOLUTION
    at, end = me * tiles * blocks // ctas, (me + 1) * tiles * blocks // ctas
    found = []
    while at < end:
        tile, first = divmod(at, blocks)
        count = min(blocks - first, end - at)
        found.append((tile, first, count))
        at += count
    return found
    ### END SOLUTION


# %% test="serving.segments"
check("serving.segments", segments)

# %% [markdown] why="serving.segments"
# A segment ends at the tile's edge or the share's, whichever comes first. Only a share's first
# segment can start inside a tile, and only its last can stop short. The fix-up rests on both facts.

# %% [markdown]
# ## The fix-up
#
# A tile that several CTAs share could be joined by atomics. But float32 addition is not
# associative, so with three parts or more the result would depend on who came first:

# %% tags=["explore"]
import numpy as np

a, b, c = np.random.default_rng(0).normal(0, 37, (3, 2**20)).astype("float32")
print(f"{np.mean((a + b) + c != a + (b + c)):.0%} of the sums depend on the order.")

# %% [markdown]
# Now and then such a last bit decides a rounding, and the rounding decides a token. Then the same
# request gets another answer, and a failure cannot be repeated. So fix the order.
#
# ![](figure:fix_up)
#
# The CTA that has a tile's first block **owns** the tile. Any other CTA with a part of it saves its
# sums to its own slot of `partials`, and raises a flag in `ready`. The owner waits for each flag in
# the order of the CTAs, adds that slot, and stores the tile. It seldom waits long: the others sum
# their parts *first*, and the owner comes to the tile *last*.
#
# A flag orders other memory only if it is written with a **release** and read with an **acquire**.
# Then whatever was written before the release is seen after the acquire. A barrier extends that to
# the threads on either side of it. This kernel hands a row from CTA 1 to CTA 0:


# %%
@T.inline
def raise_flag(flag):
    T.ptx["st.release.gpu.global.u32"](flag, T.uint32(1))


@T.inline
def await_flag(flag):
    seen: T.uint32 = 0
    while seen == 0:
        T.ptx["ld.acquire.gpu.global.u32"](seen, flag)


@T.prim_func
def hand_over(
    note: T.Buffer((32,), "int32"), ready: T.Buffer((1,), "uint32"), Y: T.Buffer((32,), "int32")
):
    T.device_entry()
    me = T.cta_id([2])
    lane = T.thread_id([32])
    if me == 1:
        note[lane] = lane * lane
        T.cuda.warp_sync()  # so that lane 0's release covers every lane's store
        if lane == 0:
            raise_flag(ready.ptr_to([0]))
    else:
        await_flag(ready.ptr_to([0]))
        Y[lane] = note[31 - lane]


# %% tags=["explore"]
from autograder import simulate

y = np.zeros(32, "int32")
run = simulate(chain(hand_over, workspace=["note"], zeroed=["ready"]), y)
print(run.findings or y)

# %% [markdown]
# `chain` allocates what the caller should not have to: a `workspace` starts unwritten, and what is
# `zeroed` is cleared before every call. A CTA that spins keeps its SM, so whoever it waits for must
# be running too. One CTA for each SM ensures that, on a card that has nothing else to do.
#
# ## Exercise: stream-K
#
# `Cta` is the last lesson's, and its ring runs on from one segment into the next. You need:
#
# | In `cta` | |
# |---|---|
# | `load(tile, first, count)` | one thread of the warp that `is_loader` |
# | `multiply(count)` | the other warps: `acc` becomes a segment's sums, in `pieces` pieces |
# | `save(piece, place)` | writes this thread's four sums of a piece at a pointer |
# | `add_saved(piece, place)` | adds the four sums at a pointer to that piece |
# | `store(Y, tile, 0, cta.pieces)` | those warps round the tile, and write it |
#
# `partials[c, piece, thread]` has room for four sums, and `ready[c, warp]` is a flag for each warp,
# so that no warp need wait for another. `start(c)` is where the share of CTA `c` starts. Write both
# roles. `N` is a multiple of 64, `K` of 128, and `M` is at most `rows`.


# %% answer="serving.stream_k"
@T.inline
def load_share(cta, me, start):
    ### BEGIN SOLUTION
    at: T.int32 = start(me)
    while at < start(me + 1):
        count: T.let = T.min(cta.blocks - at % cta.blocks, start(me + 1) - at)
        cta.load(at // cta.blocks, at % cta.blocks, count)
        at += count
    ### END SOLUTION


@T.inline
def sum_share(cta, me, start, partials, ready, Y):
    ### BEGIN SOLUTION
    at: T.int32 = start(me)
    while at < start(me + 1):
        tile: T.let = at // cta.blocks
        edge: T.let = (tile + 1) * cta.blocks
        cta.multiply(T.min(edge, start(me + 1)) - at)
        if at % cta.blocks > 0:
            for piece in T.unroll(cta.pieces):
                cta.save(piece, partials.ptr_to([me, piece, cta.thread, 0]))
            T.cuda.warp_sync()
            if cta.lane == 0:
                raise_flag(ready.ptr_to([me, cta.warp]))
        else:
            other: T.int32 = me + 1
            while start(other) < edge:
                await_flag(ready.ptr_to([other, cta.warp]))
                for piece in T.unroll(cta.pieces):
                    cta.add_saved(piece, partials.ptr_to([other, piece, cta.thread, 0]))
                other += 1
            cta.store(Y, tile, 0, cta.pieces)
        at = edge
    ### END SOLUTION


def stream_k(N, K, rows, sms, arch="sm_90a"):
    total = (N // TILE) * (K // BLOCK)
    ctas, warps = min(sms, total), multiplying_warps(rows)

    def start(c):
        return c * total // ctas

    @T.prim_func
    def kernel(
        x: T.handle,
        W: T.Buffer((N, K), BF16),
        partials: T.Buffer((ctas, min(rows, 64) // 8, 32 * warps, 4), "float32"),
        ready: T.Buffer((ctas, warps), "uint32"),
        y: T.handle,
    ):
        M = T.int32()
        X = T.match_buffer(x, (M, K), BF16)
        Y = T.match_buffer(y, (M, N), BF16)
        T.device_entry()
        me = T.cta_id([ctas])
        cta = Cta(X, W, rows, arch)
        cta.open(start(me) // cta.blocks, start(me) % cta.blocks)
        if cta.is_loader:
            if T.cuda.elect_sync():
                load_share(cta, me, start)
        else:
            sum_share(cta, me, start, partials, ready, Y)

    return chain(kernel, workspace=["partials"], zeroed=["ready"])


# %% test="serving.stream_k"
check("serving.stream_k", stream_k)

# %% [markdown] why="serving.stream_k"
# A CTA saves at most once, in its first segment, so one slot is enough. It has then waited for
# nobody, so no circle of waits can form. The owner of a whole tile finds that the next share starts
# at the edge or beyond, and adds nothing. That test also stops the last CTA, since `start(ctas)` is
# the end of the line.

# %% tags=["explore"]
timeline("serving.stream_k")

# %% [markdown]
# ## What changed, and what still limits it
#
# The busiest SM now sums 35 blocks in place of 64, but the time falls far less. Measured on an H200
# with 128 tokens, this takes 31.0 µs, and a CTA for each tile 32.6. Three things eat the gain.
#
# - The first wave is bound by HBM. The second has HBM to itself, so it was never half of the time.
# - Clearing `ready` is one more step on the stream. A server keeps the flags from call to call, and
#   has each owner lower those that it has seen.
# - CTAs that start all along `K` no longer ask for the same block of `X` at the same moment, which
#   makes L2 work harder.
#
# `torch.mm` takes 24.8 µs here. Where another size of tile fits the card, that is the better cure:
# 128 tiles of 72 columns would need no fix-up at all. Stream-K is for when one kernel must serve
# every shape. Its idea returns next, where the line to be cut is a request's keys.

# %% [markdown] question="serving.repeatable" points=2
# **Question.** Your kernel gives the same bits on every run. Does a token get the same bits on a
# card with another number of SMs? Does it when the other tokens of its batch change? Say what you
# would change to make the answer to both yes, and what that costs.
#
# ### BEGIN RUBRIC
# - 1 point: not on another card, because `sms` moves the cuts, and so the grouping of the sum. The
#   other tokens make no difference: no sum mixes tokens, and the cuts do not depend on `M`.
# - 1 point: cut `K` at places that depend only on the layer, as split-K with a fixed number of
#   splits does, and add the parts in order. The shares are then unequal on most cards.
# ### END RUBRIC
