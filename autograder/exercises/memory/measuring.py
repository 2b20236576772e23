"""The exercises of "Measuring honestly", with the pretend card that the first one times."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

from autograder.exercises.memory.predictions import Numbers, judged_by, observe
from autograder.exercises.spec import Shape, ValueExercise

MOST_LAUNCHES = 200
# In microseconds
_CALL = 4.0  # the host's time for any call
_EMPTYING = 400.0
_LOADING = 900.0


@dataclass(frozen=True)
class Event:
    _reached: float


class PretendCard:
    """A queue that runs behind its host, with a cache, a slow first launch and disturbances."""

    def __init__(self, cold: float, seed: int) -> None:
        self._cold, self._random = cold, Random(seed)
        self._host = self._queue = 0.0
        self._launches, self._cached = 0, False

    def launch(self) -> None:
        self._launches += 1
        if self._launches > MOST_LAUNCHES:
            raise RuntimeError(f"The kernel may be launched {MOST_LAUNCHES} times at most.")
        length = self._cold * (0.6 if self._cached else 1) * self._random.uniform(0.995, 1.005)
        # Every eighth, so that a short series is never all bad luck and no long one is spared.
        length *= self._random.uniform(2, 4) if self._launches % 8 == 2 else 1
        self._enqueue(length + _LOADING * (self._launches == 1))
        self._cached = True

    def empty_cache(self) -> None:
        self._enqueue(_EMPTYING)
        self._cached = False

    def record(self) -> Event:
        return Event(self._enqueue(0))

    def synchronize(self) -> None:
        self._host = max(self._host, self._queue) + _CALL

    def elapsed(self, start: Event, end: Event) -> float:
        if max(start._reached, end._reached) > self._host:
            raise RuntimeError("The card has not reached this event yet: synchronize first.")
        return end._reached - start._reached

    def _enqueue(self, length: float) -> float:
        self._host += _CALL
        self._queue = max(self._queue, self._host) + length
        return self._queue


def _cold_time(seed: int) -> float:
    return Random(seed).uniform(12, 40)


def _timing(answer: Callable[..., Any], shape: Shape, seed: int) -> Any:
    card = PretendCard(_cold_time(seed + shape["kernel"]), seed)
    return observe(answer, {"card": card}, seed)


def _timing_fault(observed: Any, shape: Shape, seed: int) -> str | None:
    if not (isinstance(observed, list) and [type(x) for x in observed] in ([int], [float])):
        return "Return one number: the kernel's time in microseconds."
    (got,), right = observed, _cold_time(seed + shape["kernel"])
    if abs(got - right) <= 0.02 * right:
        return None
    if got < right:
        cause = "The launches found their data in the L2, or lay outside the events."
    elif abs(got - right - _LOADING) < 0.1 * right:
        cause = "That is the first launch, which loads the code."
    elif got > _EMPTYING:
        cause = "More than the kernel lies between the events, or the readings were added up."
    else:
        cause = (
            "Either disturbed launches count in it, as in a mean or a single reading, or the card "
            "was idle at the first event, and waited for the host."
        )
    return f"The kernel takes {right:.1f} µs with a cold L2, and you report {got:.1f}. {cause}"


def _ratios(**counters: float) -> Numbers:
    return (
        counters["sectors"] / counters["requests"] / 4,
        counters["wavefronts"] / counters["shared_requests"],
        counters["hbm_bytes"] / counters["microseconds"] * 1e-6,
    )


def _counters(random: Random) -> Shape:
    requests, shared = random.randint(1, 900) * 1000, random.randint(1, 900) * 1000
    return {
        "requests": requests,
        "sectors": requests * random.choice((5, 8, 16, 32)),
        "shared_requests": shared,
        "wavefronts": shared * random.choice((2, 4, 32)),
        "hbm_bytes": random.randint(20, 200) * 10**6,
        "microseconds": random.randint(70, 400),
    }


EXERCISES = [
    ValueExercise(
        id="memory.stopwatch",
        title="A stopwatch",
        domain="a kernel of 12 to 40 µs",
        cases=[{"kernel": number} for number in range(3)],
        draw=lambda random: {"kernel": random.randrange(10**6)},
        observe=_timing,
        fault=_timing_fault,
        result_points=4,
    ),
    ValueExercise(
        id="memory.profile",
        title="From counters to a diagnosis",
        domain="any positive counters",
        cases=[_counters(Random(seed)) for seed in range(3)],
        draw=_counters,
        observe=observe,
        fault=judged_by(
            ("excess of sectors", "excess of wavefronts", "bandwidth"),
            _ratios,
            lambda got, shape: (
                "The best is 4 sectors to a request and 1 wavefront to a shared request. A byte "
                "per microsecond is a millionth of a TB/s."
            ),
        ),
        result_points=2,
    ),
]
