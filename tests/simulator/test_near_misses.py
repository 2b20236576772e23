"""A run goes on past a finding, gives its outputs, and lists each cause once."""

import numpy as np
import pytest

from tests.simulator.cases import GONE, SYNC, Case
from tests.simulator.test_findings import run

PAIR = {'"sm_100a", 6, 1': '"sm_100a", 6, 2'}
NO_FENCE = {'T.ptx["fence.proxy.async.shared::cta"]()': GONE}
ALL_WAIT_FOR_LOADS = {"if driver:  # waits for the load": "if lane >= 0:"}
ALL_WAIT_FOR_MMAS = {"if driver:  # waits for the MMA": "if lane >= 0:"}
ALL_FREE = {"if group == 0 and warp == 0:  # frees": "if warp == 0:"}
CTA_BARRIER = {"meet()  # after set-up": "T.cuda.cta_sync()"}
EVERYTHING = NO_FENCE | ALL_WAIT_FOR_LOADS | ALL_WAIT_FOR_MMAS | ALL_FREE
HABITS = {
    "none": ({}, []),
    "none, in a pair": (PAIR, []),
    "no proxy fence": (NO_FENCE, ["proxy-fence"]),
    "every warp waits for the loads": (ALL_WAIT_FOR_LOADS, ["bystander-wait"]),
    "every warp waits for both": (ALL_WAIT_FOR_LOADS | ALL_WAIT_FOR_MMAS, ["bystander-wait"]),
    "every warpgroup frees": (ALL_FREE, ["repeated-free"]),
    "every warpgroup of a pair frees": (PAIR | ALL_FREE, ["repeated-free"]),
    "a CTA barrier for a pair": (PAIR | CTA_BARRIER, ["cluster-init"]),
    "all four": (
        PAIR | EVERYTHING | CTA_BARRIER,
        ["bystander-wait", "cluster-init", "proxy-fence", "repeated-free"],
    ),
}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n == "all four" else pytest.mark.slow) for n in HABITS]
)
def test_a_forgiven_habit_is_one_hazard_beside_the_right_numbers(name):
    edits, rules = HABITS[name]
    findings, output, expected = run(Case("habits", name, edits))
    found = sorted((finding.severity, finding.rule) for finding in findings)
    assert found == [("hazard", rule) for rule in rules], "\n".join(map(str, findings))
    np.testing.assert_array_equal(output, expected)


def test_separate_faults_are_each_listed_and_the_rest_is_computed():
    edits = {SYNC: "", "D[cta, at] =": "D[cta, at + cta] ="}
    findings, output, _ = run(Case("threads", "two faults", edits))
    assert [finding.kind for finding in findings] == ["race", "out-of-bounds"]
    assert "cta_sync" in findings[0].message and "warp_sync" not in findings[0].message
    assert not np.isnan(output[:, 240]).any()
