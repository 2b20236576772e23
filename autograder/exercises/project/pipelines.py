"""A fused GEMM and attention. Their milestones are rates, so that any design can reach them."""

from collections.abc import Callable
from random import Random
from typing import Any

import torch

from autograder.exercises.attention import problem
from autograder.exercises.attention.diagnosis import diagnose
from autograder.exercises.gemm import product
from autograder.exercises.gemm.diagnosis import alike
from autograder.exercises.spec import KernelExercise, Shape, Technique, Tensors, Tolerance
from autograder.timing.results import Estimate


def _rate(tflops: int, points: float, flops: Callable[[Shape], int]) -> Technique:
    def missing(modelled: Estimate, shape: Shape) -> str | None:
        if (own := flops(shape) / modelled.seconds / 1e12) >= tflops:
            return None
        return f"Modelled on {modelled.gpu}, this reaches {own:,.0f} of {tflops:,} TFLOP/s."

    return Technique(f"{tflops:,} TFLOP/s", points, missing)


def _layer_arguments(shape: Shape, generator: torch.Generator) -> Tensors:
    M, N, K = (shape[key] for key in "MNK")
    return {
        "A": product.operand(M, K, generator).half(),
        "B": product.operand(N, K, generator).mul_(2 / K**0.5).half(),
        "bias": torch.randn(N, generator=generator).half(),
        "D": torch.empty(M, N, dtype=torch.float16),
    }


def _layer(tensors: Tensors, shape: Shape, rows: Any) -> Tensors:
    sums = tensors["A"][rows].float() @ tensors["B"].float().T
    return {"D": (sums + tensors["bias"]).relu().square()}


def _diagnose_layer(tensors: Tensors, shape: Shape) -> str | None:
    A, B, bias, D = (tensors[name].float() for name in ("A", "B", "bias", "D"))
    sums = A @ B.T
    slips = {
        "The values are close. Work in float32, and round once.": (sums + bias).relu() ** 2,
        "The bias was never added.": sums.relu() ** 2,
        "The result was not squared.": (sums + bias).relu(),
        "Negative sums were squared too. Take the ReLU first.": (sums + bias) ** 2,
        "That is the plain product, so the pipeline works. Now add the epilogue.": sums,
    }
    return next((words for words, result in slips.items() if alike(D, result)), None)


def _as_in_module_5(function: Callable[..., Any]) -> Callable[..., Any]:
    """Gives `function` each shape in the words of the attention exercises."""

    def widened(value: Any) -> Any:
        if not (isinstance(value, dict) and "tokens" in value):
            return value
        return {**value, "q_len": value["tokens"], "kv_len": value["tokens"], "dtype": "float16"}

    return lambda *arguments: function(*map(widened, arguments))


def _draw_attention(random: Random) -> Shape:
    scores = random.choice(["rising", "just under the threshold", "very negative", "peaked"])
    return {"heads": random.randint(1, 2), "tokens": random.choice([256, 512]), "_scores": scores}


EXERCISES = [
    KernelExercise(
        id="project.gemm",
        title="A GEMM from nothing",
        domain="M and N are multiples of 256, K of 64, and the number of SMs is even",
        cases=[product.shape(256, 256, 128, sms=4), product.shape(768, 512, 448, sms=2)],
        draw=lambda random: product.draw_shape(random, (256, 512, 768), (256, 512), (2, 4, 6)),
        timed=product.shape(4096, 4096, 2048),
        arguments=_layer_arguments,
        outputs=("D",),
        oracle=_layer,
        tolerance=lambda shape: Tolerance(absolute=2**-12, relative=2**-10),  # one float16 ulp
        minimum_tensor_flops=product.flops,
        diagnose=_diagnose_layer,
        without_kit=True,
        result_points=6,
        techniques=[_rate(500, 3, product.flops), _rate(1000, 3, product.flops)],
        speed_points=8,
    ),
    KernelExercise(
        id="project.attention",
        title="Attention from nothing",
        domain="any number of heads, and a multiple of 256 tokens",
        cases=[
            {"heads": 2, "tokens": 256, "_scores": "very negative"},
            {"heads": 1, "tokens": 512, "_scores": "rising"},
            {"heads": 1, "tokens": 256, "_scores": "peaked"},
        ],
        draw=_draw_attention,
        timed={"heads": 18, "tokens": 2048},
        arguments=_as_in_module_5(problem.arguments),
        outputs=("Out",),
        oracle=_as_in_module_5(problem.attention),
        tolerance=_as_in_module_5(problem.tolerance),
        minimum_tensor_flops=_as_in_module_5(problem.useful_flops),
        diagnose=_as_in_module_5(diagnose),
        without_kit=True,
        result_points=8,
        techniques=[_rate(600, 4, _as_in_module_5(problem.useful_flops))],
        speed_points=8,
    ),
]
