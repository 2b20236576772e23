"""Judge one case's data, in a child: simulate a kernel, or examine an observed value."""

import json
from dataclasses import dataclass, field
from typing import Any

import torch

from autograder import simulator
from autograder.compiler.assembly import generate
from autograder.compiler.errors import located
from autograder.compiler.lowering import lower
from autograder.compiler.program import Program
from autograder.compiler.serialise import load
from autograder.core.findings import Finding, KernelError
from autograder.exercises.spec import KernelExercise, ValueExercise
from autograder.exercises.traces import GLOBAL_LOADS
from autograder.grading.cases import Case, machine_size
from autograder.grading.patterns import TileMap
from autograder.grading.tensors import Arguments
from autograder.simulator import scheduler  # noqa: F401 (so that children start warm)
from autograder.simulator.results import Run

MAX_OBSERVED_CHARACTERS = 16_000_000
_GARBAGE = 96  # which every number format of a byte or more holds
_READS_OF_OUTPUTS = (*GLOBAL_LOADS, "atom.global")


@dataclass
class Outcome:
    findings: list[Finding] = field(default_factory=list)
    run: Run | None = None
    observed: Any = None
    tiles: TileMap | None = None
    notes: list[Finding] = field(default_factory=list)
    missing: list[str | None] = field(default_factory=list)  # for each technique


def lowered(payload: str, arch: str) -> Program:
    kernel = load(payload)
    try:
        return lower(kernel, arch)
    except KernelError as error:
        finding = error.finding
    if finding.kind == "unsupported":
        generate(kernel, arch)  # if TVM refuses the kernel too, its reason is the real one
    raise KernelError(finding)


def run_kernel(exercise: KernelExercise, case: Case, payload: str) -> Outcome:
    return run_program(exercise, case, lowered(payload, exercise.arch))


def run_program(exercise: KernelExercise, case: Case, program: Program) -> Outcome:
    arguments = Arguments(exercise, case)
    run = _simulate(program, arguments)
    outcome = Outcome(list(run.findings), run, notes=run.notes)
    if any(finding.severity == "fault" for finding in run.findings):
        return outcome
    if changed := arguments.changed_input():
        outcome.findings.insert(0, changed)
    elif mismatch := arguments.mismatch():
        early = _output_read_early(program, arguments, run)
        outcome.findings.insert(0, early or mismatch[0])
        outcome.tiles = None if early else mismatch[1]
    elif case.shape == exercise.cases[0] and (early := _output_read_early(program, arguments, run)):
        outcome.findings.insert(0, early)  # `max` and `min` ignore the NaN that outputs start as
    else:
        outcome.missing = [t.missing_in_case(run, case.shape) for t in exercise.techniques]
    return outcome


def _simulate(program: Program, arguments: Arguments) -> Run:
    exercise = arguments.exercise
    sms = machine_size(exercise, arguments.case.shape)
    return simulator.simulate(program, *arguments, arch=exercise.arch, sms=sms)


def _output_read_early(program: Program, arguments: Arguments, run: Run) -> Finding | None:
    """Whether the result depends on what an output held at first, found by changing that."""
    for name in arguments.exercise.outputs:
        own = arguments.own_names(program)[name]
        reads = [u for u in run.usage if u.buffer == own and u.instruction in _READS_OF_OUTPUTS]
        if not reads:
            continue
        again = Arguments(arguments.exercise, arguments.case)
        first, second = arguments.tensor(name).double(), again.tensor(name)
        signs = torch.arange(1, second.numel() + 1).reshape(second.shape) % 2 * 2 - 1
        start = second.copy_(_GARBAGE * signs).to(torch.float64, copy=True)
        _simulate(program, again)
        second = second.double()
        written = (second != start) | ~arguments.unwritten(name)
        if (written & ~second.isclose(first, 0, 0, equal_nan=True)).any():
            return located(
                "uninitialised",
                f"Wrong result: `{own}` was read before it held a value.",
                list(dict.fromkeys(use.location for use in reads if use.location)),
                "An output starts as whatever was in memory, not as zero. Store with `=` in place "
                "of `+=`, or sum in a local variable and store that once.",
            )
    return None


def examine_value(exercise: ValueExercise, case: Case, payload: str) -> Outcome:
    if len(payload) > MAX_OBSERVED_CHARACTERS:
        megabytes = MAX_OBSERVED_CHARACTERS // 10**6
        return Outcome([Finding("limit", f"Your function gave over {megabytes} MB of results.")])
    try:
        observed = json.loads(payload)
        wrong = exercise.fault(observed, case.shape, case.seed)
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError):
        shown = payload if len(payload) <= 200 else f"{payload[:200]}…"
        message = f"Your function's result is not of the form that is asked for: {shown}"
        return Outcome([Finding("wrong-result", message)])
    return Outcome([Finding("wrong-result", wrong)] if wrong else [], observed=observed)
