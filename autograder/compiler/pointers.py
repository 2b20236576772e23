"""Pointers as the compiler follows them, and the loads and stores that go through them."""

from dataclasses import dataclass
from typing import Any

from autograder.compiler.emitter import Emitter
from autograder.compiler.program import Instruction, Region, Register, Value
from autograder.compiler.reader import split_lanes
from autograder.isa import control, memory
from autograder.isa.types import BITS, E2M1


@dataclass(eq=False)
class Cells:
    """A local array: one register per element."""

    name: str
    dtype: str
    registers: list[Register]
    aliased: bool = False
    feeds_wgmma: bool = False


@dataclass(frozen=True)
class Pointer:
    """`address` is a byte offset into `cells` for a local array, and an address otherwise."""

    address: Value
    dtype: str
    space: str = ""
    target: Region | int | None = None
    cells: Cells | None = None


class NeedsUnrolling(Exception):
    """A register array is indexed by the counter of a loop that can be unrolled."""

    def __init__(self, counter: Value) -> None:
        self.counter = counter


class Accessor:
    def __init__(self, emit: Emitter) -> None:
        self.emit = emit
        self.counters: list[Value] = []  # of the open loops that could be unrolled
        self.in_flight: set[int] | None = None  # collects the registers of a wgmma's operand

    def bytes_of(self, dtype: str, count: int = 1) -> int:
        element, lanes = split_lanes(dtype)
        if element not in BITS:
            raise self.emit.unsupported(f"values of type {dtype or 'void'}")
        return -(-BITS[element] * lanes * count // 8)

    def offset(self, pointer: Pointer, index: Value, unit: int | None = None) -> Pointer:
        if pointer.dtype == E2M1.name and not unit:
            index = self.emit.op("floordiv", "int64", index, 2)
        step = self.emit.op("mul", "int64", index, unit or self.bytes_of(pointer.dtype))
        address = self.emit.op("add", "int64", pointer.address, step)
        return Pointer(address, pointer.dtype, pointer.space, pointer.target, pointer.cells)

    def load(self, pointer: Pointer, dtype: str, count: int = 1) -> list[Value]:
        if dtype == E2M1.name:
            whole = self.load(pointer, "uint8", self.bytes_of(dtype, count))
            return self.emit.regroup(whole, dtype, "uint8")
        if pointer.cells:
            _, parts, first = self._window(pointer, dtype, count, writing=False)
            if isinstance(first, int):
                return parts[first : first + count]
            op = self.emit.op
            return [op("pick", dtype, op("add", "int64", first, i), *parts) for i in range(count)]
        key = (pointer.address, dtype, count)
        if key not in self.emit.loads:
            modifiers = {"space": pointer.space, "plain": True}
            self.emit.loads[key] = self.emit.instruction(
                "ld", modifiers, {"addr": pointer.address}, count, {"d": dtype}, pointer.target
            )
        return self.emit.loads[key]

    def store(self, pointer: Pointer, dtype: str, values: list[Value]) -> None:
        if dtype == E2M1.name:
            dtype, values = "uint8", self.emit.regroup(values, "uint8", dtype)
        if not pointer.cells:
            operands: dict[str, Any] = {"addr": pointer.address, "value": values}
            modifiers = {"space": pointer.space, "plain": True}
            self.emit.instruction("st", modifiers, operands, 0, {"value": dtype}, pointer.target)
            return
        registers, parts, first = self._window(pointer, dtype, len(values), writing=True)
        for position, value in enumerate(values):
            if isinstance(first, int):
                parts[first + position] = value
                continue
            for index, old in enumerate(parts):
                chosen = self.emit.op("eq", "bool", first, index - position, source="int64")
                parts[index] = self.emit.op("select", dtype, chosen, value, old)
        cells = self.emit.regroup(parts, pointer.cells.dtype, dtype)
        for register, value in zip(registers, cells, strict=True):
            self.emit.write(register, value)

    def _window(
        self, pointer: Pointer, dtype: str, count: int, writing: bool
    ) -> tuple[list[Register], list[Any], int | Value]:
        """The registers that an access may touch, as `dtype` elements, and its first element."""
        assert pointer.cells
        cells, size = pointer.cells, self.bytes_of(dtype)
        cell_size, start = self.bytes_of(cells.dtype), pointer.address.constant
        last = len(cells.registers) * cell_size - count * size
        first: int | Value
        if start is None or not 0 <= start <= last:
            for counter in reversed(self.counters):
                if _depends(pointer.address, counter, set()):
                    raise NeedsUnrolling(counter)
            limits = {"name": cells.name, "last": last, "size": size, "writing": writing}
            self.emit.instruction("check_index", limits, {"offset": pointer.address})
            first = self.emit.op("floordiv", "int64", pointer.address, size)
            registers = cells.registers
            if last < 0:
                raise self.emit.unsupported(f"an access wider than the whole of `{cells.name}`")
        else:
            first = start % cell_size // size
            registers = cells.registers[
                start // cell_size : -(-(start + count * size) // cell_size)
            ]
        if cells.feeds_wgmma:
            self._note_use(cells, registers, writing)
        if writing and isinstance(first, int) and count * size == len(registers) * cell_size:
            return registers, [None] * count, first
        values = [self.emit.read(register) for register in registers]
        return registers, self.emit.regroup(values, dtype, cells.dtype), first

    def _note_use(self, cells: Cells, registers: list[Register], writing: bool) -> None:
        """Have the simulator check that no unfinished wgmma holds these registers."""
        numbers = {register.id for register in registers}
        if self.in_flight is not None:
            self.in_flight |= numbers
            return
        recent = (s for s in reversed(self.emit.block) if isinstance(s, Instruction))
        check: Any = next((s for s in recent if s.record not in memory.LOAD + memory.STORE), None)
        if (
            not check
            or check.record not in control.CHECK_REGISTERS
            or check.location != self.emit.location
        ):
            self.emit.instruction("check_registers", {"read": {}, "written": {}})
            check = self.emit.block[-1]
        check.modifiers["written" if writing else "read"] |= dict.fromkeys(numbers, cells.name)


def _depends(value: Value, on: Value, seen: set[Value]) -> bool:
    if value in seen:
        return False
    seen.add(value)
    return value is on or any(_depends(argument, on, seen) for argument in value.origin[2:])
