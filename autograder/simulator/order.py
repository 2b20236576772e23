"""Happens-before order, and the shadow memory that finds accesses which lack it.

An actor is a warp, or one of the queues that finishes work after it was issued: a warp's MMAs, a
thread's bulk stores, an mbarrier's phases. A clock maps each actor to the last of its steps that
is known to have finished. Under the key `~actor` it holds the last step that a proxy fence covers.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from autograder.compiler.program import Instruction

Clock = dict[int, int]


def join(clock: Clock, other: Clock) -> None:
    for actor, time in other.items():
        if clock.get(actor, 0) < time:
            clock[actor] = time


@dataclass(slots=True, eq=False)
class Event:
    """An access. `engine` is empty for a thread's own, else "TMA", "MMA", and so on."""

    actor: int
    time: int
    warp: Any
    instruction: Instruction
    engine: str
    number: int = 0

    def precedes(self, clock: Clock) -> bool:
        return clock.get(self.actor, 0) >= self.time


@dataclass
class Conflict(Exception):
    """`how` is race, lanes (a race within a warp) or fence. `cell` is the first one affected."""

    how: str
    earlier: Event
    earlier_writes: bool
    cell: int


# Engines that reach shared memory through the asynchronous proxy
ASYNC_PROXY = ("TMA", "MMA")
# Queues whose own accesses need no synchronisation with each other
IN_ORDER = ("MMA", "atomic")


class History:
    """Numbers events and sets of readers, so that shadow memory can be arrays of integers."""

    def __init__(self) -> None:
        self.events: list[Any] = [None]
        self.reader_sets: list[tuple[Event, ...]] = [()]
        self._actors = 0

    def actor(self) -> int:
        self._actors += 1
        return self._actors

    def add(self, event: Event) -> Event:
        event.number = len(self.events)
        self.events.append(event)
        return event


def _distinct(numbers: np.ndarray) -> list[int]:
    flat = numbers.ravel()
    if flat.size <= 96:
        return sorted(set(flat.tolist()))
    changes = flat[1:][flat[1:] != flat[:-1]]
    return sorted({int(flat[0]), *changes.tolist()})


class Shadow:
    """For each cell of a memory: its last writer, and who has read it since.

    An access names `rows` (an index array or a slice) of `span` adjacent cells each.
    """

    def __init__(
        self, history: History, cells: int, fenced: bool = False, filled: bool = False
    ) -> None:
        self._history, self._fenced, self._filled = history, fenced, filled
        self._cells = cells + -cells % 128
        self._views: dict[int, tuple[np.ndarray, ...]] = {}
        self._writer, self._readers = np.zeros((2, self._cells), np.int32)
        self._lane = np.zeros(self._cells, np.int8)

    def _view(self, span: int) -> tuple[np.ndarray, ...]:
        if span not in self._views:
            arrays = self._writer, self._readers, self._lane
            self._views[span] = tuple(array.reshape(-1, span) for array in arrays)
        return self._views[span]

    def _cell(self, rows: Any, span: int, where: np.ndarray) -> int:
        row, column = np.argwhere(where.reshape(-1, span))[0]
        first = (rows.start or 0) + row if isinstance(rows, slice) else rows.ravel()[row]
        return int(first * span + column)

    def after_writers(
        self, rows: Any, span: int, event: Event, clock: Clock, lanes: Any, harmless: Any = False
    ) -> int | None:
        """Raise unless every last write precedes `event`. Gives the first unwritten cell."""
        writer, _, lane = self._view(span)
        numbers, unwritten = writer[rows], False
        for number in _distinct(numbers):
            earlier = self._history.events[number]
            if earlier is None:
                unwritten = not self._filled
                continue
            how, where = "", True
            alike = earlier.engine == event.engine and event.engine in IN_ORDER
            if alike and (event.engine == "atomic" or earlier.actor == event.actor):
                continue
            if clock.get(earlier.actor, 0) < earlier.time:
                how = "race"
            elif lanes is not None and earlier.actor == event.actor and earlier.time == event.time:
                how, where = "lanes", lane[rows] != lanes[:, None]
            elif harmless is False and self._fenced and event.engine in ASYNC_PROXY:
                unfenced = clock.get(~earlier.actor, 0) < earlier.time
                how = "fence" if unfenced and earlier.engine not in ASYNC_PROXY else ""
            if how:
                where = (numbers == number) & where
                if callable(harmless):
                    where &= ~harmless()[:, None]
                if where.any():
                    raise Conflict(how, earlier, True, self._cell(rows, span, where))
        return self._cell(rows, span, numbers == 0) if unwritten else None

    def read(self, rows: Any, span: int, event: Event, clock: Clock, lanes: Any = None) -> Any:
        """Gives the first cell that nothing has written, if there is one."""
        unwritten = self.after_writers(rows, span, event, clock, lanes)
        readers, sets = self._view(span)[1], self._history.reader_sets
        numbers = readers[rows]
        distinct = _distinct(numbers)
        for number in distinct:
            if sets[number][-1:] == (event,):
                continue
            unordered = [
                earlier
                for earlier in sets[number]
                if earlier.actor != event.actor and clock.get(earlier.actor, 0) < earlier.time
            ]
            # Thousands of CTAs may read one cell; any few of them expose a later write.
            sets.append((*unordered[-63:], event))
            if len(distinct) == 1:
                readers[rows] = len(sets) - 1
                return unwritten
            numbers[numbers == number] = len(sets) - 1
        readers[rows] = numbers
        return unwritten

    def write(
        self, rows: Any, span: int, event: Event, clock: Clock, lanes: Any = None, same: Any = None
    ) -> None:
        """`same()` tells for each row whether it keeps its value: such stores do not clash."""
        self.after_writers(rows, span, event, clock, lanes, same)
        writer, readers, lane = self._view(span)
        numbers = readers[rows]
        for number in _distinct(numbers):
            for earlier in self._history.reader_sets[number]:
                queued = earlier.actor == event.actor and event.engine in IN_ORDER
                if not queued and clock.get(earlier.actor, 0) < earlier.time:
                    cell = self._cell(rows, span, numbers == number)
                    raise Conflict("race", earlier, False, cell)
        writer[rows], readers[rows] = event.number, 0
        if lanes is not None:
            lane[rows] = lanes[:, None]

    def writers(self, rows: Any, span: int) -> list[Event]:
        numbers = _distinct(self._view(span)[0][rows])
        return [self._history.events[number] for number in numbers if number]

    def unfinished(self, rows: Any, span: int, clock: Clock) -> Event | None:
        """An access that `clock` does not know to be over, if there is one. Forgets them all."""
        writer, readers, _ = self._view(span)
        events = [self._history.events[number] for number in _distinct(writer[rows]) if number]
        events += [e for n in _distinct(readers[rows]) for e in self._history.reader_sets[n]]
        writer[rows] = readers[rows] = 0
        return next((event for event in events if not event.precedes(clock)), None)
