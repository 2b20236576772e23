"""Time launches with events, in interleaved rounds, from a stated cache state."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from autograder.gpu.card import Card
from autograder.gpu.driver import Function, allocate, call, open_card
from autograder.gpu.launching import Workspace
from autograder.gpu.results import Timing

ROUNDS = 7
CLOSE_ROUNDS = 31  # to tell 1% apart, well after the clock has settled at the power limit
MOST_LAUNCHES = 10  # of one kernel in a round
ROUND_SECONDS = 0.01  # slow kernels get fewer launches
_HEAD_START_NANOSECONDS = 100_000

# Reads a range through L2, then waits. Reading evicts without leaving dirty lines, whose
# write-back would be charged to the next kernel. PTX, so that the driver builds it for any card.
_SWEEP = b"""
.version 7.0
.target sm_75
.address_size 64
.visible .entry sweep(.param .u64 start, .param .u64 size, .param .u64 nanoseconds) {
    .reg .pred p;
    .reg .u32 cta, ctas, thread, a, b, c, d;
    .reg .u64 at, end, step, now, until;
    mov.u64 until, %globaltimer;
    ld.param.u64 now, [nanoseconds];
    add.u64 until, until, now;
    ld.param.u64 at, [start];
    ld.param.u64 end, [size];
    add.u64 end, at, end;
    mov.u32 cta, %ctaid.x;
    mov.u32 ctas, %nctaid.x;
    mov.u32 thread, %tid.x;
    mad.lo.u32 thread, cta, 1024, thread;
    mad.wide.u32 at, thread, 16, at;
    mul.wide.u32 step, ctas, 16384;
READ:
    setp.ge.u64 p, at, end;
    @p bra WAIT;
    ld.volatile.global.v4.u32 {a, b, c, d}, [at];
    add.u64 at, at, step;
    bra READ;
WAIT:
    mov.u64 now, %globaltimer;
    setp.lt.u64 p, now, until;
    @p bra WAIT;
    ret;
}
\0"""

Launch = Callable[[], object]


class Stopwatch:
    def __init__(self, card: Card) -> None:
        self.card = card
        self._sweeper = Function(_SWEEP, "sweep", (card.sms, 1, 1), (1024, 1, 1))
        self._filler_bytes = 4 * card.l2_bytes
        self._filler = allocate(self._filler_bytes)
        self._events = [
            (call("cuEventCreate", 0), call("cuEventCreate", 0)) for _ in range(MOST_LAUNCHES)
        ]

    def compare(
        self, launches: Sequence[Launch], space: Workspace, policy: str, rounds: int = ROUNDS
    ) -> list[tuple[Timing, list[np.ndarray]]]:
        """Each launch's times, and the arrays as its last timed run left them."""
        counts = []
        for launch in launches:
            self._round(launch, 1, space, policy)  # loads the code, and lets a library plan
            warm = min(self._round(launch, 2, space, policy))
            counts.append(int(np.clip(ROUND_SECONDS / warm, 1, MOST_LAUNCHES)))
        samples: list[list[float]] = [[] for _ in launches]
        left: dict[int, list[np.ndarray]] = {}
        order = list(range(len(launches)))
        for number in range(rounds):
            for i in order:
                samples[i] += self._round(launches[i], counts[i], space, policy)
                if number == rounds - 1:
                    left[i] = space.download()
            order.reverse()  # clocks drift as the card heats, so nobody always goes first
        return [(Timing(tuple(times)), left[i]) for i, times in enumerate(samples)]

    def _round(self, launch: Launch, count: int, space: Workspace, policy: str) -> list[float]:
        for started, finished in self._events[:count]:
            space.restore()
            # The wait lets the host queue what follows, so that no launch gap is timed.
            self._sweep(self._filler, self._filler_bytes, _HEAD_START_NANOSECONDS)
            if policy == "warm":
                for address, array in zip(space.addresses, space.arrays, strict=True):
                    self._sweep(address, array.nbytes // 16 * 16, 0)
            call("cuEventRecord", started, 0)
            launch()
            call("cuEventRecord", finished, 0)
        call("cuStreamSynchronize", 0)
        return [call("cuEventElapsedTime", *pair) / 1e3 for pair in self._events[:count]]

    def _sweep(self, *operands: int) -> None:
        self._sweeper.launch([np.uint64(operand).tobytes() for operand in operands])


@cache
def stopwatch() -> Stopwatch:
    return Stopwatch(open_card())
