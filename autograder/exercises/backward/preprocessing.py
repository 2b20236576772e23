"""Step 2: the two numbers for each query, and zeros for dQ's sums."""

from random import Random

import torch

from autograder.exercises.attention.problem import TILE
from autograder.exercises.backward.problem import NO_WEIGHT, preprocessed
from autograder.exercises.spec import KernelExercise, Shape, Tensors, Tolerance

_TOLERANCE = Tolerance(2e-4, 1e-5)  # a float32 sum of 128 products of about 1


def _arguments(shape: Shape, generator: torch.Generator) -> Tensors:
    heads, q_len, dtype = shape["heads"], shape["q_len"], getattr(torch, shape["dtype"])
    out, do = (torch.randn(heads, q_len, TILE, generator=generator).to(dtype) for _ in range(2))
    lse = 100 * torch.randn(heads, q_len, generator=generator)
    lse[:, 1::7] = -torch.inf
    padded = (heads, q_len + -q_len % TILE)
    made = {"Reference": padded, "Delta": padded, "Sums": (*padded, TILE)}
    return {"Out": out, "dO": do, "LSE": lse} | {n: torch.empty(s) for n, s in made.items()}


def _diagnose(tensors: Tensors, shape: Shape) -> str | None:
    expected, q_len = preprocessed(tensors, shape, slice(None)), shape["q_len"]
    bounds = {"atol": _TOLERANCE.absolute, "rtol": _TOLERANCE.relative}
    wrong = {
        name: ~torch.isclose(tensors[name].double(), right.double(), **bounds)  # type: ignore[arg-type]
        for name, right in expected.items()
    }
    if not any(each[:, :q_len].any() for each in wrong.values()):
        return "Only the padding is wrong. All three outputs run on to a multiple of 128 queries."
    if (reference := wrong["Reference"]).any():
        if (expected["Reference"][reference] == NO_WEIGHT).all():
            return "Where `LSE` is -inf the query sees no key, and its reference is `NO_WEIGHT`."
        return "`LSE` is a natural logarithm, and `Reference` is in base 2."
    if wrong["Delta"].any() and (tensors["Delta"] - expected["Delta"]).abs().max() < 0.5:
        return "`Delta` is close. Convert both factors to float32 before you multiply them."
    return None


def _draw(random: Random) -> Shape:
    sizes = {"heads": random.randint(1, 3), "q_len": random.randint(1, 300)}
    return sizes | {"dtype": random.choice(["float16", "bfloat16"])}


EXERCISE = KernelExercise(
    id="backward.preprocess",
    title="The preprocessing kernel",
    domain="any heads and q_len, in float16 or bfloat16",
    cases=[
        {"heads": 2, "q_len": 77, "dtype": "float16"},
        {"heads": 1, "q_len": 1, "dtype": "float16"},
        {"heads": 1, "q_len": 256, "dtype": "bfloat16"},
    ],
    draw=_draw,
    timed={"heads": 16, "q_len": 4096, "dtype": "float16"},
    arguments=_arguments,
    outputs=("Reference", "Delta", "Sums"),
    oracle=preprocessed,
    tolerance=lambda shape: _TOLERANCE,
    diagnose=_diagnose,
    result_points=4,
    speed_points=2,
)
