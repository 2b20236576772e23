"""The description of a tensor that TMA copies boxes of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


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
        if not strides:
            stride = self.tensor.itemsize
            for extent in dims[:-1]:
                stride *= extent
                strides.append(stride)
        object.__setattr__(self, "box", tuple(self.box))
        object.__setattr__(self, "dims", dims)
        object.__setattr__(self, "strides", tuple(strides))
