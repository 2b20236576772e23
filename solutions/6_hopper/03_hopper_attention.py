# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 100}
# ---

# %% [markdown]
# # Attention beside cuDNN
#
# You will write the consumers of a Hopper attention kernel, in the design of FlashAttention-3.
# First the softmax weights go from one product into the next without leaving registers. Then two
# warpgroups take turns at the tensor core, so that the softmax costs almost no time, and the kernel
# learns causal masks and grouped queries. Allow about 100 minutes. You need the online softmax of
# module 5.
#
# A task is 128 queries of one head, 64 for each consumer, with head dimension 128. For each block
# of 128 keys:
#
# ```python
# scores = Q @ K.T                          # first product
# weights = 2 ** (scores * SCALE - reference)
# output = output * factor + weights @ V    # second product
# ```
#
# `SCALE` is $\log_2 e / \sqrt{128}$. `reference` follows each row's maximum, and `factor` corrects
# the older sums when it moves.

# %%
import math

from tvm.script import tirx as T

from autograder import check, todo
from autograder.kit.hopper.attention import (
    PANEL_BYTES,
    SCALE,
    TILE,
    Plan,
    attention_kernel,
    each_task,
    finish,
    from_lane,
    rescale,
    reset,
)
from autograder.kit.hopper.instructions import (
    advanced,
    describe,
    four,
    pack,
    wgmma,
    wgmma_commit,
    wgmma_fence,
    wgmma_wait,
)
from autograder.views.timeline import timeline

exp2 = T.ptx["ex2.approx.ftz.f32"]

# %% [markdown]
# ## What is given
#
# `attention_kernel(plan, consumer)` sets up a `cta`, trades registers, and runs the producer. Its
# CTAs are persistent: `each_task(cta, role)` calls `role(cta, task)` for each of their tasks.
#
# | | |
# |---|---|
# | `cta.queries`, `cta.keys`, `cta.values` | rings: `wait()` for a tile, `release()` to move on |
# | `cta.scores`, `cta.output` | accumulators of 64 registers |
# | `cta.weights` | 32 registers of two 16-bit values each |
# | `cta.reference`, `cta.total`, `cta.factor` | one value for each of this thread's two rows |
# | `cta.warpgroup`, `cta.lane`, `cta.dtype` | 0 or 1, 0 to 31, and the type of `Q` |
# | `task.blocks`, `task.first_token` | how many key blocks to visit; this warp's first query |
# | `reset`, `rescale`, `finish` | start a task; multiply `output` by `factor`; divide and store |
#
# The first product is a GEMM like those before, over two panels.


# %%
@T.inline
def start_scores(cta):
    q: T.let = describe(cta.queries.pointer(64 * cta.warpgroup))
    k: T.let = describe(cta.keys.pointer())
    wgmma_fence()
    for step in T.unroll(8):
        offset: T.let = step // 4 * PANEL_BYTES + step % 4 * 32
        wgmma(cta.scores, advanced(q, offset), advanced(k, offset), step > 0, cta.dtype)
    wgmma_commit()


# %% [markdown]
# ## Softmax on a fragment
#
# Recall where register `i` of an accumulator lies among its warp's 16 rows:
#
# ```python
# row    = lane // 4 + 8 * (i // 2 % 2)
# column = 8 * (i // 4) + 2 * (lane % 4) + i % 2
# ```
#
# ![](figure:fragment_rows)
#
# So a thread holds a quarter of each of two rows, and four neighbouring lanes hold the whole of
# them. A row's maximum takes a pass over 32 registers, then two exchanges: `from_lane(value, 1)`
# and `from_lane(value, 2)` give the value of lane `lane ^ 1` and `lane ^ 2`. A row's *total* is not
# needed until the end, so each thread sums only its own columns, and `finish` joins them.
#
# ## From accumulator to operand
#
# `wgmma` can take `A` from registers: four per thread for 64 x 16, each with two neighbouring
# columns. Their layout was chosen to match the accumulator's:
#
# | Operand register | Row | Columns | Accumulator registers |
# |---|---|---|---|
# | 0 | `lane // 4` | `2 * (lane % 4)` and the next | 0, 1 |
# | 1 | 8 below | the same | 2, 3 |
# | 2 | `lane // 4` | 8 further right | 4, 5 |
# | 3 | 8 below | 8 further right | 6, 7 |
#
# No value changes thread. `pack(word, low, high, dtype)` rounds two into one register, and
# `four(cta.weights, step)` is the operand for keys `16 * step` onwards.
#
# `V` is stored with a row for each key, so the second product sums *down* it, not along it.
# `wgmma(..., transposed=True)` reads it so. Sixteen keys are then 16 rows of 128 bytes in each
# panel. One instruction reads both panels: the descriptor points into the first, and its leading
# offset, `describe`'s second argument, says how far on the second is.
#
# **Predict** the cycles of one block for one consumer. Each product is 2 x 64 x 128 x 128 FLOP at
# 4,096 per cycle, and an SM computes 16 exponentials per cycle. If the three steps never overlap,
# what share of the time is the tensor core busy?
#
# ## Exercise: weights in registers
#
# `tokens` is a multiple of 128. There are three blanks.
#
# 1. `softmax`: set `top` to the largest unscaled score of row `row` (0 or 1) in this block. All
#    four lanes of the row need it.
# 2. `pack_weights`: round `cta.scores`, which now hold the weights, into `cta.weights`.
# 3. `start_output`: one group that adds `weights @ V` to `cta.output`. It does not wait.


# %% answer="hopper.attention"
@T.inline
def softmax(cta):
    for row in T.unroll(2):
        top: T.float32 = cta.scores[2 * row]
        ### BEGIN SOLUTION
        for j in T.unroll(1, TILE // 4):
            top = T.max(top, cta.scores[j // 2 * 4 + 2 * row + j % 2])
        top = T.max(top, from_lane(top, 1))
        top = T.max(top, from_lane(top, 2))
        ### END SOLUTION
        # Weights up to 2**8 are harmless, so the reference seldom moves and `rescale` seldom runs.
        old: T.let = cta.reference[row]
        cta.reference[row] = T.Select(top * SCALE > old + 8, top * SCALE, old)
        exp2(cta.factor[row], old - cta.reference[row])
        cta.total[row] = cta.total[row] * cta.factor[row]
    for i in T.unroll(TILE // 2):
        exp2(cta.scores[i], cta.scores[i] * SCALE - cta.reference[i // 2 % 2])
        cta.total[i // 2 % 2] = cta.total[i // 2 % 2] + cta.scores[i]


@T.inline
def pack_weights(cta):
    ### BEGIN SOLUTION
    for i in T.unroll(TILE // 4):
        pack(cta.weights[i], cta.scores[2 * i], cta.scores[2 * i + 1], cta.dtype)
    ### END SOLUTION


@T.inline
def start_output(cta):
    v: T.let = describe(cta.values.pointer(), PANEL_BYTES)
    ### BEGIN SOLUTION
    wgmma_fence()
    for step in T.unroll(TILE // 16):
        a = T.meta_var(four(cta.weights, step))
        wgmma(cta.output, a, advanced(v, 16 * 128 * step), True, cta.dtype, transposed=True)
    wgmma_commit()
    ### END SOLUTION


@T.inline
def attend_in_order(cta, task):
    reset(cta)
    cta.queries.wait()
    for block in T.serial(task.blocks, unroll=False):
        cta.keys.wait()
        start_scores(cta)
        wgmma_wait(0)
        cta.keys.release()
        softmax(cta)
        pack_weights(cta)
        rescale(cta)
        cta.values.wait()
        start_output(cta)
        wgmma_wait(0)
        cta.values.release()
    cta.queries.release()
    finish(cta, task)


def attention(heads, tokens, dtype="float16", sms=132):
    plan = Plan(heads, heads, tokens, False, dtype, sms)
    return attention_kernel(plan, lambda cta: each_task(cta, attend_in_order))


# %% test="hopper.attention"
check("hopper.attention", attention)

# %% [markdown] why="hopper.attention"
# Registers `2 * i` and `2 * i + 1` are neighbours in one row, and their pairs come in just the
# order that the operand wants, so packing is one loop with no index arithmetic. The fence in
# `start_output` matters more than in a GEMM: ordinary instructions have just written both `weights`
# and `output`. Through shared memory, the weights would cost a 16 KiB store, a proxy fence and a
# 16 KiB read for each block.

# %% [markdown]
# ## Hiding the softmax
#
# The products take 1,024 cycles and the exponentials alone 512, so a consumer by itself would use
# the tensor core two thirds of the time at best. There are two of them, and they fill some of each
# other's gaps by luck. Two changes make it certain.
#
# **Within a warpgroup**, lag the second product by a block. Start the scores of block `j` and the
# output of block `j - 1` together. `wgmma_wait(1)` returns when the scores are there, and the
# softmax of `j` runs while the second group does. It works in `scores`, and leaves `weights` and
# `output` alone until that group has finished too.
#
# **Between the warpgroups**, take turns: *ping-pong*. Only the consumer whose turn it is may start
# products, and it passes the turn on as soon as they are queued.
#
# ![](figure:hopper_turns)
#
# A turn is a named barrier for 256 threads. The warpgroup that wants it blocks there with
# `bar.sync`. The other supplies the remaining 128 with `bar.arrive`, which does not block.


# %%
@T.inline
def take_turn(cta):
    T.ptx.bar.sync(T.uint32(1 + cta.warpgroup), T.uint32(256))


@T.inline
def pass_turn(cta):
    T.ptx.bar.arrive(T.uint32(2 - cta.warpgroup), T.uint32(256))


# %% [markdown]
# ## Masks and groups
#
# With `causal`, a query sees the keys up to its own token. `task.blocks` already leaves out the
# blocks that no query of the tile sees, which halves the work. Without it, the last block may still
# run past the last token, where TMA supplies zeros. Either way only a task's *last* block needs a
# mask, which sets the scores of unseen keys to minus infinity.
#
# With grouped queries (GQA), `heads // kv_heads` neighbouring query heads share one head of `K` and
# `V`. Their tasks run at the same time, so all but one find it in L2.
#
# ## Exercise: ping-pong
#
# `tokens` is any positive number, and `kv_heads` divides `heads`. There are three blanks.
#
# 1. `mask`: for both of this thread's rows, in the last block. `T.Select(condition, a, b)` chooses
#    without a branch. `cta.plan.causal` and `cta.plan.tokens` are plain Python values.
# 2. `attend_in_turns`: the first half of the loop. In one turn, start this block's scores and the
#    previous block's output. Then, while the output is still running, release the keys and call
#    `weigh`. The keys have been waited for, and the values have not.
# 3. `kv_head`: the head of `K` and `V` that a query head reads.


# %% answer="hopper.ping_pong"
@T.inline
def mask(cta, task, block):
    hidden = T.meta_var(T.float32(-math.inf))
    ### BEGIN SOLUTION
    for row in T.unroll(2):
        token: T.let = task.first_token + cta.lane // 4 + 8 * row
        seen: T.let = token + 1 if cta.plan.causal else cta.plan.tokens
        keep: T.let = seen - TILE * block - 2 * (cta.lane % 4)
        for j in T.unroll(TILE // 4):
            i = T.meta_var(j // 2 * 4 + 2 * row + j % 2)
            cta.scores[i] = T.Select(j // 2 * 8 + j % 2 < keep, cta.scores[i], hidden)
    ### END SOLUTION


@T.inline
def weigh(cta, task, block):
    """Turn a block's scores into weights, in place, and wait for the next block's keys."""
    if cta.plan.causal or cta.plan.tokens % TILE != 0:
        if block == task.blocks - 1:
            mask(cta, task, block)
    softmax(cta)
    # Here the branch also stops ptxas from moving the next `wgmma_wait` up above the softmax.
    if block < task.blocks - 1:
        cta.keys.wait()


@T.inline
def attend_in_turns(cta, task):
    reset(cta)
    cta.queries.wait()
    cta.keys.wait()
    take_turn(cta)
    start_scores(cta)
    pass_turn(cta)
    wgmma_wait(0)
    cta.keys.release()
    weigh(cta, task, 0)
    pack_weights(cta)

    for block in T.serial(1, task.blocks, unroll=False):
        ### BEGIN SOLUTION
        take_turn(cta)
        start_scores(cta)
        cta.values.wait()
        start_output(cta)
        pass_turn(cta)
        wgmma_wait(1)
        cta.keys.release()
        weigh(cta, task, block)
        ### END SOLUTION
        wgmma_wait(0)
        cta.values.release()
        pack_weights(cta)
        rescale(cta)

    cta.queries.release()
    cta.values.wait()
    start_output(cta)
    wgmma_wait(0)
    cta.values.release()
    finish(cta, task)


@T.inline
def alternating_consumer(cta):
    if cta.warpgroup == 1:
        pass_turn(cta)  # warpgroup 0 goes first
    each_task(cta, attend_in_turns)
    if cta.warpgroup == 0:
        take_turn(cta)  # the last pass has no taker otherwise


def ping_pong(heads, kv_heads, tokens, causal, dtype="float16", sms=132):
    def kv_head(head):
        ### BEGIN SOLUTION
        return head // (heads // kv_heads)
        ### END SOLUTION

    plan = Plan(heads, kv_heads, tokens, causal, dtype, sms, kv_head)
    return attention_kernel(plan, alternating_consumer)


# %% test="hopper.ping_pong"
check("hopper.ping_pong", ping_pong)

# %% [markdown] why="hopper.ping_pong"
# Groups finish in order, so the scores go first: `wgmma_wait(1)` then means "the scores are ready".
# The turn is passed before any wait, so that the other warpgroup queues its products behind these
# and the tensor core never drains. In `mask`, everything that depends on the thread is folded into
# `keep`, which leaves one comparison with a constant for each register. A causal query past the
# last token may see keys of zeros, but its row is never stored.

# %% tags=["explore"]
timeline("hopper.ping_pong")

# %% [markdown]
# ## What changed, and what still limits it
#
# In the timeline each consumer's softmax now lies under a product. What is left in the open is each
# task's first softmax and last output, and with a causal mask the half of the diagonal block that
# is computed and thrown away. Measured on an H200, this kernel is about twice as fast as torch's
# FlashAttention back end, and a little faster than cuDNN. `docs/measured.md` has the times.
#
# ## What Blackwell changes
#
# Blackwell doubles the tensor core and leaves the exp2 unit at 16 results per cycle, so the
# exponentials take as long as both products, and hiding them is no longer enough. That is why
# module 5 computes some of them with a polynomial. Scores and output move to tensor memory, where a
# thread reads a whole row and needs no shuffles, and where another warpgroup can do the rescaling.
# The ping-pong survives as two query tiles, but one warp issues every MMA, so the order of its
# instructions replaces the named barriers.

# %% [markdown] question="hopper.overlap" points=2
# **Question.** In `attend_in_turns`, why must `pack_weights` and `rescale` come after
# `wgmma_wait(0)`, when `softmax` may come before it? Count the registers that the three arrays take
# in that loop, and say what stops a consumer from taking blocks of 256 keys.
#
# ### BEGIN RUBRIC
# - 1 point: the running product reads `weights` and writes `output`, and those two functions write
#   exactly those. `softmax` touches only `scores`, whose group has finished, and the row totals.
# - 1 point: 64 + 32 + 64 = 160 are live at once. With 256 keys it would be 128 + 64 + 64 = 256,
#   over the 240 that a consumer has (or: two stages each of K and V would need 256 KiB).
# ### END RUBRIC
