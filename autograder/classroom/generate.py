"""From a master to nbgrader's source notebook, and from that to the student's."""

import copy
from collections.abc import Iterator
from typing import Any

import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_raw_cell
from nbgrader import preprocessors
from traitlets.config import Config

from autograder.lessons import Cell, Lesson, LessonError
from autograder.lessons.cells import grade_id
from autograder.lessons.figures import with_figures
from autograder.lessons.masters import split_rubric, starter_of
from autograder.lessons.notebooks import METADATA_KEY

UNANSWERED = "YOUR ANSWER HERE"
_NEW_CELL = {"code": new_code_cell, "markdown": new_markdown_cell, "raw": new_raw_cell}


class ClearToStarters(preprocessors.ClearSolutions):
    """nbgrader's own stub raises, which does not parse inside a kernel."""

    def _replace_solution_region(self, cell: NotebookNode, language: str) -> bool:
        starter = starter_of(cell.source)
        if cell.cell_type != "code" or starter == cell.source:
            return super()._replace_solution_region(cell, language)
        cell.source = starter
        return True


# A rubric sits with its question, which is not a task cell: the answer below it has the points.
_CONFIG = Config({"ClearMarkScheme": {"enforce_metadata": False}})
_RELEASE_STEPS = (
    preprocessors.LockCells,
    ClearToStarters,
    preprocessors.ClearOutput,
    preprocessors.ClearHiddenTests,
    preprocessors.ClearMarkScheme,
    preprocessors.ComputeChecksums,
    preprocessors.CheckCellMetadata,
)


def source_notebook(lesson: Lesson) -> NotebookNode:
    """The instructor's version, with solutions and rubrics."""
    kept = [cell for cell in lesson.cells if cell.role != "why"]
    metadata = {
        "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
        "language_info": {"name": "python"},
        "lesson": {"minutes": lesson.minutes},
        METADATA_KEY: {"version": 1, "lesson": lesson.name, "exercises": lesson.exercises},
    }
    cells = [node for number, cell in enumerate(kept, 1) for node in _nodes(cell, number)]
    return new_notebook(cells=cells, metadata=nbformat.from_dict(metadata))


def student_notebook(source: NotebookNode) -> NotebookNode:
    notebook = copy.deepcopy(source)
    for step in _RELEASE_STEPS:
        notebook, _ = step(config=_CONFIG).preprocess(notebook, {})
    return notebook


def self_study_notebook(lesson: Lesson) -> NotebookNode:
    """The student's version, and under each written question a cell that opens its rubric."""
    notebook = student_notebook(source_notebook(lesson))
    for place, cell in reversed(list(enumerate(notebook.cells))):
        if question := cell.metadata.get("question"):
            code = f'from autograder import review\n\nreview("{question}")'
            name, metadata = f"explore-{cell.id}", {"tags": ["explore"]}
            notebook.cells.insert(place + 1, new_code_cell(code, id=name, metadata=metadata))
    return notebook


def notebook_text(notebook: NotebookNode) -> str:
    return nbformat.writes(notebook) + "\n"


def _nodes(cell: Cell, number: int) -> Iterator[NotebookNode]:
    # Ids come from roles and positions, so that a build is the same byte for byte.
    place = f"{cell.role}-{number}"
    if cell.role == "answer":
        yield _graded(cell, cell.source, solution=True)
    elif cell.role == "test":
        yield _graded(cell, cell.source, grade=True, locked=True, points=_points(cell))
    elif cell.role == "question":
        question, rubric = split_rubric(cell.source)
        scheme = f"=== BEGIN MARK SCHEME ===\n\n{rubric}\n\n=== END MARK SCHEME ==="
        flags = _flags(grade_id("question", cell.subject) + "-text", locked=True)
        yield new_markdown_cell(f"{question}\n\n{scheme}", id=place, metadata={"nbgrader": flags})
        yield _graded(cell, UNANSWERED, grade=True, solution=True, points=cell.points)
    else:
        metadata = {"tags": list(cell.tags)} if cell.tags else {}
        pieces = with_figures(cell.source) if cell.kind == "markdown" else [("", cell.source)]
        for figure, text in pieces:
            name = f"figure-{figure}" if figure else place
            yield _NEW_CELL[cell.kind](text.strip("\n"), id=name, metadata=metadata)
            place = f"after-{name}"


def _graded(cell: Cell, source: str, **flags: Any) -> NotebookNode:
    name = grade_id(cell.role, cell.subject)
    metadata = {cell.role: cell.subject, "nbgrader": _flags(name, **flags)}
    return _NEW_CELL[cell.kind](source.strip("\n"), id=name, metadata=metadata)


def _flags(name: str, **flags: Any) -> dict[str, Any]:
    unset = dict.fromkeys(("grade", "solution", "locked", "task"), False)
    return {"schema_version": 3, "grade_id": name, **unset, **flags}


def _points(test: Cell) -> float:
    from autograder.exercises import UnknownExercise, find  # imports torch

    try:
        return find(test.subject).points
    except UnknownExercise as error:
        raise LessonError(f"{test.file}, line {test.line}: {error}") from None
