"""The time model against times measured on a Hopper card and times published for the B200."""

from itertools import combinations
from math import log10
from statistics import mean
from typing import Any

from tools.bench import markdown_table

TITLE = "The time model against real times"
Rows = list[dict[str, Any]]

# key -> title, colour and SVG marker
_SETS = {
    "held_out": ("{card}, measured, not fitted", "#0072b2", "M-4 0a4 4 0 108 0a4 4 0 10-8 0"),
    "seen": ("{card}, measured, seen while fitting", "#56b4e9", "M0-5l5 5l-5 5l-5-5z"),
    "fitted": ("{card}, measured, fitted", "#888888", "M-3-3l6 6m0-6l-6 6"),
    "baseline": ("B200, tirx-kernels, not fitted", "#d55e00", "M-4-4h8v8h-8z"),
    "designs": ("B200, the seven GEMM designs", "#009e73", "M0-5l5 9h-10z"),
}
_DISTINCT = 1.15


def errors(rows: Rows) -> list[float]:
    return [abs(row["modelled"] / row["real"] - 1) for row in rows]


def misordered(rows: Rows) -> list[tuple[str, str]]:
    """The pairs that really differ by 15% and that the model puts the other way round."""
    pairs = combinations(sorted(rows, key=lambda row: row["real"]), 2)
    return [
        (quick["name"], slow["name"])
        for quick, slow in pairs
        if slow["real"] >= _DISTINCT * quick["real"] and slow["modelled"] <= quick["modelled"]
    ]


def _sets(result: dict[str, Any]) -> list[tuple[str, str, str, Rows]]:
    return [
        (title.format(card=result.get("card")), colour, marker, result[key])
        for key, (title, colour, marker) in _SETS.items()
        if key in result
    ]


def table(result: dict[str, Any]) -> str:
    summary, details = [], []
    for title, _, _, rows in _sets(result):
        spread = f"{mean(errors(rows)):.1%}", f"{max(errors(rows)):.0%}"
        summary.append([title, len(rows), *spread, len(misordered(rows))])
        lines = [
            [r["name"], r["real"], r["modelled"], f"{r['modelled'] / r['real'] - 1:+.0%}"]
            for r in rows
        ]
        listing = markdown_table(("Kernel", "Real, µs", "Modelled, µs", "Error"), lines)
        details.append(f"### {title}\n\n{listing}")
    headings = ("Set", "Kernels", "Mean error", "Worst", "Misordered pairs")
    return "\n\n".join(
        [
            "Made by `./run python -m tests.evidence.validation`; [the time model](time-model.md) "
            "describes the sets. A pair is misordered if its real times differ by 15% and the "
            "model puts it the other way round. B200 times are other people's published figures.",
            "![Modelled against real times](time-model.svg)",
            markdown_table(headings, summary),
            *details,
        ]
    )


def plot(result: dict[str, Any]) -> str:
    def x(microseconds: float) -> float:
        return round(60 + 110 * log10(microseconds), 1)

    def y(microseconds: float) -> float:
        return round(455 - 110 * log10(microseconds), 1)

    parts = ['<rect width="530" height="500" fill="white"/>']
    for tick in (1, 10, 100, 1000, 10000):
        parts += [
            f'<path d="M{x(tick)} 15V455M60 {y(tick)}H500" stroke="#ddd"/>',
            f'<text x="{x(tick)}" y="472" text-anchor="middle">{tick:,}</text>',
            f'<text x="55" y="{y(tick) + 4}" text-anchor="end">{tick:,}</text>',
        ]
    for factor, dashes in ((1, "none"), (1.25, "3"), (0.75, "3")):
        line = f"M{x(1.4)} {y(1.4 * factor)}L{x(8000)} {y(8000 * factor)}"
        parts.append(f'<path d="{line}" stroke="#555" stroke-dasharray="{dashes}"/>')
    for place, (title, colour, marker, rows) in enumerate(_sets(result)):
        points = [(80.0, 32.0 + 18 * place), *((x(r["real"]), y(r["modelled"])) for r in rows)]
        style = f'd="{marker}" fill="none" stroke="{colour}" stroke-width="1.5"'
        parts += [f'<path transform="translate({px} {py})" {style}/>' for px, py in points]
        parts.append(f'<text x="92" y="{36 + 18 * place}">{title}</text>')
    parts += [
        '<text x="280" y="492" text-anchor="middle">Real time, µs (dashed: ±25%)</text>',
        '<text transform="translate(14 235) rotate(-90)" text-anchor="middle">Modelled, µs</text>',
    ]
    opening = 'xmlns="http://www.w3.org/2000/svg" width="530" height="500" font-size="12"'
    return "\n".join([f'<svg {opening} font-family="sans-serif">', *parts, "</svg>\n"])
