"""Module 8: decode attention, pages and dependent launch."""

from autograder.kit.decode.warp import BLOCK, WARPS
from tools.figures.canvas import Canvas, Marked, Spans

_OWNERS = ("threads", "access", "barrier")


def decode_parts() -> Canvas:
    """The blocks of one KV head are dealt in turn to twelve warps, four in each of three CTAs. Each
    CTA stores a part and its log-sum-exp, and a second kernel merges the three into Out."""
    f = Canvas(254, "Every CTA attends to some of the keys, and a second kernel merges the parts.")
    warps = WARPS * len(_OWNERS)
    title = f"one KV head's blocks of {BLOCK} keys, with the `number` of each one's warp"
    blocks = f.grid(
        (24, 30),
        (1, 2 * warps),
        (28, 28),
        lambda _, b: (b % warps, _OWNERS[b % warps // WARPS]),
        title,
    )
    merged = f.box(250, 214, 220, 30, "merge: `Out[request, head]`", "heavy")
    for part, kind in enumerate(_OWNERS):
        first = WARPS * part
        cta = f.box(
            40 + 230 * part, 104, 180, 28, f"CTA {part}: warps {first} to {first + 3}", kind
        )
        for turn in range(2):
            source = blocks.bottom((turn * warps + first + WARPS / 2) / (2 * warps))
            f.arrow(source, cta.top(0.35 + 0.3 * turn))
        stored = f.box(cta.x, 154, 180, 28, f"`Parts` and `Lse` of part {part}")
        f.arrow(cta.bottom(), stored.top())
        f.arrow(stored.bottom(), merged.top(0.2 + 0.3 * part))
    return f


def decode_fragments() -> Canvas:
    """The scores of one block, as two tiles of 16 rows by 8 keys. Rows 0 to 3 are the group's
    heads, and each is spread over four lanes. Rows 4 to 7 are spare, and rows 8 to 15 are zeros."""
    f = Canvas(226, "With a head in each row, a lane holds four scores of one head.")

    def cell(row: int, pair: int) -> Marked:
        lane = 4 * row + pair % 4
        return f"lane {lane}", ("threads" if row < 4 else "idle") + " heavy" * (lane == 5)

    rows = [f"head {row}" if row < 4 else "spare" for row in range(8)]
    keys = [f"keys {2 * pair}, {2 * pair + 1}" for pair in range(BLOCK // 2)]
    f.grid((70, 40), (8, BLOCK // 2), (78, 18), cell, rows=rows, columns=keys)
    for tile in range(2):
        f.text(226 + 312 * tile, 12, f"`scores[{tile}]`, then `weights[{tile}]`", "bold")
        f.box(70 + 312 * tile, 184, 312, 32, "rows 8 to 15: zeros", "idle")
    return f


def page_table() -> Canvas:
    """A table of three requests beside a pool of seven pages. Request 0 has 40 keys in pages 5, 2
    and 6, request 1 has none, and request 2 has 17 in pages 0 and 3. The ends of pages 6 and 3 are
    stale, and pages 1 and 4 are free."""
    f = Canvas(232, "A request's keys are wherever its row of the table says.")
    lengths, table = (40, 0, 17), ((5, 2, 6), (-1, -1, -1), (0, 3, -1))

    def entry(request: int, column: int) -> Marked:
        page = table[request][column]
        return page, _OWNERS[request] + " heavy" * (page == 2) if page >= 0 else "idle"

    names = [f"request {request}" for request in range(3)]
    f.grid((200, 40), (3, 1), (60, 26), lambda r, _: (lengths[r], ""), "`Lengths`", names)
    f.grid((300, 40), (3, 3), (80, 26), entry, "`Table`", (), ["keys 0–15", "16–31", "32–47"])
    f.text(24, 146, "the pool, `K`", "start bold")
    owners = {p: (r, c) for r, row in enumerate(table) for c, p in enumerate(row) if p >= 0}
    for page in range(7):
        x = 24 + 97 * page
        f.text(x + 44, 214, f"page {page}")
        if page not in owners:
            f.box(x, 162, 88, 38, "free", "idle")
            continue
        request, column = owners[page]
        first, count = BLOCK * column, min(lengths[request] - BLOCK * column, BLOCK)
        label = f"{first}–{first + count - 1}" if count > 1 else ""
        held = f.box(x, 162, 5.5 * count, 38, label, _OWNERS[request] + " heavy" * (page == 2))
        if count < BLOCK:
            f.box(x + held.width, 162, 88 - held.width, 38, "stale", "idle")
    return f


def ragged_parts() -> Canvas:
    """Four SMs and requests of 12, 2, 1 and 1 units of work. With one part each, the longest takes
    12 units while three SMs idle. With three parts each, all the work is done in about 4."""
    f = Canvas(296, "The longest request decides how many parts are needed.")
    lengths = (12, 2, 1, 1)
    whole: dict[str, Spans] = {}
    for request, length in enumerate(lengths):
        whole[f"SM {request}"] = [(0, length, request, "access" if request else "threads")]
        whole[f"SM {request}"] += [(length, 12 - length, "idle", "idle")] * (length < 12)
    cut: dict[str, Spans] = {name: [] for name in whole}
    for request, length in enumerate(lengths):
        for _ in range(3):
            spans = min(cut.values(), key=lambda spans: sum(span[1] for span in spans))
            start = sum(span[1] for span in spans)
            spans.append((start, length / 3, request, "access" if request else "threads"))
    f.text(70, 12, "one part for each request, labelled with its number", "start bold")
    f.rows_in_time((70, 24), 52, whole, axis="")
    f.text(70, 148, "three parts for each", "start bold")
    f.rows_in_time((70, 160), 52, cut)
    return f


def dependent_launch() -> Canvas:
    """Two kernels in time. Ordinarily the second's launch and prologue follow the end of the first.
    As a dependent launch they run beside the first, and the second waits only before its main work.
    """
    f = Canvas(222, "The later kernel's launch and prologue move under the earlier kernel.")

    def later(start: float, waits: float) -> Spans:
        spans: Spans = [(start, 1.5, "launch", ""), (start + 1.5, 2, "prologue", "load")]
        spans += [(start + 3.5, waits, "wait", "idle")] * (waits > 0)
        return [*spans, (start + 3.5 + waits, 4, "work that needs its results", "threads")]

    earlier: Spans = [(0, 5.5, "work", "threads")]
    f.text(70, 12, "ordinary", "start bold")
    f.rows_in_time((70, 24), 48, {"earlier": earlier, "later": later(5.5, 0)}, axis="")
    f.text(70, 102, "dependent", "start bold")
    f.rows_in_time((70, 114), 48, {"earlier": earlier}, axis="")
    f.rows_in_time((70, 168), 48, {"later": later(0.4, 1.6)})
    f.arrow((89, 136), (89, 168), label="`launch_dependents`", signal=True)
    f.arrow((334, 136), (334, 168), label="has ended, and its writes are visible", signal=True)
    return f
