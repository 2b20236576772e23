"""The description of a tensor that TMA copies boxes of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from autograder.core.findings import fault
from autograder.core.launch_plan import Encoding

SWIZZLES = (0, 32, 64, 128)  # bytes, in the order of the driver's enumeration
_L2_PROMOTION_128_BYTES = 2  # as TVM's own tensor maps have


@dataclass(frozen=True, eq=False)
class TensorMap:
    """A kernel argument for a `T.TensorMap()` parameter, as `cuTensorMapEncodeTiled` takes it.

    `dims` and `box` count elements, innermost dimension first. `strides` are in bytes and leave
    out the innermost dimension. By default both describe `tensor` as it is. `swizzle` is 0, 32,
    64 or 128 bytes. Elements outside the tensor load as zero, or as NaN with `nan_fill`.
    """

    tensor: Any
    box: Sequence[int]
    dims: Sequence[int] = ()
    strides: Sequence[int] = ()
    swizzle: int = 0
    nan_fill: bool = False

    def __post_init__(self) -> None:
        dims = tuple(self.dims or reversed(self.tensor.shape))
        strides = list(self.strides)
        if not strides and len(dims) > 1:
            stride = self.tensor.itemsize
            for extent in dims[:-1]:
                stride *= extent
                strides.append(stride)
        object.__setattr__(self, "box", tuple(self.box))
        object.__setattr__(self, "dims", dims)
        object.__setattr__(self, "strides", tuple(strides))


def encoding_of(given: TensorMap) -> Encoding:
    """`given` is over a NumPy array."""
    if given.swizzle not in SWIZZLES:
        message = f"A tensor map needs a swizzle of 0, 32, 64 or 128 bytes, not {given.swizzle}."
        raise fault("bad-arguments", message)
    return Encoding(
        dtype=given.tensor.dtype.name,
        dims=[*given.dims],
        strides=[*given.strides],
        box=[*given.box],
        element_strides=[1] * len(given.dims),
        swizzle=SWIZZLES.index(given.swizzle),
        l2_promotion=_L2_PROMOTION_128_BYTES,
        oob_fill=int(given.nan_fill),
    )
