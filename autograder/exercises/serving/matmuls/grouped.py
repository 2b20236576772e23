"""The lesson "A mixture of experts": each group of rows meets its own expert's weights."""

from itertools import accumulate
from random import Random
from typing import Any

import torch

from autograder.exercises.gemm.diagnosis import alike
from autograder.exercises.serving.matmuls.layer import operand, tolerance
from autograder.exercises.spec import KernelExercise, Shape, Tensors


def _shape(groups: list[int], N: int, K: int, sms: int | None = None) -> Shape:
    sizes = {"experts": len(groups), "N": N, "K": K, "_groups": groups}
    return sizes | ({"sms": sms} if sms else {})


def _arguments(shape: Shape, generator: torch.Generator) -> Tensors:
    starts, N, K = list(accumulate(shape["_groups"], initial=0)), shape["N"], shape["K"]
    return {
        "X": operand(generator, starts[-1], K),
        "W": operand(generator, shape["experts"], N, K),
        "starts": torch.tensor(starts, dtype=torch.int32),
        "Y": torch.empty(starts[-1], N, dtype=torch.bfloat16),
    }


def _experts(shape: Shape) -> torch.Tensor:
    return torch.repeat_interleave(torch.tensor(shape["_groups"]))


def _routed(X: torch.Tensor, W: torch.Tensor, experts: torch.Tensor) -> torch.Tensor:
    Y = torch.empty(len(X), W.shape[1], dtype=torch.float64)
    for expert in experts.unique():
        Y[experts == expert] = X[experts == expert].double() @ W[expert].double().T
    return Y


def _oracle(given: Tensors, shape: Shape, rows: Any) -> Tensors:
    return {"Y": _routed(given["X"][rows], given["W"], _experts(shape)[rows])}


def _diagnose(given: Tensors, shape: Shape) -> str | None:
    X, W, got, experts = given["X"], given["W"], given["Y"].double(), _experts(shape)
    right = _routed(X, W, experts)
    for row in (row for row in range(len(X)) if not alike(got[row, None], right[row, None])):
        for other, weights in enumerate(W):
            if alike(got[row, None], X[row, None].double() @ weights.double().T):
                return (
                    f"Row {row} belongs to expert {int(experts[row])}, and met the weights of "
                    f"expert {other}. A tile may load rows past its group, but not store them."
                )
        break
    return None


def _draw(random: Random) -> Shape:
    sizes = (0, 0, 1, 128, random.randint(2, 127), random.randint(129, 300))
    groups = [*random.choices(sizes, k=random.randint(0, 5)), random.randint(1, 200)]
    random.shuffle(groups)
    return _shape(
        groups, 256 * random.randint(1, 2), 64 * random.randint(1, 6), random.randint(2, 4)
    )


# 4,096 tokens, of which a few popular experts get most
TIMED_GROUPS = [250, 0, 1147, 45, 128, 7, 632, 0, 251, 1, 109, 890, 0, 380, 19, 237]

GROUPED_GEMM = KernelExercise(
    id="serving.grouped_gemm",
    title="A grouped GEMM",
    domain="any groups with a token among them, N a multiple of 256, K of 64, and two SMs or more",
    cases=[
        _shape([0, 130, 0, 0, 1, 37], 256, 128, sms=2),
        _shape([128, 5, 270, 0], 512, 320, sms=3),
        _shape([0, 0, 0, 1, 0, 0], 256, 128, sms=2),
    ],
    draw=_draw,
    timed=_shape(TIMED_GROUPS, 2048, 1024),
    arguments=_arguments,
    outputs=("Y",),
    oracle=_oracle,
    tolerance=tolerance,
    diagnose=_diagnose,
    reads_all_inputs=False,  # not the weights of an expert with no tokens
    minimum_tensor_flops=lambda shape: 2 * sum(shape["_groups"]) * shape["N"] * shape["K"],
    result_points=8,
    speed_points=8,
)
