"""What faults, hazards and notes cost."""

import json
from dataclasses import replace

import pytest

from autograder.core.files import PACKAGE
from autograder.core.findings import Finding, Location
from autograder.exercises import all_exercises, find
from autograder.grading import Report
from autograder.grading.severity import each_cause_once, weighed
from autograder.lessons import lesson_of, load_answers
from autograder.views.report import render
from tests.grading.toys import DOUBLE, judged

UNFENCED = ('    T.ptx["fence.proxy.async.shared::cta"]()\n    cta.sync()\n', "    cta.sync()\n")
WRONG_BLOCK = ("B[span(n, 128), span(k, 64)])", "A[span(n, 128), span(k, 64)])")
NO_TCGEN05_FENCE = ("0, 0)\n        fence_after_sync()\n        Tx.wg", "0, 0)\n        Tx.wg")


def edited(exercise_id, *edits, changes=(), **options):
    answer = load_answers(lesson_of(exercise_id).path, edits=edits)[exercise_id]
    return judged(find(exercise_id), answer, changes, **options)


@pytest.mark.parametrize(
    ("severity", "taught", "strict", "weight"),
    [
        ("hazard", False, False, "hazard"),
        ("hazard", True, False, "fault"),
        ("hazard", False, True, "fault"),
        ("note", False, True, "note"),
        ("note", True, False, "hazard"),
    ],
)
def test_a_rule_weighs_more_where_it_is_taught(severity, taught, strict, weight):
    exercise = replace(DOUBLE, teaches=("rule",) * taught)
    found = Finding("race", "", severity=severity, rule="rule")
    assert [f.severity for f in weighed([found], exercise, strict)] == [weight]


def test_a_cause_that_several_cases_show_is_listed_once():
    found = [Finding("race", f"warp {n}", (Location("cell", n // 2),)) for n in range(4)]
    assert each_cause_once(found) == found[::2]


def test_every_taught_rule_is_one_that_the_simulator_names():
    code = "".join(path.read_text("utf-8") for path in (PACKAGE / "simulator").rglob("*.py"))
    taught = {rule for exercise in all_exercises() for rule in exercise.teaches}
    assert {rule for rule in taught if f'"{rule}"' not in code} == set()


@pytest.mark.slow
def test_right_numbers_with_a_hazard_earn_half_of_each_part():
    report = edited("gemm.k_loop", UNFENCED, changes={"timed": {"M": 128, "N": 128, "K": 256}})
    assert [(part.score, part.points) for part in report.parts] == [(2, 4), (1, 2)]
    assert report.correct and not report.passed and report.estimate
    assert [(f.severity, f.rule) for f in report.findings] == [("hazard", "proxy-fence")]
    assert "not safe on a card" in render(report)
    assert str(Report.from_json(json.loads(json.dumps(report.to_json())))) == str(report)


@pytest.mark.slow
def test_a_hazard_earns_nothing_under_the_strict_rule_or_where_it_is_the_subject():
    assert edited("gemm.tile", UNFENCED, strict=True).score == 0
    assert edited("gemm.tile", UNFENCED, changes={"teaches": ("proxy-fence",)}).score == 0


@pytest.mark.slow
def test_wrong_numbers_are_told_beside_a_hazard():
    report = edited("gemm.tile", UNFENCED, WRONG_BLOCK)
    assert report.score == 0 and report.tiles
    assert [finding.kind for finding in report.findings] == ["wrong-result", "missing-fence"]


@pytest.mark.slow
def test_a_note_costs_points_only_in_its_lesson():
    assert edited("engines.mma", NO_TCGEN05_FENCE).score == 5
    elsewhere = edited("engines.mma", NO_TCGEN05_FENCE, changes={"teaches": ()}, strict=True)
    assert elsewhere.passed and [note.rule for note in elsewhere.rule_notes] == ["tcgen05-fence"]
    assert "tcgen05 fences" in str(elsewhere) and "tcgen05 fences" in render(elsewhere)
