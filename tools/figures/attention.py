"""Module 5: Flash Attention 4."""

from tools.figures.canvas import Canvas, Marked, Spans
from tools.figures.sources import names_beside


def attention_blocks() -> Canvas:
    """The score matrix as a grid of blocks. One tile of queries walks along its row of blocks. Only
    the current block exists, and the earlier ones survive as a reference, a total and an output."""
    f = Canvas(
        176, "The whole of S never exists. A tile of queries keeps three things between blocks."
    )

    def block(tile: int, key: int) -> Marked:
        if tile != 1:
            return "", "idle"
        return [("done", ""), ("done", ""), ("now", "mma heavy"), ("next", "idle"), ("", "idle")][
            key
        ]

    keys = [f"K{block}, V{block}" for block in range(5)]
    scores = f.grid(
        (80, 44), (3, 5), (64, 40), block, "S, by blocks of keys", ["Q0", "Q1", "Q2"], keys
    )
    names = "`reference`", "`total`", "`output`"
    kept = f.grid(
        (540, 59), (3, 1), (130, 30), lambda r, _: (names[r], "threads"), "for each query"
    )
    f.arrow(scores.right(), kept.left(), label="`absorb`")
    return f


def lagging_reference() -> Canvas:
    """A row's peak in each of eight blocks, and its reference as a step line. The reference stays
    put while peaks are within 8 of it, and jumps once, when a peak is higher than that."""
    f = Canvas(196, "With a threshold of 8, seven rises of the maximum cost one rescaling.")
    peaks = [2, 3, 5, 6, 7, 13, 15, 18]
    reference = peaks[0]
    for block, peak in enumerate(peaks):
        x, moved = 110 + 70 * block, peak > reference + 8
        reference = peak if moved else reference
        f.box(x, 176 - 7.5 * (reference + 8), 70, 60, kind="idle")
        f.line((x, 176 - 7.5 * reference), (x + 70, 176 - 7.5 * reference))
        f.box(x + 23, 160 - 7.5 * peak, 24, 16, peak, "fault heavy" if moved else "threads")
        f.text(x + 35, 184, f"block {block}", "small")
    f.text(104, 161, "`reference`", "end")
    f.text(104, 101, "8 above it", "end")
    f.text(495, 104, "rescale", "bold")
    f.text(110, 24, "Each small box is a block's `peak`.", "start")
    return f


def one_block() -> Canvas:
    """Q and K in shared memory give scores in tensor memory. Threads load a row each, turn it into
    weights and store those back. The weights and V give the output, which threads divide and
    store."""
    f = Canvas(
        206, "Scores and weights pass between tensor memory and registers, and go nowhere else."
    )
    for x, title in ((10, "shared memory"), (260, "tensor memory"), (530, "registers")):
        f.frame(x, 8, 180, 190, title)
    scores, weights, output = (
        f.box(280, y, 140, 30, f"`w.{name}`", "mma")
        for y, name in ((38, "scores"), (94, "weights"), (158, "output"))
    )
    softmax = f.box(545, 38, 150, 86, "a row per thread:\nmax, exp2,\nsum, round", "threads")
    f.arrow(f.box(30, 38, 140, 30, "`w.q`, `w.k`", "load").right(), scores.left(), label="MMA")
    f.arrow(f.box(30, 158, 140, 30, "`w.v`", "load").right(), output.left(), label="MMA")
    f.arrow(scores.right(), (545, 53), label="load")
    f.arrow((softmax.x, 109), weights.right(), label="store")
    f.arrow(weights.bottom(), output.top(), label="the same MMA")
    f.arrow(
        output.right(), f.box(545, 158, 150, 30, "divide, store", "threads").left(), label="load"
    )
    return f


def correction() -> Canvas:
    """In each turn of the key loop the tensor core makes scores, the threads make weights and
    correct the output, and the tensor core adds the values. Nothing overlaps."""
    f = Canvas(102, "The correction has to fit between two MMAs into `w.output`.")
    f.rows_in_time(
        (96, 12),
        50,
        {
            "tensor core": [
                (6 * k + at, 1.1, name, "mma")
                for k in (0, 1)
                for at, name in ((0, "scores"), (4.9, "values"))
            ],
            "threads": [
                span
                for k in (0, 1)
                for span in (
                    (6 * k + 1.1, 2.1, "weights", "threads"),
                    (6 * k + 3.2, 1.7, "correction", "access heavy"),
                )
            ],
        },
    )
    return f


def attention_roles() -> Canvas:
    """The five roles and their hand-offs. The loader signals the multiplier, which signals softmax
    with scored. Softmax answers with weighted and posts the factor to correction, which signals
    corrected. At the end the multiplier signals accumulated, and correction hands to the storer."""
    f = Canvas(
        226, "The hand-offs of FA4. Each dashed arrow is a barrier, named for what has happened."
    )
    loader = f.box(10, 70, 80, 90, "loader", "load")
    multiplier = f.box(210, 14, 90, 200, "multiplier", "mma")
    softmax = f.box(430, 14, 110, 70, "softmax", "threads")
    correction = f.box(430, 144, 110, 70, "correction", "threads")
    storer = f.box(630, 144, 80, 70, "storer", "store")
    f.arrow(loader.right(0.3), (210, 97), label="`q_loaded`\n`kv_loaded`", signal=True)
    f.arrow(
        (210, 133), loader.right(0.7), label="`q_consumed`\n`kv_consumed`", signal=True, below=True
    )
    for role, given, returned in (
        (softmax, "scored", "weighted"),
        (correction, "accumulated", "corrected"),
    ):
        edge = multiplier.x + multiplier.width
        f.arrow((edge, role.left(0.3)[1]), role.left(0.3), label=f"`{given}`", signal=True)
        f.arrow(role.left(0.8), (edge, role.left(0.8)[1]), label=f"`{returned}`", signal=True)
    f.arrow(softmax.bottom(), correction.top(), label="`post`: the row's factor")
    f.arrow(correction.right(0.3), storer.left(0.3), label="`staged`", signal=True)
    f.arrow(storer.left(0.8), correction.right(0.8), label="`stored`", signal=True)
    return f


def ping_pong() -> Canvas:
    """The tensor core runs S0 and S1, then O0, S0, O1, S1 over and over. Each tile's softmax runs
    during the other tile's two MMAs."""
    f = Canvas(130, "Each tile's softmax hides behind the other tile's two MMAs.")
    order = ["S0", "S1", "", *["O0", "S0", "O1", "S1"] * 3]
    core: Spans = [
        (at, 1, name, "mma" + " heavy" * ("0" in name)) for at, name in enumerate(order) if name
    ]
    f.rows_in_time(
        (96, 12),
        40,
        {
            "tensor core": core,
            "softmax 0": [(at, 2, "tile 0", "threads heavy") for at in (1, 5, 9, 13)],
            "softmax 1": [
                (2, 3, "tile 1", "threads"),
                (7, 2, "tile 1", "threads"),
                (11, 2, "tile 1", "threads"),
            ],
        },
    )
    return f


def attention_tmem() -> Canvas:
    """FA4's 512 columns of tensor memory: two score tiles and two outputs of 128 columns each. Each
    tile's weights take the upper 64 columns of its own scores."""
    columns = names_beside("attention.ping_pong")["tmem_columns"]()
    f = Canvas(
        112, "Step 9's tensor memory. Weights overwrite scores that are already in registers."
    )
    for name, y, width, kind in (
        ("scores", 28, 128, "mma"),
        ("weights", 66, 64, "threads heavy"),
        ("output", 28, 128, "store"),
    ):
        for tile, first in enumerate(columns[name]):
            f.box(27 + 1.3 * first, y, 1.3 * width, 38, f"{name} {tile}", kind)
    for column in range(0, 513, 64):
        f.text(27 + 1.3 * column, 16, column, "small")
    return f


def causal_mask() -> Canvas:
    """Two causal masks aligned at the bottom right. With three queries and five keys, the first
    query sees three keys. With five queries and three keys, the first two see none."""
    f = Canvas(160, "The last query always sees every key.")
    for x, queries, keys in ((130, 3, 5), (470, 5, 3)):

        def cell(query: int, key: int, ahead: int = keys - queries) -> Marked:
            return ("sees", "mma") if key <= query + ahead else ("", "idle")

        rows = [f"query {query}" for query in range(queries)]
        f.grid(
            (x, 40),
            (queries, keys),
            (38, 22),
            cell,
            f"{queries} queries, {keys} keys",
            rows,
            range(keys),
        )
    return f


def packed_heads() -> Canvas:
    """On the left, one head with 32 queries fills a quarter of a tile. On the right, four heads of
    a group fill all 128 rows, and share one head of K and V."""
    f = Canvas(150, "With 32 queries a head, packing a group fills the rows that would be wasted.")
    rows = [f"rows {32 * part}–{32 * part + 31}" for part in range(4)]
    f.grid(
        (90, 30),
        (4, 1),
        (150, 28),
        lambda r, _: ("unused", "idle") if r else ("head 4", "mma"),
        "a head to a tile",
        rows,
    )
    packed = f.grid(
        (330, 30), (4, 1), (180, 28), lambda r, _: (f"head {4 + r}, tokens t…t+31", "mma"), "packed"
    )
    f.arrow(f.box(590, 62, 110, 48, "K and V of\nKV head 1", "load").left(), packed.right())
    return f
