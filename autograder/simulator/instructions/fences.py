"""Fences, and the order that releases and acquires carry through memory (PTX ISA 8.8)."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from autograder.compiler.program import Instruction
from autograder.isa import matrix, synchronisation
from autograder.isa.memory import REDUCTION
from autograder.simulator.instructions.registry import instruction
from autograder.simulator.machine import Fence, Warp
from autograder.simulator.order import FENCED, RAN, TENSOR_FENCED, Clock, join

_WIDTHS = {"cta": 1, "cluster": 2}  # any other scope takes in the whole card


def _scopes(warp: Warp, op: Instruction) -> list[Any]:
    """The groups of threads that an instruction's scope takes in, narrowest first."""
    return [warp.cta, warp.cta.cluster, None][: _WIDTHS.get(op.modifiers.get("scope", ""), 3)]


def _by_address(warp: Warp, addresses: Any) -> dict[int, int]:
    """The running lanes that name each address."""
    if type(addresses) is not np.ndarray:
        return {int(addresses): warp.running()}
    lanes: dict[int, int] = {}
    for lane, address in warp.each(addresses):
        lanes[address] = lanes.get(address, 0) | 1 << lane
    return lanes


def fenced_before(warp: Warp, lanes: int) -> Iterator[tuple[Fence, Clock]]:
    """What a relaxed write by `lanes` releases, thanks to fences that came before it.

    A fence counts if it is the thread's own, or if a barrier lies between the two.
    """
    for (other, _), fence in warp.cta.fences.items():
        time = fence.event.time
        made = fence.lanes if warp.time_of(other.actor) >= time else fence.lanes & lanes
        if made and (other is warp or warp.time_of(other.actor) >= time):
            yield fence, fence.seen | {other.share(other.accesses, made): time}


def publish(warp: Warp, op: Instruction, addresses: Any) -> None:
    """A release, or a write after a fence, passes on what its thread had done."""
    releases, scopes = op.modifiers.get("sem") in ("release", "acq_rel"), _scopes(warp, op)
    warp.cta.last_flag = warp.event(op, "atomic")
    if not (releases or warp.cta.fences):
        return
    for address, lanes in _by_address(warp, addresses).items():
        if releases:
            passed: Clock = {}
            warp.release(passed, lanes)
            parts = [(len(scopes), passed)]
        else:
            fences = fenced_before(warp, lanes)
            parts = [(len(_scopes(warp, f.event.instruction)), clock) for f, clock in fences]
        for width, clock in parts:
            for scope in scopes[:width]:
                join(warp.machine.published.setdefault((address, scope), {}), clock)


def observe(warp: Warp, op: Instruction, addresses: Any) -> None:
    """An acquire takes in what was published; a relaxed read keeps it for a later fence."""
    warp.cta.last_flag = warp.event(op, "atomic")
    if not warp.machine.published or op.record in REDUCTION:
        return
    acquires = op.modifiers.get("sem") in ("acquire", "acq_rel")
    for address, lanes in _by_address(warp, addresses).items():
        for scope in _scopes(warp, op):
            if not (published := warp.machine.published.get((address, scope))):
                continue
            if acquires:
                warp.acquire(published, lanes)
            else:
                warp.observed[address, scope] = published, warp.event(op, "atomic")


@instruction(synchronisation.FENCE)
def fence(warp: Warp, op: Instruction) -> None:
    scopes, kind = _scopes(warp, op), op.modifiers.get("sem")
    for source in [key for key in warp.observed if key[1] in scopes and kind != "release"]:
        warp.acquire(warp.observed.pop(source)[0])
    if kind != "acquire":
        warp.cta.fences[warp, len(scopes)] = Fence(warp.event(op), warp.running(), warp.known())
        warp.advance()


@instruction(synchronisation.PROXY_FENCE)
def proxy_fence(warp: Warp, op: Instruction) -> None:
    for space, tag in FENCED.items() if op.modifiers["proxykind"] == "async" else ():
        if (op.modifiers["space"] or space).startswith(space):
            warp.fence(tag)
            queues = warp.cta.cluster.tensor_queues if space == "shared" else ()
            warp.acquire({actor + tag: warp.time_of(actor) for actor in queues})
    warp.record(op, "fence.proxy")


@instruction(synchronisation.INIT_FENCE)
def init_fence(warp: Warp, op: Instruction) -> None:
    for barrier in warp.cta.mbarriers.values():
        if barrier.made.warp is warp and barrier.maker & warp.running():
            barrier.is_fenced = True


@instruction(matrix.TENSOR_FENCE)
def tensor_fence(warp: Warp, op: Instruction) -> None:
    if "before" in op.modifiers["action"]:
        warp.clock[warp.actor + TENSOR_FENCED] = warp.clock[warp.actor + RAN]
        warp.advance()
    else:
        warp.tensor_fenced = [clock.copy() for clock in warp.clocks()]
