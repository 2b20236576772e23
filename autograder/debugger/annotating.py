"""Lowers a kernel as usual, with notes that tie the program back to its lines and variables."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from autograder.compiler import lowering
from autograder.compiler.chaining import functions_of
from autograder.compiler.emitter import Emitter
from autograder.compiler.expressions import Evaluator, Result
from autograder.compiler.pointers import Accessor, Pointer
from autograder.compiler.program import (
    Branch,
    Instruction,
    Loop,
    Note,
    Op,
    Program,
    Read,
    Register,
    Statement,
    Value,
    Write,
)
from autograder.compiler.reader import Node, Variable, split_lanes
from autograder.compiler.serialise import Kernel
from autograder.compiler.statements import Flattener
from autograder.core.findings import Location
from autograder.debugger.declarations import Declaration
from autograder.debugger.marking import MARKER, Source, marked, respell
from autograder.debugger.notes import Assigned, Declared, Line, Ran, Reads, Running
from autograder.isa.types import BITS, FLOATS

_DIVISIONS = ("div", "mod", "floordiv", "floormod")
_BLOCKS = {"if": (3, 4), "for": (2,), "while": (2,)}  # where a node holds statements


@dataclass
class Annotated:
    program: Program
    sources: dict[str, list[str]]  # the lines of each `Location.file`


def annotate(kernel: Any, arch: str) -> Annotated:
    """TVM can crash on ordinary slips, so call this in a child."""
    declarations: list[Declaration] = []
    source = Source(kernel, kernel.sources if isinstance(kernel, Kernel) else None)
    source.func = [marked(f, source, declarations) for f in functions_of(kernel)] or kernel
    flattener: Any = partial(_Flattener, source, declarations)
    codes = lowering.read(source, arch)
    first, *later = (lowering.flatten(code, arch, flattener, _Evaluator) for code in codes)
    first.later = later
    for program in (first, *later):
        program.body = _joined(program.body)
    respell(declarations, source.files)
    return Annotated(first, source.files)


def _joined(block: list[Statement]) -> list[Statement]:
    """Pausing is slow, so notes with only arithmetic between them become one, at the last's place.

    Its `about` lists theirs, each with its slice of the values.
    """
    joined: list[Statement] = []
    parts: list[tuple[object, slice]] = []
    values: list[Value] = []
    for statement in [*block, None]:
        if isinstance(statement, Note):
            parts.append((statement.about, slice(len(values), len(values) + len(statement.values))))
            values += statement.values
            continue
        if parts and not _is_harmless(statement):
            joined.append(Note(parts, tuple(values)))
            parts, values = [], []
        if isinstance(statement, Branch):
            statement.then, statement.otherwise = map(
                _joined, (statement.then, statement.otherwise)
            )
        elif isinstance(statement, Loop):
            statement.head, statement.body = map(_joined, (statement.head, statement.body))
        joined += filter(None, [statement])
    return joined


def _is_harmless(statement: Statement | None) -> bool:
    """Whether it cannot end the run. A division by a variable can."""
    if isinstance(statement, Op):
        return (
            statement.name not in _DIVISIONS
            or bool(statement.args[-1].constant)
            or statement.types[0] in FLOATS
        )
    return isinstance(statement, Read | Write)


class _Emitter(Emitter):
    """Notes what each statement assigns and runs, with the variables that it read to do so."""

    def __init__(self) -> None:
        super().__init__()
        self.reads: Reads | None = None  # of the statement in hand
        self._assigned: dict[Register, tuple[Value, Reads]] = {}  # and not yet noted

    def note(self, about: object, *values: Value) -> None:
        self.note_assigned()
        self.block.append(Note(about, values))

    def note_assigned(self) -> None:
        if assigned := self._assigned:
            self._assigned = {}
            values, reads = map(list, zip(*assigned.values(), strict=True))
            self.block.append(Note(Assigned(list(assigned), values, reads), tuple(values)))

    def uses(self, register: Register, value: Value) -> None:
        if self.reads is not None:
            if register in self._assigned:
                self.note_assigned()
            self.reads.registers.setdefault(value, []).append(register)

    def assigns(self, register: Register, value: Value) -> None:
        self._assigned[register] = value, self.reads or Reads()

    def read(self, register: Register) -> Value:
        value = super().read(register)
        self.uses(register, value)
        return value

    def write(self, register: Register, value: Value) -> None:
        super().write(register, value)
        if self.reads is not None:
            self.assigns(register, value)

    def op(self, name: str, dtype: str, *args: Any, source: str = "") -> Value:
        result = super().op(name, dtype, *args, source=source)
        if name in ("pack", "low", "high"):
            self._stands_for(result, (name, (dtype,), *args))
        return result

    def bitcast(self, value: Value, target: str, source: str) -> Value:
        result = super().bitcast(value, target, source)
        if result is not value:
            self._stands_for(result, ("bitcast", (target, source), value))
        return result

    def _stands_for(self, result: Value, origin: tuple[Any, ...]) -> None:
        if self.reads and result.constant is None and result.origin[2:] != origin[2:]:
            self.reads.origins[result] = origin

    def instruction(self, *args: Any, **keywords: Any) -> list[Value]:
        self.note_assigned()
        results = super().instruction(*args, **keywords)
        instruction = self.block[-1]
        assert isinstance(instruction, Instruction)
        if inputs := tuple(instruction.inputs()):
            self.block.insert(-1, Note(Running(instruction, self.reads or Reads()), inputs))
            if results:
                self.note(Ran(), *results)
        return results

    @contextmanager
    def nested(self) -> Iterator[list[Statement]]:
        self.note_assigned()
        with super().nested() as block:
            try:
                yield block
            finally:
                self.note_assigned()


class _Evaluator(Evaluator):
    emit: _Emitter

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.emit = _Emitter()
        self.access = Accessor(self.emit)
        self.stand_ins: dict[Variable, Register] = {}  # for names that are bound, not stored

    def _variable(self, node: Node) -> Result:
        result = super()._variable(node)
        if node[2] in self.stand_ins and not isinstance(result, Pointer):
            self.emit.uses(self.stand_ins[node[2]], result[0])
        return result


class _Flattener(Flattener):
    emit: _Emitter
    evaluator: _Evaluator

    def __init__(self, source: Source, declarations: list[Declaration], *args: Any) -> None:
        super().__init__(*args)
        self._source, self._declarations = source, declarations
        self._last_reads = Reads()

    def flatten(self, body: list[Node]) -> list[Statement]:
        block = super().flatten(self._with_lines(body, None, ()))
        self.emit.note(Line(()))
        return block

    def _with_lines(
        self, block: list[Node], outer: Location | None, loops: tuple[Declaration, ...]
    ) -> list[Node]:
        """Put a `line` node before each statement, and turn markers into `declared` nodes."""
        made: list[Node] = []
        last, subjects = None, dict[str, Variable]()
        for node in block:
            kind, location = node[:2]
            # A statement with no line of its own is given the very location of its parent.
            own = location if location is not outer else None
            if marker := _marker_in(node):
                declaration = self._declarations[marker[0][2]]
                subject = subjects.pop(declaration.name, None)
                made.append(("declared", None, declaration, marker[1], subject))
                if own:
                    loops += (declaration,) * bool(declaration.name)
                    made.append(("line", None, self._line_at(own, loops, opens_iteration=True)))
                continue
            if own and own is not last and kind in ("evaluate", "store", "bind", "if", "leave"):
                made.append(("line", None, self._line_at(last := own, loops)))
            if kind in ("allocate", "view", "bind"):
                subjects[node[2].name] = node[2]
            inner = list(node)
            for at in _BLOCKS.get(kind, ()):
                inner[at] = self._with_lines(node[at], location, loops)
            if own and own is not last and kind in ("for", "while") and not _opens(node[2]):
                made.append(("line", None, self._line_at(last := own, loops)))
            made.append(tuple(inner))
        return made

    def _line_at(
        self, location: Location, loops: tuple[Declaration, ...], opens_iteration: bool = False
    ) -> Line:
        stack = self._source.stack(self._source.spans[id(location)][1])
        return Line(stack, self._source.whole(location), loops, opens_iteration)

    def _line(self, line: Line) -> None:
        self.emit.note(line)

    def _declared(self, declaration: Declaration, start: Node, subject: Variable | None) -> None:
        emit, evaluator = self.emit, self.evaluator
        pointer = evaluator.bound.get(subject) if subject else None
        if subject and isinstance(pointer, Pointer):
            # Lowering may keep a buffer in a wider type than it was declared with.
            declaration.dtype, lanes = split_lanes(subject.dtype)
            if lanes > 1 or declaration.dtype not in BITS:
                return
            address = evaluator.scalar(start)
            if declaration.space != "tensor":
                bits = emit.op("mul", "int64", address, declaration.bits)
                address = emit.op(
                    "add", "int64", pointer.address, emit.op("floordiv", "int64", bits, 8)
                )
            registers = pointer.cells.registers if pointer.cells else []
            emit.note(Declared(declaration, registers), address)
        elif declaration.name and declaration.space == "register" and not declaration.shape:
            register = emit.register(declaration.dtype, declaration.name)
            emit.note(Declared(declaration, [register]), emit.const(0))
            emit.reads = self._last_reads if subject else Reads()
            emit.assigns(register, evaluator.scalar(start, declaration.dtype))
            emit.reads = None
            if subject:
                evaluator.stand_ins[subject] = register

    def _watched(self, lower: Callable[..., None], *fields: Any) -> None:
        self.emit.reads = self._last_reads = Reads()
        try:
            lower(*fields)
        finally:
            self.emit.reads = None

    def _evaluate(self, *fields: Any) -> None:
        self._watched(super()._evaluate, *fields)

    def _store(self, *fields: Any) -> None:
        self._watched(super()._store, *fields)

    def _bind(self, *fields: Any) -> None:
        self._watched(super()._bind, *fields)


def _marker_in(node: Node) -> list[Node] | None:
    """A marker's number and value."""
    call: Node = node[2] if node[0] == "evaluate" else ("",)
    is_marker = call[0] == "call" and call[3][:1] == [("string", "", MARKER)]
    return call[3][1:] if is_marker else None


def _opens(body: list[Node]) -> bool:
    """Whether a loop is the author's, whose iterations each begin with a marker."""
    return bool(body and _marker_in(body[0]))
