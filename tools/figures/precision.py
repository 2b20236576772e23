"""Module 7."""

from autograder.exercises.precision.formats import E2M1_VALUES
from autograder.exercises.precision.scale_layout import offsets
from tools.figures.canvas import Canvas, Marked, Spans

_QUARTERS = ("threads", "access", "barrier", "store")  # rows 32 apart, as in the explorer


def small_floats() -> Canvas:
    """The bits of four formats. e5m2, e4m3 and e2m1 have a sign, an exponent and a mantissa, and
    e8m0 is all exponent. Beside each are its smallest and largest magnitudes."""
    f = Canvas(196, "Exponent bits buy range, and mantissa bits buy precision.")
    rows = {
        "e5m2": (1, 5, 2, "2⁻¹⁶", "57,344"),
        "e4m3": (1, 4, 3, "2⁻⁹", "448"),
        "e2m1": (1, 2, 1, "0.5", "6"),
        "e8m0": (0, 8, 0, "2⁻¹²⁷", "2¹²⁷"),
    }
    f.text(540, 14, "smallest above 0", "bold")
    f.text(654, 14, "largest", "bold")
    for row, (name, (sign, exponent, mantissa, least, most)) in enumerate(rows.items()):
        y = 30 + 40 * row
        f.text(62, y + 15, f"`{name}`", "end")
        fields = [(sign, "sign", ""), (exponent, "exponent `e`", "threads")]
        fields += [(mantissa, "`m`", "access")]
        f.strip((74, y), 30, [(48 * bits, *rest) for bits, *rest in fields if bits])  # type: ignore[misc]
        f.text(540, y + 15, least)
        f.text(654, y + 15, most)
    return f


def e2m1_line() -> Canvas:
    """A number line with the eight magnitudes of e2m1: 0, 0.5, 1, 1.5, 2, 3, 4 and 6. Each has the
    range that rounds to it, and the range of 6 has no end."""
    f = Canvas(112, "The step doubles with each power of two, and all above 5 becomes 6.")
    values = E2M1_VALUES[:8].tolist()
    edges = [0, *((a + b) / 2 for a, b in zip(values, values[1:], strict=False)), 7.4]
    for code, value in enumerate(values):
        left, right, x = (24 + 92 * at for at in (edges[code], edges[code + 1], value))
        kind = "access" if code < 2 else "threads"
        f.box(left, 36, right - left, 30, f"`{code:03b}`", kind + " heavy" * (code == 7))
        f.line((x, 66), (x, 76))
        f.text(x, 86, f"{value:g}")
    f.text(24, 20, "subnormal", "start small")
    f.text(330, 20, "each box is what rounds to that code", "small")
    f.text(704, 20, "saturates →", "end small")
    return f


def scale_grain() -> Canvas:
    """The same matrix three times, with one outlier. With a scale per tensor every value shares its
    scale, with a scale per row only its row does, and with a scale per block only its block."""
    f = Canvas(160, "An outlier (!) costs precision to just the values that share its scale.")
    grains = {"per tensor": (4, 12), "per row": (1, 12), "per block": (1, 3)}
    for place, (name, (down, across)) in enumerate(grains.items()):

        def cell(row: int, column: int, down: int = down, across: int = across) -> Marked:
            shares = (row // down, column // across) == (1 // down, 7 // across)
            return ("!" if (row, column) == (1, 7) else "", "fault" * shares)

        x = 14 + 238 * place
        f.grid((x, 30), (4, 12), (18, 24), cell, name)
        for row in range(0, 4, down):
            for column in range(0, 12, across):
                f.box(x + 18 * column, 30 + 24 * row, 18 * across, 24 * down, kind="open heavy")
        count = 48 // (down * across)
        f.text(x + 108, 142, f"{count} scale{'s' * (count > 1)}; {down * across} values share it")
    return f


def quantiser_lanes() -> Canvas:
    """Four lanes each load eight values of one block of X. They agree on the largest by shuffles.
    Each stores eight codes to Q, and the first also stores the scale to S."""
    f = Canvas(216, "A block is read once, and stays in four lanes' registers until it is written.")
    for y, name in ((25, "`X[block]`"), (191, "`Q[block]`")):
        f.text(84, y, name, "end")
    for lane in range(4):
        x = 96 + 128 * lane
        source = f.box(x, 10, 128, 30, "8 × bf16", "access")
        held = f.box(x + 14, 66, 100, 40, f"lane {lane}\n`held`", "threads")
        f.arrow(source.bottom(), held.top(), label="16 B")
        f.arrow(held.bottom(), (x + 64, 122))
        f.arrow((x + 64, 150), f.box(x, 176, 128, 30, "8 × e4m3", "access").top(), label="8 B")
    both = f.box(96, 122, 512, 28, "two shuffles: all four know the largest magnitude", "heavy")
    scale = f.box(630, 176, 80, 30, "`S[block]`", "access")
    f.arrow(both.right(), (670, 136), scale.top(), label="1 B")
    return f


def bytes_of_k() -> Canvas:
    """One row of a block, 128 bytes wide, in fp16, FP8 and FP4. In each it feeds four MMAs of 32
    bytes, which cover 16, 32 or 64 of K."""
    f = Canvas(150, "The same bytes and the same four MMAs cover more of K.")
    f.text(350, 14, "one row of a block: 128 bytes", "bold")
    for row, (name, k) in enumerate({"fp16": 16, "FP8": 32, "FP4": 64}.items()):
        y, kind = 30 + 40 * row, "mma" + " heavy" * (name == "FP8")
        f.text(58, y + 15, name, "end")
        f.strip((70, y), 30, [(140, f"k = {k * i} to {k * i + k - 1}", kind) for i in range(4)])
        f.text(642, y + 15, f"{4 * k} of K", "start")
    return f


def scale_tile() -> Canvas:
    """The scales of 128 rows, four to a row, are cut into four groups of 32 rows, which are put
    side by side. That makes 32 lines of 16 bytes. tcgen05.cp copies line l to lanes l, l + 32,
    l + 64 and l + 96 of tensor memory."""
    f = Canvas(216, "Rows that are 32 apart share a line, and each line goes to four lanes.")
    f.text(66, 21, "128 rows\nof 4 scales", "bold")
    for group, kind in enumerate(_QUARTERS):
        f.box(14, 46 + 40 * group, 104, 40, f"rows {32 * group}–{32 * group + 31}", kind)
    row_at = {int(byte): row for row, byte in enumerate(offsets(128, 4)[:, 0])}
    lines = [0, 1, 2, None, 31]

    def cell(row: int, column: int) -> Marked:
        line = lines[row]
        label = "⋮" if line is None else f"row {row_at[16 * line + 4 * column]}"
        return label, _QUARTERS[column] + " heavy" * (line == 1)

    names = ["" if line is None else f"line {line}" for line in lines]
    tile = f.grid(
        (214, 46), (5, 4), (58, 32), cell, "", names, ["bytes 0–3", "4–7", "8–11", "12–15"]
    )
    f.text(330, 14, "the tile, in global and shared memory", "bold")
    f.arrow((122, 142), (196, 142), label="fold")
    f.text(640, 14, "tensor memory", "bold")
    f.text(654, 38, "4 columns", "small")
    for quarter in range(4):
        y = 46 + 40 * quarter
        f.strip((602, y), 36, [(26, "", kind) for kind in _QUARTERS])
        f.text(596, y + 18, f"lanes\n{32 * quarter}–{32 * quarter + 31}", "end small")
        f.arrow((524, 126), (524, y + 18), (552, y + 18))
    f.line(tile.right(), (524, 126))
    f.text(486, 116, "`tcgen05.cp`", "small")
    return f


def scaled_mma() -> Canvas:
    """A stage's row has four blocks of 32 codes, and the row's cell in tensor memory has four
    bytes. The MMA of step s takes block s and byte s."""
    f = Canvas(176, "Step `s` multiplies block `s` by byte `s` of the row's cell, for `A` and `B`.")
    f.text(136, 25, "a row's codes,\nin shared memory", "end")
    f.text(136, 151, "its cell,\nin tensor memory", "end")
    for step in range(4):
        x, heavy = 150 + 140 * step, " heavy" * (step == 2)
        codes = f.box(x, 10, 140, 30, f"k = {32 * step} to {32 * step + 31}", "load" + heavy)
        mma = f.box(x + 25, 70, 90, 32, f"step {step}", "mma" + heavy)
        byte = f.box(310 + 60 * step, 136, 60, 30, f"byte {step}", "access" + heavy)
        f.arrow(codes.bottom(), mma.top())
        f.arrow(byte.top(), mma.bottom())
    return f


def nvfp4_levels() -> Canvas:
    """One float32 scale covers the tensor. Under it, each block of 16 values has an e4m3 scale.
    Under that, the block's e2m1 codes fill eight bytes, two to a byte."""
    f = Canvas(196, "A value is its code, times its block's scale, times the tensor's scale.")
    whole = f.box(130, 10, 576, 30, "one float32", "barrier")
    for y, name in ((25, "tensor scale"), (77, "block scales"), (133, "codes")):
        f.text(118, y, name, "end")
    for block in range(4):
        label, kind = "e4m3, for 16 values", "access" + " heavy" * (block == 1)
        f.arrow(
            whole.bottom(block / 4 + 1 / 8),
            f.box(130 + 144 * block, 62, 144, 30, label, kind).top(),
        )
    f.line((274, 92), (130, 118), style="faint")
    f.line((418, 92), (706, 118), style="faint")
    for byte in range(8):
        x = 130 + 72 * byte
        f.strip((x, 118), 30, [(36, 2 * byte + 1, "threads"), (36, 2 * byte, "threads")])
        f.box(x, 118, 72, 30, kind="open heavy")
        f.text(x + 36, 160, f"byte {byte}", "small")
    f.text(418, 180, "in each byte, the high four bits are drawn on the left", "small")
    return f


def nvfp4_columns() -> Canvas:
    """In shared memory, B's eight scale tiles are in the order of group and then step. In tensor
    memory they are in the order of step and then group, four columns each."""
    f = Canvas(176, "The two tiles that one MMA needs are apart in `cta.SFB`, and must meet.")
    f.text(96, 32, "`cta.SFB[stage]`", "end small")
    f.text(96, 128, "tensor memory", "end small")
    for group, kind in enumerate(("threads", "access")):
        for step in range(4):
            label, marked = f"group {group}\nstep {step}", kind + " heavy" * (step == 1)
            source = f.box(104 + 76 * (4 * group + step), 12, 76, 40, label, marked)
            target = f.box(104 + 76 * (2 * step + group), 108, 76, 40, label, marked)
            if step == 1:
                f.arrow(source.bottom(), target.top())
            else:
                f.line(source.bottom(), target.top(), style="faint")
            f.text(target.x + 2, 160, f"+{8 * step + 4 * group}", "start small")
    f.text(96, 160, "from `b_scales`", "end small")
    return f


def nvfp4_stage() -> Canvas:
    """One stage in each CTA of a pair. Each has its own rows of A and B and its own scales of A.
    Both have the scales of both halves of B: each CTA loads one half for the two of them."""
    f = Canvas(204, "Each CTA holds half of `B`'s codes, and all of its scales.")
    landings = []
    for rank, y in enumerate((12, 142)):
        rows = f"rows {128 * rank}–{128 * rank + 127}"
        f.text(56, y + 24, f"CTA {rank}", "end bold")
        parts = [(160, f"`cta.A`\n{rows}", "load"), (160, f"`cta.B`\n{rows}", "load")]
        f.strip((66, y), 48, [*parts, (104, f"`cta.SFA`\n{rows}", "access")])
        halves = ("`cta.SFB`\nrows 0–127", "`cta.SFB`\nrows 128–255")
        landings.append(
            [f.box(494 + 108 * i, y, 108, 48, halves[i], "access heavy") for i in (0, 1)]
        )
    for rank in range(2):
        load = f.box(500 + 108 * rank, 88, 96, 26, f"CTA {rank} loads", "load")
        f.arrow(load.top(), landings[0][rank].bottom())
        f.arrow(load.bottom(), landings[1][rank].top())
    f.text(488, 101, "`cta_mask=0b11`", "end")
    return f


def gated_layer() -> Canvas:
    """A is multiplied by B1 to make the gate, and by B2. SiLU of the gate multiplies the other
    product, and the result is quantised into the codes D and the scales SFD."""
    f = Canvas(150, "Both products and `H` stay on the chip. Only codes and scales are written.")
    shared = f.box(10, 58, 96, 34, "`A`, `SFA`", "load")
    combine = f.box(312, 50, 128, 50, "`silu(gate) * up`", "threads")
    for y, number, name in ((10, 1, "gate"), (106, 2, "up")):
        product = f.box(166, y, 96, 34, f"`{name}`", "mma")
        f.arrow(f.box(10, y, 96, 34, f"`B{number}`, `SFB{number}`", "load").right(), product.left())
        f.arrow(shared.right(), product.left(0.85 if number == 1 else 0.15))
        f.arrow(product.right(), combine.left(0.25 if number == 1 else 0.75))
    quantise = f.box(480, 50, 104, 50, "quantise\nby 16", "threads heavy")
    f.arrow(combine.right(), quantise.left(), label="`H`")
    for y, name in ((28, "`D`"), (88, "`SFD`")):
        f.arrow(quantise.right(), f.box(630, y, 80, 34, name, "store").left())
    return f


def promotion() -> Canvas:
    """The tensor core sums 128 of K into the registers named partial. Threads multiply those by
    the two scales and add them to the registers named acc."""
    f = Canvas(76, "The tensor core makes short sums, and threads make the long one.")
    stops = [("a block of\n`As` and `Bs`", "load"), ("`partial`\nstarts afresh", "mma")]
    stops += [("`acc`\nall of K", "threads heavy")]
    f.chain(14, stops, ["four `wgmma`s", "× both scales, then add"], 130)
    return f


def promotion_turns() -> Canvas:
    """The tensor core runs a half for consumer 0, then one for consumer 1, and so on. Each consumer
    promotes its last half while the other's MMAs run."""
    f = Canvas(128, "A consumer has one turn of the other's in which to promote and issue again.")
    core: Spans = [
        (4 * turn, 4, f"consumer {turn % 2}, half {turn // 2}", "mma") for turn in range(4)
    ]
    rows = {"tensor core": core}
    for who in range(2):
        spans: Spans = []
        for turn in range(4):
            if turn % 2 == who:
                spans += [(4 * turn, 4, "waits", "idle")]
            else:
                spans += [(4 * turn, 2.4, "promotes", "threads heavy")]
                spans += [(4 * turn + 2.4, 1.6, "issues", "threads")]
        rows[f"consumer {who}"] = spans
    f.rows_in_time((96, 12), 38, rows)
    return f
