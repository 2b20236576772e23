"""The `list`, `check` and `bundles` commands."""

import argparse
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from autograder.core.errors import CommandError


def add_commands(subparsers: Any) -> None:
    listing = subparsers.add_parser("list", help="list the exercises")
    listing.add_argument("--json", action="store_true", help="as an array of objects")
    listing.set_defaults(run=list_exercises)

    checking = subparsers.add_parser("check", help="check the answers in notebooks or masters")
    checking.add_argument("files", nargs="+", type=Path, metavar="FILE")
    checking.add_argument("--json", action="store_true", help="as an array of objects")
    checking.set_defaults(run=check_files)

    bundling = subparsers.add_parser("bundles", help="compile the references for a class's cards")
    bundling.add_argument("arch", metavar="ARCH", help="such as sm_90a; `doctor` names a card's")
    bundling.set_defaults(run=bundle_references)


def list_exercises(options: argparse.Namespace) -> None:
    from autograder.exercises import all_exercises
    from autograder.lessons import course_folder, lessons, masters_folder
    from autograder.lessons.notebooks import read_notebook

    homes: dict[str, tuple[Path, Path | None]] = {}
    course, masters = course_folder(), masters_folder()
    if masters:
        course = course or masters.with_name("course")
        for lesson in lessons():
            homes |= dict.fromkeys(lesson.exercises, (course / lesson.notebook, lesson.path))
    elif course:
        for path in sorted(course.glob("[!._]*/*.ipynb")):
            homes |= dict.fromkeys(read_notebook(path).exercises, (path, None))
    order = {exercise_id: place for place, exercise_id in enumerate(homes)}
    exercises = sorted(all_exercises(), key=lambda exercise: order.get(exercise.id, len(order)))
    rows = []
    for exercise in exercises:
        notebook, master = (path and str(path) for path in homes.get(exercise.id, (None, None)))
        rows.append(
            {"id": exercise.id, "points": exercise.points, "notebook": notebook, "master": master}
        )
        if not options.json:
            where = "/".join(Path(notebook).parts[-2:]) if notebook else ""
            print(f"{exercise.id:32} {exercise.points:>3g} points  {where}")
    if options.json:
        print(json.dumps(rows, indent=2))


def bundle_references(options: argparse.Namespace) -> None:
    if not re.fullmatch(r"sm_\d{2,3}a?", options.arch):
        raise CommandError(f"{options.arch!r} is not an architecture, such as sm_90a or sm_89.")
    from autograder.grading.references import NoReference, write_bundles
    from autograder.lessons import LessonError

    try:
        written = write_bundles(options.arch)
    except (NoReference, LessonError) as error:
        raise CommandError(str(error)) from None
    if not written:
        raise CommandError(f"No reference assembles for {options.arch}.")
    print(f"Compiled {len(written)} references. Handouts that are written from now on hold them.")


def check_files(options: argparse.Namespace) -> int:
    for path in options.files:
        if not path.is_file():
            raise CommandError(f"{path} is not a file.")
    rows, unread = [], False
    for path in options.files:
        try:
            for report in _reports(path):
                fields = {
                    name: getattr(report, name) for name in ("id", "passed", "score", "points")
                }
                rows.append(fields | {"seconds": round(report.seconds, 2)})
                if not options.json:
                    print(f"{report}\n", flush=True)
        except CommandError as error:
            unread = True
            print(f"error: {error}", file=sys.stderr)
    score, points = (sum(row[name] for row in rows) for name in ("score", "points"))
    print(json.dumps(rows, indent=2) if options.json else f"Total: {score:g} of {points:g} points")
    return int(unread or not all(row["passed"] for row in rows))


def _reports(path: Path) -> Iterator[Any]:
    from autograder.core.findings import KernelError
    from autograder.exercises import UnknownExercise
    from autograder.grading.files import check_file
    from autograder.grading.references import NoReference
    from autograder.lessons import LessonError

    try:
        yield from check_file(path)
    except (LessonError, UnknownExercise, NoReference, KernelError) as error:
        raise CommandError(str(error)) from None
