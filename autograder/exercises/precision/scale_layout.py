"""Where a scale lies in global memory, and its way into tensor memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from autograder.exercises.numbers import as_numbers
from autograder.exercises.precision import formats
from autograder.exercises.spec import KernelExercise, Shape, Technique, Tensors, ValueExercise
from autograder.exercises.traces import carried_by


def offsets(rows: int, columns: int) -> np.ndarray:
    """The byte at which each scale lies."""
    return formats.untiled(torch.arange(rows * columns).view(rows // 128, -1, 512)).numpy()


def _observe(answer: Callable[..., Any], shape: Shape, seed: int) -> Any:
    places = np.ndindex(shape["rows"], shape["columns"])
    return as_numbers([answer(row, column, shape["columns"]) for row, column in places])


def _fault(observed: Any, shape: Shape, seed: int) -> str | None:
    expected = offsets(shape["rows"], shape["columns"])
    if len(observed) != expected.size or any(type(value) is not int for value in observed):
        return "Return one integer."
    got = np.reshape(observed, expected.shape)
    if (got == expected).all():
        return None
    row, column = np.argwhere(got != expected)[0]
    if (got.ravel() == np.arange(got.size)).all():
        cause = "That is row-major order, and the tensor core needs tiles."
    elif (got[:128, :4] == expected[:128, :4]).all():
        cause = "The first tile is right. Tiles of the same 128 rows follow each other."
    else:
        cause = "Within a tile, a line of 16 bytes has four scales each of four rows, 32 apart."
    return (
        f"The scale layout is wrong. With {shape['columns']} scales in a row, scale {column} of "
        f"row {row} belongs at byte {expected[row, column]}, not {got[row, column]}. {cause}"
    )


def _tiles(shape: Shape, generator: torch.Generator) -> Tensors:
    tiles = shape["tiles"]
    scales = torch.randint(127, (tiles, 512), generator=generator, dtype=torch.uint8)
    return {"SF": scales, "Cells": torch.empty(128, 4 * tiles, dtype=torch.int32)}


def _cells(given: Tensors, shape: Shape, rows: Any) -> Tensors:
    words = given["SF"].view(torch.int32).view(-1, 32, 4)
    return {"Cells": words.transpose(0, 1).flatten(1).repeat(4, 1)[rows]}


def _diagnose(given: Tensors, shape: Shape) -> str | None:
    got, expected = given["Cells"], _cells(given, shape, slice(None))["Cells"]
    if got[:, :4].equal(expected[:, :4]):
        cause = "the first tile is right. Each has 512 bytes and four columns of its own"
    elif got[:8, :4].equal(expected[:8, :4]):
        cause = "the first eight lines are right. The stride is the bytes that eight lines take"
    else:
        cause = "even the first eight lines differ. A scale tile has no swizzle"
    return f"The scale layout is wrong: {cause}."


EXERCISES = [
    ValueExercise(
        id="precision.scale_layout",
        title="The tiled order of scales",
        domain="rows is a multiple of 128, and columns of 4",
        cases=[{"rows": 128, "columns": 4}, {"rows": 256, "columns": 12}],
        draw=lambda random: {"rows": 384, "columns": 4 * random.randint(1, 8)},
        observe=_observe,
        fault=_fault,
        result_points=3,
    ),
    KernelExercise(
        id="precision.scale_copy",
        title="Scales into tensor memory",
        domain="1 to 8 tiles",
        cases=[{"tiles": 1}, {"tiles": 3}],
        draw=lambda random: {"tiles": random.randint(1, 8)},
        timed={"tiles": 4},
        arguments=_tiles,
        outputs=("Cells",),
        oracle=_cells,
        diagnose=_diagnose,
        result_points=3,
        techniques=[
            Technique("By tcgen05.cp", 2, carried_by(["tcgen05.cp"], "`tcgen05.cp`", "SF"))
        ],
    ),
]
