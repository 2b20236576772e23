import numpy as np
import pytest

from autograder import simulate
from tests.evidence import RECORDED
from tests.evidence.tensor_memory_forms import FORMS, arguments


@pytest.mark.parametrize("name", FORMS)
def test_a_tensor_memory_form_gives_what_numsim_gave(name):
    x, y = arguments(name)
    assert simulate(FORMS[name](), x, y).findings == []
    assert (y.ravel() != x).any()
    np.testing.assert_array_equal(y, np.load(RECORDED / "numsim.npz")[name].reshape(y.shape))
