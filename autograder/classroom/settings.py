"""A class directory: nbgrader's configuration, and the few settings that the course adds."""

import contextlib
import json
import logging
import math
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout
from nbgrader.api import Gradebook, InvalidEntry
from nbgrader.apps.baseapp import NbGrader
from nbgrader.coursedir import CourseDirectory
from sqlalchemy.exc import OperationalError
from tornado.log import app_log
from traitlets.config import Config

from autograder.classroom.sandbox import CHOICES
from autograder.core.errors import CommandError
from autograder.core.files import write_atomically
from autograder.lessons import Lesson, lessons

SETTINGS_FILE = "tirx_class.json"
VERSION = 1
SPEEDS = ("modelled", "measured")
HAZARDS = ("half", "strict")
log = logging.getLogger("tirx-course")


@dataclass
class Assignment:
    lessons: list[str]
    weight: float = 1.0  # multiplies its points in exports


@dataclass
class Settings:
    speed: str = "modelled"
    sandbox: str = "auto"
    seconds: float = 30  # of processor time, to run a notebook's cells or to build one kernel
    assignments: dict[str, Assignment] = field(default_factory=dict)
    hazards: str = "half"  # of the points for right results with a hazard; "strict" gives none

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            stored = json.loads(path.read_bytes())
            if (version := stored.pop("version", None)) != VERSION:
                raise ValueError(f"it has version {version}, and this course reads {VERSION}")
            assignments = {name: Assignment(**a) for name, a in stored.pop("assignments").items()}
            stored.setdefault("hazards", "strict")  # the only rule when such a class was made
            settings = cls(**stored, assignments=assignments)
            settings.validate()
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise CommandError(f"{path} cannot be used: {error}") from None
        return settings

    def validate(self) -> None:
        for name, value, choices in (
            ("speed", self.speed, SPEEDS),
            ("sandbox", self.sandbox, CHOICES),
            ("hazards", self.hazards, HAZARDS),
        ):
            if value not in choices:
                raise ValueError(f"{name} is {value!r}, not one of {', '.join(choices)}")
        if not 0 < self.seconds < math.inf:
            raise ValueError("seconds must be more than 0")
        for name, assignment in self.assignments.items():
            if not 0 <= assignment.weight < math.inf:
                raise ValueError(f"the weight of {name} must be 0 or more")

    def write(self, path: Path) -> None:
        write_atomically(path, json.dumps({"version": VERSION, **asdict(self)}, indent=2) + "\n")


class Classroom:
    def __init__(self, coursedir: CourseDirectory, settings: Settings | None = None) -> None:
        self.coursedir = coursedir
        self.root = Path(coursedir.root).resolve()
        self.masters = self.root / "masters"
        self.private = self.root / ".tirx-course"
        self.secret_file = self.private / "secret"
        self.settings = settings or Settings.read(self.root / SETTINGS_FILE)

    @classmethod
    def open(cls, root: Path) -> Self:
        if not (root / SETTINGS_FILE).exists():
            raise CommandError(f"{root} is not a class. `tirx-course class init {root}` makes one.")
        return cls(course_directory(root))

    @property
    def config(self) -> Config:
        # nbgrader's commands make the directory first, and it keeps their empty configuration.
        return (self.coursedir.parent or self.coursedir).config

    @property
    def secret(self) -> str:
        secret = self.secret_file.read_text().strip() if self.secret_file.exists() else ""
        if not secret:
            raise CommandError(
                f"The class secret is gone. Restore {self.secret_file} from a backup."
            )
        return secret

    @property
    def exchange(self) -> Path | None:
        root = self.config.Exchange.get("root")
        return self.root / root if isinstance(root, str) else None

    def in_exchange(self, part: str) -> Path | None:
        """`part` is outbound, inbound or feedback."""
        return self.exchange and self.exchange / self.coursedir.course_id / part

    @property
    def zone(self) -> str:
        zone = self.config.Exchange.get("timezone")
        return zone if isinstance(zone, str) else "UTC"

    def lessons(self) -> list[Lesson]:
        """The class's copy of the course, and then its own lessons."""
        own = lessons(self.root / "private")
        return lessons(self.masters) + [lesson for lesson in own if lesson.module == "lessons"]

    def topics(self) -> dict[str, Path]:
        """The files that declare the class's own exercises."""
        return {path.stem: path for path in sorted(self.root.glob("private/exercises/[!._]*.py"))}

    def assignment_names(self, asked: Sequence[str]) -> list[str]:
        """Those asked for, or else all."""
        if unknown := [name for name in asked if name not in self.settings.assignments]:
            known = ", ".join(self.settings.assignments)
            raise CommandError(f"There is no assignment {unknown[0]!r}. There are: {known}.")
        return list(dict.fromkeys(asked or self.settings.assignments))

    def stored(self, name: str) -> dict[str, Any]:
        """One of the class's own records, which is empty until it is first written."""
        path = self.private / name
        try:
            return dict(json.loads(path.read_bytes())) if path.exists() else {}
        except (ValueError, TypeError) as error:
            raise CommandError(f"{path} is damaged ({error}). Restore it from a backup.") from None

    def store(self, name: str, record: dict[str, Any]) -> None:
        write_atomically(self.private / name, json.dumps(record | {"version": VERSION}))

    def set_aside(self, path: Path) -> Path:
        moment = datetime.now(UTC).strftime("%Y-%m-%dT%H%M%S.%f")
        kept = self.private / "replaced" / moment / path.name
        kept.parent.mkdir(parents=True)
        return Path(shutil.move(path, kept))

    @property
    def db_url(self) -> str:
        url = self.coursedir.db_url
        if not url.startswith("sqlite:///") or "?" in url:
            return url
        # Formgrader may hold the file for longer than SQLite's five seconds.
        return f"sqlite:///{self.root / url.removeprefix('sqlite:///')}?timeout=300"

    @contextlib.contextmanager
    def gradebook(self) -> Iterator[Gradebook]:
        # To make a new one nbgrader runs `alembic`, which is beside Python but maybe not on PATH.
        if not shutil.which("alembic"):
            os.environ["PATH"] = os.pathsep.join(
                [*os.get_exec_path(), os.path.dirname(sys.executable)]
            )
        app_log.addFilter(_not_a_rollback)
        try:
            with Gradebook(self.db_url, self.coursedir.course_id) as gradebook:
                yield gradebook
        except (OperationalError, InvalidEntry, subprocess.CalledProcessError) as error:
            cause = str(error).partition("\n")[0]
            free = shutil.disk_usage(self.root).free >> 20
            raise CommandError(
                f"The gradebook cannot be written, with {free:,} MiB free on its disk: {cause}. "
                "What was recorded is safe. Mend the cause, and run the command again."
            ) from None

    def folder(self, step: str, assignment: str, student: str = ".") -> Path:
        """`step` is source, release, submitted, autograded or feedback."""
        directory = getattr(self.coursedir, f"{step}_directory")
        return Path(self.coursedir.format_path(directory, student, assignment))

    def students_in(self, step: str, assignment: str, pattern: str = "*") -> list[str]:
        """Those who have a folder for the assignment at this step."""
        parts = self.folder(step, assignment, "{student}").parts
        place = parts.index("{student}")
        names = (path.name for path in Path(*parts[:place]).glob(pattern))
        return sorted(name for name in names if self.folder(step, assignment, name).is_dir())

    def unseen(self) -> list[str]:
        """What a student's code must not read, even if it lies among the installed packages."""
        database = self.db_url.removeprefix("sqlite:///").partition("?")[0]
        steps = ("source", "submitted", "autograded", "feedback")
        folders = [self.root / getattr(self.coursedir, f"{step}_directory") for step in steps]
        return [str(p) for p in (self.root, self.root / database, self.exchange, *folders) if p]

    @contextlib.contextmanager
    def sole_writer(self) -> Iterator[None]:
        self.private.mkdir(mode=0o700, exist_ok=True)
        lock = FileLock(self.private / "lock", is_singleton=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            log.warning("Waiting for another command that is writing to %s.", self.root)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()


def _not_a_rollback(record: logging.LogRecord) -> bool:
    """nbgrader logs a long traceback of each database error that it goes on to raise."""
    return not str(record.msg).startswith("Rolling back session")


def course_directory(root: Path) -> CourseDirectory:
    """What nbgrader's own commands would see, run in `root`."""
    with contextlib.chdir(root):
        app = NbGrader(raise_config_file_errors=True, log_level=logging.ERROR)
        try:
            app.load_config_file(suppress_errors=False)
        except Exception as error:
            raise CommandError(f"nbgrader's configuration in {root} fails: {error!r}") from None
        coursedir = CourseDirectory(config=app.config)
        if Path(coursedir.root).resolve() != Path.cwd():
            raise CommandError(f"nbgrader's course is in {coursedir.root}. Name that folder.")
        coursedir.root = str(Path.cwd())
    return coursedir
