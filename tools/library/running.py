"""Simulates the launches that a family's own host code makes."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from autograder import TensorMap, simulate
from autograder.compiler.lowering import lower
from autograder.simulator.results import Run
from tools.library.cardless import ARCH, without_a_card

Named = dict[str, Any]


@dataclass
class Launched:
    """The arguments by parameter name, before and after. A tensor map stands for its tensor."""

    before: Named
    after: Named
    run: Run
    seconds: float  # of processor time, without lowering


class _Enough(BaseException):
    """Ends the host code before it turns to a reference that needs a card."""


def launches_of(host: Callable[[], object], launched: list[Launched], most: int | None) -> None:
    """Run `host` up to its launch number `most`, or to its end, and add each to `launched`."""

    def launch(kernel: Any, arguments: list[Any]) -> None:
        program = lower(kernel, ARCH)
        named = dict(zip((p.name for p in program.params), arguments, strict=True))
        before, started = _copied(named), time.process_time()
        run = simulate(program, *arguments)
        launched.append(Launched(before, _copied(named), run, time.process_time() - started))
        if len(launched) == most:
            raise _Enough

    with without_a_card(launch), suppress(_Enough):
        torch.manual_seed(0)
        host()


def _copied(named: Named) -> Named:
    tensors = {name: v.tensor if isinstance(v, TensorMap) else v for name, v in named.items()}
    return {name: v.clone() if torch.is_tensor(v) else v for name, v in tensors.items()}
