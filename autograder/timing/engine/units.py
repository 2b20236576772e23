"""Queueing for a unit, stalling, and the work of an SM's own units."""

from autograder.timing import script as columns
from autograder.timing.card import Figures
from autograder.timing.engine.compiling import compiled
from autograder.timing.script import LINE_BYTES, Script
from autograder.timing.state import Activity, Record, Stage, State, Unit

SHORT_WORK = 40  # cycles; schedulers switch warps every cycle, so this much never waits for more
SLICE = 200  # long work takes turns in pieces of about this many cycles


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
def link(state: State, warp: Record, before: int, row: int, activity: Activity, end: float) -> int:
    """A new step after `before` in a chain of causes, if the warp's are kept."""
    if not warp.traced or state.totals.links + 1 >= len(state.links):
        return before
    state.totals.links += 1
    step = state.links[state.totals.links]
    step.before, step.row, step.kind, step.end = before, row, activity.value, end
    return state.totals.links


@compiled
def hold(
    state: State, warp: Record, row: int, shown: Activity, cause: Activity, until: float
) -> None:
    """Keep a warp until a time. The timeline shows what it does, and the critical path why."""
    if until > warp.time:
        note(state, warp, row, shown, warp.time, until)
        warp.link, warp.time = link(state, warp, warp.link, row, cause, until), until


@compiled
def stall(state: State, warp: Record, row: int, until: float) -> None:
    hold(state, warp, row, Activity.MEMORY, Activity.MEMORY, until)


@compiled
def finish_at(state: State, warp: Record, time: float, row: int) -> None:
    """The kernel lasts until `time` at least, for the store in `row`, or with -1 for the warp."""
    if time > state.totals.end:
        state.totals.end, state.totals.last_warp, state.totals.last_row = time, warp.index, row


@compiled
def await_loads(script: Script, state: State, warp: Record) -> None:
    """Stall for the scoreboards that the row's work needs."""
    awaited, board = script.rows[warp.row, columns.WAITS], 0
    while awaited >> board:
        if awaited >> board & 1:
            row, loaded = state.board_rows[warp.index, board], state.boards[warp.index, board]
            stall(state, warp, row, loaded)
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
    cold = warp.cluster * script.ctas < len(state.running)
    end = (
        warp.time + (work[columns.CHAIN] + cold * work[columns.FRESH] * card.fetch_cycles) / slices
    )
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
    hold(state, warp, warp.row, Activity.COMPUTE, Activity.COMPUTE, end)
    warp.slices = (warp.slices + 1) % slices
    if warp.slices == 0:
        warp.stage = Stage.WORKED.value


@compiled
def access_shared(state: State, card: Figures, warp: Record, passes: int, remote: int) -> float:
    accepted = serve(state, warp.sm, Unit.SHARED_PORT, 0, warp.time, passes * card.wavefront_cycles)
    near = warp.index, columns.NEAR_ACCESSES
    state.unfinished[near] = max(state.unfinished[near], accepted)
    stall(state, warp, warp.row, accepted - SHORT_WORK)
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
    hold(state, warp, warp.row, Activity.COMPUTE, Activity.MULTIPLYING, accepted - cycles)
    return accepted + card.mma_sync_latency - cycles


@compiled
def multiply_async(
    state: State, card: Figures, warp: Record, flops: int, shared_bytes: int, ctas: int
) -> None:
    """With no `ctas`, a warp's part of a `wgmma`, on its own quarter of the SM's tensor cores."""
    feeding = shared_bytes / LINE_BYTES * card.wavefront_cycles
    cycles = max((flops if ctas else 4 * flops) / card.tensor_rate, feeding)
    done = serve(state, warp.sm, Unit.TENSOR, 0 if ctas else warp.scheduler, warp.time, cycles)
    if ctas:  # the first quarter's queue stands for all four, on each of the SMs
        state.busy[Unit.TENSOR.value] += (4 * ctas - 1) * cycles
    state.unfinished[warp.index, columns.MMAS] = done + card.mma_latency
    note(state, warp, warp.row, Activity.MULTIPLYING, done - cycles, done)
