"""The likely cause of a race, and what would cure it."""

from typing import TYPE_CHECKING

from autograder.compiler.program import Branch
from autograder.isa.record import Completion, Proxy
from autograder.simulator import phases
from autograder.simulator.order import RAN, SOURCE_READ, Event
from autograder.simulator.outline import WAITS
from autograder.simulator.phases import Advice
from autograder.simulator.shadow import Conflict
from autograder.simulator.threads import lanes_in
from autograder.simulator.wording import plural

if TYPE_CHECKING:
    from autograder.simulator.memories import Memory

_UNFINISHED = {
    ("TMA", True): "A TMA load has landed only for those who have waited on its mbarrier, in the "
    "right phase and slot.",
    ("TMA", False): "A TMA store reads its tile after it is issued, so all writers must meet at a "
    "barrier first. Before the tile is reused, the issuing thread must commit the group and wait "
    "for it to drain, and the others must wait for that thread.",
    ("MMA", True): "An MMA's result is there only for those who have waited for its commit, and "
    "stays only if the next tile's first MMA waits until they have read it.",
    ("MMA", False): "An MMA reads its operands after it is issued. Release the slot only once the "
    "MMA has finished, and refill it only after that release.",
    ("cp.async", True): "A cp.async has landed only after its group is committed and waited for "
    "with cp.async.wait_group, and for other threads only after a barrier that follows.",
    ("tcgen05.ld", False): "A tcgen05.ld has finished only after tcgen05.wait::ld, and for other "
    "warps only after a barrier that follows.",
    ("tcgen05.st", True): "A tcgen05.st has finished only after tcgen05.wait::st, and for other "
    "warps only after a barrier that follows.",
}
_UNFINISHED_WGMMA = (
    "A wgmma reads its operands until wgmma.commit_group and a wgmma.wait_group have covered it. "
    "Release the slot only after that wait, and refill it only after that release."
)


def for_race(memory: "Memory", found: Conflict, event: Event, writes: bool) -> Advice:
    earlier, warp = found.earlier, event.warp
    if earlier.warp.machine is not warp.machine:
        return [], (
            "A dependent launch may start before the one ahead has finished. Each thread must "
            "run griddepcontrol.wait before it touches what an earlier launch uses."
        )
    if earlier.engine == "TMA" and _only_read_its_source(earlier, event):
        return [], (
            "The .read form of cp.async.bulk.wait_group waits only until a store has read its "
            "shared memory. Before others are told of the data, wait without .read."
        )
    if earlier.warp.cta.cluster is not warp.cta.cluster:
        return _through_a_flag(earlier, event) or ([], _between_clusters(earlier, event))
    for diagnose in (_only_some_lanes_waited, _committed_by_another, _weak_handover):
        if diagnosis := diagnose(earlier, event):
            return diagnosis
    if not earlier.engine and (not event.engine or earlier.warp is warp):
        return _between_threads(earlier, event)
    if cause := phases.likely_cause([earlier.warp, warp]):
        return cause
    if earlier.engine == "TMA" and memory.space == "global":
        return [], (
            "TMA reaches global memory after it is issued. Check that the two are meant to "
            "cover the same elements; if so, wait for the first to finish."
        )
    if found.earlier_writes and writes and memory.space == "tensor":
        advice = (
            "Both write these columns. Check that the tiles' columns are meant to overlap, and "
            "if so that the second writer waits until the first one's values have been used."
        )
    elif earlier.instruction.record.completion is Completion.WGMMA_GROUP:
        advice = _UNFINISHED_WGMMA
    elif (earlier.engine, found.earlier_writes) in _UNFINISHED:
        advice = _UNFINISHED[earlier.engine, found.earlier_writes]
    else:
        return _between_threads(earlier, event)
    if earlier.engine == "TMA" and not found.earlier_writes:
        if not earlier.warp.is_after(earlier):
            return [], f"{advice} No cp.async.bulk.wait_group has covered this store yet."
        return [], f"{advice} {_barrier_between(earlier, event)}"
    strangers = earlier.warp is not warp and warp.time_of(earlier.warp.actor + RAN) < earlier.issued
    together = not warp.machine.outline.are_apart(earlier.instruction, event.instruction)
    if together and earlier.warp is not warp and (strangers and writes or _is_own_wait(earlier)):
        advice += (
            f" Other warps learn of it only through a barrier. {_barrier_between(earlier, event)}"
        )
    return [], advice + _last_waits(earlier, event)


def _is_own_wait(earlier: Event) -> bool:
    """Whether only its own thread can wait for it, so that a barrier must tell the others."""
    groups = Completion.COPY_GROUP, Completion.WGMMA_GROUP, Completion.TCGEN05_WAIT
    return earlier.instruction.record.completion in groups


def _only_read_its_source(store: Event, event: Event) -> bool:
    if store.instruction.record.completion is not Completion.BULK_GROUP:
        return False
    return event.warp.time_of(store.actor + SOURCE_READ) >= store.time


def _between_clusters(earlier: Event, event: Event) -> str:
    if earlier.engine == event.engine == "atomic":
        return "Accesses are atomic only within their scope: use .gpu between these CTAs."
    return (
        "CTAs run in any order, so each element needs one owner: check how the index uses the "
        "CTA's id."
    )


def _through_a_flag(earlier: Event, event: Event) -> Advice | None:
    """Says which half is missing, where two CTAs have used atomics around the accesses."""
    given, taken = earlier.warp.cta.last_flag, event.warp.cta.last_flag
    if earlier.engine == "atomic":
        return None
    for warp in event.warp.cta.warps:
        for clock, read in warp.observed.values():
            if clock.get(earlier.actor + RAN, 0) >= earlier.time:
                return [(warp.label, read.instruction.location, "does not acquire")], (
                    "An acquire is missing: make this read .acquire or .acq_rel at .gpu scope, or "
                    "follow it with T.cuda.thread_fence(), before the barrier that follows."
                )
    if not given or not (taken or event.warp.is_after(given)):
        return None
    return [(given.warp.label, given.instruction.location, "does not release it")], (
        "If this flag hands it over, a release is missing: the writers must meet at a barrier, and "
        "then the flag's write must be .release or .acq_rel, or follow T.cuda.thread_fence(). Both "
        f"sides need .gpu scope. Otherwise: {_between_clusters(earlier, event)}"
    )


def _only_some_lanes_waited(earlier: Event, event: Event) -> Advice | None:
    for lanes, clock in event.warp.strands.items():
        if clock.get(earlier.actor, 0) >= earlier.time:
            return [], (
                f"Only {plural('lane', lanes_in(lanes))} of {event.warp.label} waited for it. "
                "Let every lane wait, or put T.cuda.warp_sync() after the wait."
            )
    return None


def _weak_handover(earlier: Event, event: Event) -> Advice | None:
    """The accesses are in order in time, but what lies between them does not order memory."""
    one, other = earlier.warp, event.warp
    by_thread = earlier.actor in one.tracks and earlier.time <= one.tracks[earlier.actor].time
    if not by_thread or one is other or other.time_of(one.actor + RAN) < earlier.issued:
        return None
    signals = [(one, op, *how) for op, how in one.signals.items() if how[0] >= earlier.issued]
    signals += [(other, op, *how) for op, how in other.signals.items() if op.record in WAITS]
    # A copy's signal is the least likely to have been meant as the hand-over.
    signals.sort(key=lambda signal: (signal[1].record.proxy is Proxy.ASYNC, *signal[:1:-1]))
    for warp, op, _, lanes in signals:
        if not lanes:
            return [(warp.label, op.location, "orders no memory")], (
                "A .relaxed arrival or wait carries no data with it, nor does a copy's signal. "
                "Hand the data over with an arrival that releases and a wait that acquires."
            )
        return [(warp.label, op.location, f"only {plural('lane', lanes_in(lanes))} arrives")], (
            "An arrival speaks only for its own thread. Put T.cuda.warp_sync() before it, or let "
            "every lane arrive and raise the barrier's count."
        )
    return None


def _committed_by_another(earlier: Event, event: Event) -> Advice | None:
    commit, issuer = earlier.warp.cta.empty_commit, earlier.warp
    for mma in (earlier, event) if commit else ():
        queues = [q for key, q in mma.warp.queues.items() if key[0] == "tensor core"]
        if any(queue.actor == mma.actor and not queue.committed for queue in queues):
            return [(commit.warp.label, commit.instruction.location, "commits nothing")], (
                "A tcgen05.commit covers only the MMAs of the thread that runs it. The thread of "
                f"{issuer.label} that multiplies must commit too."
            )
    return None


def _between_threads(earlier: Event, event: Event) -> Advice:
    if earlier.warp is event.warp:
        return [], "Lanes of one warp need T.cuda.warp_sync() between them, or separate elements."
    outline = event.warp.machine.outline
    if outline.are_apart(earlier.instruction, event.instruction) and event.warp.cta.mbarriers:
        advice = "One role must signal an mbarrier after its access, and the other wait before its."
        return phases.likely_cause([earlier.warp, event.warp]) or (
            [],
            advice + _last_waits(earlier, event),
        )
    return [], f"Either can happen first. {_barrier_between(earlier, event)}"


def _barrier_between(earlier: Event, event: Event) -> str:
    one, other = earlier.warp, event.warp
    shared = other.machine.outline.enclosing(earlier.instruction, event.instruction)
    in_role = any(isinstance(statement, Branch) for statement, _ in shared or ())
    if one.cta is not other.cta:
        return "They are in different CTAs, so T.cuda.cluster_sync() must come between them."
    if shared is None:
        return "Put T.cuda.cta_sync() between them, outside the `if`, or signal with an mbarrier."
    if in_role and one.index // 4 == other.index // 4 and len(one.cta.warps) > 4:
        return "Within one warpgroup's role, the barrier is T.cuda.warpgroup_sync(id)."
    if in_role and one.index // 4 != other.index // 4 and one.cta.mbarriers:
        return (
            "Give each warpgroup a part of its own, or let them meet. Within a role, that takes a "
            "named barrier that counts just its threads: T.ptx.bar.sync(id, threads)."
        )
    return "Put T.cuda.cta_sync() between them, where every thread reaches it."


def _last_waits(earlier: Event, event: Event) -> str:
    """Names the barriers that were meant to order two accesses."""
    barriers = [warp.last_barrier for warp in (event.warp, earlier.warp) if warp.last_barrier]
    for cta in event.warp.cta.cluster.ctas:
        barriers += [b for b in cta.mbarriers.values() if b.actor in (earlier.actor, event.actor)]
    names = dict.fromkeys(f"`{barrier.buffer}`" for barrier in barriers if barrier.buffer)
    if not names:
        return ""
    return f" Check the slot and phase of {' and '.join(names)}, and where each is signalled."
