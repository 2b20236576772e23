"""Allocating and freeing tensor memory, by one CTA or a pair (PTX ISA 9.7.16.7)."""

from collections.abc import Generator
from typing import Any

import numpy as np

from autograder.compiler.program import Instruction
from autograder.isa import matrix
from autograder.isa.forms import cta_group
from autograder.simulator import wording
from autograder.simulator.instructions.addressing import shared_span
from autograder.simulator.instructions.registry import instruction
from autograder.simulator.instructions.tensor_memory import (
    GROUPS,
    check_address,
    freed_early,
    require_blackwell,
    without_peer,
)
from autograder.simulator.machine import Cta, Wait, Warp
from autograder.simulator.memories import TMEM_COLUMNS
from autograder.simulator.order import WAITED, Event

Blocking = Generator[Wait, None, None]


def _column_count(warp: Warp, op: Instruction, ncols: Any) -> int:
    require_blackwell(warp, op)
    warp.require(op, op.record.family)
    count = warp.first(ncols)
    if np.any(ncols != count):
        headline = f"Every lane must give {op.record.family} the same number of columns."
        raise wording.at("invalid-instruction", warp, op, headline)
    if count not in (32, 64, 128, 256, 512):
        kind = "resources" if count > TMEM_COLUMNS else "invalid-instruction"
        headline = f"Tensor memory comes in 32, 64, 128, 256 or 512 columns, not {count}."
        raise wording.at(kind, warp, op, headline)
    return count


def _peer(warp: Warp, op: Instruction) -> Cta | None:
    if cta_group(op.modifiers) == 1:
        return None
    ctas = warp.cta.cluster.ctas
    if len(ctas) % 2:
        headline = "cta_group::2 needs a cluster with an even number of CTAs."
        raise wording.at("invalid-instruction", warp, op, headline)
    return ctas[warp.cta.rank ^ 1]


def _meet(event: Event, peer: Cta | None) -> Blocking:
    """Either CTA of a pair may block for the other, or not: so this blocks, and orders nothing."""
    if not peer:
        return
    op = event.instruction
    mine, theirs = event.warp.cta.paired[op.record], peer.paired[op.record]
    mine.append(event)
    if len(theirs) < (turn := len(mine)):
        yield Wait(
            op,
            lambda: len(theirs) >= turn,
            lambda: f"{op.record.family}: CTA {peer.number} has not joined in",
            on_cta_barrier=op.record not in matrix.TMEM_ALLOCATE,
            fault=lambda: without_peer(event, peer),
        )


def _room(cta: Cta, count: int) -> int | None:
    used = {c for first, (n, _) in cta.allocations.items() for c in range(first, first + n, 32)}
    starts = range(0, TMEM_COLUMNS, count)
    return next((c for c in starts if used.isdisjoint(range(c, c + count, 32))), None)


def _no_room(warp: Warp, op: Instruction, count: int) -> Any:
    held = sum(size for size, _ in warp.cta.allocations.values())
    headline = f"{count} more columns of tensor memory do not fit beside the {held} "
    advice = "On a card this waits for ever. Exactly one warp should run the allocation."
    return wording.at("resources", warp, op, headline + "that this CTA holds, of 512.", advice)


@instruction(matrix.TMEM_ALLOCATE)
def allocate(warp: Warp, op: Instruction, dst: Any, ncols: Any) -> Blocking:
    count, cta, peer = _column_count(warp, op, ncols), warp.cta, _peer(warp, op)
    if not cta.may_allocate:
        headline = "This allocates tensor memory after the CTA has given up its permit to."
        error = wording.at("invalid-instruction", warp, op, headline)
        warp.machine.verdicts.fault(error, "allocation-permit")
    _check_allocation(warp, op, count, peer)
    while (first := _room(cta, count)) is None:
        yield Wait(
            op,
            lambda: _room(cta, count) is not None,
            lambda: f"tcgen05.alloc: no room for {count} columns",
            fault=lambda: _no_room(warp, op, count),
        )
    event = warp.event(op)
    cta.allocations[first], cta.last_columns = (count, event), count
    if cta.freed and cta.tensor.shadow:
        cta.tensor.shadow.forget(slice(first, first + count), GROUPS)
    yield from _meet(event, peer)
    owner, offset = shared_span(warp, op, warp.first(dst), 4, 4)
    if owner is not cta:
        headline = "tcgen05.alloc writes its result to the shared memory of its own CTA only."
        raise wording.at("invalid-instruction", warp, op, headline)
    cta.shared.note_write(event, np.array([offset // 4]), 4)
    cta.shared.rows(4)[offset // 4].view(np.uint32)[0] = first
    warp.tick()
    warp.record(op, "tcgen05.alloc", column=first, columns=count).detail["columns"] = count


def _check_allocation(warp: Warp, op: Instruction, count: int, peer: Cta | None) -> None:
    verdicts, last = warp.machine.verdicts, warp.cta.last_columns
    if count > last:
        headline = f"A CTA's allocations should not grow, and this takes {count} after {last}."
        error = wording.at("invalid-instruction", warp, op, headline, "Take the larger one first.")
        verdicts.hazard(error, "allocation-order")
    if peer and not warp.knows_started(peer):
        headline = "A pair allocates tensor memory before it is sure that both CTAs have started."
        advice = "The ISA asks for that. Put a cluster barrier first; a .relaxed one is enough."
        verdicts.note(wording.at("race", warp, op, headline, advice), "pair-start")


@instruction(matrix.TMEM_RELINQUISH)
def relinquish(warp: Warp, op: Instruction) -> Blocking:
    require_blackwell(warp, op)
    warp.require(op, "tcgen05.relinquish_alloc_permit")
    if warp.cta.may_allocate:
        warp.cta.may_allocate = False
        yield from _meet(warp.event(op), _peer(warp, op))


@instruction(matrix.TMEM_FREE)
def free(warp: Warp, op: Instruction, taddr: Any, ncols: Any) -> Blocking:
    count, first, cta = _column_count(warp, op, ncols), warp.first(taddr), warp.cta
    event, peer = warp.event(op), _peer(warp, op)
    if cta.allocations.get(first, (0,))[0] != count:
        _report_unheld(event, first, count)
        return
    check_address(event, cta)
    del cta.allocations[first]
    cta.freed[first] = count, event
    yield from _meet(event, peer)
    if use := _unfinished(warp, cta, first, count):
        warp.machine.verdicts.disorder(freed_early(event, use), (warp, use.warp))
    elif peer:
        _check_peer_is_done(event, peer, first, count)
    _note_unawaited_load(event, first, count)
    warp.record(op, "tcgen05.dealloc", column=first, columns=count)


def _note_unawaited_load(freeing: Event, first: int, count: int) -> None:
    warp, shadow = freeing.warp, freeing.warp.cta.tensor.shadow
    for use in shadow.accesses(slice(first, first + count), GROUPS) if shadow else []:
        unawaited = use.engine == "tcgen05.ld" and warp.time_of(use.actor + WAITED) < use.time
        if unawaited and warp.is_after(use):
            headline = "No tcgen05.wait::ld follows this load before its tensor memory is freed."
            advice = "Using its registers shows that they arrived, but the ISA asks for the wait."
            error = wording.at("missing-fence", use.warp, use.instruction, headline, advice)
            warp.machine.verdicts.note(error, "tcgen05-wait-ld")
            return


def _unfinished(warp: Warp, cta: Cta, first: int, count: int) -> Event | None:
    shadow = cta.tensor.shadow
    uses = shadow.accesses(slice(first, first + count), GROUPS) if shadow else []
    return next((use for use in uses if not warp.is_after(use)), None)


def _check_peer_is_done(freeing: Event, peer: Cta, first: int, count: int) -> None:
    warp, verdicts = freeing.warp, freeing.warp.machine.verdicts
    made = peer.paired[matrix.TMEM_ALLOCATE[0]][: len(warp.cta.paired[matrix.TMEM_FREE[0]])]
    early = next((event for event in made if not warp.is_after(event)), None)
    if not (other := early or _unfinished(warp, peer, first, count)):
        return
    deed = "has allocated it" if early else "has finished with it"
    error = wording.explained(
        "tmem-unallocated",
        f"One CTA of a pair can free its tensor memory before the other {deed}.",
        [
            (warp.label, freeing.instruction.location, "frees it"),
            (other.warp.label, other.instruction.location, "may not have got here"),
        ],
        "A CTA barrier does not reach the peer: put T.cuda.cluster_sync() before tcgen05.dealloc.",
    )
    (verdicts.fault if early else verdicts.hazard)(error, "pair-free")


def _report_unheld(event: Event, first: int, count: int) -> None:
    warp, op = event.warp, event.instruction
    size, earlier = warp.cta.freed.get(first, (0, event))
    advice = "One warp frees each allocation once, with the address and size it was given."
    if size != count:
        held = ", ".join(f"{n} at {c}" for c, (n, _) in warp.cta.allocations.items()) or "none"
        headline = f"This frees {count} columns at {first}, but the CTA holds {held}."
        raise wording.at("tmem-unallocated", warp, op, headline, advice)
    rows = [
        (warp.label, op.location, "frees them"),
        (earlier.warp.label, earlier.instruction.location, "has freed them"),
    ]
    headline = f"These {count} columns of tensor memory are freed twice."
    error = wording.explained("tmem-unallocated", headline, rows, advice)
    warp.machine.verdicts.hazard(error, "repeated-free")
