"""Runs an annotated program once, and keeps enough to show any moment of it again.

Time is the number of things noted so far. "At time t" means just before number t.
"""

import gc
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice, takewhile
from typing import Any, NamedTuple

import numpy as np

from autograder.compiler.program import Note, Register
from autograder.core.findings import Finding, Location
from autograder.debugger.notes import Assigned, Declared, Line, Running
from autograder.simulator.arguments import Buffer
from autograder.simulator.machine import Cluster, Cta, Machine, Wait, Warp
from autograder.simulator.memories import TMEM_GROUP, Memory
from autograder.simulator.results import Run
from autograder.simulator.scheduler import Execution, Pause

MOST_BYTES = 600 << 20
_NOTE_BYTES, _VALUE_BYTES = 200, 150  # roughly what Python spends on each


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
            rows = _pieces(self.data, write.width)
            write.other, rows[write.rows] = rows[write.rows], write.other
        self.undone = len(self.writes) - wanted
        return self.data

    def writes_before(self, time: int) -> Iterator[Access]:
        """Latest first."""
        return reversed(self.writes[: self.count_by(time)])


def _pieces(data: np.ndarray, width: int) -> np.ndarray:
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


def record(execution: Execution, with_tensor_memory: bool) -> Recording:
    recorder = _Recorder(Recording(execution.run), with_tensor_memory)
    recording = recorder.recording
    # Nearly all that is made here is kept, so looking for garbage only takes time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        recording.complete = execution.resume(until=recorder.observe) is None
    finally:
        if collecting:
            gc.enable()
    recorder.close()
    return recording


class _Recorder:
    def __init__(self, recording: Recording, with_tensor_memory: bool) -> None:
        self.recording, self._with_tensor_memory = recording, with_tensor_memory
        self._logs: dict[Warp, WarpLog] = {}
        self._launches: list[Machine] = []
        # Each running cluster's waits, and its mbarriers, which it lets go of as it ends
        self._open: dict[Cluster, tuple[Mapping[Warp, Wait], list[tuple[Any, Any]]]] = {}
        self._last: Warp | None = None
        self._ran = False  # any instruction, since the last line began
        self._stale = False  # whether barriers or waits may have changed since the last snapshot
        self._bytes, self._verdicts = 0, list[Finding]()

    def observe(self, pause: Pause) -> bool:
        """Whether the recording is full."""
        warp, recording = pause.warp, self.recording
        if warp is not self._last:
            self._turn_to(warp, pause.waits)
        log, note = self._logs[warp], pause.instruction
        assert isinstance(note, Note)
        step, mask, noted, time = (
            log.steps[-1] if log.steps else None,
            warp.mask,
            warp.noted,
            recording.end,
        )
        for about, part in note.about:
            kind = type(about)
            if kind is Line:
                if not step or about.opens_iteration or about.stack != step.line.stack:
                    if self._ran:
                        recording.end = time
                        self._catch_up(warp)
                    step = Step(time, log, about, mask, step)
                    recording.steps.append(step)
                    log.steps.append(step)
            elif kind is Assigned:
                log.assignments.append(Record(about, noted[part], mask, time, log, step))
            elif kind is Declared:
                declared = log.declarations if about.registers else log.cta.buffers
                declared.append(Record(about, noted[part], mask, time, log, step))
            elif kind is Running:
                log.instructions.append(Record(about, noted[part], mask, time, log, step))
                self._ran = True
                self._stale |= "plain" not in about.instruction.modifiers
            else:
                log.instructions[-1].results = noted[part]
            time += 1
        recording.end = time
        self._bytes += _NOTE_BYTES * len(note.about) + _VALUE_BYTES * len(noted)
        return self._bytes > MOST_BYTES

    def _catch_up(self, warp: Warp) -> None:
        self._note_findings(warp.machine)
        if self._stale:
            self._snapshot(warp.cta.cluster, warp)
        self._ran = False

    def close(self) -> None:
        for cluster in self._open:
            self._snapshot(cluster, None)
        # Arguments are the caller's arrays, which keep the run's results.
        for store in self.recording.arguments.values():
            store.data = store.data.copy()

    def _turn_to(self, warp: Warp, waits: Mapping[Warp, Wait]) -> None:
        cluster = warp.cta.cluster
        if self._last:
            self._note_findings(self._last.machine)
            if (left := self._last.cta.cluster) is not cluster:
                self._snapshot(left, None)
                if all(each.finished for each in left.warps):
                    del self._open[left]
        if warp.machine not in self._launches:
            self._begin_launch(warp.machine)
        if warp not in self._logs:
            log = ClusterLog()
            log.ctas = [self._begin_cta(cta, log) for cta in cluster.ctas]
            self._open[cluster] = waits, [(cta.mbarriers, cta.barriers) for cta in cluster.ctas]
        self._last, self._ran, self._stale = warp, True, True

    def _begin_launch(self, machine: Machine) -> None:
        self._launches.append(machine)
        machine.tracing = False
        for buffer, memory in machine.memories.items():
            store = Store("global", buffer.data, name=buffer.name)
            if not memory.watched:
                self._watch(memory, self.recording.arguments.setdefault(buffer, store))

    def _begin_cta(self, cta: Cta, cluster: ClusterLog) -> CtaLog:
        log = CtaLog(len(self._launches) - 1, cta.number, cluster)
        log.warps = [WarpLog(log, warp.index) for warp in cta.warps]
        self._logs |= zip(cta.warps, log.warps, strict=True)
        memories: list[tuple[Memory, np.ndarray]] = [(cta.shared, cta.shared.data)]
        if self._with_tensor_memory:
            memories.append((cta.tensor, cta.tensor.words.reshape(-1).view(np.uint8)))
        for memory, data in memories:
            log.stores[memory.space] = Store(memory.space, data, log)
            self._watch(memory, log.stores[memory.space])
            self._bytes += data.size
        self.recording.ctas.append(log)
        return log

    def _watch(self, memory: Memory, store: Store) -> None:
        """Every access is announced to its memory before it is made."""

        def watching(announce: Callable[..., None], writing: bool) -> Callable[..., None]:
            def announced(event: Any, rows: Any, width: int, *args: Any, **keywords: Any) -> None:
                announce(event, rows, width, *args, **keywords)
                self._access(store, self._logs[event.warp], rows, width, writing)

            return announced

        memory.watched = True
        vars(memory).update(
            note_read=watching(memory.note_read, False),
            note_write=watching(memory.note_write, True),
        )

    def _access(self, store: Store, log: WarpLog, rows: Any, width: int, writing: bool) -> None:
        width = 4 * TMEM_GROUP if store.space == "tensor" else width
        rows = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else np.ravel(rows)
        record = log.instructions[-1]
        access = Access(store, rows, width, record, self.recording.end)
        self._bytes += _NOTE_BYTES + rows.size * (8 + width * writing)
        if writing:
            access.other = _pieces(store.data, width)[rows]
            store.writes.append(access)
            record.writes += (access,)
        else:
            record.reads += (access,)

    def _note_findings(self, machine: Machine) -> None:
        verdicts, steps = machine.verdicts, self._logs[self._last].steps if self._last else []
        found = verdicts.so_far
        if found != self._verdicts and steps:
            self._verdicts = found
            for finding in found:
                self.recording.found_at.setdefault(finding, steps[-1])

    def _snapshot(self, cluster: Cluster, running: Warp | None) -> None:
        (waits, tables), barriers = self._open[cluster], []
        for cta, (mbarriers, named) in zip(cluster.ctas, tables, strict=True):
            for b in mbarriers.values():
                counts: Any = b.phase, b.count - b.pending, b.count, b.landed, b.expected, True
                barriers.append(Barrier(cta.number, f"{b.buffer or 'mbarrier'}[{b.slot}]", *counts))
            for number, b in named.items():
                counts = b.generation, 32 * len(b.arrived), b.expected or 32 * len(cta.warps)
                barriers.append(Barrier(cta.number, f"barrier {number}", *counts))
        if (b := cluster.barrier).generation or b.arrived:
            counts = b.generation, 32 * len(b.arrived), 32 * len(cluster.warps)
            barriers.append(Barrier(cluster.ctas[0].number, "cluster barrier", *counts))
        waiting = {
            self._logs[warp]: wait.describe() if wait.polling or not wait.ready() else ""
            for warp in cluster.warps
            if warp is not running and (wait := waits.get(warp))
        }
        log = self._logs[cluster.warps[0]].cta.cluster
        if log.snapshots and log.snapshots[-1].barriers == barriers:
            barriers = log.snapshots[-1].barriers
        else:
            self._bytes += 130 * len(barriers)
        log.times.append(self.recording.end)
        log.snapshots.append(Snapshot(barriers, waiting))
        self._bytes += _NOTE_BYTES + 150 * len(waiting)
        self._stale = False
