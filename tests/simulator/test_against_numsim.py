from functools import cache

import numpy as np
import pytest

from autograder import simulate
from autograder.compiler.lowering import lower
from tests.evidence import RECORDED, blackwell_moves, expressions, tensor_core_forms
from tests.evidence.blackwell_moves import BY_THE_ISA
from tests.evidence.tensor_memory_forms import FORMS, arguments


@pytest.mark.parametrize("name", FORMS)
def test_a_tensor_memory_form_gives_what_numsim_gave(name):
    x, y = arguments(name)
    assert simulate(FORMS[name](), x, y).findings == []
    assert (y.ravel() != x).any()
    np.testing.assert_array_equal(y, np.load(RECORDED / "numsim.npz")[name].reshape(y.shape))


@cache
def tensor_core(ctas):
    return lower(tensor_core_forms.kernel_for(ctas), "sm_100a")


def both_outputs(name, kernel, arguments):
    assert simulate(kernel, *arguments).findings == []
    with np.load(RECORDED / "numsim_forms.npz") as recorded:
        return arguments[-1], recorded[name]


@pytest.mark.parametrize("name", tensor_core_forms.FORMS)
def test_a_tensor_core_form_gives_what_numsim_gave(name):
    form = tensor_core_forms.FORMS[name]
    ours, theirs = both_outputs(name, tensor_core(form.ctas), form.arguments())
    negative_zero = {"f32": 1 << 31, "f16": 1 << 15}.get(form.types[:3], 0)
    np.testing.assert_array_equal(*(np.where(x == negative_zero, 0, x) for x in (ours, theirs)))


@pytest.mark.parametrize("name", [n for n in blackwell_moves.FORMS if n not in BY_THE_ISA])
def test_a_move_gives_what_numsim_gave(name):
    kernel = lower(blackwell_moves.FORMS[name](), "sm_100a")
    np.testing.assert_array_equal(*both_outputs(name, kernel, blackwell_moves.arguments()))


@pytest.mark.parametrize("name", BY_THE_ISA)
def test_a_move_that_numsim_refuses_gives_what_the_isa_describes(name):
    x, y = blackwell_moves.arguments()
    assert simulate(blackwell_moves.FORMS[name](), x, y).findings == []
    np.testing.assert_array_equal(y, BY_THE_ISA[name](x))


def test_blackwell_s_conversions_give_what_numsim_gave():
    batch = expressions.BLACKWELL_ONLY
    kernel = lower(expressions.kernel_of(batch), "sm_100a")
    rows = zip(
        batch, *both_outputs("expressions", kernel, expressions.arguments_of(batch)), strict=True
    )
    assert [row[0].name for row in rows if expressions.disagreements(*row).size] == []
