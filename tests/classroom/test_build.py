import nbformat
import pytest

from autograder.classroom.assignments import weekly
from autograder.classroom.build import build, problems
from autograder.classroom.leaks import leaks, leaks_in_package
from autograder.lessons import LessonError, lessons
from tests.classroom.classes import COUNTS, SECTORS, run, solved, write_masters

GIVES_THE_ANSWER = f"# %%\n{solved(SECTORS)}\n"


@pytest.fixture
def folders(tmp_path):
    return write_masters(tmp_path / "solutions"), tmp_path / "course"


def test_a_build_repeats_byte_for_byte_and_holds_nothing_private(folders):
    (folders[0] / "start.py").write_text("# %% [markdown]\n# # Start\n")
    start, lesson = build(*folders)
    assert start == folders[1] / "start.ipynb"
    assert build(*folders) == [] == problems(*folders)
    nbformat.validate(nbformat.read(lesson, as_version=4))
    text = lesson.read_text()
    assert "todo(" in text and "Why 32?" in text
    for private in ("SOLUTION", "many lanes", "of the queue", solved(SECTORS).splitlines()[-1]):
        assert private not in text


def test_the_check_finds_stale_answered_and_stray_notebooks(folders):
    [path] = build(*folders)
    notebook = nbformat.read(path, as_version=4)
    notebook.cells[2].source = solved(SECTORS)
    nbformat.write(notebook, path)
    (stray := path.with_name("mine.ipynb")).write_text("{}")
    assert problems(*folders) == [
        f"{path} is out of date",
        f"{stray} has no master: remove it",
        f"{path} holds the answer to {SECTORS}",
    ]
    assert build(*folders) == [path] and stray.exists()


def test_a_lesson_may_not_show_a_later_answer(folders):
    (folders[0] / "1_memory" / "00_before.py").write_text(GIVES_THE_ANSWER)
    with pytest.raises(LessonError, match=f"00_before shows the answer to {SECTORS}"):
        build(*folders)
    assert not folders[1].exists()


def test_a_lesson_that_gives_an_earlier_answer_starts_a_new_assignment(folders):
    (folders[0] / "1_memory" / "01_other.py").write_text("# %%\npass\n")
    (folders[0] / "1_memory" / "02_after.py").write_text(GIVES_THE_ANSWER)
    course = lessons(folders[0])
    assert [[lesson.name for lesson in run] for run in weekly(course)] == [
        [COUNTS, "01_other"],
        ["02_after"],
    ]
    assert list(leaks([course])) == [f"02_after shows the answer to {SECTORS}"]


def test_no_starter_shows_an_answer_of_its_own_or_a_later_assignment():
    course = lessons()
    assert list(leaks(weekly(course))) == []
    assert list(leaks_in_package(course)) == []


@pytest.mark.slow
def test_the_committed_course_is_current():
    assert "is current" in run("autograder", "build", "--check")
