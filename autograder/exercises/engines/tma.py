"""The lesson "TMA, the copy engine"."""

from itertools import takewhile
from random import Random
from typing import Any

import torch

from autograder.exercises.memory.evidence import conflicted, through_shared
from autograder.exercises.spec import KernelExercise, Shape, Technique, Tensors, Tolerance, all_of
from autograder.exercises.traces import (
    bytes_moved,
    carried_by,
    executions,
    programs,
)
from autograder.timing.results import Estimate

_RUN = 64


def _addends(shape: Shape, generator: torch.Generator) -> Tensors:
    a, b = (torch.randn(shape["m"], shape["n"], generator=generator) for _ in range(2))
    return {"A": a, "B": b.half(), "C": torch.empty_like(a)}


def _draw_addends(random: Random) -> Shape:
    height = random.choice((8, 16, 32, 64))
    return {"m": height * random.randint(1, 3), "n": 64 * random.randint(1, 3), "height": height}


def _not_by_tma(estimate: Estimate, instruction: str, size: int) -> str | None:
    """Says so unless `instruction` moved exactly `size` bytes over the grid."""
    moved = bytes_moved(estimate, instruction)
    if moved == size:
        return None
    verb = "loaded" if instruction == "tma.load" else "stored"
    advice = "One thread should issue each copy." if moved > size else "Let TMA move all of it."
    return f"TMA {verb} {moved:,} bytes, and the data is {size:,}. {advice}"


def _not_both_in_flight(estimate: Estimate, shape: Shape) -> str | None:
    if missing := _not_by_tma(estimate, "tma.load", shape["m"] * shape["n"] * (4 + 2)):
        return missing
    for steps in programs(estimate):
        names = [step.instruction for step in steps]
        early = list(takewhile(lambda name: name != "mbarrier.wait", names))
        if early.count("tma.load") < names.count("tma.load"):
            return "A load is issued after a wait, so the latencies add up. Issue both, then wait."
    return carried_by(["tma.load"], "TMA", "A", "B")(estimate, shape)


def _matrix(shape: Shape, generator: torch.Generator) -> Tensors:
    x = torch.randn(shape["m"], shape["n"], generator=generator)
    return {"X": x, "Y": torch.empty_like(x)}


def _not_stored(estimate: Estimate, shape: Shape) -> str | None:
    partly = _not_by_tma(estimate, "tma.store", shape["m"] * shape["n"] * 4)
    return partly or carried_by(["tma.store"], "a TMA store", "X")(estimate, shape)


def _batch(shape: Shape, generator: torch.Generator) -> Tensors:
    batch, rows, columns = shape["batch"], shape["rows"], shape["columns"]
    x = torch.randn(batch, rows, columns, generator=generator).half()
    return {"X": x, "Y": torch.empty(batch, rows, -(-columns // _RUN))}


def _run_sums(given: Tensors, shape: Shape, rows: Any) -> Tensors:
    runs = given["X"][rows].float().split(_RUN, dim=-1)
    return {"Y": torch.stack([run.sum(-1) for run in runs], dim=-1)}


def _not_one_box(estimate: Estimate, shape: Shape) -> str | None:
    issued = executions(estimate, "tma.load")
    ctas = estimate.launch.ctas if estimate.launch else 1
    if issued == ctas:
        return carried_by(["tma.load"], "TMA", "X")(estimate, shape)
    return f"A CTA issues {issued / ctas:.3g} TMA loads. One box of three dimensions covers it all."


EXERCISES = [
    KernelExercise(
        id="engines.tma_load",
        title="A TMA load with byte counting",
        domain="height is 8, 16, 32 or 64 and divides m; n is a multiple of 64",
        cases=[{"m": 8, "n": 64, "height": 8}, {"m": 64, "n": 192, "height": 32}],
        draw=_draw_addends,
        timed={"m": 2048, "n": 2048, "height": 32},
        arguments=_addends,
        outputs=("C",),
        oracle=lambda given, shape, rows: {"C": given["A"][rows] + given["B"][rows].float()},
        result_points=3,
        techniques=[Technique("two TMA loads in flight together", 3, _not_both_in_flight)],
    ),
    KernelExercise(
        id="engines.tma_store",
        title="A TMA store with its fence and drain",
        domain="m is a multiple of 32 and n of 64",
        cases=[{"m": 32, "n": 128}, {"m": 96, "n": 64}, {"m": 64, "n": 320}],
        draw=lambda random: {"m": 32 * random.randint(1, 3), "n": 64 * random.randint(2, 5)},
        timed={"m": 16384, "n": 256},
        arguments=_matrix,
        outputs=("Y",),
        oracle=lambda given, shape, rows: {"Y": given["X"][rows].relu()},
        result_points=3,
        teaches=("proxy-fence", "store-at-exit"),
        techniques=[Technique("stored by TMA", 3, _not_stored)],
    ),
    KernelExercise(
        id="engines.tma_box",
        title="A swizzled box with ragged edges",
        domain="any batch and rows; columns is a multiple of 8",
        cases=[
            {"batch": 1, "rows": 5, "columns": 8},
            {"batch": 2, "rows": 32, "columns": 64},
            {"batch": 3, "rows": 40, "columns": 136},
        ],
        draw=lambda random: {
            "batch": random.randint(1, 5),
            "rows": random.randint(1, 70),
            "columns": 8 * random.randint(1, 20),
        },
        timed={"batch": 31, "rows": 500, "columns": 200},
        arguments=_batch,
        outputs=("Y",),
        oracle=_run_sums,
        tolerance=lambda shape: Tolerance(absolute=1e-4),
        result_points=4,
        techniques=[
            Technique("one TMA box for each CTA", 2, _not_one_box),
            Technique("no bank conflicts", 2, all_of(conflicted, through_shared("X"))),
        ],
    ),
]
