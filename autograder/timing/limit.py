"""Says in a sentence what limits a kernel: the largest part of its critical path."""

from dataclasses import dataclass

import numpy as np

from autograder.simulator.wording import plural
from autograder.timing.critical_path import KINDS, Path, following
from autograder.timing.results import Cause, Estimate
from autograder.timing.script import SITE, Script
from autograder.timing.survey import Site

SATURATED = 0.75
TENSOR_SATURATED = 0.85
_SUBJECTS = {
    "tensor core": "The tensor core is",
    "HBM": "HBM is",
    "L2": "L2 is",
    "loads into the SM": "The path from L2 into each SM is",
    "stores from the SM": "The path from each SM to L2 is",
    "shared memory": "Shared memory and L1 are",
    "issue": "The warp schedulers are",
    "FMA": "The FMA units are",
    "integer and logic": "The integer and logic units are",
    "exp2": "The exp2 and special-function units are",
}
_GLOBAL = ("HBM", "L2", "loads into the SM", "stores from the SM", "shared memory")
# The units whose queues can be what makes a kind of step long
_QUEUES = {
    **dict.fromkeys(("loads", "stores", "atomics", "local memory", "fences"), _GLOBAL),
    "shared accesses": ("shared memory",),
    "arithmetic": ("issue", "FMA", "integer and logic", "exp2"),
    "MMAs": ("tensor core",),
}
_PHRASES = {
    "arithmetic": "the arithmetic of {warps} near {place}",
    "loads": "the latency of loads, most of all {site}",
    "stores": "stores on their way out, most of all {site}",
    "atomics": "atomics taking turns on {site}",
    "local memory": "a local array that is indexed at run time, {site}",
    "shared accesses": "the latency of shared memory and shuffles, most of all {site}",
    "tensor memory": "tensor memory accesses, most of all {site}",
    "MMAs": "the latency of MMAs, most of all {site}",
    "fences": "fences, most of all {site}",
    "barriers": "the latency of barriers, most of all {site}",
    "CTA starts": "starting CTAs, which are too short",
}


def _place(site: Site) -> str:
    if not site.location:
        return "the start"
    return site.location.where if site.location.in_course else f"line {site.location.line}"


def _named(site: Site) -> str:
    what = f"`{site.buffer}`" if site.buffer else site.family or "earlier work"
    return f"{what}, {_place(site)}" if site.location else what


def _warps_at(script: Script, site: int) -> list[int]:
    """The warps of a CTA that come to a site."""
    places = np.searchsorted(script.starts, np.flatnonzero(script.rows[:, SITE] == site), "right")
    return np.unique((places - 1) % script.warps).tolist()  # type: ignore[no-any-return]


@dataclass
class Reading:
    """`running` is the share of the time after the launch, and `crowd` that of the SMs in use."""

    estimate: Estimate
    path: Path
    sites: list[Site]
    script: Script
    running: float
    crowd: float

    def limit(self) -> tuple[str, Cause]:
        if self.running < 0.5 or not self.path.cycles.any():
            text = f"Launching takes {1 - self.running:.0%} of the time: the kernel is too small"
            return f"{text} to matter.", Cause("launch")
        multiplying = self._busy("tensor core")
        if multiplying >= TENSOR_SATURATED:
            return f"{self._how_busy('tensor core')}.", Cause("tensor core")
        # With MMAs queued back to back, the path still runs through loads that hold nothing up.
        if (first := self._first_cta_multiplying()) >= TENSOR_SATURATED:
            return (
                f"The tensor core idles {1 - multiplying:.0%} of the time, but only "
                f"{1 - first:.0%} on the first CTA's SM: the rest is the launch, and SMs that have "
                "run out of work."
            ), Cause("tensor core")
        steps, cause = self._largest_part(but="MMAs" if multiplying else "")
        unit = max(_QUEUES.get(cause.kind, ()), key=self._busy, default="")
        if unit == "shared memory" and self._busy(unit) > SATURATED / 2 and self._conflicts():
            return f"{self._how_busy(unit)}{self._conflicts()}.", Cause(unit)
        full = unit and self._busy(unit) / self.running >= SATURATED
        if full and not multiplying:
            return f"{self._how_busy(unit)}.", Cause(unit)
        site = self.sites[self._heaviest(self.path.sites, steps)]
        warps = plural("warp", list(cause.warps)) if cause.warps else ""
        phrase = _PHRASES[cause.kind].format(warps=warps, place=_place(site), site=_named(site))
        share = self.path.cycles[steps].sum() / self.path.cycles.sum()
        why = f"{share:.0%} of the critical path is {phrase}."
        if not multiplying:
            return f"No unit is full: {why}", cause
        text = (
            f"The tensor core idles {1 - multiplying:.0%} of the time{self._awaited(steps)}: {why}"
        )
        return (f"{text} {self._how_busy(unit)}.", Cause(unit)) if full else (text, cause)

    def _busy(self, unit: str) -> float:
        """An SM's own units count on the SMs that have a CTA."""
        crowd = 1 if unit in ("HBM", "L2") else self.crowd
        return min(self.estimate.utilisation[unit] / crowd, 1)

    def _first_cta_multiplying(self) -> float:
        busy = sum(span.end - span.start for span in self.estimate.timeline if span.kind == "mma")
        return min(busy / (self.estimate.seconds * self.running), 1)

    def _how_busy(self, unit: str) -> str:
        return f"{_SUBJECTS[unit]} busy {self._busy(unit):.0%} of the time"

    def _heaviest(self, keys: np.ndarray, steps: np.ndarray) -> int:
        return int(np.bincount(keys[steps], self.path.cycles[steps]).argmax())

    def _largest_part(self, but: str) -> tuple[np.ndarray, Cause]:
        """Its steps. In a kernel with MMAs, only the busiest role's arithmetic counts."""
        path, warps = self.path, list(range(self.script.warps))
        counted = np.array([kind != but for kind in KINDS])[path.kinds]
        arithmetic = path.kinds == KINDS.index("arithmetic")
        if but and arithmetic.any():
            warps = _warps_at(self.script, self._heaviest(path.sites, arithmetic))
            counted &= ~arithmetic | np.isin(path.warps, warps)
        counted |= not counted.any()
        kind = self._heaviest(path.kinds, counted)
        named = tuple(warps) if KINDS[kind] == "arithmetic" else ()
        return counted & (path.kinds == kind), Cause(KINDS[kind], named)

    def _awaited(self, steps: np.ndarray) -> str:
        """The barrier through which most of these steps hold up an MMA, if there is one."""
        path = self.path
        issuers = [w for usage in self.estimate.usage if usage.flops for w in usage.warps]
        wait = following(path.waits & np.isin(path.warps, issuers))
        mma = following(path.kinds == KINDS.index("MMAs"))
        through = steps & (wait < mma) & (mma < len(mma))
        if 2 * path.cycles[through].sum() <= path.cycles[steps].sum():
            return ""
        site = self._heaviest(path.sites[np.minimum(wait, len(wait) - 1)], through)
        return f", mostly waiting on {_named(self.sites[site])}"

    def _conflicts(self) -> str:
        worst = max(self.estimate.usage, key=lambda use: use.wavefronts - use.ideal_wavefronts)
        if worst.wavefronts <= 1.5 * worst.ideal_wavefronts:
            return ""
        where = _named(Site(worst.instruction, worst.buffer, worst.location))
        if worst.instruction == "atom.shared":
            return f", with atomics taking turns on {where}"
        return (
            f", with {worst.wavefronts / worst.ideal_wavefronts:.0f}-way bank conflicts on {where}"
        )
