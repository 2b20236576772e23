"""What a run has found so far: its faults, hazards and notes, each cause once."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from autograder.core.findings import Finding, KernelError, Severity
from autograder.simulator.printed import Printed

# What a missing or misplaced synchronisation can show itself as
_DISORDERS = ("race", "deadlock", "barrier", "tmem", "divergent")
SET_UP = "set-up"  # the tie of all that one missing barrier at the kernel's start brings about


@dataclass
class _Cause:
    """`ties` holds its lines, and whatever else marks a later finding as having the same cause."""

    finding: Finding
    ties: set[Hashable]
    provisional: bool = False


def _ties(error: KernelError, more: Iterable[Hashable]) -> set[Hashable]:
    return {*error.finding.locations, *more} or {error.finding.message}


class Verdicts:
    """A handler records a finding here and goes on. It raises only if the run cannot go on.

    `rule` names the rule of docs/isa-rules.md that was broken. Findings of one kind and rule have
    one cause if they share a line or one of their `ties`.
    """

    def __init__(self) -> None:
        self.printed = Printed()
        self._causes: list[_Cause] = []
        self._disorders: list[_Cause] = []
        self._suspicions: list[_Cause] = []
        self._asked: set[tuple[Hashable, ...]] = set()
        # Warps that a disorder has involved since their last barrier, which may yet show symptoms
        self._unsettled: dict[Any, _Cause] = {}
        self._derailed = False
        self._strays: set[Hashable] = set()  # the lines of accesses that were left out

    @property
    def notes(self) -> list[Finding]:
        return [cause.finding for cause in self._causes if cause.finding.severity == "note"]

    @property
    def so_far(self) -> list[Finding]:
        """Everything recorded, though the conclusion may leave some of it out."""
        return [cause.finding for cause in self._suspicions + self._causes]

    @property
    def has_suspicions(self) -> bool:
        return bool(self._suspicions)

    def suspicions_of(self, *spaces: str) -> list[Finding]:
        """The reads of nothing in those memories."""
        return [
            cause.finding
            for cause in self._suspicions
            if any(isinstance(tie, tuple) and tie[0] in spaces for tie in cause.ties)
            and "register" not in cause.ties
        ]

    def is_new(self, rule: str, *ops: Hashable) -> bool:
        """True the first time only, so that a handler in a loop words its finding once."""
        new = (rule, *ops) not in self._asked
        self._asked.add((rule, *ops))
        return new

    def fault(self, error: KernelError, rule: str = "", *ties: Hashable) -> None:
        self._add(self._causes, error, "fault", rule, ties)

    def hazard(self, error: KernelError, rule: str, *ties: Hashable) -> None:
        self._add(self._causes, error, "hazard", rule, ties)

    def note(self, error: KernelError, rule: str, *ties: Hashable) -> None:
        self._add(self._causes, error, "note", rule, ties)

    def suspect(self, error: KernelError, *ties: Hashable) -> None:
        """Record a read of nothing. If it came too early, the late write will show a race."""
        if not (self._strays or self._derailed):
            self._add(self._suspicions, error, "fault", "", ties)

    def stray(self, error: KernelError) -> None:
        """Record an access that is left out, which explains later reads of nothing, and traps."""
        self.fault(error)
        self._strays |= _ties(error, ())

    def derailment(self, error: KernelError, warps: Iterable[Any] = (), rule: str = "") -> None:
        """Record a barrier that is missing or miscounted, which explains all that follows."""
        if not self._derailed:
            self.disorder(error, warps, rule)
        self._derailed = True
        self._suspicions.clear()

    def disorder(
        self, error: KernelError, warps: Iterable[Any], rule: str = "", provisional: bool = False
    ) -> None:
        """Record a lack of order between `warps`, unless it follows from one that is recorded.

        A `provisional` one gives way to the next of the same cause.
        """
        if self._derailed or self._strays & _ties(error, ()):
            return
        warps, lines = list(warps), _ties(error, ())
        related = [cause for cause in self._disorders if cause.ties & lines]
        related += [self._unsettled[warp] for warp in warps if warp in self._unsettled]
        finding = replace(error.finding, rule=rule)
        if not related:
            related.append(_Cause(finding, set(), provisional))
            self._disorders += related
            self._causes += related
        cause = related[0]
        if cause.provisional and not provisional:
            cause.finding, cause.provisional = finding, False
        cause.ties |= lines | {warp.index for warp in warps}
        self._unsettled |= dict.fromkeys(warps, cause)

    def settle(self, warp: Any) -> None:
        """`warp` has passed a barrier, so that what goes wrong next has a cause of its own."""
        self._unsettled.pop(warp, None)

    def stop(self, error: KernelError) -> None:
        """Record the fault that ended the run, unless a recorded one has led to it."""
        if self._derailed and error.finding.kind != "unsupported":
            return
        if error.finding.kind.startswith(_DISORDERS):
            self._suspicions.clear()
            lines, advice = _ties(error, ()), error.finding.message.rpartition("\n")[2]
            certain = [cause for cause in self._unsettled.values() if not cause.provisional]
            related = (c for c in self._disorders if c.ties & lines or advice in c.finding.message)
            if certain or any(related):
                return
        if self._strays and error.finding.kind in ("trap", "limit", "out-of-bounds"):
            return
        self.fault(error, error.finding.rule)

    def conclusion(self) -> list[Finding]:
        """Faults, then hazards. A disorder explains others on its lines, or in a warp they name."""
        disordered = set().union(*(cause.ties for cause in self._disorders))
        faults = [cause.finding for cause in self._causes if cause.finding.severity == "fault"]
        if any(finding.kind == "barrier-uninitialised" for finding in faults):
            disordered.add(SET_UP)

        def unexplained(causes: list[_Cause]) -> list[Finding]:
            return [cause.finding for cause in causes if not cause.ties & disordered]

        hazards = [cause for cause in self._causes if cause.finding.severity == "hazard"]
        return [*unexplained(self._suspicions), *faults, *unexplained(hazards)]

    @staticmethod
    def _add(
        causes: list[_Cause], error: KernelError, severity: Severity, rule: str, more: Any
    ) -> None:
        finding, ties = replace(error.finding, severity=severity, rule=rule), _ties(error, more)
        for cause in causes:
            known = cause.finding
            alike = (known.kind, known.rule) == (finding.kind, rule) and cause.ties & ties
            if alike or SET_UP in cause.ties & ties:
                cause.ties |= ties
                graver = severity == "fault" != known.severity
                if graver or rule == "cluster-init" != known.rule:  # which names the barrier
                    cause.finding = finding
                return
        causes.append(_Cause(finding, ties))
