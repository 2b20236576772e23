"""Reads the event loop's results: each unit's share, and the limit in a sentence."""

from autograder.timing.critical_path import Path
from autograder.timing.limit import Reading
from autograder.timing.results import Estimate
from autograder.timing.script import Script
from autograder.timing.state import State, Unit
from autograder.timing.survey import Survey
from autograder.timing.timeline import timeline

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


def explain(
    estimate: Estimate,
    survey: Survey,
    script: Script,
    state: State,
    path: Path,
    cycles: float,
    clock: float,
) -> None:
    sms, sites, whole = len(state.free), list(survey.sites), estimate.seconds * clock
    estimate.utilisation = {
        name: float(state.busy[unit] / (each * sms or 1) / whole)
        for name, (unit, each) in _UNITS.items()
    }
    estimate.timeline = timeline(survey, script, state, clock)
    ctas = script.clusters * script.ctas
    few = ctas < 0.8 * sms
    reading = Reading(estimate, path, sites, script, cycles / whole, ctas / sms if few else 1)
    estimate.limit, estimate.cause = reading.limit()
    if few and estimate.cause.kind != "launch":
        estimate.limit += f" Only {ctas} of the {sms} SMs {'have' if ctas > 1 else 'has'} a CTA."
