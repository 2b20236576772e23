"""An export is computed from the present state, and what is doubtful is held with its reason."""

import os
import resource
import shutil
import subprocess
from datetime import datetime

import pytest

from autograder.classroom.tasks import Verdict
from autograder.classroom.timestamps import moment
from tests.classroom.classes import COUNTS, LITTLE, SECTORS, WEEK, Work, command, solved
from tests.classroom.teaching import (
    CODE,
    EARLY,
    LATE,
    configure,
    enrol,
    exchange,
    exported,
    grade,
    mark,
    outcomes,
    send,
    set_due,
    teach,
)


def by_content(task):
    return float(not any("WRONG" in cell["source"] for cell in task.cells))


def test_a_mark_given_after_grading_does_not_escape_the_late_penalty(classroom):
    set_due(classroom)
    Work(classroom, "a").write("Lanes.").hand_in(stamp=LATE)
    grade(classroom, 1)
    mark(classroom, "a", 2)
    row = exported(classroom)["a"]
    assert (row["score"], row["hours_late"]) == ("0.0", "24.0") and "Late by 1 day" in row["note"]
    with classroom.gradebook() as gradebook:
        assert gradebook.find_submission(WEEK, "a").late_submission_penalty == CODE + 2


def test_only_a_changed_answer_is_marked_again(classroom):
    for student in "ab":
        Work(classroom, student).write("Lanes.").hand_in()
    grade(classroom, 1)
    for student in "ab":
        mark(classroom, student, 2)
    Work(classroom, "a").write("No idea.").hand_in()  # saved by hand, under the same stamp
    Work(classroom, "b").solve().write("Lanes.\n").hand_in()
    assert outcomes(classroom) == {"a": "not graded", "b": "not graded"}
    for _ in range(2):
        grade(classroom, 1, force=True)
        assert outcomes(classroom) == {"a": "awaiting marks", "b": CODE + 2}
    with classroom.gradebook() as gradebook:
        assert [gradebook.find_submission(WEEK, s).needs_manual_grade for s in "ab"] == [
            True,
            False,
        ]
    mark(classroom, "a", 2)
    mark(classroom, "b", 20)
    assert outcomes(classroom) == {"a": CODE + 2, "b": "awaiting marks"}


def test_an_override_of_an_exercise_lapses_with_its_answer(classroom):
    Work(classroom, "a").sectors("return 1").hand_in()
    grade(classroom, 0)
    mark(classroom, "a", 1, cell="memory-count_sectors-check")
    assert outcomes(classroom) == {"a": 1}
    Work(classroom, "a").solve().hand_in()
    grade(classroom, 1)
    assert outcomes(classroom) == {"a": "awaiting marks"}


@pytest.mark.parametrize(
    ("stamp", "zone"),
    [
        ("2020-11-01 15:30:00.000000 JST", "Asia/Tokyo"),
        ("2020-11-01 15:30:00.000000 JST", "UTC"),
        ("2020-11-01 01:30:00.000000 EST", "America/New_York"),
        ("2020-11-01 02:30:00.000000 -04", "America/Manaus"),
        ("2020-11-01 12:00:00.000000 IST", "Asia/Kolkata"),
        ("2020-11-01 14:30:00.000000 CST", "Asia/Shanghai"),
        ("2020-11-01 12:15:00.000000 +0545", "UTC"),
        ("2020-11-01T08:30+02:00", "UTC"),
        ("2020-11-01 7:30 AM", "Europe/Paris"),
    ],
)
def test_a_stamp_is_read_in_its_zone(stamp, zone):
    assert moment(stamp, zone) == datetime(2020, 11, 1, 6, 30)


@pytest.mark.parametrize("stamp", ["2020-11-01 12:00:00 IST", "2020-11-01 12:00:00 XYZ", "12:00"])
def test_a_doubtful_stamp_is_not_guessed_at(stamp):
    with pytest.raises(ValueError):
        moment(stamp)


def test_work_that_is_an_hour_early_is_on_time_in_any_zone(classroom):
    set_due(classroom)
    configure(classroom, 'c.Exchange.timezone = "Asia/Tokyo"')
    send(classroom, Work(classroom, "a"), "2020-01-10 20:00:00.000000 JST")
    send(classroom, Work(classroom, "b"), "2020-01-10 19:00:00.000000 +08")
    exchange(classroom, "Collect")
    grade(classroom, 1)
    assert outcomes(classroom) == {"a": CODE, "b": CODE}


def test_an_extension_can_come_before_or_after_the_hand_in(classroom):
    set_due(classroom)
    enrol(classroom, "id\nada\nbob\ncy")
    teach(classroom, "extend", WEEK, "ada", "--days", 2)
    teach(classroom, "extend", WEEK, "cy", "--until", "2999-01-01")
    teach(classroom, "extend", WEEK, "nobody", "--days", 2, status=1)
    for student in ("ada", "bob"):
        Work(classroom, student).hand_in(stamp=LATE)
    grade(classroom, 1)
    assert outcomes(classroom, "--missing-as-zero") == {
        "ada": CODE,
        "bob": 0,
        "cy": "not submitted",
    }
    teach(classroom, "extend", WEEK, "bob", "--until", "2020-01-11T12:00Z")
    teach(classroom, "extend", WEEK, "ada", "--days", 0)
    rows = exported(classroom)
    assert (rows["ada"]["score"], float(rows["bob"]["score"])) == ("0.0", CODE)
    assert rows["bob"]["extended_to"] == "2020-01-11 12:00:00"


def test_a_misplaced_answer_is_held(classroom):
    def hand_in(student, file=None, text=""):
        work = Work(classroom, student)
        work.hand_in()
        if file:
            (work.folder / file).write_text(text)
        return work

    work = Work(classroom, "below")
    work.add("One for each lane.", at=len(work.cells), kind="markdown").hand_in()
    Work(classroom, "comment").add("# One for each lane.", at=99).hand_in()
    Work(classroom, "prose").add(solved(SECTORS), kind="markdown").hand_in()
    hand_in("zipped", "work.zip").path.unlink()
    hand_in("script", "mine.py", solved(SECTORS)).answer(LITTLE, solved(LITTLE)).hand_in()
    hand_in("helper", "helpers.py", "N = 32").solve().add("from helpers import N").hand_in()
    hand_in("extra", "plot.png").solve().hand_in()
    grade(classroom, 1)
    rows = exported(classroom)
    assert {id: row["status"] for id, row in rows.items()} == {
        "below": "awaiting marks",
        "comment": "awaiting marks",
        "extra": "graded",
        **dict.fromkeys(("prose", "zipped", "script", "helper"), "not graded"),
    }
    for student, place in {"zipped": "work.zip", "script": "mine.py", "prose": "cell 3"}.items():
        assert place in rows[student]["note"]


def test_of_two_copies_the_newer_counts_or_both_are_held(classroom):
    name = f"{COUNTS}.ipynb"
    pairs = {  # the wrong copy, the right one, and how much later that was saved
        "canvas": (f"lee_12_34_{name}", f"lee_12_34_{COUNTS}-1.ipynb", 0),
        "attachment": (f"lee_12_99_{name}", f"lee_12_100_{name}", 0),
        "browser": (name, f"{COUNTS} (1).ipynb", 60),
        "backup": (f"{COUNTS}-Copy1.ipynb", name, 60),
        "contradicted": (name, f"{COUNTS} (1).ipynb", -60),
        "unrelated": (name, "final.ipynb", 0),
    }
    for student, (wrong, right, later) in pairs.items():
        os.utime(Work(classroom, student).sectors("WRONG").hand_in(wrong), (1e9, 1e9))
        os.utime(Work(classroom, student).solve().hand_in(right), (1e9, 1e9 + later))
    grade(classroom, by_content)
    held = dict.fromkeys(("contradicted", "unrelated"), "not graded")
    assert outcomes(classroom) == dict.fromkeys(pairs, CODE) | held


def test_a_name_is_matched_where_certain_and_else_named(classroom):
    set_due(classroom)
    enrol(
        classroom, "id,email\nzoë,z@example.edu\nbob,rob@example.edu\nchristine,c@example.edu\ndi,"
    )
    for name in ("ZOE\u0308", "rob@example.edu", "christina"):
        Work(classroom, name).hand_in(stamp=EARLY)
    assert "christina is not on the roster. Is it christine?" in str(grade(classroom, 1)[0])
    held = dict.fromkeys(("christina", "christine"), "not graded")
    assert outcomes(classroom, "--missing-as-zero") == {"zoë": CODE, "bob": CODE, "di": 0} | held
    shutil.move(classroom.root / "submitted/christina", classroom.root / "submitted/christine")
    grade(classroom, 1)
    assert outcomes(classroom)["christine"] == CODE and "christina" not in outcomes(classroom)


def test_a_zero_for_missing_work_needs_a_past_due_date_and_an_empty_exchange(classroom):
    enrol(classroom, "id\na\nb\nc")
    Work(classroom, "a").hand_in(stamp=EARLY)
    grade(classroom, 1)
    assert outcomes(classroom, "--missing-as-zero")["b"] == "not submitted"
    dates = ["--due", f"{WEEK}=2020-01-10", "--due", "unreleased=2020-01-10"]
    teach(classroom, "init", "--assignment", "unreleased=counts", *dates)
    send(classroom, Work(classroom, "c"), EARLY)
    assert outcomes(classroom, WEEK, "--missing-as-zero") == {"a": CODE, "b": 0, "c": "not graded"}
    assert set(outcomes(classroom, "unreleased", "--missing-as-zero").values()) == {"not submitted"}


def test_canvas_gets_no_blank_cell(classroom):
    teach(classroom, "init", "--assignment", "later=counts")
    Work(classroom, "a").hand_in()
    Work(classroom, "b").write("Lanes.").hand_in()
    grade(classroom, 1)
    for name in ("canvas.csv", f"canvas/{WEEK}.csv"):
        lines = exported(classroom, name=name, key="Student")
        assert list(lines) == ["Points Possible", "a"] and "later" not in lines["a"]


def test_the_rule_for_hazards_is_the_classs_and_changing_it_asks_for_a_regrade(classroom):
    Work(classroom, "a").hand_in()
    grade(classroom, lambda task: 0 if task.strict else 0.5)
    assert outcomes(classroom) == {"a": CODE / 2}
    settings = classroom.root / "tirx_class.json"
    settings.write_text(settings.read_text().replace(',\n  "hazards": "half"', ""))  # as released
    assert outcomes(classroom) == {"a": "not graded"}
    grade(classroom.open(classroom.root), lambda task: 0 if task.strict else 0.5)
    assert outcomes(classroom) == {"a": 0}


def test_the_class_page_names_who_needs_help_and_why(classroom):
    set_due(classroom)
    enrol(classroom, "id,last\nabsent,<b>\nfine,F\nstuck,S\nstuck2,S")
    Work(classroom, "fine").write("Lanes.").hand_in(stamp=EARLY)
    grade(classroom, Verdict(1, "", nvrtc="13.0"))
    mark(classroom, "fine", 2)
    for student, line in (("stuck", 7), ("stuck2", 9)):
        Work(classroom, student).hand_in(stamp=EARLY)
        cause = f"A bank conflict: the load from tile on line {line} takes 32 wavefronts."
        tally, _ = grade(classroom, Verdict(0.4, "", "", None, ["technique"], "13.1", [cause]))
    assert "NVRTC has changed" in str(tally)
    teach(classroom, "export", "--feedback")
    page = (classroom.root / "exports/class.html").read_text()
    helped = page.partition("Who needs help")[2].partition("</table>")[0]
    assert "&lt;b&gt; (absent)" in helped and "not handed in" in helped and "fine" not in helped
    assert "<td>2</td><td>A bank conflict: the load from tile takes 32 wavefronts." in page
    assert "1 marked, 0 awaiting marks, 2 blank" in page and "13.0 and 13.1" in page
    link = f"../feedback/stuck/{WEEK}/{COUNTS}.html"
    assert f'href="{link}"' in page and (classroom.root / "exports" / link).exists()


@pytest.mark.slow
@pytest.mark.parametrize("step", ["grade", "export", "init"])
def test_a_full_disk_gives_one_plain_error(sandboxed, classroom, step):
    Work(classroom, "a").hand_in()
    done = subprocess.run(
        command("autograder", "class", step, classroom.root),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "error: " in done.stderr and "Traceback" not in done.stderr
    grade(classroom, 1)
    assert outcomes(classroom) == {"a": CODE}
