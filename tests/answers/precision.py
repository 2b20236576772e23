from tests.answers import Variant


def wrong(name, title, old, new, says):
    return Variant(f"precision.{name}", title, [(old, new)], says=says)


def right(name, title, *edits):
    return Variant(f"precision.{name}", title, edits, full_marks=True)


LAYOUT = "scale layout is wrong"
EARLY_ARRIVAL = "    cta.drained.arrive(slot, remote=0)\n"
LAST_SEND = "    scale_and_send(cta, D[rows, span(piece + 1, 64)], second, alpha)\n"
TANH = """            T.ptx.tanh.approx.f32(curve, half)
            h[j] = (half * curve + half) * (up[j] * factors[1])
"""
EXP = "            h[j] = 2 * half / (1 + T.exp(-2 * half)) * (up[j] * factors[1])\n"

VARIANTS = [
    wrong("decode", "a leading 1 everywhere", "((e > 0) + m", "(1 + m", "subnormal"),
    right("decode", "by masks", ("(codes >> M) % 2**E", "codes >> M & 2**E - 1")),
    wrong("round", "ties go up", "np.round(x / step)", "np.floor(x / step + 0.5)", "tie"),
    wrong("round", "no saturation", "-largest, largest)", "-np.inf, np.inf)", "saturates"),
    right("round", "by rint", ("np.round(x / step)", "np.rint(x / step)")),
    wrong("e8m0", "to nearest", "np.ceil(", "np.round(", "round up"),
    right("e8m0", "as floats", (".astype(int) + 127", " + 127.0")),
    wrong("scales", "divides by zero", "np.where(scales > 0, scales, 1)", "scales", "zeros"),
    wrong("scales", "signed maximum", "np.abs(blocks).max(", "blocks.max(", "largest magnitude"),
    right(
        "scales",
        "in float32",
        (".reshape(x.shape), scales", ".reshape(x.shape), np.float32(scales)"),
    ),
    wrong("quantise", "rounds down", " + 0x7FFFFF)", ")", "round up"),
    wrong("quantise", "a code that is the filler", " + 0x7FFFFF)", " + 1)", "given that value"),
    wrong(
        "quantise",
        "casts eight at once",
        "vectorized(4):\n                codes[4 * half + i] = T.cast(scaled[4 * half + i]",
        "vectorized(8):\n                codes[i] = T.cast(scaled[i]",
        "not eight",
    ),
    wrong("quantise", "always one more", "0x7FFFFF", "0x800000", "exact power"),
    wrong("quantise", "one shuffle", "step in T.unroll(2)", "step in T.unroll(1)", "all the lanes"),
    right(
        "quantise",
        "in integers alone",
        ("top * (1 / 448)) + 0x7FFFFF) >> 23", "top) + 0x1FFFFF >> 23) - 8"),
        ("code: T.let = scale_code(top)", "code: T.let = T.max(scale_code(top), 0)"),
    ),
    wrong("fp8_gemm", "the first tile's scales", "SB[left + 4", "SB[column + 4", "`SB`"),
    wrong("fp8_gemm", "the leader's row scales", "SA[top + cta.thread]", "SA[cta.thread]", "`SA`"),
    right(
        "fp8_gemm",
        "writers take alternate pieces",
        ("128 * cta.warpgroup + 64 * piece", "64 * cta.warpgroup + 128 * piece"),
    ),
    wrong(
        "scale_layout",
        "rows in order",
        "16 * (row % 32) + 4 * (row % 128 // 32)",
        "4 * (row % 128)",
        "row-major",
    ),
    wrong(
        "scale_layout",
        "one tile a group",
        "* (columns // 4) + column",
        "+ column",
        "first tile is right",
    ),
    right("scale_layout", "by bits", ("4 * (row % 128 // 32)", "(row >> 3 & 12)")),
    wrong(
        "scale_copy",
        "a stride of one line",
        "pointer, 8 * 16, 0",
        "pointer, 16, 0",
        "first eight lines",
    ),
    wrong(
        "scale_copy",
        "the first tile again",
        "scales.ptr_to([tile, 0])))",
        "scales.ptr_to([0, 0])))",
        LAYOUT,
    ),
    right("scale_copy", "in a plain loop", ("tile in T.unroll(tiles)", "tile in range(tiles)")),
    wrong("mxfp8", "always byte 0", "instruction(cta.n, step)", "instruction(cta.n, 0)", "byte 0"),
    wrong(
        "mxfp8",
        "one group's scales twice",
        "[stage, group, 0, 0]",
        "[stage, 0, 0, 0]",
        "rows 128 to 255",
    ),
    wrong("mxfp8", "bytes backwards for A", "| byte << 29", "| 3 - byte << 29", "row"),
    wrong(
        "mxfp8",
        "scales copied elsewhere",
        "B_SCALES + 4 * group",
        "B_SCALES + 8 * group",
        "its scales",
    ),
    right("mxfp8", "other columns", ("= 256, 260", "= 400, 300")),
    wrong(
        "two_levels",
        "high half first",
        "codes[:, 0::2] | codes[:, 1::2]",
        "codes[:, 1::2] | codes[:, 0::2]",
        "swapped",
    ),
    wrong("two_levels", "one level", "/ (6 * 448)", "/ 6", "448"),
    right("two_levels", "packs by arithmetic", ("| codes[:, 1::2] << 4", "+ 16 * codes[:, 1::2]")),
    wrong(
        "nvfp4",
        "the first tile for every step",
        "[stage, 0, step, 0]",
        "[stage, 0, 0, 0]",
        "first scale tile",
    ),
    wrong(
        "nvfp4",
        "one tensor scale",
        "mine[j] * (G[0] * G[1])",
        "mine[j] * G[0]",
        "both tensor scales",
    ),
    right(
        "nvfp4",
        "packed columns for one group",
        ("b_scales + 8 * step", "b_scales + cta.n // 32 * step"),
    ),
    wrong(
        "nvfp4_gemm",
        "halves of B's scales swapped",
        "SFB[stage, cta.rank,",
        "SFB[stage, 1 - cta.rank,",
        "each other's scales",
    ),
    Variant(
        "precision.nvfp4_gemm",
        "B's scales stay in one CTA",
        [(" cta_mask=0b11, **how", " **how"), ("3 * 4 * 512", "2 * 4 * 512")],
        says="reaches another CTA only if",
    ),
    wrong("nvfp4_gemm", "a shallow ring", "stages=5", "stages=3", "slow"),
    Variant(
        "precision.nvfp4_gemm",
        "stores before it arrives",
        [(EARLY_ARRIVAL, ""), (LAST_SEND, LAST_SEND + EARLY_ARRIVAL)],
        says="slow",
    ),
    right(
        "nvfp4_gemm",
        "each CTA loads all of B's scales",
        (
            "cta.SFB[stage, cta.rank, :, :], SFB[b_group, span(k, 4), :], cta_mask=0b11,",
            "cta.SFB[stage, :, :, :], SFB[span(n, 2), span(k, 4), :],",
        ),
    ),
    wrong("capstone", "row-major scales", "16 * cta.lane + 4 * cta.warp", "4 * cta.thread", LAYOUT),
    wrong(
        "capstone",
        "gates the wrong product",
        "activate(gate.local(), up.local(), factors)\n        quantise(gate",
        "activate(up.local(), gate.local(), factors)\n        quantise(up",
        "wrong result",
    ),
    wrong(
        "capstone",
        "divides by the unrounded scale",
        'T.cast(scales[block], "float32"))',
        "top[0] * (1 / 6))",
        "as it is stored",
    ),
    right("capstone", "SiLU by exp", (TANH, EXP)),
    wrong(
        "hopper",
        "one scale for both rows",
        "scales[half, i // 2 % 2]",
        "scales[half, 0]",
        "both of its rows",
    ),
    wrong(
        "hopper",
        "releases after one half",
        "if half == 1:\n            release",
        "if half == 0:\n            release",
        "race",
    ),
    right(
        "hopper",
        "reads the scales for each half",
        ("if half == 0:\n            for h", "if half >= 0:\n            for h"),
    ),
]
