"""Module 4: each rung's data flow."""

from autograder.core.cards import facts
from tools.figures.canvas import Canvas, Marked, Spans
from tools.figures.sources import names_beside


def tiles_and_blocks() -> Canvas:
    """A, B transposed and D as grids. One tile of D is marked, with the row of blocks of A and the
    column of blocks of B that it sums over."""
    f = Canvas(176, "Tile (1, 2) of `D` sums one product for each block `k`.")

    def operand(chosen: bool, k: int) -> Marked:
        return (f"k={k}", "load" + " heavy" * (k == 1)) if chosen else ("", "")

    f.grid((50, 34), (3, 4), (36, 44), lambda m, k: operand(m == 1, k), "`A`: M × K")
    f.grid((260, 48), (4, 4), (44, 26), lambda k, n: operand(n == 2, k), "`B.T`: K × N")
    f.grid(
        (506, 34),
        (3, 4),
        (44, 44),
        lambda m, n: ("1, 2", "mma heavy") if (m, n) == (1, 2) else ("", ""),
        "`D`: M × N",
    )
    f.text(227, 100, "@")
    f.text(471, 100, "=")
    return f


def rung_tile() -> Canvas:
    """Threads copy blocks from global to shared memory. The tensor core multiplies them into tensor
    memory. Threads read the sums into registers and store them to D."""
    f = Canvas(76, "Rung 1. Threads do all of the moving, and the tensor core only multiplies.")
    stops = [
        ("`A`, `B`\nglobal", ""),
        ("`cta.A`, `cta.B`\nshared", "access"),
        ("`cta.sums`\nTMEM", "mma"),
    ]
    stops += [("registers", "threads"), ("`D`\nglobal", "")]
    f.chain(16, stops, ("threads", "tensor\ncore", "threads", "threads"), width=98)
    return f


def rung_k_loop() -> Canvas:
    """Threads copy a block, the tensor core multiplies it, and only then do the threads copy the
    next. Each MMA completes one phase of the barrier consumed."""
    f = Canvas(130, "Rung 2. With one buffer, copying and multiplying take turns.")
    f.rows_in_time(
        (100, 12),
        50,
        {
            "threads": [(4 * k, 3, f"copy block {k}", "access") for k in range(3)],
            "tensor core": [(4 * k + 3, 1, "MMA", "mma") for k in range(3)],
            "`consumed`": [(4 * k, 4, f"phase {k}", "barrier") for k in range(3)],
        },
    )
    return f


def rung_grid() -> Canvas:
    """Ten tiles on a card of four SMs run in three waves. In the last wave two SMs have no tile."""
    f = Canvas(158, "Rung 3, on a card of four SMs. Ten tiles take three waves, as twelve would.")

    def tiles_of(sm: int) -> Spans:
        marks = [(f"tile {t}", "mma") if t < 10 else ("idle", "idle") for t in range(sm, 12, 4)]
        return [(4 * wave, 3.9, *mark) for wave, mark in enumerate(marks)]

    f.rows_in_time((70, 12), 53, {f"SM {sm}": tiles_of(sm) for sm in range(4)})
    return f


def rung_tma() -> Canvas:
    """TMA loads blocks into shared memory, the tensor core multiplies them, threads move the sums
    to a staging buffer, and TMA stores that to D."""
    f = Canvas(
        100, "Rung 4. Engines now touch global memory, and threads only turn sums into halves."
    )
    stops = [
        ("`A`, `B`\nglobal", ""),
        ("`cta.A`, `cta.B`\nshared", "load"),
        ("`cta.sums`\nTMEM", "mma"),
    ]
    stops += [("`cta.staging`\nshared", "store"), ("`D`\nglobal", "")]
    boxes = f.chain(16, stops, ("TMA", "tensor\ncore", "threads", "TMA"), width=98)
    for box, news in zip(
        boxes[1:], ("`loaded`", "`consumed`", "a barrier", "the group"), strict=True
    ):
        f.text(box.bottom()[0], 82, f"announced by\n{news}", "small")
    return f


def _stages(count: int, load: float, blocks: int) -> dict[str, Spans]:
    """A ring in which each stage is refilled as soon as its MMA has finished."""
    rows: dict[str, Spans] = {f"stage {stage}": [] for stage in range(count)}
    free, idle_from = [0.0] * count, 0.0
    for k in range(blocks):
        stage = k % count
        start = max(free[stage] + load, idle_from)
        rows[f"stage {stage}"] += [
            (free[stage], load, f"load {k}", "load"),
            (start, 1, f"MMA {k}", "mma"),
        ]
        free[stage] = idle_from = start + 1
    return rows


def rung_pipeline() -> Canvas:
    """Two stages of a ring. While one is multiplied the other is loading, and each is refilled as
    soon as its MMA has finished."""
    f = Canvas(
        102, "Rung 5. Two loads are in flight, and a stage is refilled once its MMA is done."
    )
    f.rows_in_time((70, 12), 54, _stages(2, 2.5, 6))
    return f


def rung_persistent() -> Canvas:
    """Five by four tiles, numbered row by row and in groups of three rows. The first six tiles
    touch six strips of the operands in one order, and five in the other."""
    tile_at = names_beside("gemm.persistent")["tile_at"]
    f = Canvas(
        176, "Rung 6. The first six tiles, in two orders. A squarer patch reads fewer strips."
    )
    for x, group, name in ((110, 1, "row by row"), (440, 3, "groups of 3")):
        order = {tuple(map(int, tile_at(index, 5, 4, group))): index for index in range(20)}
        first = [tile for tile, index in order.items() if index < 6]
        rows, columns = ({tile[axis] for tile in first} for axis in (0, 1))

        def cell(m: int, n: int, order: dict = order) -> Marked:
            return order[m, n], "mma heavy" * (order[m, n] < 6)

        of_a, of_b = ["`A`"] * len(rows), ["`B`"] * len(columns)
        f.grid(
            (x, 40),
            (5, 4),
            (42, 25),
            cell,
            f"{name}: {len(rows) + len(columns)} strips",
            of_a,
            of_b,
        )
    return f


def rung_roles() -> Canvas:
    """The loader, the issuer and the writer in a row. The ring lies between the first two, with the
    barriers loaded and consumed. Tensor memory lies between the last two, with summed and
    drained."""
    f = Canvas(124, "Rung 7. Each buffer has a barrier that says full, and one that says free.")
    roles = [
        ("loader\n(drives TMA)", "load"),
        ("issuer\n(drives the\ntensor core)", "mma"),
        ("writer\n(a warpgroup)", "store"),
    ]
    buffers = [
        ("the ring\n`cta.A`, `cta.B`", "loaded", "consumed"),
        ("TMEM\n`cta.sums`", "summed", "drained"),
    ]
    f.between_roles(12, roles, buffers)
    return f


def rung_deep_ring() -> Canvas:
    """A ring of three stages in which a load takes two MMAs' time. The MMAs follow each other with
    no gap."""
    f = Canvas(130, "Rung 8. If a lap took three MMAs' time, three stages would leave no gap.")
    f.rows_in_time((70, 12), 57, _stages(3, 2, 9))
    return f


def _pair(f: Canvas, consumers: int) -> None:
    height = 112 / consumers / 2
    for rank in (0, 1):
        f.box(300 + 180 * rank, 10, 180, 34, f"128 rows of `B`, in CTA {rank}", "load")
        for consumer in range(consumers):
            y = 60 + (consumers * rank + consumer) * height + 6 * rank
            f.box(70, y, 190, height, f"128 rows of `A`, in CTA {rank}", "load")
            whose = f"consumer {consumer}'s sums" if consumers > 1 else "128 × 256 sums"
            f.box(
                300,
                y,
                360,
                height,
                f"{whose}, in CTA {rank}'s TMEM",
                "mma" + " heavy" * (rank == 0),
            )
            f.arrow((260, y + height / 2), (300, y + height / 2))
        f.arrow((390 + 180 * rank, 44), (390 + 180 * rank, 60))


def rung_pair() -> Canvas:
    """A 256 by 256 tile. Each CTA holds half of A and half of B in its shared memory, and the sums
    for its own rows across all 256 columns in its tensor memory."""
    f = Canvas(184, "Rung 9. Each CTA loads half of `B`, and its tensor core reads both halves.")
    _pair(f, 1)
    return f


def rung_consumers() -> Canvas:
    """A 512 by 256 tile. Each CTA holds two blocks of A and two accumulators, and all four are
    multiplied by the same B."""
    f = Canvas(184, "Rung 10. The same `B` now meets twice as many rows of `A`.")
    _pair(f, 2)
    return f


def rung_overlap() -> Canvas:
    """The two halves of tensor memory in time. While tile 1 is summed in one half, tile 0 is
    written out from the other."""
    f = Canvas(102, "Rung 11. One slot is always being summed, so the tensor core does not stop.")

    def slot(first: int) -> Spans:
        sums: Spans = [(3 * tile, 3, f"sum tile {tile}", "mma") for tile in (first, first + 2)]
        return sums + [(3 * tile + 3, 1.6, f"write {tile}", "store") for tile in (first, first + 2)]

    f.rows_in_time((130, 12), 42, {"columns 0–255": slot(0), "columns 256–511": slot(1)})
    return f


def rung_dynamic() -> Canvas:
    """A running cluster's scheduler cancels the next cluster in the queue of those that have not
    started. The answer names its tile, and all the roles read it."""
    f = Canvas(186, "Rung 12. A running cluster takes over the tile of one that never starts.")
    pairs = facts("B200").sms // 2
    queue = [
        (70, f"tile {pairs}", "fault heavy"),
        *((70, f"tile {pairs + i}", "idle") for i in (1, 2)),
        (40, "…", "idle"),
    ]
    f.text(575, 22, "clusters that have not started", "bold")
    waiting = f.strip((450, 36), 36, queue)
    f.frame(10, 8, 330, 170, "a running cluster")
    scheduler = f.box(200, 36, 124, 36, "scheduler", "threads")
    answer = f.box(200, 124, 124, 40, "`answer`\n16 bytes", "load")
    roles = f.box(24, 124, 100, 40, "loader, issuer\nand writer", "mma")
    f.arrow(scheduler.right(), waiting.left(), label="`try_cancel`", signal=True)
    f.arrow((485, 72), (485, 144), answer.right(), label="its first CTA's id")
    f.arrow(answer.left(), roles.right(), label="`answered`")
    f.arrow(roles.top(), (74, 54), scheduler.left(), label="`read`", signal=True)
    return f


def rung_capstone() -> Canvas:
    """Tiles cover a matrix that they do not divide, and hang over its right and bottom edges.
    Beside it, the epilogue adds the bias, applies SiLU and rounds before the store."""
    f = Canvas(
        186, "Rung 13. TMA deals with the overhang. Your own loads of `bias` must do so too."
    )
    f.grid((30, 30), (3, 4), (56, 48), lambda m, n: ("", "idle"), "tiles over `D`")
    f.box(30, 30, 190, 116, "M × N", "mma heavy")
    steps = [
        ("sums, in fp32", "mma"),
        ("+ `bias[column]`", "threads"),
        ("SiLU, then round once", "threads"),
        ("TMA store", "store"),
    ]
    boxes = [f.box(420, 12 + 44 * row, 200, 28, *step) for row, step in enumerate(steps)]
    for above, below in zip(boxes, boxes[1:], strict=False):
        f.arrow(above.bottom(), below.top())
    return f


def wait_cycle() -> Canvas:
    """Two roles each wait on a barrier that only the other would arrive on, so the arrows form a
    closed loop."""
    f = Canvas(150, "A hang is a loop. Follow it round, and find the wait that should have passed.")
    first = f.box(70, 52, 130, 44, "one role", "threads")
    second = f.box(520, 52, 130, 44, "another role", "threads")
    full = f.box(295, 10, 130, 32, "“full”", "barrier")
    free = f.box(295, 106, 130, 32, "“free”", "barrier")
    f.arrow(second.top(), (585, 26), full.right(), signal=True)
    f.arrow(full.left(), (135, 26), first.top(), label="needs an arrival from", signal=True)
    f.arrow(first.bottom(), (135, 122), free.left(), signal=True)
    f.arrow(free.right(), (585, 122), second.bottom(), label="needs an arrival from", signal=True)
    f.text(505, 17, "waits on", "small")
    f.text(215, 113, "waits on", "small")
    return f
