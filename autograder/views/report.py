"""A report as self-contained HTML, for a notebook and for saved feedback alike."""

from ftfy.fixes import fix_surrogates
from markupsafe import Markup

from autograder.grading import Report, patterns
from autograder.grading.cases import Case
from autograder.views import runs
from autograder.views.theme import table, tag, themed

_TILES = {
    patterns.RIGHT: ("right", "right"),
    patterns.PARTLY_WRONG: ("partly", "partly wrong"),
    patterns.WRONG: ("wrong", "wrong"),
    patterns.UNWRITTEN: ("unwritten", "never written"),
    patterns.NOT_FINITE: ("nan", "NaN or infinite"),
}
_STYLE = """
.tirx .report { padding: 8px 12px; border: 1px solid var(--rule); border-radius: 4px; }
.tirx .report { background: var(--paper); border-top: 4px solid var(--tone); }
.tirx .report .verdict { display: flex; gap: 12px; align-items: baseline; font-size: 15px; }
.tirx .report .verdict .muted { flex: 1; font-size: 13px; }
.tirx .tiles { display: grid; gap: 1px; margin: 4px 0; }
.tirx .tile { display: inline-block; width: 10px; height: 10px; box-sizing: border-box; }
.tirx p .tile { margin: 0 4px -1px 0; }
.tirx p .tile:not(:first-child) { margin-left: 12px; }
.tirx .tile.right { background: color-mix(in srgb, var(--blue) 35%, var(--paper)); }
.tirx .tile.wrong { background: var(--bad); }
.tirx .tile.partly { background: linear-gradient(135deg, var(--bad) 50%, var(--rule) 50%); }
.tirx .tile.unwritten { border: 1px dashed var(--ink); }
.tirx .tile.nan { background: var(--ink); border-radius: 50%; }
"""


def render(report: Report) -> Markup:
    if report.correct:
        mark, tone = ("✓", "good") if report.passed else ("◐", "partial")
    else:
        mark, tone = ("✗", "bad") if report.started else ("○", "grey")
    heading = tag(
        "div",
        tag("strong", f"{mark} {report.verdict}"),
        tag("span", f"{report.title} ({report.id})", class_="muted"),
        tag("strong", f"{report.score:g} / {report.points:g}"),
        class_="verdict",
    )
    case = f", for {Case(report.shape, 0)}" if report.shape else ""
    body = tag(
        "div",
        heading,
        _parts(report) if report.started else None,
        runs.findings([*report.findings, *report.rule_notes]),
        _tile_map(report.tiles) if report.tiles else None,
        tag("p", tag("strong", report.measured)) if report.measured else None,
        runs.profile(report.estimate, report.reference) if report.estimate else None,
        (tag("p", runs.prose(note), class_="muted") for note in report.notes),
        runs.printed(f"Your code printed{case}", report.printed),
        _way_inside(report),
        class_="report",
        style=f"--tone:var(--{tone})",
    )
    page = themed(body, style=_STYLE + runs.STYLE)
    return Markup(fix_surrogates(page))  # a student's text can hold halves, which no file can


def _way_inside(report: Report) -> Markup | None:
    """Saved feedback has no answer to run again."""
    if report.correct or not (report.answer and report.run and report.run.launch):
        return None
    call = f'`from autograder import debug; debug("{report.id}")`'
    return tag("p", runs.prose(f"To look inside this run: {call}"), class_="muted")


def _parts(report: Report) -> Markup:
    def mark(score: float, points: float) -> str:
        if not report.correct:
            return ""
        return "✓" if score == points else "◐" if score else "✗"

    rows = [
        [mark(part.score, part.points), part.name, f"{part.score:g} / {part.points:g}", part.remark]
        for part in report.parts
    ]
    if not report.correct:
        rows = [row[1:3] + [row[3] or "needs right results first"] for row in rows]
    return table((), rows)


def _tile_map(tiles: patterns.TileMap) -> Markup:
    def tile(row: int, column: int, letter: str) -> Markup:
        name, words = _TILES[letter]
        corner = f"[{row * tiles.height}, {column * tiles.width}]"
        return tag("span", class_=f"tile {name}", title=f"{corner}: {words}")

    cells = (tile(r, c, letter) for r, row in enumerate(tiles.rows) for c, letter in enumerate(row))
    columns = f"grid-template-columns:repeat({len(tiles.rows[0])}, 10px)"
    key = (
        [tag("span", class_=f"tile {name}"), words]
        for letter, (name, words) in _TILES.items()
        if letter in "".join(tiles.rows)
    )
    caption = runs.prose(f"`{tiles.name}`, in tiles of {tiles.height} × {tiles.width} elements:")
    grid = tag("div", cells, class_="tiles", style=columns)
    return tag("div", tag("p", caption), grid, tag("p", key, class_="muted"))
