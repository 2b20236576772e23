"""A kernel's time as that of its launches, one after another."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from typing import Any

from autograder.compiler.program import Instruction, Program, walk
from autograder.core.arguments import as_numpy, bind, workspace_of
from autograder.core.findings import KernelError, fault
from autograder.core.formulas import evaluate, names_in
from autograder.isa.record import Space
from autograder.simulator import simulate
from autograder.timing import sample, stand_ins
from autograder.timing.card import Card
from autograder.timing.model import model
from autograder.timing.results import Estimate
from autograder.timing.slicing import is_global_load, take_slice
from autograder.timing.work import with_work


def model_kernel(program: Program, args: Sequence[Any], card: Card, resources: Any) -> Estimate:
    plan, sms = program.plan, card.facts.sms
    fixed = not any(map(names_in, [*plan.sizes, plan.condition]))
    plain = not (plan.cooperative or stand_ins.has_spins(program) or _builds_maps(program))
    if fixed and plain and not program.later and not plan.workspace:
        return model(program, args, card, resources)
    args = args or sample.seeded_arguments(program, True)
    assembled = cache(resources) if callable(resources) else lambda: resources
    parts: list[Estimate] = []
    for launch, given in in_order(program, args, sms):
        before = parts[-1] if parts else None
        parts.append(_model_launch(launch, given, card, partial(_own, assembled, launch), before))
        if before:
            parts[-1].seconds -= _saved(launch, parts[-1], before, card)
    whole = _in_turn(parts, card) if len(parts) != 1 else parts[0]
    cleared = zip(plan.workspace, separately(program, args)[1][len(args) :], strict=True)
    for size in (array.nbytes for buffer, array in cleared if buffer.name in plan.zeroed):
        whole.seconds += _cycles(
            card, card.figures.next_launch_cycles + size / card.figures.hbm_rate
        )
    return whole


def in_order(
    program: Program, args: Sequence[Any], sms: int
) -> Iterator[tuple[Program, list[Any]]]:
    """Each launch alone, with the arguments as they are by then wherever that matters."""
    (launches, given), done = separately(program, args), 0
    for number, launch in enumerate(launches):
        if is_steered(launch, launches[:number]):
            given, done = _after(launches[done:number], given, sms), number
        yield launch, given


def separately(program: Program, args: Sequence[Any]) -> tuple[list[Program], list[Any]]:
    """Each launch as a kernel of its own, and the arguments that they all take."""
    given = [as_numpy(argument) for argument in args]
    names = bind(program.plan, given)
    launches = [
        _alone(launch.sized(names))
        for launch in (program, *program.later)
        if evaluate(launch.plan.condition, names)
    ]
    return launches, given + workspace_of(program.plan, names)


def is_steered(launch: Program, earlier: list[Program]) -> bool:
    """Whether what an earlier launch writes can decide this one's branches or addresses."""
    if not earlier:
        return False
    stores = (op for one in earlier for op in walk(one.body) if isinstance(op, Instruction))
    written = {op.target for op in stores if Space.GLOBAL in op.record.writes}
    read = {op.target for op in take_slice(with_work(launch)[0]).used if is_global_load(op)}
    return _builds_maps(launch) or not written.isdisjoint(read)


def _builds_maps(launch: Program) -> bool:
    return bool(stand_ins.copies_through_memory(launch))


def _after(launches: list[Program], given: list[Any], sms: int) -> list[Any]:
    """Copies of the arguments, as some launches leave them."""
    given = deepcopy(given)
    for launch in launches:
        for finding in simulate(launch, *given, sms=sms).findings:
            if finding.severity == "fault":
                why = "An earlier launch steers a later one, so the time model has to simulate it."
                raise KernelError(replace(finding, message=f"{why} {finding.message}"))
    return given


def _cycles(card: Card, cycles: float) -> float:
    return float(cycles / card.figures.boost_clock)


def with_stand_ins(launch: Program, given: list[Any], sms: int) -> tuple[Program, list[str]]:
    """A launch that the survey can follow, and what was assumed to make it so."""
    assumed = []
    if stand_ins.has_spins(launch):
        launch = replace(launch, body=stand_ins.without_spins(launch.body))
        assumed.append(stand_ins.SPINS)
    if _builds_maps(launch):
        launch = stand_ins.with_maps_as_operands(launch, given, sms)
        assumed.append(stand_ins.MAPS)
    return launch, assumed


def _saved(launch: Program, estimate: Estimate, before: Estimate, card: Card) -> float:
    """A launch that is queued behind another starts sooner than one that the card waits for."""
    figures = card.figures
    if not launch.plan.dependent:
        return _cycles(card, figures.launch_cycles - figures.next_launch_cycles)
    early = any(usage.instruction == "griddepcontrol.launch" for usage in before.usage)
    overlap = min(estimate.prologue_seconds, before.seconds) * early
    return _cycles(card, figures.launch_cycles - figures.dependent_launch_cycles) + overlap


def _model_launch(
    launch: Program, given: list[Any], card: Card, resources: Any, before: Estimate | None
) -> Estimate:
    launch, assumed = with_stand_ins(launch, given, card.facts.sms)
    estimate = model(launch, given, card, resources, before)
    assert estimate.launch
    ctas, room = estimate.launch.ctas, card.facts.sms * estimate.ctas_per_sm
    if launch.plan.cooperative and ctas > room:
        message = f"A cooperative launch of {ctas:,} CTAs does not fit: the card holds {room:,}."
        raise fault("resources", message)
    if syncs := sum(u.count for u in estimate.usage if u.instruction == "grid.sync") // ctas:
        estimate.seconds += _cycles(card, syncs * card.figures.grid_sync_cycles)
        assumed.append("Each grid_sync adds its latency, but not the wait for the slowest CTA.")
    if assumed:
        estimate.limit = " ".join([estimate.limit, *assumed])
    if stand_ins.MAPS in assumed:
        estimate.read_share, estimate.written_share = {}, {}
    return estimate


def _alone(launch: Program) -> Program:
    """A launch that takes the workspace as further arguments."""
    parameters = [*launch.params, *launch.plan.workspace]
    plan = replace(launch.plan, parameters=parameters, workspace=[], zeroed=[])
    return replace(launch, params=parameters, plan=plan)


def _own(assembled: Callable[[], Any], launch: Program) -> Any:
    resources = assembled()
    return getattr(resources, "by_symbol", {}).get(launch.plan.symbol, resources)


def _in_turn(parts: list[Estimate], card: Card) -> Estimate:
    """The whole has the longest launch's shape and limit."""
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
    if whole.flops:  # each launch's work has a roof of its own
        whole.peak_flops = whole.flops / sum(part.flops / part.peak_flops for part in parts)
    whole.unchecked = list(dict.fromkeys(text for part in parts for text in part.unchecked))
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
