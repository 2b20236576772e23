# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   lesson: {minutes: 55}
# ---

# %% [markdown]
# # Fragments
#
# A tensor core multiplies small matrices in one instruction, and it dictates where every element
# must be. You will write down two of those layouts, one in registers and one in Blackwell's tensor
# memory. Then you will feed a tensor core by hand, with `ldmatrix` and `mma.sync`, in a kernel that
# runs on any NVIDIA card from Ampere on. Allow 55 minutes.

# %%
import numpy as np
from tvm.backend.cuda.tile_primitive.tma_utils import SwizzleMode, mma_shared_layout
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx
from tvm.tirx.layout import ComposeLayout, S, TCol, TileLayout, TLane, laneid

from autograder import check, simulate, todo
from autograder.views.accesses import access_map
from autograder.views.layout_explorer import layout_explorer

# %% [markdown]
# ## A matrix spread over a warp
#
# An **MMA** is a matrix multiply-accumulate. `mma.sync` is one that a whole warp executes. Its
# shape `m16n8k16` computes `D = A @ B.T + C`, where `A` is 16 × 16, `B` is 8 × 16, and `C` and `D`
# are 16 × 8. All four are in registers. No lane could hold them, so each lane holds a few elements
# of each: its **fragment**.
#
# ![](figure:fragments)
#
# Every fragment is made of 8 × 8 blocks with the layout below. Lane `l` has row `l // 4`, and in it
# columns `2 * (l % 4)` and the next. The pairs exist because two float16 values fill one register.

# %% tags=["explore"]
block = TileLayout(S[(8, 4, 2) : (4 @ laneid, 1 @ laneid, 1)])
layout_explorer(block, shape=(8, 8))

# %% [markdown]
# ## Exercise: the accumulator fragment
#
# The 16 × 8 accumulator is two such blocks, in float32. Rows 0 to 7 are in registers 0 and 1, and
# rows 8 to 15 in registers 2 and 3. A warp that computes a wider tile keeps several accumulators
# side by side: columns 8 to 15 take registers 4 to 7, and so on.
#
# Return the layout of a 16 × `n` accumulator, for `n` a multiple of 8 up to 64.


# %% answer="layout.fragment"
def accumulator(n):
    ### BEGIN SOLUTION
    extents = (2, 8, n // 8, 4, 2)
    strides = (2, 4 @ laneid, 4, 1 @ laneid, 1)
    return TileLayout(S[extents:strides])
    ### END SOLUTION


# %% test="layout.fragment"
check("layout.fragment", accumulator)

# %% [markdown] why="layout.fragment"
# The row splits into block and row within it. The column splits into accumulator, lane and element
# of the pair. The three digits of the single block keep their strides, and the two new ones move
# along the registers.

# %% [markdown]
# Click along one row of the tile. Only four lanes hold it, so summing a row takes two shuffles,
# however wide the tile is.

# %% tags=["explore"]
layout_explorer("layout.fragment")

# %% [markdown]
# ## The accumulator on Blackwell
#
# ![](figure:tmem_lanes)
#
# Blackwell's larger MMAs keep their accumulator out of the registers, in **tensor memory** (TMEM):
# a grid of 128 *lanes* by 512 *columns* of 32 bits. Its axes are `TLane` and `TCol`. A TMEM lane is
# a row of that grid, not a lane of a warp, but the two are related. Four warps read an accumulator
# out, and warp `w` can reach only TMEM lanes `32 * w` to `32 * w + 31`.
#
# ## Exercise: the TMEM accumulator
#
# The MMA of one CTA has `m = 128` or `m = 64` rows. Either way each of the four warps gets a
# quarter of the rows, in order, starting at the first lane that it can reach. So with 64 rows, half
# of the lanes stay empty. Column `j` goes to TMEM column `first_column + j`, so that several
# accumulators can stand side by side.
#
# Return the layout of an `m` × `n` accumulator. `n` is a multiple of 8 up to 32, and `first_column`
# is from 0 to 480. **Predict** which lane holds row 16 when `m` is 64.


# %% answer="layout.tmem"
def tmem_accumulator(m, n, first_column):
    ### BEGIN SOLUTION
    quarters = S[(4, m // 4, n) : (32 @ TLane, 1 @ TLane, 1 @ TCol)]
    return TileLayout(quarters + first_column @ TCol)
    ### END SOLUTION


# %% test="layout.tmem"
check("layout.tmem", tmem_accumulator)

# %% [markdown] why="layout.tmem"
# The first digit chooses the warp, and its stride is 32 lanes whatever `m` is. With 128 rows the
# quarters touch, and the layout is simply row to lane and column to column. A thread then reads one
# whole row, and can sum it with no shuffle at all.

# %% tags=["explore"]
layout_explorer("layout.tmem")

# %% [markdown]
# ## `ldmatrix`
#
# Back to `mma.sync`. Filling its fragments with ordinary loads takes one load for each register.
# `ldmatrix` with `.x4` fills four registers at once, with four 8 × 8 blocks of 16-bit values. Its
# addresses and its results follow different rules:
#
# - **In:** each lane gives the address of one 16-byte row. Lanes 0 to 7 give the rows of block 0,
#   lanes 8 to 15 those of block 1, and so on.
# - **Out:** register `i` of every lane gets its pair from block `i`, as in any fragment: lane `l`
#   gets two neighbours in row `l // 4`.
#
# ![](figure:ldmatrix)
#
# So a lane mostly receives data that other lanes pointed at. `T.ptx[...]` gives any PTX
# instruction by name, with its results first. `buffer.ptr_to(index)` is an element's address, after
# the buffer's layout.
#
# This kernel loads four blocks that lie side by side. **Predict** the two values in register 1 of
# lane 5. `Tx.cta.copy` is a copy that all the CTA's threads share.

# %%
ldmatrix = T.ptx["ldmatrix.sync.aligned.m8n8.x4.shared.b16"]
mma = T.ptx["mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"]


@T.prim_func
def four_blocks(X: T.Buffer((8, 32), "float16"), Held: T.Buffer((32, 4), "uint32")):
    T.device_entry()
    T.cta_id([1])
    lane = T.thread_id([32])
    Xs = T.alloc_shared((8, 32), "float16")
    r = T.alloc_local((4,), "uint32")
    Tx.cta.copy(Xs[:, :], X[:, :])
    T.cuda.cta_sync()
    ldmatrix(r[0], r[1], r[2], r[3], Xs.ptr_to([lane % 8, lane // 8 * 8]))
    Tx.copy(Held[lane, :], r[:])


# %% tags=["explore"]
x = np.add.outer(100 * np.arange(8), np.arange(32)).astype("float16")  # 100 * row + column
held = np.zeros((32, 4), "uint32")
simulate(four_blocks, x, held)
held.view("float16").reshape(32, 4, 2)[5]

# %% [markdown]
# Lane 5 has row 1 and the second pair of each block, so register 1 holds columns 10 and 11.
#
# ## `mma.sync`
#
# ```python
# mma(d0, d1, d2, d3,  a0, a1, a2, a3,  b0, b1,  c0, c1, c2, c3)
# ```
#
# To accumulate, give the same registers as `d` and `c`. Each `a` and `b` register is one block:
#
# | | k 0 to 7 | k 8 to 15 |
# |---|---|---|
# | rows 0 to 7 of `A` | `a0` | `a2` |
# | rows 8 to 15 of `A` | `a1` | `a3` |
# | the 8 rows of `B` | `b0` | `b1` |
#
# ## Exercise: `ldmatrix` into `mma.sync`
#
# Compute `D = A @ B.T`, where `A` is `m` × `k` and `B` is 16 × `k`. `m` is a multiple of 64, and
# `k` is 64 or 128. Each of a CTA's four warps computes 16 × 16 of `D`, from rows `16 * warp`
# onwards of `As` and all of `Bs`.
#
# For each step of 16 along `k`, load `a` and `b` with one `ldmatrix` each, and issue two MMAs: rows
# 0 to 7 of `B` into `acc[0]` to `acc[3]`, and rows 8 to 15 into `acc[4]` to `acc[7]`. The last line
# stores `acc` through your own `accumulator(16)`, so finish that exercise first.
#
# `ldmatrix` reads one chunk from each of eight rows, the very pattern of the last lesson. Make
# `operand_layout` return a layout in which that has no conflicts. The buffers have no room for
# padding. `mma_shared_layout("float16", mode, shape)` takes a mode such as
# `SwizzleMode.SWIZZLE_32B_ATOM`, and there is one for each of the three widths.


# %% answer="layout.ldmatrix"
def warp_gemm(m, k):
    def operand_layout(rows):
        ### BEGIN SOLUTION
        return mma_shared_layout("float16", SwizzleMode.SWIZZLE_128B_ATOM, (rows, k))
        ### END SOLUTION

    a_layout, b_layout, d_layout = operand_layout(64), operand_layout(16), accumulator(16)

    @T.prim_func
    def kernel(
        A: T.Buffer((m, k), "float16"),
        B: T.Buffer((16, k), "float16"),
        D: T.Buffer((m, 16), "float32"),
    ):
        T.device_entry()
        cta = T.cta_id([m // 64])
        warp = T.warp_id([4])
        lane = T.lane_id([32])
        As = T.alloc_shared((64, k), "float16", layout=a_layout)
        Bs = T.alloc_shared((16, k), "float16", layout=b_layout)
        a = T.alloc_local((4,), "uint32")
        b = T.alloc_local((4,), "uint32")
        acc = T.alloc_local((8,), "float32")

        Tx.cta.copy(As[:, :], A[64 * cta : 64 * cta + 64, :])
        Tx.cta.copy(Bs[:, :], B[:, :])
        for i in T.unroll(8):
            acc[i] = 0.0
        T.cuda.cta_sync()

        for step in T.unroll(k // 16):
            ### BEGIN SOLUTION
            row = lane % 16
            column = 16 * step + lane // 16 * 8
            ldmatrix(a[0], a[1], a[2], a[3], As.ptr_to([16 * warp + row, column]))
            ldmatrix(b[0], b[1], b[2], b[3], Bs.ptr_to([row, column]))
            for half in T.unroll(2):
                d = T.meta_var([acc[4 * half + i] for i in range(4)])
                mma(*d, a[0], a[1], a[2], a[3], b[half], b[half + 2], *d)
            ### END SOLUTION

        top = 64 * cta + 16 * warp
        Tx.warp.copy(D[top : top + 16, :], acc.view(16, 16, layout=d_layout)[:, :])

    return kernel


# %% test="layout.ldmatrix"
check("layout.ldmatrix", warp_gemm)

# %% [markdown] why="layout.ldmatrix"
# Lanes 0 to 15 point down the first eight columns and lanes 16 to 31 down the next eight, which is
# the order of `a0` to `a3`. The same addresses serve for `B`, where they put an MMA's two blocks in
# registers 0 and 2, or 1 and 3. `T.meta_var` lets `d` be a Python list; writing out
# both calls does just as well. The swizzle leaves each 16-byte row whole, so `ldmatrix` never
# notices it.

# %% tags=["explore"]
access_map("layout.ldmatrix", instruction="ldmatrix")

# %% [markdown]
# ## What changed, and what still limits it
#
# One instruction now does 4,096 FLOP, and `Tx.warp.copy` worked out the stores from your layout
# alone. But every operand still passes through registers, and every warp loads the same `B` again.
# Hopper's and Blackwell's tensor cores read swizzled shared memory themselves, while the threads do
# something else. That needs a way to learn when they have finished, which is where the next module
# begins. Before it, one lesson looks at what the compiler makes of a tile primitive.

# %% [markdown] question="layout.fragments" points=2
# **Question.** Attention uses the result of one product as the `A` operand of the next. Compare
# `accumulator(16)` with the table of `a0` to `a3`. What must a warp do to turn the one into the
# other, and does any value change lanes? Then compare what it costs to find a row's maximum in that
# fragment and in a 128-row TMEM accumulator.
#
# ### BEGIN RUBRIC
# - 1 point: the blocks come in the same order with the same lanes, so each lane only converts
#   registers `2 * i` and `2 * i + 1` to float16 and packs them into `a[i]`. Nothing changes lanes.
# - 1 point: in the fragment a row is spread over four lanes, so it takes a local maximum and two
#   shuffles. From TMEM one thread loads the whole row, and needs none.
# ### END RUBRIC
