"""Timelines cut to a size that a page or a file can hold."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

from autograder.findings import Location
from autograder.timing.results import Span

MOST_SPANS = 900
_TICK = 1e-10  # seconds; stored times are whole ticks, so that files are byte-stable


def condensed(spans: Sequence[Span], most: int = MOST_SPANS) -> list[Span]:
    """The start as it is. The rest in slices, each with one span per kind, of its total length."""
    if len(spans) <= most:
        return list(spans)
    ordered = sorted(spans, key=lambda span: span.start)
    exact, rest = ordered[: most // 2], ordered[most // 2 :]
    rows: dict[str, list[Span]] = defaultdict(list)
    for span in rest:
        rows[span.row].append(span)
    slices = max(most // 2 // len({(span.row, span.kind) for span in rest}), 1)
    for row in rows.values():
        size = -(-len(row) // slices)
        for first in range(0, len(row), size):
            exact += _merged(row[first : first + size])
    return exact


def _merged(spans: Sequence[Span]) -> list[Span]:
    kinds: dict[str, list[Span]] = defaultdict(list)
    covered: dict[str, float] = defaultdict(float)
    start = reached = spans[0].start
    for span in spans:
        kinds[span.kind].append(span)
        # An engine's operations overlap, and the time they share counts once.
        covered[span.kind] += max(span.end - max(span.start, reached), 0)
        reached = max(reached, span.end)
    merged = []
    for kind, alike in kinds.items():
        longest = max(alike, key=lambda span: span.end - span.start)
        label = longest.label + (f" ({len(alike)} spans drawn as one)" if alike[1:] else "")
        merged.append(
            Span(longest.row, kind, start, start + covered[kind], label, longest.location)
        )
        start += covered[kind]
    return merged


def pack(spans: Sequence[Span]) -> dict[str, Any]:
    """For JSON: each distinct kind of span once, then three integers a span."""
    styles: dict[tuple[str, str, str, Location | None], int] = {}
    numbers, previous = [], 0
    for span in spans:
        style = styles.setdefault((span.row, span.kind, span.label, span.location), len(styles))
        start, end = round(span.start / _TICK), round(span.end / _TICK)
        numbers += [style, start - previous, end - start]
        previous = start
    described = [[*words, place and list(astuple(place))] for *words, place in styles]
    return {"styles": described, "spans": numbers}


def unpack(data: dict[str, Any]) -> list[Span]:
    spans, start, numbers = [], 0, data["spans"]
    for style, step, length in zip(numbers[::3], numbers[1::3], numbers[2::3], strict=True):
        row, kind, label, place = data["styles"][style]
        start += step
        end = start + length
        spans.append(Span(row, kind, start * _TICK, end * _TICK, label, place and Location(*place)))
    return spans
