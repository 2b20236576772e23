"""The instructor's side of nbgrader's exchange."""

import contextlib
from datetime import datetime
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from nbgrader.api import MissingEntry
from nbgrader.exchange.default import ExchangeCollect, ExchangeReleaseFeedback
from nbgrader.utils import notebook_hash

from autograder.classroom.handins import hand_ins
from autograder.classroom.lateness import Deadlines
from autograder.classroom.settings import Classroom
from autograder.classroom.submissions import SECRET, STAMP, Roster, sent, submissions
from autograder.classroom.templates import templates
from autograder.classroom.timestamps import moment, stamp_of
from autograder.core.files import write_atomically

_NOT_A_LESSON = (
    "<!doctype html><p>This notebook is not one of the assignment's, and was not graded."
)


class Collect(ExchangeCollect):
    """`nbgrader collect`, with every time in UTC, and without following a student's links."""

    def _path_to_record(self, path: str) -> dict[str, Any]:
        # A stand-in, because nbgrader cannot read every stamp. `init_src` makes the records.
        return {"username": "", "timestamp": datetime.min}

    def init_src(self) -> None:
        super().init_src()
        classroom, assignment = Classroom(self.coursedir), self.coursedir.assignment_id
        records: dict[str, list[dict[str, Any]]] = {}
        for name, at, path in sorted(sent(classroom, assignment), key=lambda entry: entry[1]):
            if fnmatch(name, self.coursedir.student_id or "*"):
                record = {"username": name, "filename": path.name, "timestamp": at}
                records.setdefault(name, []).append(record)
        self.src_records = []
        for name, attempts in records.items():
            due = self._due(classroom, name) if self.before_duedate and self.duedate else None
            in_time = [record for record in attempts if due and record["timestamp"] <= due]
            self.src_records.append((in_time or attempts)[-1])
            self._restamp(classroom.folder("submitted", assignment, name))

    def _due(self, classroom: Classroom, name: str) -> datetime:
        with classroom.gradebook() as gradebook, contextlib.suppress(MissingEntry):
            assignment = gradebook.find_assignment(self.coursedir.assignment_id)
            student = Roster(classroom, gradebook).owner(name) or name
            return Deadlines(classroom, gradebook).extended_to(assignment, student) or self.duedate
        return self.duedate

    def _restamp(self, folder: Path) -> None:
        with contextlib.suppress(OSError, ValueError):  # grading names one that cannot be read
            stamp = (folder / STAMP).read_text(encoding="utf-8-sig")
            if (in_utc := stamp_of(moment(stamp, self.timezone))) != stamp:
                write_atomically(folder / STAMP, in_utc)

    def do_copy(self, src: str, dest: str, log: Any = None) -> None:
        paths = [Path(src), *Path(src).rglob("*")]
        if links := [path for path in paths if path.is_symlink()]:
            self.log.warning("%s holds a symbolic link, so only plain files are collected.", src)
            for path in [] if paths[0].is_symlink() else Path(src).iterdir():
                if path.is_file() and not path.is_symlink():
                    write_atomically(Path(dest, path.name), path.read_bytes())
            listing = "".join(f"{link.name!r} was a link, and was left out.\n" for link in links)
            write_atomically(Path(dest, "links.txt"), listing)
        else:
            super().do_copy(src, dest, log)
        self._restamp(Path(dest))


class ReleaseFeedback(ExchangeReleaseFeedback):
    """`nbgrader release_feedback`. Students ask for it by the names that they gave their files."""

    def copy_files(self) -> None:
        classroom, assignment = Classroom(self.coursedir), self.coursedir.assignment_id
        if assignment not in classroom.settings.assignments:
            return super().copy_files()
        with classroom.gradebook() as gradebook:
            handed = submissions(classroom, Roster(classroom, gradebook), assignment)
        released = templates(classroom, assignment)
        for student in classroom.students_in(
            "feedback", assignment, self.coursedir.student_id or "*"
        ):
            folder = classroom.folder("feedback", assignment, student)
            secret = (
                (folder / SECRET).read_text(errors="replace") if (folder / SECRET).exists() else ""
            )
            if not secret or student not in handed:
                self.log.warning("%s did not use the exchange. Send them %s.", student, folder)
                continue
            # The list of assignments offers feedback only when every notebook has some.
            pages: dict[str, Path | None] = dict.fromkeys(
                path.stem for path in handed[student].folder.glob("*.ipynb")
            )
            for name, hand_in in hand_ins(handed[student], released).items():
                if (page := folder / f"{name}.html").exists():
                    stems = [Path(file).stem for file in hand_in.files]
                    pages |= dict.fromkeys([name, *stems], page)
            for stem, source in pages.items():
                name = notebook_hash(
                    secret=secret, notebook_id=stem.encode(errors="replace").decode()
                )
                content = source.read_bytes() if source else _NOT_A_LESSON
                write_atomically(Path(self.dest_path, f"{name}.html"), content, mode=0o644)
            self.log.info("Released %s's feedback on %s.", student, assignment)
