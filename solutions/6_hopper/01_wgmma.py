# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 70}
# ---

# %% [markdown]
# # Hopper's tensor core
#
# This module builds the course's two big kernels again, for the H100 and H200: cards that you can
# rent by the hour. Here you will issue Hopper's MMA, `wgmma`, with descriptors that you encode
# yourself, and then feed it from a TMA pipeline. Allow about 70 minutes. You need the swizzle of
# module 2, and the mbarriers and TMA of module 3.
#
# The kernels compile for `sm_90a`. Without a card they run in the simulator and are timed by the
# model of an H100. With one, each check also measures them.
#
# ## Four warps, one instruction
#
# | | Hopper: `wgmma` | Blackwell: `tcgen05.mma` |
# |---|---|---|
# | Issued by | all 128 threads of a warpgroup | one thread |
# | Shape | 64 x n x 16, n up to 256 | 128 x n x 16, or 256 rows over two CTAs |
# | Accumulator | those threads' registers | tensor memory |
# | Done when | the same warps' `wait_group` returns | a commit arrives on an mbarrier |
#
# ![](figure:wgmma_operands)
#
# An SM has four tensor cores, one beside each warp scheduler. Each warp of the warpgroup drives its
# own, on 16 of the 64 rows, and all four share each read of `B` from shared memory.
#
# The instruction is asynchronous, although its result lands in registers. That takes a protocol:
#
# ```python
# wgmma_fence()   # my earlier reads and writes of these registers are over
# wgmma(...)      # as many as you like; those on one accumulator run in order
# wgmma_commit()  # close them into a group
# wgmma_wait(n)   # block until at most n groups are unfinished
# ```
#
# From the first `wgmma` until the wait that covers it, the accumulator belongs to the tensor core,
# and so does the shared memory that it reads.

# %%
from tvm.backend.cuda.lang.pipeline import TMABar
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import check, todo
from autograder.kit.hopper.instructions import (
    advanced,
    fence_for_engines,
    swizzled,
    wgmma,
    wgmma_commit,
    wgmma_fence,
    wgmma_wait,
)
from autograder.views.timeline import timeline

# %% [markdown]
# TIRx has no tile primitive for `wgmma`, so the kit wraps the PTX instruction, which names every
# register. `wgmma(acc, a, b, accumulate, dtype)` computes `A @ B.T` for 16 of `k`, and adds it to
# `acc` if `accumulate` is true or overwrites `acc` if not. `dtype` is that of the operands, such as
# `"float16"`. `n` comes from the size of `acc`. Run `wgmma??` in a cell to read it.
#
# ## Descriptors
#
# `a` and `b` are 64-bit **descriptors**, which tell the tensor core how to walk shared memory.
# `swizzled(pool, (rows, k), dtype)` stores a tile as **panels** of 64 columns, one after another.
# In a panel a row is 128 bytes, and eight rows form an **atom** of 1,024 bytes, within which the
# swizzle permutes 16-byte pieces.
#
# ![](figure:panels)
#
# | Bits | Field | For these tiles |
# |---|---|---|
# | 0-13 | where the operand starts | its shared-memory address, in units of 16 bytes |
# | 16-29 | leading offset | not read: 16 of `k` never leave a panel |
# | 32-45 | stride offset | from one atom to the next eight rows, in units of 16 bytes |
# | 62-63 | swizzle | 1 for 128 bytes (2 for 64, 3 for 32, 0 for none) |
#
# The tensor core computes a plain address first and swizzles it afterwards. So the next 16 of `k`
# within a panel are simply 32 bytes further on, and `advanced(descriptor, 32)` adds 2 to the first
# field. After four steps the panel ends, and the next begins `rows * 128` bytes after its start.
#
# ## The fragment
#
# Each thread holds `n / 2` of the 64 x n results. Warp `w` has rows `16 * w` onwards. Within a warp
# the pattern is that of `mma.sync`, repeated every 8 columns: four registers cover two neighbouring
# columns in each of two rows, 8 apart.


# %%
def fragment_position(warp, lane, i):
    """The row and column that register `i` of an accumulator holds."""
    return 16 * warp + lane // 4 + i // 2 % 2 * 8, i // 4 * 8 + lane % 4 * 2 + i % 2


@T.inline
def store_fragment(D, top, left, acc, warp, lane):
    for pair in T.unroll(acc.shape[0] // 2):
        row: T.let = top + fragment_position(warp, lane, 2 * pair)[0]
        column: T.let = left + fragment_position(warp, lane, 2 * pair)[1]
        for i in T.vectorized(2):
            D[row, column + i] = T.cast(acc[2 * pair + i], D.dtype)


# %% tags=["explore"]
for lane in (0, 1, 4, 31):
    print(f"warp 0, lane {lane:2}:", [fragment_position(0, lane, i) for i in range(8)])

# %% [markdown]
# **Predict** before you write. An SM does 4,096 FLOP per cycle and reads 128 bytes of shared
# memory per cycle. For one 64 x n x 16 instruction, compare the cycles of arithmetic with the
# cycles of reading both operands, at n = 32 and at n = 256. Which sizes can reach the peak?
#
# ## Exercise: one tile
#
# Compute `D = A @ B.T`, where `A` is 64 x k and `B` is n x k. `n` is a multiple of 32 up to 256,
# and `k` is 64, 128, 192 or 256. There are three blanks:
#
# 1. `descriptor`: fill in the fields, and return the result. `T.uint64(x)` makes a constant, and
#    `<<`, `>>` and `|` work as in Python.
# 2. `multiply_panel`: one group of four instructions, which covers a panel. It follows the protocol
#    above, but does not wait. When `first` is true, the first of the four must overwrite `acc`, and
#    the other three still add. `first` may be a run-time value; `and`, `or` and `not` work on it.
# 3. In the kernel, multiply each panel, and make `acc` safe to read. `As.ptr_to([0, c])` points at
#    column `c` of the first row.


# %% answer="hopper.wgmma"
def descriptor(pointer):
    address = T.cast(T.cuda.cvta_generic_to_shared(pointer), "uint64")
    ### BEGIN SOLUTION
    start = (address >> T.uint64(4)) & T.uint64(0x3FFF)
    stride, swizzle = 1024 // 16, 1
    return start | T.uint64(stride << 32 | swizzle << 62)
    ### END SOLUTION


@T.inline
def multiply_panel(acc, a_pointer, b_pointer, first):
    a: T.let = descriptor(a_pointer)
    b: T.let = descriptor(b_pointer)
    ### BEGIN SOLUTION
    wgmma_fence()
    for step in T.unroll(4):
        wgmma(acc, advanced(a, 32 * step), advanced(b, 32 * step), step > 0 or not first, "float16")
    wgmma_commit()
    ### END SOLUTION


def one_tile(n=128, k=64):
    @T.prim_func
    def kernel(
        A: T.Buffer((64, k), "float16"),
        B: T.Buffer((n, k), "float16"),
        D: T.Buffer((64, n), "float32"),
    ):
        T.device_entry()
        T.cta_id([1])
        T.warpgroup_id([1])
        warp = T.warp_id_in_wg([4])
        lane = T.lane_id([32])
        pool = T.SMEMPool()
        As = swizzled(pool, (64, k), "float16")
        Bs = swizzled(pool, (n, k), "float16")
        pool.commit()
        acc = T.alloc_local((n // 2,), "float32")

        Tx.cta.copy(As[:, :], A[:, :])
        Tx.cta.copy(Bs[:, :], B[:, :])
        fence_for_engines()  # threads wrote these, and the tensor core reads by another path
        T.cuda.cta_sync()

        ### BEGIN SOLUTION
        for panel in T.unroll(k // 64):
            multiply_panel(acc, As.ptr_to([0, 64 * panel]), Bs.ptr_to([0, 64 * panel]), panel == 0)
        wgmma_wait(0)
        ### END SOLUTION

        store_fragment(D, 0, 0, acc, warp, lane)

    return kernel


# %% test="hopper.wgmma"
check("hopper.wgmma", one_tile)

# %% [markdown] why="hopper.wgmma"
# Only the start differs between tiles, so a descriptor is one constant and one shifted address. The
# mask matters in a cluster, where the upper bits of a shared address name the CTA. Nothing zeroes
# `acc`: the first instruction overwrites it, which saves n / 2 writes per thread. `multiply_panel`
# commits but does not wait, so that its caller decides how much stays in flight.

# %% [markdown]
# An instruction takes `n / 2` cycles of arithmetic and `16 + n / 4` of reading. Below n = 64 the
# reading is the limit, and TMA's writes share that bandwidth, so fast kernels use n = 128 or more.
#
# ## Exercise: a TMA pipeline
#
# Now a whole GEMM. A CTA of two warpgroups computes a 128 x 256 tile, 64 rows each, in 128
# registers per thread. Blocks of 64 along `K` pass through a ring of four stages: block `k` uses
# stage `k % STAGES`, and completes phase `k // STAGES` of that stage's barrier. `load(k)` is given,
# and the first three blocks are already on their way.
#
# Write the loop. For each block: wait for it, start your `multiply_panel`, and load one more block
# into a free stage. Two things decide whether it is right and fast.
#
# - The tensor core should always have a group queued. Which wait leaves this block's group running,
#   and what does it tell you about the block before?
# - A wait speaks only for the warp that runs it. A stage is free when *all eight* have finished it.
#
# `M` is a multiple of 128, `N` of 256 and `K` of 64.

# %% answer="hopper.pipeline"
STAGES = 4


def pipelined(M, N, K):
    blocks = K // 64

    @T.prim_func
    def kernel(
        A: T.Buffer((M, K), "float16"),
        B: T.Buffer((N, K), "float16"),
        D: T.Buffer((M, N), "float16"),
    ):
        T.device_entry()
        m, n = T.cta_id([M // 128, N // 256])
        warpgroup = T.warpgroup_id([2])
        warp = T.warp_id_in_wg([4])
        lane = T.lane_id([32])
        pool = T.SMEMPool()
        As = swizzled(pool, (STAGES, 128, 64), "float16")
        Bs = swizzled(pool, (STAGES, 256, 64), "float16")
        loaded = TMABar(pool, STAGES)
        pool.commit()
        acc = T.alloc_local((128,), "float32")
        loaded.init(1)
        fence_for_engines()
        T.cuda.cta_sync()

        @T.inline
        def load(k):
            """Every thread may call this, with any `k`. One acts, if there is such a block."""
            if k < blocks and warpgroup == 0 and warp == 0:
                if T.cuda.elect_sync():
                    slot: T.let = k % STAGES
                    along = T.meta_var(slice(64 * k, 64 * k + 64))
                    tma = T.meta_var({"dispatch": "tma_auto", "mbar": loaded.ptr_to([slot])})
                    loaded.arrive(slot, (128 + 256) * 64 * 2)
                    Tx.copy_async(As[slot, :, :], A[128 * m : 128 * m + 128, along], **tma)
                    Tx.copy_async(Bs[slot, :, :], B[256 * n : 256 * n + 256, along], **tma)

        for k in range(STAGES - 1):
            load(k)
        for k in T.serial(blocks, unroll=False):
            stage: T.let = k % STAGES
            a_pointer = T.meta_var(As.ptr_to([stage, 64 * warpgroup, 0]))
            b_pointer = T.meta_var(Bs.ptr_to([stage, 0, 0]))
            ### BEGIN SOLUTION
            loaded.wait(stage, k // STAGES % 2)
            multiply_panel(acc, a_pointer, b_pointer, k == 0)
            wgmma_wait(1)
            T.cuda.cta_sync()
            load(k + STAGES - 1)
            ### END SOLUTION
        wgmma_wait(0)
        store_fragment(D, 128 * m + 64 * warpgroup, 256 * n, acc, warp, lane)

    return kernel


# %% test="hopper.pipeline"
check("hopper.pipeline", pipelined)

# %% [markdown] why="hopper.pipeline"
# `wgmma_wait(1)` returns when block `k - 1` is finished, while block `k` runs on. After the barrier
# that holds for all eight warps, so the stage of `k - 1` is free, and it is the stage that
# `k + STAGES - 1` uses. One stage is being multiplied and three are loading at any time, which is
# why the loop starts with three loads and not four.

# %% tags=["explore"]
timeline("hopper.pipeline")

# %% [markdown]
# ## What changed, and what still limits it
#
# In the timeline the tensor core is busy from the first block to the last. It stops between tiles.
# Each CTA begins with an empty ring, and ends by storing 4 bytes per thread at a time, half a
# sector per row. One CTA fills the SM's shared memory, so nothing else runs meanwhile. The next
# lesson closes those gaps.
#
# ## What Blackwell changes
#
# A 128 x 256 accumulator takes half of an SM's registers, so Hopper's tiles cannot grow. A tensor
# core twice as fast needs larger tiles, to do more work for each byte that it reads. Blackwell
# therefore gives accumulators a memory of their own. With no registers involved, the warpgroup, the
# fence and the groups have no purpose, and one thread and an mbarrier replace them. Descriptors and
# swizzles carry over almost unchanged.

# %% [markdown] question="hopper.wgmma_waits" points=2
# **Question.** In `pipelined`, a colleague refills a stage as soon as the loading thread's own
# `wgmma_wait` says that its block is finished. Describe an order of events that gives a wrong
# result. Then say which stage may be refilled once every warp has passed a `wgmma_wait(0)`, and
# what that wait costs.
#
# ### BEGIN RUBRIC
# - 1 point: the wait covers only the loading warp's own groups. Another warp, such as one of the
#   second warpgroup, may still be reading block `k - 1` when TMA overwrites its stage.
# - 1 point: after `wgmma_wait(0)` and the barrier, block `k`'s own stage is free. But nothing is
#   queued, so the tensor core idles through the barrier, the next wait and the next issue.
# ### END RUBRIC
