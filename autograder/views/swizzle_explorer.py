"""Which banks a tile's rows and columns fall in, under its own layout and the hardware's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autograder.exercises.layout import banks
from autograder.exercises.layout.placement import NotALayout
from autograder.grading import last_report
from autograder.views.layout_explorer import case_of, covering, placement_of
from autograder.views.linked_grids import Cell, Choice, Grid, LinkedGrids, Scene
from autograder.views.theme import Picture, notice


def swizzle_explorer(
    layout: Any, shape: Sequence[int] | None = None, itemsize: int = 2, access_bytes: int = 16
) -> LinkedGrids | Picture:
    """Draw a tile in shared memory, cut into the pieces of `access_bytes` that lanes read.

    `layout` is a layout of `shape`, or the name of an exercise, whose last case sets the rest.
    """
    try:
        offsets = placement_of(layout, shape).offsets()
        if isinstance(layout, str):
            itemsize, access_bytes = _sizes_in_case(layout)
        starts = _piece_addresses(offsets, itemsize, access_bytes)
    except NotALayout as refusal:
        return notice(str(refusal))

    dense = np.arange(starts.size).reshape(starts.shape) * access_bytes
    arrangements = {"this layout": starts, "row-major": dense}
    for span in (32, 64, 128):
        arrangements[f"{span}-byte swizzle"] = np.asarray(banks.hardware_swizzle(dense, span))
    caption = (
        f"{case_of(layout)}{len(starts)} rows of {starts.shape[1] * access_bytes} bytes, "
        f"in pieces of {access_bytes}."
    )
    return LinkedGrids(caption, [_scene(*named, access_bytes) for named in arrangements.items()])


def _sizes_in_case(exercise_id: str) -> tuple[int, int]:
    report = last_report(exercise_id)
    case = (report and report.shape) or {}
    itemsize = case.get("itemsize", banks.WORD_BYTES)
    return itemsize, itemsize * case["vector"] if "vector" in case else banks.CHUNK_BYTES


def _piece_addresses(offsets: np.ndarray, itemsize: int, width: int) -> np.ndarray:
    if width not in (4, 8, 16) or itemsize < 1 or width % itemsize:
        raise NotALayout("`access_bytes` is 4, 8 or 16, and a multiple of `itemsize`.")
    if offsets.ndim != 2 or offsets.shape[1] * itemsize % width:
        raise NotALayout(
            f"Give a tile of two dimensions, whose rows are multiples of {width} bytes."
        )
    pieces = offsets.reshape(len(offsets), -1, width // itemsize) * itemsize
    starts = pieces[..., 0]
    broken = (np.diff(pieces) != itemsize).any(-1) | (starts % width != 0)
    if broken.any():
        row, piece = np.argwhere(broken)[0]
        raise NotALayout(
            f"Piece {piece} of row {row} is not {width} aligned, consecutive bytes, so a lane "
            "cannot read it at once. `layout_explorer` draws any layout."
        )
    return starts


def _scene(name: str, starts: np.ndarray, width: int) -> Scene:
    height, pieces = starts.shape
    per_line = banks.LINE_BYTES // width  # also the number of lanes that are served together
    unit = "bank" if width == banks.WORD_BYTES else "bank group"
    lines = covering((starts // banks.LINE_BYTES).flat)
    groups = starts % banks.LINE_BYTES // width
    cells = np.searchsorted(lines, starts // banks.LINE_BYTES) * per_line + groups
    numbers = np.arange(starts.size).reshape(starts.shape)

    left: list[Cell] = []
    right: list[Cell | None] = [None] * (len(lines) * per_line)
    choices = []
    for number, (row, piece) in enumerate(np.ndindex(height, pieces)):
        cell = int(cells[row, piece])
        left.append((str(groups[row, piece]), piece, number))
        right[cell] = ("clash" if right[cell] else f"{row},{piece}", piece, number)
        top = row - row % per_line
        together = np.s_[top : top + per_line, piece]
        passes = banks.wavefronts(starts[together], width)
        verdict = "1 wavefront: no conflict" if passes == 1 else f"{passes} wavefronts: a conflict"
        text = (
            f"Row {row}, piece {piece} is at byte {starts[row, piece]}, in {unit} "
            f"{groups[row, piece]}. Reading that piece of rows {top} to "
            f"{min(top + per_line, height) - 1} (outlined) takes {verdict}."
        )
        related = (numbers[together].tolist(), cells[together].tolist())
        choices.append(Choice(text, ([number], [cell]), related))

    def counted(n: int) -> list[str]:
        return list(map(str, range(n)))

    tile = Grid(f"The tile, with the {unit} of each piece", counted(height), counted(pieces), left)
    addresses = [str(line * banks.LINE_BYTES) for line in lines]
    memory = Grid(f"Shared memory: byte down, {unit} across", addresses, counted(per_line), right)
    return Scene(name, (tile, memory), choices)
