"""The warps that can run, in a binary heap with the earliest on top."""

from autograder.timing.engine.compiling import compiled
from autograder.timing.state import Record, State

RUN_AHEAD = 24  # a warp keeps going while it is this many cycles from the earliest other


@compiled
def push(state: State, time: float, warp_index: int) -> None:
    times, warps = state.heap_times, state.heap_warps
    at = state.totals.queued
    state.totals.queued += 1
    while at > 0 and times[at - 1 >> 1] > time:
        times[at], warps[at] = times[at - 1 >> 1], warps[at - 1 >> 1]
        at = at - 1 >> 1
    times[at], warps[at] = time, warp_index


@compiled
def pop(state: State) -> Record:
    """The earliest warp, with its clock set."""
    times, warps = state.heap_times, state.heap_warps
    earliest = state.warps[warps[0]]
    earliest.time = times[0]
    state.totals.queued -= 1
    last, at = state.totals.queued, 0
    while 2 * at + 1 < last:
        child = 2 * at + 1
        child += times[child + 1] < times[child]
        if child >= last or times[child] >= times[last]:
            break
        times[at], warps[at] = times[child], warps[child]
        at = child
    times[at], warps[at] = times[last], warps[last]
    return earliest


@compiled
def is_ahead(state: State, warp: Record) -> bool:
    return state.totals.queued > 0 and warp.time > state.heap_times[0] + RUN_AHEAD
