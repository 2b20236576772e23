"""Hopper's FP8 GEMM, with a scale for each 1 x 128 of A and each 128 x 128 of B."""

from math import sqrt
from random import Random
from typing import Any

import torch
from torch import Tensor

from autograder.exercises.gemm.diagnosis import alike
from autograder.exercises.gemm.product import flops
from autograder.exercises.precision import formats, operands
from autograder.exercises.spec import KernelExercise, Shape, Technique, Tensors, Tolerance
from autograder.exercises.traces import used
from autograder.timing.results import Estimate


def _arguments(shape: Shape, generator: torch.Generator) -> Tensors:
    M, N, K = (shape[key] for key in "MNK")
    A, B = (operands.e4m3_matrix(rows, K, generator) for rows in (M, N))
    levels = operands.uniform(generator, 20, K // 128)
    SA, SB = (
        torch.exp2(sign * levels + operands.uniform(generator, 0.5, rows, K // 128))
        / operands.E4M3_SPREAD
        for sign, rows in ((1, M), (-1, N // 128))
    )
    zero = torch.rand(SA.shape, generator=generator) < 1 / 32
    A.view(torch.uint8).view(M, -1, 128)[zero], SA[zero] = 0, 0
    D = torch.empty(M, N, dtype=torch.bfloat16)
    return {"A": A, "B": B, "SA": SA.T.contiguous(), "SB": SB, "D": D}


def _with_scales(A: Tensor, B: Tensor, a: Tensor, b: Tensor) -> Tensor:
    right = formats.scaled(B.double(), b.double().repeat_interleave(128, 0))
    return formats.scaled(A.double(), a.double()) @ right.T


def _product(given: Tensors, shape: Shape, rows: Any) -> Tensors:
    return {"D": _with_scales(given["A"][rows], given["B"], given["SA"].T[rows], given["SB"])}


def _diagnose(given: Tensors, shape: Shape) -> str | None:
    a, b, got = given["SA"].T, given["SB"], given["D"].double()
    rows, halves = torch.arange(len(a)), torch.arange(len(b))
    slips = {
        "The sums are close. Promote after every block: `wgmma` keeps only 13 bits.": (a, b),
        "A thread used one scale for both of its rows, which are 8 apart.": (a[rows & ~8], b),
        "A thread's two rows have each other's scales.": (a[rows ^ 8], b),
        "Consumer 1 used the scales of consumer 0's rows.": (a[rows & ~64], b),
        "Both halves of the tile used the first half's scale of `B`.": (a, b[halves & ~1]),
    }
    for words, scales in slips.items():
        if alike(got, _with_scales(given["A"], given["B"], *scales)):
            return words
    return None


def _not_fp8(estimate: Estimate, shape: Shape) -> str | None:
    if {use.detail["dtype"] for use in used(estimate, "wgmma")} == {"float8_e4m3fn"}:
        return None
    return "Every product should be a `wgmma` of the e4m3 codes as they are stored."


def _draw(random: Random) -> Shape:
    sizes = {"M": 256 * random.randint(1, 2), "N": 256 * random.randint(1, 2)}
    return sizes | {"K": 512 * random.randint(1, 2), "sms": random.choice((2, 4))}


BLOCK_GEMM = KernelExercise(
    id="precision.hopper",
    title="An FP8 GEMM with block scales on Hopper",
    arch="sm_90a",
    gpu="H100",
    domain="M and N are multiples of 256, and K of 512",
    cases=[{"M": 256, "N": 256, "K": 512, "sms": 2}, {"M": 256, "N": 512, "K": 512, "sms": 2}],
    draw=_draw,
    timed={"M": 2048, "N": 2048, "K": 2048},  # bit-exact FP8 sums are slow to simulate
    arguments=_arguments,
    outputs=("D",),
    oracle=_product,
    # Within a block, wgmma cuts each term 13 bits below the running sum. The cuts have either sign,
    # and come to about 2^-12 of a typical result, which is sqrt(K). This is 16 times as much.
    tolerance=lambda shape: Tolerance(2**-8 * sqrt(shape["K"]), operands.BF16_ULP),
    diagnose=_diagnose,
    minimum_tensor_flops=flops,
    result_points=6,
    techniques=[Technique("The products are in FP8", 1, _not_fp8)],
    speed_points=3,
)
