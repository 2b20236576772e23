"""Grades as CSV, plain and in Canvas's shape. A score that is not known is blank, never zero."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, fields
from datetime import datetime
from typing import Any

from nbgrader.api import Gradebook

from autograder.classroom.batch import submitted_at
from autograder.classroom.settings import Assignment, Classroom

GRADED, UNMARKED, NOT_GRADED, MISSING = "graded", "awaiting marks", "not graded", "not submitted"


@dataclass
class Row:
    """nbgrader's own columns, and then ours."""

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


def rows(
    classroom: Classroom,
    gradebook: Gradebook,
    code_only: bool = False,
    missing_as_zero: bool = False,
) -> list[Row]:
    """One for each assignment and student. `code_only` leaves out the written questions."""
    students = {student.id: student for student in gradebook.students}
    collected = {
        a.name: set(classroom.students_in("submitted", a.name)) for a in gradebook.assignments
    }
    everyone = sorted(set(students).union(*collected.values()))
    table = []
    for assignment in gradebook.assignments:
        name = assignment.name
        submissions = {entry.student_id: entry for entry in assignment.submissions}
        weight = classroom.settings.assignments.get(name, Assignment([])).weight
        most = assignment.max_code_score if code_only else assignment.max_score
        for student_id in everyone:
            student, submission = students.get(student_id), submissions.get(student_id)
            last, first, email = [
                getattr(student, key, None) for key in ("last_name", "first_name", "email")
            ]
            row = Row(name, assignment.duedate, None, student_id, last, first, email)
            row.max_score, row.weight = most, weight
            if student_id in collected[name] and not _is_current(classroom, row, submission):
                row.status = NOT_GRADED
            elif submission:
                _fill(row, submission, code_only)
            elif missing_as_zero:
                row.raw_score = row.late_submission_penalty = row.score = 0.0
            row.weighted_score = None if row.score is None else row.score * weight
            table.append(row)
    return table


def _is_current(classroom: Classroom, row: Row, submission: Any) -> bool:
    try:
        collected = submitted_at(classroom, row.assignment, row.student_id)
    except ValueError:
        return False
    return submission is not None and collected in (None, submission.timestamp)


def _fill(row: Row, submission: Any, code_only: bool) -> None:
    grades = [grade for notebook in submission.notebooks for grade in notebook.grades]
    counted = [grade for grade in grades if grade.cell_type == "code" or not code_only]
    unknown = [
        g for g in counted if g.max_score and g.auto_score is None and g.manual_score is None
    ]
    row.timestamp = submission.timestamp
    if unknown:
        row.status = NOT_GRADED if any(g.cell_type == "code" for g in unknown) else UNMARKED
        return
    raw, penalty = sum(grade.score for grade in counted), submission.late_submission_penalty
    row.raw_score, row.late_submission_penalty = raw, penalty
    row.score, row.status = max(0.0, raw - penalty), GRADED


def plain_csv(table: Iterable[Row]) -> str:
    return _csv([[column.name for column in fields(Row)], *map(astuple, table)])


def canvas_csv(table: Sequence[Row], gradebook: Gradebook) -> str:
    """Weighted scores, a column for each assignment. Canvas matches on ID and SIS Login ID."""
    canvas_ids = {student.id: student.lms_user_id for student in gradebook.students}
    possible = {row.assignment: row.max_score * row.weight for row in table}
    lines: dict[str, list[object]] = {}
    for row in table:
        name = ", ".join(filter(None, (row.last_name, row.first_name))) or row.student_id
        start = [name, canvas_ids.get(row.student_id), None, row.student_id, None]
        lines.setdefault(row.student_id, [*start]).append(row.weighted_score)
    heading = ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", *possible]
    return _csv([heading, ["Points Possible", *[None] * 4, *possible.values()], *lines.values()])


def _csv(lines: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([_field(value) for value in line] for line in lines)
    return text.getvalue()


def _field(value: object) -> object:
    if isinstance(value, float):
        return round(value, 4)
    if isinstance(value, str) and (value.lstrip().startswith(tuple("=+-@")) or value[:1].isspace()):
        return f"'{value}"  # or a spreadsheet would run it
    return value
