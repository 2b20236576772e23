"""Name the pattern in a wrong output, and map its tiles."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from autograder.exercises.spec import Tolerance

RIGHT, PARTLY_WRONG, WRONG, UNWRITTEN, NOT_FINITE = ".", "p", "x", "u", "n"
_MOST_TILES = 32  # along one side of the map
_SWIZZLE_ROWS = 8


@dataclass(frozen=True)
class TileMap:
    """An output as a grid: one string for each row of tiles, one of the letters above a tile."""

    name: str
    height: int  # of a tile, in elements
    width: int
    rows: list[str]


@dataclass
class Output:
    """What a kernel left beside what it should have, with the leading axes folded into rows."""

    name: str
    got: np.ndarray
    expected: np.ndarray
    unwritten: np.ndarray
    tolerance: Tolerance
    in_bytes: bool = False  # then a kernel can write the very value that marks `unwritten`

    def close(self, got: np.ndarray, expected: np.ndarray) -> np.ndarray:
        relative, absolute = self.tolerance.relative, self.tolerance.absolute
        return np.isclose(got, expected, rtol=relative, atol=absolute, equal_nan=True)

    def matches(self, got: np.ndarray, expected: np.ndarray) -> bool:
        return bool(self.close(got, expected).all())

    @cached_property
    def wrong(self) -> np.ndarray:
        return self.unwritten | ~self.close(self.got, self.expected)

    @cached_property
    def not_finite(self) -> np.ndarray:
        return self.wrong & ~self.unwritten & ~np.isfinite(self.got)


def pattern(output: Output) -> str | None:
    with np.errstate(all="ignore"):
        return next(filter(None, (recognise(output) for recognise in _PATTERNS)), None)


def tile_map(output: Output) -> TileMap:
    height, width = (_tile_side(side) for side in output.got.shape)
    if min(output.got.shape) >= _MOST_TILES and max(height, width) <= 4 * min(height, width):
        height = width = max(height, width)
    starts = [range(0, n, side) for n, side in zip(output.got.shape, (height, width), strict=True)]

    def letter(top: int, left: int) -> str:
        tile = np.s_[top : top + height, left : left + width]
        if output.not_finite[tile].any():
            return NOT_FINITE
        if not output.wrong[tile].any():
            return RIGHT
        if output.unwritten[tile].sum() == output.wrong[tile].sum():
            return UNWRITTEN
        return WRONG if output.wrong[tile].mean() > 0.9 else PARTLY_WRONG

    rows = ["".join(letter(top, left) for left in starts[1]) for top in starts[0]]
    return TileMap(output.name, height, width, rows)


def _tile_side(extent: int) -> int:
    return 1 << (-(-extent // _MOST_TILES) - 1).bit_length()


def _extent(mask: np.ndarray) -> str:
    """Where a mask is set, as in "rows 0 to 63 and columns 64 to 127"."""

    def ends(noun: str, axis: int) -> str:
        first, last = np.flatnonzero(mask.any(axis))[[0, -1]]
        return f"{noun} {first}" if first == last else f"{noun}s {first} to {last}"

    return ends("element", 0) if len(mask) == 1 else f"{ends('row', 1)} and {ends('column', 0)}"


def _never_written(output: Output) -> str | None:
    if output.unwritten.all():
        return f"`{output.name}` was never written: no store reached it."
    if not output.unwritten.any():
        return None
    if output.in_bytes:
        return (
            f"{output.unwritten.sum():,} of them, within {_extent(output.unwritten)}, hold the "
            "byte that the output starts with. They were never written, or were given that value."
        )
    rest = "The rest is right" if (output.wrong == output.unwritten).all() else "Others are wrong"
    return (
        f"{output.unwritten.sum():,} of them were never written, within "
        f"{_extent(output.unwritten)}. {rest}. Check that the grid and the loops cover the output, "
        "and that each tile is stored at its own offset."
    )


def _not_finite(output: Output) -> str | None:
    if not output.not_finite.any():
        return None
    return (
        f"{output.not_finite.sum():,} of them are NaN or infinite, within "
        f"{_extent(output.not_finite)}. Memory starts as NaN here, so look for a sum that is never "
        "cleared, then for an overflow, 0 / 0 or inf - inf."
    )


def _zero(output: Output) -> str | None:
    if output.got[output.wrong].any() or output.wrong.sum() < 4:
        return None
    return f"Every wrong element is zero, within {_extent(output.wrong)}."


def _transposed(output: Output) -> str | None:
    got, (rows, columns) = output.got, output.got.shape
    if min(rows, columns) == 1:
        return None
    if output.matches(got.ravel(), output.expected.T.ravel()):
        return "The output is the expected one transposed: rows and columns are swapped."
    for side in (256, 128, 64, 32, 16, 8):
        if rows % side or columns % side:
            continue
        tiles = output.expected.reshape(rows // side, side, columns // side, side)
        if output.matches(got.ravel(), tiles.transpose(0, 3, 2, 1).ravel()):
            return f"Each {side} x {side} tile is in its place, but transposed."
        if output.matches(got.ravel(), tiles.transpose(2, 1, 0, 3).ravel()):
            return f"The {side} x {side} tiles are right, but their places are transposed."
    return None


def _swizzled(output: Output) -> str | None:
    """A swizzle leaves the first row of every eight alone, and moves pieces within the others."""
    wrong_rows = output.wrong.any(axis=1)
    if len(wrong_rows) < _SWIZZLE_ROWS or wrong_rows[::_SWIZZLE_ROWS].any():
        return None
    if not wrong_rows[_SWIZZLE_ROWS - 1 :: _SWIZZLE_ROWS].all():
        return None
    if output.matches(np.sort(output.got), np.sort(output.expected)):
        what = "Each row holds the right values, permuted, and every eighth row is in order"
    else:
        what = "Every eighth row is right, and rows between them are not"
    return f"{what}, as in a swizzle mismatch: is a tile read with the layout that wrote it?"


def _permuted(output: Output) -> str | None:
    got, expected = output.got, output.expected
    # Sorting hides a few small errors among many right values, so the wrong ones must match too.
    if not output.matches(np.sort(got[output.wrong]), np.sort(expected[output.wrong])):
        return None
    if len(got) > 1 and output.matches(np.sort(got), np.sort(expected)):
        return "Each row holds the right values, permuted: check the column index of each access."
    if len(got) > 1 and output.matches(np.sort(got, axis=0), np.sort(expected, axis=0)):
        return "Each column holds the right values, permuted: check the row index of each access."
    if output.matches(np.sort(got, axis=None), np.sort(expected, axis=None)):
        return "The values are right, but permuted: check where each one is loaded and stored."
    return None


def _scaled(output: Output) -> str | None:
    got, expected = output.got[output.wrong], output.expected[output.wrong]
    factor = np.sum(got * expected) / np.sum(expected * expected)
    if len(got) >= 8 and np.isfinite(factor) and abs(factor - 1) > 0.02:
        error = np.linalg.norm(got - factor * expected)
        if error < 0.005 * np.linalg.norm(got):
            return f"Every wrong element is {factor:.3g} times what it should be."
    return None


def _imprecise(output: Output) -> str | None:
    size = np.maximum(np.abs(output.expected), np.median(np.abs(output.expected)))
    error = (np.abs(output.got - output.expected) / size)[output.wrong].max()
    if not error < 0.05:
        return None
    return (
        f"They are close: the largest error is {100 * error:.2g}%. Look for a small term left out, "
        "or a value rounded to a narrow type too early."
    )


def _confined(output: Output) -> str | None:
    if output.wrong.any(axis=0).all() and output.wrong.any(axis=1).all():
        return None
    return f"They lie within {_extent(output.wrong)}."


_PATTERNS: tuple[Callable[[Output], str | None], ...] = (
    _never_written,
    _not_finite,
    _zero,
    _transposed,
    _swizzled,
    _permuted,
    _scaled,
    _imprecise,
    _confined,
)
