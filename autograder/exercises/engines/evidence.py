"""What a kernel did with its barriers and engines, read from its estimate."""

from collections import defaultdict

from autograder.exercises.memory.evidence import used
from autograder.simulator.results import Step
from autograder.timing.results import Estimate


def bytes_moved(estimate: Estimate, *instructions: str) -> int:
    return sum(usage.bytes for usage in used(estimate, *instructions))


def programs(estimate: Estimate) -> list[list[Step]]:
    """The start of what each warp of the first cluster did, in program order."""
    by_warp = defaultdict(list)
    for step in estimate.trace:
        by_warp[step.cta, step.warp].append(step)
    return list(by_warp.values())


def not_by_tma(estimate: Estimate, instruction: str, size: int) -> str | None:
    """Says so unless `instruction` moved exactly `size` bytes over the grid."""
    moved = bytes_moved(estimate, instruction)
    if moved == size:
        return None
    verb = "loaded" if instruction == "tma.load" else "stored"
    advice = "One thread should issue each copy." if moved > size else "Let TMA move all of it."
    return f"TMA {verb} {moved:,} bytes, and the data is {size:,}. {advice}"
