"""Writes three-address code, folding constants and reusing what is already computed."""

from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np

from autograder.compiler import arithmetic, fast_math, ranges
from autograder.compiler.program import (
    INT32_BOUND,
    RANK_SHIFT,
    Branch,
    Instruction,
    Op,
    Read,
    Region,
    Register,
    Statement,
    Value,
    Write,
    walk,
)
from autograder.core.findings import KernelError, Location, fault
from autograder.isa import control, memory, synchronisation
from autograder.isa.record import Record, record_named
from autograder.isa.types import BITS, FLOATS

MAX_STATEMENTS = 400_000
_SMALL_OFFSET = 1 << 20
_INDICES = ("int32", "int64")
_COMMUTATIVE = {"add", "mul", "and", "or", "xor", "min", "max", "eq", "ne", "index_add"}


class Emitter:
    def __init__(self) -> None:
        self.block: list[Statement] = []
        self.location: Location | None = None
        self.known: dict[Register, Value] = {}
        self.loads: dict[tuple[Any, ...], list[Value]] = {}  # until memory may have changed
        self._computed: ChainMap[tuple[Any, ...], Value] = ChainMap()
        self._constants: dict[tuple[Any, ...], Value] = {}
        self._folded: dict[tuple[Any, ...], Value] = {}
        self._ids = count()

    def unsupported(self, what: str) -> KernelError:
        where = f" on line {self.location.line}" if self.location else ""
        return fault("unsupported", f"The simulator does not model {what}{where}.", self.location)

    def fresh(self) -> Value:
        number = next(self._ids)
        self.require_room(number)
        return Value(number)

    def require_room(self, operations: int) -> None:
        if operations > MAX_STATEMENTS:
            message = f"The kernel unrolls to more than {MAX_STATEMENTS:,} operations."
            raise fault("limit", message, self.location)

    def const(self, number: Any, dtype: str = "int64") -> Value:
        key: tuple[Any, ...]
        if dtype in FLOATS:
            number = FLOATS[dtype](number)
            key = (dtype, number.tobytes())
        else:
            number = bool(number) if dtype == "bool" else arithmetic.wrap_64(int(number))
            key = (type(number), number)
        if key not in self._constants:
            value = self._constants[key] = Value(next(self._ids), number)
            if type(number) is int:
                value.alignment = number & -number or ranges.ALIGNED
                value.bound = max(number + 1, -number)
        return self._constants[key]

    def op(self, name: str, dtype: str, *args: Value | int, source: str = "") -> Value:
        if dtype not in _INDICES or source:
            return self._op(name, dtype, args, source)
        # Most of lowering is the same few sums of constants, which index registers.
        key = (name, dtype, *args)
        if (value := self._folded.get(key)) is None:
            value = self._op(name, dtype, args, source)
            if value.constant is not None:
                self._folded[key] = value
        return value

    def _op(self, name: str, dtype: str, args: tuple[Value | int, ...], source: str) -> Value:
        values = [a if isinstance(a, Value) else self.const(a, source or dtype) for a in args]
        types = (dtype, source) if source else (dtype,)
        if arithmetic.template(name, types) is None:
            raise self.unsupported(f"`{name}` on {dtype}")
        if types[-1] == "float32" and fast_math.flushes_operands(name, dtype):
            values = [
                v if fast_math.is_normal(v) else self.op("flush", "float32", v) for v in values
            ]
        elif types[-1] == "int32" and ranges.sees_overflow(name, values):
            values = [self.wrapped(value, name in ("floordiv", "floormod")) for value in values]
        if all(value.constant is not None for value in values):
            try:
                with np.errstate(all="ignore"):
                    run = arithmetic.function(name, types, len(values))
                    return self.const(run(*(value.constant for value in values)), dtype)
            except ZeroDivisionError:
                pass  # reported if it is ever reached
        if name in _COMMUTATIVE:
            values.sort(key=lambda value: (value.constant is not None, value.id))
        return self._simplified(name, dtype, values) or self._emit(name, types, values)

    def wrapped(self, value: Value, as_index: bool = False) -> Value:
        """An int32 within its range. An index keeps a small constant outside, as nvcc does."""
        if value.bound <= INT32_BOUND:
            return value
        base, offset = split_constant(value)
        if as_index and base and base.origin and 0 < offset < _SMALL_OFFSET:
            return self._plus(self.wrapped(base), offset)
        return self.op("wrap", "int32", value)

    def _emit(self, name: str, types: tuple[str, ...], values: list[Value]) -> Value:
        key = (name, types, *values)
        out = self._computed.get(key)
        if out is None:
            out = self._computed[key] = self.fresh()
            out.origin, out.alignment = key, ranges.alignment(name, types[0], values)
            out.bound = ranges.bound(name, types[0], values)
            self.block.append(Op(out, name, types, tuple(values), self.location))
        return out

    def _simplified(self, name: str, dtype: str, values: list[Value]) -> Value | None:
        first, last = values[0], values[-1]
        if name == "select" and first.constant is not None:
            return values[1] if first.constant else last
        unpacks = name in ("low", "high") and first.origin[:1] == ("pack",)
        if unpacks and BITS[first.origin[1][0]] == 2 * BITS[dtype]:
            return first.origin[2 + (name == "high")]
        if name == "pack" and first.origin[:1] == ("low",) and last.origin[:1] == ("high",):
            return first.origin[2] if first.origin[2] is last.origin[2] else None
        if dtype in FLOATS or len(values) != 2:
            return None
        if dtype == "bool" and name in ("and", "or") and last.constant is not None:
            return first if last.constant == (name == "and") else last
        if name in ("add", "sub", "or", "xor", "shl", "shr") and last.constant == 0:
            return first
        return self._linear(name, first, last) if dtype in ("int32", "int64") else None

    def _linear(self, name: str, a: Value, b: Value) -> Value | None:
        """Keep indices as `base + constant`, so that unrolled accesses share their base."""
        (x, i), (y, j) = split_constant(a), split_constant(b)
        if name == "sub":
            return self._linear("add", a, self.op("mul", "int64", b, -1))
        if name == "add":
            both = x and y and self._emit("index_add", ("int64",), sorted([x, y], key=_age))
            return self._plus(both or x or y, i + j)
        if x is None:
            return None
        if name == "mul" and y is None and abs(j) < 1 << 24:
            scaled = x if j == 1 else j and self._emit("index_mul", ("int64",), [x, b])
            return self._plus(scaled or None, i * j)
        if name == "mul":
            return self._emit(name, ("int64",), [a, b])
        if name == "xor" and (low := i % min(x.alignment, b.alignment)):
            return self._plus(self.op("xor", "int64", self._plus(x, i - low), b), low)
        if name in ("floordiv", "floormod") and y is None and j > 0:
            rest = self._emit(name, ("int64",), [self._plus(x, i % j), b])
            return self._plus(rest, i // j if name == "floordiv" else 0)
        return None

    def _plus(self, base: Value | None, constant: int) -> Value:
        if base is None:
            return self.const(constant)
        base, more = split_constant(base)
        if base is None or constant + more == 0:
            return base or self.const(constant + more)
        return self._emit("index_add", ("int64",), [base, self.const(constant + more)])

    def cast(self, value: Value, target: str, source: str) -> Value:
        integers = "int" in target and "int" in source
        keeps_sign = source.startswith("u") or not target.startswith("u") or BITS[target] == 64
        widens = integers and (BITS[target] > BITS[source] and keeps_sign or BITS[target] == 64)
        if target == source or widens:
            return self.wrapped(value, as_index=True) if widens and source == "int32" else value
        if integers and source == "int32":
            source = "int64"  # cutting it down wraps it too
        return self.op("cast", target, value, source=source)

    def bitcast(self, value: Value, target: str, source: str) -> Value:
        if target == source or (target not in FLOATS and source not in FLOATS):
            return self.cast(value, target, source)
        origin = value.origin
        signs = (f"int{BITS[source]}", f"uint{BITS[source]}")
        changes_sign = origin[:1] == ("cast",) and source in signs and origin[1][1] in signs
        if changes_sign or origin[:1] == ("bitcast",):
            return self.bitcast(origin[2], target, origin[1][1])
        return self.op("bitcast", target, value, source=source)

    def regroup(self, values: list[Value], target: str, source: str) -> list[Value]:
        """The same bytes, as elements of another type."""
        bits, wanted = BITS[source], BITS[target]
        if bits == wanted:
            return [self.bitcast(value, target, source) for value in values]
        if bits == 4:
            codes = [self.op("bitcast", "uint8", value, source=source) for value in values]
            pairs = zip(codes[::2], codes[1::2], strict=True)
            return self.regroup([self.op("pack", "uint8", *two) for two in pairs], target, "uint8")
        if wanted == 4:
            whole = self.regroup(values, "uint8", source)
            codes = [code for byte in whole for code in (byte, self.op("shr", "uint8", byte, 4))]
            codes = [self.op("and", "uint8", code, 15) for code in codes]
            return [self.op("bitcast", target, code, source="uint8") for code in codes]
        values = [self.bitcast(value, f"uint{bits}", source) for value in values]
        while bits < wanted:
            bits *= 2
            pairs = zip(values[::2], values[1::2], strict=True)
            values = [self.op("pack", f"uint{bits}", low, high) for low, high in pairs]
        while bits > wanted:
            bits //= 2
            values = [self.op(half, f"uint{bits}", v) for v in values for half in ("low", "high")]
        return [self.bitcast(value, target, f"uint{bits}") for value in values]

    def register(self, dtype: str, name: str = "") -> Register:
        return Register(self.fresh().id, dtype, name)

    def read(self, register: Register) -> Value:
        if register not in self.known:
            self.known[register] = self.fresh()
            self.block.append(Read(self.known[register], register))
        return self.known[register]

    def write(self, register: Register, value: Value) -> None:
        self.known[register] = value
        self.block.append(Write(register, self._fitted(value, register.dtype), self.location))

    def _fitted(self, value: Value, dtype: str | None) -> Value:
        return self.wrapped(value) if dtype == "int32" else value

    def special(self, name: str) -> Value:
        """A special register, such as tid.x, or a scalar argument."""
        key = ("special", name)
        if key not in self._computed:
            self._computed[key] = self.instruction("special", {"name": name}, outs=1)[0]
            self._computed[key].alignment = 1 << RANK_SHIFT if name == "shared_base" else 1
            self._computed[key].bound = ranges.special_bound(name)
        return self._computed[key]

    def instruction(
        self,
        name: str | Record,
        modifiers: dict[str, Any] | None = None,
        operands: dict[str, Value | list[Value]] | None = None,
        outs: int = 0,
        types: dict[str, str] | None = None,
        target: Region | int | None = None,
    ) -> list[Value]:
        record = record_named(name) if isinstance(name, str) else name
        results = [self.fresh() for _ in range(outs)]
        if operands and record in synchronisation.EXCHANGES and (a := operands.get("a")):
            assert isinstance(a, Value)
            operands["a"] = a = self._fitted(a, (types or {}).get("a"))
            if record in synchronisation.SHUFFLE:
                results[0].bound = min(a.bound, INT32_BOUND)
        if record not in memory.LOAD + control.SPECIAL:
            self.loads = {}
        self.block.append(
            Instruction(
                record, modifiers or {}, operands or {}, results, types or {}, self.location, target
            )
        )
        return results

    @contextmanager
    def nested(self) -> Iterator[list[Statement]]:
        """Collect a block of its own. What it learns about values is forgotten afterwards."""
        saved = self.block, self.known, self._computed, self.location
        self.block, self.known, self.loads = [], dict(self.known), {}
        self._computed = self._computed.new_child()
        try:
            yield self.block
        finally:
            self.block, self.known, self._computed, self.location = saved
            self.loads = {}

    def forget_written(self, block: list[Statement]) -> None:
        for statement in walk(block):
            if isinstance(statement, Write):
                self.known.pop(statement.register, None)

    def branch(
        self, condition: Value, then: Callable[[], Any], otherwise: Callable[[], Any] = lambda: None
    ) -> None:
        if condition.constant is not None:
            (then if condition.constant else otherwise)()
            return
        with self.nested() as taken:
            then()
        with self.nested() as other:
            otherwise()
        self.forget_written(taken + other)
        self.block.append(Branch(condition, taken, other, self.location))

    def choose(
        self, condition: Value, dtype: str, a: Callable[[], Value], b: Callable[[], Value]
    ) -> Value:
        """`a() if condition else b()`, where only the chosen side may touch memory."""
        result = self.register(dtype)
        self.branch(condition, lambda: self.write(result, a()), lambda: self.write(result, b()))
        return self.read(result)


def split_constant(value: Value) -> tuple[Value | None, int]:
    if value.constant is not None:
        return None, value.constant
    if value.origin[:1] == ("index_add",) and value.origin[3].constant is not None:
        return value.origin[2], value.origin[3].constant
    return value, 0


def _age(value: Value) -> int:
    return value.id
