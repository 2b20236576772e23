"""Number formats, measured in bits."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import ml_dtypes
import numpy as np


@dataclass(frozen=True)
class Format:
    """A format of numbers that a tensor core or a conversion takes (PTX ISA 5.2.1 and 5.2.3)."""

    name: str  # TVM's
    token: str  # PTX's
    bits: int
    scalar: Any  # the NumPy type that holds one value, in whole bytes

    @cached_property
    def largest(self) -> float:
        return float(ml_dtypes.finfo(self.scalar).max)


F64 = Format("float64", "f64", 64, np.float64)
F32 = Format("float32", "f32", 32, np.float32)
TF32 = Format("tf32", "tf32", 32, np.float32)  # a float32 whose low 13 bits are ignored
F16 = Format("float16", "f16", 16, np.float16)
BF16 = Format("bfloat16", "bf16", 16, ml_dtypes.bfloat16)
E4M3 = Format("float8_e4m3fn", "e4m3", 8, ml_dtypes.float8_e4m3fn)
E5M2 = Format("float8_e5m2", "e5m2", 8, ml_dtypes.float8_e5m2)
UE8M0 = Format("float8_e8m0fnu", "ue8m0", 8, ml_dtypes.float8_e8m0fnu)
E2M3 = Format("float6_e2m3fn", "e2m3", 6, ml_dtypes.float6_e2m3fn)
E3M2 = Format("float6_e3m2fn", "e3m2", 6, ml_dtypes.float6_e3m2fn)
E2M1 = Format("float4_e2m1fn", "e2m1", 4, ml_dtypes.float4_e2m1fn)
S32 = Format("int32", "s32", 32, np.int32)
S8 = Format("int8", "s8", 8, np.int8)
U8 = Format("uint8", "u8", 8, np.uint8)
S4 = Format("int4", "s4", 4, ml_dtypes.int4)
U4 = Format("uint4", "u4", 4, ml_dtypes.uint4)

_WIDE, _NARROW = (F16, BF16, F32, F64), (E4M3, E5M2, UE8M0, E2M3, E3M2, E2M1)
FORMATS = {f.token: f for f in (*_WIDE, *_NARROW, TF32, S32, S8, U8, S4, U4)}
# These can be stored and converted, but have no arithmetic of their own.
NARROW = {f.name: f for f in _NARROW}

# The types that a program's values can have, by TVM's names. TVM gives an FP6 value a whole byte.
FLOATS: dict[str, Any] = {f.name: f.scalar for f in (*_WIDE, *_NARROW)}
BITS = {"bool": 8} | {f.name: 8 if f.bits == 6 else f.bits for f in (*_WIDE, *_NARROW)}
BITS |= {f"{sign}int{bits}": bits for sign in ("", "u") for bits in (8, 16, 32, 64)}


def numpy_type(dtype: str) -> np.dtype:
    return np.dtype(FLOATS.get(dtype, dtype))


@cache
def _values_of_bytes(form: Format) -> np.ndarray:
    """Row b has the values that byte b holds, as float32."""
    codes = np.arange(256, dtype=np.uint8)[:, None]
    codes = np.hstack([codes, codes >> 4]) if form.bits == 4 else codes
    return (codes & (1 << form.bits) - 1).view(form.scalar).astype(np.float32)


def widened(raw: np.ndarray, form: Format) -> np.ndarray:
    """The float32 values along an array's last axis. An FP6 value has a byte to itself."""
    if form is TF32:
        return (raw.view(np.uint32) & 0xFFFFE000).view(np.float32)
    if form.bits > 8:
        return raw.view(form.scalar).astype(np.float32)
    return _values_of_bytes(form).take(raw.view(np.uint8), axis=0).reshape(*raw.shape[:-1], -1)


def unpadded(raw: np.ndarray, bits: int) -> np.ndarray:
    """A byte for each element, where 16 bytes start with 16 packed ones and end in padding."""
    packed = raw.reshape(-1, 16)[:, : 2 * bits]
    codes = np.unpackbits(packed, axis=1, bitorder="little").reshape(-1, bits)
    return np.packbits(codes, axis=1, bitorder="little").reshape(raw.shape)
