"""Wrong answers, and other right ones, to the exercises of module 2."""

from tests.answers import Variant

HEADS = "TileLayout(S[(heads, tokens, dim) : (dim, heads * dim, 1)])"
TILE_STRIDES = "(height * columns, width, height * width, 1)"
VECTORS = "S[(rounds, 4, 32, 4) : (4, 1 @ warpid, 1 @ laneid, 1)]"
XOR = "column ^ (row % vectors_in_row * vector)"
MODE = "ComposeLayout(keep, bits, 3, TileLayout(S[(rows, row_bytes // itemsize)]))"
TRANSPOSE = "ComposeLayout(2, 3, 6, TileLayout(S[(64, 64)]))"
FRAGMENT = "(2, 4 @ laneid, 4, 1 @ laneid, 1)"
QUARTERS = "S[(4, m // 4, n) : (32 @ TLane, 1 @ TLane, 1 @ TCol)]"
OPERANDS = 'mma_shared_layout("float16", SwizzleMode.SWIZZLE_128B_ATOM, (rows, k))'

VARIANTS = [
    Variant(
        "layout.strides",
        "extents in memory order",
        [(HEADS, "TileLayout(S[(tokens, heads, dim)])")],
        says="plain row-major",
    ),
    Variant(
        "layout.strides",
        "token stride from the wrong size",
        [("(dim, heads * dim, 1)", "(dim, tokens * dim, 1)")],
        says="belongs at (m 8)",
    ),
    Variant(
        "layout.strides",
        "permuted from memory order",
        [(HEADS, "TileLayout(S[(tokens, heads, dim)]).permute_dims([1, 0, 2])")],
        full_marks=True,
    ),
    Variant(
        "layout.tiles",
        "default strides",
        [("S[extents:strides]", "S[extents]")],
        says="plain row-major",
    ),
    Variant(
        "layout.tiles",
        "tiles one row apart",
        [(TILE_STRIDES, "(height * columns, width, width, 1)")],
        says="share a place",
    ),
    Variant(
        "layout.tiles",
        "built with tile_to",
        [
            (
                "TileLayout(S[extents:strides])",
                "TileLayout(S[(height, width)]).tile_to([rows, columns], [height, width])",
            )
        ],
        full_marks=True,
    ),
    Variant(
        "layout.named_axes",
        "rounds one register apart",
        [("(4, 1 @ warpid,", "(1, 1 @ warpid,")],
        says="share a place",
    ),
    Variant(
        "layout.named_axes",
        "one round only",
        [("rounds = rows * columns // 512", "rounds = 1")],
        says="has 1,024 elements",
    ),
    Variant(
        "layout.named_axes",
        "threads of the warpgroup",
        [
            ("TileLayout, laneid, warpid", "TileLayout, laneid, tid_in_wg, warpid"),
            (VECTORS, "S[(rounds, 128, 4) : (4, 1 @ tid_in_wg, 1)]"),
        ],
        full_marks=True,
    ),
    Variant(
        "layout.replicas", "no copies", [(" + R[across : 1 @ warpid]", "")], says="needs 3 copies"
    ),
    Variant(
        "layout.replicas", "no offset", [(" + first_warp @ warpid", "")], says="takes an offset"
    ),
    Variant(
        "layout.replicas",
        "copies counted from the right",
        [
            (
                "R[across : 1 @ warpid] + first_warp @ warpid",
                "R[across : -1 @ warpid] + (first_warp + across - 1) @ warpid",
            )
        ],
        full_marks=True,
    ),
    Variant(
        "layout.padding",
        "one element",
        [("(chunks * per_chunk, 1)", "(columns + 1, 1)")],
        says="not aligned",
    ),
    Variant(
        "layout.padding",
        "always one chunk",
        [("if chunks % 2 == 0:", "if True:")],
        says="takes 4 wavefronts",
    ),
    Variant(
        "layout.padding",
        "found by search",
        [("if chunks % 2 == 0:", "while len({r * chunks % 8 for r in range(8)}) < 8:")],
        full_marks=True,
    ),
    Variant(
        "layout.xor", "ignores vectors", [(XOR, "column ^ row % 32")], says="breaks up vectors"
    ),
    Variant(
        "layout.xor", "a rotation", [(XOR, "(column + row * vector) % 32")], says="undo itself"
    ),
    Variant(
        "layout.xor", "always three bits", [(XOR, "column ^ row % 8 * vector")], says="2 wavefronts"
    ),
    Variant(
        "layout.xor",
        "a Gray code of the row",
        [(XOR, "column ^ ((row % vectors_in_row) ^ (row % vectors_in_row >> 1)) * vector")],
        full_marks=True,
    ),
    Variant(
        "layout.swizzles",
        "bits of bytes",
        [("ComposeLayout(keep, bits, 3,", "ComposeLayout(4, bits, 3,")],
        says="count chunks in a row",
    ),
    Variant(
        "layout.swizzles",
        "XOR with the row",
        [("ComposeLayout(keep, bits, 3,", "ComposeLayout(keep, bits, bits,")],
        says="lines of 128 bytes",
    ),
    Variant(
        "layout.swizzles",
        "TVM's own",
        [
            (
                f"return {MODE}",
                "from tvm.backend.cuda.tile_primitive.tma_utils import mma_shared_layout\n"
                '    return mma_shared_layout(f"int{8 * itemsize}", bits, '
                "(rows, row_bytes // itemsize))",
            )
        ],
        full_marks=True,
    ),
    Variant(
        "layout.transpose",
        "the hardware's swizzle",
        [("ComposeLayout(2, 3, 6,", "ComposeLayout(2, 3, 3,")],
        says="bank conflict",
    ),
    Variant(
        "layout.transpose",
        "the column in a variable",
        [
            ("row = 4 * y + i", "row = 4 * y + i\n            start = top + 4 * x"),
            ("top + 4 * x : top + 4 * x + 4]", "start : start + 4]"),
        ],
        says="T.meta_var",
    ),
    Variant(
        "layout.transpose",
        "padding",
        [(TRANSPOSE, "TileLayout(S[(64, 68)])"), ("shared((64, 64)", "shared((64, 68)")],
        says="in place of padding",
    ),
    Variant(
        "layout.transpose",
        "rows regrouped, then the hardware's swizzle",
        [
            (
                TRANSPOSE,
                "ComposeLayout(2, 3, 3, TileLayout(S[(16, 4, 2, 32) : (32, 1024, 512, 1)]))",
            )
        ],
        full_marks=True,
    ),
    Variant(
        "layout.fragment",
        "registers across before down",
        [(FRAGMENT, "(n // 4, 4 @ laneid, 2, 1 @ laneid, 1)")],
        says="lanes are all right",
    ),
    Variant(
        "layout.fragment",
        "lanes down the columns",
        [(FRAGMENT, "(2, 1 @ laneid, 4, 8 @ laneid, 1)")],
        says="some lanes are wrong",
    ),
    Variant(
        "layout.fragment",
        "blocks tiled",
        [
            (
                "TileLayout(S[extents:strides])",
                "TileLayout(S[(8, 4, 2) : (4 @ laneid, 1 @ laneid, 1)])"
                ".tile(TileLayout(S[(2, n // 8) : (1, 2)]), [2, n // 8], [8, 8])",
            )
        ],
        full_marks=True,
    ),
    Variant(
        "layout.tmem",
        "row to lane",
        [(QUARTERS, "S[(m, n) : (1 @ TLane, 1 @ TCol)]")],
        says="2 of the four warps",
    ),
    Variant(
        "layout.tmem",
        "an offset with no axis",
        [("quarters + first_column @ TCol", "quarters + first_column")],
        says="no axis `m`",
    ),
    Variant(
        "layout.tmem",
        "from TVM's table of data paths",
        [
            (
                "return TileLayout(quarters + first_column @ TCol)",
                "from tvm.tirx.layout import tmem_datapath_layout\n"
                '    path = tmem_datapath_layout("D" if m == 128 else "F", m, n)\n'
                "    return TileLayout.from_iters(path.shard, [], {TCol: first_column})",
            )
        ],
        full_marks=True,
    ),
    Variant(
        "layout.ldmatrix",
        "row-major operands",
        [(OPERANDS, "TileLayout(S[(rows, k)])")],
        says="bank conflict",
    ),
    Variant(
        "layout.ldmatrix",
        "neighbouring registers of B",
        [("b[half], b[half + 2]", "b[2 * half], b[2 * half + 1]")],
        says="blocks of B",
    ),
    Variant(
        "layout.ldmatrix",
        "one wide swizzle, and B's blocks in another order",
        [
            (OPERANDS, "ComposeLayout(3, 3, k.bit_length() - 4, TileLayout(S[(rows, k)]))"),
            ("[row, column]", "[lane // 16 * 8 + lane % 8, 16 * step + lane // 8 % 2 * 8]"),
            ("b[half], b[half + 2]", "b[2 * half], b[2 * half + 1]"),
        ],
        full_marks=True,
    ),
]
