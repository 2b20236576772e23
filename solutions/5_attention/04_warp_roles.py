# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 55}
# ---

# %% [markdown]
# # Warp roles
#
# You will split the attention loop into five roles that run side by side, connect them with
# barriers, and share out the SM's registers between them. This is the skeleton of FA4. Allow about
# 55 minutes.
#
# ## Five roles
#
# | Role | Threads | Job |
# |---|---|---|
# | softmax | a warpgroup | turns scores into weights |
# | correction | a warpgroup | rescales the output, and divides it at the end |
# | multiplier | a warp | issues both MMAs |
# | loader | a warp | fetches Q, then K0, V0, K1, V1 and so on, into a ring of four stages |
# | storer | a warp | sends the finished tile to global memory |
#
# The loader runs ahead, as in the GEMM. The new idea is the correction warpgroup. A block's factor
# is known as soon as its maximum is, before any exponential. So softmax posts the factor to the
# correction thread of the same row, and the two work at the same time.
#
# ## The barriers
#
# ![](figure:attention_roles)
#
# Each is named for what has happened. All have a slot for each query tile, and so far there is only
# tile 0; the two `kv` barriers have a slot for each stage.
#
# | Barrier | Who arrives | Who waits | Phase to wait for |
# |---|---|---|---|
# | `q_loaded` | TMA | multiplier | `cta.per_task.phase` |
# | `kv_loaded` | TMA | multiplier | inside `next_stage` |
# | `q_consumed`, `kv_consumed` | multiplier, by a commit | loader | |
# | `scored` | multiplier, by a commit | softmax | `cta.per_block.phase` |
# | `weighted` | all of softmax | multiplier | `cta.per_block.phase` |
# | `corrected` | all of correction | multiplier | `cta.per_block.phase` |
# | `accumulated` | multiplier, after the last block | correction | inside `finish` |
#
# A role that waits on `cta.per_block.phase` calls `cta.per_block.advance()` after each block. Every
# thread has its own copy of that phase.
#
# ## What is given
#
# A role is a function of `cta`, which holds the buffers and barriers (`cta.scored` and so on), and
# a `task`, which says which queries to work on and how many `task.blocks` of keys they need.
# `play(role, cta)` runs it. The loader and storer work as in the GEMM; their source is in
# `roles??`.

# %%
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import check, todo
from autograder.kit.attention import roles, tiles
from autograder.kit.attention.cta import play, specialised
from autograder.kit.attention.plan import Plan
from autograder.kit.attention.roles import collect, commit, finish, loader, next_stage, post, storer
from autograder.kit.attention.tiles import QUARTER, SCALE, TILE, Row, as_tile, quarter
from autograder.views.attention import overlap, race

# %% [markdown]
# ## A worked example: the softmax role
#
# This is the body of your step 7, with barriers where the MMAs and the correction were. Note the
# fences: `fence_after_sync` follows a wait that hands TMEM to this thread, and `fence_before_sync`
# precedes an arrival that hands it on.
#
# `roles.read_scores` loads the row from TMEM and masks it if the block needs that.


# %%
@T.inline
def softmax(cta, task):
    row = Row()
    x = T.alloc_local((TILE,), "float32")
    reduced = T.alloc_local((1,), "float32")
    rounded = T.alloc_local((QUARTER,), cta.plan.dtype)
    for block in T.serial(task.blocks, unroll=False):
        cta.scored.wait(0, cta.per_block.phase)
        tiles.fence_after_sync()
        roles.read_scores(cta, task, 0, block, x)

        Tx.max(reduced, x)
        raised: T.let = T.max(row.reference, reduced[0] * SCALE)
        row.factor = T.exp2(row.reference - raised)
        row.reference = raised
        post(cta, 0, row.factor)

        Tx.fma(x, x, T.float32(SCALE), -row.reference)
        for i in T.unroll(4):
            tiles.exp2_in_place(x, i * QUARTER, QUARTER)
            Tx.cast(rounded, x[quarter(i)])
            Tx.wg.copy_async(cta.weights[0, :, quarter(i)], as_tile(rounded))
        tiles.wait_for_tmem_stores()
        tiles.fence_before_sync()
        cta.weighted.arrive(0)

        Tx.sum(reduced, x)  # after the arrival, because the MMA does not need it
        row.total = row.total * row.factor + reduced[0]
        cta.per_block.advance()
    post(cta, 0, row.total)


# %% [markdown]
# The MMAs and the round trip of the output are also as before. None of them touches a barrier.


# %%
@T.inline
def issue_scores(cta, stage):
    if T.cuda.elect_sync():
        Tx.gemm_async(cta.scores[0, :, :], cta.q[0, :, :], cta.kv[stage, :, :], dispatch="tcgen05")


@T.inline
def issue_values(cta, stage, accum):
    o, p, v = cta.output[0, :, :], cta.weights[0, :, :], cta.kv[stage, :, :]
    if T.cuda.elect_sync():
        Tx.gemm_async(o, p, v, transB=True, accum=accum, dispatch="tcgen05")


@T.inline
def rescale_output(cta, factor):
    part = T.alloc_local((QUARTER,), "float32")
    for i in T.unroll(4):
        Tx.wg.copy_async(as_tile(part), cta.output[0, :, quarter(i)])
        tiles.wait_for_tmem_loads()
        Tx.mul(part, part, factor)
        Tx.wg.copy_async(cta.output[0, :, quarter(i)], as_tile(part))
    tiles.wait_for_tmem_stores()


# %% [markdown]
# ## Register budgets
#
# An SM has 65,536 registers, and a kernel starts with the same number in every thread: 168 for
# these three warpgroups, and 128 once there are four. Softmax needs at least 200, for 128 scores
# and the work on them. Correction needs at least 64, and the warpgroup of the three single warps
# 48. Share out what is left over, too: a role that runs short spills registers to memory.
#
# `setmaxnreg` moves registers between warpgroups while the kernel runs:
#
# - `roles.lower_registers(n)` gives all but `n` per thread back to the CTA.
# - `roles.raise_registers(n)` waits until it can have `n` per thread.
# - `n` is a multiple of 8, from 24 to 256. A raise may not go down, nor a lowering up. All four
#   warps of a warpgroup make the same call.
# - The budgets together cannot exceed what the CTA started with, here 3 x 168 = 504, or the raise
#   waits for ever.
#
# ## Step 8: the other roles
#
# There are three blanks.
#
# 1. **`multiplier`**: one block. `stage: T.let = next_stage(cta)` waits for the next tile in the
#    ring and gives its stage. `commit(barrier, slot)` arrives once the MMAs issued so far have
#    finished. Release each stage, and issue the second MMA only when both its inputs are ready.
# 2. **`correction`**: one block. `collect(cta, 0, factor)` waits for softmax's post and puts it in
#    `factor[0]`. The multiplier expects an arrival on `corrected` for every block, even the first,
#    which has no output yet.
# 3. **`assign_roles`**: warpgroup 0 plays softmax and warpgroup 1 correction. In warpgroup 2, three
#    different warps play the rest. Use `cta.warpgroup` and `cta.warp`, which is 0 to 3. Set each
#    warpgroup's budget first.
#
# **Predict** how much faster than step 7 this will be. Which waits does it remove, and which stay?


# %% answer="attention.roles"
@T.inline
def multiplier(cta, task):
    cta.q_loaded.wait(0, cta.per_task.phase)
    for block in T.serial(task.blocks, unroll=False):
        ### BEGIN SOLUTION
        keys: T.let = next_stage(cta)
        issue_scores(cta, keys)
        commit(cta.scored, 0)
        commit(cta.kv_consumed, keys)
        values: T.let = next_stage(cta)
        cta.corrected.wait(0, cta.per_block.phase)
        cta.weighted.wait(0, cta.per_block.phase)
        tiles.fence_after_sync()
        issue_values(cta, values, block > 0)
        commit(cta.kv_consumed, values)
        ### END SOLUTION
        cta.per_block.advance()
    commit(cta.q_consumed, 0)
    commit(cta.accumulated, 0)


@T.inline
def correction(cta, task):
    factor = T.alloc_local((1,), "float32")
    for block in T.serial(task.blocks, unroll=False):
        ### BEGIN SOLUTION
        collect(cta, 0, factor)
        if block > 0:
            tiles.fence_after_sync()
            rescale_output(cta, factor[0])
            tiles.fence_before_sync()
        cta.corrected.arrive(0)
        ### END SOLUTION
    finish(cta)


@T.inline
def assign_roles(cta):
    ### BEGIN SOLUTION
    if cta.warpgroup == 0:
        roles.raise_registers(232)
        play(softmax, cta)
    elif cta.warpgroup == 1:
        roles.lower_registers(96)
        play(correction, cta)
    else:
        roles.lower_registers(64)
        if cta.warp == 0:
            play(multiplier, cta)
        elif cta.warp == 1:
            play(loader, cta)
        elif cta.warp == 2:
            play(storer, cta)
    ### END SOLUTION


def with_roles(heads, q_len, kv_len, dtype):
    columns = {"scores": [0], "weights": [128], "output": [256]}
    return specialised(assign_roles, Plan(heads, heads, q_len, kv_len, dtype, tiles=1), columns)


# %% test="attention.roles"
check("attention.roles", with_roles)

# %% [markdown] why="attention.roles"
# The second MMA reads the weights and adds to the output, so it waits for both of their writers.
# The multiplier never waits for an MMA to finish: commits tell the other roles. The budgets add up
# to 392 of the 3 x 168 available. They are set before the branch on the warp, because the idle
# fourth warp has to give up its registers too.

# %% tags=["explore"]
overlap("attention.roles")

# %% tags=["explore"]
race("attention.roles", {"step 7: one warpgroup": "attention.key_loop"})

# %% [markdown]
# ## What changed, and what still limits it
#
# The loads and the correction now run beside the rest. One chain is left: scores, softmax, values,
# and then the next block's scores. The tensor core idles during the softmax and the softmax idles
# during the MMAs. They need something independent to take turns on, which is the next notebook.

# %% [markdown] question="attention.warp_roles" points=2
# **Question.** Correction rewrites the output during block j, yet it never waits on a barrier that
# says "the MMA of block j - 1 has finished adding to the output". Trace the chain that makes this
# safe. What would break it?
#
# ### BEGIN RUBRIC
# - 1 point: the multiplier issues the scores of block j after the values of block j - 1, and a
#   commit covers every earlier MMA of its thread. So `scored` implies that the values are done.
#   Softmax waits on `scored` before it posts, and correction waits for the post.
# - 1 point: issuing the scores of block j before the values of block j - 1, or from another warp.
#   Correction would then need a barrier of its own.
# ### END RUBRIC
