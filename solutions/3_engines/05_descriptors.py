# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 60}
# ---

# %% [markdown]
# # Descriptors by hand
#
# `Tx.gemm_async` turned your buffers into three numbers for each instruction, and
# `Tx.wg.copy_async` chose how to read the result. Here you will make those numbers yourself, and
# read tensor memory in another shape. The next module does not need this, but other people's
# kernels are written this way, and so is any form that the compiler lacks. Allow an hour.

# %%
from tvm.backend.cuda.lang.pipeline import TCGen05Bar
from tvm.backend.cuda.tile_primitive.tma_utils import SwizzleMode, mma_shared_layout
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import check, todo

# %% [markdown]
# ## Three numbers
#
# ```python
# mma(d_address, a_descriptor, b_descriptor, instruction_descriptor, 0, 0, 0, 0, accumulate)
# ```
#
# One `tcgen05.mma` covers 16 of `k`. Its name says only that the operands are 16-bit floats. All
# else is data. Two **shared-memory descriptors** say where `A` and `B` lie, and the **instruction
# descriptor** gives the shapes and types. The four zeros are a mask of rows to leave unwritten.
# `accumulate` is a condition, such as `step > 0`: the numbers 0 and 1 will not do.
#
# ![](figure:descriptors)
#
# ## Exercise: the instruction descriptor
#
# | Field | Lowest bit | Value |
# |---|---|---|
# | type of `D` | 4 | 1, for float32 |
# | types of `A` and `B` | 7 and 10 | 0 for float16, 1 for bfloat16 |
# | transposes | 15 and 16 | 0: `k` runs along a row of both operands |
# | N | 17 | `n // 8` |
# | M | 24 | `m // 16` |
#
# Return the descriptor as a Python integer. `dtype` is `"float16"` or `"bfloat16"`, for both
# operands. (bfloat16 also has 16 bits, but gives eight to the exponent, as float32 does, where
# float16 gives five.) `value << bit` puts a value in its field, and `|` joins fields.


# %% answer="engines.instruction_descriptor"
def instruction_descriptor(m, n, dtype):
    ### BEGIN SOLUTION
    operand = {"float16": 0, "bfloat16": 1}[dtype]
    return 1 << 4 | operand << 7 | operand << 10 | (n // 8) << 17 | (m // 16) << 24
    ### END SOLUTION


# %% test="engines.instruction_descriptor"
check("engines.instruction_descriptor", instruction_descriptor)

# %% [markdown] why="engines.instruction_descriptor"
# The sizes are stored without the low bits that must be zero anyway. Because this is a register and
# not part of the instruction's name, one compiled loop can run tiles of any width.

# %% [markdown]
# ## The kernel round it
#
# This is the one-tile kernel again, with the multiplication and the read-out left to two functions.
# A row of each operand is `row_bytes` long and has the swizzle of that width, so `k` is half of it.

# %%
mma = T.ptx["tcgen05.mma.cta_group::1.kind::f16"]
wait_for_tmem_loads = T.ptx["tcgen05.wait::ld.sync.aligned"]
NO_MASK = [T.uint32(0)] * 4


@T.inline
def sync_with_tmem():
    T.ptx["tcgen05.fence::before_thread_sync"]()
    T.cuda.cta_sync()
    T.ptx["tcgen05.fence::after_thread_sync"]()


def tile_kernel(n, row_bytes, dtype, multiply, read_out):
    k, columns = row_bytes // 2, max(32, 1 << (n - 1).bit_length())
    mode = getattr(SwizzleMode, f"SWIZZLE_{row_bytes}B_ATOM")
    a_layout, b_layout = (mma_shared_layout(dtype, mode, (rows, k)) for rows in (128, n))

    @T.prim_func
    def kernel(
        A: T.Buffer((128, k), dtype), B: T.Buffer((n, k), dtype), D: T.Buffer((128, n), "float32")
    ):
        T.device_entry()
        T.cta_id([1])
        T.warpgroup_id([1])
        warp = T.warp_id_in_wg([4])
        lane = T.lane_id([32])
        pool = T.SMEMPool()
        address = pool.alloc((1,), "uint32")
        multiplied = TCGen05Bar(pool, 1)
        As = pool.alloc((128, k), dtype, align=1024, layout=a_layout)
        Bs = pool.alloc((n, k), dtype, align=1024, layout=b_layout)
        pool.commit()

        multiplied.init(1)
        Tx.cta.copy(As[:, :], A[:, :])
        Tx.cta.copy(Bs[:, :], B[:, :])
        T.ptx["fence.proxy.async.shared::cta"]()
        if warp == 0:
            T.ptx["tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32"](
                address.ptr_to([0]), T.uint32(columns)
            )
            T.ptx["tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned"]()
        sync_with_tmem()
        base: T.let = address[0]

        if warp == 0:
            if T.cuda.elect_sync():
                # A pointer as a byte's number in shared memory
                a_start: T.let = T.cuda.cvta_generic_to_shared(As.ptr_to([0, 0]))
                b_start: T.let = T.cuda.cvta_generic_to_shared(Bs.ptr_to([0, 0]))
                multiply(base, a_start, b_start, n, row_bytes, dtype)
                multiplied.arrive(0)
        multiplied.wait(0, 0)
        T.ptx["tcgen05.fence::after_thread_sync"]()
        read_out(D, base, warp, lane, n)
        sync_with_tmem()
        if warp == 0:
            T.ptx["tcgen05.dealloc.cta_group::1.sync.aligned.b32"](base, T.uint32(columns))

    return kernel


# %% [markdown]
# An address in tensor memory has the lane in its upper 16 bits and the column in its lower 16. This
# read-out is what `Tx.wg.copy_async` writes. Its shape, `32x32b`, is 32 lanes by 32 bits, a lane to
# each thread. `.x4` repeats that over four columns, into four registers.


# %%
def tmem_address(base, lane, column):
    return base + T.cast(lane * 65536 + column, "uint32")


@T.inline
def read_by_rows(D, base, warp, lane, n):
    r = T.alloc_local((4,), "float32")
    for left in range(0, n, 4):
        where: T.let = tmem_address(base, 32 * warp, left)
        T.ptx["tcgen05.ld.sync.aligned.32x32b.x4.b32"](r[0], r[1], r[2], r[3], where)
        wait_for_tmem_loads()
        for i in T.vectorized(4):
            D[32 * warp + lane, left + i] = r[i]


# %% [markdown]
# ## The shared-memory descriptor
#
# The tensor core knows nothing of buffers. It walks shared memory from a start, eight rows at a
# time, and applies the swizzle's XOR to each address that it has computed.
#
# ![](figure:operand_walk)
#
# | Field | Lowest bit | Value |
# |---|---|---|
# | start | 0 | the lowest 14 bits of the address divided by 16 |
# | leading offset | 16 | not read for these tiles: leave it 0 |
# | stride | 32 | from one atom of eight rows to the next, in units of 16 bytes |
# | fixed | 46 | 1 |
# | swizzle | 61 | 2 for 128 bytes, 4 for 64, 6 for 32 |
#
# Since the XOR comes last, the next 16 of `k` simply start 32 bytes further on.
#
# ## Exercise: an MMA from descriptors
#
# `row_bytes` is 32, 64 or 128, and `n` a multiple of 16 up to 256. There are two blanks.
#
# 1. `descriptor` returns the 64 bits for an operand that starts at the shared address `start`. That
#    is a run-time value, so `wide` has it as 64 bits, and constants that meet it are written
#    `T.uint64(...)`. TVM cannot take a Python number with bit 63 set, so shift the swizzle's code
#    after you have wrapped it. `row_bytes` is a plain number.
# 2. `multiply` issues one `mma` for each 16 of `k`, with 128 rows, into `base`. The first must
#    overwrite `D` and the others add to it. Pass the mask as `*NO_MASK`, and your instruction
#    descriptor as `T.uint32(...)`.
#
# **Predict** which rows of `D` come out right if the stride is wrong.


# %% answer="engines.descriptors"
def descriptor(start, row_bytes):
    wide = T.cast(start, "uint64")
    ### BEGIN SOLUTION
    stride, swizzle = 8 * row_bytes // 16, {128: 2, 64: 4, 32: 6}[row_bytes]
    fixed = T.uint64(stride << 32 | 1 << 46) | T.uint64(swizzle) << T.uint64(61)
    return wide >> T.uint64(4) & T.uint64(0x3FFF) | fixed
    ### END SOLUTION


@T.inline
def multiply(base, a_start, b_start, n, row_bytes, dtype):
    ### BEGIN SOLUTION
    for step in T.unroll(row_bytes // 32):
        a: T.let = descriptor(a_start + 32 * step, row_bytes)
        b: T.let = descriptor(b_start + 32 * step, row_bytes)
        mma(base, a, b, T.uint32(instruction_descriptor(128, n, dtype)), *NO_MASK, step > 0)
    ### END SOLUTION


def described_tile(n, row_bytes, dtype):
    return tile_kernel(n, row_bytes, dtype, multiply, read_by_rows)


# %% test="engines.descriptors"
check("engines.descriptors", described_tile)

# %% [markdown] why="engines.descriptors"
# Only the start changes from one instruction to the next, so a fast kernel builds each descriptor
# once and adds 2 to it for every step. With a wrong stride, the first atom of each operand is still
# read rightly: the top left 8 × 8 of `D` is right, and all else is not.

# %% [markdown]
# ## Other ways to read tensor memory
#
# A row to each thread suits a softmax, and it is the worst way to store: a warp touches 32 rows of
# `D` at once, and fills half a sector in each. The other shapes read 16 lanes at a time, and spread
# each row over several threads.
#
# ![](figure:tmem_shapes)
#
# `16x256b` is the accumulator fragment of `mma.sync`, so code that was written for earlier cards
# can use it unchanged. One such load takes 16 lanes by 8 columns, into four registers. Thread `l`
# gets columns `2 * (l % 4)` and the next: from row `l // 4` in the first two registers, and from
# eight rows further down in the other two.
#
# ## Exercise: read out in fragments
#
# Write the sums to `D` with `load_fragment(r[0], r[1], r[2], r[3], address)`. All the threads of a
# warp give the same address: that of the first lane and column to read. A warp still reaches only
# its own 32 lanes, so it takes them in two halves. After `wait_for_tmem_loads()`, store each
# pair of columns with one 8-byte store.
#
# **Predict** how many sectors a warp's store touches now, and how full they are.

# %% answer="engines.tmem_shapes"
load_fragment = T.ptx["tcgen05.ld.sync.aligned.16x256b.x1.b32"]


@T.inline
def read_by_fragments(D, base, warp, lane, n):
    r = T.alloc_local((4,), "float32")
    ### BEGIN SOLUTION
    for half in T.unroll(2):
        top: T.let = 32 * warp + 16 * half
        for block in range(n // 8):
            load_fragment(r[0], r[1], r[2], r[3], tmem_address(base, top, 8 * block))
            wait_for_tmem_loads()
            for lower in T.unroll(2):
                for i in T.vectorized(2):
                    D[top + 8 * lower + lane // 4, 8 * block + lane % 4 * 2 + i] = r[2 * lower + i]
    ### END SOLUTION


def fragment_tile(n, row_bytes, dtype):
    return tile_kernel(n, row_bytes, dtype, multiply, read_by_fragments)


# %% test="engines.tmem_shapes"
check("engines.tmem_shapes", fragment_tile)

# %% [markdown] why="engines.tmem_shapes"
# Four threads now hold 32 consecutive bytes of a row, so a store fills eight whole sectors. A real
# epilogue would use `.x4` or more, to wait once for many columns.

# %% [markdown] question="engines.descriptor_slips" points=2
# **Question.** A colleague's kernel stores its operands with the 128-byte swizzle, and their
# descriptor names the 64-byte one. Another's says float16 where the data is bfloat16. What does the
# card report in each case? What test would catch both, and why would operands of all ones miss the
# first?
#
# ### BEGIN RUBRIC
# - 1 point: nothing. Both descriptors are valid, so the tensor core reads the wrong bytes, or reads
#   the right ones as another type, and gives wrong numbers with no error.
# - 1 point: comparing with a reference on random data. With equal elements it does not matter which
#   of them is read, so any mistake in a layout is invisible.
# ### END RUBRIC

# %% [markdown]
# ## What changed, and what still limits it
#
# You can now read any `tcgen05` kernel down to its bits. The kernel is no faster for it: the tile
# primitives make these same numbers from your layouts, and cannot disagree with them. So the next
# module goes back to the primitives, and spends its effort on keeping the tensor core fed.
