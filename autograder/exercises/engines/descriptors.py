"""The lesson "Descriptors by hand"."""

from dataclasses import replace
from random import Random
from typing import Any

import torch

from autograder.exercises.memory.evidence import uncoalesced
from autograder.exercises.memory.predictions import observe
from autograder.exercises.spec import (
    KernelExercise,
    Shape,
    Technique,
    Tensors,
    Tolerance,
    ValueExercise,
    all_of,
)
from autograder.exercises.traces import bytes_moved, described, used
from autograder.timing.results import Estimate

_DTYPES = ("float16", "bfloat16")


def _descriptor_fault(observed: Any, shape: Shape, seed: int) -> str | None:
    if not (isinstance(observed, list) and [type(value) for value in observed] == [int]):
        return "Return one integer."
    (bits,), operand = observed, _DTYPES.index(shape["dtype"])
    given = f"For m={shape['m']}, n={shape['n']} and {shape['dtype']}"
    fields = {
        "the type of D": (4, 2, 1),
        "the type of A": (7, 3, operand),
        "the type of B": (10, 3, operand),
        "N": (17, 6, shape["n"] // 8),
        "M": (24, 5, shape["m"] // 16),
    }
    for name, (low, length, right) in fields.items():
        if (found := bits >> low & (1 << length) - 1) != right:
            place = f"bits {low} to {low + length - 1}"
            return f"{given}, {place} ({name}) should hold {right}, and hold {found}."
        bits -= right << low
    return f"{given}, bit {(bits & -bits).bit_length() - 1} should be 0." if bits else None


def _operands(shape: Shape, generator: torch.Generator) -> Tensors:
    k, dtype = shape["row_bytes"] // 2, getattr(torch, shape["dtype"])
    a, b = (torch.randn(rows, k, generator=generator).to(dtype) for rows in (128, shape["n"]))
    return {"A": a, "B": b, "D": torch.empty(128, shape["n"])}


def _product(given: Tensors, shape: Shape, rows: Any) -> Tensors:
    return {"D": given["A"][rows].float() @ given["B"].float().T}


def _diagnose(given: Tensors, shape: Shape) -> str | None:
    a, b, d = (given[name].float() for name in "ABD")
    if torch.allclose(d[:8, :8], a[:8] @ b[:8].T, atol=1e-2):
        return "The first 8 x 8 sums are right, so one atom is read rightly. Check the stride."
    if torch.allclose(d, a[:, -16:] @ b[:, -16:].T, atol=1e-2):
        return "Only the last 16 of k are in the sums: every MMA after the first must add."
    if torch.allclose(d, a[:, :16] @ b[:, :16].T * (a.shape[1] // 16), atol=1e-2):
        return "Every MMA read the first 16 of k. Move both starts on for each."
    return None


def _draw(random: Random) -> Shape:
    return {
        "n": 16 * random.randint(1, 16),
        "row_bytes": random.choice((32, 64, 128)),
        "dtype": random.choice(_DTYPES),
    }


def _not_in_pairs(estimate: Estimate, shape: Shape) -> str | None:
    if bytes_moved(estimate, "st.global") != 128 * shape["n"] * 4:
        return "The threads should store each element of D once."
    for usage in used(estimate, "st.global"):
        if usage.width < 8:
            return f"Each thread moves {usage.width} bytes in {described(usage)}, and could move 8."
    return None


_DESCRIBED = KernelExercise(
    id="engines.descriptors",
    title="An MMA from descriptors",
    domain="n is a multiple of 16 up to 256; row_bytes is 32, 64 or 128; float16 or bfloat16",
    cases=[
        {"n": 16, "row_bytes": 128, "dtype": "float16"},
        {"n": 48, "row_bytes": 64, "dtype": "bfloat16"},
        {"n": 32, "row_bytes": 32, "dtype": "float16"},
    ],
    draw=_draw,
    timed={"n": 128, "row_bytes": 128, "dtype": "float16"},
    arguments=_operands,
    outputs=("D",),
    oracle=_product,
    tolerance=lambda shape: Tolerance(absolute=1e-3, relative=1e-3),
    minimum_tensor_flops=lambda shape: 128 * shape["n"] * shape["row_bytes"],
    diagnose=_diagnose,
    result_points=6,
)

EXERCISES = [
    ValueExercise(
        id="engines.instruction_descriptor",
        title="The instruction descriptor",
        domain="m is 64, 128 or 256; n is a multiple of 16 up to 256; float16 or bfloat16",
        cases=[
            {"m": 128, "n": 128, "dtype": "float16"},
            {"m": 64, "n": 48, "dtype": "bfloat16"},
            {"m": 256, "n": 256, "dtype": "bfloat16"},
        ],
        draw=lambda random: {
            "m": random.choice((64, 128, 256)),
            "n": 16 * random.randint(1, 16),
            "dtype": random.choice(_DTYPES),
        },
        observe=observe,
        fault=_descriptor_fault,
        result_points=2,
    ),
    _DESCRIBED,
    replace(
        _DESCRIBED,
        id="engines.tmem_shapes",
        title="Reading tensor memory in fragments",
        hints=(),
        cases=_DESCRIBED.cases[:2],
        diagnose=None,
        teaches=("tcgen05-wait-ld",),
        result_points=2,
        techniques=[Technique("stores fill whole sectors", 3, all_of(uncoalesced, _not_in_pairs))],
    ),
]
