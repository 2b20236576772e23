"""Step 1: what one tile of queries and one block of keys add to the gradients, in NumPy."""

from collections.abc import Callable
from itertools import product
from random import Random
from typing import Any

import numpy as np
import torch

from autograder.exercises.numbers import as_array, parts_of
from autograder.exercises.spec import Shape, ValueExercise

_NAMES = ("dQ", "dK", "dV")
_ADVICE = {
    "dV": "It needs only the weights, `exp(score - lse)`, where a score is `q . k / sqrt(d)`.",
    "dK": "dV is right, so look at dS. Its delta covers all keys, so it comes from `out`.",
    "dQ": "dK and dV are right, so dS is too. dQ is dS times the keys, over sqrt(d).",
}


def _operands(shape: Shape, seed: int) -> list[np.ndarray]:
    random, d = np.random.default_rng(seed), shape["d"]
    q, do = random.standard_normal((2, shape["tiles"], shape["queries"], d))
    k, v = random.standard_normal((2, shape["blocks"], shape["keys"], d))
    if shape["scores"] == "wide":  # rows lie at levels that `exp` cannot reach, high and low
        q[..., 0], k[..., 0] = 100 * (-1) ** np.arange(shape["queries"]), 50
    return [q, k, v, do]


def _with_autograd(shape: Shape, seed: int) -> dict[str, np.ndarray]:
    """The gradients, split into tiles or blocks."""
    q, k, v, do = (torch.tensor(each, requires_grad=True) for each in _operands(shape, seed))
    out = (q @ k.flatten(0, 1).T / shape["d"] ** 0.5).softmax(-1) @ v.flatten(0, 1)
    found = torch.autograd.grad(out, (q, k, v), do)
    return {name: each.numpy() for name, each in zip(_NAMES, found, strict=True)}


def _pairs(shape: Shape) -> list[tuple[int, int]]:
    return list(product(range(shape["tiles"]), range(shape["blocks"])))


def _observe(shares: Callable[..., Any], shape: Shape, seed: int) -> Any:
    q, k, v, do = _operands(shape, seed)
    scores = np.einsum("tqd,bkd->tqbk", q, k).reshape(*q.shape[:2], -1) / shape["d"] ** 0.5
    lse = np.logaddexp.reduce(scores, axis=-1)
    out = np.exp(scores - lse[..., None]) @ np.concatenate(v)
    observed = []
    for tile, block in _pairs(shape):
        given = q[tile], k[block], v[block], out[tile], do[tile], lse[tile]
        with np.errstate(all="ignore"):
            found = shares(*(each.copy() for each in given))
        observed.append([as_array(part).tolist() for part in parts_of(found)])
    return observed


def _fault(observed: Any, shape: Shape, seed: int) -> str | None:
    expected = _with_autograd(shape, seed)
    sums = {name: np.zeros_like(expected[name]) for name in _NAMES}
    for (tile, block), parts in zip(_pairs(shape), observed, strict=True):
        if len(parts) != len(_NAMES):
            return "Return three arrays: what this pair adds to dQ, dK and dV."
        for name, place, part in zip(_NAMES, (tile, block, block), parts, strict=True):
            share, total = np.asarray(part, dtype=float), sums[name][place]
            if share.shape != total.shape:
                return f"The share of {name} has the shape {share.shape}, not {total.shape}."
            with np.errstate(all="ignore"):
                total += share
    for name, advice in _ADVICE.items():
        got, right = np.concatenate(sums[name]), np.concatenate(expected[name])
        if not np.isfinite(got).all():
            return f"{name} is not finite. Subtract `lse` before the exponential, which overflows."
        if len(wrong := np.argwhere(~np.isclose(got, right, rtol=1e-3, atol=1e-3 * right.std()))):
            at = tuple(wrong[0].tolist())
            unscaled = np.allclose(got, right * shape["d"] ** 0.5, atol=1e-3)
            cause = "All of it is too large by sqrt(d)." if unscaled else advice
            return f"Summed, {name}{list(at)} is {got[at]:.6g}, not {right[at]:.6g}. {cause}"
    return None


def _draw(random: Random) -> Shape:
    sizes = {name: random.randint(2, 6) for name in ("tiles", "blocks", "queries", "keys", "d")}
    return sizes | {"scores": random.choice(["random", "wide"])}


EXERCISE = ValueExercise(
    id="backward.by_blocks",
    title="The gradient by blocks",
    domain="any number and size of tiles and blocks, any d, and scores of any size",
    cases=[
        {"tiles": 2, "blocks": 3, "queries": 4, "keys": 5, "d": 8, "scores": "random"},
        {"tiles": 3, "blocks": 2, "queries": 6, "keys": 6, "d": 6, "scores": "wide"},
    ],
    draw=_draw,
    result_points=4,
    observe=_observe,
    fault=_fault,
)
