"""Name the likely cause of a wrong gradient, by finding the slip that gives the same one."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from autograder.exercises.attention.problem import TILE
from autograder.exercises.backward import problem
from autograder.exercises.spec import Shape, Tensors

_UNEXPLAINED = 0.1  # the share of the error that a cause may leave
_NOT_FINITE = (
    "A weight overflows if it gets another query's reference or none, or if its key is hidden or "
    "past the end and is not masked."
)


def diagnose(outputs: tuple[str, ...], tensors: Tensors, shape: Shape) -> str | None:
    expected, bound = problem.Gradients(tensors, shape, slice(None)), problem.tolerance(shape)
    for name in outputs:
        got, right = tensors[name].double(), expected[name]
        if not got.isfinite().all():
            return f"`{name}` is not finite everywhere. {_NOT_FINITE}"
        if not torch.allclose(got, right, bound.relative, bound.absolute):
            allowed = _UNEXPLAINED * (got - right).norm()
            causes = (
                c for slip, c in _slips(name, tensors, shape) if (got - slip).norm() < allowed
            )
            return next((f"`{name}` {cause}" for cause in causes), None)
    return None


def _slips(name: str, tensors: Tensors, shape: Shape) -> Iterator[tuple[Tensor, str]]:
    group, root = len(tensors["Q"]) // len(tensors["K"]), math.sqrt(TILE)
    q, do = tensors["Q"].double(), tensors["dO"].double()
    k, v = (tensors[each].double().repeat_interleave(group, 0) for each in "KV")
    p, dp = problem.scores_of(q, k, shape).softmax(-1).nan_to_num(), do @ v.mT
    delta = (p * dp).sum(-1, keepdim=True)

    def gradient(p: Tensor, delta: Tensor | float = delta) -> Tensor:
        ds = p * (dp - delta) / root
        if name == "dQ":
            return ds @ k
        return (ds.mT @ q if name == "dK" else p.mT @ do).unflatten(0, (-1, group)).sum(1)

    yield gradient(p) * root, "lacks its factor of 1 / sqrt(d)."
    yield gradient(p) / root, "has been scaled by 1 / sqrt(d) once too often."
    yield gradient(p, 0), "is what comes out if delta is never subtracted from dP."
    yield gradient(p, -delta), "is what comes out if delta is added to dP, not subtracted."
    query, key = torch.arange(q.shape[1])[:, None], torch.arange(k.shape[1])
    for tile in range(int(query.max()) // TILE + 1):
        alone = gradient(p * (query // TILE == tile))
        yield alone, f"holds the share of tile {tile} alone. Every turn after the first must add."
    for block in range(int(key.max()) // TILE + 1):
        alone = gradient(p * (key // TILE == block))
        yield alone, f"holds the share of block {block} alone. The CTAs must add, not overwrite."
    for member in range(group):
        alone = gradient(p * (torch.arange(len(q)) % group == member)[:, None, None])
        yield alone, "holds the share of one head of each group. It is a sum over all of them."
    diagonal = key - query == k.shape[1] - q.shape[1]
    yield gradient(p * ~diagonal), "lacks the diagonal: a query sees the key of its own token too."
