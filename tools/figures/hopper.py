"""Module 6: the Hopper track."""

from tools.figures.canvas import Canvas, Marked, Spans
from tools.figures.sources import names_beside


def wgmma_operands() -> Canvas:
    """Each of four warps multiplies its own 16 rows of A by all of B, both in shared memory, into
    16 rows of sums in its own registers."""
    f = Canvas(186, "One `wgmma`. The sums stay in the registers of the warps that issue it.")
    b = f.box(300, 8, 360, 32, "`B`: n × 16, in shared memory", "load")
    a = f.grid(
        (70, 62),
        (4, 1),
        (150, 29),
        lambda w, _: (f"rows {16 * w}–{16 * w + 15}", "load"),
        "`A`: 64 × 16, shared",
    )
    sums = f.grid(
        (300, 62), (4, 1), (360, 29), lambda w, _: (f"16 × n sums, in warp {w}'s registers", "mma")
    )
    f.arrow(b.bottom(), sums.top())
    for warp in range(4):
        f.arrow(a.right((warp + 0.5) / 4), sums.left((warp + 0.5) / 4))
    return f


def panels() -> Canvas:
    """A tile with 128 columns is stored as two panels of 64, one after the other. A panel is a
    stack of atoms of eight rows. One instruction reads a strip of 16 columns down one panel."""
    f = Canvas(170, "Numbers give the atoms' order in memory, for a tile of 32 × 128.")
    rows = [f"rows {8 * atom}–{8 * atom + 7}" for atom in range(4)]
    names = [f"panel {panel}: 64 columns" for panel in (0, 1)]
    f.grid(
        (110, 30), (4, 2), (285, 28), lambda r, p: (f"atom {4 * p + r}", "load"), "", rows, names
    )
    f.box(110, 30, 70, 112, kind="mma heavy")
    f.text(145, 154, "one `wgmma`", "small")
    return f


def hopper_roles() -> Canvas:
    """A producer thread fills a ring that two consumer warpgroups read. Below, the registers: equal
    at launch, and after setmaxnreg mostly with the consumers."""
    f = Canvas(200, "The consumers both multiply and store, so they take the producer's registers.")
    roles = [("producer\n(drives TMA)", "load"), ("two\nconsumers\n(`wgmma`)", "mma")]
    f.between_roles(10, roles, [("the ring\n`As`, `Bs`", "loaded", "consumed")])
    names, kinds = ("consumer 0", "consumer 1", "producer"), ("mma", "mma", "load")
    for y, when, widths in (
        (128, "at launch", (200, 200, 200)),
        (162, "after trading", (262, 262, 76)),
    ):
        f.text(100, y + 14, when, "end")
        f.strip((108, y), 28, list(zip(widths, names, kinds, strict=True)))
    return f


def shared_b() -> Canvas:
    """Two CTAs each load their own A and half of B. Each half of B is delivered to both rings."""
    f = Canvas(166, "Each CTA asks for half of `B`, and receives all of it.")
    for rank in (0, 1):
        x = 20 + 360 * rank
        f.frame(x, 90, 320, 68, f"CTA {rank}")
        f.strip(
            (x + 10, 116),
            32,
            [
                (100, "its own `A`", ""),
                (100, "`B`, first half", "load"),
                (100, "`B`, second", "store"),
            ],
        )
    for rank, (name, kind) in enumerate((("first", "load"), ("second", "store"))):
        half = f.box(
            130 + 260 * rank, 10, 200, 30, f"CTA {rank} loads the {name} half", kind + " heavy"
        )
        for target in (0, 1):
            f.arrow(half.bottom(), (180 + 100 * rank + 360 * target, 116))
    return f


def fragment_rows() -> Canvas:
    """A warp's 16 rows and the first 16 columns of an accumulator, with the lane that holds each
    pair. Lane 5's four pairs are marked with their registers: two in row 1 and two in row 9."""
    position = names_beside("hopper.wgmma")["fragment_position"]
    owners = {position(0, lane, i): (lane, i) for lane in range(32) for i in range(0, 8, 2)}
    f = Canvas(280, "A row lies in four neighbouring lanes, and a lane has a part of two rows.")

    def pair(row: int, column: int) -> Marked:
        lane, i = owners[row, 2 * column]
        return (
            (f"acc {i}, {i + 1}", "mma heavy") if lane == 5 else (lane, "threads" * (row % 8 == 1))
        )

    columns = [f"{column}, {column + 1}" for column in range(0, 16, 2)]
    f.grid(
        (110, 36),
        (16, 8),
        (64, 15),
        pair,
        "the lane that holds each pair of columns, with lane 5's registers",
        [f"row {row}" for row in range(16)],
        columns,
    )
    return f


def hopper_turns() -> Canvas:
    """The two consumers take turns at the tensor core. Each one's softmax begins when its scores
    are done, and runs through its own output product and into the other's turn."""
    f = Canvas(
        130, "A softmax runs beside its own output product, and then beside the other's turn."
    )
    names = ["scores 0", "output 0", "scores 1", "output 1"] * 2
    core: Spans = [(at, 1, name, "mma" + " heavy" * ("0" in name)) for at, name in enumerate(names)]
    f.rows_in_time(
        (104, 12),
        67,
        {
            "tensor core": core,
            "warpgroup 0": [(at, 2, "softmax", "threads heavy") for at in (1, 5)],
            "warpgroup 1": [(at, 2, "softmax", "threads") for at in (3, 7)],
        },
    )
    return f
