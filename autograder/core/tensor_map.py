"""The description of a tensor that TMA copies boxes of."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from autograder.core.findings import fault
from autograder.core.launch_plan import Encoding

SWIZZLES = (0, 32, 64, 128)  # bytes, in the order of the driver's enumeration
_L2_PROMOTION_128_BYTES = 2  # as TVM's own tensor maps have
# The driver's types that no buffer has, by the number or the dtype with which TVM asks for them
_MAP_DTYPES = {11: "tfloat32", 13: "16u4_align8b", "float4_e2m1fn": "16u4_align16b"}


@dataclass(frozen=True, eq=False)
class TensorMap:
    """A kernel argument for a `T.TensorMap()` parameter, as `cuTensorMapEncodeTiled` takes it.

    `dims` and `box` count elements, innermost dimension first. `strides` are in bytes and leave
    out the innermost dimension. By default both describe `tensor` as it is. `swizzle` is 0, 32,
    64 or 128 bytes. Elements outside the tensor load as zero, or as NaN with `nan_fill`.
    `dtype` is the tensor's unless given: it may also be "tfloat32", which rounds on the way in,
    or the driver's "16u4_align8b" or "16u4_align16b" for four-bit elements.
    """

    tensor: Any
    box: Sequence[int]
    dims: Sequence[int] = ()
    strides: Sequence[int] = ()
    swizzle: int = 0
    nan_fill: bool = False
    dtype: str = ""

    def __post_init__(self) -> None:
        tensor, size = self.tensor, self.tensor.itemsize
        dims, strides = list(self.dims or reversed(tensor.shape)), list(self.strides)
        four_bits = map_dtype(self.dtype).startswith("16u4")
        if not self.dims:
            steps = getattr(tensor, "strides", None) or [n * size for n in tensor.stride()]
            # A dimension of one element may have any stride, so it is given the usual one.
            usual = [size * prod(dims[:axis]) for axis in range(1, len(dims))]
            own = zip(dims[1:], steps[-2::-1], usual, strict=True)
            strides = strides or [step if n > 1 else packed for n, step, packed in own]
            dims[:1] = [n * size * 2 if four_bits else n for n in dims[:1]]
        elif not strides:
            bits = 4 if four_bits else 8 * size
            strides = [bits * prod(dims[:axis]) // 8 for axis in range(1, len(dims))]
        object.__setattr__(self, "box", tuple(self.box))
        object.__setattr__(self, "dims", tuple(dims))
        object.__setattr__(self, "strides", tuple(strides))


def map_dtype(dtype: str, forced: int = -1) -> str:
    return _MAP_DTYPES.get(forced) or _MAP_DTYPES.get(dtype, dtype)


def encoding_of(given: TensorMap) -> Encoding:
    """`given` is over a NumPy array."""
    if given.swizzle not in SWIZZLES:
        message = f"A tensor map needs a swizzle of 0, 32, 64 or 128 bytes, not {given.swizzle}."
        raise fault("bad-arguments", message)
    return Encoding(
        dtype=map_dtype(given.dtype or given.tensor.dtype.name),
        dims=[*given.dims],
        strides=[*given.strides],
        box=[*given.box],
        element_strides=[1] * len(given.dims),
        swizzle=SWIZZLES.index(given.swizzle),
        l2_promotion=_L2_PROMOTION_128_BYTES,
        oob_fill=int(given.nan_fill),
    )
