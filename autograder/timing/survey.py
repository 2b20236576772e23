"""Runs a sliced program for every cluster at once, writing down each warp's events.

A value is a scalar, an array over lanes, a column over clusters, or both. No warp waits for
another here: the event loop works out when each event can happen.
"""

from dataclasses import dataclass
from operator import add
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from autograder.compiler.program import RANK_SHIFT, Instruction, Loop, Program
from autograder.core.findings import Location
from autograder.simulator import wording
from autograder.simulator.arguments import Arguments
from autograder.simulator.lanes import Lanes
from autograder.simulator.machine import LANES, Warp
from autograder.simulator.results import Step, Usage
from autograder.simulator.usage import Ledger, tally
from autograder.timing.footprints import Footprints
from autograder.timing.operations import Work
from autograder.timing.sample import Replay
from autograder.timing.script import Event, Script
from autograder.timing.slicing import Slice
from autograder.timing.work import pipeline_of

JOINED_WAVEFRONTS = 32
MAX_STEPS = 80_000_000
MAX_VECTOR_BYTES = 600_000_000
TRACED_STEPS, TRACED_ENGINE_STEPS = 600, 5000  # for each warp of the first cluster
_ENGINES = ("tma.", "tcgen05.", "wgmma", "clc.")


@dataclass(frozen=True)
class Site:
    family: str
    buffer: str
    location: Location | None


class Survey:
    def __init__(
        self, program: Program, arguments: Arguments, sliced: Slice, replay: Replay, batch: int
    ) -> None:
        self.program, self.arguments, self.sliced = program, arguments, sliced
        self.replay, self.batch, self.pipeline = replay, batch, pipeline_of(program)
        self.footprints = Footprints(arguments.buffers())
        self.rows: list[tuple[int, ...]] = []
        self.work: list[tuple[float, ...]] = []
        self.starts = [0]
        self.vectors: list[np.ndarray] = []
        self._vector_numbers: dict[bytes, int] = {}
        self.sites = {Site("", "", None): 0}
        self.usage: Ledger = {}
        self.site_of: dict[int, int] = {}  # by the identity of a usage record
        self.trace: list[Step] = []
        self.step_rows: dict[int, Step] = {}
        self.barriers: set[int] = set()
        self.plans: dict[Any, Any] = {}
        self.flops = self.exp2 = self.fma = 0.0
        self.fp16_flops = 0.0  # the fp16 MMA work that would take as long as all the MMAs
        self.tmem_columns = self.steps = 0

    def operand(self, value: Any) -> int:
        if type(value) is not np.ndarray:
            return max(int(value), 0)
        value = np.broadcast_to(value.reshape(-1), self.batch).astype(np.int64)
        key = value.tobytes()
        if key not in self._vector_numbers:
            self.vectors.append(np.frombuffer(key, np.int64))
            self._vector_numbers[key] = -len(self.vectors)
        return self._vector_numbers[key]

    def script(self) -> Script:
        footprints, numbers = self.footprints, np.zeros(1 << 15, np.int64)
        for number, offset in enumerate(sorted(self.barriers), 1):
            numbers[offset // 8] = number
        return Script(
            np.array(self.rows, np.int64).reshape(-1, 8),
            np.array(self.work, np.float64).reshape(-1, 6),
            np.array(self.starts, np.int64),
            np.array(self.vectors, np.int64).reshape(-1, self.batch),
            footprints.pattern_lines(),
            np.array(footprints.boxes, np.int64).reshape(-1, 8),
            np.array(footprints.box_offsets, np.int64),
            numbers,
            footprints.lines,
            self.batch,
            self.program.cluster_size,
            self.program.warps,
        )


class Surveyor(Lanes):
    """One warp of every cluster. It stands in for a `Warp` to the handlers that they share."""

    endless = Warp.endless

    def __init__(self, survey: Survey, rank: int, index: int) -> None:
        self.machine = self.survey = survey
        self.rank, self.index, self.label = rank, index, f"warp {index}"
        clusters = np.arange(survey.batch)[:, None] if survey.batch > 1 else 0
        self.cta = SimpleNamespace(rank=rank, cluster=SimpleNamespace(index=clusters))
        alive = index * 32 + LANES < survey.program.threads
        self.mask = None if alive.all() else alive
        self.step_limit = 100_000
        self.replays: dict[Instruction, int] = {}
        self.stolen: Any = clusters
        self.traced = 0
        self.done_once: set[Instruction] = set()
        self._fetched: set[Work] = set()
        self._masks: dict[int, tuple[Any, ...]] = {}
        self._noted: Any = 0
        self._work, self._waits, self._work_mask = [0.0] * 6, 0, 0
        self.site = 0

    def _note_mask(self) -> None:
        mask = self._noted = self.mask
        if id(mask) not in self._masks:
            full: Any = np.broadcast_to(True if mask is None else mask, np.shape(mask)[:-1] + (32,))
            lanes, leader = full.sum(axis=-1, keepdims=True), full.argmax(axis=-1, keepdims=True)
            running = None if full.ndim == 1 or lanes.all() else lanes[:, 0] > 0
            count = self.survey.batch if running is None else int(running.sum())
            threads = int(lanes.sum()) * (count if full.ndim == 1 else 1)
            if running is not None:
                lanes, leader = lanes[running], leader[running]
            lanes = int(lanes.flat[0]) if (lanes == lanes.flat[0]).all() else full.sum(axis=-1)
            leader = int(leader.flat[0]) if (leader == leader.flat[0]).all() else full.argmax(-1)
            code = 0 if running is None else self.survey.operand(running)
            if len(self._masks) > 16:
                self._masks.clear()
            self._masks[id(mask)] = (mask, running, count, threads, lanes, leader, code)
        _, self.running, self.count, self.threads, self.lanes, self._leader, self._code = (
            self._masks[id(mask)]
        )

    def note_mask(self) -> Any:
        """Bring what follows from the running lanes up to date, and give their mask."""
        if self.mask is not self._noted:
            self._note_mask()
        return self.mask

    def first(self, value: Any) -> Any:
        """A value in each cluster's first running lane: a number if they agree, else a vector."""
        if type(value) is not np.ndarray:
            return int(value)
        if value.shape[-1] == 1:
            value = value[..., 0]
        elif type(self._leader) is int:
            value = value[..., self._leader]
        else:
            value = np.broadcast_to(value, (self.survey.batch, 32))
            value = value[np.arange(self.survey.batch), self._leader]
        return int(value.flat[0]) if value.size == 1 else value

    def uniform(self, op: Instruction, value: Any) -> int:
        value = self.first(value)
        if type(value) is int:
            return value
        value = value if self.running is None else value[self.running]
        if (value != value[0]).any():
            headline = (
                "The time model needs this instruction's size or map to be the same in all CTAs."
            )
            raise wording.at("unsupported", self, op, headline)
        return int(value[0])

    def work(self, work: Work) -> None:
        self.note_mask()
        if work.fma_results or work.flops or work.exp2:
            survey = self.survey
            survey.flops += work.flops * self.threads
            survey.fma += work.fma_results * self.threads
            survey.exp2 += work.exp2 * self.threads
        if not work.issue and not work.waits:
            return
        if self._code != self._work_mask or work.waits & ~self._waits and self._work[0] > 8:
            self.flush()
        total = self._work
        total[0] += work.issue
        total[1] += work.fma
        total[2] += work.alu
        total[3] += work.special
        total[4] += work.chain
        if work not in self._fetched:
            self._fetched.add(work)
            total[5] += work.issue
        self._waits |= work.waits

    def flush(self) -> None:
        if self._work[0] or self._waits:
            self._row(Event.NOTHING, self._work_mask, 0, 0, 0, -1)
        self._work_mask = self._code

    def _row(self, kind: int, mask: int, a: int, b: int, c: int, board: int) -> None:
        self.survey.rows.append((int(kind), mask, self.site, a, b, c, board, self._waits))
        self.survey.work.append(tuple(self._work))
        self._work, self._waits = [0.0] * 6, 0

    def emit(self, op: Instruction, kind: Event, a: Any = 0, b: Any = 0, c: Any = 0) -> None:
        """Add an event, under the site that `record` last named."""
        if self._code != self._work_mask:  # a predicated instruction takes its slot regardless
            self.flush()
        operand, rows = self.survey.operand, self.survey.rows
        board = op.modifiers.get("scoreboard", -1)
        a, b, c = operand(a), operand(b), operand(c)
        if kind == Event.SHARED and not self._waits and len(rows) > self.survey.starts[-1]:
            # A run of short shared accesses is played as one, which saves most of their events.
            last_kind, mask, _, passes, *rest, waits = rows[-1]
            alike = (last_kind, mask, *rest) == (kind, self._code, b, c, board)
            if alike and min(a, passes) >= 0 and a + passes <= JOINED_WAVEFRONTS:
                rows.pop()
                self._work = list(map(add, self._work, self.survey.work.pop()))
                a, self._waits = a + passes, waits
        self._row(kind, self._code, a, b, c, board)

    def record(
        self,
        op: Instruction,
        family: str,
        buffer: str = "",
        offsets: Any = None,
        width: int = 0,
        **detail: Any,
    ) -> Usage:
        survey = self.survey
        self.note_mask()
        usage = tally(survey.usage, self, op, family, buffer, width)
        if id(usage) not in survey.site_of:
            site = Site(family, buffer, op.location)
            survey.site_of[id(usage)] = survey.sites.setdefault(site, len(survey.sites))
        self.site = survey.site_of[id(usage)]
        if self.is_tracing() and (self.traced < TRACED_STEPS or family.startswith(_ENGINES)):
            self.traced += 1
            detail = {name: _of_first_cluster(value) for name, value in detail.items()}
            offsets = offsets() if offsets else None
            step = Step(self.rank, self.index, family, op.location, buffer, offsets, width, detail)
            survey.trace.append(step)
            survey.step_rows[len(survey.rows)] = step
        return usage

    def is_tracing(self) -> bool:
        return self.traced < TRACED_ENGINE_STEPS and (self.running is None or self.running[0])

    def require(self, op: Instruction, what: str, members: Any = -1) -> None:
        """Divergence is the simulator's to judge."""

    def barrier(self, address: Any) -> tuple[Any, str, int]:
        """An mbarrier's address, with the name and slot that it has in the first cluster."""
        address = self.first(address)
        offset = _of_first_cluster(address) % (1 << RANK_SHIFT)
        key = ("barrier", offset)
        if key not in self.survey.plans:
            region = self.survey.program.region_at(offset)
            self.survey.plans[key] = (
                (region.name, (offset - region.start) // 8) if region else ("", 0)
            )
        return address, *self.survey.plans[key]

    def out_of_steps(self, loop: Loop) -> None:
        survey = self.survey
        self.step_limit = self.steps + 100_000 // (1 + survey.batch // 512)
        steps = (survey.steps + self.steps) * (1 + survey.batch // 512)
        if steps > MAX_STEPS or 8 * survey.batch * len(survey.vectors) > MAX_VECTOR_BYTES:
            self._too_long(loop)

    def _too_long(self, loop: Loop) -> NoReturn:
        headline = "This loop runs for longer than the time model can follow."
        advice = "If it does end, estimate a smaller shape. Otherwise check what should stop it."
        raise wording.explained("limit", headline, [(self.label, loop.location, "")], advice)

    def finish(self) -> None:
        self._note_mask()
        self.flush()
        self.survey.starts.append(len(self.survey.rows))
        self.survey.steps += self.steps


def _of_first_cluster(value: Any) -> Any:
    if type(value) is list:
        return [_of_first_cluster(item) for item in value]
    return value.flat[0].item() if isinstance(value, np.ndarray | np.generic) else value
