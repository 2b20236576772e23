"""The class page: how scores and speeds are spread, and what went wrong most often."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any

from markupsafe import Markup

from autograder.classroom.export import Row
from autograder.classroom.records import Place, Summary, summary_path
from autograder.classroom.settings import Classroom
from autograder.core.findings import KINDS
from autograder.views.theme import meter, table, tag, themed

# Each band holds what is at least its bound, and in no band above it.
_SCORE_BANDS = (
    ("full", 1),
    ("75 to 99%", 0.75),
    ("50 to 74%", 0.5),
    ("under 50%", 1e-9),
    ("none", 0),
)
_SPEED_BANDS = (
    ("over 105%", 1.05),
    ("95 to 105%", 0.95),
    ("75 to 94%", 0.75),
    ("50 to 74%", 0.5),
    ("under 50%", 0),
)
COMMONEST = 5
_STYLE = """
.tirx { max-width: 1100px; margin: 24px auto; padding: 0 16px; }
.tirx section { display: flex; flex-wrap: wrap; gap: 0 32px; align-items: start; }
.tirx h2 { border-bottom: 1px solid var(--rule); margin-top: 32px; }
.tirx h3 { margin-bottom: 0; }
"""


def class_page(classroom: Classroom, rows: Sequence[Row]) -> str:
    title = f"Class results: {classroom.coursedir.course_id}"
    sections = [list(_assignment(classroom, name, rows)) for name in classroom.settings.assignments]
    head = Markup('<meta charset="utf-8"><meta name="color-scheme" content="light dark">')
    body = themed(tag("h1", title), sections, style=_STYLE)
    return f"<!doctype html>{tag('html', head, tag('title', title), body, lang='en')}\n"


def _assignment(classroom: Classroom, name: str, rows: Sequence[Row]) -> Iterator[Markup]:
    rows = [row for row in rows if row.assignment == name]
    statuses = Counter(row.status for row in rows)
    yield tag("h2", name)
    yield tag(
        "p", ", ".join(f"{n} {status}" for status, n in statuses.most_common()) or "No students"
    )
    results: dict[str, list[dict[str, Any]]] = defaultdict(list)
    remarks = []
    for row in rows:
        for lesson in classroom.settings.assignments[name].lessons:
            place = Place(name, row.student_id, lesson)
            if summary := Summary.read(summary_path(classroom, place)):
                remarks += [(row.student_id, lesson, f"Not graded: {p}") for p in summary.problems]
                remarks += [(row.student_id, lesson, note) for note in summary.notes]
                for exercise, result in summary.exercises.items():
                    if result["share"] is not None:
                        results[exercise].append(result)
    for exercise, graded in results.items():
        yield from _exercise(exercise, graded, classroom.settings.speed)
    if remarks:
        listing = table(("Student", "Notebook", "Note"), remarks)
        yield tag("details", tag("summary", f"Notes on hand-ins ({len(remarks)})"), listing)


def _exercise(exercise: str, results: list[dict[str, Any]], speed: str) -> Iterator[Markup]:
    shares = [result["share"] for result in results]
    speeds = [result["speed"] for result in results if result["speed"] is not None]
    findings = Counter(kind for result in results for kind in result["findings"])
    commonest = [(n, kind, KINDS.get(kind)) for kind, n in findings.most_common(COMMONEST)]
    yield tag("h3", exercise)
    yield tag("p", f"{len(shares)} graded; median score {median(shares):.0%}", class_="muted")
    yield tag(
        "section",
        _spread("Score", shares, _SCORE_BANDS),
        _spread(f"Of reference speed, {speed}", speeds, _SPEED_BANDS) if speeds else None,
        table(("Students", "Finding", ""), commonest) if commonest else None,
    )


def _spread(heading: str, values: list[float], bands: Sequence[tuple[str, float]]) -> Markup:
    counts = Counter(next(name for name, least in bands if value >= least) for value in values)
    lines = [(name, meter(counts[name] / len(values)), counts[name]) for name, _ in bands]
    return table((heading, "", "Students"), lines)
