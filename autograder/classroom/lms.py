"""Read the zip of hand-ins that Canvas, Moodle or Blackboard gives for an assignment."""

import contextlib
import json
import re
import shutil
import tempfile
import zipfile
import zlib
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path, PurePosixPath

from ftfy import fix_encoding

from autograder.classroom.settings import Classroom
from autograder.classroom.submissions import (
    LMS_RECEIPT,
    SECRET,
    STAMP,
    Roster,
    Submission,
    digest_of_files,
    submissions,
)
from autograder.classroom.timestamps import moment, stamp_of
from autograder.core.errors import CommandError
from autograder.core.files import write_atomically
from autograder.lessons.notebooks import MAX_BYTES

MAX_FILES, MAX_TOTAL_BYTES = 50_000, 4 * 2**30
# From Moodle's mod/assign/classes/downloader.php and Canvas's lib/content_zipper.rb. Canvas's
# is the loosest, so it is tried last.
_NAMES = {
    "moodle": r"(?P<prefix>(?P<name>[^/]*)_(?P<id>\d+))_assignsubmission_[a-z]+[_/]+(?P<file>.+)",
    "blackboard": r"[^/]*?_(?P<id>[^_/]+)_attempt_(?P<order>\d{4}(?:-\d\d){5})"
    r"(?:_(?P<file>.+)|\.txt)",
    "canvas": r"(?P<name>[^/]*?)(?P<late>_LATE|_late)?_(?P<id>\d+)_"
    r"(?:(?P<order>\d+)_|(?=(?:text|link)\.html$))(?P<file>[^/]+)",
}


@dataclass
class _Parcel:
    """One student's files."""

    platform: str
    id: str  # the platform's
    name: str
    entries: list[tuple[re.Match[str], zipfile.ZipInfo]] = field(default_factory=list)

    @property
    def order(self) -> int:
        """Greater for a later attempt. Moodle does not say."""
        return max(_order(match) for match, _ in self.entries)


@dataclass
class Imported:
    counts: dict[str, int] = field(
        default_factory=lambda: {"new": 0, "replaced": 0, "unchanged": 0}
    )
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        counts = ", ".join(f"{count} {kind}" for kind, count in self.counts.items())
        return "\n".join(
            [*(f"Note: {n}" for n in self.notes), *self.problems, f"Hand-ins: {counts}."]
        )


def import_zip(classroom: Classroom, assignment: str, path: Path) -> Imported:
    """A hand-in that is replaced is set aside, and an older one never replaces a newer."""
    result = Imported()
    try:
        with (
            zipfile.ZipFile(path) as archive,
            classroom.sole_writer(),
            classroom.gradebook() as book,
        ):
            roster = Roster(classroom, book)
            present = submissions(classroom, roster, assignment)
            parcels = _parcels(archive, path, roster, result)
            owners = [_owner(parcel, roster, present) for parcel in parcels]
            for parcel, owner in zip(parcels, owners, strict=True):
                student = owner if owner and owners.count(owner) == 1 else _label(parcel)
                folder = classroom.folder("submitted", assignment, student)
                if roster.listed and student not in roster.students:
                    result.problems.append(
                        f"Not matched to one student: {parcel.name} ({parcel.id}). "
                        f"Rename {folder.parent} to the student's id."
                    )
                before = present.get(student)
                _save(classroom, archive, parcel, before or Submission(folder), result)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise CommandError(f"{path} cannot be read as a zip file: {error}") from None
    return result


def _parcels(
    archive: zipfile.ZipFile, path: Path, roster: Roster, result: Imported
) -> list[_Parcel]:
    infos = archive.infolist()
    if len(infos) > MAX_FILES or sum(info.file_size for info in infos) > MAX_TOTAL_BYTES:
        raise CommandError(f"{path} holds over {MAX_FILES:,} files or {MAX_TOTAL_BYTES >> 30} GiB.")
    parcels: dict[tuple[str, str], _Parcel] = {}
    for info in infos:
        parts = PurePosixPath(fix_encoding(info.filename).replace("\\", "/")).parts
        if info.is_dir() or any(part.startswith((".", "__MACOSX")) for part in parts[-2:]):
            continue
        # Unpacking and zipping again puts a folder around everything.
        names = ["/".join(parts[start:]) for start in range(len(parts))]
        found = ((p, re.fullmatch(form, n)) for p, form in _NAMES.items() for n in names)
        platform, match = next(((p, match) for p, match in found if match), ("", None))
        if not match:
            result.problems.append(f"Left out, as no student's: {names[0]}")
            continue
        id = _login(match, roster) if platform == "blackboard" else match["id"]
        blank = _Parcel(platform, id, match.groupdict().get("name") or id)
        parcels.setdefault((platform, id), blank).entries.append((match, info))
    if not parcels:
        raise CommandError(
            f"No file in {path} is named as Canvas, Moodle or Blackboard names them."
        )
    return list(parcels.values())


def _login(match: re.Match[str], roster: Roster) -> str:
    """Both the assignment's title and the user name may hold underscores."""
    start = match.string[: match.end("id")].casefold()
    known = [id for id in roster.students if start.endswith(f"_{id.casefold()}")]
    return max(known, key=len, default=match["id"])


def _owner(parcel: _Parcel, roster: Roster, present: dict[str, Submission]) -> str | None:
    for student, submission in present.items():  # the instructor may have renamed its folder
        receipt = submission.receipt
        same = (receipt.get("platform"), receipt.get("id")) == (parcel.platform, parcel.id)
        if same and student in roster.students:
            return student
    if parcel.platform == "blackboard":
        return roster.owner(parcel.id)
    ids = {id: student.lms_user_id for id, student in roster.students.items()}
    if parcel.platform == "moodle":
        return roster.named(parcel.name)
    by_id = next((id for id, canvas_id in ids.items() if canvas_id == parcel.id), None)
    namesake = roster.named(parcel.name)
    return by_id or (namesake if namesake and not ids[namesake] else None)


def _label(parcel: _Parcel) -> str:
    words = parcel.id if parcel.platform == "blackboard" else f"{parcel.name[:60]} {parcel.id}"
    return re.sub(r"[^\w@.]+|^\.", "-", words).strip("-") or "unnamed"


def _order(match: re.Match[str]) -> int:
    return int((match.groupdict().get("order") or "0").replace("-", ""))


def _save(
    classroom: Classroom,
    archive: zipfile.ZipFile,
    parcel: _Parcel,
    before: Submission,
    result: Imported,
) -> None:
    with tempfile.TemporaryDirectory(dir=classroom.private) as scratch:
        (draft := Path(scratch, "draft")).mkdir()
        at = _unpack(classroom, archive, parcel, draft)
        receipt, exists = before.receipt, before.folder.exists()
        same_platform = receipt.get("platform") == parcel.platform
        if (
            same_platform
            and receipt.get("order", 0) > parcel.order
            or at
            and before.at
            and before.at > at
        ):
            result.notes.append(f"{before.folder} is newer than what this zip holds, and stays.")
            result.counts["unchanged"] += 1
        elif exists and digest_of_files(draft) == before.digest:
            shutil.copyfile(draft / LMS_RECEIPT, before.folder / LMS_RECEIPT)
            result.counts["unchanged"] += 1
        else:
            if exists:
                result.notes.append(
                    f"The old {before.folder} is {classroom.set_aside(before.folder)}."
                )
            before.folder.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(draft, before.folder)
            result.counts["replaced" if exists else "new"] += 1


def _unpack(
    classroom: Classroom, archive: zipfile.ZipFile, parcel: _Parcel, draft: Path
) -> datetime | None:
    """Gives the time of the hand-in, where the platform says it."""
    entries, at = parcel.entries, None
    names: dict[str, str] = {}  # as saved -> as in the zip
    if parcel.platform == "blackboard":  # it alone gives earlier attempts too
        entries = [entry for entry in entries if _order(entry[0]) == parcel.order]
    for match, info in sorted(entries, key=lambda entry: -_order(entry[0])):
        if not match["file"]:
            with archive.open(info) as file:
                at = _attempted_at(match["order"], file.read(4096), classroom.zone)
            continue
        parts = [part[-100:] for part in match["file"].split("/") if part.strip(".")]
        name = "/".join(parts) or "unnamed"
        if name in (*names, STAMP, SECRET, LMS_RECEIPT):
            name = match.string.replace("/", "_")[-150:]
        names[name] = match.string
        if info.file_size > MAX_BYTES:
            write_atomically(draft / f"{name}.txt", f"It was over {MAX_BYTES >> 20} MiB.")
        else:
            write_atomically(draft / name, archive.read(info))
    facts = entries[0][0].groupdict()
    receipt = {"version": 1, "platform": parcel.platform, "id": parcel.id, "order": parcel.order}
    receipt |= {"late": bool(facts.get("late")), "prefix": facts.get("prefix"), "names": names}
    write_atomically(draft / LMS_RECEIPT, json.dumps(receipt))
    if at:
        write_atomically(draft / STAMP, stamp_of(at))
    elif parcel.platform == "blackboard":  # a stamp that cannot be read holds the grade
        write_atomically(draft / STAMP, f"{facts['order']} in an unknown zone")
    return at


def _attempted_at(attempt: str, receipt: bytes, class_zone: str) -> datetime | None:
    """The file's name has the server's local time, and its text ends that time with the zone."""
    local = datetime.strptime(attempt, "%Y-%m-%d-%H-%M-%S")
    zone = re.search(
        rb"\d:\d\d:\d\d.* ((?![AP]M)[A-Z]{3,5}|GMT[+-][\d:]+)\s*$", receipt, re.MULTILINE
    )
    with contextlib.suppress(ValueError):
        if zone:
            return moment(f"{local} {re.sub('^GMT(?=.)', '', zone[1].decode())}", class_zone)
    return moment(str(local), class_zone) if class_zone != "UTC" else None
