"""Read a class list as spreadsheets and learning platforms save it."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from bs4 import UnicodeDammit

from autograder.core.errors import CommandError

MAX_BYTES = 5 * 2**20
_TITLE_ROWS = 20
# nbgrader's field -> headings that mean it, the likeliest first.
_HEADINGS = {
    "id": "sisloginid loginid login username netid userid studentid id",
    "first_name": "firstname givenname forename first",
    "last_name": "lastname familyname surname last",
    "email": "email emailaddress mail",
    "lms_user_id": "lmsuserid",
    "name": "student name fullname studentname",
}
# It names a folder, and the exchange splits its file names at plus signs.
_USABLE_ID = re.compile(r"\w[\w.@'-]{0,127}")

Student = dict[str, str]


def read_roster(path: Path) -> list[Student]:
    """Students with nbgrader's fields. Any fault stops the import, and names its line."""
    students: dict[str, Student] = {}
    try:
        for line, student in _entries(_text(path)):
            id = student.get("id", "")
            if re.fullmatch(r"\d[.,]\d+E\+?\d+", id):
                raise ValueError(
                    f"line {line}: the spreadsheet rounded the id {id}. Save it as text."
                )
            if not _USABLE_ID.fullmatch(id):
                raise ValueError(
                    f"line {line}: {id!r} is not a user name. Each student needs the one they log "
                    "in with, without spaces."
                )
            if students.setdefault(id, student) != student:
                raise ValueError(f"line {line}: {id} is listed twice, with different details.")
    except (ValueError, csv.Error) as error:
        raise CommandError(f"{path}: {error}") from None
    if not students:
        raise CommandError(f"{path} lists no students.")
    return list(students.values())


def _text(path: Path) -> str:
    with path.open("rb") as file:
        raw = file.read(MAX_BYTES + 1)
    if len(raw) > MAX_BYTES:
        raise ValueError(f"a roster may be at most {MAX_BYTES >> 20} MiB.")
    if raw.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise ValueError("this is a workbook. Save it as CSV.")
    return UnicodeDammit(raw, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""


def _entries(text: str) -> Iterator[tuple[int, Student]]:
    text = unicodedata.normalize("NFC", text).rstrip("\x1a")
    found = [reading for mark in ",;\t|" if (reading := _find_heading(text, mark))]
    if not found:
        raise ValueError("no column is headed id, student id, username or login.")
    columns, heading, rows = max(found, key=lambda reading: len(reading[0]))
    for line, row in rows:
        student = {key: row[at] for key, at in columns.items() if at < len(row) and row[at]}
        # Canvas lists the points under its heading, and a student of its own at the end.
        if (
            not any(row)
            or row == heading
            or student.get("name") in ("Points Possible", "Student, Test")
        ):
            continue
        if any(row[len(heading) :]):
            raise ValueError(f"line {line} has more fields than the heading. Quote any commas.")
        if not student:
            continue
        if name := student.pop("name", None):
            last, comma, first = name.partition(",")
            names = (
                {"last_name": last.strip(), "first_name": first.strip()}
                if comma
                else {"last_name": name}
            )
            student = names | student
        yield line, student


def _find_heading(
    text: str, delimiter: str
) -> tuple[dict[str, int], list[str], list[tuple[int, list[str]]]] | None:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = [(reader.line_num, [_cleaned(value) for value in row]) for row in reader]
    for index, (_, row) in enumerate(rows[:_TITLE_ROWS]):
        words = [re.sub(r"[\W_]", "", heading.lower()) for heading in row]
        columns = {}
        for key, headings in _HEADINGS.items():
            if known := [heading for heading in headings.split() if heading in words]:
                columns[key] = words.index(known[0])
        if "sisloginid" in words and "id" in words:
            columns["lms_user_id"] = words.index("id")
        if "id" in columns:
            return columns, row, rows[index + 1 :]
    return None


def _cleaned(value: str) -> str:
    value = " ".join(re.sub("[\0\u200b\ufeff]", "", value).split())
    guarded = re.fullmatch(r"""="(.*)"|'(\d+)""", value)  # how spreadsheets keep leading zeros
    return guarded[1] or guarded[2] or "" if guarded else value
