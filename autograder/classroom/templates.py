"""An assignment's notebooks as they are released, with what earlier releases held."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from nbgrader import utils

from autograder.classroom.settings import Classroom
from autograder.classroom.submissions import digest_of_files, files_in
from autograder.core.errors import CommandError
from autograder.core.staleness import digest_of
from autograder.lessons import Cell
from autograder.lessons.notebooks import Notebook, read_notebook


@dataclass(frozen=True)
class Template:
    name: str
    document: NotebookNode
    notebook: Notebook
    given: frozenset[str]  # digests of the cells of this release and of earlier ones
    other_files: frozenset[str] = frozenset()  # released beside it
    predated_by: frozenset[str] = frozenset()  # digests of hand-ins that came before it was added

    @property
    def file_name(self) -> str:
        return f"{self.name}.ipynb"

    @cached_property
    def points(self) -> dict[str, float]:
        return points_of(self.document)

    def is_own(self, cell: Cell) -> bool:
        """Whether the student wrote or changed this cell."""
        return bool(cell.source.strip()) and cell_digest(cell) not in self.given


def points_of(document: NotebookNode) -> dict[str, float]:
    graded = (c.metadata.nbgrader for c in document.cells if utils.is_grade(c) or utils.is_task(c))
    return {flags.grade_id: float(flags.points) for flags in graded}


def cell_digest(cell: Cell) -> str:
    return digest_of([cell.source.strip()])


def templates(classroom: Classroom, assignment: str) -> list[Template]:
    folder = classroom.folder("release", assignment)
    if not (paths := _notebooks(folder)):
        raise CommandError(f"{assignment} is not generated: run `nbgrader generate_assignment`.")
    history = classroom.stored(f"releases/{assignment}.json")
    read = {path: read_notebook(path) for path in paths}
    cells = (cell for notebook in read.values() for cell in notebook.cells)
    given = frozenset([*map(cell_digest, cells), *history.get("cells", ())])
    others = frozenset(path.name for path in files_in(folder) if path not in read)
    return [
        Template(
            path.stem,
            nbformat.read(path, as_version=4),
            notebook,
            given,
            others,
            frozenset(history.get("added", {}).get(path.stem, ())),
        )
        for path, notebook in read.items()
    ]


def remember_release(classroom: Classroom, assignment: str, next_names: list[str]) -> None:
    """Before a release is replaced: students may still hand in its cells, which are not theirs."""
    if not (paths := _notebooks(classroom.folder("release", assignment))):
        return
    history = classroom.stored(f"releases/{assignment}.json")
    cells = {cell_digest(cell) for path in paths for cell in read_notebook(path).cells}
    added = history.get("added", {})
    for name in set(next_names) - {path.stem for path in paths}:
        added[name] = [
            digest_of_files(classroom.folder("submitted", assignment, student))
            for student in classroom.students_in("submitted", assignment)
        ]
    kept = {"cells": sorted(cells.union(history.get("cells", ()))), "added": added}
    classroom.store(f"releases/{assignment}.json", kept)


def _notebooks(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.ipynb"))
