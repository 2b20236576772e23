"""The coordinator, the roster and the exports, with scripted workers in place of real ones."""

import csv
import sqlite3
import threading
from concurrent.futures import Executor, Future
from datetime import datetime

import pytest
from nbgrader.exchange import ExchangeFactory

from autograder.classroom.batch import ATTEMPTS, Selection, grade_class
from autograder.classroom.roster import read_roster
from autograder.classroom.tasks import Verdict
from autograder.classroom.workers import LostWorker, Workers
from autograder.commands.cli import main
from autograder.core.errors import CommandError
from autograder.exercises import find
from tests.classroom.classes import COUNTS, LITTLE, QUESTION, SECTORS, WEEK, Work, scores

FULL = find(SECTORS).points, find(LITTLE).points
LATER = "2030-01-03 12:00:00.000000 UTC"


class Scripted(Executor):
    """Gives each task the next outcome, a share or an exception, and then repeats the last."""

    def __init__(self, *outcomes):
        self.outcomes, self.calls = outcomes, 0

    def submit(self, function, task):
        outcome, future = self.outcomes[min(self.calls, len(self.outcomes) - 1)], Future()
        self.calls += 1
        if isinstance(outcome, BaseException):
            future.set_exception(outcome)
        else:
            future.set_result(dict.fromkeys(task.exercises, Verdict(outcome, "scripted")))
        return future


def grade(classroom, *outcomes, force=False):
    executor = Scripted(*outcomes)
    return grade_class(classroom, Selection([WEEK], force=force), Workers(executor, 1)), executor


def exported(classroom, *options, name="grades.csv", key="student_id"):
    assert main(["class", "export", str(classroom.root), *options]) == 0
    with (classroom.root / "exports" / name).open(encoding="utf-8") as file:
        return {row[key]: row for row in csv.DictReader(file)}


def test_a_score_is_clamped(classroom):
    Work(classroom, "a").hand_in()
    grade(classroom, 1.0001)
    assert scores(classroom)["a"] == FULL


def test_only_changed_work_is_graded_again_and_marks_stay(classroom):
    for student in "ab":
        Work(classroom, student).solve().write("Lanes.").hand_in()
    grade(classroom, 1)
    with classroom.gradebook() as gradebook:
        gradebook.find_grade(QUESTION, COUNTS, WEEK, "a").manual_score = 2
        gradebook.db.commit()
    work = Work(classroom, "a").write("Lanes.")
    work.cells[:] = [cell for cell in work.cells if not cell["id"].endswith("-check")]
    work.hand_in(stamp=LATER)
    assert exported(classroom)["a"]["status"] == "not graded"
    tally, executor = grade(classroom, 0)
    assert (tally.graded, tally.unchanged, executor.calls) == (1, 1, 1)
    assert scores(classroom) == {"a": (0, 0), "b": FULL}
    rows = exported(classroom)
    assert (rows["a"]["score"], rows["b"]["score"], rows["b"]["status"]) == (
        "2.0",
        "",
        "awaiting marks",
    )
    assert float(exported(classroom, "--code-only")["b"]["score"]) == sum(FULL)
    assert grade(classroom, 1, force=True)[0].graded == 2


def test_a_lost_worker_is_retried_and_a_failure_is_never_a_score(classroom):
    Work(classroom, "a").hand_in()
    assert grade(classroom, LostWorker(), 1)[0].graded == 1
    tally, executor = grade(classroom, LostWorker("gone"), force=True)
    assert executor.calls == ATTEMPTS and "gone" in tally.problems[0]
    assert scores(classroom)["a"] == (None, None)
    assert exported(classroom, "--missing-as-zero")["a"]["score"] == ""
    assert grade(classroom, 1)[0].graded == 1


def test_a_damaged_notebook_or_timestamp_spoils_nothing_else(classroom):
    release = classroom.folder("release", WEEK)
    (classroom.folder("source", WEEK) / "notes.ipynb").write_text(
        '{"cells": [], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}'
    )
    assert main(["class", "init", str(classroom.root)]) == 0
    work = Work(classroom, "a").solve()
    work.hand_in()
    (work.folder / "notes.ipynb").write_bytes((release / "notes.ipynb").read_bytes()[:20])
    Work(classroom, "b").hand_in(stamp="teatime")
    tally, _ = grade(classroom, 1)
    assert scores(classroom) == {"a": FULL}
    assert "notes.ipynb is not valid JSON" in str(tally) and "does not hold a time" in str(tally)
    assert exported(classroom)["b"]["status"] == "not graded"


def test_late_penalties_follow_nbgrader_and_its_extensions(classroom):
    classroom.config.LateSubmissionPlugin.penalty_method = "zero"
    Work(classroom, "a").hand_in()
    with classroom.gradebook() as gradebook:
        gradebook.update_or_create_assignment(WEEK, duedate=datetime(2029, 12, 31))
    grade(classroom, 1)
    row = exported(classroom)["a"]
    assert (float(row["late_submission_penalty"]), row["score"]) == (sum(FULL), "0.0")
    with classroom.gradebook() as gradebook:
        gradebook.grant_extension(WEEK, "a", days=7)
        gradebook.db.commit()
    assert grade(classroom, 1)[0].unchanged == 1
    assert float(exported(classroom)["a"]["score"]) == sum(FULL)


@pytest.mark.slow
def test_grading_outwaits_a_lock_on_the_gradebook(classroom):
    Work(classroom, "a").hand_in()
    other = sqlite3.connect(classroom.root / "gradebook.db", check_same_thread=False)
    other.execute("begin exclusive")
    threading.Timer(6, other.close).start()  # SQLite gives up after five seconds by default
    assert grade(classroom, 1)[0].graded == 1


def test_collect_does_not_follow_links(classroom, tmp_path):
    (inbound := tmp_path / "inbound").mkdir()
    (inbound / "timestamp.txt").write_text("")
    (inbound / "stolen.ipynb").symlink_to(classroom.folder("source", WEEK) / f"{COUNTS}.ipynb")
    collect = ExchangeFactory(config=classroom.config).Collect(coursedir=classroom.coursedir)
    collect.do_copy(str(inbound), str(tmp_path / "collected"))
    assert [path.name for path in (tmp_path / "collected").iterdir()] == ["timestamp.txt"]


def test_exports_quote_and_defuse(classroom, tmp_path):
    (roster := tmp_path / "roster.csv").write_text(
        'Student,ID,SIS Login ID\n    Points Possible,,\n"Doe, J",17,a\n'
        '=1+1,18,b\n"Student, Test",9,x\n'
    )
    assert main(["class", "roster", str(classroom.root), str(roster)]) == 0
    classroom.settings.assignments[WEEK].weight = 2
    classroom.settings.write(classroom.root / "tirx_class.json")
    Work(classroom, "a").hand_in()
    grade(classroom, 1)
    rows = exported(classroom)
    assert (rows["b"]["last_name"], rows["b"]["score"], rows["b"]["status"]) == (
        "'=1+1",
        "",
        "not submitted",
    )
    canvas = exported(classroom, "--missing-as-zero", name="canvas.csv", key="Student")
    assert {name: (row["ID"], float(row[WEEK])) for name, row in canvas.items()} == {
        "Points Possible": ("", 2 * (sum(FULL) + 2)),
        "Doe, J": ("17", 2 * sum(FULL)),
        "'=1+1": ("18", 0),
    }


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("id,first_name,last_name\n007,Zoë,Doe\n", "utf-8-sig"),
        ("Student ID;First Name;Surname\r\n 007 ;Zoë;Doe\r\n;;\r\n", "latin-1"),
        ("Username\tName\r007\tDoe, Zoë\r", "utf-16"),
        ('sep=;\nAutumn term\n\nID;Given name;Family name\n="007";Zoë;Doe\n007;Zoë;Doe', "utf-8"),
    ],
)
def test_a_roster_reads_as_spreadsheets_save_it(tmp_path, text, encoding):
    (path := tmp_path / "roster.csv").write_bytes(text.encode(encoding))
    assert read_roster(path) == [{"id": "007", "first_name": "Zoë", "last_name": "Doe"}]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("first,last\nA,B", "no column is headed id"),
        ("id,last\na,A\n,B", "line 3: '' is not a user name"),
        ("id,last\n../a,A", "not a user name"),
        ("id,last\na,A\na,B", "line 3: a is listed twice"),
        ("id,last\na,Doe, J", "line 2 has more fields"),
        ("id,last\n1.23E+11,A", "rounded the id"),
        ("PK\3\4", "Save it as CSV"),
        ("id\n", "lists no students"),
    ],
)
def test_a_faulty_roster_names_the_cause(tmp_path, text, complaint):
    (path := tmp_path / "roster.csv").write_text(text)
    with pytest.raises(CommandError, match=complaint):
        read_roster(path)
