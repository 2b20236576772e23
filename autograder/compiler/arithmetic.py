"""The pure operations of a program, as Python expressions.

A value is a scalar when all lanes agree and an array otherwise. Integers are Python ints or int64
arrays (uint64 in two's complement); floats are NumPy floats of their own width. The same
expressions fold constants in the compiler and run in the simulator, where `w` is the warp.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from autograder.compiler import choices, float_operations
from autograder.isa import bit_operations, rounding
from autograder.isa.types import BITS, FLOATS, numpy_type

SIGN_64 = -(1 << 63)


def wrap_64(x: Any) -> Any:
    return (x - SIGN_64) % (1 << 64) + SIGN_64 if type(x) is int else x


def select(condition: Any, a: Any, b: Any) -> Any:
    if type(condition) is np.ndarray:
        return np.where(condition, a, b)
    return a if condition else b


def minimum(a: Any, b: Any) -> Any:
    return min(a, b) if type(a) is type(b) is int else np.minimum(a, b)


def maximum(a: Any, b: Any) -> Any:
    return max(a, b) if type(a) is type(b) is int else np.maximum(a, b)


def truncating_divide(a: Any, b: Any) -> Any:
    quotient = a // b
    return quotient + ((quotient < 0) & (quotient * b != a))


def unsigned_64(operation: Any, a: Any, b: Any) -> Any:
    if type(b) is int and b == 0 and operation in (np.floor_divide, np.mod):
        raise ZeroDivisionError
    return to_integer(operation(np.int64(a).view(np.uint64), np.int64(b).view(np.uint64)))


def shift_count(count: Any) -> Any:
    """The card takes a count as unsigned, and shifts every bit out beyond the width."""
    return count if type(count) is int and 0 <= count < 64 else minimum(count & 0xFFFFFFFF, 64)


def to_integer(x: Any) -> Any:
    x = x.astype(np.int64)
    return x if x.ndim else int(x)


def reinterpret(x: Any, source: Any, target: Any) -> Any:
    return np.asarray(x).astype(source).view(target)[()]


def pick(index: Any, *cells: Any) -> Any:
    """A register array at an index known only at run time."""
    if type(index) is not np.ndarray:
        return cells[index % len(cells)]
    result = cells[0]
    for position in np.unique(index % len(cells)).tolist():
        result = np.where(index == position, cells[position], result)
    return result


NAMESPACE: dict[str, Any] = {
    **{dtype: numpy_type(dtype).type for dtype in BITS if dtype != "bool"},
    **{
        helper.__name__: helper
        for helper in (wrap_64, select, minimum, maximum, truncating_divide, unsigned_64)
        + (shift_count, to_integer, reinterpret, pick, rounding.random_fields)
        + (choices.wrap_32, choices.cancelling, choices.cut_short)
    },
    **float_operations.NAMESPACE,
    **bit_operations.OPERATIONS,
    "np": np,
    "w": None,
}

COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_ANY_TYPE = {
    "select": "select({0}, {1}, {2})",
    "pick": "pick({all})",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not": "{0} ^ True",
}
_INTEGER = {
    "floordiv": "{0} // {1}",
    "floormod": "{0} % {1}",
    "div": "truncating_divide({0}, {1})",
    "mod": "{0} - truncating_divide({0}, {1}) * {1}",
    "min": "minimum({0}, {1})",
    "max": "maximum({0}, {1})",
    "shr": "{0} >> shift_count({1})",
    "popc": "popc({0}, {bits})",
    "clz": "clz({0}, {bits})",
    "pack": "{0} | wrap_64({1} << {bits} // 2)",
    "low": "{0} & (1 << {bits}) - 1",
    "high": "{0} >> {bits} & (1 << {bits}) - 1",
    # These leave an int32 unwrapped. The emitter adds `wrap` where its use could tell.
    "index_add": "{0} + {1}",
    "index_mul": "{0} * {1}",
    "wrap": "wrap_32(w, {where}, {0})",
}
_WRAPPING = {
    **{name: f"{name}({{all}})" for name in bit_operations.OPERATIONS if name not in _INTEGER},
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "shl": "{0} << shift_count({1})",
    "invert": "~{0}",
    "abs": "abs({0})",
}
_UNSIGNED_64 = {"shr": "right_shift", "min": "minimum", "max": "maximum"}
_UNSIGNED_64 |= {"div": "floor_divide", "floordiv": "floor_divide", "mod": "mod", "floormod": "mod"}


def _wrapped(text: str, dtype: str) -> str:
    bits = BITS[dtype]
    if bits == 64:
        return f"wrap_64({text})"
    if dtype.startswith("u"):
        return f"({text}) & {(1 << bits) - 1}"
    return f"(({text}) + {1 << bits - 1} & {(1 << bits) - 1}) - {1 << bits - 1}"


def _conversion(target: str, source: str, options: list[str]) -> str:
    if target == "bool":
        return "{0} != 0"
    if target in FLOATS:
        return float_operations.conversion(target, source, options)
    if source not in FLOATS:
        return "{0} * 1" if source == "bool" else _wrapped("{0}", target)
    # CUDA's 16-bit floats have conversions of their own, but TVM takes half to a byte through int.
    saturates = BITS[source] < 32 and (source, BITS[target]) != ("float16", 8)
    if BITS[target] >= 32 or "sat" in options or saturates:
        return f"float_to_integer({{0}}, {target!r})"
    word = f"float_to_integer({{0}}, {target.replace(str(BITS[target]), '32')!r})"
    return f"cut_short(w, {{where}}, word := {word}, {_wrapped('word', target)})"


def _integer(name: str, options: list[str], dtype: str) -> str | None:
    if dtype == "uint64" and name in _UNSIGNED_64:
        return f"unsigned_64(np.{_UNSIGNED_64[name]}, {{0}}, {{1}})"
    if name == "random_field":
        return f"random_fields({{0}}, {options[0]!r})[{{1}}]"
    text = _wrapped(_WRAPPING[name], dtype) if name in _WRAPPING else _INTEGER.get(name)
    return text and text.replace("{bits}", str(BITS[dtype]))


@cache
def template(name: str, types: tuple[str, ...]) -> str | None:
    """The expression for an operation, with {0}, {1}... for its arguments; None if unknown.

    `types` is the result's type, then the source's for conversions and comparisons.
    """
    dtype, (name, *options) = types[0], name.split(".")
    if name == "cast":
        return _conversion(dtype, types[1], options)
    if name == "bitcast":
        if dtype in FLOATS:
            return f"reinterpret({{0}}, {types[1]}, {dtype})"
        return f"to_integer({{0}}.view({dtype}))"
    if name in COMPARISONS:
        if types[1] == "uint64":
            return f"({{0}} ^ {SIGN_64}) {COMPARISONS[name]} ({{1}} ^ {SIGN_64})"
        return f"{{0}} {COMPARISONS[name]} {{1}}"
    if name in _ANY_TYPE:
        return _ANY_TYPE[name]
    return (float_operations.template if dtype in FLOATS else _integer)(name, options, dtype)


def expression(name: str, types: tuple[str, ...], arguments: list[str], where: str = "None") -> str:
    """`where` names the operation's location, for a note."""
    return str(template(name, types)).format(*arguments, all=", ".join(arguments), where=where)


@cache
def function(name: str, types: tuple[str, ...], arity: int) -> Callable[..., Any]:
    arguments = [f"a{position}" for position in range(arity)]
    return eval(f"lambda {', '.join(arguments)}: {expression(name, types, arguments)}", NAMESPACE)
