"""Timelines cut to a size that a page or a file can hold."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any

from autograder.core.findings import Location
from autograder.timing.results import Span

MOST_SPANS = 800
_EXACT = -1
_TICK = 1e-10  # seconds; stored times are whole ticks, so that files are byte-stable


@dataclass(frozen=True)
class Average(Span):
    """A stretch of many spans, of which this kind fills `percent`."""

    percent: int


def condensed(spans: Sequence[Span]) -> list[Span]:
    """The start as it is, and the rest as averages."""
    if len(spans) <= MOST_SPANS:
        return list(spans)
    ordered = sorted(spans, key=lambda span: span.start)
    exact, rest = ordered[: MOST_SPANS // 2], ordered[MOST_SPANS // 2 :]
    rows: dict[str, list[Span]] = defaultdict(list)
    for span in rest:
        rows[span.row].append(span)
    slices = max(MOST_SPANS // 2 // len({(span.row, span.kind) for span in rest}), 1)
    for row in rows.values():
        size = -(-len(row) // slices)
        for first in range(0, len(row), size):
            exact += _merged(row[first : first + size])
    return exact


def _merged(spans: Sequence[Span]) -> list[Span]:
    if len(spans) == 1:
        return list(spans)
    kinds: dict[str, list[Span]] = defaultdict(list)
    covered: dict[str, float] = defaultdict(float)
    start = end = spans[0].start
    for span in spans:
        kinds[span.kind].append(span)
        # An engine's operations overlap, and the time they share counts once.
        covered[span.kind] += max(span.end - max(span.start, end), 0)
        end = max(end, span.end)
    merged: list[Span] = []
    for kind, alike in kinds.items():
        longest = max(alike, key=lambda span: span.end - span.start)
        percent = round(100 * covered[kind] / (end - start or 1))
        merged.append(
            Average(longest.row, kind, start, end, longest.label, longest.location, percent)
        )
    return merged


def pack(spans: Sequence[Span]) -> dict[str, Any]:
    """For JSON: each distinct kind of span once, then four integers a span."""
    styles: dict[tuple[str, str, str, Location | None], int] = {}
    numbers, previous = [], 0
    for span in spans:
        style = styles.setdefault((span.row, span.kind, span.label, span.location), len(styles))
        start, end = round(span.start / _TICK), round(span.end / _TICK)
        numbers += [style, start - previous, end - start, getattr(span, "percent", _EXACT)]
        previous = start
    described = [[*words, place and list(astuple(place))] for *words, place in styles]
    return {"styles": described, "spans": numbers}


def unpack(data: dict[str, Any]) -> list[Span]:
    spans, start, numbers = [], 0, data["spans"]
    for first in range(0, len(numbers), 4):
        style, step, length, percent = numbers[first : first + 4]
        row, kind, label, place = data["styles"][style]
        start += step
        fields = (
            row,
            kind,
            start * _TICK,
            (start + length) * _TICK,
            label,
            place and Location(*place),
        )
        spans.append(Span(*fields) if percent == _EXACT else Average(*fields, percent))
    return spans
