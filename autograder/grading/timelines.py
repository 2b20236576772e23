"""Timelines in a form that a page or a file can hold."""

import base64
import json
import zlib
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any

from autograder.core.findings import Location
from autograder.timing.results import Span

TICK = 1e-10  # seconds; stored times are whole ticks, so that files are byte-stable
_EXACT = -1
Style = tuple[str, str, str, Location | None]  # a span's row, kind, label and location


@dataclass(frozen=True)
class Average(Span):
    """A stretch of many spans, of which this kind fills `percent`. Only older reports have any."""

    percent: int


def numbered(spans: Sequence[Span]) -> tuple[list[Style], list[int]]:
    """Each distinct style once, and four integers for each span.

    Those are its style, the ticks since the last one's start, its ticks, and its percent or -1.
    """
    styles: dict[Style, int] = {}
    numbers, previous = [], 0
    for span in spans:
        style = styles.setdefault((span.row, span.kind, span.label, span.location), len(styles))
        start, end = round(span.start / TICK), round(span.end / TICK)
        numbers += [style, start - previous, end - start, getattr(span, "percent", _EXACT)]
        previous = start
    return list(styles), numbers


def pack(spans: Sequence[Span]) -> dict[str, Any]:
    styles, numbers = numbered(spans)
    described = [[*words, place and list(astuple(place))] for *words, place in styles]
    deflated = zlib.compress(json.dumps(numbers, separators=(",", ":")).encode())
    return {"styles": described, "deflated": base64.b64encode(deflated).decode()}


def unpack(data: dict[str, Any]) -> list[Span]:
    """Older reports hold the numbers as a plain list."""
    numbers = data.get("spans")
    if numbers is None:
        numbers = json.loads(zlib.decompress(base64.b64decode(data["deflated"])))
    styles = [(*words, place and Location(*place)) for *words, place in data["styles"]]
    spans, start = [], 0
    for first in range(0, len(numbers), 4):
        style, step, length, percent = numbers[first : first + 4]
        row, kind, label, place = styles[style]
        start += step
        fields = (row, kind, start * TICK, (start + length) * TICK, label, place)
        spans.append(Span(*fields) if percent == _EXACT else Average(*fields, percent))
    return spans
