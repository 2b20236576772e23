# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 35}
# ---

# %% [markdown]
# # The loop over the keys
#
# You will join the online softmax of step 1 to the block of steps 4 to 6. The result is a complete
# attention kernel for any lengths, and the baseline for everything after it. Allow about 35
# minutes.
#
# ## Where the state lives
#
# | From step 1 | In the kernel |
# |---|---|
# | `reference`, `total`, `factor` | `row.reference`, `row.total`, `row.factor`: a register each |
# | `output` | the thread's row of `w.output`, in TMEM |
#
# ![](figure:correction)
#
# In NumPy, `output * factor + weights @ values` was one line. The tensor core does the addition,
# but it cannot multiply each row of its accumulator by a different number. The threads must load
# the output, multiply it and store it back, after one MMA has finished with it and before the next
# one starts. That round trip is called the **correction**.
#
# ## What is given
#
# These are the three pieces from the last notebook, with the choice of reference taken out.

# %%
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import check, todo
from autograder.kit.attention.plan import ceil_div
from autograder.kit.attention.tiles import (
    QUARTER,
    SCALE,
    TILE,
    Row,
    as_tile,
    exp2_in_place,
    fence_after_sync,
    mask_row,
    quarter,
    sync_with_tmem,
    wait_for_tmem_loads,
    wait_for_tmem_stores,
)
from autograder.kit.attention.warpgroup import load_block, one_warpgroup, store_divided
from autograder.views.attention import tmem_map


@T.inline
def multiply(w, d, a, b, done, block, **how):
    """One thread issues an MMA, and all wait for it."""
    if w.warp == 0:
        if T.cuda.elect_sync():
            Tx.gemm_async(d, a, b, dispatch="tcgen05", **how)
            done.arrive(0)
    done.wait(0, block % 2)
    fence_after_sync()


@T.inline
def score_block(w, x, block):
    multiply(w, w.scores, w.q, w.k, w.scored, block)
    Tx.wg.copy_async(as_tile(x), w.scores)
    wait_for_tmem_loads()


@T.inline
def weigh_block(w, x, reference):
    """Leave the weights in `w.weights`, and unrounded in `x`."""
    rounded = T.alloc_local((TILE,), w.dtype)
    Tx.fma(x, x, T.float32(SCALE), -reference)
    exp2_in_place(x, 0, TILE)
    Tx.cast(rounded, x)
    Tx.wg.copy_async(w.weights, as_tile(rounded))
    wait_for_tmem_stores()


@T.inline
def add_values(w, block):
    sync_with_tmem()
    multiply(w, w.output, w.weights, w.v, w.accumulated, block, transB=True, accum=block > 0)


# %% [markdown]
# ## A worked example: the ragged edge
#
# When `kv_len` is no multiple of 128, TMA fills the rest of the last block with zeros. In a GEMM
# that is harmless. Here a key of zeros has the score 0, and $2^0$ is a weight like any other:

# %%
import numpy as np

scores = np.array([-9.0, -10.0])
for name, padding in [("no padding", []), ("zeros", [0, 0]), ("-inf", [-np.inf, -np.inf])]:
    weights = np.exp2(np.append(scores, padding))
    print(f"{name:10}  {(weights / weights.sum()).round(3)}")

# %% [markdown]
# The padding took nearly all of the weight. `mask_row(x, keep)` sets all but the first `keep`
# scores of a row to `-inf`. It costs two instructions for every score, so call it only on a block
# that needs it.
#
# ## Step 7: the loop
#
# There are two blanks.
#
# 1. `rescale_output` multiplies the thread's row of `w.output` by `factor`. `x` already takes 128
#    registers, so go a quarter of the row at a time: `w.output[:, quarter(i)]` is 32 columns, and
#    `Tx.mul(part, part, factor)` scales an array. Return only when the stores have finished.
# 2. The loop's body goes from the raw scores in `x` to the point where `add_values` can run. It
#    masks, updates `row`, makes the weights and corrects the output. Use the true maximum of the
#    scaled scores as the reference; the threshold comes back in step 9. `T.exp2` and `T.max` work
#    on scalars, and `reduced` is there for `Tx.max` and `Tx.sum`.
#
# Before the first MMA, `w.output` holds whatever the last kernel left there. That may be a NaN,
# which no factor removes, so block 0 has nothing to correct.


# %% answer="attention.key_loop"
@T.inline
def rescale_output(w, factor):
    part = T.alloc_local((QUARTER,), "float32")
    ### BEGIN SOLUTION
    for i in T.unroll(4):
        Tx.wg.copy_async(as_tile(part), w.output[:, quarter(i)])
        wait_for_tmem_loads()
        Tx.mul(part, part, factor)
        Tx.wg.copy_async(w.output[:, quarter(i)], as_tile(part))
    wait_for_tmem_stores()
    ### END SOLUTION


@T.inline
def attend(w):
    row = Row()  # starts at NO_REFERENCE, with a total of 0
    x = T.alloc_local((TILE,), "float32")
    reduced = T.alloc_local((1,), "float32")
    for block in T.serial(ceil_div(w.kv_len, TILE), unroll=False):
        load_block(w, block)
        score_block(w, x, block)
        ### BEGIN SOLUTION
        if block >= w.kv_len // TILE:
            mask_row(x, w.kv_len - block * TILE)
        Tx.max(reduced, x)
        raised: T.let = T.max(row.reference, reduced[0] * SCALE)
        row.factor = T.exp2(row.reference - raised)
        row.reference = raised
        weigh_block(w, x, row.reference)
        Tx.sum(reduced, x)
        row.total = row.total * row.factor + reduced[0]
        if block > 0:
            rescale_output(w, row.factor)
        ### END SOLUTION
        add_values(w, block)
    store_divided(w, w.output, row.total)


def key_loop(heads, q_len, kv_len, dtype):
    return one_warpgroup(attend, heads, q_len, kv_len, dtype, dtype)


# %% test="attention.key_loop"
check("attention.key_loop", key_loop)

# %% [markdown] why="attention.key_loop"
# The mask comes before the maximum, or the padding's zeros could become the reference and push
# every real weight to zero. The correction needs no barrier of its own: `add_values` waited for the
# previous MMA, and its barrier holds back the next. Block 0 skips it because that MMA overwrites.

# %% [markdown]
# **Predict.** The two MMAs of a block take 1,024 cycles. The exponentials take another 1,024, and
# a load from L2 or HBM several hundred at least. At best, for what share of the time can this
# kernel keep the tensor core busy? Compare with the MMAs in the map below. Then find the
# correction there: it is where the threads load the output.

# %% tags=["explore"]
tmem_map("attention.key_loop")

# %% [markdown]
# ## What changed, and what still limits it
#
# The kernel now reads Q once and writes O once, and the scores never leave the SM. But it uses one
# unit at a time: TMA, the tensor core, the exp2 unit, TMEM's ports, and the tensor core again. A
# second CTA cannot fill the gaps, because this one holds all of TMEM. The next notebook gives each
# job to its own warps.

# %% [markdown] question="attention.loop" points=2
# **Question.** Two faults: (a) the kernel corrects `row.total` but not `w.output`; (b) it masks
# after taking the maximum, not before. For each, give an input on which the result is still right,
# and one on which it is badly wrong.
#
# ### BEGIN RUBRIC
# - 1 point: (a) is right with one block, or when every row's maximum is in its first block. When a
#   later block has a much larger score, the earlier values keep far too much weight.
# - 1 point: (b) is right when `kv_len` is a multiple of 128 or the maximum is near or above 0. With
#   a ragged length and very negative scores the reference is 0 and the weights underflow.
# ### END RUBRIC
