"""What a forward pass leaves behind, and its gradients by autograd in float64."""

import math
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from autograder.exercises.attention.problem import TILE, useful_flops, visible_keys
from autograder.exercises.spec import Shape, Tensors, Tolerance

RANDOM, WIDE = "random", "wide"
LOG2_E = math.log2(math.e)
NO_WEIGHT = 1e30  # the reference of a query that is padding, or sees no key


def scores_of(q: Tensor, k: Tensor, shape: Shape) -> Tensor:
    """In natural units, and -inf where a key is hidden."""
    hidden = torch.arange(k.shape[-2]) >= visible_keys(shape)[:, None]
    return (q @ k.mT / math.sqrt(TILE)).masked_fill(hidden, -torch.inf)


def attend(q: Tensor, k: Tensor, v: Tensor, shape: Shape) -> Tensor:
    """A query that sees no key has an output of zero, and passes no gradient on."""
    sees = visible_keys(shape)[:, None] > 0
    return (scores_of(q, k, shape).masked_fill(~sees, 0).softmax(-1) * sees) @ v


def _operands(shape: Shape, generator: torch.Generator) -> list[Tensor]:
    queries = (shape["heads"], shape["q_len"], TILE)
    keys = (shape.get("kv_heads", shape["heads"]), shape["kv_len"], TILE)
    q, k, v, do = (torch.randn(s, generator=generator) for s in (queries, keys, keys, queries))
    if shape["_scores"] == WIDE:
        # In base 2, a row's scores span about 25, around a level between -150 and 150.
        levels = 6 * torch.rand((*queries[:2], 1), generator=generator) - 3
        levels[:, 0], levels[:, -1] = 3, -3
        q = 3 * (q - q.mean(-1, keepdim=True)) + levels
        k = k - k.mean(-1, keepdim=True) + 3
        do = do / 4  # so that one tolerance suits both kinds
    return [each.to(getattr(torch, shape["dtype"])) for each in (q, k, v, do)]


def after_forward(shape: Shape, generator: torch.Generator) -> Tensors:
    """The arguments of the whole backward pass."""
    q, k, v, do = _operands(shape, generator)
    out, lse, group = torch.empty_like(q), torch.empty(q.shape[:2]), len(q) // len(k)
    for head in range(len(q)):
        scores = scores_of(q[head].float(), k[head // group].float(), shape)
        lse[head] = scores.logsumexp(-1)
        out[head] = scores.softmax(-1).nan_to_num_() @ v[head // group].float()
    results = {"dQ": torch.empty_like(q), "dK": torch.empty_like(k), "dV": torch.empty_like(v)}
    return {"Q": q, "K": k, "V": v, "Out": out, "dO": do, "LSE": lse} | results


def preprocessed(tensors: Tensors, shape: Shape, heads: Any) -> Tensors:
    out, do, lse = (tensors[name][heads].double() for name in ("Out", "dO", "LSE"))
    padding = (0, -shape["q_len"] % TILE)
    delta = pad((out * do).sum(-1), padding)
    reference = pad((lse * LOG2_E).nan_to_num(neginf=NO_WEIGHT), padding, value=NO_WEIGHT)
    return {"Reference": reference, "Delta": delta, "Sums": torch.zeros(*delta.shape, TILE)}


def after_preprocessing(shape: Shape, generator: torch.Generator, with_dq: bool) -> Tensors:
    """The arguments of the main kernel. Without dQ, it takes `Sums` and leaves it alone."""
    tensors = after_forward(shape, generator)
    made = {name: each.float() for name, each in preprocessed(tensors, shape, slice(None)).items()}
    every = {**tensors, **made, "dK": torch.zeros_like(tensors["K"])}
    names = ("Q", "K", "V", "dO", "Reference", "Delta", "dQ" if with_dq else "Sums", "dK", "dV")
    return {name: every[name] for name in names}


def _of_kv_head(tensors: Tensors, shape: Shape, kv_head: int) -> Tensors:
    group = len(tensors["Q"]) // len(tensors["K"])
    heads = slice(kv_head * group, (kv_head + 1) * group)
    own = tensors["Q"][heads], tensors["K"][kv_head], tensors["V"][kv_head]
    q, k, v = (each.double().requires_grad_() for each in own)
    found = torch.autograd.grad(attend(q, k, v, shape), (q, k, v), tensors["dO"][heads].double())
    return dict(zip(("dQ", "dK", "dV"), found, strict=True))


class Gradients(dict[str, Tensor]):
    """The oracle. `rows` are heads of dQ and KV heads of dK and dV, so each is made when asked."""

    def __init__(self, tensors: Tensors, shape: Shape, rows: Any) -> None:
        self._tensors, self._rows = tensors, rows
        self._of_kv_head = cache(partial(_of_kv_head, tensors, shape))

    def __missing__(self, name: str) -> Tensor:
        count = len(self._tensors[name])
        rows = torch.arange(count)[self._rows].tolist()
        if name != "dQ":
            return torch.stack([self._of_kv_head(row)[name] for row in rows])
        group = count // len(self._tensors["K"])
        return torch.stack([self._of_kv_head(row // group)[name][row % group] for row in rows])


def tolerance(shape: Shape) -> Tolerance:
    """Room for rounding the output, each weight, each dS and then the result to 16 bits."""
    bound = {"float16": 4e-3, "bfloat16": 3e-2}[shape["dtype"]]
    # dK and dV add up the errors of all the queries that lean on a key.
    queries = shape["heads"] // shape.get("kv_heads", shape["heads"]) * shape["q_len"]
    return Tolerance(bound * math.sqrt(max(queries / shape["kv_len"] / 2, 1)), bound)


def flops(shape: Shape, products: int = 5) -> int:
    """Over the pairs of a query and a key that it sees."""
    return useful_flops(shape) // 2 * products
