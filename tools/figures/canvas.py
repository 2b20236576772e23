"""The figures' one visual language: boxes, arrows, grids, bit fields and rows in time.

Engines keep their colours from the timeline. Colour never stands alone: each part has a label, what
matters has a heavy border, and what is wasted or idle is dashed.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import atan2, cos, sin

from markupsafe import Markup

from autograder.views.theme import STYLE, tag

WIDTH = 720
Point = tuple[float, float]
Marked = tuple[object, str]  # a label, and its kinds with spaces between
Spans = list[tuple[float, float, object, str]]

_HUES = dict(re.findall(r"--(\w+): (#\w{6})", STYLE))
_KINDS = {
    "threads": "sky",
    "access": "orange",
    "mma": "blue",
    "load": "yellow",
    "store": "purple",
    "barrier": "green",
    "fault": "vermilion",
}
# A picture cannot see the page's theme, only its colour scheme. It paints its own paper, so that it
# is legible even where the two disagree.
_CSS = (
    "svg{--ink:#1b1b1b;--paper:#fff;--tint:.4}"
    "@media(prefers-color-scheme:dark){svg{--ink:#e8e8e8;--paper:#111;--tint:.36}}"
    "text{font:12px system-ui,sans-serif;fill:var(--ink);text-anchor:middle}"
    "tspan{font-family:ui-monospace,Menlo,Consolas,monospace}"
    ".small{font-size:10.5px}.bold{font-weight:600}.start{text-anchor:start}.end{text-anchor:end}"
    "rect{fill:#949494;fill-opacity:.13;stroke:var(--ink);stroke-opacity:.45}"
    + "".join(f".{k}{{fill:{_HUES[hue]};fill-opacity:var(--tint)}}" for k, hue in _KINDS.items())
    + ".heavy{stroke-width:2;stroke-opacity:1}.open,.idle{fill:none}.idle{stroke-dasharray:3 3}"
    ".paper{fill:var(--paper);fill-opacity:1;stroke:none}"
    "path{fill:none;stroke:var(--ink);stroke-width:1.2}.head{fill:var(--ink);stroke:none}"
    ".signal{stroke-dasharray:4 3}.faint{stroke-opacity:.4}"
)


@dataclass(frozen=True)
class Box:
    x: float
    y: float
    width: float
    height: float

    def at(self, across: float, down: float) -> Point:
        return self.x + across * self.width, self.y + down * self.height

    def left(self, down: float = 0.5) -> Point:
        return self.at(0, down)

    def right(self, down: float = 0.5) -> Point:
        return self.at(1, down)

    def top(self, across: float = 0.5) -> Point:
        return self.at(across, 0)

    def bottom(self, across: float = 0.5) -> Point:
        return self.at(across, 1)


class Canvas:
    """`caption` is the figure's one point. In any text, backticks mark names from the code."""

    def __init__(self, height: int, caption: str) -> None:
        self._height = height + 12 + 16 * len(caption.splitlines())
        self._parts: list[Markup] = []
        for number, line in enumerate(caption.splitlines()):
            self.text(WIDTH / 2, height + 12 + 16 * number, line, "bold")

    def svg(self, description: str) -> str:
        size = {"width": WIDTH, "height": self._height}
        paper = tag("rect", **size, rx=6, class_="paper")
        head = tag("desc", description), tag("style", Markup(_CSS)), paper
        namespace, view = "http://www.w3.org/2000/svg", f"0 0 {WIDTH} {self._height}"
        return f"{tag('svg', head, self._parts, xmlns=namespace, viewBox=view, **size)}\n"

    def text(self, x: float, y: float, text: object, style: str = "") -> None:
        """Centred on `y`, and on `x` unless `style` says start or end."""
        lines = str(text).splitlines()
        for number, line in enumerate(lines):
            pieces = [tag("tspan", p) if i % 2 else p for i, p in enumerate(line.split("`"))]
            down = y + 4 + 14 * (number - (len(lines) - 1) / 2)
            self._parts.append(tag("text", pieces, x=_n(x), y=_n(down), class_=style or None))

    def box(
        self, x: float, y: float, width: float, height: float, label: object = "", kind: str = ""
    ) -> Box:
        place = {"x": _n(x), "y": _n(y), "width": _n(width), "height": _n(height)}
        self._parts.append(tag("rect", **place, class_=kind or None))
        box = Box(x, y, width, height)
        self.text(*box.at(0.5, 0.5), label, "small" if min(width, height * 2) < 40 else "")
        return box

    def frame(self, x: float, y: float, width: float, height: float, title: str) -> Box:
        self.text(x + 7, y + 12, title, "start bold")
        return self.box(x, y, width, height, kind="open")

    def line(self, *points: Point, style: str = "") -> None:
        path = "M" + "L".join(f"{_n(x)} {_n(y)}" for x, y in points)
        self._parts.append(tag("path", d=path, class_=style or None))

    def arrow(
        self, *points: Point, label: str = "", signal: bool = False, below: bool = False
    ) -> None:
        """Data moves along a solid arrow, and a signal along a dashed one."""
        self.line(*points, style="signal" * signal)
        (x0, y0), (x, y) = points[-2:]
        angle = atan2(y - y0, x - x0)
        barbs = [(x - 8 * cos(angle + turn), y - 8 * sin(angle + turn)) for turn in (-0.4, 0.4)]
        self.line((x, y), *barbs, style="head")
        (x0, y0), (x1, y1) = points[len(points) // 2 - 1 :][:2]
        if abs(x1 - x0) < abs(y1 - y0):
            self.text((x0 + x1) / 2 + 6, (y0 + y1) / 2, label, "start small")
        else:
            lift = (2 + 7 * len(label.splitlines())) * (1 if below else -1)
            self.text((x0 + x1) / 2, (y0 + y1) / 2 + lift, label, "small")

    def grid(
        self,
        corner: Point,
        shape: tuple[int, int],
        size: Point,
        cell: Callable[[int, int], Marked],
        title: str = "",
        rows: Sequence[object] = (),
        columns: Sequence[object] = (),
    ) -> Box:
        (x, y), (width, height) = corner, size
        cells = [(r, c, *cell(r, c)) for r in range(shape[0]) for c in range(shape[1])]
        for row, column, label, kind in sorted(cells, key=lambda each: "heavy" in each[3]):
            self.box(x + column * width, y + row * height, width, height, label, kind)
        for row, label in enumerate(rows):
            self.text(x - 5, y + (row + 0.5) * height, label, "end small")
        for column, label in enumerate(columns):
            self.text(x + (column + 0.5) * width, y - 8, label, "small")
        whole = Box(x, y, shape[1] * width, shape[0] * height)
        self.text(x + whole.width / 2, y - (24 if columns else 12), title, "bold")
        return whole

    def strip(
        self, corner: Point, height: float, parts: Sequence[tuple[float, object, str]]
    ) -> Box:
        """Boxes side by side, each a width, a label and a kind."""
        x, y = corner
        for width, label, kind in parts:
            x += self.box(x, y, width, height, label, kind).width
        return Box(corner[0], y, x - corner[0], height)

    def chain(
        self, y: float, stops: Sequence[Marked], ways: Sequence[str], width: float = 96
    ) -> list[Box]:
        """Places across the page, and what takes the data from each to the next."""
        step = (WIDTH - 20 - width) / (len(stops) - 1)
        boxes = [self.box(10 + i * step, y, width, 46, *stop) for i, stop in enumerate(stops)]
        for source, target, way in zip(boxes, boxes[1:], ways, strict=False):
            self.arrow(source.right(0.7), target.left(0.7), label=way)
        return boxes

    def between_roles(
        self, y: float, roles: Sequence[Marked], buffers: Sequence[Sequence[str]]
    ) -> None:
        """Roles in a row. Between two lie a buffer, the barrier for "full" and the one for
        "free"."""
        step = 600 / (len(roles) - 1)
        boxes = [self.box(10 + step * i, y, 100, 100, *role) for i, role in enumerate(roles)]
        for left, right, (buffer, full, free) in zip(boxes, boxes[1:], buffers, strict=False):
            middle = self.box(left.x + step / 2 - 10, y + 30, 120, 40, buffer)
            self.arrow(left.right(), middle.left())
            self.arrow(middle.right(), right.left())
            self.arrow(left.right(0.16), right.left(0.16), label=f"`{full}`", signal=True)
            self.arrow(
                right.left(0.84), left.right(0.84), label=f"`{free}`", signal=True, below=True
            )

    def rows_in_time(
        self,
        corner: Point,
        scale: float,
        rows: Mapping[str, Sequence[tuple[float, float, object, str]]],
        axis: str = "time (a sketch, not to scale)",
    ) -> None:
        """Each span is a start, a length, a label and a kind."""
        x, y = corner
        for name, spans in rows.items():
            self.text(x - 8, y + 11, name, "end")
            for start, length, label, kind in spans:
                self.box(x + start * scale, y, length * scale, 22, label, kind)
            y += 28
        if axis:
            self.arrow((x, y + 2), (WIDTH - 14, y + 2), label=axis, below=True)

    def bits(self, y: float, fields: Sequence[tuple[int, int, str, str]], total: int) -> None:
        """A word with its highest bit on the left. A field is its lowest bit and its length."""
        each = (WIDTH - 30) / total
        self.box(15, y, total * each, 46, kind="idle")
        for low, length, label, kind in fields:
            box = self.box(15 + (total - low - length) * each, y, length * each, 46, label, kind)
            span = f"{low + length - 1}–{low}" if length > 1 else low
            self.text(box.top()[0], y - 8, span, "small")


def _n(value: float) -> str:
    return f"{round(value, 1):g}"
