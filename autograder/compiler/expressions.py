"""Turns expressions into three-address code. A vector becomes a list of values."""

from collections.abc import Callable
from dataclasses import replace
from math import gcd
from typing import Any

from autograder.compiler.emitter import Emitter
from autograder.compiler.pointers import Accessor, Pointer
from autograder.compiler.program import INT32_BOUND, Program, Value
from autograder.compiler.reader import Node, Variable, split_lanes
from autograder.core.findings import KernelError, fault
from autograder.isa.types import E2M1

Result = list[Value] | Pointer
_PROMOTED = ("int8", "uint8", "int16", "uint16")


class Evaluator:
    def __init__(self, program: Program, call: "Callable[[Evaluator, Node], Result]") -> None:
        self.program = program
        self.emit = Emitter()
        self.access = Accessor(self.emit)
        self.bound: dict[Variable, Result] = {}
        self._call = call

    def evaluate(self, node: Node) -> Result:
        return self._call(self, node) if node[0] == "call" else getattr(self, f"_{node[0]}")(node)

    def vector(self, node: Node) -> list[Value]:
        result = self.evaluate(node)
        if not isinstance(result, Pointer):
            return result
        if result.cells:
            raise self.emit.unsupported(
                f"taking the address of the registers `{result.cells.name}`"
            )
        return [result.address]

    def scalar(self, node: Node, dtype: str = "") -> Value:
        value = self.vector(node)[0]
        return self.emit.cast(value, dtype, split_lanes(node[1])[0]) if dtype else value

    def integer(self, node: Node) -> int:
        value = self.scalar(node).constant
        if value is None:
            raise self.emit.unsupported("a size or an option that is not a compile-time constant")
        return int(value)

    def pointer(self, node: Node) -> Pointer:
        result = self.evaluate(node)
        return result if isinstance(result, Pointer) else Pointer(result[0], node[1].lstrip("*"))

    def element(self, buffer: Variable, index: Node) -> Pointer:
        base = self.pointer(("variable", "*", buffer))
        return self.access.offset(base, self._indices(buffer, base, index)[0])

    def _indices(self, buffer: Variable, base: Pointer, index: Node) -> list[Value]:
        """An index that overflows is out of bounds anyway, unless the buffer is that large."""
        values, large = self.vector(index), buffer.size is None or buffer.size > INT32_BOUND
        if large and base.space == "global":
            return [self.emit.cast(value, "int64", split_lanes(index[1])[0]) for value in values]
        return values

    def assign(self, place: Node, values: list[Value], dtype: str) -> None:
        """Store into `place`, a load node that an instruction uses as its destination."""
        element = split_lanes(place[1])[0]
        if "bool" in (element, dtype) or len(values) == 1 and self._sizes_differ(place[1], dtype):
            values = [self.emit.cast(values[0], element, dtype)]
        else:
            values = self.emit.regroup(values, element, dtype)
        self.store(place[2], place[3], element, values)

    def _sizes_differ(self, a: str, b: str) -> bool:
        return self.access.bytes_of(a) != self.access.bytes_of(b)

    def store(self, buffer: Variable, index: Node, dtype: str, values: list[Value]) -> None:
        if buffer.dtype == E2M1.name:
            raise self._miscompiled_fp4(buffer)
        pointers = self._places(buffer, index, storing=True)
        each = len(values) // len(pointers)
        for position, pointer in enumerate(pointers):
            self.access.store(pointer, dtype, values[position * each : (position + 1) * each])

    def _load(self, node: Node) -> Result:
        dtype, lanes = split_lanes(node[1])
        if node[2].dtype == E2M1.name:
            if lanes > 1:
                raise self._miscompiled_fp4(node[2])
            low, high = self.access.load(self.element(node[2], node[3]), dtype)
            odd = self.emit.op("and", "int64", self.scalar(node[3]), 1)
            return [self.emit.op("select", dtype, self.emit.cast(odd, "bool", "int64"), high, low)]
        pointers = self._places(node[2], node[3], storing=False)
        return [v for p in pointers for v in self.access.load(p, dtype, lanes // len(pointers))]

    def _miscompiled_fp4(self, buffer: Variable) -> KernelError:
        message = (
            f"`{buffer.name}` has two FP4 values in each byte, and TVM compiles a store or a "
            "vector load of them as if each had a byte to itself. Declare it as uint8, and convert "
            "pairs with `cvt.rn.satfinite.e2m1x2.f32` and `cvt.rn.f16x2.e2m1x2`."
        )
        return fault("compile-error", message, self.emit.location)

    def _places(self, buffer: Variable, index: Node, storing: bool) -> list[Pointer]:
        """Where each access starts. TVM splits loads that it cannot prove aligned, not stores."""
        base = self.pointer(("variable", "*", buffer))
        indices = self._indices(buffer, base, index)
        if base.space == "tmem":
            raise self.emit.unsupported(f"indexing `{buffer.name}`, which is in tensor memory,")
        adjacent = index[0] == "ramp" and index[3][::2] == ("constant", 1)
        adjacent &= len(indices).bit_count() == 1  # a float3 is three plain accesses
        if adjacent and (storing or self._known_multiple(index[2]) % len(indices) == 0):
            indices = indices[:: max(1, 16 // self.access.bytes_of(base.dtype))]
        return [self.access.offset(base, value) for value in indices]

    def _known_multiple(self, node: Node) -> int:
        """What TVM's code generator can prove an index to be a multiple of."""
        if node[0] == "constant":
            return int(node[2])
        if node[0] == "cast":
            return self._known_multiple(node[2])
        if node[0] == "variable":
            value = self.vector(node)[0]
            return value.alignment if value.constant is None else int(value.constant)
        if node[0] == "binary":
            a, b = self._known_multiple(node[3]), self._known_multiple(node[4])
            if node[2] in ("add", "sub", "min", "max", "floormod", "mod"):
                return gcd(a, b)
            if node[2] == "mul":
                return a * b
            if node[2] == "shl" and node[4][0] == "constant":
                return a << b
            if node[2] == "floordiv" and node[4][0] == "constant" and b and a % b == 0:
                return a // b
        return 1

    def _constant(self, node: Node) -> Result:
        dtype, lanes = split_lanes(node[1])
        self.access.bytes_of(dtype)
        return [self.emit.const(node[2], dtype)] + [self.emit.const(0)] * (lanes - 1)

    def _variable(self, node: Node) -> Result:
        if node[2] not in self.bound:
            raise self.emit.unsupported(f"`{node[2].name}`, which is neither set nor a parameter,")
        return self.bound[node[2]]

    def _let(self, node: Node) -> Result:
        self.bound[node[2]] = self.evaluate(node[3])
        return self.evaluate(node[4])

    def _binary(self, node: Node) -> Result:
        if node[1] in _PROMOTED:
            return [self.emit.cast(self._promoted(node)[0], node[1], "int32")]
        if node[3][1] in _PROMOTED and node[1] == "bool":
            sides = (self._promoted(side)[0] for side in node[3:])
            return [self.emit.op(node[2], "bool", *sides, source="int32")]
        _, dtype, name, a, b = node
        dtype, source = split_lanes(dtype)[0], split_lanes(a[1])[0]
        self.access.bytes_of(source)
        source = source if name in ("eq", "ne", "lt", "le", "gt", "ge") else ""
        if name in ("min", "max") and "float16" in dtype:
            name += ".by_comparison"  # as TVM writes them, so a NaN on the right wins
        pairs = zip(self.vector(a), self.vector(b), strict=True)
        return [self.emit.op(name, dtype, x, y, source=source) for x, y in pairs]

    def _promoted(self, node: Node) -> list[Value]:
        """C works out an expression of narrow integers in int32, and cuts only its result."""
        if node[0] != "binary" or node[1] not in _PROMOTED:
            return self.vector(node)
        return [self.emit.op(node[2], "int32", *(self._promoted(side)[0] for side in node[3:]))]

    def _unary(self, node: Node) -> Result:
        return [self.emit.op(node[2], split_lanes(node[1])[0], v) for v in self.vector(node[3])]

    def _cast(self, node: Node) -> Result:
        if node[1].startswith("*"):
            return replace(self.pointer(node[2]), dtype=node[1][1:])
        target, source = split_lanes(node[1])[0], split_lanes(node[2][1])[0]
        self.access.bytes_of(target)
        if node[2][0] == "binary" and node[2][1] in _PROMOTED:
            source = "int32"
        return [self.emit.cast(value, target, source) for value in self._promoted(node[2])]

    def _select(self, node: Node) -> Result:
        dtype, lanes = split_lanes(node[1])
        conditions = self.vector(node[2])
        if len(conditions) == 1 and conditions[0].constant is not None:
            return self.evaluate(node[3] if conditions[0].constant else node[4])
        if len(conditions) == 1 and (_has_effect(node[3]) or _has_effect(node[4])):
            registers = [self.emit.register(dtype) for _ in range(lanes)]

            def side(chosen: Node) -> None:
                for register, value in zip(registers, self.vector(chosen), strict=True):
                    self.emit.write(register, value)

            self.emit.branch(conditions[0], lambda: side(node[3]), lambda: side(node[4]))
            return [self.emit.read(register) for register in registers]
        conditions = conditions * (lanes // len(conditions))
        sides = zip(conditions, self.vector(node[3]), self.vector(node[4]), strict=True)
        return [self.emit.op("select", dtype, *triple) for triple in sides]

    def _ramp(self, node: Node) -> Result:
        dtype, lanes = split_lanes(node[1])
        base, stride, op = self.scalar(node[2]), self.scalar(node[3]), self.emit.op
        return [op("add", dtype, base, op("mul", dtype, stride, lane)) for lane in range(lanes)]

    def _broadcast(self, node: Node) -> Result:
        return self.vector(node[2]) * split_lanes(node[1])[1]

    def _shuffle(self, node: Node) -> Result:
        lanes = [value for vector in node[2] for value in self.vector(vector)]
        return [lanes[index] for index in node[3]]


def _has_effect(node: Any) -> bool:
    """Whether evaluating a node could touch memory, fault, or involve other lanes."""
    if isinstance(node, list):
        return any(_has_effect(child) for child in node)
    if not isinstance(node, tuple):
        return False
    if node[0] == "load" and (node[2].scope != "local" or node[3][0] != "constant"):
        return True
    if node[0] == "call" and node[2].startswith(("cuda.", "ptx.", "tvm_")):
        return True
    if node[0] == "binary" and node[2] in ("floordiv", "floormod", "div", "mod"):
        return "int" in node[1] and node[4][0] != "constant" or _has_effect(node[3])
    return any(_has_effect(child) for child in node[2:])
