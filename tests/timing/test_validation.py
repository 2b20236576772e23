from statistics import mean

import pytest

from tests.evidence.timed_sets import HELD_OUT
from tools.timing.measured import hopper_rows
from tools.timing.published import baseline_rows, design_rows
from tools.timing.rows import errors, misordered

pytestmark = pytest.mark.slow


def test_the_seven_designs_are_within_a_fifth_and_in_the_published_order():
    rows = design_rows()
    assert max(errors(rows)) <= 0.2, rows
    assert misordered(rows) == []


def test_the_makers_kernels_are_within_a_fifth_of_their_b200_times():
    rows = baseline_rows()
    assert max(errors(rows)) <= 0.2, rows


def test_kernels_kept_out_of_fitting_are_modelled_as_the_card_ran_them():
    rows = hopper_rows(HELD_OUT)
    assert len(rows) >= 30
    assert mean(errors(rows)) <= 0.1 and max(errors(rows)) <= 0.25, rows
    assert misordered(rows) == []
