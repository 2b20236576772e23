"""The story that the stepper tells of a run."""

import pytest
import torch

from autograder import simulate
from autograder.exercises import find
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
    events = barrier_stepper(run_of("engines.multicast", count=2, size=2)).events
    landed = {event["barrier"] for event in events if event["who"] == "the copy engine"}
    assert landed == {"loaded[0] of CTA 0", "loaded[0] of CTA 1"}


def test_a_long_run_is_cut_and_says_so():
    stepper = barrier_stepper(run_of("engines.ring", items=200, stages=2))
    assert len(stepper.events) == MOST_EVENTS
    assert stepper.ending.startswith("Only the first")


def test_without_a_run_that_has_barriers_it_explains():
    assert "no mbarrier" in repr(barrier_stepper(Run()))
    with pytest.raises(TypeError, match="result of `simulate`"):
        barrier_stepper(run_of)
