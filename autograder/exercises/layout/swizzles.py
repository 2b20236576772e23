"""The lesson "Padding and swizzles"."""

from collections.abc import Callable
from dataclasses import replace
from random import Random
from typing import Any

import numpy as np

from autograder.core.findings import fault
from autograder.exercises.layout.banks import CHUNK_BYTES, hardware_swizzle, wavefronts
from autograder.exercises.layout.mappings import Rule
from autograder.exercises.layout.placement import Place, Placement, place
from autograder.exercises.memory.evidence import conflicted, through_shared, uncoalesced
from autograder.exercises.memory.first_kernels import TRANSPOSE
from autograder.exercises.numbers import as_numbers
from autograder.exercises.spec import Shape, Technique, ValueExercise, all_of
from autograder.exercises.traces import (
    described,
    used,
)
from autograder.timing.results import Estimate

_ITEMSIZES = (1, 2, 4)
_XOR_TILE = (64, 32)
_TRANSPOSE_TILE_BYTES = 64 * 64 * 4


def _padded(case: Shape, row: int, column: int) -> list[Place]:
    odd_chunks = case["columns"] * case["itemsize"] // CHUNK_BYTES | 1
    return [place(m=row * odd_chunks * CHUNK_BYTES // case["itemsize"] + column)]


def _wrong_stride(placement: Placement, case: Shape) -> str | None:
    if placement.axes != ["m"] or len(placement.places[0]) != 1:
        return None
    starts = placement.offsets()[:8, 0] * case["itemsize"]
    stride = int(starts[1] - starts[0])
    if stride < case["columns"] * case["itemsize"]:
        return None
    if stride % CHUNK_BYTES:
        return f"Your rows are {stride} bytes apart, so they are not aligned to 16 bytes."
    if (passes := wavefronts(starts, CHUNK_BYTES)) > 1:
        return (
            f"With rows {stride} bytes apart, a column of eight chunks takes {passes} wavefronts."
        )
    if placement.places[case["columns"]] != tuple(_padded(case, 1, 0)):
        return "That has no conflicts, but a smaller stride has none either."
    return None


def _draw_padding(random: Random) -> Shape:
    itemsize = random.choice(_ITEMSIZES)
    columns = random.randint(1, 16) * CHUNK_BYTES // itemsize
    return {"rows": random.choice((8, 16)), "columns": columns, "itemsize": itemsize}


def _tabulate_columns(answer: Callable[..., Any], case: Shape, seed: int) -> Any:
    offsets = np.zeros(_XOR_TILE, np.int64)
    for row, column in np.ndindex(_XOR_TILE):
        stored = answer(row, column, case["vector"])
        if as_numbers(stored) not in ([place] for place in range(32)):
            message = f"Element ({row}, {column}) goes to {stored!r:.40}, not to a column 0 to 31."
            raise fault("wrong-result", message)
        offsets[row, column] = 32 * row + as_numbers(stored)[0]
    return Placement.from_offsets(offsets).to_json()


def _not_a_swizzle(observed: Any, case: Shape, seed: int) -> str | None:
    vector, columns = case["vector"], np.arange(32)
    together = 32 // vector
    offsets = Placement.from_json(observed).offsets().reshape(_XOR_TILE)
    for row, stored in enumerate(offsets - 32 * np.arange(len(offsets))[:, None]):
        if sorted(stored) != list(columns):
            return f"In row {row}, some elements share a column: {stored.tolist()}."
        if (
            stored != stored[columns - columns % vector] // vector * vector + columns % vector
        ).any():
            return (
                f"Row {row} is stored as {stored.tolist()}, which breaks up vectors of {vector}. "
                "The bits of the column that count within a vector must stay as they are."
            )
        if (strays := np.flatnonzero(stored[stored] != columns)).size:
            column = strays[0]
            return (
                f"In row {row}, column {column} goes to {stored[column]}, but that goes to "
                f"{stored[stored[column]]}. The function should undo itself, as XOR does."
            )
    for top in range(len(offsets) - together + 1):
        for column in range(0, 32, vector):
            passes = wavefronts(offsets[top : top + together, column] * 4, vector * 4)
            if passes > 1:
                return (
                    f"Reading column {column} of rows {top} to {top + together - 1} takes {passes} "
                    f"wavefronts. Each of those {together} rows needs an order of its own."
                )
    return None


def _swizzled(case: Shape, row: int, column: int) -> list[Place]:
    address = row * case["row_bytes"] + column * case["itemsize"]
    return [place(m=int(hardware_swizzle(address, case["row_bytes"])) // case["itemsize"])]


def _wrong_swizzle(placement: Placement, case: Shape) -> str | None:
    if placement.axes != ["m"] or len(placement.places[0]) != 1:
        return None
    per_chunk = CHUNK_BYTES // case["itemsize"]
    offsets = placement.offsets().ravel()
    moved = np.bitwise_or.reduce(offsets ^ np.arange(offsets.size))
    if not moved:
        return "Nothing in this tile is swizzled."
    if moved % per_chunk:
        return (
            f"Your swizzle breaks up chunks, which are {per_chunk} elements here: keep more bits."
        )
    if moved != case["row_bytes"] // case["itemsize"] - per_chunk:
        return "The bits that change should be those that count chunks in a row, in elements."
    return "The right bits change. They should be XORed with those that count lines of 128 bytes."


def _wasted_sectors(estimate: Estimate, shape: Shape) -> str | None:
    waste = uncoalesced(estimate, shape)
    narrow = [usage for usage in used(estimate, "st.global") if usage.width < CHUNK_BYTES]
    if waste and narrow:
        return (
            f"{waste} Here {described(narrow[0])} moves only {narrow[0].width} bytes per thread. "
            "`Tx.copy` splits a chunk unless it can see the factor of 4 in the slice's start: "
            "write the start in place, or name it with `T.meta_var`."
        )
    return waste


def _padded_tile(estimate: Estimate, shape: Shape) -> str | None:
    size = estimate.launch.shared_bytes if estimate.launch else 0
    if size > _TRANSPOSE_TILE_BYTES:
        return (
            f"A CTA uses {size:,} bytes of shared memory, and the tile is "
            f"{_TRANSPOSE_TILE_BYTES:,}. Use a swizzle in place of padding."
        )
    return conflicted(estimate, shape)


_PADDING = Rule(lambda c: (c["rows"], c["columns"]), _padded, _wrong_stride)
_MODES = Rule(lambda c: (c["rows"], c["row_bytes"] // c["itemsize"]), _swizzled, _wrong_swizzle)

EXERCISES = [
    ValueExercise(
        id="layout.padding",
        title="Padding",
        domain="8 or 16 rows of 1 to 16 chunks; elements of 1, 2 or 4 bytes",
        cases=[
            {"rows": 8, "columns": 64, "itemsize": 2},
            {"rows": 16, "columns": 12, "itemsize": 4},
            {"rows": 16, "columns": 24, "itemsize": 4},
            {"rows": 8, "columns": 256, "itemsize": 1},
        ],
        draw=_draw_padding,
        observe=_PADDING.observe,
        fault=_PADDING.fault,
        result_points=3,
    ),
    ValueExercise(
        id="layout.xor",
        title="An XOR swizzle by hand",
        domain="64 rows of 32 floats, read in vectors of 1, 2 or 4",
        cases=[{"vector": 4}, {"vector": 2}, {"vector": 1}],
        draw=lambda random: {"vector": random.choice((1, 2, 4))},
        observe=_tabulate_columns,
        fault=_not_a_swizzle,
        result_points=3,
    ),
    ValueExercise(
        id="layout.swizzles",
        title="The 32, 64 and 128-byte swizzles",
        domain="8, 16 or 24 rows of 32, 64 or 128 bytes; elements of 1, 2 or 4 bytes",
        cases=[
            {"rows": 16, "row_bytes": row_bytes, "itemsize": itemsize}
            for row_bytes, itemsize in ((128, 2), (64, 2), (32, 4), (64, 1))
        ],
        draw=lambda random: {
            "rows": random.choice((8, 16, 24)),
            "row_bytes": random.choice((32, 64, 128)),
            "itemsize": random.choice(_ITEMSIZES),
        },
        observe=_MODES.observe,
        fault=_MODES.fault,
        result_points=3,
    ),
    replace(
        TRANSPOSE,
        id="layout.transpose",
        title="A conflict-free transpose without padding",
        hints=(),
        result_points=4,
        techniques=[
            Technique("coalesced loads and stores", 1, _wasted_sectors),
            Technique(
                "no bank conflicts and no padding", 3, all_of(_padded_tile, through_shared("A"))
            ),
        ],
        speed_points=2,
    ),
]
