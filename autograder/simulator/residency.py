"""The clusters that are on the card at once, and the turns that they take.

A cluster runs alone until it ends, or until it keeps polling global memory. Only then does
another start beside it, so a launch whose CTAs never wait for each other holds one at a time.
"""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from autograder.compiler.program import RESERVED_SHARED, Instruction, Note, Program
from autograder.core.cards import nearest_card
from autograder.core.findings import KernelError, fault
from autograder.simulator import deadlocks
from autograder.simulator.instructions import barriers, housekeeping, tensor_memory
from autograder.simulator.instructions.atomics import OnOtherClusters
from autograder.simulator.machine import MAX_LAUNCH_STEPS, Cluster, Machine, Wait, Warp
from autograder.simulator.translate import Translation, straight_steps

FRUITLESS_POLLS = 2000
_POLLS_IN_A_TURN = 3


@dataclass(frozen=True)
class Pause:
    """`warp` is about to run `instruction`. Its CTA, cluster and machine can be read through it."""

    warp: Warp
    instruction: Instruction | Note
    waits: Mapping[Warp, Wait]  # what each warp last waited for, which may be ready by now


def seats(program: Program, sms: int) -> int:
    """The clusters that fit at once by threads and shared memory. Registers may allow fewer."""
    card = nearest_card(program.arch)
    shared = card.sm_shared_bytes // (program.shared_bytes + RESERVED_SHARED)
    per_sm = max(1, min(card.sm_ctas, card.sm_warps // program.warps, shared))
    return max(1, sms * per_sm // program.cluster_size)


def run_launch(
    machine: Machine, translation: Translation, indices: Sequence[int]
) -> Iterator[Pause]:
    """Run the clusters in `indices`, and any others of the grid that they turn out to wait for."""
    try:
        yield from _Card(machine, translation).run(indices)
    except ZeroDivisionError as error:
        raise translation.division_by_zero(error) from None


class _Resident:
    def __init__(self, machine: Machine, translation: Translation, index: int) -> None:
        self.cluster = Cluster(machine, index)
        self.running = {warp: translation.run(warp) for warp in self.cluster.warps}
        self.waits: dict[Warp, Wait] = {}
        self.traced = machine.tracing
        self._polled: set[tuple[Any, ...]] = set()
        for warp in self.running:
            warp.clock |= machine.stream.at_start

    @property
    def steps(self) -> int:
        return sum(warp.steps for warp in self.cluster.warps)

    def turn(self, patience: int = _POLLS_IN_A_TURN) -> Generator[Pause, None, bool]:
        """Run to the end, or until it has waited for other clusters `patience` times over.

        Gives whether it did anything but wait.
        """
        cluster, waits = self.cluster, self.waits
        cluster.machine.tracing = self.traced
        advanced, fruitless, repeated = False, 0, 0
        while self.running and repeated < patience:
            progress = cluster.progress
            moved, repeats = yield from self._round()
            repeated += repeats
            if moved or progress != cluster.progress or _land_copies(cluster):
                advanced, fruitless = True, 0
                continue
            fruitless += 1
            polls = any(wait.polling for wait in waits.values())
            if any(isinstance(wait, OnOtherClusters) for wait in waits.values()):
                if not polls or fruitless > patience:
                    break
            elif not polls or fruitless > FRUITLESS_POLLS:
                raise deadlocks.report(cluster, waits)
        advanced |= _land_copies(cluster)
        cluster.machine.tracing = False
        return advanced

    def _round(self) -> Generator[Pause, None, tuple[bool, bool]]:
        """Run each warp until it blocks. Gives whether any moved on, and if any polled again."""
        moved, repeats, waits = False, False, self.waits
        for warp, steps in list(self.running.items()):
            if warp in waits and not waits[warp].ready():
                continue
            wait = next(steps, None)
            while isinstance(wait, (Instruction, Note)):
                yield Pause(warp, wait, waits)
                wait = next(steps, None)
            moved |= wait is None or not wait.polling
            if type(wait) is OnOtherClusters and wait.polling:
                again = (key := (warp, wait.op, wait.address)) in self._polled
                moved, repeats = moved or not again, repeats or again
                self._polled.add(key)
            if wait:
                waits[warp] = wait
                continue
            del self.running[warp]
            waits.pop(warp, None)
            warp.finished = True
            barriers.account_for_exit(warp)
        return moved, repeats

    def end(self) -> None:
        housekeeping.check_exit(self.cluster)
        for cta in self.cluster.ctas:
            tensor_memory.check_freed(cta)
        self.cluster.retire()


def _land_copies(cluster: Cluster) -> bool:
    """Copies land as late as they can, so that a wrong byte count shows with all of them issued."""
    copies, cluster.in_flight = cluster.in_flight, []
    for land in copies:
        land()
    return bool(copies)


class _Card:
    def __init__(self, machine: Machine, translation: Translation) -> None:
        self._machine, self._translation, program = machine, translation, machine.program
        self._each = (straight_steps(program.body) + 100) * program.warps * program.cluster_size
        self._seats = seats(program, machine.sms)
        self._waiting: list[_Resident] = []
        self._started: set[int] = set()
        if program.plan.cooperative and program.clusters > self._seats:
            raise fault(
                "resources",
                f"A cooperative launch needs all its {self._ctas(program.clusters)} on the card at "
                f"once, and {machine.sms} SMs hold {self._ctas(self._seats)} of this size.",
            )

    def _ctas(self, clusters: int) -> str:
        count = clusters * self._machine.program.cluster_size
        return f"{count:,} CTA{'s' * (count != 1)}"

    def run(self, indices: Sequence[int]) -> Iterator[Pause]:
        for done, index in enumerate(indices):
            if not 0 <= index < self._machine.program.clusters:
                raise fault("bad-arguments", f"The grid has no cluster {index}.")
            while len(self._waiting) == self._seats:
                if not (yield from self._take_turns()):
                    yield from self._last_chance()
            if index not in self._machine.stolen:
                self._require_steps(self._each * (len(indices) - done))
                yield from self._start(index)
        while self._waiting:
            if (yield from self._take_turns()):
                continue
            awaited = self._unstarted()[: min(len(self._waiting), self._seats - len(self._waiting))]
            for index in awaited:
                yield from self._start(index)
            if not awaited:
                yield from self._last_chance()

    def _unstarted(self) -> list[int]:
        """Those nearest to the one that has waited longest come first."""
        left = set(range(self._machine.program.clusters)) - self._started - self._machine.stolen
        oldest = min(resident.cluster.index for resident in self._waiting)
        return sorted(left, key=lambda index: abs(index - oldest))

    def _require_steps(self, more: int) -> None:
        if self._machine.steps + more > MAX_LAUNCH_STEPS:
            raise fault(
                "limit",
                f"The launch takes more than {MAX_LAUNCH_STEPS:,} steps of simulation. "
                "Simulate a smaller shape; `estimate` takes full-sized ones.",
            )

    def _start(self, index: int) -> Iterator[Pause]:
        self._started.add(index)
        self._machine.steps += self._each
        self._waiting.append(_Resident(self._machine, self._translation, index))
        yield from self._turn(self._waiting[-1])

    def _turn(
        self, resident: _Resident, patience: int = _POLLS_IN_A_TURN
    ) -> Generator[Pause, None, bool]:
        before = resident.steps
        advanced = yield from resident.turn(patience)
        self._machine.steps += resident.steps - before
        if not resident.running:
            self._waiting.remove(resident)
            resident.end()
        return advanced

    def _take_turns(self) -> Generator[Pause, None, bool]:
        """The order reverses each time, so that a chain of waits clears in one pass either way."""
        self._require_steps(0)
        self._waiting.reverse()
        advanced = False
        for resident in list(self._waiting):
            advanced |= yield from self._turn(resident)
        return advanced

    def _last_chance(self) -> Iterator[Pause]:
        """A loop may only look like a wait, so one cluster at each place gets a long turn."""
        self._waiting.sort(key=lambda resident: resident.cluster.index)
        places = {frozenset(w.op for w in r.waits.values()): r for r in reversed(self._waiting)}
        for resident in places.values():
            if (yield from self._turn(resident, FRUITLESS_POLLS)):
                return
        raise self._deadlock()

    def _deadlock(self) -> KernelError:
        first, unstarted = self._waiting[0], self._unstarted()
        waiting = self._ctas(len(self._waiting))
        advice = next(w.advice() for w in first.waits.values() if isinstance(w, OnOtherClusters))
        if unstarted:
            advice = (
                f"The card holds {waiting} of this size at once, and all of them wait, so the "
                f"other {self._ctas(len(unstarted))} can never start. Launch no more than fit, "
                "wait only for CTAs that have started, or go on in a second launch."
            )
        elif self._machine.program.clusters > 1:
            advice = f"Every CTA has started, and all that are left wait ({waiting}). {advice}"
        waits = {warp: replace(wait, advice=lambda: advice) for warp, wait in first.waits.items()}
        return deadlocks.report(first.cluster, waits)
