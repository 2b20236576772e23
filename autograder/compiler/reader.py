"""Copies lowered TVM IR into tuples, once, because unrolling visits each node many times.

An expression is (kind, dtype, ...) and a statement (kind, location, ...).
"""

from dataclasses import dataclass, field
from typing import Any

from autograder.compiler.serialise import Kernel
from autograder.core.findings import Location, fault

Node = tuple[Any, ...]
LINE_MARKER = "tirx_course.line"

_BINARY = {
    **{name: name.lower() for name in ("Add", "Sub", "Mul", "Div", "Mod", "FloorDiv", "FloorMod")},
    **{name: name.lower() for name in ("Min", "Max", "EQ", "NE", "LT", "LE", "GT", "GE")},
    "BitwiseAnd": "and",
    "BitwiseOr": "or",
    "BitwiseXor": "xor",
    "LShift": "shl",
    "RShift": "shr",
}
_UNROLLED = 3  # tvm.tirx.ForKind


@dataclass(eq=False)
class Variable:
    """A TIR variable or buffer."""

    name: str
    dtype: str  # of the elements, for a buffer or a pointer
    scope: str = ""
    size: int | None = None
    alignment: int = 1
    feeds_wgmma: bool = False


@dataclass
class Reader:
    kernel: Kernel
    markers: list[Location | None]
    _variables: dict[int, Variable] = field(default_factory=dict)
    _assigned: set[Variable] = field(default_factory=set)  # perhaps written, in the open loop
    _marked: Location | None = None
    _location: Location | None = None

    def variable(self, node: Any) -> Variable:
        if node.id_ not in self._variables:
            ty = node.ty
            variable = Variable(str(node.name), dtype_of(ty))
            if type(ty).__name__ == "BufferType":
                variable.scope, variable.alignment = str(ty.storage_scope), int(ty.data_alignment)
                if len(ty.shape) == 1 and type(ty.shape[0]).__name__ == "IntImm":
                    variable.size = ty.shape[0].value
            self._variables[node.id_] = variable
        return self._variables[node.id_]

    def expression(self, node: Any) -> Node:
        kind, read = type(node).__name__, self.expression
        if kind == "StringImm":
            return ("string", "", str(node.value))
        dtype = dtype_of(node.ty)
        if type(node.ty).__name__ in ("PointerType", "BufferType"):
            dtype = "*" + dtype
        if kind in ("IntImm", "FloatImm"):
            return ("constant", dtype, node.value)
        if kind == "TensorLoad":
            return ("load", dtype, self.variable(node.source), read(node.indices[0]))
        if kind in _BINARY:
            return ("binary", dtype, _BINARY[kind], read(node.a), read(node.b))
        match kind:
            case "Var":
                return ("variable", dtype, self.variable(node))
            case "Call":
                return self._call(node, dtype)
            case "Cast":
                return ("cast", dtype, read(node.value))
            case "And":
                return ("select", dtype, read(node.a), read(node.b), ("constant", dtype, 0))
            case "Or":
                return ("select", dtype, read(node.a), ("constant", dtype, 1), read(node.b))
            case "Not" | "BitwiseNot":
                return ("unary", dtype, "not" if "bool" in dtype else "invert", read(node.a))
            case "Select":
                sides = read(node.true_value), read(node.false_value)
                return ("select", dtype, read(node.condition), *sides)
            case "Ramp":
                return ("ramp", dtype, read(node.base), read(node.stride))
            case "Broadcast":
                return ("broadcast", dtype, read(node.value))
            case "Shuffle":
                indices = [index.value for index in node.indices]
                return ("shuffle", dtype, [read(vector) for vector in node.vectors], indices)
            case "Let":
                return ("let", dtype, self.variable(node.var), read(node.value), read(node.body))
        raise self._unsupported(kind)

    def _call(self, node: Any, dtype: str) -> Node:
        name = str(getattr(node.op, "name", "a function")).partition(".")[2]
        args = [self.expression(argument) for argument in node.args]
        for argument in args:
            if argument[0] == "load":
                self._assigned.add(argument[2])
                argument[2].feeds_wgmma |= name.startswith("ptx.wgmma") and argument[2].size != 1
        if name == "if_then_else":
            return ("select", dtype, *args)
        return ("call", dtype, name, args, node.attrs)

    def block(self, node: Any) -> list[Node]:
        kind = type(node).__name__
        if node is None:
            return []
        if kind == "SeqStmt":
            return [statement for child in node.seq for statement in self.block(child)]
        if kind == "AttrStmt":
            return self._attribute(node)
        span = node.span or (node.value.span if kind in ("Evaluate", "BufferStore") else None)
        outer = self._location
        self._location = self._marked or self.kernel.locate(span) or outer
        name, *fields = self._statement(node, kind)
        statement = (name, self._location, *fields)
        self._location = outer
        return [statement]

    def _attribute(self, node: Any) -> list[Node]:
        key = str(node.attr_key)
        if key == LINE_MARKER:
            outer, self._marked = self._marked, self.markers[node.value.value]
            body = self.block(node.body)
            self._marked = outer
            return body
        if key == "thread_extent":
            axis = str(node.node.thread_tag), self.variable(node.node.var)
            return [("axis", None, *axis), *self.block(node.body)]
        return self.block(node.body)

    def _statement(self, node: Any, kind: str) -> Node:
        read = self.expression
        match kind:
            case "Evaluate":
                value = read(node.value)
                if value[0] == "call" and value[2] in ("break_loop", "continue_loop"):
                    return ("leave", value[2].removesuffix("_loop"))
                if value[0] == "call" and value[2] in ("ret", "thread_return"):
                    return ("leave", "return")
                if value[0] == "call" and value[2] == "cuda.wait_until":
                    return ("wait_until", *value[3][:4])
                return ("evaluate", value)
            case "BufferStore":
                self._assigned.add(self.variable(node.buffer))
                return "store", self.variable(node.buffer), read(node.indices[0]), read(node.value)
            case "Bind":
                return ("bind", self.variable(node.var), read(node.value))
            case "AllocBuffer":
                return ("allocate", self.variable(node.buffer))
            case "DeclBuffer":
                return ("view", self.variable(node.buffer), read(node.data))
            case "IfThenElse":
                sides = self.block(node.then_case), self.block(node.else_case)
                return ("if", read(node.condition), *sides)
            case "While":
                return ("while", *self._loop_body(node), read(node.condition))
            case "For":
                step = ("constant", "int32", 1) if node.step is None else read(node.step)
                bounds = read(node.min), read(node.extent), step
                unroll = True if int(node.kind) == _UNROLLED else None
                if "disable_unroll" in node.annotations:
                    unroll = False
                return "for", *self._loop_body(node), self.variable(node.loop_var), bounds, unroll
            case "Break" | "Continue" | "Return":
                return ("leave", kind.lower())
            case "AssertStmt":
                check = ("call", "", "cuda.trap_when_assert_failed", [read(node.condition)], None)
                return ("evaluate", check)
        raise self._unsupported(kind)

    def _loop_body(self, node: Any) -> tuple[list[Node], set[Variable]]:
        outer, self._assigned = self._assigned, set()
        body, assigned = self.block(node.body), self._assigned
        self._assigned = outer | assigned
        return body, assigned

    def _unsupported(self, kind: str) -> Exception:
        return fault("unsupported", f"The simulator does not model `{kind}`.", self._location)


def dtype_of(ty: Any) -> str:
    """A type's dtype, or that of what it points at. A 128-bit integer reads as two halves."""
    ty = getattr(ty, "element_type", ty)
    if type(ty).__name__ == "TensorMapType":
        return "tensor_map"
    dtype = str(getattr(ty, "dtype", ""))
    return {"uint128": "uint64x2", "int128": "uint64x2", "uint1": "bool"}.get(dtype, dtype)


def split_lanes(dtype: str) -> tuple[str, int]:
    """("float16", 2) for "float16x2". Pointers are 64-bit integers."""
    if dtype.startswith("*"):
        return "int64", 1
    element, _, lanes = dtype.partition("x")
    return element, int(lanes or 1)
