"""The exercises of "Reductions and the roofline"."""

import math

import torch

from autograder.exercises.memory.evidence import narrow
from autograder.exercises.memory.predictions import RELATIVE, Numbers, judged_by, observe
from autograder.exercises.spec import (
    KernelExercise,
    Shape,
    Technique,
    Tensors,
    Tolerance,
    ValueExercise,
)
from autograder.exercises.traces import (
    bytes_fetched,
    executions,
    own_name,
    steps,
    used,
)
from autograder.timing.results import Estimate

EPSILON = 1e-5
# Rows of the first size overflow float16 when squared; rows of the second need the epsilon.
ROW_SCALES = torch.tensor([300.0, 0.002, 1.0])


def _rows(shape: Shape, generator: torch.Generator) -> Tensors:
    a = torch.randn(shape["rows"], shape.get("warps", 1) * 32, generator=generator)
    return {"A": a, "B": torch.empty_like(a)}


def _sum_oracle(tensors: Tensors, shape: Shape, rows: slice) -> Tensors:
    a = tensors["A"][rows]
    return {"B": a.double().sum(1, keepdim=True).float().expand_as(a)}


def _diagnose_sum(tensors: Tensors, shape: Shape) -> str | None:
    a, b = tensors["A"][0], tensors["B"][0]

    def first_holds(total: torch.Tensor) -> bool:
        return math.isclose(b[0], total, abs_tol=1e-3)

    if first_holds(a.sum()):
        return "The first thread has the whole sum, but every thread needs it."
    if first_holds(a.sum() + a[:32].sum()):
        return "A warp's own sum is counted twice: it is in `total` as well as in `partial`."
    for count in (2, 4, 8, 16, 32):
        if first_holds(a[:count].sum()):
            return f"The first thread has the sum of only {count} lanes."
    return None


def _per_warp(estimate: Estimate, shape: Shape, *instructions: str) -> float:
    warps = shape["rows"] * shape.get("warps", 1)
    return executions(estimate, *instructions) / warps


def _summed_elsewhere(estimate: Estimate, shape: Shape) -> str | None:
    times = bytes_fetched(estimate) / (shape["rows"] * shape.get("warps", 1) * 32 * 4)
    if times <= 1 and not used(estimate, "atom.global"):
        return None
    return (
        "Values reach the other lanes through global memory. Each thread should load only its "
        "own, and get the others' by shuffles."
    )


def _no_butterfly(estimate: Estimate, shape: Shape) -> str | None:
    shuffles = _per_warp(estimate, shape, "shfl")
    if used(estimate, "ld.shared", "atom.shared") or not shuffles:
        return "The sum should stay in registers: use shuffles, not shared memory."
    if shuffles > 8:
        return f"A warp makes {shuffles:.0f} shuffles. Doubling the distance each time needs 5."
    return _summed_elsewhere(estimate, shape)


def _heavy_exchange(estimate: Estimate, shape: Shape) -> str | None:
    if not used(estimate, "shfl") or used(estimate, "atom.shared"):
        return "Sum each warp with shuffles, and give each warp its own word of shared memory."
    stores = (step.offsets for step in steps(estimate, "st.shared") if step.offsets is not None)
    words = len({offset for offsets in stores for offset in offsets.tolist() if offset >= 0})
    if words > 32:
        return (
            f"A CTA passes {words} values through shared memory. Sum each warp with shuffles "
            "first, so that it has only one to pass."
        )
    barriers = _per_warp(estimate, shape, "bar.sync")
    if barriers > 1:
        return f"Each warp waits at {barriers:.0f} barriers. One is enough if every thread adds."
    return _summed_elsewhere(estimate, shape)


WARP_SUM = KernelExercise(
    id="memory.warp_sum",
    title="Sum across a warp",
    domain="any number of rows of 32",
    cases=[{"rows": 1}, {"rows": 5}],
    draw=lambda random: {"rows": random.randint(2, 9)},
    arguments=_rows,
    outputs=("B",),
    oracle=_sum_oracle,
    tolerance=lambda shape: Tolerance(absolute=1e-4),
    diagnose=_diagnose_sum,
    timed={"rows": 4096},
    result_points=2,
    techniques=[Technique("a handful of shuffles", 2, _no_butterfly)],
)

CTA_SUM = KernelExercise(
    id="memory.cta_sum",
    title="Sum across a CTA",
    domain="any number of rows; 1 to 32 warps",
    cases=[{"rows": 1, "warps": 2}, {"rows": 3, "warps": 5}, {"rows": 2, "warps": 32}],
    draw=lambda random: {"rows": random.randint(1, 3), "warps": random.randint(1, 32)},
    arguments=_rows,
    outputs=("B",),
    oracle=_sum_oracle,
    tolerance=lambda shape: Tolerance(absolute=1e-3),
    diagnose=_diagnose_sum,
    timed={"rows": 8192, "warps": 8},
    result_points=3,
    techniques=[Technique("shuffles and a single barrier", 2, _heavy_exchange)],
)


def _placed(m: int, n: int, k: int, peak_flops: float, bandwidth: float) -> Numbers:
    intensity = 1 / (1 / m + 1 / n + 1 / k)
    return intensity, min(peak_flops, intensity * bandwidth)


def _placing_advice(got: Numbers, shape: Shape) -> str:
    ratio = got[0] / _placed(**shape)[0]
    if math.isclose(ratio, 1, rel_tol=RELATIVE):
        return "The ceiling is the lower of the peak and intensity * bandwidth."
    if any(math.isclose(ratio, factor, rel_tol=RELATIVE) for factor in (2, 0.5)):
        return "That is off by two. A multiply-add is two operations, and a float16 is two bytes."
    return "Count the bytes of all three matrices, the output included."


ROOFLINE = ValueExercise(
    id="memory.roofline",
    title="Place a matrix multiply on the roofline",
    domain="any positive sizes and rates",
    cases=[
        {"m": m, "n": n, "k": k, "peak_flops": 2.25e15, "bandwidth": 8e12}
        for m, n, k in [(1, 4096, 4096), (128, 1024, 64), (4096, 4096, 4096)]
    ],
    draw=lambda random: {
        **{size: 2 ** random.randint(5, 13) for size in "mnk"},
        "peak_flops": random.uniform(1e14, 2e15),
        "bandwidth": random.uniform(1e12, 8e12),
    },
    observe=observe,
    fault=judged_by(("intensity", "ceiling"), _placed, _placing_advice),
    result_points=3,
)


def _norm_arguments(shape: Shape, generator: torch.Generator) -> Tensors:
    rows, width = shape["rows"], shape["width"]
    x = torch.randn(rows, width, generator=generator)
    x *= ROW_SCALES[torch.arange(rows) % len(ROW_SCALES), None]
    return {
        "X": x.half(),
        "W": (torch.rand(width, generator=generator) + 0.5).half(),
        "Y": torch.empty(rows, width, dtype=torch.float16),
    }


def _norm_oracle(tensors: Tensors, shape: Shape, rows: slice) -> Tensors:
    x, w = tensors["X"][rows].float(), tensors["W"].float()
    return {"Y": torch.nn.functional.rms_norm(x, w.shape, w, EPSILON).half()}


def _diagnose_norm(tensors: Tensors, shape: Shape) -> str | None:
    got, right = tensors["Y"].float(), _norm_oracle(tensors, shape, slice(None))["Y"].float()
    if not got[0].any():
        return "A row of large values came out as zeros: its squares overflowed. Use float32."
    if torch.allclose(got[0] * tensors["W"], right[0], rtol=0.01, atol=0.01):
        return "The rows are normalised but not weighted: multiply by W."
    if torch.allclose(got[0], right[0], rtol=0.01, atol=0.01):
        return "Row 0 is right. Row 1 holds tiny values, for which the 1e-5 under the root matters."
    return "If a row is off by one factor throughout, check the sum: it spans the whole CTA."


def _reads_again(estimate: Estimate, shape: Shape) -> str | None:
    times = bytes_fetched(estimate, "X") / (shape["rows"] * shape["width"] * 2)
    if times <= 1.1:
        return None
    return (
        f"Each row's CTA reads its part of {own_name(estimate, 'X')} {times:.2g} times. Keep it "
        "in registers between the sum and the output."
    )


RMSNORM = KernelExercise(
    id="memory.rmsnorm",
    title="RMSNorm at memory speed",
    domain="any number of rows; width is a multiple of 1,024, up to 8,192",
    cases=[{"rows": 3, "width": 1024}, {"rows": 4, "width": 3072}],
    draw=lambda random: {"rows": random.randint(3, 6), "width": 1024 * random.randint(1, 8)},
    arguments=_norm_arguments,
    outputs=("Y",),
    oracle=_norm_oracle,
    tolerance=lambda shape: Tolerance(absolute=1e-3, relative=3e-3),
    diagnose=_diagnose_norm,
    timed={"rows": 4096, "width": 4096},
    result_points=4,
    techniques=[
        Technique("16-byte loads and stores", 1, narrow),
        Technique("each row read once", 1, _reads_again),
    ],
    speed_points=4,
)

EXERCISES = [WARP_SUM, CTA_SUM, ROOFLINE, RMSNORM]
