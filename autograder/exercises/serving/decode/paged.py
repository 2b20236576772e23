"""A KV cache in scattered pages, with a length for each request."""

import math
from random import Random
from typing import Any

import torch
from torch import Tensor

from autograder.exercises.serving.decode import problem
from autograder.exercises.spec import KernelExercise, Shape, Tensors

PAGE = 16
_SPARE_PAGES = 2
_LENGTHS = "any number of requests, of any lengths from 0, known only at run time"
_RAGGED = [8000, 31, 1700, 0, 3200, 1, 460, 2800]


def _pool(shape: Shape, generator: torch.Generator) -> Tensors:
    """Whatever is no request's key holds NaN, and entries of the table that are not in use -1."""
    Lengths = torch.tensor(shape["_lengths"], dtype=torch.int32)
    width = max(-(-max(shape["_lengths"]) // PAGE), 1)
    filled = (Lengths[:, None] - PAGE * torch.arange(width)).clamp(0, PAGE)
    in_use = int((filled > 0).sum())
    pages = torch.randperm(in_use + _SPARE_PAGES, generator=generator)
    Table = torch.full(filled.shape, -1, dtype=torch.int32)
    Table[filled > 0] = pages[:in_use].int()
    keys_in = torch.zeros_like(pages).index_put((pages[:in_use],), filled[filled > 0])
    page, key = (torch.arange(PAGE) >= keys_in[:, None]).nonzero().T
    pool = problem.cache(len(pages), PAGE, shape, generator)
    for tensor in pool.values():
        tensor[page, :, key] = math.nan
    return {**pool, "Table": Table, "Lengths": Lengths}


def _of_request(given: Tensors, name: str, request: Any) -> Tensor:
    """[KV head, key, 128]"""
    length = int(given["Lengths"][request])
    pages = given["Table"][request, : -(-length // PAGE)]
    return given[name][pages].transpose(0, 1).flatten(1, 2)[:, :length]


def _gather_arguments(shape: Shape, generator: torch.Generator) -> Tensors:
    given = {name: tensor for name, tensor in _pool(shape, generator).items() if name != "V"}
    requests, width = given["Table"].shape
    return {**given, "Flat": given["K"].new_empty(requests, shape["kv_heads"], PAGE * width, 128)}


def _gathered(given: Tensors, shape: Shape, rows: Any) -> Tensors:
    requests = torch.arange(len(given["Table"]))[rows]
    Flat = given["K"].new_zeros(len(requests), *given["Flat"].shape[1:])
    for row, request in zip(Flat, requests, strict=True):
        row[:, : given["Lengths"][request]] = _of_request(given, "K", request)
    return {"Flat": Flat}


def _arguments(shape: Shape, generator: torch.Generator) -> dict[str, Any]:
    Q = problem.queries(len(shape["_lengths"]), shape, generator)
    tokens = sum(shape["_lengths"])
    return {"Q": Q, **_pool(shape, generator), "tokens": tokens, "Out": torch.empty_like(Q)}


def _attention(given: Tensors, shape: Shape, rows: Any) -> Tensors:
    results = [
        problem.attention(given["Q"][r], _of_request(given, "K", r), _of_request(given, "V", r))
        for r in torch.arange(len(given["Q"]))[rows]
    ]
    return {"Out": torch.stack(results)}


def _diagnose(given: Tensors, shape: Shape) -> str | None:
    broken = given["Out"].isnan().flatten(1).any(1)
    if broken.any() and broken.equal(given["Lengths"] % PAGE > 0):
        return (
            "Just the requests whose last page is not full have NaN. The rest of that page holds "
            "NaN, and 0 times NaN is NaN: mask those keys' scores, and clear their values."
        )
    return None


def _draw(random: Random) -> Shape:
    lengths = [0, 1, random.randint(2, 80), random.randint(200, 500)]
    random.shuffle(lengths)
    scores = random.choice(["random", "wide"])
    machine = {"_sms": random.randint(1, 6), "_scores": scores}
    return {**problem.draw_heads(random), "_lengths": lengths, **machine}


GATHER = KernelExercise(
    id="serving.gather",
    title="Follow a page table",
    domain=f"any number of KV heads; {_LENGTHS}",
    cases=[{"kv_heads": 1, "_lengths": [48]}, {"kv_heads": 3, "_lengths": [1, 0, 70, 32]}],
    draw=lambda random: {"kv_heads": 2, "_lengths": random.sample(range(100), 3)},
    timed={"kv_heads": 8, "_lengths": [1000, 31, 700, 0]},
    arguments=_gather_arguments,
    outputs=("Flat",),
    oracle=_gathered,
    reads_all_inputs=False,
    result_points=4,
)

PAGED = KernelExercise(
    id="serving.paged",
    title="Decode attention over pages",
    domain=f"{problem.HEADS}; {_LENGTHS}",
    cases=[
        {"heads": 4, "kv_heads": 1, "_lengths": [1, 0, 32, 47]},
        {"heads": 2, "kv_heads": 2, "_lengths": [0, 0]},
        {"heads": 8, "kv_heads": 1, "_lengths": [341, 192, 130], "_sms": 1},
        {"heads": 6, "kv_heads": 2, "_lengths": [17, 705, 0, 1], "_sms": 3, "_scores": "wide"},
    ],
    draw=_draw,
    timed={**problem.MODEL, "_lengths": _RAGGED},
    arguments=_arguments,
    outputs=("Out",),
    oracle=_attention,
    tolerance=problem.tolerance,
    diagnose=_diagnose,
    reads_all_inputs=False,
    result_points=6,
    techniques=[problem.ONE_PASS],
    speed_points=4,
)

EXERCISES = [GATHER, PAGED]
