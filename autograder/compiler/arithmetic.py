"""The pure operations of a program, as Python expressions.

A value is a scalar when all lanes agree and an array otherwise. Integers are Python ints or int64
arrays (uint64 in two's complement); floats are NumPy floats of their own width. The same
expressions fold constants in the compiler and run in the simulator.
"""

from collections.abc import Callable
from functools import cache
from math import erf
from typing import Any

import numpy as np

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
    return abs(a) // abs(b) * (1 - 2 * ((a < 0) ^ (b < 0)))


def shift_right_64(a: Any, count: Any) -> Any:
    return to_integer(np.asarray(a).view(np.uint64) >> np.asarray(count).view(np.uint64))


def to_integer(x: Any) -> Any:
    x = x.astype(np.int64)
    return x if x.ndim else int(x)


def float_to_integer(x: Any, low: int, high: int) -> Any:
    return to_integer(np.clip(np.nan_to_num(np.asarray(x, np.float64)), low, high))


def reinterpret(x: Any, source: Any, target: Any) -> Any:
    return np.asarray(x).astype(source).view(target)[()]


def rounded(exact: Any, target: Any, mode: str) -> Any:
    """A float64 result, rounded toward zero (rz), down (rm) or up (rp)."""
    if mode == "rz" and target is np.float32:
        return np.float32((exact.view(np.int64) & -(1 << 29)).view(np.float64))
    near = target(exact)
    wide = np.float64(near)
    if mode == "rz":
        overshot, goal = abs(wide) > abs(exact), 0.0
    else:
        overshot, goal = (wide > exact, -np.inf) if mode == "rm" else (wide < exact, np.inf)
    return select(overshot, np.nextafter(near, target(goal)), near)


def _per_lane(function: Callable[..., Any], dtype: Any = np.int64) -> Callable[..., Any]:
    vectorised = np.vectorize(function, otypes=[dtype])
    return lambda *args: vectorised(*args)[()]


def _permute_bytes(a: int, b: int, selector: int) -> int:
    source, result = (int(b) & 0xFFFFFFFF) << 32 | (int(a) & 0xFFFFFFFF), 0
    for position in range(4):
        nibble = int(selector) >> 4 * position & 15
        byte = source >> 8 * (nibble & 7) & 255
        result |= (255 * (byte >> 7) if nibble & 8 else byte) << 8 * position
    return result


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
        for helper in (wrap_64, select, minimum, maximum, truncating_divide, shift_right_64)
        + (to_integer, float_to_integer, reinterpret, rounded, pick)
    },
    "np": np,
    "erf": _per_lane(erf, np.float64),
    "popc": _per_lane(lambda x, bits: (int(x) % (1 << bits)).bit_count()),
    "clz": _per_lane(lambda x, bits: bits - (int(x) % (1 << bits)).bit_length()),
    "brev": _per_lane(lambda x: int(f"{int(x) & 0xFFFFFFFF:032b}"[::-1], 2)),
    "prmt": _per_lane(_permute_bytes),
}

COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_ANY_TYPE = {
    "select": "select({0}, {1}, {2})",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not": "{0} ^ True",
    "abs": "abs({0})",
}
_INTEGER = {
    "floordiv": "{0} // {1}",
    "floormod": "{0} % {1}",
    "div": "truncating_divide({0}, {1})",
    "mod": "{0} - truncating_divide({0}, {1}) * {1}",
    "min": "minimum({0}, {1})",
    "max": "maximum({0}, {1})",
    "shr": "{0} >> ({1} & 127)",
    "popc": "popc({0}, {bits})",
    "clz": "clz({0}, {bits})",
    "brev": "brev({0})",
    "prmt": "prmt({0}, {1}, {2})",
    "pack": "{0} | wrap_64({1} << {bits} // 2)",
    "low": "{0} & (1 << {bits}) - 1",
    "high": "{0} >> {bits} & (1 << {bits}) - 1",
    # Signed overflow is undefined in CUDA, so index arithmetic need not pay for wrapping.
    "index_add": "{0} + {1}",
    "index_mul": "{0} * {1}",
}
_WRAPPING = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "shl": "{0} << ({1} & 127)",
    "invert": "~{0}",
}
_EXACT = {
    "add": "float64({0}) + float64({1})",
    "sub": "float64({0}) - float64({1})",
    "mul": "float64({0}) * float64({1})",
    "fma": "float64({0}) * float64({1}) + float64({2})",
    "div": "float64({0}) / float64({1})",
    "cast": "float64({0})",
}
_FLOAT = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "fma": "{type}(" + _EXACT["fma"] + ")",
    "min": "np.fmin({0}, {1})",
    "max": "np.fmax({0}, {1})",
    "min3": "np.fmin(np.fmin({0}, {1}), {2})",
    "max3": "np.fmax(np.fmax({0}, {1}), {2})",
    "neg": "-{0}",
    "rcp": "{type}(1) / {0}",
    "rsqrt": "{type}(1) / np.sqrt({0})",
    "sigmoid": "{type}(1) / ({type}(1) + np.exp(-{0}))",
    "erf": "{type}(erf(float64({0})))",
    "pow": "np.power({0}, {1})",
    "fmod": "np.fmod({0}, {1})",
    "copysign": "np.copysign({0}, {1})",
    **{
        name: f"np.{name}({{0}})"
        for name in ("exp", "exp2", "log", "log2", "log10", "log1p", "sqrt", "sin", "cos", "tan")
        + ("tanh", "floor", "ceil", "trunc", "rint")
    },
}


def _wrapped(text: str, dtype: str) -> str:
    bits = BITS[dtype]
    if bits == 64:
        return f"wrap_64({text})"
    if dtype.startswith("u"):
        return f"({text}) & {(1 << bits) - 1}"
    return f"(({text}) + {1 << bits - 1} & {(1 << bits) - 1}) - {1 << bits - 1}"


def _conversion(target: str, source: str) -> str:
    if target == "bool":
        return "{0} != 0"
    if target in FLOATS:
        return f"{target}({{0}})" if source in FLOATS else f"{target}(float64({{0}}))"
    if source in FLOATS:
        limits = np.iinfo(target)
        return f"float_to_integer({{0}}, {limits.min}, {min(limits.max, (1 << 63) - 1024)})"
    return "{0} * 1" if source == "bool" else _wrapped("{0}", target)


@cache
def template(name: str, types: tuple[str, ...]) -> str | None:
    """The expression for an operation, with {0}, {1}... for its arguments; None if unknown.

    `types` is the result's type, then the source's for conversions and comparisons.
    """
    dtype = types[0]
    name, _, rounding = name.partition(".")
    text: str | None
    if rounding:
        exact = _EXACT.get(name)
        return exact and f"rounded({exact}, {dtype}, {rounding!r})"
    if name == "cast":
        return _conversion(*types)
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
    if dtype in FLOATS:
        text = _FLOAT.get(name)
    elif name == "shr" and dtype == "uint64":
        text = "shift_right_64({0}, {1})"
    else:
        text = _wrapped(_WRAPPING[name], dtype) if name in _WRAPPING else _INTEGER.get(name)
    return text and text.replace("{type}", dtype).replace("{bits}", str(BITS[dtype]))


def expression(name: str, types: tuple[str, ...], arguments: list[str]) -> str:
    if name == "pick":
        return f"pick({', '.join(arguments)})"
    return str(template(name, types)).format(*arguments)


@cache
def function(name: str, types: tuple[str, ...], arity: int) -> Callable[..., Any]:
    arguments = [f"a{position}" for position in range(arity)]
    return eval(f"lambda {', '.join(arguments)}: {expression(name, types, arguments)}", NAMESPACE)
