# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 60}
# ---

# %% [markdown]
# # Masks, head groups and the schedule
#
# The kernel's inner loop is finished. In the last three steps you decide what it works on: only the
# blocks that a causal mask leaves, several heads in one tile, and the longest tasks first on CTAs
# that stay. The result is the FA4 forward pass. Allow about 60 minutes.
#
# ## The kernel so far
#
# ![](figure:attention_tmem)
#
# Here is all of step 9 in one place. You will not change it. First the two roles that compute:

# %%
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import check, todo
from autograder.kit.attention import roles, tiles
from autograder.kit.attention.cta import play, specialised
from autograder.kit.attention.plan import Plan, ceil_div
from autograder.kit.attention.tiles import QUARTER, SCALE, TILE, as_tile, quarter
from autograder.views.attention import block_map, race, schedule_map


@T.inline
def exponentiate(x, start, cubics):
    tiles.exp2_in_place(x, start + cubics, QUARTER - cubics)
    fraction, whole, power = [T.alloc_local((cubics,), "float32") for _ in range(3)]
    for i in T.unroll(cubics):
        fraction[i] = T.max(x[start + i], T.float32(-127))
    Tx.add(whole, fraction, T.float32(1.5 * 2**23), rounding_mode="rm")
    Tx.sub(power, whole, T.float32(1.5 * 2**23))
    Tx.sub(fraction, fraction, power)
    Tx.fma(power, fraction, T.float32(0.077068), T.float32(0.227644))
    Tx.fma(power, power, fraction, T.float32(0.695117))
    Tx.fma(power, power, fraction, T.float32(1))
    for i in T.unroll(cubics):
        scaled: T.let = T.reinterpret("int32", power[i]) + (T.reinterpret("int32", whole[i]) << 23)
        x[start + i] = T.reinterpret("float32", scaled)


@T.inline
def softmax(cta, task, tile):
    row = tiles.Row()
    x, reduced = T.alloc_local((TILE,), "float32"), T.alloc_local((1,), "float32")
    for block in T.serial(task.blocks, unroll=False):
        cta.scored.wait(tile, cta.per_block.phase)
        tiles.fence_after_sync()
        roles.read_scores(cta, task, tile, block, x)
        Tx.max(reduced, x)
        peak: T.let = reduced[0] * SCALE
        moves: T.let = peak > row.reference + cta.plan.threshold
        row.factor = T.Select(moves, T.exp2(row.reference - peak), T.float32(1))
        row.reference = T.Select(moves, peak, row.reference)
        roles.post(cta, tile, row.factor)
        Tx.fma(x, x, T.float32(SCALE), -row.reference)
        for i in T.unroll(4):
            exponentiate(x, i * QUARTER, cta.plan.cubics)
            roles.hand_over_weights(cta, tile, x, i)
        Tx.sum(reduced, x)
        row.total = row.total * row.factor + reduced[0]
        cta.per_block.advance()
    roles.post(cta, tile, row.total)


@T.inline
def rescale(output, tile, factor):
    columns = T.alloc_local((QUARTER,), "float32")
    tiles.fence_after_sync()
    for i in T.unroll(4):
        Tx.wg.copy_async(as_tile(columns), output[tile, :, quarter(i)])
        tiles.wait_for_tmem_loads()
        Tx.mul(columns, columns, factor)
        Tx.wg.copy_async(output[tile, :, quarter(i)], as_tile(columns))
    tiles.wait_for_tmem_stores()
    tiles.fence_before_sync()


@T.inline
def correction(cta, task):
    factor = T.alloc_local((1,), "float32")
    for block in T.serial(task.blocks, unroll=False):
        for tile in T.unroll(2):
            roles.collect(cta, tile, factor)
            moved: T.let = T.cuda.any_sync(0xFFFFFFFF, factor[0] != 1)
            if block > 0 and moved != 0:
                rescale(cta.output, tile, factor[0])
            cta.corrected.arrive(tile)
    roles.finish(cta)


# %% [markdown]
# Then the multiplier, and the kernel itself. Its only argument is a plan.


# %%
@T.inline
def score(cta, tile, stage):
    if T.cuda.elect_sync():
        q, k = cta.q[tile, :, :], cta.kv[stage, :, :]
        Tx.gemm_async(cta.scores[tile, :, :], q, k, dispatch="tcgen05")
        cta.scored.arrive(tile)
        if tile == 1:
            cta.kv_consumed.arrive(stage)


@T.inline
def accumulate_keys(cta, tile, stage, keys, ready, accum):
    ready.wait(tile, cta.per_block.phase)
    tiles.fence_after_sync()
    if T.cuda.elect_sync():
        p, v = cta.weights[tile, :, keys], cta.kv[stage, keys, :]
        Tx.gemm_async(cta.output[tile, :, :], p, v, transB=True, accum=accum, dispatch="tcgen05")


@T.inline
def accumulate(cta, tile, stage, block):
    cta.corrected.wait(tile, cta.per_block.phase)
    accumulate_keys(cta, tile, stage, slice(0, 96), cta.mostly_weighted, block > 0)
    accumulate_keys(cta, tile, stage, slice(96, 128), cta.weighted, True)
    if tile == 1:
        roles.commit(cta.kv_consumed, stage)
        cta.per_block.advance()


@T.inline
def multiplier(cta, task):
    keys = T.local_scalar("int32")
    keys = roles.next_stage(cta)
    for tile in T.unroll(2):
        cta.q_loaded.wait(tile, cta.per_task.phase)
        score(cta, tile, keys)
    for block in T.serial(task.blocks, unroll=False):
        values: T.let = roles.next_stage(cta)
        for tile in T.unroll(2):
            if block == task.blocks - 1:
                roles.commit(cta.q_consumed, tile)
            accumulate(cta, tile, values, block)
            if block == task.blocks - 1:
                roles.commit(cta.accumulated, tile)
            else:
                if tile == 0:
                    keys = roles.next_stage(cta)
                score(cta, tile, keys)


@T.inline
def assign_roles(cta):
    if cta.warpgroup == 3:
        roles.lower_registers(48)
        if cta.warp == 0:
            play(multiplier, cta)
        if cta.warp == 1:
            play(roles.loader, cta)
        if cta.warp == 2:
            play(roles.storer, cta)
    elif cta.warpgroup == 2:
        roles.lower_registers(64)
        play(correction, cta)
    else:
        roles.raise_registers(200)
        play(softmax, cta, cta.warpgroup)


def flash_attention(plan):
    columns = dict(scores=(0, 128), weights=(64, 192), output=(256, 384))
    return specialised(assign_roles, plan, columns)


# %% [markdown]
# ## A worked example: the plan
#
# The roles ask a `Plan` every question about *where*. It splits the queries into **tasks** of two
# tiles each. The plain one gives every task its own CTA, and lets every query see every key:

# %%
plan = Plan(heads=2, kv_heads=2, q_len=600, kv_len=1000)
print("tasks:", plan.tasks(), "=", plan.head_groups(), "heads x", plan.stretches(), "stretches")
print("task 4 is (head, stretch)", plan.locate(4))
print("it visits", plan.blocks_to_visit(511), "blocks, and masks after", plan.whole_blocks(256))

# %% [markdown]
# Each step below is a subclass that changes a few answers. Inside the kernel the methods' arguments
# are run-time values, so use `T.min`, `T.max` and `T.Select` on them, not Python's `min`, `max` and
# `if`. `//` rounds down, as in Python, and `ceil_div(a, b)` up. The fields of `self` are plain
# Python values.
#
# ## Step 10: causal masking
#
# In a language model a token attends only to itself and earlier tokens. With fewer queries than
# keys, the queries are the *last* tokens: the rest came from a cache. So the mask is aligned at the
# **bottom right**, and the last query sees every key. With more queries than keys the first ones
# see nothing, and their output is zero.
#
# ![](figure:causal_mask)
#
# For a tile, each block of keys is one of three kinds. A **whole** block is visible to all its
# rows and needs no mask. A **partial** block needs one. A **skipped** block is hidden from all
# rows of the task, so it is neither loaded nor multiplied. They come in that order.
#
# - `visible_keys(token)`: how many keys, from key 0 on, does this query see? Not less than 0.
# - `blocks_to_visit(last_token)`: how many blocks does a task need, given its last query? The
#   pipeline needs at least 1, even if that block is all masked.
# - `whole_blocks(first_token)`: how many blocks are whole for a tile, given its first query?
#
# All three must also be right when `self.causal` is false.
#
# **Predict** the speed-up over masking every block, at 2,048 tokens. Is it 2?


# %% answer="attention.causal"
class Causal(Plan):
    def visible_keys(self, token):
        if not self.causal:
            return self.kv_len
        ### BEGIN SOLUTION
        return T.max(token + 1 + self.kv_len - self.q_len, 0)
        ### END SOLUTION

    def blocks_to_visit(self, last_token):
        ### BEGIN SOLUTION
        return T.max(ceil_div(self.visible_keys(last_token), TILE), 1)
        ### END SOLUTION

    def whole_blocks(self, first_token):
        ### BEGIN SOLUTION
        return self.visible_keys(first_token) // TILE
        ### END SOLUTION


def causal_attention(heads, q_len, kv_len, dtype, causal):
    return flash_attention(Causal(heads, heads, q_len, kv_len, dtype, causal))


# %% test="attention.causal"
check("attention.causal", causal_attention)

# %% [markdown] why="attention.causal"
# The last query must see `kv_len` keys and each earlier one sees one fewer, which fixes the offset.
# Visibility only grows down the rows, so a task's last row decides what can be skipped and a tile's
# first row what needs no mask. The ragged edge of K needs no extra code: no query sees past it. A
# row that sees nothing ends with a total of 0, which `finish` turns into zeros.

# %% tags=["explore"]
block_map(Causal(heads=1, kv_heads=1, q_len=1400, kv_len=2000, causal=True))


# %% tags=["explore"]
class MaskEverything(Causal):
    blocks_to_visit = Plan.blocks_to_visit


def without_skipping(heads, **shape):
    return flash_attention(MaskEverything(heads, heads, **shape))


race("attention.causal", {"no skipping": without_skipping})

# %% [markdown]
# It is less than 2. Partial blocks cost as much as whole ones, so a head's tasks visit 72 blocks
# where they visited 128. And the tasks are now unequal, which step 12 deals with.
#
# ## Step 11: grouped-query attention
#
# To shrink the cache of keys and values, many models let a **group** of query heads share one head
# of K and V. With 32 heads and 8 `kv_heads`, heads 0 to 3 use KV head 0, heads 4 to 7 use KV head
# 1, and so on.
#
# Pointing each head at its KV head would be correct. But when a model generates text there are few
# queries, and a tile with 32 of them wastes three quarters of every MMA. Heads of a group multiply
# the same K and V, so their queries can be **packed** into one tile. The loader's TMA box already
# takes `heads_per_tile()` heads by `tokens_per_tile()` tokens, one head after the other:
#
# ![](figure:packed_heads)
#
# A group is 1, 2, 4 or 8 heads. Say how many heads a tile holds, which KV head a query head reads,
# and which of the tile's tokens is in a given row, counted from 0. The mask needs that last one.


# %% answer="attention.grouped"
class Packed(Causal):
    def heads_per_tile(self):
        ### BEGIN SOLUTION
        return self.heads // self.kv_heads
        ### END SOLUTION

    def kv_head(self, head):
        ### BEGIN SOLUTION
        return head // self.heads_per_tile()
        ### END SOLUTION

    def token_in_tile(self, row):
        ### BEGIN SOLUTION
        return row % self.tokens_per_tile()
        ### END SOLUTION


def grouped_attention(heads, kv_heads, q_len, kv_len, dtype, causal):
    return flash_attention(Packed(heads, kv_heads, q_len, kv_len, dtype, causal))


# %% test="attention.grouped"
check("attention.grouped", grouped_attention)

# %% [markdown] why="attention.grouped"
# Rows of a tile never interact, so the MMAs and the softmax do not care which head a row is from.
# Only the mask does, and it goes by token. With long sequences packing saves no loads, since a
# block of K still serves 256 rows. It does make a task shorter in tokens, so the causal staircase
# follows the diagonal more closely.

# %% [markdown]
# ## Step 12: a persistent schedule, longest first
#
# Two costs remain. Each CTA allocates TMEM and fills its pipeline from empty, and drains it at the
# end. And causal tasks are unequal: the last stretch of a head visits every block, the first only
# one or two. If a long task starts last, the other SMs finish and wait for it.
#
# So launch at most one CTA for each of the `self.sms` SMs, and let it take one task on each
# **turn**. The roles already loop over turns, and the loader fetches the next task's tiles while
# the last one is being finished. You choose the order.
#
# - `ctas()`: how many CTAs to launch. Plain Python.
# - `locate(task)`: return `(group, stretch)`, below `head_groups()` and `stretches()`. Number the
#   tasks so that the longest, the last stretch of *every* group, come first.
# - `task_of(cta, turn)`: deal the tasks out, `ctas()` on each turn. A number from `tasks()` up
#   means that the CTA sits this turn out. If CTA 0 always gets the first of a turn, it always gets
#   the longest. Find an order that evens this out.


# %% answer="attention.persistent"
class Persistent(Packed):
    def ctas(self):
        ### BEGIN SOLUTION
        return min(self.sms, self.tasks())
        ### END SOLUTION

    def locate(self, task):
        ### BEGIN SOLUTION
        return task % self.head_groups(), self.stretches() - 1 - task // self.head_groups()
        ### END SOLUTION

    def task_of(self, cta, turn):
        ### BEGIN SOLUTION
        return turn * self.ctas() + T.Select(turn % 2 == 0, cta, self.ctas() - 1 - cta)
        ### END SOLUTION


def fa4(heads, kv_heads, q_len, kv_len, dtype, causal, sms=148):
    return flash_attention(Persistent(heads, kv_heads, q_len, kv_len, dtype, causal, sms=sms))


# %% test="attention.persistent"
check("attention.persistent", fa4)

# %% [markdown] why="attention.persistent"
# Long tasks go first so that only short ones are left to even out the end. Dealing forwards and
# then backwards pairs the longest task of one turn with the shortest of the next. The lengths are
# known before the launch, so this needs no atomic counter, and every role works out the same task
# by itself.

# %% tags=["explore"]
schedule_map(Persistent(heads=32, kv_heads=8, q_len=4096, kv_len=4096, causal=True))

# %% tags=["explore"]
race("attention.persistent", {"a CTA for each task, in order": grouped_attention})

# %% [markdown]
# ## What you have built, and what still limits it
#
# This is the design of FA4's forward pass: five roles, two tiles in ping-pong with the weights on
# top of the scores, a lagging reference, exponentials on two units, skipped blocks, packed heads
# and a balanced schedule. The times here are modelled for a B200, not measured on one.
#
# Each task still begins with a softmax that little hides, which matters most when tasks are short.
# A production kernel also has other head sizes, sequences of different lengths in one batch, a
# paged cache, and a backward pass.

# %% [markdown] question="attention.schedule" points=2
# **Question.** `locate` runs through all head groups before it moves to a shorter stretch. What
# does that do to the traffic between L2 and HBM with 256 KV heads of 8,192 tokens, given an L2 of
# 126 MB? Propose a better order for that case.
#
# ### BEGIN RUBRIC
# - 1 point: the 148 tasks in flight all have different KV heads, of 4 MiB each. Nothing is shared
#   between SMs, and a head is evicted before its next task, so every task reads from HBM.
# - 1 point: take the heads in batches whose K and V fit in L2 (about 16 to 30), longest first
#   within each batch. Or any order that makes concurrent tasks share heads and ends on short ones.
# ### END RUBRIC
