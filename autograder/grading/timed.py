"""The timed shape: assemble it and model it side by side, and make sure that it does the work."""

import contextlib
import multiprocessing
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from random import Random
from typing import Any, Self

from autograder import simulator, timing
from autograder.compiler.assembly import assemble
from autograder.compiler.lowering import lower
from autograder.compiler.program import Program
from autograder.compiler.serialise import load
from autograder.core.findings import Finding
from autograder.exercises.spec import KernelExercise
from autograder.grading import children
from autograder.grading.cases import Case, machine_size
from autograder.grading.tensors import Arguments, input_changed
from autograder.timing.results import Estimate

# A spot check runs up to this many clusters, and fewer where they would exceed this much work.
_SPOT_CLUSTERS = 8
_SPOT_FLOPS = 300_000_000
_WHOLE = 1 - 1e-9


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


class TimedRun:
    """Starts at once. With `spots`, clusters that it draws are also run with real data."""

    def __init__(
        self,
        exercise: KernelExercise,
        case: Case,
        payload: str,
        assembled: bool,
        spots: Random | None = None,
    ) -> None:
        self._exercise, self._case, self._payload, self._spots = exercise, case, payload, spots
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
        modelled = self._modelling.result(children.RUN_SECONDS)
        return modelled, self._assembly.result(children.RUN_SECONDS) if self._assembly else None

    def _assemble(self, announce: Callable[[Resources], None]) -> Resources:
        made = assemble(load(self._payload), self._exercise.arch)
        resources = Resources(
            made.registers, made.spill_bytes, made.stack_bytes, made.shared_bytes, made.notes[:3]
        )
        announce(resources)
        return resources

    def _model(self, resources: Callable[[], Resources | None]) -> Estimate:
        program = lower(load(self._payload), self._exercise.arch)
        arguments = Arguments(self._exercise, self._case)
        modelled = timing.estimate(program, *arguments, gpu=self._exercise.gpu, resources=resources)
        if self._spots and not modelled.findings:
            modelled.findings = _work_left_out(program, arguments, modelled) or _spot_check(
                program, arguments, modelled, self._spots
            )
        return modelled


def _work_left_out(program: Program, arguments: Arguments, modelled: Estimate) -> list[Finding]:
    exercise = arguments.exercise
    # Arguments go by position, so the kernel's names for them may be its own.
    own: dict[str, Any] = dict(zip(arguments.named, program.params, strict=True))

    def lacking(message: str) -> list[Finding]:
        return [Finding("wrong-result", f"At the timed shape, the kernel {message}")]

    for name in (own[name].name for name in exercise.outputs):
        if (share := modelled.written_share.get(name, 1)) < _WHOLE:
            return lacking(f"leaves {_percent(1 - share)} of `{name}` never written.")
    for name in (own[name].name for name in arguments.inputs):
        if modelled.written_share.get(name, 0) > 0:
            return [input_changed(name)]
        if exercise.reads_all_inputs and (share := modelled.read_share.get(name, 1)) < _WHOLE:
            return lacking(
                f"never reads {_percent(1 - share)} of `{name}`, which the result needs."
            )
    done = modelled.counters["tensor_flops"]
    if done < (needed := exercise.minimum_tensor_flops(arguments.case.shape)):
        return lacking(
            f"does {done:,} FLOP on the tensor cores, and the exercise needs {needed:,}."
        )
    return []


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def _spot_check(
    program: Program, arguments: Arguments, modelled: Estimate, random: Random
) -> list[Finding]:
    exercise = arguments.exercise
    sms = machine_size(exercise, arguments.case.shape)
    affordable = int(_SPOT_FLOPS * program.clusters // max(modelled.flops, 1))
    count = min(max(affordable, 1), _SPOT_CLUSTERS)
    order = random.sample(range(program.clusters), program.clusters)
    if count > 1:  # the last cluster has the ragged edge
        order = sorted(order, key=lambda cluster: cluster != program.clusters - 1)
    arguments.poison()
    # Clusters that write nothing prove nothing, so go on to others.
    while order and all(arguments.unwritten(name).all() for name in exercise.outputs):
        chosen, order, count = sorted(order[:count]), order[count:], count * 4
        run = simulator.simulate(program, *arguments, arch=exercise.arch, sms=sms, clusters=chosen)
        if run.findings:
            return run.findings
    finding = arguments.changed_input() or arguments.sampled_mismatch(random)
    return [finding] if finding else []
