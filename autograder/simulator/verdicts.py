"""What a run has found so far: its faults, hazards and notes, each cause once."""

from dataclasses import replace

from autograder.compiler.program import Instruction
from autograder.core.findings import Finding, KernelError, Severity
from autograder.simulator.printed import Printed


class Verdicts:
    """A handler records a finding here and goes on. It raises only if the run cannot go on.

    `rule` names the rule of docs/isa-rules.md that was broken.
    """

    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self.notes: list[Finding] = []
        self.suspicions: list[Finding] = []
        self.printed = Printed()
        self._causes: set[tuple[object, ...]] = set()
        self._asked: set[tuple[str, Instruction]] = set()

    def is_new(self, rule: str, op: Instruction) -> bool:
        """True the first time only, so that a handler in a loop words its finding once."""
        new = (rule, op) not in self._asked
        self._asked.add((rule, op))
        return new

    def fault(self, error: KernelError, rule: str = "") -> None:
        self._add(self.findings, error, "fault", rule)

    def hazard(self, error: KernelError, rule: str) -> None:
        self._add(self.findings, error, "hazard", rule)

    def note(self, error: KernelError, rule: str) -> None:
        self._add(self.notes, error, "note", rule)

    def suspect(self, error: KernelError) -> None:
        """Record a fault that may only be the symptom of a race that is yet to show."""
        if not self.suspicions:
            self.suspicions.append(error.finding)

    def stop(self, error: KernelError) -> None:
        """Record the fault that ended the run."""
        # A read that came too early looks uninitialised until the late write shows the race.
        if error.finding.kind.startswith(("race", "deadlock", "barrier", "tmem", "divergent")):
            self.suspicions.clear()
        self.fault(error)

    def conclusion(self) -> list[Finding]:
        return [*self.suspicions, *self.findings]

    def _add(self, found: list[Finding], error: KernelError, severity: Severity, rule: str) -> None:
        finding = replace(error.finding, severity=severity, rule=rule)
        cause = (finding.kind, rule, frozenset(finding.locations))
        if cause not in self._causes:
            self._causes.add(cause)
            found.append(finding)
