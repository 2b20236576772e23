"""A family at a small shape, with a way to tell whether its results are right."""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import torch

from tools.library.running import Named

Host = Callable[[ModuleType, Named], object]
Oracle = Callable[[Named, Named, Named], None]  # (arguments before, arguments after, options)


def their_test(module: ModuleType, options: Named) -> None:
    module.run_test(**options)


def their_benchmark(module: ModuleType, options: Named) -> None:
    module.run_bench(**options)


@dataclass(frozen=True)
class Case:
    """`changes` are made to the configuration that the family lists under `label`.

    With an `oracle`, the host code is stopped after its first launch. Without, it runs to its end
    and does the comparing.
    """

    family: str
    label: str
    changes: Named = field(default_factory=dict)
    oracle: Oracle | None = None
    host: Host = their_test


def close(got: torch.Tensor, expected: torch.Tensor, rounding: Any = None) -> None:
    """Within two roundings to the result's type, of the element and of a typical element."""
    step = 2 * torch.finfo(rounding or got.dtype).eps
    typical = float(expected.double().square().mean().sqrt())
    assert typical > 0, "The oracle gives only zeros."
    wanted = expected.double().reshape(got.shape)
    torch.testing.assert_close(got.double(), wanted, rtol=step, atol=step * typical)
