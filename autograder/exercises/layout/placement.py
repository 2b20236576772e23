"""A layout as the mapping that it denotes: every place of every element."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

MOST_PLACES = 16_384
# Axis -> coordinate, sorted, without zeros, so that equal places compare equal.
Place = tuple[tuple[str, int], ...]

_AXIS_ORDER = ("warpid", "laneid", "TLane", "TCol", "m")
_WARPS_PER_STEP = {"wid_in_wg": 1, "wgid": 4}
_THREAD_NUMBERS = ("tx", "tid_in_wg")


class NotALayout(ValueError):
    """The message says why a value denotes no mapping of the given shape."""


def place(**coordinates: int) -> Place:
    """One spelling for each place: all the ways to name a thread become warp and lane."""
    merged: Counter[str] = Counter()
    for axis, value in coordinates.items():
        if axis in _THREAD_NUMBERS:
            merged.update(warpid=value // 32, laneid=value % 32)
        elif axis in _WARPS_PER_STEP:
            merged["warpid"] += value * _WARPS_PER_STEP[axis]
        else:
            merged[axis] += value
    return tuple(sorted((axis, int(value)) for axis, value in merged.items() if value))


def in_words(where: Place, axes: Sequence[str]) -> str:
    return ", ".join(f"{axis} {dict(where).get(axis, 0)}" for axis in axes)


def axes_of(places: Sequence[Place]) -> list[str]:
    named = {axis for where in places for axis, _ in where} or {"m"}
    return [axis for axis in _AXIS_ORDER if axis in named] + sorted(named - set(_AXIS_ORDER))


@dataclass(frozen=True)
class Placement:
    shape: tuple[int, ...]
    places: tuple[tuple[Place, ...], ...]  # by element in row-major order, then by replica

    def items(self) -> Iterator[tuple[tuple[int, ...], tuple[Place, ...]]]:
        return zip(product(*map(range, self.shape)), self.places, strict=True)

    @property
    def axes(self) -> list[str]:
        return axes_of([where for copies in self.places for where in copies])

    def offsets(self) -> np.ndarray:
        """Each element's offset in memory, as an array of `shape`."""
        if self.axes != ["m"] or any(len(copies) != 1 for copies in self.places):
            raise NotALayout("A layout in memory has no replicas, and no axis but `m`.")
        return np.reshape([dict(copies[0]).get("m", 0) for copies in self.places], self.shape)

    def to_json(self) -> dict[str, Any]:
        places = [[dict(where) for where in copies] for copies in self.places]
        return {"shape": self.shape, "places": places}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Placement":
        shape = tuple(map(int, data["shape"]))
        places = tuple(_distinct([place(**where) for where in c]) for c in data["places"])
        if len(places) != math.prod(shape):
            raise NotALayout("The places do not match the shape.")
        return cls(shape, places)

    @classmethod
    def from_offsets(cls, offsets: np.ndarray) -> "Placement":
        return cls(offsets.shape, tuple((place(m=offset),) for offset in offsets.flat))

    @classmethod
    def of(cls, layout: Any, shape: Sequence[int]) -> "Placement":
        """Evaluate a `TileLayout` or `ComposeLayout`. TVM's `apply` leaves the replicas out."""
        from tvm.tirx import IntImm
        from tvm.tirx.layout import ComposeLayout, TileLayout

        tile = layout.tile_layout if isinstance(layout, ComposeLayout) else layout
        if not isinstance(tile, TileLayout):
            raise NotALayout(
                f"Expected a TileLayout or a ComposeLayout, and got {type(layout).__name__}. "
                "A bare `S[...]` goes inside `TileLayout(...)`, and a function must `return` it."
            )
        digits = [*tile.shard, *tile.replica]
        numbers = [number for digit in digits for number in (digit.extent, digit.stride)]
        if not all(isinstance(number, IntImm) for number in (*numbers, *tile.offset.values())):
            raise NotALayout("Extents, strides and offsets must be integers: divide with `//`.")
        extents = [int(digit.extent) for digit in digits]
        size = math.prod(shape)
        _check_size(extents, len(tile.shard), shape)

        sums: dict[str, Any] = {"m": np.zeros(math.prod(extents), np.int64)}
        for digit, values in zip(digits, np.indices(extents), strict=True):
            axis = str(digit.axis.name)
            sums[axis] = sums.get(axis, 0) + values.ravel() * int(digit.stride)
        for axis, shift in tile.offset.items():
            sums[str(axis.name)] = sums.get(str(axis.name), 0) + int(shift)
        if tile is not layout:
            sums["m"] = _swizzled(sums["m"], layout)

        table = np.stack(np.broadcast_arrays(*sums.values()), axis=-1).reshape(size, -1, len(sums))
        places = (
            _distinct([place(**dict(zip(sums, where, strict=True))) for where in copies])
            for copies in table.tolist()
        )
        return cls(tuple(shape), tuple(places))


def _distinct(copies: Sequence[Place]) -> tuple[Place, ...]:
    return tuple(sorted(set(copies)))


def _check_size(extents: list[int], shard_digits: int, shape: Sequence[int]) -> None:
    own = extents[:shard_digits]
    if math.prod(own) != math.prod(shape):
        raise NotALayout(
            f"The extents {tuple(own)} multiply to {math.prod(own):,}, but a tensor of shape "
            f"{tuple(shape)} has {math.prod(shape):,} elements."
        )
    if min(extents, default=1) < 1:
        raise NotALayout("Every extent must be at least 1.")
    if math.prod(extents) > MOST_PLACES:
        raise NotALayout(f"{math.prod(extents):,} places are over the limit of {MOST_PLACES:,}.")


def _swizzled(offsets: np.ndarray, layout: Any) -> np.ndarray:
    changed = ((1 << layout.swizzle_len) - 1) << layout.per_element
    if layout.swizzle_inner:
        return offsets ^ ((offsets >> layout.atom_len) & changed)
    return offsets ^ ((offsets & changed) << layout.atom_len)
