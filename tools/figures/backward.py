"""Module 8: attention's backward pass."""

from tools.figures.canvas import Canvas, Marked, Spans
from tools.figures.sources import names_beside


def backward_blocks() -> Canvas:
    """The weights as a grid of three tiles of queries by four blocks of keys. One pair is marked.
    Its row of pairs sums to a tile of dQ, and its column to a block of dK and dV."""
    f = Canvas(236, "Each pair adds to one tile of dQ, and to one block of dK and dV.")

    def pair(tile: int, block: int) -> Marked:
        if (tile, block) == (1, 2):
            return "`shares`", "mma heavy"
        return ("+", "mma") if tile == 1 or block == 2 else ("", "idle")

    tiles, blocks = [f"Q{i}, dO{i}" for i in range(3)], [f"K{i}, V{i}" for i in range(4)]
    pairs = f.grid((130, 44), (3, 4), (80, 38), pair, "P and dS, by pairs", tiles, blocks)
    dq = f.box(570, 82, 90, 38, "dQ1", "store")
    f.arrow(pairs.right(), dq.left(), label="sum over keys")
    f.arrow(pairs.bottom(0.625), f.box(290, 196, 80, 32, "dK2, dV2", "store").top())
    f.text(338, 177, "sum over queries", "start small")
    return f


def backward_products() -> Canvas:
    """Two routes of the same shape. K and Q give the scores, threads turn them into weights, and
    those and dO add to dV. V and dO give dP, threads turn it and the weights into dS, and that and
    Q add to dK."""
    f = Canvas(
        164, "Step 3 is the upper route and step 4 the lower. Every tile has a key to a row."
    )
    routes = (
        (16, "`k`", "scores", "exp2, from\n`reference`", "weights", "dv", "× `q`ᵀ", "× `do`"),
        (108, "`v`", "dp", "`p` × (`dp` −\n`delta`)", "ds", "dk", "× `do`ᵀ", "× `q`"),
    )
    threads = []
    for y, source, made, work, rounded, total, first, second in routes:
        stops = [
            (source, "load"),
            (f"`{made}`", "mma"),
            (work, "threads"),
            (f"`{rounded}`", "mma"),
            (f"`{total}`", "mma heavy"),
        ]
        threads.append(f.chain(y, stops, [first, "read", "write", second], 90)[2])
    f.arrow(threads[0].bottom(), threads[1].top(), label="`p`, in registers")
    return f


def backward_dq() -> Canvas:
    """The transposed dS goes from registers to shared memory. An MMA with K gives dQ in tensor
    memory. Threads move it by quarters to two staging buffers, and TMA adds those to Sums in global
    memory, as other CTAs do."""
    f = Canvas(146, "A CTA has only a share of dQ, so it leaves on every turn and is added in L2.")
    stops = [
        ("`ds`\nregisters", "threads"),
        ("`ds_shared`\n(key, query)", "load"),
        ("`dq` in TMEM\n(query, d)", "mma"),
        ("`staging`\n2 quarters", "store"),
        ("`Sums`\nfloat32", "store heavy"),
    ]
    sums = f.chain(14, stops, ["store", "MMA", "threads", "TMA adds"], 90)[-1]
    others = f.box(380, 96, 190, 40, "the CTAs of the other keys")
    f.arrow(others.right(), (sums.bottom()[0], others.right()[1]), sums.bottom())
    f.text(615, 106, "TMA adds", "small")
    return f


def backward_pipeline() -> Canvas:
    """The tensor core runs S of turn 1, dK and dQ of turn 0, dP and dV of turn 1, and so on. The
    threads make turn 1's P during the three MMAs after its S, and its dS during the two after its
    dP. The reducer sends each dQ out during the next five."""
    f = Canvas(130, "The work of turn 1 has a heavy border. Its P and dS hide behind other MMAs.")

    def marked(start: float, length: float, name: str, turn: int, kind: str) -> Spans:
        return [(start, length, f"{name} {turn}", kind + " heavy" * (turn == 1))]

    core: Spans = []
    threads: Spans = marked(0, 1, "dS", 0, "threads")
    for turn, start in ((1, 0), (2, 5)):
        for at, (name, lag) in enumerate((("S", 0), ("dK", 1), ("dQ", 1), ("dP", 0), ("dV", 0))):
            core += marked(start + at, 1, name, turn - lag, "mma")
        threads += marked(start + 1, 3, "P", turn, "threads")
        threads += marked(start + 4, 2, "dS", turn, "threads")
    core += marked(10, 1, "S", 3, "mma")
    reducer = marked(3, 5, "dQ", 0, "store") + marked(8, 3, "dQ", 1, "store")
    f.rows_in_time(
        (110, 12), 54, {"tensor core": core, "differentiators": threads, "reducer": reducer}
    )
    return f


def backward_tmem() -> Canvas:
    """The 512 columns of tensor memory. dV and dK have 128 each. The weights lie in the middle of
    the scores. dP, dS and dQ follow each other in the remaining 128."""
    columns = names_beside("backward.pipeline")["tmem_columns"]()
    f = Canvas(136, "Seven tiles in 512 columns. Those in one stack follow each other in time.")
    for name, row, rows, width, kind in (
        ("scores", 0, 1, 128, "mma"),
        ("weights", 1, 1, 64, "threads"),
        ("dv", 0, 3, 128, "mma heavy"),
        ("dp", 0, 1, 128, "mma"),
        ("ds", 1, 1, 64, "threads"),
        ("dq", 2, 1, 128, "store"),
        ("dk", 0, 3, 128, "mma heavy"),
    ):
        f.box(27 + 1.3 * columns[name], 28 + 33 * row, 1.3 * width, 33 * rows, f"`{name}`", kind)
    for column in range(0, 513, 64):
        f.text(27 + 1.3 * column, 16, column, "small")
    return f


def backward_staircase() -> Canvas:
    """Four blocks of keys by four tiles of queries, for each of two heads of a group. Block 0 is
    seen by all four tiles and block 3 by the last alone. The pairs on the diagonal need a mask."""
    f = Canvas(166, "A block of keys meets the same staircase in every head of its group.")

    def pair(block: int, tile: int) -> Marked:
        if tile == block:
            return "masked", "access heavy"
        return ("whole", "mma") if tile > block else ("skipped", "idle")

    tiles, blocks = [f"tile {i}" for i in range(4)], [f"block {i}" for i in range(4)]
    f.grid((70, 44), (4, 4), (60, 28), pair, "head 0", blocks, tiles)
    last = f.grid((330, 44), (4, 4), (60, 28), pair, "head 1", (), tiles)
    for block in range(4):
        total = f.box(620, 44 + 28 * block, 80, 28, f"dK{block}, dV{block}", "store")
        f.arrow(last.right((block + 0.5) / 4), total.left(), label="sum")
    return f
