"""The events of every warp in a launch, as arrays that the event loop reads.

Each warp of a cluster has one list of rows for all clusters. An operand is either a number that
they share or, if negative, names a vector with a number for each.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np


class Event(IntEnum):
    """What a row does after its work, with the meaning of its operands A, B and C."""

    NOTHING = 0
    GLOBAL_LOAD = 1  # first line, pattern, whether L1 may hold it
    GLOBAL_STORE = (
        2  # first line, pattern, how many like it would fill its sectors, or 0 if it does
    )
    COPY_ASYNC = 3  # as a load
    SHARED = 4  # wavefronts, whether it is another CTA's
    TMEM = 5  # bytes
    MMA_SYNC = 6  # FLOP
    WGMMA = 7  # FLOP, bytes of shared memory
    TCGEN05_MMA = 8  # FLOP and bytes of shared memory on each SM, CTAs
    BOX_LOAD = 9  # byte address, box, barrier address
    BOX_STORE = 10  # byte address, box
    COMMIT = 11  # queue
    DRAIN = 12  # queue, groups left pending
    INITIALISE = 13  # barrier address, count
    ARRIVE = 14  # barrier address, arrivals, bytes to expect
    ARRIVE_AFTER = 15  # barrier address, arrivals, queue
    DELIVER = 16  # barrier address, bytes, whether they cross L2
    WAIT = 17  # barrier address, parity
    MEET = 18  # named barrier, warps (0: all), whether to wait
    CLUSTER_ARRIVE = 19  # whether it first waits for the warp's stores, as a fence does
    CLUSTER_WAIT = 20
    ATOMIC = 21  # first line, pattern, whether it is in floating point
    LOCAL = 22  # lines of a local array, sectors written, whether they are left part written
    FENCE = 23
    GRID_WAIT = 24


# Columns of a row
KIND, MASK, SITE, A, B, C, BOARD, WAITS = range(8)
# Columns of its work
ISSUE, FMA, ALU, SPECIAL, CHAIN, FRESH = range(6)  # FRESH: instructions run for the first time
# Queues of a warp's unfinished work
QUEUES = 6
COPIES, STORES_READ, STORES_DONE, MMAS, NEAR_ACCESSES, THREAD_STORES = range(QUEUES)
# Columns of a box: its sampled rows in `box_offsets`, and what each of them stands for
FIRST, LAST, PIECE_BYTES, WEIGHT, BYTES, RECEIVERS, PAIRED, REDUCES = range(8)

LINE_BYTES = 128
# An item of a pattern has a line's sectors in its low four bits, then the most lanes that name
# one of its words, then the line.
REPEATS_SHIFT, LINE_SHIFT = 4, 10


class Script(NamedTuple):
    rows: np.ndarray
    work: np.ndarray
    starts: np.ndarray  # each warp's first row, then the end
    vectors: np.ndarray
    pattern_lines: np.ndarray  # [pattern, 34]: a count, 32 items, L1 passes
    boxes: np.ndarray
    box_offsets: np.ndarray
    barrier_numbers: np.ndarray  # by shared address / 8
    lines: int
    clusters: int
    ctas: int  # in a cluster
    warps: int  # in a CTA
