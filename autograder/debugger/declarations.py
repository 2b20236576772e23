"""A variable or buffer as its author declared it, and where each of its elements lies."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, Self

import numpy as np

from autograder.isa.types import BITS

COLUMN_BYTES = 512  # tensor memory is stored column by column: 128 lanes of 4 bytes
# A layout's axis -> the threads in one of its steps, and in the group that shares the tile
_THREAD_AXES = {
    "laneid": (1, 32),
    "tid_in_wg": (1, 128),
    "wid_in_wg": (32, 128),
    "warpid": (32, 1024),
    "wgid": (128, 1024),
    "tx": (1, 1024),
}
Digit = tuple[int, int, str]  # extent, stride and axis


@dataclass(eq=False)
class Declaration:
    """`space` is global, shared, tensor or register. A scalar has no axes."""

    name: str
    space: str
    dtype: str
    shape: tuple[int, ...] = ()
    digits: tuple[Digit, ...] = ()  # none for rows in order
    shifts: tuple[tuple[str, int], ...] = ()
    swizzle: tuple[int, int, bool] = (0, 0, True)  # the bits that change, from how far, and whence

    @classmethod
    def of(cls, buffer: Any, space: str) -> Self:
        """From a TIR buffer. Raises TypeError or ValueError unless its sizes are constants."""
        ty = buffer.ty
        made = cls(str(buffer.name), space, str(ty.dtype), tuple(map(int, ty.shape)))
        tile = getattr(ty.layout, "tile_layout", ty.layout)
        if len(ty.strides):
            made.digits = tuple(
                zip(made.shape, map(int, ty.strides), "m" * len(made.shape), strict=True)
            )
        elif tile is not None:
            made.digits = tuple(
                (int(d.extent), int(d.stride), str(d.axis.name)) for d in tile.shard
            )
            made.shifts = tuple((str(axis.name), int(by)) for axis, by in tile.offset.items())
        if hasattr(ty.layout, "swizzle_len"):
            changed = (1 << ty.layout.swizzle_len) - 1 << ty.layout.per_element
            made.swizzle = (changed, int(ty.layout.atom_len), bool(ty.layout.swizzle_inner))
        if space == "register" and made.shape == (1,):
            made.shape = ()
        return made

    @property
    def bits(self) -> int:
        return BITS[self.dtype]

    @property
    def itemsize(self) -> int:
        return -(-self.bits // 8)

    @cached_property
    def _coordinates(self) -> dict[str, Any]:
        rest = np.arange(prod(self.shape))
        axes: dict[str, Any] = {"m": 0 * rest, "TLane": 0, "TCol": 0}
        digits = self.digits or ((rest.size, 1, "m"),)
        for place, (extent, stride, axis) in reversed(list(enumerate(digits))):
            rest, digit = np.divmod(rest, extent) if place else (rest, rest)
            axes[axis] = axes.get(axis, 0) + digit * stride
        for axis, shift in self.shifts:
            axes[axis] = axes.get(axis, 0) + shift
        changed, distance, inner = self.swizzle
        m = axes["m"]
        axes["m"] = m ^ (m >> distance & changed if inner else (m & changed) << distance)
        return axes

    @cached_property
    def bit_offsets(self) -> np.ndarray:
        """Of each element in row-major order, from the buffer's start."""
        axes = self._coordinates
        if self.space != "tensor":
            return axes["m"] * self.bits
        column, within = np.divmod(axes["TCol"] * self.bits + axes["m"], 32)
        return (column * COLUMN_BYTES + axes["TLane"] * 4) * 8 + within

    @cached_property
    def offsets(self) -> np.ndarray:
        return self.bit_offsets // 8

    def bits_at(self, elements: Any) -> Any:
        """`bit_offsets[elements]`, without making that table for an argument, which may be huge."""
        plain = self.space == "global" and not self.digits
        return np.asarray(elements) * self.bits if plain else self.bit_offsets[elements]

    @cached_property
    def group(self) -> int:
        """How many threads hold one register tile between them; 0 if each has its own array."""
        return max((_THREAD_AXES[a][1] for _, _, a in self.digits if a in _THREAD_AXES), default=0)

    @cached_property
    def threads(self) -> np.ndarray:
        """Which thread of the group holds each element."""
        axes = self._coordinates
        parts = (axes[axis] * step for axis, (step, _) in _THREAD_AXES.items() if axis in axes)
        return sum(parts, 0 * self.offsets)

    @cached_property
    def _elements(self) -> np.ndarray:
        table = np.full(int(self.offsets.max()) // self.itemsize + 1, -1, np.int32)
        table[self.offsets[::-1] // self.itemsize] = np.arange(self.offsets.size)[::-1]
        return table

    def elements_at(self, offsets: np.ndarray) -> np.ndarray:
        """The row-major number of the element that holds each byte of memory, or -1."""
        slots = offsets // self.itemsize
        if self.space == "global" and not self.digits:
            return np.where(slots < prod(self.shape), slots, -1)
        inside = (slots >= 0) & (slots < self._elements.size)
        return np.where(inside, self._elements[slots * inside], -1)

    def label(self, element: int) -> str:
        index = ", ".join(map(str, np.unravel_index(element, self.shape)))
        return f"{self.name}[{index}]" if self.shape else self.name

    def label_of_many(self, elements: np.ndarray) -> str:
        """The smallest slice that holds them."""
        ends = [(axis.min(), axis.max() + 1) for axis in np.unravel_index(elements, self.shape)]
        index = ", ".join(f"{a}" if b == a + 1 else f"{a}:{b}" for a, b in ends)
        whole = prod(b - a for a, b in ends) == np.unique(elements).size
        return f"{'' if whole else 'part of '}{self.name}[{index}]"
