"""Module 2: layouts, swizzles, fragments and the compiler."""

from typing import Any

import numpy as np
from tvm.backend.cuda.tile_primitive.tma_utils import SwizzleMode, mma_shared_layout
from tvm.tirx.layout import S, TileLayout, laneid

from autograder import simulate
from autograder.exercises.layout.placement import Placement
from tools.figures.canvas import Canvas, Marked, Point
from tools.figures.sources import names_beside, places

_BLOCK = TileLayout(S[(8, 4, 2) : (4 @ laneid, 1 @ laneid, 1)])


def strides() -> Canvas:
    """A 4 by 8 matrix in which each cell shows its offset, counting down the columns. Below it,
    memory as one row of 32 cells. Element 2, 3 is at offset 14 in both."""
    offsets = Placement.of(names_beside("layout.strides")["column_major"], (4, 8)).offsets()
    f = Canvas(200, "`S[(4, 8) : (1, 4)]`: a row down is 1 further on, and a column right is 4.")

    def marked(offset: int) -> Marked:
        return offset, "access heavy" * int(offset == offsets[2, 3])

    shape = 4, 8
    f.grid(
        (214, 36),
        shape,
        (32, 24),
        lambda r, c: marked(offsets[r, c]),
        "each element's offset",
        range(4),
        range(8),
    )
    f.grid((54, 166), (1, 32), (20.5, 22), lambda _, offset: marked(offset), rows=["memory"])
    f.text(486, 96, "2 × 1 + 3 × 4 = 14", "start")
    return f


def digits() -> Canvas:
    """Element 2, 5 of a 4 by 8 matrix is number 21. The extents 4, 2, 4 split that into the digits
    2, 1 and 1, and the strides 4, 16 and 1 turn those into offset 25."""
    extents, steps = (4, 2, 4), (4, 16, 1)
    offset = Placement.of(TileLayout(S[extents:steps]), (4, 8)).offsets()[2, 5]
    f = Canvas(140, "`S[(4, 2, 4) : (4, 16, 1)]` on a 4 × 8 matrix: number, split, multiply, add.")
    element = f.box(10, 50, 110, 40, "element (2, 5)")
    number = f.box(160, 50, 96, 40, "number 21")
    total = f.box(614, 50, 96, 40, f"offset {offset}", "access heavy")
    f.arrow(element.right(), number.left())
    for row, name in enumerate(("row = 2", "column // 4 = 1", "column % 4 = 1")):
        digit = f.box(300, 12 + 42 * row, 134, 32, f"`{name}`", "threads")
        product = f.box(506, 12 + 42 * row, 60, 32, (2, 1, 1)[row] * steps[row])
        f.arrow(number.right(), digit.left())
        f.arrow(digit.right(), product.left(), label=f"× {steps[row]}")
        f.arrow(product.right(), total.left(0.25 + 0.25 * row))
    return f


def named_axes() -> Canvas:
    """An 8 by 8 tile twice. On the left each cell shows its lane: four lanes to a row, two columns
    each. On the right each shows its register, 0 or 1."""
    where = places(_BLOCK, (8, 8))
    f = Canvas(206, "A place can have several parts. Element (3, 5) is in lane 14, register 1.")
    for x, axis, title in ((100, "laneid", "`laneid`"), (420, "m", "`m`: the register")):

        def cell(row: int, column: int, axis: str = axis) -> Marked:
            shaded = "threads" * (where[row, column][axis] % 2)
            return where[row, column][axis], shaded + " heavy" * ((row, column) == (3, 5))

        f.grid((x, 38), (8, 8), (26, 20), cell, title, range(8), range(8))
    return f


def _chunks(f: Canvas, corner: Point, layout: Any, width: int, title: str) -> None:
    """Eight rows of float16 as lines of 128 bytes, with the row and the chunk that each cell
    holds."""
    offsets = Placement.of(layout, (8, 8 * width)).offsets()[:, ::8] // 8
    held = {int(offsets[row, chunk]): (row, chunk) for row in range(8) for chunk in range(width)}

    def cell(line: int, group: int) -> Marked:
        row, chunk = held[8 * line + group]
        return "abcdefgh"[row] + str(chunk), "access heavy" * (chunk == 0)

    f.grid(corner, (width, 8), (26, 20), cell, title, columns=range(8))


def chunks_in_one_group() -> Canvas:
    """Eight rows of eight 16-byte chunks, under the numbers of the eight bank groups. The first
    chunk of every row lies in group 0."""
    f = Canvas(206, "Columns are bank groups. `c0` is chunk 0 of the third row.")
    _chunks(f, (256, 38), TileLayout(S[(8, 64)]), 8, "a row-major tile with rows of 128 bytes")
    f.text(244, 118, "a tensor core reads\nthese eight together", "end")
    return f


def swizzle_atoms() -> Canvas:
    """The atoms of the 32, 64 and 128-byte swizzles, as lines of eight bank groups. In each, the
    first chunks of the eight rows lie in eight different groups."""
    f = Canvas(
        206,
        "One atom of each: eight rows, `a` to `h`. Columns are bank groups.\n"
        "Chunk 0 of the eight rows never shares a group.",
    )
    for place, width in enumerate((32, 64, 128)):
        mode = getattr(SwizzleMode, f"SWIZZLE_{width}B_ATOM")
        layout = mma_shared_layout("float16", mode, (8, width // 2))
        _chunks(f, (16 + 240 * place, 38), layout, width // 16, f"rows of {width} bytes")
    return f


def swizzle_bits() -> Canvas:
    """The nine bits of an offset. The four highest, the row, are XORed into the four below them.
    The lowest is kept."""
    f = Canvas(
        116, "`ComposeLayout(1, 4, 4, ...)`: keep 1 bit, and change 4 by those 4 places higher."
    )
    fields = [(5, 4, "row", "threads"), (1, 4, "pair in the row\n(changed)", "access heavy")]
    f.bits(26, [*fields, (0, 1, "float\n(kept)", "")], 9)
    f.arrow((168, 72), (168, 102), (475, 102), (475, 72), label="XOR")
    return f


def fragments() -> Canvas:
    """The operands of mma.sync as 8 by 8 blocks: four of A, two of B and two of D. Beside them one
    block is opened out to show which lane holds each pair of elements."""
    where = places(_BLOCK, (8, 8))
    f = Canvas(
        206, "`m16n8k16`. Every operand is made of the same block, spread over all 32 lanes."
    )
    f.grid((20, 62), (2, 2), (52, 52), lambda r, c: (f"`a{r + 2 * c}`", "load"), "`A`, 16 × 16")
    f.grid((160, 62), (2, 1), (52, 52), lambda r, _: (f"`b{r}`", "load"), "`B.T`")
    result = f.grid(
        (250, 62),
        (2, 1),
        (60, 52),
        lambda r, _: (f"`d{2 * r}`, `d{2 * r + 1}`", "mma"),
        "`D`, 16 × 8",
    )
    f.text(142, 114, "@")
    f.text(231, 114, "=")

    def pair(row: int, column: int) -> Marked:
        lane = where[row, 2 * column]["laneid"]
        return f"lane {lane}", "threads" + " heavy" * (lane == 5)

    block = f.grid(
        (440, 38), (8, 4), (64, 20), pair, "one block", (), ["0, 1", "2, 3", "4, 5", "6, 7"]
    )
    f.line(result.right(0), block.left(0), style="signal")
    f.line(result.right(0.5), block.left(1), style="signal")
    return f


def tmem_lanes() -> Canvas:
    """Tensor memory is 128 lanes by 512 columns, in four bands of 32 lanes. Each warp of a
    warpgroup reaches one band. An accumulator takes some columns of all four."""
    f = Canvas(176, "Tensor memory. Each warp reaches a quarter of the lanes, and every column.")
    for warp in range(4):
        band = f.box(170, 36 + 33 * warp, 440, 33)
        f.arrow(band.left(), f.box(40, 39 + 33 * warp, 80, 27, f"warp {warp}", "threads").right())
        f.text(616, 52 + 33 * warp, f"`TLane` {32 * warp}–{32 * warp + 31}", "start small")
    f.box(280, 36, 110, 132, kind="mma heavy")
    f.text(335, 86, "an accumulator")
    f.arrow((170, 26), (610, 26), label="`TCol` 0 to 511, of 32 bits each")
    return f


def ldmatrix() -> Canvas:
    """On the left, lanes 0 to 7 each point at one 16-byte row of a block in shared memory. On the
    right, the same block in registers, where each row is spread over four lanes."""
    where = places(_BLOCK, (8, 8))
    f = Canvas(
        200, "Block 0 of `ldmatrix`. Lane 1 points at the second row, and lanes 4 to 7 get it."
    )
    given = f.grid(
        (40, 32),
        (8, 1),
        (240, 20),
        lambda r, _: (f"the address from lane {r}", "access" + " heavy" * (r == 1)),
        "in: rows in shared memory",
    )

    def pair(row: int, column: int) -> Marked:
        return f"lane {where[row, 2 * column]['laneid']}", "threads" + " heavy" * (row == 1)

    got = f.grid((430, 32), (8, 4), (62, 20), pair, "out: register 0")
    f.arrow(given.right(), got.left(), label="`ldmatrix`")
    return f


def compiler_stages() -> Canvas:
    """A kernel passes from TIRx to lowered TIRx, CUDA, PTX and SASS. TVM makes the first two steps
    and NVIDIA's compiler and assembler the last two. Each step decides something new."""
    f = Canvas(140, "Each step decides something, and only the last form is what the card runs.")
    forms = "TIRx", "lowered\nTIRx", "CUDA C++", "PTX", "SASS"
    stops = [(form, "mma heavy" if form == "SASS" else "") for form in forms]
    boxes = f.chain(12, stops, ("TVM", "TVM", "NVRTC", "ptxas"), width=86)
    decided = (
        "you: slices\nand layouts",
        "which thread\nmoves which\nelements",
        "plain loops,\nindices and\nvector types",
        "instructions,\non unlimited\nregisters",
        "registers, order,\nunrolling and\nmerged accesses",
    )
    for box, text in zip(boxes, decided, strict=True):
        f.text(box.bottom()[0], 92, text, "small")
    return f


def copy_shares() -> Canvas:
    """The first rows of a tile, cut into 16-byte pieces and numbered by the thread that copies
    each. Consecutive threads take consecutive pieces, and after the last thread a second round
    begins."""
    f = Canvas(160, "`Tx.cta.copy` of 8 × 64 halves by 32 threads: 16 bytes each, in two rounds.")
    x = np.zeros((8, 64), "float16")
    trace = simulate(names_beside("layout.copy_width")["round_trip"], x, x.copy()).trace
    loads = [s.offsets for s in trace if s.instruction == "ld.global" and s.offsets is not None]
    owners = {int(at): (r, t) for r, offsets in enumerate(loads) for t, at in enumerate(offsets)}

    def piece(row: int, column: int) -> Marked:
        round_, thread = owners[128 * row + 16 * column]
        return f"thread {thread}", ("threads", "access")[round_] + " heavy" * (thread == 9)

    f.grid((76, 10), (8, 8), (70, 18), piece, rows=[f"row {row}" for row in range(8)])
    f.text(644, 46, "round 0", "start")
    f.text(644, 118, "round 1", "start")
    return f
