"""A kernel's time as that of its launches, one after another."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from autograder.compiler.program import Program
from autograder.core.arguments import as_numpy, bind, workspace_of
from autograder.core.formulas import evaluate, names_in
from autograder.timing import sample
from autograder.timing.card import Card
from autograder.timing.model import model
from autograder.timing.results import Estimate


def model_kernel(program: Program, args: Sequence[Any], card: Card, resources: Any) -> Estimate:
    plan = program.plan
    if not (program.later or plan.workspace or any(map(names_in, [*plan.sizes, plan.condition]))):
        return model(program, args, card, resources)
    given = [as_numpy(argument) for argument in args or sample.seeded_arguments(program, True)]
    names = bind(plan, given)
    given += workspace_of(plan, names)
    assembled = cache(resources) if callable(resources) else lambda: resources
    launches = [
        _alone(launch.sized(names))
        for launch in (program, *program.later)
        if evaluate(launch.plan.condition, names)
    ]
    parts = [model(one, given, card, partial(_own, assembled, one)) for one in launches]
    return _in_turn(parts, card) if len(parts) != 1 else parts[0]


def _alone(launch: Program) -> Program:
    """A launch that takes the workspace as further arguments."""
    parameters = [*launch.params, *launch.plan.workspace]
    plan = replace(launch.plan, parameters=parameters, workspace=[], zeroed=[])
    return replace(launch, params=parameters, plan=plan)


def _own(assembled: Callable[[], Any], launch: Program) -> Any:
    resources = assembled()
    return getattr(resources, "by_symbol", {}).get(launch.plan.symbol, resources)


def _in_turn(parts: list[Estimate], card: Card) -> Estimate:
    """The whole has the longest launch's shape, roofs and limit."""
    if not parts:
        return Estimate(card.facts.name, 0.0, limit="With these arguments, nothing is launched.")
    longest = max(parts, key=lambda part: part.seconds)
    whole = replace(longest, seconds=0.0, flops=0, hbm_bytes=0, usage=[], trace=[], timeline=[])
    whole.counters, whole.utilisation = type(longest.counters)(), {}
    total = sum(part.seconds for part in parts)
    for part in parts:
        start = whole.seconds
        whole.timeline += [
            replace(span, start=start + span.start, end=start + span.end) for span in part.timeline
        ]
        whole.seconds += part.seconds
        whole.flops += part.flops
        whole.hbm_bytes += part.hbm_bytes
        whole.usage += part.usage
        whole.trace += part.trace
        whole.counters.update(part.counters)
        for unit, share in part.utilisation.items():
            whole.utilisation[unit] = whole.utilisation.get(unit, 0) + share * part.seconds / total
    whole.read_share = _together([part.read_share for part in parts])
    whole.written_share = _together([part.written_share for part in parts])
    number = next(i for i, part in enumerate(parts, 1) if part is longest)
    whole.limit = (
        f"Launch {number} of {len(parts)} takes {longest.seconds / total:.0%} of the time. "
        f"{longest.limit}"
    )
    return whole


def _together(shares: list[dict[str, float]]) -> dict[str, float]:
    """The most of each buffer that the launches can cover between them."""
    known = set(shares[0]).intersection(*shares)
    return {name: min(1.0, sum(each[name] for each in shares)) for name in sorted(known)}
