"""Advice on a planted synchronisation fault is about the line that was changed, or its barrier."""

import re

import numpy as np
import pytest

from autograder import simulate
from autograder.compiler.lowering import lower
from autograder.exercises import find
from autograder.grading import plan, produce
from autograder.grading.cases import machine_size
from autograder.grading.producing import unpack
from autograder.grading.running import lowered
from autograder.grading.tensors import Arguments
from autograder.lessons import lesson_of, load_answers
from tests.simulator.cases import Case
from tests.simulator.planting import plantings

# As in "should this warp wait on it?", "remove the wait" or "need not wait"
AGAINST_A_WAIT = re.compile(
    r"(should [^.]*wait[^.]*\?|(remove|drop|delete|need not)[^.]* wait)", re.I
)


def complaints(program, run, fewest):
    found, noticed = [], 0
    for planted in plantings(program):
        findings = run(planted.program).findings
        noticed += bool(findings)
        told = "\n".join(map(str, findings))
        if findings and (len(findings) > 1 or not planted.is_named_by(findings[0])):
            found.append(f"{planted.name}\n{told}")
        assert not AGAINST_A_WAIT.search(told), told
    assert noticed >= fewest
    return "\n\n".join(found)


@pytest.mark.parametrize(
    ("base", "fewest"),
    [
        ("threads", 1),
        ("hopper", 6),
        ("cluster", 10),
        pytest.param("blackwell", 20, marks=pytest.mark.slow),
    ],
)
def test_advice_in_the_simulators_own_kernels(base, fewest):
    kernel, arch, arguments, _ = Case(base, "as it is", {}).load()

    def run(program):
        return simulate(program, *map(np.copy, arguments))

    assert not (found := complaints(lower(kernel, arch), run, fewest)), found


@pytest.mark.slow
@pytest.mark.parametrize(
    "exercise_id", ["engines.ring", "gemm.tma", "gemm.specialise", "gemm.pair"]
)
def test_advice_in_the_references(exercise_id):
    exercise = find(exercise_id)
    answer, case = load_answers(lesson_of(exercise_id).path)[exercise_id], plan(exercise)[1]
    payload = unpack(produce(exercise, answer, case.shape, case.seed)).payload

    def run(program):
        sms = machine_size(exercise, case.shape)
        return simulate(program, *Arguments(exercise, case), sms=sms)

    assert not (found := complaints(lowered(payload, exercise.arch), run, 10)), found


def test_a_deadlock_starts_from_its_root_and_says_where_its_cursor_starts():
    cursor = {
        "for k in range(BLOCKS):\n                consumed.wait(k % 2, (k // 2 + 1) % 2)": (
            "parity: T.int32 = 0\n            for k in T.serial(BLOCKS, unroll=False):\n"
            "                consumed.wait(k % 2, parity)\n                parity = parity ^ k % 2"
        )
    }
    kernel, arch, arguments, _ = Case("blackwell", "a cursor", cursor).load()
    (finding,) = simulate(lower(kernel, arch), *arguments).findings
    wait, start = finding.locations[:2]
    assert (wait.text, start.text) == ("consumed.wait(k % 2, parity)", "parity: T.int32 = 0")
    assert "awaits parity 0, and the barrier stays in phase 0" in finding.message
    assert f"its cursor starts in, on line {start.line}" in finding.message
