"""Runs a kernel's launches in their order."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
from threadpoolctl import ThreadpoolController

from autograder.compiler.program import Instruction, Program
from autograder.core.cards import nearest_card
from autograder.core.findings import KernelError, fault
from autograder.simulator import costs
from autograder.simulator.arguments import Arguments, launch_of
from autograder.simulator.instructions import handler_for
from autograder.simulator.machine import Machine
from autograder.simulator.residency import Pause as Pause
from autograder.simulator.residency import run_launch
from autograder.simulator.results import Run
from autograder.simulator.translate import Translation

_BLAS = ThreadpoolController()


class Execution:
    """A run that can stop before the instructions that `pauses_before` picks.

    Stopping changes nothing: the warps take the same turns and `run` ends the same. `later` has
    the launches after the first, and `clusters` is as for `simulate`. `machine` is the launch that
    is running.
    """

    def __init__(
        self,
        program: Program,
        arguments: Arguments,
        sms: int | None = None,
        clusters: Sequence[int] | Mapping[int, Sequence[int]] | None = None,
        pauses_before: Callable[[Instruction], bool] | None = None,
        later: Sequence[tuple[Program, Arguments]] = (),
    ) -> None:
        if sms is not None and sms < 1:
            raise fault("bad-arguments", f"`sms` must be at least 1, not {sms}.")
        launches = [(program, arguments), *later]
        self.run = Run(launch=[launch_of(each) for each, _ in launches][0])
        sms = sms or nearest_card(program.arch).sms
        machines = [Machine(*launch, sms, checks=True) for launch in launches]
        self.machine = machines[0]
        if later:
            self.machine.stream.adopt(machines)
        if not isinstance(clusters, Mapping):
            clusters = {} if clusters is None else {len(later): clusters}
        self._pauses = self._execute(machines, clusters, pauses_before)

    def resume(self, until: Callable[[Pause], bool] = lambda pause: True) -> Pause | None:
        """Show `until` each pause, and stop at the first that it accepts. None is the end."""
        with _quiet_arithmetic():
            return next(filter(until, self._pauses), None)

    def finish(self) -> Run:
        self.resume(until=lambda pause: False)
        return self.run

    def _execute(
        self,
        machines: list[Machine],
        clusters: Mapping[int, Sequence[int]],
        pauses_before: Callable[[Instruction], bool] | None,
    ) -> Iterator[Pause]:
        run = self.run
        try:
            for machine in machines:
                if machine is not self.machine:
                    machine.stream.begin(machine)
                    machine.steps, self.machine = self.machine.steps, machine
                translation = Translation(machine.program.body, handler_for, pauses_before)
                number, every = machines.index(machine), range(machine.program.clusters)
                yield from run_launch(machine, translation, clusters.get(number, every))
        except KernelError as error:
            machine.verdicts.stop(error)
        run.findings, run.notes = machine.verdicts.conclusion(), machine.verdicts.notes
        run.printed = str(machine.verdicts.printed)
        run.usage, run.trace = list(machine.usage.values()), machine.trace
        run.counters = costs.totals(run.usage)


def execute(
    program: Program, arguments: Arguments, sms: int | None, clusters: Sequence[int] | None
) -> Run:
    return Execution(program, arguments, sms, clusters).finish()


def run_clusters(machine: Machine, translation: Translation, indices: Sequence[int]) -> None:
    with _quiet_arithmetic():
        for _ in run_launch(machine, translation, indices):
            pass


@contextmanager
def _quiet_arithmetic() -> Iterator[None]:
    # The matrices are small, so BLAS threads only get in each other's way.
    with np.errstate(all="ignore"), _BLAS.limit(limits=1, user_api="blas"):
        yield
