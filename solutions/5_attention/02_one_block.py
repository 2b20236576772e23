# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 50}
# ---

# %% [markdown]
# # One block on the tensor core
#
# You will compute attention over a single block of 128 keys, in three steps: the scores, their
# softmax, and the product with the values. The scores and weights never touch shared or global
# memory. Allow about 50 minutes.
#
# ## The route of one tile
#
# ![](figure:one_block)
#
# Two facts about Blackwell shape this route.
#
# - `tcgen05.ld` gives thread `t` of a warpgroup all of row `t`. A row's maximum and sum are then
#   plain loops in one thread. On earlier GPUs a row is spread over four threads, which shuffle.
# - An MMA can take its left operand from tensor memory (TMEM). So the weights go back to where the
#   scores came from, and shared memory's bandwidth is kept for Q, K and V.
#
# ## What is given
#
# Q and the result have the shape (heads, `q_len`, 128), and K and V (heads, `kv_len`, 128). A batch
# is just more heads. `dtype` is `"float16"` or `"bfloat16"`.
#
# `one_warpgroup(body, ...)` builds a kernel with a CTA of 128 threads for each head and each tile
# of 128 queries. It does the set-up that you know from the GEMM module and calls `body(w)`.
#
# | In `w` | What it is |
# |---|---|
# | `w.q`, `w.k`, `w.v` | swizzled tiles in shared memory, each (token, d) |
# | `w.scores`, `w.weights`, `w.output` | tiles in TMEM, at columns 0, 128 and 256 |
# | `w.scored`, `w.accumulated` | a `TCGen05Bar` for each of the two MMAs |
# | `w.warp`, `w.thread`, `w.dtype` | 0 to 3, 0 to 127, and the type of Q |
#
# `load_block(w, block)` fetches the tiles by TMA and waits for them. Rows past the end of a tensor
# arrive as zeros, and `store_row` does not store them. All helpers are in `autograder.kit`.

# %%
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import check, todo
from autograder.kit.attention.tiles import (
    SCALE,
    TILE,
    as_tile,
    exp2_in_place,
    fence_after_sync,
    sync_with_tmem,
    wait_for_tmem_loads,
    wait_for_tmem_stores,
)
from autograder.kit.attention.warpgroup import load_block, one_warpgroup, store_divided, store_row
from autograder.views.attention import tmem_map

# %% [markdown]
# ## A worked example: a row per thread
#
# This body fills each thread's array `x` with the thread's number, sends it through TMEM, and
# stores it divided by its sum. `as_tile(x)` is the 128 threads' arrays seen as one tile, which is
# what `Tx.wg.copy_async` moves. `Tx` calls without `wg` work on the thread's own array.


# %%
@T.inline
def example(w):
    x = T.alloc_local((TILE,), "float32")
    total = T.alloc_local((1,), "float32")
    Tx.fill(x, T.cast(w.thread + 1, "float32"))
    Tx.sum(total, x)
    Tx.wg.copy_async(w.output, as_tile(x))
    wait_for_tmem_stores()
    store_divided(w, w.output, total[0])


# %% tags=["explore"]
import torch

from autograder import simulate

unused, result = torch.zeros(1, 128, 128, dtype=torch.float16), torch.zeros(1, 128, 128)
simulate(one_warpgroup(example, 1, 128, 128, "float16", "float32"), unused, unused, unused, result)
result.sum(dim=2)[0, :8]

# %% [markdown]
# ## Step 4: the scores
#
# `Tx.gemm_async(D, A, B, accum=..., dispatch="tcgen05")` computes `A @ B.T`, which is the form that
# $Q K^T$ already has.
#
# Write `score_block`. One thread issues the MMA into `w.scores` and commits it to `w.scored`. Then
# every thread waits, and loads its row into `x`. Do not scale yet. The next notebook does this once
# for each `block`, counted from 0, so take the barrier's phase from that number. Here `kv_len` is
# 128 and `q_len` is anything from 2 up.


# %% answer="attention.scores"
@T.inline
def score_block(w, x, block):
    ### BEGIN SOLUTION
    if w.warp == 0:
        if T.cuda.elect_sync():
            Tx.gemm_async(w.scores, w.q, w.k, accum=False, dispatch="tcgen05")
            w.scored.arrive(0)
    w.scored.wait(0, block % 2)
    fence_after_sync()
    Tx.wg.copy_async(as_tile(x), w.scores)
    wait_for_tmem_loads()
    ### END SOLUTION


def raw_scores(heads, q_len, dtype):
    @T.inline
    def body(w):
        x = T.alloc_local((TILE,), "float32")
        load_block(w, 0)
        score_block(w, x, 0)
        if dtype == "bfloat16":  # these cases try later blocks too, with the same keys
            for block in range(1, 4):
                sync_with_tmem()
                score_block(w, x, block)
        store_row(w, x)

    return one_warpgroup(body, heads, q_len, TILE, dtype, "float32")


# %% test="attention.scores"
check("attention.scores", raw_scores)

# %% [markdown] why="attention.scores"
# The sum runs over d, the last axis of both Q and K, so neither is transposed. Every block of keys
# gives new scores, so this MMA never accumulates. The row takes 128 of the thread's registers,
# which will decide how the later kernels share out the register file.

# %% [markdown]
# ## Step 5: the weights
#
# `x` holds the thread's raw scores. Write `weigh_block`, which must
#
# 1. turn each into the weight $2^{\text{SCALE} \cdot x - r}$, with $r$ the largest scaled score;
# 2. leave the sum of the weights in `total[0]`;
# 3. round the weights to `w.dtype` and store them in `w.weights`. Two fit in a column of TMEM, so
#    a row's 128 weights take 64 columns; the copy packs them.
#
# | Call | Meaning |
# |---|---|
# | `Tx.max(one, x)`, `Tx.sum(one, x)` | reduce `x` into `one[0]` |
# | `Tx.fma(x, x, T.float32(a), b)` | `x = x * a + b`, for scalars `a` and `b` |
# | `exp2_in_place(x, 0, TILE)` | $2^x$ on the exp2 unit |
# | `Tx.cast(rounded, x)` | convert to the type of `rounded` |
#
# Every instruction per score is paid 16,384 times a block. How few can scale and subtract?
#
# The kernel reads your weights back from TMEM and divides them by your total.


# %% answer="attention.softmax"
@T.inline
def weigh_block(w, x, total):
    peak = T.alloc_local((1,), "float32")
    rounded = T.alloc_local((TILE,), w.dtype)
    ### BEGIN SOLUTION
    Tx.max(peak, x)
    Tx.fma(x, x, T.float32(SCALE), -peak[0] * SCALE)
    exp2_in_place(x, 0, TILE)
    Tx.sum(total, x)
    Tx.cast(rounded, x)
    Tx.wg.copy_async(w.weights, as_tile(rounded))
    wait_for_tmem_stores()
    ### END SOLUTION


def probabilities(heads, q_len, dtype):
    @T.inline
    def body(w):
        x = T.alloc_local((TILE,), "float32")
        total = T.alloc_local((1,), "float32")
        load_block(w, 0)
        score_block(w, x, 0)
        weigh_block(w, x, total)
        store_divided(w, w.weights, total[0])

    return one_warpgroup(body, heads, q_len, TILE, dtype, "float32")


# %% test="attention.softmax"
check("attention.softmax", probabilities)

# %% [markdown] why="attention.softmax"
# `SCALE` is positive, so the largest raw score is also the largest scaled one. Scaling just that
# one number lets a single multiply-add both scale and subtract. The weights are not divided by the
# total: with more blocks to come it is not yet known, and dividing the output once is cheaper.

# %% [markdown]
# ## Step 6: the output
#
# Write `add_values`, which computes `w.output = w.weights @ w.v` for block 0 and adds to it for any
# later block. It returns when the result is there. Two things are new.
#
# - The MMA reads what all 128 threads have just stored, but one thread issues it. That thread must
#   know that the others are done. `sync_with_tmem()` is a CTA barrier with the `tcgen05` fences.
# - This sum runs over the keys, which are the *first* axis of `w.v`. With `transB=True` the MMA
#   computes `A @ B`. Nothing moves: the tensor core walks the same tile the other way.


# %% answer="attention.values"
@T.inline
def add_values(w, block):
    ### BEGIN SOLUTION
    sync_with_tmem()
    if w.warp == 0:
        if T.cuda.elect_sync():
            later = T.meta_var(block > 0)
            Tx.gemm_async(w.output, w.weights, w.v, transB=True, accum=later, dispatch="tcgen05")
            w.accumulated.arrive(0)
    w.accumulated.wait(0, block % 2)
    fence_after_sync()
    ### END SOLUTION


def one_block(heads, q_len, dtype):
    @T.inline
    def body(w):
        x = T.alloc_local((TILE,), "float32")
        total = T.alloc_local((1,), "float32")
        load_block(w, 0)
        score_block(w, x, 0)
        weigh_block(w, x, total)
        add_values(w, 0)
        if dtype == "bfloat16":  # four equal blocks give four times the output and the total
            add_values(w, 1)
            add_values(w, 2)
            add_values(w, 3)
            total[0] *= 4
        store_divided(w, w.output, total[0])

    return one_warpgroup(body, heads, q_len, TILE, dtype, dtype)


# %% test="attention.values"
check("attention.values", one_block)

# %% [markdown] why="attention.values"
# Each thread's `wait_for_tmem_stores` covers only its own row, and the barrier makes that true of
# all rows before the MMA starts. Passing a TMEM tile as the left operand is all it takes to select
# that form of the instruction. The first block overwrites, so the output never needs clearing.

# %% [markdown]
# **Predict** which takes longer in your kernel, the two MMAs together or the softmax between them.
# Then look. The map shows who touches which columns of TMEM, and when.

# %% tags=["explore"]
tmem_map("attention.values")

# %% [markdown]
# ## What changed, and what still limits it
#
# This is complete attention for up to 128 keys. Each stage waits for the one before, and the gap
# between the two MMAs, in which the threads compute weights, is longer than both together. Steps 8
# and 9 fill that gap. First the kernel has to handle more than one block.

# %% [markdown] question="attention.one_block" points=2
# **Question.** Suppose that the weights went to shared memory, as a GEMM's left operand does. How
# many bytes of shared-memory traffic would that add for each block, and how many cycles is that at
# 128 bytes a cycle? Compare it with the traffic of the MMAs as they are, and with their 1,024
# cycles.
#
# ### BEGIN RUBRIC
# - 1 point: the weights are 32 KiB, written once and read once: 64 KiB, or 512 cycles.
# - 1 point: the MMAs already read Q, K and V, 96 KiB or 768 cycles. With 1,280 or more, shared
#   memory would take longer than the tensor core and become the limit.
# ### END RUBRIC
