"""Whose each collected folder is, what it holds, and when it came."""

import contextlib
import hashlib
import json
import os
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any

from nbgrader.api import Gradebook

from autograder.classroom.settings import Classroom
from autograder.classroom.timestamps import moment

STAMP, SECRET, LMS_RECEIPT = "timestamp.txt", "submission_secret.txt", ".lms.json"
_LITTER = (STAMP, SECRET, "Thumbs.db", "desktop.ini")
_ALIKE = 0.75


@dataclass
class Submission:
    """With a `problem`, it cannot be graded until a person has acted."""

    folder: Path
    at: datetime | None = None
    problem: str = ""
    notes: list[str] = field(default_factory=list)
    maybe: list[str] = field(default_factory=list)  # whose it could be, if its name is unknown

    @cached_property
    def digest(self) -> str:
        return digest_of_files(self.folder)

    @property
    def receipt(self) -> dict[str, Any]:
        """What `class import` kept of where it came from."""
        with contextlib.suppress(OSError, ValueError, TypeError):
            return dict(json.loads((self.folder / LMS_RECEIPT).read_bytes()))
        return {}


def files_in(folder: Path) -> list[Path]:
    """What the student made, links included. Fetched feedback comes back with a resubmission."""
    found = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__"))]
        fetched = Path(parent).is_relative_to(folder / "feedback")
        names = [*files, *(name for name in folders if Path(parent, name).is_symlink())]
        found += [
            Path(parent, name)
            for name in names
            if name[0] != "." and name not in _LITTER and not (fetched and name.endswith(".html"))
        ]
    return sorted(found)


def digest_of_files(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in files_in(folder):
        digest.update(os.fsencode(path.relative_to(folder)) + b"\0")
        if path.is_file() and not path.is_symlink():
            with contextlib.suppress(OSError), path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def letters(name: str) -> str:
    """A name without its case, accents, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", name).casefold())


class Roster:
    """The gradebook's students. Until a roster is imported, any name is a new student."""

    def __init__(self, classroom: Classroom, gradebook: Gradebook) -> None:
        self.students = {student.id: student for student in gradebook.students}
        self.listed = set(classroom.stored("roster.json").get("ids", ())) | {
            id for id, s in self.students.items() if s.last_name or s.first_name or s.email
        }

    def owner(self, name: str) -> str | None:
        """The one student whose id or email this is, whatever its case or Unicode form."""

        def plain(text: str) -> str:
            return unicodedata.normalize("NFKC", text).casefold().strip()

        if name in self.students:
            return name
        by_id = [id for id in self.students if plain(id) == plain(name)]
        return _only(by_id or self._with(lambda s: map(plain, _addresses(s)), plain(name)))

    def named(self, full_name: str) -> str | None:
        return _only(self._with(lambda s: map(letters, _full_names(s)), letters(full_name)))

    def alike(self, name: str) -> list[str]:
        def close(student: Any) -> bool:
            known = (student.id, student.last_name or "", *_addresses(student))
            forms = [letters(form) for form in (*known, *_full_names(student)) if form]
            return bool(get_close_matches(letters(name), forms, cutoff=_ALIKE))

        return [id for id, s in self.students.items() if id in self.listed and close(s)]

    def _with(self, forms: Any, wanted: str) -> list[str]:
        return [id for id, student in self.students.items() if wanted and wanted in forms(student)]


def _addresses(student: Any) -> list[str]:
    return [student.email, student.email.partition("@")[0]] if student.email else []


def _full_names(student: Any) -> list[str]:
    first, last = student.first_name or "", student.last_name or ""
    return [first + last, last + first]


def _only(found: list[str]) -> str | None:
    return found[0] if len(found) == 1 else None


def submissions(classroom: Classroom, roster: Roster, assignment: str) -> dict[str, Submission]:
    """By student. One from a stranger is under its folder's name."""
    found: dict[str, list[Submission]] = {}
    excluded = classroom.coursedir.student_id_exclude.split(",")
    for name in classroom.students_in("submitted", assignment):
        if name in excluded:
            continue
        submission = _read(classroom, classroom.folder("submitted", assignment, name))
        student = roster.owner(name) or name
        if student != name:
            submission.notes.append(f"The hand-in named {name} was taken as {student}'s.")
        if roster.listed and student not in roster.listed:
            submission.maybe = roster.alike(name)
            guess = f" Is it {' or '.join(submission.maybe[:3])}?" if submission.maybe else ""
            submission.notes.append(f"{name} is not on the roster.{guess}")
            if student not in roster.students:
                advice = "Rename its folder in submitted/, or add the student with `class roster`."
                submission.problem = f"{submission.notes.pop()} {advice}"
        twin = next((other for other in found if other.casefold() == student.casefold()), student)
        if twin != student and not roster.listed:
            submission.notes.append(f"{twin} and {student} differ only in case, and count as two.")
        found.setdefault(student, []).append(submission)
    return {student: _latest(several) for student, several in sorted(found.items())}


def _read(classroom: Classroom, folder: Path) -> Submission:
    path = folder / STAMP
    try:
        stamp = path.read_text("utf-8-sig", errors="replace").strip() if path.is_file() else ""
        return Submission(folder, moment(stamp, classroom.zone) if stamp else None)
    except (ValueError, OSError) as error:
        return Submission(folder, problem=f"{path} does not hold a time: {error}.")


def _latest(several: list[Submission]) -> Submission:
    latest = max(several, key=lambda submission: submission.at or datetime.min)
    others = [other for other in several if other is not latest and other.digest != latest.digest]
    if any(other.at in (None, latest.at) for other in others):
        places = " and ".join(str(submission.folder) for submission in several)
        latest.problem = f"There are several hand-ins, in {places}. Remove the older."
    elif others:
        latest.notes.append(f"An older hand-in, in {others[0].folder}, was not graded.")
    return latest


def sent(classroom: Classroom, assignment: str) -> Iterable[tuple[str, datetime, Path]]:
    """Who has handed in through the exchange, when, and where it lies."""
    inbound = classroom.in_exchange("inbound")
    for path in sorted(inbound.glob(f"*+{assignment}+*")) if inbound else ():
        name, _, rest = path.name.partition(f"+{assignment}+")
        try:
            # An offset has a plus sign too, like the random ending.
            at = moment(re.sub(r"\+[\w-]{12}$", "", rest), classroom.zone)
        except ValueError:
            at = moment(f"{datetime.fromtimestamp(path.lstat().st_mtime).astimezone()}")
        yield name, at, path
