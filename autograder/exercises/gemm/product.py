"""D = A @ B.T in fp16 with fp32 sums: what the ladder and the clinic both ask for."""

from collections.abc import Sequence
from random import Random
from typing import Any

import torch

from autograder.exercises.gemm.diagnosis import diagnose
from autograder.exercises.spec import KernelExercise, Shape, Tensors, Tolerance


def shape(M: int, N: int, K: int, sms: int | None = None) -> Shape:
    return {"M": M, "N": N, "K": K} | ({"sms": sms} if sms else {})


def draw_shape(
    random: Random, rows: Sequence[int], columns: Sequence[int], machines: Sequence[int] = ()
) -> Shape:
    sms = random.choice(machines) if machines else None
    return shape(random.choice(rows), random.choice(columns), 64 * random.randint(1, 9), sms)


def arguments(shape: Shape, generator: torch.Generator) -> Tensors:
    M, N, K = (shape[key] for key in "MNK")
    return {
        "A": operand(M, K, generator).half(),
        "B": operand(N, K, generator).half(),
        "D": torch.empty(M, N, dtype=torch.float16),
    }


def operand(rows: int, columns: int, generator: torch.Generator) -> torch.Tensor:
    return torch.randn(rows, columns, generator=generator)


def oracle(tensors: Tensors, shape: Shape, rows: Any) -> Tensors:
    return {"D": tensors["A"][rows].float() @ tensors["B"].float().T}


def tolerance(shape: Shape) -> Tolerance:
    """One fp16 ulp, and K roundings of 2^-24 on partial sums of about sqrt(K).

    At K = 4096 that is 0.016 and a thousandth of the value. A dropped block moves a sum by about 8.
    """
    return Tolerance(absolute=shape["K"] ** 1.5 * 2**-24, relative=2**-10)


def flops(shape: Shape) -> int:
    return 2 * shape["M"] * shape["N"] * shape["K"]


def product_exercise(**particulars: Any) -> KernelExercise:
    shared: dict[str, Any] = {
        "arguments": arguments,
        "outputs": ("D",),
        "oracle": oracle,
        "tolerance": tolerance,
        "minimum_tensor_flops": flops,
        "diagnose": diagnose,
    }
    return KernelExercise(**shared | particulars)
