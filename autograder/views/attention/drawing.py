"""Static SVG in the course's colours. Kinds differ in lightness or outline as well as in hue."""

from collections.abc import Mapping

from markupsafe import Markup

from autograder.grading import Report, last_report
from autograder.views.theme import Picture, notice, tag, themed

STYLE = """
.tirx svg.drawing { display: block; max-width: 100%; height: auto; margin: 4px 0 8px; }
.tirx .drawing text, .tirx .key text { fill: var(--ink); font-size: 12px; }
.tirx .drawing text.muted { fill: var(--muted); }
.tirx .drawing text.inside { fill: #000; font-size: 11px; pointer-events: none; }
.tirx svg.key { display: inline; margin: 0 5px -2px 0; }
.tirx .legend > span { margin-right: 16px; white-space: nowrap; }
.tirx rect.empty { fill: var(--panel); }
.tirx .key rect { stroke: var(--rule); }
.tirx rect.strong { fill: var(--blue); }
.tirx rect.light { fill: var(--sky); }
.tirx rect.warm { fill: var(--orange); }
.tirx rect.pale { fill: color-mix(in srgb, var(--orange) 35%, var(--paper)); }
.tirx rect.ink { fill: var(--ink); }
"""


def box(kind: str, x: float, y: float, width: float, height: float, title: str = "") -> Markup:
    place = {"x": x, "y": y, "width": width, "height": height}
    rounded = {name: f"{value:.2f}" for name, value in place.items()}
    return tag("rect", tag("title", title) if title else None, class_=kind, **rounded)


def label(words: object, x: float, y: float, anchor: str = "start", kind: str = "") -> Markup:
    return tag("text", words, x=f"{x:.1f}", y=f"{y:.1f}", text_anchor=anchor, class_=kind or None)


def drawing(width: float, height: float, description: str, *children: object) -> Markup:
    size = {"width": round(width), "height": round(height), "viewBox": f"0 0 {width} {height}"}
    return tag("svg", children, class_="drawing", role="img", aria_label=description, **size)


def legend(kinds: Mapping[str, str]) -> Markup:
    keys = (
        tag("span", tag("svg", box(kind, 1, 1, 14, 10), class_="key", width=16, height=12), words)
        for kind, words in kinds.items()
    )
    return tag("p", keys, class_="legend")


def picture(summary: str, *children: object) -> Picture:
    return Picture(themed(tag("p", summary), children, style=STYLE), summary)


def right_answer(exercise_id: str) -> Report | None:
    report = last_report(exercise_id)
    return report if report and report.correct else None


def not_yet(exercise_id: str) -> Picture:
    return notice(f"This is drawn from your answer, once the results of {exercise_id} are right.")
