"""Y = X @ W.T in bf16 with fp32 sums, for a few tokens: what the first three lessons ask for."""

from random import Random
from typing import Any

import torch

from autograder.exercises.gemm.diagnosis import alike
from autograder.exercises.spec import KernelExercise, Shape, Tensors, Tolerance

ROWS = (16, 32, 64, 128)


def batch(tokens: int, N: int, blocks: int) -> Shape:
    """For the kernel with the fewest rows that hold the tokens."""
    rows = next(rows for rows in ROWS if rows >= tokens)
    return {"N": N, "K": 128 * blocks, "rows": rows, "_tokens": tokens}


def draw_batch(random: Random, most_tiles: int, blocks: int) -> Shape:
    return batch(random.randint(1, random.choice(ROWS)), 64 * random.randint(1, most_tiles), blocks)


def operand(generator: torch.Generator, *size: int) -> torch.Tensor:
    return torch.randn(size, generator=generator, dtype=torch.bfloat16)


def tokens(shape: Shape) -> int:
    """The builder is not told: the kernel learns it from its arguments."""
    return int(shape.get("_tokens", 1))


def flops(shape: Shape) -> int:
    return 2 * tokens(shape) * shape["N"] * shape["K"]


def tolerance(shape: Shape) -> Tolerance:
    """One step of bf16, and K roundings of 2^-24 on partial sums of about sqrt(K).

    Parts that were rounded to bf16 before they met fail wherever they cancel.
    """
    return Tolerance(absolute=shape["K"] ** 1.5 * 2**-24, relative=2**-7)


def _arguments(shape: Shape, generator: torch.Generator) -> Tensors:
    M, N, K = tokens(shape), shape["N"], shape["K"]
    X, W = operand(generator, M, K), operand(generator, N, K)
    return {"X": X, "W": W, "Y": torch.empty(M, N, dtype=torch.bfloat16)}


def _product(given: Tensors, shape: Shape, rows: Any) -> Tensors:
    X = given["X"][rows].double()
    return {"Y": torch.cat([X @ some.double().T for some in given["W"].split(1024)], dim=1)}


def _diagnose(given: Tensors, shape: Shape) -> str | None:
    got, whole = given["Y"].double(), _product(given, shape, slice(None))["Y"]
    if alike(got, whole):
        return "The values are close. Keep every sum in float32, and round to bf16 once."
    # Products are independent, so the part of each that a result holds is its slope on the whole.
    share = float((got * whole).sum() / whole.square().sum())
    if got.numel() >= 512 and 0.1 < share < 0.9:
        return f"The results hold about {share:.0%} of each sum: some of K never reached them."
    return None


def layer_exercise(**particulars: Any) -> KernelExercise:
    return KernelExercise(
        arch="sm_90a",
        gpu="H100",
        arguments=_arguments,
        outputs=("Y",),
        oracle=_product,
        tolerance=tolerance,
        diagnose=_diagnose,
        **particulars,
    )
