"""The state of a launch: its clusters, CTAs and warps."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from operator import eq, ge, gt, le, lt
from typing import Any, NoReturn

import numpy as np

from autograder.compiler import choices
from autograder.compiler.program import (
    RANK_SHIFT,
    RESERVED_SHARED,
    Instruction,
    Loop,
    Program,
    walk,
)
from autograder.core.findings import KernelError
from autograder.isa.record import Space
from autograder.isa.types import BITS
from autograder.simulator import collectives, flows, wording
from autograder.simulator.arguments import Arguments, BoundMap, Buffer
from autograder.simulator.memories import (
    POISON_BYTE,
    TMEM_COLUMNS,
    GlobalMemory,
    SharedMemory,
    TensorMemory,
)
from autograder.simulator.order import RAN, Clock, Event, History
from autograder.simulator.outline import Outline
from autograder.simulator.results import Step, Usage
from autograder.simulator.stream import Stream
from autograder.simulator.threads import ALL_LANES, Threads, Track
from autograder.simulator.usage import Ledger, tally
from autograder.simulator.verdicts import Verdicts

LANES = np.arange(32)
# As int32, which is how `T.cuda.mov_sreg` gives them
_LANE_MASKS = {
    f"lanemask_{test.__name__}": test(LANES, LANES[:, None]) @ np.r_[1 << LANES[:31], -(1 << 31)]
    for test in (eq, lt, le, gt, ge)
}
MAX_TRACE = 20_000
# A step is about a microsecond of simulation.
MAX_WARP_STEPS = 2_500_000
MAX_CLUSTER_STEPS = 25_000_000
MAX_LAUNCH_STEPS = 120_000_000


def special_register(program: Program, name: str, cluster: Any, rank: int, warp: int) -> Any:
    """A thread's view of where it is; None if unknown. `cluster` may be an array of them."""
    thread = warp * 32 + LANES
    fixed = {"thread_rank": thread, "laneid": LANES, "warpid": warp, "cluster_ctarank": rank}
    fixed |= {"shared_base": rank << RANK_SHIFT, "cluster_nctarank": program.cluster_size}
    fixed |= _LANE_MASKS
    group, _, axis_name = name.partition(".")
    if axis_name not in ("x", "y", "z"):
        return fixed.get(name)
    axis = "xyz".index(axis_name)
    clusters = [extent // size for extent, size in zip(program.grid, program.cluster, strict=True)]

    def coordinate(number: Any, extents: Any) -> Any:
        return 0 if extents[axis] == 1 else number // int(np.prod(extents[:axis])) % extents[axis]

    within = coordinate(rank, program.cluster)
    if group in ("blockIdx", "ctaid"):
        return coordinate(cluster, clusters) * program.cluster[axis] + within
    return {
        **dict.fromkeys(("threadIdx", "tid"), coordinate(thread, program.block)),
        **dict.fromkeys(("clusterCtaIdx", "preferredClusterCtaIdx", "cluster_ctaid"), within),
        "clusterid": coordinate(cluster, clusters),
        "ntid": program.block[axis],
        "nctaid": program.grid[axis],
        "nclusterid": clusters[axis],
        "cluster_nctaid": program.cluster[axis],
    }.get(group)


def cta_number(program: Program, cluster: int, rank: int) -> int:
    x, y, z = (special_register(program, f"ctaid.{axis}", cluster, rank, 0) for axis in "xyz")
    return x + program.grid[0] * (y + program.grid[1] * z)


class Machine:
    garbage = POISON_BYTE  # what shared and tensor memory hold at first

    def __init__(self, program: Program, arguments: Arguments, sms: int, checks: bool) -> None:
        self.program, self.arguments, self.checks = program, arguments, checks
        self.resident_clusters = max(1, sms // program.cluster_size)
        self.history = History()
        self.sms, self.stream = sms, Stream(self.history)
        self.usage: Ledger = {}
        self.trace: list[Step] = []
        self.tracing = True
        self.verdicts = Verdicts()
        self.flows = flows.current.get()
        self.stolen: set[int] = set()  # clusters that cluster launch control cancelled
        self.published: dict[tuple[int, Any], Clock] = {}  # released, by address and scope
        self.plans: dict[Any, Any] = {}  # what instructions work out once for given operands
        self.steps = 0
        instructions = [s for s in walk(program.body) if isinstance(s, Instruction)]
        self.narrowest = _narrowest_accesses(instructions)
        self.written = self._written(instructions)
        self.memories = {b: GlobalMemory(self, b, b in self.written) for b in arguments.buffers()}

    def _written(self, instructions: list[Instruction]) -> set[Buffer]:
        written: set[Buffer] = set()
        for op in instructions:
            stores = Space.GLOBAL in op.record.writes and op.record.is_modelled
            if not stores or op.modifiers.get("space", "").startswith("shared"):
                continue
            slot = self.arguments.slots[op.target] if isinstance(op.target, int) else None
            if not slot or "tmap" in op.operands and not isinstance(slot, BoundMap):
                return set(self.arguments.buffers())
            written.add(slot.buffer if isinstance(slot, BoundMap) else slot)
        return written

    @cached_property
    def outline(self) -> Outline:
        return Outline(self.program)


def _narrowest_accesses(instructions: list[Instruction]) -> dict[str, int]:
    narrowest = {"shared": 4, "global": 16}
    for op in instructions:
        if "addr" in op.operands and (dtype := op.types.get("value") or op.types.get("d")):
            values = op.operands.get("value")
            width = (
                BITS[dtype] // 8 * (len(values) if isinstance(values, list) else len(op.outs) or 1)
            )
            for space in narrowest:
                if (op.modifiers.get("space") or space).startswith(space):
                    narrowest[space] = min(narrowest[space], width)
    return narrowest


@dataclass
class Wait:
    """What a blocked warp yields. A poll is always ready: it only lets the others run."""

    op: Instruction
    ready: Callable[[], bool]
    describe: Callable[[], str]
    advice: Callable[[], str] = lambda: ""
    polling: bool = False
    on_cta_barrier: bool = False
    barrier: Any = None  # the mbarrier, if it is one
    fault: Callable[[], KernelError | None] = lambda: None  # what to report if it never ends


@dataclass
class Fence:
    event: Event
    lanes: int
    seen: Clock  # by those lanes, then


@dataclass
class Rendezvous:
    """A named or cluster barrier."""

    arrived: "list[Warp]" = field(default_factory=list)
    arrivals: list[Event] = field(default_factory=list)
    earlier_arrivals: list[Event] = field(default_factory=list)  # of its last use
    expected: int | None = None  # threads; None for all that are still running
    first: Instruction | None = None
    blocked: Event | None = None  # the first to wait in this use, with an .aligned form
    gathered: Clock = field(default_factory=dict)
    votes: list[Any] = field(default_factory=list)
    outcomes: list[tuple[Clock, list[Any]]] = field(default_factory=list)  # by generation

    @property
    def generation(self) -> int:
        return len(self.outcomes)

    def complete(self) -> None:
        self.outcomes.append((self.gathered, self.votes))
        self.gathered, self.votes, self.arrived, self.blocked = {}, [], [], None
        self.earlier_arrivals, self.arrivals = self.arrivals, []


class Cluster:
    def __init__(self, machine: Machine, index: int) -> None:
        self.machine, self.index = machine, index
        self.ctas = [Cta(self, rank) for rank in range(machine.program.cluster_size)]
        self.warps = [warp for cta in self.ctas for warp in cta.warps]
        self.barrier = Rendezvous()
        self.in_flight: list[Callable[[], None]] = []  # copies land once no warp can run
        self.remote_accesses: dict[tuple[Cta, int], Event] = {}
        self.tensor_queues: set[int] = set()  # the actors that run tcgen05.mma and cp
        self.last_stolen = index
        self.progress = 0  # counts the things that can end a polling loop
        self.signals_narrowly = False  # an mbarrier has been used between CTAs at CTA scope

    def outscoped(self, access: Event) -> bool:
        """Whether only such an mbarrier can have shown a thread's access to another CTA."""
        if not self.signals_narrowly or access.warp.cta.cluster is not self:
            return False
        outcomes = self.barrier.outcomes
        return not outcomes or outcomes[-1][0].get(access.actor, 0) < access.time

    def retire(self) -> None:
        """Events keep their warps alive for later findings, so let go of all that is large."""
        for cta in self.ctas:
            del cta.shared, cta.mbarriers, cta.barriers, cta.fences
            vars(cta).pop("tensor", None)
        for warp in self.warps:
            del warp.clock, warp.strands, warp.tensor_fenced, warp.observed
            del warp.queues, warp.events, warp.free_passes, warp.last_barrier


class Cta:
    def __init__(self, cluster: Cluster, rank: int) -> None:
        self.cluster, self.machine, self.rank = cluster, cluster.machine, rank
        program = self.machine.program
        self.number = cta_number(program, cluster.index, rank)
        self.shared = SharedMemory(self, RESERVED_SHARED + program.shared_bytes)
        self.warps = [Warp(self, index) for index in range(program.warps)]
        self.barriers: dict[int, Rendezvous] = {}
        self.mbarriers: dict[int, Any] = {}
        self.allocations: dict[int, tuple[int, Event]] = {}  # first TMEM column -> count, who
        self.freed: dict[int, tuple[int, Event]] = {}
        self.may_allocate, self.last_columns = True, TMEM_COLUMNS
        self.paired: dict[Any, list[Event]] = defaultdict(list)  # its halves of a pair's steps
        self.fences: dict[tuple[Warp, int], Fence] = {}  # each warp's last, by width of scope
        self.wgmmas: dict[tuple[int, int], Any] = {}  # issued by some warps of a warpgroup so far
        self.refusal: Event | None = None  # the first sight of a failed try_cancel
        # The last of each, for advice
        self.last_flag: Event | None = None
        self.empty_commit: Event | None = None
        self.undefined_shuffle: Event | None = None

    @cached_property
    def tensor(self) -> TensorMemory:
        return TensorMemory(self.machine)


class Queue:
    """Work that finishes after it is issued, in groups that are waited for in order."""

    def __init__(self, history: History) -> None:
        self.actor, self.reading_actor = history.actor(), history.actor()
        self.committed = 0
        self.last_read: Event | None = None  # of shared memory, by a bulk store
        self.registers: dict[int, dict[str, Any]] = {}  # group -> what its wgmmas hold


class Warp(Threads):
    count = 1  # of the CTAs that it stands for in usage records

    def __init__(self, cta: Cta, index: int) -> None:
        self.cta, self.index, self.machine = cta, index, cta.machine
        super().__init__(self.machine.history, index * 32 + LANES < self.machine.program.threads)
        self.step_limit = MAX_WARP_STEPS // 16
        self.finished = self.returned = False
        self.queues: dict[Any, Queue] = {}
        self.cluster_generation: int | None = None
        self.leavers: tuple[int, Instruction] | None = None  # lanes that went round a barrier.sync
        self.met_in_part: list[tuple[int, int, Clock]] = []  # its id, those lanes, and its outcome
        self.budgets: list[tuple[int, Event]] = []  # set by setmaxnreg
        # What relaxed reads have seen, by source and scope, for a fence to acquire
        self.observed: dict[tuple[Any, Any], tuple[Clock, Event]] = {}
        self.tensor_fenced: list[Clock] = []  # known at the last tcgen05.fence::after_thread_sync
        self.unfenced_registers: set[int] | None = None  # written since a wgmma.fence, if any
        self.wgmma_fenced = self.wgmmas = 0  # the time of the last fence, and the count issued
        self.events: dict[tuple[Instruction, int], Event] = {}
        # For advice: the time and lanes (0 if relaxed) of signals that ordered less than the warp,
        # the waits that began with parity 1, and the mbarrier last waited on
        self.signals: dict[Instruction, tuple[int, int]] = {}
        self.free_passes: dict[Instruction, Any] = {}
        self.last_barrier: Any = None

    @property
    def label(self) -> str:
        several = self.machine.program.grid != (1, 1, 1)
        launch = self.machine.stream.name(self.machine)
        return f"{launch}{f'CTA {self.cta.number} ' * several}warp {self.index}"

    def active(self) -> np.ndarray:
        return LANES if self.mask is None else self.mask.nonzero()[0]

    def first(self, value: Any) -> Any:
        """A value as the first running lane has it."""
        if type(value) is np.ndarray:
            return value[0 if self.mask is None else self.mask.argmax()].item()
        return value if type(value) in (int, bool) else value.item()

    def each(self, *values: Any) -> Iterator[list[Any]]:
        """For instructions that every running thread issues for itself: lane, then its values."""
        for lane in self.active().tolist():
            yield [lane, *(int(v[lane] if type(v) is np.ndarray else v) for v in values)]

    def queue(self, key: Any) -> Queue:
        if key not in self.queues:
            queue = self.queues[key] = Queue(self.machine.history)
            if key == "cp.async":  # each lane sees only its own, as with its plain accesses
                track = Track(self.machine.history, 0)
                queue.actor, self.tracks[track.actor] = track.actor, track
        return self.queues[key]

    def event(
        self, op: Instruction, engine: str = "", actor: int = 0, time: int = 0, pipeline: Any = None
    ) -> Event:
        now = self.accesses.time
        if not actor:
            actor, time = self.actor, now
        event = self.events.get((op, actor))
        if not event or event.time != time or event.issued != now or event.pipeline != pipeline:
            event = self.machine.history.add(Event(actor, time, self, op, engine, now, pipeline))
            self.events[op, actor] = event
        return event

    def signal(self, op: Instruction, into: Clock, lanes: int, ordering: bool) -> None:
        """Release through a barrier."""
        if not ordering or not self.is_everyone(lanes):
            self.signals[op] = self.accesses.time, lanes * ordering
        self.release(into, lanes, ordering)

    def knows_started(self, cta: Cta) -> bool:
        return any(self.time_of(warp.actor + RAN) for warp in cta.warps)

    def require(self, op: Instruction, what: str, members: Any = None) -> None:
        """A collective needs the lanes of its member mask that have not exited, or else all 32."""
        if members is None and self.strands:
            self.converge()
        running = self.running()
        if members is None and running == ALL_LANES or type(members) is int and members == running:
            return
        collectives.check(self, op, what, members)

    def record(
        self,
        op: Instruction,
        family: str,
        buffer: str = "",
        offsets: np.ndarray | None = None,
        width: int = 0,
        **detail: Any,
    ) -> Usage:
        machine = self.machine
        usage = tally(machine.usage, self, op, family, buffer, width)
        if machine.flows:
            machine.flows.ran(op, family, buffer)
        if machine.tracing and len(machine.trace) < MAX_TRACE:
            where = self.cta.number, self.index, family, op.location
            machine.trace.append(Step(*where, buffer, offsets, width, detail))
        return usage

    def remark(self, choice: str, where: Any, lanes: Any) -> None:
        verdicts = self.machine.verdicts
        running = lanes if self.mask is None else lanes & self.mask
        if np.any(running) and verdicts.is_new(choice, where):
            headline, advice = choices.REMARKS[choice]
            rows = [(self.label, where, "")]
            verdicts.note(wording.explained("compiler-choice", headline, rows, advice), choice)

    def endless(self, loop: Loop) -> NoReturn:
        headline = "Endless loop: nothing inside it changes what its condition tests."
        raise wording.explained("limit", headline, [(self.label, loop.location, "")])

    def out_of_steps(self, loop: Loop) -> None:
        together = sum(warp.steps for warp in self.cta.cluster.warps)
        if self.steps <= MAX_WARP_STEPS and together <= MAX_CLUSTER_STEPS:
            self.step_limit = self.steps + MAX_WARP_STEPS // 16
            return
        raise wording.explained(
            "limit",
            f"This loop is still running after {together:,} steps of simulation.",
            [(self.label, loop.location, "")],
            "If it does end, simulate a smaller shape. Otherwise check what should stop it.",
        )
