"""What atomics and reducing copies do to the value in memory (PTX ISA 9.7.13.5)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autograder.isa.rounding import ftz

_UPDATES: dict[str, Callable[[Any, Any, Any], Any]] = {
    "add": lambda old, value, _: old + value,
    "min": lambda old, value, _: np.fmin(old, value),
    "max": lambda old, value, _: np.fmax(old, value),
    "and": lambda old, value, _: old & value,
    "or": lambda old, value, _: old | value,
    "xor": lambda old, value, _: old ^ value,
    "exch": lambda old, value, _: value,
    "inc": lambda old, value, _: np.where(old >= value, 0, old + 1),
    "dec": lambda old, value, _: np.where((old == 0) | (old > value), value, old - 1),
    "cas": lambda old, value, compare: np.where(old == compare, value, old),
}
# By whether a NaN wins
EXTREMES: dict[tuple[str, bool], Any] = {("min", False): np.fmin, ("max", False): np.fmax}
EXTREMES |= {("min", True): np.minimum, ("max", True): np.maximum}
# The elements that a tensor map may have for each reduction (9.7.9.25.5.3)
_WORDS = ("uint32", "int32", "uint64", "int64")
MAP_ELEMENTS = {
    "add": ("uint32", "int32", "uint64", "float32", "float16", "bfloat16", "float64"),
    **dict.fromkeys(("min", "max"), (*_WORDS, "float16", "bfloat16")),
    **dict.fromkeys(("inc", "dec"), ("uint32",)),
    **dict.fromkeys(("and", "or", "xor"), _WORDS),
}


def updated(name: str, old: Any, value: Any, compare: Any = 0, flushes: bool = False) -> Any:
    """`flushes` is for float32 sums, which drop subnormals in global memory."""
    if flushes and name == "add" and old.dtype == np.float32:
        return ftz(ftz(old) + ftz(value))
    return _UPDATES[name](old, value, compare)
