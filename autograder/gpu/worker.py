"""The process that holds the card, so that a hang or a fault costs one call.

It is started afresh, not forked: the caller may have initialised CUDA.
"""

import ctypes
import os
import subprocess
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from autograder.core.arguments import as_numpy, bind, bytes_of
from autograder.core.findings import KernelError, fault
from autograder.core.tensor_map import TensorMap
from autograder.gpu.arguments import distinct_arrays
from autograder.gpu.bundle import BadFile, Bundle
from autograder.gpu.card import Card, NoCard
from autograder.gpu.results import CACHE_POLICIES, Measurement, Timing

Result = TypeVar("Result")
SECONDS = 30.0
_START_SECONDS = 120.0
_SERVE = "import sys; from autograder.gpu.worker import serve; serve(int(sys.argv[1]))"


class Worker:
    """Runs module-level functions in the card's process, and replaces it after a failure."""

    def __init__(self) -> None:
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None

    def call(self, function: Callable[..., Result], *arguments: Any, seconds: float) -> Result:
        if not self._running:
            self._start()
            self._exchange(_card, (), _START_SECONDS)  # a slow start is not the kernel's time
        return self._exchange(function, arguments, seconds)

    def _start(self) -> None:
        ours, theirs = Pipe()
        paths = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _SERVE, str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))},
        )
        theirs.close()
        self._running = process, ours

    def _exchange(self, function: Callable[..., Any], arguments: Any, seconds: float) -> Any:
        assert self._running
        _, connection = self._running
        failed = True
        try:
            connection.send((function, arguments))
            if not connection.poll(seconds):
                raise fault(
                    "limit",
                    f"The card had not finished after {seconds:g} s, and the kernel was stopped. "
                    "If it waits for ever, `simulate` can say on what.",
                )
            failed, value = connection.recv()
        except (EOFError, OSError):
            raise fault("crash", "The process that held the card died.") from None
        finally:
            if failed:  # a fault spoils the context for good
                self.close()
        if failed:
            raise value
        return value

    def close(self) -> None:
        if self._running:
            (process, connection), self._running = self._running, None
            process.kill()
            connection.close()
            process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def serve(descriptor: int) -> None:
    connection = Connection(descriptor)
    while True:
        try:
            function, arguments = connection.recv()
        except EOFError:
            return
        try:
            connection.send((False, function(*arguments)))
        except (KernelError, NoCard, BadFile) as error:
            connection.send((True, error))
        except Exception:
            connection.send((True, RuntimeError(traceback.format_exc())))


def _card() -> Card:
    from autograder.gpu.stopwatch import stopwatch

    return stopwatch().card


def has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


@cache
def require_card() -> Card:
    """The first card that CUDA_VISIBLE_DEVICES shows, or `NoCard` with the reason."""
    if not has_driver():
        raise NoCard(
            "This machine has no NVIDIA driver, so nothing can be measured. "
            "`estimate` gives a modelled time without a card."
        )
    try:
        with Worker() as worker:
            return worker.call(_card, seconds=_START_SECONDS)
    except KernelError as error:
        raise NoCard(f"The card could not be opened. {error}") from None


@cache
def local_card() -> Card | None:
    try:
        return require_card()
    except NoCard:
        return None


def require_fit(bundle: Bundle, card: Card) -> None:
    if bundle.arch != card.arch:
        raise fault("unsupported", f"A bundle for {bundle.arch} cannot run on {card}.")


def time_bundles(
    bundle: Bundle,
    arguments: Sequence[Any],
    reference: Bundle | None = None,
    cache: str = "cold",
    seconds: float = SECONDS,
) -> Measurement:
    """Time `bundle`, and write what its last timed launch left into `arguments`."""
    if cache not in CACHE_POLICIES:
        raise ValueError(f"`cache` is {' or '.join(map(repr, CACHE_POLICIES))}, not {cache!r}")
    card = require_card()
    arguments = [as_numpy(argument) for argument in arguments]
    bundles = [bundle, reference] if reference else [bundle]
    for each in bundles:
        require_fit(each, card)
        bind(each.plan, arguments)
    arrays, slots = distinct_arrays(arguments)
    views = [_view_of(*pair) for pair in zip(arguments, slots, strict=True)]
    with Worker() as worker:
        timings, changed = worker.call(_time, bundles, arrays, views, cache, seconds=seconds)
    for slot in changed:
        if not arrays[slot].flags.writeable:
            raise fault("bad-arguments", "The kernel wrote to an array that is read-only.")
    for view in (getattr(view, "tensor", view) for view in views):
        if isinstance(view, _View) and view.slot in changed:
            view.over(arrays)[...] = view.over(changed)
    return Measurement(timings[0].samples, card, cache, timings[1] if reference else None)


def _time(
    bundles: list[Bundle], arrays: list[np.ndarray], views: list[Any], policy: str
) -> tuple[list[Timing], dict[int, np.ndarray]]:
    from autograder.gpu.launching import Workspace
    from autograder.gpu.stopwatch import stopwatch

    with Workspace([_argument_of(view, arrays) for view in views]) as space:
        results = stopwatch().compare([space.load(bundle) for bundle in bundles], space, policy)
    pairs = enumerate(zip(space.arrays, results[0][1], strict=True))
    changed = {slot: new for slot, (old, new) in pairs if old.tobytes() != new.tobytes()}
    return [timing for timing, _ in results], changed


@dataclass(frozen=True)
class _View:
    """How an argument lies in one of the arrays. Pickling would make it a contiguous copy."""

    slot: int
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    def over(self, arrays: Sequence[np.ndarray] | dict[int, np.ndarray]) -> np.ndarray:
        return np.ndarray(self.shape, self.dtype, bytes_of(arrays[self.slot]), 0, self.strides)


def _view_of(argument: Any, slot: int | None) -> Any:
    if isinstance(argument, TensorMap):
        return replace(argument, tensor=_view_of(argument.tensor, slot))
    if slot is None:
        return argument
    return _View(slot, argument.dtype, argument.shape, argument.strides)


def _argument_of(view: Any, arrays: list[np.ndarray]) -> Any:
    if isinstance(view, TensorMap):
        return replace(view, tensor=view.tensor.over(arrays))
    return view.over(arrays) if isinstance(view, _View) else view
