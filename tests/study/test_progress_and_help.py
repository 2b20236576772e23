"""Progress, the start page, hints and the revealed solution."""

import json
from concurrent.futures import ThreadPoolExecutor

import nbformat
import pytest
from nbformat.sign import NotebookNotary

from autograder.classroom.generate import source_notebook, student_notebook
from autograder.core.findings import Finding
from autograder.exercises import UnknownExercise, find
from autograder.grading.report import Part, Report
from autograder.grading.standing import Marked, standing
from autograder.lessons import masters
from autograder.study import hint, progress, reveal, review, solution
from autograder.study.exercise_bar import HelpBar
from autograder.study.overview import refresh_start_page
from autograder.study.questions import question_of
from autograder.timing.results import Estimate
from tests.study.small_course import FIRST, edit

ADD, TRANSPOSE = "memory.vector_add", "memory.transpose"


def attempt(exercise_id, share, finding=None, seconds=None):
    points = find(exercise_id).points
    report = Report(exercise_id, "", [Part("Results", share * points, points)])
    report.findings = [Finding(finding, "")] if finding else []
    if seconds:
        report.estimate, report.speed = Estimate("B200", seconds), 20e-6 / seconds
    with standing() as current:
        current.record(report)


@pytest.fixture
def small_masters(copy, monkeypatch):
    monkeypatch.setattr(masters, "masters_folder", lambda: copy.folder.parent / "solutions")


def test_the_best_score_and_speed_are_kept(copy):
    attempt(ADD, 0.5, "slow", seconds=80e-6)
    attempt(ADD, 1, seconds=25e-6)
    attempt(ADD, 0.5, "slow", seconds=40e-6)
    attempt(ADD, 0, "race", seconds=1e-6)
    page = repr(progress())
    assert "✓" in page and "25.0 µs modelled on B200, 80% of the reference's speed" in page
    assert page.startswith(f"Continue with {FIRST}: {TRANSPOSE}\n1 of 2 exercises")
    attempt(TRANSPOSE, 1)
    assert repr(progress()).startswith("Every exercise has full marks.")


def test_checking_a_starter_is_not_an_attempt(copy):
    attempt(TRANSPOSE, 0, "not-started")
    assert repr(progress()).startswith(f"Start with {FIRST}: {ADD}")
    assert not (copy.state / "progress.json").exists()


def test_notebooks_that_record_at_once_lose_nothing(copy):
    def count(_):
        with standing() as current:
            current.of(ADD).hints += 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(20)))
    assert json.loads((copy.state / "progress.json").read_text())["exercises"][ADD]["hints"] == 20


@pytest.mark.parametrize(
    "damage",
    [
        b"",
        b'{"version": 1, "exerc',
        b"[]",
        b"\xff\x00\x01",
        b'{"version": 1, "last": "", "exercises": {"memory.vector_add": {"score": "all"}}}',
        b'{"version": 1, "last": "", "exercises": {"memory.vector_add": {"score": NaN}}}',
    ],
)
def test_a_damaged_progress_file_is_set_aside(copy, damage, capsys):
    (copy.state / "progress.json").write_bytes(damage)
    attempt(ADD, 1)
    (aside,) = copy.state.glob("damaged*")
    assert aside.read_bytes() == damage and aside.name in capsys.readouterr().out
    assert "1 of 2 exercises" in repr(progress())


def test_a_newer_progress_file_is_left_alone(copy, capsys):
    (copy.state / "progress.json").write_text('{"version": 2}')
    attempt(ADD, 1)
    assert (copy.state / "progress.json").read_text() == '{"version": 2}'
    assert "newer version" in capsys.readouterr().out


def test_the_start_page_is_filled_and_trusted_before_it_runs(copy):
    attempt(ADD, 1)
    refresh_start_page(copy)
    page = nbformat.read(copy.folder / "start.ipynb", 4)
    html = page.cells[1].outputs[0].data["text/html"]
    assert f'<a href="{FIRST}">First &lt;steps&gt;</a>' in html
    assert "1 of 2 exercises" in html and "25\xa0min" in html
    assert NotebookNotary().check_signature(page)


def test_hints_open_one_at_a_time(copy):
    hints = find(ADD).hints
    for opened in (1, 2, 3, 3):
        shown = repr(hint(ADD))
        assert [text in shown for text in hints] == [n < opened for n in range(3)]
    assert find(TRANSPOSE).hints[1] not in repr(hint(TRANSPOSE))


@pytest.mark.parametrize("helper", [hint, solution])
def test_a_misspelt_id_is_named(helper):
    with pytest.raises(UnknownExercise, match="Did you mean 'memory.vector_add'"):
        helper("memory.vectoradd")


def test_the_solution_is_a_diff_against_the_saved_attempt(copy, small_masters):
    edit(copy.folder / FIRST, ('todo("1 line")', "total = '<script>'"))
    shown = solution(ADD)
    changed = [line for line in repr(shown).splitlines() if line.startswith(("+", "-"))]
    assert changed == ["-    total = '<script>'", "+    total = blocks + threads"]
    assert "sums commute" in shown.html
    assert "<script>" not in shown.html and "<code>&lt;b&gt;</code>" in shown.html


def test_a_handout_offers_hints_but_no_solution(copy, monkeypatch):
    monkeypatch.setattr(reveal, "masters_folder", lambda: None)
    assert list(HelpBar(ADD, passed=False).buttons()) == ["Open hint 1 of 3", "Start again…"]
    assert repr(solution(ADD)) == "This install of the course has no solutions."
    assert repr(review("memory.first")) == "This install of the course has no model answers."


def test_a_request_for_a_hint_that_arrives_twice_opens_one(copy):
    bar = HelpBar(ADD, passed=False)
    request = bar.buttons()["Open hint 1 of 3"]
    assert bar.answer(request) == bar.answer(request)
    assert list(HelpBar(ADD, passed=True).buttons())[0] == "Read the hint again"


def test_the_model_answer_opens_only_after_the_students_own(copy, small_masters):
    assert "Write your own answer first" in repr(review("memory.first"))
    edit(copy.folder / FIRST, ("YOUR ANSWER HERE", "YOUR ANSWER HERE\n\nPadding."))
    assert "Banks." in repr(review("memory.first"))


def test_a_class_notebook_has_no_review_cell(copy, small_masters):
    (lesson,) = masters.lessons()
    assert "review(" in (copy.folder / FIRST).read_text()
    assert "review(" not in str(student_notebook(source_notebook(lesson)))


def test_marks_for_a_question_show_on_the_start_page_outside_the_score(copy):
    with standing() as current:
        current.questions["memory.first"] = Marked(1.5, [0])
    shown = progress()
    assert "<td>Written question</td><td>1.5 / 2</td>" in shown.html and "0 of 15" in repr(shown)


@pytest.mark.slow
def test_every_rubric_can_give_its_full_marks():
    cells = [cell for lesson in masters.lessons() for cell in lesson.cells]
    for question in (question_of(cell.subject) for cell in cells if cell.role == "question"):
        assert question.mark(range(len(question.parts))) == question.points, question.id
        assert question.mark([]) == 0
