"""What the marking page and the feedback page add to a graded notebook."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import nbformat
from nbconvert.exporters import HTMLExporter
from nbconvert.preprocessors import Preprocessor
from nbformat import NotebookNode
from nbgrader.coursedir import CourseDirectory

from autograder.classroom.autograded import as_text
from autograder.classroom.grades import NOT_GRADED, Row, Sheet
from autograder.classroom.settings import Classroom
from autograder.core.errors import CommandError

_BEGIN, _END = "=== BEGIN MARK SCHEME ===", "=== END MARK SCHEME ==="


class ForMarking(Preprocessor):
    """Rubrics are read from source/ as Formgrader draws a page, so no feedback can hold one."""

    def preprocess(self, nb: NotebookNode, resources: Any) -> tuple[NotebookNode, Any]:
        if "submission_id" in resources:
            with contextlib.suppress(CommandError, OSError):  # the page is still of use
                classroom = Classroom(CourseDirectory(config=self.config))
                if resources["assignment_id"] in classroom.settings.assignments:
                    self._add(nb, classroom, resources)
        return nb, resources

    def _add(self, nb: NotebookNode, classroom: Classroom, about: Any) -> None:
        assignment, notebook = about["assignment_id"], about["notebook_id"]
        source = classroom.folder("source", assignment) / f"{notebook}.ipynb"
        rubrics = dict(_rubrics(nbformat.read(source, as_version=4)))
        with classroom.gradebook() as gradebook:
            row = Sheet(classroom, gradebook, assignment).row(about["student"])
        doubts = {mark.cell: mark.doubt for mark in row.marks if mark.score is not None}
        score = "" if row.score is None else f", {row.score:g} of {row.max_score:g}"
        penalty = row.late_submission_penalty
        taken = f", after a late penalty of {penalty:g}" if penalty else ""
        cells = [as_text(" ".join([f"In exports: {row.status}{score}{taken}.", *row.notes]))]
        for cell in nb.cells:
            name = cell.metadata.get("nbgrader", {}).get("grade_id")
            cells += [as_text(doubts[name])] if doubts.get(name) else []
            cells.append(cell)
            if name in rubrics:
                cells.append(nbformat.v4.new_markdown_cell(f"**Rubric**\n\n{rubrics[name]}"))
        nb.cells = cells


def _rubrics(source: NotebookNode) -> Iterator[tuple[str, str]]:
    """Each belongs to its own cell if that is graded, or else to the next that is."""
    waiting = ""
    for cell in source.cells:
        if _BEGIN in cell.source:
            waiting = cell.source.partition(_BEGIN)[2].partition(_END)[0].strip()
        flags = cell.metadata.get("nbgrader", {})
        if waiting and (flags.get("grade") or flags.get("task")):
            yield flags["grade_id"], waiting
            waiting = ""


class Feedback(HTMLExporter):
    """`nbgrader generate_feedback`, whose own page shows what is not marked as 0."""

    def from_notebook_node(self, nb: NotebookNode, resources: Any = None, **options: Any) -> Any:
        page, resources = super().from_notebook_node(nb, resources, **options)
        # The template prints any score as a float.
        return page.replace(f"Score: {math.nan} /", "Not marked yet, out of"), resources

    def _preprocess(self, nb: NotebookNode, resources: Any) -> tuple[NotebookNode, Any]:
        converter: Any = self.parent
        classroom, about = Classroom(converter.coursedir), resources["nbgrader"]
        if about["assignment"] not in classroom.settings.assignments:
            return super()._preprocess(nb, resources)
        with classroom.gradebook() as gradebook:  # this also brings the penalty up to date
            row = Sheet(classroom, gradebook, about["assignment"]).row(about["student"])
        nb, resources = super()._preprocess(nb, resources)
        _blank_unknown(nb, resources["nbgrader"], row)
        return nb, resources


def _blank_unknown(nb: NotebookNode, about: Any, row: Row) -> None:
    known = {m.cell for m in row.marks if m.notebook == about["notebook"] and not m.doubt}
    for flags in (cell.metadata.get("nbgrader", {}) for cell in nb.cells):
        if "score" in flags and flags["grade_id"] not in known:
            flags["score"] = about["score"] = math.nan
    if row.status == NOT_GRADED and not row.marks:
        nb.cells.insert(
            0, as_text("This page may be of an earlier hand-in. A new one will follow.")
        )
