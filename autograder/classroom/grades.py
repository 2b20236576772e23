"""Each student's grade, worked out from the present files, marks, dates and settings.

Whatever is doubtful has no score, and a note that says what to do about it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from nbgrader.api import Gradebook

from autograder.classroom import marks
from autograder.classroom.autograded import autograded_notebook
from autograder.classroom.handins import hand_ins
from autograder.classroom.lateness import Deadlines
from autograder.classroom.records import Place, Summary, marking_page, rules_of, summary_path
from autograder.classroom.settings import Assignment, Classroom
from autograder.classroom.submissions import Roster, Submission, sent, submissions
from autograder.classroom.tasks import Verdict
from autograder.classroom.templates import Template, points_of, templates
from autograder.classroom.timestamps import now

GRADED, UNMARKED, NOT_GRADED, MISSING = "graded", "awaiting marks", "not graded", "not submitted"
_REGRADE = "Run `class grade`."


@dataclass(frozen=True)
class Mark:
    """One graded cell. With a `doubt`, a person must look at it."""

    notebook: str
    cell: str
    written: bool
    score: float | None
    points: float
    doubt: str = ""
    blank: bool = False
    comment: str = ""


@dataclass
class Row:
    """nbgrader's own columns, then ours, and from `marks` on what the other exports need."""

    assignment: str
    duedate: datetime | None
    timestamp: datetime | None
    student_id: str
    last_name: str | None
    first_name: str | None
    email: str | None
    raw_score: float | None = None
    late_submission_penalty: float | None = None
    score: float | None = None
    max_score: float = 0
    status: str = MISSING
    weight: float = 1
    weighted_score: float | None = None
    hours_late: float | None = None
    extended_to: datetime | None = None
    notes: list[str] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    summaries: dict[str, Summary] = field(default_factory=dict)  # by notebook, if still current
    submission: Submission | None = None
    enrolled: bool = True
    overdue: bool = False

    @property
    def name(self) -> str:
        return ", ".join(filter(None, (self.last_name, self.first_name))) or self.student_id

    def hold(self, status: str, *reasons: str) -> None:
        self.status = status
        self.notes[:0] = dict.fromkeys(reasons)


def rows(
    classroom: Classroom,
    gradebook: Gradebook,
    code_only: bool = False,
    missing_as_zero: bool = False,
    assignments: Sequence[str] = (),
) -> list[Row]:
    """One for each assignment and student. `code_only` leaves out the written questions."""
    names = assignments or [assignment.name for assignment in gradebook.assignments]
    sheets = [Sheet(classroom, gradebook, name, code_only, missing_as_zero) for name in names]
    return [sheet.row(student) for sheet in sheets for student in sheet.students]


class Sheet:
    """One assignment's grades."""

    def __init__(
        self,
        classroom: Classroom,
        gradebook: Gradebook,
        name: str,
        code_only: bool = False,
        missing_as_zero: bool = False,
    ) -> None:
        self._classroom, self._name = classroom, name
        self._code_only, self._missing_as_zero = code_only, missing_as_zero
        self._assignment = gradebook.find_assignment(name)
        self._roster = Roster(classroom, gradebook)
        self._deadlines = Deadlines(classroom, gradebook)
        self._submissions = submissions(classroom, self._roster, name)
        self._ours = name in classroom.settings.assignments  # nbgrader grades any other
        self._templates = templates(classroom, name) if self._ours else []
        self._rules = {template.name: rules_of(classroom, template) for template in self._templates}
        self._sent: dict[str, list[datetime]] = {}
        for sender, at, _ in sent(classroom, name):
            self._sent.setdefault(self._roster.owner(sender) or sender, []).append(at)
        outbound = classroom.in_exchange("outbound")
        self._released = bool(self._submissions or outbound and (outbound / name).exists())
        excluded = classroom.coursedir.student_id_exclude.split(",")
        self.students = sorted({*self._roster.students, *self._submissions} - set(excluded))

    def row(self, student: str) -> Row:
        assignment, known = self._assignment, self._roster.students.get(student)
        last, first, email = (getattr(known, k, None) for k in ("last_name", "first_name", "email"))
        row = Row(self._name, assignment.duedate, None, student, last, first, email)
        row.max_score = assignment.max_code_score if self._code_only else assignment.max_score
        row.weight = self._classroom.settings.assignments.get(self._name, Assignment([])).weight
        row.enrolled = not self._roster.listed or student in self._roster.listed
        row.extended_to = self._deadlines.extended_to(assignment, student)
        due = row.extended_to or row.duedate
        row.overdue = bool(due and due < now() and self._released)
        entry = self._deadlines.entry(self._name, student)
        row.submission = submission = self._submissions.get(student)
        row.timestamp = submission.at if submission else entry and entry.timestamp
        if submission:
            row.notes += [*submission.notes, *_lateness(row, submission, due)]
        if obstacles := list(self._obstacles(row, entry, due)):
            row.hold(NOT_GRADED, *obstacles)
        elif entry:
            self._score(row, entry)
        elif self._missing_as_zero and row.overdue:
            row.raw_score = row.late_submission_penalty = row.score = 0.0
        row.weighted_score = None if row.score is None else row.score * row.weight
        return row

    def _obstacles(self, row: Row, entry: Any, due: datetime | None) -> Iterator[str]:
        submission, student = row.submission, row.student_id
        collected = (submission.at or datetime.max) if submission else datetime.min
        if newer := [at for at in self._sent.get(student, ()) if at > collected]:
            waiting = "A hand-in waits in the exchange. Run `nbgrader collect --update`."
            if not submission or not due or min(newer) <= due:
                yield waiting
            else:  # which `collect --before-duedate` leaves on purpose
                row.notes.append("A later hand-in, made after the due date, is not collected.")
        if not submission:
            if entry and self._ours:
                yield "Its folder is gone from submitted/. Restore it."
            for name, other in self._submissions.items():
                if student in other.maybe and not entry:
                    yield f"The hand-in named {name} may be this student's."
        elif submission.problem:
            yield submission.problem
        elif not entry or not self._ours and submission.at not in (None, entry.timestamp):
            yield f"It is collected, and not graded yet. {_REGRADE}"
        else:
            for template in self._templates:
                yield from self._staleness(row, submission, template)

    def _staleness(self, row: Row, submission: Submission, template: Template) -> Iterator[str]:
        place = Place(self._name, row.student_id, template.name)
        if not (summary := Summary.read(summary_path(self._classroom, place))):
            yield f"{template.name} is not graded yet. {_REGRADE}"
        elif summary.rules not in ("", self._rules[template.name]):
            yield f"Points or settings have changed since it was graded. {_REGRADE}"
        elif summary.files != submission.digest and (
            summary.files or not self._page_shows(place, submission, template)
        ):
            yield f"The hand-in has changed since it was graded. {_REGRADE}"
        else:
            row.summaries[template.name] = summary
            row.notes += summary.notes

    def _page_shows(self, place: Place, submission: Submission, template: Template) -> bool:
        """For a summary of the first release, which does not say what files it is of."""
        verdicts = dict.fromkeys(template.notebook.exercises, Verdict(0, ""))
        hand_in = hand_ins(submission, self._templates)[template.name]
        pages = (
            marking_page(self._classroom, place),
            autograded_notebook(template, hand_in, verdicts)[0],
        )
        then, present = ((marks.answers_on(page), points_of(page)) for page in pages)
        return then == present

    def _score(self, row: Row, entry: Any) -> None:
        self._deadlines.settle(entry, row.submission)
        row.marks = [mark for notebook in entry.notebooks for mark in self._marks(row, notebook)]
        counted = [mark for mark in row.marks if not (mark.written and self._code_only)]
        if any(mark.score is None and not mark.written for mark in counted):
            problems = [problem for s in row.summaries.values() for problem in s.problems]
            row.hold(NOT_GRADED, *problems or [m.doubt for m in counted if m.doubt])
            return
        if doubts := [mark.doubt for mark in counted if mark.doubt]:
            row.hold(UNMARKED, *doubts)
            return
        scores = {
            notebook.name: sum(m.score or 0 for m in counted if m.notebook == notebook.name)
            for notebook in entry.notebooks
        }
        if (penalties := self._deadlines.penalties(entry, row.submission, scores)) is None:
            row.hold(NOT_GRADED, "The penalty depends on when it came. Put that in timestamp.txt.")
            return
        raw, penalty = float(sum(scores.values())), float(sum(penalties.values()))
        row.raw_score, row.late_submission_penalty = raw, penalty
        row.score, row.status = max(0.0, raw - penalty), GRADED

    def _marks(self, row: Row, notebook: Any) -> Iterator[Mark]:
        place = Place(self._name, row.student_id, notebook.name)
        doubts = self._classroom.stored(place.marks_file).get("doubts", {})
        released = next((t.points for t in self._templates if t.name == notebook.name), {})
        comments = {comment.name: comment.manual_comment or "" for comment in notebook.comments}
        order = {name: number for number, name in enumerate(released)}
        for grade in sorted(notebook.grades, key=lambda grade: order.get(grade.name, 0)):
            name, given, points = grade.name, grade.manual_score, grade.max_score
            if self._ours and name not in released:
                row.notes += [f"{name} was removed, so its mark does not count."] * bool(given)
                continue
            unknown = bool(points) and given is None and grade.auto_score is None
            doubt = f"{name} is not marked." if unknown else ""
            if marks.in_doubt(grade, doubts):
                doubt = f"The answer to {name} has changed since it was marked. Mark it again."
            elif self._ours and points and given is not None and not 0 <= given <= points:
                doubt = f"{name} is marked {given:g} out of {points:g}."
            written, score = grade.cell_type != "code", None if unknown else grade.score
            blank = written and grade.auto_score == 0
            comment = comments.get(name.removesuffix("-check"), "")
            yield Mark(notebook.name, name, written, score, points, doubt, blank, comment)


def _lateness(row: Row, submission: Submission, due: datetime | None) -> Iterator[str]:
    if due and submission.at:
        row.hours_late = max((submission.at - due).total_seconds(), 0) / 3600
        if submission.at > due:
            yield f"Late by {str(submission.at - due).partition('.')[0]}."
    elif submission.receipt.get("late"):
        yield "Late, says Canvas, which does not give the time."
    elif due and not submission.problem:
        yield "It has no timestamp.txt, so it counts as on time."
