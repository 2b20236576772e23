"""Barriers that threads block on: the warp's, the sixteen named ones, and the cluster's."""

from collections.abc import Generator
from typing import Any

import numpy as np

from autograder.compiler.program import Instruction
from autograder.isa import synchronisation
from autograder.simulator import wording
from autograder.simulator.instructions.fences import fenced_before
from autograder.simulator.instructions.registry import instruction
from autograder.simulator.machine import Cluster, Cta, Rendezvous, Wait, Warp
from autograder.simulator.order import Event, join
from autograder.simulator.threads import ALL_LANES, lane_bits, lanes_in

Blocking = Generator[Wait, None, Any]


@instruction(synchronisation.WARP_SYNC)
def warp_sync(warp: Warp, op: Instruction, membermask: Any) -> None:
    warp.require(op, "warp_sync", membermask)
    for members in (
        {mask for _, mask in warp.each(membermask)} if np.ndim(membermask) else [membermask]
    ):
        warp.tick(int(members) & warp.running())


def _expected(cta: Cta, barrier: Rendezvous) -> int:
    return barrier.expected or 32 * sum(not warp.finished for warp in cta.warps)


def _settle(cta: Cta, barrier: Rendezvous) -> None:
    if barrier.arrived and 32 * len(barrier.arrived) >= _expected(cta, barrier):
        if not barrier.expected:
            _check_nobody_skipped(cta, barrier)
        barrier.complete()


def _check_nobody_skipped(cta: Cta, barrier: Rendezvous) -> None:
    """A warp that has returned no longer counts. One that went round the barrier should have."""
    skipped = [w.index for w in cta.warps if not w.returned and w not in barrier.arrived]
    warp, op = barrier.arrivals[0].warp, barrier.arrivals[0].instruction
    if skipped and _is_aligned(op):
        headline = f"A barrier waits for {wording.plural('warp', skipped)}, which never reach it."
        error = wording.at("divergent-collective", warp, op, headline, wording.EVERY_WARP)
        cta.machine.verdicts.derailment(error, rule="aligned-barrier")


def _is_aligned(op: Instruction) -> bool:
    return op.modifiers.get("aligned") != ""  # every `bar` is, and has no such modifier


def _check_same_line(event: Event, barrier: Rendezvous) -> None:
    warp, op, other = event.warp, event.instruction, barrier.blocked
    barrier.blocked = other or event
    if not other or other.instruction.location == op.location:
        return
    verdicts, outline = warp.machine.verdicts, warp.machine.outline
    if not verdicts.is_new("aligned-barrier", op, other.instruction):
        return
    pair = sorted((event, other), key=lambda each: not outline.is_guarded(each.instruction))
    rows = [(each.warp.label, each.instruction.location, "") for each in pair]
    headline = "Warps meet at one barrier from different lines, which only barrier.sync allows."
    if not barrier.expected and not outline.is_guarded(pair[1].instruction):
        headline = "A barrier that only some warps reach is paired with a later one of the rest."
        error = wording.explained("divergent-collective", headline, rows, wording.EVERY_WARP)
        verdicts.derailment(error, rule="aligned-barrier")
        return
    advice = 'Move it to where all of them pass, or write T.ptx["barrier.sync"] in each role.'
    error = wording.explained("divergent-collective", headline, rows, advice)
    if barrier.expected:
        verdicts.note(error, "split-barrier")
    else:
        verdicts.hazard(error, "aligned-barrier")


def _settle_cluster(cluster: Cluster) -> None:
    arrived = cluster.barrier.arrived
    if arrived and all(warp.finished or warp in arrived for warp in cluster.warps):
        cluster.barrier.complete()


def account_for_exit(warp: Warp) -> None:
    for barrier in warp.cta.barriers.values():
        _settle(warp.cta, barrier)
    _settle_cluster(warp.cta.cluster)


def _check_arrival(warp: Warp, op: Instruction, barrier: Rendezvous, number: int) -> None:
    """An arrival must not be able to count toward the barrier's last use, nor twice in one."""
    own = next((event for event in barrier.arrivals if event.warp is warp), None)
    advice = "A warp that has arrived must wait until the others have passed before it does again."
    if own:
        clash, headline = own, f"A warp arrives twice at barrier {number} before it completes."
    elif barrier.first and ("c" in op.operands) != ("c" in barrier.first.operands):
        clash, headline = barrier.arrivals[0], f"Barrier {number} mixes bar.red with other forms."
        advice = "Every warp must use a reduction, or none."
    elif early := next((e for e in barrier.earlier_arrivals if not warp.is_after(e)), None):
        clash, headline = (
            early,
            f"This arrival can count toward an earlier use of barrier {number}.",
        )
        if all(event.warp is not warp for event in barrier.earlier_arrivals):
            advice = "Groups that synchronise separately need barrier ids of their own."
    else:
        return
    rows = [
        (warp.label, op.location, "arrives"),
        (clash.warp.label, clash.instruction.location, ""),
    ]
    error = wording.explained("barrier-count", headline, rows, advice)
    if own and op.record in synchronisation.BARRIER_SYNC:
        warp.machine.verdicts.note(error, "arrive-then-sync")  # the count may allow for both
    else:
        warp.machine.verdicts.disorder(error, warp.cta.warps, "named-barrier")


def _gather_lanes(warp: Warp, op: Instruction) -> None:
    """Lanes may go round a form that is not .aligned, if all that they then do is exit."""
    running = warp.running()
    if warp.leavers and warp.leavers[0] & running:
        absent, earlier = warp.leavers
        lanes = wording.plural("lane", lanes_in(absent))
        headline = f"This barrier waits for its warp's {lanes}, which go on to another."
        advice = "Move it out of the `if`, or make the condition the same for the whole warp."
        raise wording.at("divergent-collective", warp, earlier, headline, advice)
    if _is_aligned(op):
        warp.require(op, "this barrier", ALL_LANES)
    elif not warp.is_everyone(running):
        warp.leavers = ALL_LANES & ~running, op
    warp.tick(running)


def _arrive(
    warp: Warp, op: Instruction, a: Any, b: Any, vote: Any = None
) -> tuple[Rendezvous, int]:
    number, threads = warp.first(a), None if b is None else warp.first(b)
    _gather_lanes(warp, op)
    if not 0 <= number < 16 or threads is not None and (threads % 32 or threads <= 0):
        headline = "A named barrier's id is from 0 to 15, and its count a multiple of 32 threads."
        raise wording.at("invalid-instruction", warp, op, headline, f"This one's id is {number}.")
    barrier = warp.cta.barriers.setdefault(number, Rendezvous())
    everyone = 32 * len(warp.cta.warps)
    if not barrier.arrived:
        barrier.expected, barrier.first = threads, op
    elif (barrier.expected or everyone) != (threads or everyone):
        assert barrier.first
        rows = [
            (warp.label, op.location, f"{threads or everyone} threads"),
            (barrier.arrived[0].label, barrier.first.location, f"{_expected(warp.cta, barrier)}"),
        ]
        headline = f"Barrier {number} is used with two different counts at once."
        advice = "Groups that synchronise separately need barrier ids of their own; cta_sync is 0."
        raise wording.explained("barrier-count", headline, rows, advice)
    _check_arrival(warp, op, barrier, number)
    generation = barrier.generation
    barrier.arrived.append(warp)
    barrier.arrivals.append(warp.event(op))
    if op.record in synchronisation.BARRIER_SYNC and _is_aligned(op):
        _check_same_line(barrier.arrivals[-1], barrier)
    if vote is not None:
        barrier.votes.append(np.broadcast_to(vote, 32)[warp.active()])
    warp.release(barrier.gathered)
    warp.record(op, op.record.family, barrier=number, threads=threads or everyone)
    _settle(warp.cta, barrier)
    return barrier, generation


@instruction(synchronisation.BARRIER_ARRIVE)
def arrive(warp: Warp, op: Instruction, a: Any, b: Any) -> None:
    _arrive(warp, op, a, b)


def _joins_late(warp: Warp, op: Instruction, number: int) -> bool:
    """A branch's sides run in turn, so lanes may come to a barrier.sync that has let others by."""
    running = warp.running()
    for index, (passed, absent, clock) in enumerate(() if _is_aligned(op) else warp.met_in_part):
        if passed == number and absent & running == running:
            rest = [(passed, absent ^ running, clock)] * (absent != running)
            warp.met_in_part[index : index + 1] = rest
            warp.leavers = warp.leavers if warp.met_in_part else None
            warp.acquire(clock)
            return True
    return False


@instruction(synchronisation.BARRIER_SYNC)
def synchronise(warp: Warp, op: Instruction, a: Any, b: Any = None, c: Any = None) -> Blocking:
    if warp.met_in_part and c is None and _joins_late(warp, op, warp.first(a)):
        return ()
    barrier, generation = _arrive(warp, op, a, b, c)
    yield Wait(
        op,
        lambda: barrier.generation > generation,
        lambda: (
            f"barrier {warp.first(a)}: {32 * len(barrier.arrived)} of "
            f"{_expected(warp.cta, barrier)} threads"
        ),
        on_cta_barrier=True,
    )
    clock, votes = barrier.outcomes[generation]
    warp.acquire(clock)
    if not warp.is_everyone(warp.running()):
        warp.met_in_part.append((warp.first(a), lane_bits(warp.alive) & ~warp.running(), clock))
    warp.machine.verdicts.settle(warp)
    if c is None:
        return ()
    cast = np.concatenate(votes)
    result = {"and": cast.all(), "or": cast.any(), "popc": cast.sum()}[op.modifiers["op"]]
    return [result.item()]


@instruction(synchronisation.CLUSTER_ARRIVE)
def cluster_arrive(warp: Warp, op: Instruction) -> None:
    warp.require(op, "the cluster barrier", ALL_LANES)
    barrier = warp.cta.cluster.barrier
    if warp in barrier.arrived:
        headline = "This warp arrives at the cluster barrier twice without waiting in between."
        raise wording.at("barrier-count", warp, op, headline)
    warp.cluster_generation = barrier.generation
    barrier.arrived.append(warp)
    warp.signal(op, barrier.gathered, warp.running(), op.modifiers.get("sem") != "relaxed")
    for _, clock in fenced_before(warp, warp.running()):
        join(barrier.gathered, clock)
    warp.record(op, "cluster.arrive")
    _settle_cluster(warp.cta.cluster)


@instruction(synchronisation.CLUSTER_WAIT)
def cluster_wait(warp: Warp, op: Instruction) -> Blocking:
    cluster, generation = warp.cta.cluster, warp.cluster_generation
    if generation is None:
        headline = "This warp waits at the cluster barrier without having arrived."
        advice = "T.cuda.cluster_sync() is a barrier.cluster.arrive and then the wait."
        raise wording.at("barrier-count", warp, op, headline, advice)
    warp.require(op, "the cluster barrier", ALL_LANES)
    barrier = cluster.barrier
    yield Wait(
        op,
        lambda: barrier.generation > generation,
        lambda: f"cluster barrier: {len(barrier.arrived)} of {len(cluster.warps)} warps",
        on_cta_barrier=True,
    )
    warp.converge()
    warp.acquire(barrier.outcomes[generation][0])
    warp.machine.verdicts.settle(warp)
    warp.record(op, "cluster.wait")
