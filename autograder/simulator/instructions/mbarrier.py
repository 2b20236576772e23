"""One mbarrier: its arrivals, transaction bytes and phases (PTX ISA 9.7.13.15)."""

from collections import Counter
from typing import Any

from autograder.compiler.program import Instruction
from autograder.core.findings import KernelError
from autograder.isa import copies, synchronisation
from autograder.simulator import phases, wording
from autograder.simulator.instructions.fences import fenced_before
from autograder.simulator.machine import Cta, Warp
from autograder.simulator.order import Clock, Event, join, relaxed

MAX_COUNT = (1 << 20) - 1  # for arrivals and for bytes
KEPT_PHASES = 16  # for waiters that fall behind


def _row(event: Event, what: str) -> wording.Row:
    return event.warp.label, event.instruction.location, what


class MBarrier:
    """As an actor, its steps are its phases: a copy that signals it finishes with the phase."""

    def __init__(self, cta: Cta, offset: int, count: int, made: Event, lane: int) -> None:
        self.cta, self.count, self.made, self.maker = cta, count, made, 1 << lane
        self.offset = offset
        self.ended: Event | None = None
        self.damage: KernelError | None = None  # something else has touched its bytes
        self.is_fenced = False  # by fence.mbarrier_init
        self.users: set[Warp] = set()
        region = cta.machine.program.region_at(offset)
        self.buffer = region.name if region else ""
        self.slot = (offset - (region.start if region else 0)) // 8
        self.actor = cta.machine.history.actor()
        self.phase, self.pending = 0, count
        self.expected = self.issued = self.landed = 0
        self.gathered: Clock = {}
        self.released: dict[int, Clock] = {0: {}}  # by the number of phases done
        self.arrivals: dict[int, Event] = {}
        self.earlier_arrivals: dict[int, Event] = {}
        self.waits: dict[int, Event] = {}  # those that saw the last phase complete
        self.expectation: Event | None = None
        self.unclaimed: list[Event] = []  # expectations that no arrival is known to follow
        self.copies: list[tuple[Event, int]] = []
        self.last_copy: Event | None = None
        self.carried_bytes = False  # in the last phase
        self.is_asynchronous = False  # an engine has signalled it
        self.hears_other_ctas = False  # threads of another CTA have arrived on it
        self.answered = True  # the last phase could not end before the one before it was seen

    @property
    def name(self) -> str:
        return f"`{self.buffer}` slot {self.slot}" if self.buffer else "the mbarrier"

    def record(self, warp: Warp, op: Instruction, family: str, **detail: Any) -> Any:
        state: dict[str, Any] = {"phase": self.phase, "pending": self.pending, "count": self.count}
        state |= {"bytes_pending": self.expected - self.landed, "owner": self.cta.number}
        return warp.record(op, family, self.buffer, slot=self.slot, **state, **detail)

    def state(self) -> str:
        text = f"{self.name}: {self.count - self.pending} of {self.count} arrivals"
        if self.expected or self.issued:
            text += f", {self.landed:,} of {self.expected:,} bytes"
        return f"{text} in phase {self.phase}"

    def _miscounted(self, event: Event, headline: str, *others: wording.Row) -> KernelError:
        rows = [_row(event, "arrives"), *others, _row(self.made, f"count {self.count}")]
        advice = (
            f"The count of {self.name} must equal the arrivals of one phase, and every thread that "
            "runs an arrive is one. If it does, check that each phase is waited for before the "
            f"next begins.{phases.answers(self)}"
        )
        more, advice = phases.likely_cause(self.cta.cluster.warps) or ([], advice)
        return wording.explained("barrier-count", headline, rows + more, advice)

    def expect(self, warp: Warp, op: Instruction, size: int) -> None:
        self.expected += size
        self.expectation = warp.event(op)
        if op.record in synchronisation.MBARRIER_EXPECT:
            self.unclaimed.append(self.expectation)
            warp.advance()
        if not 0 <= self.expected <= MAX_COUNT:
            headline = f"{self.name} is told to expect {self.expected:,} bytes, beyond its range."
            raise wording.at("barrier-bytes", warp, op, headline)

    def arrive(
        self, warp: Warp, op: Instruction, count: int, also: Clock | None = None, lanes: int = 0
    ) -> None:
        """`also` is the work of an engine that the arrival waits for."""
        event, lanes = warp.event(op), lanes or warp.running()
        self._check_arrival(event, count)
        self.arrivals[warp.actor] = event
        self.pending -= count
        self.unclaimed = [earlier for earlier in self.unclaimed if not warp.is_after(earlier)]
        if also:
            join(self.gathered, also)
            self.is_asynchronous = True
        weak = op.modifiers.get("sem") == "relaxed"
        # The arrival of cp.async covers those copies, and none of its thread's stores.
        ordering = not weak and op.record not in synchronisation.MBARRIER_AFTER_COPIES
        for _, clock in fenced_before(warp, lanes) if weak else ():
            join(self.gathered, clock)
        warp.signal(op, self.gathered, lanes, ordering)
        if warp.cta is not self.cta:
            self.cta.cluster.remote_accesses[self.cta, warp.actor] = event
            if op.record in synchronisation.MBARRIER_ARRIVE:
                self.hears_other_ctas = True
                self._check_scope(op)
        self._settle(event)

    def _check_scope(self, op: Instruction) -> None:
        if op.modifiers.get("scope") != "cluster":
            self.cta.cluster.signals_narrowly = True

    def _check_arrival(self, event: Event, count: int) -> None:
        warp = event.warp
        if count > self.pending:
            if self.issued > self.expected > 0:
                raise self.wrong_bytes()
            headline = (
                f"{self.name} gets {count} arrival{'s' * (count > 1)} in a phase that needs "
                + (f"only {self.pending} more." if self.pending else "no more.")
            )
            early = [_row(earlier, "arrived") for earlier in self.arrivals.values()]
            raise self._miscounted(event, headline, *early[:1])
        for earlier in self.earlier_arrivals.values() if warp.machine.checks else ():
            if not warp.is_after(earlier) and warp.machine.verdicts.is_new(
                "count", event.instruction
            ):
                headline = (
                    f"This arrival counts toward a new phase of {self.name}, but nothing keeps it "
                    "from coming before one that the last phase counted."
                )
                error = self._miscounted(event, headline, _row(earlier, "completed the last phase"))
                warp.machine.verdicts.disorder(error, self.cta.cluster.warps)

    def start_copy(self, warp: Warp, op: Instruction, size: int, engine: str = "TMA") -> Event:
        """The event of a copy that signals this barrier."""
        event = warp.event(op, engine, self.actor, self.phase + 1)
        self.issued += size
        self.copies.append((event, size))
        self.last_copy, self.is_asynchronous = event, True
        plain = self.earlier_arrivals.get(warp.actor)
        if plain and not self.carried_bytes and warp.time_of(self.actor) < self.phase:
            self.expectation = plain
            raise self.wrong_bytes()
        if self.carried_bytes and warp.machine.checks and warp.time_of(self.actor) < self.phase:
            self._report_early_copy(event)

        def land() -> None:
            self.landed += size
            self._settle(event)

        warp.cta.cluster.in_flight.append(land)
        # A load's signal covers its own bytes, and none of its thread's accesses (8.9.1.1).
        loads = op.record in copies.BOX_LOAD or op.record in copies.BULK_LOAD
        warp.signal(op, self.gathered, warp.running(), ordering=not loads)
        return event

    def excuse(self, warp: Warp, op: Instruction, size: int) -> None:
        """Count bytes as delivered that no copy brings."""
        self.issued += size
        self.landed += size
        self.copies.append((warp.event(op), size))
        self._settle(warp.event(op))

    def _report_early_copy(self, copy: Event) -> None:
        headline = f"This copy's bytes can count toward the last phase of {self.name}."
        advice = (
            "Issue it only once that phase is known to be over, as a release of the slot shows."
        )
        if self.cta.machine.verdicts.is_new("early-copy", copy.instruction):
            error = wording.at("barrier-bytes", copy.warp, copy.instruction, headline, advice)
            self.cta.machine.verdicts.disorder(error, [copy.warp], "early-copy", provisional=True)

    def _report_late_expectation(self, expectation: Event) -> None:
        rows = [
            _row(expectation, "expects bytes"),
            _row(next(iter(self.arrivals.values())), "arrives"),
        ]
        headline = f"{self.name} can complete its phase before it is told to expect bytes."
        advice = (
            "An expect_tx is no arrival. Let the thread that expects the bytes arrive afterwards."
        )
        error = wording.explained("barrier-bytes", headline, rows, advice)
        self.cta.machine.verdicts.disorder(error, self.cta.warps, "late-expectation")

    def wrong_bytes(self) -> KernelError:
        sizes = Counter[Any]()
        for event, size in self.copies:
            sizes[event.warp.label, event.instruction.location] += size
        rows = [(who, where, f"brings {size:,} bytes") for (who, where), size in sizes.items()]
        told = self.expectation or next(iter(self.arrivals.values()), self.made)
        rows.insert(0, _row(told, f"expects {self.expected:,}"))
        outcome = (
            "never complete" if self.expected > self.issued else "complete too early, or never"
        )
        return wording.explained(
            "barrier-bytes",
            f"{self.name} expects {self.expected:,} bytes, but its copies bring {self.issued:,}.",
            rows,
            f"Its phase would {outcome}. Count the bytes of every copy that signals it.",
        )

    def _settle(self, cause: Event) -> None:
        self.cta.cluster.progress += 1
        if self.pending or self.expected > self.landed:
            return
        if self.issued != self.expected:
            raise self.wrong_bytes()
        if self.unclaimed and self.cta.machine.checks:
            self._report_late_expectation(self.unclaimed[0])
            self.unclaimed = []
        self.answered = self.gathered.get(self.actor, 0) >= self.phase
        for wait in self.waits.values() if self.cta.machine.checks else ():
            if not wait.precedes(self.gathered):
                self.overrun(wait.warp, wait.instruction, cause)
        if not self.answered and not self.waits:
            self._note_unwatched(cause)
        self.phase += 1
        self.gathered[self.actor] = self.phase
        self.released[self.phase], self.gathered = self.gathered, {}
        self.released.pop(self.phase - KEPT_PHASES, None)
        self.earlier_arrivals, self.arrivals, self.waits = self.arrivals, {}, {}
        self.pending, self.copies, self.expectation = self.count, [], None
        self.carried_bytes = bool(self.expected)
        self.expected = self.issued = self.landed = 0

    def _note_unwatched(self, cause: Event) -> None:
        if self.cta.machine.verdicts.is_new("unwatched-phase", cause.instruction):
            headline = f"{self.name} completes a phase although nobody waited for the one before."
            advice = "The ISA asks for one successful wait in each phase before the next arrival."
            error = wording.at("barrier-overrun", cause.warp, cause.instruction, headline, advice)
            self.cta.machine.verdicts.note(error, "unwatched-phase")

    def overrun(self, waiter: Warp, wait: Instruction, cause: Event) -> None:
        """A fault, unless another waiter holds the signaller back and this one only looks on."""
        verdicts = self.cta.machine.verdicts
        if not verdicts.is_new("overrun", wait, waiter.index, self.answered):
            return
        rows = [
            _row(cause, "completes the next phase"),
            (waiter.label, wait.location, "may not have looked yet"),
        ]
        headline = f"{self.name} can complete its next phase before a waiter has seen this one."
        advice = "A wait sees only a phase's parity, so it would miss both. "
        if self.answered:
            advice += (
                f"Nothing holds the signaller of {self.name} back for this warp: end each turn "
                "with T.cuda.cta_sync(), or with an arrival of this warp that the signaller awaits."
            )
            error = wording.explained("barrier-overrun", headline, rows, advice)
            verdicts.hazard(error, "bystander-wait", waiter.index)
            return
        advice += (
            f"Before signalling {self.name} again, wait until every waiter has answered, and check "
            f"the phase that each wait starts in.{phases.answers(self)}"
        )
        more, advice = phases.likely_cause(self.cta.cluster.warps) or ([], advice)
        error = wording.explained("barrier-overrun", headline, rows + more, advice)
        verdicts.disorder(error, self.cta.cluster.warps)

    def end(self, event: Event) -> None:
        """It is invalidated, or made afresh."""
        self.ended, warp = event, event.warp
        uses = [*self.waits.values(), *self.arrivals.values(), *self.earlier_arrivals.values()]
        pending = [use for use in (*uses, self.last_copy) if use and not warp.is_after(use)]
        if self.is_asynchronous and warp.time_of(self.actor) < self.phase:
            pending += self.earlier_arrivals.values()
        if pending:
            self._report_early_end(event, pending[0])

    def _report_early_end(self, ending: Event, use: Event) -> None:
        headline = f"{self.name} can be invalidated or made afresh while it is still in use."
        advice = "Wait for its last phase, and meet all its users at a barrier, first."
        rows = [_row(ending, "ends it"), _row(use, "uses it")]
        error = wording.explained("race", headline, rows, advice)
        self.cta.machine.verdicts.disorder(error, self.cta.warps, "early-inval")

    def phase_seen(self, warp: Warp, op: Instruction, parity: int) -> int | None:
        """How many phases a wait can count on when it passes, or None while it does not pass.

        That is fewer than are done if nothing keeps the wait from running two phases earlier.
        """
        passes, known = self.phase & 1 != parity, warp.time_of(self.actor)
        if parity and not known:
            warp.free_passes.setdefault(op, self)
        if self.phase - known < 2 or not warp.machine.checks:
            return self.phase if passes else None
        if not self.is_asynchronous and all(map(warp.is_after, self.earlier_arrivals.values())):
            return self.phase if passes else None
        if parity != known & 1:
            return known if passes else None
        self.overrun(warp, op, next(iter(self.earlier_arrivals.values())))
        return known + 1

    def observe(self, warp: Warp, op: Instruction, parity: int, phase: int, lanes: int) -> None:
        clock, event = self.released.get(phase, self.released[self.phase]), warp.event(op)
        if op.modifiers.get("sem") == "relaxed":
            warp.observed[self, warp.cta] = clock, event
            warp.signals[op] = event.time, 0
            clock = relaxed(clock)
        warp.acquire(clock, lanes)
        if self.ended:
            self._report_early_end(self.ended, event)
        if self.hears_other_ctas:
            self._check_scope(op)
        self.waits[warp.actor], warp.last_barrier = event, self
        self.record(warp, op, "mbarrier.wait", parity=parity)
