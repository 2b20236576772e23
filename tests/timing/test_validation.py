from statistics import mean

import pytest

from tests.evidence import everyday
from tests.evidence.timed_sets import COURSE_KINDS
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


def test_copies_and_gemms_are_modelled_as_an_h200_ran_them():
    rows = hopper_rows("times", "H200", only=COURSE_KINDS)
    assert mean(errors(rows)) <= 0.1 and max(errors(rows)) <= 0.25, rows


def test_everyday_kernels_are_modelled_as_an_h100_ran_them():
    """The first of each calibration family. Those set aside must never steer a change."""
    families = everyday.FAMILIES.keys() - set(everyday.SET_ASIDE_FAMILIES)
    rows = hopper_rows("everyday", only=[next(iter(everyday.FAMILIES[name])) for name in families])
    assert mean(errors(rows)) <= 0.1 and max(errors(rows)) <= 0.35, rows


def test_stores_that_complete_each_other_are_modelled_as_an_h200_ran_them():
    """Merged in the first three, and too far apart for that in the others."""
    names = ["copied_runs-float32-4-1", "copied_runs-float32-4-4", "warp_runs-float32-8-16384-same"]
    rows = hopper_rows("stores", "H200", only=[*names, "sweeps-4-2", "sweeps-8-1"])
    assert max(errors(rows)) <= 0.2, rows
