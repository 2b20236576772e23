"""The timed shape: assemble it and model it side by side, then inspect it."""

import contextlib
import multiprocessing
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from random import Random
from typing import Self

from autograder import timing
from autograder.compiler.assembly import assemble
from autograder.compiler.lowering import lower
from autograder.compiler.serialise import load
from autograder.exercises.spec import KernelExercise
from autograder.grading import children
from autograder.grading.cases import Case
from autograder.grading.inspection import Inspection, Inspector
from autograder.grading.tensors import Arguments
from autograder.timing.results import Estimate


@dataclass(frozen=True)
class Resources:
    registers: int
    spill_bytes: int
    stack_bytes: int
    shared_bytes: int
    notes: tuple[str, ...]


@cache
def _warm_up() -> None:
    """Load the time model's compiled code once, here, and not in every child."""
    timing.warm_up()


def is_warm() -> bool:
    return _warm_up.cache_info().currsize > 0


class TimedRun:
    """Starts at once. With `spots`, which draws clusters to run, it also makes an `inspection`."""

    def __init__(
        self,
        exercise: KernelExercise,
        case: Case,
        payload: str,
        assembled: bool,
        spots: Random | None = None,
    ) -> None:
        self._exercise, self._case, self._payload, self._spots = exercise, case, payload, spots
        self.inspection = Inspection()
        with contextlib.ExitStack() as stack:
            reader, writer = map(stack.enter_context, multiprocessing.Pipe(duplex=False))
            self._assembly = None
            if assembled:
                work = children.start(lambda: self._assemble(writer.send), "Assembling the kernel")
                self._assembly = stack.enter_context(work)
            writer.close()  # so that the model stops waiting if assembly fails

            _warm_up()

            def resources() -> Resources | None:
                with contextlib.suppress(EOFError):
                    return reader.recv()
                return None

            model = children.start(lambda: self._model(resources), "Timing the kernel")
            self._modelling = stack.enter_context(model)
            self._running = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def result(self) -> tuple[Estimate, Resources | None]:
        """Faults are the estimate's findings, or a `KernelError`."""
        # Lowering speaks first: it refuses foreign CUDA text, which the assembler would quote.
        modelled, self.inspection = self._modelling.result(children.RUN_SECONDS)
        return modelled, self._assembly.result(children.RUN_SECONDS) if self._assembly else None

    def _assemble(self, announce: Callable[[Resources], None]) -> Resources:
        made = assemble(load(self._payload), self._exercise.arch)
        resources = Resources(
            made.registers, made.spill_bytes, made.stack_bytes, made.shared_bytes, made.notes[:3]
        )
        announce(resources)
        return resources

    def _model(self, resources: Callable[[], Resources | None]) -> tuple[Estimate, Inspection]:
        program = lower(load(self._payload), self._exercise.arch)
        arguments = Arguments(self._exercise, self._case)
        inspector = self._spots and Inspector(program, arguments, self._spots)
        if inspector:
            inspector.begin()
        modelled = timing.estimate(program, *arguments, gpu=self._exercise.gpu, resources=resources)
        if modelled.findings or not inspector:
            return modelled, Inspection()
        return modelled, inspector.inspect(modelled)
