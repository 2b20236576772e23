"""The instructions that work on mbarriers."""

from collections.abc import Generator
from typing import Any

import numpy as np

from autograder.compiler.program import RANK_SHIFT, Instruction
from autograder.isa import synchronisation
from autograder.simulator import wording
from autograder.simulator.instructions.addressing import shared_span
from autograder.simulator.instructions.atomics import poll
from autograder.simulator.instructions.mbarrier import MAX_COUNT, MBarrier
from autograder.simulator.instructions.registry import instruction
from autograder.simulator.machine import Cta, Wait, Warp
from autograder.simulator.order import join
from autograder.simulator.verdicts import SET_UP

_CELL = 8  # an mbarrier's bytes


def find(warp: Warp, op: Instruction, address: int, region: Any = None) -> MBarrier:
    cta = warp.cta
    barrier: MBarrier | None = cta.mbarriers.get(address - (cta.rank << RANK_SHIFT))
    if not barrier or region and not region.start <= address % (1 << RANK_SHIFT) < region.end:
        cta, offset = shared_span(warp, op, address, _CELL, _CELL, region)
        barrier = cta.mbarriers.get(offset)
        if not barrier:
            headline = (
                f"An mbarrier in {cta.shared.place(offset)} is used before it is initialised."
            )
            scope = "cta_sync" if cta is warp.cta else "cluster_sync"
            advice = f"One thread must init it, and T.cuda.{scope}() must follow."
            raise wording.at("barrier-uninitialised", warp, op, headline, advice)
    if barrier.damage:
        warp.machine.verdicts.fault(barrier.damage, "mbarrier-overwritten")
    if warp not in barrier.users:
        barrier.users.add(warp)
        _check_published(warp, op, barrier)
    return barrier


def _check_published(warp: Warp, op: Instruction, barrier: MBarrier) -> None:
    made, verdicts = barrier.made, warp.machine.verdicts
    is_after = warp.is_after(made)
    if is_after and barrier.is_fenced or not warp.unseen(made, 0, lambda: (None, None), None):
        return
    if is_after:
        advice = "Only a .relaxed barrier lies between: put fence.mbarrier_init after the init."
    else:
        scope = "cta_sync" if made.warp.cta is warp.cta else "cluster_sync"
        advice = f"Put a T.cuda.{scope}() between the init and the first use."
        if made.warp.cta is warp.cta and len(warp.cta.cluster.ctas) > 1:
            advice += " If other CTAs use it too, that must be T.cuda.cluster_sync()."
    rows = [(warp.label, op.location, "uses it"), (made.warp.label, made.instruction.location, "")]
    headline = f"{barrier.name} can be used before its initialisation is visible."
    error = wording.explained("barrier-uninitialised", headline, rows, advice)
    if is_after:
        verdicts.hazard(error, "init-fence", SET_UP)
    elif made.warp.cta is not warp.cta:
        verdicts.hazard(error, "cluster-init", SET_UP)
    else:
        verdicts.derailment(error, warp.cta.warps)


def _require_own(warp: Warp, op: Instruction, owner: Cta) -> None:
    if owner is not warp.cta:
        headline = f"This {op.record.family} works only on an mbarrier of the thread's own CTA."
        advice = "Another CTA's takes only arrivals and expected bytes, spelt .shared::cluster."
        raise wording.at("invalid-instruction", warp, op, headline, advice)


def _per_barrier(
    warp: Warp, op: Instruction, addr: Any, amount: Any
) -> list[tuple[MBarrier, int, int]]:
    """The barriers that the running lanes name, each with those lanes and their amounts' sum."""
    sums: dict[int, tuple[int, int]] = {}
    if np.ndarray in (type(addr), type(amount)):
        for lane, address, each in warp.each(addr, amount):
            lanes, total = sums.get(address, (0, 0))
            sums[address] = lanes | 1 << lane, total + each
    else:
        sums[int(addr)] = warp.running(), int(amount) * warp.running().bit_count()
    found = [(find(warp, op, address, op.target), *sums[address]) for address in sums]
    for barrier, _, _ in found if op.modifiers.get("space") in ("shared", "shared::cta") else ():
        _require_own(warp, op, barrier.cta)
    return found


@instruction(synchronisation.MBARRIER_INIT)
def initialise(warp: Warp, op: Instruction, addr: Any, count: Any) -> None:
    for lane, address, arrivals in warp.each(addr, count):
        if not 1 <= arrivals <= MAX_COUNT:
            headline = f"An mbarrier's count must be from 1 to {MAX_COUNT:,}, not {arrivals}."
            raise wording.at("barrier-count", warp, op, headline)
        cta, offset = shared_span(warp, op, address, _CELL, _CELL, op.target)
        _require_own(warp, op, cta)
        event, old = warp.event(op, "mbarrier"), cta.mbarriers.get(offset)
        if old:
            old.end(event)
        if old and warp.machine.verdicts.is_new("repeated-init", op):
            headline = f"{old.name} is initialised while it is already an mbarrier."
            advice = "One thread inits it, once. To start it afresh, run mbarrier.inval first."
            error = wording.at("barrier-uninitialised", warp, op, headline, advice)
            warp.machine.verdicts.hazard(error, "repeated-init", "repeated")
        cta.shared.reserve(event, offset // _CELL, _CELL)
        barrier = cta.mbarriers[offset] = MBarrier(cta, offset, arrivals, event, lane)
        barrier.record(warp, op, "mbarrier.init")


@instruction(synchronisation.MBARRIER_INVALIDATE)
def invalidate(warp: Warp, op: Instruction, addr: Any) -> None:
    for address in {address for _, address in warp.each(addr)}:
        barrier = find(warp, op, address)
        _require_own(warp, op, barrier.cta)
        barrier.end(warp.event(op))
        offset = address % (1 << RANK_SHIFT)
        del warp.cta.mbarriers[offset]
        warp.cta.shared.reserve(None, offset // _CELL, _CELL)


@instruction(synchronisation.MBARRIER_EXPECT)
def expect_bytes(warp: Warp, op: Instruction, addr: Any, tx_count: Any) -> None:
    for barrier, _, size in _per_barrier(warp, op, addr, tx_count):
        barrier.expect(warp, op, size)


@instruction(synchronisation.MBARRIER_COMPLETE)
def complete_bytes(warp: Warp, op: Instruction, addr: Any, tx_count: Any) -> None:
    for barrier, _, size in _per_barrier(warp, op, addr, tx_count):
        barrier.excuse(warp, op, size)
        barrier.record(warp, op, op.record.family)


@instruction(synchronisation.MBARRIER_ARRIVE)
def arrive(warp: Warp, op: Instruction, addr: Any, count: Any = 1, tx_count: Any = None) -> Any:
    if tx_count is not None:
        expect_bytes(warp, op, addr, tx_count)
    for barrier, lanes, arrivals in _per_barrier(warp, op, addr, count):
        if arrivals < 1:
            raise wording.at("barrier-count", warp, op, "An arrival's count must be at least 1.")
        phase = barrier.phase
        barrier.arrive(warp, op, arrivals, lanes=lanes)
        barrier.record(warp, op, "mbarrier.arrive", arrivals=arrivals)
    return [phase]


@instruction(synchronisation.MBARRIER_AFTER_COPIES)
def arrive_after_copies(warp: Warp, op: Instruction, addr: Any) -> None:
    queue = warp.queue("cp.async")
    queue.committed += 1
    for barrier, lanes, arrivals in _per_barrier(warp, op, addr, 1):
        copies = {warp.share(warp.tracks[queue.actor], lanes): queue.committed}
        if op.modifiers["noinc"]:
            barrier.arrive(warp, op, arrivals, copies, lanes)
        else:
            join(barrier.gathered, copies)


def _wanted(warp: Warp, op: Instruction, addr: Any, phase: Any) -> list[tuple[MBarrier, int, int]]:
    """The barriers that the running lanes look at, each with a parity and those lanes."""
    asked: dict[tuple[int, int], int] = {}
    if np.ndarray in (type(addr), type(phase)):
        for lane, address, parity in warp.each(addr, phase):
            asked[address, parity] = asked.get((address, parity), 0) | 1 << lane
    else:
        asked[int(addr), int(phase)] = warp.running()
    wanted = []
    for (address, parity), lanes in asked.items():
        barrier = find(warp, op, address, op.target)
        _require_own(warp, op, barrier.cta)
        if parity >> 1 and "phase" in op.operands and warp.machine.verdicts.is_new("parity", op):
            headline = f"The ISA allows a wait the parities 0 and 1, and this one gets {parity}."
            error = wording.at("invalid-instruction", warp, op, headline, "Its low bit is used.")
            warp.machine.verdicts.note(error, "parity-range")
        wanted.append((barrier, parity & 1, lanes))
    return wanted


@instruction(synchronisation.MBARRIER_WAIT)
def wait(warp: Warp, op: Instruction, addr: Any, phase: Any) -> Generator[Wait, None, None]:
    for barrier, parity, lanes in _wanted(warp, op, addr, phase):
        seen = barrier.phase_seen(warp, op, parity)
        if seen is None:
            seen = barrier.phase + 1
            yield _blocked(warp, op, barrier, parity)
            if barrier.phase > seen:
                barrier.overrun(warp, op, next(iter(barrier.earlier_arrivals.values())))
        barrier.observe(warp, op, parity, seen, lanes)


def _blocked(warp: Warp, op: Instruction, barrier: MBarrier, parity: int) -> Wait:
    phase = barrier.phase

    def describe() -> str:
        barrier.record(warp, op, "mbarrier.wait", parity=parity, blocked=True)
        return f"{barrier.state()}; awaits parity {parity}"

    def fault() -> Any:
        return None if barrier.pending or barrier.phase else barrier.wrong_bytes()

    return Wait(op, lambda: barrier.phase > phase, describe, barrier=barrier, fault=fault)


@instruction(synchronisation.MBARRIER_TEST)
def test(
    warp: Warp, op: Instruction, addr: Any, phase: Any = None, state: Any = None
) -> Generator[Wait, None, Any]:
    wanted, passed = _wanted(warp, op, addr, state if phase is None else phase), 0
    for barrier, parity, lanes in wanted:
        if (seen := barrier.phase_seen(warp, op, parity)) is None:
            pause = poll(op, barrier.state)
            pause.barrier = barrier
            yield pause
            seen = barrier.phase_seen(warp, op, parity)
        if seen is not None:
            barrier.observe(warp, op, parity, seen, lanes)
            passed |= lanes
    return [bool(passed) if len(wanted) == 1 else passed >> np.arange(32) & 1 == 1]
