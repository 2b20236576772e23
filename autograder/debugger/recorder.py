"""Runs an annotated program once, and keeps enough to show any moment of it again."""

import gc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from autograder.compiler.program import Note
from autograder.core.findings import Finding
from autograder.debugger.notes import Assigned, Declared, Line, Running
from autograder.debugger.recording import (
    Access,
    Barrier,
    ClusterLog,
    CtaLog,
    Record,
    Recording,
    Snapshot,
    Step,
    Store,
    WarpLog,
    pieces,
)
from autograder.simulator.machine import Cluster, Cta, Machine, Wait, Warp
from autograder.simulator.memories import TMEM_GROUP, Memory
from autograder.simulator.scheduler import Execution, Pause

MOST_BYTES = 600 << 20
_NOTE_BYTES, _VALUE_BYTES = 200, 150  # roughly what Python spends on each
_unsearched_bytes = 0


def record(execution: Execution, with_tensor_memory: bool) -> Recording:
    recorder = _Recorder(Recording(execution.run), with_tensor_memory)
    recording = recorder.recording
    with _no_collections(recorder):
        recording.complete = execution.resume(until=recorder.observe) is None
    recorder.close()
    return recording


@contextmanager
def _no_collections(recorder: "_Recorder") -> Iterator[None]:
    """Nearly all that a recorder makes is kept, so searching it for garbage would stall a step.

    It goes straight to the oldest generation, and is searched once enough has piled up.
    """
    global _unsearched_bytes
    if _unsearched_bytes > MOST_BYTES // 4:
        gc.collect()
        _unsearched_bytes = 0
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        _unsearched_bytes += recorder.bytes
        gc.freeze()
        gc.unfreeze()
        if collecting:
            gc.enable()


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
        self.bytes, self._verdicts = 0, list[Finding]()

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
        self.bytes += _NOTE_BYTES * len(note.about) + _VALUE_BYTES * len(noted)
        return self.bytes > MOST_BYTES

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
            self.bytes += data.size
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
        self.bytes += _NOTE_BYTES + rows.size * (8 + width * writing)
        if writing:
            access.other = pieces(store.data, width)[rows]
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
            self.bytes += 130 * len(barriers)
        log.times.append(self.recording.end)
        log.snapshots.append(Snapshot(barriers, waiting))
        self.bytes += _NOTE_BYTES + 150 * len(waiting)
        self._stale = False
