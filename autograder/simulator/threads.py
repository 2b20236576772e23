"""What each thread of a warp is ordered after, kept at the cost of one clock while they agree.

The ISA orders threads, not warps: a lane releases only its own accesses, and only the lanes that
wait acquire. A set of lanes is an integer with a bit for each.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from autograder.simulator.lanes import Lanes
from autograder.simulator.order import RAN, Clock, Event, History, by_threads, join, relaxed

ALL_LANES = 0xFFFFFFFF


@lru_cache(4096)
def _bits(mask: bytes) -> int:
    return sum(on << lane for lane, on in enumerate(mask))


def lane_bits(mask: np.ndarray) -> int:
    return _bits(mask.tobytes())


def lanes_in(bits: int) -> list[int]:
    return [lane for lane in range(32) if bits >> lane & 1]


class Track:
    """A warp's plain accesses, or its cp.async copies. Each lane sees its own up to `time`."""

    def __init__(self, history: History, time: int) -> None:
        self._history, self.actor, self.time = history, history.actor(threads=True), time
        self.parts: dict[int, int] = {}  # lanes -> the actor that stands for their share

    def part(self, lanes: int) -> int:
        if lanes not in self.parts:
            self.parts[lanes] = self._history.actor(threads=True)
        return self.parts[lanes]


class Threads(Lanes):
    """`clock` is what every lane knows, and `strands` what only some of them do."""

    def __init__(self, history: History, alive: np.ndarray) -> None:
        self.alive = alive
        self.mask = None if alive.all() else alive
        self.accesses = Track(history, 1)
        self.actor = self.accesses.actor
        self.tracks = {self.actor: self.accesses}
        self.clock: Clock = {self.actor + RAN: 1}
        self.strands: dict[int, Clock] = {}

    def running(self) -> int:
        return ALL_LANES if self.mask is None else lane_bits(self.mask)

    def is_everyone(self, lanes: int) -> bool:
        return lanes == ALL_LANES or not lane_bits(self.alive) & ~lanes

    def share(self, track: Track, lanes: int) -> int:
        return track.actor if self.is_everyone(lanes) else track.part(lanes)

    def clocks(self, lanes: int = 0) -> list[Clock]:
        """All that some of `lanes`, by default the running ones, know."""
        if not self.strands:
            return [self.clock]
        lanes = lanes or self.running()
        return [self.clock, *(clock for bits, clock in self.strands.items() if bits & lanes)]

    def known(self) -> Clock:
        """A copy of the running lanes' clocks, as one."""
        merged: Clock = {}
        for clock in self.clocks():
            join(merged, clock)
        return merged

    def advance(self) -> None:
        self.accesses.time += 1
        self.clock[self.actor + RAN] = self.accesses.time

    def acquire(self, clock: Clock, lanes: int = 0) -> None:
        lanes = lanes or self.running()
        join(self.clock if self.is_everyone(lanes) else self.strands.setdefault(lanes, {}), clock)

    def release(self, into: Clock, lanes: int = 0, ordering: bool = True) -> None:
        """Pass on what `lanes` have done and seen. A relaxed operation is not `ordering`."""
        lanes = lanes or self.running()
        for clock in self.clocks(lanes):
            join(into, clock if ordering else relaxed(clock))
        if ordering:
            join(into, {self.share(t, lanes): t.time for t in self.tracks.values()})
        self.advance()

    def finish(self, track: Track, time: int) -> None:
        """The running lanes have waited for their own copies."""
        if self.is_everyone(lanes := self.running()):
            track.time = max(track.time, time)
        else:
            self.acquire({track.part(lanes): time})

    def converge(self) -> None:
        """The lanes meet, so that what one has waited for is over for all."""
        for clock in self.strands.values():
            join(self.clock, clock)
        self.strands.clear()

    def tick(self, lanes: int = ALL_LANES) -> None:
        """A warp barrier: the lanes see each other's accesses too."""
        if not self.is_everyone(lanes):
            shared: Clock = {}
            self.release(shared, lanes)
            self.acquire(shared, lanes)
            return
        self.converge()
        for track in self.tracks.values():
            self.clock[track.actor] = max(track.time, self.clock.get(track.actor, 0))
        self.advance()

    def fence(self, tag: int) -> None:
        """Mark every access of a thread that the running lanes can see."""
        lanes = self.running()
        everyone = self.is_everyone(lanes)
        seen = {self.share(track, lanes): track.time for track in self.tracks.values()}
        for clock in [self.clock] if everyone else self.clocks():
            join(seen, by_threads(clock))
        for clock in self.strands.values() if everyone else ():
            join(clock, {key + tag: time for key, time in by_threads(clock).items()})
        self.acquire({key + tag: time for key, time in seen.items()})
        self.advance()

    def time_of(self, key: int) -> int:
        """The latest that any lane knows."""
        time = self.clock.get(key, 0)
        for clock in self.strands.values():
            time = max(time, clock.get(key, 0))
        return time

    def is_after(self, event: Event) -> bool:
        """Whether some lane has waited for `event`, or it is the warp's own."""
        return event.precedes(self.clock) or any(map(event.precedes, self.strands.values()))

    def unseen(self, earlier: Event, tag: int, pairs: Any, mine: Any) -> Any:
        """Where `earlier` is not visible to an access by the lanes `mine`: a bool, or one for each.

        `pairs()` gives the lanes that made `earlier`, or None if they acted as one, and `mine` in
        the same shape. An access that is the running lanes' together has None for `mine`.
        """
        track, running = earlier.warp.tracks.get(earlier.actor), self.running()
        known, partly = _lanes_known(self.clock, earlier, track, tag), []
        for lanes, clock in self.strands.items():
            if lanes & running and (more := _lanes_known(clock, earlier, track, tag)):
                if mine is None or not running & ~lanes:
                    known |= more
                else:
                    partly.append((lanes, more))
        own = not tag and earlier.warp is self and track is not None and earlier.time <= track.time
        if own and mine is None:
            known |= running
        if known == ALL_LANES or not (known or own or partly):
            return not known
        theirs, mine = pairs()
        if theirs is None and (known or own):
            return False
        seen = False if theirs is None or not known else known >> theirs.astype(int) & 1 == 1
        if own and mine is not None:
            seen = seen | (theirs == mine)
        for lanes, more in partly:
            made = True if theirs is None else more >> theirs.astype(int) & 1 == 1
            seen = seen | (lanes >> mine & 1 == 1) & made
        return np.logical_not(seen)


def _lanes_known(clock: Clock, event: Event, track: Track | None, tag: int) -> int:
    if clock.get(event.actor + tag, 0) >= event.time:
        return ALL_LANES
    known = 0
    for lanes, actor in track.parts.items() if track else ():
        if clock.get(actor + tag, 0) >= event.time:
            known |= lanes
    return known
