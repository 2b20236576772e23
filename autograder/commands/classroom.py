"""The `build` and `class` commands."""

import argparse
import functools
import sys
from collections.abc import Callable
from datetime import UTC, datetime, time, timedelta
from pathlib import Path
from typing import Any

from autograder.commands.checkout import maintainers_tool
from autograder.core.errors import CommandError
from autograder.lessons import masters_folder

Options = argparse.Namespace
_MOST_NAMED = 10
_NO_SANDBOX = "let students' code do whatever you can, where no sandbox works"


def add_commands(subparsers: Any) -> None:
    build = subparsers.add_parser("build", help="generate course/ from solutions/")
    build.add_argument("--check", action="store_true", help="only prove that course/ is current")
    build.set_defaults(run=_build)
    teach = subparsers.add_parser("class", help="teach a class with nbgrader")
    commands = teach.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, run: Callable[[Options], int], purpose: str) -> Callable[..., object]:
        parser = commands.add_parser(name, help=purpose, description=purpose)
        parser.add_argument("directory", type=Path, metavar="DIR", help="the class directory")
        parser.set_defaults(run=run)
        return parser.add_argument

    def pairs(read: Callable[[str], object], form: str) -> dict[str, Any]:
        parse = functools.partial(_pair, read, form)
        return {"type": parse, "metavar": form, "action": "append", "default": []}

    option = command("init", _init, "make a class, join an nbgrader course, or change either")
    option("--lessons", nargs="+", default=[], metavar="NAME", help="lessons or modules, by week")
    option("--assignment", **pairs(_names, "NAME=LESSON,..."), help="an assignment of your own")
    option(
        "--due", **pairs(_moment, "NAME=YYYY-MM-DD[THH:MM]"), help="in local time, or with offset"
    )
    option("--weight", **pairs(float, "NAME=NUMBER"), help="multiplies its points in exports")
    option("--speed", choices=("modelled", "measured"), help="default: modelled")
    option("--hazards", choices=("half", "strict"), help="half marks for a hazard, or none")
    option("--seconds", type=float, help="the time limit of one step of an answer (default: 30)")
    option("--course-id", help="default: the directory's name")
    option("--exchange", type=Path, help="a folder that students can reach (default: DIR/exchange)")
    option("--sandbox", choices=("auto", "bubblewrap", "landlock"), help="default: auto")
    option("--no-sandbox", dest="sandbox", action="store_const", const="none", help=_NO_SANDBOX)
    option("--upgrade", action="store_true", help="take the installed course's masters")

    option = command("roster", _roster, "add or update students from a CSV file")
    option("file", type=Path, metavar="FILE")
    option("--id-column", default="", metavar="HEADING", help="the column of login names")

    option = command("import", _import, "take hand-ins from Canvas's, Moodle's or Blackboard's zip")
    option("assignment", metavar="ASSIGNMENT")
    option("file", type=Path, metavar="ZIP")

    option = command("extend", _extend, "give one student longer, before or after they hand in")
    option("assignment", metavar="ASSIGNMENT")
    option("student", metavar="STUDENT")
    option("--days", type=float, help="after the due date; 0 takes an extension away")
    option(
        "--until", type=_moment, metavar="YYYY-MM-DD[THH:MM]", help="in local time, or with offset"
    )

    option = command("prove", _prove, "prove that private solutions pass and their starters fail")
    option("--no-sandbox", action="store_true", help=_NO_SANDBOX)

    option = command("grade", _grade, "grade what has been collected and has changed")
    option("assignments", nargs="*", metavar="ASSIGNMENT", help="default: all")
    option("--student", default="*", help="an id, or a pattern")
    option("--force", action="store_true", help="grade unchanged work too")
    option("--jobs", type=int, help="local workers (default: one for each core)")
    option("--no-sandbox", action="store_true", help=_NO_SANDBOX)
    option("--scheduler", metavar="ADDRESS", help="of a Dask cluster")
    for name in ("ca-file", "cert", "key"):
        option(f"--tls-{name}", type=Path, metavar="FILE")

    option = command("export", _export, "write grades.csv, canvas.csv and class.html")
    option("assignments", nargs="*", metavar="ASSIGNMENT", help="default: all")
    option("--feedback", action="store_true", help="also write feedback, for the platform too")
    option("--to", type=Path, metavar="FOLDER", help="default: DIR/exports")
    option("--code-only", action="store_true", help="leave out the written questions")
    option(
        "--missing-as-zero", action="store_true", help="score 0 where nothing came by the due date"
    )


def _pair(read: Callable[[str], object], form: str, text: str) -> tuple[str, object]:
    try:
        name, value = text.split("=", 1)
        return name.strip(), read(value.strip())
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form {form}") from None


def _names(text: str) -> list[str]:
    if not (names := text.replace(",", " ").split()):
        raise ValueError(text)
    return names


def _moment(text: str) -> datetime:
    """In UTC, as nbgrader keeps it. A date alone means the end of that day."""
    moment = datetime.fromisoformat(text)
    if len(text) <= len("YYYY-MM-DD"):
        moment = datetime.combine(moment, time(23, 59, 59))
    return moment.astimezone(UTC).replace(tzinfo=None)


def _build(options: Options) -> int:
    from autograder.classroom import build
    from autograder.grading import references

    if not (solutions := masters_folder()):
        raise CommandError("There are no masters here: `build` needs a checkout of the course.")
    course = solutions.with_name("course")
    if options.check:
        if problems := build.problems(solutions, course) + references.stale_references():
            raise CommandError("\n  ".join(["the course is not current:", *problems]))
        print("course/ is current and holds no answer.")
        return 0
    redrawn = figures.redraw() if (figures := maintainers_tool("figures")) else []
    for path in redrawn + build.build(solutions, course) + references.write_references():
        print(f"Wrote {path}")
    for path in build.strays(solutions, course):
        print(f"{path} has no master: remove it.", file=sys.stderr)
    return 0


def _init(options: Options) -> int:
    from autograder.classroom.initialise import Choices, initialise

    plain = [
        "lessons",
        "speed",
        "hazards",
        "sandbox",
        "seconds",
        "course_id",
        "exchange",
        "upgrade",
    ]
    choices = Choices(
        assignments=dict(options.assignment),
        due=dict(options.due),
        weights=dict(options.weight),
        **{name: getattr(options, name) for name in plain},
    )
    classroom = initialise(options.directory, choices)
    with classroom.gradebook() as gradebook:
        for name, assignment in classroom.settings.assignments.items():
            entry = gradebook.find_assignment(name)
            due = f", due {entry.duedate:%Y-%m-%d %H:%M} UTC" if entry.duedate else ""
            print(f"{name} ({entry.max_score:g} points{due}): {', '.join(assignment.lessons)}")
    print(f"The class is in {classroom.root}. Students install what is in its handout/.")
    return 0


def _roster(options: Options) -> int:
    from autograder.classroom.roster import read_roster
    from autograder.classroom.settings import Classroom
    from autograder.classroom.submissions import Roster

    classroom = Classroom.open(options.directory)
    students = read_roster(options.file, options.id_column)
    with classroom.sole_writer(), classroom.gradebook() as gradebook:
        roster, ids = Roster(classroom, gradebook), []
        for student in students:
            id = student.pop("id")
            # The same person in another case must not become a second student.
            same = (known for known in roster.students if known.casefold() == id.casefold())
            ids.append(id if id in roster.students else next(same, id))
            gradebook.update_or_create_student(ids[-1], **student)
        classroom.store("roster.json", {"ids": sorted(roster.listed.union(ids))})
        print(f"Students: {len(students)} read, {len({*ids} - {*roster.students})} new.")
    return 0


def _import(options: Options) -> int:
    from autograder.classroom.batch import printable
    from autograder.classroom.lms import import_zip
    from autograder.classroom.settings import Classroom

    classroom = Classroom.open(options.directory)
    (assignment,) = classroom.assignment_names([options.assignment])
    imported = import_zip(classroom, assignment, options.file)
    print(printable(str(imported)))
    return 1 if imported.problems else 0


def _extend(options: Options) -> int:
    from autograder.classroom.lateness import extend
    from autograder.classroom.settings import Classroom

    if (options.days is None) == (options.until is None):
        raise CommandError("Give either --days or --until.")
    if not 0 <= (options.days or 0) <= 3650:
        raise CommandError("--days must be from 0 to 3650.")
    classroom = Classroom.open(options.directory)
    (assignment,) = classroom.assignment_names([options.assignment])
    by = options.until or timedelta(days=options.days)
    student, due = extend(classroom, assignment, options.student, by)
    print(f"{assignment} is due for {student} at {due:%Y-%m-%d %H:%M} UTC.")
    return 0


def _prove(options: Options) -> int:
    from autograder.classroom.own_exercises import load_topics, proofs
    from autograder.classroom.settings import Classroom
    from autograder.classroom.workers import local_workers

    classroom = Classroom.open(options.directory)
    if not load_topics(classroom):
        raise CommandError(
            "There are no specs in private/exercises/ with masters in private/lessons/."
        )
    if options.no_sandbox:
        classroom.settings.sandbox = "none"
    with local_workers(classroom.settings, jobs=1) as workers:
        proved = list(proofs(classroom, workers))
    print("\n".join(text for _, text in proved))
    return 0 if all(holds for holds, _ in proved) else 1


def _grade(options: Options) -> int:
    from autograder.classroom.batch import Selection, grade_class
    from autograder.classroom.settings import Classroom
    from autograder.classroom.workers import Cluster, cluster_workers, local_workers

    classroom = Classroom.open(options.directory)
    settings = classroom.settings
    names = classroom.assignment_names(options.assignments)
    if options.jobs is not None and options.jobs < 1:
        raise CommandError("--jobs must be 1 or more.")
    if options.no_sandbox:
        settings.sandbox = "none"
    if not any(classroom.students_in("submitted", name, options.student) for name in names):
        raise CommandError("There is no such submission. `nbgrader collect` brings them in.")
    cluster = Cluster(options.scheduler, options.tls_ca_file, options.tls_cert, options.tls_key)
    pool = (
        cluster_workers(settings, cluster)
        if cluster.scheduler
        else local_workers(settings, options.jobs)
    )
    with pool as workers:
        tally = grade_class(
            classroom, Selection(names, options.student, force=options.force), workers
        )
    print(tally)
    return 1 if tally.problems else 0


def _export(options: Options) -> int:
    from autograder.classroom import export, grades, returning
    from autograder.classroom.batch import printable
    from autograder.classroom.configuration import add_plugins
    from autograder.classroom.overview import class_page
    from autograder.classroom.settings import Classroom
    from autograder.core.files import write_atomically

    classroom = Classroom.open(options.directory)
    folder = (options.to or classroom.root / "exports").absolute()
    names = classroom.assignment_names(options.assignments)
    with classroom.sole_writer(), classroom.gradebook() as gradebook:
        add_plugins(classroom.root)
        only = names if options.assignments else []
        rows = grades.rows(classroom, gradebook, options.code_only, options.missing_as_zero, only)
        files: dict[str, str | bytes] = {"grades.csv": export.plain_csv(rows)}
        files |= export.canvas_files(rows, gradebook)
    for name in names if options.feedback else []:
        if classroom.students_in("autograded", name):
            returning.generate_feedback(classroom, name)
            files |= returning.platform_files(classroom, name, rows)
    files["class.html"] = class_page(classroom, rows, folder)
    for name in names:  # an earlier export's would hold grades that no longer stand
        (folder / f"canvas/{name}.csv").unlink(missing_ok=True)
        for old in folder.glob(f"*/{name}-feedback.*"):
            old.unlink()
    for name, content in files.items():
        write_atomically(folder / name, content)
        print(f"Wrote {folder / name}")
    for status in (grades.NOT_GRADED, grades.UNMARKED):
        if held := [row for row in rows if row.status == status]:
            print(f"Left blank, as {status}: {len(held)}.")
        for row in held[:_MOST_NAMED]:
            print(printable(f"  {row.student_id}, {row.assignment}: {row.notes[0]}"))
    if left_out := export.left_out_of_canvas(rows):
        print(f"Left out of canvas.csv, where a blank would erase a grade: {left_out}.", end=" ")
        print("Their other scores are in canvas/.")
    return 0
