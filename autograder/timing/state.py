"""The event loop's state: one record for each warp, barrier, SM and line of L2."""

from typing import NamedTuple

import numpy as np

from autograder.timing.script import QUEUES, Script

NAMED_BARRIERS = 16
L1_LINES = 2048
GROUPS = 8  # commit groups that a wait can leave pending
MAX_SPANS = 400_000

# Units that serve requests in turn: six for each of the four schedulers of an SM, three for
# each SM, and three for the whole card.
(ISSUE_UNIT, FMA_UNIT, ALU_UNIT, SPECIAL_UNIT, TENSOR, TMEM_PORT) = range(6)
(SHARED_PORT, SM_IN, SM_OUT, L2, HBM, DISPATCH) = range(6, 12)
UNITS = 12

# What a stretch of the timeline was spent on
COMPUTE, MEMORY, WAITING, LOADING, STORING, MULTIPLYING, TMEM_ACCESS = range(7)

WARP = np.dtype(
    [
        ("row", np.int64),
        ("worked", np.int64),  # 1 once the row's work is done, 2 while blocked in its event
        ("slices", np.int64),  # of the row's work, done so far
        ("next_waiter", np.int64),
        ("cluster_phase", np.int64),
        ("since", np.float64),
    ]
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
    ]
)
LINE = np.dtype(
    [
        ("stamp", np.float32),
        ("ready", np.float32),
        ("asked", np.float32),
        ("valid", np.uint8),
        ("dirty", np.uint8),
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
            )
        ),
        *((name, np.int64) for name in ("queued", "spans", "launched")),
    ]
)


class State(NamedTuple):
    warps: np.ndarray  # [seat, rank, warp], flattened; a seat holds one cluster at a time
    barriers: np.ndarray  # [seat and rank, barrier]: mbarriers, named ones, then the cluster's
    running: np.ndarray  # [seat and rank]: warps that have not finished
    seated: np.ndarray  # [seat]: the cluster
    free: np.ndarray  # [SM, unit, scheduler]: when it is next idle
    free_of_short: np.ndarray  # the same for short work, which slips in between long work
    busy: np.ndarray  # [unit]: cycles in all
    l1: np.ndarray  # [SM, way]: line * 16 + sectors
    l1_ready: np.ndarray
    lines: np.ndarray
    heap_times: np.ndarray
    heap_warps: np.ndarray
    stalls: np.ndarray  # [warp of a cluster, site, (all, with the tensor core idle)]
    spans: np.ndarray
    boards: np.ndarray  # [warp, scoreboard]: when its loads are in
    board_rows: np.ndarray  # the row of the last of them
    unfinished: np.ndarray  # [warp, queue]: when all that was issued ends
    commits: np.ndarray
    groups: np.ndarray  # [warp, queue, recent group]: when it ends
    totals: np.ndarray


def initial_state(script: Script, sms: int, seats: int, sites: int) -> State:
    ctas, barriers = seats * script.ctas, int(script.barrier_numbers.max()) + NAMED_BARRIERS + 2
    warps = ctas * script.warps
    return State(
        np.zeros(warps, WARP),
        np.zeros((ctas, barriers), BARRIER),
        np.zeros(ctas, np.int64),
        np.zeros(seats, np.int64),
        np.zeros((sms, UNITS, 4)),
        np.zeros((sms, UNITS, 4)),
        np.zeros(UNITS),
        np.zeros((sms, L1_LINES), np.int64),
        np.zeros((sms, L1_LINES)),
        np.zeros(script.lines + 1, LINE),
        np.zeros(warps + 1),
        np.zeros(warps + 1, np.int64),
        np.zeros((script.ctas * script.warps, sites, 2)),
        np.zeros(MAX_SPANS, SPAN),
        np.zeros((warps, 32)),
        np.zeros((warps, 32), np.int64),
        np.zeros((warps, QUEUES)),
        np.zeros((warps, QUEUES), np.int64),
        np.zeros((warps, QUEUES, GROUPS)),
        np.zeros(1, TOTALS),
    )
