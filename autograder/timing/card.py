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
    dependent_launch_cycles: float  # the same, for a programmatic dependent launch
    cta_start_cycles: float  # from one CTA's end to the first instruction of the next on that SM
    cta_dispatch_cycles: float  # between any two CTAs' starts
    fetch_cycles: float  # for each instruction, the first time that an SM comes to it
    hbm_rate: float
    hbm_write_cost: float  # of a byte written, beside a byte read
    hbm_half_line_bytes: float  # what 64 bytes cost without their neighbours; no read is smaller
    hbm_start_cycles: float  # before a kernel's first read is served
    hbm_latency: float
    hbm_spread: float  # later for each doubling of the lines awaited, as the slowest one decides
    hbm_queueing: float  # later when HBM is half busy
    hbm_highest_load: float  # beyond it, the queue in front of HBM as a whole takes over
    l2_bytes: float  # that one kernel can count on
    l2_dirty_bytes: float  # of its writes, that are still in L2 when a kernel ends
    l2_stale_share: float  # of the lines that a kernel's first reads evict, those left dirty
    l2_rate: float
    l2_latency: float
    l2_request_bytes: float  # the least that a request for part of a line costs
    l2_write_cost: float  # of a byte written, beside a byte read
    l2_shared_cost: float  # of a byte that another SM is asking for at the same time
    l2_sharing_cycles: float  # how near in time counts as the same
    l2_partial_line_bytes: float  # what a store that leaves sectors part written costs, per line
    l2_partial_sector_bytes: float  # and per sector
    merged_own_lines: float  # the most that a warp's run of such stores names, if the SM merges it
    merged_shared_lines: float  # the same for one store, whose gaps the CTA's other warps fill
    unmerged_share: float  # of a merged store's cost, which is still paid
    crowded_unmerged_share: float  # the same in a warp's later runs, with no load between them
    l2_atomic_bytes: float  # what an atomic costs, per sector
    atomic_cycles: float  # between atomics on the sectors of one slice of L2
    float_atomic_cycles: float  # between floating-point atomics on one word
    fence_cycles: float
    backlog_cycles: float  # of queued requests, at which a warp has to wait to add more
    sm_load_rate: float
    sm_store_rate: float
    sm_request_cycles: float  # the least that a line takes between an SM and L2
    l1_bytes: float  # together with shared memory
    l1_latency: float
    l1_split_cycles: float  # more, for a request that spans lines
    wavefront_cycles: float  # for 128 bytes of shared memory or L1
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


class Pipeline(NamedTuple):
    """How a warp's own instructions follow one another, as the assembler leaves them."""

    dependent_cycles: float  # between an arithmetic instruction and one that needs it
    special_latency: float
    double_cycles: float  # of the arithmetic unit, for a warp's fp64 instruction
    multiply_cycles: float  # and for its integer multiply
    loop_cycles: float  # at the head of a loop
    branch_cycles: float  # for an `if`
    predicated_instructions: float  # the longest `if` that needs no branch
    hoisted_registers: float  # that loads may fill before the first is used
    hoisted_global_registers: float  # for global loads, unless launch bounds free more
    hoisted_guarded_loads: float  # each needs one of a few predicate registers
    shared_float_atomic_passes: float  # for each try of its compare-and-swap loop


class Card(NamedTuple):
    facts: Facts
    figures: Figures
    pipeline: Pipeline


@cache
def load_card(name: str) -> Card:
    data = entries(name)
    figures = Figures(*(float(data[field]["value"]) for field in Figures._fields))
    return Card(facts(name), figures, Pipeline(*(data[f]["value"] for f in Pipeline._fields)))
