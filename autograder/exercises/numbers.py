"""An answer's numbers, in whatever container or dtype they came."""

from collections.abc import Iterable, Mapping
from dataclasses import astuple, is_dataclass
from itertools import islice
from typing import Any

import numpy as np

_MOST_PARTS = 100_000
_DEEPEST = 4


def parts_of(result: Any) -> list[Any]:
    """The members of a tuple, list, array, generator, dict or dataclass; else itself alone."""
    if is_dataclass(result) and not isinstance(result, type):
        return list(astuple(result))
    if isinstance(result, Mapping):
        return list(result.values())
    return list(islice(result, _MOST_PARTS)) if _is_container(result) else [result]


def as_numbers(result: Any, depth: int = 0) -> list[Any]:
    """A flat list of ints and floats. Anything else is given as its `repr`, for a message."""
    parts = parts_of(result)
    if depth < _DEEPEST and (len(parts) != 1 or parts[0] is not result):
        return [number for part in parts for number in as_numbers(part, depth + 1)]
    value = getattr(result, "value", result)  # as in TVM's constants
    value = value.item() if hasattr(value, "item") else value
    if not hasattr(value, "__float__") or not abs(value) < 1e300:
        return [repr(result)[:60]]
    return [int(value) if value == int(value) else float(value)]


def as_array(part: Any) -> np.ndarray:
    plain = part.tolist() if hasattr(part, "tolist") else part
    return np.array(list(plain) if _is_container(plain) else plain, dtype=float)


def _is_container(value: Any) -> bool:
    is_scalar = isinstance(value, str | bytes) or getattr(value, "ndim", None) == 0
    return isinstance(value, Iterable) and not is_scalar
