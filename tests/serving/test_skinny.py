"""The skinny GEMMs on both architectures, and beside their recorded times."""

import json
from dataclasses import replace
from itertools import permutations

import pytest

from autograder import estimate
from autograder.commands.confirming import Trial
from autograder.compiler.assembly import assemble, can_assemble
from autograder.compiler.lowering import lower
from autograder.exercises import find
from autograder.grading.cases import Case
from autograder.grading.running import run_program
from autograder.grading.tensors import Arguments
from tools.bench import DOCS, skinny

RECORDED = json.loads((DOCS / "results" / "skinny.json").read_bytes())
CARD = RECORDED["card"]["name"].split()[1]


@pytest.mark.parametrize(
    ("name", "case"),
    [("gemv", 0), ("split_atomics", 0), ("split_tma", 1), ("split_cluster", 0), ("stream_k", 2)],
)
def test_the_references_are_right_for_blackwell_too(name, case):
    exercise = replace(find(f"serving.{name}"), arch="sm_100a", gpu="B200")
    shape = exercise.cases[case]
    chosen = shape if name == "gemv" else {**shape, "arch": "sm_100a"}
    kernel = Trial(name, exercise, chosen).kernel(148)
    assert not run_program(exercise, Case(shape, 0), lower(kernel, "sm_100a")).findings
    if can_assemble():
        assert assemble(kernel, "sm_100a").spill_bytes == 0


def test_the_recorded_kernels_were_right_and_beat_the_library():
    assert not [name for name, job in RECORDED["jobs"].items() if "error" in job]
    assert skinny.speed_on_square_layer(RECORDED) >= 1.1


def _modelled(job):
    exercise = find(job["exercise"])
    kernel = Trial("", exercise, job["shape"]).kernel(RECORDED["card"]["sms"])
    return estimate(kernel, *Arguments(exercise, Case(job["shape"], 0)), gpu=CARD).seconds


def _clear_orders(layer):
    """Pairs of reductions, of which the card took 15% longer over the second."""
    jobs = [RECORDED["jobs"][f"serving.split_{way}-{layer}"] for way in skinny.REDUCTIONS]
    return [(a, b) for a, b in permutations(jobs, 2) if b["seconds"] >= 1.15 * a["seconds"]]


@pytest.mark.parametrize("layer", [each for each in skinny.layers(RECORDED) if _clear_orders(each)])
def test_the_model_ranks_the_reductions_as_the_card_does(layer):
    jobs = {job["exercise"]: job for pair in _clear_orders(layer) for job in pair}
    seconds = {name: _modelled(job) for name, job in jobs.items()}
    for quick, slow in _clear_orders(layer):
        assert seconds[quick["exercise"]] < seconds[slow["exercise"]]
