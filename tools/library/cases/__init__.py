"""Families at small shapes, simulated and compared with torch."""

from dataclasses import dataclass

from autograder.core.findings import Finding
from tools.library import deep_gemm, families
from tools.library.cases import attention, decoding, gemms, norms, quantisers, selection
from tools.library.cases.case import Case
from tools.library.running import Launched, launches_of

_KINDS = (gemms, attention, decoding, norms, quantisers, selection)
CASES = {case.family: case for kind in _KINDS for case in kind.CASES}


@dataclass
class Outcome:
    findings: list[Finding]
    notes: list[Finding]
    mismatch: str  # empty if the results are right
    seconds: float


def outcome_of(case: Case) -> Outcome:
    """This replaces modules and sets variables for the whole process, so call it in a child."""
    deep_gemm.install()
    module, mismatch = families.module_of(case.family), ""
    options = families.configuration(case.family, case.label) | case.changes
    launched: list[Launched] = []
    try:
        launches_of(lambda: case.host(module, options), launched, 1 if case.oracle else None)
        assert launched, "Nothing was launched."
        if case.oracle:
            case.oracle(launched[0].before, launched[0].after, options)
    except AssertionError as error:
        mismatch = str(error) or "The results differ."
    return Outcome(
        [finding for launch in launched for finding in launch.run.findings],
        [note for launch in launched for note in launch.run.notes],
        mismatch,
        sum(launch.seconds for launch in launched),
    )
