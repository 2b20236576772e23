# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 55}
# ---

# %% [markdown]
# # One tensor-core tile
#
# You will multiply a 128 × 64 matrix by a 64 × 128 one on Blackwell's tensor core, with a single
# thread giving the order. On the way you will use tensor memory, where the result lands, and an
# mbarrier, which says when it is there. Allow about 55 minutes.
#
# These kernels compile for `sm_100a` and run in the course's simulator, so you need no card.
#
# ## Why a new memory
#
# A 128 × 128 accumulator in float32 is 64 KiB, a quarter of an SM's registers. Up to Hopper it
# lives there, so the threads that own it must issue the MMAs and can do little else. Blackwell
# moves it to **tensor memory** (TMEM), which belongs to the tensor core:
#
# | | |
# |---|---|
# | Size | 128 **lanes** × 512 **columns** of 32 bits per SM: 256 KiB |
# | Allocation | whole columns, at run time: 32, 64, 128, 256 or 512 of them |
# | Access | only `tcgen05` instructions: no `acc[i, j]` |
# | Reach | warp `w` of a warpgroup touches lanes `32 * w` to `32 * w + 31` and no others |
#
# ![](figure:tmem_allocation)
#
# The last rule is why a whole warpgroup, four warps, reads an accumulator. Thread `t` gets lane
# `t`, which is row `t`.

# %%
import numpy as np
from tvm.backend.cuda.lang.pipeline import TCGen05Bar
from tvm.backend.cuda.tile_primitive.tma_utils import SwizzleMode, mma_shared_layout
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx
from tvm.tirx.layout import S, TCol, TileLayout, TLane, tid_in_wg

from autograder import check, simulate, todo
from autograder.views.timeline import timeline

# %% [markdown]
# ## The instructions
#
# `T.ptx[...]` gives any PTX instruction by its full name. The names are long, so we bind them once.
#
# The `tcgen05` instructions run apart from the thread that issues them, and an ordinary barrier
# does not order them. To hand their work to another thread, put a `fence_before_sync()` before the
# barrier and a `fence_after_sync()` after it.

# %%
tmem_alloc = T.ptx["tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32"]
tmem_relinquish = T.ptx["tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned"]
tmem_dealloc = T.ptx["tcgen05.dealloc.cta_group::1.sync.aligned.b32"]
wait_for_tmem_loads = T.ptx["tcgen05.wait::ld.sync.aligned"]
wait_for_tmem_stores = T.ptx["tcgen05.wait::st.sync.aligned"]
fence_before_sync = T.ptx["tcgen05.fence::before_thread_sync"]
fence_after_sync = T.ptx["tcgen05.fence::after_thread_sync"]
fence_for_engines = T.ptx["fence.proxy.async.shared::cta"]

# %% [markdown]
# One whole warp allocates. The instruction writes the address of the columns to a word of shared
# memory, where the other warps find it after a barrier. Unlike shared memory, TMEM is not handed
# back for you: the kernel must free it, once every warp has finished with it.


# %%
@T.inline
def sync_with_tmem():
    fence_before_sync()
    T.cuda.cta_sync()
    fence_after_sync()


@T.inline
def allocate_tmem(warp, address, columns):
    if warp == 0:
        tmem_alloc(address.ptr_to([0]), T.uint32(columns))
        tmem_relinquish()  # this CTA will ask for no more, so others on the SM may
    sync_with_tmem()


@T.inline
def free_tmem(warp, base, columns):
    sync_with_tmem()
    if warp == 0:
        tmem_dealloc(base, T.uint32(columns))


# %% [markdown]
# Two layouts describe the ends of a copy. In TMEM a row is a lane. In registers a row is a thread
# of the warpgroup.


# %%
def tmem_tile(base, columns):
    layout = TileLayout(S[(128, columns) : (1 @ TLane, 1 @ TCol)])
    return T.decl_buffer(
        (128, columns), "float32", scope="tmem", allocated_addr=base, layout=layout
    )


def as_tile(row, columns):
    """The 128 threads' private `row`s, seen together as one tile."""
    return row.view(128, columns, layout=TileLayout(S[(128, columns) : (1 @ tid_in_wg, 1)]))


# %% [markdown]
# ## A worked example: there and back
#
# `Tx.wg.copy_async(destination, source)` is run by all of a warpgroup. It becomes `tcgen05.st`
# towards TMEM and `tcgen05.ld` from it, and moves a power of two of columns, at most 128. It
# returns before the data has moved, so each direction has its own wait.


# %%
@T.prim_func
def there_and_back(X: T.Buffer((128, 32), "float32"), Y: T.Buffer((128, 32), "float32")):
    T.device_entry()
    T.cta_id([1])
    T.warpgroup_id([1])
    warp = T.warp_id_in_wg([4])
    lane = T.lane_id([32])
    pool = T.SMEMPool()
    address = pool.alloc((1,), "uint32")
    pool.commit()

    allocate_tmem(warp, address, 32)
    base: T.let = address[0]
    parked = tmem_tile(base, 32)
    sent = T.alloc_local((32,), "float32")
    returned = T.alloc_local((32,), "float32")

    Tx.copy(sent[:], X[warp * 32 + lane, :])
    Tx.wg.copy_async(parked[:, :], as_tile(sent, 32)[:, :])
    wait_for_tmem_stores()
    Tx.wg.copy_async(as_tile(returned, 32)[:, :], parked[:, :])
    wait_for_tmem_loads()
    Tx.copy(Y[warp * 32 + lane, :], returned[:])
    free_tmem(warp, base, 32)


# %% tags=["explore"]
x, y = np.arange(128 * 32, dtype="float32").reshape(128, 32), np.zeros((128, 32), "float32")
run = simulate(there_and_back, x, y)
print("Findings:", run.findings, "Came back unchanged:", np.array_equal(x, y))

# %% [markdown]
# ## Exercise: a TMEM round trip
#
# Softmax begins by subtracting each row's maximum: `Y = X - X.max(axis=1, keepdims=True)`. That
# takes two passes over the row, and a row of up to 512 values does not fit in a thread's 255
# registers. Read `X` once, 16 columns at a time, and park it in TMEM between the passes.
#
# `n` is a multiple of 16 from 16 to 512. There are three blanks:
#
# 1. `columns`: the smallest allocation that TMEM allows and that holds `n` columns. This line is
#    ordinary Python, outside the kernel.
# 2. In the first pass, store `chunk` to its 16 columns of `parked`.
# 3. In the second pass, load those columns into `chunk` again.


# %% answer="engines.tmem"
def subtract_row_maximum(n):
    ### BEGIN SOLUTION
    columns = max(32, 1 << (n - 1).bit_length())
    ### END SOLUTION

    @T.prim_func
    def kernel(X: T.Buffer((128, n), "float32"), Y: T.Buffer((128, n), "float32")):
        T.device_entry()
        T.cta_id([1])
        T.warpgroup_id([1])
        warp = T.warp_id_in_wg([4])
        lane = T.lane_id([32])
        pool = T.SMEMPool()
        address = pool.alloc((1,), "uint32")
        pool.commit()

        allocate_tmem(warp, address, columns)
        base: T.let = address[0]
        parked = tmem_tile(base, columns)
        values = T.alloc_local((16,), "float32")
        chunk = as_tile(values, 16)
        largest: T.float32 = T.min_value("float32")

        for j in range(n // 16):
            Tx.copy(values[:], X[warp * 32 + lane, 16 * j : 16 * j + 16])
            for i in T.unroll(16):
                largest = T.max(largest, values[i])
            ### BEGIN SOLUTION
            Tx.wg.copy_async(parked[:, 16 * j : 16 * j + 16], chunk[:, :])
            wait_for_tmem_stores()
            ### END SOLUTION

        for j in range(n // 16):
            ### BEGIN SOLUTION
            Tx.wg.copy_async(chunk[:, :], parked[:, 16 * j : 16 * j + 16])
            wait_for_tmem_loads()
            ### END SOLUTION
            for i in T.unroll(16):
                values[i] = values[i] - largest
            Tx.copy(Y[warp * 32 + lane, 16 * j : 16 * j + 16], values[:])

        free_tmem(warp, base, columns)

    return kernel


# %% test="engines.tmem"
check("engines.tmem", subtract_row_maximum)

# %% [markdown] why="engines.tmem"
# Each thread reads back only the lane that it wrote, so the passes need no barrier between them,
# only the waits: a load may overtake a store that has not been waited for. Taking all 512 columns
# would also give the right numbers, but a second CTA on the same SM would then block in its own
# allocation until this one had finished.

# %% [markdown]
# ## The MMA
#
# ![](figure:mma_operands)
#
# `tcgen05.mma` computes `D = A @ B.T`, or adds that product to `D`. It reads `A` (128 × 16) and
# `B` (n × 16) from shared memory and keeps `D` in TMEM. No operand is in a register, so **one
# thread** issues it. The tile primitive
#
# ```python
# Tx.gemm_async(D[:, :], A[:, :], B[:, :], accum=False, dispatch="tcgen05")
# ```
#
# issues one such instruction for every 16 of `k`. With `accum=False` the first overwrites `D`; with
# `accum=True` it adds to whatever is there. The tensor core expects its operands in one of a few
# arrangements, and `mma_shared_layout` gives the one with the 128-byte swizzle.
#
# To pick one thread, pick a warp and let it elect a lane:
#
# ```python
# if warp == 0:
#     if T.cuda.elect_sync():
#         ...
# ```
#
# ## Knowing when it is done
#
# The thread carries on at once, while the tensor core works. `cta_sync()` cannot tell you when the
# result is ready, because it waits for threads and the tensor core is not one. An mbarrier can, as
# it did for TMA. For the tensor core, use a `TCGen05Bar`:
#
# | Call | Who | Meaning |
# |---|---|---|
# | `bar.init(1)` | all (thread 0 acts) | a phase completes after one arrival |
# | `bar.arrive(0)` | the issuing thread | `tcgen05.commit`: arrive once *my* MMAs finish |
# | `bar.wait(0, 0)` | each reader | block until phase 0 of slot 0 has completed |
#
# The wait is a barrier between threads, so a `fence_after_sync()` follows it.
#
# One more fence is given. Threads write `As` and `Bs` with ordinary stores, but the tensor core
# reads them through the async proxy, as a TMA store does. Every writer calls `fence_for_engines()`
# before the barrier, or the tensor core may see old bytes.
#
# **Predict** before you write. The tile is 2 × 128 × 128 × 64 FLOP, and a B200's SM does about
# 8,192 per cycle. How many cycles is the tensor core busy? How does that compare with one read
# from HBM, at several hundred cycles?
#
# ## Exercise: one tile
#
# Compute `D = A @ B.T`. `n` is 32, 64 or 128 and `k` is 64, 128, 192 or 256. The operands are
# already in shared memory. Issue the MMA into `acc`, wait for it, and bring each thread's row into
# `row` through `rows`.


# %% answer="engines.mma"
def one_tile(n=128, k=64):
    a_layout = mma_shared_layout("float16", SwizzleMode.SWIZZLE_128B_ATOM, (128, k))
    b_layout = mma_shared_layout("float16", SwizzleMode.SWIZZLE_128B_ATOM, (n, k))

    @T.prim_func
    def kernel(
        A: T.Buffer((128, k), "float16"),
        B: T.Buffer((n, k), "float16"),
        D: T.Buffer((128, n), "float32"),
    ):
        T.device_entry()
        T.cta_id([1])
        T.warpgroup_id([1])
        warp = T.warp_id_in_wg([4])
        lane = T.lane_id([32])
        pool = T.SMEMPool()
        address = pool.alloc((1,), "uint32")
        multiplied = TCGen05Bar(pool, 1)
        As = pool.alloc((128, k), "float16", align=1024, layout=a_layout)
        Bs = pool.alloc((n, k), "float16", align=1024, layout=b_layout)
        pool.commit()

        multiplied.init(1)
        Tx.cta.copy(As[:, :], A[:, :])
        Tx.cta.copy(Bs[:, :], B[:, :])
        fence_for_engines()
        allocate_tmem(warp, address, n)  # ends in a barrier, which also covers the lines above
        base: T.let = address[0]
        acc = tmem_tile(base, n)
        row = T.alloc_local((n,), "float32")
        rows = as_tile(row, n)

        ### BEGIN SOLUTION
        if warp == 0:
            if T.cuda.elect_sync():
                Tx.gemm_async(acc[:, :], As[:, :], Bs[:, :], accum=False, dispatch="tcgen05")
                multiplied.arrive(0)
        multiplied.wait(0, 0)
        fence_after_sync()
        Tx.wg.copy_async(rows[:, :], acc[:, :])
        wait_for_tmem_loads()
        ### END SOLUTION

        Tx.copy(D[warp * 32 + lane, :], row[:])
        free_tmem(warp, base, n)

    return kernel


# %% test="engines.mma"
check("engines.mma", one_tile)

# %% [markdown] why="engines.mma"
# A commit tracks only the MMAs of the thread that executes it, so it sits inside the same `if` as
# `gemm_async`. The wait sits outside, because all 128 threads are about to read. Fresh TMEM holds
# whatever was there before, which is why `accum` is false; a loop over `k` tiles makes it true from
# the second tile on. PTX asks for the fence after the wait, though the simulator does not check it.

# %% tags=["explore"]
timeline("engines.mma")

# %% [markdown]
# ## What changed, and what still limits it
#
# The product takes 256 cycles of the tensor core and four instructions from one thread. Look at
# the timeline above: nearly all of the kernel's time goes to fetching 32 KiB of operands
# and writing 64 KiB of results, while the tensor core has nothing to do. The stores are the
# worst of it, because a row for each thread is the opposite of coalesced. The GEMM module keeps
# these few lines and rebuilds everything around them, so that loads, MMAs and stores overlap.

# %% [markdown] question="engines.tensor_core_tile" points=2
# **Question.** A colleague replaces the commit and the wait in `one_tile` with `T.cuda.cta_sync()`,
# and the kernel passes their test. Explain why it is still wrong. Then explain why one thread is
# enough to issue the MMA, although four warps are needed to read its result.
#
# ### BEGIN RUBRIC
# - 1 point: `cta_sync` shows only that the issuing thread has issued the MMA. The tensor core may
#   still be writing TMEM when the loads run, so the result depends on timing. Only the commit's
#   arrival says that it has finished.
# - 1 point: the operands and the accumulator are in shared and tensor memory, so no thread has
#   registers to contribute; but each warp reaches only its own 32 of the 128 lanes.
# ### END RUBRIC
