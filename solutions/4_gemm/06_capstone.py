# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 90}
# ---

# %% [markdown]
# # Capstone: a fused layer
#
# The last rung is open. You will write the kernel for one layer of a network,
#
#     D = silu(A @ B.T + bias)        silu(x) = x / (1 + exp(-x))
#
# in bf16, for shapes that no tile divides. Once it is right, it is scored on speed alone, with full
# marks for coming within 5% of the reference. Any design will do. Allow 90 minutes.

# %%
from tvm.backend.cuda.lang.pipeline import PipelineState
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import check, todo
from autograder.kit.gemm import Workspace, grouped_tiles, read_sums, span
from autograder.views.ladder import ladder, rung_timeline

BF16 = "bfloat16"

# %% tags=["explore"]
rung_timeline("gemm.dynamic")

# %% [markdown]
# ## What is new
#
# **bf16** has fp32's range and 8 bits of precision. The tensor core takes it at fp16's speed: pass
# `dtype=BF16` to `Workspace`, and write `BF16` where you had `HALF`. Add the bias and apply SiLU in
# fp32, and round once.
#
# ![](figure:rung_capstone)
#
# **Ragged shapes.** M is any number from 2 up. N and K are multiples of 8, because TMA needs rows
# that are multiples of 16 bytes apart. Round the numbers of tiles and blocks up (`cta.blocks`
# already is), and let the boxes hang over the edge. TMA fills the overhang of a load with zeros,
# which add nothing to a sum, and counts the whole box's bytes. It drops the overhang of a store.
# Keep boxes 64 columns wide: `tma_auto` is then safe at an edge, but it splits a wider box in a way
# that needs the matrix to divide. Ordinary loads have no such protection, and `bias` has exactly N
# elements.
#
# **A fused epilogue.** A separate kernel for the bias and SiLU would read and write `D` once more.
# In the writer, the numbers are in registers already. Each thread has one row, and `.local()` gives
# its own part of a register tile as an array. For example, this reads 64 columns of sums and
# doubles them:
#
# ```python
# exact = T.wg_reg_tile(64, "float32")
# values = T.wg_reg_tile(64, BF16)
# read_sums(cta, exact, column)
# mine = exact.local()
# for j in T.unroll(64):
#     mine[j] = mine[j] * 2.0
# Tx.wg.cast(values[:, :], exact[:, :])
# ```
#
# `T.exp` and `/` work there. The hardware's own approximations are shorter, and accurate enough:
# `T.ptx.ex2.approx.ftz.f32(result, x)` is 2ˣ and `T.ptx.rcp.approx.ftz.f32(result, x)` is 1/x.
#
# **Predict.** An SM computes 16 exponentials or reciprocals per cycle, and SiLU needs one of each.
# How many cycles is that for a CTA's 128 × 256 sums? A K block of that tile takes 512 cycles, and
# the timed K has 33 blocks. In the timeline above, is there room for that in the writer's row?
# Would there be in rung 10's?
#
# ## Rung 13
#
# The timed shape is M = 4000, N = 4616, K = 2056. Bring the functions that you need from the
# earlier notebooks, yours and the given ones, into the cell below. Get the ragged shapes right with
# the simplest epilogue first, then read the timeline. You may also choose the design by shape: the
# builder is Python.


# %% answer="gemm.capstone"
def gemm_capstone(M, N, K, sms):
    ### BEGIN SOLUTION
    log2_e = 1.4426950408889634

    @T.inline
    def load_tile(cta, A, B, m, n, feed):
        leader = cta.loaded.remote_view(0)
        how = T.meta_var(
            {"dispatch": "tma_auto", "cta_group": 2, "mbar": leader.ptr_to([feed.stage])}
        )
        for k in range(cta.blocks):
            cta.consumed.wait(feed.stage, feed.phase)
            Tx.copy_async(cta.A[feed.stage, :, :], A[span(m, 128), span(k, 64)], **how)
            Tx.copy_async(cta.B[feed.stage, :, :], B[span(n, 128), span(k, 64)], **how)
            if cta.rank == 0:
                cta.loaded.arrive(feed.stage, 2 * (128 + 128) * 64 * 2)
            feed.advance()

    @T.inline
    def issue_tile(cta, ring, slot):
        sums = T.meta_var(cta.sums[:, span(slot.stage, 256)])
        a, b = T.meta_var((cta.A[ring.stage, :, :], cta.B[ring.stage, :, :]))
        cta.drained.wait(slot.stage, slot.phase ^ 1)
        for k in range(cta.blocks):
            cta.loaded.wait(ring.stage, ring.phase)
            T.ptx["tcgen05.fence::after_thread_sync"]()
            Tx.gemm_async(sums, a, b, accum=k > 0, dispatch="tcgen05", cta_group=2)
            cta.consumed.arrive(ring.stage, cta_group=2, cta_mask=0b11)
            ring.advance()
        cta.summed.arrive(slot.stage, cta_group=2, cta_mask=0b11)

    @T.inline
    def activate(row, biases, first):
        """row = silu(row + biases[first:]), for one thread's 64 sums."""
        bias = T.alloc_local((4,), "float32")
        scale = T.local_scalar("float32")
        for quad in T.unroll(16):
            for j in T.vectorized(4):
                bias[j] = biases[first + quad * 4 + j]
            for j in T.unroll(4):
                x: T.let = row[quad * 4 + j] + bias[j]
                T.ptx.ex2.approx.ftz.f32(scale, x * -log2_e)
                T.ptx.rcp.approx.ftz.f32(scale, scale + 1.0)
                row[quad * 4 + j] = x * scale

    @T.inline
    def finish_tile(cta, bias, biases, D, m, n, slot):
        exact = T.wg_reg_tile(64, "float32")
        values = T.wg_reg_tile(64, BF16)
        for half in T.unroll(2):
            column: T.let = T.min(n * 256 + half * 128 + cta.thread, bias.shape[0] - 1)
            biases[half * 128 + cta.thread] = T.Cast("float32", bias[column])
        T.cuda.warpgroup_sync(1)
        cta.summed.wait(slot.stage, slot.phase)
        for piece in range(4):
            read_sums(cta, exact, slot.stage * 256 + piece * 64)
            activate(exact.local(), biases, piece * 64)
            Tx.wg.cast(values[:, :], exact[:, :])
            staging = T.meta_var(cta.staging[piece % 2, :, :])
            T.ptx["cp.async.bulk.wait_group.read"](1)
            T.cuda.warpgroup_sync(1)
            Tx.wg.copy(staging, values[:, :])
            T.ptx["fence.proxy.async.shared::cta"]()
            T.cuda.warpgroup_sync(1)
            if cta.thread == 0:
                Tx.copy_async(
                    D[span(m, 128), span(4 * n + piece, 64)], staging, dispatch="tma_auto"
                )
                T.ptx["cp.async.bulk.commit_group"]()
        cta.drained.arrive(slot.stage, remote=0)

    ### END SOLUTION

    @T.prim_func
    def kernel(
        A: T.Buffer((M, K), BF16),
        B: T.Buffer((N, K), BF16),
        bias: T.Buffer((N,), BF16),
        D: T.Buffer((M, N), BF16),
    ):
        T.device_entry()
        ### BEGIN SOLUTION
        me = T.cta_id([sms // 2 * 2])
        cta = Workspace(
            K, warpgroups=2, cluster=2, stages=6, accumulators=2, staging=(2, 64), dtype=BF16
        )
        biases = cta.pool.alloc((256,), "float32", align=16)
        cta.drained.init(256)
        cta.summed.init(1)
        cta.consumed.init(1)
        cta.loaded.init(1)
        cta.open()
        tiles = grouped_tiles((M + 255) // 256, (N + 255) // 256, me // 2, sms // 2)
        m = T.meta_var(2 * tiles.m_idx + cta.rank)
        slot = PipelineState(2, phase=0)
        if cta.warpgroup == 0:
            while tiles.valid():
                finish_tile(cta, bias, biases, D, m, tiles.n_idx, slot)
                slot.advance()
                tiles.next_tile()
            T.ptx["cp.async.bulk.wait_group"](0)
        elif cta.warp == 1:
            if T.cuda.elect_sync():
                feed = PipelineState(cta.stages, phase=1)
                while tiles.valid():
                    load_tile(cta, A, B, m, 2 * tiles.n_idx + cta.rank, feed)
                    tiles.next_tile()
        elif cta.warp == 0 and cta.rank == 0:
            if T.cuda.elect_sync():
                ring = PipelineState(cta.stages, phase=0)
                while tiles.valid():
                    issue_tile(cta, ring, slot)
                    slot.advance()
                    tiles.next_tile()
        cta.close()
        ### END SOLUTION

    return kernel


# %% test="gemm.capstone"
check("gemm.capstone", gemm_capstone)

# %% [markdown] why="gemm.capstone"
# This is rung 11, because its epilogue is hidden and this epilogue is long. The main loop needs no
# change for ragged shapes. Every thread needs the same 256 biases for a tile, so the writer fetches
# them once into shared memory, before it waits for the sums, and reads them back as broadcasts. The
# index is clamped at the edge: those columns are never stored, so any value will do. It is not the
# fastest possible kernel. Its last wave is nearly empty, and its edge tiles are mostly zeros.

# %% tags=["explore"]
rung_timeline("gemm.capstone")

# %% [markdown]
# The chart counts only the FLOP that the shape needs. A check's report also counts those spent on
# the overhang, so its TFLOP/s are higher.

# %% tags=["explore"]
ladder("gemm.capstone")

# %% [markdown] question="gemm.capstone_design" points=2
# **Question.** For your kernel at the timed shape, work out what share of its MMA work is spent on
# padding, and how full its last wave is. Which change would you try next, and at most how much
# could it gain?
#
# ### BEGIN RUBRIC
# - 1 point: both figures are right for the student's tile. For 256 × 256 tiles: 4096 × 4864 × 2112
#   is computed for 4000 × 4616 × 2056, so about 10% is padding; and 16 × 19 = 304 tiles on 74 pairs
#   make five waves, the last with 8 tiles.
# - 1 point: a change aimed at the larger loss, with a bound. For example, a narrower tile or a
#   split of the last tiles along K could bring five waves down towards 4.1, which is 18% at most.
# ### END RUBRIC

# %% [markdown]
# ## What changed, and what still limits it
#
# From rung 3 to here the arithmetic never changed. Every gain came from moving fewer bytes, or from
# letting one engine work while another waits. What limits this kernel is the fit of its tiles to
# the shape and to the card, which is why libraries carry many tile sizes and choose among them.
#
# The clinic, next, is practice in repairing such kernels. Module 5 then uses the same roles and
# rings for attention, where the epilogue moves into the middle of the loop.
