"""The simulator against what an H200 gave. docs/simulator.md says how that was recorded."""

import json

import numpy as np
import pytest

from autograder import simulate
from autograder.compiler.lowering import lower
from autograder.gpu.jobs import Job
from tests.evidence import RECORDED
from tests.evidence.access_patterns import PATTERNS
from tests.evidence.instruction_kernels import CASES
from tools.record.jobs import ARCH, PARTS


def simulated(part, name):
    kernel, arguments = PARTS[part][name]()
    values = Job(None, arguments).values()
    run = simulate(lower(kernel, ARCH), *values)
    assert not run.findings, run
    return run, values[-1].reshape(-1)


@pytest.mark.parametrize("name", CASES)
def test_outputs_equal_the_card_s(name):
    with np.load(RECORDED / "instructions.npz") as recorded:
        expected = recorded[f"{name}/Out"]
    np.testing.assert_allclose(simulated("instructions", name)[1], expected, rtol=CASES[name][2])


@pytest.mark.parametrize("name", PATTERNS)
def test_counters_agree_with_nsight_compute(name):
    counters = simulated("counters", name)[0].counters
    for counter, reading in json.loads((RECORDED / "counters.json").read_bytes())[name].items():
        slack = 0.05 if counter.endswith("wavefronts") else 0
        assert counters[counter] == pytest.approx(reading, rel=slack, abs=0), counter
