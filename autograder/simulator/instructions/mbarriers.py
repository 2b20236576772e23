"""mbarriers: arrivals, transaction bytes and phases."""

from collections import Counter
from collections.abc import Generator
from typing import Any

import numpy as np

from autograder.compiler.program import RANK_SHIFT, Instruction
from autograder.core.findings import KernelError
from autograder.isa import synchronisation
from autograder.simulator import wording
from autograder.simulator.instructions.addressing import shared_span
from autograder.simulator.instructions.atomics import poll
from autograder.simulator.instructions.registry import instruction
from autograder.simulator.machine import Cta, Wait, Warp
from autograder.simulator.order import Clock, Event, join

MAX_COUNT = (1 << 20) - 1  # for arrivals and for bytes


class MBarrier:
    """As an actor, its steps are its phases: a copy that signals it finishes with the phase."""

    def __init__(self, cta: Cta, offset: int, count: int, made: Event) -> None:
        self.cta, self.count, self.made = cta, count, made
        region = cta.machine.program.region_at(offset)
        self.buffer = region.name if region else ""
        self.slot = (offset - (region.start if region else 0)) // 8
        self.actor = cta.machine.history.actor()
        self.phase, self.pending = 0, count
        self.expected = self.issued = self.landed = 0
        self.carried_bytes = False  # in the last phase
        self.gathered: Clock = {}
        self.released: Clock = {}
        self.arrivals: dict[int, Event] = {}
        self.earlier_arrivals: dict[int, Event] = {}
        self.waits: dict[int, Event] = {}  # those that saw the last phase complete
        self.expectation: Event | None = None
        self.copies: list[tuple[Event, int]] = []
        self.last_copy: Event | None = None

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
        return f"{text}, {self.phase} phase{'s' * (self.phase != 1)} done"

    def _miscounted(self, event: Event, headline: str, *others: wording.Row) -> KernelError:
        rows = [(event.warp.label, event.instruction.location, "arrives"), *others]
        rows.append((self.made.warp.label, self.made.instruction.location, f"count {self.count}"))
        advice = (
            "The count must equal the arrivals of one phase, and every thread that runs an arrive "
            "is one. If it does, check that each phase is waited for before the next begins."
        )
        return wording.explained("barrier-count", headline, rows, advice)

    def expect(self, warp: Warp, op: Instruction, size: int) -> None:
        self.expected += size
        self.expectation = warp.event(op)
        if not 0 <= self.expected <= MAX_COUNT:
            headline = f"{self.name} is told to expect {self.expected:,} bytes, beyond its range."
            raise wording.at("barrier-bytes", warp, op, headline)

    def arrive(self, warp: Warp, op: Instruction, count: int, also: Clock | None = None) -> None:
        event = warp.event(op)
        if count > self.pending:
            if self.issued > self.expected > 0:
                raise self.wrong_bytes()
            headline = (
                f"{self.name} gets {count} arrivals in a phase that needs only {self.pending} more."
            )
            early = [
                (e.warp.label, e.instruction.location, "arrived") for e in self.arrivals.values()
            ]
            raise self._miscounted(event, headline, *early[:1])
        for earlier in self.earlier_arrivals.values() if warp.machine.checks else ():
            if not earlier.precedes(warp.clock):
                raise self._miscounted(
                    event,
                    f"This arrival counts toward a new phase of {self.name}, but nothing keeps it "
                    "from coming before one that the last phase counted.",
                    (earlier.warp.label, earlier.instruction.location, "completed the last phase"),
                )
        self.arrivals[warp.actor] = event
        self.pending -= count
        join(self.gathered, also or {})
        warp.release(self.gathered)
        self._settle(event)

    def start_copy(self, warp: Warp, op: Instruction, size: int, engine: str = "TMA") -> Event:
        """The event of a copy that signals this barrier."""
        event = warp.event(op, engine, self.actor, self.phase + 1)
        self.issued += size
        self.copies.append((event, size))
        self.last_copy = event
        plain = self.earlier_arrivals.get(warp.actor)
        if plain and not self.carried_bytes and warp.clock.get(self.actor, 0) < self.phase:
            self.expectation = plain
            raise self.wrong_bytes()

        def land() -> None:
            self.landed += size
            self._settle(event)

        warp.cta.cluster.in_flight.append(land)
        warp.release(self.gathered)
        return event

    def wrong_bytes(self) -> KernelError:
        sizes = Counter[Any]()
        for event, size in self.copies:
            sizes[event.warp.label, event.instruction.location] += size
        rows = [(who, where, f"brings {size:,} bytes") for (who, where), size in sizes.items()]
        told = self.expectation or next(iter(self.arrivals.values()), self.made)
        rows.insert(0, (told.warp.label, told.instruction.location, f"expects {self.expected:,}"))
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
        for wait in self.waits.values() if self.cta.machine.checks else ():
            if not wait.precedes(self.gathered):
                raise self.overrun(wait.warp, wait.instruction, cause)
        self.phase += 1
        self.gathered[self.actor] = self.phase
        self.released, self.gathered = self.gathered, {}
        self.earlier_arrivals, self.arrivals, self.waits = self.arrivals, {}, {}
        self.pending, self.copies, self.expectation = self.count, [], None
        self.carried_bytes = bool(self.expected)
        self.expected = self.issued = self.landed = 0

    def overrun(self, waiter: Warp, wait: Instruction, cause: Event) -> KernelError:
        rows = [
            (cause.warp.label, cause.instruction.location, "completes the next phase"),
            (waiter.label, wait.location, "may not have looked yet"),
        ]
        return wording.explained(
            "barrier-overrun",
            f"{self.name} can complete its next phase before a waiter has seen this one.",
            rows,
            "A wait sees only a phase's parity, so it would miss both. Before signalling again, "
            "wait until every waiter has answered, and check the phase that each wait starts in.",
        )

    def observe(self, warp: Warp, op: Instruction, parity: int) -> None:
        join(warp.clock, self.released)
        self.waits[warp.actor] = warp.event(op)
        self.record(warp, op, "mbarrier.wait", parity=parity)


def find(warp: Warp, op: Instruction, address: int, region: Any = None) -> MBarrier:
    cta = warp.cta
    barrier = cta.mbarriers.get(address - (cta.rank << RANK_SHIFT))
    if not barrier or region and not region.start <= address % (1 << RANK_SHIFT) < region.end:
        cta, offset = shared_span(warp, op, address, 8, 8, region)
        barrier = cta.mbarriers.get(offset)
        if not barrier:
            headline = (
                f"An mbarrier in {cta.shared.place(offset)} is used before it is initialised."
            )
            advice = "One thread must init it, and a CTA or cluster barrier must follow."
            raise wording.at("barrier-uninitialised", warp, op, headline, advice)
    made = barrier.made
    if not made.precedes(warp.clock):
        scope = "cta_sync" if made.warp.cta is warp.cta else "cluster_sync"
        raise wording.explained(
            "barrier-uninitialised",
            f"{barrier.name} can be used before its initialisation is visible.",
            [
                (warp.label, op.location, "uses it"),
                (made.warp.label, made.instruction.location, ""),
            ],
            f"Put a {scope} between the init and the first use.",
        )
    return barrier


def _per_barrier(warp: Warp, op: Instruction, addr: Any, amount: Any) -> list[tuple[MBarrier, int]]:
    """The barriers that the running lanes name, each with the sum of their amounts."""
    sums = Counter[int]()
    if np.ndarray in (type(addr), type(amount)):
        for _, address, each in warp.each(addr, amount):
            sums[address] += each
    else:
        sums[int(addr)] = int(amount) * warp.active().size
    return [(find(warp, op, address, op.target), total) for address, total in sums.items()]


@instruction(synchronisation.MBARRIER_INIT)
def initialise(warp: Warp, op: Instruction, addr: Any, count: Any) -> None:
    for _, address, arrivals in warp.each(addr, count):
        if not 1 <= arrivals <= MAX_COUNT:
            headline = f"An mbarrier's count must be from 1 to {MAX_COUNT:,}, not {arrivals}."
            raise wording.at("barrier-count", warp, op, headline)
        cta, offset = shared_span(warp, op, address, 8, 8, op.target)
        barrier = cta.mbarriers[offset] = MBarrier(cta, offset, arrivals, warp.event(op))
        barrier.record(warp, op, "mbarrier.init")


@instruction(synchronisation.MBARRIER_INVALIDATE)
def invalidate(warp: Warp, op: Instruction, addr: Any) -> None:
    for _, address in warp.each(addr):
        cta, offset = shared_span(warp, op, address, 8, 8)
        cta.mbarriers.pop(offset, None)


@instruction(synchronisation.MBARRIER_EXPECT)
def expect_bytes(warp: Warp, op: Instruction, addr: Any, tx_count: Any) -> None:
    for barrier, size in _per_barrier(warp, op, addr, tx_count):
        barrier.expect(warp, op, size)


@instruction(synchronisation.MBARRIER_ARRIVE)
def arrive(warp: Warp, op: Instruction, addr: Any, count: Any = 1, tx_count: Any = None) -> Any:
    if tx_count is not None:
        expect_bytes(warp, op, addr, tx_count)
    for barrier, arrivals in _per_barrier(warp, op, addr, count):
        phase = barrier.phase
        barrier.arrive(warp, op, arrivals)
        barrier.record(warp, op, "mbarrier.arrive", arrivals=arrivals)
    return [phase]


@instruction(synchronisation.MBARRIER_AFTER_COPIES)
def arrive_after_copies(warp: Warp, op: Instruction, addr: Any) -> None:
    queue = warp.queue("cp.async")
    queue.committed += 1
    for barrier, arrivals in _per_barrier(warp, op, addr, 1):
        if op.modifiers["noinc"]:
            barrier.arrive(warp, op, arrivals, {queue.actor: queue.committed})
        else:
            join(barrier.gathered, {queue.actor: queue.committed})


def _advice(barrier: MBarrier, warp: Warp) -> str:
    if not barrier.pending:
        if not barrier.phase:
            raise barrier.wrong_bytes()
        return f"{barrier.name} is short of bytes: a copy that should signal it is never issued."
    if barrier.pending < barrier.count:
        return f"{barrier.name} is still short of arrivals: compare its count with who arrives."
    if not any(b.phase for cta in warp.cta.cluster.ctas for b in cta.mbarriers.values()):
        return (
            "No phase of any barrier has completed. Slots start empty, so a producer's first wait "
            "must pass: check the phase that it starts in, and that each wait has its arrival."
        )
    return (
        ""
        if barrier.phase
        else f"Nothing ever arrives on {barrier.name}: should this warp wait on it?"
    )


@instruction(synchronisation.MBARRIER_WAIT)
def wait(warp: Warp, op: Instruction, addr: Any, phase: Any) -> Generator[Wait, None, None]:
    if np.ndarray in (type(addr), type(phase)):
        wanted = list(dict.fromkeys((a, p & 1) for _, a, p in warp.each(addr, phase)))
    else:
        wanted = [(int(addr), int(phase) & 1)]
    for address, parity in wanted:
        yield from _wait_for(warp, op, find(warp, op, address, op.target), parity)


def _wait_for(
    warp: Warp, op: Instruction, barrier: MBarrier, parity: int
) -> Generator[Wait, None, None]:
    if barrier.cta is not warp.cta:
        headline = "A thread can wait only on an mbarrier of its own CTA."
        raise wording.at("invalid-instruction", warp, op, headline)
    if barrier.phase & 1 == parity:
        phase = barrier.phase

        def describe() -> str:
            barrier.record(warp, op, "mbarrier.wait", parity=parity, blocked=True)
            return barrier.state()

        yield Wait(op, lambda: barrier.phase > phase, describe, lambda: _advice(barrier, warp))
        if barrier.phase > phase + 1:
            raise barrier.overrun(warp, op, next(iter(barrier.earlier_arrivals.values())))
    barrier.observe(warp, op, parity)


@instruction(synchronisation.MBARRIER_TEST)
def test(
    warp: Warp, op: Instruction, addr: Any, phase: Any = None, state: Any = None
) -> Generator[Wait, None, Any]:
    barrier = find(warp, op, warp.first(addr), op.target)
    parity = warp.first(state if phase is None else phase) & 1
    if barrier.phase & 1 == parity:
        yield poll(op, barrier.state)
    passed = barrier.phase & 1 != parity
    if passed:
        barrier.observe(warp, op, parity)
    return [passed]
