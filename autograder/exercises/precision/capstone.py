"""The capstone: D = silu(A @ B1.T) * (A @ B2.T), from NVFP4 to NVFP4.

A value near the middle of two codes may rightly become either. So the oracle allows the unrounded
result a small error, and keeps each of the kernel's scales and codes that such a result gives.
"""

from functools import partial
from math import sqrt
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import silu

from autograder.exercises.gemm.product import flops, shape
from autograder.exercises.precision import formats, operands
from autograder.exercises.precision.gemms import draw_pairs
from autograder.exercises.spec import KernelExercise, Shape, Tensors

_APPROXIMATE = 2**-18  # of a result, for the hardware's exponential and reciprocal
_TANH = 2**-11  # of the gate, where SiLU is made from `tanh.approx`


def _arguments(shape: Shape, generator: torch.Generator) -> Tensors:
    M, N, K = (shape[key] for key in "MNK")
    levels = operands.scale_levels(K, 16, generator)
    A, SFA = operands.block_scaled(M, levels, 16, generator)
    (B1, SFB1), (B2, SFB2) = (operands.block_scaled(N, -levels, 16, generator) for _ in "12")
    A[5] = 0  # a row of zero blocks in D
    # Gates of about 2 fall where SiLU curves. A few blocks of D are too large for their scale.
    a, b = operands.tensor_scales(generator)
    G = torch.stack([a, 2 * b / sqrt(K), 0.3 * b / sqrt(K), 1.1e-4 * b])
    return {
        **{"A": A, "B1": B1, "B2": B2, "SFA": SFA, "SFB1": SFB1, "SFB2": SFB2, "G": G},
        "D": torch.empty(M, N // 8, dtype=torch.uint32),
        "SFD": torch.empty(M // 128, N // 64, 512, dtype=formats.E4M3),
    }


def _products(given: Tensors, rows: Any) -> tuple[Tensor, Tensor]:
    A, G = operands.dequantised(given, "A", rows), given["G"].double()
    gate, up = (A @ operands.dequantised(given, f"B{i}").T * G[0] * G[i] for i in (1, 2))
    return gate, up


def _kept(got: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return (low.double() <= got.double()) & (got.double() <= high.double())


def _accepted(given: Tensors, K: int, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The codes and the scales of these rows: the kernel's own, wherever they are right."""
    (gate, up), G = _products(given, rows), given["G"].double()
    in_sum = operands.summing_error(K, 2 * operands.NVFP4_GAIN) * G[0]
    error = (1.1 * in_sum * G[1] + _TANH * gate.abs()) * up.abs() + in_sum * G[2] * gate.abs()
    exact = (silu(gate) * up / G[3]).unflatten(1, (-1, 16))
    error = error.view(exact.shape) / G[3] + _APPROXIMATE * exact.abs()

    low, ideal, high = (
        formats.to_e4m3((exact.abs() + side * error).amax(2) / 6).double() for side in (-1, 0, 1)
    )
    got = formats.untiled(given["SFD"].view(torch.uint8))[rows].view(formats.E4M3).double()
    scales = torch.where(_kept(got, low, high), got, ideal)

    inverse = torch.where(scales > 0, 1 / scales, 0)[..., None]
    low, ideal, high = (
        formats.e2m1_codes((exact + side * error) * inverse).flatten(1) for side in (-1, 0, 1)
    )
    pairs = given["D"].view(torch.uint8)[rows].long()
    got, value = torch.stack([pairs & 15, pairs >> 4], 2).flatten(1), formats.E2M1_VALUES
    # Under a scale of zero, every code means zero.
    right = _kept(value[got], value[low], value[high]) | (scales == 0).repeat_interleave(16, 1)
    return torch.where(right, got, ideal), scales


def _oracle(given: Tensors, shape: Shape, rows: Any) -> Tensors:
    """`rows` are asked of one output at a time: rows of D, or groups of 128 of them in SFD."""
    return _Outputs(given, shape, rows)


class _Outputs(dict[str, Tensor]):
    def __init__(self, given: Tensors, shape: Shape, rows: Any) -> None:
        self._accepted, self._rows = partial(_accepted, given, shape["K"]), rows
        self._every = torch.arange(shape["M"])

    def __missing__(self, name: str) -> Tensor:
        if name == "D":
            return formats.packed(self._accepted(self._every[self._rows])[0]).view(torch.uint32)
        return formats.tiled(self._accepted(self._every.view(-1, 128)[self._rows].ravel())[1])


def _near(got: Tensor, expected: Tensor) -> bool:
    """As near as e2m1 allows, but for a factor."""
    return bool(torch.cosine_similarity(got.ravel(), expected.ravel(), dim=0) > 0.97)


def _diagnose(given: Tensors, shape: Shape) -> str | None:
    codes, ideal = _accepted(given, shape["K"], torch.arange(shape["M"]))
    stored = given["SFD"].double()
    scales, values = formats.untiled(stored), formats.values_of(given["D"].view(torch.uint8))
    if (scales == ideal).all():
        if _near(values.unflatten(1, (-1, 2)).flip(2), formats.E2M1_VALUES[codes].double()):
            return "The scales are right, and each byte's two codes are swapped. The first is low."
        return (
            "The scales are right. Each word of `D` is eight codes, from its low bits up. Divide "
            "by the scale as it is stored, after rounding, and by `G[3]`."
        )
    if _near(values, formats.E2M1_VALUES[codes].double()) and not _near(scales.nan_to_num(), ideal):
        order = " in row-major order" if _near(stored.nan_to_num(), ideal) else " in other places"
        return f"The scale layout is wrong: the codes look right, and their scales are{order}."
    gate, up = _products(given, slice(None))
    slips = {
        "The products are right. Check which entries of `G` scale the gate, the other product and "
        "the result, and that a scale is the block's largest magnitude over 6.": silu(gate) * up,
        "SiLU was applied to the product with `B2`, and belongs on that with `B1`.": gate
        * silu(up),
        "SiLU was never applied.": gate * up,
    }
    got = formats.scaled(values, scales)
    return next((words for words, result in slips.items() if _near(got, result)), None)


CAPSTONE = KernelExercise(
    id="precision.capstone",
    title="A gated dual GEMM in NVFP4",
    domain="M and K are multiples of 256, N of 128, and there are at least 2 SMs",
    cases=[shape(256, 128, 512, sms=2), shape(512, 256, 768, sms=2)],
    draw=partial(draw_pairs, k=256, n=128),
    timed=shape(4096, 2048, 4096),
    arguments=_arguments,
    outputs=("SFD", "D"),
    oracle=_oracle,
    minimum_tensor_flops=lambda shape: 2 * flops(shape),
    diagnose=_diagnose,
    result_points=0,
    speed_points=20,
)
