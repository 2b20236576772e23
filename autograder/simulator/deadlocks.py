"""Explains why warps can never continue, starting from the wait that holds up the rest."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from autograder.core.findings import KernelError
from autograder.simulator import phases, wording
from autograder.simulator.machine import Cluster, Wait, Warp
from autograder.simulator.outline import Side
from autograder.simulator.phases import Advice

Waits = Mapping[Warp, Wait]


def report(cluster: Cluster, waits: Waits) -> KernelError:
    roots = _roots(waits)
    # Warps at a CTA-wide barrier are mostly waiting for the ones that are really stuck.
    order = sorted(waits, key=lambda warp: (warp not in roots[:1], waits[warp].on_cta_barrier))
    for warp in order:
        if warp in roots and (error := waits[warp].fault()):
            return error
    rows = _rows(cluster, {warp: waits[warp] for warp in order})
    gone = [warp.index for warp in order[0].cta.warps if warp.finished]
    if gone and all(wait.on_cta_barrier for wait in waits.values()):
        headline = f"A barrier waits for {wording.plural('warp', gone)}, which never reach it."
        return wording.explained("divergent-collective", headline, rows, wording.EVERY_WARP)
    count = f"{len(waits)} warps" if len(waits) > 1 else "1 warp"
    if early := phases.passed_too_soon(cluster.warps):
        rows, advice = early[0] + rows, early[1]
    else:
        more, advice = _advice(order[0], waits)
        rows[1:1] = more
        advice = f"{advice} {phases.never_awaited(cluster)}"
    return wording.explained("deadlock", f"Deadlock: {count} can never continue.", rows, advice)


def _rows(cluster: Cluster, waits: Waits) -> list[wording.Row]:
    groups: dict[tuple[Any, ...], list[Warp]] = defaultdict(list)
    for warp, wait in waits.items():
        groups[warp.cta, wait.op.location, wait.describe()].append(warp)
    return [
        (
            f"CTA {cta.number} " * (len(cluster.ctas) > 1)
            + wording.plural("warp", (warp.index for warp in warps)),
            location,
            state,
        )
        for (cta, location, state), warps in groups.items()
    ]


def _signallers(waiter: Warp, waits: Waits) -> list[Warp]:
    """The stuck warps that `waiter` is waiting for."""
    wait, outline = waits[waiter], waiter.machine.outline
    if wait.on_cta_barrier:
        return [warp for warp, other in waits.items() if other.op is not wait.op]
    if not wait.barrier:
        return []
    found: list[Warp] = []
    for arrival in outline.arrivals(wait.barrier.buffer) or outline.arrivals(""):
        near = {warp: outline.nearness(other.op, arrival) for warp, other in waits.items()}
        nearest = max((depth for depth in near.values() if depth is not None), default=-1)
        found += [warp for warp, depth in near.items() if depth == nearest]
    return found


def _roots(waits: Waits) -> list[Warp]:
    """The warps that wait only for each other, or for nobody, with the likeliest culprit first."""
    awaited = {warp: set(_signallers(warp, waits)) for warp in waits}
    for via in waits:
        for others in awaited.values():
            if via in others:
                others |= awaited[via]

    def innocence(warp: Warp) -> tuple[Any, ...]:
        wait, outline = waits[warp], warp.machine.outline
        if wait.on_cta_barrier:
            return (2 if outline.is_guarded(wait.op) else 4,)
        if not wait.barrier:
            return (0,)
        barrier = wait.barrier
        return 1 if barrier.arrivals else 3, bool(barrier.phase), outline.side(wait.op)

    roots = [warp for warp in waits if all(warp in awaited[other] for other in awaited[warp])]
    return sorted(roots, key=innocence)


def _advice(root: Warp, waits: Waits) -> Advice:
    wait, outline = waits[root], root.machine.outline
    if wait.on_cta_barrier:
        return [], wording.EVERY_WARP
    if not wait.barrier:
        return [], wait.advice()
    barrier, stuck = wait.barrier, _signallers(root, waits)
    name, made = barrier.name, barrier.made
    if not barrier.pending:
        return [], (
            f"{name} is short of bytes: a copy that should signal it is never issued."
            f"{phases.answers(barrier)}"
        )
    if barrier.arrivals:
        row = (made.warp.label, made.instruction.location, f"count {barrier.count}")
        return [row], f"{name} is still short of arrivals: compare its count with who arrives."
    if not outline.arrivals(barrier.buffer) and not (barrier.phase or stuck):
        return [], (
            f"Nothing arrives on {name}. The role whose work this warp awaits must signal it."
        )
    opening = (
        f"The root is the wait on {name}: it awaits parity {barrier.phase & 1}, and the barrier "
        f"stays in phase {barrier.phase} because"
    )
    rows, check = phases.starting_phase(root, wait.op)
    if not stuck:
        return rows, (
            f"{opening} no warp is left to signal it. Check that each wait has its arrival, in the "
            f"same slot and CTA. {check}"
        )
    others = wording.plural("warp", (warp.index for warp in stuck))
    opening += f" {others}, which would signal it, cannot get there before this wait has passed."
    if not (barrier.phase or barrier.waits) and outline.side(wait.op) is not Side.CONSUMER:
        return rows, (
            f"{opening} Slots start empty, so a first wait for room must pass, as parity 1 does. "
            f"{check}"
        )
    return rows, f"{opening} Check that each cursor advances once for each use of its slot. {check}"
