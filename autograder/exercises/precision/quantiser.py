"""A kernel that turns bf16 into MXFP8."""

from typing import Any

import torch
from torch import Tensor

from autograder.exercises.memory.evidence import uncoalesced
from autograder.exercises.precision import formats
from autograder.exercises.spec import KernelExercise, Shape, Technique, Tensors, all_of
from autograder.exercises.traces import bytes_fetched
from autograder.timing.results import Estimate

_DISTINCT = 65_521  # blocks; a prime, so that no stride of a kernel's meets the repeat


def _scale_codes(X: Tensor) -> Tensor:
    return ((X.abs().amax(1).double() / 448).log2().ceil() + 127).clamp(min=0)


def _arguments(shape: Shape, generator: torch.Generator) -> Tensors:
    blocks = shape["blocks"]
    count = min(blocks, _DISTINCT)
    X = torch.randn(count, 32, generator=generator).clamp(-3, 3)
    # Largest values that fill the format exactly, that just overflow it, and that dwarf the rest
    for first, largest in enumerate((3.5, -3.515625, 3e4)):
        rows = torch.arange(first, count, 7)
        X[rows, torch.randint(32, rows.shape, generator=generator)] = largest
    X[3::7] *= torch.rand(X[3::7].shape[0], 1, generator=generator) < 0.5
    X = (X * torch.exp2(torch.randint(-60, 60, (count, 1), generator=generator))).bfloat16()
    X[_scale_codes(X) == 127] *= 2  # that byte marks what was never written
    return {
        "X": X.repeat(-(-blocks // count), 1)[:blocks],
        "Q": torch.empty(blocks, 32, dtype=formats.E4M3),
        "S": torch.empty(blocks, dtype=torch.uint8),
    }


def _with_scales(X: Tensor, codes: Tensor) -> Tensor:
    return formats.to_e4m3(X.double() / formats.scales_of(codes, 32)[:, None])


def _quantised(given: Tensors, shape: Shape, rows: Any) -> Tensors:
    codes = _scale_codes(given["X"][rows])
    return {"Q": _with_scales(given["X"][rows], codes), "S": codes}


def _diagnose(given: Tensors, shape: Shape) -> str | None:
    X, got = given["X"], given["S"].double()
    right = _scale_codes(X)
    written = got != 127
    excess = (got - right)[written]
    if not excess.any():
        return "The scales that were written are right. Each code is its value over the scale."
    if excess.min() == -1 and excess.max() <= 0 and (excess == -1).double().mean() > 0.5:
        return "Most scales are half what they should be. Round up, or the largest value saturates."
    if excess.min() >= 0 and excess.max() == 1:
        return "Some scales are twice what they need be. An exact power of two is not rounded up."
    if excess.max() <= 0:
        return (
            "Some scales are too small for their block. The maximum must be of magnitudes, and "
            "over all the lanes that share the block."
        )
    return (
        "Some scales are too large for their block. Is the maximum taken over just its 32 values?"
    )


def _reads_twice(estimate: Estimate, shape: Shape) -> str | None:
    reads = bytes_fetched(estimate, "X") / (64 * shape["blocks"])
    if reads < 1.1:
        return None
    return f"`X` is read {reads:.1f} times. Keep the values in registers while you find the scale."


QUANTISE = KernelExercise(
    id="precision.quantise",
    title="A quantiser at memory speed",
    domain="any number of blocks; each value is zero, or between 2^-100 and 2^100 in size",
    cases=[{"blocks": 128}, {"blocks": 333}],
    draw=lambda random: {"blocks": random.randint(4, 700)},
    timed={"blocks": 4096 * 8192 // 32},
    arguments=_arguments,
    outputs=("S", "Q"),
    oracle=_quantised,
    diagnose=_diagnose,
    result_points=5,
    techniques=[Technique("One coalesced pass", 2, all_of(_reads_twice, uncoalesced))],
    speed_points=3,
)
