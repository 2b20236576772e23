"""Hints, one at a time, and the solution as a diff against the student's attempt."""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from difflib import unified_diff
from typing import Any

from markupsafe import Markup

from autograder.grading.standing import standing
from autograder.lessons import LessonError, lesson_of, masters_folder
from autograder.lessons.masters import solution_of, starter_of
from autograder.lessons.notebooks import defines, read_notebook
from autograder.lessons.personal import enclosing_copy
from autograder.views.theme import Picture, notice, tag, themed

_STYLE = """
.tirx .help { padding: 6px 12px; margin: 4px 0; background: var(--panel); max-width: 860px; }
.tirx.tirx pre.diff { margin: 6px 0 12px; }
.tirx .diff > span { display: block; }
.tirx .diff i { font-style: normal; user-select: none; padding: 0 6px; }
.tirx .diff .added { background: color-mix(in srgb, var(--blue) 22%, transparent); }
.tirx .diff .removed { background: color-mix(in srgb, var(--orange) 22%, transparent); }
"""


def hint(exercise_id: str) -> Picture:
    """Open the next hint, and show it with those already open."""
    from autograder.exercises import find

    find(exercise_id)
    with standing() as current:
        opened = current.of(exercise_id).hints
    return hints_up_to(exercise_id, opened + 1)


def hints_up_to(exercise_id: str, count: int) -> Picture:
    """Open that many hints, and show all that are open."""
    from autograder.exercises import find

    hints = find(exercise_id).hints
    with standing() as current:
        entry = current.of(exercise_id)
        entry.hints = opened = min(max(entry.hints, count), len(hints))
    labelled = [(f"Hint {n} of {len(hints)}", text) for n, text in enumerate(hints[:opened], 1)]
    boxes = [tag("div", tag("b", label), prose(text), class_="help") for label, text in labelled]
    words = "\n".join(f"{label}: {text}" for label, text in labelled)
    return Picture(themed(boxes, style=_STYLE), words)


def has_solutions() -> bool:
    return masters_folder() is not None


def revealed(exercise_id: str) -> Picture:
    """How the solution differs from the student's attempt, and why it is written so."""
    if not has_solutions():
        return notice("This install of the course has no solutions.")
    lesson = lesson_of(exercise_id)
    answer, why = lesson.cell("answer", exercise_id), lesson.cell("why", exercise_id)
    assert answer
    solved, starter = solution_of(answer.source), starter_of(answer.source)
    attempt = _attempt(exercise_id, starter) or starter
    changes = list(unified_diff(_lines(attempt), _lines(solved), lineterm=""))[2:]
    with standing() as current:
        current.of(exercise_id).solution_seen = True
    caption = (
        "Lines marked - are yours, and lines marked + are the solution's."
        if changes
        else "Your answer is the same as the solution."
    )
    html = help_box(
        tag("b", f"The solution to {exercise_id}"),
        tag("p", caption, class_="muted"),
        tag("pre", map(_diff_line, changes[1:]), class_="diff"),
        [tag("b", "Why it is written so"), prose(why.source)] if why else None,
        tag("details", tag("summary", "The whole cell"), tag("pre", solved)),
    )
    return Picture(html, "\n".join([caption, *changes, "", why.source if why else ""]).strip())


def help_box(*children: object) -> Markup:
    return themed(tag("div", children, class_="help"), style=_STYLE)


def shell() -> Any:
    """The running IPython, or None."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def _attempt(exercise_id: str, starter: str) -> str | None:
    """The answer cell as last run, or else as last saved."""
    names = re.findall(r"(?m)^(?:def|class) +(\w+)", starter) or re.findall(
        r"(?m)^(\w+) *=", starter
    )
    for source in _cells_run():
        if names and defines(source, names[-1]):
            return source
    if copy := enclosing_copy():
        with suppress(LessonError):
            for cell in read_notebook(copy.folder / copy.notebook_of(exercise_id)).cells:
                if (cell.role, cell.subject) == ("answer", exercise_id):
                    return cell.source
    return None


def _cells_run() -> Iterator[str]:
    return reversed(shell().history_manager.input_hist_raw if shell() else [])


def _lines(source: str) -> list[str]:
    return [line.rstrip() for line in source.strip("\n").splitlines()]


def _diff_line(line: str) -> Markup:
    if line.startswith("@@"):
        return tag("span", tag("i", "⋮"), class_="muted")
    kind = {"+": "added", "-": "removed"}.get(line[0])
    return tag("span", tag("i", line[0]), line[1:], class_=kind)


def prose(markdown: str) -> Markup:
    from markdown_it import MarkdownIt

    return Markup(MarkdownIt("commonmark", {"html": False}).enable("table").render(markdown))
