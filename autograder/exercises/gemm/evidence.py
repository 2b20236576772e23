"""Each rung's technique, read from what the timed kernel did. Each says what is missing."""

from collections import defaultdict
from itertools import groupby
from math import sqrt

from autograder.core.cards import facts
from autograder.exercises.spec import Missing, Shape
from autograder.exercises.traces import (
    bytes_fetched,
    bytes_moved,
    doubled_duty,
    executions,
    own_name,
    share_overlapping,
    spans,
    steps,
    used,
)
from autograder.simulator.results import Run
from autograder.timing.results import Estimate

SMS = facts("B200").sms
BUDGET = 192 * 1024
# Rows and columns of a patch over a square's. Groups of 8 rows give 1.11, and plain orders 1.52.
WIDEST_PATCH = 1.4
STAGE_BYTES = 2 * 128 * 64 * 2
STAGE_BARRIER_BYTES = 16
FIXED_BYTES = 128 * 128 * 2 + 16 + 4  # staging, two more barriers, and TMEM's address


def sums_stay_in_tmem(modelled: Estimate, shape: Shape) -> str | None:
    reads = bytes_moved(modelled, "tcgen05.ld") / (4 * shape["M"] * shape["N"])
    if reads < 2:
        return None
    return (
        f"The sums are read out of tensor memory {reads:.0f} times. Let the MMAs accumulate "
        "there, and read the tile once at the end."
    )


def fills_the_card(modelled: Estimate, shape: Shape) -> str | None:
    assert modelled.launch
    if modelled.launch.ctas < SMS:
        return (
            f"The grid has {modelled.launch.ctas} CTAs for {SMS} SMs, so some SMs do nothing. "
            "Launch a CTA for each tile."
        )
    share = len(steps(modelled, "tcgen05.mma", cta=0)) / max(executions(modelled, "tcgen05.mma"), 1)
    if not 0 < share < 1 / 64:
        return (
            f"The first CTA issues {share:.1%} of the tcgen05 MMAs, so the work is not spread over "
            f"{SMS} SMs. Give each CTA a tile of its own."
        )
    return None


def loads_by_tma(modelled: Estimate, shape: Shape) -> str | None:
    if bytes_moved(modelled, "tma.load") > 10 * bytes_moved(modelled, "ld.global", "cp.async"):
        return None
    return "Threads still load the operands. Have TMA load both `A` and `B`."


def stores_by_tma(modelled: Estimate, shape: Shape) -> str | None:
    if bytes_moved(modelled, "tma.store") > 10 * bytes_moved(modelled, "st.global"):
        return None
    return "Threads still store `D`. Put the tile in shared memory and have TMA store it."


def loads_run_ahead(modelled: Estimate, shape: Shape) -> str | None:
    share = share_overlapping(spans(modelled, "mma"), spans(modelled, "load"))
    if share >= 0.25:
        return None
    return (
        f"A load is in flight during {share:.0%} of the MMAs: TMA and the tensor core take turns. "
        "Start the next block's load, into another stage, before waiting for this one."
    )


def persistent(modelled: Estimate, shape: Shape) -> str | None:
    assert modelled.launch
    if modelled.launch.ctas <= SMS:
        return None
    return (
        f"The kernel launches {modelled.launch.ctas:,} CTAs on {SMS} SMs, so it is not persistent. "
        "Launch at most `sms` CTAs, and let each loop over tiles."
    )


def grouped_order(modelled: Estimate, shape: Shape) -> str | None:
    """The tiles that the CTAs start on must form a patch that is nearly square."""
    assert modelled.launch
    starts = (modelled.first_boxes.get(own_name(modelled, name), []) for name in "AB")
    down, across = (len({offset // (2 * shape["K"]) for offset in each}) for each in starts)
    if not down or not across:
        return "The order of the tiles is read from TMA's loads. Have TMA load both `A` and `B`."
    clusters = modelled.launch.ctas // modelled.launch.cluster
    if down + across <= WIDEST_PATCH * 2 * sqrt(clusters):
        return None
    return _plain_order(modelled, shape) or (
        f"The first {clusters} tiles, which are in progress together, span {down} rows and "
        f"{across} columns of tiles. A compact patch needs about {sqrt(clusters):.0f} of each: "
        "number the tiles in groups of rows."
    )


def _plain_order(modelled: Estimate, shape: Shape) -> str | None:
    assert modelled.launch
    tiles = _tiles_loaded(modelled)
    down, across = shape["M"] // 128, shape["N"] // 128
    for step in (modelled.launch.ctas, 1):
        numbers = range(0, step * len(tiles), step)
        by_rows = [divmod(number, across) for number in numbers]
        by_columns = [divmod(number, down)[::-1] for number in numbers]
        if len(tiles) > 1 and tiles in (by_rows, by_columns):
            return (
                f"The first CTA takes tiles {', '.join(map(str, tiles[:4]))}: the order is plain "
                f"{'row by row' if tiles == by_rows else 'column by column'}. Number the tiles in "
                "groups of rows, so that those in progress together form a compact patch."
            )
    return None


def separate_roles(modelled: Estimate, shape: Shape) -> str | None:
    return separate("tma.load", "tcgen05.mma", "tcgen05.ld")(modelled, shape)


def separate(*instructions: str) -> Missing:
    jobs = {"tma.load": "loads", "tcgen05.mma": "issues MMAs", "tcgen05.ld": "reads the sums"}

    def missing(modelled: Estimate, shape: Shape) -> str | None:
        if absent := [name for name in instructions if not used(modelled, name)]:
            return f"No warp {jobs[absent[0]]} with `{absent[0]}`, so that role is missing."
        if doubled := doubled_duty(modelled, {name: jobs[name] for name in instructions}):
            warp, own = doubled
            return (
                f"Warp {warp} {', '.join(own[:-1])} and {own[-1]}, so a wait in one job holds "
                "up the others. Give each role warps of its own."
            )
        return None

    return missing


def deep_ring(ran: Estimate | Run, shape: Shape) -> str | None:
    """Asked of every case, since no single budget tells a formula from a constant."""
    assert ran.launch
    budget, taken = shape.get("budget", BUDGET), ran.launch.shared_bytes
    if taken > budget:
        return f"The CTA uses {taken:,} bytes of shared memory, over the budget of {budget:,}."
    loads = [step.detail for step in ran.trace if (step.instruction, step.cta) == ("tma.load", 0)]
    ring = sum({load["shared"]: load["bytes"] for load in loads}.values())
    fitting = (budget - FIXED_BYTES) // (STAGE_BYTES + STAGE_BARRIER_BYTES)
    if not loads or ring < min(fitting * STAGE_BYTES, sum(load["bytes"] for load in loads)):
        return (
            f"The loads cycle through {ring // 1024} KiB, which is {ring / STAGE_BYTES:g} stages. "
            f"A deeper ring fits in the budget of {budget:,} bytes."
        )
    return None


def paired_mma(modelled: Estimate, shape: Shape) -> str | None:
    mmas = used(modelled, "tcgen05.mma")
    if mmas and all(use.detail["cta_group"] == 2 for use in mmas):
        return None
    return (
        "Each MMA runs on one SM. Launch clusters of two CTAs, and issue the MMAs with "
        "`cta_group=2`, so that the pair shares its blocks of `B`."
    )


def shared_operand(modelled: Estimate, shape: Shape) -> str | None:
    intensity = modelled.counters["tensor_flops"] / max(bytes_fetched(modelled), 1)
    if intensity >= 170:
        return None
    return (
        f"The kernel does {intensity:.0f} FLOP per byte loaded, and two consumers that share `B` "
        "do 171. Multiply each block of `B` by two blocks of `A`, into two accumulators."
    )


def alternating_accumulators(modelled: Estimate, shape: Shape) -> str | None:
    mmas = steps(modelled, "tcgen05.mma", cta=0)
    columns = [step.detail["column"] for step in mmas if step.warp == mmas[0].warp]
    runs = [len(list(run)) for _, run in groupby(columns)]
    if len(runs) > 1 and runs[0] >= shape["K"] // 16:
        return None
    return (
        "One tile after another is summed in the same columns of tensor memory, so the MMAs must "
        "wait for the epilogue. Alternate between two accumulators, a whole tile in each."
    )


def hidden_epilogue(modelled: Estimate, shape: Shape) -> str | None:
    mmas = spans(modelled, "mma")
    stores = [span for span in spans(modelled, "store") if span.start < mmas[-1].end]
    if share_overlapping(stores, mmas) >= 0.5:
        return None
    return (
        "The tensor core stands still while tiles are stored. The issuer should wait only for the "
        "accumulator that it is about to overwrite."
    )


def steals_tiles(modelled: Estimate, shape: Shape) -> str | None:
    requests = len(steps(modelled, "clc.try_cancel", cta=0))
    assert modelled.launch
    if requests > 1 and modelled.launch.ctas > SMS:
        return None
    return (
        "The first cluster takes no tile through cluster launch control. Launch a cluster per "
        "tile, and keep calling `try_cancel` until it fails."
    )


def _tiles_loaded(modelled: Estimate) -> list[tuple[int, ...]]:
    """The first CTA's tiles in order, from the rows at which its loads of each operand start."""
    rows = defaultdict(list)
    for step in steps(modelled, "tma.load", cta=0):
        k, row = [*step.detail["coordinates"], 0][:2]
        if k == 0:
            rows[step.buffer].append(row // 128)
    return list(zip(*(rows[name] for name in sorted(rows)), strict=False))
