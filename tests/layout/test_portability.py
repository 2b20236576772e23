"""The kernels of modules 2 and 3 assemble for the older cards that the lessons name."""

import json

import numpy as np
import pytest
from tvm.script import tirx as T

from autograder import simulate
from autograder.compiler.assembly import assemble, can_assemble
from autograder.exercises import find
from autograder.lessons import lesson_of, load_answers
from tools.bench import DOCS
from tools.bench.portability import by_module

ORDINARY_CARDS = ("sm_80", "sm_89", "sm_120a")
ON_HOPPER = ("handoff", "ring", "tma_load", "tma_store", "tma_box", "dsmem", "multicast")
TARGETS = {
    "layout.transpose": ORDINARY_CARDS,
    "layout.ldmatrix": ORDINARY_CARDS,
    **{f"engines.{name}": ("sm_90a", "sm_120a") for name in ON_HOPPER},
    "engines.tma_load": ("sm_90a", "sm_120a", "sm_121a"),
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
        assert assembly.spill_bytes == 0
        # For the consumer cards, ptxas gives a kernel that loads by TMA 8 bytes of stack.
        assert assembly.stack_bytes <= (8 if arch.startswith("sm_12") else 0)


def test_the_readme_s_table_of_cards_is_that_of_the_last_sweep():
    result = json.loads((DOCS / "results" / "portability.json").read_bytes())
    assert by_module(result) in (DOCS.parent / "README.md").read_text(encoding="utf-8")


def test_a_small_card_refuses_more_shared_memory_than_it_has():
    @T.prim_func
    def kernel(Y: T.Buffer((32,), "float32")):
        T.device_entry()
        t = T.thread_id([32])
        pool = T.SMEMPool()
        tile = pool.alloc((100 * 256,), "float32")
        pool.commit()
        tile[t] = 1.0
        Y[t] = tile[t]

    y = np.zeros(32, np.float32)
    assert not simulate(kernel, y, arch="sm_90a").findings
    assert "allows 101,376" in simulate(kernel, y, arch="sm_121a").findings[0].message
