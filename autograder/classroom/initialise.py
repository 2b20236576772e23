"""`class init`: make a class directory, join an nbgrader course, or change either."""

import hashlib
import json
import re
import secrets
import shutil
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from autograder.classroom.assignments import chosen, weekly
from autograder.classroom.generate import notebook_text, source_notebook
from autograder.classroom.handout import write_handout
from autograder.classroom.leaks import leaks, leaks_in_package
from autograder.classroom.release import release
from autograder.classroom.settings import (
    SETTINGS_FILE,
    Assignment,
    Classroom,
    Settings,
    course_directory,
    log,
)
from autograder.core.errors import CommandError
from autograder.core.files import write_atomically
from autograder.lessons import Lesson, lessons, masters_folder

_NAME = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)
_PLUGINS = "autograder.classroom.plugins"
_CONFIG = """\
# Your settings for nbgrader. The course's own are in nbgrader_config.json.
import os

c = get_config()  # noqa: F821
c.CourseDirectory.root = os.path.dirname(os.path.abspath(__file__))
c.CourseDirectory.course_id = {course_id!r}
c.Exchange.root = {exchange}
c.Execute.timeout = 600  # for `nbgrader validate`
# c.LateSubmissionPlugin.penalty_method = "zero"
"""


@dataclass
class Choices:
    """What the instructor asked for. Whatever is left out keeps its value, or its default."""

    lessons: list[str] = field(default_factory=list)
    assignments: dict[str, list[str]] = field(default_factory=dict)
    due: dict[str, datetime] = field(default_factory=dict)
    weights: dict[str, float] = field(default_factory=dict)
    speed: str | None = None
    sandbox: str | None = None
    seconds: float | None = None
    course_id: str | None = None
    exchange: Path | None = None
    upgrade: bool = False


def initialise(root: Path, choices: Choices, masters: Path | None = None) -> Classroom:
    """Every choice is checked before anything is written."""
    root, masters = root.resolve(), masters or masters_folder()
    existing = (root / SETTINGS_FILE).exists()
    origin = root / "masters" if existing and not choices.upgrade else masters
    if origin is None or not lessons(origin):
        raise CommandError("There are no masters here. A class needs the full course installed.")
    settings = Settings.read(root / SETTINGS_FILE) if existing else Settings()
    known = set(settings.assignments)
    _choose(settings, choices, lessons(origin))
    if any((root / f"nbgrader_config.{kind}").exists() for kind in ("py", "json")):
        _check_joining(Classroom(course_directory(root), settings), choices, known)
    elif root.exists() and any(root.iterdir()):
        raise CommandError(f"{root} is neither empty nor an nbgrader course.")
    else:
        _start_course(root, choices)
    _add_plugins(root, choices)
    classroom = Classroom(course_directory(root), settings)
    with classroom.sole_writer():
        if not existing and not classroom.secret_file.exists():
            write_atomically(classroom.secret_file, secrets.token_hex(32) + "\n", mode=0o600)
        if origin != classroom.masters:
            _copy_masters(classroom, origin)
        settings.write(root / SETTINGS_FILE)
        _fill(classroom, choices)
    return classroom


def _choose(settings: Settings, choices: Choices, course: list[Lesson]) -> None:
    for name in (*choices.assignments, *filter(None, [choices.course_id])):
        if not _NAME.fullmatch(name):
            raise CommandError(f"{name!r} cannot be a name: use letters, digits, _, - and dots.")
    for name, wanted in choices.assignments.items():
        assignment = settings.assignments.setdefault(name, Assignment([]))
        assignment.lessons = [lesson.name for lesson in chosen(wanted, course)]
    if choices.lessons or not settings.assignments:
        taken = {
            name for assignment in settings.assignments.values() for name in assignment.lessons
        }
        offered = chosen(choices.lessons, course) if choices.lessons else course
        for run in weekly([lesson for lesson in offered if lesson.name not in taken]):
            names = (f"week{number:02}" for number in range(1, len(settings.assignments) + 2))
            name = next(name for name in names if name not in settings.assignments)
            settings.assignments[name] = Assignment([lesson.name for lesson in run])
    for assignment in settings.assignments.values():
        chosen(assignment.lessons, course)
    for name in (*choices.due, *choices.weights):
        if name not in settings.assignments:
            names_now = ", ".join(settings.assignments)
            raise CommandError(f"There is no assignment {name!r}. There are: {names_now}.")
    for name, weight in choices.weights.items():
        settings.assignments[name].weight = weight
    for option in ("speed", "sandbox", "seconds"):
        if (value := getattr(choices, option)) is not None:
            setattr(settings, option, value)
    try:
        settings.validate()
    except ValueError as error:
        raise CommandError(str(error)) from None


def _check_joining(classroom: Classroom, choices: Choices, known: set[str]) -> None:
    for name in sorted(classroom.settings.assignments.keys() - known):
        if classroom.folder("source", name).exists():
            raise CommandError(f"The course already has {name}. Choose names with --assignment.")
    course_id, exchange = classroom.coursedir.course_id, classroom.exchange
    if course_id and choices.course_id not in (None, course_id):
        raise CommandError(f"The course id is already {course_id!r}, in nbgrader's configuration.")
    if exchange and choices.exchange and choices.exchange.resolve() != exchange.resolve():
        raise CommandError(f"The exchange is already {exchange}, in nbgrader's configuration.")


def _course_id(root: Path, choices: Choices) -> str:
    return (
        choices.course_id or re.sub(r"[^\w-]+", "-", root.name, flags=re.ASCII).strip("-") or "tirx"
    )


def _start_course(root: Path, choices: Choices) -> None:
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    exchange = 'os.path.join(c.CourseDirectory.root, "exchange")'
    if choices.exchange:
        exchange = repr(str(choices.exchange.resolve()))
    config = _CONFIG.format(course_id=_course_id(root, choices), exchange=exchange)
    write_atomically(root / "nbgrader_config.py", config)


def _add_plugins(root: Path, choices: Choices) -> None:
    """In JSON and by dotted name, because nbgrader ignores a Python configuration that fails."""
    path = root / "nbgrader_config.json"
    stored = json.loads(path.read_bytes()) if path.exists() else {}
    present = course_directory(root).config
    required = {
        ("Autograde", "exporter_class"): f"{_PLUGINS}.Grader",
        ("GenerateAssignment", "exporter_class"): f"{_PLUGINS}.Releaser",
    }
    unless_set = {
        ("ExportApp", "plugin_class"): f"{_PLUGINS}.Export",
        ("ExchangeFactory", "collect"): f"{_PLUGINS}.Collect",
        ("CourseDirectory", "course_id"): _course_id(root, choices),
        ("Exchange", "root"): str((choices.exchange or root / "exchange").resolve()),
    }
    for (section, key), value in (required | unless_set).items():
        if (section, key) in required or key not in present[section]:
            stored.setdefault(section, {})[key] = value
    write_atomically(path, json.dumps(stored, indent=2) + "\n")


def _copy_masters(classroom: Classroom, origin: Path) -> None:
    for lesson in lessons(origin):
        _replace(classroom, classroom.masters / lesson.path.relative_to(origin), lesson.text)


def _fill(classroom: Classroom, choices: Choices) -> None:
    course = lessons(classroom.masters)
    plan = {name: chosen(a.lessons, course) for name, a in classroom.settings.assignments.items()}
    for name, assigned in plan.items():
        _write_sources(classroom, name, assigned)
        release(classroom, name)
    with classroom.gradebook() as gradebook:
        for name, due in choices.due.items():
            gradebook.update_or_create_assignment(name, duedate=due)
    if classroom.exchange and not classroom.exchange.exists():
        classroom.exchange.mkdir(parents=True)
        classroom.exchange.chmod(0o1777)
    write_handout(classroom)
    graded = [lesson for assigned in plan.values() for lesson in assigned]
    for leak in (*leaks(list(plan.values())), *leaks_in_package(graded)):
        log.warning("Students can see an answer before it is due: %s.", leak)


def _write_sources(classroom: Classroom, assignment: str, assigned: list[Lesson]) -> None:
    """A source notebook, which the instructor may have edited, stays until its master changes."""
    folder = classroom.folder("source", assignment)
    record = classroom.private / "sources" / f"{assignment}.json"
    before = json.loads(record.read_bytes())["digests"] if record.exists() else {}
    digests = {}
    for lesson in assigned:
        text = notebook_text(source_notebook(lesson))
        path = folder / f"{lesson.name}.ipynb"
        digests[path.name] = hashlib.sha256(text.encode()).hexdigest()
        if before.get(path.name) != digests[path.name] or not path.exists():
            _replace(classroom, path, text)
    for name in before.keys() - digests.keys():
        _set_aside(classroom, folder / name)
    write_atomically(record, json.dumps({"version": 1, "digests": digests}))


def _replace(classroom: Classroom, path: Path, text: str) -> None:
    if not path.exists() or path.read_bytes() != text.encode():
        _set_aside(classroom, path)
        write_atomically(path, text)


def _set_aside(classroom: Classroom, path: Path) -> None:
    if path.exists():
        moment = datetime.now(UTC).strftime("%Y-%m-%dT%H%M%S.%f")
        kept = classroom.private / "replaced" / moment / path.name
        kept.parent.mkdir(parents=True)
        shutil.move(path, kept)
        log.warning("The old %s is kept as %s.", path, kept)
