"""What holds between the rungs, and between the clinic's faults and their findings."""

import inspect
from functools import cache

import pytest

from autograder.compiler.assembly import assemble, can_assemble
from autograder.exercises import in_topic
from autograder.grading import judge, produce
from autograder.lessons import lesson_of, load_answers
from autograder.timing import estimate
from tests.answers.trials import STARTER, trial
from tools.bench.ladder import library_row

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not can_assemble(), reason="needs NVRTC")]
RUNGS = dict(enumerate(in_topic("gemm"), 1))


def answer(rung):
    return load_answers(lesson_of(RUNGS[rung].id).path)[RUNGS[rung].id]


@cache
def assembled(rung):
    build = answer(rung)
    machine = {"sms": 148} if "sms" in inspect.signature(build).parameters else {}
    kernel = build(**RUNGS[rung].timed, **machine)
    return kernel, assemble(kernel, "sm_100a")


@cache
def modelled(rung):
    kernel, assembly = assembled(rung)
    return estimate(kernel, resources=assembly)


@pytest.mark.parametrize(
    ("rung", "says"),
    [(2, "A loop over K is missing"), (3, "Only the first tile was written"), (5, "take turns")],
)
def test_the_report_on_the_rung_below_says_what_is_missing(rung, says):
    exercise, below = RUNGS[rung], answer(rung - 1)
    report = judge(exercise, lambda case: produce(exercise, below, case.shape, case.seed))
    techniques = {technique.name for technique in exercise.techniques}
    assert {part.score for part in report.parts if part.name in techniques} == {0}
    assert says in str(report)


@pytest.mark.parametrize(
    ("rung", "says"),
    [
        (4, "have TMA"),
        (5, "take turns"),
        (6, "not persistent"),
        (7, "give each role warps of its own"),
        (8, "a deeper ring fits"),
        (9, "cta_group=2"),
        (10, "two consumers that share"),
        (11, "alternate between two accumulators"),
        (12, "cluster launch control"),
    ],
)
def test_the_rung_below_lacks_every_technique(rung, says):
    exercise = RUNGS[rung]
    assert exercise.techniques and exercise.timed == RUNGS[rung - 1].timed
    for technique in exercise.techniques:
        assert says.lower() in str(technique.missing(modelled(rung - 1), exercise.timed)).lower()


@pytest.mark.parametrize("rung", RUNGS)
def test_reference_spills_little(rung):
    assert assembled(rung)[1].spill_bytes <= 128


def test_best_reference_is_within_five_percent_of_the_library():
    pytest.importorskip("tirx_kernels")
    best = min(modelled(rung).seconds for rung in (10, 11))
    assert best * 1e6 <= 1.05 * library_row()["microseconds"]


@pytest.mark.parametrize(
    ("case", "kind"),
    [
        ("ring", "deadlock"),
        ("narrow", "barrier-bytes"),
        ("relu", "barrier-count"),
        ("writer", "divergent-collective"),
        ("threads", "missing-fence"),
        ("wide", "race"),
        ("by_hand", "wrong-result"),
        ("counted", "race"),
    ],
)
def test_each_patient_shows_its_own_fault(case, kind):
    report, _ = trial(f"clinic.{case}", STARTER)
    assert report.findings[0].kind == kind, str(report)
