"""Shadow memory, which finds the accesses that lack an order."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from autograder.compiler.program import Instruction
from autograder.simulator.order import (
    ASYNC_PROXY,
    FENCED,
    RAN,
    TENSOR_FENCED,
    WAITED,
    Event,
    History,
)

COPY = "copy"  # the pipeline of a tcgen05.cp. An MMA's is its accumulator and shape.
REDUCING = "reducing"  # the pipeline of a copy that updates each element atomically
MAX_READERS = 64  # thousands of CTAs may read one cell; any few of them expose a later write


class Touch(NamedTuple):
    """An access to `rows` (an index array or a slice) of `span` adjacent cells each.

    `lanes` has the lane of each row, unless the access is an engine's or the warp's as a whole.
    """

    event: Event
    rows: Any
    span: int
    lanes: Any


@dataclass
class Conflict:
    """`rule` is "race", or the rule that the two accesses break. `cell` is one that both touch."""

    rule: str
    earlier: Event
    earlier_writes: bool
    cell: int


def _distinct(numbers: np.ndarray) -> list[int]:
    flat = numbers.ravel()
    if flat.size <= 96:
        return sorted(set(flat.tolist()))
    changes = flat[1:][flat[1:] != flat[:-1]]
    return sorted({int(flat[0]), *changes.tolist()})


def _cells(touch: Touch, where: np.ndarray) -> np.ndarray:
    row, column = where.reshape(-1, touch.span).nonzero()
    rows = touch.rows
    first = (rows.start or 0) + row if isinstance(rows, slice) else rows.ravel()[row]
    return first * touch.span + column


def _is_atomic(event: Event) -> bool:
    return event.engine == "atomic" or event.pipeline == REDUCING


def _within_scope(one: Event, other: Event) -> bool:
    """Whether the scope of an atomic access includes the thread of another."""
    scope, cta = one.instruction.modifiers.get("scope"), one.warp.cta
    if scope == "cluster":
        return cta.cluster is other.warp.cta.cluster
    return scope != "cta" or cta is other.warp.cta


def _in_lockstep(earlier: Event, event: Event) -> bool:
    """Whether a warp reads back its own volatile store, as reductions did before Volta."""
    if earlier.warp is not event.warp or event.instruction.record.writes:
        return False
    return all(e.instruction.modifiers.get("sem") == "volatile" for e in (earlier, event))


class Shadow:
    """For each cell of a memory: its last writer, and who has read it since.

    What an access conflicts with is added to `conflicts`, and the access goes ahead.
    """

    def __init__(self, history: History, cells: int, space: str, filled: bool = False) -> None:
        self._history, self._space, self._filled = history, space, filled
        self._cells = cells + -cells % 128
        self._views: dict[int, tuple[np.ndarray, ...]] = {}
        self._writer, self._readers = np.zeros((2, self._cells), np.int32)
        self._lane = np.zeros(self._cells, np.int8)
        self._laneless: set[Instruction] = set()  # writers for which `_lane` means nothing
        self.conflicts: list[Conflict] = []

    def _view(self, span: int) -> tuple[np.ndarray, ...]:
        if span not in self._views:
            arrays = self._writer, self._readers, self._lane
            self._views[span] = tuple(array.reshape(-1, span) for array in arrays)
        return self._views[span]

    def _doubts(self, earlier: Event, event: Event) -> list[tuple[str, int | None]]:
        """The rules that two accesses may break, gravest first.

        Each has the tag under which single lanes could still be in order, or None if it is broken.
        """
        if earlier.engine == "mbarrier":
            return [] if event.engine == "mbarrier" else [("mbarrier-overwritten", None)]
        atomic = _is_atomic(earlier) and _is_atomic(event)
        if atomic and _within_scope(earlier, event) and _within_scope(event, earlier):
            return [("lockstep", 0)] if _in_lockstep(earlier, event) else []
        clock, doubts = event.warp.clock, list[tuple[str, int | None]]()
        if clock.get(earlier.actor, 0) < earlier.time:
            doubts.append(("race", 0))
        reuses = earlier.engine == "MMA" and earlier.pipeline and not event.engine
        if reuses and event.warp.time_of(earlier.actor + FENCED["shared"]) < earlier.time:
            doubts.append(("proxy-reuse", None))
        if earlier.actor not in earlier.warp.tracks or earlier.warp.machine != event.warp.machine:
            return doubts
        if event.engine in ASYNC_PROXY:
            tag = FENCED[self._space]
            if clock.get(earlier.actor + tag, 0) < earlier.time:
                doubts.append(("proxy", tag))
        elif earlier.warp.cta is not event.warp.cta and event.warp.cta.cluster.outscoped(earlier):
            doubts.append(("barrier-scope", None))
        return doubts

    def after_writers(self, touch: Touch, same: Any = None) -> int | None:
        """Check that every last write precedes `touch`. Gives the first unwritten cell.

        `same()` tells for each row whether a store keeps its value: such stores do not clash.
        """
        event, rows, span, lanes = touch
        writer, _, lane = self._view(span)
        numbers, unwritten = writer[rows], False
        for number in _distinct(numbers):
            earlier = self._history.events[number]
            if earlier is None:
                unwritten = not self._filled
                continue

            def pairs(earlier: Event = earlier) -> tuple[Any, Any]:
                theirs = None if earlier.instruction in self._laneless else lane[rows]
                return theirs, None if lanes is None else lanes[:, None]

            for rule, tag in self._doubts(earlier, event):
                where = True if tag is None else event.warp.unseen(earlier, tag, pairs, lanes)
                if where is False or where is not True and not where.any():
                    continue
                where = (numbers == number) & where
                if same and rule == "race":
                    where &= ~same()[:, None]
                if where.any():
                    self.conflicts.append(Conflict(rule, earlier, True, _cells(touch, where)[0]))
                    break
        return int(_cells(touch, numbers == 0)[0]) if unwritten else None

    def _after_reader(self, read: Touch, write: Touch, numbers: np.ndarray, number: int) -> None:
        earlier, event = read.event, write.event

        def pairs() -> tuple[Any, Any]:
            return None if read.lanes is None else read.lanes[:, None], write.lanes

        for rule, tag in self._doubts(earlier, event):
            if tag == 0 and self._own_rows(read, write):
                continue
            unseen = True if tag is None else event.warp.unseen(earlier, tag, pairs, write.lanes)
            if unseen is False:
                continue
            where = (numbers == number).reshape(-1, write.span)
            cells = _cells(write, where)
            if unseen is not True:  # [reading lane, writing lane], where those are known
                if write.lanes is not None:
                    unseen = unseen[..., where.nonzero()[0]] if unseen.shape[-1] > 1 else unseen
                if read.lanes is not None:
                    unseen = (unseen & (read.rows[:, None] == cells // read.span)).any(axis=0)
                cells = cells[np.broadcast_to(unseen, cells.shape)]
            if cells.size:
                self.conflicts.append(Conflict(rule, earlier, False, cells[0]))
                return

    @staticmethod
    def _own_rows(read: Touch, write: Touch) -> bool:
        """The commonest case, quickly: each lane writes just what it alone has read."""
        return (
            read.event.actor == write.event.actor
            and read.lanes is not None
            and write.lanes is not None
            and read.span == write.span
            and read.lanes.tobytes() == write.lanes.tobytes()
            and read.rows.tobytes() == write.rows.tobytes()
        )

    def read(self, touch: Touch) -> int | None:
        """Gives the first cell that nothing has written, if there is one."""
        unwritten = self.after_writers(touch)
        event, rows, span, lanes = touch
        readers, sets, clock = self._view(span)[1], self._history.reader_sets, event.warp.clock
        kept = Touch(event, None, 0, None) if lanes is None else touch
        numbers = readers[rows]
        distinct = _distinct(numbers)
        for number in distinct:
            if lanes is None and number and sets[number][-1].event is event:
                continue
            unordered = [
                read
                for read in sets[number]
                if (earlier := read.event).actor != event.actor
                and clock.get(earlier.actor, 0) < earlier.time
            ]
            sets.append((*unordered[1 - MAX_READERS :], kept))
            if len(distinct) == 1:
                readers[rows] = len(sets) - 1
                return unwritten
            numbers[numbers == number] = len(sets) - 1
        readers[rows] = numbers
        return unwritten

    def write(self, touch: Touch, same: Any = None) -> None:
        self.after_writers(touch, same)
        event, rows, span, lanes = touch
        writer, readers, lane = self._view(span)
        numbers = readers[rows]
        for number in _distinct(numbers):
            for read in self._history.reader_sets[number]:
                self._after_reader(read, touch, numbers, number)
        writer[rows], readers[rows] = event.number, 0
        if lanes is None:
            self._laneless.add(event.instruction)
        else:
            lane[rows] = lanes[:, None]

    def writers(self, rows: Any, span: int) -> list[Event]:
        numbers = _distinct(self._view(span)[0][rows])
        return [self._history.events[number] for number in numbers if number]

    def accesses(self, rows: Any, span: int) -> list[Event]:
        """The last writes of some cells, and the reads since."""
        numbers, sets = _distinct(self._view(span)[1][rows]), self._history.reader_sets
        return self.writers(rows, span) + [read.event for n in numbers for read in sets[n]]

    def forget(self, rows: Any, span: int) -> None:
        writer, readers, _ = self._view(span)
        writer[rows] = readers[rows] = 0


class TensorShadow(Shadow):
    """Tensor memory has rules of its own (PTX ISA 9.7.16.6)."""

    def _doubts(self, earlier: Event, event: Event) -> list[tuple[str, int | None]]:
        warp, queued = event.warp, earlier.engine == event.engine == "MMA"
        piped = queued and event.pipeline != COPY and earlier.pipeline in (COPY, event.pipeline)
        if piped and earlier.actor == event.actor:
            return []
        clocks = warp.clocks()
        finished = any(map(earlier.precedes, clocks))
        if queued and not finished and earlier.actor == event.actor:
            return [("mma-order", None)]
        if not finished and not (piped and _any_has(clocks, earlier, RAN)):
            return [("race", None)]
        if earlier.engine == "tcgen05.ld" and warp.time_of(earlier.actor + WAITED) < earlier.time:
            return [("tcgen05-wait-ld", None)]
        if earlier.engine != "MMA" and earlier.warp is warp:
            return []
        # A commit stands for the fence before it.
        committed = earlier.engine == "MMA" and any(map(earlier.precedes, warp.tensor_fenced))
        if committed or _any_has(warp.tensor_fenced, earlier, TENSOR_FENCED):
            return []
        return [("tcgen05-fence", None)]


def _any_has(clocks: list[dict[int, int]], event: Event, tag: int) -> bool:
    """Whether a clock holds `tag` for the step at which `event` was issued."""
    return any(clock.get(event.warp.actor + tag, 0) >= event.issued for clock in clocks)
