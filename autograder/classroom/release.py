"""Generate an assignment's student version, without losing a submission, grade or comment."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode
from nbgrader import utils
from nbgrader.api import Comment, Grade, Gradebook, SubmittedNotebook

from autograder.classroom.generate import notebook_text, student_notebook
from autograder.classroom.settings import Classroom, log
from autograder.classroom.templates import remember_release
from autograder.core.errors import CommandError


def release(classroom: Classroom, assignment: str) -> None:
    """Build release/ elsewhere, bring the gradebook into step, and only then swap."""
    source, target = classroom.folder("source", assignment), classroom.folder("release", assignment)
    notebooks = {path.stem: _for_students(path) for path in sorted(source.glob("[!.]*.ipynb"))}
    if not notebooks:
        raise CommandError(f"There are no notebooks in {source}.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with (
        classroom.sole_writer(),
        tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as work,
    ):
        draft = Path(work, "new")
        draft.mkdir()
        for name, notebook in notebooks.items():
            (draft / f"{name}.ipynb").write_text(notebook_text(notebook), encoding="utf-8")
        _copy_other_files(source, draft, classroom.coursedir.ignore)
        with classroom.gradebook() as gradebook:
            _register(gradebook, assignment, notebooks)
        remember_release(classroom, assignment, list(notebooks))
        if target.exists():
            target.rename(Path(work, "old"))
        draft.rename(target)


def _for_students(path: Path) -> NotebookNode:
    try:
        return student_notebook(nbformat.read(path, as_version=4))
    except Exception as error:
        raise CommandError(f"{path} cannot be released: {error}") from None


def _copy_other_files(source: Path, draft: Path, ignore: list[str]) -> None:
    for path in map(Path, utils.find_all_files(str(source), [*ignore, "*.ipynb"])):
        if b"### BEGIN SOLUTION" in path.read_bytes():
            log.warning("%s holds a solution, so it is not released.", path)
            continue
        copy = draft / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)


def _register(gradebook: Gradebook, name: str, notebooks: dict[str, NotebookNode]) -> None:
    """nbgrader's `SaveCells` refuses to add or remove a cell once there is a submission."""
    assignment = gradebook.update_or_create_assignment(name)
    if not assignment.submissions:
        for stale in list(assignment.notebooks):
            gradebook.remove_notebook(stale.name, name)
    for notebook_name, notebook in notebooks.items():
        kernelspec = json.dumps(notebook.metadata.get("kernelspec", {}))
        gradebook.update_or_create_notebook(notebook_name, name, kernelspec=kernelspec)
        for cell in notebook.cells:
            if "checksum" in cell.metadata.get("nbgrader", {}):
                _register_cell(gradebook, cell, notebook_name, name)
    for entry in assignment.notebooks:
        cells = notebooks[entry.name].cells if entry.name in notebooks else []
        present = {cell.metadata.get("nbgrader", {}).get("grade_id") for cell in cells}
        for cell in entry.grade_cells + entry.task_cells:
            if cell.name not in present and cell.max_score:
                log.warning("%s is no longer in %s, so its marks do not count.", cell.name, name)
                cell.max_score = 0
        _extend_submissions(gradebook, entry)
    gradebook.db.commit()


def _register_cell(gradebook: Gradebook, cell: NotebookNode, *place: str) -> None:
    flags = cell.metadata.nbgrader
    key = (flags.grade_id, *place)
    worth = {"max_score": float(flags.get("points", 0)), "cell_type": cell.cell_type}
    if utils.is_grade(cell):
        gradebook.update_or_create_grade_cell(*key, **worth)
    if utils.is_task(cell):
        gradebook.update_or_create_task_cell(*key, **worth)
    if utils.is_solution(cell):
        gradebook.update_or_create_solution_cell(*key)
    gradebook.update_or_create_source_cell(
        *key,
        cell_type=cell.cell_type,
        locked=utils.is_locked(cell),
        source=cell.source,
        checksum=flags.checksum,
    )


def _extend_submissions(gradebook: Gradebook, notebook: Any) -> None:
    """Give earlier submissions an empty grade or comment for each new cell."""
    for submission in notebook.assignment.submissions:
        if not any(entry.notebook is notebook for entry in submission.notebooks):
            gradebook.db.add(SubmittedNotebook(notebook=notebook, assignment=submission))
    for entry in notebook.submissions:
        for row, rows, cells in (
            (Grade, entry.grades, notebook.grade_cells),
            (Comment, entry.comments, notebook.solution_cells),
        ):
            new = {cell.id for cell in cells + notebook.task_cells} - {r.cell_id for r in rows}
            gradebook.db.add_all([row(cell_id=cell_id, notebook=entry) for cell_id in new])
