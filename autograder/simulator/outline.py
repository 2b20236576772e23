"""What a program's text says about its roles, barriers and cursors, for the sake of advice."""

from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum
from functools import cached_property
from typing import Any

from autograder.compiler.program import (
    Branch,
    Instruction,
    Loop,
    Op,
    Program,
    Read,
    Region,
    Register,
    Statement,
    Value,
    Write,
    walk,
)
from autograder.isa import matrix, synchronisation
from autograder.isa.record import Completion, Space

Path = tuple[tuple[Branch | Loop, bool], ...]  # what encloses a statement, and on which side
WAITS = (*synchronisation.MBARRIER_WAIT, *synchronisation.MBARRIER_TEST)


class Side(IntEnum):
    """Which side of a hand-over a wait is on."""

    PRODUCER = 0  # it waits for room, which there is at first
    UNKNOWN = 1
    CONSUMER = 2  # it waits for data


def _placed(block: list[Statement], path: Path) -> Iterator[tuple[Instruction, Path]]:
    for statement in block:
        if isinstance(statement, Instruction):
            yield statement, path
        elif isinstance(statement, Branch):
            yield from _placed(statement.then, (*path, (statement, True)))
            yield from _placed(statement.otherwise, (*path, (statement, False)))
        elif isinstance(statement, Loop):
            yield from _placed(statement.head + statement.body, (*path, (statement, True)))


_ARRIVALS = (
    *synchronisation.MBARRIER_ARRIVE,
    *synchronisation.MBARRIER_AFTER_COPIES,
    *matrix.TENSOR_COMMIT,
)


class Outline:
    def __init__(self, program: Program) -> None:
        self._program, self._body = program, program.body
        self.paths = dict(_placed(program.body, ()))
        self._position = {op: position for position, op in enumerate(self.paths)}

    def of(self, *records: Any) -> list[Instruction]:
        return [op for op in self.paths if op.record in records]

    def barrier_of(self, op: Instruction) -> str:
        """The name of the mbarriers that an instruction works on, if the text shows it."""
        return self._barriers.get(op, "")

    @cached_property
    def _barriers(self) -> dict[Instruction, str]:
        ops = self.of(*synchronisation.MBARRIERS, *_ARRIVALS)
        names = {op: op.target.name for op in ops if isinstance(op.target, Region)}
        known = set(names.values())
        # An address in another CTA has lost its buffer, but is computed from that buffer's place.
        for op in (op for op in ops if op not in names):
            places = (
                v.constant for v in self._sources(next(op.inputs())) if type(v.constant) is int
            )
            regions = filter(None, map(self._program.region_at, places))
            names[op] = next((region.name for region in regions if region.name in known), "")
        return names

    @cached_property
    def _assigned(self) -> dict[Value, list[Value]]:
        """For each value read from a register, all that is ever written to that register."""
        written = defaultdict(list)
        for write in (s for s in walk(self._body) if isinstance(s, Write)):
            written[write.register].append(write.value)
        return {s.out: written[s.register] for s in walk(self._body) if isinstance(s, Read)}

    def _sources(self, value: Value) -> list[Value]:
        found = [value]
        for each in found:
            parts = (*each.origin, *self._assigned.get(each, ()))
            found += [part for part in parts if isinstance(part, Value) and part not in found]
        return found

    def enclosing(self, one: Instruction, other: Instruction) -> Path | None:
        """What encloses both, or None if they are on opposite sides of a branch."""
        first, second = self.paths[one], self.paths[other]
        for depth, (a, b) in enumerate(zip(first, second, strict=False)):
            if a != b:
                return None if a[0] is b[0] else first[:depth]
        return min(first, second, key=len)

    def are_apart(self, one: Instruction, other: Instruction) -> bool:
        """Whether they belong to different roles, which a barrier for all cannot come between."""
        if (shared := self.enclosing(one, other)) is None:
            return True
        guards = [self.paths[op][len(shared) :][:1] for op in (one, other)]
        waiting = {step for wait in self.of(*WAITS) for step in self.paths[wait]}
        looped = any(isinstance(statement, Loop) for statement, _ in shared)
        return not looped and all(
            g and isinstance(g[0][0], Branch) and g[0] in waiting for g in guards
        )

    def answers(self, name: str) -> list[str]:
        """The mbarriers that are signalled nearest to the waits on those called `name`."""
        found: list[str] = []
        for wait in (op for op in self.of(*WAITS) if self.barrier_of(op) == name):
            others = (op for op in self.of(*_ARRIVALS) if self.barrier_of(op) not in (name, ""))
            near = {
                op: self.nearness(wait, op) or 0 for op in others if not self.are_apart(wait, op)
            }
            found += [self.barrier_of(op) for op in near if near[op] == max(near.values())]
        return list(dict.fromkeys(found))

    def nearness(self, start: Instruction, goal: Instruction) -> int | None:
        """How deeply nested together they are, or None if `goal` cannot run after `start`."""
        if (shared := self.enclosing(start, goal)) is None:
            return None
        again = any(isinstance(statement, Loop) for statement, _ in shared)
        return len(shared) if again or self._position[goal] > self._position[start] else None

    def is_guarded(self, op: Instruction) -> bool:
        return any(isinstance(statement, Branch) for statement, _ in self.paths[op])

    def arrivals(self, name: str) -> list[Instruction]:
        """Those on the mbarriers called `name`. With no name: those whose barrier is not shown."""
        return [op for op in self.of(*_ARRIVALS) if self.barrier_of(op) == name]

    def is_awaited(self, name: str) -> bool:
        return any(self.barrier_of(op) in (name, "") for op in self.of(*WAITS))

    def side(self, wait: Instruction) -> Side:
        if any("tx_count" in op.operands for op in self.arrivals(self.barrier_of(wait) or "?")):
            return Side.CONSUMER
        for op in list(self.paths)[self._position[wait] + 1 :]:
            record, space = op.record, op.modifiers.get("space", "")
            if record in WAITS or record in matrix.TENSOR_MMA or self.enclosing(wait, op) is None:
                break
            if record in synchronisation.MBARRIERS or record in _ARRIVALS or space == "global":
                continue
            if record.writes & ~Space.GLOBAL:
                return Side.PRODUCER
            if record.reads & ~Space.GLOBAL or record.completion is Completion.BULK_GROUP:
                return Side.CONSUMER
        return Side.UNKNOWN

    def cursor(self, wait: Instruction) -> Write | None:
        """Where the variable that a wait takes its parity from gets its first value."""
        reads = {s.out: s.register for s in walk(self._body) if isinstance(s, Read)}
        values = [wait.operands.get("phase")]
        for value in values:
            if not isinstance(value, Value):
                continue
            if value in reads and reads[value].name:
                return self._start(reads[value], wait)
            values += [part for part in value.origin if part not in values]
        return None

    def _start(self, register: Register, wait: Instruction) -> Write | None:
        """The last write before `wait` that is outside every loop, or else the first."""
        earlier: list[Write] = []
        for statement in walk(self._body):
            if statement is wait:
                break
            if isinstance(statement, Write) and statement.register is register:
                earlier.append(statement)
        loops = (s for s in walk(self._body) if isinstance(s, Loop))
        repeated = {s for loop in loops for s in walk(loop.body) if isinstance(s, Write)}
        once = [write for write in earlier if write not in repeated]
        return once[-1] if once else next(iter(earlier), None)

    @cached_property
    def from_memory(self) -> set[Value | Register]:
        """The values that may depend on something loaded."""
        found: set[Value | Register] = set()
        size = -1
        while size < len(found):
            size = len(found)
            for statement in walk(self._body):
                match statement:
                    case Op(out=out, args=args) if not found.isdisjoint(args):
                        found.add(out)
                    case Read(out, register) if register in found:
                        found.add(out)
                    case Write(register, value) if value in found:
                        found.add(register)
                    case Instruction(record=record, outs=outs):
                        if record.reads or not found.isdisjoint(statement.inputs()):
                            found.update(outs)
        return found
