"""`T.cuda.printf` and `T.print_buffer`, as TVM's CUDA would print them."""

import re
from math import prod
from typing import Any, NoReturn

from autograder.compiler.calls import builtin
from autograder.compiler.errors import located
from autograder.compiler.expressions import Evaluator
from autograder.compiler.reader import Node
from autograder.core.findings import KernelError
from autograder.isa import control
from autograder.isa.types import BITS

_CONVERSION = re.compile(r"%([-+ #0]*\d{0,3}(?:\.\d{0,3})?)(hh|h|ll|l|z|)(.?)", re.DOTALL)
_INTEGER_BITS = {"hh": 8, "h": 16, "": 32, "l": 64, "ll": 64, "z": 64}
_FLOAT_LETTERS, _INTEGER_LETTERS = "fFeEgG", "diuxXoc"


def _refuse(ev: Evaluator, problem: str, advice: str = "") -> NoReturn:
    places = [ev.emit.location] if ev.emit.location else []
    raise KernelError(located("compile-error", problem, places, advice))


@builtin("cuda.printf")
def _printf(ev: Evaluator, node: Node, text: Node, *args: Node) -> None:
    if text[0] != "string":
        _refuse(ev, '`T.cuda.printf` takes its format first, as in `T.cuda.printf("%d\\n", i)`.')
    for argument in args:
        if argument[1] not in ("float32", "float64", "bool") and not re.fullmatch(
            r"u?int\d+", argument[1]
        ):
            kind = "a pointer" if argument[1].startswith("*") else argument[1] or "a string"
            advice = 'Print a narrow float as `T.cast(x, "float32")`, and put text in the format.'
            _refuse(ev, f"`T.cuda.printf` takes integers, float32 and float64, not {kind}.", advice)
    pieces: list[Any] = []  # text, and for each value its (Python format, bits if an integer)
    left, at = list(args), 0
    for found in _CONVERSION.finditer(text[2]):
        flags, length, letter = found.groups()
        pieces.append(text[2][at : found.start()] + "%" * (letter == "%"))
        at = found.end()
        if letter == "%":
            continue
        if not letter or letter not in _FLOAT_LETTERS + _INTEGER_LETTERS:
            advice = "Use `%d`, `%u`, `%x`, `%o`, `%c`, `%f`, `%e` or `%g`, and `%%` for a % sign."
            _refuse(ev, f"The simulator cannot print `{found[0].strip()}`.", advice)
        if not left:
            _refuse(ev, f"The format has more conversions than the {len(args)} values after it.")
        dtype = left.pop(0)[1]
        if (is_float := dtype.startswith("float")) != (letter in _FLOAT_LETTERS):
            advice = f"A card would print garbage. Use `{'%f' if is_float else '%d'}`."
            _refuse(ev, f"`{found[0]}` is given a value of type {dtype}.", advice)
        pieces.append((f"%{flags}{letter}", 0 if is_float else _INTEGER_BITS[length]))
    values = [ev.scalar(argument) for argument in args]
    ev.emit.instruction(control.PRINT[0], {"pieces": [*pieces, text[2][at:]]}, {"values": values})


@builtin("print_buffer")
def _print_buffer(
    ev: Evaluator, node: Node, data: Node, dtype: Node, text: Node, scalar: Node, *sizes: Node
) -> None:
    """The first thread of each CTA prints the elements in the order that memory holds them."""
    if ev.integer(text):
        raise ev.emit.unsupported("`T.print_buffer` of a string (use `T.cuda.printf`)")
    variable = data[3][0] if data[0] == "call" and data[2] == "buffer_data" else data
    if variable[0] != "variable" or not variable[1].startswith("*"):
        _refuse(
            ev,
            "`T.print_buffer` takes a whole buffer, as `A.data`.",
            "Print one value with `T.cuda.printf`.",
        )
    if (
        dtype[2] not in BITS
        or "float" in dtype[2]
        and dtype[2] not in ("float16", "float32", "float64")
    ):
        _refuse(
            ev, f"`T.print_buffer` cannot print {dtype[2]}.", "Copy it to a float32 buffer first."
        )
    pointer, emit = ev.pointer(variable), ev.emit
    shape = () if ev.integer(scalar) else tuple(map(ev.integer, sizes[1:]))
    if pointer.space == "tmem" or min(shape, default=1) < 1:
        _refuse(ev, "`T.print_buffer` needs a shape with elements, and cannot read tensor memory.")
    facts = {"label": variable[2].name, "dtype": dtype[2], "shape": shape}

    def show() -> None:
        if pointer.cells:
            values = ev.access.load(pointer, dtype[2], prod(shape))
            emit.instruction(control.PRINT_REGISTERS[0], facts, {"values": values})
        else:
            operands: dict[str, Any] = {"start": pointer.address}
            emit.instruction(control.PRINT_MEMORY[0], facts, operands, target=pointer.target)

    emit.branch(emit.op("eq", "bool", emit.special("thread_rank"), 0, source="int32"), show)
