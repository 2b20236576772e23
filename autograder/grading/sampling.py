"""Runs a part of a kernel whose CTAs or launches build on each other's work.

Such a cluster's results are right only if those that it depends on ran too. The time model's
survey says who writes what each one reads, so a sample can be closed under that.
"""

from dataclasses import dataclass, field, replace
from random import Random

import numpy as np

from autograder.compiler.program import ARGUMENT_SHIFT, Instruction, Program, argument_address, walk
from autograder.core.arguments import as_numpy, bytes_of
from autograder.core.findings import Finding
from autograder.grading.tensors import Arguments
from autograder.isa import memory
from autograder.isa.record import Space
from autograder.simulator import simulate
from autograder.timing.touches import Ranges, Touches, touches_of

# What a sample may cost, by these rough rates of simulation
_SECONDS, _INSTRUCTIONS_A_SECOND, _FLOPS_A_SECOND = 15, 20_000, 3e9
_WITHOUT_DEPENDENCIES = 2  # clusters of each launch, where those needed are too many
NOT_FOLLOWED = (
    "At the timed shape, one result depends on more CTAs than can be simulated, so values were "
    "compared at the smaller shapes only."
)


@dataclass
class Sample:
    """With `followed`, every output element that is written is final and can be compared."""

    followed: bool
    findings: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)


def _in_global_memory(program: Program) -> list[Instruction]:
    statements = (s for launch in (program, *program.later) for s in walk(launch.body))
    return [
        op
        for op in statements
        if isinstance(op, Instruction) and not op.modifiers.get("space", "").startswith("shared")
    ]


def _updates(op: Instruction) -> bool:
    return Space.GLOBAL in op.record.reads & op.record.writes


def cooperates(program: Program) -> bool:
    if program.later or program.plan.workspace or program.plan.cooperative:
        return True
    return any(
        _updates(op) or op.record in memory.ORDERED_LOAD for op in _in_global_memory(program)
    )


def run_sample(program: Program, arguments: Arguments, sms: int, random: Random) -> Sample:
    names, plan = list(arguments.named), program.plan
    outputs = {names.index(name): name for name in arguments.exercise.outputs}
    workspace = range(len(names), len(names) + len(plan.workspace))
    launches = touches_of(program, list(arguments), sms, [*outputs, *workspace])

    def run(chosen: list[list[int]], blank: bool = False) -> Sample:
        """With `blank`, what the clusters that are left out would have written reads as zero."""
        zeroed = [buffer.name for buffer in plan.workspace] if blank else plan.zeroed
        kernel = replace(program, plan=replace(plan, zeroed=zeroed))
        arguments.poison()
        ran = simulate(kernel, *arguments, sms=sms, clusters=dict(enumerate(chosen)))
        return Sample(True, ran.findings, ran.notes)

    everything = [list(range(launch.clusters)) for launch in launches]
    if _affordable(launches, everything):
        return run(everything)
    exact = all(launch.exact for launch in launches)
    wanted = np.concatenate([_piece(launches, slot, random) for slot in outputs], axis=1)
    chosen = _closure(launches, wanted, [] if exact else [random.choice(everything[-1])])
    if not _affordable(launches, chosen):
        sample = run([clusters[:_WITHOUT_DEPENDENCIES] for clusters in chosen], blank=True)
    elif exact:
        sample = run(chosen, blank=True)
        for slot, name in outputs.items():
            _keep_only(arguments, name, wanted[1:] - argument_address(slot))
        return sample
    else:
        # The survey may have missed a writer. That shows as a read of unwritten bytes, unless
        # the writer only adds to a sum.
        sample = run(chosen)
        sums = any(_updates(op) and not op.outs for op in _in_global_memory(program))
        if not sums and all(f.kind not in ("uninitialised", "limit") for f in sample.findings):
            return sample
    arguments.poison()
    return Sample(False, [f for f in sample.findings if f.kind == "race"], sample.notes)


def _affordable(launches: list[Touches], chosen: list[list[int]]) -> bool:
    seconds = sum(
        (launch.instructions / _INSTRUCTIONS_A_SECOND + launch.flops / _FLOPS_A_SECOND)
        * (len(clusters) / launch.clusters)
        for launch, clusters in zip(launches, chosen, strict=True)
    )
    return seconds <= _SECONDS


def _piece(launches: list[Touches], slot: int, random: Random) -> Ranges:
    """What one cluster writes of an output, in the last launch that writes any."""
    for launch in reversed(launches):
        own = launch.writes[:, launch.writes[1] >> ARGUMENT_SHIFT == slot + 1]
        if own.size:
            return own[:, own[0] == random.choice(np.unique(own[0]).tolist())]
    return own


def _closure(launches: list[Touches], wanted: Ranges, seeds: list[int]) -> list[list[int]]:
    """For each launch, the clusters that `wanted` depends on. `seeds` are of the last."""
    chosen: list[list[int]] = []
    for launch in reversed(launches):
        needed: set[int] = set()
        more, seeds = set(seeds), []
        while more := (more | _overlapping(launch.writes, wanted)) - needed:
            needed |= more
            read = launch.reads[:, np.isin(launch.reads[0], list(more))]
            wanted = np.concatenate([wanted, read], axis=1)
        chosen.insert(0, sorted(needed))
    return chosen


def _overlapping(ranges: Ranges, others: Ranges) -> set[int]:
    """The clusters of those ranges that share a byte with one of the others."""
    order = others[1].argsort()
    reach = np.r_[0, np.maximum.accumulate(others[2, order])]
    before_end = np.searchsorted(others[1, order], ranges[2])
    return set(np.unique(ranges[0, reach[before_end] > ranges[1]]).tolist())


def _keep_only(arguments: Arguments, name: str, ranges: np.ndarray) -> None:
    """Poison the rest of an output again: it may hold partial sums."""
    data = bytes_of(as_numpy(arguments.tensor(name)))
    inside = (ranges[0] >= 0) & (ranges[1] <= data.size)
    kept = [(start, data[start:end].copy()) for start, end in ranges[:, inside].T.tolist()]
    arguments.poison(name)
    for start, piece in kept:
        data[start : start + piece.size] = piece
