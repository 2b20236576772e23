"""What a hazard or a note costs in an exercise."""

from collections.abc import Iterable
from dataclasses import replace

from autograder.core.findings import Finding
from autograder.exercises.spec import Exercise

HAZARD_SHARE = 0.5  # of each part, for right numbers with only hazards


def weighed(found: Iterable[Finding], exercise: Exercise, strict: bool) -> list[Finding]:
    """A rule that the exercise teaches weighs one step more. Faults come first, and notes last."""

    def weigh(finding: Finding) -> Finding:
        taught = finding.rule in exercise.teaches
        if finding.severity == "hazard" and (taught or strict):
            return replace(finding, severity="fault")
        if finding.severity == "note" and taught:
            return replace(finding, severity="hazard")
        return finding

    return sorted(map(weigh, found), key=lambda f: ("fault", "hazard", "note").index(f.severity))


def each_cause_once(found: Iterable[Finding]) -> list[Finding]:
    """Several cases show the same cause, with other warps and addresses in its words."""
    causes: dict[object, Finding] = {}
    for finding in found:
        causes.setdefault((finding.kind, finding.rule, frozenset(finding.locations)), finding)
    return list(causes.values())
