"""Launches that start before the one ahead of them has ended."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from autograder.compiler.program import Instruction, Program, walk
from autograder.exercises.dataflow import Traced
from autograder.exercises.serving.decode import contiguous, problem
from autograder.exercises.spec import KernelExercise, Shape, Technique, Tensors
from autograder.exercises.traces import GLOBAL_LOADS, own_name, programs
from autograder.isa.control import GRID_DEPENDENCY
from autograder.timing.results import Estimate


def _actions(launch: Program) -> Iterator[str]:
    for statement in walk(launch.body):
        if isinstance(statement, Instruction) and statement.record in GRID_DEPENDENCY:
            yield statement.modifiers["action"]


def _in_series(estimate: Estimate, shape: Shape) -> str | None:
    if not isinstance(estimate, Traced) or not estimate.dataflow:
        return None
    launches = estimate.dataflow.launches
    if len(launches) == 1:
        return "There is only one launch, so nothing overlaps."
    for number, (ahead, launch) in enumerate(zip(launches, launches[1:], strict=False), 2):
        if not launch.plan.dependent:
            return f"Launch {number} is an ordinary one. Give it the attribute `DEPENDENT`."
        if all(action == "wait" for action in _actions(ahead)):
            return (
                f"Launch {number - 1} never runs `launch_dependents`, so launch {number} cannot "
                "start until all its CTAs have ended."
            )
    return None


def _waits_first(estimate: Estimate, shape: Shape) -> str | None:
    """Whether no warp of the first CTA loads keys, and then waits for the launch ahead."""
    keys = own_name(estimate, "K")
    for steps in programs(estimate):
        fetched = False
        for step in steps:
            if step.instruction == "mma.sync":
                break
            if fetched and step.instruction == "griddepcontrol.wait":
                return None
            fetched |= step.instruction in GLOBAL_LOADS and step.buffer == keys
    return (
        f"No load of `{keys}` starts before `griddepcontrol.wait`. The cache does not depend on "
        "the launch ahead, so fill the ring first."
    )


def _step_arguments(shape: Shape, generator: torch.Generator) -> Tensors:
    given = dict(problem.arguments(shape, generator))
    angles = 2 * torch.pi * torch.rand(shape["_requests"], 64, generator=generator)
    return {"X": given.pop("Q"), "Cos": angles.cos(), "Sin": angles.sin(), **given}


def _step(given: Tensors, shape: Shape, rows: Any) -> Tensors:
    low, high = given["X"].double().chunk(2, -1)
    cos, sin = given["Cos"][:, None], given["Sin"][:, None]
    Q = torch.cat([low * cos - high * sin, high * cos + low * sin], -1).half()
    return problem.oracle({**given, "Q": Q}, shape, rows)


_OVERLAPPED = Technique("Each launch overlaps the one ahead", 2, _in_series)

DEPENDENT = replace(
    contiguous.DECODE,
    id="serving.dependent",
    title="A merge that starts early",
    hints=(),
    cases=[{**contiguous.CASES[0], "_keys": 257}, contiguous.CASES[1]],  # two parts, and one
    result_points=2,
    techniques=[_OVERLAPPED],
    speed_points=0,
)

# A large query would turn its rounding into a large error in the scores, so none is "wide".
PROLOGUE = KernelExercise(
    id="serving.prologue",
    title="Load the cache while the queries are made",
    domain=contiguous.DOMAIN,
    cases=[{**case, "_scores": "random"} for case in contiguous.CASES[1::2]],
    draw=lambda random: {**contiguous.draw(random), "_scores": "random"},
    timed=contiguous.TIMED,
    arguments=_step_arguments,
    outputs=("Out",),
    oracle=_step,
    tolerance=problem.tolerance,
    result_points=4,
    techniques=[_OVERLAPPED, Technique("The ring fills before the wait", 2, _waits_first)],
    speed_points=2,
)

EXERCISES = [DEPENDENT, PROLOGUE]
