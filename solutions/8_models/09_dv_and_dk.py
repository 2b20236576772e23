# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 60}
# ---

# %% [markdown]
# # dV and dK, a key to a thread
#
# You will put four of the backward pass's five products on the tensor core, and get two of its
# three gradients. One warpgroup does everything, one thing at a time. Allow about 60 minutes.
#
# ## Everything is transposed
#
# dV and dK are sums over the queries. So a CTA owns one **block of keys**, and on each **turn** it
# visits one tile of queries. The two sums stay in tensor memory (TMEM) from the first turn to the
# last, as the output did in the forward pass.
#
# ![](figure:backward_products)
#
# The formulas are $dV = P^T dO$ and $dK = dS^T Q / \sqrt{d}$. An MMA can take its left operand from
# TMEM, but cannot transpose it there. So the kernel makes the transposes in the first place, by
# swapping the operands: $S^T = K Q^T$ and $dP^T = V \, dO^T$.
#
# A thread's row is then one *key*, and its columns are 128 queries. The forward pass could not work
# this way, since it needed each query's maximum and sum. Here those are known, and all that the
# threads do is element by element. The cost is that every column has its own reference and delta,
# which each thread reads from shared memory.
#
# ## What is given
#
# Tensors are (heads, tokens, 128). `Reference` and `Delta` are those of step 2. `q_len` is anything
# from 2 up, and until step 7 `kv_len` is a multiple of 128. `over_key_blocks(body, plan)` builds
# the kernel and calls `body(cta)`.
#
# | In `cta` | What it is |
# |---|---|
# | `k`, `v`, `do`, `q[0, :, :]` | swizzled tiles in shared memory, each (token, d) |
# | `reference[0, :]`, `delta[0, :]` | a float32 for each query of the tile, in shared memory |
# | `scores`, `dp` | float32 tiles in TMEM, each (key, query) |
# | `weights`, `ds` | the same in `cta.dtype`, which MMAs can read |
# | `dv`, `dk` | float32 tiles in TMEM, each (key, d) |
#
# The index 0 is a stage; step 6 uses a second. The four (key, query) tiles share the same columns
# for now, so only the one that was written last holds anything.
#
# | Helper | What it does |
# |---|---|
# | `load_and_wait(cta, turn)` | fetches the turn's tiles |
# | `multiply_and_wait(cta, D, A, B)` | a barrier, then `D = A @ B.T`; `transB=True` for `A @ B` |
# | the same with `accum=condition` | adds to `D` where the condition holds |
# | `read_row(row, tile, first=0)` | fills `row` from the thread's row, from column `first` on |
# | `write_row(tile, row, first=0)` | the reverse; both have finished on return |
# | `store_gradient(cta, tensor, tile, factor=1)` | rounds a tile and stores it at the CTA's keys |

# %%
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import check, todo
from autograder.kit.attention.tiles import QUARTER, SCALE, TILE, exp2_in_place, quarter
from autograder.kit.backward.cta import GRADIENT_SCALE, over_key_blocks
from autograder.kit.backward.moves import (
    load_and_wait,
    multiply_and_wait,
    read_row,
    store_gradient,
    write_row,
)
from autograder.kit.backward.plan import Plan
from autograder.views.timeline import timeline

# %% [markdown]
# ## A worked example: a number for each column
#
# This body computes $K Q^T$ and subtracts each query's delta. A thread copies the deltas a
# `quarter` at a time, 32 of them. All lanes ask for the same 16 bytes at once, which shared memory
# serves as a broadcast. The result leaves through `dV`, so that we can look at it.


# %%
@T.inline
def example(cta):
    x, deltas = T.alloc_local((TILE,), "float32"), T.alloc_local((QUARTER,), "float32")
    load_and_wait(cta, 0)
    multiply_and_wait(cta, cta.scores, cta.k, cta.q[0, :, :])
    read_row(x, cta.scores)
    for part in T.unroll(4):
        Tx.copy(deltas[:], cta.delta[0, quarter(part)])
        Tx.sub(x[quarter(part)], x[quarter(part)], deltas)
    write_row(cta.dv, x)
    store_gradient(cta, cta.dV, cta.dv)


# %% tags=["explore"]
import torch

from autograder import simulate

ones, result = torch.ones(1, 128, 128).half(), torch.zeros(1, 128, 128).half()
counting, unused = torch.arange(128.0)[None], (torch.zeros(1, 128, 128), ones.clone())
kernel = over_key_blocks(example, Plan(heads=1, kv_heads=1, q_len=128, kv_len=128))
simulate(kernel, ones, ones, ones, ones, counting, counting, *unused, result)
result[0, :3, :6]  # three keys by six queries

# %% [markdown]
# ## Step 3: P again, and dV
#
# Write all that a turn does for dV, once its tiles are loaded:
#
# 1. Make the transposed scores, and turn this thread's row into the weights
#    $2^{\text{SCALE} \cdot x - \text{reference}}$. `exp2_in_place(p, 0, TILE)` raises 2 to a row.
# 2. Round the weights with `Tx.cast`, and hand them to the tensor core in `cta.weights`.
# 3. Add their product with dO to `cta.dv`. On turn 0 that tile holds garbage.
#
# Leave the unrounded weights in `p`, for step 4. Some cases have scores of ±150 in base 2, which
# float32 cannot exponentiate until the reference is subtracted.


# %% answer="backward.dv"
@T.inline
def add_to_dv(cta, p, turn):
    ### BEGIN SOLUTION
    references, rounded = T.alloc_local((QUARTER,), "float32"), T.alloc_local((TILE,), cta.dtype)
    multiply_and_wait(cta, cta.scores, cta.k, cta.q[0, :, :])
    read_row(p, cta.scores)
    Tx.mul(p, p, T.float32(SCALE))
    for part in T.unroll(4):
        Tx.copy(references[:], cta.reference[0, quarter(part)])
        Tx.sub(p[quarter(part)], p[quarter(part)], references)
    exp2_in_place(p, 0, TILE)
    Tx.cast(rounded, p)
    write_row(cta.weights, rounded)
    multiply_and_wait(cta, cta.dv, cta.weights, cta.do, transB=True, accum=turn > 0)
    ### END SOLUTION


def value_gradient(heads, q_len, kv_len, dtype):
    @T.inline
    def body(cta):
        p = T.alloc_local((TILE,), "float32")
        for turn in T.serial(cta.turns, unroll=False):
            load_and_wait(cta, turn)
            add_to_dv(cta, p, turn)
        store_gradient(cta, cta.dV, cta.dv)

    return over_key_blocks(body, Plan(heads, heads, q_len, kv_len, dtype))


# %% test="backward.dv"
check("backward.dv", value_gradient)

# %% [markdown] why="backward.dv"
# With K on the left, the keys are TMEM's lanes, and the weights come out as the left operand that
# dV needs. That sum runs over the queries, the first axis of dO, hence `transB`. These weights are
# final, so `cta.dv` is never rescaled and the backward pass has no correction role. Queries past
# the end have a huge reference, and so a weight of 0.

# %% [markdown]
# ## Step 4: dS, and dK
#
# `add_to_dk` runs next in the same turn, with the weights in `p`. Make $dP^T$, and turn `p` into
# this thread's row of $dS^T$, in place. Hand it over in `cta.ds`, and add its product with Q to
# `cta.dk`.
#
# A thread has at most 255 registers and `p` takes 128, so read dP a quarter at a time. `cta.ds`
# lies on top of `cta.dp`: write it only when all of dP has been read. The report may still show a
# few hundred bytes of spills. They cost no points, and step 6 halves the row.
#
# Leave out the $1 / \sqrt{d}$. It is `GRADIENT_SCALE`, and the store applies it once, where you
# would on every turn. It is not `SCALE`, whose log₂ e only served to change the base.


# %% answer="backward.dk"
@T.inline
def add_to_dk(cta, p, turn):
    ### BEGIN SOLUTION
    dp, deltas = T.alloc_local((QUARTER,), "float32"), T.alloc_local((QUARTER,), "float32")
    rounded = T.alloc_local((TILE,), cta.dtype)
    multiply_and_wait(cta, cta.dp, cta.v, cta.do)
    for part in T.unroll(4):
        read_row(dp, cta.dp, part * QUARTER)
        Tx.copy(deltas[:], cta.delta[0, quarter(part)])
        Tx.sub(dp, dp, deltas)
        Tx.mul(p[quarter(part)], p[quarter(part)], dp)
    Tx.cast(rounded, p)
    write_row(cta.ds, rounded)
    multiply_and_wait(cta, cta.dk, cta.ds, cta.q[0, :, :], transB=True, accum=turn > 0)
    ### END SOLUTION


def key_gradients(heads, q_len, kv_len, dtype):
    @T.inline
    def body(cta):
        p = T.alloc_local((TILE,), "float32")
        for turn in T.serial(cta.turns, unroll=False):
            load_and_wait(cta, turn)
            add_to_dv(cta, p, turn)
            add_to_dk(cta, p, turn)
        store_gradient(cta, cta.dV, cta.dv)
        store_gradient(cta, cta.dK, cta.dk, GRADIENT_SCALE)

    return over_key_blocks(body, Plan(heads, heads, q_len, kv_len, dtype))


# %% test="backward.dk"
check("backward.dk", key_gradients)

# %% [markdown] why="backward.dk"
# This is step 3 again, with V for K and the roles of Q and dO swapped. Subtract in float32 and
# round afterwards. Where one key has nearly all of a query's weight, its dP is nearly delta, and
# the small difference is the whole gradient.

# %% [markdown]
# **Predict** the share of the time for which the tensor core works. A turn has four MMAs of 512
# cycles, 1,024 cycles of exponentials, and a load that nothing hides.

# %% tags=["explore"]
timeline("backward.dk")

# %% [markdown]
# ## What changed, and what still limits it
#
# dK and dV are complete, and each CTA writes its own part of them once. The tensor core works for
# about a quarter of the time, because the loads, the threads and the MMAs all wait for each other.
# Step 6 overlaps them. First comes dQ, which does not fit this way of dividing the work.

# %% [markdown] question="backward.transposed" points=2
# **Question.** Suppose that a CTA still owned a block of keys, but made S and dP as the forward
# pass does, with a query to a thread. What would become cheaper for the threads? What would have to
# happen to P and dS before the MMAs for dV and dK, and how many bytes a turn is that?
#
# ### BEGIN RUBRIC
# - 1 point: a thread would need one reference and one delta, not 128 of each from shared memory.
# - 1 point: both MMAs need the transpose on the left, which TMEM cannot give. So P and dS would
#   both go through shared memory: 32 KiB each, written and then read, or 128 KiB.
# ### END RUBRIC
