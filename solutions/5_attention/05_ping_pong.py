# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 60}
# ---

# %% [markdown]
# # Ping-pong
#
# You will give each CTA two query tiles, so that the tensor core works on one while the other is in
# softmax. Then you will shorten the softmax with the threshold of step 2 and the cubic of step 3,
# until most of it is hidden. This is the core of FA4. Allow about 60 minutes.
#
# ## Two tiles take turns
#
# The two tiles read the same K and V, and each has its own softmax warpgroup. Write S0 for the
# scores of tile 0 and O0 for its product with V. One tile's two MMAs run back to back, the values
# of one block and then the scores of the next, while the other tile is in softmax:
#
# ![](figure:ping_pong)
#
# **Predict.** Each MMA takes 512 cycles. For the tensor core never to wait, how long may the path
# from "scores ready" to "weights stored" take? Compare that with the exponentials alone.
#
# It may take the other tile's two MMAs, 1,024 cycles, and the exponentials alone need as many.
# Loading the row and finding its maximum come on top. Three things win time back:
#
# | Change | What it saves |
# |---|---|
# | The MMA starts on the first three quarters of the weights | 384 more cycles for the softmax |
# | Some exponentials use the cubic | 256 cycles of the exp2 unit, if a quarter do |
# | The threshold | the correction's TMEM traffic and instructions |
#
# The first is given below, and the other two are yours.

# %%
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import check, todo
from autograder.kit.attention import roles, tiles
from autograder.kit.attention.cta import play, specialised
from autograder.kit.attention.plan import Plan
from autograder.kit.attention.roles import commit, next_stage
from autograder.kit.attention.tiles import QUARTER, SCALE, TILE, as_tile, exp2_in_place, quarter
from autograder.views.attention import overlap, race, tmem_map

# %% [markdown]
# ## What is given
#
# The roles are those of step 8 with a `tile` where there was a 0. Softmax signals twice, on
# `mostly_weighted` and then on `weighted`. Its two decisions, and correction's one, are left to
# functions that you will write.


# %%
@T.inline
def softmax(cta, task, choose_reference, exponentiate):
    tile, row = T.meta_var(cta.warpgroup), tiles.Row()
    x = T.alloc_local((TILE,), "float32")
    reduced = T.alloc_local((1,), "float32")
    for block in T.serial(task.blocks, unroll=False):
        cta.scored.wait(tile, cta.per_block.phase)
        tiles.fence_after_sync()
        roles.read_scores(cta, task, tile, block, x)
        Tx.max(reduced, x)
        chosen: T.let = choose_reference(row.reference, reduced[0] * SCALE, cta.plan.threshold)
        row.factor = T.exp2(row.reference - chosen)
        row.reference = chosen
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
def correction(cta, task, must_rescale):
    factor = T.alloc_local((1,), "float32")
    part = T.alloc_local((QUARTER,), "float32")
    for block in T.serial(task.blocks, unroll=False):
        for tile in T.unroll(2):
            roles.collect(cta, tile, factor)
            wanted: T.let = T.cast(must_rescale(factor[0]), "bool")
            if block > 0 and wanted:
                tiles.fence_after_sync()
                for i in T.unroll(4):
                    Tx.wg.copy_async(as_tile(part), cta.output[tile, :, quarter(i)])
                    tiles.wait_for_tmem_loads()
                    Tx.mul(part, part, factor[0])
                    Tx.wg.copy_async(cta.output[tile, :, quarter(i)], as_tile(part))
                tiles.wait_for_tmem_stores()
                tiles.fence_before_sync()
            cta.corrected.arrive(tile)
    roles.finish(cta)


# %% [markdown]
# The two MMAs now bring their own barriers, so that the multiplier is nothing but their order. The
# cubic is that of step 3.


# %%
@T.inline
def issue_scores(cta, tile, stage):
    s, q, k = cta.scores[tile, :, :], cta.q[tile, :, :], cta.kv[stage, :, :]
    if T.cuda.elect_sync():
        Tx.gemm_async(s, q, k, dispatch="tcgen05")
        cta.scored.arrive(tile)


@T.inline
def issue_keys(cta, tile, stage, keys, ready, accum):
    o, p, v = cta.output[tile, :, :], cta.weights[tile, :, keys], cta.kv[stage, keys, :]
    ready.wait(tile, cta.per_block.phase)
    tiles.fence_after_sync()
    if T.cuda.elect_sync():
        Tx.gemm_async(o, p, v, transB=True, accum=accum, dispatch="tcgen05")


@T.inline
def issue_values(cta, tile, stage, accum):
    cta.corrected.wait(tile, cta.per_block.phase)
    issue_keys(cta, tile, stage, slice(0, 96), cta.mostly_weighted, accum)
    issue_keys(cta, tile, stage, slice(96, 128), cta.weighted, True)


@T.inline
def exp2_cubic(x, start, count):
    f, n, y = [T.alloc_local((count,), "float32") for _ in range(3)]
    for i in T.unroll(count):
        f[i] = T.max(x[start + i], T.float32(-127))
    Tx.add(n, f, T.float32(1.5 * 2**23), rounding_mode="rm")
    Tx.sub(y, n, T.float32(1.5 * 2**23))
    Tx.sub(f, f, y)
    Tx.fma(y, f, T.float32(0.077068), T.float32(0.227644))
    Tx.fma(y, y, f, T.float32(0.695117))
    Tx.fma(y, y, f, T.float32(1))
    for i in T.unroll(count):
        bits: T.let = T.reinterpret("int32", y[i]) + (T.reinterpret("int32", n[i]) << 23)
        x[start + i] = T.reinterpret("float32", bits)


# %% [markdown]
# ## Step 9: two tiles in flight
#
# Do parts 1 and 2 first. The others start out in their slow but correct form, so you can run the
# check after each.
#
# **1. `tmem_columns`.** For each buffer, give its first column for tile 0 and then, higher up, for
# tile 1. Scores and outputs are 128 columns wide and weights 64. That is 640 in all, and TMEM has
# 512. Which buffer is dead by the time that another is written?
#
# **2. The loop in `multiplier`.** The first scores and the last values are given. Each turn issues
# the values of `block` and the scores of `block + 1` for both tiles, in the order of the diagram.
# The ring delivers V and then the next K. Wait for each as late as you can, and release it with
# `commit(cta.kv_consumed, stage)` after its last use. The next scores overwrite weights that the
# values still read, so issue them after the values. The PTX ISA promises an order only between MMAs
# with the same accumulator and shape, which these are not. FlashAttention-4 relies on the tensor
# core taking one thread's MMAs in turn all the same, and so do we: the check shows a note, which
# costs nothing. To stay within the ISA, commit the values and wait for them, at the cost of a gap.
#
# **3. `choose_reference` and `must_rescale`** are step 2 for one thread. They are plain Python
# functions that return an expression. `T.Select(condition, a, b)` chooses.
# `T.cuda.any_sync(0xFFFFFFFF, condition)` is non-zero in all of a warp's threads if the condition
# holds in any.
#
# **4. `exponentiate`** raises 2 to the 32 elements of `x` from `start`. Send `cubics` of them
# through `exp2_cubic`. That number is an even Python integer below 32. It may be 0, which
# `exp2_cubic` cannot take.


# %% answer="attention.ping_pong"
def tmem_columns():
    ### BEGIN SOLUTION
    return {"scores": [0, 128], "weights": [64, 192], "output": [256, 384]}
    ### END SOLUTION
    ### BEGIN STARTER
    # return {"scores": [0, 128], "weights": todo("two columns"), "output": todo("two columns")}
    ### END STARTER


@T.inline
def multiplier(cta, task):
    first: T.let = next_stage(cta)
    for tile in T.unroll(2):
        cta.q_loaded.wait(tile, cta.per_task.phase)
        issue_scores(cta, tile, first)
    commit(cta.kv_consumed, first)

    for block in T.serial(task.blocks - 1, unroll=False):
        ### BEGIN SOLUTION
        values: T.let = next_stage(cta)
        issue_values(cta, 0, values, block > 0)
        keys: T.let = next_stage(cta)
        issue_scores(cta, 0, keys)
        issue_values(cta, 1, values, block > 0)
        commit(cta.kv_consumed, values)
        issue_scores(cta, 1, keys)
        commit(cta.kv_consumed, keys)
        ### END SOLUTION
        cta.per_block.advance()

    for tile in T.unroll(2):
        commit(cta.q_consumed, tile)
    last: T.let = next_stage(cta)
    for tile in T.unroll(2):
        issue_values(cta, tile, last, task.blocks > 1)
        commit(cta.accumulated, tile)
    commit(cta.kv_consumed, last)
    cta.per_block.advance()


def choose_reference(reference, peak, threshold):
    ### BEGIN SOLUTION
    return T.Select(peak > reference + threshold, peak, reference)
    ### END SOLUTION
    ### BEGIN STARTER
    # return T.max(reference, peak)  # correct, but moves too often
    ### END STARTER


def must_rescale(factor):
    ### BEGIN SOLUTION
    return T.cuda.any_sync(0xFFFFFFFF, factor != 1)
    ### END SOLUTION
    ### BEGIN STARTER
    # return True  # correct, but never skips
    ### END STARTER


@T.inline
def exponentiate(x, start, cubics):
    ### BEGIN SOLUTION
    exp2_in_place(x, start, QUARTER - cubics)
    if cubics > 0:
        exp2_cubic(x, start + QUARTER - cubics, cubics)
    ### END SOLUTION
    ### BEGIN STARTER
    # exp2_in_place(x, start, QUARTER)  # correct, but all on one unit
    ### END STARTER


@T.inline
def assign_roles(cta):
    if cta.warpgroup < 2:
        roles.raise_registers(200)
        play(softmax, cta, choose_reference, exponentiate)
    elif cta.warpgroup == 2:
        roles.lower_registers(64)
        play(correction, cta, must_rescale)
    else:
        roles.lower_registers(48)  # 200 + 200 + 64 + 48 = 4 x 128
        if cta.warp == 0:
            play(multiplier, cta)
        elif cta.warp == 1:
            play(roles.loader, cta)
        elif cta.warp == 2:
            play(roles.storer, cta)


def ping_pong(heads, q_len, kv_len, dtype, **tuning):
    plan = Plan(heads, heads, q_len, kv_len, dtype, **tuning)
    return specialised(assign_roles, plan, tmem_columns())


# %% test="attention.ping_pong"
check("attention.ping_pong", ping_pong)

# %% [markdown] why="attention.ping_pong"
# A thread has its whole row of scores in registers before it writes a weight, so the weights can
# lie on top of their own tile's scores. Either half will do. They cannot lie on the other tile's,
# which are live at that time.
#
# A tile's next scores follow its own values at once, because that restarts its softmax soonest.
# Issuing both tiles' values and then both tiles' scores is correct too, but the two softmaxes then
# run together, fight over the exp2 unit and leave the tensor core idle.
#
# The vote is there for correctness. `tcgen05.ld` and `tcgen05.st` are executed by a whole warp, so
# its threads must agree on the branch.

# %% [markdown]
# ## Look at it
#
# In the first picture, each softmax should lie opposite the other tile's MMAs. In the second, watch
# one tile's columns hold scores, then weights, then scores again.

# %% tags=["explore"]
overlap("attention.ping_pong")

# %% tags=["explore", "spoiler"]
tmem_map("attention.ping_pong")

# %% [markdown]
# Now take the changes out again, one at a time. **Predict** the best number of cubics first. The
# exp2 unit takes 8 cycles over one element of a warp. The cubic takes about 5 of the scheduler's
# issue slots, which the rest of the softmax needs too.

# %% tags=["explore"]
from functools import partial

race(
    "attention.ping_pong",
    {
        "threshold 0": partial(ping_pong, threshold=0),
        "no cubics": partial(ping_pong, cubics=0),
        "24 cubics in 32": partial(ping_pong, cubics=24),
        "step 8: one tile": "attention.roles",
    },
)

# %% [markdown]
# The cubics shorten the softmax, which the tensor core waits for. Past some share the gain turns
# round, because the schedulers become the bottleneck in place of the exp2 unit.
#
# Expect little from the threshold. Step 8 already moved the correction beside the softmax, and it
# is the shorter of the two, so the MMA seldom waits for it. Skipping it only frees issue slots and
# TMEM bandwidth. In step 7's kernel, each correction added its whole length to the block.
#
# ## What changed, and what still limits it
#
# In the steady state the tensor core is now the busiest unit. What is left is outside the loop. A
# CTA starts with nothing loaded and ends with nothing to overlap its last tile, and the kernel
# computes every block whether or not it is needed. The last notebook decides which work to do, and
# in which order.

# %% [markdown] question="attention.two_tiles" points=2
# **Question.** If two tiles hide most of the softmax, why not three? Give two resources that rule
# it out, with the numbers.
#
# ### BEGIN RUBRIC
# One point each for any two of:
# - TMEM: a tile takes 128 columns of scores and 128 of output, and two tiles fill all 512.
# - Registers: three softmax warpgroups at 200 a thread need 76,800, and an SM has 65,536.
# - Shared memory: Q, staging and the ring already take 224 of 228 KiB, and a tile needs 32 more.
# - The exp2 unit: its work grows with the tiles just as the tensor core's does, so little is won.
# ### END RUBRIC
