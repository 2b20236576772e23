"""Inputs for one query against a cache of keys, attention in float64, and shared evidence.

Keys of a shape that start with "_" are run-time sizes, which the builder is not told.
"""

import math
from random import Random
from typing import Any

import torch
from torch import Tensor

from autograder.exercises.spec import Shape, Technique, Tensors, Tolerance, all_of
from autograder.exercises.traces import bytes_fetched, carried_by
from autograder.timing.results import Estimate

MODEL = {"heads": 32, "kv_heads": 8}
HEADS = "1 to 8 query heads for each KV head"
_DISTINCT = (65_521, 65_537)  # rows of K and of V; primes, so that no stride meets a repeat
# With a first feature of 4 to 8 in every key, 400 puts base-2 scores between 204 and 408.
_LEANINGS = (400, -400, 0, 20, -20)


def tolerance(shape: Shape) -> Tolerance:
    """Room for rounding each weight, and then the result, to float16."""
    return Tolerance(2e-3, 2e-3)


def draw_heads(random: Random) -> Shape:
    kv_heads = random.randint(1, 3)
    return {"heads": kv_heads * random.randint(1, 8), "kv_heads": kv_heads}


def queries(requests: int, shape: Shape, generator: torch.Generator) -> Tensor:
    # Large enough that a few keys stand out, or the result of a long request would be near zero.
    Q = 3 * torch.randn(requests, shape["heads"], 128, generator=generator)
    if shape.get("_scores") == "wide":
        turns = torch.arange(requests * shape["heads"]).view(requests, -1) % len(_LEANINGS)
        Q[..., 0] = torch.tensor(_LEANINGS)[turns]
    return Q.half()


def cache(slabs: int, keys: int, shape: Shape, generator: torch.Generator) -> Tensors:
    rows = slabs * shape["kv_heads"] * keys
    K, V = (torch.randn(min(rows, most), 128, generator=generator) for most in _DISTINCT)
    if shape.get("_scores") == "wide":
        K[:, 0] = 4 + 4 * torch.rand(len(K), generator=generator)
    return {
        name: few.half().repeat(-(-rows // len(few)), 1)[:rows].view(slabs, -1, keys, 128)
        for name, few in (("K", K), ("V", V))
    }


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Of one request. With no keys, the result is zeros."""
    scores = q.double().view(len(k), -1, 128) @ k.double().mT / math.sqrt(128)
    return (scores.softmax(-1) @ v.double()).view(q.shape)


def arguments(shape: Shape, generator: torch.Generator) -> Tensors:
    Q = queries(shape["_requests"], shape, generator)
    return {"Q": Q, **cache(len(Q), shape["_keys"], shape, generator), "Out": torch.empty_like(Q)}


def oracle(given: Tensors, shape: Shape, rows: Any) -> Tensors:
    requests = torch.arange(len(given["Q"]))[rows]
    return {"Out": torch.stack([attention(*(given[n][r] for n in "QKV")) for r in requests])}


def _reads_again(estimate: Estimate, shape: Shape) -> str | None:
    keys = sum(shape["_lengths"]) if "_lengths" in shape else shape["_requests"] * shape["_keys"]
    for name in "KV":
        reads = bytes_fetched(estimate, name) / (keys * shape["kv_heads"] * 128 * 2)
        if reads > 1.1:
            return (
                f"The kernel loads {reads:.1f} times the bytes of `{name}` that it needs. Load "
                "each block once, for all the heads of its group."
            )
    return None


ONE_PASS = Technique(
    "One pass over the cache, on the tensor cores",
    2,
    all_of(_reads_again, carried_by(["mma.sync"], "`mma.sync`", "K", "V")),
)
