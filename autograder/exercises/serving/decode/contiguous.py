"""Decode attention over a cache in which every request has the same length."""

import math
from random import Random
from typing import Any

import torch

from autograder.exercises.serving.decode import problem
from autograder.exercises.spec import KernelExercise, Shape, Tensors, Tolerance

DOMAIN = f"{problem.HEADS}; any number of requests and of keys from 1, known only at run time"
TIMED = {**problem.MODEL, "_requests": 4, "_keys": 4096}
# One key, a ragged block with warps to spare, a ring that wraps, and parts of uneven length
CASES: list[Shape] = [
    {"heads": 4, "kv_heads": 1, "_requests": 1, "_keys": 1},
    {"heads": 6, "kv_heads": 2, "_requests": 2, "_keys": 43, "_scores": "wide"},
    {"heads": 8, "kv_heads": 1, "_requests": 3, "_keys": 341, "_sms": 1},
    {"heads": 10, "kv_heads": 2, "_requests": 1, "_keys": 705, "_sms": 3, "_scores": "wide"},
]


def draw(random: Random) -> Shape:
    sizes = {"_requests": random.randint(1, 2), "_keys": random.randint(1, 600)}
    scores = random.choice(["random", "wide"])
    return {**problem.draw_heads(random), **sizes, "_sms": random.randint(1, 8), "_scores": scores}


def _parts(shape: Shape, generator: torch.Generator) -> Tensors:
    size = (shape["_requests"], shape["heads"], shape["_parts"])
    Lse = 2 * torch.randn(size, generator=generator)
    rows = Lse.view(-1, size[-1])
    rows[1::5] -= 300
    rows[2::5] += 300
    far_ahead = torch.arange(len(rows))[3::5]  # each of these has one part that dwarfs the rest
    rows[far_ahead, -1 - far_ahead // 5 % size[-1]] += 200
    empty = torch.rand(size, generator=generator) < 0.2
    empty.view(rows.shape)[far_ahead] = False
    empty.view(rows.shape)[4::10] = True
    return {
        "Parts": torch.randn(*size, 128, generator=generator).masked_fill(empty[..., None], 0),
        "Lse": Lse.masked_fill(empty, -math.inf),
        "Out": torch.empty(*size[:2], 128, dtype=torch.float16),
    }


def _merged(given: Tensors, shape: Shape, rows: Any) -> Tensors:
    weights = (given["Lse"][rows].double() * math.log(2)).softmax(-1).nan_to_num()
    return {"Out": (weights[..., None] * given["Parts"][rows]).sum(2)}


def _diagnose_merge(given: Tensors, shape: Shape) -> str | None:
    broken, empty = ~given["Out"].isfinite().all(-1), given["Lse"].isinf().all(-1)
    if broken.any() and not (broken & ~empty).any():
        return "Only heads with no keys at all are NaN. Avoid both -inf - -inf and 0 / 0."
    if (broken & (given["Lse"].amax(-1) > 128)).any() and not broken.all():
        return "A power overflowed. Subtract the largest `Lse` of all the head's parts first."
    return None


def diagnose(given: Tensors, shape: Shape) -> str | None:
    """Which keys the result would be right for, among the usual slips."""
    keys = shape["_keys"]
    slips = {
        keys + -keys % 16: "The zeros after the last key count as keys. Make their scores -inf.",
        keys - keys % 16: "The last block is left out when it is not full.",
    }
    for count, words in slips.items():
        changed = {n: torch.nn.functional.pad(given[n], (0, 0, 0, count - keys)) for n in "KV"}
        result = problem.oracle({**given, **changed}, shape, slice(None))["Out"]
        if count and torch.allclose(given["Out"].double(), result, 4e-3, 4e-3):
            return words
    return None


MERGE = KernelExercise(
    id="serving.merge",
    title="Merge the parts",
    domain="any number of heads; any number of requests, and of parts from 2, known at run time",
    cases=[
        {"heads": 5, "_requests": 1, "_parts": 2},
        {"heads": 3, "_requests": 4, "_parts": 7},
        {"heads": 10, "_requests": 2, "_parts": 67},
    ],
    draw=lambda random: {
        "heads": random.randint(3, 8),
        "_requests": random.randint(2, 3),
        "_parts": random.randint(2, 80),
    },
    timed={"heads": 32, "_requests": 1, "_parts": 37},
    arguments=_parts,
    outputs=("Out",),
    oracle=_merged,
    tolerance=lambda shape: Tolerance(1e-4, 2**-10),
    diagnose=_diagnose_merge,
    reads_all_inputs=False,  # an empty part may be skipped
    result_points=5,
    speed_points=1,
)

ATTEND = KernelExercise(
    id="serving.attend",
    title="One block of keys for a group of heads",
    domain=DOMAIN,
    cases=[*CASES[:2], {**CASES[3], "_keys": 209}],
    draw=draw,
    timed={**TIMED, "_requests": 2, "_keys": 512},
    arguments=problem.arguments,
    outputs=("Out",),
    oracle=problem.oracle,
    tolerance=problem.tolerance,
    diagnose=diagnose,
    result_points=6,
    techniques=[problem.ONE_PASS],
)

DECODE = KernelExercise(
    id="serving.decode",
    title="Decode attention, split along the keys",
    domain=DOMAIN,
    cases=CASES,
    draw=draw,
    timed=TIMED,
    arguments=problem.arguments,
    outputs=("Out",),
    oracle=problem.oracle,
    tolerance=problem.tolerance,
    diagnose=diagnose,
    result_points=4,
    techniques=[problem.ONE_PASS],
    speed_points=4,
)

EXERCISES = [MERGE, ATTEND, DECODE]
