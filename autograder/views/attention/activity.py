"""An attention kernel's first CTA as a list of things done to tensor memory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from autograder.exercises.attention.problem import TILE
from autograder.simulator.results import Step
from autograder.timing.results import Estimate

_KEYS_PER_MMA = 16
_NO_GAP = 5e-9  # seconds


@dataclass(frozen=True)
class Activity:
    """`kind` is scores or values (the MMAs), softmax, or correction."""

    kind: str
    tile: int
    start: float
    end: float
    reads: range = range(0)  # TMEM columns
    writes: range = range(0)


def activities(modelled: Estimate) -> list[Activity]:
    steps = [step for step in modelled.trace if "start" in step.detail]
    mmas = [step for step in steps if step.instruction == "tcgen05.mma"]
    scores, outputs = (
        sorted({step.detail["column"] for step in mmas if step.detail["a_in_tmem"] == values})
        for values in (False, True)
    )
    found = list(_products(mmas, scores, outputs))
    moves = [step for step in steps if step.instruction in ("tcgen05.ld", "tcgen05.st")]
    for warp in sorted({step.warp for step in moves if step.warp % 4 == 0}):
        found += _round_trips([step for step in moves if step.warp == warp], scores, outputs)
    return sorted(found, key=lambda activity: activity.start)


def _products(mmas: list[Step], scores: list[int], outputs: list[int]) -> Iterator[Activity]:
    """Back-to-back MMAs into one accumulator count as one."""
    for column, run in groupby(mmas, lambda step: step.detail["column"]):
        product = None
        for detail in (step.detail for step in run):
            reads = range(0)
            if values := detail["a_in_tmem"]:
                reads = range(detail["a"], detail["a"] + _KEYS_PER_MMA // 2)
            if product and detail["start"] - product.end < _NO_GAP:
                product = replace(product, end=detail["end"], reads=_hull(product.reads, reads))
                continue
            if product:
                yield product
            kind, tile = ("values", outputs) if values else ("scores", scores)
            writes = range(column, column + TILE)
            product = Activity(
                kind, tile.index(column), detail["start"], detail["end"], reads, writes
            )
        if product:
            yield product


def _round_trips(moves: list[Step], scores: list[int], outputs: list[int]) -> list[Activity]:
    """One warp's loads and stores. Each trip begins with a load of a tile's first column."""
    trips: list[Activity] = []
    for step in moves:
        column, is_load = step.detail["column"], step.instruction == "tcgen05.ld"
        for kind, firsts in (("softmax", scores), ("correction", outputs)):
            if is_load and column in firsts:
                trips.append(Activity(kind, firsts.index(column), step.detail["start"], 0))
        if trips:
            trip, columns = trips[-1], range(column, column + step.detail["columns"])
            reads = _hull(trip.reads, columns) if is_load else trip.reads
            writes = trip.writes if is_load else _hull(trip.writes, columns)
            trips[-1] = replace(trip, end=step.detail["end"], reads=reads, writes=writes)
    return trips


def _hull(first: range, second: range) -> range:
    if not first or not second:
        return first or second
    return range(min(first.start, second.start), max(first.stop, second.stop))


def steady_stretch(found: list[Activity], blocks: int = 3) -> tuple[float, float]:
    """When a few blocks begin and end, past the first two if there are enough."""
    starts = [each.start for each in found if each.kind == "softmax" and each.tile == 0]
    if len(starts) > blocks + 2:
        return starts[2], starts[2 + blocks]
    return found[0].start, max(each.end for each in found)


def clipped(found: list[Activity], start: float, end: float) -> list[Activity]:
    inside = (each for each in found if each.end > start and each.start < end)
    return [replace(each, start=max(each.start, start), end=min(each.end, end)) for each in inside]


def hidden_share(found: list[Activity]) -> float:
    """The share of softmax time during which the tensor core was working."""
    softmaxes = [each for each in found if each.kind == "softmax"]
    products = [each for each in found if each.kind in ("scores", "values")]
    hidden = sum(
        max(min(a.end, b.end) - max(a.start, b.start), 0) for a in softmaxes for b in products
    )
    return hidden / sum(each.end - each.start for each in softmaxes)
