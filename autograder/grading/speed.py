"""Points for speed, and why a kernel is slower than the reference."""

import math
from collections.abc import Iterator

from autograder.core.findings import Finding, Location
from autograder.timing.results import Estimate

# Spellings of one kernel, versions of NVRTC and runs on a card all differ by a few percent.
MARGIN = 1.05
_SECTOR_BYTES = 32
_WORTH_SAYING = 1.25
_MOST_LINES = 4
_NARROW_COPY = (
    ". It moves only {} bytes a lane: a copy is wide only if TVM can see that its slices are "
    "aligned, so start them at a `T.meta_var`, not a `T.let`."
)


def speed_score(points: float, speed: float) -> float:
    """`speed` is the reference's time over the answer's."""
    return points if speed * MARGIN >= 1 else math.floor(100 * points * speed * MARGIN) / 100


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.{2 if seconds < 1e-5 else 1}f} µs"


def why_slower(estimate: Estimate, speed: float, spill_bytes: int) -> Finding:
    worst = sorted(_waste(estimate), key=lambda waste: -waste[0])[:_MOST_LINES]
    lines = [f"Slow: this takes {1 / speed:.2f} times as long as the reference. {estimate.limit}"]
    for _, place, evidence in worst:
        where = place.where if place.in_course else f"line {place.line}"
        lines.append(f"  {where}   {place.text}   {evidence}")
    if spill_bytes:
        lines.append(f"Each thread spills {spill_bytes} bytes of registers to local memory.")
    return Finding("slow", "\n".join(lines), tuple(dict.fromkeys(place for _, place, _ in worst)))


def _waste(estimate: Estimate) -> Iterator[tuple[float, Location, str]]:
    """Each wasteful line, with the wavefronts or sectors that it costs beyond the need."""
    for use in estimate.usage:
        if not use.location:
            continue
        if use.wavefronts > _WORTH_SAYING * use.ideal_wavefronts > 0:
            times = use.wavefronts / use.ideal_wavefronts
            evidence = f"bank conflicts on `{use.buffer}`: {times:.3g} times the wavefronts needed"
            if use.width < 4 and "Tx.copy(" in use.location.text:
                evidence += _NARROW_COPY.format(use.width)
            yield use.wavefronts - use.ideal_wavefronts, use.location, evidence
        needed = use.bytes / _SECTOR_BYTES
        if use.sectors > _WORTH_SAYING * needed > 0:
            evidence = f"uses {needed / use.sectors:.0%} of the sectors it moves for `{use.buffer}`"
            yield use.sectors - needed, use.location, evidence
