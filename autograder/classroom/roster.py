"""Read a class list as spreadsheets and learning platforms save it."""

import csv
import io
import logging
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
    "id": "sisloginid loginid loginname login username netid userid studentid idnumber id",
    "first_name": "firstname givenname forename first",
    "last_name": "lastname familyname surname last",
    "email": "email emailaddress mail",
    "lms_user_id": "lmsuserid",
    "name": "student name fullname studentname",
}
# It names a folder, and the exchange splits its file names at plus signs.
_USABLE_ID = re.compile(r"\w[\w.@'-]{0,127}")

_END, _UNCLOSED = "\ue000", "\ue001"  # private-use characters, which no roster holds

Student = dict[str, str]
_Reading = tuple[dict[str, int], list[str], list[tuple[int, list[str]]]]


def read_roster(path: Path, id_column: str = "") -> list[Student]:
    """Students with nbgrader's fields. Any fault stops the import, and names its line."""
    students: dict[str, Student] = {}
    try:
        for line, student in _entries(_text(path), _word(id_column)):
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


def _entries(text: str, id_column: str) -> Iterator[tuple[int, Student]]:
    text = unicodedata.normalize("NFC", text).rstrip("\x1a")
    found = [heading for mark in ",;\t|" for heading in _headings(text, mark, id_column)]
    if not found:
        wanted = id_column or "id, student id, username, login or email"
        raise ValueError(f"no column is headed {wanted}.")
    # A title such as "ID,CS-4410" looks like a heading, so the one that names most fields wins.
    columns, heading, rows = max(found, key=lambda reading: (len(reading[0]), _logins(reading)))
    words = list(map(_word, heading))
    if not id_column and words[columns["id"]] == "idnumber" and "email" in columns:
        at = columns["id"]  # Moodle always has this column, and may leave it empty
        if not all(row[at] for _, row in rows if any(row) and at < len(row)):
            columns["id"] = columns["email"]
    by_email = columns["id"] == columns.get("email") and not id_column
    source = (
        f"the part before the @ in {heading[columns['id']]}" if by_email else heading[columns["id"]]
    )
    logging.getLogger("tirx-course").warning("Students' ids are taken from %s.", source)
    for line, row in rows:
        student = {key: row[at] for key, at in columns.items() if at < len(row) and row[at]}
        if "\n" in "".join(row[at] for at in columns.values() if at < len(row)) or _UNCLOSED in row:
            raise ValueError(f"line {line} opens a quote that it does not close.")
        if by_email and "id" in student:
            student["id"] = student["id"].partition("@")[0]
        names = student.get("name") or student.get("last_name"), student.get("first_name")
        # Canvas lists the points under its heading, and a student of its own at the end.
        if (
            not any(row)
            or row == heading
            or names[0] in ("Points Possible", "Student, Test")
            or names == ("Student", "Test")
        ):
            continue
        if any(row[len(heading) :]):
            raise ValueError(f"line {line} has more fields than the heading. Quote any commas.")
        if not student:
            continue
        if name := student.pop("name", None):
            last, comma, first = name.partition(",")
            split = (
                {"last_name": last.strip(), "first_name": first.strip()}
                if comma
                else {"last_name": name}
            )
            student = split | student
        yield line, student


def _headings(text: str, delimiter: str, id_column: str) -> Iterator[_Reading]:
    """Each early row that could be the heading, with its fields' columns and the rows below."""
    # A quote that is never closed swallows this last line.
    lines = io.StringIO(f"{text}\n{_END}", newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, line = [], 1
    for row in reader:
        cleaned = [_UNCLOSED if _END in value else _cleaned(value) for value in row]
        rows += [(line, cleaned)] if row != [_END] else []
        line = reader.line_num + 1
    for index, (_, row) in enumerate(rows[:_TITLE_ROWS]):
        words = list(map(_word, row))
        columns = {}
        for key, headings in (_HEADINGS | ({"id": id_column} if id_column else {})).items():
            if known := [heading for heading in headings.split() if heading in words]:
                columns[key] = words.index(known[0])
        if "sisloginid" in words and "id" in words:
            columns["lms_user_id"] = words.index("id")
        if "email" in columns and not id_column:
            columns.setdefault("id", columns["email"])
        if "id" in columns:
            yield columns, row, rows[index + 1 :]


def _logins(reading: _Reading) -> tuple[int, int]:
    """Of two rows that name as many fields, the surer name of the id, and then the later row."""
    columns, heading, rows = reading
    ranked = _HEADINGS["id"].split()
    word = _word(heading[columns["id"]])
    repeats = any(row == heading for _, row in rows)  # as on each page of a printed list
    return -ranked.index(word) if word in ranked else -len(ranked), len(rows) * (
        1 if repeats else -1
    )


def _word(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def _cleaned(value: str) -> str:
    value = re.sub(
        r"[^\S\n]+", " ", re.sub("[\0\u200b\ufeff]", "", value).replace("\r", "\n")
    ).strip()
    # How spreadsheets keep leading zeros, and how data frames write whole numbers
    guarded = re.fullmatch(r"""="(.*)"|'(\d+)|(\d+)\.0""", value)
    return "".join(guarded.groups("")) if guarded else value
