"""What nbgrader's own commands load in a class, named in its nbgrader_config.json."""

import logging
import os
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from nbconvert.exporters import NotebookExporter
from nbgrader.converters import NbGraderException
from nbgrader.coursedir import CourseDirectory
from nbgrader.exchange.default import ExchangeReleaseAssignment
from nbgrader.plugins import ExportPlugin

from autograder.classroom import export, grades
from autograder.classroom.batch import Selection, grade_class
from autograder.classroom.exchange import Collect as Collect
from autograder.classroom.exchange import ReleaseFeedback as ReleaseFeedback
from autograder.classroom.feedback import Feedback as Feedback
from autograder.classroom.feedback import ForMarking as ForMarking
from autograder.classroom.release import release
from autograder.classroom.settings import Classroom
from autograder.classroom.workers import local_workers
from autograder.core.errors import CommandError
from autograder.core.files import write_atomically


class _Diverter(NotebookExporter):
    """Takes the course's assignments from the converter that makes it, and leaves it the rest.

    Preprocessors come too late for this: by then nbgrader has skipped a renamed notebook, failed
    on a damaged one, or deleted the last release. Its exporter is made before any of that.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        converter: Any = self.parent
        convert_others = converter.convert_notebooks
        converter.convert_notebooks = lambda: self._divert(converter, convert_others)

    def _divert(self, converter: Any, convert_others: Callable[[], None]) -> None:
        try:
            classroom = Classroom(converter.coursedir)
            pattern = converter.coursedir.assignment_id
            ours = [name for name in classroom.settings.assignments if fnmatch(name, pattern)]
            taken = {
                os.path.normpath(folder)
                for name in ours
                for folder in self.folders(classroom, name)
            }
            converter.assignments = {
                folder: notebooks
                for folder, notebooks in converter.assignments.items()
                if os.path.normpath(folder) not in taken
            }
            if ours:
                converter.run_pre_convert_hook()
                self.convert(converter, classroom, ours)
                converter.run_post_convert_hook()
        except (CommandError, OSError) as error:
            converter.log.error(str(error))
            raise NbGraderException(str(error)) from None
        convert_others()

    def folders(self, classroom: Classroom, assignment: str) -> list[Path]:
        raise NotImplementedError

    def convert(self, converter: Any, classroom: Classroom, assignments: list[str]) -> None:
        raise NotImplementedError


class Grader(_Diverter):
    """`nbgrader autograde`, and Formgrader's button."""

    def folders(self, classroom: Classroom, assignment: str) -> list[Path]:
        students = classroom.students_in("submitted", assignment)
        return [classroom.folder("submitted", assignment, student) for student in students]

    def convert(self, converter: Any, classroom: Classroom, assignments: list[str]) -> None:
        asked = converter.coursedir
        selection = Selection(
            assignments,
            asked.student_id,
            asked.notebook_id,
            converter.force,
            converter.create_student,
        )
        with local_workers(classroom.settings) as workers:
            tally = grade_class(classroom, selection, workers)
        if tally.problems:
            raise CommandError(str(tally))
        converter.log.log(logging.WARNING if tally.notes else logging.INFO, "%s", tally)


class Releaser(_Diverter):
    """`nbgrader generate_assignment`, and Formgrader's button."""

    def folders(self, classroom: Classroom, assignment: str) -> list[Path]:
        return [classroom.folder("source", assignment)]

    def convert(self, converter: Any, classroom: Classroom, assignments: list[str]) -> None:
        for name in assignments:
            if converter.force or not classroom.folder("release", name).exists():
                release(classroom, name)
                converter.log.info("Generated %s", classroom.folder("release", name))
            else:
                converter.log.info("Skipping existing assignment: %s", name)


class ReleaseAssignment(ExchangeReleaseAssignment):
    """`nbgrader release_assignment`. No work is lost, so a correction needs no --force."""

    force: bool

    def copy_files(self) -> None:
        ours = Classroom(self.coursedir).settings.assignments
        self.force = self.force or self.coursedir.assignment_id in ours
        super().copy_files()


class Export(ExportPlugin):
    """`nbgrader export`."""

    def export(self, gradebook: Any) -> None:
        classroom = Classroom(CourseDirectory(parent=self))
        students, assignments = (list(map(str, only)) for only in (self.student, self.assignment))
        rows = [
            row
            for row in grades.rows(classroom, gradebook)
            if row.student_id in (students or [row.student_id])
            and row.assignment in (assignments or [row.assignment])
        ]
        path = Path(self.to or "grades.csv").absolute()
        write_atomically(path, export.plain_csv(rows))
        self.log.info("Exported grades to %s", path)
