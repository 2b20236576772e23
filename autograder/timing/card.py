"""The figures that set a card's speed. Each stands with its source in `core/cards/`."""

from functools import cache
from typing import NamedTuple

from autograder.core.cards import Facts, entries, facts


class Figures(NamedTuple):
    """Times are in cycles of the boost clock, and rates per cycle."""

    boost_clock: float  # hertz
    tensor_clock: float  # with the tensor cores always busy, under the power limit
    sustained_loss: float  # the share of that clock which a long kernel loses as well
    sustained_seconds: float  # the length of kernel that loses half of it
    launch_cycles: float
    next_launch_cycles: float  # for a launch that is queued behind another
    grid_sync_cycles: float
    cta_start_cycles: float  # from one CTA's end to the first instruction of the next on that SM
    cta_dispatch_cycles: float  # between any two CTAs' starts
    hbm_rate: float
    hbm_write_cost: float  # of a byte written, beside a byte read
    hbm_latency: float
    hbm_spread: float  # later for each doubling of the lines awaited, as the slowest one decides
    hbm_queueing: float  # later when HBM is half busy
    l2_bytes: float  # that one kernel can count on
    l2_rate: float
    l2_latency: float
    l2_shared_cost: float  # of a byte that another SM is asking for at the same time
    l2_partial_line_bytes: float  # what a store that leaves sectors part written costs, per line
    l2_partial_sector_bytes: float  # and per sector
    sm_load_rate: float
    sm_store_rate: float
    l1_latency: float
    shared_latency: float
    barrier_latency: float
    barrier_warp_cycles: float  # more, for each warp that takes part
    mbarrier_latency: float
    mbarrier_test_cycles: float  # for a wait that passes at once
    cluster_latency: float
    tma_latency: float  # on top of the memory's
    tma_l2_latency: float  # and on top of L2's alone
    tma_issue_cycles: float  # for which the issuing warp is held
    tensor_rate: float  # fp16 FLOP per SM
    mma_sync_share: float  # of that rate
    mma_sync_latency: float
    mma_latency: float  # from the end of an asynchronous MMA to its waiter
    tmem_rate: float  # bytes per warp scheduler
    tmem_latency: float
    special_cycles: float  # for a warp's exp2, rsqrt and the like


class Card(NamedTuple):
    facts: Facts
    figures: Figures


@cache
def load_card(name: str) -> Card:
    data = entries(name)
    return Card(facts(name), Figures(*(float(data[field]["value"]) for field in Figures._fields)))
