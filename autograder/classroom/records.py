"""Write a graded notebook's results: to the gradebook, to autograded/, and as a summary."""

import json
import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from nbformat.v4 import new_notebook
from nbgrader import utils
from nbgrader.api import Gradebook
from nbgrader.preprocessors import AssignLatePenalties

from autograder.classroom.autograded import autograded_notebook
from autograder.classroom.generate import notebook_text
from autograder.classroom.handins import HandIn, Template
from autograder.classroom.settings import Classroom
from autograder.classroom.tasks import Verdict
from autograder.core.files import write_atomically

VERSION = 1
# The exchange needs these to return feedback. A student's other files stay in submitted/.
_RECEIPTS = ("timestamp.txt", "submission_secret.txt")
_QUIET = logging.Logger("late penalties", logging.ERROR)


@dataclass(frozen=True)
class Place:
    """One student's one notebook."""

    assignment: str
    student: str
    notebook: str

    def __str__(self) -> str:
        return f"{self.student}, {self.assignment}/{self.notebook}"


@dataclass(frozen=True)
class Summary:
    """Written last, so that it proves the rest was. `key` digests all that decides the grades."""

    key: str
    exercises: dict[str, dict[str, Any]]  # id -> share, speed and findings
    notes: list[str]
    problems: list[str]  # why something is not graded

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """None if it is missing or damaged, so that the notebook is graded again."""
        try:
            stored = json.loads(path.read_bytes())
            return cls(**stored["summary"]) if stored["version"] == VERSION else None
        except (OSError, ValueError, KeyError, TypeError):
            return None


def summary_path(classroom: Classroom, place: Place) -> Path:
    return (
        classroom.private / "results" / place.assignment / place.student / f"{place.notebook}.json"
    )


class Recorder:
    def __init__(self, classroom: Classroom, gradebook: Gradebook) -> None:
        self._classroom, self._gradebook = classroom, gradebook

    def current(self, place: Place, key: str) -> Summary | None:
        """The summary of this very hand-in, if all of it is graded and recorded."""
        summary = Summary.read(summary_path(self._classroom, place))
        if not summary or summary.key != key or summary.problems:
            return None
        recorded = any(grade.auto_score is not None for grade in self._entry(place).grades)
        return summary if recorded and self._autograded(place).exists() else None

    def withdraw(self, place: Place) -> None:
        """Mark a notebook as not graded, so that no old score can pass for the new hand-in's."""
        summary_path(self._classroom, place).unlink(missing_ok=True)
        entry = self._entry(place)
        for grade in entry.grades:
            if grade.max_score:
                grade.auto_score, grade.needs_manual_grade = None, True
        self._gradebook.db.commit()

    def copy_receipts(self, assignment: str, student: str) -> None:
        submitted = self._classroom.folder("submitted", assignment, student)
        for path in (submitted / name for name in _RECEIPTS):
            if path.is_file() and not path.is_symlink():
                copy = self._classroom.folder("autograded", assignment, student) / path.name
                write_atomically(copy, path.read_bytes())

    def record(
        self,
        place: Place,
        key: str,
        template: Template,
        hand_in: HandIn,
        verdicts: dict[str, Verdict],
    ) -> Summary:
        notebook, scores = autograded_notebook(template, hand_in, verdicts)
        write_atomically(self._autograded(place), notebook_text(notebook))
        entry = self._entry(place)
        for grade in entry.grades:
            if grade.name in scores:
                grade.auto_score = scores[grade.name]
            # As in nbgrader, a mark given by hand stays, and is flagged for another look.
            unsettled = grade.auto_score is None or grade.manual_score is not None
            grade.needs_manual_grade = unsettled and grade.name in scores
        untouched = {
            cell.metadata.nbgrader.grade_id
            for cell in notebook.cells
            if utils.is_solution(cell)
            and cell.metadata.nbgrader.checksum == utils.compute_checksum(cell)
        }
        for comment in entry.comments:
            silent = comment.name in untouched and not hand_in.damage
            comment.auto_comment = "No response." if silent else None
        self._gradebook.db.commit()
        self.penalise_lateness(place)
        failures = (verdict.text for verdict in verdicts.values() if verdict.share is None)
        summary = Summary(
            key,
            {
                id: {"share": v.share, "speed": v.speed, "findings": v.findings, "nvrtc": v.nvrtc}
                for id, v in verdicts.items()
            },
            hand_in.notes,
            [hand_in.damage] if hand_in.damage else list(dict.fromkeys(failures)),
        )
        stored = json.dumps({"version": VERSION, "summary": asdict(summary)})
        write_atomically(summary_path(self._classroom, place), stored)
        return summary

    def penalise_lateness(self, place: Place) -> None:
        """With nbgrader's own step, so that the instructor's plugin and extensions apply."""
        entry = self._entry(place)
        if entry.assignment.total_seconds_late or entry.late_submission_penalty is not None:
            self._gradebook.db.commit()
            about = asdict(place) | {"db_url": self._classroom.db_url}
            step = AssignLatePenalties(config=self._classroom.config, log=_QUIET)
            step.preprocess(new_notebook(), {"nbgrader": about})
            self._gradebook.db.expire_all()

    def _entry(self, place: Place) -> Any:
        return self._gradebook.find_submission_notebook(
            place.notebook, place.assignment, place.student
        )

    def _autograded(self, place: Place) -> Path:
        folder = self._classroom.folder("autograded", place.assignment, place.student)
        return folder / f"{place.notebook}.ipynb"
