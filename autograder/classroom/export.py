"""Grades as CSV, plain and in Canvas's shape. A score that is not known is never a zero."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import fields
from itertools import takewhile

from nbgrader.api import Gradebook

from autograder.classroom.grades import Row

_COLUMNS = list(takewhile(lambda name: name != "notes", (column.name for column in fields(Row))))


def plain_csv(table: Iterable[Row]) -> str:
    lines = ([*(getattr(row, name) for name in _COLUMNS), " ".join(row.notes)] for row in table)
    return csv_text([[*_COLUMNS, "note"], *lines])


def canvas_files(table: Sequence[Row], gradebook: Gradebook) -> dict[str, str]:
    """Canvas erases a grade whose cell is blank, so a student without every score gets no line.

    The file of each single assignment has all who have a score in it.
    """
    scored = [row for row in table if row.score is not None and row.enrolled]
    names = list(dict.fromkeys(row.assignment for row in scored))
    files = {"canvas.csv": names} | {f"canvas/{name}.csv": [name] for name in names}
    ids = {student.id: student.lms_user_id for student in gradebook.students}
    return {
        file: _canvas_csv([row for row in scored if row.assignment in columns], ids)
        for file, columns in files.items()
    }


def left_out_of_canvas(table: Sequence[Row]) -> int:
    """How many students have some of the scores in canvas.csv, but not all."""
    scored = [row for row in table if row.score is not None and row.enrolled]
    columns = len({row.assignment for row in scored})
    return sum(count < columns for count in Counter(row.student_id for row in scored).values())


def _canvas_csv(table: Sequence[Row], canvas_ids: dict[str, str | None]) -> str:
    """Weighted scores, a column for each assignment. Canvas matches on ID and SIS Login ID."""
    possible = {row.assignment: row.max_score * row.weight for row in table}
    lines: dict[str, list[object]] = {}
    for row in table:
        start = [row.name, canvas_ids.get(row.student_id), None, row.student_id, None]
        lines.setdefault(row.student_id, [*start]).append(row.weighted_score)
    heading = ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", *possible]
    whole = [line for line in lines.values() if len(line) == len(heading)]
    return csv_text([heading, ["Points Possible", *[None] * 4, *possible.values()], *whole])


def csv_text(lines: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([_field(value) for value in line] for line in lines)
    return text.getvalue()


def _field(value: object) -> object:
    if isinstance(value, float):
        return round(value, 4)
    if isinstance(value, str) and (value.lstrip().startswith(tuple("=+-@")) or value[:1].isspace()):
        return f"'{value}"  # or a spreadsheet would run it
    return value
