"""Number formats, measured in bits."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np


@dataclass(frozen=True)
class Format:
    """A floating-point format (PTX ISA 5.2.1 and 5.2.3)."""

    name: str  # TVM's
    token: str  # PTX's
    bits: int
    scalar: Any  # the NumPy type that holds one value, in whole bytes

    @property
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

FORMATS = {f.token: f for f in (F64, F32, TF32, F16, BF16, E4M3, E5M2, UE8M0, E2M3, E3M2, E2M1)}

# The types that a program's values can have, by TVM's names
FLOATS: dict[str, Any] = {f.name: f.scalar for f in (F16, BF16, F32, F64)}
BITS = {"bool": 8} | {f.name: f.bits for f in (F16, BF16, F32, F64)}
BITS |= {f"{sign}int{bits}": bits for sign in ("", "u") for bits in (8, 16, 32, 64)}


def numpy_type(dtype: str) -> np.dtype:
    return np.dtype(FLOATS.get(dtype, dtype))
