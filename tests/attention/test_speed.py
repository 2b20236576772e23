"""The references' spills, their distance from the library's FA4, and what each idea gains."""

from functools import cache

import pytest

from autograder.compiler.assembly import can_assemble
from autograder.exercises.attention.kernels import EXERCISES
from tools.bench.attention import WITHOUT, course_kernel, side_by_side

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not can_assemble(), reason="needs NVRTC")]
solution = cache(course_kernel)


@pytest.mark.parametrize("exercise", EXERCISES[3:], ids=lambda exercise: exercise.id)
def test_reference_spills_little(exercise):
    assert solution(exercise.id)["spill_bytes"] <= 128


def test_roles_and_ping_pong_each_beat_the_step_before():
    loop, roles, ping_pong = (
        solution(f"attention.{step}")["microseconds"] for step in ("key_loop", "roles", "ping_pong")
    )
    assert loop > 1.3 * roles > 1.3 * 1.3 * ping_pong


def test_the_cubic_gains():
    exercise_id, *edits = WITHOUT["mixed exp2 (no cubics)"]
    without = course_kernel(exercise_id, edits)["microseconds"]
    assert without > solution(exercise_id)["microseconds"]


def test_finished_kernel_keeps_up_with_the_library():
    pytest.importorskip("tirx_kernels")
    times = side_by_side(4096, causal=True)
    assert times["ours"]["microseconds"] <= 1.1 * times["library"]["microseconds"]
