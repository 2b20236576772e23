from dataclasses import replace

import numpy as np
import pytest

from autograder import measure
from autograder.compiler.assembly import assemble, can_assemble
from autograder.core.launch_plan import Operand, Parameter
from autograder.gpu import Bundle
from tests.gpu.bundles import fake_bundle
from tests.launches import kernels


def test_launches_run_in_order_over_a_cleared_workspace(fake_card):
    single = fake_bundle("accumulate")
    x, y, scale = single.plan.operands
    middle = Operand(parameter=3)
    plan = replace(
        single.plan, workspace=[Parameter("middle", "buffer", "float32", ["n"])], zeroed=["middle"]
    )
    first, second, never = (
        replace(plan, operands=operands, condition=["LT", least, "n"])
        for operands, least in (
            ([x, middle, scale], 0),
            ([middle, y, scale], 0),
            ([x, y, scale], 8),
        )
    )
    bundle = Bundle.from_bytes(replace(single, plan=first, later=(second, never)).to_bytes())
    given, result = np.arange(8, dtype="float32"), np.ones(8, "float32")
    assert measure(bundle, given, result, 3.0).seconds == pytest.approx(4e-6)
    assert np.array_equal(result, 1 + 9 * given)


def test_a_strided_view_comes_back_without_its_gaps(fake_card):
    bundle = fake_bundle("accumulate")
    parameters = [replace(p, strides=["step"] * len(p.shape)) for p in bundle.plan.parameters]
    x, y = np.ones(8, "float32"), np.zeros(8, "float32")
    measure(replace(bundle, plan=replace(bundle.plan, parameters=parameters)), x[::2], y[::2], 1.0)
    assert y.tolist() == [1, 0] * 4


@pytest.mark.skipif(not can_assemble(), reason="NVRTC is not installed")
def test_a_chain_is_one_cubin_with_a_plan_for_each_launch():
    made = assemble(kernels.two_step_sum(40, dependent=True), "sm_90a")
    plans = Bundle.from_bytes(Bundle.of(made).to_bytes()).plans
    assert [(plan.grid[0], plan.dependent) for plan in plans] == [(40, False), (1, True)]
    assert all(f".entry {plan.symbol}(" in made.ptx for plan in plans)
    assert len(made.by_symbol) == 2
