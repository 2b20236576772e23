"""The boxes that TMA copies: which bytes of a tensor a map and its coordinates name."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from autograder.compiler.program import Instruction
from autograder.isa.rounding import to_tf32
from autograder.isa.types import numpy_type
from autograder.simulator import wording
from autograder.simulator.arguments import BoundMap, unmodelled_part
from autograder.simulator.instructions import tensor_maps
from autograder.simulator.instructions.addressing import (
    check_range,
    swizzled,
)
from autograder.simulator.instructions.registry import unsupported
from autograder.simulator.machine import Warp

CHUNK = 16


def tensor_map(warp: Any, op: Instruction, address: int, rank: int) -> BoundMap:
    found = tensor_maps.at(warp, op, address)
    if part := unmodelled_part(found.encoding):
        raise unsupported(warp, op, part)
    if is_by_rows(op):
        rank = 2
        if found.box[1:] != (1,):
            headline = f"Copying four rows needs a 2-D map whose box is one row, not {found.box}."
            raise wording.at("invalid-instruction", warp, op, headline)
    if rank != len(found.dims):
        headline = f"A {rank}-dimensional copy is given a tensor map of rank {len(found.dims)}."
        raise wording.at("invalid-instruction", warp, op, headline)
    return found


def is_by_rows(op: Instruction) -> bool:
    return op.modifiers["load_mode"] in ("tile::gather4", "tile::scatter4")


def corners(op: Instruction, bound: BoundMap, at: list[Any]) -> list[list[Any]]:
    """Where each box of a copy starts. A gather or a scatter has one for each of its four rows."""
    column, *others = bound.units(at[0]), *at[1:]
    return [[column, row] for row in others] if is_by_rows(op) else [[column, *others]]


class Box:
    """The part of a box that lies inside its tensor. Axes run outermost first, ending in bytes."""

    def __init__(self, warp: Warp, op: Instruction, bound: BoundMap, at: list[int]) -> None:
        self.bound, self.memory = bound, warp.machine.memories[bound.buffer]
        if at[0] * bound.itemsize % CHUNK:
            headline = f"A TMA box must start on a 16-byte boundary, not at element {at[0]}."
            raise wording.at("misaligned", warp, op, headline)
        if bound.is_padded and at[0] % bound.box[0]:
            headline = "A padded TMA box must start at a multiple of 128 elements."
            raise wording.at("misaligned", warp, op, headline)
        low = [max(c, 0) for c in at]
        sizes = [
            max(0, min(c + b, d) - s)
            for c, b, d, s in zip(at, bound.box, bound.dims, low, strict=True)
        ]
        scale = [bound.itemsize] + [1] * (len(at) - 1)
        self.shape = [b * k for b, k in zip(bound.box, scale, strict=True)][::-1]
        self.extents = [n * k for n, k in zip(sizes, scale, strict=True)][::-1]
        parts = zip(low, at, sizes, scale, strict=True)
        self.inside = tuple(slice((s - c) * k, (s - c + n) * k) for s, c, n, k in parts)[::-1]
        self.empty, self.whole = 0 in sizes, self.extents == self.shape
        self.start = bound.offset + sum(
            s * step for s, step in zip(low, bound.strides, strict=True)
        )
        self.strides = [*bound.strides[:0:-1], 1]
        if not self.empty:
            span = 1 + sum((n - 1) * s for n, s in zip(self.extents, self.strides, strict=True))
            check_range(warp, op, self.memory, self.start, span, 1)

    def read(self) -> np.ndarray:
        """The whole box, in chunks as shared memory holds them."""
        tile, bound = np.zeros(self.shape, np.uint8), self.bound
        if bound.nan_fill and not self.whole:
            tile.view(numpy_type(bound.dtype))[...] = np.nan
        if not self.empty:
            tile[self.inside] = self.view()
        if bound.encoding.dtype == "tfloat32":
            tile = to_tf32(tile.view(np.float32), "rn", saturates=False).view(np.uint8)
        if bound.is_padded:
            return np.pad(
                tile.reshape(-1, bound.units(CHUNK)), [(0, 0), (0, CHUNK - bound.units(CHUNK))]
            )
        return tile.reshape(-1, CHUNK)

    def view(self) -> np.ndarray:
        return as_strided(self.memory.data[self.start :], self.extents, self.strides)

    def pieces(self) -> tuple[np.ndarray, int]:
        """The box in global memory, as indices of aligned pieces, and their width."""
        width = CHUNK if self.extents[-1] % CHUNK == 0 else self.bound.itemsize
        offsets = self.start + np.arange(0, self.extents[-1], width)
        for extent, stride in zip(self.extents[-2::-1], self.strides[-2::-1], strict=True):
            offsets = np.add.outer(np.arange(extent) * stride, offsets)
        return offsets.ravel() // width, width


def tile_chunks(warp: Warp, bound: BoundMap, offset: int, size: int) -> Any:
    """Where `size` bytes of boxes lie in shared memory, as the number of each 16-byte chunk."""
    key = ("tile", offset, size, bound.swizzle, bound.atom, _row_bytes(bound))
    if key not in warp.machine.plans:
        row, within = np.divmod(np.arange(0, size, CHUNK), _row_bytes(bound))
        addresses = offset + row * max(bound.swizzle, _row_bytes(bound)) + within
        warp.machine.plans[key] = swizzled(addresses, bound.swizzle, bound.atom) // CHUNK
    return warp.machine.plans[key]


def tile_bytes(bound: BoundMap, size: int) -> int:
    """A row takes the swizzle's whole width, even where the box is narrower."""
    return size // _row_bytes(bound) * max(bound.swizzle, _row_bytes(bound))


def _row_bytes(bound: BoundMap) -> int:
    return 128 if bound.is_padded else bound.box[0] * bound.itemsize
