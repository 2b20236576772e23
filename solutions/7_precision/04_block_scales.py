# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 75}
# ---

# %% [markdown]
# # Scales for the tensor core
#
# A scale that changes along K must be applied inside the sum. Blackwell's tensor core does that
# itself, at full speed, if it finds the scales in tensor memory in just the order that it wants.
# Here you will follow a scale from global memory to its cell, and then multiply one tile in MXFP8.
# You need module 3's "Descriptors by hand". Allow 75 minutes.

# %%
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import check, todo
from autograder.kit.gemm import read_sums, span
from autograder.kit.precision import BYTE, E4M3, NarrowWorkspace, descriptor, one_tile, operands
from autograder.views.scale_explorer import scale_explorer

# %% [markdown]
# ## Start from where they must end
#
# Tensor memory has 128 lanes of 32-bit cells, in four quarters of 32 lanes. Each quarter feeds its
# own part of the tensor core, which makes 32 rows of `D` and so needs the scales of *all* the rows
# of `B`. So the scales of 128 rows are folded into 32 lanes, and every quarter gets a copy. `A`'s
# scales are laid out in the same way.
#
# ![](figure:scale_tile)
#
# A cell holds four consecutive scales of one row, a byte each. Row `r` is in lane `r % 32`, and in
# the column `r // 32` places from the first. These 128 rows by 4 scales are a **scale tile**: 32
# lanes by 4 columns, or 512 bytes.
#
# The instruction that fills tensor memory copies one **line** of 16 bytes from shared memory to
# each lane, and cannot rearrange them. Nor can TMA, in pieces so small. So the scales are kept in
# this order everywhere, starting with the kernel that makes them:
#
# - Line `l` of a tile has the four scales of row `l`, then those of rows `l + 32`, `l + 64` and
#   `l + 96`. The 32 lines follow each other.
# - The tiles of rows 0 to 127 come first, in order along K. Then come those of the next 128 rows.
#
# For example, scale 2 of row 33 is in line 1, at byte 4 + 2 of it, which is byte 22 of the first
# tile. cuBLAS expects the same order. In a kernel, such a buffer has the shape
# `(rows // 128, tiles, 512)`.
#
# ## Exercise: the tiled order
#
# A matrix has `columns` scales in each row, a multiple of 4. Return the byte at which scale
# `column` of row `row` lies.


# %% answer="precision.scale_layout"
def scale_offset(row, column, columns):
    ### BEGIN SOLUTION
    tile = row // 128 * (columns // 4) + column // 4
    return 512 * tile + 16 * (row % 32) + 4 * (row % 128 // 32) + column % 4
    ### END SOLUTION


# %% test="precision.scale_layout"
check("precision.scale_layout", scale_offset)

# %% [markdown] why="precision.scale_layout"
# In module 2's terms, the row is split as (group, 4, 32) and the column as (tile, 4). The strides
# are 4 and 16 for the row's inner parts, and 512 and 1 for the column's. Whatever K a stage covers,
# the scales of 128 rows are one run of bytes.

# %% [markdown]
# Click on a block of elements, or on a byte in any memory, to see the same scale in the others. The
# outlined bytes share its line. **Predict** first where the scale of element `[70, 200]` lies.

# %% tags=["explore"]
scale_explorer()

# %% [markdown]
# ## `tcgen05.cp`
#
# ```python
# copy_tile(cta.column(first), descriptor(pointer, stride, swizzle))
# ```
#
# This copies 32 lines of 128 bits (`32x128b`) into four columns from `first` on, in all four
# quarters (`warpx4`). `cta.column` gives a column's address in tensor memory. Like an MMA, the copy
# is issued by one thread, runs in the background, and is covered by that thread's next commit.
#
# It finds its source by a shared-memory descriptor. You built `descriptor` in module 3. `stride` is
# the bytes from one group of eight rows to the next, and `swizzle` is the swizzle's width in bytes,
# or 0 for none. An operand's K block has `descriptor(pointer, 1024, 128)`. For a scale tile, the
# rows are its lines.
#
# ## Exercise: scales into tensor memory
#
# The kernel below has TMA load some scale tiles, calls `copy_scales`, and writes out what tensor
# memory then holds. Copy each of the `tiles` tiles of `scales[tile, byte]` into four columns of its
# own, from column 0 on. `scales.ptr_to([tile, 0])` points to one.


# %% answer="precision.scale_copy"
copy_tile = T.ptx["tcgen05.cp.cta_group::1.32x128b.warpx4"]


def scale_descriptor(pointer):
    ### BEGIN SOLUTION
    return descriptor(pointer, 8 * 16, 0)
    ### END SOLUTION


@T.inline
def copy_scales(cta, scales, tiles):
    ### BEGIN SOLUTION
    for tile in T.unroll(tiles):
        copy_tile(cta.column(4 * tile), scale_descriptor(scales.ptr_to([tile, 0])))
    ### END SOLUTION


def show_cells(tiles):
    @T.prim_func
    def kernel(SF: T.Buffer((tiles, 512), BYTE), Cells: T.Buffer((128, 4 * tiles), "int32")):
        T.device_entry()
        T.cta_id([1])
        cta = NarrowWorkspace(1, BYTE)
        scales = cta.pool.alloc((tiles, 512), BYTE, align=128)
        cta.loaded.init(1)
        cta.consumed.init(1)
        cta.open()
        if cta.thread == 0:
            cta.loaded.arrive(0, tiles * 512)
            Tx.copy_async(scales[:, :], SF[:, :], **cta.by_tma(0))
            cta.loaded.wait(0, 0)
            T.ptx["tcgen05.fence::after_thread_sync"]()
            copy_scales(cta, scales, tiles)
            cta.consumed.arrive(0)
        cta.consumed.wait(0, 0)
        cells = T.wg_reg_tile(4, "float32")
        mine = cells.local()
        for tile in range(tiles):
            read_sums(cta, cells, 4 * tile)
            for i in T.unroll(4):
                Cells[cta.thread, 4 * tile + i] = T.reinterpret("int32", mine[i])
        cta.close()

    return kernel


# %% test="precision.scale_copy"
check("precision.scale_copy", show_cells)

# %% [markdown] why="precision.scale_copy"
# Eight lines of 16 bytes are 128 bytes, and they fill the 32 banks once, so there is nothing for a
# swizzle to mend. The copy moves no byte within its line: the order was settled in global memory.

# %% [markdown]
# ## A block-scaled MMA
#
# ```python
# mma(d_address, a_descriptor, b_descriptor, instruction, a_scales, b_scales, accumulate)
# ```
#
# In MXFP8 an MMA covers 32 of K, which is what one scale covers, so it needs one for each row
# (`scale_vec::1X`). `a_scales` and `b_scales` are the addresses of the tiles' first columns, and
# the instruction descriptor says which byte of each cell to use. One tile thus serves the four MMAs
# of a stage. With 256 rows, `B` has two tiles, which must lie side by side.
#
# ![](figure:scaled_mma)
#
# The instruction descriptor differs from the plain MMA's. The sums are always fp32.
#
# | Field | Lowest bit | Value |
# |---|---|---|
# | byte of `B`'s scales | 4 | 0 to 3 |
# | types of `A` and `B` | 7 and 10 | 0 for e4m3 |
# | N | 17 | `n // 8` |
# | type of the scales | 23 | 1 for e8m0 |
# | M | 27 | `m // 128` |
# | byte of `A`'s scales | 29 | 0 to 3 |
#
# An MMA runs after any copy that its thread issued earlier, so it needs no wait for its scales. The
# ISA does not promise the reverse: copy into the same columns again only once the MMAs that read
# them are known to have finished.
#
# ## Exercise: one tile in MXFP8
#
# `D` is 128 × `n`, where `n` is 128 or 256, and K is a multiple of 128. `one_tile` is the plain
# loop: it loads K block `k` and its scales, calls `multiply_block`, and waits for the MMAs. There
# are two blanks.
#
# 1. `mxfp8_instruction` returns the instruction descriptor, for 128 rows. `byte` may be a kernel's
#    value, and `<<` and `|` work on those too.
# 2. `multiply_block` copies the stage's scales to `A_SCALES` and `B_SCALES`, and issues four MMAs
#    into column 0. `cta.SFA` and `cta.SFB` are indexed `[stage, group, tile, byte]`. Here there is
#    one tile for each group of 128 rows, and `B` has `cta.n // 128` groups.
#    `*operands(cta, stage, step)` gives the two descriptors for a step. Pass the instruction as
#    `T.cast(..., "uint32")`.


# %% answer="precision.mxfp8"
mma = T.ptx["tcgen05.mma.cta_group::1.kind::mxf8f6f4.block_scale.scale_vec::1X"]
A_SCALES, B_SCALES = 256, 260  # columns, beyond the sums


def mxfp8_instruction(n, byte):
    ### BEGIN SOLUTION
    return byte << 4 | n // 8 << 17 | 1 << 23 | 1 << 27 | byte << 29
    ### END SOLUTION


@T.inline
def multiply_block(cta, k, stage):
    ### BEGIN SOLUTION
    copy_tile(cta.column(A_SCALES), scale_descriptor(cta.SFA.ptr_to([stage, 0, 0, 0])))
    for group in T.unroll(cta.n // 128):
        source: T.let = scale_descriptor(cta.SFB.ptr_to([stage, group, 0, 0]))
        copy_tile(cta.column(B_SCALES + 4 * group), source)
    for step in T.unroll(4):
        instruction: T.let = T.cast(mxfp8_instruction(cta.n, step), "uint32")
        scales = T.meta_var((cta.column(A_SCALES), cta.column(B_SCALES)))
        mma(cta.column(0), *operands(cta, stage, step), instruction, *scales, k + step > 0)
    ### END SOLUTION


def mxfp8_tile(n, K):
    @T.prim_func
    def kernel(
        A: T.Buffer((128, K), E4M3),
        B: T.Buffer((n, K), E4M3),
        SFA: T.Buffer((1, K // 128, 512), BYTE),
        SFB: T.Buffer((n // 128, K // 128, 512), BYTE),
        D: T.Buffer((128, n), "float32"),
    ):
        T.device_entry()
        T.cta_id([1])
        cta = NarrowWorkspace(K // 128, E4M3, n=n, scale_tiles=1)
        one_tile(cta, (A, B, SFA, SFB), multiply_block)
        exact = T.wg_reg_tile(32, "float32")
        for piece in range(n // 32):
            read_sums(cta, exact, 32 * piece)
            Tx.wg.copy(D[:, span(piece, 32)], exact[:, :])
        cta.close()

    return kernel


# %% test="precision.mxfp8"
check("precision.mxfp8", mxfp8_tile)

# %% [markdown] why="precision.mxfp8"
# The scales' addresses are the same for all four MMAs, and only the two byte fields move. The
# epilogue has nothing left to do. `Tx.copy_async` and `Tx.gemm_async` can write these instructions
# too, from buffers with TVM's `sf_smem_layout` and `sf_tmem_layout`, which are the two layouts
# here.

# %% [markdown] question="precision.testing_scales" points=2
# **Question.** A colleague passes row-major scales to this kernel, for K = 128. Row 1 of `A` then
# gets the scales of which row? Their test quantises uniform random numbers between −3 and 3, and
# passes. Why, and what data would expose the slip?
#
# ### BEGIN RUBRIC
# - 1 point: row 1 is read from bytes 16 to 19, which in row-major order are the scales of row 4.
# - 1 point: all blocks of such data have about the same maximum, so after rounding to a power of
#   two all scales are equal, and it does not matter which is used. Give the blocks very different
#   sizes, and compare tightly with the product of the dequantised operands, not of the original
#   ones.
# ### END RUBRIC

# %% [markdown]
# ## What changed, and what still limits it
#
# The tensor core now scales every block as it sums, for 3% more bytes and three small copies in
# each stage. Nothing checks the scales' order for you: any order gives plausible numbers. This
# kernel waits for every load, and its values are still 8 bits wide. The next lesson mends both.
