"""Where a launch's accesses fall: their patterns within lines, and how much they cover."""

from collections import defaultdict
from typing import Any

import numpy as np
from numba import njit
from numpy.lib.stride_tricks import as_strided

from autograder.simulator.arguments import BoundMap, Buffer
from autograder.simulator.costs import SECTOR_BYTES
from autograder.timing.script import LINE_BYTES, LINE_SHIFT, REPEATS_SHIFT

SAMPLED_ROWS = 16  # one row in this many of a TMA box stands for the others in L2
LINES_PER_PASS = 4
_SAMPLED_SECTORS = 1 << 16
_HASH = np.random.default_rng(0).integers(1 << 62, size=32) | 1


@njit(cache=True)
def lines_of(patterns: np.ndarray) -> np.ndarray:
    """For each pattern of lane offsets: its count of lines, each with its sectors, its L1 passes.

    L1 has the banks of shared memory, and looks up a few lines in each pass.
    """
    lines = np.zeros((len(patterns), 34), np.int64)
    for p in range(len(patterns)):
        banks = np.zeros(32, np.int64)
        for lane, offset in enumerate(patterns[p]):
            if offset < 0:
                continue
            repeats = 1
            for earlier in patterns[p, :lane]:
                repeats += earlier >> 2 == offset >> 2
            banks[offset >> 2 & 31] += repeats == 1
            at = 1
            while at <= lines[p, 0] and lines[p, at] >> LINE_SHIFT != offset >> 7:
                at += 1
            lines[p, 0] = max(lines[p, 0], at)
            repeats = max(repeats, lines[p, at] >> REPEATS_SHIFT & 63)
            sectors = lines[p, at] & 15 | 1 << (offset >> 5 & 3)
            lines[p, at] = offset >> 7 << LINE_SHIFT | repeats << REPEATS_SHIFT | sectors
        lines[p, 33] = max(banks.max(), -(-lines[p, 0] // LINES_PER_PASS))
    return lines


@njit(cache=True)
def cover(
    seen: np.ndarray, bases: np.ndarray, chosen: np.ndarray, patterns: np.ndarray, shift: int
) -> None:
    recent = np.full(251, -1)  # many CTAs read the same tile
    for row in range(len(bases)):
        slot = (bases[row] >> 7) % len(recent)
        last, recent[slot] = recent[slot], row
        if last >= 0 and bases[last] == bases[row] and chosen[last] == chosen[row]:
            continue
        for offset in patterns[chosen[row]]:
            if offset >= 0:
                seen[bases[row] + offset >> shift] = True


def patterns_of(cta: Any, lane: np.ndarray, mask: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Addresses `cta + lane` as aligned bases, and for each a choice among distinct patterns.

    A pattern has each lane's offset from its base, or -1. Nearly always a few serve every CTA.
    """
    cta = np.reshape(cta, -1)
    if mask is not None and mask.shape[-1] == 1:
        mask = None
    if lane.ndim == 1:
        lowest = int(lane.min() if mask is None or mask.ndim > 1 else lane[mask].min())
        cta, lane = cta + lowest, lane - lowest
        keys = cta % LINE_BYTES
        if mask is not None and mask.ndim > 1:
            keys = keys + (np.packbits(mask, axis=1).view(np.uint32)[:, 0].astype(np.int64) << 7)
    else:
        least = (lane if mask is None else np.where(mask, lane, lane.max())).min(axis=1)
        cta, lane = cta + least, lane - least[:, None]
        keys = (lane if mask is None else np.where(mask, lane, -1)) @ _HASH + cta % LINE_BYTES
    if len(cta) < len(keys):
        cta = np.broadcast_to(cta, keys.shape)
    if len(keys) == 1 or (keys == keys[0]).all():
        firsts, chosen = np.zeros(1, np.int64), np.zeros(len(keys), np.int64)
    else:
        _, firsts, chosen = np.unique(keys, return_index=True, return_inverse=True)
    patterns = (lane if lane.ndim == 1 else lane[firsts]) + cta[firsts, None] % LINE_BYTES
    if mask is not None:
        patterns = np.where(mask if mask.ndim == 1 else mask[firsts], patterns, -1)
    return cta & -LINE_BYTES, chosen, patterns


class Footprints:
    def __init__(self, buffers: list[Buffer]) -> None:
        self.first_line: dict[Buffer, int] = {}
        self.lines = 1
        for buffer in buffers:
            self.first_line[buffer] = self.lines
            self.lines += -(-buffer.data.size // LINE_BYTES)
        self._patterns: list[np.ndarray] = [np.zeros((1, 34), np.int64)]
        self._pattern_count = 1
        self.partly_written: set[Buffer] = set()
        self._known: dict[bytes, tuple[int, np.ndarray]] = {}
        self.boxes: list[tuple[int, ...]] = []
        self.box_offsets: list[int] = []
        self._box_numbers: dict[Any, int] = {}
        self._seen: dict[tuple[Buffer, bool], dict[int, np.ndarray]] = defaultdict(dict)
        self._corners: dict[tuple[BoundMap, bool], list[np.ndarray]] = defaultdict(list)

    def register(self, patterns: np.ndarray) -> tuple[int, np.ndarray]:
        """The number of the first of these patterns, and the sectors of each."""
        key = patterns.tobytes()
        if key not in self._known:
            lines = lines_of(patterns)
            self._known[key] = (
                self._pattern_count,
                np.bitwise_count(lines[:, 1:33] & 15).sum(axis=1),
            )
            self._patterns.append(lines)
            self._pattern_count += len(lines)
        return self._known[key]

    def pattern_lines(self) -> np.ndarray:
        return np.concatenate(self._patterns)

    def box(self, dims: tuple[int, ...], strides: tuple[int, ...], *manner: int) -> int:
        """The number of a box whose innermost extent, and strides, are in bytes.

        `manner` has its last columns: who receives it, whether in pairs, and whether it reduces.
        """
        key = (dims, strides, manner)
        if key not in self._box_numbers:
            rows = np.zeros(1, np.int64)
            for extent, stride in zip(dims[1:], strides[1:], strict=True):
                rows = np.add.outer(np.arange(extent) * stride, rows).ravel()
            step = SAMPLED_ROWS if len(rows) % SAMPLED_ROWS == 0 else 1
            pieces = np.add.outer(rows[::step], np.arange(0, dims[0], LINE_BYTES)).ravel().tolist()
            first, size = len(self.box_offsets), dims[0] * len(rows)
            self.box_offsets += pieces
            self._box_numbers[key] = len(self.boxes)
            piece = min(dims[0], LINE_BYTES)
            self.boxes.append((first, first + len(pieces), piece, step, size, *manner))
        return self._box_numbers[key]

    def seen(self, buffer: Buffer, writes: bool, width: int) -> np.ndarray:
        """A flag for each `width` bytes of a buffer."""
        by_width = self._seen[buffer, writes]
        if width not in by_width:
            by_width[width] = np.zeros(-(-buffer.data.size // width), bool)
        return by_width[width]

    def lines_in(self, buffer: Buffer) -> slice:
        first = self.first_line[buffer]
        return slice(first, first - (-buffer.data.size // LINE_BYTES))

    def gapped(self) -> list[Buffer]:
        """The buffers whose written sectors are mostly left part written by the whole launch."""
        found = []
        for buffer in self.partly_written:
            width, seen = max(self._seen[buffer, True].items(), key=lambda w: w[1].sum() * w[0])
            each = max(SECTOR_BYTES // width, 1)
            sectors = seen[: min(seen.size // each, _SAMPLED_SECTORS) * each].reshape(-1, each)
            if 2 * sectors.all(axis=1).sum() < sectors.any(axis=1).sum():
                found.append(buffer)
        return found

    def add_corners(self, bound: BoundMap, writes: bool, corners: np.ndarray) -> None:
        self._corners[bound, writes].append(corners)

    def first_boxes(self) -> dict[str, list[int]]:
        return {
            bound.buffer.name: np.unique(corners[0] @ bound.strides + bound.offset).tolist()
            for (bound, writes), corners in reversed(self._corners.items())
            if not writes
        }

    def _cover_boxes(self, bound: BoundMap, writes: bool, corners: np.ndarray) -> bool:
        width = 16 if bound.dims[0] * bound.itemsize % 16 == 0 else bound.itemsize
        seen, per = self.seen(bound.buffer, writes, width), width // bound.itemsize
        steps = [1, *(stride // width for stride in bound.strides[1:])]
        keys = corners @ _HASH[: corners.shape[1]]
        corners = corners[np.unique(keys, return_index=True)[1]]
        lows = np.clip(corners, 0, bound.dims)
        sizes = np.clip(corners + bound.box, 0, bound.dims) - lows
        lows[:, 0] //= per
        sizes[:, 0] //= per
        inside = (sizes > 0).all(axis=1)
        starts, sizes = (lows @ steps + bound.offset // width)[inside], sizes[inside]
        if (starts + (sizes - 1) @ steps >= seen.size).any():
            return False
        for start, size in zip(starts.tolist(), sizes.tolist(), strict=True):
            as_strided(seen[start:], size[::-1], steps[::-1])[...] = True
        return True

    def shares(self, writes: bool) -> dict[str, float]:
        """How much of each buffer is read, or written. A map that overruns its tensor has none."""
        overrun = {
            bound.buffer
            for (bound, stores), corners in self._corners.items()
            if stores == writes and not self._cover_boxes(bound, writes, np.concatenate(corners))
        }
        shares = {}
        for buffer in self.first_line.keys() - overrun:
            by_width = self._seen[buffer, writes] or {buffer.data.size or 1: np.zeros(1, bool)}
            finest = min(by_width)
            seen = by_width[finest]
            for width, flags in by_width.items():
                if width != finest:
                    seen = seen | np.repeat(flags, width // finest)[: seen.size]
            shares[buffer.name] = np.count_nonzero(seen) / seen.size
        return dict(sorted(shares.items()))
