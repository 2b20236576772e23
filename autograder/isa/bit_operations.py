"""The integer instructions that are no Python operator (PTX ISA 9.7.1, 9.7.8 and 9.7.9.7).

Operands are Python ints or int64 arrays. The caller cuts a result down to its type.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

OPERATIONS: dict[str, Callable[..., Any]] = {}


def _integers(x: Any) -> Any:
    x = np.asarray(x).astype(np.int64)
    return x if x.ndim else int(x)


def _on_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    OPERATIONS[function.__name__] = lambda *args: _integers(function(*args))
    return function


def _lane_by_lane(function: Callable[..., int]) -> Callable[..., int]:
    """For the rare ones, which are clearer on one lane's unbounded integers."""
    each = np.vectorize(lambda *args: function(*map(int, args)) % (1 << 64), otypes=[np.uint64])
    OPERATIONS[function.__name__] = lambda *args: _integers(each(*args))
    return function


def _unsigned(x: Any, bits: int) -> Any:
    return np.asarray(x).astype(f"uint{bits}")


def _extended(x: Any, bits: int, signed: int) -> Any:
    x = x & (1 << bits) - 1
    return x - (x >> bits - 1 << bits) if signed and bits else x


@_on_arrays
def popc(x: Any, bits: int) -> Any:
    return np.bitwise_count(_unsigned(x, bits))


@_on_arrays
def clz(x: Any, bits: int) -> Any:
    x = _unsigned(x, bits)
    for distance in (1, 2, 4, 8, 16, 32):
        x = x | x >> distance
    return bits - np.bitwise_count(x)


@_on_arrays
def prmt(a: Any, b: Any, selector: Any) -> Any:
    source, result = _unsigned(b, 64) << 32 | _unsigned(a, 32), 0
    for position in range(4):
        nibble = selector >> 4 * position & 15
        byte = source.view(np.int64) >> 8 * (nibble & 7) & 255
        result = result | np.where(nibble & 8, 255 * (byte >> 7), byte) << 8 * position
    return result


# For each of prmt's modes, the selector that the two low bits of `c` stand for
PRMT_SELECTORS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


@_on_arrays
def shf(low: Any, high: Any, count: Any, left: int, clamps: int) -> Any:
    both = _unsigned(high, 64) << 32 | _unsigned(low, 32)
    count = _unsigned(np.minimum(count, 32) if clamps else count & 31, 64)
    return both << count >> 32 if left else both >> count


@_on_arrays
def dot(a: Any, b: Any, terms: int, a_signed: int, b_signed: int) -> Any:
    """dp4a and dp2a: `a` in `terms` equal parts, times the low bytes of `b`."""
    width = 32 // terms
    return sum(
        _extended(a >> width * i, width, a_signed) * _extended(b >> 8 * i, 8, b_signed)
        for i in range(terms)
    )


@_on_arrays
def mul24(a: Any, b: Any, signed: int, high: int) -> Any:
    return _extended(a, 24, signed) * _extended(b, 24, signed) >> 16 * high


@_lane_by_lane
def mul_high_64(a: int, b: int, signed: int) -> int:
    return int(_extended(a, 64, signed) * _extended(b, 64, signed) >> 64)


@_lane_by_lane
def brev(x: int, bits: int) -> int:
    return int(f"{x % (1 << bits):0{bits}b}"[::-1], 2)


@_lane_by_lane
def bfind(x: int, bits: int, signed: int, as_shift: int) -> int:
    length = ((~x if signed and x < 0 else x) % (1 << bits)).bit_length()
    return bits - length if as_shift and length else length - 1


@_lane_by_lane
def bfe(x: int, start: int, length: int, bits: int, signed: int) -> int:
    return int(_extended(_extended(x, bits, signed) >> (start & 255), length & 255, signed))


@_lane_by_lane
def bfi(field: int, into: int, start: int, length: int) -> int:
    mask = (1 << (length & 255)) - 1 << (start & 255)
    return into & ~mask | field << (start & 255) & mask


@_lane_by_lane
def szext(x: int, length: int, signed: int, clamps: int) -> int:
    return int(_extended(x, min(length, 32) if clamps else length & 31, signed))


@_lane_by_lane
def bmsk(start: int, length: int, clamps: int) -> int:
    start, length = (min(n, 32) if clamps else n & 31 for n in (start, length))
    return (1 << length) - 1 << start


@_lane_by_lane
def fns(mask: int, base: int, offset: int) -> int:
    """The position of the `offset`th set bit from `base`, upward or downward."""
    places = range(base & 31, 32) if offset > 0 else range(base & 31, -1, -1)
    found = [place for place in places[: 1 if offset == 0 else None] if mask >> place & 1]
    return found[max(abs(offset), 1) - 1] if len(found) >= max(abs(offset), 1) else -1
