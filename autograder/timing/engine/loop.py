"""Takes the earliest warp through its rows, until it blocks, ends or gets ahead of the others."""

from collections.abc import Callable

from numba import njit

from autograder.timing import script as columns
from autograder.timing.card import Figures
from autograder.timing.engine import agenda, barriers, copies, memory, seats, units
from autograder.timing.engine.compiling import compiled, sources_digest
from autograder.timing.script import Event, Script
from autograder.timing.state import Activity, Record, Stage, State


@compiled
def _operand(script: Script, warp: Record, column: int) -> int:
    value = script.rows[warp.row, column]
    return script.vectors[~value, warp.cluster] if value < 0 else value


@compiled
def _play_event(script: Script, state: State, card: Figures, warp: Record) -> float:
    """Gives the time at which the event's result is in the warp's registers."""
    kind = script.rows[warp.row, columns.KIND]
    a = _operand(script, warp, columns.A)
    b = _operand(script, warp, columns.B)
    c = _operand(script, warp, columns.C)
    issued = warp.time
    if kind == Event.GLOBAL_LOAD or kind == Event.COPY_ASYNC:
        return memory.load(script, state, card, warp, kind == Event.COPY_ASYNC, a, b, c)
    if kind == Event.GLOBAL_STORE or kind == Event.ATOMIC:
        return memory.store(script, state, card, warp, kind == Event.ATOMIC, a, b, c)
    if kind == Event.SHARED:
        return units.access_shared(state, card, warp, a, b)
    if kind == Event.TMEM:
        return units.access_tensor_memory(state, card, warp, a)
    if kind == Event.MMA_SYNC:
        return units.multiply_in_warp(state, card, warp, a)
    if kind == Event.WGMMA or kind == Event.TCGEN05_MMA:
        units.multiply_async(state, card, warp, a, b, c)
    elif kind == Event.BOX_LOAD or kind == Event.BOX_STORE:
        copies.copy_box(script, state, card, warp, kind == Event.BOX_STORE, a, b, c)
    elif kind == Event.COMMIT:
        barriers.commit_group(state, warp, a)
    elif kind == Event.DRAIN:
        barriers.drain(state, warp, a, b)
    elif kind == Event.INITIALISE:
        barriers.initialise(script, state, warp, a, b)
    elif Event.ARRIVE <= kind <= Event.DELIVER:
        barriers.signal(script, state, card, warp, kind, a, b, c)
    elif kind == Event.WAIT:
        barriers.wait_for_phase(script, state, card, warp, a, b)
    elif kind == Event.MEET:
        barriers.meet(script, state, card, warp, a, b, c)
    elif kind == Event.CLUSTER_ARRIVE:
        if a:
            barriers.fence(state, card, warp)
        barriers.arrive_in_cluster(script, state, card, warp)
    elif kind == Event.CLUSTER_WAIT:
        barriers.wait_in_cluster(script, state, warp)
    elif kind == Event.FENCE:
        barriers.fence(state, card, warp)
    elif kind == Event.LOCAL:
        memory.access_local(state, card, warp, a, b, c)
    elif kind == Event.GRID_WAIT and not state.totals.prologue:
        state.totals.prologue = warp.time
    return issued


@compiled
def _end_row(script: Script, state: State, warp: Record, result_time: float) -> None:
    board = script.rows[warp.row, columns.BOARD]
    if board >= 0 and result_time > state.boards[warp.index, board]:
        state.boards[warp.index, board] = result_time
        state.board_rows[warp.index, board] = warp.row
    warp.row, warp.stage = warp.row + 1, Stage.WORKING.value


@compiled
def _advance(script: Script, state: State, card: Figures, warp: Record, slowdown: float) -> bool:
    """Run a warp for as long as it may. Gives whether it has come to its end."""
    last_row = script.starts[warp.place + 1]
    while True:
        mask = script.rows[warp.row, columns.MASK] if warp.row < last_row else 0
        if mask and not script.vectors[~mask, warp.cluster]:
            warp.row += 1
        elif agenda.is_ahead(state, warp):
            agenda.push(state, warp.time, warp.index)
            return False
        elif warp.row == last_row:
            return True
        elif warp.stage == Stage.WORKING.value:
            units.await_loads(script, state, warp)
            if not agenda.is_ahead(state, warp):
                units.work_one_slice(script, state, card, warp, slowdown)
        elif warp.stage == Stage.BLOCKED.value:
            units.note(state, warp, warp.row, Activity.WAITING, warp.since, warp.time)
            _end_row(script, state, warp, warp.time)
        else:
            result_time = _play_event(script, state, card, warp)
            if warp.stage == Stage.BLOCKED.value:
                return False
            _end_row(script, state, warp, result_time)


def _cached_under(digest: str) -> Callable[[Script, State, Figures, float], None]:
    """Numba's cache follows this file and the closure's variables, so the digest is one of them."""

    @njit(cache=True, error_model="numpy", _nrt=False)
    def run(script: Script, state: State, card: Figures, slowdown: float) -> None:
        digest  # noqa: B018
        for seat in range(len(state.running) // script.ctas):
            seats.launch(script, state, card, seat, 0.0)
        while state.totals.queued:
            warp = agenda.pop(state)
            if _advance(script, state, card, warp, slowdown) and seats.retire(script, state, warp):
                seat = warp.cta // script.ctas
                seats.launch(script, state, card, seat, warp.time + card.cta_start_cycles)

    return run


run = _cached_under(sources_digest())
