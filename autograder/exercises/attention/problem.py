"""Inputs that exercise every path of an attention kernel, and attention in float64."""

import math
from typing import Any

import torch

from autograder.exercises.spec import Shape, Tensors, Tolerance

TILE = 128
SCALE = math.log2(math.e) / math.sqrt(TILE)
# What a query's base-2 scores gain from each block of keys to the next.
SLOPES = (0, 5, 7.5, 9, 20, -12)


def arguments(shape: Shape, generator: torch.Generator, result: Any = None) -> Tensors:
    heads, q_len = shape["heads"], shape["q_len"]
    keys = (shape.get("kv_heads", heads), shape.get("kv_len", TILE), TILE)
    q, k, v = (torch.randn(s, generator=generator) for s in ((heads, q_len, TILE), keys, keys))
    _shape_scores(shape.get("_scores", "random"), q, k, generator)
    dtype = getattr(torch, shape["dtype"])
    out = torch.empty(q.shape, dtype=result or dtype)
    return {"Q": q.to(dtype), "K": k.to(dtype), "V": v.to(dtype), "Out": out}


def _shape_scores(kind: str, q: torch.Tensor, k: torch.Tensor, generator: torch.Generator) -> None:
    """Most kinds use the first feature of Q and K to add a chosen amount to every score."""
    block = torch.arange(k.shape[1]) // TILE
    if kind == "rising":
        slopes = torch.tensor(SLOPES)[torch.randint(len(SLOPES), q.shape[:2], generator=generator)]
        # One warp with a single row that moves, and one with none.
        slopes[:, 32:96], slopes[:, 41:42] = 0, max(SLOPES)
        q[..., 0], k[..., 0] = slopes / SCALE, block
    elif kind == "just under the threshold":
        q *= 0.05
        q[..., 0], k[..., 0] = 7.6 / SCALE, block.clamp(max=1)
    elif kind == "very negative":
        q[..., 0], k[..., 0] = -200 / 16 / SCALE, 16
    elif kind == "peaked":
        # Each query leans on one key, by more than float32's range. Every key has its turn.
        turns = torch.arange(q.shape[0] * q.shape[1]).reshape(q.shape[:2]) % k.shape[1]
        kv_heads = torch.arange(len(q)) // (len(q) // len(k))
        q += 12 * k[kv_heads[:, None], turns]
    elif kind != "random":
        raise ValueError(f"No scores are called {kind!r}.")


def visible_keys(shape: Shape) -> torch.Tensor:
    """How many keys each query sees."""
    q_len, kv_len = shape["q_len"], shape.get("kv_len", TILE)
    if not shape.get("causal"):
        return torch.full((q_len,), kv_len)
    return (torch.arange(q_len) + 1 + kv_len - q_len).clamp(min=0)


def operands(tensors: Tensors, heads: Any) -> tuple[torch.Tensor, ...]:
    """Q of those heads, and the K and V that each reads."""
    q, k, v = tensors["Q"], tensors["K"], tensors["V"]
    kv_heads = torch.arange(len(q))[heads] // (len(q) // len(k))
    return q[heads].double(), k[kv_heads].double(), v[kv_heads].double()


def products(tensors: Tensors, shape: Shape, heads: Any) -> Tensors:
    q, k, _ = operands(tensors, heads)
    return {"Out": q @ k.mT}


def probabilities(tensors: Tensors, shape: Shape, heads: Any) -> Tensors:
    return {"Out": (products(tensors, shape, heads)["Out"] / math.sqrt(TILE)).softmax(-1)}


def attention(tensors: Tensors, shape: Shape, heads: Any) -> Tensors:
    q, k, v = operands(tensors, heads)
    visible = visible_keys(shape)[:, None]
    mask = torch.arange(k.shape[1]) < visible
    out = torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=mask)
    return {"Out": torch.where(visible > 0, out, 0)}


def tolerance(shape: Shape) -> Tolerance:
    """Room for rounding each weight, and then the result, to 16 bits."""
    bound = {"float16": 2e-3, "bfloat16": 1.4e-2}[shape["dtype"]]
    return Tolerance(bound, bound)


def useful_flops(shape: Shape) -> int:
    """Both products, over the pairs of a query and a key that it sees."""
    return 4 * TILE * shape["heads"] * int(visible_keys(shape).sum())
