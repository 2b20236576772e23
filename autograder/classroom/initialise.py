"""`class init`: make a class directory, join an nbgrader course, or change either."""

import re
import secrets
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from autograder.classroom.assignments import chosen, weekly
from autograder.classroom.configuration import (
    add_plugins,
    move_exchange,
    prepare_exchange,
    start_course,
)
from autograder.classroom.handout import write_handout
from autograder.classroom.leaks import leaks, leaks_in_package
from autograder.classroom.own_exercises import write_references
from autograder.classroom.release import release
from autograder.classroom.settings import (
    SETTINGS_FILE,
    Assignment,
    Classroom,
    Settings,
    course_directory,
    log,
)
from autograder.classroom.sources import replace_file, write_sources
from autograder.core.errors import CommandError
from autograder.core.files import write_atomically
from autograder.lessons import Lesson, lessons, masters_folder

_NAME = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)


@dataclass
class Choices:
    """What the instructor asked for. Whatever is left out keeps its value, or its default."""

    lessons: list[str] = field(default_factory=list)
    assignments: dict[str, list[str]] = field(default_factory=dict)
    due: dict[str, datetime] = field(default_factory=dict)
    weights: dict[str, float] = field(default_factory=dict)
    speed: str | None = None
    hazards: str | None = None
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
    held = Classroom.open(root).lessons() if existing else []
    course = _course(lessons(origin), held)
    added = [lesson.name for lesson in course if lesson.name not in {h.name for h in held}]
    if existing and added:
        choices = _with_new_lessons(choices, settings, held, added)
    _choose(settings, choices, course)
    course_id = _course_id(root, choices)
    if any((root / f"nbgrader_config.{kind}").exists() for kind in ("py", "json")):
        joined = Classroom(course_directory(root), settings)
        _check_joining(joined, choices, known)
        if choices.exchange:
            move_exchange(joined, choices.exchange.resolve())
    elif root.exists() and any(root.iterdir()):
        raise CommandError(f"{root} is neither empty nor an nbgrader course.")
    else:
        start_course(root, course_id, choices.exchange)
    exchange = str((choices.exchange or root / "exchange").resolve())
    add_plugins(root, {("CourseDirectory", "course_id"): course_id, ("Exchange", "root"): exchange})
    classroom = Classroom(course_directory(root), settings)
    with classroom.sole_writer():
        if not existing and not classroom.secret_file.exists():
            write_atomically(classroom.secret_file, secrets.token_hex(32) + "\n", mode=0o600)
        for lesson in lessons(origin) if origin != classroom.masters else []:
            replace_file(
                classroom, classroom.masters / lesson.path.relative_to(origin), lesson.text
            )
        assigned = {name for entry in settings.assignments.values() for name in entry.lessons}
        private_files = write_references(classroom, assigned)
        settings.write(root / SETTINGS_FILE)
        _fill(classroom, choices)
        write_handout(classroom, private_files)
    return classroom


def _course(offered: list[Lesson], held: list[Lesson]) -> list[Lesson]:
    """A lesson that the class holds stays, even if the installed course has none of its name."""
    if twice := [name for name, n in Counter(lesson.name for lesson in held).items() if n > 1]:
        raise CommandError(f"Two masters are named {twice[0]}. Rename one of them.")
    names = {lesson.name for lesson in offered}
    return offered + [lesson for lesson in held if lesson.name not in names]


def _with_new_lessons(
    choices: Choices, settings: Settings, held: list[Lesson], added: list[str]
) -> Choices:
    """A class that assigns the whole course gets an upgrade's new lessons as further weeks."""
    assigned = {name for entry in settings.assignments.values() for name in entry.lessons}
    if all(lesson.name in assigned for lesson in held if lesson.module != "lessons"):
        return replace(choices, lessons=[*choices.lessons, *added])
    log.warning("New lessons, which `--lessons` can assign: %s.", ", ".join(added))
    return choices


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
    for option in ("speed", "hazards", "sandbox", "seconds"):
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
    course_id = classroom.coursedir.course_id
    if course_id and choices.course_id not in (None, course_id):
        raise CommandError(f"The course id is already {course_id!r}, in nbgrader's configuration.")


def _course_id(root: Path, choices: Choices) -> str:
    return (
        choices.course_id or re.sub(r"[^\w-]+", "-", root.name, flags=re.ASCII).strip("-") or "tirx"
    )


def _fill(classroom: Classroom, choices: Choices) -> None:
    course = classroom.lessons()
    plan = {name: chosen(a.lessons, course) for name, a in classroom.settings.assignments.items()}
    for name, assigned in plan.items():
        write_sources(classroom, name, assigned)
        release(classroom, name)
    with classroom.gradebook() as gradebook:
        for name, due in choices.due.items():
            gradebook.update_or_create_assignment(name, duedate=due)
    if classroom.exchange:
        prepare_exchange(classroom.exchange)
    graded = [lesson for assigned in plan.values() for lesson in assigned]
    for leak in (*leaks(list(plan.values())), *leaks_in_package(graded)):
        log.warning("Students can see an answer before it is due: %s.", leak)
