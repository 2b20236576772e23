"""What a kernel did, read from the totals of its timed run."""

from autograder.simulator.results import Usage
from autograder.timing.results import Estimate


def uses(estimate: Estimate, *instructions: str) -> list[Usage]:
    return [usage for usage in estimate.usage if usage.instruction in instructions]


def bytes_moved(estimate: Estimate, *instructions: str) -> int:
    return sum(usage.bytes for usage in uses(estimate, *instructions))
