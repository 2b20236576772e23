"""Two grids of the same things, in which choosing a cell lights up its partners."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import traitlets
from markupsafe import Markup

from autograder.views.theme import tag
from autograder.views.widget import Widget

_SAVED_SIDE = 16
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


class LinkedGrids(Widget, beside=__file__):
    """With several scenes there is a menu, and they must number their choices alike."""

    caption = traitlets.Unicode().tag(sync=True)
    scenes: traitlets.List[dict] = traitlets.List().tag(sync=True)

    def __init__(self, caption: str, scenes: Sequence[Scene]) -> None:
        super().__init__(caption=caption, scenes=[asdict(scene) for scene in scenes])

    def __repr__(self) -> str:
        return self.caption

    def saved_view(self) -> Markup:
        scene = self.scenes[0]
        grid = scene["grids"][0]
        texts = [cell[0] if cell else "" for cell in grid["cells"]]
        width, size = len(grid["columns"]), max(map(len, texts))
        rows = [texts[start : start + width] for start in range(0, len(texts), width)]
        lines = [
            " ".join(text.rjust(size) for text in row[:_SAVED_SIDE]) for row in rows[:_SAVED_SIDE]
        ]
        part = " (its top left corner)" if max(width, len(rows)) > _SAVED_SIDE else ""
        corner = tag("pre", "\n".join([f"{grid['title']}{part}:", *lines]))
        return corner + super().saved_view()
