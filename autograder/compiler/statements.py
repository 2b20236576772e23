"""Turns statements into a program's blocks: launch axes, allocation, loops and early exits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from autograder.compiler.expressions import Evaluator
from autograder.compiler.pointers import Cells, NeedsUnrolling, Pointer
from autograder.compiler.program import (
    RESERVED_SHARED,
    Instruction,
    Loop,
    Op,
    Region,
    Register,
    Statement,
    Value,
    walk,
)
from autograder.compiler.reader import Node, Variable, split_lanes
from autograder.core.findings import KernelError, Location, fault
from autograder.isa import control, memory, synchronisation
from autograder.isa.types import E2M1

MAX_LOCAL_ELEMENTS = 8192
# nvcc unrolls short, simple loops whole and longer ones in part, which puts loads in flight.
_WHOLE_UNROLL_STATEMENTS = 600
_PARTIAL_UNROLL_STATEMENTS = 150
_FEWEST_COPIES, _MOST_COPIES, _MOST_COPIES_WITH_ACCESSES = 4, 64, 16
_UNROLLED_OPERATIONS = 128  # that the copies may have in all, not counting indices
_SAMPLED_COPIES = 1000


@dataclass
class _Exits:
    """Flags that `continue` and `break` set. They guard what would have run next."""

    skipped: Register
    stopped: Register


def negative_size(name: str, location: Location | None) -> KernelError:
    message = f"`{name}` has a negative size. Check the arithmetic that gives its shape."
    return fault("resources", message, location)


class Flattener:
    def __init__(self, evaluator: Evaluator, pool: list[Region]) -> None:
        self.evaluator, self.emit, self.program = evaluator, evaluator.emit, evaluator.program
        self._pool = pool  # the dynamic allocation's buffers, from its start
        self._static: dict[Variable, Region] = {}
        self._cells: dict[Variable, Cells] = {}
        self._scalars: dict[Register, Variable] = {}
        self._exits: list[_Exits] = []
        self._pool_start = 0
        self._copies = 0  # of loops' bodies, which may fold away and still take time

    def flatten(self, body: list[Node]) -> list[Statement]:
        self._place_shared(body)
        self._open_exits()
        self._sequence(body)
        return self.emit.block

    def _place_shared(self, body: list[Node]) -> None:
        end = self.program.shared_bytes
        for node in _nodes(body):
            if node[0] == "allocate" and node[2].scope == "shared":
                buffer = node[2]
                start = end + -end % buffer.alignment
                end = start + self.evaluator.access.bytes_of(buffer.dtype, buffer.size or 0)
                self._static[buffer] = Region(buffer.name, start, end)
        self._pool_start = end + -end % 64
        for region in self._pool:
            region.start += self._pool_start
            region.end += self._pool_start
        self.program.regions = [*self._static.values(), *self._pool]
        self.program.shared_bytes = end
        self.program.pool_start = self._pool_start - RESERVED_SHARED

    def _sequence(self, block: list[Node]) -> None:
        for position, node in enumerate(block):
            self.emit.location = node[1] or self.emit.location
            self.run(node)
            if node[0] in ("if", "for", "while", "leave") and _leaves([node]):
                rest = block[position + 1 :]
                self._unless(self._exits[-1].skipped, lambda: self._sequence(rest))  # noqa: B023
                return

    def run(self, node: Node) -> None:
        getattr(self, f"_{node[0]}")(*node[2:])

    def _unless(self, flag: Register, action: Callable[[], None]) -> None:
        self.emit.branch(self.emit.op("not", "bool", self.emit.read(flag)), action)

    def _axis(self, tag: str, variable: Variable) -> None:
        self.evaluator.bound[variable] = [self.emit.special(tag)]

    def _evaluate(self, node: Node) -> None:
        self.evaluator.evaluate(node)

    def _bind(self, variable: Variable, node: Node) -> None:
        result = self.evaluator.bound[variable] = self.evaluator.evaluate(node)
        if isinstance(result, Pointer) and result.cells:
            result.cells.aliased = True

    def _store(self, buffer: Variable, index: Node, value: Node) -> None:
        values = self.evaluator.vector(value)
        self.evaluator.store(buffer, index, split_lanes(value[1])[0], values)

    def _allocate(self, buffer: Variable) -> None:
        self.evaluator.access.bytes_of(buffer.dtype)
        if buffer.size is None and buffer.scope != "shared.dyn":
            raise self.emit.unsupported(f"`{buffer.name}`, whose size is not a constant,")
        if (buffer.size or 0) < 0:
            raise negative_size(buffer.name, self.emit.location)
        if buffer.scope == "local":
            self._allocate_local(buffer, buffer.size or 0)
            return
        if buffer.scope not in ("shared", "shared.dyn"):
            raise self.emit.unsupported(f"allocating `{buffer.name}` in {buffer.scope} memory")
        region = self._static.get(buffer)
        start = region.start if region else self._pool_start
        address = self.emit.op("add", "int64", self.emit.special("shared_base"), start)
        self.evaluator.bound[buffer] = Pointer(address, buffer.dtype, "shared", region)

    def _allocate_local(self, buffer: Variable, size: int) -> None:
        dtype, lanes = split_lanes(buffer.dtype)
        if dtype == E2M1.name:
            dtype, size, lanes = "uint8", self.evaluator.access.bytes_of(buffer.dtype, size), 1
        if size * lanes > MAX_LOCAL_ELEMENTS:
            message = (
                f"`{buffer.name}` has {size * lanes:,} elements in every thread. A thread has 255 "
                f"registers, and the simulator allows {MAX_LOCAL_ELEMENTS:,} elements."
            )
            raise fault("resources", message, self.emit.location)
        registers = [self.emit.register(dtype, buffer.name) for _ in range(size * lanes)]
        cells = self._cells[buffer] = Cells(
            buffer.name, dtype, registers, False, buffer.feeds_wgmma
        )
        self._scalars |= dict.fromkeys(registers, buffer)
        self.evaluator.bound[buffer] = Pointer(self.emit.const(0), buffer.dtype, cells=cells)

    def _view(self, buffer: Variable, data: Node) -> None:
        if buffer.scope == "tmem":
            self.evaluator.bound[buffer] = Pointer(self.emit.const(0), buffer.dtype, "tmem")
            return
        pointer = replace(self.evaluator.pointer(data), dtype=buffer.dtype)
        if pointer.cells:
            pointer.cells.aliased = True
            pointer.cells.feeds_wgmma |= buffer.feeds_wgmma
        named = [region for region in self._pool if region.name == buffer.name]
        if buffer.scope == "shared.dyn":
            pointer = replace(pointer, target=named[0] if buffer.name and len(named) == 1 else None)
        self.evaluator.bound[buffer] = pointer

    def _if(self, condition: Node, then: list[Node], otherwise: list[Node]) -> None:
        self.emit.branch(
            self.evaluator.scalar(condition, "bool"),
            lambda: self._sequence(then),
            lambda: self._sequence(otherwise),
        )

    def _leave(self, how: str) -> None:
        yes = self.emit.const(True, "bool")
        if how == "return":
            self.emit.instruction("exit")
        for exits in self._exits if how == "return" else self._exits[-1:]:
            self.emit.write(exits.skipped, yes)
            if how != "continue":
                self.emit.write(exits.stopped, yes)

    def _open_exits(self) -> None:
        self._exits.append(_Exits(self.emit.register("bool"), self.emit.register("bool")))
        self.emit.write(self._exits[-1].skipped, self.emit.const(False, "bool"))
        self.emit.write(self._exits[-1].stopped, self.emit.const(False, "bool"))

    def _iteration(self, body: list[Node], exits: bool) -> None:
        if not exits:
            self._sequence(body)
            return
        self.emit.write(self._exits[-1].skipped, self.emit.const(False, "bool"))
        self._unless(self._exits[-1].stopped, lambda: self._sequence(body))

    def _loop(
        self,
        body: list[Node],
        assigned: set[Variable],
        condition: Callable[[], Value],
        iterate: Callable[[], None],
    ) -> Loop:
        """A loop, not yet added to the block. It may change any register but a plain local."""
        emit = self.emit
        with emit.nested() as head:
            emit.known = {
                register: value
                for register, value in emit.known.items()
                if (buffer := self._scalars.get(register))
                and buffer not in assigned
                and not self._cells[buffer].aliased
            }
            again = condition()
            if _leaves(body):
                going = emit.op("not", "bool", emit.read(self._exits[-1].stopped))
                again = emit.op("and", "bool", again, going)
            with emit.nested() as block:
                iterate()
        return Loop(head, again, block, emit.location)

    def _add(self, loop: Loop) -> None:
        self.emit.forget_written([loop])
        self.emit.block.append(loop)

    def _while(self, body: list[Node], assigned: set[Variable], condition: Node) -> None:
        self._open_exits()
        self._add(
            self._loop(
                body,
                assigned,
                lambda: self.evaluator.scalar(condition, "bool"),
                lambda: self._iteration(body, _leaves(body)),
            )
        )
        self._exits.pop()

    def _wait_until(self, place: Node, address: Node, condition: Node, scope: Node) -> None:
        """TVM polls with relaxed loads, and ends with one that acquires."""
        evaluator, pointer = self.evaluator, self.evaluator.pointer(address)

        def load(ordering: str) -> list[Value]:
            modifiers = {"sem": ordering, "scope": scope[2], "space": "global"}
            operands: dict[str, Any] = {"addr": pointer.address}
            return self.emit.instruction(
                "ld_ordered", modifiers, operands, 1, {"d": place[1]}, pointer.target
            )

        def unmet() -> Value:
            evaluator.assign(place, load("relaxed"), place[1])
            return self.emit.op("not", "bool", evaluator.scalar(condition, "bool"))

        self._add(self._loop([], {place[2]}, unmet, lambda: None))
        load("acquire")

    def _for(
        self,
        body: list[Node],
        assigned: set[Variable],
        variable: Variable,
        bounds: tuple[Node, Node, Node],
        unroll: bool | None,
    ) -> None:
        emit, counters = self.emit, self.evaluator.access.counters
        start, extent, step = (self.evaluator.scalar(bound) for bound in bounds)
        trips = None
        if extent.constant is not None and step.constant:
            trips = max(0, -(-extent.constant // step.constant))
        exits = _leaves(body)
        counter, depth, open_loops = emit.register("int64"), len(counters), len(self._exits)

        def run(index: Value, copies: int) -> None:
            self._copies += copies
            emit.require_room(self._copies)
            before = emit.fresh().id if copies > _SAMPLED_COPIES else 0
            for copy in range(copies):
                if copy == _SAMPLED_COPIES:  # refuse now what would be refused a minute later
                    emit.require_room((emit.fresh().id - before) * copies // copy)
                offset = emit.op("add", "int64", index, emit.op("mul", "int64", step, copy))
                self.evaluator.bound[variable] = [emit.op("add", "int64", start, offset)]
                self._iteration(body, exits)

        def rolled(copies: int) -> Loop:
            def iterate() -> None:
                index = emit.read(counter)
                index.alignment = step.alignment * copies
                index.bound = min(extent.bound, index.bound)
                if trips is not None and unroll is None:
                    counters.append(index)
                run(index, copies)
                del counters[depth:]
                stride = emit.op("mul", "int64", step, copies)
                emit.write(counter, emit.op("add", "int64", index, stride))

            def condition() -> Value:
                last = emit.op("mul", "int64", step, copies - 1)
                last = emit.op("add", "int64", emit.read(counter), last)
                return emit.op("lt", "bool", last, extent, source="int64")

            return self._loop(body, assigned, condition, iterate)

        self._open_exits()
        loop = None
        if trips is None or not unroll and trips > 1:
            try:
                loop = rolled(1)
            except NeedsUnrolling as need:
                if counters[depth : depth + 1] != [need.counter]:
                    raise
                del counters[depth:], self._exits[open_loops + 1 :]
        copies = _copies_of(loop, trips) if loop and unroll is None and step.constant else 1
        if loop and copies != trips:
            emit.write(counter, emit.const(0))
            self._add(rolled(copies) if copies > 1 else loop)
            if trips is not None:
                run(emit.const((trips - trips % copies) * step.constant), trips % copies)
            elif copies > 1:
                self._add(rolled(1))
        else:
            run(emit.const(0), trips or 0)
        self._exits.pop()


def _copies_of(loop: Loop, trips: int | None) -> int:
    """How many passes of a loop nvcc makes one, as `nvdisasm` shows for everyday kernels."""
    inside = list(walk(loop.body))
    issued = [s.record for s in inside if isinstance(s, Instruction) and s.record.issued]
    plain = memory.LOAD + memory.STORE + memory.ATOMIC + synchronisation.SHUFFLE + control.SPECIAL
    if any(isinstance(s, Instruction) and isinstance(s.target, int) for s in inside):
        plain += synchronisation.MBARRIER_WAIT + synchronisation.MBARRIER_ARRIVE
    if any(isinstance(s, Loop) for s in inside) or not set(issued) <= set(plain):
        return 1
    if trips and trips * len(inside) <= _WHOLE_UNROLL_STATEMENTS:
        return trips
    if len(inside) > _PARTIAL_UNROLL_STATEMENTS:
        return 1
    if not trips:
        return _FEWEST_COPIES
    idle = ("index", "wrap", "flush", "bitcast")
    size = len(issued) + sum(isinstance(s, Op) and not s.name.startswith(idle) for s in inside)
    most = _MOST_COPIES_WITH_ACCESSES if issued else _MOST_COPIES
    copies = min(max(_UNROLLED_OPERATIONS // max(size, 1), _FEWEST_COPIES), most, trips)
    return 1 << copies.bit_length() - 1


def _nodes(block: list[Node]) -> list[Node]:
    children = {"if": (3, 4), "for": (2,), "while": (2,)}
    return [
        found
        for node in block
        for found in [node, *(n for at in children.get(node[0], ()) for n in _nodes(node[at]))]
    ]


def _leaves(block: list[Node], within_loop: bool = True) -> bool:
    """Whether a block can jump out of itself. Inner loops keep their own `break`s."""
    return any(
        (node[0] == "leave" and (within_loop or node[2] == "return"))
        or (node[0] == "if" and _leaves(node[3] + node[4], within_loop))
        or (node[0] in ("for", "while") and _leaves(node[2], within_loop=False))
        for node in block
    )
