"""Answers that are not where the check looks for them. Each is put right, or held for a person."""

import ast
import contextlib
import re
import sys
from dataclasses import replace
from pathlib import Path

from autograder.classroom.templates import Template
from autograder.lessons import Cell
from autograder.lessons.cells import grade_id

_SEARCHED_BYTES = 5 * 2**20
_FENCE = re.compile(r"(?m)^```\w*[ \t]*$")
_PLACEHOLDER = re.compile(r"todo\(.*\)")
_IMPORTED = re.compile(r"(?m)^[ \t]*(?:from|import|%run|%load) +(?:-\w +)?(?:\./)?(\w+)")


def recovered(cells: list[Cell], template: Template) -> tuple[list[Cell], list[str]]:
    """The cells as the student meant them, and a note of each change."""
    cells, notes = list(cells), []
    for starter in (cell for cell in template.notebook.cells if cell.role == "answer"):
        exercise = starter.subject
        for index, cell in enumerate(cells):
            turned = cell.kind != "code" and cell.name == grade_id("answer", exercise)
            if turned and template.is_own(cell) and not _is_answered(cells, exercise, template):
                code = _FENCE.sub("", cell.source)
                cell = replace(cell, kind="code", role="answer", subject=exercise, source=code)
                notes.append(f"The answer to {exercise} is in a Markdown or raw cell, run as code.")
            if (cell.role, cell.subject) == ("answer", exercise) and template.is_own(cell):
                cells[index] = replace(cell, source=_without_placeholders(cell.source, starter))
                if cells[index] != cell:
                    notes.append(f"A `todo()` left beside the answer to {exercise} was ignored.")
    return cells, notes


def _without_placeholders(source: str, starter: Cell) -> str:
    given = {line.strip() for line in starter.source.split("\n")}
    lines = source.split("\n")
    code = [(n, line.strip()) for n, line in enumerate(lines) if line.partition("#")[0].strip()]
    for place, (number, line) in enumerate(code):
        beside = {text for _, text in code[max(place - 1, 0) : place + 2]} - {line}
        if _PLACEHOLDER.fullmatch(line) and beside - given:
            lines[number] = lines[number].replace("todo(", "pass  # todo(", 1)
    return "\n".join(lines)


def _is_answered(cells: list[Cell], exercise: str, template: Template) -> bool:
    answers = [cell for cell in cells if (cell.role, cell.subject) == ("answer", exercise)]
    return any(map(template.is_own, answers))


def elsewhere(cells: list[Cell], template: Template, unread: dict[str, Path]) -> dict[str, str]:
    """Exercise -> why it cannot be graded from the code cells alone."""
    texts = {name: _text(path) for name, path in unread.items()}
    texts |= {f"{c.file}, which is not code": c.source for c in cells if _is_own_prose(c, template)}
    helpers = _imported(cells) & {Path(name).parts[0].removesuffix(".py") for name in unread}
    helpers -= _imported(template.notebook.cells) | sys.stdlib_module_names
    held = {}
    for exercise, name in template.notebook.exercises.items():
        answers = [cell for cell in cells if (cell.role, cell.subject) == ("answer", exercise)]
        definition = re.compile(rf"\bdef +{re.escape(name)}\(")
        places = [place for place, text in texts.items() if definition.search(text)]
        if helpers:
            held[exercise] = (
                f"The notebook imports {min(helpers)}, a file of the student's that is not run. "
                "Paste it into a cell in submitted/, or mark the exercises in Formgrader."
            )
        elif not _is_answered(cells, exercise, template):
            if places:
                held[exercise] = (
                    f"The answer to {exercise} seems to be in {places[0]}. Paste it into its "
                    "cell in submitted/, or mark it in Formgrader."
                )
        elif not template.is_own(answers[-1]):
            held[exercise] = (
                f"The starter of {exercise} comes again after the answer, and replaces it. Remove "
                "it in submitted/, or mark the exercise in Formgrader."
            )
    return held


def _is_own_prose(cell: Cell, template: Template) -> bool:
    return cell.kind != "code" and cell.role != "question" and template.is_own(cell)


def _imported(cells: list[Cell]) -> set[str]:
    return {name for c in cells if c.kind == "code" for name in _IMPORTED.findall(c.source)}


def _text(path: Path) -> str:
    if path.is_file() and not path.is_symlink():
        with contextlib.suppress(OSError), path.open(encoding="utf-8", errors="replace") as file:
            return file.read(_SEARCHED_BYTES)
    return ""


def written_answer(place: int, cells: list[Cell], template: Template) -> list[int]:
    """The student's cells that make up the answer whose placeholder is, or was, at `place`."""

    def stray(index: int) -> bool:
        cell = cells[index]
        taken = cell.role in ("answer", "question") or cell.name in template.points
        return template.is_own(cell) and not taken and not _is_program(cell)

    below = place + 1
    while below < len(cells) and (stray(below) or not cells[below].source.strip()):
        below += 1
    if template.is_own(cells[place]):
        return [place]
    return [i for i in range(max(place - 1, 0), below) if i != place and stray(i)]


def _is_program(cell: Cell) -> bool:
    """Jupyter's new cells are code, so prose turns up in them: bare, quoted or as comments."""
    with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        nodes = ast.walk(ast.parse(cell.source)) if cell.kind == "code" else ()
        return any(
            isinstance(node, ast.Assign | ast.Call | ast.FunctionDef | ast.alias) for node in nodes
        )
    return False


def has_loose_prose(cells: list[Cell], template: Template) -> bool:
    """Whether there is text of the student's that could answer a question left blank."""
    return any(_is_own_prose(c, template) and c.name not in template.points for c in cells)
