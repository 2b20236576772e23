# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 55}
# ---

# %% [markdown]
# # TMA, the copy engine
#
# To bring a tile into shared memory, threads compute an address for every 16 bytes, check it
# against the edges, and hold the data in registers on the way. Since Hopper, each SM has an engine
# that does all of this from one instruction: the **Tensor Memory Accelerator**. You will load with
# it, store with it, and let it deal with a swizzle and three ragged edges at once. Allow 55
# minutes.

# %%
import numpy as np
from tvm.backend.cuda.lang.pipeline import TMABar
from tvm.backend.cuda.tile_primitive.tma_utils import SwizzleMode, mma_shared_layout
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx
from tvm.tirx.layout import ComposeLayout, S, TileLayout

from autograder import check, simulate, todo
from autograder.views.barrier_stepper import barrier_stepper

# %% [markdown]
# ## Boxes and bytes
#
# ![](figure:tma_box)
#
# TMA copies a **box**: a rectangular piece of a tensor of up to five dimensions. The tensor's
# sizes and strides, the box's size and the swizzle are packed into a **tensor map** before the
# launch. TIRx builds the map from the slices and layouts in your copy. So a slice may start
# anywhere, but its length must be a constant: a number, a builder's argument or a `T.meta_var`, not
# an ordinary variable.
#
# ```python
# Tx.copy_async(tile[:, :], X[top : top + 32, :], dispatch="tma_auto", mbar=loaded.ptr_to([0]))
# ```
#
# **One thread** issues this, and carries on at once. The bytes land later, in no set order, and
# the engine reports them to an mbarrier. For that, a barrier has a second counter, of bytes. A
# phase completes only when the arrivals are in *and* no bytes are outstanding.
#
# | Call | Arrivals | Bytes |
# |---|---|---|
# | `loaded.arrive(slot, n)` on a `TMABar` | one arrives | `n` more are expected |
# | the engine, as data lands | | that many fewer |
#
# Engines reach shared memory by a path of their own, which PTX calls the **async proxy**. What a
# thread writes is not certain to be visible there until that thread has run a proxy fence. A
# barrier's `init` is such a write, so the fence follows it. The other direction needs no fence:
# after the wait, threads see what the engine wrote.

# %%
fence_for_engines = T.ptx["fence.proxy.async.shared::cta"]


@T.inline
def publish_barriers():
    fence_for_engines()
    T.cuda.cta_sync()


@T.prim_func
def one_box(X: T.Buffer((64, 64), "float32"), Y: T.Buffer((16, 32), "float32")):
    T.device_entry()
    T.cta_id([1])
    thread = T.thread_id([64])
    pool = T.SMEMPool()
    loaded = TMABar(pool, 1)
    tile = pool.alloc((16, 32), "float32", align=128)  # TMA needs this alignment
    pool.commit()
    loaded.init(1)
    publish_barriers()

    if thread == 0:
        loaded.arrive(0, 16 * 32 * 4)
        Tx.copy_async(tile[:, :], X[8:24, 32:64], dispatch="tma_auto", mbar=loaded.ptr_to([0]))
    loaded.wait(0, 0)
    Tx.cta.copy(Y[:, :], tile[:, :])


# %% tags=["explore"]
x, y = np.arange(64 * 64, dtype="float32").reshape(64, 64), np.zeros((16, 32), "float32")
run = simulate(one_box, x, y)
print("The box arrived:", np.array_equal(y, x[8:24, 32:64]))
barrier_stepper(run)

# %% [markdown]
# ## Exercise: two loads, one barrier
#
# Compute `C = A + B`, where `A` is float32 and `B` is float16. Each CTA takes a tile of `height`
# × 64. Load both tiles with TMA, have both in flight together, and wait for them on `loaded`, which
# expects one arrival. `height` is 8, 16, 32 or 64 and divides `m`; `n` is a multiple of 64.
#
# **Predict** what a byte count that is too large does, and one that is too small.


# %% answer="engines.tma_load"
def add_tiles(m, n, height):
    @T.prim_func
    def kernel(
        A: T.Buffer((m, n), "float32"),
        B: T.Buffer((m, n), "float16"),
        C: T.Buffer((m, n), "float32"),
    ):
        T.device_entry()
        tile_column, tile_row = T.cta_id([n // 64, m // height])
        thread = T.thread_id([128])
        top = tile_row * height
        left = tile_column * 64
        pool = T.SMEMPool()
        loaded = TMABar(pool, 1)
        As = pool.alloc((height, 64), "float32", align=128)
        Bs = pool.alloc((height, 64), "float16", align=128)
        pool.commit()
        loaded.init(1)
        publish_barriers()

        ### BEGIN SOLUTION
        if thread == 0:
            loaded.arrive(0, height * 64 * (4 + 2))
            bar = loaded.ptr_to([0])
            Tx.copy_async(
                As[:, :], A[top : top + height, left : left + 64], dispatch="tma_auto", mbar=bar
            )
            Tx.copy_async(
                Bs[:, :], B[top : top + height, left : left + 64], dispatch="tma_auto", mbar=bar
            )
        loaded.wait(0, 0)
        ### END SOLUTION

        for step in T.unroll(height // 2):
            row = 2 * step + thread // 64
            column = thread % 64
            C[top + row, left + column] = As[row, column] + T.Cast("float32", Bs[row, column])

    return kernel


# %% test="engines.tma_load"
check("engines.tma_load", add_tiles)

# %% [markdown] why="engines.tma_load"
# The barrier does not know about copies, only about bytes, so one arrival announces the sum. A
# second `arrive` would be a second arrival, and belong to the next phase. Too many bytes and the
# phase never completes; too few and it can complete while data is still landing.

# %% tags=["explore", "spoiler"]
barrier_stepper("engines.tma_load")

# %% [markdown]
# ## Stores
#
# ![](figure:tma_store)
#
# Swap the two slices, leave out `mbar`, and TMA stores. Now threads write and the engine reads, so
# there are two hazards:
#
# 1. **The engine must see the tile.** Every thread that wrote it runs `fence_for_engines()`. Then a
#    barrier tells the issuing thread that they all have.
# 2. **The tile must stay put until the engine has read it.** It may not be overwritten, and the CTA
#    may not end. Stores do not report to an mbarrier. The issuing thread closes a **group** of them
#    with `commit_stores()`, and `wait_for_store_reads(n)` blocks until at most `n` of *its* groups
#    are still reading. This is called draining.

# %%
commit_stores = T.ptx["cp.async.bulk.commit_group"]
wait_for_store_reads = T.ptx["cp.async.bulk.wait_group.read"]

# %% [markdown]
# ## Exercise: a store with its fence and drain
#
# Compute `Y = max(X, 0)`. Each CTA takes a band of 32 rows and walks along it, 64 columns at a
# time, reusing one shared tile. The given loop fills the tile. Send it to `Y` with TMA, and make it
# safe for every thread to begin the next round. `m` is a multiple of 32 and `n` of 64.


# %% answer="engines.tma_store"
def relu(m, n):
    @T.prim_func
    def kernel(X: T.Buffer((m, n), "float32"), Y: T.Buffer((m, n), "float32")):
        T.device_entry()
        band = T.cta_id([m // 32])
        thread = T.thread_id([128])
        top = band * 32
        pool = T.SMEMPool()
        tile = pool.alloc((32, 64), "float32", align=128)
        pool.commit()

        for j in range(n // 64):
            left = j * 64
            for step in T.unroll(16):
                row = 2 * step + thread // 64
                tile[row, thread % 64] = T.max(X[top + row, left + thread % 64], 0.0)

            ### BEGIN SOLUTION
            fence_for_engines()
            T.cuda.cta_sync()
            if thread == 0:
                Tx.copy_async(Y[top : top + 32, left : left + 64], tile[:, :], dispatch="tma_auto")
                commit_stores()
                wait_for_store_reads(0)
            T.cuda.cta_sync()
            ### END SOLUTION

    return kernel


# %% test="engines.tma_store"
check("engines.tma_store", relu)

# %% [markdown] why="engines.tma_store"
# The fence comes before the first barrier, because each thread can fence only its own writes. Only
# thread 0 can wait for the store, so the second barrier passes the news on. It waits for the read
# of shared memory, not for the write to HBM, which takes longer and is of no concern to the tile.
# With two tiles and `wait_for_store_reads(1)`, the threads could fill one while the other drains.

# %% [markdown]
# ## Edges and swizzles for free
#
# ![](figure:tma_edge)
#
# The tensor map knows where the tensor ends, so a box may hang over the edge in any dimension. A
# load fills the part outside with **zeros**, and a store leaves it out. The engine still writes the
# whole box to shared memory, and counts all of it.
#
# The engine also applies the 32, 64 or 128-byte swizzle on the way, if the shared buffer's layout
# asks for one. Threads that index the buffer go through the same layout, so they agree.
#
# There are limits. A box is at most 256 elements along each side. Its rows are at most as wide as
# the swizzle, if there is one. The tensor's rows must start at multiples of 16 bytes.
#
# `dispatch="tma_auto"` may merge dimensions or split a copy into several boxes to meet the limits.
# `dispatch="tma_explicit"` issues exactly the box that you wrote, which is what you want at an
# edge: `tma_auto` can refuse a box that is larger than its tensor.
#
# ## Exercise: a swizzled box with ragged edges
#
# `X` is a batch of float16 matrices. Sum each row in runs of 64 columns, of which the last may be
# short: `Y[b, r, j] = X[b, r, 64 * j : 64 * j + 64].sum()`. `batch` and `rows` are any sizes, and
# `columns` is any multiple of 8.
#
# Each CTA takes one box of 2 × 32 × 64, and each of its 64 threads sums one row of it. So
# neighbouring lanes read the same chunk of consecutive rows. Choose a layout that makes this free
# of conflicts, and load the box with a single TMA instruction. You need no `if` for the edges. The
# first blank sets `layout`.


# %% answer="engines.tma_box"
def sum_runs(batch, rows, columns):
    runs = (columns + 63) // 64
    ### BEGIN SOLUTION
    layout = mma_shared_layout("float16", SwizzleMode.SWIZZLE_128B_ATOM, (2, 32, 64))
    ### END SOLUTION

    @T.prim_func
    def kernel(
        X: T.Buffer((batch, rows, columns), "float16"), Y: T.Buffer((batch, rows, runs), "float32")
    ):
        T.device_entry()
        run, band, pair = T.cta_id([runs, (rows + 31) // 32, (batch + 1) // 2])
        thread = T.thread_id([64])
        front = pair * 2  # the box starts at X[front, top, left]
        top = band * 32
        left = run * 64
        pool = T.SMEMPool()
        loaded = TMABar(pool, 1)
        box = pool.alloc((2, 32, 64), "float16", align=1024, layout=layout)
        pool.commit()
        loaded.init(1)
        publish_barriers()

        ### BEGIN SOLUTION
        if thread == 0:
            loaded.arrive(0, 2 * 32 * 64 * 2)
            Tx.copy_async(
                box[:, :, :],
                X[front : front + 2, top : top + 32, left : left + 64],
                dispatch="tma_explicit",
                mbar=loaded.ptr_to([0]),
            )
        loaded.wait(0, 0)
        ### END SOLUTION

        matrix = thread // 32
        row = thread % 32
        chunk = T.alloc_local((8,), "float16")
        total: T.float32 = 0.0
        for j in T.unroll(8):
            Tx.copy(chunk[:], box[matrix, row, 8 * j : 8 * j + 8])
            for i in T.unroll(8):
                total = total + T.Cast("float32", chunk[i])
        if front + matrix < batch and top + row < rows:
            Y[front + matrix, top + row, run] = total

    return kernel


# %% test="engines.tma_box"
check("engines.tma_box", sum_runs)

# %% [markdown] why="engines.tma_box"
# Every CTA expects the full 8,192 bytes, even in a corner where most of them are zeros. The zeros
# add nothing to a sum, so only the threads' own store needs a guard. A row of the box is 128 bytes,
# which is the width that the 128-byte swizzle spreads over all eight bank groups.

# %% [markdown]
# ## What changed, and what still limits it
#
# One thread now moves a whole tile, with no registers, no edge tests and no swizzle arithmetic.
# But each of these CTAs issues a copy and then waits for it. They are fast only when enough CTAs
# share an SM to cover for each other. A GEMM's tiles are too large for that, so it will put TMA at
# the producer's end of a ring. First, though, the consumer: the tensor core.

# %% [markdown] question="engines.tma" points=2
# **Question.** A load reports to an mbarrier, but a store is tracked by a group that only the
# issuing thread can wait for. For each direction, say who needs to know that the copy has finished,
# and what they are about to do. Then explain why the zero fill that made `sum_runs` easy would give
# wrong answers if it took the *maximum* of each run.
#
# ### BEGIN RUBRIC
# - 1 point: after a load, every thread that will read the tile must know that the bytes have
#   landed. After a store, whoever overwrites the tile (or ends the CTA) must know that the engine
#   has read it; the issuing thread learns that and passes it on with a barrier.
# - 1 point: zero is neutral for a sum but not for a maximum. A short run of negative values would
#   give 0, so the columns past the edge must be masked.
# ### END RUBRIC
