"""Write a graded notebook's results: to the gradebook, to autograded/, and as a summary."""

import contextlib
import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import nbformat
from nbformat import NotebookNode
from nbgrader import utils
from nbgrader.api import Gradebook

from autograder.classroom import marks
from autograder.classroom.autograded import autograded_notebook
from autograder.classroom.generate import notebook_text
from autograder.classroom.handins import HandIn
from autograder.classroom.settings import Classroom
from autograder.classroom.submissions import SECRET, STAMP, Submission
from autograder.classroom.tasks import Verdict
from autograder.classroom.templates import Template
from autograder.classroom.timestamps import stamp_of
from autograder.core.files import write_atomically
from autograder.core.staleness import digest_of

VERSION = 1


@dataclass(frozen=True)
class Place:
    """One student's one notebook."""

    assignment: str
    student: str
    notebook: str

    def __str__(self) -> str:
        return f"{self.student}, {self.assignment}/{self.notebook}"

    @property
    def marks_file(self) -> str:
        return f"marks/{self.assignment}/{self.student}/{self.notebook}.json"


@dataclass(frozen=True)
class Summary:
    """Written last, so that it proves the rest was. `key` digests all that decides the grades."""

    key: str
    exercises: dict[str, dict[str, Any]]  # id -> its verdict, without the report
    notes: list[str]
    problems: list[str]  # why something is not graded
    # What an export compares with the present. The first release kept neither.
    files: str = ""
    rules: str = ""

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """None if it is missing or damaged, so that the notebook is graded again."""
        try:
            stored = json.loads(path.read_bytes())
            return cls(**stored["summary"]) if stored["version"] == VERSION else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def write(self, path: Path) -> None:
        write_atomically(path, json.dumps({"version": VERSION, "summary": asdict(self)}))


def summary_path(classroom: Classroom, place: Place) -> Path:
    return (
        classroom.private / "results" / place.assignment / place.student / f"{place.notebook}.json"
    )


def page_path(classroom: Classroom, place: Place) -> Path:
    return (
        classroom.folder("autograded", place.assignment, place.student) / f"{place.notebook}.ipynb"
    )


def marking_page(classroom: Classroom, place: Place) -> NotebookNode:
    """Empty if it is missing or damaged."""
    with contextlib.suppress(OSError, ValueError):
        return nbformat.v4.reads(page_path(classroom, place).read_text(encoding="utf-8"))
    return nbformat.v4.new_notebook()


def own_topics(classroom: Classroom, template: Template) -> dict[str, str]:
    used = {exercise.partition(".")[0] for exercise in template.notebook.exercises}
    return {t: path.read_text("utf-8-sig") for t, path in classroom.topics().items() if t in used}


def rules_of(classroom: Classroom, template: Template) -> str:
    """A digest of the instructor's choices that decide a notebook's scores."""
    settings = classroom.settings
    chosen = [settings.speed, settings.hazards, float(settings.seconds), template.points]
    return digest_of([json.dumps([*chosen, own_topics(classroom, template)], sort_keys=True)])


class Recorder:
    def __init__(self, classroom: Classroom, gradebook: Gradebook) -> None:
        self._classroom, self._gradebook = classroom, gradebook

    def current(self, place: Place, key: str, files: str) -> Summary | None:
        """The summary of this very hand-in, if all of it is graded and recorded."""
        summary = Summary.read(path := summary_path(self._classroom, place))
        if not summary or summary.key != key or summary.problems:
            return None
        recorded = any(grade.auto_score is not None for grade in self._entry(place).grades)
        if not (recorded and page_path(self._classroom, place).exists()):
            return None
        if summary.files != files:  # only outputs or other notebooks have changed
            replace(summary, files=files).write(path)
        return summary

    def withdraw(self, place: Place) -> None:
        """Mark a notebook as not graded, so that no old score can pass for the new hand-in's."""
        summary_path(self._classroom, place).unlink(missing_ok=True)
        for grade in self._entry(place).grades:
            grade.auto_score = None
            grade.needs_manual_grade |= bool(grade.max_score) and not marks.mark_of(grade)
        self._gradebook.db.commit()

    def copy_receipts(self, assignment: str, student: str, submission: Submission) -> None:
        """The exchange needs these to return feedback. Other files stay in submitted/."""
        folder = self._classroom.folder("autograded", assignment, student)
        secret = submission.folder / SECRET
        receipts = {
            STAMP: submission.at and stamp_of(submission.at).encode(),
            SECRET: secret.read_bytes() if secret.is_file() and not secret.is_symlink() else None,
        }
        for name, content in receipts.items():
            if content:
                write_atomically(folder / name, content)
            else:
                (folder / name).unlink(missing_ok=True)

    def record(
        self,
        place: Place,
        blank: Summary,
        template: Template,
        hand_in: HandIn,
        verdicts: dict[str, Verdict],
    ) -> Summary:
        """`blank` holds the digests, and gets the results."""
        notebook, scores = autograded_notebook(template, hand_in, verdicts)
        entry, known = self._entry(place), self._classroom.stored(place.marks_file)
        before = known.get("answers") or marks.answers_on(marking_page(self._classroom, place))
        answers = marks.answers_on(notebook)
        doubts = marks.doubts_after(entry.grades, known.get("doubts", {}), before, answers)
        for grade in entry.grades:
            if grade.name in scores:
                grade.auto_score = scores[grade.name]
                unknown = grade.auto_score is None and grade.manual_score is None
                grade.needs_manual_grade = unknown or grade.name in doubts
            elif not marks.mark_of(grade):
                grade.needs_manual_grade = False
        untouched = {
            cell.metadata.nbgrader.grade_id
            for cell in notebook.cells
            if utils.is_solution(cell)
            and cell.metadata.nbgrader.checksum == utils.compute_checksum(cell)
        }
        for comment in entry.comments:
            silent = comment.name in untouched and scores.get(comment.name, 0) is not None
            comment.auto_comment = "No response." if silent and not hand_in.damage else None
        self._gradebook.db.commit()
        kept = {"answers": before | answers, "doubts": doubts}
        self._classroom.store(place.marks_file, kept)
        write_atomically(page_path(self._classroom, place), notebook_text(notebook))
        failures = (verdict.text for verdict in verdicts.values() if verdict.share is None)
        results = {id: asdict(replace(v, text="", html="")) for id, v in verdicts.items()}
        problems = [hand_in.damage] if hand_in.damage else list(dict.fromkeys(failures))
        summary = replace(blank, exercises=results, notes=hand_in.notes, problems=problems)
        summary.write(summary_path(self._classroom, place))
        return summary

    def _entry(self, place: Place) -> Any:
        return self._gradebook.find_submission_notebook(
            place.notebook, place.assignment, place.student
        )
