"""The tolerances, and the diagnosis of wrong products."""

import pytest
import torch
from torch.nn.functional import silu

from autograder.exercises import find, in_topic
from autograder.exercises.gemm.product import shape


def drawn(exercise, shape):
    return dict(exercise.arguments(shape, torch.Generator().manual_seed(0)))


def share_accepted(exercise, shape, tensors, got):
    expected = exercise.oracle(tensors, shape, slice(None))["D"]
    allowed = exercise.tolerance(shape)
    rounded = got.to(tensors["D"].dtype).float()
    return rounded.isclose(expected, allowed.relative, allowed.absolute).float().mean()


def terms(tensors, width):
    pairs = zip(*(tensors[name].float().split(width, dim=1) for name in "AB"), strict=True)
    return [a @ b.T for a, b in pairs]


@pytest.mark.parametrize("K", [64, 448, 4096])
def test_tolerance_takes_fp32_sums_and_rejects_a_dropped_block(K):
    exercise, size = find("gemm.tma"), shape(128, 256, K)
    tensors = drawn(exercise, size)
    steps = terms(tensors, 16)
    assert share_accepted(exercise, size, tensors, sum(reversed(steps))) == 1
    assert share_accepted(exercise, size, tensors, sum(steps) - sum(steps[-4:])) < 0.02


def test_tolerance_rejects_sums_kept_in_fp16():
    exercise, size = find("gemm.tma"), shape(128, 128, 448)
    tensors = drawn(exercise, size)
    total = sum(term.half() for term in terms(tensors, 64))
    assert share_accepted(exercise, size, tensors, total) < 0.9


def test_capstone_tolerance_rejects_the_last_eight_of_k():
    exercise, size = find("gemm.capstone"), shape(100, 104, 2056)
    tensors = drawn(exercise, size)
    *whole, rest = terms(tensors, 64)
    assert share_accepted(exercise, size, tensors, silu(sum(whole) + rest + tensors["bias"])) == 1
    assert share_accepted(exercise, size, tensors, silu(sum(whole) + tensors["bias"])) < 0.5


@pytest.mark.parametrize(
    ("counts", "says"),
    [
        ((0, 0, 0, 1), "only the last K block of 4 was summed"),
        ((1, 0, 0, 0), "only the first K block of 4 was summed"),
        ((4, 0, 0, 0), "the first K block was summed 4 times"),
        ((1, 1, 0, 1), "K block 2 was dropped"),
        ((2, 2, 0, 0), "K blocks 2, 3 were dropped and K blocks 0, 1 were summed more than once"),
    ],
)
def test_diagnosis_names_the_blocks(counts, says):
    exercise, size = find("gemm.grid"), shape(256, 128, 256)
    tensors = drawn(exercise, size)
    tensors["D"] = sum(n * term for n, term in zip(counts, terms(tensors, 64), strict=True)).half()
    assert says in exercise.diagnose(tensors, size)


def test_diagnosis_names_a_misplaced_tile_and_guesses_nothing_of_noise():
    exercise, size = find("gemm.grid"), shape(256, 384, 128)
    tensors = drawn(exercise, size)
    right = sum(terms(tensors, 64))
    assert "belong in tile (0, 2)" in exercise.diagnose(tensors | {"D": right.roll(128, 1)}, size)
    assert exercise.diagnose(tensors | {"D": right.flip(0)}, size) is None
    assert exercise.diagnose(tensors | {"D": right * torch.nan}, size) is None


def test_capstone_diagnosis_names_the_order_of_the_epilogue():
    exercise, size = find("gemm.capstone"), shape(30, 40, 72)
    tensors = drawn(exercise, size)
    tensors["D"] = (silu(sum(terms(tensors, 64))) + tensors["bias"]).bfloat16()
    assert "after SiLU" in exercise.diagnose(tensors, size)


def test_the_ladder_has_thirteen_rungs_and_the_clinic_eleven_cases():
    assert (len(in_topic("gemm")), len(in_topic("clinic"))) == (13, 11)
