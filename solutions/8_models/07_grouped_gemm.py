# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 120}
# ---

# %% [markdown]
# # A mixture of experts
#
# Many large models hold several copies of a layer, called **experts**, and a small router sends
# each token to a few of them. So one layer becomes many GEMMs, whose sizes change with every batch.
# You will compute all of them in one launch, a **grouped GEMM**. The design is yours, and speed is
# modelled on a B200. Allow two hours.

# %%
from tvm.backend.cuda.lang.pipeline import PipelineState
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import check, todo
from autograder.kit.gemm import Workspace, read_sums, span
from autograder.views.timeline import timeline

BF16 = "bfloat16"

# %% [markdown]
# ## Specification
#
# An earlier kernel has sorted the tokens by expert, and written where each group `starts`.
#
# ```python
# for expert in range(experts):
#     rows = slice(starts[expert], starts[expert + 1])
#     Y[rows] = X[rows] @ W[expert].T  # summed in float32, and rounded once
# ```
#
# ![](figure:expert_groups)
#
# | | |
# |---|---|
# | Builder | `grouped_gemm(experts, N, K, sms)`, where `sms` is at least 2, and may be odd |
# | Arguments, in order | `X`, `W`, `starts`, which is int32, and the output `Y` |
# | Shapes | `(M, K)`, `(experts, N, K)`, `(experts + 1,)` and `(M, N)` |
# | Sizes | `N` is a multiple of 256, and `K` of 64. `M`, which is `starts[-1]`, is at least 1. |
# | Groups | any size: empty, one token, or all of them |
# | Timed at | the groups below, with `N` = 2,048 and `K` = 1,024 |
#
# Why not a launch for each expert? `starts` is on the card. To size the launches, the host would
# have to wait for the router and copy it back, in every layer. And most of the launches would be
# too small to fill the card. So the builder never learns the groups, nor even `M`.
#
# ## What is new
#
# **The tiles are found on the card.** The grid cannot depend on `starts`. Launch a persistent one,
# or one with CTAs enough for the worst case. Either way, a CTA must turn a tile's number into an
# expert and a place, and all of its roles must agree. Let each role read `starts` for itself. It is
# a few cached loads, and the time model follows them for every CTA, which it cannot do for a tile
# that is handed over in shared memory.
#
# **A tile starts at any row.** TMA does not mind: only a box's rows must be aligned in memory, not
# their numbers. `X[top : top + 128, span(k, 64)]` is a box for any `top`, and so is
# `W[expert, span(n, 256), span(k, 64)]`.
#
# **A tile ends in the next group.** Loading those rows is harmless, since each row of a product
# depends on that row of `X` alone. Storing them is not: they have met the wrong weights. TMA clips
# a store at the edge of `Y`, and knows nothing of groups.
#
# **Predict** from the table which height of tile wastes least, and which loads least. A B200 does
# about 1,800 TFLOP/s and reads 7 TB/s. Is this problem bound by either?

# %% tags=["explore"]
groups = [250, 0, 1147, 45, 128, 7, 632, 0, 251, 1, 109, 890, 0, 380, 19, 237]
print(f"{2 * sum(groups) * 2048 * 1024 / 1e9:.0f} GFLOP are needed.")
print(f"{sum(map(bool, groups)) * 2048 * 1024 * 2 / 1e6:.0f} MB of weights are used.")
for height in (64, 128, 256):
    stacked = sum(-(-size // height) for size in groups)
    tiles, padding = stacked * 2048 // 256, 1 - sum(groups) / (stacked * height)
    loaded = tiles * (height + 256) * 1024 * 2
    print(
        f"{height:3} x 256: {tiles} tiles, {padding:.0%} padding, {loaded / 1e6:.0f} MB through L2"
    )

# %% [markdown]
# ## Exercise: a grouped GEMM
#
# Start from your kernel of module 4 with three roles. `Workspace(K, ..., dtype=BF16)` takes
# `b_rows` for a wider tile, `accumulators=2`, and `staging=None` if you want none; run
# `Workspace??` to read it. A design that works in steps:
#
# 1. Walk the tiles, with each thread of the writer storing its own row if that is in the group.
#    `.local()` of a register tile is that row, as in module 4's capstone.
# 2. Widen the tile, and hide the writer behind a second accumulator.
# 3. Make the stores coalesced. A `Tx.copy` is wide only if its slice starts at a `T.meta_var`.
# 4. Try both orders of an expert's tiles, down first and across first.
#
# Half of the points are for being right on the tensor core, and half for coming within 5% of the
# reference's time.


# %% answer="serving.grouped_gemm"
def grouped_gemm(experts, N, K, sms):
    ### BEGIN SOLUTION
    @T.inline
    def each_tile(starts, me, work):
        """Tiles are numbered expert by expert, and this CTA has every `sms`-th."""
        tile: T.int32 = me
        for expert in T.serial(experts, unroll=False):
            start: T.let = starts[expert]
            end: T.let = starts[expert + 1]
            down: T.let = (end - start + 127) // 128
            while tile < down * (N // 256):
                top: T.let = start + tile % down * 128
                n: T.let = tile // down
                work(expert, top, end, n)
                tile += sms
            tile -= down * (N // 256)

    @T.inline
    def load_tile(cta, X, W, ring, expert, top, n):
        how = T.meta_var({"dispatch": "tma_auto", "mbar": cta.loaded.ptr_to([ring.stage])})
        for k in range(cta.blocks):
            cta.consumed.wait(ring.stage, ring.phase ^ 1)
            cta.loaded.arrive(ring.stage, (128 + 256) * 64 * 2)
            Tx.copy_async(cta.A[ring.stage, :, :], X[top : top + 128, span(k, 64)], **how)
            Tx.copy_async(cta.B[ring.stage, :, :], W[expert, span(n, 256), span(k, 64)], **how)
            ring.advance()

    @T.inline
    def issue_tile(cta, ring, slot):
        sums = T.meta_var(cta.sums[:, span(slot.stage, 256)])
        a, b = T.meta_var((cta.A[ring.stage, :, :], cta.B[ring.stage, :, :]))
        cta.drained.wait(slot.stage, slot.phase ^ 1)
        for k in range(cta.blocks):
            cta.loaded.wait(ring.stage, ring.phase)
            T.ptx["tcgen05.fence::after_thread_sync"]()
            Tx.gemm_async(sums, a, b, accum=k > 0, dispatch="tcgen05")
            cta.consumed.arrive(ring.stage)
            ring.advance()
        cta.summed.arrive(slot.stage)
        slot.advance()

    @T.inline
    def write_tile(cta, Y, slot, top, end, n):
        """Each warp turns its own 32 rows round in shared memory, so that a row leaves whole."""
        values = T.wg_reg_tile(64, BF16)
        words = T.alloc_local((4,), "uint32")
        four = T.meta_var([words[i] for i in range(4)])
        cta.summed.wait(slot.stage, slot.phase)
        for piece in range(4):
            read_sums(cta, values, slot.stage * 256 + piece * 64)
            Tx.wg.copy(cta.staging[0, :, :], values[:, :])
            T.cuda.warp_sync()
            for step in T.unroll(8):
                row: T.let = 32 * cta.warp + 4 * step + cta.lane // 8
                column: T.let = cta.lane % 8 * 8
                T.ptx["ld.shared.v4.b32"](*four, cta.staging.ptr_to([0, row, column]))
                if top + row < end:
                    place: T.let = Y.ptr_to([top + row, n * 256 + piece * 64 + column])
                    T.ptx["st.global.v4.b32"](place, *four)
            T.cuda.warp_sync()
        cta.drained.arrive(slot.stage)
        slot.advance()

    ### END SOLUTION

    @T.prim_func
    def kernel(
        x: T.handle,
        W: T.Buffer((experts, N, K), BF16),
        starts: T.Buffer((experts + 1,), "int32"),
        y: T.handle,
    ):
        M = T.int32()  # known only at the launch, from the arguments' shapes
        X = T.match_buffer(x, (M, K), BF16)
        Y = T.match_buffer(y, (M, N), BF16)
        T.device_entry()
        ### BEGIN SOLUTION
        me = T.cta_id([sms])
        cta = Workspace(
            K, warpgroups=2, stages=4, b_rows=256, accumulators=2, staging=(1, 64), dtype=BF16
        )
        cta.loaded.init(1)
        cta.consumed.init(1)
        cta.summed.init(1)
        cta.drained.init(128)
        cta.open()
        ring = PipelineState(cta.stages, phase=0)
        slot = PipelineState(2, phase=0)
        if cta.warpgroup == 0:
            each_tile(starts, me, lambda _, top, end, n: write_tile(cta, Y, slot, top, end, n))
        elif cta.warp == 0:
            if T.cuda.elect_sync():
                each_tile(starts, me, lambda e, top, end, n: issue_tile(cta, ring, slot))
        elif cta.warp == 1:
            if T.cuda.elect_sync():
                each_tile(starts, me, lambda e, top, _, n: load_tile(cta, X, W, ring, e, top, n))
        cta.close()
        ### END SOLUTION

    return kernel


# %% test="serving.grouped_gemm"
check("serving.grouped_gemm", grouped_gemm)

# %% [markdown] why="serving.grouped_gemm"
# One walk serves all three roles. `tile` counts from the current expert's first tile, so passing an
# expert is a subtraction, and an empty one subtracts nothing. Tiles go down before they go across,
# so the CTAs that need the same weights run together, and all but one find them in L2. The rings
# run on from expert to expert. Ordinary stores can stop at any row, and going through shared memory
# lets eight lanes write 128 bytes of one row.

# %% tags=["explore"]
timeline("serving.grouped_gemm")

# %% [markdown]
# ## What changed, and what still limits it
#
# The host no longer needs to know the work, so it can queue a whole model without waiting for any
# router. The price is padding. The expert with one token takes as many MMAs as the one with 128,
# and the timeline's TFLOP/s count them. And the tiles do not come out even among the SMs, which
# stream-K could mend.
#
# That ends the kernels of serving. The rest of the module is about training, where the hard kernel
# is the gradient of attention.

# %% [markdown] question="serving.small_groups" points=2
# **Question.** While decoding, this layer sees 64 tokens, about four for each expert. What limits a
# kernel with tiles of 128 tokens then, and how much does its padding matter? Some kernels compute
# `W[expert] @ X.T` in its place, with the tokens as the MMA's `n`. What does that gain?
#
# ### BEGIN RUBRIC
# - 1 point: reading the weights, about 67 MB or 10 µs. 97% of the MMAs' work is padding, but 16
#   experts of 128 rows are 9 GFLOP, under 5 µs, so it can hide behind the loads.
# - 1 point: an MMA's `m` is 64 or 128, but its `n` can be as small as 8 or 16. So the padding
#   shrinks, and with it the block of `X`, which leaves more of the ring for weights in flight.
# ### END RUBRIC
