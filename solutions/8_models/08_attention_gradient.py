# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 50}
# ---

# %% [markdown]
# # The gradient of attention
#
# Training needs attention's gradients as well as its output. The next five notebooks build that
# backward pass for Blackwell in seven steps, in the design of FlashAttention-4 (FA4). Here you will
# write its arithmetic in NumPy, and then the small kernel that runs ahead of the main one. You need
# module 5, and none of the serving lessons. Allow about 50 minutes.
#
# ## Five products
#
# The forward pass was
#
# $$S = Q K^T / \sqrt{d} \qquad P = \mathrm{softmax}(S) \qquad O = P V$$
#
# Write dX for the gradient of the loss with respect to X. It has X's shape. The layers above hand
# us dO, and we owe them dQ, dK and dV. Going back through the three formulas gives
#
# $$dV = P^T dO \qquad dP = dO \, V^T \qquad dS_{ij} = P_{ij} \, (dP_{ij} - \Delta_i)$$
#
# $$dQ = dS \, K / \sqrt{d} \qquad dK = dS^T Q / \sqrt{d}$$
#
# Here $\Delta_i = \sum_j P_{ij} \, dP_{ij}$ is the weighted mean of row $i$ of dP. A row's weights
# sum to 1, so a key can gain weight only from the others, and what counts is how much better than
# the mean it is.
#
# These formulas need P, which the forward pass never stored. So the backward pass makes it again,
# a block at a time. With S, that is five matrix products where the forward pass had two.
#
# ![](figure:backward_blocks)
#
# ## Two numbers for each query
#
# Two things in the formulas seem to need a whole row. Each comes down to one number.
#
# **The softmax.** At its end the forward pass knows each row's `reference` and `total`. It saves
# them as one float32, the **log-sum-exp** $\mathrm{LSE}_i = \ln \sum_j e^{S_{ij}}$. Then
# $P_{ij} = e^{S_{ij} - \mathrm{LSE}_i}$, with no maximum to find and nothing to rescale.
#
# **The mean.** Put $dP_{ij} = dO_i \cdot V_j$ into $\Delta_i$. The sum over the keys turns into the
# forward pass's own output, $\Delta_i = dO_i \cdot O_i$.

# %%
import math

import numpy as np
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import check, todo
from autograder.kit.attention.plan import ceil_div
from autograder.kit.attention.tiles import TILE
from autograder.kit.gemm import span
from autograder.views.timeline import timeline


def forward(q, k, v):
    scores = q @ k.T / math.sqrt(q.shape[1])
    lse = np.logaddexp.reduce(scores, axis=1)
    return np.exp(scores - lse[:, None]) @ v, lse


q, k, v, do = np.random.default_rng(0).standard_normal((4, 6, 8))
out, lse = forward(q, k, v)
weights = np.exp(q @ k.T / math.sqrt(8) - lse[:, None])
print("rows of P sum to  ", weights.sum(axis=1).round(6))
print("delta, from P     ", (weights * (do @ v.T)).sum(axis=1).round(3))
print("delta, from O     ", (do * out).sum(axis=1).round(3))

# %% [markdown]
# **Predict.** With 8,192 tokens and d = 128, how many bytes must the forward pass keep for one head
# if it saves P in fp16? How many if it saves the log-sum-exp?
#
# P is 128 MiB and the log-sum-exp 32 KiB. The price is one product in five.
#
# ## Step 1: one tile and one block
#
# `shares` gets one tile of queries and one block of keys. Return what that pair adds to dQ, dK and
# dV, in that order. The check adds up the pairs, and compares the sums with torch's autograd.
#
# | Argument | Shape | Belongs to |
# |---|---|---|
# | `q`, `out`, `do` | (queries, d) | the tile |
# | `lse` | (queries,) | the tile; it and `out` cover *all* the keys |
# | `k`, `v` | (keys, d) | the block |
#
# d is not always 128 here. Scores can be in the thousands, where `np.exp` overflows.


# %% answer="backward.by_blocks"
def shares(q, k, v, out, do, lse):
    ### BEGIN SOLUTION
    scale = 1 / math.sqrt(q.shape[1])
    p = np.exp(q @ k.T * scale - lse[:, None])
    delta = (do * out).sum(axis=1)
    ds = p * (do @ v.T - delta[:, None])
    return ds @ k * scale, ds.T @ q * scale, p.T @ do
    ### END SOLUTION


# %% test="backward.by_blocks"
check("backward.by_blocks", shares)

# %% [markdown] why="backward.by_blocks"
# No score exceeds its row's log-sum-exp, so the exponent is never positive, however large the
# scores are. `delta` has to come from `out`: a sum of `p * dp` would cover this block's keys alone.
# Nothing passes from one pair to the next, so the pairs can be done in any order, on any SM.

# %% [markdown]
# ## Step 2: the preprocessing kernel
#
# With 64 blocks of keys, `shares` computes the same `delta` 64 times. So a first kernel does it
# once, and prepares two more things on the way. For each query it writes:
#
# | Output | Value | With no keys | In the padding |
# |---|---|---|---|
# | `Delta` | the sum of `Out * dO` over d, in float32 | the same | 0 |
# | `Reference` | `LSE` times log₂ e, since the hardware has only 2ˣ | `NO_WEIGHT` | `NO_WEIGHT` |
# | `Sums` | 128 zeros, to which step 5 adds dQ | the same | the same |
#
# `Reference` is module 5's reference, at the one value that makes the total 1. The outputs are
# **padded** to whole tiles of 128 queries, and the inputs are not. A reference of `NO_WEIGHT` makes
# every weight of its query 0, so the main kernel needs no code for a ragged last tile. A causal
# mask can hide all keys from a query. Its `LSE` is then `-inf`, and subtracting that would make the
# weights infinite.
#
# This kernel only moves bytes, so module 1's rules decide its speed: wide accesses, neighbouring
# lanes on neighbouring addresses, and enough loads in flight: here, four of 16 bytes for each
# thread. The grid is yours to choose.
#
# | Call | Meaning |
# |---|---|
# | `Tx.copy(mine[span(i, 8)], Out[head, token, span(j, 8)])` | 16 bytes in one load |
# | `T.cuda.__shfl_xor_sync(T.uint32(0xFFFFFFFF), x, m, 32)` | the `x` of lane `lane ^ m` |
#
# `span(j, 8)` is `8 * j : 8 * j + 8`. All 32 lanes must run a shuffle, those in the padding too.
#
# **Predict** the time for 16 heads of 4,096 queries, from the bytes for each query and 7 TB/s.


# %%
NO_WEIGHT = 1e30


# %% answer="backward.preprocess"
def preprocess(heads, q_len, dtype):
    padded = ceil_div(q_len, TILE) * TILE

    @T.prim_func
    def prepare(
        Out: T.Buffer((heads, q_len, TILE), dtype),
        dO: T.Buffer((heads, q_len, TILE), dtype),
        LSE: T.Buffer((heads, q_len), "float32"),
        Reference: T.Buffer((heads, padded), "float32"),
        Delta: T.Buffer((heads, padded), "float32"),
        Sums: T.Buffer((heads, padded, TILE), "float32"),
    ):
        T.device_entry()
        ### BEGIN SOLUTION
        part, head = T.cta_id([padded // 32, heads])
        thread = T.thread_id([256])
        token, piece = T.meta_var((part * 32 + thread // 8, thread % 8))
        out, do = T.alloc_local((16,), dtype), T.alloc_local((16,), dtype)
        delta: T.float32 = 0.0
        reference: T.float32 = NO_WEIGHT
        if token < q_len:
            for i in T.unroll(2):
                Tx.copy(out[span(i, 8)], Out[head, token, span(8 * i + piece, 8)])
                Tx.copy(do[span(i, 8)], dO[head, token, span(8 * i + piece, 8)])
            lse: T.let = LSE[head, token]
            reference = T.Select(lse > -NO_WEIGHT, lse * math.log2(math.e), reference)
            for i in T.unroll(16):
                delta += T.cast(out[i], "float32") * T.cast(do[i], "float32")
        for i in T.unroll(4):
            for j in T.vectorized(4):
                Sums[head, token, 32 * i + 4 * piece + j] = 0.0
        for step in T.unroll(3):
            delta += T.cuda.__shfl_xor_sync(T.uint32(0xFFFFFFFF), delta, 1 << step, 32)
        if piece == 0:
            Reference[head, token] = reference
            Delta[head, token] = delta
        ### END SOLUTION

    return prepare


# %% test="backward.preprocess"
check("backward.preprocess", preprocess)

# %% [markdown] why="backward.preprocess"
# Eight lanes share a query, so each of their accesses covers one whole line of 128 bytes, and three
# shuffles finish the sum. A thread has four wide loads in flight. Only the loads are guarded: a
# query in the padding keeps the starting values, and takes the same stores as any other. The
# products are made in float32, because dS is a difference between `delta` and numbers close to it.

# %% tags=["explore"]
timeline("backward.preprocess")

# %% [markdown]
# A query costs 512 bytes read and 512 written, which makes 67 MB, or nearly 10 µs of HBM. The
# model gives less, because most of the zeros are still in L2 when the kernel ends. The rate in
# the heading counts them too, so it can exceed HBM's. The main kernel is about to add to them.
#
# ## What changed, and what still limits it
#
# Every pair of a tile and a block is now a piece of work that needs two numbers for each query and
# nothing else from the rest of its row. This kernel's time grows with the tokens, and that of the
# pairs with their square, so from here on only the pairs matter.

# %% [markdown] question="backward.recompute" points=2
# **Question.** A colleague would rather save P than make it again. For one pair of 128 queries and
# 128 keys, compare the time to write P in fp16 and read it back, at one SM's share of HBM (25 bytes
# a cycle), with the 512 cycles of the product that it saves. Then give the other reason not to.
#
# ### BEGIN RUBRIC
# - 1 point: P is 32 KiB, so 64 KiB of traffic and about 2,600 cycles, five times the product. The
#   read alone is 1,300.
# - 1 point: capacity. P grows with the square of the tokens, and every head of every layer must
#   keep it until the backward pass: 128 MiB each at 8,192 tokens.
# ### END RUBRIC
