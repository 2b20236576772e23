# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 45}
# ---

# %% [markdown]
# # Strides, tiles and named axes
#
# So far you have placed data with index arithmetic, such as `cta * 256 + thread`. Tensor cores
# and copy engines each want their data in an arrangement of their own, and the arithmetic soon
# hides the idea. TIRx lets you state the arrangement once, as a **layout**, and derives the
# indices from it.
#
# You will write four layouts of a few lines each: two that place a tensor in memory, and two that
# spread it over threads. Allow 45 minutes. A layout is checked by where it puts every element, so
# any spelling of the right mapping passes.

# %%
from tvm.script import tirx as T
from tvm.tirx.layout import R, S, TileLayout, laneid, warpid

from autograder import check, simulate, todo
from autograder.views.layout_explorer import layout_explorer

# %% [markdown]
# ## Shapes and strides
#
# A layout is a function from an element's index to its place. The simplest kind multiplies each
# index by a **stride** and adds up. It is written `S[extents : strides]`.
#
# ![](figure:strides)
#
# This 4 × 8 matrix is stored column by column: the next row is 1 element further on, and the next
# column 4. `apply` evaluates the layout. Its answer is on the axis `m`, for memory, and counts
# elements, not bytes.

# %%
column_major = TileLayout(S[(4, 8) : (1, 4)])
column_major.apply(2, 3, shape=[4, 8])  # 2 * 1 + 3 * 4

# %% [markdown]
# Leave the strides out, as in `S[(4, 8)]`, and you get row-major order.
#
# The explorer shows the elements on one side and their places on the other. Click a cell on either
# side to find its partner, or move with the arrow keys.

# %% tags=["explore"]
layout_explorer(column_major, shape=(4, 8))

# %% [markdown]
# Give a buffer a layout, and the compiler applies it to every index. This kernel reads
# `matrix[2, lane]` and never mentions a stride, yet it finds row 2 in column-major memory.

# %%
import numpy as np


@T.prim_func
def read_row(A: T.Buffer((32,), "float32"), B: T.Buffer((8,), "float32")):
    T.device_entry()
    T.cta_id([1])
    lane = T.thread_id([32])
    matrix = A.view(4, 8, layout=column_major)
    if lane < 8:
        B[lane] = matrix[2, lane]


# %% tags=["explore"]
row = np.zeros(8, "float32")
simulate(read_row, np.arange(32, dtype="float32"), row)
row

# %% [markdown]
# ## Exercise: a view without a copy
#
# A transformer stores its queries token by token: all of token 0 (head 0, then head 1, and so on,
# `dim` numbers each), then all of token 1. An attention kernel wants to write
# `Q[head, token, d]`. Return the layout of shape `(heads, tokens, dim)` that finds each element
# where it already is. All three sizes are from 1 to 16.


# %% answer="layout.strides"
def heads_first(heads, tokens, dim):
    ### BEGIN SOLUTION
    return TileLayout(S[(heads, tokens, dim) : (dim, heads * dim, 1)])
    ### END SOLUTION


# %% test="layout.strides"
check("layout.strides", heads_first)

# %% [markdown] why="layout.strides"
# The extents follow the order in which the kernel indexes, and the strides follow the order in
# memory. A stride is the distance between neighbours: the next head is one vector away, and the
# next token is past all the heads.

# %% [markdown]
# Given an exercise's name, the explorer draws the answer that you last checked, right or wrong.
# Run its cell again after each check.

# %% tags=["explore"]
layout_explorer("layout.strides")

# %% [markdown]
# ## Splitting an index
#
# One stride per dimension cannot say "in blocks". The way out is that a layout's extents need not
# be the tensor's. A layout works in three steps:
#
# 1. Number the elements in row-major order.
# 2. Split that number into digits, one for each extent. The **last** extent varies fastest.
# 3. Multiply each digit by its stride, and add.
#
# ![](figure:digits)
#
# So the extents `(4, 2, 4)` on a 4 × 8 matrix split the column in two: the digits are `row`,
# `column // 4` and `column % 4`. The layout below stores the left half of the matrix, then the
# right half. **Predict** where element (1, 6) goes, then click on it.

# %% tags=["explore"]
halves = TileLayout(S[(4, 2, 4) : (4, 16, 1)])
layout_explorer(halves, shape=(4, 8))

# %% [markdown]
# Its digits are 1, 1 and 2, so it goes to 4 + 16 + 2 = 22. The digits of the row always come
# before the digits of the column. To change the order in memory, change the strides.
#
# ## Exercise: tiles
#
# A kernel that works on one tile at a time would like each tile in one piece. Lay out a
# `rows` × `columns` matrix as tiles of `height` × `width`. Each tile is contiguous and row-major
# inside, and the tiles follow one another in row-major order too. The tile divides the matrix,
# and no side is longer than 32.


# %% answer="layout.tiles"
def tiled(rows, columns, height, width):
    ### BEGIN SOLUTION
    extents = (rows // height, height, columns // width, width)
    strides = (height * columns, width, height * width, 1)
    return TileLayout(S[extents:strides])
    ### END SOLUTION


# %% test="layout.tiles"
check("layout.tiles", tiled)

# %% [markdown] why="layout.tiles"
# Each index splits into "which tile" and "where in it", which gives four digits. Moving down one
# tile skips a whole band of `height` rows. TIRx can also build this from two smaller layouts:
# `inner.tile(outer, outer_shape, inner_shape)` repeats `inner` in the order of `outer`.

# %% tags=["explore"]
layout_explorer("layout.tiles")

# %% [markdown]
# ## Named axes
#
# A tile in registers has no address. Its place has several parts: which warp, which lane, which
# register. So a stride can name the **axis** that it moves along. `4 @ laneid` means four lanes
# further on. A plain number still moves along `m`, which here counts one thread's registers.
# Each axis has its own sum.
#
# | Axis | Counts |
# |---|---|
# | `m` | elements of memory, or of one thread's registers |
# | `laneid` | lanes of a warp, 0 to 31 |
# | `warpid` | warps of a CTA |
# | `tid_in_wg` | threads of a warpgroup, 0 to 127 |
# | `TLane`, `TCol` | rows and columns of Blackwell's tensor memory |
#
# ![](figure:named_axes)
#
# Here one warp holds an 8 × 8 tile. Four lanes share a row, and each has two neighbouring
# elements. You will meet this layout again: it is the unit that tensor-core operands are made of.

# %% tags=["explore"]
pairs = TileLayout(S[(8, 4, 2) : (4 @ laneid, 1 @ laneid, 1)])
print(pairs.apply(3, 5, shape=[8, 8]))
layout_explorer(pairs, shape=(8, 8))

# %% [markdown]
# ## Exercise: who loads what
#
# Four warps load a row-major tile of floats, coalesced and 16 bytes at a time:
#
# - A thread takes 4 neighbouring elements of a row, into registers 0 to 3.
# - The next lane takes the next 4, continuing on the next row when this one ends.
# - After lane 31, the next warp takes over.
# - After warp 3, warp 0 starts again, with registers 4 to 7. And so on.
#
# Return that layout. `columns` is 32, 64 or 128, and the tile holds a multiple of 512 elements,
# at most 2,048.


# %% answer="layout.named_axes"
def coalesced(rows, columns):
    ### BEGIN SOLUTION
    rounds = rows * columns // 512
    return TileLayout(S[(rounds, 4, 32, 4) : (4, 1 @ warpid, 1 @ laneid, 1)])
    ### END SOLUTION


# %% test="layout.named_axes"
check("layout.named_axes", coalesced)

# %% [markdown] why="layout.named_axes"
# The rule follows the row-major numbering and takes no notice of where rows end, so the extents
# need not either. Read from the right, the digits are: element within the vector, lane, warp and
# round. Two of them move along `m`, so the round's stride steps over a whole vector.

# %% tags=["explore"]
layout_explorer("layout.named_axes")

# %% [markdown]
# ## Replicas and offsets
#
# `S[...]` gives each element one place. Two more terms can be added to it:
#
# - `R[extents : strides]` makes **replicas**. Its digits do not come from the element. They take
#   every value, so the element is in several places at once.
# - A term such as `8 @ laneid` is an **offset**: it shifts every place.
#
# Here four values live in lanes 8 to 11, and again in lanes 24 to 27.

# %% tags=["explore"]
twice = TileLayout(S[4 : 1 @ laneid] + R[2 : 16 @ laneid] + 8 @ laneid)
layout_explorer(twice, shape=(4,))

# %% [markdown]
# ## Exercise: a bias for every warp that needs it
#
# The warps of a **GEMM**, a matrix multiply, form a grid, `down` warps high and `across` wide,
# numbered row by row from `first_warp`. (The warps before it have other jobs.) Each row of warps
# computes 32 rows of the output, and must add one bias to each of those rows.
#
# Lay out the vector of `32 * down` biases. Bias `i` belongs in register 0 of lane `i % 32`, in
# *every* warp of row `i // 32` of the grid. `down` and `across` are from 1 to 4, and `first_warp`
# is from 0 to 4.


# %% answer="layout.replicas"
def row_biases(down, across, first_warp):
    ### BEGIN SOLUTION
    first_column = S[(down, 32) : (across @ warpid, 1 @ laneid)]
    return TileLayout(first_column + R[across : 1 @ warpid] + first_warp @ warpid)
    ### END SOLUTION


# %% test="layout.replicas"
check("layout.replicas", row_biases)

# %% [markdown] why="layout.replicas"
# All three terms move along `warpid`, and they add up. `S` chooses the row of warps, `R` visits
# each warp in it, and the offset skips the warps that take no part. The extents in `S` multiply to
# the number of elements; copies never count towards it.

# %% tags=["explore"]
layout_explorer("layout.replicas")

# %% [markdown]
# ## What changed, and what still limits it
#
# One notation now covers memory, registers and threads: split the index into digits, and give each
# digit a stride on an axis. TIRx's **tile primitives**, such as the next lesson's `Tx.copy`, work
# on whole slices. They read the layouts of both sides and work out which thread moves which bytes.
#
# Every such layout is a sum of digits times strides. The next lesson meets a problem that no sum
# solves without wasting space.

# %% [markdown] question="layout.strides_and_tiles" points=2
# **Question.** `S[(4, 32) : (0, 1 @ laneid)]` has a stride of zero, and
# `S[32 : 1 @ laneid] + R[4 : 1 @ warpid]` has a replica. For each, say how many elements and how
# many places there are. What goes wrong, or what must you take care of, when a kernel *writes* to a
# tile with that layout?
#
# ### BEGIN RUBRIC
# - 1 point: the first maps 128 elements to 32 places, four to each. That suits reading (a
#   broadcast), but writes to different elements overwrite each other.
# - 1 point: the second maps 32 elements to 128 places, four for each. A write must update all four
#   copies, or the warps disagree.
# ### END RUBRIC
