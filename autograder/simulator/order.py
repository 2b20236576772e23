"""Happens-before order: actors, their events, and vector clocks.

An actor is a warp, some of its lanes, or one of the queues that finishes work after it was issued:
a thread's MMAs or bulk stores, an mbarrier's phases. A clock maps each actor to the last of its
steps whose accesses are finished and visible. Actors are multiples of 8, and `actor + tag` holds
the last step of which something else is known.
"""

from dataclasses import dataclass
from typing import Any

from autograder.compiler.program import Instruction

Clock = dict[int, int]

RAN = 1  # a warp's step has run, though its accesses may not be visible
FENCED = {"shared": 2, "global": 3}  # a proxy fence for that space has followed it
TENSOR_FENCED = 4  # a tcgen05.fence::before_thread_sync has followed a warp's step
WAITED = 5  # a tcgen05.wait::ld has followed a load
SOURCE_READ = 6  # a bulk store has read its shared memory, though it may not have written
_ENGINE = 8  # set in actors that are not threads
_STRIDE = 16

# Engines that reach memory through the asynchronous proxy
ASYNC_PROXY = ("TMA", "MMA")


def join(clock: Clock, other: Clock) -> None:
    for actor, time in other.items():
        if clock.get(actor, 0) < time:
            clock[actor] = time


def actor_of(key: int) -> int:
    return key - key % _ENGINE


def by_threads(clock: Clock) -> Clock:
    """The part of a clock that says which accesses of threads are visible."""
    return {key: time for key, time in clock.items() if not key % _STRIDE}


def relaxed(clock: Clock) -> Clock:
    """What a relaxed operation passes on: all but the visibility of threads' accesses."""
    return {key: time for key, time in clock.items() if key % _STRIDE}


@dataclass(slots=True, eq=False)
class Event:
    """An access. `engine` is empty for a thread's own, else "TMA", "MMA", and so on."""

    actor: int
    time: int
    warp: Any
    instruction: Instruction
    engine: str
    issued: int  # the warp's time when it ran the instruction
    pipeline: Any = None  # tcgen05 operations run in order only within a pipeline
    number: int = 0

    def precedes(self, clock: Clock) -> bool:
        """Whether it is known to be over, which says less than that its accesses are visible."""
        return max(clock.get(self.actor, 0), clock.get(self.actor + RAN, 0)) >= self.time


class History:
    """Numbers events and sets of readers, so that shadow memory can be arrays of integers."""

    def __init__(self) -> None:
        self.events: list[Any] = [None]
        self.reader_sets: list[tuple[Any, ...]] = [()]
        self._actors = 0

    def actor(self, threads: bool = False) -> int:
        self._actors += _STRIDE
        return self._actors if threads else self._actors + _ENGINE

    def add(self, event: Event) -> Event:
        event.number = len(self.events)
        self.events.append(event)
        return event
