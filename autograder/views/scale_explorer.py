"""One scale's byte in global, shared and tensor memory, beside the elements that it scales."""

import numpy as np

from autograder.exercises.precision.scale_layout import offsets
from autograder.views.linked_grids import Cell, Choice, Grid, LinkedGrids, Scene
from autograder.views.theme import Picture, notice

# The elements under one scale, and the scale tiles in a stage
_RECIPES = {"MXFP8": (32, 1), "NVFP4": (16, 4)}
_ROWS, _STAGES, _TILE, _LINE = 128, 2, 512, 16


def scale_explorer(recipe: str = "MXFP8") -> LinkedGrids | Picture:
    """Draw 128 rows of an operand, for two stages of K, and where each of their scales lies."""
    if recipe not in _RECIPES:
        return notice(f"The recipe is {' or '.join(map(repr, _RECIPES))}, not {recipe!r}.")
    block, tiles = _RECIPES[recipe]
    places = offsets(_ROWS, 4 * tiles * _STAGES)
    caption = f"{recipe}: {_ROWS} rows by {block * places.shape[1]} of K, which is two stages."
    caption += " A byte of memory shows the row and the number of its scale."
    memories = ("global memory", "shared memory", "tensor memory")
    return LinkedGrids(caption, [_scene(memory, places, block, tiles) for memory in memories])


def _words(row: int, column: int, place: int, block: int, tiles: int) -> str:
    stage, byte = divmod(place, tiles * _TILE)
    lanes = ", ".join(str(byte % _TILE // _LINE + 32 * quarter) for quarter in range(4))
    return (
        f"Elements [{row}, {block * column} to {block * (column + 1) - 1}] have scale {column} of "
        f"their row. Global memory: byte {place}. Shared memory: stage {stage}, byte {byte}. "
        f"Tensor memory: lanes {lanes}, column {byte // _TILE * 4 + byte % _LINE // 4}, "
        f"byte {byte % 4}."
    )


def _scene(memory: str, places: np.ndarray, block: int, tiles: int) -> Scene:
    title, rows, columns, cells = _drawn(memory, places, tiles)
    left: list[Cell] = []
    right: list[Cell | None] = [None] * places.size
    in_line = np.argsort(places, axis=None).reshape(-1, _LINE)
    choices = []
    for number, (row, column) in enumerate(np.ndindex(*places.shape)):
        place, cell = int(places[row, column]), int(cells.flat[number])
        left.append((str(place), row // 32, number))
        right[cell] = (f"{row},{column}", row // 32, number)
        line = in_line[place // _LINE]
        related = line.tolist(), cells.flat[line].tolist()
        choices.append(
            Choice(_words(row, column, place, block, tiles), ([number], [cell]), related)
        )
    starts = [str(block * column) for column in range(places.shape[1])]
    operand = Grid(
        "By row and first k: the scale's byte", list(map(str, range(_ROWS))), starts, left
    )
    return Scene(memory, (operand, Grid(title, rows, columns, right)), choices)


def _drawn(
    memory: str, places: np.ndarray, tiles: int
) -> tuple[str, list[str], list[str], np.ndarray]:
    """A memory's title, its labels down and across, and the cell of each scale."""
    stage_bytes, across = tiles * _TILE, list(map(str, range(_LINE)))
    lines = range(0, places.size, _LINE)
    if memory == "global memory":
        return "Global memory, by byte", list(map(str, lines)), across, places
    if memory == "shared memory":
        down = [f"{at // stage_bytes}: {at % stage_bytes}" for at in lines]
        return "Shared memory, by stage: byte", down, across, places
    stage, tile, lane = places // stage_bytes, places // _TILE % tiles, places % _TILE // _LINE
    down = [f"{s}: {lane}" for s, lane in np.ndindex(_STAGES, 32)]
    across = [f"{column}.{byte}" for column, byte in np.ndindex(4 * tiles, 4)]
    cells = ((stage * 32 + lane) * tiles + tile) * _LINE + places % _LINE
    return "A quarter of tensor memory, by stage: lane and column.byte", down, across, cells
