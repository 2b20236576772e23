"""Module 1: threads, sectors, banks, latency and reductions."""

from collections.abc import Sequence
from math import log10

import numpy as np

from autograder import simulate
from autograder.core.cards import facts
from autograder.timing.card import load_card
from tools.figures.canvas import Canvas, Marked, Spans
from tools.figures.sources import names_beside


def threads_to_elements() -> Canvas:
    """Three CTAs of 256 threads stand over three consecutive runs of an array. Thread 2 of CTA 1
    points at element 258."""
    f = Canvas(146, "Every thread runs the same code, and finds its own element from two numbers.")
    for cta in range(3):
        x = 40 + 224 * cta
        f.frame(x, 8, 216, 58, f"`cta` = {cta}")
        for place, thread in enumerate((0, 1, 2, None, 255)):
            heavy = " heavy" * ((cta, thread) == (1, 2))
            left, known = x + 8 + 40 * place, thread is not None
            box = f.box(left, 32, 40, 26, thread if known else "…", "threads" + heavy)
            element = f.box(left, 108, 40, 26, cta * 256 + (thread or 0) if known else "…", heavy)
            if heavy:
                f.arrow(box.bottom(), element.top(), label="`i = cta * 256 + thread`")
    f.text(34, 121, "`A`", "end")
    return f


def transpose_sectors() -> Canvas:
    """One warp of the direct transpose. Its load covers four whole sectors along one row of A. Its
    store uses one float in each of 32 sectors down a column of B."""
    a = np.zeros((64, 64), "float32")
    trace = simulate(
        names_beside("memory.transpose")["direct_transpose"](64, 64), a, a.copy()
    ).trace
    f = Canvas(
        190, "One warp's load and store. Each box is a sector, and each mark a float in use."
    )
    for x, family, name in (
        (50, "ld.global", "loads a row of `A`"),
        (400, "st.global", "stores a column of `B`"),
    ):
        offsets = next(step.offsets for step in trace if step.instruction == family)
        assert offsets is not None
        used = {(offset // 256, offset % 256 // 32) for offset in offsets.tolist()}
        f.text(x + 140, 16, f"{name}: {len(used)} sectors", "bold")
        for row, column in np.ndindex(7, 5):
            f.box(x + 56 * column, 32 + 19 * row, 56, 19, kind="heavy" * ((row, column) in used))
        for offset in offsets[offsets < 7 * 256].tolist():
            f.box(x + offset % 256 // 4 * 7 + 1, 35 + offset // 256 * 19, 5, 13, kind="access")
        f.text(x + 140, 176, "the top left of the matrix", "small")
    return f


def tile_turn() -> Canvas:
    """A tile of A is read along its rows into shared memory. After a barrier, shared memory is read
    down its columns, and B is written along its rows."""
    f = Canvas(
        170, "Both global matrices are used along rows. Only shared memory is read downwards."
    )
    titles = "a tile of `A`", "`tile`, filled", "`tile`, read", "a tile of `B`"
    grids = []
    for place, title in enumerate(titles):

        def cell(row: int, column: int, place: int = place) -> Marked:
            number = column * 4 + row if place == 3 else row * 4 + column
            lit = column == 1 if place == 2 else row == 1
            return number, "access heavy" * lit

        grids.append(f.grid((14 + 195 * place, 40), (4, 4), (27, 27), cell, title))
    for left, right, way in zip(
        grids, grids[1:], ("coalesced", "`cta_sync()`", "coalesced"), strict=False
    ):
        f.arrow(left.right(), right.left(), label=way, signal="sync" in way)
    return f


def _bank_table(f: Canvas, y: float, rows: int, words: Sequence[int], title: str) -> None:
    """Shared memory as 32 columns, with the lane that wants each word."""

    def cell(row: int, bank: int) -> Marked:
        lanes = [lane for lane, word in enumerate(words) if word == 32 * row + bank]
        label = f"×{len(lanes)}" if len(lanes) > 1 else "".join(map(str, lanes))
        return label, "access heavy" if lanes else ""

    wavefronts = max(sum(word % 32 == bank for word in set(words)) for bank in range(32))
    f.text(48, y - 10, f"{title}: {wavefronts} wavefront{'s' * (wavefronts > 1)}", "start bold")
    f.grid((48, y), (rows, 32), (20.5, 18), cell, rows=[f"row {row}" for row in range(rows)])


def _bank_numbers(f: Canvas, y: float) -> None:
    f.text(43, y, "bank", "end small")
    for bank in range(0, 32, 4):
        f.text(58 + 20.5 * bank, y, bank, "small")


def column_in_one_bank() -> Canvas:
    """Shared memory as a table of 32 banks. The lanes that read a column of a 64-wide tile all want
    bank 3, two rows of the table apart."""
    f = Canvas(
        150, "Numbers are lanes. A row of the tile fills two rows here, so a column has one bank."
    )
    _bank_table(f, 28, 5, [64 * lane + 3 for lane in range(32)], "lane `x` reads `tile[x, 3]`")
    _bank_numbers(f, 128)
    return f


def thread_hierarchy() -> Canvas:
    """A launch holds CTAs, a CTA holds warpgroups, a warpgroup holds four warps, and a warp holds
    32 lanes."""
    f = Canvas(196, "Each level opens out one box of the level above.")
    levels = {
        "a launch": ["CTA 0", "CTA 1", "CTA 2", "…"],
        "a CTA": ["warpgroup 0", "warpgroup 1"],
        "a warpgroup": [f"warp {warp}" for warp in range(4)],
        "a warp": [str(lane) for lane in range(32)],
    }
    for row, (name, parts) in enumerate(levels.items()):
        y, width = 10 + 50 * row, 608 / len(parts)
        f.text(92, y + 13, name, "end")
        f.strip((100, y), 26, [(width, part, "threads") for part in parts])
        if row < 3:
            f.box(100 + width, y, width, 26, kind="open heavy")
            f.line((100 + width, y + 26), (100, y + 50), style="signal")
            f.line((100 + 2 * width, y + 26), (708, y + 50), style="signal")
    return f


def sectors() -> Canvas:
    """Nine sectors of eight floats, three times. Consecutive floats use four sectors. Shifted by
    one float they use five. Every second float uses eight, each half empty."""
    f = Canvas(170, "Marks are the floats that a warp asks for. It pays for every heavy box.")
    for row, (name, stride, offset) in enumerate(
        [("A[l]", 1, 0), ("A[l + 1]", 1, 1), ("A[2 * l]", 2, 0)]
    ):
        y, floats = 30 + 46 * row, [offset + stride * lane for lane in range(32)]
        used = {index // 8 for index in floats}
        f.text(76, y + 14, f"`{name}`", "end")
        f.strip(
            (84, y), 28, [(60, "", "heavy" if sector in used else "idle") for sector in range(9)]
        )
        for index in floats:
            f.box(85.5 + index * 7.5, y + 5, 4.5, 18, kind="access")
        f.text(632, y + 14, f"{len(used)} sectors", "start bold")
    for sector in range(0, 10, 2):
        f.text(84 + 60 * sector, 16, f"byte {32 * sector}", "small")
    return f


def bank_conflicts() -> Canvas:
    """Two tables of 32 banks. With a stride of one word each lane has a bank to itself. With a
    stride of two, lanes 0 and 16 share bank 0, and half of the banks are unused."""
    f = Canvas(164, "Numbers are lanes. A load takes as many wavefronts as its fullest column.")
    _bank_table(f, 28, 2, range(32), "lane `l` reads word `l`")
    _bank_table(f, 100, 2, range(0, 64, 2), "lane `l` reads word `2 * l`")
    _bank_numbers(f, 146)
    return f


def broadcast() -> Canvas:
    """All 32 lanes want word 5. Its bank reads it once and hands it to all of them."""
    f = Canvas(92, "One word for many lanes is no conflict.")
    _bank_table(f, 28, 2, [5] * 32, "every lane reads word 5")
    _bank_numbers(f, 74)
    return f


def memory_hierarchy() -> Canvas:
    """Registers, shared memory and L1, L2 and HBM in a row. Each is further away than the
    last. The first two belong to one SM, and the last two to the whole card."""
    f = Canvas(132, "A load is answered by the nearest level that holds its sector.")
    f.frame(10, 8, 316, 110, "each SM has its own")
    f.frame(352, 8, 358, 110, "the whole card shares")
    boxes = [
        f.box(20, 56, 100, 36, "registers\n256 KiB", "threads"),
        f.box(160, 50, 156, 48, "shared memory and L1\n256 KiB", "access"),
        f.box(362, 42, 140, 64, "L2 cache\n126 MB", "access"),
        f.box(542, 34, 158, 78, "HBM\nall of global memory"),
    ]
    for near, far in zip(boxes, boxes[1:], strict=False):
        f.arrow(far.left(), (near.right()[0], far.left()[1]))
    return f


def pointer_chase() -> Canvas:
    """Three independent loads overlap and finish almost together. Three loads of a chase run one
    after the other, and take three whole latencies."""
    f = Canvas(158, "Only loads that depend on each other show the latency.")
    rows: dict[str, Spans] = {
        name: [(0.2 * i, 4, f"`A[{i}]`", "access")]
        for i, name in enumerate(("", "independent", " "))
    }
    rows["a chase"] = [
        (4 * i, 4, f"`ring[{slot}]`", "access heavy") for i, slot in enumerate((0, 2, 1))
    ]
    f.rows_in_time((100, 14), 50, rows)
    return f


def bytes_in_flight() -> Canvas:
    """Two pipes from memory to an SM, as long as the latency and as wide as the bandwidth. One
    holds a few loads and is mostly empty. The other is full."""
    f = Canvas(190, "To use the whole width, the whole area must be full: bandwidth × latency.")
    for y, name, every in ((28, "few loads\nin flight", 7), (108, "enough", 1)):

        def cell(row: int, column: int, every: int = every) -> Marked:
            return "", "idle" if (3 * row + column) % every else "access"

        pipe = f.grid((170, y), (3, 14), (30, 18), cell)
        f.arrow(f.box(90, y, 56, 54, "HBM").right(), pipe.left())
        f.arrow(pipe.right(), f.box(614, y, 56, 54, "SM", "threads").left())
        f.text(80, y + 27, name, "end")
    f.text(380, 14, "length: the latency.   height: the bandwidth.   a box: one load", "small")
    return f


def butterfly() -> Canvas:
    """Eight lanes exchange values at distances 1, 2 and 4. After each exchange twice as many lanes
    agree, and after the third all eight hold the largest value."""
    f = Canvas(
        196, "Each lane keeps the larger of its own value and that of lane `lane ^ distance`."
    )
    values = [3, 1, 4, 1, 5, 9, 2, 6]
    for step in range(4):
        y, distance = 24 + 48 * step, 1 << step
        for lane, value in enumerate(values):
            f.box(130 + 70 * lane, y, 44, 22, value, "threads" + " heavy" * (value == 9))
            if step < 3:
                f.line(
                    (152 + 70 * (lane ^ distance), y + 22), (152 + 70 * lane, y + 48), style="faint"
                )
        if step < 3:
            f.text(112, y + 35, f"distance {distance}", "end")
            values = [max(value, values[lane ^ distance]) for lane, value in enumerate(values)]
    for lane in range(8):
        f.text(152 + 70 * lane, 12, f"lane {lane}", "small")
    return f


def cta_sum() -> Canvas:
    """Four warps each reduce their 32 values to one and store it in shared memory. After a barrier
    every thread reads all four."""
    f = Canvas(176, "One number for each warp crosses shared memory, behind one barrier.")
    for warp in range(4):
        box = f.box(110 + 150 * warp, 10, 140, 30, f"warp {warp}: `warp_sum`", "threads")
        slot = f.box(255 + 75 * warp, 72, 75, 26, f"sum {warp}", "access")
        f.arrow(box.bottom(), slot.top())
    f.text(245, 85, "`partial`", "end")
    f.line((110, 114), (700, 114), style="signal")
    f.text(104, 114, "`cta_sync()`", "end")
    f.arrow((405, 98), f.box(110, 136, 590, 30, "every thread adds the four", "threads").top())
    return f


def roofline() -> Canvas:
    """A log-log plot of FLOP per second against FLOP per byte. The ceiling rises along the memory's
    slope, then turns flat at the tensor cores' peak. Vector add sits far down the slope."""
    card = load_card("B200").figures
    bandwidth = card.hbm_rate * card.boost_clock
    peak = card.tensor_rate * facts("B200").sms * card.tensor_clock
    f = Canvas(
        230, "The ceiling of a B200, from the time model's figures. Both axes are logarithmic."
    )

    def at(intensity: float) -> tuple[float, float]:
        rate = min(peak, intensity * bandwidth)
        return 90 + 108 * (log10(intensity) + 1.5), 190 - 40 * (log10(rate) - 11.2)

    f.line((90, 10), (90, 190), (700, 190), style="faint")
    f.line(at(0.04), at(peak / bandwidth), at(10**4))
    for power in range(-1, 5):
        f.text(at(10**power)[0], 200, f"{10**power:,g}", "small")
    f.text(395, 216, "arithmetic intensity, FLOP per byte", "small")
    for power in (0, 1, 2, 3):
        f.text(84, 190 - 40 * (power + 0.8), f"{10**power:,} TFLOP/s", "end small")
    x, y = at(1 / 12)
    f.box(x - 4, y - 4, 8, 8, kind="access heavy")
    f.text(x + 14, y + 6, "vector add", "start")
    f.text(370, 118, f"memory-bound:\n{bandwidth / 1e12:.1f} TB/s sustained", "start")
    f.text(600, 48, f"compute-bound:\n{peak / 1e12:,.0f} TFLOP/s sustained")
    return f
