"""The coordinator and the exports, with scripted workers in place of real ones."""

import sqlite3
import threading
from datetime import datetime

import pytest
from nbgrader.exchange import ExchangeFactory

from autograder.classroom.batch import ATTEMPTS
from autograder.classroom.workers import LostWorker
from autograder.commands.cli import main
from autograder.exercises import find
from tests.classroom.classes import COUNTS, LITTLE, QUESTION, SECTORS, WEEK, Work, scores
from tests.classroom.teaching import configure, exported, grade

FULL = find(SECTORS).points, find(LITTLE).points
LATER = "2030-01-03 12:00:00.000000 UTC"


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
    configure(classroom, 'c.LateSubmissionPlugin.penalty_method = "zero"')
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
    assert {path.name for path in (tmp_path / "collected").iterdir()} == {
        "timestamp.txt",
        "links.txt",
    }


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
    assert main(["class", "init", str(classroom.root), "--due", f"{WEEK}=2020-01-01"]) == 0
    canvas = exported(classroom, "--missing-as-zero", name="canvas.csv", key="Student")
    assert {name: (row["ID"], float(row[WEEK])) for name, row in canvas.items()} == {
        "Points Possible": ("", 2 * (sum(FULL) + 2)),
        "Doe, J": ("17", 2 * sum(FULL)),
        "'=1+1": ("18", 0),
    }
