"""The class page: who needs help, what went wrong most often, and how the scores are spread."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any
from urllib.parse import quote

from markupsafe import Markup

from autograder.classroom.batch import assembler_notes
from autograder.classroom.grades import GRADED, MISSING, Mark, Row
from autograder.classroom.settings import Classroom
from autograder.classroom.similarity import Match, matches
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
STUCK = 0.5  # an attempt that earns no more than this share
_STYLE = """
.tirx { max-width: 1100px; margin: 24px auto; padding: 0 16px; }
.tirx section { display: flex; flex-wrap: wrap; gap: 0 32px; align-items: start; }
.tirx h2 { border-bottom: 1px solid var(--rule); margin-top: 32px; }
.tirx h3 { margin-bottom: 0; }
.tirx td, .tirx th { text-align: left; vertical-align: top; white-space: normal; }
.tirx .pair > div { flex: 1 1 0; min-width: 0; }
.tirx .pair pre { overflow-x: auto; white-space: pre; font-size: 12px; }
"""

Result = dict[str, Any]  # of one exercise, as a summary keeps it


def class_page(classroom: Classroom, rows: Sequence[Row], folder: Path) -> str:
    """`folder` is where the page will lie, for its links."""
    title = f"Class results: {classroom.coursedir.course_id}"
    names = [n for n in classroom.settings.assignments if any(r.assignment == n for r in rows)]
    versions = (result.get("nvrtc") for row in rows for _, result in _results(row))
    body = themed(
        tag("h1", title),
        [tag("p", note) for note in assembler_notes(versions)],
        list(_needing_help([row for row in rows if row.assignment in names])),
        [
            list(_assignment(classroom, [r for r in rows if r.assignment == n], folder))
            for n in names
        ],
        style=_STYLE,
    )
    head = Markup('<meta charset="utf-8"><meta name="color-scheme" content="light dark">')
    return f"<!doctype html>{tag('html', head, tag('title', title), body, lang='en')}\n"


def _results(row: Row) -> Iterator[tuple[str, Result]]:
    for summary in row.summaries.values():
        yield from ((id, r) for id, r in summary.exercises.items() if r["share"] is not None)


def _causes(result: Result) -> list[str]:
    # The first release kept only their kinds.
    return result.get("causes") or [KINDS.get(kind, kind) for kind in result["findings"]]


def _untried(result: Result) -> bool:
    return result["findings"][:1] == ["not-started"] or not (result["share"] or result["findings"])


def _who(row: Row) -> str:
    return row.student_id if row.name == row.student_id else f"{row.name} ({row.student_id})"


def _needing_help(rows: Sequence[Row]) -> Iterator[Markup]:
    behind: dict[str, list[Markup]] = defaultdict(list)
    stuck: dict[str, list[Markup]] = defaultdict(list)
    for row in rows:
        who = _who(row)
        if row.status == MISSING and row.overdue:
            behind[who].append(tag("div", f"{row.assignment}: not handed in"))
        untried = [id for id, result in _results(row) if _untried(result)]
        untried += [mark.cell for mark in row.marks if mark.blank and mark.points]
        if untried:
            behind[who].append(tag("div", f"{row.assignment}: not started {', '.join(untried)}"))
        for id, result in _results(row):
            if result["share"] <= STUCK and not _untried(result):
                stuck[who].append(tag("div", tag("b", id), ": ", _causes(result)[:1]))
        for mark in row.marks:
            if mark.written and not (mark.blank or mark.doubt) and _share(mark) < STUCK:
                stuck[who].append(
                    tag("div", tag("b", mark.cell), f": {mark.score:g} of {mark.points:g}")
                )
    order = sorted({*behind, *stuck}, key=lambda who: (-len(behind[who] + stuck[who]), who))
    lines = [(who, behind[who], stuck[who]) for who in order]
    yield tag("h2", "Who needs help")
    yield (
        table(("Student", "Behind on", "Stuck on"), lines) if lines else tag("p", "Nobody so far.")
    )


def _share(mark: Mark) -> float:
    return max(mark.score or 0, 0) / mark.points if mark.points else 1


def _assignment(classroom: Classroom, rows: Sequence[Row], folder: Path) -> Iterator[Markup]:
    name, statuses = rows[0].assignment, Counter(row.status for row in rows)
    yield tag("h2", name)
    yield tag("p", ", ".join(f"{n} {status}" for status, n in statuses.most_common()))
    if set(statuses) == {MISSING}:
        return
    held = [
        (_who(r), r.status, " ".join(r.notes)) for r in rows if r.status not in (GRADED, MISSING)
    ]
    if held:
        yield tag("h3", "Held for you")
        yield table(("Student", "Status", "Why"), held)
    exercises: dict[str, dict[str, Result]] = defaultdict(dict)
    questions: dict[str, list[Mark]] = defaultdict(list)
    for row in rows:
        for id, result in _results(row):
            exercises[id][row.student_id] = result
        for mark in filter(lambda mark: mark.written, row.marks):
            questions[mark.cell].append(mark)
    for id, results in exercises.items():
        yield from _exercise(id, results, classroom.settings.speed)
    for id, marks in questions.items():
        yield from _question(id, marks)
    if alike := list(matches(classroom, name, rows)):
        yield tag("h3", "Similar answers")
        yield tag(
            "p", "Right answers to one task are often alike. No score is changed.", class_="muted"
        )
        yield from map(_side_by_side, alike)
    yield tag("h3", "Students")
    yield table(
        ("Student", "Score", "Feedback", "Notes"), [_student(classroom, r, folder) for r in rows]
    )


def _student(classroom: Classroom, row: Row, folder: Path) -> Sequence[object]:
    pages = sorted(classroom.folder("feedback", row.assignment, row.student_id).glob("*.html"))
    links = [tag("div", tag("a", p.stem, href=quote(os.path.relpath(p, folder)))) for p in pages]
    score = row.status if row.score is None else f"{row.score:g} of {row.max_score:g}"
    return _who(row), score, links or "not generated" * bool(row.summaries), " ".join(row.notes)


def _exercise(exercise: str, results: dict[str, Result], speed: str) -> Iterator[Markup]:
    shares = [result["share"] for result in results.values()]
    speeds = [result["speed"] for result in results.values() if result["speed"] is not None]
    yield tag("h3", exercise)
    yield tag("p", f"{len(shares)} graded; median score {median(shares):.0%}", class_="muted")
    yield tag(
        "section",
        _spread("Score", shares, _SCORE_BANDS),
        _spread(f"Of reference speed, {speed}", speeds, _SPEED_BANDS) if speeds else None,
    )
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for student, result in results.items():
        for cause in ["Not started."] if _untried(result) else _causes(result):
            # One cause is worded alike for everyone, but for its names and numbers.
            shape = re.sub(r"`[^`]*`|\b(?:from|to) \w+ on line|-?\d[\d.,e+-]*", "", cause)
            groups[shape][student] = re.sub(r" on line \d+", "", cause)
    commonest = sorted(groups.values(), key=len, reverse=True)[:COMMONEST]
    lines = [(len(g), Counter(g.values()).most_common(1)[0][0], ", ".join(g)) for g in commonest]
    if lines:
        yield table(("Students", "Cause, as most of their reports put it", "Who"), lines)


def _question(question: str, marks: Sequence[Mark]) -> Iterator[Markup]:
    blank, waiting = sum(mark.blank for mark in marks), sum(bool(mark.doubt) for mark in marks)
    shares = [_share(mark) for mark in marks if not (mark.blank or mark.doubt)]
    yield tag("h3", question)
    yield tag("p", f"{len(shares)} marked, {waiting} awaiting marks, {blank} blank", class_="muted")
    if shares:
        yield _spread("Mark", shares, _SCORE_BANDS)


def _side_by_side(match: Match) -> Markup:
    names = match.student, match.other or "the solution"
    sides = (
        tag("div", tag("b", n), tag("pre", t)) for n, t in zip(names, match.texts, strict=True)
    )
    title = f"{match.exercise}: {names[0]} and {names[1]}, {match.share:.0%} of lines alike"
    return tag("details", tag("summary", title), tag("section", sides, class_="pair"))


def _spread(heading: str, values: list[float], bands: Sequence[tuple[str, float]]) -> Markup:
    counts = Counter(next(name for name, least in bands if value >= least) for value in values)
    lines = [(name, meter(counts[name] / len(values)), counts[name]) for name, _ in bands]
    return table((heading, "", "Students"), lines)
