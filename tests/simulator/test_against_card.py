"""The simulator against what Hopper cards gave. docs/simulator.md says how that was recorded."""

import json

import numpy as np
import pytest

from autograder import simulate
from autograder.compiler.lowering import lower
from autograder.gpu.jobs import Job
from autograder.isa.types import FORMATS
from tests.evidence import RECORDED, expressions
from tests.evidence.access_patterns import PATTERNS
from tests.evidence.hopper_forms import FORMS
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


QUICK_FORMS = (
    "wgmma_f32_e4m3_e4m3_0",
    "box_add_f32",
    "rows_of_48_swizzle_2",
    "mma_32_s32_s8_u8_s32",
)
# ptxas fuses a half-precision product that has another use, and a float32 one it does not.
FUSED_OTHERWISE = {"a * b - a * b * c (f16 f16 f16 f16 f16)"}


def slow_but(names, quick):
    return [pytest.param(name, marks=[] if name in quick else pytest.mark.slow) for name in names]


@pytest.mark.parametrize("name", slow_but(FORMS, QUICK_FORMS))
def test_a_narrow_mma_or_a_reducing_copy_gives_what_the_card_gave(name):
    token, error = FORMS[name][2:]
    scalar = FORMATS[token].scalar if token in FORMATS else np.uint32
    with np.load(RECORDED / "forms.npz") as recorded:
        expected = recorded[f"{name}/Out"].view(scalar)
    ours = simulated("forms", name)[1].view(scalar)
    if error:
        np.testing.assert_allclose(ours, expected, rtol=0, atol=error * abs(expected).max())
    else:
        assert ((ours == expected) | (ours != ours) & (expected != expected)).all()


@pytest.mark.parametrize("name", slow_but(expressions.BATCHES, ["expressions_0"]))
def test_expressions_over_edge_values_give_what_the_card_gave(name):
    batch = expressions.BATCHES[name]
    with np.load(RECORDED / "expressions.npz") as recorded:
        theirs = recorded[f"{name}/Out"].reshape(len(batch), -1)
    rows = zip(batch, simulated("expressions", name)[1].reshape(theirs.shape), theirs, strict=True)
    differing = {row[0].name for row in rows if expressions.disagreements(*row).size}
    assert differing == FUSED_OTHERWISE & {expression.name for expression in batch}


@pytest.mark.parametrize("name", PATTERNS)
def test_counters_agree_with_nsight_compute(name):
    counters = simulated("counters", name)[0].counters
    for counter, reading in json.loads((RECORDED / "counters.json").read_bytes())[name].items():
        slack = 0.05 if counter.endswith("wavefronts") else 0
        assert counters[counter] == pytest.approx(reading, rel=slack, abs=0), counter
