"""Questions about what a timed kernel did, which the techniques of every topic ask."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from autograder.exercises.dataflow import Traced
from autograder.exercises.spec import Missing, Shape
from autograder.simulator.results import Run, Step, Usage
from autograder.timing.results import Estimate, Span

GLOBAL_LOADS = ("ld.global", "cp.async", "tma.load", "bulk.copy")
SHARED_LOADS = ("ld.shared", "ldmatrix")


def used(estimate: Estimate | Run, *instructions: str, buffer: str | None = None) -> list[Usage]:
    """The lines that ran one of the instructions, with their totals over the grid."""
    return [
        usage
        for usage in estimate.usage
        if usage.instruction in instructions and usage.count and buffer in (None, usage.buffer)
    ]


def executions(estimate: Estimate, *instructions: str) -> int:
    return sum(usage.count for usage in used(estimate, *instructions))


def bytes_moved(estimate: Estimate, *instructions: str, buffer: str | None = None) -> int:
    return sum(usage.bytes for usage in used(estimate, *instructions, buffer=buffer))


def bytes_fetched(estimate: Estimate, argument: str | None = None) -> int:
    """From global memory by any instruction, out of one of the exercise's inputs or out of all."""
    loads = used(estimate, *GLOBAL_LOADS, buffer=argument and own_name(estimate, argument))
    return sum(usage.bytes for usage in loads if usage.buffer)


def own_name(estimate: Estimate, argument: str) -> str:
    dataflow = estimate.dataflow if isinstance(estimate, Traced) else None
    return dataflow.names[argument] if dataflow else argument


def carried_by(families: Collection[str], route: str, *arguments: str) -> Missing:
    """Asks that the arguments' data reach the output only through one of the families."""

    def missing(estimate: Estimate, shape: Shape) -> str | None:
        if not isinstance(estimate, Traced) or not estimate.dataflow:
            return None
        for argument in arguments:
            if load := estimate.dataflow.bypass(argument, families):
                line = f" on line {load.location.line}" if load.location else ""
                return (
                    f"What is read from `{own_name(estimate, argument)}`{line} reaches the output "
                    f"without passing through {route}."
                )
        return None

    return missing


def flops_done(estimate: Estimate, *instructions: str) -> int:
    return sum(usage.flops for usage in used(estimate, *instructions))


def warps_running(estimate: Estimate, *instructions: str) -> set[int]:
    return {warp for usage in used(estimate, *instructions) for warp in usage.warps}


def doubled_duty(estimate: Estimate, jobs: Mapping[str, str]) -> tuple[int, list[str]] | None:
    """The first warp that has several of `jobs` (instruction -> words), and which it has."""
    for warp in sorted(warps_running(estimate, *jobs)):
        own = [job for name, job in jobs.items() if warp in warps_running(estimate, name)]
        if len(own) > 1:
            return warp, own
    return None


def steps(estimate: Estimate, instruction: str, cta: int | None = None) -> list[Step]:
    """The start of the first cluster's executions of an instruction, or of one of its CTAs'."""
    return [s for s in estimate.trace if s.instruction == instruction and cta in (None, s.cta)]


def programs(estimate: Estimate) -> list[list[Step]]:
    """The start of what each warp of the first cluster did, in program order."""
    by_warp = defaultdict(list)
    for step in estimate.trace:
        by_warp[step.cta, step.warp].append(step)
    return list(by_warp.values())


def spans(estimate: Estimate, kind: str) -> list[Span]:
    return sorted((span for span in estimate.timeline if span.kind == kind), key=lambda s: s.start)


def share_overlapping(these: list[Span], others: list[Span]) -> float:
    overlapping = sum(any(o.start < s.end and s.start < o.end for o in others) for s in these)
    return overlapping / max(len(these), 1)


def described(usage: Usage) -> str:
    """Such as "the load from A on line 7"."""
    action = "store to" if usage.instruction.startswith("st") else "load from"
    line = f" on line {usage.location.line}" if usage.location else ""
    return f"the {action} {usage.buffer or 'memory'}{line}"
