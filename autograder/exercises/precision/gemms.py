"""Blackwell's GEMMs: in FP8 with a scale for each row, and block-scaled in MXFP8 and NVFP4."""

from functools import partial
from random import Random
from typing import Any

import torch

from autograder.exercises.gemm.diagnosis import alike
from autograder.exercises.gemm.evidence import paired_mma
from autograder.exercises.gemm.product import flops, shape
from autograder.exercises.precision import operands
from autograder.exercises.precision.diagnosis import diagnose
from autograder.exercises.spec import (
    KernelExercise,
    Missing,
    Shape,
    Technique,
    Tensors,
    Tolerance,
    all_of,
)
from autograder.exercises.traces import bytes_moved, carried_by, own_name, used
from autograder.timing.results import Estimate

_ROW_REACH = 3  # a row's scale is within so many powers of two of the middle


def multiplies_in(dtype: str, block: int | None = None) -> Missing:
    def missing(estimate: Estimate, shape: Shape) -> str | None:
        forms = {(u.detail["dtype"], u.detail.get("block")) for u in used(estimate, "tcgen05.mma")}
        if forms == {(dtype, block)}:
            return None
        scaling = f", with a scale for every {block} elements" if block else ""
        return f"Every `tcgen05.mma` should multiply {dtype} as it is stored{scaling}."

    return missing


def _scales_by_tma(estimate: Estimate, shape: Shape) -> str | None:
    for name in (own_name(estimate, argument) for argument in ("SFA", "SFB")):
        if bytes_moved(estimate, "ld.global", "cp.async", buffer=name):
            return f"Threads load `{name}`. Have TMA put it in the ring, beside the operands."
    return None


def _row_scaled(shape: Shape, generator: torch.Generator) -> Tensors:
    A, B = (operands.e4m3_matrix(shape[rows], shape["K"], generator) for rows in "MN")
    SA, SB = (
        torch.exp2(operands.uniform(generator, _ROW_REACH, shape[rows])) / operands.E4M3_SPREAD
        for rows in "MN"
    )
    A.view(torch.uint8)[5], SA[5] = 0, 0
    D = torch.empty(shape["M"], shape["N"], dtype=torch.bfloat16)
    return {"A": A, "B": B, "SA": SA, "SB": SB, "D": D}


def _row_scaled_product(given: Tensors, shape: Shape, rows: Any) -> Tensors:
    sums = given["A"][rows].double() @ given["B"].double().T
    return {"D": sums * given["SA"][rows, None] * given["SB"]}


def _diagnose_rows(given: Tensors, shape: Shape) -> str | None:
    got, expected = given["D"].double(), _row_scaled_product(given, shape, slice(None))["D"]
    if alike(got, expected):
        return None
    for axis, name, line in ((1, "SA", "row"), (0, "SB", "column")):
        factors = (got * expected).sum(axis, True) / expected.square().sum(axis, True).clamp(1e-30)
        if alike(got, expected * factors):
            return (
                f"Each {line} is right but for a factor of its own, so the sums are right and the "
                f"wrong entry of `{name}` is used, or none. Its index is the {line} of all of `D`."
            )
    return None


def _tile(block: int, shape: Shape, generator: torch.Generator) -> Tensors:
    given = operands.pair_of(128, shape["n"], shape["K"], block, generator)
    if block == 16:
        given["G"] = operands.tensor_scales(generator)
    return given | {"D": torch.empty(128, shape["n"])}


def _nvfp4(shape: Shape, generator: torch.Generator) -> Tensors:
    given = operands.pair_of(shape["M"], shape["N"], shape["K"], 16, generator)
    D = torch.empty(shape["M"], shape["N"], dtype=torch.bfloat16)
    return given | {"G": operands.tensor_scales(generator), "D": D}


def _product(given: Tensors, shape: Shape, rows: Any) -> Tensors:
    sums = operands.dequantised(given, "A", rows) @ operands.dequantised(given, "B").T
    return {"D": sums * given["G"].double().prod() if "G" in given else sums}


def draw_pairs(random: Random, k: int, n: int = 256) -> Shape:
    M, N = 256 * random.randint(1, 3), n * random.randint(1, 2)
    return shape(M, N, k * random.randint(1, 7), sms=random.choice((2, 4)))


def _one_tile(block: int, stage: int, **fields: Any) -> KernelExercise:
    return KernelExercise(
        domain=f"n is 128 or 256, and K is a multiple of {stage}",
        cases=[{"n": 128, "K": stage}, {"n": 256, "K": 3 * stage}],
        draw=lambda random: {"n": random.choice((128, 256)), "K": stage * random.randint(1, 6)},
        timed={"n": 256, "K": 4 * stage},
        arguments=partial(_tile, block),
        outputs=("D",),
        oracle=_product,
        tolerance=operands.in_float32,
        diagnose=diagnose,
        minimum_tensor_flops=lambda shape: 2 * 128 * shape["n"] * shape["K"],
        result_points=7,
        **fields,
    )


_IN_NVFP4 = multiplies_in("float4_e2m1fn", 16)
_BY_COPY = carried_by(["tcgen05.cp"], "`tcgen05.cp`", "SFA", "SFB")

FP8_GEMM = KernelExercise(
    id="precision.fp8_gemm",
    title="An FP8 GEMM with row scales",
    domain="M and N are multiples of 256, K of 128, and there are at least 2 SMs",
    cases=[shape(256, 256, 128, sms=2), shape(512, 512, 896, sms=2)],
    draw=partial(draw_pairs, k=128),
    timed=shape(4096, 4096, 4096),
    arguments=_row_scaled,
    outputs=("D",),
    oracle=_row_scaled_product,
    tolerance=lambda shape: Tolerance(
        operands.summing_error(shape["K"], 4**_ROW_REACH), operands.BF16_ULP
    ),
    diagnose=_diagnose_rows,
    minimum_tensor_flops=flops,
    result_points=5,
    techniques=[Technique("The MMAs take FP8", 2, multiplies_in("float8_e4m3fn"))],
    speed_points=3,
)
MXFP8_TILE = _one_tile(
    32,
    128,
    id="precision.mxfp8",
    title="One tile in MXFP8",
    techniques=[Technique("The MMAs apply the scales", 3, multiplies_in("float8_e4m3fn", 32))],
)
NVFP4_TILE = _one_tile(
    16,
    256,
    id="precision.nvfp4",
    title="One tile in NVFP4",
    techniques=[Technique("The MMAs apply the scales", 3, _IN_NVFP4)],
)
NVFP4_GEMM = KernelExercise(
    id="precision.nvfp4_gemm",
    title="The NVFP4 GEMM on pairs",
    domain="M, N and K are multiples of 256, and there are at least 2 SMs",
    cases=[shape(256, 256, 512, sms=2), shape(512, 512, 768, sms=2)],
    draw=partial(draw_pairs, k=256),
    timed=shape(4096, 4096, 4096),
    arguments=_nvfp4,
    outputs=("D",),
    oracle=_product,
    tolerance=operands.in_bfloat16,
    diagnose=diagnose,
    minimum_tensor_flops=flops,
    result_points=6,
    techniques=[
        Technique("A pair multiplies in NVFP4", 2, all_of(_IN_NVFP4, paired_mma)),
        Technique("The scales ride in the ring", 2, all_of(_scales_by_tma, _BY_COPY)),
    ],
    speed_points=5,
)
