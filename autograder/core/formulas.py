"""Arithmetic that host code does on a kernel's arguments, as data."""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from autograder.core.findings import fault

# A number, the name of a scalar or of a buffer's extent, or [operation, *operands]
Formula = int | float | str | list[Any]


def _divide(a: Any, b: Any) -> Any:
    """As in C: integers round towards zero."""
    if isinstance(a, float):
        return a / b
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _cast(dtype: str) -> Callable[[Any], Any]:
    return lambda value: np.array(value).astype(dtype).item()


_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
# Named as TVM's nodes, functions and types are
OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name.lower()) for name in ("Add", "Sub", "Mul", "FloorDiv")},
    **{name: getattr(operator, name.lower()) for name in ("EQ", "NE", "LT", "LE", "GT", "GE")},
    **{name: getattr(operator, name.lower()) for name in ("LShift", "RShift")},
    **{name: getattr(math, name) for name in ("sqrt", "exp", "exp2", "log", "log2", "pow", "fabs")},
    **{dtype: _cast(dtype) for dtype in (*_INTEGERS, "bool", "float16", "float32", "float64")},
    "Div": _divide,
    "Mod": lambda a, b: a - _divide(a, b) * b,
    "FloorMod": operator.mod,
    "Min": min,
    "Max": max,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "BitwiseNot": operator.invert,
    "Not": operator.not_,
    "rsqrt": lambda x: x**-0.5,
    "floor": lambda x: float(math.floor(x)),
    "ceil": lambda x: float(math.ceil(x)),
}
_SYMBOLS = {"Add": "+", "Sub": "-", "Mul": "*", "FloorDiv": "//", "FloorMod": "%"}


def evaluate(formula: Formula, names: Mapping[str, Any]) -> Any:
    if not isinstance(formula, list):
        return names[formula] if isinstance(formula, str) else formula
    operation, *operands = formula
    if operation == "Select":  # only the chosen side need make sense
        return evaluate(operands[1 if evaluate(operands[0], names) else 2], names)
    values = [evaluate(operand, names) for operand in operands]
    try:
        return OPERATIONS[operation](*values)
    except (ArithmeticError, ValueError) as error:
        message = f"With these arguments, host code cannot work out {spelt(formula)}: {error}."
        raise fault("bad-arguments", message) from None


def names_in(formula: Formula) -> set[str]:
    if isinstance(formula, list):
        return set().union(*map(names_in, formula[1:]))
    return {formula} if isinstance(formula, str) else set()


def spelt(formula: Formula) -> str:
    if not isinstance(formula, list):
        return str(formula)
    operation, *operands = formula
    if operation in _SYMBOLS:
        return f"({f' {_SYMBOLS[operation]} '.join(map(spelt, operands))})"
    return f"{operation.lower()}({', '.join(map(spelt, operands))})"
