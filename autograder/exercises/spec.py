"""How an exercise is declared. Each topic's module lists its own in `EXERCISES`."""

import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

import torch

from autograder.simulator.results import Run
from autograder.timing.results import Estimate

# The builder's keyword arguments. Keys that start with "_" are not passed to it: they choose
# among kinds of input. A builder that takes `sms` gets the size of the simulated machine.
Shape = Mapping[str, Any]
Tensors = Mapping[str, torch.Tensor]
Missing = Callable[[Estimate, Shape], str | None]

HINTS = Path(__file__).with_name("hints")


@dataclass(frozen=True)
class Tolerance:
    """An element passes when |got - expected| <= absolute + relative * |expected|."""

    absolute: float = 0.0
    relative: float = 0.0


@dataclass(frozen=True)
class Technique:
    """Points for something the timed kernel did. `missing` says what is absent, or gives None.

    It is asked twice: of all that the kernel did, and of only what carries an input to an output.
    """

    name: str
    points: float
    missing: Missing
    # For what one shape cannot show: the same question of each small case's run
    missing_in_case: Callable[[Run, Shape], str | None] = lambda run, shape: None


def all_of(*tests: Missing) -> Missing:
    return lambda modelled, shape: next(filter(None, (t(modelled, shape) for t in tests)), None)


def entries_for(exercise_id: str, folder: Path) -> list[Any]:
    """What `<topic>.toml` lists for the exercise, or a long topic's `<topic>.<part>.toml`."""
    topic, _, name = exercise_id.partition(".")
    files = [path for path in sorted(folder.glob("*.toml")) if path.name.startswith(f"{topic}.")]
    return [e for path in files for e in tomllib.loads(path.read_text("utf-8")).get(name, [])]


@cache
def stored_hints(exercise_id: str) -> tuple[str, ...]:
    """Hints are data, so that rewording one makes no grade or reference time stale."""
    return tuple(entries_for(exercise_id, HINTS))


@dataclass(frozen=True, kw_only=True)
class Exercise:
    id: str  # topic.name
    title: str
    hints: tuple[str, ...] = ()  # by default those in hints/<topic>.toml
    domain: str  # the shapes that an answer must handle, in words
    cases: Sequence[Shape]  # smallest first
    draw: Callable[[Random], Shape]  # a hidden case from the domain, about as small as `cases`
    result_points: float
    # Rules of docs/isa-rules.md that are its subject. Their hazards are faults, and notes hazards.
    teaches: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "hints", self.hints or stored_hints(self.id))

    @property
    def points(self) -> float:
        return self.result_points


@dataclass(frozen=True, kw_only=True)
class KernelExercise(Exercise):
    """The answer is a builder: `build(**shape)` returns a PrimFunc, or a `chain` of them."""

    arch: str = "sm_100a"
    gpu: str = "B200"  # the card that speed is modelled on
    # The kernel's arguments, in order. Outputs are poisoned before every run.
    arguments: Callable[[Shape, torch.Generator], Tensors]
    outputs: tuple[str, ...]
    # Output name -> expected values, at `rows` of its first axis: slice(None) or an index tensor.
    oracle: Callable[[Tensors, Shape, Any], Tensors]
    tolerance: Callable[[Shape], Tolerance] = lambda shape: Tolerance()
    timed: Shape
    reads_all_inputs: bool = True
    minimum_tensor_flops: Callable[[Shape], int] = lambda shape: 0
    without_kit: bool = False  # an answer that is built from `autograder.kit` earns nothing
    techniques: Sequence[Technique] = ()
    speed_points: float = 0
    # Given wrong outputs: (arguments as the kernel left them, shape) -> a likely cause, or None.
    diagnose: Callable[[Tensors, Shape], str | None] | None = None

    @property
    def points(self) -> float:
        return self.result_points + sum(t.points for t in self.techniques) + self.speed_points


@dataclass(frozen=True, kw_only=True)
class ValueExercise(Exercise):
    """The answer is a function whose results are data: a prediction, a layout, NumPy code."""

    # Runs beside the student's code: (answer, shape, seed) -> anything that JSON can hold.
    observe: Callable[[Callable[..., Any], Shape, int], Any]
    # Runs in the judge, on untrusted data: (observed, shape, seed) -> what is wrong, or None.
    fault: Callable[[Any, Shape, int], str | None]
