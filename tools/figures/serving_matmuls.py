"""Module 8: the skinny and grouped GEMMs."""

from itertools import accumulate

from tools.figures.canvas import Canvas, Marked, Spans
from tools.figures.sources import names_beside


def gemv_rows() -> Canvas:
    """The one row of X lies above the rows of W, cut into the same steps of 256. One row of W is
    marked, with the single result that it gives. One of its steps is enlarged into 32 lanes."""
    f = Canvas(222, "Every weight is used once, so the time is that of reading `W`.")
    f.text(100, 23, "`X`: 1 × `K`", "end")
    f.grid((110, 12), (1, 4), (120, 22), lambda *_: ("256 features", "threads"))

    def weights(row: int, step: int) -> Marked:
        return ("256 weights", "load heavy") if row == 4 else ("", "load")

    f.text(100, 100, "`W`: `N` × `K`", "end")
    w = f.grid((110, 50), (5, 4), (120, 20), weights)
    y = f.grid(
        (650, 50), (5, 1), (40, 20), lambda row, _: ("", "store" + " heavy" * (row == 4)), "`Y`"
    )
    f.arrow(w.right(0.9), y.left(0.9), label="sum")
    lanes = f.grid((110, 180), (1, 32), (15, 20), lambda *_: ("", "access"))
    f.line(w.bottom(0.25), lanes.top(0), style="faint")
    f.line(w.bottom(0.5), lanes.top(1), style="faint")
    f.text(350, 211, "one load by a warp: 32 lanes of 16 bytes", "small")
    return f


def split_k() -> Canvas:
    """On the left, each of two tiles of W has a CTA for all of K, and two of four SMs are idle. On
    the right, each tile's K is cut in two, and four CTAs work, whose sums are added in pairs."""
    f = Canvas(150, "Splitting `K` fills the card, and leaves partial sums to be added.")
    tiles = ["tile 0", "tile 1"]
    f.grid(
        (60, 44), (2, 1), (240, 32), lambda t, _: (f"CTA {t}", "load"), "no split", tiles, ["`K`"]
    )
    parts = ["`part` 0", "`part` 1"]
    split = f.grid(
        (380, 44),
        (2, 2),
        (120, 32),
        lambda t, p: (f"CTA {2 * t + p}", "load"),
        "`splits` = 2",
        tiles,
        parts,
    )
    for tile in range(2):
        total = f.box(656, 47 + 32 * tile, 54, 26, "add", "store heavy")
        f.arrow(split.right(0.25 + tile / 2), total.left())
    for x, working in ((60, 2), (380, 4)):
        sms = [(60, f"SM {sm}", "mma") if sm < working else (60, "idle", "idle") for sm in range(4)]
        f.strip((x, 120), 24, sms)
    return f


def exchanged_pieces() -> Canvas:
    """Two ranks each hold partial sums for the same four pieces. Rank 0 owns the first two and rank
    1 the last two. Each sends the pieces that it does not own to the other's inbox."""
    f = Canvas(160, "Each rank adds up and stores its own `share` of the pieces, here two of four.")
    for rank, (y, towards) in enumerate(((10, 1), (110, -1))):
        f.text(90, y + 18, f"`rank` {rank}", "end bold")
        for piece in range(4):
            owned = piece // 2 == rank
            label = f"piece {piece}: owned" if owned else f"piece {piece}"
            box = f.box(100 + 145 * piece, y, 135, 36, label, "mma heavy" if owned else "")
            if not owned:
                x, edge = box.at(0.3, towards > 0)
                f.arrow((x, edge), (x, edge + 64 * towards), label="to `inbox`")
    return f


_CTAS, _TILES, _BLOCKS = 4, 5, 4


def _segments(me: int) -> list[tuple[int, int, int]]:
    return list(names_beside("serving.segments")["segments"](me, _CTAS, _TILES, _BLOCKS))


def stream_k_shares() -> Canvas:
    """Five tiles of four blocks on four SMs. With a CTA for each tile, one SM sums eight blocks and
    the rest idle for half of the time. With stream-K each sums five, in two segments."""
    f = Canvas(
        270, "Five tiles of four blocks on four SMs take 8 steps whole, and 5 in equal shares."
    )
    whole: dict[str, Spans] = {}
    shared: dict[str, Spans] = {}
    for me in range(_CTAS):
        second = (f"tile {_CTAS}", "mma") if me == 0 else ("idle", "idle")
        whole[f"SM {me}"] = [(0, _BLOCKS, f"tile {me}", "mma"), (_BLOCKS, _BLOCKS, *second)]
        starts = accumulate((count for _, _, count in _segments(me)), initial=0)
        shared[f"CTA {me}"] = [
            (at, count, f"tile {tile}", "mma")
            for at, (tile, _, count) in zip(starts, _segments(me), strict=False)
        ]
    for y, title, rows in ((8, "whole\ntiles", whole), (134, "stream-K", shared)):
        f.text(44, y + 53, title, "bold")
        f.rows_in_time((140, y), 70, rows, "blocks summed" * (rows is shared))
    return f


def fix_up() -> Canvas:
    """One tile is shared by three CTAs. The second and third sum their parts at the start of their
    shares, and save them. The first sums its part last, then adds theirs in order and stores."""
    f = Canvas(134, "The owner reaches the tile last, when the other parts are mostly `ready`.")
    rows: dict[str, Spans] = {
        "owner, `me`": [
            (0, 3, "earlier tiles", ""),
            (3, 2, "first part", "mma heavy"),
            (5, 1, "add 1", "threads"),
            (6, 1, "add 2", "threads"),
            (7, 1, "store", "store"),
        ],
        "`me + 1`": [
            (0, 4.2, "middle part: all of its share", "mma heavy"),
            (4.2, 0.8, "save", "store"),
        ],
        "`me + 2`": [
            (0, 1.5, "last part", "mma heavy"),
            (1.5, 0.8, "save", "store"),
            (2.3, 2.7, "later tiles", ""),
        ],
    }
    f.rows_in_time((104, 12), 74, rows, "")
    f.arrow((474, 51), (511, 51), (511, 34), signal=True)
    f.arrow((245, 90), (245, 98), (585, 98), (585, 34), signal=True)
    f.text(592, 66, "`partials`, `ready`", "start small")
    f.arrow((104, 112), (706, 112), label="time (a sketch, not to scale)", below=True)
    return f


def expert_groups() -> Canvas:
    """The rows of X are sorted into groups of 300, 0, 40 and 170 tokens. Each group is covered by
    tiles of 128 rows from its own start, so its last tile hangs over into the next group."""
    f = Canvas(150, "Tiles start where their group does. What hangs over must not be stored.")
    sizes, scale, left = (300, 0, 40, 170), 1.0, 100
    starts = list(accumulate(sizes, initial=0))
    f.text(left - 8, 42, "rows of `X`", "end")
    for start in set(starts):
        f.text(left + start * scale, 20, start, "small")
    f.text(left - 20, 20, "`starts`", "end small")
    y = 64
    for expert, (start, size) in enumerate(zip(starts, sizes, strict=False)):
        if not size:
            continue
        f.box(
            left + start * scale,
            30,
            size * scale,
            24,
            f"group {expert}" if size > 60 else expert,
            "load",
        )
        f.text(left - 8, y + 11, f"expert {expert}", "end")
        for top in range(0, size, 128):
            kept = min(size - top, 128)
            over = [((128 - kept) * scale, "not stored", "idle")] * (kept < 128)
            f.strip((left + (start + top) * scale, y), 22, [(kept * scale, kept, "mma"), *over])
        y += 28
    f.text(left + 436, 75, "Expert 1 has no tokens.", "start small")
    return f
