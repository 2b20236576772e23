# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 100}
# ---

# %% [markdown]
# # The backward pass of a language model
#
# A language model masks its attention, and shares each head of K and V among a group of query
# heads. You will write the whole backward pass for that case, from the forward pass's results to
# the three gradients. Any design will do. Allow about 100 minutes.
#
# ## The staircase, seen from the keys
#
# ![](figure:backward_staircase)
#
# The mask is that of module 5, aligned at the bottom right: query `i` sees key `j` if
# `j <= i + kv_len - q_len`. There, a tile of queries stopped early. Here a block of keys *starts
# late*, at the first tile that can see it.
#
# Head `h` uses KV head `h // (heads // kv_heads)`. A key serves every head of its group, so its dK
# and dV are sums over those heads too.
#
# ## The kernel so far
#
# You may use, change or ignore all of this. First, step 6's tensor memory and step 2's kernel:
#
# ![](figure:backward_tmem)

# %%
import math

from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import chain, check, todo
from autograder.kit.attention import roles, tiles
from autograder.kit.attention.tiles import QUARTER, SCALE, TILE, as_tile, quarter
from autograder.kit.backward import moves
from autograder.kit.backward.cta import GRADIENT_SCALE, over_key_blocks, round_sums
from autograder.kit.backward.moves import read_row, signal, wait_for, write_row
from autograder.kit.backward.plan import Plan
from autograder.kit.gemm import span
from autograder.views.timeline import timeline

HALF = TILE // 2
COLUMNS = dict(scores=0, weights=32, dv=128, dp=256, ds=288, dq=256, dk=384)


def preprocessing(plan):
    queries, padded = (plan.heads, plan.q_len), (plan.heads, plan.tiles() * TILE)

    @T.prim_func
    def prepare(
        Out: T.Buffer((*queries, TILE), plan.dtype),
        dO: T.Buffer((*queries, TILE), plan.dtype),
        LSE: T.Buffer(queries, "float32"),
        Reference: T.Buffer(padded, "float32"),
        Delta: T.Buffer(padded, "float32"),
        Sums: T.Buffer((*padded, TILE), "float32"),
    ):
        T.device_entry()
        stretch, h = T.cta_id([plan.tiles() * 4, plan.heads])
        t = T.thread_id([256])
        query, eighth = T.meta_var((stretch * 32 + t // 8, t % 8))
        a, b = T.alloc_local((16,), plan.dtype), T.alloc_local((16,), plan.dtype)
        dot: T.float32 = 0.0
        level: T.float32 = 1e30
        if query < plan.q_len:
            for n in T.unroll(2):
                Tx.copy(a[span(n, 8)], Out[h, query, span(8 * n + eighth, 8)])
                Tx.copy(b[span(n, 8)], dO[h, query, span(8 * n + eighth, 8)])
            saved: T.let = LSE[h, query]
            level = T.Select(saved > -1e30, saved * math.log2(math.e), level)
            for n in T.unroll(16):
                dot += T.cast(a[n], "float32") * T.cast(b[n], "float32")
        for n in T.unroll(4):
            for j in T.vectorized(4):
                Sums[h, query, 32 * n + 4 * eighth + j] = 0.0
        for n in T.unroll(3):
            dot += T.cuda.__shfl_xor_sync(T.uint32(0xFFFFFFFF), dot, 1 << n, 32)
        if eighth == 0:
            Reference[h, query] = level
            Delta[h, query] = dot

    return prepare


# %% [markdown]
# Then step 6's roles. One line is new. Just before the exponentials, a differentiator calls
# `hide(cta, x, query)`, where `x[c]` is the exponent of this thread's key for query `query + c`.


# %%
@T.inline
def differentiator(cta, hide):
    left = T.meta_var(cta.warpgroup * HALF)
    x, narrow = T.alloc_local((HALF,), "float32"), T.alloc_local((HALF,), cta.dtype)
    y, given = T.alloc_local((QUARTER,), "float32"), T.alloc_local((QUARTER,), "float32")
    for t in T.serial(cta.turns, unroll=False):
        cta.q_loaded.wait(t % 2, t // 2 % 2)
        wait_for(cta.scored, t % 2)
        read_row(x, cta.scores, left)
        Tx.mul(x, x, T.float32(SCALE))
        for i in T.unroll(2):
            Tx.copy(given[:], cta.reference[t % 2, quarter(2 * cta.warpgroup + i)])
            Tx.sub(x[quarter(i)], x[quarter(i)], given)
        hide(cta, x, cta.visit(t)[1] * TILE + left)
        tiles.exp2_in_place(x, 0, HALF)
        Tx.cast(narrow, x)
        write_row(cta.weights, narrow, left)
        signal(cta.weighted)

        wait_for(cta.dp_made, t % 2)
        tiles.fence_for_engines()
        for i in T.unroll(2):
            read_row(y, cta.dp, left + i * QUARTER)
            Tx.copy(given[:], cta.delta[t % 2, quarter(2 * cta.warpgroup + i)])
            Tx.sub(y, y, given)
            Tx.mul(x[quarter(i)], x[quarter(i)], y)
        Tx.cast(narrow, x)
        write_row(cta.ds, narrow, left)
        Tx.wg.copy(cta.ds_shared[:, span(cta.warpgroup, HALF)], as_tile(narrow))
        tiles.fence_for_engines()
        signal(cta.ds_made)
    wait_for(cta.accumulated, 0)
    if cta.warpgroup == 0:
        moves.store_gradient(cta, cta.dV, cta.dv)
    else:
        moves.store_gradient(cta, cta.dK, cta.dk, GRADIENT_SCALE)


@T.inline
def product(done, slot, d, a, b, **how):
    if T.cuda.elect_sync():
        Tx.gemm_async(d, a, b, dispatch="tcgen05", **how)
        done.arrive(slot)


@T.inline
def multiplier(cta):
    cta.kv_loaded.wait(0, 0)
    for t in T.serial(cta.turns + 1, unroll=False):
        new, old = T.meta_var((t % 2, (t + 1) % 2))
        if t < cta.turns:
            cta.q_loaded.wait(new, t // 2 % 2)
            product(cta.scored, 0, cta.scores, cta.k, cta.q[new, :, :])
        if t > 0:
            wait_for(cta.ds_made, old)
            product(cta.q_consumed, old, cta.dk, cta.ds, cta.q[old, :, :], transB=True, accum=t > 1)
            product(cta.dq_made, 0, cta.dq, cta.ds_shared, cta.k, transA=True, transB=True)
        if t < cta.turns:
            cta.do_loaded.wait(0, new)
            wait_for(cta.dq_drained, new)
            product(cta.dp_made, 0, cta.dp, cta.v, cta.do)
            wait_for(cta.weighted, new)
            product(cta.do_consumed, 0, cta.dv, cta.weights, cta.do, transB=True, accum=t > 0)
    roles.commit(cta.accumulated, 0)


@T.inline
def reducer(cta):
    dq = T.alloc_local((TILE,), "float32")
    for t in T.serial(cta.turns, unroll=False):
        head, tile = T.meta_var(cta.visit(t))
        wait_for(cta.dq_made, t % 2)
        read_row(dq, cta.dq)
        signal(cta.dq_drained)
        for i in T.unroll(4):
            staged = T.meta_var(cta.staging[i % 2, :, :])
            if cta.thread == 0:
                moves.wait_until_stores_have_read(1)
            T.cuda.warpgroup_sync(3)
            Tx.wg.copy(staged, as_tile(dq)[:, quarter(i)])
            tiles.fence_for_engines()
            T.cuda.warpgroup_sync(3)
            if cta.thread == 0:
                total = T.meta_var(cta.Sums[head, span(tile, TILE), quarter(i)])
                Tx.copy_async(total, staged, dispatch="tma_auto", use_tma_reduce="add")
                moves.commit_stores()
    if cta.thread == 0:
        moves.wait_until_stores_have_read(0)


def three_launches(plan, hide):
    @T.inline
    def assign_roles(cta):
        if cta.warpgroup < 2:
            roles.raise_registers(136)
            differentiator(cta, hide)
        elif cta.warpgroup == 2:
            roles.raise_registers(168)
            reducer(cta)
        else:
            roles.lower_registers(72)
            if cta.warp == 0:
                multiplier(cta)
            elif cta.warp == 1:
                moves.loader(cta)

    return chain(
        preprocessing(plan),
        over_key_blocks(assign_roles, plan, COLUMNS, warpgroups=4),
        round_sums(plan),
        workspace=["Reference", "Delta", "Sums"],
        arguments=["Q", "K", "V", "Out", "dO", "LSE", "dQ", "dK", "dV"],
    )


# %% [markdown]
# ## A worked example: the plan
#
# The roles ask a `Plan` every question about *where*. The grid has a CTA for each KV head and block
# of keys, and they start in the order of their numbers. The plain plan knows no mask and no groups:

# %%
plan = Plan(heads=2, kv_heads=2, q_len=300, kv_len=512)
kv_head, block = plan.locate(5)
print(
    f"{plan.tiles()} tiles, {plan.blocks()} blocks. CTA 5 has block {block} of KV head {kv_head}."
)
print("It visits (head, tile)", [plan.visit(kv_head, block, t) for t in range(plan.turns(block))])

# %% [markdown]
# In a kernel these methods get run-time values, so a subclass uses `T.max` and `T.Select` on them.
# `cta.plan`, `cta.block` and `cta.thread` tell `hide` where it is.
#
# ## Step 7: causal masks and grouped queries
#
# Return a kernel, or a `chain`, with the arguments that `three_launches` lists. `Q`, `Out`, `dO`
# and `dQ` are (heads, `q_len`, 128), and the other four (`kv_heads`, `kv_len`, 128). `LSE` is
# (heads, `q_len`) in float32. Both lengths are now anything from 2 up, `heads` is any multiple of
# `kv_heads`, and `causal` may be false. A query that sees no key has a dQ of zero.
#
# Before you write:
#
# - Keys past `kv_len` arrive as zeros, and their dK and dV are not stored. But their score is 0,
#   and the reference may be -150. What is their weight, and what does it do to dQ?
# - Which turns need a mask at all? Unless `kv_len - q_len` is a multiple of 128, the diagonal
#   crosses two tiles of a block.
# - Who adds up a group's dK and dV: one CTA in TMEM, or several in global memory?
# - The CTAs are unequal. Which should start first?
#
# Points go to the results, to doing at most 1.35 times the tensor work that the mask leaves, and to
# speed. The timed shape is causal, with 768 tokens and 96 heads on 48 KV heads.
#
# **Predict** its time from step 6's, which had 864 pairs of a tile and a block.


# %% answer="backward.causal_grouped"
def attention_backward(heads, kv_heads, q_len, kv_len, dtype, causal):
    ### BEGIN SOLUTION
    group = heads // kv_heads

    def first_query(key):
        """The first that sees this key. For a key past the end, none does."""
        return key - (kv_len - q_len) if causal else T.Select(key < kv_len, 0, q_len)

    class Staircase(Plan):
        def locate(self, cta):
            return (cta % kv_heads, cta // kv_heads) if causal else super().locate(cta)

        def turns(self, block):
            skipped = T.max(first_query(block * TILE), 0) // TILE if causal else 0
            return group * (self.tiles() - skipped)

        def visit(self, kv_head, block, turn):
            return kv_head * group + turn % group, self.tiles() - 1 - turn // group

    @T.inline
    def hide(cta, x, query):
        if query < first_query(cta.block * TILE + TILE - 1):
            hidden: T.let = first_query(cta.block * TILE + cta.thread) - query
            for c in T.unroll(HALF):
                x[c] = T.Select(c < hidden, T.float32(-math.inf), x[c])

    return three_launches(Staircase(heads, kv_heads, q_len, kv_len, dtype, causal), hide)
    ### END SOLUTION


# %% test="backward.causal_grouped"
check("backward.causal_grouped", attention_backward)

# %% [markdown] why="backward.causal_grouped"
# One function, the first query that sees a key, answers everything. A block's first key says which
# tiles to skip, its last key which turns need a mask, and a thread's own key how many columns to
# hide. Keys past the end must be hidden too: their weight could be infinite, and infinity times
# their K of zero would put NaN into dQ.
#
# A group is just more turns, so dK and dV still leave TMEM once. Block 0 has the most turns, so
# block 0 of every head starts first. Going through the tiles from the last one keeps a head's CTAs
# on the same tile at the same time.

# %% tags=["explore"]
timeline("backward.causal_grouped")

# %% [markdown]
# Each head has 21 pairs of its 36 left, which makes 2,016 in all, or 2.3 times step 6's. The main
# launch grows by less than that. The first and last gain nothing from the mask, and have four times
# the heads, so the whole takes about 2.3 times as long after all.
#
# ## What you have built, and what still limits it
#
# This is FA4's backward pass in its form for single CTAs: P made again from one number a query,
# five MMAs in 512 columns, dQ summed in L2, and a mask that skips what it hides. The times are
# modelled for a B200, not measured on one.
#
# L2's additions still set the pace, and each CTA starts and ends with nothing to overlap. A
# production kernel also pairs its CTAs, takes other head sizes and sequences of different lengths,
# and can add the shares of dQ in a fixed order.

# %% [markdown] question="backward.groups" points=2
# **Question.** A model has 32 heads on a single KV head, and trains on one text of 4,096 tokens.
# If one CTA takes all the heads of its group, how much of a B200's 148 SMs is at work? Propose a
# better division, and say what it costs.
#
# ### BEGIN RUBRIC
# - 1 point: there are 32 CTAs, so at most 22% of the SMs, and about half of that on average under a
#   causal mask.
# - 1 point: split the group's heads, or the tiles, among several CTAs. dK and dV then need what dQ
#   has: float32 sums that are cleared, added to and rounded, in an order that varies.
# ### END RUBRIC
