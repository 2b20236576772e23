"""One class with every kind of hand-in, graded while its processes are killed."""

import csv
import re
from types import SimpleNamespace

import pytest

from tests.classroom.classes import COUNTS, QUESTION, WEEK, run, scores
from tests.classroom.generated import KINDS, SCRIPT, generate, grade_with_kills

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def graded(sandboxed, copy_of_class, tmp_path_factory):
    classroom = copy_of_class(tmp_path_factory.mktemp("generated"))
    expected = generate(classroom)
    resumed = grade_with_kills(classroom, len(expected), "--jobs", "1")
    return SimpleNamespace(
        classroom=classroom, expected=expected, resumed=resumed, scores=scores(classroom)
    )


@pytest.mark.parametrize("student", KINDS)
def test_score(graded, student):
    assert graded.scores[student] == graded.expected[student]


def test_resuming_skips_what_was_recorded_and_names_what_is_not_graded(graded):
    counts = re.search(r"(\d+) graded, (\d+) unchanged, 2 not graded", graded.resumed.stdout)
    assert int(counts[2]) >= len(KINDS) // 2 and int(counts[1]) + int(counts[2]) == len(KINDS) - 2
    assert re.search(r"Not graded: truncated, .*cut short", graded.resumed.stdout)
    assert graded.resumed.returncode == 1


def test_written_answers_wait_for_a_person(graded):
    with graded.classroom.gradebook() as gradebook:
        written, blank = (
            gradebook.find_grade(QUESTION, COUNTS, WEEK, s) for s in ("stripped", "right")
        )
        assert (written.auto_score, written.needs_manual_grade) == (None, True)
        assert (blank.auto_score, blank.needs_manual_grade) == (0, False)


def test_feedback_is_escaped_short_and_hides_the_hidden_cases(graded):
    classroom = graded.classroom
    students = ("scripts", "prints_10_mb", "knows_only_the_visible_cases", "renamed", "truncated")
    pattern = "[sprkt][cren][rioun]*"
    run("nbgrader", "generate_feedback", WEEK, "--student", pattern, cwd=classroom.root)
    scripts, prints, hidden, renamed, truncated = (
        (classroom.folder("feedback", WEEK, student) / f"{COUNTS}.html").read_text()
        for student in students
    )
    assert SCRIPT not in scripts and 'href="javascript' not in scripts
    assert scripts.count("&lt;script&gt;") >= 4
    assert "xxxxxxxx" in prints and len(prints) < len(renamed) + 20_000
    assert "a hidden one" in hidden and not re.search(r"LEAK\d", hidden)
    assert f"{COUNTS} (1).ipynb was graded as" in renamed and "Passed" in renamed
    assert "Not graded" in truncated and "cut short" in truncated


def test_exports_and_class_page(graded):
    root = graded.classroom.root
    run("autograder", "class", "export", root)
    with (root / "exports/grades.csv").open() as file:
        rows = {row["student_id"]: row for row in csv.DictReader(file)}
    assert (rows["truncated"]["score"], rows["truncated"]["status"]) == ("", "not graded")
    assert (rows["empty"]["score"], rows["empty"]["status"]) == ("0.0", "graded")
    assert float(rows["right"]["score"]) == sum(graded.expected["right"])
    page = (root / "exports/class.html").read_text()
    assert f"{len(KINDS) - 2} graded; median" in page and "the course&#39;s own checker" in page
    assert "The last counts" in page
