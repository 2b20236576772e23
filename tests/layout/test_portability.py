"""The kernels of modules 2 and 3 assemble for the older cards that the lessons name."""

import pytest

from autograder.compiler.assembly import assemble, can_assemble
from autograder.exercises import find
from autograder.lessons import lesson_of, load_answers

ORDINARY_CARDS = ("sm_80", "sm_89", "sm_120a")
ON_HOPPER = ("handoff", "ring", "tma_load", "tma_store", "tma_box", "dsmem", "multicast")
TARGETS = {
    "layout.transpose": ORDINARY_CARDS,
    "layout.ldmatrix": ORDINARY_CARDS,
    **{f"engines.{name}": ("sm_90a",) for name in ON_HOPPER},
}


@pytest.mark.slow
@pytest.mark.skipif(not can_assemble(), reason="NVRTC is not installed")
@pytest.mark.parametrize("exercise_id", TARGETS)
def test_the_solution_assembles_and_stays_in_registers(exercise_id):
    build = load_answers(lesson_of(exercise_id).path)[exercise_id]
    kernel = build(**find(exercise_id).timed)
    for arch in TARGETS[exercise_id]:
        assembly = assemble(kernel, arch)
        assert f".target {arch}" in assembly.ptx
        assert assembly.stack_bytes == 0
