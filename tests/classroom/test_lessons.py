import inspect
import json

import pytest

from autograder.core.blanks import NotStarted
from autograder.lessons import Lesson, LessonError, load_answers, notebooks
from autograder.lessons.masters import solution_of, starter_of
from tests.classroom.classes import LITTLE, SECTORS, Work, counts_master

SHAPE = {"stride": 1, "offset": 1, "itemsize": 4}


@pytest.fixture
def master(tmp_path):
    path = tmp_path / "counts.py"
    path.write_text(counts_master())
    return path


def test_answers_keep_their_lines(master):
    answer = load_answers(master)[SECTORS]
    assert answer(**SHAPE) == 5
    line = master.read_text().splitlines()[answer.__code__.co_firstlineno - 1]
    assert line.startswith("def count_sectors")


def test_a_starter_is_not_started(master):
    with pytest.raises(NotStarted):
        load_answers(master, starter=True)[SECTORS](**SHAPE)


def test_an_edit_reaches_the_source_that_tvm_reads(master):
    edit = "def count_sectors(stride, offset, itemsize):\n"
    answer = load_answers(master, edits=[(edit, edit + "    return 99\n")])[SECTORS]
    assert answer(**SHAPE) == 99 and "return 99" in inspect.getsource(answer)
    with pytest.raises(LessonError, match="0 times"):
        load_answers(master, edits=[("absent", "")])


def test_starter_code_stands_in_for_its_solution():
    cell = (
        "if a:\n    ### BEGIN SOLUTION\n    right()\n    ### END SOLUTION\n"
        "    ### BEGIN STARTER\n    # if b:\n    #     wrong()\n    ### END STARTER\n"
        "### BEGIN SOLUTION\n# why\none()\n\ntwo()\n### END SOLUTION"
    )
    assert starter_of(cell) == 'if a:\n    if b:\n        wrong()\ntodo("about 2 lines")'
    assert solution_of(cell) == "if a:\n    right()\n# why\none()\n\ntwo()"


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("### END SOLUTION", "", "unpaired"),
        (f' answer="{SECTORS}"', "", "may not hold it"),
        (f'check("{SECTORS}"', f'check("{LITTLE}"', "a test cell is exactly"),
        (" points=2", "", "needs points"),
    ],
)
def test_a_slip_in_a_master_is_named_with_its_line(master, old, new, complaint):
    master.write_text(counts_master().replace(old, new, 1))
    with pytest.raises(LessonError, match=rf"counts.py, line \d+: .*{complaint}"):
        Lesson(master).cells


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_master_or_notebook_saved_on_windows_reads_the_same(master, classroom, encoding):
    master.write_text(counts_master(), encoding="utf-8-sig", newline="\r\n")
    notebook = Work(classroom, "a").solve().hand_in(encoding=encoding)
    assert [load_answers(path)[SECTORS](**SHAPE) for path in (master, notebook)] == [5, 5]


def test_an_answer_sees_constants_as_they_were_at_its_test(classroom):
    work = Work(classroom, "a").sectors("return SIZE").add("SIZE = 1").add("SIZE = 2", at=99)
    assert load_answers(work.hand_in())[SECTORS](**SHAPE) == 1


@pytest.mark.parametrize(
    "cell",
    [
        "np.arange?\nSIZE = 1",
        "\n\ngpu = !echo none\nSIZE = len(gpu) + 1",
        "best = %timeit -o 1 + 1\nSIZE = 1",
        "SIZE = %time 3 - 2",
        "%%capture\n%time SIZE = 1",
        "if True:\n    !ls\n    SIZE = (7\n% 6)",
        "  SIZE = 1\n  display(SIZE)",
    ],
)
def test_a_cell_is_read_as_ipython_reads_it(classroom, cell):
    answers = load_answers(Work(classroom, "a").sectors("return SIZE").add(cell).hand_in())
    assert answers[SECTORS](**SHAPE) == 1


def test_only_what_an_answer_needs_of_an_explore_cell_is_run(classroom, tmp_path):
    work = Work(classroom, "a").sectors("return size()").add("def size():\n    return SIZES[0]")
    slow = f"open({str(tmp_path / 'ran')!r}, 'w')"
    work.add(f"import math\nSIZES = []\n{slow}\nSIZES.append(math.isqrt(9))")
    work.cells[2]["metadata"]["tags"] = ["explore"]
    assert load_answers(work.hand_in())[SECTORS](**SHAPE) == 3 and not (tmp_path / "ran").exists()


def test_a_broken_cell_costs_only_its_exercise(classroom):
    answers = load_answers(Work(classroom, "a").sectors("return (").add("1 / 0").hand_in())
    assert answers[LITTLE](bandwidth=8, latency=1, sms=1, threads=1, width=4) == 2
    with pytest.raises(SyntaxError):
        answers[SECTORS](**SHAPE)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", "no cells"),
        (json.dumps({"cells": [{}] * (notebooks.MAX_CELLS + 1)}), "over 2000 cells"),
    ],
    ids=["empty", "deep", "list", "long"],
)
def test_what_is_not_a_notebook_is_refused(tmp_path, text, complaint):
    (path := tmp_path / "a.ipynb").write_text(text)
    with pytest.raises(LessonError, match=complaint):
        load_answers(path)
