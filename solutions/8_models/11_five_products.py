# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 100}
# ---

# %% [markdown]
# # Five MMAs in a pipeline
#
# You will split the backward kernel into roles, and order its five MMAs so that the tensor core has
# work while the threads have theirs. Tensor memory has no room for a second tile of anything, so
# the order has to do it all. This is the core of FA4's backward pass. Allow about 100 minutes.
#
# ## Two turns in flight
#
# A turn has two stretches of thread work: from S to the weights P, and from dP to dS. The forward
# pass hid its softmax behind a second tile of queries. Here each stretch hides behind MMAs of a
# *neighbouring turn*. The scores run one turn ahead:
#
# ![](figure:backward_pipeline)
#
# **Predict.** Each MMA takes 512 cycles. How long may the threads take over P, and how long over
# dS, before the tensor core has to wait?
#
# Three MMAs lie between a turn's S and its dV, so P has 1,536 cycles, of which the exponentials
# need 1,024. Two lie between its dP and its dK, so dS has 1,024.
#
# ## The roles
#
# | Warpgroup | Role | Job |
# |---|---|---|
# | 0 and 1 | `differentiator` | P and dS, each for 64 of the 128 queries; at the end, dV and dK |
# | 2 | `reducer` | dQ, from TMEM to `Sums` |
# | 3, one warp each | `multiplier`, `loader` | the MMAs; the loads |
#
# A thread of either differentiator still has one key, but only half of its row. That halves the
# registers, and gives each scheduler two warps to choose from.
#
# Every barrier below completes once a turn, so turn `t` waits with the phase `t % 2`. There are two
# exceptions. Q has two stages: turn `t` uses slot `t % 2`, with the phase `t // 2 % 2`. And
# `kv_loaded` and `accumulated` complete only once.
#
# | Barrier | Says | Arrivals |
# |---|---|---|
# | `kv_loaded`, `do_loaded` | those tiles are in shared memory | TMA |
# | `q_loaded` | so is a stage of `q`, `reference` and `delta` | TMA |
# | `q_consumed`, `do_consumed` | the last MMA that reads it has finished | a commit |
# | `scored`, `dp_made`, `dq_made` | that product is in TMEM | a commit |
# | `weighted` | P is in TMEM | all 256 differentiator threads |
# | `ds_made` | dS is in TMEM and in `ds_shared` | the same |
# | `dq_drained` | the *previous* turn's dQ has left TMEM | all of the reducer |
# | `accumulated` | dK and dV are complete | a commit |
#
# `dq_drained` flips the parity for you, so turn 0's wait with phase 0 passes at once. Reports show
# the flipped one.
#
# `wait_for(barrier, phase)` and `signal(barrier)` are a wait and an arrival on slot 0, with the
# `tcgen05` fences. `commit(barrier, slot)` arrives once the warp's MMAs so far have finished.

# %%
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import check, todo
from autograder.kit.attention.roles import commit, lower_registers, raise_registers
from autograder.kit.attention.tiles import (
    QUARTER,
    SCALE,
    TILE,
    as_tile,
    exp2_in_place,
    fence_for_engines,
    quarter,
)
from autograder.kit.backward.cta import GRADIENT_SCALE, over_key_blocks, with_dq
from autograder.kit.backward.moves import (
    columns_from,
    commit_stores,
    loader,
    read_row,
    signal,
    store_gradient,
    wait_for,
    wait_until_stores_have_read,
    write_row,
)
from autograder.kit.backward.plan import Plan
from autograder.kit.gemm import span
from autograder.views.attention import race
from autograder.views.timeline import timeline

HALF = TILE // 2

# %% [markdown]
# ## A worked example: the reducer
#
# This is step 5 as a role, with one change. It takes its whole row of dQ into registers at once and
# signals straight away, so the columns are free long before the stores are done. `issue` is for
# your multiplier, and takes `transA`, `transB` and `accum`.


# %%
@T.inline
def reducer(cta):
    dq = T.alloc_local((TILE,), "float32")
    for turn in T.serial(cta.turns, unroll=False):
        head, tile = T.meta_var(cta.visit(turn))
        wait_for(cta.dq_made, turn % 2)
        read_row(dq, cta.dq)
        signal(cta.dq_drained)
        for i in T.unroll(4):
            staged = T.meta_var(cta.staging[i % 2, :, :])
            if cta.thread == 0:
                wait_until_stores_have_read(1)
            T.cuda.warpgroup_sync(3)  # named barrier 3; `store_gradient` uses 1 and 2
            Tx.wg.copy(staged, as_tile(dq)[:, quarter(i)])
            fence_for_engines()
            T.cuda.warpgroup_sync(3)
            if cta.thread == 0:
                total = T.meta_var(cta.Sums[head, span(tile, TILE), quarter(i)])
                Tx.copy_async(total, staged, dispatch="tma_auto", use_tma_reduce="add")
                commit_stores()
    if cta.thread == 0:
        wait_until_stores_have_read(0)


@T.inline
def issue(d, a, b, **how):
    if T.cuda.elect_sync():
        Tx.gemm_async(d, a, b, dispatch="tcgen05", **how)


# %% [markdown]
# ## Step 6: the pipeline
#
# **1. `tmem_columns`.** Give each tile's first column. `scores`, `dp`, `dq`, `dk` and `dv` are 128
# columns wide, and `weights` and `ds` 64. That is 768, and TMEM has 512. Use the figure to find
# which tiles are never alive together.
#
# Mind the two differentiators, which do not wait for each other. Warpgroup 0 reads the first 64
# columns of the scores and writes the first 32 of the weights, and warpgroup 1 does the rest.
# Neither may write where the other may still have to read. A tile can start at any multiple of 32.
#
# **2. `differentiator`.** Write the loop over the turns: steps 3 and 4 for the 64 queries from
# `first` on, without their MMAs. `columns_from(first, row)` is the slice that an array covers from
# there. dS goes both to `cta.ds` and to `cta.ds_shared`. Call `fence_for_engines()` after you store
# it there, and also after the wait for `dp_made`, since the last turn's MMA read that tile. Wait
# for `q_loaded` before you read a stage of `reference` and `delta`.
#
# **3. `multiplier`.** Issue the MMAs in the figure's order, from the first turn to the last. There
# may be only one. Before each MMA, wait for its operands and for its columns to be free. Release Q
# and dO as early as you can. As in the forward pass, an MMA may overwrite what the same thread's
# earlier MMAs read, and the check shows a note that costs nothing.


# %% answer="backward.pipeline"
def tmem_columns():
    ### BEGIN SOLUTION
    return {"scores": 0, "weights": 32, "dv": 128, "dp": 256, "ds": 288, "dq": 256, "dk": 384}
    ### END SOLUTION
    ### BEGIN STARTER
    # return todo("a dict with scores, weights, dp, ds, dq, dk and dv")
    ### END STARTER


@T.inline
def differentiator(cta):
    first = T.meta_var(cta.warpgroup * HALF)
    ### BEGIN SOLUTION
    p, rounded = T.alloc_local((HALF,), "float32"), T.alloc_local((HALF,), cta.dtype)
    dp, per_query = T.alloc_local((QUARTER,), "float32"), T.alloc_local((QUARTER,), "float32")
    for turn in T.serial(cta.turns, unroll=False):
        cta.q_loaded.wait(turn % 2, turn // 2 % 2)
        wait_for(cta.scored, turn % 2)
        read_row(p, cta.scores, first)
        Tx.mul(p, p, T.float32(SCALE))
        for part in T.unroll(2):
            Tx.copy(per_query[:], cta.reference[turn % 2, quarter(2 * cta.warpgroup + part)])
            Tx.sub(p[quarter(part)], p[quarter(part)], per_query)
        exp2_in_place(p, 0, HALF)
        Tx.cast(rounded, p)
        write_row(cta.weights, rounded, first)
        signal(cta.weighted)

        wait_for(cta.dp_made, turn % 2)
        fence_for_engines()
        for part in T.unroll(2):
            read_row(dp, cta.dp, first + part * QUARTER)
            Tx.copy(per_query[:], cta.delta[turn % 2, quarter(2 * cta.warpgroup + part)])
            Tx.sub(dp, dp, per_query)
            Tx.mul(p[quarter(part)], p[quarter(part)], dp)
        Tx.cast(rounded, p)
        write_row(cta.ds, rounded, first)
        Tx.wg.copy(cta.ds_shared[:, columns_from(first, rounded)], as_tile(rounded))
        fence_for_engines()
        signal(cta.ds_made)
    ### END SOLUTION
    wait_for(cta.accumulated, 0)
    if cta.warpgroup == 0:
        store_gradient(cta, cta.dV, cta.dv)
    else:
        store_gradient(cta, cta.dK, cta.dk, GRADIENT_SCALE)


@T.inline
def multiplier(cta):
    ### BEGIN SOLUTION
    cta.kv_loaded.wait(0, 0)
    for turn in T.serial(cta.turns + 1, unroll=False):
        if turn < cta.turns:
            cta.q_loaded.wait(turn % 2, turn // 2 % 2)
            issue(cta.scores, cta.k, cta.q[turn % 2, :, :])
            commit(cta.scored, 0)
        if turn > 0:
            before: T.let = (turn - 1) % 2
            wait_for(cta.ds_made, before)
            issue(cta.dk, cta.ds, cta.q[before, :, :], transB=True, accum=turn > 1)
            commit(cta.q_consumed, before)
            issue(cta.dq, cta.ds_shared, cta.k, transA=True, transB=True)
            commit(cta.dq_made, 0)
        if turn < cta.turns:
            cta.do_loaded.wait(0, turn % 2)
            wait_for(cta.dq_drained, turn % 2)
            issue(cta.dp, cta.v, cta.do)
            commit(cta.dp_made, 0)
            wait_for(cta.weighted, turn % 2)
            issue(cta.dv, cta.weights, cta.do, transB=True, accum=turn > 0)
            commit(cta.do_consumed, 0)
    commit(cta.accumulated, 0)
    ### END SOLUTION


@T.inline
def assign_roles(cta):
    if cta.warpgroup < 2:
        raise_registers(136)
        differentiator(cta)
    elif cta.warpgroup == 2:
        raise_registers(168)
        reducer(cta)
    else:
        lower_registers(72)  # 136 + 136 + 168 + 72 = 4 x 128
        if cta.warp == 0:
            multiplier(cta)
        elif cta.warp == 1:
            loader(cta)


def pipelined(heads, q_len, kv_len, dtype):
    plan = Plan(heads, heads, q_len, kv_len, dtype)
    return with_dq(over_key_blocks(assign_roles, plan, tmem_columns(), warpgroups=4), plan)


# %% test="backward.pipeline"
check("backward.pipeline", pipelined)

# %% [markdown] why="backward.pipeline"
# dK and dV live throughout, which leaves two regions of 128 columns. One holds S and then P. The
# other holds dP, then dS, then dQ. dQ cannot go in the first, because the next scores are there by
# then. P and dS start 32 columns in, so that they straddle the middle of their region. Each
# warpgroup then overwrites only what it has itself read, and the two never have to meet.
#
# Several hand-overs need no barrier of their own. The next S follows dV, which waited for
# `weighted`, so the old scores have been read. And a commit covers all earlier MMAs, so `dp_made`
# also says that the last dQ has finished reading `ds_shared`.

# %% [markdown]
# ## Look at it
#
# **Predict** the gain over step 5, and which unit is now the busiest.

# %% tags=["explore"]
race("backward.pipeline", {"step 5: one warpgroup": "backward.dq"})

# %% tags=["explore"]
timeline("backward.pipeline")

# %% [markdown]
# At this shape nearly all of the gain comes from the roles, and only about 2% from running the
# scores ahead. The busiest unit is L2, and the tensor core has gaps that the figure does not. In
# the time model, which takes this cost from an H100, adding a byte in L2 costs 2.6 times as much as
# reading one. With all SMs at work, a turn's dQ then takes about 3,000 cycles, and its five MMAs
# 2,560. The loads queue behind the additions, so the multiplier is often seen waiting for Q.
#
# One gap belongs to the order itself. dP needs the columns that dQ has only just filled, so the
# tensor core waits while the reducer empties them. And with only six turns, much of this launch is
# the wait for the first loads and the last stores. At 8,192 tokens, L2 is busy nearly all the time.
#
# ## What changed, and what still limits it
#
# The exponentials are hidden, and a long kernel runs as fast as it can send dQ out. FA4 goes one
# step further for that reason. It lets a pair of CTAs share each MMA, as in module 4, so that a
# share of dQ covers 256 keys and there are half as many. The two must then exchange halves of dS
# through each other's shared memory. We stay with single CTAs, and turn to masks and head groups.

# %% [markdown] question="backward.budget" points=2
# **Question.** Two simple changes might remove waits: columns of its own for dQ, and a second stage
# for dO. Show with numbers that neither fits. Why does Q need its two stages more than dO does?
#
# ### BEGIN RUBRIC
# - 1 point: dK, dV, S and dP take 4 x 128 = 512 columns. In shared memory K, V, two stages of Q,
#   dO, dS and the staging buffers take 7 x 32 = 224 KiB, of 227.
# - 1 point: a tile of Q is in use from its S to its dK, and the next S comes between the two. The
#   two uses of dO are neighbours, and three MMAs then pass in which to load the next.
# ### END RUBRIC
