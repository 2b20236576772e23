"""How the card rounds, flushes and saturates (PTX ISA 6.5.2, and `cvt` in 9.7.9.21).

Each function takes a NumPy scalar or an array, and gives the same back.
"""

from fractions import Fraction
from math import inf, isfinite
from typing import Any

import ml_dtypes
import numpy as np

from autograder.isa.types import BF16, E2M1, FORMATS, NARROW, UE8M0

_SMALLEST_NORMAL = np.float32(2.0**-126)
_BELOW_FLOAT32 = (1 << 29) - 1  # the bits of a float64 that a float32 has no room for
_LOW_FIVE_BITS = bytes(byte & 31 for byte in range(256))
_BELOW_TF32 = (1 << 13) - 1


def ftz(x: Any) -> Any:
    """A float32 with a subnormal value flushed to a zero of its sign."""
    # Most arrays have no small exponent, which their top bytes show faster than NumPy can.
    tops = x.tobytes()[3::4]
    return x * (abs(x) >= _SMALLEST_NORMAL) if 0 in tops or 128 in tops else x


def ftz_half(x: Any) -> Any:
    return x * (abs(x) >= ml_dtypes.finfo(x.dtype).smallest_normal)


def _lost(a: Any, b: Any, total: Any) -> Any:
    """What rounding took from `total = a + b` (Knuth's two-sum)."""
    part = total - a
    return (a - (total - part)) + (b - part)


def _nudged(value: Any, lost: Any) -> Any:
    """One step toward what was lost, so that a second rounding sees no false tie."""
    if not np.count_nonzero(lost):
        return value
    return np.where(abs(lost) > 0, np.nextafter(value, value.dtype.type(lost * np.inf)), value)[()]


def sticky_sum(a: Any, b: Any) -> Any:
    """The sum of two float64s, moved off a float32's value if the exact sum is not on it."""
    total = a + b
    may_be_on_one = b"\0\0\0" in total.tobytes()
    return _nudged(total, _lost(a, b, total)) if may_be_on_one else total


def fma_float16(a: Any, b: Any, c: Any) -> Any:
    return np.float16(np.float64(a) * b + c)


def fma_bfloat16(a: Any, b: Any, c: Any) -> Any:
    product, c = np.float64(a) * np.float64(b), np.float64(c)
    total = np.float32(product + c)
    if b"\0\x80" in total.tobytes():  # perhaps halfway between two bfloat16s
        is_tie = total.view(np.uint32) & 0xFFFF == 0x8000
        total = _nudged(total, (sticky_sum(product, c) - total) * is_tie)
    return BF16.scalar(total)


def fma_float32(a: Any, b: Any, c: Any) -> Any:
    product = np.float64(a) * b
    total = product + c
    if b"\0\0\0\x10" in total.tobytes().translate(_LOW_FIVE_BITS):  # perhaps halfway
        total = _nudged(total, _lost(product, c, total))
    return np.float32(total)


def _exact_fma(a: float, b: float, c: float) -> float:
    if not (isfinite(a) and isfinite(b) and isfinite(c)):
        return c if isfinite(a) and isfinite(b) else a * b + c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    if abs(exact) >= 2**1024 - 2**970:
        return inf if exact > 0 else -inf
    return float(exact)


def fma_float64(a: Any, b: Any, c: Any) -> Any:
    """The rounding errors of the product (Dekker, 1971) and of the sum are added back."""
    product = a * b
    total = product + c
    a_high, b_high = ((x.view(np.int64) & -(1 << 27)).view(np.float64) for x in (a, b))
    a_low, b_low = a - a_high, b - b_high
    error = (a_high * b_high - product) + a_high * b_low + a_low * b_high + a_low * b_low
    lost = _lost(product, c, total)
    rest = error + lost
    if np.isfinite(rest).all() and not _lost(error, lost, rest).any():
        return total + rest
    return np.vectorize(_exact_fma, otypes=[np.float64])(a, b, c)[()]


def rounded(exact: Any, target: Any, mode: str) -> Any:
    """A float64, rounded toward zero (rz), down (rm) or up (rp)."""
    if mode == "rz" and target is np.float32:
        cut = (exact.view(np.int64) & ~_BELOW_FLOAT32).view(np.float64)
        near = np.float32(cut)
        if np.float64(near).tobytes() == cut.tobytes():  # neither too large nor subnormal
            return near
    near = target(exact)
    wide = np.float64(near)
    if mode == "rz":
        overshot, goal = abs(wide) > abs(exact), 0.0
    else:
        overshot, goal = (wide > exact, -np.inf) if mode == "rm" else (wide < exact, np.inf)
    return np.where(overshot, np.nextafter(near, target(goal)), near)[()]


def finite(x: Any, largest: float) -> Any:
    """`.satfinite`: a NaN stays one."""
    return np.clip(x, -largest, largest)


def narrowed(x: Any, dtype: str, mode: str = "rp") -> Any:
    """To the nearest FP8, FP6 or FP4 value, saturating. `mode` is for e8m0, which has no ties."""
    form = NARROW[dtype]
    if form is UE8M0:
        return power_of_two(np.float32(x), mode, saturates=True)
    x = np.float32(x) if x.itemsize < 4 else x
    codes = finite(x, form.largest).astype(form.scalar).view(np.uint8)
    # All ones but the sign is NaN where the format has one, and its largest value otherwise.
    return np.where(x != x, np.uint8((1 << form.bits - 1) - 1), codes).view(form.scalar)[()]


def power_of_two(x: Any, mode: str, saturates: bool) -> Any:
    """A float32's magnitude as e8m0, rounded up (rp) or toward zero (rz)."""
    bits = x.view(np.int32) & 0x7FFFFFFF
    # Code 0 stands for 2**-127, which is a subnormal float32.
    codes = (bits >> 23) + (mode == "rp") * ((bits & 0x7FFFFF != 0) & (bits > 0x400000))
    codes = np.where(x != x, 255, np.minimum(codes, 255 - saturates))
    return codes.astype(np.uint8).view(UE8M0.scalar)[()]


def to_tf32(x: Any, mode: str, saturates: bool) -> Any:
    """A float32 with 10 bits of mantissa: nearest even (rn), nearest away (rna), or cut (rz)."""
    bits = x.view(np.uint32).astype(np.int64)
    half = {"rz": 0, "rna": 1 << 12, "rn": (_BELOW_TF32 >> 1) + (bits >> 13 & 1)}[mode]
    result = (bits + half & ~_BELOW_TF32).astype(np.uint32).view(np.float32)
    result = finite(result, float.fromhex("0x1.ffcp127")) if saturates else result
    return np.where(x != x, np.uint32(0x7FFFE000).view(np.float32), result)[()]


def stochastic(x: Any, random: Any, token: str) -> Any:
    """`.rs`: add `random` to the bits that do not fit, and round away from zero on a carry."""
    form = FORMATS[token]
    limits, width = ml_dtypes.finfo(form.scalar), 13 if token == "f16" else 16
    size = abs(np.float64(x))
    exponent = np.maximum(np.frexp(size)[1] - 1, limits.minexp)
    step = np.ldexp(1.0, exponent - limits.nmant)
    steps = np.floor(size / step + (random & (1 << width) - 1) / (1 << width))
    return np.float32(np.copysign(steps * step, x))


def random_fields(bits: Any, token: str) -> list[Any]:
    """The random bits for each of four values that one `cvt.rs` packs, the highest first.

    The ISA draws this in figures. Two values share 16 bits, and the first reads them reversed.
    """
    halves = [bits >> 16 & 0xFFFF, bits & 0xFFFF]
    if FORMATS[token] is E2M1:
        halves = [bits >> 16 & 0xFF00 | bits >> 8 & 0xFF, bits >> 8 & 0xFF00 | bits & 0xFF]
    backwards = [sum((half >> i & 1) << 15 - i for i in range(16)) for half in halves]
    return [backwards[0], halves[0], backwards[1], halves[1]]


def float_to_integer(x: Any, dtype: str) -> Any:
    """Truncated and saturated, as int64 bits."""
    limits, wide = np.iinfo(dtype), np.float64(x)
    nan = 1 << limits.bits - 1 if 8 in (x.itemsize, limits.bits // 8) else 0
    inside = np.clip(np.nan_to_num(wide), limits.min, np.nextafter(limits.max + 1.0, 0))
    result = np.where(wide >= limits.max, np.array(limits.max, dtype), inside.astype(dtype))
    result = np.where(wide != wide, np.uint64(nan).astype(dtype), result).astype(np.int64)
    return result if result.ndim else int(result)
