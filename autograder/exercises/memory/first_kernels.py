"""The exercises of "First kernels"."""

import torch

from autograder.exercises.memory.evidence import conflicted, through_shared, uncoalesced
from autograder.exercises.spec import KernelExercise, Shape, Technique, Tensors, all_of


def _vectors(shape: Shape, generator: torch.Generator) -> Tensors:
    a, b = (torch.randn(shape["n"], generator=generator) for _ in range(2))
    return {"A": a, "B": b, "C": torch.empty_like(a)}


def _matrices(shape: Shape, generator: torch.Generator) -> Tensors:
    m, n = shape["m"], shape["n"]
    return {"A": torch.rand(m, n, generator=generator), "B": torch.empty(n, m)}


def _diagnose_transpose(tensors: Tensors, shape: Shape) -> str | None:
    if torch.equal(tensors["B"][:64, :64], tensors["A"][:64, :64]):
        return "The tile was copied but not turned: swap its two indices when you read it back."
    if torch.equal(tensors["B"][:64, :64], tensors["A"][:64, :64].T):
        return "The first tile is right. The one from A[top, left] belongs at B[left, top]."
    return None


VECTOR_ADD = KernelExercise(
    id="memory.vector_add",
    title="Vector add with a ragged tail",
    domain="any n from 1 up",
    cases=[{"n": 1}, {"n": 1000}, {"n": 1024}],
    draw=lambda random: {"n": random.randint(257, 3000)},
    arguments=_vectors,
    outputs=("C",),
    oracle=lambda tensors, shape, rows: {"C": tensors["A"][rows] + tensors["B"][rows]},
    timed={"n": 4_000_037},
    result_points=4,
    speed_points=1,
)

TRANSPOSE = KernelExercise(
    id="memory.transpose",
    title="Transpose through shared memory",
    domain="m and n are multiples of 64",
    cases=[{"m": 64, "n": 64}, {"m": 128, "n": 192}],
    draw=lambda random: {"m": 64 * random.randint(1, 4), "n": 64 * random.randint(1, 4)},
    arguments=_matrices,
    outputs=("B",),
    oracle=lambda tensors, shape, rows: {"B": tensors["A"].T[rows]},
    diagnose=_diagnose_transpose,
    timed={"m": 4096, "n": 4096},
    result_points=4,
    techniques=[
        Technique("coalesced loads and stores", 1, uncoalesced),
        Technique(
            "shared memory without bank conflicts", 1, all_of(conflicted, through_shared("A"))
        ),
    ],
    speed_points=4,
)

EXERCISES = [VECTOR_ADD, TRANSPOSE]
