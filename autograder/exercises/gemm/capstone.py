"""Rung 13: D = silu(A @ B.T + bias) in bf16, for ragged shapes."""

from random import Random
from typing import Any

import torch
from torch.nn.functional import silu

from autograder.exercises.gemm.diagnosis import BLOCK, alike
from autograder.exercises.gemm.product import flops, operand, shape
from autograder.exercises.spec import KernelExercise, Shape, Tensors, Tolerance


def _arguments(shape: Shape, generator: torch.Generator) -> Tensors:
    M, N, K = (shape[key] for key in "MNK")
    # Sums of about 2 fall where SiLU curves.
    return {
        "A": operand(M, K, generator).bfloat16(),
        "B": operand(N, K, generator).mul_(2 / K**0.5).bfloat16(),
        "bias": torch.randn(N, generator=generator).bfloat16(),
        "D": torch.empty(M, N, dtype=torch.bfloat16),
    }


def _oracle(tensors: Tensors, shape: Shape, rows: Any) -> Tensors:
    return {"D": silu(tensors["A"][rows].float() @ tensors["B"].float().T + tensors["bias"])}


def _diagnose(tensors: Tensors, shape: Shape) -> str | None:
    A, B, bias, D = (tensors[name].float() for name in ("A", "B", "bias", "D"))
    sums, whole = A @ B.T, shape["K"] // BLOCK * BLOCK
    if alike(D, silu(sums + bias)):
        return "The values are close. Keep everything in fp32, and round to bf16 once."
    slips = {
        "The bias was never added.": silu(sums),
        "SiLU was never applied.": sums + bias,
        "Neither the bias nor SiLU was applied.": sums,
        "The bias was added after SiLU, and belongs before it.": silu(sums) + bias,
        "The last, partial K block was dropped. Round the number of blocks up.": silu(
            A[:, :whole] @ B[:, :whole].T + bias
        ),
    }
    return next((words for words, result in slips.items() if alike(D, result)), None)


def _draw(random: Random) -> Shape:
    N, K = 8 * random.randint(1, 80), 8 * random.randint(1, 60)
    return shape(random.randint(2, 700), N, K, sms=random.choice((2, 4)))


CAPSTONE = KernelExercise(
    id="gemm.capstone",
    title="A fused layer",
    domain="M is at least 2, N and K are multiples of 8, and there are at least 2 SMs",
    cases=[shape(300, 520, 456, sms=2), shape(3, 40, 24, sms=4)],
    draw=_draw,
    timed=shape(4000, 4616, 2056),
    arguments=_arguments,
    outputs=("D",),
    oracle=_oracle,
    # One bf16 ulp. SiLU through `tanh.approx` is off by up to |x| / 2^12, and |x| stays below 16.
    tolerance=lambda shape: Tolerance(absolute=2**-8, relative=2**-7),
    minimum_tensor_flops=flops,
    diagnose=_diagnose,
    result_points=0,
    speed_points=20,
)
