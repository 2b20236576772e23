"""Orders a stretch of straight-line code roughly as ptxas does.

Loads are issued as early as their addresses and the free registers allow. A short `if` is no
branch on a card, only a predicate on its instructions, so it does not end a stretch.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from autograder.compiler.emitter import split_constant
from autograder.compiler.program import Branch, Instruction, Loop, Op, Read, Statement, Value, Write
from autograder.isa import memory, synchronisation
from autograder.isa.record import Completion, Space
from autograder.isa.types import BITS
from autograder.timing import operations, reuse
from autograder.timing.card import Pipeline

SLOW, QUICK = 1000, 1  # levels that a wait for global memory, or for anything nearer, adds
_ATOMICS = memory.ATOMIC + memory.REDUCTION
_HANDOVERS = synchronisation.MBARRIER_WAIT + synchronisation.MBARRIER_ARRIVE
Guards = dict[Statement, tuple[Branch, bool]]  # the `if` that each came from, and which side


def is_skipped(op: Instruction) -> bool:
    """Whether it is missing from the code that runs over and over."""
    return "reused" in op.modifiers or "once" in op.modifiers


def _is_far(op: Instruction) -> bool:
    lanes = op.record.lane_address in op.operands
    return lanes and "addr" in op.operands and not op.modifiers["space"].startswith("shared")


def delay(op: Instruction) -> int:
    # The card tracks a tcgen05.ld's registers too, although the ISA asks for a wait.
    late = op.record.completion in (Completion.SCOREBOARD, Completion.TCGEN05_WAIT)
    if not op.outs or not late or "reused" in op.modifiers:
        return 0
    return SLOW if _is_far(op) else QUICK


def _is_straight(statement: Statement) -> bool:
    if not isinstance(statement, Instruction):
        return not isinstance(statement, Branch | Loop)
    relaxed = statement.modifiers.get("sem", "") in ("", "relaxed")
    return statement.record.movable or statement.record in _ATOMICS and relaxed


def _is_predicated(branch: Branch, pipeline: Pipeline) -> bool:
    inside = branch.then + branch.otherwise
    if not all(map(_is_straight, inside)):
        return False
    work = operations.Work(sum(isinstance(s, Instruction) and s.record.issued for s in inside))
    for op in inside:
        if (
            isinstance(op, Op)
            and not op.name.startswith("index")
            and not operations.is_free(op, [])
        ):
            operations.charge(work, op, pipeline)
    return work.issue <= pipeline.predicated_instructions


def runs(block: list[Statement], pipeline: Pipeline) -> Iterator[tuple[bool, list[Statement]]]:
    """A block in pieces, each with whether its statements may be reordered."""
    fixed = [s for s in block if not isinstance(s, Branch) and not _is_straight(s)]
    # What the kernel never writes is loaded ahead of waits on mbarriers too.
    loads_ahead = all(isinstance(s, Instruction) and s.record in _HANDOVERS for s in fixed) and any(
        isinstance(s, Instruction) and "unchanging" in s.modifiers for s in block
    )

    def movable(statement: Statement) -> bool:
        if isinstance(statement, Branch):
            return _is_predicated(statement, pipeline)
        return loads_ahead or _is_straight(statement)

    for moves, group in groupby(block, movable):
        run = list(group)
        branches = [s for s in run if isinstance(s, Branch)]
        # A lone guard has nothing to overlap with, and is quicker to survey whole.
        if moves and len(branches) == 1 and any(map(_is_issued, branches[0].then)):
            at = run.index(branches[0])
            yield from ((True, run[:at]), (False, [run[at]]), (True, run[at + 1 :]))
        else:
            yield moves, run


def _is_issued(statement: Statement) -> bool:
    return isinstance(statement, Instruction) and statement.record.issued


def without_branches(run: list[Statement], guards: Guards) -> list[Statement]:
    flat: list[Statement] = []
    for statement in run:
        if isinstance(statement, Branch):
            guards |= dict.fromkeys(statement.then, (statement, True))
            guards |= dict.fromkeys(statement.otherwise, (statement, False))
            flat += statement.then + statement.otherwise
        else:
            flat.append(statement)
    return flat


def with_branches(flat: list[Statement], guards: Guards) -> list[Statement]:
    block: list[Statement] = []
    for guard, group in groupby(flat, guards.get):
        inside = list(group)
        if guard is None:
            block += inside
        else:
            branch, taken = guard
            sides = (inside, []) if taken else ([], inside)
            block.append(Branch(branch.condition, *sides, branch.location))
    return block


def stretches(
    flat: list[Statement], guards: Guards, pipeline: Pipeline, roomy: bool
) -> list[list[Statement]]:
    """Pieces whose loads can all be in flight at once. Launch bounds make a kernel `roomy`."""
    pieces: list[list[Statement]] = [[]]
    full = 0.0
    for op in flat:
        loads = isinstance(op, Instruction) and op.record in memory.LOAD + memory.LOAD_MATRIX
        if loads and isinstance(op, Instruction) and not is_skipped(op):
            registers = max(len(op.outs) * BITS[op.types.get("d", "uint32")] // 32, 1)
            tight = _is_far(op) and not roomy
            share = registers / (
                pipeline.hoisted_global_registers if tight else pipeline.hoisted_registers
            )
            share = max(share, (op in guards and tight) / pipeline.hoisted_guarded_loads)
            full += share
            if full > 1.001:
                pieces.append([])
                full = share
        pieces[-1].append(op)
    return pieces


class _Memory:
    """The levels of the accesses so far. Only those with one base are known not to overlap."""

    def __init__(self) -> None:
        self.latest = 0
        self.stores: dict[Value | None, int] = {}
        self.places: dict[tuple[Value | None, int], int] = {}

    def admit(self, op: Instruction, level: int) -> int:
        address = op.operands.get("addr") if op.record in memory.LOAD + memory.STORE else None
        base, offset = split_constant(address) if isinstance(address, Value) else (None, 0)
        place = base, offset // 16
        if op.outs and not op.record.writes and op.record not in _HANDOVERS:
            others = (at for other, at in self.stores.items() if other is not base or not base)
            level = max(level, self.places.get(place, 0), *others)
        else:
            level = self.stores[base] = self.places[place] = max(level, self.latest)
        self.latest = max(self.latest, level)
        return level


def needs(statement: Statement, guards: Guards) -> list[Any]:
    needed = reuse.inputs(statement)
    return [*needed, guards[statement][0].condition] if statement in guards else needed


def levels(
    stretch: list[Statement], guards: Guards, pending: dict[Any, int]
) -> list[list[Statement]]:
    """Groups that wait for nothing among themselves. `pending` has earlier loads' delays."""
    ready, found = dict(pending), dict[Statement, int]()
    memories: dict[str, _Memory] = defaultdict(_Memory)
    accessed: dict[Any, int] = {}  # the level of each register's last read or write
    assigned: dict[Any, int] = {}
    for statement in stretch:
        level = max((ready.get(x, 0) for x in needs(statement, guards)), default=0)
        if isinstance(statement, Read):
            ready[statement.out], register = level, statement.register
            level = level if statement in guards else assigned.get(register, 0)
            accessed[register] = max(level, accessed.get(register, 0))
        elif isinstance(statement, Write):
            register = statement.register
            level = max(level, accessed.get(register, 0))
            ready[register] = accessed[register] = assigned[register] = level
        elif isinstance(statement, Op):
            ready[statement.out] = level
        elif isinstance(statement, Instruction):
            touched = statement.record.reads | statement.record.writes
            if "reused" in statement.modifiers:
                level = max(level, *(ready.get(x, 0) for x in statement.modifiers["reused"]))
            elif touched and "unchanging" not in statement.modifiers:
                near = "tensor" if touched is Space.TENSOR else "shared"
                level = memories["global" if _is_far(statement) else near].admit(statement, level)
            ready |= dict.fromkeys(statement.outs, level + delay(statement))
        found[statement] = level
    in_order = sorted(stretch, key=found.__getitem__)
    return [list(group) for _, group in groupby(in_order, found.__getitem__)]
