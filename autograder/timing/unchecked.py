"""What an estimate leans on that the time model has not been held to on a card."""

from typing import Any

from autograder.timing.critical_path import KINDS, Path
from autograder.timing.results import Estimate
from autograder.timing.survey import Survey

_WORTH_SAYING = 0.1  # of the critical path
_ON_BLACKWELL = {
    "tensor memory": "the speed of tensor memory, which is assumed",
    "atomics": "the speed of atomics, which is Hopper's",
    "fences": "the cost of fences, which is Hopper's",
    "local memory": "the cost of local memory, which is Hopper's",
}


def unchecked(estimate: Estimate, survey: Survey, path: Path, resources: Any) -> list[str]:
    families = {usage.instruction for usage in estimate.usage}
    blackwell, found = estimate.gpu == "B200", []
    for kind, text in _ON_BLACKWELL.items():
        on_path = path.cycles[path.kinds == KINDS.index(kind)].sum()
        if blackwell and on_path > _WORTH_SAYING * path.cycles.sum():
            found.append(text)
    if blackwell and "mma.sync" in families:
        found.append("the rate of `mma.sync`, which is assumed")
    if not survey.sliced.exact:
        found.append("addresses that depend on data in shared memory, taken from the first cluster")
    if resources is None:
        found.append("occupancy without a count of registers, since nothing was assembled")
    if getattr(resources, "spill_bytes", 0):
        found.append("spills, which are spread evenly over the kernel")
    return found
