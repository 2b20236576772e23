import numpy as np
import pytest

from autograder.compiler.lowering import lower
from autograder.compiler.quick_parser import speed_up_parser
from autograder.core.findings import KernelError
from autograder.simulator import simulate
from tests.simulator.cases import FAULTS, STYLES, Case


def run(case):
    speed_up_parser()
    kernel, arch, arguments, expected = case.load()
    try:
        return simulate(lower(kernel, arch), *arguments).findings, arguments[-1], expected
    except KernelError as error:
        return [error.finding], None, None


@pytest.mark.parametrize("case", FAULTS, ids=lambda case: case.id)
def test_one_fault_gives_one_finding_on_its_line(case):
    findings, _, _ = run(case)
    assert [finding.kind for finding in findings] == [case.kind], "\n".join(map(str, findings))
    (finding,) = findings
    assert not case.line or any(case.line in where.text for where in finding.locations), finding
    assert case.says in finding.message


@pytest.mark.parametrize("case", STYLES, ids=lambda case: case.id)
def test_a_right_kernel_gives_no_finding_and_the_right_numbers(case):
    findings, output, expected = run(case)
    assert not findings, findings[0].message
    np.testing.assert_array_equal(output, expected)


@pytest.mark.slow
def test_a_loop_that_changes_but_never_ends_meets_the_step_limit():
    case = Case("threads", "endless", {"at = at + 64": "at = (at + 64) % 256"})
    (finding,), _, _ = run(case)
    assert finding.kind == "limit"
    assert "while at" in finding.locations[0].text
