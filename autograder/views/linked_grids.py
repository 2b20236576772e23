"""Two grids of the same things, in which choosing a cell lights up its partners."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import anywidget
import traitlets

from autograder.views.theme import STYLE

_HERE = Path(__file__)
# Its text, its colour (any integer), and the index of the `Choice` that a click makes.
Cell = tuple[str, int, int]


@dataclass(frozen=True)
class Grid:
    title: str
    rows: Sequence[str]
    columns: Sequence[str]
    cells: Sequence[Cell | None]  # row by row


@dataclass(frozen=True)
class Choice:
    text: str
    chosen: tuple[Sequence[int], Sequence[int]]  # cells, in each grid
    related: tuple[Sequence[int], Sequence[int]] = ((), ())


@dataclass(frozen=True)
class Scene:
    name: str
    grids: tuple[Grid, Grid]
    choices: Sequence[Choice]


class LinkedGrids(anywidget.AnyWidget):
    """With several scenes there is a menu, and they must number their choices alike."""

    _esm = _HERE.with_suffix(".js").read_text(encoding="utf-8")
    _css = STYLE + _HERE.with_suffix(".css").read_text(encoding="utf-8")
    caption = traitlets.Unicode().tag(sync=True)
    scenes: traitlets.List[dict] = traitlets.List().tag(sync=True)

    def __init__(self, caption: str, scenes: Sequence[Scene]) -> None:
        super().__init__(caption=caption, scenes=[asdict(scene) for scene in scenes])

    def __repr__(self) -> str:
        return self.caption
