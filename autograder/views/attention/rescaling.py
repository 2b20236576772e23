"""Which rows moved their reference, and which warps paid for it."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from markupsafe import Markup

from autograder.exercises.attention.arithmetic import NO_REFERENCE, WARP
from autograder.exercises.attention.problem import SCALE, TILE
from autograder.views.attention.drawing import (
    box,
    drawing,
    label,
    legend,
    not_yet,
    picture,
    right_answer,
)
from autograder.views.theme import Picture

BLOCKS = 16
_CELL, _ROW, _LEFT, _TOP, _GAP = 14, 2, 50, 40, 24
_PANELS = [  # title, threshold, and what the rows of warp 1 gain in each block
    ("Random scores, threshold 0", 0, 0),
    ("Random scores, threshold 8", 8, 0),
    ("Warp 1 climbs, threshold 8", 8, 3),
]


def rescale_map(exercise_id: str) -> Picture:
    """Run the student's `decide` over one tile of queries and 16 blocks of keys."""
    report = right_answer(exercise_id)
    if not report or not report.answer:
        return not_yet(exercise_id)
    scores = np.random.default_rng(0).standard_normal((BLOCKS, TILE, TILE)) * SCALE * TILE**0.5
    shapes: list[object] = [
        label(f"warp {warp}", 0, _TOP + (warp + 0.55) * WARP * _ROW) for warp in range(4)
    ]
    counts = []
    for panel, (title, threshold, slope) in enumerate(_PANELS):
        peaks = scores.max(axis=2)
        peaks[:, WARP : 2 * WARP] += slope * np.arange(BLOCKS)[:, None]
        moved, warps = decisions(report.answer, peaks, threshold)
        left = _LEFT + panel * (BLOCKS * _CELL + _GAP)
        count = f"{warps[1:].sum()} of {warps[1:].size} corrections"
        counts.append(f"{title}: {count}.")
        shapes += [label(title, left, 14), label(count, left, 31, kind="muted")]
        shapes += _cells(left, moved, warps)
    shapes.append(label("blocks of keys →", _LEFT, _TOP + TILE * _ROW + 15, kind="muted"))
    width = _LEFT + len(_PANELS) * (BLOCKS * _CELL + _GAP)
    kinds = {"ink": "a row moved", "warm": "its warp rescales", "empty": "skipped"}
    summary = "Rescaling as your function decides it, after the first block. " + " ".join(counts)
    return picture(summary, drawing(width, _TOP + TILE * _ROW + 20, summary, shapes), legend(kinds))


def decisions(
    decide: Callable[..., Any], peaks: np.ndarray, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """For each block: which rows moved, and which warps rescale."""
    reference, moved, warps = np.full(peaks.shape[1], NO_REFERENCE), [], []
    for peak in peaks:
        chosen, _, rescales = decide(reference.copy(), peak.copy(), threshold)
        moved.append(chosen != reference)
        warps.append(rescales)
        reference = np.asarray(chosen)
    return np.array(moved), np.array(warps, dtype=bool)


def _cells(left: float, moved: np.ndarray, warps: np.ndarray) -> Iterator[Markup]:
    for block in range(1, BLOCKS):
        x = left + (block - 1) * _CELL
        for warp, rescales in enumerate(warps[block]):
            rows = moved[block, warp * WARP : (warp + 1) * WARP].sum()
            title = f"block {block}, warp {warp}: {rows} rows moved"
            y = _TOP + warp * WARP * _ROW
            yield box("warm" if rescales else "empty", x, y, _CELL - 1, WARP * _ROW - 1, title)
        for row in np.flatnonzero(moved[block]).tolist():
            yield box("ink", x + 3, _TOP + row * _ROW, _CELL - 7, _ROW - 0.5)
