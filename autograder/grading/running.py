"""Judge one case's data, in a child: simulate a kernel, or examine an observed value."""

import json
from dataclasses import dataclass, field
from typing import Any

from autograder import simulator
from autograder.compiler.assembly import generate
from autograder.compiler.lowering import lower
from autograder.compiler.program import Program
from autograder.compiler.serialise import load
from autograder.core.findings import Finding, KernelError
from autograder.exercises.spec import KernelExercise, ValueExercise
from autograder.grading.cases import Case, machine_size
from autograder.grading.patterns import TileMap
from autograder.grading.tensors import Arguments
from autograder.simulator import scheduler  # noqa: F401 (so that children start warm)
from autograder.simulator.results import Run

MAX_OBSERVED_CHARACTERS = 16_000_000


@dataclass
class Outcome:
    findings: list[Finding] = field(default_factory=list)
    run: Run | None = None
    observed: Any = None
    tiles: TileMap | None = None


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
    program = lowered(payload, exercise.arch)
    arguments = Arguments(exercise, case)
    run = simulator.simulate(
        program, *arguments, arch=exercise.arch, sms=machine_size(exercise, case.shape)
    )
    if run.findings:
        return Outcome(run.findings, run)
    if changed := arguments.changed_input():
        return Outcome([changed], run)
    if mismatch := arguments.mismatch():
        return Outcome([mismatch[0]], run, tiles=mismatch[1])
    return Outcome(run=run)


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
