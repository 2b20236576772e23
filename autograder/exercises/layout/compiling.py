"""The lesson "What the compiler does"."""

import torch

from autograder.exercises.memory.evidence import conflicted, uncoalesced
from autograder.exercises.memory.predictions import Numbers, judged_by, observe
from autograder.exercises.spec import (
    KernelExercise,
    Shape,
    Technique,
    Tensors,
    ValueExercise,
    all_of,
)
from autograder.exercises.traces import described, used
from autograder.timing.results import Estimate

_MUST_DIVIDE = {"pitch": "the distance between rows", "first": "the start", "count": "the length"}


def widest(itemsize: int, **slice_: int) -> int:
    """The width that TVM lowers a thread's copy to. A test holds the two together."""
    return max(w for w in (1, 2, 4, 8, 16) if not any(n * itemsize % w for n in slice_.values()))


def _width_advice(got: Numbers, shape: Shape) -> str:
    if got[0] < widest(**shape) or got[0] not in (2, 4, 8, 16):
        return "Take the widest of 1, 2, 4, 8 and 16 bytes that fits. Count bytes, not elements."
    name = next(name for name in _MUST_DIVIDE if shape[name] * shape["itemsize"] % got[0])
    size = shape[name] * shape["itemsize"]
    return f"{got[0]:g} does not divide {_MUST_DIVIDE[name]}, which is {size} bytes."


def _tile(shape: Shape, generator: torch.Generator) -> Tensors:
    x = torch.randn(shape["rows"], 64, generator=generator).half()
    return {"X": x, "Y": torch.empty_like(x)}


def _narrow(estimate: Estimate, shape: Shape) -> str | None:
    if not used(estimate, "st.shared"):
        return "The tile must pass through shared memory."
    for usage in used(estimate, "ld.global", "st.shared"):
        if usage.width < 16:
            return (
                f"Each thread moves {usage.width} bytes in {described(usage)}, and could move 16."
            )
    return None


def _diagnose(tensors: Tensors, shape: Shape) -> str | None:
    if torch.equal(tensors["X"][::8], tensors["Y"][::8]):
        return "Every eighth row is right. Those are the rows that the XOR leaves in order."
    return None


EXERCISES = [
    ValueExercise(
        id="layout.copy_width",
        title="Predict a copy's width",
        domain="itemsize 1, 2 or 4; any pitch, and any slice within a row",
        cases=[
            dict(zip(("itemsize", *_MUST_DIVIDE), case, strict=True))
            for case in [
                (2, 64, 0, 8),
                (2, 64, 4, 8),
                (2, 66, 0, 8),
                (2, 64, 8, 6),
                (4, 64, 0, 16),
                (1, 48, 8, 24),
                (2, 12, 0, 12),
            ]
        ],
        draw=lambda random: {
            "itemsize": random.choice((1, 2, 4)),
            "pitch": random.choice((64, 66, 68, 72, 96)),
            "first": random.choice((0, 2, 4, 8, 16)),
            "count": random.choice((4, 8, 12, 16, 32)),
        },
        observe=observe,
        fault=judged_by(("width",), lambda **shape: (widest(**shape),), _width_advice),
        result_points=3,
    ),
    KernelExercise(
        id="layout.copy_by_hand",
        title="A swizzled copy, by hand",
        domain="rows is a multiple of 16 up to 256",
        cases=[{"rows": 16}, {"rows": 48}],
        draw=lambda random: {"rows": 16 * random.randint(1, 16)},
        arguments=_tile,
        outputs=("Y",),
        oracle=lambda tensors, shape, rows: {"Y": tensors["X"][rows]},
        diagnose=_diagnose,
        timed={"rows": 128},
        result_points=3,
        techniques=[
            Technique("16 bytes at a time", 2, _narrow),
            Technique("coalesced, with no bank conflicts", 1, all_of(uncoalesced, conflicted)),
        ],
    ),
]
