"""Clusters take seats on the SMs in launch order, and leave them when their last warp ends."""

from autograder.timing.card import Figures
from autograder.timing.engine.agenda import push
from autograder.timing.engine.barriers import (
    CLUSTER_BARRIER,
    FIRST_NAMED,
    running_in_cluster,
    settle,
)
from autograder.timing.engine.compiling import compiled
from autograder.timing.engine.units import finish_at, link, serve
from autograder.timing.script import Script
from autograder.timing.state import Activity, Record, Stage, State, Unit


@compiled
def _admits(script: Script, state: State, seat: int) -> bool:
    """Whether a cluster is left for this seat. One of the last wave uses up its SMs' quota."""
    totals, sms = state.totals, seat % len(state.quotas)
    in_last_wave = totals.launched >= script.clusters - totals.last_wave
    if totals.launched >= script.clusters or in_last_wave and not state.quotas[sms]:
        return False
    state.quotas[sms] -= in_last_wave
    return True


@compiled
def launch(script: Script, state: State, card: Figures, seat: int, time: float) -> None:
    if not _admits(script, state, seat):
        return
    cluster, per_cluster = state.totals.launched, script.ctas * script.warps
    state.totals.launched += 1
    begin = serve(state, 0, Unit.DISPATCH, 0, time, card.cta_dispatch_cycles * script.ctas)
    for cta in range(seat * script.ctas, (seat + 1) * script.ctas):
        state.running[cta] = script.warps
        for barrier in state.barriers[cta]:
            barrier.count = barrier.arrived = barrier.bytes = barrier.phase = 0
            barrier.latest = barrier.completed = 0
    for place in range(per_cluster):
        warp = state.warps[seat * per_cluster + place]
        warp.cluster, warp.row, warp.stage = cluster, script.starts[place], Stage.WORKING.value
        warp.open_line = warp.store_runs = 0
        warp.link = link(state, warp, state.totals.last_link, warp.row, Activity.STARTING, begin)
        push(state, begin, warp.index)


@compiled
def retire(script: Script, state: State, warp: Record) -> bool:
    """End a warp, which barriers no longer wait for. Gives whether its seat is now empty."""
    first_cta = warp.cta - warp.rank
    state.running[warp.cta] -= 1
    finish_at(state, warp, warp.time, -1)
    if warp.traced and warp.time >= state.links[state.totals.last_link].end:
        state.totals.last_link = warp.link
    settle(script, state, warp, Activity.SIGNALLING, warp.cta, FIRST_NAMED, warp.time)
    settle(script, state, warp, Activity.SIGNALLING, first_cta, CLUSTER_BARRIER, warp.time)
    return running_in_cluster(script, state, first_cta) == 0
