"""A warp's own loads, stores and atomics in global and local memory, and L1."""

import numpy as np

from autograder.timing import script as columns
from autograder.timing.card import Figures
from autograder.timing.engine.compiling import compiled, prefetch
from autograder.timing.engine.l2 import (
    cross_to_l2,
    l2_entry,
    read_from_hbm,
    sector_count,
    touch,
    write_back,
)
from autograder.timing.engine.units import access_shared, finish_at, serve, stall
from autograder.timing.script import LINE_SHIFT, REPEATS_SHIFT, Script
from autograder.timing.state import L1_WAYS, Record, State, Unit

SLICE_LINES = 4  # neighbouring lines that lie in one slice of L2
# How late each line is from HBM: Gumbel quantiles, so that the latest of n averages log2(n)
_LATENESS = -(np.log(-np.log((np.arange(256) + 0.5) / 256)) + np.euler_gamma) / np.log(2)
_SCRAMBLE = 0x9E3779B1


@compiled
def _l1_set(state: State, line: int) -> int:
    return ((line * _SCRAMBLE & 0xFFFFFFFF) * state.l1.shape[1]) >> 32


@compiled
def _l1_entry(state: State, warp: Record, line: int) -> Record:
    """A line's place in L1. If it has none, it takes its set's least recently used."""
    number, chosen, oldest = _l1_set(state, line), 0, np.inf
    for way in range(L1_WAYS):  # with no early exit, so that it compiles to no branch
        entry = state.l1[warp.sm, number, way]
        used = -1.0 if entry.line == line else entry.used
        chosen, oldest = way if used < oldest else chosen, min(used, oldest)
    entry = state.l1[warp.sm, number, chosen]
    if entry.line != line:
        entry.line, entry.sectors, entry.ready = line, 0, 0.0
    entry.used = warp.time
    return entry


@compiled
def _through_l1(script: Script, state: State, card: Figures, warp: Record, pattern: int) -> float:
    lines, passes = script.pattern_lines[pattern, 0], script.pattern_lines[pattern, 33]
    cycles = (passes + card.l1_split_cycles * (lines > passes)) * card.wavefront_cycles
    return serve(state, warp.sm, Unit.SHARED_PORT, 0, warp.time, cycles)


@compiled
def load(
    script: Script,
    state: State,
    card: Figures,
    warp: Record,
    copies: bool,
    first_line: int,
    pattern: int,
    cached: int,
) -> float:
    """A load or a `cp.async`. Gives the time at which its data is in."""
    items = script.pattern_lines[pattern, 1 : script.pattern_lines[pattern, 0] + 1]
    warp.store_runs = 0
    for item in items:
        line = first_line + (item >> LINE_SHIFT)
        prefetch(l2_entry(state, line))
        prefetch(state.l1[warp.sm, _l1_set(state, line), 0])
        prefetch(state.l1[warp.sm, _l1_set(state, line), L1_WAYS - 1])
    accepted = _through_l1(script, state, card, warp, pattern)
    loaded, lateness, lines = accepted + card.l1_latency, _LATENESS[0], 0
    size = l2_size = hbm_size = 0.0
    for item in items:
        line, sectors = first_line + (item >> LINE_SHIFT), item & 15
        if cached:
            held = _l1_entry(state, warp, line)
            sectors, held.sectors = sectors & ~held.sectors, held.sectors | sectors
            loaded = max(loaded, held.ready)
        if sectors:
            hbm_size += touch(state, card, warp, line, sectors, 1, True, False)
            lateness = max(lateness, _LATENESS[line * _SCRAMBLE >> 24 & 255])
            lines += 1
            size += 32.0 * sector_count(sectors)
            l2_size += max(32.0 * sector_count(sectors), card.l2_request_bytes)
    if lines:
        arrival = max(
            cross_to_l2(state, card, warp, size, lines * card.sm_request_cycles, l2_size, False),
            read_from_hbm(state, card, warp.time, hbm_size, lateness),
            accepted + card.l2_latency,
        )
        for item in items:
            line = first_line + (item >> LINE_SHIFT)
            entry = l2_entry(state, line)
            entry.ready = max(entry.ready, arrival * (hbm_size > 0))
            loaded = max(loaded, arrival, entry.ready)
            if cached:
                _l1_entry(state, warp, line).ready = loaded
    if copies:
        queue = warp.index, columns.COPIES
        state.unfinished[queue] = max(state.unfinished[queue], loaded)
    stall(state, warp, warp.row, accepted - card.backlog_cycles)
    return loaded


@compiled
def _store_cost(card: Figures, lines: int, sectors: int, partial: int) -> float:
    if partial:
        return card.l2_partial_line_bytes * lines + card.l2_partial_sector_bytes * sectors
    return 32.0 * sectors * card.l2_write_cost


@compiled
def _sending_cycles(card: Figures, lines: int, size: float, partial: int) -> float:
    """A line that is written in part has a mask to send as well."""
    return size / card.sm_store_rate + lines * card.sm_request_cycles * (partial > 0)


@compiled
def _is_merged(
    script: Script, state: State, card: Figures, warp: Record, line: int, lines: int, parts: int
) -> bool:
    """Whether the SM joins a store that fills part of its sectors to one just before it."""
    if warp.open_line == line:
        return bool(lines * parts <= card.merged_own_lines)
    if lines <= card.merged_shared_lines:
        for other in range(warp.cta * script.warps, (warp.cta + 1) * script.warps):
            if state.warps[other].open_line == line:
                return True
    return False


@compiled
def _take_turn(
    state: State, card: Figures, time: float, line: int, item: int, floats: int
) -> float:
    """When an atomic on a line is done. Those on one slice, and on one word, go one at a time."""
    word, first = l2_entry(state, line), l2_entry(state, line - line % SLICE_LINES)
    repeats = item >> REPEATS_SHIFT & 63
    cycles = repeats * sector_count(item & 15) * card.atomic_cycles
    first.slice_free = max(first.slice_free, time) + cycles
    word.word_free = max(word.word_free, time) + repeats * floats * card.float_atomic_cycles
    return max(first.slice_free, word.word_free)


@compiled
def store(
    script: Script,
    state: State,
    card: Figures,
    warp: Record,
    atomic: bool,
    first_line: int,
    pattern: int,
    flagged: int,
) -> float:
    """A store or an atomic. Gives the time at which an atomic's result is back."""
    items = script.pattern_lines[pattern, 1 : script.pattern_lines[pattern, 0] + 1]
    accepted = _through_l1(script, state, card, warp, pattern)
    size = l2_size = fetched = 0.0
    for item in items:
        line, count = first_line + (item >> LINE_SHIFT), sector_count(item & 15)
        reads = atomic or (flagged > 0 and l2_entry(state, line).gapped > 0)
        fetched += touch(state, card, warp, line, item & 15, 1, reads, True)
        if atomic:
            count *= item >> REPEATS_SHIFT & 63
            accepted = max(accepted, _take_turn(state, card, warp.time, line, item, flagged))
        size += 32.0 * count
        l2_size += card.l2_atomic_bytes * count if atomic else _store_cost(card, 1, count, flagged)
    sending = _sending_cycles(card, len(items), size, flagged or atomic)
    line, share = 0, 1.0
    if flagged and not atomic and len(items):
        line = first_line + (items[0] >> LINE_SHIFT)
        if _is_merged(script, state, card, warp, line, len(items), flagged):
            share = card.crowded_unmerged_share if warp.store_runs > 1 else card.unmerged_share
        else:
            warp.store_runs += 1
    warp.open_line = line
    arrival = max(
        cross_to_l2(state, card, warp, size * share, sending * share, l2_size * share, True),
        read_from_hbm(state, card, warp.time, fetched * atomic, 0.0),
        write_back(state, card, warp.time, fetched * (not atomic)),
        accepted + card.l2_latency,
    )
    queue = warp.index, columns.THREAD_STORES
    state.unfinished[queue] = max(state.unfinished[queue], arrival)
    finish_at(state, warp, arrival, warp.row)
    stall(state, warp, warp.row, arrival - card.l2_latency - card.backlog_cycles)
    return arrival


@compiled
def access_local(
    state: State, card: Figures, warp: Record, lines: int, sectors: int, partial: int
) -> None:
    """Reads are taken to hit in L1. Writes go through it to L2."""
    access_shared(state, card, warp, lines, 0)
    if sectors:
        cost = _store_cost(card, lines, sectors, partial)
        sending = _sending_cycles(card, lines, 32.0 * sectors, partial)
        arrival = cross_to_l2(state, card, warp, 32.0 * sectors, sending, cost, True)
        stall(state, warp, warp.row, arrival - card.l2_latency - card.backlog_cycles)
