"""Results that the compiler is free to choose. Each gives the usual one, and tells the warp.

The warp is None while constants are folded. It makes a note, once for each line.
"""

from typing import Any

import numpy as np

REMARKS = {
    "signed-overflow": (
        "A signed 32-bit value overflows.",
        "CUDA leaves that undefined. A card usually wraps it, as this run does, but the compiler "
        "may keep 64 bits. Cast an operand to int64 first, or use uint32 to wrap on purpose.",
    ),
    "fused-multiply-add": (
        "Two products that would cancel exactly leave a rounding error.",
        "The compiler fuses one of them with the sum, so only the other is rounded. Which one is "
        "its choice: this run fuses the first. Subtract before multiplying to get an exact zero.",
    ),
    "cast-out-of-range": (
        "A float does not fit the integer type that it is cast to.",
        "CUDA leaves that undefined. A card usually saturates to 32 bits and keeps the low ones, "
        "as this run does. Clamp the value first.",
    ),
}


def wrap_32(warp: Any, where: Any, x: Any) -> Any:
    if type(x) is int:
        if -0x80000000 <= x <= 0x7FFFFFFF:
            return x
        wrapped = (x + 0x80000000 & 0xFFFFFFFF) - 0x80000000
    else:
        wrapped = x.astype(np.int32).astype(np.int64)
        if wrapped.tobytes() == x.tobytes():
            return x
    if warp:
        warp.remark("signed-overflow", where, wrapped != x)
    return wrapped


def cancelling(warp: Any, where: Any, fused: Any, unfused: Any) -> Any:
    if warp and not unfused.all():
        warp.remark("fused-multiply-add", where, (unfused == 0) & (fused != 0))
    return fused


def cut_short(warp: Any, where: Any, wide: Any, narrow: Any) -> Any:
    if warp:
        warp.remark("cast-out-of-range", where, wide != narrow)
    return narrow
