"""How the card rounds, flushes and saturates (PTX ISA 6.5.2, and `cvt` in 9.7.9.21).

Each function takes a NumPy scalar or an array, and gives the same back.
"""

from typing import Any

import ml_dtypes
import numpy as np

from autograder.isa.types import E2M1, FORMATS, NARROW, UE8M0

_SMALLEST_NORMAL = np.float32(2.0**-126)
_BELOW_FLOAT32 = (1 << 29) - 1  # the bits of a float64 that a float32 has no room for
_BELOW_TF32 = (1 << 13) - 1


def ftz(x: Any) -> Any:
    """A float32 with a subnormal value flushed to a zero of its sign."""
    # Most arrays have no small exponent, which their top bytes show faster than NumPy can.
    tops = x.tobytes()[3::4]
    return x * (abs(x) >= _SMALLEST_NORMAL) if 0 in tops or 128 in tops else x


def ftz_half(x: Any) -> Any:
    return x * (abs(x) >= ml_dtypes.finfo(x.dtype).smallest_normal)


def sticky_sum(a: Any, b: Any) -> Any:
    """The sum of two float64s, moved off a float32's value if the exact sum is not on it."""
    total = a + b
    if (total.view(np.int64) & _BELOW_FLOAT32).all():
        return total
    part = total - a
    lost = (a - (total - part)) + (b - part)
    return np.where(abs(lost) > 0, np.nextafter(total, lost * np.inf), total)[()]


def fma_64(a: Any, b: Any, c: Any) -> Any:
    """a * b + c in float64, with the product's rounding error added back (Dekker, 1971)."""
    product = a * b
    a_high, b_high = ((x.view(np.int64) & -(1 << 27)).view(np.float64) for x in (a, b))
    a_low, b_low = a - a_high, b - b_high
    error = (a_high * b_high - product) + a_high * b_low + a_low * b_high + a_low * b_low
    # An infinite addend wins over a product that is only too large to hold.
    plain = np.where(np.isinf(c) & np.isfinite(a) & np.isfinite(b), c, product + c)
    return np.where(np.isfinite(error) & (error != 0), plain + error, plain)[()]


def rounded(exact: Any, target: Any, mode: str) -> Any:
    """A float64, rounded toward zero (rz), down (rm) or up (rp)."""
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
