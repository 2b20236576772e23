"""The event loop's state: one record for each warp, barrier, SM and line of L2."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from autograder.timing.script import QUEUES, Script

NAMED_BARRIERS = 16
L1_WAYS = 4
GROUPS = 8  # commit groups that a wait can leave pending
MAX_SPANS = 400_000
MAX_LINKS = 1_000_000

Record = Any  # an element of an array of one of the types below, with its fields as attributes


class Unit(IntEnum):
    """What serves requests in turn."""

    # One for each of an SM's four schedulers. The first four are the columns of a row's work.
    ISSUE = 0
    FMA = 1
    ALU = 2
    SPECIAL = 3
    TENSOR = 4
    TMEM_PORT = 5
    # One for each SM
    SHARED_PORT = 6
    SM_IN = 7
    SM_OUT = 8
    # One for the card
    L2 = 9
    HBM = 10
    DISPATCH = 11


class Activity(IntEnum):
    """What a stretch of the timeline, or of the critical path, was spent on."""

    COMPUTE = 0
    MEMORY = 1
    WAITING = 2
    LOADING = 3
    STORING = 4
    MULTIPLYING = 5
    TMEM_ACCESS = 6
    SIGNALLING = 7  # a barrier's own latency
    STARTING = 8  # a CTA


class Stage(IntEnum):
    """How far a warp is with its row, which is some work and then an event."""

    WORKING = 0
    WORKED = 1
    BLOCKED = 2


WARP = np.dtype(
    [
        ("time", np.float64),
        ("row", np.int32),
        ("stage", np.int32),
        ("slices", np.int32),  # of the row's work, done so far
        ("cluster", np.int32),  # the one that has its seat now
        ("since", np.float64),  # when it blocked
        ("next_waiter", np.int32),
        ("cluster_phase", np.int32),
        ("link", np.int32),  # the last thing that held it up
        ("traced", np.int32),  # whether its links are kept
        ("open_line", np.int32),  # the first of its last store, if that left sectors part written
        ("store_runs", np.int32),  # runs of such stores that it has begun since its last load
        # Where it sits, which never changes
        ("index", np.int32),
        ("place", np.int32),  # among its cluster's warps
        ("cta", np.int32),
        ("rank", np.int32),
        ("sm", np.int32),
        ("scheduler", np.int32),
    ],
    align=True,
)
BARRIER = np.dtype(
    [
        ("count", np.int64),
        ("arrived", np.int64),
        ("bytes", np.int64),
        ("phase", np.int64),
        ("first_waiter", np.int64),
        ("latest", np.float64),
        ("completed", np.float64),
        ("latest_link", np.int64),
        ("completed_link", np.int64),
    ]
)
LINE = np.dtype(
    [
        ("stamp", np.float32),
        ("ready", np.float32),
        ("asked", np.float32),
        ("word_free", np.float32),  # for the next atomic
        ("slice_free", np.float32),  # the same for the lines that share a slice, in their first
        ("valid", np.uint8),
        ("dirty", np.uint8),
        ("sides", np.uint8),  # the halves of L2 that have asked for it
        ("gapped", np.uint8),  # stores never fill its sectors, so HBM must supply the rest
    ],
    align=True,
)
SPAN = np.dtype(
    [
        ("warp", np.int64),
        ("row", np.int64),
        ("kind", np.int64),
        ("start", np.float64),
        ("end", np.float64),
    ]
)
# One step of a chain of causes. It lasts from the end of the one before it.
LINK = np.dtype(
    [("before", np.int32), ("row", np.int32), ("kind", np.int32), ("end", np.float64)], align=True
)
L1_LINE = np.dtype(
    [("line", np.int32), ("sectors", np.int32), ("ready", np.float32), ("used", np.float32)]
)
TOTALS = np.dtype(
    [
        *(
            (name, np.float64)
            for name in (
                "end",
                "filled",
                "hbm_bytes",
                "l2_read",
                "l2_missed",
                "hbm_load",
                "hbm_load_at",
                "unwritten",  # dirty bytes that HBM has not been charged for
                "prologue",  # when the first warp waits for the launch before
            )
        ),
        *((name, np.int64) for name in ("queued", "spans", "launched", "last_wave")),
        # The traced seat's last link. The warp that ends last, and its row if that is a store.
        *((name, np.int64) for name in ("links", "last_link", "last_warp", "last_row")),
    ]
)


class State(NamedTuple):
    warps: np.ndarray  # [seat, rank, warp], flattened; a seat holds one cluster at a time
    barriers: np.ndarray  # [seat and rank, barrier]: mbarriers, named ones, then the cluster's
    running: np.ndarray  # [seat and rank]: warps that have not finished
    quotas: np.ndarray  # [SMs of a cluster]: how many more of the last wave they may take
    free: np.ndarray  # [SM, unit, scheduler]: when it is next idle
    free_of_short: np.ndarray  # the same for short work, which slips in between long work
    busy: np.ndarray  # [unit]: cycles in all
    l1: np.ndarray  # [SM, set, way]
    lines: np.ndarray
    heap_times: np.ndarray
    heap_warps: np.ndarray
    links: np.ndarray
    spans: np.ndarray
    boards: np.ndarray  # [warp, scoreboard]: when its loads are in
    board_rows: np.ndarray  # the row of the last of them
    unfinished: np.ndarray  # [warp, queue]: when all that was issued ends
    commits: np.ndarray
    groups: np.ndarray  # [warp, queue, recent group]: when it ends
    totals: Record


def _seated_warps(script: Script, count: int, sm_groups: int) -> np.ndarray:
    warps = np.zeros(count, WARP)
    warps["index"] = np.arange(count)
    seats, warps["place"] = np.divmod(warps["index"], script.ctas * script.warps)
    warps["cta"], in_cta = np.divmod(warps["index"], script.warps)
    warps["rank"] = warps["cta"] % script.ctas
    warps["sm"] = seats % sm_groups * script.ctas + warps["rank"]
    warps["scheduler"] = (in_cta + seats // sm_groups * script.warps) % 4
    return warps


def initial_state(
    script: Script, sms: int, sm_groups: int, seats: int, l1_lines: int, traced_seat: int
) -> State:
    ctas, barriers = seats * script.ctas, int(script.barrier_numbers.max()) + NAMED_BARRIERS + 2
    warps = ctas * script.warps
    totals = np.zeros(1, TOTALS)[0]
    # A card's schedulers favour old warps, so an SM's CTAs end one by one and a last, partial wave
    # spreads out. Here they end together, and the first SM to finish would take too many.
    totals["last_wave"] = script.clusters % seats * (seats > sm_groups)
    seated = _seated_warps(script, warps, sm_groups)
    seated["traced"] = seated["cta"] // script.ctas == traced_seat
    return State(
        seated,
        np.zeros((ctas, barriers), BARRIER),
        np.zeros(ctas, np.int64),
        np.full(sm_groups, -(-totals["last_wave"] // sm_groups)),
        np.zeros((sms, len(Unit), 4)),
        np.zeros((sms, len(Unit), 4)),
        np.zeros(len(Unit)),
        np.zeros((sms, max(l1_lines // L1_WAYS, 1), L1_WAYS), L1_LINE),
        np.zeros(script.lines + 1, LINE),
        np.zeros(warps + 1),
        np.zeros(warps + 1, np.int64),
        np.zeros(MAX_LINKS, LINK),
        np.zeros(MAX_SPANS, SPAN),
        np.zeros((warps, 32)),
        np.zeros((warps, 32), np.int64),
        np.zeros((warps, QUEUES)),
        np.zeros((warps, QUEUES), np.int64),
        np.zeros((warps, QUEUES, GROUPS)),
        totals,
    )
