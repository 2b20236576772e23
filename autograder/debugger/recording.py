"""What is kept of a run: every line, assignment and access, in order.

Time is the number of things noted so far. "At time t" means just before number t.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice, takewhile
from typing import Any, NamedTuple

import numpy as np

from autograder.compiler.program import Register
from autograder.core.findings import Finding, Location
from autograder.debugger.notes import Line
from autograder.simulator.arguments import Buffer
from autograder.simulator.results import Run


@dataclass(slots=True, eq=False)
class Access:
    """A read or a write of aligned pieces of one memory, by the instruction in `record`."""

    store: "Store"
    rows: np.ndarray
    width: int
    record: "Record"
    time: int
    other: np.ndarray | None = None  # a write's bytes from before it, or after it while undone

    def addresses(self) -> np.ndarray:
        return (self.rows[:, None] * self.width + np.arange(self.width)).ravel()


@dataclass(eq=False)
class Store:
    """One memory's bytes, which go back and forth in time by swapping those of each write."""

    space: str
    data: np.ndarray
    cta: "CtaLog | None" = None
    name: str = ""
    writes: list[Access] = field(default_factory=list)
    undone: int = 0

    def count_by(self, time: int) -> int:
        return bisect_right(self.writes, time, key=lambda write: write.time)

    def at(self, time: int) -> np.ndarray:
        """Valid until the next call."""
        wanted, done = self.count_by(time), len(self.writes) - self.undone
        between = self.writes[done:wanted] or self.writes[wanted:done][::-1]
        for write in between:
            rows = pieces(self.data, write.width)
            write.other, rows[write.rows] = rows[write.rows], write.other
        self.undone = len(self.writes) - wanted
        return self.data

    def writes_before(self, time: int) -> Iterator[Access]:
        """Latest first."""
        return reversed(self.writes[: self.count_by(time)])


def pieces(data: np.ndarray, width: int) -> np.ndarray:
    return data[: data.size // width * width].reshape(-1, width)


@dataclass(slots=True, eq=False)
class Record:
    about: Any
    values: tuple[Any, ...]
    mask: np.ndarray | None  # the running lanes, or None for all
    time: int
    warp: "WarpLog"
    step: "Step | None"
    results: tuple[Any, ...] = ()
    reads: tuple[Access, ...] = ()
    writes: tuple[Access, ...] = ()

    def runs(self, lane: int) -> bool:
        return self.mask is None or bool(self.mask[lane])

    @property
    def lanes(self) -> np.ndarray:
        return np.arange(32) if self.mask is None else self.mask.nonzero()[0]


class Barrier(NamedTuple):
    """`phase` counts the phases that have completed. The rest is about the one under way."""

    cta: int
    name: str
    phase: int
    arrived: int
    count: int  # type: ignore[assignment]
    bytes_landed: int = 0
    bytes_expected: int = 0
    has_parity: bool = False  # as an mbarrier has

    def __str__(self) -> str:
        counts = [f"phase {self.phase}", f"{self.arrived} of {self.count} arrivals"]
        if self.bytes_expected:
            counts.append(f"{self.bytes_landed:,} of {self.bytes_expected:,} bytes")
        return f"CTA {self.cta} {self.name}: {', '.join(counts)}"


@dataclass(slots=True)
class Snapshot:
    barriers: list[Barrier]
    waits: "dict[WarpLog, str]"  # empty for a wait that has been satisfied


@dataclass(slots=True, eq=False)
class Step:
    """A warp is about to run a line."""

    time: int
    warp: "WarpLog"
    line: Line
    mask: np.ndarray | None
    previous: "Step | None"  # of the same warp

    def enters(self, location: Location) -> bool:
        """Whether a visit to that line begins here, and does not merely go on."""
        stack = self.line.stack
        if location not in stack:
            return False
        depth = stack.index(location) + 1
        again = self.line.opens_iteration and depth == len(stack)
        return again or not self.previous or self.previous.line.stack[:depth] != stack[:depth]


@dataclass(eq=False)
class WarpLog:
    cta: "CtaLog"
    index: int
    steps: list[Step] = field(default_factory=list)
    assignments: list[Record] = field(default_factory=list)
    declarations: list[Record] = field(default_factory=list)
    instructions: list[Record] = field(default_factory=list)

    def step_at(self, time: int) -> Step | None:
        reached = bisect_right(self.steps, time, key=lambda step: step.time)
        return self.steps[reached - 1] if reached else None

    @cached_property
    def history(self) -> dict[Register, list[tuple[Record, int]]]:
        """Each register's assignments in order: the record, and which of its values."""
        found = defaultdict(list)
        for assignment in self.assignments:
            for position, register in enumerate(assignment.about.registers):
                found[register].append((assignment, position))
        return dict(found)

    @cached_property
    def visits(self) -> dict[tuple[Location, ...], list[Step]]:
        found = defaultdict(list)
        for step in self.steps:
            found[step.line.stack].append(step)
        return dict(found)

    def instructions_of(self, step: Step) -> Iterator[Record]:
        first = bisect_left(self.instructions, step.time, key=lambda record: record.time)
        return takewhile(lambda record: record.step is step, islice(self.instructions, first, None))

    def assignments_before(self, register: Register, time: int) -> Iterator[tuple[Record, int]]:
        """Latest first."""
        history = self.history.get(register, [])
        done = bisect_left(history, time, key=lambda entry: entry[0].time)
        return (history[index] for index in reversed(range(done)))


@dataclass(eq=False)
class ClusterLog:
    ctas: "list[CtaLog]" = field(default_factory=list)
    times: list[int] = field(default_factory=list)
    snapshots: list[Snapshot] = field(default_factory=list)

    def at(self, time: int) -> Snapshot:
        taken = bisect_right(self.times, time)
        return self.snapshots[taken - 1] if taken else Snapshot([], {})


@dataclass(eq=False)
class CtaLog:
    launch: int
    number: int
    cluster: ClusterLog
    warps: list[WarpLog] = field(default_factory=list)
    stores: dict[str, Store] = field(default_factory=dict)
    buffers: list[Record] = field(default_factory=list)  # declarations in its memories


@dataclass
class Recording:
    run: Run
    steps: list[Step] = field(default_factory=list)
    ctas: list[CtaLog] = field(default_factory=list)
    arguments: dict[Buffer, Store] = field(default_factory=dict)
    found_at: dict[Finding, Step] = field(default_factory=dict)  # those that did not end the run
    end: int = 0
    complete: bool = True

    def steps_before(self, time: int) -> int:
        return bisect_left(self.steps, time, key=lambda step: step.time)
