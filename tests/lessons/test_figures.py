"""The figures are current and small, and each lesson shows one before it asks for code."""

import re
from base64 import b64decode

import pytest

from autograder.classroom.generate import source_notebook, student_notebook
from autograder.lessons import Lesson, LessonError, lessons
from autograder.lessons.figures import DRAWINGS
from tests.study.small_course import OPENING
from tools import figures


def test_the_stored_figures_are_what_the_code_draws_now():
    drawn = figures.drawings()
    assert {path: path.read_text(encoding="utf-8") for path in DRAWINGS.iterdir()} == drawn
    assert len(drawn) >= 45 and max(map(len, drawn.values())) < 48_000


@pytest.mark.parametrize("lesson", lessons(), ids=lambda lesson: lesson.name)
def test_a_figure_comes_before_the_first_answer(lesson):
    assert "](figure:" in lesson.text.partition("answer=")[0]


def notebook_of(prose, folder):
    (folder / "lesson.py").write_text(f"{OPENING}# %% [markdown]\n{prose}")
    return student_notebook(source_notebook(Lesson(folder / "lesson.py")))


def test_a_figure_gets_a_cell_of_its_own_with_its_description(tmp_path):
    cells = notebook_of("# Before.\n#\n# ![](figure:ring)\n#\n# After.\n", tmp_path).cells[2:]
    assert [cell.id for cell in cells] == ["given-3", "figure-ring", "after-figure-ring"]
    assert (cells[0].source, cells[2].source) == ("Before.", "After.")
    image = re.fullmatch(r"!\[(.+)\]\(data:image/svg\+xml;base64,(.+)\)", cells[1].source)
    assert image[1].startswith("A ring of four slots")
    assert b64decode(image[2]) == (DRAWINGS / "ring.svg").read_bytes()


def test_an_unknown_figure_is_named(tmp_path):
    with pytest.raises(LessonError, match="no figure named 'rign'"):
        notebook_of("# ![](figure:rign)\n", tmp_path)
