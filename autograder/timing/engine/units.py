"""Queueing for a unit, stalling, and the work of an SM's own units."""

from autograder.timing import script as columns
from autograder.timing.card import Figures
from autograder.timing.engine.compiling import compiled
from autograder.timing.script import Script
from autograder.timing.state import Activity, Record, Stage, State, Unit

SHORT_WORK = 40  # cycles; schedulers switch warps every cycle, so this much never waits for more
SLICE = 200  # long work takes turns in pieces of about this many cycles
SHARED_RATE = 128  # bytes per cycle


@compiled
def serve(state: State, sm: int, unit: Unit, scheduler: int, time: float, cycles: float) -> float:
    """When a unit has done `cycles` of work that it was given at `time`."""
    state.busy[unit.value] += cycles
    done = max(state.free[sm, unit.value, scheduler], time) + cycles
    state.free[sm, unit.value, scheduler] = done
    return done


@compiled
def note(
    state: State, warp: Record, row: int, activity: Activity, start: float, end: float
) -> None:
    """Add a span to the timeline, which shows the first CTA."""
    if warp.cta == 0 and warp.cluster == 0 and end > start:  # noqa: SIM102
        if state.totals.spans < len(state.spans):
            span = state.spans[state.totals.spans]
            span.warp, span.row, span.kind = warp.index, row, activity.value
            span.start, span.end = start, end
            state.totals.spans += 1


@compiled
def stall(
    script: Script, state: State, warp: Record, row: int, activity: Activity, until: float
) -> None:
    if until > warp.time:
        tensor_idle_from = max(warp.time, state.free[warp.sm, Unit.TENSOR.value, 0])
        site = script.rows[row, columns.SITE]
        state.stalls[warp.place, site, 0] += until - warp.time
        state.stalls[warp.place, site, 1] += max(0.0, until - tensor_idle_from)
        note(state, warp, row, activity, warp.time, until)
        warp.time = until


@compiled
def await_loads(script: Script, state: State, warp: Record) -> None:
    """Stall for the scoreboards that the row's work needs."""
    awaited, board = script.rows[warp.row, columns.WAITS], 0
    while awaited >> board:
        if awaited >> board & 1:
            row, loaded = state.board_rows[warp.index, board], state.boards[warp.index, board]
            stall(script, state, warp, row, Activity.MEMORY, loaded)
        board += 1


@compiled
def work_one_slice(
    script: Script, state: State, card: Figures, warp: Record, slowdown: float
) -> None:
    """A slice takes as long as its busiest unit or its chain of dependent instructions."""
    work = script.work[warp.row]
    longest = max(work[columns.ISSUE], work[columns.FMA], work[columns.ALU])
    longest = max(longest, work[columns.SPECIAL] * card.special_cycles)
    slices = int(longest / SLICE) + 1
    end = warp.time + work[columns.CHAIN] / slices
    for unit in (Unit.ISSUE, Unit.FMA, Unit.ALU, Unit.SPECIAL):
        cycles = work[unit.value] / slices
        cycles *= card.special_cycles if unit == Unit.SPECIAL else slowdown
        if cycles > 0:
            done = serve(state, warp.sm, unit, warp.scheduler, warp.time, cycles)
            if longest <= SHORT_WORK:
                queue = warp.sm, unit.value, warp.scheduler
                done = max(state.free_of_short[queue], warp.time) + cycles
                state.free_of_short[queue] = done
            end = max(end, done)
    note(state, warp, warp.row, Activity.COMPUTE, warp.time, end)
    warp.time, warp.slices = end, (warp.slices + 1) % slices
    if warp.slices == 0:
        warp.stage = Stage.WORKED.value


@compiled
def access_shared(
    script: Script, state: State, card: Figures, warp: Record, wavefronts: int, remote: int
) -> float:
    accepted = serve(state, warp.sm, Unit.SHARED_PORT, 0, warp.time, wavefronts)
    near = warp.index, columns.NEAR_ACCESSES
    state.unfinished[near] = max(state.unfinished[near], accepted)
    stall(script, state, warp, warp.row, Activity.MEMORY, accepted - SHORT_WORK)
    return accepted + card.shared_latency + card.cluster_latency * remote


@compiled
def access_tensor_memory(state: State, card: Figures, warp: Record, size: int) -> float:
    cycles = size / card.tmem_rate
    done = serve(state, warp.sm, Unit.TMEM_PORT, warp.scheduler, warp.time, cycles)
    done += card.tmem_latency
    state.unfinished[warp.index, columns.NEAR_ACCESSES] = done
    note(state, warp, warp.row, Activity.TMEM_ACCESS, done - card.tmem_latency - cycles, done)
    return done


@compiled
def multiply_in_warp(state: State, card: Figures, warp: Record, flops: int) -> float:
    cycles = 4 * flops / card.tensor_rate / card.mma_sync_share
    accepted = serve(state, warp.sm, Unit.TENSOR, warp.scheduler, warp.time, cycles)
    warp.time = max(warp.time, accepted - cycles)
    return accepted + card.mma_sync_latency - cycles


@compiled
def multiply_async(
    state: State, card: Figures, warp: Record, flops: int, shared_bytes: int, ctas: int
) -> None:
    """With no `ctas`, a warp's part of a `wgmma`, on its own quarter of the SM's tensor cores."""
    cycles = max((flops if ctas else 4 * flops) / card.tensor_rate, shared_bytes / SHARED_RATE)
    done = serve(state, warp.sm, Unit.TENSOR, 0 if ctas else warp.scheduler, warp.time, cycles)
    if ctas:  # the first quarter's queue stands for all four, on each of the SMs
        state.busy[Unit.TENSOR.value] += (4 * ctas - 1) * cycles
    state.unfinished[warp.index, columns.MMAS] = done + card.mma_latency
    note(state, warp, warp.row, Activity.MULTIPLYING, done - cycles, done)
