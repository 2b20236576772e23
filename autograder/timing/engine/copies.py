"""TMA: boxes and bulk copies between global and shared memory."""

import numpy as np

from autograder.timing import script as columns
from autograder.timing.card import Figures
from autograder.timing.engine.barriers import mbarrier_at, settle
from autograder.timing.engine.compiling import compiled
from autograder.timing.engine.l2 import cross_to_l2, l2_entry, read_from_hbm, touch, write_back
from autograder.timing.engine.units import finish_at, link, note, serve
from autograder.timing.script import LINE_BYTES, Script
from autograder.timing.state import Activity, Record, State, Unit


@compiled
def _move_box(
    script: Script,
    state: State,
    card: Figures,
    warp: Record,
    address: int,
    box: np.ndarray,
    writes: bool,
) -> float:
    """When the box has crossed."""
    offsets = script.box_offsets[box[columns.FIRST] : box[columns.LAST]]
    piece, weight = box[columns.PIECE_BYTES], box[columns.WEIGHT]
    sectors = (1 << (piece + 31 >> 5)) - 1
    reduces = box[columns.REDUCES] > 0
    cost = card.l2_atomic_bytes / 32 if reduces else card.l2_write_cost if writes else 1.0
    l2_size = hbm_size = 0.0
    for offset in offsets:
        at = address + offset
        touched = sectors << (at >> 5 & 3) & 15
        hbm_size += touch(
            state, card, warp, at >> 7, touched, weight, reduces or not writes, writes
        )
        entry = l2_entry(state, at >> 7)
        together = entry.asked > warp.time and not writes
        entry.asked = entry.asked if together else warp.time + card.l2_sharing_cycles
        l2_size += piece * weight * (card.l2_shared_cost if together else cost)
    size, lateness = float(box[columns.BYTES]), np.log2(max(hbm_size / LINE_BYTES, 1.0))
    done = max(
        cross_to_l2(state, card, warp, size, 0.0, l2_size, writes) + card.tma_l2_latency,
        write_back(state, card, warp.time, hbm_size)
        if writes
        else read_from_hbm(state, card, warp.time, hbm_size, lateness),
    )
    done += card.tma_issue_cycles + card.tma_latency
    ready = done
    if not writes:  # a line that another SM has asked HBM for is no earlier here
        for offset in offsets:
            entry = l2_entry(state, address + offset >> 7)
            entry.ready = max(entry.ready, done * (hbm_size > 0))
            ready = max(ready, entry.ready)
    return ready


@compiled
def _land_box(
    script: Script,
    state: State,
    card: Figures,
    warp: Record,
    box: np.ndarray,
    signal: int,
    done: float,
) -> None:
    """Count a loaded box's bytes on the mbarrier of each CTA that receives it."""
    owner, number = mbarrier_at(script, warp, signal)
    receivers, size, first_cta = box[columns.RECEIVERS], box[columns.BYTES], warp.cta - warp.rank
    for rank in range(script.ctas):
        if (receivers or 1 << warp.rank) >> rank & 1:
            landed, target = done, owner
            if receivers:
                in_pair = rank & ~1 | owner - first_cta & 1
                target = first_cta + (in_pair if box[columns.PAIRED] else rank)
            if rank != warp.rank:
                sm, cycles = warp.sm - warp.rank + rank, size / card.sm_load_rate
                landed = max(done, serve(state, sm, Unit.SM_IN, 0, warp.time, cycles))
            state.barriers[target, number].bytes -= size
            settle(script, state, warp, Activity.LOADING, target, number, landed)


@compiled
def copy_box(
    script: Script,
    state: State,
    card: Figures,
    warp: Record,
    writes: bool,
    address: int,
    box_number: int,
    signal: int,
) -> None:
    box = script.boxes[box_number]
    done = _move_box(script, state, card, warp, address, box, writes)
    if writes:
        sent = state.free[warp.sm, Unit.SM_OUT.value, 0] + card.tma_latency
        state.unfinished[warp.index, columns.STORES_READ] = max(sent, done - card.l2_latency)
        state.unfinished[warp.index, columns.STORES_DONE] = done
        finish_at(state, warp, done, warp.row)
    else:
        _land_box(script, state, card, warp, box, signal, done)
    activity = Activity.STORING if writes else Activity.LOADING
    note(state, warp, warp.row, activity, warp.time, done)
    warp.time += card.tma_issue_cycles
    warp.link = link(state, warp, warp.link, warp.row, activity, warp.time)
