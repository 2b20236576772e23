"""How a tensor core adds its products to an accumulator."""

import ml_dtypes
import numpy as np

from autograder.isa.types import F16, S32, Format

HOPPER_FP8_BITS = 13  # below the binary point of the largest term


def summed(
    product: np.ndarray, before: np.ndarray | None, d: Format, saturates: bool
) -> np.ndarray:
    """A float32 product plus the accumulator, in the accumulator's format."""
    if d is not S32:
        return (product if before is None else product + before).astype(d.scalar, copy=False)
    total = product.astype(np.int64) + (0 if before is None else before)
    limits = np.iinfo(np.int32)
    return (np.clip(total, limits.min, limits.max) if saturates else total).astype(np.int32)


def _exponents(x: np.ndarray, form: Format) -> np.ndarray:
    """A subnormal has the format's least exponent, and a zero one too small to matter."""
    least = ml_dtypes.finfo(form.scalar).minexp
    return np.where(x == 0, -200, np.maximum(np.frexp(x)[1] - 1, least)).astype(np.int16)


def hopper_fp8(
    a: np.ndarray, b: np.ndarray, before: np.ndarray, forms: tuple[Format, Format, Format]
) -> np.ndarray:
    """`before + a @ b.T` as an FP8 wgmma gives it. The ISA does not say; the card's outputs do.

    The 32 exact products and the accumulator are lined up with the largest exponent among them,
    cut toward zero 13 bits below it, and added. The sum is cut to 13 bits of mantissa too.
    """
    a_form, b_form, d = forms
    left, right = np.ascontiguousarray(a.T)[:, :, None], np.ascontiguousarray(b.T)[:, None, :]
    before = before.astype(np.float32)
    top = (_exponents(left, a_form) + _exponents(right, b_form)).max(axis=0)
    top = np.maximum(np.maximum(top, _exponents(before, d)), -113)
    unit = np.ldexp(np.float32(1), HOPPER_FP8_BITS - top)
    terms = left * right
    terms *= unit
    total = (np.trunc(terms, out=terms).sum(axis=0) + np.trunc(before * unit)) / unit
    if d is F16:
        return total.astype(np.float16)
    return (total.view(np.int32) & -1 << 23 - HOPPER_FP8_BITS).view(np.float32)
