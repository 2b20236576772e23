"""Which sectors or banks a warp touches, drawn from the trace of a kernel's run."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import traitlets

from autograder.grading import Report, last_report
from autograder.simulator.costs import wavefronts
from autograder.simulator.results import Run, Step
from autograder.timing.results import Estimate
from autograder.views.theme import Picture, notice
from autograder.views.widget import Widget

WORD, SECTOR, ROW = 4, 32, 128
BANKS = ROW // WORD
GLOBAL = ("ld.global", "st.global")
SHARED = ("ld.shared", "st.shared", "ldmatrix", "stmatrix")
_MOST_STEPS = 128  # for one line of the kernel, shared among its warps
_MOST_LINES = 24

# (row, column) of a 4-byte word in the picture -> the lanes that touch it
Cells = dict[tuple[int, int], list[int]]


class AccessMap(Widget, beside=__file__):
    accesses: traitlets.List[dict] = traitlets.List().tag(sync=True)

    def __repr__(self) -> str:
        return "\n".join(f"{a['title']}: {a['steps'][0]['summary']}" for a in self.accesses)


def access_map(
    subject: str | Report | Run | Estimate, instruction: str | None = None
) -> AccessMap | Picture:
    """Draw a run, an estimate, or the latest check of an exercise.

    `instruction`, such as "ld.shared", puts the lines that use it first in the menu.
    """
    if instruction not in (None, *GLOBAL, *SHARED):
        raise ValueError(f"`instruction` is one of {', '.join(GLOBAL + SHARED)}.")
    source: object = last_report(subject) if isinstance(subject, str) else subject
    if isinstance(source, Report):
        source = source.run
    if source is None:
        return notice("There is nothing to draw yet. Check your kernel, then run this cell again.")
    if not isinstance(source, Run | Estimate):
        raise TypeError("Give an exercise's id, or the result of `simulate` or `estimate`.")
    lines: dict[tuple, list[Step]] = defaultdict(list)
    for step in source.trace:
        if step.instruction in GLOBAL + SHARED and any(offset >= 0 for offset in _offsets(step)):
            lines[step.instruction, step.location, step.buffer].append(step)
    if not lines:
        return notice("No thread loaded or stored anything in this run.")
    ordered = sorted(lines.values(), key=lambda steps: steps[0].instruction != instruction)
    return AccessMap(accesses=[_access(steps) for steps in ordered[:_MOST_LINES]])


def sector_cells(offsets: Sequence[int], width: int) -> Cells:
    """Rows are 128-byte lines of the buffer."""
    cells: Cells = defaultdict(list)
    for lane, offset in enumerate(offsets):
        for word in _words(offset, width):
            cells[divmod(word, BANKS)].append(lane)
    return cells


def bank_cells(offsets: Sequence[int], width: int, paired: bool) -> Cells:
    """Rows are wavefronts. Wide accesses go in turns, each of as many lanes as fill the banks."""
    cells: Cells = defaultdict(list)
    together, done = ROW // max(width, WORD), 0
    if _fewest(offsets, width, paired) < _fewest(offsets, width, paired=False):
        together *= 2
    for first in range(0, len(offsets), together):
        queues: dict[int, list[int]] = defaultdict(list)
        for lane in range(first, min(first + together, len(offsets))):
            for word in _words(offsets[lane], width):
                queue = queues[word % BANKS]
                if word not in queue:
                    queue.append(word)
                cells[done + queue.index(word), word % BANKS].append(lane)
        done += max(map(len, queues.values()), default=0)
    return cells


def _fewest(offsets: Sequence[int], width: int, paired: bool) -> int:
    return wavefronts(np.array(offsets), width, paired)[1]


def _offsets(step: Step) -> list[int]:
    return [] if step.offsets is None else step.offsets.tolist()


def _words(offset: int, width: int) -> range:
    return range(offset // WORD, (offset + width - 1) // WORD + 1) if offset >= 0 else range(0)


def _access(steps: list[Step]) -> dict[str, Any]:
    first = steps[0]
    by_warp: dict[tuple[int, int], list[Step]] = defaultdict(list)
    for step in steps:
        by_warp[step.cta, step.warp].append(step)
    each = max(1, _MOST_STEPS // len(by_warp))
    line = f"line {first.location.line}: " if first.location else ""
    return {
        "title": f"{line}{first.instruction} {first.buffer}".strip(),
        "source": first.location.text.strip() if first.location else "",
        "shared": first.instruction in SHARED,
        "steps": [_drawn(step) for warp in sorted(by_warp) for step in by_warp[warp][:each]],
    }


def _drawn(step: Step) -> dict[str, Any]:
    offsets = _offsets(step)
    if step.instruction in SHARED:
        paired = step.instruction == "ld.shared"
        cells = bank_cells(offsets, step.width, paired)
        summary = _bank_summary(cells, offsets, step.width, _fewest(offsets, step.width, paired))
    else:
        cells = sector_cells(offsets, step.width)
        summary = _sector_summary(cells, offsets, step.width)
    return {
        "warp": f"CTA {step.cta}, warp {step.warp}",
        "offsets": offsets,
        "width": step.width,
        "cells": [[*place, lanes] for place, lanes in sorted(cells.items())],
        "summary": summary,
    }


def _sector_summary(cells: Cells, offsets: list[int], width: int) -> str:
    sectors = len({(row, column * WORD // SECTOR) for row, column in cells})
    wanted = len({offset for offset in offsets if offset >= 0}) * width
    return (
        f"{_counted(sectors, 'sector')} at {width} bytes per lane. "
        f"{wanted:,} of their {sectors * SECTOR:,} bytes are used."
    )


def _bank_summary(cells: Cells, offsets: list[int], width: int, fewest: int) -> str:
    taken = 1 + max(row for row, _ in cells)
    active = [offset for offset in offsets if offset >= 0]
    if taken > fewest:
        verdict = f"a bank conflict, where {fewest} would do"
    elif len(set(active)) < len(active):
        verdict = "a broadcast, with no conflict"
    else:
        verdict = "no conflict"
    return f"{_counted(taken, 'wavefront')} at {width} bytes per lane: {verdict}."


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
