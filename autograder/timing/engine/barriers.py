"""What warps wait for: mbarriers, named barriers, the cluster's barrier and commit groups."""

from autograder.timing import script as columns
from autograder.timing.card import Figures
from autograder.timing.engine.agenda import push
from autograder.timing.engine.compiling import compiled
from autograder.timing.engine.units import hold, link, note, serve, stall
from autograder.timing.script import Event, Script
from autograder.timing.state import GROUPS, NAMED_BARRIERS, Activity, Record, Stage, State, Unit

# A CTA's barriers are its mbarriers, then the named ones, then the cluster's. These two count
# from the end.
CLUSTER_BARRIER = -1
FIRST_NAMED = CLUSTER_BARRIER - NAMED_BARRIERS


@compiled
def mbarrier_at(script: Script, warp: Record, address: int) -> tuple[int, int]:
    """The CTA that owns an mbarrier, and its number there."""
    owner = warp.cta - warp.rank + (address >> 24) % script.ctas
    return owner, script.barrier_numbers[(address & 0x3FFFF) >> 3]


@compiled
def running_in_cluster(script: Script, state: State, first_cta: int) -> int:
    count = 0
    for cta in range(first_cta, first_cta + script.ctas):
        count += state.running[cta]
    return count


@compiled
def _blame(state: State, warp: Record, barrier: Record, since: float) -> None:
    """If the warp had to wait, its chain of causes goes on from the last arrival's."""
    if barrier.completed > since:
        before = barrier.completed_link
        warp.link = link(state, warp, before, warp.row, Activity.WAITING, barrier.completed)


@compiled
def _pass(state: State, warp: Record, barrier: Record, earliest: float) -> None:
    """Wait for a phase whose end is known already."""
    if barrier.completed > earliest:
        _blame(state, warp, barrier, earliest)
        note(state, warp, warp.row, Activity.WAITING, warp.time, barrier.completed)
        warp.time = barrier.completed
    else:
        hold(state, warp, warp.row, Activity.WAITING, Activity.SIGNALLING, earliest)


@compiled
def _awaited(queue: int) -> Activity:
    if queue == columns.MMAS:
        return Activity.MULTIPLYING
    if queue == columns.NEAR_ACCESSES:
        return Activity.TMEM_ACCESS
    return Activity.LOADING if queue == columns.COPIES else Activity.STORING


@compiled
def settle(
    script: Script, state: State, warp: Record, cause: Activity, cta: int, number: int, time: float
) -> None:
    """`warp` changes a barrier at `time`. If that completes its phase, wake its waiters."""
    barrier = state.barriers[cta, number]
    needed = barrier.count
    if time > barrier.latest:
        barrier.latest = time
        barrier.latest_link = link(state, warp, warp.link, warp.row, cause, time)
    if number == CLUSTER_BARRIER:
        needed = running_in_cluster(script, state, cta)
    elif number < 0 and needed == 0:
        needed = state.running[cta]
    if barrier.arrived > 0 and barrier.arrived >= needed and barrier.bytes == 0:
        barrier.phase += 1
        barrier.arrived, barrier.completed = 0, barrier.latest
        barrier.completed_link = barrier.latest_link
        while barrier.first_waiter:
            waiter = state.warps[barrier.first_waiter - 1]
            barrier.first_waiter = waiter.next_waiter
            _blame(state, waiter, barrier, waiter.since)
            push(state, max(waiter.since, barrier.completed), waiter.index)


@compiled
def _block(warp: Record, barrier: Record) -> None:
    warp.next_waiter, barrier.first_waiter = barrier.first_waiter, warp.index + 1
    warp.stage, warp.since = Stage.BLOCKED.value, warp.time


@compiled
def initialise(script: Script, state: State, warp: Record, address: int, count: int) -> None:
    barrier = state.barriers[mbarrier_at(script, warp, address)]
    barrier.count, barrier.phase = count, 0


@compiled
def signal(
    script: Script,
    state: State,
    card: Figures,
    warp: Record,
    kind: int,
    address: int,
    amount: int,
    detail: int,
) -> None:
    """Arrive on an mbarrier, or deliver bytes to it. `Event` has each kind's operands."""
    owner, number = mbarrier_at(script, warp, address)
    barrier = state.barriers[owner, number]
    delay = card.mbarrier_latency + card.cluster_latency * (owner != warp.cta)
    cause = Activity.SIGNALLING
    if kind == Event.DELIVER:
        barrier.bytes -= amount
        sent = serve(state, warp.sm, Unit.SM_OUT, 0, warp.time, amount / card.sm_store_rate)
        when = sent + delay + card.l2_latency * detail
    elif kind == Event.ARRIVE_AFTER:
        barrier.arrived += amount
        when = max(warp.time + card.mbarrier_latency, state.unfinished[warp.index, detail])
        cause = _awaited(detail) if when > warp.time + card.mbarrier_latency else cause
    else:
        barrier.arrived += amount
        barrier.bytes += detail
        when = warp.time + delay
    settle(script, state, warp, cause, owner, number, when)


@compiled
def wait_for_phase(
    script: Script, state: State, card: Figures, warp: Record, address: int, parity: int
) -> None:
    barrier = state.barriers[warp.cta, mbarrier_at(script, warp, address)[1]]
    if barrier.phase & 1 == parity:
        _block(warp, barrier)
    else:
        _pass(state, warp, barrier, warp.time + card.mbarrier_test_cycles)


@compiled
def meet(
    script: Script, state: State, card: Figures, warp: Record, name: int, warps: int, waits: int
) -> None:
    barrier = state.barriers[warp.cta, FIRST_NAMED + name]
    barrier.count = warps
    barrier.arrived += 1
    when = max(warp.time, state.unfinished[warp.index, columns.NEAR_ACCESSES])
    when = when + card.barrier_latency + card.barrier_warp_cycles * (warps or script.warps)
    if waits:
        _block(warp, barrier)
    settle(script, state, warp, Activity.SIGNALLING, warp.cta, FIRST_NAMED + name, when)


@compiled
def fence(state: State, card: Figures, warp: Record) -> None:
    stored = state.unfinished[warp.index, columns.THREAD_STORES] - card.l2_latency
    stall(state, warp, warp.row, max(warp.time, stored) + card.fence_cycles)


@compiled
def arrive_in_cluster(script: Script, state: State, card: Figures, warp: Record) -> None:
    first_cta = warp.cta - warp.rank
    barrier = state.barriers[first_cta, CLUSTER_BARRIER]
    barrier.arrived += 1
    warp.cluster_phase = barrier.phase
    when = warp.time + card.cluster_latency / 2  # one way
    settle(script, state, warp, Activity.SIGNALLING, first_cta, CLUSTER_BARRIER, when)


@compiled
def wait_in_cluster(script: Script, state: State, warp: Record) -> None:
    barrier = state.barriers[warp.cta - warp.rank, CLUSTER_BARRIER]
    if barrier.phase == warp.cluster_phase:
        _block(warp, barrier)
    else:
        _pass(state, warp, barrier, warp.time)


@compiled
def commit_group(state: State, warp: Record, last_queue: int) -> None:
    """A group of bulk stores can be awaited until it is read, or until it is done."""
    for queue in range(last_queue - (last_queue == columns.STORES_DONE), last_queue + 1):
        group = state.commits[warp.index, queue] % GROUPS
        state.groups[warp.index, queue, group] = state.unfinished[warp.index, queue]
        state.commits[warp.index, queue] += 1


@compiled
def drain(state: State, warp: Record, queue: int, pending: int) -> None:
    group = (state.commits[warp.index, queue] - 1 - min(pending, GROUPS - 1)) % GROUPS
    done = state.groups[warp.index, queue, group]
    if queue == columns.NEAR_ACCESSES:  # which are in no groups
        done = state.unfinished[warp.index, queue]
    hold(state, warp, warp.row, Activity.WAITING, _awaited(queue), done)
