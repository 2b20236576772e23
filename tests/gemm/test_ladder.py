"""What holds between the rungs, and between the clinic's faults and their findings."""

from functools import cache

import pytest

from autograder.bench import ladder
from autograder.compiler.assembly import can_assemble
from autograder.exercises import in_topic
from autograder.grading import judge, produce
from autograder.lessons import lesson_of, load_answers
from tests.answers.trials import STARTER, trial

pytestmark = pytest.mark.slow
needs_nvrtc = pytest.mark.skipif(not can_assemble(), reason="needs NVRTC")
RUNGS = in_topic("gemm")
reference_row = cache(ladder.reference_row)


@pytest.mark.parametrize(
    ("rung", "says"),
    [
        (2, "A loop over K is missing"),
        (3, "Only the first tile was written"),
        (4, "Have TMA load"),
        (5, "take turns"),
        (6, "not persistent"),
        (7, "Give each role warps of its own"),
        (8, "A deeper ring fits"),
        (9, "cta_group=2"),
        (10, "two consumers that share"),
        (11, "Alternate between two accumulators"),
        (12, "cluster launch control"),
    ],
)
def test_the_rung_below_loses_the_technique_points(rung, says):
    below, exercise = RUNGS[rung - 2 : rung]
    answer = load_answers(lesson_of(below.id).path)[below.id]
    report = judge(exercise, lambda case: produce(exercise, answer, case.shape, case.seed))
    techniques = {technique.name for technique in exercise.techniques}
    assert {part.score for part in report.parts if part.name in techniques} == {0}
    assert any(says in finding.message for finding in report.findings), str(report)
    assert report.correct == (rung > 3)


@needs_nvrtc
@pytest.mark.parametrize("exercise_id", [rung.id for rung in RUNGS])
def test_reference_spills_little(exercise_id):
    assert reference_row(exercise_id)["spill_bytes"] <= 128


@needs_nvrtc
def test_best_reference_is_within_five_percent_of_the_library():
    pytest.importorskip("tirx_kernels")
    best = min(reference_row(rung.id)["microseconds"] for rung in RUNGS[9:12])
    assert best <= 1.05 * ladder.library_row()["microseconds"]


@pytest.mark.parametrize(
    ("case", "kind"),
    [
        ("ring", "deadlock"),
        ("narrow", "barrier-bytes"),
        ("relu", "barrier-count"),
        ("writer", "deadlock"),
        ("threads", "missing-fence"),
        ("wide", "race"),
        ("by_hand", "wrong-result"),
        ("counted", "race"),
    ],
)
def test_each_patient_shows_its_own_fault(case, kind):
    report, _ = trial(f"clinic.{case}", STARTER)
    assert report.findings[0].kind == kind, str(report)
