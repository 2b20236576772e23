"""printf and print_buffer. Text comes in the order that the warps run, and by lane within one."""

from math import prod
from typing import Any

import numpy as np

from autograder.compiler.program import Instruction
from autograder.isa import control
from autograder.isa.types import numpy_type
from autograder.simulator.instructions.addressing import check_range, resolve
from autograder.simulator.instructions.registry import instruction
from autograder.simulator.machine import Warp
from autograder.simulator.printed import MOST_CHARACTERS


@instruction(control.PRINT)
def print_formatted(warp: Warp, op: Instruction, values: list[Any]) -> None:
    printed = warp.machine.verdicts.printed
    for lane in () if printed.is_full else warp.active().tolist():
        numbers = (value[lane] if type(value) is np.ndarray else value for value in values)
        for piece in op.modifiers["pieces"]:
            printed.add(piece if isinstance(piece, str) else _converted(next(numbers), *piece))


def _converted(number: Any, conversion: str, bits: int) -> str:
    if not bits:
        return conversion % float(number)
    whole = int(number) % (1 << (8 if conversion.endswith("c") else bits))
    negative = conversion.endswith(("d", "i")) and whole >> bits - 1
    return conversion % (whole - (1 << bits) if negative else whole)


@instruction(control.PRINT_REGISTERS)
def print_registers(warp: Warp, op: Instruction, values: list[Any]) -> None:
    _print_array(warp, op, np.array([warp.first(value) for value in values]))


@instruction(control.PRINT_MEMORY)
def print_memory(warp: Warp, op: Instruction, start: Any) -> None:
    """It reads as any thread does, so it can race and can find memory unwritten."""
    dtype, count = numpy_type(op.modifiers["dtype"]), prod(op.modifiers["shape"])
    memory, base = resolve(warp, op, warp.first(start))
    offset, size = warp.first(start) - base, dtype.itemsize
    check_range(warp, op, memory, offset, count * size, size)
    elements = memory.data[offset : offset + count * size].view(dtype)
    _print_array(warp, op, elements)
    memory.note_read(warp.event(op), offset // size + np.arange(count), size)


def _print_array(warp: Warp, op: Instruction, elements: np.ndarray) -> None:
    name, dtype, shape = (op.modifiers[key] for key in ("label", "dtype", "shape"))
    printed, conversion = warp.machine.verdicts.printed, "%f" if "float" in dtype else "%d"
    if printed.is_full:
        return
    if not shape:
        printed.add(f"Scalar (dtype: T.{dtype}): {conversion % elements[0]}\n\n")
        return
    printed.add(f"({name}, shape=({','.join(map(str, shape))}), dtype=T.{dtype}):\n")
    rank = len(shape)
    for number, element in enumerate(elements[:MOST_CHARACTERS].tolist()):
        begun = sum(number % prod(shape[axis:]) == 0 for axis in range(rank))
        between = "]" * begun + "\n" + " " * (rank - begun + 1) if begun else " "
        printed.add(between * (number > 0) + "[" * begun + conversion % element)
    printed.add("]" * rank + "\n")
