"""From an element to its address, its thread and register, or its TMEM cell, and back."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any

from autograder import exercises
from autograder.exercises.layout.placement import NotALayout, Place, Placement
from autograder.grading import last_report
from autograder.views.linked_grids import Cell, Choice, Grid, LinkedGrids, Scene
from autograder.views.theme import Picture, notice

_NAMES = {"warpid": "warp", "laneid": "lane", "TLane": "TMEM lane", "TCol": "column"}
_LONGEST_FILLED_RANGE = 256
_MOST_CELLS = 65_536
_MOST_LISTED = 4


def layout_explorer(layout: Any, shape: Sequence[int] | None = None) -> LinkedGrids | Picture:
    """Draw a layout of `shape`, or the last checked answer to the exercise that `layout` names."""
    try:
        placement = placement_of(layout, shape)
        scene = _scene(placement)
    except NotALayout as refusal:
        return notice(str(refusal))
    size = " × ".join(map(str, placement.shape))
    return LinkedGrids(f"{case_of(layout)}A layout of {size} elements.", [scene])


def placement_of(layout: Any, shape: Sequence[int] | None) -> Placement:
    if not isinstance(layout, str):
        if not shape:
            raise NotALayout("Give the tensor's shape as well, as in `shape=(8, 8)`.")
        return Placement.of(layout, shape)
    report = last_report(exercises.find(layout).id)
    if not (report and isinstance(report.observed, dict) and "places" in report.observed):
        raise NotALayout(f"Check an answer to {layout} that gives a layout, then run this again.")
    return Placement.from_json(report.observed)


def case_of(layout: Any) -> str:
    """Such as "Your answer for n=16. ", or nothing for a layout given directly."""
    report = last_report(layout) if isinstance(layout, str) else None
    if not (report and report.shape):
        return ""
    return f"Your answer for {', '.join(f'{k}={v}' for k, v in report.shape.items())}. "


def covering(values: Iterable[int]) -> list[int]:
    """The values in order, with the gaps between them unless that is too many to draw."""
    distinct = sorted(set(values))
    filled = range(distinct[0], distinct[-1] + 1)
    return list(filled) if len(filled) <= _LONGEST_FILLED_RANGE else distinct


class _Map:
    """Arranges places in rows and columns: lanes or TMEM columns across, or memory in lines."""

    def __init__(self, placement: Placement) -> None:
        self.axes = placement.axes
        self.in_threads = bool({"warpid", "laneid"} & set(self.axes))
        self.across = next((axis for axis in ("laneid", "TCol") if axis in self.axes), None)
        self.down = [axis for axis in self.axes if axis != self.across]
        self.line = min(placement.shape[-1], 32) if self.axes == ["m"] else 1

        spots = [self._spot(where) for copies in placement.places for where in copies]
        used = sorted({row for row, _ in spots})
        self.rows = [(n,) for n in covering(n for (n,) in used)] if len(self.down) == 1 else used
        self.columns = covering(column for _, column in spots)
        self._row_numbers = {row: number for number, row in enumerate(self.rows)}
        if len(self.rows) * len(self.columns) > _MOST_CELLS:
            raise NotALayout("These places are spread too widely to draw.")

    def _spot(self, where: Place) -> tuple[tuple[int, ...], int]:
        at = dict(where)
        if self.axes == ["m"]:
            return (at.get("m", 0) // self.line,), at.get("m", 0) % self.line
        return tuple(at.get(axis, 0) for axis in self.down), at.get(self.across or "", 0)

    def cell(self, where: Place) -> int:
        row, column = self._spot(where)
        return self._row_numbers[row] * len(self.columns) + self.columns.index(column)

    def name(self, axis: str) -> str:
        if axis == "m":
            return "register" if self.in_threads else "offset"
        return _NAMES.get(axis, axis)

    def words(self, where: Place) -> str:
        return ", ".join(f"{self.name(axis)} {dict(where).get(axis, 0)}" for axis in self.axes)

    def grid(self, cells: dict[int, Cell]) -> Grid:
        down = " and ".join(map(self.name, self.down))
        parts = [down and f"{down} down", self.across and f"{self.name(self.across)} across"]
        layout = "by offset" if self.axes == ["m"] else ", ".join(filter(None, parts))
        return Grid(
            f"Places ({layout}), with the element in each",
            [" ".join(str(n * self.line) for n in row) for row in self.rows],
            [f"+{column}" if self.axes == ["m"] else str(column) for column in self.columns],
            [cells.get(number) for number in range(len(self.rows) * len(self.columns))],
        )


def _scene(placement: Placement) -> Scene:
    places = _Map(placement)
    shown = next((axis for axis in ("laneid", "TLane") if axis in places.axes), places.axes[0])
    indices = [index for index, _ in placement.items()]
    cells = [[places.cell(where) for where in copies] for copies in placement.places]
    tenants = defaultdict(list)
    for element, own in enumerate(cells):
        for cell in own:
            tenants[cell].append(element)

    left: list[Cell] = []
    right: dict[int, Cell] = {}
    choices = []
    for element, (index, copies) in enumerate(placement.items()):
        at = dict(copies[0])
        hue = _hue(at, places.axes, element // placement.shape[-1])
        left.append((str(at.get(shown, 0)), hue, element))
        for cell in cells[element]:
            count = len(tenants[cell])
            label = ",".join(map(str, index)) if count == 1 else f"×{count}"
            right.setdefault(cell, (label, hue, element))

        text = f"Element {list(index)} is at " + "; and at ".join(
            map(places.words, copies[:_MOST_LISTED])
        )
        if len(copies) > _MOST_LISTED:
            text += f"; and at {len(copies) - _MOST_LISTED} more places"
        others = [e for e in tenants[cells[element][0]][: _MOST_LISTED + 1] if e != element]
        if others:
            text += (
                f". It shares that place with {', '.join(str(list(indices[e])) for e in others)}"
            )
        choices.append(Choice(f"{text}.", ([element], cells[element]), (others, [])))

    rows = [",".join(map(str, index)) for index in product(*map(range, placement.shape[:-1]))]
    columns = list(map(str, range(placement.shape[-1])))
    elements = Grid(f"Elements, with the {places.name(shown)} of each", rows, columns, left)
    return Scene("", (elements, places.grid(right)), choices)


def _hue(at: dict[str, int], axes: Sequence[str], row: int) -> int:
    if "warpid" in axes:
        return at.get("warpid", 0)
    if "TLane" in axes:
        return at.get("TLane", 0) // 32
    return at.get("m", 0) if "laneid" in axes else row
