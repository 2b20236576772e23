"""The lesson "Hand-offs with mbarriers"."""

from collections.abc import Callable
from itertools import dropwhile, takewhile
from typing import Any

import torch

from autograder.exercises.memory.evidence import through_shared
from autograder.exercises.numbers import as_numbers
from autograder.exercises.spec import (
    KernelExercise,
    Shape,
    Technique,
    Tensors,
    Tolerance,
    ValueExercise,
)
from autograder.exercises.traces import (
    SHARED_LOADS,
    bytes_fetched,
    programs,
    used,
    warps_running,
)
from autograder.simulator.results import Step
from autograder.timing.results import Estimate

_LAPS = 5


def _rows(shape: Shape, generator: torch.Generator) -> Tensors:
    return {"X": torch.randn(shape["producers"], 32, generator=generator), "Y": torch.empty(32)}


def _items(shape: Shape, generator: torch.Generator) -> Tensors:
    x = torch.randn(shape["items"], 32, generator=generator)
    return {"X": x, "Y": torch.empty_like(x)}


def _not_handed_off(estimate: Estimate, shape: Shape) -> str | None:
    if not used(estimate, "mbarrier.wait"):
        return "No warp waits on an mbarrier."
    for steps in programs(estimate):
        for step in dropwhile(lambda step: step.instruction != "st.shared", steps):
            if step.instruction == "bar.sync":
                return f"Warp {step.warp} delivers its data, then stops at a barrier for threads."
    if both := warps_running(estimate, "st.shared") & warps_running(estimate, *SHARED_LOADS):
        return f"Warp {min(both)} both writes and reads the data. Hand it to another warp."
    return through_shared("X")(estimate, shape)


def _producer_waits(estimate: Estimate, shape: Shape) -> str | None:
    for steps in programs(estimate):
        if {"st.shared", "mbarrier.wait"} <= {step.instruction for step in steps}:
            return f"Warp {steps[0].warp} is a producer, and waits. It needs only to arrive."
    return _not_handed_off(estimate, shape)


def _needs_no_arrival(step: Step) -> bool:
    # Up to a warp's first wait for parity 0, its waits can all pass on fresh barriers.
    return step.instruction != "mbarrier.wait" or step.detail["parity"] == 1


def _cannot_run_ahead(estimate: Estimate, shape: Shape) -> str | None:
    def slots_filled(steps: list[Step]) -> int:
        stores = (s for s in takewhile(_needs_no_arrival, steps) if s.instruction == "st.shared")
        return len({int(store.offsets.max()) for store in stores if store.offsets is not None})

    ahead = max(map(slots_filled, programs(estimate)), default=0)
    if ahead < shape["stages"]:
        return (
            f"The producer fills {ahead} of the {shape['stages']} slots before it depends on the "
            "consumer. It should wait only for the slot that it is about to write."
        )
    if bytes_fetched(estimate) > shape["items"] * 32 * 4:
        return "X is read more than once. The consumer should take its rows from the ring."
    return _not_handed_off(estimate, shape)


def _positions(answer: Callable[..., Any], case: Shape, seed: int) -> Any:
    stages = case["stages"]
    return [as_numbers(answer(item, stages)) for item in range(_LAPS * stages)]


def _wrong_position(observed: Any, case: Shape, seed: int) -> str | None:
    for item in range(_LAPS * case["stages"]):
        slot, producer, consumer = observed[item]
        lap, expected_slot = divmod(item, case["stages"])
        start = f"Item {item} is on lap {lap}, in slot {expected_slot}."
        if slot != expected_slot:
            return f"{start} You gave slot {slot!r:.20}."
        if consumer != lap % 2:
            return (
                f"{start} Loading it completes phase {lap} of that slot's `loaded`, but your "
                f"consumer waits with parity {consumer!r:.20}."
            )
        if producer != 1 - lap % 2:
            needed = f"needs phase {lap - 1} of `consumed`" if lap else "must pass a fresh barrier"
            return f"{start} The producer {needed}, but yours waits with parity {producer!r:.20}."
    return None


EXERCISES = [
    KernelExercise(
        id="engines.handoff",
        title="An mbarrier hand-off",
        domain="1 to 7 producer warps",
        cases=[{"producers": 2}, {"producers": 1}, {"producers": 7}],
        draw=lambda random: {"producers": random.randint(1, 7)},
        timed={"producers": 4},
        arguments=_rows,
        outputs=("Y",),
        oracle=lambda given, shape, rows: {"Y": given["X"].sum(0)[rows]},
        tolerance=lambda shape: Tolerance(absolute=1e-5),
        result_points=3,
        techniques=[Technique("producers arrive and go", 2, _producer_waits)],
    ),
    ValueExercise(
        id="engines.phases",
        title="Phases in a ring",
        domain="1 to 8 stages, and up to five laps",
        cases=[{"stages": 2}, {"stages": 1}, {"stages": 3}],
        draw=lambda random: {"stages": random.randint(1, 8)},
        observe=_positions,
        fault=_wrong_position,
        result_points=2,
    ),
    KernelExercise(
        id="engines.ring",
        title="A ring of buffers",
        domain="1 to 40 items through 1 to 4 stages",
        cases=[{"items": 5, "stages": 2}, {"items": 4, "stages": 1}, {"items": 14, "stages": 3}],
        draw=lambda random: {"items": random.randint(1, 40), "stages": random.randint(1, 4)},
        timed={"items": 24, "stages": 4},
        arguments=_items,
        outputs=("Y",),
        oracle=lambda given, shape, rows: {"Y": given["X"].cumsum(0)[rows]},
        tolerance=lambda shape: Tolerance(absolute=1e-4),
        result_points=4,
        techniques=[Technique("the producer runs ahead", 4, _cannot_run_ahead)],
    ),
]
