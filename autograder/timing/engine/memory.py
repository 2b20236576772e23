"""Global memory: L1, the paths between the SMs and L2, L2 itself and HBM."""

import numpy as np

from autograder.timing import script as columns
from autograder.timing.card import Figures
from autograder.timing.engine.compiling import compiled
from autograder.timing.engine.units import serve, stall
from autograder.timing.script import Event, Script
from autograder.timing.state import L1_LINES, Activity, Record, State, Unit

BACKLOG = 600  # cycles of queued requests at which a unit stops taking more
LOAD_WINDOW = 2000  # cycles over which HBM's load is averaged
HIGHEST_LOAD = 0.8  # beyond it, the queue in front of HBM as a whole takes over
# How late each line is from HBM: Gumbel quantiles, so that the latest of n averages log2(n)
_LATENESS = -(np.log(-np.log((np.arange(256) + 0.5) / 256)) + np.euler_gamma) / np.log(2)
_BIT_COUNTS = 0x4332322132212110  # of the numbers 0 to 15, a nibble each
_SCRAMBLE = 0x9E3779B1


@compiled
def sector_count(sectors: int) -> int:
    return _BIT_COUNTS >> 4 * sectors & 15


@compiled
def l2_entry(state: State, line: int) -> Record:
    return state.lines[min(max(line, 0), len(state.lines) - 1)]


@compiled
def touch(state: State, card: Figures, line: int, sectors: int, weight: int, writes: bool) -> float:
    """Bring sectors into L2, and give the bytes that this moves to or from HBM."""
    entry, totals = l2_entry(state, line), state.totals
    if totals.filled - entry.stamp > card.l2_bytes:
        entry.valid = entry.dirty = 0
    absent = sectors & ~entry.valid
    moved = sectors & ~entry.dirty if writes else absent
    totals.filled += 32 * weight * sector_count(absent)
    entry.stamp, entry.valid = totals.filled, entry.valid | sectors
    entry.dirty |= sectors * writes
    return 32.0 * weight * sector_count(moved)


@compiled
def cross_to_l2(
    state: State, card: Figures, warp: Record, size: float, l2_size: float, writes: bool
) -> float:
    """When `size` bytes, which cost L2 as much as `l2_size`, have crossed to or from the SM."""
    port = Unit.SM_OUT if writes else Unit.SM_IN
    cycles = size / (card.sm_store_rate if writes else card.sm_load_rate)
    # The first bytes are on their way while the last are still being asked for.
    own = serve(state, warp.sm, port, 0, warp.time, cycles) - min(cycles, card.l2_latency)
    shared = serve(state, 0, Unit.L2, 0, warp.time, l2_size / card.l2_rate)
    if not writes:
        state.totals.l2_read += size
    return max(own, shared) + card.l2_latency


@compiled
def cross_to_hbm(
    state: State, card: Figures, time: float, size: float, lateness: float, writes: bool
) -> float:
    """When a read from HBM has reached the SM, or when a write no longer holds the SM up."""
    if size == 0:
        return 0.0
    totals = state.totals
    totals.hbm_bytes += size
    cycles = size / card.hbm_rate * (card.hbm_write_cost if writes else 1.0)
    served = serve(state, 0, Unit.HBM, 0, time, cycles)
    faded = max(0.0, 1 - max(0.0, time - totals.hbm_load_at) / LOAD_WINDOW)
    totals.hbm_load = totals.hbm_load * faded + cycles / LOAD_WINDOW
    totals.hbm_load_at = max(time, totals.hbm_load_at)
    if writes:
        return served - 2 * BACKLOG
    totals.l2_missed += size
    # Requests fall unevenly on banks, so they queue well before HBM as a whole is full.
    load = min(totals.hbm_load, HIGHEST_LOAD)
    served = max(served, time + card.hbm_queueing * load / (1 - load))
    return served + card.hbm_latency + card.hbm_spread * lateness


@compiled
def _l1_way(line: int) -> int:
    return (line * _SCRAMBLE >> 16) % L1_LINES


@compiled
def _keep_in_l1(state: State, sm: int, line: int, sectors: int) -> tuple[int, float]:
    """The sectors that L1 lacked, and when those that it held are in."""
    way = _l1_way(line)
    held = state.l1[sm, way] & 15 if state.l1[sm, way] >> 4 == line else 0
    state.l1[sm, way] = line << 4 | held | sectors
    return sectors & ~held, state.l1_ready[sm, way] * (held > 0)


@compiled
def access_global(
    script: Script,
    state: State,
    card: Figures,
    warp: Record,
    kind: int,
    first_line: int,
    pattern: int,
    flagged: int,
) -> float:
    """A warp's load, store or `cp.async`. Gives the time at which a load's data is in."""
    writes = kind == Event.GLOBAL_STORE
    cached, partial = flagged and not writes, flagged and writes
    items = script.pattern_lines[pattern, 1 : script.pattern_lines[pattern, 0] + 1]
    passes = script.pattern_lines[pattern, 33]
    accepted = serve(state, warp.sm, Unit.SHARED_PORT, 0, warp.time, passes)
    loaded, lateness = accepted + card.l1_latency, _LATENESS[0]
    size = l2_size = hbm_size = 0.0
    for item in items:
        line, sectors = first_line + (item >> 4), item & 15
        if cached:
            sectors, held_from = _keep_in_l1(state, warp.sm, line, sectors)
            loaded = max(loaded, held_from)
        if sectors:
            hbm_size += touch(state, card, line, sectors, 1, writes)
            lateness = max(lateness, _LATENESS[line * _SCRAMBLE >> 24 & 255])
            count = sector_count(sectors)
            size += 32.0 * count
            partial_size = card.l2_partial_line_bytes + card.l2_partial_sector_bytes * count
            l2_size += partial_size if partial else 32.0 * count
    if size:
        arrival = max(
            cross_to_l2(state, card, warp, size, l2_size, writes),
            cross_to_hbm(state, card, warp.time, hbm_size, lateness, writes),
            accepted + card.l2_latency,
        )
        if writes:
            accepted = max(accepted, arrival - card.l2_latency)
            state.totals.end = max(state.totals.end, arrival)
        else:
            for item in items:
                line = first_line + (item >> 4)
                entry = l2_entry(state, line)
                entry.ready = max(entry.ready, arrival * (hbm_size > 0))
                loaded = max(loaded, arrival, entry.ready)
                state.l1_ready[warp.sm, _l1_way(line)] = loaded
    if kind == Event.COPY_ASYNC:
        copies = warp.index, columns.COPIES
        state.unfinished[copies] = max(state.unfinished[copies], loaded)
    stall(script, state, warp, warp.row, Activity.MEMORY, accepted - BACKLOG)
    return loaded
