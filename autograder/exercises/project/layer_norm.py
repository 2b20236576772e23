"""A fused residual add and layer norm, for any number of rows."""

from functools import cache
from typing import Any

import torch

from autograder.exercises.memory.evidence import narrow
from autograder.exercises.spec import KernelExercise, Shape, Technique, Tensors, Tolerance
from autograder.exercises.traces import bytes_fetched, own_name
from autograder.timing.results import Estimate

EPSILON = 1e-5
SHARE_OF_COPY = 0.9
FAR, CONSTANT, TINY = 1, 2, 3  # rows, of every five


def _arguments(shape: Shape, generator: torch.Generator) -> Tensors:
    size = shape["_rows"], shape["width"]
    # Eighths add exactly in float16, so it does not matter whether H is rounded before the norm.
    x, r = (torch.randn(size, generator=generator).mul_(8).round_().div_(8) for _ in range(2))
    x[FAR::5], r[FAR::5] = 1000, (r[FAR::5] * 0.6).round() / 2
    x[CONSTANT::5] = 3 - r[CONSTANT::5]
    x[TINY::5] /= 512
    r[TINY::5] /= 512
    x[::5] += 2
    w, b = torch.rand(2, size[1], generator=generator) + 0.5
    given = {"X": x.half(), "R": r.half(), "W": w.half(), "B": b.half()}
    return given | {name: torch.empty(size, dtype=torch.float16) for name in "HY"}


def _oracle(tensors: Tensors, shape: Shape, rows: Any) -> Tensors:
    h = tensors["X"][rows].double() + tensors["R"][rows].double()
    w, b = tensors["W"].double(), tensors["B"].double()
    return {"H": h, "Y": torch.nn.functional.layer_norm(h, w.shape, w, b, EPSILON)}


def _diagnose(tensors: Tensors, shape: Shape) -> str | None:
    expected = _oracle(tensors, shape, slice(None))
    if not torch.equal(tensors["H"].double(), expected["H"]):
        return "`H` is the plain sum of `X` and `R`. Mend it before you look at `Y`."
    wrong = ~tensors["Y"].double().isclose(expected["Y"], 3e-3, 3e-3).all(1)
    kinds = {int(row) % 5 for row in wrong.nonzero()}
    if kinds == {FAR}:
        return (
            "Only the rows near 1,000 are wrong. Sum in float32, and subtract the mean before you "
            "square: the difference of two sums near a million has no digits left for the variance."
        )
    if kinds <= {CONSTANT, TINY}:
        return "Only rows with little or no variance are wrong. Add 1e-5 under the root."
    return "`H` is right. Check the mean and the variance of one row, with `debug` or a print."


def _reads_again(modelled: Estimate, shape: Shape) -> str | None:
    size = 2 * shape["_rows"] * shape["width"]
    for name, allowed in {"X": 1.1, "R": 1.1, "H": 0.1}.items():
        if (times := bytes_fetched(modelled, name) / size) > allowed:
            own = own_name(modelled, name)
            return f"`{own}` is read {times:.2g} times. Keep the row's sum on the SM."
    return None


@cache
def copy_seconds(halves: int, gpu: str) -> float:
    """Modelled, with 64 bytes in flight for each thread."""
    # Not above, since a card's machine reads the specs without a compiler.
    from tvm.script import tirx as T

    from autograder.timing import estimate

    ctas = halves // (4 * 256 * 8)

    @T.prim_func
    def copy(  # type: ignore[no-untyped-def]
        A: T.Buffer((ctas, 4, 256, 8), "float16"),  # type: ignore[valid-type]
        B: T.Buffer((ctas, 4, 256, 8), "float16"),  # type: ignore[valid-type]
    ):
        T.device_entry()
        cta = T.cta_id([ctas])
        thread = T.thread_id([256])
        for turn in T.unroll(4):
            for i in T.vectorized(8):
                B[cta, turn, thread, i] = A[cta, turn, thread, i]

    return estimate(copy, gpu=gpu).seconds


def _slower_than_a_copy(modelled: Estimate, shape: Shape) -> str | None:
    copy = copy_seconds(2 * shape["_rows"] * shape["width"], modelled.gpu)
    if copy / modelled.seconds >= SHARE_OF_COPY:
        return None
    return (
        f"Modelled on {modelled.gpu}, this takes {modelled.seconds * 1e6:.1f} µs and a copy of the "
        f"same bytes {copy * 1e6:.1f} µs: {copy / modelled.seconds:.0%} of its speed. "
        + (narrow(modelled, shape) or modelled.limit)
    )


EXERCISES = [
    KernelExercise(
        id="project.layer_norm",
        title="Add and normalise",
        domain="any number of rows, given at run time; width is 1,024, 2,048, 3,072 or 4,096",
        cases=[
            {"width": 1024, "_rows": 5},
            {"width": 3072, "_rows": 11},
            {"width": 2048, "_rows": 1},
        ],
        draw=lambda random: {"width": 1024 * random.randint(1, 4), "_rows": random.randint(2, 19)},
        timed={"width": 4096, "_rows": 4096},
        arguments=_arguments,
        outputs=("H", "Y"),
        oracle=_oracle,
        tolerance=lambda shape: Tolerance(absolute=3e-3, relative=2e-3),
        diagnose=_diagnose,
        without_kit=True,
        result_points=6,
        techniques=[
            Technique("each row read once", 2, _reads_again),
            Technique("90% of a copy's speed", 4, _slower_than_a_copy),
        ],
    )
]
