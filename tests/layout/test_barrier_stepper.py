"""The story that the stepper tells of a run."""

import pytest
import torch

from autograder import simulate
from autograder.exercises import find
from autograder.grading import check
from autograder.lessons import lesson_of, load_answers
from autograder.simulator.results import Run
from autograder.views.barrier_stepper import MOST_EVENTS, barrier_stepper


def run_of(exercise_id, **shape):
    build = load_answers(lesson_of(exercise_id).path)[exercise_id]
    return simulate(build(**shape), *find(exercise_id).arguments(shape, torch.Generator()).values())


def test_bytes_are_announced_and_land_before_the_wait_passes():
    events = barrier_stepper(run_of("engines.tma_load", m=8, n=64, height=8)).events
    states = [event for event in events if event["state"]][:4]
    assert [(e["who"], e["state"]["phase"], e["state"]["bytes_pending"]) for e in states] == [
        ("warp 0", 0, 0),
        ("warp 0", 0, 8 * 64 * 6),
        ("the copy engine", 1, 0),
        ("warp 0", 1, 0),
    ]
    assert states[-1]["action"] == "passes loaded[0], parity 0"


def test_each_cta_of_a_cluster_has_its_own_barrier():
    stepper = barrier_stepper(run_of("engines.multicast", count=2, size=2))
    assert stepper.heading.startswith("CTAs 0-1 of a grid of ")
    events = stepper.events
    landed = {event["barrier"] for event in events if event["who"] == "the copy engine"}
    assert landed == {"loaded[0] of CTA 0", "loaded[0] of CTA 1"}


@pytest.mark.slow
def test_a_run_with_wrong_results_ends_with_the_verdict_and_names_its_case():
    lesson = lesson_of("clinic.rotation").path
    check("clinic.rotation", load_answers(lesson, starter=True)["clinic.rotation"])
    stepper = barrier_stepper("clinic.rotation")
    assert stepper.heading == (
        "clinic.rotation, for M=128, N=64, K=448. CTA 0 of a grid of 1. Not passed."
    )
    assert stepper.ending == "The check's verdict: not passed."
    assert "Wrong result" in stepper.findings


def test_a_long_run_is_cut_and_says_so():
    stepper = barrier_stepper(run_of("engines.ring", items=200, stages=2))
    assert len(stepper.events) == MOST_EVENTS
    assert stepper.ending.startswith("Only the first")


def test_without_a_run_that_has_barriers_it_explains():
    assert "no mbarrier" in repr(barrier_stepper(Run()))
    with pytest.raises(TypeError, match="result of `simulate`"):
        barrier_stepper(run_of)
