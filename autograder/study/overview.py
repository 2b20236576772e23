"""The start page's table: modules, lessons, scores, best speeds and where to continue."""

import json
import re
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from urllib.parse import quote

from markupsafe import Markup

from autograder.grading.standing import Entry, Standing, standing
from autograder.lessons import course_folder
from autograder.lessons.personal import (
    NOT_A_COPY,
    PersonalCopy,
    enclosing_copy,
    notebooks_in,
    read_document,
    write_document,
)
from autograder.lessons.trust import trust
from autograder.views.theme import Picture, meter, table, tag, themed

START_PAGE = "start.ipynb"
_MODULE_TITLES = {
    "memory": "Memory and execution",
    "layout": "Layout and swizzle",
    "engines": "Asynchronous engines",
    "gemm": "The Blackwell GEMM ladder",
    "attention": "Flash Attention 4",
    "hopper": "The Hopper track",
    "precision": "FP8, MXFP8 and NVFP4",
    "models": "Serving and training",
    "projects": "Projects",
}
_STYLE = """
.tirx .next { padding: 10px 14px; background: var(--panel); border-left: 4px solid var(--blue); }
.tirx .next > p:first-child { font-size: 16px; }
.tirx .module { border-bottom: 1px solid var(--rule); padding: 4px 0 8px; }
.tirx .module summary > span { display: inline-block; margin-right: 16px; }
.tirx .module summary > .title { width: 230px; font-size: 14px; }
.tirx .module summary > .muted { font-weight: 400; }
.tirx.tirx .module table { margin-left: 16px; }
.tirx.tirx .module td:nth-child(1) { width: 250px; }
.tirx.tirx .module td:nth-child(2) { width: 190px; }
.tirx.tirx .module td:nth-child(3) { width: 90px; }
.tirx.tirx .module :is(th, td):nth-child(n + 3) { white-space: nowrap; }
.tirx .module i { color: var(--muted); }
"""


@dataclass(frozen=True)
class Outline:
    """What the start page needs of a lesson. Its notebook has it all, so torch stays unloaded."""

    notebook: Path
    title: str
    minutes: int
    points: dict[str, float]  # by exercise id
    questions: dict[str, float]  # their points, which no total counts

    def unfinished(self, current: Standing) -> list[str]:
        return [key for key, points in self.points.items() if not _done(current.of(key), points)]


def outlines(folder: Path) -> list[Outline]:
    return [_outline(folder, path) for path in notebooks_in(folder) if path.parent.name]


def module_title(folder_name: str) -> str:
    number, _, topic = folder_name.partition("_")
    return f"{number}. {_MODULE_TITLES.get(topic, topic.replace('_', ' ').capitalize())}"


def progress(copy: PersonalCopy | None = None) -> Picture:
    """The course so far. Its links are relative to the start page."""
    copy = copy or enclosing_copy()
    folder = copy.released if copy else course_folder()
    lessons = outlines(folder) if folder else []
    with standing(copy) as current:
        upcoming = next_lesson(lessons, current)
    if upcoming:
        verb = "Continue with " if current.last else "Start with "
        task = f": {upcoming.unfinished(current)[0]}"
        lead, words = [verb, _link(upcoming), task], f"{verb}{upcoming.notebook}{task}"
    else:
        words = "Every exercise has full marks." if lessons else "This install has no lessons."
        lead = [words]
    summary = _tally(lessons, current) if copy else NOT_A_COPY
    sections, lines = [], [words, summary]
    for name, group in groupby(lessons, lambda lesson: lesson.notebook.parent.name):
        members = list(group)
        sections.append(_module(module_title(name), members, current, upcoming in members))
        lines += ["", f"{module_title(name)}: {_tally(members, current)}"]
        lines += [
            f"  {key:<32}{_score(current.of(key), points):<14}{_speed(current.of(key))}".rstrip()
            for lesson in members
            for key, points in lesson.points.items()
        ]
    banner = tag("div", tag("p", lead), tag("p", summary, class_="muted"), class_="next")
    return Picture(themed(banner, sections, style=_STYLE), "\n".join(lines))


def next_lesson(lessons: list[Outline], current: Standing) -> Outline | None:
    """The first unfinished lesson from the one last worked on, wrapping round."""
    at = next((i for i, lesson in enumerate(lessons) if current.last in lesson.points), 0)
    return next((x for x in lessons[at:] + lessons[:at] if x.unfinished(current)), None)


def refresh_start_page(copy: PersonalCopy) -> None:
    """Save the table as the start page's output, so that it shows before any cell has run."""
    from nbformat.v4 import new_output

    path, picture = copy.folder / START_PAGE, progress(copy)
    shown = {"text/html": str(picture.html), "text/plain": picture.text}
    document = read_document(path)
    for cell in document.cells:
        if cell.cell_type == "code":
            # Other outputs go, as signing must vouch only for what was made here.
            ours = "progress()" in cell.source
            cell.outputs = [new_output("display_data", shown)] if ours else []
            cell.execution_count = None
    if document != read_document(path):
        write_document(path, document)
    trust(path)


def _outline(folder: Path, notebook: Path) -> Outline:
    document = json.loads((folder / notebook).read_bytes())
    cells, metadata = document["cells"], document["metadata"]
    prose = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
    heading = re.search(r"(?m)^# +(.+)", prose)
    tests = [cell["metadata"] for cell in cells if "test" in cell["metadata"]]
    points = {test["test"]: test["nbgrader"]["points"] for test in tests}
    minutes = metadata.get("lesson", {}).get("minutes", 0)
    written = [cell["metadata"] for cell in cells if "question" in cell["metadata"]]
    questions = {cell["question"]: cell["nbgrader"]["points"] for cell in written}
    return Outline(notebook, heading[1] if heading else notebook.stem, minutes, points, questions)


def _module(title: str, lessons: list[Outline], current: Standing, is_open: bool) -> Markup:
    total = sum(len(lesson.points) for lesson in lessons)
    left = sum(len(lesson.unfinished(current)) for lesson in lessons)
    rows = [row for lesson in lessons for row in _rows(lesson, current)]
    length = _duration(sum(lesson.minutes for lesson in lessons))
    summary = tag(
        "summary",
        tag("span", title, class_="title"),
        meter(1 - left / max(total, 1)),
        tag("span", f"{total - left} of {total} exercises · {length}", class_="muted"),
    )
    headings = ("Lesson", "Exercise", "Best score", "Best time, and speed vs. reference")
    return tag("details", summary, table(headings, rows), class_="module", open=is_open)


def _rows(lesson: Outline, current: Standing) -> list[list[object]]:
    rows: list[list[object]] = [
        [tag("code", key), _score(current.of(key), points), _speed(current.of(key), brief=True)]
        for key, points in lesson.points.items()
    ]
    for key, points in lesson.questions.items():
        mark = f"{current.questions[key].score:g}" if key in current.questions else "–"
        note = "marked by you" if key in current.questions else ""
        rows.append(["Written question", f"{mark} / {points:g}", tag("i", note)])
    name = [_link(lesson), tag("span", f" {lesson.minutes}\N{NO-BREAK SPACE}min", class_="muted")]
    return [["" if number else name, *row] for number, row in enumerate(rows)]


def _link(lesson: Outline) -> Markup:
    return tag("a", lesson.title, href=quote(lesson.notebook.as_posix()))


def _tally(lessons: list[Outline], current: Standing) -> str:
    worth = {key: points for lesson in lessons for key, points in lesson.points.items()}
    done = sum(_done(current.of(key), points) for key, points in worth.items())
    earned = sum(min(current.of(key).score or 0, points) for key, points in worth.items())
    return f"{done} of {len(worth)} exercises, {earned:.4g} of {sum(worth.values()):g} points"


def _done(entry: Entry, points: float) -> bool:
    return entry.score is not None and entry.score >= points


def _score(entry: Entry, points: float) -> str:
    if entry.score is None:
        return f"– / {points:g}"
    return f"{min(entry.score, points):.3g} / {points:g}" + (" ✓" if _done(entry, points) else "")


def _speed(entry: Entry, brief: bool = False) -> str:
    if entry.seconds is None:
        return ""
    words = "" if brief else " of the reference's speed"
    share = f", {entry.speed:.0%}{words}" if entry.speed else ""
    return f"{entry.seconds * 1e6:,.1f} µs modelled on {entry.gpu}{share}"


def _duration(minutes: int) -> str:
    return f"{minutes} min" if minutes < 90 else f"{round(minutes / 30) / 2:g} hours"
