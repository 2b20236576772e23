"""Costs each stretch of straight-line code once.

The result is the same program in the assembler's order, with `work` instructions that stand for
its arithmetic. A warp stalls for a load only where it first needs the result.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from autograder.compiler.program import (
    Branch,
    Instruction,
    Loop,
    Op,
    Program,
    Read,
    Register,
    Statement,
    Value,
    Write,
    walk,
)
from autograder.core.cards import nearest_card
from autograder.isa import control
from autograder.timing import operations, ordering, reuse
from autograder.timing.card import Pipeline, load_card
from autograder.timing.operations import Work

SCOREBOARDS = 30


@dataclass
class Scheduler:
    pipeline: Pipeline
    roomy: bool
    selections: set[Statement]
    uses: dict[Value, list[Statement]] = field(default_factory=dict)
    guards: ordering.Guards = field(default_factory=dict)
    pending: dict[Value | Register, tuple[int, int]] = field(default_factory=dict)  # board, delay
    varying: set[Value] | None = None  # within the innermost loop
    boards: count = field(default_factory=count)
    total_issue: float = 0

    def block(self, block: list[Statement]) -> list[Statement]:
        scheduled: list[Statement] = []
        for movable, run in ordering.runs(block, self.pipeline):
            if not movable:
                scheduled += (part for statement in run for part in self._fixed(statement))
                continue
            flat = ordering.without_branches(run, self.guards)
            for stretch in ordering.stretches(flat, self.guards, self.pipeline, self.roomy):
                delays = {x: delay for x, (_, delay) in self.pending.items()}
                for level in ordering.levels(stretch, self.guards, delays):
                    scheduled += ordering.with_branches(self._level(level), self.guards)
        return scheduled

    def _fixed(self, statement: Statement) -> list[Statement]:
        if isinstance(statement, Branch):
            test = Work(2, chain=self.pipeline.branch_cycles, waits=self._await(statement))
            sides = self.block(statement.then), self.block(statement.otherwise)
            return [self._work(test), replace(statement, then=sides[0], otherwise=sides[1])]
        return self._loop(statement) if isinstance(statement, Loop) else self._level([statement])

    def _loop(self, loop: Loop) -> list[Statement]:
        outer, self.varying = self.varying, reuse.varying(loop)
        # A result that is asked for late in one pass is still pending early in the next.
        for inner in walk(loop.body):
            if isinstance(inner, Instruction) and (delay := ordering.delay(inner)):
                for use in (u for out in inner.outs for u in self.uses.get(out, ())):
                    if isinstance(use, Write):
                        self.pending[use.register] = self._board(inner), delay
        head = self.block(loop.head)
        head.append(self._work(Work(1, chain=self.pipeline.loop_cycles, waits=self._await(loop))))
        once = [s for s in loop.body if isinstance(s, Instruction) and "once" in s.modifiers]
        entry = [self._work(Work(len(once)), again=once)] if once else []
        loop = replace(loop, head=head, body=self.block(loop.body))
        self.varying = outer
        return [*entry, loop]

    def _board(self, instruction: Instruction) -> int:
        return instruction.modifiers.setdefault("scoreboard", next(self.boards) % SCOREBOARDS)

    def _await(self, statement: Statement) -> int:
        needed = ordering.needs(statement, self.guards)
        boards = {self.pending[x][0] for x in needed if x in self.pending}
        if boards:
            self.pending = {x: p for x, p in self.pending.items() if p[0] not in boards}
        return sum(1 << board for board in boards)

    def _pass_on(self, source: Any, target: Any, depth: dict[Any, float]) -> None:
        depth[target] = depth.get(source, 0)
        self.pending.pop(target, None)
        if source in self.pending:
            self.pending[target] = self.pending[source]

    def _level(self, statements: list[Statement]) -> list[Statement]:
        """Statements that wait for nothing among themselves."""
        scheduled: list[Statement] = []
        work, depth, board = Work(), dict[Any, float](), None
        issued: dict[Value | Register, tuple[int, int]] = {}
        for statement in statements:
            if isinstance(statement, Read):
                self._pass_on(statement.register, statement.out, depth)
            elif isinstance(statement, Write):
                if statement not in self.guards or statement.value in self.pending:
                    self._pass_on(statement.value, statement.register, depth)
            elif isinstance(statement, Op):
                work.waits |= self._await(statement)
                latency = self._add(work, statement, scheduled)
                depth[statement.out] = latency + max(depth.get(a, 0) for a in statement.args)
                work.chain = max(work.chain, depth[statement.out])
            elif isinstance(statement, Instruction) and "reused" in statement.modifiers:
                for source, out in zip(statement.modifiers["reused"], statement.outs, strict=True):
                    self._pass_on(source, out, depth)
            elif isinstance(statement, Instruction) and _takes_a_slot(statement):
                work.waits |= self._await(statement)
                work.issue += "once" not in statement.modifiers
                scheduled.append(self._work(work))
                work, depth = Work(), {}
                if delay := ordering.delay(statement):
                    if board is None or delay != board[1] or "scoreboard" in statement.modifiers:
                        board = self._board(statement), delay
                    statement.modifiers["scoreboard"] = board[0]
                    issued |= dict.fromkeys(statement.outs, board)
            scheduled.append(statement)
        self.pending |= issued
        return scheduled + [self._work(work)] * bool(work.issue or work.waits or work.flops)

    def _work(self, work: Work, **modifiers: Any) -> Instruction:
        self.total_issue += work.issue
        return Instruction(control.WORK[0], {"work": work, **modifiers}, {}, [], {}, None)

    def _add(self, work: Work, op: Op, scheduled: list[Statement]) -> float:
        """Charge an operation to `work`, and give its latency."""
        if op in self.selections or self.varying is not None and op.out not in self.varying:
            return 0
        free = operations.is_free(op, self.uses.get(op.out, []))
        counted = Work() if op in self.guards else work
        operations.count(counted, op, free)
        if counted is not work and (counted.flops or counted.exp2):
            # Every warp issues it, but only the lanes that pass the guard have a result.
            scheduled.append(self._work(counted))
            self.guards[scheduled[-1]] = self.guards[op]
        return 0 if free else operations.charge(work, op, self.pipeline)


def _takes_a_slot(op: Instruction) -> bool:
    return op.record.issued or op.record in control.CHECK_INDEX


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


def pipeline_of(program: Program) -> Pipeline:
    return load_card(nearest_card(program.arch).name).pipeline


def with_work(program: Program) -> tuple[list[Statement], float]:
    """A scheduled copy of a program's body, and how many instructions it has in all."""
    body = _copied(program.body)
    reuse.mark_reuse(body)
    roomy = program.min_blocks_per_sm > 0
    scheduler = Scheduler(pipeline_of(program), roomy, reuse.local_selections(body))
    for statement in walk(body):
        for value in Counter(reuse.inputs(statement)):
            if isinstance(value, Value):
                scheduler.uses.setdefault(value, []).append(statement)
    return scheduler.block(body), scheduler.total_issue
