"""Runs a launch: one cluster at a time, and each of its warps until it blocks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from autograder.compiler.program import Instruction, Note, Program
from autograder.core.cards import nearest_card
from autograder.core.findings import KernelError, fault
from autograder.simulator import costs, deadlocks
from autograder.simulator.arguments import Arguments, launch_of
from autograder.simulator.instructions import barriers, handler_for, housekeeping, tensor_memory
from autograder.simulator.machine import MAX_LAUNCH_STEPS, Cluster, Machine, Wait, Warp
from autograder.simulator.results import Run
from autograder.simulator.translate import Translation, straight_steps

FRUITLESS_POLLS = 2000
_BLAS = ThreadpoolController()


@dataclass(frozen=True)
class Pause:
    """`warp` is about to run `instruction`. Its CTA, cluster and machine can be read through it."""

    warp: Warp
    instruction: Instruction | Note
    waits: Mapping[Warp, Wait]  # what each warp last waited for, which may be ready by now


class Execution:
    """A run that can stop before the instructions that `pauses_before` picks.

    Stopping changes nothing: the warps take the same turns and `run` ends the same.
    """

    def __init__(
        self,
        program: Program,
        arguments: Arguments,
        sms: int | None = None,
        clusters: Sequence[int] | None = None,
        pauses_before: Callable[[Instruction], bool] | None = None,
    ) -> None:
        if sms is not None and sms < 1:
            raise fault("bad-arguments", f"`sms` must be at least 1, not {sms}.")
        self.run = Run(launch=launch_of(program))
        self.machine = Machine(
            program, arguments, sms or nearest_card(program.arch).sms, checks=True
        )
        chosen = range(program.clusters) if clusters is None else clusters
        self._pauses = self._execute(chosen, pauses_before)

    def resume(self, until: Callable[[Pause], bool] = lambda pause: True) -> Pause | None:
        """Show `until` each pause, and stop at the first that it accepts. None is the end."""
        with _quiet_arithmetic():
            return next(filter(until, self._pauses), None)

    def finish(self) -> Run:
        self.resume(until=lambda pause: False)
        return self.run

    def _execute(
        self, clusters: Sequence[int], pauses_before: Callable[[Instruction], bool] | None
    ) -> Iterator[Pause]:
        run, machine = self.run, self.machine
        try:
            translation = Translation(machine.program.body, handler_for, pauses_before)
            yield from _run_clusters(machine, translation, clusters)
        except KernelError as error:
            machine.verdicts.stop(error)
        run.findings, run.notes = machine.verdicts.conclusion(), machine.verdicts.notes
        run.usage, run.trace = list(machine.usage.values()), machine.trace
        run.counters = costs.totals(run.usage)


def execute(
    program: Program, arguments: Arguments, sms: int | None, clusters: Sequence[int] | None
) -> Run:
    return Execution(program, arguments, sms, clusters).finish()


def run_clusters(machine: Machine, translation: Translation, indices: Sequence[int]) -> None:
    with _quiet_arithmetic():
        for _ in _run_clusters(machine, translation, indices):
            pass


@contextmanager
def _quiet_arithmetic() -> Iterator[None]:
    # The matrices are small, so BLAS threads only get in each other's way.
    with np.errstate(all="ignore"), _BLAS.limit(limits=1, user_api="blas"):
        yield


def _run_clusters(
    machine: Machine, translation: Translation, indices: Sequence[int]
) -> Iterator[Pause]:
    program = machine.program
    each = (straight_steps(program.body) + 100) * program.warps * program.cluster_size
    for done, index in enumerate(indices):
        if not 0 <= index < program.clusters:
            raise fault("bad-arguments", f"The grid has no cluster {index}.")
        if index in machine.stolen:
            continue
        if machine.steps + each * (len(indices) - done) > MAX_LAUNCH_STEPS:
            raise fault(
                "limit",
                f"The launch takes more than {MAX_LAUNCH_STEPS:,} steps of simulation. "
                "Simulate a smaller shape; `estimate` takes full-sized ones.",
            )
        cluster = Cluster(machine, index)
        running = {warp: translation.run(warp) for warp in cluster.warps}
        try:
            yield from _run_cluster(cluster, running)
        except ZeroDivisionError as error:
            raise translation.division_by_zero(error) from None
        machine.steps += each + sum(warp.steps for warp in cluster.warps)
        machine.tracing = False
        cluster.retire()


def _run_cluster(cluster: Cluster, running: dict[Warp, Iterator[Any]]) -> Iterator[Pause]:
    waits: dict[Warp, Wait] = {}
    fruitless = 0
    while running:
        moved, progress = False, cluster.progress
        for warp, steps in list(running.items()):
            if warp in waits and not waits[warp].ready():
                continue
            wait = next(steps, None)
            while isinstance(wait, (Instruction, Note)):
                yield Pause(warp, wait, waits)
                wait = next(steps, None)
            moved |= wait is None or not wait.polling
            if wait:
                waits[warp] = wait
                continue
            del running[warp]
            waits.pop(warp, None)
            warp.finished = True
            barriers.account_for_exit(warp)
        if moved or progress != cluster.progress:
            fruitless = 0
        elif not _land_copies(cluster):
            fruitless += 1
            if fruitless > FRUITLESS_POLLS or not any(wait.polling for wait in waits.values()):
                raise deadlocks.report(cluster, waits)
    _land_copies(cluster)
    housekeeping.check_exit(cluster)
    for cta in cluster.ctas:
        tensor_memory.check_freed(cta)


def _land_copies(cluster: Cluster) -> bool:
    """Copies land as late as they can, so that a wrong byte count shows with all of them issued."""
    copies, cluster.in_flight = cluster.in_flight, []
    for land in copies:
        land()
    return bool(copies)
