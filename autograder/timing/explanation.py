"""Reads the event loop's results: each unit's share, and the limit in a sentence."""

from autograder.timing.results import Estimate
from autograder.timing.script import Script
from autograder.timing.state import State, Unit
from autograder.timing.survey import Site, Survey
from autograder.timing.timeline import timeline

SATURATED = 0.75
# name -> unit, and how many of it an SM has (0: one for the card)
_UNITS = {
    "tensor core": (Unit.TENSOR, 4),
    "HBM": (Unit.HBM, 0),
    "L2": (Unit.L2, 0),
    "loads into the SM": (Unit.SM_IN, 1),
    "stores from the SM": (Unit.SM_OUT, 1),
    "shared memory": (Unit.SHARED_PORT, 1),
    "issue": (Unit.ISSUE, 4),
    "FMA": (Unit.FMA, 4),
    "integer and logic": (Unit.ALU, 4),
    "exp2": (Unit.SPECIAL, 4),
}
_SATURATION = {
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


def explain(
    estimate: Estimate, survey: Survey, script: Script, state: State, cycles: float, clock: float
) -> None:
    sms, sites, whole = len(state.free), list(survey.sites), estimate.seconds * clock
    estimate.utilisation = {
        name: float(state.busy[unit] / (each * sms or 1) / whole)
        for name, (unit, each) in _UNITS.items()
    }
    estimate.timeline = timeline(survey, script, state, clock)
    estimate.limit = _limit(estimate, sites, script, state, cycles / whole)


def _named(site: Site) -> str:
    what = f"`{site.buffer}`" if site.buffer else site.family or "earlier work"
    return f"{what}, line {site.location.line}" if site.location else what


def _limit(
    estimate: Estimate, sites: list[Site], script: Script, state: State, running: float
) -> str:
    name, share = max(estimate.utilisation.items(), key=lambda item: item[1])
    busiest = f"{_SATURATION[name]} busy {share:.0%} of the time"
    if running < 0.5:
        return f"Launching takes {1 - running:.0%} of the time: the kernel is too small to matter."
    if name == "shared memory" and share > SATURATED / 2:
        worst = max(estimate.usage, key=lambda usage: usage.wavefronts - usage.ideal_wavefronts)
        if worst.wavefronts > 1.5 * worst.ideal_wavefronts:
            ways = worst.wavefronts / worst.ideal_wavefronts
            where = _named(Site(worst.instruction, worst.buffer, worst.location))
            return f"{busiest}, with {ways:.0f}-way bank conflicts on {where}."
    multiplies = estimate.utilisation["tensor core"]
    if share >= SATURATED and (name == "tensor core" or not multiplies):
        return f"{busiest}."
    sms, ctas = len(state.free), script.clusters * script.ctas
    crowd = f" Only {ctas} of the {sms} SMs have a CTA." if ctas < 0.8 * sms else ""
    if multiplies:
        issuers = {w for usage in estimate.usage if usage.flops for w in usage.warps}
        idle = state.stalls[sorted(issuers), :, 1].sum(axis=0)
        text = f"The tensor core idles {1 - multiplies:.0%} of the time"
        text += f", mostly waiting on {_named(sites[idle.argmax()])}." if idle.any() else "."
        return text + (f" {busiest}." if share >= SATURATED else "") + crowd
    stalls = state.stalls[:, :, 0].sum(axis=0)
    if not stalls.any():
        return f"No unit is full: each warp waits for its own arithmetic. {busiest}.{crowd}"
    return (
        f"No unit is full: warps mostly wait on {_named(sites[stalls.argmax()])}. {busiest}.{crowd}"
    )
