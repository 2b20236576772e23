"""An instructor's steps, with scripted workers in place of real ones."""

import csv
from concurrent.futures import Executor, Future
from datetime import datetime

from nbgrader.auth import Authenticator
from nbgrader.exchange import ExchangeFactory

from autograder.classroom.batch import Selection, grade_class
from autograder.classroom.settings import course_directory
from autograder.classroom.tasks import Verdict
from autograder.classroom.workers import Workers
from autograder.commands.cli import main
from autograder.exercises import find
from tests.classroom.classes import COUNTS, LITTLE, QUESTION, SECTORS, WEEK

CODE = find(SECTORS).points + find(LITTLE).points
DUE = datetime(2020, 1, 10, 12)
EARLY, LATE = "2020-01-09 12:00:00.000000 UTC", "2020-01-11 12:00:00.000000 UTC"


class Scripted(Executor):
    """Gives each task the next outcome, and then repeats the last.

    An outcome is a share, a verdict, an exception, or a function of the task that gives one.
    """

    def __init__(self, *outcomes):
        self.outcomes, self.calls = outcomes, 0

    def submit(self, function, task):
        outcome, future = self.outcomes[min(self.calls, len(self.outcomes) - 1)], Future()
        self.calls += 1
        outcome = outcome(task) if callable(outcome) else outcome
        if isinstance(outcome, BaseException):
            future.set_exception(outcome)
        else:
            verdict = outcome if isinstance(outcome, Verdict) else Verdict(outcome, "scripted")
            future.set_result(dict.fromkeys(task.exercises, verdict))
        return future


def grade(classroom, *outcomes, force=False):
    executor = Scripted(*outcomes)
    return grade_class(classroom, Selection([WEEK], force=force), Workers(executor, 1)), executor


def exported(classroom, *options, name="grades.csv", key="student_id"):
    assert main(["class", "export", str(classroom.root), *options]) == 0
    with (classroom.root / "exports" / name).open(encoding="utf-8") as file:
        return {row[key]: row for row in csv.DictReader(file)}


def teach(classroom, command, *arguments, status=0):
    assert main(["class", command, str(classroom.root), *map(str, arguments)]) == status


def outcomes(classroom, *options):
    """Student -> the exported score, or else the status."""
    rows = exported(classroom, *options).items()
    return {id: float(row["score"]) if row["score"] else row["status"] for id, row in rows}


def mark(classroom, student, score, cell=QUESTION, comment=None):
    """As Formgrader does."""
    with classroom.gradebook() as gradebook:
        grade = gradebook.find_grade(cell, COUNTS, WEEK, student)
        grade.manual_score, grade.needs_manual_grade = score, False
        if comment:
            gradebook.find_comment(cell, COUNTS, WEEK, student).manual_comment = comment
        gradebook.db.commit()


def configure(classroom, line):
    with (classroom.root / "nbgrader_config.py").open("a") as file:
        file.write(f"\n{line}\n")
    classroom.coursedir = course_directory(classroom.root)


def set_due(classroom, penalty="zero"):
    configure(classroom, f"c.LateSubmissionPlugin.penalty_method = {penalty!r}")
    with classroom.gradebook() as gradebook:
        gradebook.update_or_create_assignment(WEEK, duedate=DUE)


def enrol(classroom, text):
    (path := classroom.root.parent / "roster.csv").write_text(text, encoding="utf-8")
    teach(classroom, "roster", path)


def exchange(classroom, step, **options):
    """One of nbgrader's commands, such as Collect, with the class's configuration."""
    coursedir = course_directory(classroom.root)
    coursedir.assignment_id, config = WEEK, coursedir.config
    plugin = getattr(ExchangeFactory(config=config), step)
    return plugin(
        coursedir=coursedir, authenticator=Authenticator(), config=config, **options
    ).start()


def send(classroom, work, stamp):
    """Leave a hand-in in the exchange, as `nbgrader submit` would have at that time."""
    name = f"{work.folder.parent.name}+{WEEK}+{stamp}+{'r' * 12}"
    work.folder = classroom.in_exchange("inbound") / name
    work.hand_in(work.path.name, stamp=stamp)
