"""The paths between the SMs and L2, L2 itself and HBM."""

from autograder.timing.card import Figures
from autograder.timing.engine.compiling import compiled
from autograder.timing.engine.units import serve
from autograder.timing.script import LINE_BYTES
from autograder.timing.state import Record, State, Unit

LOAD_WINDOW = 2000  # cycles over which HBM's load is averaged
_BIT_COUNTS = 0x4332322132212110  # of the numbers 0 to 15, a nibble each


@compiled
def sector_count(sectors: int) -> int:
    return _BIT_COUNTS >> 4 * sectors & 15


@compiled
def l2_entry(state: State, line: int) -> Record:
    return state.lines[min(max(line, 0), len(state.lines) - 1)]


@compiled
def touch(
    state: State,
    card: Figures,
    warp: Record,
    line: int,
    sectors: int,
    weight: int,
    reads: bool,
    writes: bool,
) -> float:
    """Bring sectors into L2, and give what fetching them costs HBM, in bytes."""
    entry, totals = l2_entry(state, line), state.totals
    if totals.filled - entry.stamp > card.l2_bytes:
        entry.valid = entry.dirty = entry.sides = 0
    absent, cost = sectors & ~entry.valid, 0.0
    if absent and reads:
        totals.l2_missed += 32.0 * weight * sector_count(absent) * (not writes)
        halves = (3 if absent & 3 else 0) | (12 if absent & 12 else 0)
        absent, alone = halves & ~entry.valid, card.hbm_half_line_bytes
        cost = LINE_BYTES if halves == 15 else LINE_BYTES - alone if entry.valid else alone
        totals.hbm_bytes += 32.0 * weight * sector_count(absent)
    if writes:
        dirtied = 32.0 * weight * sector_count(sectors & ~entry.dirty)
        totals.hbm_bytes += dirtied
        totals.unwritten += dirtied
        entry.dirty |= sectors
    # L2 is in two halves, and a line is kept in its own and in each one that asks for it. That is
    # 1.5 copies for one SM, which `l2_bytes` allows for, and 2 for all.
    side = 1 + (2 * warp.sm >= len(state.free))
    if not entry.sides & side:
        totals.filled += weight * (LINE_BYTES / 3 if entry.sides else LINE_BYTES)
        entry.sides |= side
    entry.stamp, entry.valid = totals.filled, entry.valid | absent
    return cost * weight


@compiled
def cross_to_l2(
    state: State, card: Figures, warp: Record, size: float, least: float, cost: float, writes: bool
) -> float:
    """When `size` bytes, which cost L2 as much as `cost`, have crossed to or from the SM.

    They take its port for `least` cycles at least.
    """
    port = Unit.SM_OUT if writes else Unit.SM_IN
    cycles = size / (card.sm_store_rate if writes else card.sm_load_rate)
    cycles = max(cycles, least)
    # The first bytes are on their way while the last are still being asked for.
    own = serve(state, warp.sm, port, 0, warp.time, cycles) - min(cycles, card.l2_latency)
    shared = serve(state, 0, Unit.L2, 0, warp.time, cost / card.l2_rate)
    if not writes:
        state.totals.l2_read += size
    return max(own, shared) + card.l2_latency


@compiled
def _use_hbm(state: State, card: Figures, time: float, size: float) -> float:
    totals, cycles = state.totals, size / card.hbm_rate
    faded = max(0.0, 1 - max(0.0, time - totals.hbm_load_at) / LOAD_WINDOW)
    totals.hbm_load = totals.hbm_load * faded + cycles / LOAD_WINDOW
    totals.hbm_load_at = max(time, totals.hbm_load_at)
    return serve(state, 0, Unit.HBM, 0, time, cycles)


@compiled
def read_from_hbm(state: State, card: Figures, time: float, size: float, lateness: float) -> float:
    """When the bytes have reached the SM."""
    if size == 0:
        return 0.0
    if state.totals.hbm_bytes < 1.5 * card.l2_bytes:  # the whole of L2, with no line twice
        size *= 1 + card.l2_stale_share
    served = _use_hbm(state, card, max(time, card.hbm_start_cycles), size)
    # Requests fall unevenly on banks, so they queue well before HBM as a whole is full.
    load = min(state.totals.hbm_load, card.hbm_highest_load)
    served = max(served, time + card.hbm_queueing * load / (1 - load))
    return served + card.hbm_latency + card.hbm_spread * lateness


@compiled
def write_back(state: State, card: Figures, time: float, fetched: float) -> float:
    """Send HBM the dirty bytes that L2 has no room for. Gives when the SM may go on."""
    totals = state.totals
    totals.unwritten += fetched / card.hbm_write_cost
    excess = totals.unwritten - card.l2_dirty_bytes
    if excess <= 0:
        return 0.0
    totals.unwritten = card.l2_dirty_bytes
    return _use_hbm(state, card, time, excess * card.hbm_write_cost) - 2 * card.backlog_cycles
