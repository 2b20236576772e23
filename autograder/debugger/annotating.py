"""Lowers a kernel as usual, with notes that tie the program back to its lines and variables."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import tvm
import tvm_ffi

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
from autograder.debugger.notes import Assigned, Declared, Line, Ran, Reads, Running
from autograder.isa.types import BITS, FLOATS

_MARKER = "tirx_course.declared"
_SPACES = {"local": "register", "shared": "shared", "shared.dyn": "shared", "tmem": "tensor"}
_DIVISIONS = ("div", "mod", "floordiv", "floormod")
_BLOCKS = {"if": (3, 4), "for": (2,), "while": (2,)}  # where a node holds statements


@dataclass
class Annotated:
    program: Program
    sources: dict[str, list[str]]  # the lines of each `Location.file`


def annotate(kernel: Any, arch: str) -> Annotated:
    """TVM can crash on ordinary slips, so call this in a child."""
    declarations: list[Declaration] = []
    source = _Source(kernel, kernel.sources if isinstance(kernel, Kernel) else None)
    source.func = [_marked(f, source, declarations) for f in functions_of(kernel)] or kernel
    flattener: Any = partial(_Flattener, source, declarations)
    codes = lowering.read(source, arch)
    first, *later = (lowering.flatten(code, arch, flattener, _Evaluator) for code in codes)
    first.later = later
    for program in (first, *later):
        program.body = _joined(program.body)
    _respell(declarations, source.files)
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


@dataclass
class _Source(Kernel):
    """Remembers the span of each location that it gives out, for the calls that led there."""

    spans: dict[int, tuple[Location, Any]] = field(default_factory=dict)
    _wholes: dict[Location, Location] = field(default_factory=dict)  # the same compare quickly

    def locate(self, span: Any) -> Location | None:
        if location := super().locate(span):
            self.spans[id(location)] = location, span
        return location

    def stack(self, span: Any) -> tuple[Location, ...]:
        frames = map(super().locate, getattr(span, "spans", None) or [span])
        return tuple(map(self.whole, dict.fromkeys(filter(None, frames))))

    def whole(self, location: Location) -> Location:
        """With all of a statement that takes several lines."""
        text = location.text
        for line in self.files[location.file][location.line : location.line + 8]:
            if sum(map(text.count, "([")) <= sum(map(text.count, ")]")):
                break
            line = line.strip()
            text = text.removesuffix(",") if line.startswith(")") else text
            text += line if text.endswith(("(", "[")) or line.startswith((")", "]")) else f" {line}"
        return self._wholes.setdefault(location, replace(location, text=text))

    def names(self, name: str, span: Any) -> bool:
        """Whether a line names a variable. TVM makes up some, and its library has its own."""
        words = {word for line in self.stack(span)[-1:] for word in re.findall(r"\w+", line.text)}
        return any(name == word or name.endswith(f"_{word}") for word in words)

    @property
    def files(self) -> dict[str, list[str]]:
        return dict(self._files.values())


def _respell(declarations: list[Declaration], files: dict[str, list[str]]) -> None:
    """TVM writes `cta_A` for `cta.A`."""
    text = " ".join(line for lines in files.values() for line in lines)
    paths = [path.split(".") for path in set(re.findall(r"\w+(?:\.\w+)+", text))]
    dotted = {"_".join(p[:n]): ".".join(p[:n]) for p in paths for n in range(2, len(p) + 1)}
    words = set(re.findall(r"\w+", text))
    for declaration in declarations:
        if declaration.name not in words:
            declaration.name = dotted.get(declaration.name, declaration.name)


def _marked(function: Any, source: _Source, declarations: list[Declaration]) -> Any:
    """Lowering flattens buffers and inlines names, so follow each with a call that it must keep."""
    tir = tvm.tirx

    def marker(declaration: Declaration, value: Any, span: Any = None) -> Any:
        declarations.append(declaration)
        call = tir.call_extern("int32", _MARKER, len(declarations) - 1, value)
        return tir.Evaluate(call, span)

    def scalar(variable: Any, node: Any) -> list[Any]:
        name, dtype = str(variable.name), str(getattr(variable.ty, "dtype", ""))
        plain = dtype in BITS and type(variable.ty).__name__ == "PrimType"
        if not (plain and source.names(name, node.span)):
            return []
        span = node.span if isinstance(node, tir.For) else None  # an iteration is a step
        return [marker(Declaration(name, "register", dtype), variable, span)]

    def buffer(node: Any) -> list[Any]:
        ty, space = node.buffer.ty, _SPACES.get(node.buffer.scope())
        if not space or not node.buffer.name or space == "tensor" and not ty.allocated_addr:
            return []
        try:
            declaration = Declaration.of(node.buffer, space)
        except (TypeError, ValueError):
            return []  # its shape is known only at run time
        start = ty.allocated_addr[0] if space == "tensor" else ty.elem_offset
        return [marker(declaration, start)] if all(declaration.shape) else []

    def mark(node: Any) -> Any:
        if isinstance(node, tir.While):
            opening = marker(Declaration("", "register", "int32"), 0, node.span)
            return tir.While(node.condition, _in_order([opening, node.body]), node.span)
        if isinstance(node, tir.For):
            if node.kind == tir.ForKind.VECTORIZED:
                return node
            body = _in_order([*scalar(node.loop_var, node), node.body])
            kept = {name: getattr(node, name) for name in ("annotations", "step", "span")}
            range_ = node.loop_var, node.min, node.extent
            return tir.For(*range_, node.kind, body, node.thread_binding, **kept)
        if isinstance(node, tir.Bind):
            return _in_order([node, *scalar(node.var, node)])
        if isinstance(node, tir.ScopeIdDefStmt):
            return _in_order(
                [node, *(m for v in getattr(node, "def").def_ids for m in scalar(v, node))]
            )
        return _in_order([node, *buffer(node)])

    def entry(node: Any) -> Any:
        if node.attr_key != "tirx.device_entry":
            return node
        kinds = (tir.For, tir.While, tir.Bind, tir.ScopeIdDefStmt, tir.AllocBuffer, tir.DeclBuffer)
        return tvm_ffi.structural_map(node, (kinds, mark))

    return function.with_body(tvm_ffi.structural_map(function.body, (tir.AttrStmt, entry)))


def _in_order(statements: list[Any]) -> Any:
    flat = [part for each in statements for part in getattr(each, "seq", [each])]
    return tvm.tirx.SeqStmt(flat) if len(flat) > 1 else flat[0]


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

    def __init__(self, source: _Source, declarations: list[Declaration], *args: Any) -> None:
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
            if marked := _marker_in(node):
                declaration = self._declarations[marked[0][2]]
                subject = subjects.pop(declaration.name, None)
                made.append(("declared", None, declaration, marked[1], subject))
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
    is_marker = call[0] == "call" and call[3][:1] == [("string", "", _MARKER)]
    return call[3][1:] if is_marker else None


def _opens(body: list[Node]) -> bool:
    """Whether a loop is the author's, whose iterations each begin with a marker."""
    return bool(body and _marker_in(body[0]))
