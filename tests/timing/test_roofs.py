"""The compute roof is that of the formats that a kernel multiplies."""

import pytest

from autograder.commands.confirming import Trial
from autograder.compiler.lowering import lower
from autograder.exercises import find
from autograder.grading.cases import Case
from autograder.grading.tensors import Arguments
from autograder.timing.card import load_card
from autograder.timing.results import Estimate
from autograder.timing.sequence import _in_turn, model_kernel


@pytest.mark.slow
@pytest.mark.parametrize(
    "exercise_id, times_fp16",
    [
        ("gemm.pair", 1),
        ("precision.fp8_gemm", 2),
        ("precision.nvfp4_gemm", 4),
        ("precision.hopper", 2),
    ],
)
def test_narrower_formats_have_a_higher_roof_and_stay_under_it(exercise_id, times_fp16):
    exercise = find(exercise_id)
    card = load_card(exercise.gpu)
    program = lower(Trial("", exercise, exercise.timed).kernel(card.facts.sms), exercise.arch)
    estimate = model_kernel(program, list(Arguments(exercise, Case(exercise.timed, 0))), card, None)
    fp16 = card.facts.sms * card.figures.tensor_rate * card.figures.tensor_clock
    assert estimate.peak_flops == pytest.approx(times_fp16 * fp16)
    assert 0.4 < estimate.flops / estimate.seconds / estimate.peak_flops < 1


def test_a_long_launch_without_mmas_does_not_set_the_roof_of_a_short_one_with_them():
    plain = Estimate("B200", 3.0, flops=10, peak_flops=10.0)
    multiplying = Estimate("B200", 2.0, flops=1000, peak_flops=1000.0)
    whole = _in_turn([plain, multiplying], load_card("B200"))
    assert whole.flops / whole.peak_flops == pytest.approx(2.0)  # a second of each at its own roof
