"""Costs each stretch of straight-line code once, and orders it roughly as ptxas would.

Loads are issued as early as their addresses allow, and a warp stalls only where it first needs
one. The result is the same program with `work` instructions that stand for its arithmetic.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import count, groupby

from autograder.compiler.program import (
    Branch,
    Instruction,
    Loop,
    Op,
    Read,
    Register,
    Statement,
    Value,
    Write,
    walk,
)
from autograder.isa import control
from autograder.isa.memory import LOAD, LOAD_MATRIX
from autograder.isa.record import Completion, Space
from autograder.isa.types import BITS, FLOATS

SCOREBOARDS = 30
DEPENDENT_ISSUE = 4  # cycles between an arithmetic instruction and one that needs it
SPECIAL_LATENCY = 18
BRANCH_CYCLES = 8  # at the head of a loop
GUARD_CYCLES = 20  # for an `if`; fitted to the barrier microbenchmarks
MAX_HOISTED_BYTES = 256  # per thread; beyond that, registers run out
_SLOW, _QUICK = 1000, 1  # levels that a wait for global memory, or for anything nearer, adds

# Instructions per operation: FMA unit, integer and logic unit, special-function unit
_FLOAT_COSTS = {
    **dict.fromkeys(("add", "sub", "mul", "fma"), (1, 0, 0)),
    **dict.fromkeys(("neg", "abs"), (0, 0, 0)),
    **dict.fromkeys(("exp2", "log2", "rcp", "rsqrt", "sqrt", "tanh"), (0, 0, 1)),
    **dict.fromkeys(("floor", "ceil", "trunc", "rint"), (0, 0, 1)),
    **dict.fromkeys(("exp", "exp10", "log", "log10", "sin", "cos", "div"), (1, 0, 1)),
    **dict.fromkeys(("sigmoid", "pow", "tan"), (2, 0, 2)),
    **dict.fromkeys(("erf", "log1p", "fmod", "hypot", "atan2", "sinh", "cosh"), (14, 4, 1)),
    **dict.fromkeys(("asin", "acos", "atan", "asinh", "acosh", "atanh"), (14, 4, 1)),
}
_FREE = (
    "bitcast",
    "pack",
    "low",
    "high",
    "not",
    "invert",
    "flush",
    "wrap",
    "finite",
    "random_field",
)


@dataclass
class Work:
    """Issue slots, and cycles of each unit, for one warp. `waits` is a set of scoreboards."""

    issue: float = 0
    fma: float = 0
    alu: float = 0
    special: float = 0  # instructions, since their rate is the card's
    chain: float = 0
    waits: int = 0
    flops: float = 0  # per thread
    exp2: int = 0


def _movable(statement: Statement) -> bool:
    if not isinstance(statement, Instruction):
        return not isinstance(statement, Branch | Loop)
    return statement.record.movable


def _delay(instruction: Instruction) -> int:
    # The card tracks a tcgen05.ld's registers too, although the ISA asks for a wait.
    late = instruction.record.completion in (Completion.SCOREBOARD, Completion.TCGEN05_WAIT)
    if not instruction.outs or not late:
        return 0
    far = "addr" in instruction.operands and not instruction.modifiers["space"].startswith("shared")
    return _SLOW if far else _QUICK


def _inputs(statement: Statement) -> list[Value | Register]:
    match statement:
        case Op(args=args):
            return list(args)
        case Read(_, register):
            return [register]
        case Write(_, value):
            return [value]
        case Instruction():
            return list(statement.inputs())
    return [statement.condition]


@dataclass
class Scheduler:
    uses: dict[Value, list[Statement]] = field(default_factory=dict)
    pending: dict[Value | Register, tuple[int, int]] = field(default_factory=dict)  # board, delay
    varying: set[Value] | None = None  # within the innermost loop
    boards: count = field(default_factory=count)
    total_issue: float = 0

    def block(self, block: list[Statement]) -> list[Statement]:
        scheduled: list[Statement] = []
        for movable, run in groupby(block, _movable):
            if movable:
                for stretch in _stretches(list(run)):
                    scheduled += self._stretch(stretch)
                continue
            for statement in run:
                scheduled += self._fixed(statement)
        return scheduled

    def _fixed(self, statement: Statement) -> list[Statement]:
        if isinstance(statement, Instruction):
            return self._level([statement])
        if isinstance(statement, Branch):
            first = self._work(Work(1, chain=GUARD_CYCLES, waits=self._await(statement)))
            sides = self.block(statement.then), self.block(statement.otherwise)
            return [first, replace(statement, then=sides[0], otherwise=sides[1])]
        assert isinstance(statement, Loop)
        outer, self.varying = self.varying, _varying(statement)
        # A load issued late in one pass is still pending early in the next.
        for inner in walk(statement.body):
            if isinstance(inner, Instruction) and _delay(inner) == _SLOW:
                for use in (u for out in inner.outs for u in self.uses.get(out, ())):
                    if isinstance(use, Write):
                        self.pending[use.register] = self._board(inner), _SLOW
        head = self.block(statement.head)
        head.append(self._work(Work(1, chain=BRANCH_CYCLES, waits=self._await(statement))))
        loop = replace(statement, head=head, body=self.block(statement.body))
        self.varying = outer
        return [loop]

    def _board(self, instruction: Instruction) -> int:
        return instruction.modifiers.setdefault("scoreboard", next(self.boards) % SCOREBOARDS)

    def _await(self, statement: Statement) -> int:
        boards = {self.pending[x][0] for x in _inputs(statement) if x in self.pending}
        if boards:
            self.pending = {x: p for x, p in self.pending.items() if p[0] not in boards}
        return sum(1 << board for board in boards)

    def _stretch(self, stretch: list[Statement]) -> list[Statement]:
        ready = {x: delay for x, (_, delay) in self.pending.items()}
        levels: dict[Statement, int] = {}
        last: dict[tuple[object, bool], int] = {}  # the level of a memory's last read and write
        for statement in stretch:
            level = max((ready.get(x, 0) for x in _inputs(statement)), default=0)
            if isinstance(statement, Read):
                ready[statement.out], level = level, 0
            elif isinstance(statement, Op):
                ready[statement.out] = level
            elif isinstance(statement, Instruction):
                if touched := statement.record.reads | statement.record.writes:
                    target, writes = statement.target, not statement.outs
                    near = "tensor" if touched is Space.TENSOR else "shared"
                    memory = target if isinstance(target, int) else near
                    level = max(level, last.get((memory, True), 0))
                    level = max(level, last.get((memory, False), 0)) if writes else level
                    last[memory, writes] = max(level, last.get((memory, writes), 0))
                ready |= dict.fromkeys(statement.outs, level + _delay(statement))
            levels[statement] = 1 << 40 if isinstance(statement, Write) else level
        ordered = groupby(sorted(stretch, key=levels.__getitem__), levels.__getitem__)
        return [statement for _, level in ordered for statement in self._level(list(level))]

    def _level(self, statements: list[Statement]) -> list[Statement]:
        """Statements that wait for nothing among themselves."""
        scheduled: list[Statement] = []
        work, depth, board = Work(), dict[Value, float](), None
        issued: dict[Value | Register, tuple[int, int]] = {}
        for statement in statements:
            if isinstance(statement, Read | Write):
                source = _inputs(statement)[0]
                target = statement.out if isinstance(statement, Read) else statement.register
                self.pending.pop(target, None)
                if source in self.pending:
                    self.pending[target] = self.pending[source]
            elif isinstance(statement, Op):
                work.waits |= self._await(statement)
                latency = self._add(work, statement)
                depth[statement.out] = latency + max(depth.get(a, 0) for a in statement.args)
                work.chain = max(work.chain, depth[statement.out])
            elif isinstance(statement, Instruction) and statement.record.issued:
                work.waits |= self._await(statement)
                work.issue += 1
                scheduled.append(self._work(work))
                work, depth = Work(), {}
                if delay := _delay(statement):
                    if board is None or delay != board[1] or "scoreboard" in statement.modifiers:
                        board = self._board(statement), delay
                    statement.modifiers["scoreboard"] = board[0]
                    issued |= dict.fromkeys(statement.outs, board)
            scheduled.append(statement)
        self.pending |= issued
        return scheduled + [self._work(work)] * bool(work.issue or work.waits)

    def _work(self, work: Work) -> Instruction:
        self.total_issue += work.issue
        return Instruction(control.WORK[0], {"work": work}, {}, [], {}, None)

    def _add(self, work: Work, op: Op) -> float:
        """Charge an operation to `work`, and give its latency."""
        name, dtype = op.name.partition(".")[0], op.types[0]
        users = self.uses.get(op.out, [])
        if name in _FREE or self.varying is not None and op.out not in self.varying:
            return 0
        if dtype in FLOATS and name in ("add", "sub", "mul", "fma"):
            work.flops += 1 + (name == "fma")
        work.exp2 += name in ("exp2", "exp", "pow", "sigmoid")  # each runs one ex2
        fused = len(users) == 1 and isinstance(users[0], Op) and users[0].name in _ADDITIONS
        if fused and name in ("mul", "index_mul", "shl") and dtype not in FLOATS:
            return 0
        offset = name == "index_add" and op.args[1].constant is not None
        if offset and all(isinstance(user, Instruction) for user in users):
            return 0  # an instruction's immediate offset
        fma, alu, special = _cost(name, op)
        wide = 16 if dtype == "float64" else 1
        if not op.out.paired or BITS[dtype] > 16:
            work.fma += fma * wide
        work.issue += (fma + alu + special) * (not op.out.paired)
        work.alu += 2 * alu
        work.special += special
        return DEPENDENT_ISSUE * (fma + alu) + SPECIAL_LATENCY * special


_ADDITIONS = ("add", "sub", "index_add")


def _cost(name: str, op: Op) -> tuple[float, float, float]:
    dtype, constant = op.types[0], op.args[-1].constant
    if name == "cast":
        if "bool" in op.types or not any(t in FLOATS for t in op.types):
            return 0, 0, 0
        if not all(t in FLOATS for t in op.types):
            return 0, 0, 1
        return (0, 0.5, 0) if BITS[dtype] <= 16 else (1, 0, 0)  # narrowing converts pairs
    if name == "pick":
        return 0, min(len(op.args), 8), 0
    if dtype in FLOATS:
        return _FLOAT_COSTS.get(name, (0, 1, 0))
    if name in ("floordiv", "floormod", "div", "mod"):
        if constant is None:
            return 8, 10, 3
        return (2, 2, 0) if constant & constant - 1 else (0, 1, 0)
    return (1, 0, 0) if name in ("mul", "index_mul", "index_add") else (0, 1, 0)


def _stretches(statements: list[Statement]) -> list[list[Statement]]:
    stretches: list[list[Statement]] = [[]]
    hoisted = 0
    for statement in statements:
        if isinstance(statement, Instruction) and statement.record in LOAD + LOAD_MATRIX:
            size = len(statement.outs) * BITS[statement.types.get("d", "uint32")] // 8
            hoisted += max(size, 4)
            if hoisted > MAX_HOISTED_BYTES:
                stretches.append([])
                hoisted = size
        stretches[-1].append(statement)
    return stretches


def _varying(loop: Loop) -> set[Value]:
    """The values that can differ from one pass of a loop to the next."""
    inside = list(walk([loop]))
    varying: set[Value | Register] = {s.register for s in inside if isinstance(s, Write)}
    for statement in inside:
        if isinstance(statement, Instruction) and statement.record not in control.SPECIAL:
            varying.update(statement.outs)
        elif isinstance(statement, Op | Read) and not varying.isdisjoint(_inputs(statement)):
            varying.add(statement.out)
    return {value for value in varying if isinstance(value, Value)}


def _copied(block: list[Statement]) -> list[Statement]:
    copies: list[Statement] = []
    for s in block:
        if isinstance(s, Instruction):
            s = replace(s, modifiers=s.modifiers | {"original": s})
        elif isinstance(s, Branch):
            s = replace(s, then=_copied(s.then), otherwise=_copied(s.otherwise))
        elif isinstance(s, Loop):
            s = replace(s, head=_copied(s.head), body=_copied(s.body))
        copies.append(s)
    return copies


def with_work(body: list[Statement]) -> tuple[list[Statement], float]:
    """A scheduled copy of a program's body, and how many instructions it has in all."""
    body, scheduler = _copied(body), Scheduler()
    for statement in walk(body):
        for value in Counter(_inputs(statement)):
            if isinstance(value, Value):
                scheduler.uses.setdefault(value, []).append(statement)
    return scheduler.block(body), scheduler.total_issue
