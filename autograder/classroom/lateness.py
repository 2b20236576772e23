"""Extensions, and late penalties worked out from the present marks, dates and policy."""

import logging
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from nbgrader.api import Gradebook, MissingEntry
from nbgrader.preprocessors import AssignLatePenalties

from autograder.classroom.settings import Classroom
from autograder.classroom.submissions import Roster, Submission
from autograder.core.errors import CommandError

_QUIET = logging.Logger("late penalties", logging.CRITICAL)
_YEAR = 365 * 86400


def extend(
    classroom: Classroom, assignment: str, name: str, by: timedelta | datetime
) -> tuple[str, datetime]:
    """Replace a student's extension. Gives the student, and their new due date."""
    with classroom.sole_writer(), classroom.gradebook() as gradebook:
        roster, due = Roster(classroom, gradebook), gradebook.find_assignment(assignment).duedate
        student = roster.owner(name) or name
        if roster.listed and student not in roster.students:
            guess = "".join(f" Did you mean {id}?" for id in roster.alike(name)[:1])
            raise CommandError(f"{name} is not on the roster.{guess}")
        if not due:
            raise CommandError(f"{assignment} has no due date. `class init --due` sets one.")
        length = by if isinstance(by, timedelta) else by - due
        if length < timedelta():
            raise CommandError(f"That is before {assignment} is due, at {due:%Y-%m-%d %H:%M} UTC.")
        deadlines = Deadlines(classroom, gradebook)
        deadlines.waiting.setdefault(assignment, {})[student] = length.total_seconds()
        deadlines.save()
        deadlines.entry(assignment, student)
    return student, due + length


class Deadlines:
    def __init__(self, classroom: Classroom, gradebook: Gradebook) -> None:
        self._classroom, self._gradebook = classroom, gradebook
        # nbgrader keeps an extension with its submission, so until there is one it waits here.
        self.waiting = classroom.stored("extensions.json").get("seconds", {})
        step = AssignLatePenalties(config=classroom.config, log=_QUIET)
        self._policy = step.plugin_class(parent=step, log=_QUIET)

    def save(self) -> None:
        self._classroom.store("extensions.json", {"seconds": self.waiting})

    def entry(self, assignment: str, student: str) -> Any:
        """The gradebook's submission, with its extension, or None."""
        try:
            entry = self._gradebook.find_submission(assignment, student)
        except MissingEntry:
            return None
        if student in self.waiting.get(assignment, {}):
            entry.extension = timedelta(seconds=self.waiting[assignment].pop(student)) or None
            self._gradebook.db.commit()
            self.save()
        return entry

    def extended_to(self, assignment: Any, student: str) -> datetime | None:
        entry = self.entry(assignment.name, student)
        waiting = timedelta(seconds=self.waiting.get(assignment.name, {}).get(student, 0))
        extension = entry.extension if entry else waiting
        return assignment.duedate + extension if assignment.duedate and extension else None

    def penalties(
        self, entry: Any, submission: Submission | None, scores: Mapping[str, float]
    ) -> dict[str, float] | None:
        """For each notebook's score. None if that depends on a time which is not known."""
        possible = [entry.total_seconds_late if entry.assignment.duedate else 0]
        if submission and not submission.at and submission.receipt.get("late"):
            possible = [0 if entry.extension else 1, _YEAR]
        outcomes = [
            {name: self._penalty(entry.student_id, score, late) for name, score in scores.items()}
            for late in possible
        ]
        return outcomes[0] if outcomes[0] == outcomes[-1] else None

    def _penalty(self, student: str, score: float, late: float) -> float:
        penalty = self._policy.late_submission_penalty(student, score, late) if late else None
        return float(min(max(penalty or 0, 0), max(score, 0)))

    def settle(self, entry: Any, submission: Submission | None) -> None:
        """Bring the gradebook's time and penalties up to date, for nbgrader's own pages."""
        if submission and not submission.problem:
            entry.timestamp = submission.at
        scores = {notebook.name: notebook.score for notebook in entry.notebooks}
        penalties = self.penalties(entry, submission, scores) or {}
        for notebook in entry.notebooks:
            notebook.late_submission_penalty = penalties.get(notebook.name) or None
        self._gradebook.db.commit()
