"""What users stored with a release opens whole."""

import csv
import json

import nbformat
import pytest
from nbgrader.api import Gradebook

from autograder.commands.cli import main
from autograder.gpu import Bundle
from autograder.gpu.jobs import Job
from autograder.grading import Report
from autograder.grading.standing import standing
from autograder.lessons import lesson_of
from autograder.lessons.personal import enclosing_copy
from autograder.views.report import render
from tools.record_release import ADD, QUESTION, TRANSPOSE


def sources(path):
    return {cell.id: cell.source for cell in nbformat.read(path, 4).cells}


def test_a_personal_copy_keeps_its_answers_and_progress_through_an_update(held):
    notebook = held / "copy" / lesson_of(ADD).notebook
    written = ("# mine", "Two wavefronts.", "2× slower")
    own = [text for text in sources(notebook).values() if text.endswith(written)]
    assert len(own) == 4
    assert main(["init", str(held / "copy")]) == 0
    assert [text for text in sources(notebook).values() if text in own] == own
    with standing(enclosing_copy(held / "copy")) as progress:
        assert (progress.of(ADD).score, progress.of(TRANSPOSE).score) == (5, 10)
        assert progress.of(TRANSPOSE).hints == 1
        assert progress.of(TRANSPOSE).seconds == pytest.approx(21.56e-6, rel=1e-3)


def assert_marks_stand(folder):
    assert main(["class", "export", str(folder)]) == 0
    with open(folder / "exports/grades.csv", encoding="utf-8") as file:
        rows = {row["student_id"]: (row["score"], row["status"]) for row in csv.DictReader(file)}
    assert rows == {"whole": ("17.0", "graded"), "half": ("5.5", "graded")}
    with Gradebook(f"sqlite:///{folder}/gradebook.db") as book:
        for student, mark in {"whole": 2, "half": 0.5}.items():
            where = QUESTION, "01_first_kernels", "week01", student
            assert book.find_grade(*where).manual_score == mark
            assert book.find_comment(*where).manual_comment == f"A comment for {student} — §2"


def test_a_class_opens_with_its_marks_and_comments(held):
    assert_marks_stand(held / "class")


@pytest.mark.slow
def test_a_class_keeps_them_through_an_upgrade_and_a_regrade(held):
    assert main(["class", "init", str(held / "class"), "--upgrade"]) == 0
    assert main(["class", "grade", str(held / "class"), "--jobs", "1"]) == 0
    assert_marks_stand(held / "class")


def test_reports_open_and_draw(held):
    added, turned, racy = map(Report.from_json, json.loads((held / "reports.json").read_bytes()))
    assert (added.score, turned.score, racy.score) == (5, 10, 0)
    assert turned.passed and turned.estimate.seconds == pytest.approx(21.56e-6, rel=1e-3)
    assert [(finding.kind, finding.lines) for finding in racy.findings] == [("race", [211, 208])]
    assert "21.6" in render(turned) and "nothing orders" in render(racy)


def test_bundles_and_jobs_open(held):
    adder = Bundle.load(held / "add.bundle")
    assert adder.arch == "sm_90a" and adder.cubin.startswith(b"\x7fELF")
    assert [parameter.name for parameter in adder.plan.parameters] == ["A", "B", "C"]
    assert (adder.plan.grid, adder.plan.block) == ([4, 1, 1], [256, 1, 1])
    operands = Bundle.load(held / "tensor_maps.bundle").plan.operands
    assert sorted(o.encoding.dtype for o in operands if o.encoding) == ["float16", "float32"]
    job = Job.load(held / "jobs/arguments.job")
    assert job.bundle == adder and [value.shape for value in job.values()] == [(1000,)] * 3
    assert Job.load(held / "jobs/exercise.job").shape == {"n": 1000}
