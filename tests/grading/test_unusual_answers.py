"""Right answers pass, however they are named, wrapped or returned."""

from collections import namedtuple
from dataclasses import make_dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cache, partial

import numpy as np
import pytest
import torch

from autograder.exercises import find
from autograder.exercises.spec import ValueExercise
from autograder.grading import plan
from autograder.grading.producing import produce_here, unpack
from autograder.grading.running import examine_value
from autograder.lessons import lesson_of, load_answers
from tests.grading.toys import DOUBLE, RIGHT, builder, cell, judged, run_cell

TAKEN = [
    "new",
    "this",
    "int",
    "half",
    "max",
    "threadIdx",
    "NULL",
    "uint64_t",
    "__syncthreads",
    "größe",
    "v_new",
]
CONTAINERS = {
    "list": list,
    "array": np.array,
    "float32": lambda parts: np.array(parts, "float32"),
    "tensor": torch.tensor,
    "0-d arrays": lambda parts: [np.array(part) for part in parts],
    "generator": iter,
    "dict": lambda parts: dict(enumerate(parts)),
    "named": lambda parts: namedtuple("Result", list("abc"[: len(parts)]))(*parts),
    "dataclass": lambda parts: make_dataclass("Result", "abc"[: len(parts)])(*parts),
    "fractions": lambda parts: [Fraction(part) for part in parts],
    "decimals": lambda parts: [Decimal(part) for part in parts],
}


@cache
def solution(exercise_id):
    return load_answers(lesson_of(exercise_id).path)[exercise_id]


def faults(exercise_id, answer):
    exercise = find(exercise_id)
    assert isinstance(exercise, ValueExercise)
    for case in plan(exercise):
        product = unpack(produce_here(exercise, answer, case.shape, case.seed))
        yield from filter(None, [product.finding])
        yield from examine_value(exercise, case, product.payload).findings


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("exercise_id", ["memory.roofline", "memory.occupancy", "engines.phases"])
def test_numbers_count_in_any_container(exercise_id, container):
    def answer(*args, error=0, **kwargs):
        parts = np.ravel(solution(exercise_id)(*args, **kwargs)) + error
        return CONTAINERS[container](parts.tolist())

    assert list(faults(exercise_id, answer)) == []
    assert list(faults(exercise_id, partial(answer, error=1)))


@pytest.mark.parametrize(
    "convert",
    [np.float32, torch.tensor, lambda part: torch.tensor(part).float(), np.ndarray.tolist],
)
@pytest.mark.parametrize("exercise_id", ["attention.online_softmax", "attention.lazy_rescale"])
def test_arrays_count_in_any_library_and_in_single_precision(exercise_id, convert):
    def answer(*args):
        return [convert(np.asarray(part)) for part in solution(exercise_id)(*args)]

    assert list(faults(exercise_id, answer)) == []


@pytest.mark.slow
def test_names_that_cuda_keeps_for_itself():
    steps = [f"{name} = {before} + 0.0" for before, name in zip(["A[i]", *TAKEN], TAKEN)]  # noqa: B905
    text = cell("\n".join([*steps, f"T.cuda.cta_sync()\nB[i] = 2 * {TAKEN[-1]}"]))
    text = text.replace("A:", "float:").replace("A[", "float[").replace("kernel", "größer")
    report = judged(DOUBLE, run_cell(text, {"__name__": "cell"})["build"])
    assert report.passed, report


@pytest.mark.slow
@pytest.mark.parametrize(
    "wrapped",
    [
        lambda build: cache(build),
        lambda build: partial(lambda spare, **shape: build(**shape), 0),
        lambda build: type("Builder", (), {"__call__": lambda self, n: build(n)})(),
    ],
)
def test_any_callable_is_a_builder(wrapped):
    assert judged(DOUBLE, wrapped(builder(RIGHT)), eager=True).passed


@pytest.mark.slow
@pytest.mark.parametrize(
    "body",
    [
        f"if i >= n:\n    return 0\n{RIGHT}",
        "B[i] = 0.0\nfor j in range(2):\n    B[i] += A[i]",
        "if thread < 43:\n    if thread < 42:\n        for j in T.vectorized(3):\n"
        "            B[cta * 128 + thread * 3 + j] = 2 * A[cta * 128 + thread * 3 + j]\n"
        f"if thread >= 126:\n    {RIGHT}",
    ],
    ids=["leaves early", "sums in the output", "vectors of three"],
)
def test_unusual_kernels(body):
    report = judged(DOUBLE, builder(body))
    assert report.passed, report
