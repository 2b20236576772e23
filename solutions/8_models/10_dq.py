# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 50}
# ---

# %% [markdown]
# # dQ, summed by TMA
#
# The fifth product, $dQ = dS \, K / \sqrt{d}$, is a sum over the keys, and each CTA has only 128 of
# them. You will compute a CTA's share, and have TMA add it to a total in global memory. That
# completes the backward pass. Allow about 50 minutes.
#
# ## The route of dQ
#
# ![](figure:backward_dq)
#
# **dS goes through shared memory.** This product needs queries as its rows, and the threads hold
# $dS^T$, with keys as rows. The tensor core can read a tile in shared memory either way round. With
# `transA=True` it takes the left operand's *first* axis as the one to sum over, and
# `transB=True` does the same for the right one.
#
# **The shares meet in L2.** Every CTA of a head has a share of every tile of dQ. They add them to
# `Sums`, which step 2 cleared. It is float32, since a 16-bit total would be rounded once for each
# block of keys. A last small launch scales it and rounds it into dQ.
#
# Threads could add with atomics. But a thread holds a row, so a warp's 32 lanes would touch 32
# different lines with each instruction. A **reducing TMA store** takes a box from shared memory,
# and has L2 add it to what is there, atomically for each element. One thread issues it, and nobody
# reads the total.

# %%
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import check, todo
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
    commit_stores,
    load_and_wait,
    multiply_and_wait,
    read_row,
    store_gradient,
    wait_until_stores_have_read,
    write_row,
)
from autograder.kit.backward.plan import Plan
from autograder.kit.gemm import span
from autograder.views.timeline import timeline

# %% [markdown]
# ## A worked example: four CTAs add to one row
#
# It is an ordinary TMA store with one more argument. The rules are those of any store: the writers
# fence and meet before it is issued, and the thread that issued it commits it and waits.


# %%
@T.prim_func
def add_up(Total: T.Buffer((32,), "float32")):
    T.device_entry()
    cta = T.cta_id([4])
    thread = T.thread_id([32])
    share = T.alloc_shared((32,), "float32", align=128)
    share[thread] = T.cast((cta + 1) * thread, "float32")
    fence_for_engines()
    T.cuda.cta_sync()
    if thread == 0:
        Tx.copy_async(Total[:], share[:], dispatch="tma_auto", use_tma_reduce="add")
        commit_stores()
        wait_until_stores_have_read(0)


# %% tags=["explore"]
import torch

from autograder import simulate

total = torch.zeros(32)
simulate(add_up, total)
total[:8]  # 1 + 2 + 3 + 4 times the thread's number

# %% [markdown]
# ## The kernel so far
#
# Here are steps 3 and 4 as one function. It leaves the thread's row of $dS^T$ in `ds`, rounded.


# %%
@T.inline
def add_to_dv_and_dk(cta, ds, turn):
    x, q = T.alloc_local((TILE,), "float32"), T.meta_var(cta.q[0, :, :])
    dp, given = T.alloc_local((QUARTER,), "float32"), T.alloc_local((QUARTER,), "float32")
    multiply_and_wait(cta, cta.scores, cta.k, q)
    read_row(x, cta.scores)
    Tx.mul(x, x, T.float32(SCALE))
    for i in T.unroll(4):
        Tx.copy(given[:], cta.reference[0, quarter(i)])
        Tx.sub(x[quarter(i)], x[quarter(i)], given)
    exp2_in_place(x, 0, TILE)
    Tx.cast(ds, x)  # the weights, for now
    write_row(cta.weights, ds)
    multiply_and_wait(cta, cta.dv, cta.weights, cta.do, transB=True, accum=turn > 0)

    multiply_and_wait(cta, cta.dp, cta.v, cta.do)
    for i in T.unroll(4):
        read_row(dp, cta.dp, i * QUARTER)
        Tx.copy(given[:], cta.delta[0, quarter(i)])
        Tx.sub(dp, dp, given)
        Tx.mul(x[quarter(i)], x[quarter(i)], dp)
    Tx.cast(ds, x)
    write_row(cta.ds, ds)
    multiply_and_wait(cta, cta.dk, cta.ds, q, transB=True, accum=turn > 0)


# %% [markdown]
# ## Step 5: dQ
#
# Write the rest of the turn. `head` and `tile` say which queries it visits.
#
# | In `cta` | What it is |
# |---|---|
# | `ds_shared` | a swizzled 16-bit tile in shared memory, (key, query) |
# | `dq` | a float32 tile in TMEM, (query, d) |
# | `staging` | two swizzled float32 buffers in shared memory, (2, 128 queries, 32 of d) |
# | `Sums` | the totals, (heads, queries padded to whole tiles, 128) |
#
# 1. Store `ds` in `cta.ds_shared`, and multiply. `Tx.wg.copy(shared[:, :], as_tile(row))` stores
#    every thread's row. The tensor core sees that only after `fence_for_engines()`.
# 2. Send `cta.dq` to `cta.Sums` a quarter at a time. All of it would be 64 KiB, and shared memory
#    has only 32 left. Use the two buffers in turn, so that one fills while TMA reads the other.
#
# `wait_until_stores_have_read(n)` returns when all but the calling thread's `n` latest groups have
# read their source. Only the thread that issued them can know that, so it must tell the others.
# `cta.thread` runs from 0 to 127, and the given code waits for thread 0's last stores.
#
# **Predict.** How many bytes does a turn load, and how many does it send out?


# %% answer="backward.dq"
@T.inline
def add_to_dq(cta, ds, head, tile):
    ### BEGIN SOLUTION
    share = T.alloc_local((QUARTER,), "float32")
    Tx.wg.copy(cta.ds_shared[:, :], as_tile(ds))
    fence_for_engines()
    multiply_and_wait(cta, cta.dq, cta.ds_shared, cta.k, transA=True, transB=True)
    for part in T.unroll(4):
        buffer = T.meta_var(cta.staging[part % 2, :, :])
        read_row(share, cta.dq, part * QUARTER)
        if cta.thread == 0:
            wait_until_stores_have_read(1)
        T.cuda.cta_sync()
        Tx.wg.copy(buffer, as_tile(share))
        fence_for_engines()
        T.cuda.cta_sync()
        if cta.thread == 0:
            box = T.meta_var(cta.Sums[head, span(tile, TILE), quarter(part)])
            Tx.copy_async(box, buffer, dispatch="tma_auto", use_tma_reduce="add")
            commit_stores()
    ### END SOLUTION


def all_gradients(heads, q_len, kv_len, dtype):
    @T.inline
    def body(cta):
        ds = T.alloc_local((TILE,), dtype)
        for turn in T.serial(cta.turns, unroll=False):
            load_and_wait(cta, turn)
            add_to_dv_and_dk(cta, ds, turn)
            add_to_dq(cta, ds, *cta.visit(turn))
        if cta.thread == 0:
            wait_until_stores_have_read(0)
        store_gradient(cta, cta.dV, cta.dv)
        store_gradient(cta, cta.dK, cta.dk, GRADIENT_SCALE)

    plan = Plan(heads, heads, q_len, kv_len, dtype)
    return with_dq(over_key_blocks(body, plan), plan)  # clears `Sums` first, and rounds it last


# %% test="backward.dq"
check("backward.dq", all_gradients)

# %% [markdown] why="backward.dq"
# The sum runs over the keys, which are the first axis of both operands, so both are transposed.
# Each turn has other queries, so this MMA never accumulates. A quarter needs two barriers: one says
# that its buffer is free, and one that it is full. Waiting with 1 lets the store from the other
# buffer go on. There are four quarters, so the buffers keep alternating from one turn to the next.

# %% tags=["explore"]
timeline("backward.dq")

# %% [markdown]
# A turn loads 64 KiB of Q and dO, and sends out 64 KiB of dQ. The forward pass loaded as much for
# a block and sent out nothing. An addition also costs L2 more than a read does.
#
# ## What changed, and what still limits it
#
# All three gradients are right. The CTAs add their shares in whatever order they arrive, and
# float32 addition is not associative. So on a card the last bits of dQ can differ from run to run,
# while dK and dV repeat exactly. The threads now also wait for the stores, and the tensor core
# idles for most of each turn. The next notebook gives each job its own warps.

# %% [markdown] question="backward.two_kernels" points=2
# **Question.** Another design has two kernels: one for dK and dV as in step 4, and one in which a
# CTA owns a tile of queries and keeps dQ in TMEM. Count its MMAs and exponentials for each pair of
# a tile and a block, against this design's. Give two things that it gains.
#
# ### BEGIN RUBRIC
# - 1 point: seven MMAs for five, since S and dP are made twice, and twice the exponentials.
# - 1 point, for any two of: dQ is the same on every run; there is no reduction traffic; no float32
#   `Sums` has to be kept, cleared and rounded; dS never goes through shared memory.
# ### END RUBRIC
