"""A few blocks of the first CTA in modelled time: by role, and by column of tensor memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from markupsafe import Markup

from autograder.timing.results import Estimate
from autograder.views.attention.activity import (
    Activity,
    activities,
    clipped,
    hidden_share,
    steady_stretch,
)
from autograder.views.attention.drawing import (
    box,
    drawing,
    label,
    legend,
    not_yet,
    picture,
    right_answer,
)
from autograder.views.theme import Picture, notice

_LEFT, _WIDTH, _ROW, _COLUMN = 84, 740, 28, 0.6
_LOOKS = {"scores": "light", "values": "strong", "softmax": "warm", "correction": "ink"}
_LETTERS = {"scores": "S", "values": "O"}


@dataclass(frozen=True)
class Stretch:
    gpu: str
    start: float
    end: float
    found: list[Activity]

    def x(self, time: float) -> float:
        return _LEFT + (time - self.start) / (self.end - self.start) * _WIDTH

    def bar(self, each: Activity, look: str, y: float, height: float, words: str) -> list[Markup]:
        left, right = self.x(each.start), self.x(each.end)
        title = f"{each.kind}, tile {each.tile}: {(each.end - each.start) * 1e9:,.0f} ns"
        shapes = [box(look, left, y, max(right - left - 1, 0.5), height, title)]
        if words and right - left > 7 * len(words) and height > 12:
            shapes.append(label(words, (left + right) / 2, y + height / 2 + 4, "middle", "inside"))
        return shapes

    def axis(self, y: float) -> list[Markup]:
        return [
            label(f"{self.start * 1e6:.2f} µs", _LEFT, y, kind="muted"),
            label(f"modelled on {self.gpu} →", _LEFT + _WIDTH / 2, y, "middle", "muted"),
            label(f"{self.end * 1e6:.2f} µs", _LEFT + _WIDTH, y, "end", "muted"),
        ]


def overlap(subject: str | Estimate) -> Picture:
    """Each softmax and the correction, beneath the MMAs that should hide them."""
    return _drawn(_overlap, subject)


def tmem_map(subject: str | Estimate) -> Picture:
    """Who reads and writes which columns of tensor memory, and when."""
    return _drawn(_tmem_map, subject)


def _drawn(draw: Callable[[Stretch], Picture], subject: str | Estimate) -> Picture:
    if isinstance(subject, str):
        report = right_answer(subject)
        if not report or not report.estimate:
            return not_yet(subject)
        subject = report.estimate
    found = activities(subject)
    if not any(each.kind == "softmax" for each in found):
        return notice("This kernel loads no scores from TMEM, so there is nothing to draw.")
    start, end = steady_stretch(found)
    return draw(Stretch(subject.gpu, start, end, clipped(found, start, end)))


def _row_of(each: Activity) -> str:
    rows = {"softmax": f"softmax {each.tile}", "correction": "correction"}
    return rows.get(each.kind, "tensor core")


def _overlap(stretch: Stretch) -> Picture:
    softmaxes = sorted({_row_of(each) for each in stretch.found if each.kind == "softmax"})
    rows = ["tensor core", *softmaxes, "correction"]
    shapes = []
    for index, row in enumerate(rows):
        shapes.append(label(row, 0, index * _ROW + 16))
        shapes.append(box("empty", _LEFT, index * _ROW, _WIDTH, _ROW - 4))
    for each in stretch.found:
        words = f"{_LETTERS[each.kind]}{each.tile}" if each.kind in _LETTERS else ""
        y = rows.index(_row_of(each)) * _ROW
        shapes += stretch.bar(each, _LOOKS[each.kind], y, _ROW - 4, words)
    busy = sum(each.end - each.start for each in stretch.found if each.kind in _LETTERS)
    summary = (
        f"In this stretch the tensor core is busy {busy / (stretch.end - stretch.start):.0%} of "
        f"the time, and {hidden_share(stretch.found):.0%} of the softmax is hidden behind it."
    )
    height = len(rows) * _ROW + 14
    kinds = {
        "light": "S: scores",
        "strong": "O: values",
        "warm": "from loading scores to storing weights",
        "ink": "rescaling",
    }
    drawn = drawing(_LEFT + _WIDTH, height, summary, shapes, stretch.axis(height - 3))
    return picture(summary, drawn, legend(kinds))


def _tmem_map(stretch: Stretch) -> Picture:
    top, height = 20, 512 * _COLUMN
    shapes = [label("column", _LEFT - 8, 10, "end", "muted")]
    shapes += [label(at, _LEFT - 8, top + at * _COLUMN + 6, "end") for at in range(0, 513, 128)]
    shapes.append(box("empty", _LEFT, top, _WIDTH, height))
    used: set[int] = set()
    for each in stretch.found:
        for look, columns, words in _touches(each):
            y, tall = top + columns.start * _COLUMN, len(columns) * _COLUMN - 1
            shapes += stretch.bar(each, look, y, tall, words) if columns else []
            used.update(columns)
    written = {
        kind: {at for each in stretch.found if each.kind == kind for at in each.writes}
        for kind in ("scores", "softmax")
    }
    place = (
        "on top of the scores"
        if written["softmax"] <= written["scores"]
        else "in columns of their own"
    )
    summary = f"{len(used)} of TMEM's 512 columns are used. The weights lie {place}."
    kinds = {
        "light": "MMA writes scores (S)",
        "pale": "softmax has loaded them",
        "warm": "and stores weights (P)",
        "strong": "MMA reads P, adds to the output (O)",
        "ink": "threads load the output",
    }
    size = (_LEFT + _WIDTH, top + height + 22)
    return picture(
        summary, drawing(*size, summary, shapes, stretch.axis(size[1] - 4)), legend(kinds)
    )


def _touches(each: Activity) -> Iterator[tuple[str, range, str]]:
    if each.kind == "softmax":
        yield "pale", each.reads, ""
        yield "warm", each.writes, f"P{each.tile}"
    elif each.kind == "correction":
        yield "ink", each.reads, ""
    else:
        yield _LOOKS[each.kind], each.reads, f"P{each.tile}"
        yield _LOOKS[each.kind], each.writes, f"{_LETTERS[each.kind]}{each.tile}"
