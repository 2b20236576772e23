# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 50}
# ---

# %% [markdown]
# # Softmax, a block at a time
#
# This module builds the forward pass of FlashAttention-4 (FA4) for Blackwell in twelve steps. The
# first three are its arithmetic: a softmax that never sees a whole row, a way to skip most of that
# softmax's bookkeeping, and an exponential made of multiplications. Two are in NumPy and one is in
# TIRx. Allow about 50 minutes.
#
# ## Attention
#
# Each token has a *query*, a *key* and a *value*, which here are vectors of d = 128 numbers. A
# query scores every key, turns the scores into weights that sum to one, and takes that mixture of
# the values:
#
# $$S = Q K^T / \sqrt{d} \qquad P = \mathrm{softmax}(S) \qquad O = P V$$
#
# The exponential that GPUs have is $2^x$. Since $e^s = 2^{s \log_2 e}$, one constant `SCALE` takes
# care of both the base and the $\sqrt{d}$. From here on every score is a base-2 exponent.

# %%
import numpy as np
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import check, todo
from autograder.kit.attention.tiles import NO_REFERENCE, SCALE
from autograder.views.attention import rescale_map


def attention(scores, values):
    weights = np.exp2(scores - scores.max(axis=1, keepdims=True))
    return weights @ values / weights.sum(axis=1, keepdims=True)


q, k, v = np.random.default_rng(0).standard_normal((3, 512, 128))
attention(q @ k.T * SCALE, v).shape

# %% [markdown]
# **Predict.** With 8,192 tokens, how many bytes are Q, K, V and O of one head together, in fp16?
# How many is S?
#
# The four come to 8 MiB and S is 128 MiB. Writing S and P to memory and reading them back moves 64
# times as much as the inputs and the output do. So a fast kernel makes S one block of keys at a
# time, uses it and drops it. The obstacle is `scores.max`, which wants the whole row first.
#
# ![](figure:attention_blocks)
#
# ## Any reference will do
#
# Subtracting the maximum does not change the result. It only keeps $2^x$ in range, and any other
# **reference** $r$ gives the same quotient:
#
# $$O = \frac{\sum_j 2^{s_j - r} \, v_j}{\sum_j 2^{s_j - r}} = \frac{\text{output}}{\text{total}}$$
#
# Sums made with the reference $r$ convert to another, $u$, by a single **factor**, because
# $2^{s - u} = 2^{s - r} \cdot 2^{r - u}$:

# %%
row = np.array([1.0, 3.0, 2.0])
total_at_3 = np.exp2(row - 3).sum()
print(total_at_3 * np.exp2(3 - 5), np.exp2(row - 5).sum())

# %% [markdown]
# ## Step 1: online softmax
#
# Keep three things for each query: `reference`, the largest score so far, and `total` and `output`,
# the two sums above. `absorb` takes them and one more block, and returns all three brought up to
# date. It does not divide: that happens once, after the last block.
#
# | Argument | Shape | Before the first block |
# |---|---|---|
# | `reference`, `total` | (rows,) | `NO_REFERENCE`, 0 |
# | `output` | (rows, d) | 0 |
# | `scores` | (rows, keys) | |
# | `values` | (keys, d) | |
#
# A hidden key has the score `-inf`, and a whole row can be hidden. `NO_REFERENCE` is -1e30, not
# `-inf`, so that such a row never computes `inf - inf` and needs no special case.


# %% answer="attention.online_softmax"
def absorb(reference, total, output, scores, values):
    ### BEGIN SOLUTION
    raised = np.maximum(reference, scores.max(axis=1))
    factor = np.exp2(reference - raised)
    weights = np.exp2(scores - raised[:, None])
    total = total * factor + weights.sum(axis=1)
    output = output * factor[:, None] + weights @ values
    return raised, total, output
    ### END SOLUTION


# %% test="attention.online_softmax"
check("attention.online_softmax", absorb)

# %% [markdown] why="attention.online_softmax"
# Both sums are multiplied by the same factor, so their quotient is the attention over the keys seen
# so far, after every block. The reference only rises, so the factor is at most 1 and nothing
# overflows. For the first block the factor is 0, and for a hidden row it is 1 with weights of 0.

# %% [markdown]
# ## Step 2: rescale only when it matters
#
# On Blackwell `output` lives in tensor memory. Multiplying it by the factor means loading all of it
# into registers and storing it back, while the MMA that adds to it waits. That is a high price for
# a maximum that rose from 3.1 to 3.2.
#
# ![](figure:lagging_reference)
#
# Since any reference will do, FA4 lets it lag. A row keeps its reference until a block's `peak`,
# its largest score, exceeds the reference by **more than** `threshold`. Then the reference jumps to
# that peak. With a threshold of 8, weights reach at most $2^8 = 256$, and fp16 holds up to 65,504.
#
# A thread owns a row, but a warp loads and stores its 32 rows together. So a warp can skip the work
# only when none of its rows moved.
#
# `decide` gets `reference` and `peak`, of shape (rows,) with rows a multiple of 32. Return the new
# references, each row's factor, and a boolean for each warp: must it rescale?


# %% answer="attention.lazy_rescale"
def decide(reference, peak, threshold):
    ### BEGIN SOLUTION
    moves = peak > reference + threshold
    chosen = np.where(moves, peak, reference)
    return chosen, np.exp2(reference - chosen), moves.reshape(-1, 32).any(axis=1)
    ### END SOLUTION


# %% test="attention.lazy_rescale"
check("attention.lazy_rescale", decide)

# %% [markdown] why="attention.lazy_rescale"
# The peak is compared with the reference in use, not with the previous block's peak. So scores that
# creep up by 5 a block still move the reference every second block, and weights stay under 256. A
# row that stays has a factor of exactly 1, so it is safe for it to be rescaled with its warp.

# %% [markdown]
# **Predict** before you look. With random scores and a threshold of 0, the chance that a row finds
# a new maximum in its tenth block is 1 in 10. What is the chance that a warp has to rescale there?

# %% tags=["explore"]
rescale_map("attention.lazy_rescale")

# %% [markdown]
# It is $1 - 0.9^{32}$, or 97%: without the threshold hardly any warp is spared. With it, random
# scores never rescale after the first block. That makes random inputs a poor test, since a kernel
# with a broken correction passes. The checks in this module also use scores that climb.
#
# ## Step 3: an exponential without the exponential unit
#
# Count the cycles of one SM of a B200 for a tile of 128 queries and a block of 128 keys:
#
# | Work | Amount | Per cycle | Cycles |
# |---|---|---|---|
# | The two MMAs | 4 x 128³ FLOP | about 8,192 | 1,024 |
# | Exponentials | 128² | 16 | 1,024 |
#
# The rates are published figures (FA4's paper, arXiv 2603.05451). One exponential per score costs
# as much as all the matrix work. Meanwhile the FMA units, which do 128 multiply-adds a cycle, are
# mostly idle. FA4 moves some of the exponentials to them.
#
# Split $x$ into an integer $n = \lfloor x \rfloor$ and a fraction $f$. Then $2^x = 2^n \cdot 2^f$.
#
# **The fraction.** On [0, 1) a cubic is close enough. These coefficients minimise its worst
# relative error, with the constant term held at 1. A weight is about to be rounded to fp16, which
# costs up to 4.9e-4, so more accuracy would be wasted.

# %%
C1, C2, C3 = 0.695117, 0.227644, 0.077068

f = np.linspace(0, 1, 1001)
cubic = 1 + C1 * f + C2 * f**2 + C3 * f**3
print(f"Worst relative error: {abs(cubic / 2**f - 1).max():.1e}")

# %% [markdown]
# **The integer.** The instructions for `floor` and for converting to an integer are as slow as the
# exponential. An addition does both jobs. Floats near `ROUNDER` are 1 apart, so adding it while
# rounding down drops the fraction and leaves $n$ in the lowest bits:

# %%
ROUNDER = 1.5 * 2**23

for n in (0, 5, -3):
    print(f"{n:2}  {np.float32(ROUNDER + n).view(np.uint32):032b}")

# %% [markdown]
# **The product.** Bits 23 to 30 of a float32 are its exponent. Adding `n << 23` to its bits, as an
# integer, multiplies it by $2^n$. A shift that far also drops all of `ROUNDER`'s own bits. The
# field has room down to $n = -127$, where 1.0 becomes exactly 0.0, so clamp $x$ there first. That
# also handles `-inf`.
#
# Replace `count` elements of the thread's array `x`, from `start` on, by their powers of two. They
# range from `-inf` to 100, and the relative error must be at most 2e-4. These will help:
#
# | Call | Meaning |
# |---|---|
# | `Tx.add(d, a, b, rounding_mode="rm")` | `d = a + b` for a thread's arrays, rounded down |
# | `Tx.sub(d, a, b)`, `Tx.fma(d, a, b, c)` | `d = a - b`, `d = a * b + c` |
# | `T.reinterpret("int32", value)` | the same bits as another type |
#
# `b` and `c` may be scalars such as `T.float32(C1)`. On Blackwell these `Tx` calls use instructions
# that work on two floats at once.


# %% answer="attention.exp2"
@T.inline
def exp2_cubic(x, start, count):
    fraction = T.alloc_local((count,), "float32")
    shifted = T.alloc_local((count,), "float32")
    power = T.alloc_local((count,), "float32")
    ### BEGIN SOLUTION
    for i in T.unroll(count):
        fraction[i] = T.max(x[start + i], T.float32(-127))
    Tx.add(shifted, fraction, T.float32(ROUNDER), rounding_mode="rm")
    Tx.sub(power, shifted, T.float32(ROUNDER))
    Tx.sub(fraction, fraction, power)
    Tx.fma(power, fraction, T.float32(C3), T.float32(C2))
    Tx.fma(power, power, fraction, T.float32(C1))
    Tx.fma(power, power, fraction, T.float32(1))
    for i in T.unroll(count):
        exponent: T.let = T.reinterpret("int32", shifted[i]) << 23
        x[start + i] = T.reinterpret("float32", T.reinterpret("int32", power[i]) + exponent)
    ### END SOLUTION


def powers_of_two(n):
    @T.prim_func
    def kernel(X: T.Buffer((n,), "float32"), Y: T.Buffer((n,), "float32")):
        T.device_entry()
        cta = T.cta_id([n // 1024])
        thread = T.thread_id([128])
        first = T.meta_var(cta * 1024 + thread * 8)
        x = T.alloc_local((8,), "float32")
        Tx.copy(x[:], X[first : first + 8])
        exp2_cubic(x, 0, 8)
        Tx.copy(Y[first : first + 8], x[:])

    return kernel


# %% test="attention.exp2"
check("attention.exp2", powers_of_two)

# %% [markdown] why="attention.exp2"
# Subtracting `ROUNDER` again gives $n$ as a float, and then the fraction. Horner's rule makes the
# cubic three multiply-adds. The shift by 23 pushes `ROUNDER`'s own bits out of the word, so nothing
# has to be masked, and two's complement makes it right for a negative $n$ too.

# %% [markdown]
# ## What changed, and what still limits it
#
# Attention now needs one block of scores at a time, and almost never revisits its output. The cubic
# takes about five instructions for each element where the exp2 unit takes one, so it cannot replace
# that unit. It can only take a share of the work, and step 9 finds out how large a share. The next
# notebook puts one block on the tensor core.

# %% [markdown] question="attention.online" points=2
# **Question.** A colleague raises the threshold from 8 to 20, since "any reference will do", and
# sees no change on random inputs. The weights are rounded to fp16 before they multiply V. Describe
# an input on which the kernel now fails, and say what comes out. Would bf16 weights fail on it too?
#
# ### BEGIN RUBRIC
# - 1 point: a later block whose peak is between 16 and 20 above the reference. The reference stays,
#   the weight exceeds fp16's 65,504 and becomes infinity, and the output is infinite or NaN.
# - 1 point: no. bf16 has float32's exponent range, so 2^20 fits, at the same relative precision.
# ### END RUBRIC
