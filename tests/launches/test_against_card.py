"""The simulator against what an H100 gave."""

import numpy as np
import pytest

from autograder import simulate
from autograder.compiler.lowering import lower
from autograder.gpu.jobs import Job
from tests.evidence import RECORDED
from tests.launches.on_card import RESULTS


@pytest.mark.slow
@pytest.mark.parametrize("name", RESULTS)
def test_outputs_equal_the_card_s(name):
    kernel, arguments = RESULTS[name]()
    values, program = Job(None, arguments).values(), lower(kernel, "sm_90a")
    assert not simulate(program, *values).findings
    with np.load(RECORDED / "launches.npz") as recorded:
        expected = recorded[f"{name}/{program.params[-1].name}"]
    assert not np.isnan(expected).any()
    assert np.array_equal(values[-1].ravel(), expected)
