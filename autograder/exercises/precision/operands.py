"""Quantised operands for the GEMMs, and how far a right product may be from the exact one.

Along K, A's scales range widely and B's range the opposite way. So every block adds about as much
to a sum as any other, and one wrong scale cannot hide behind larger neighbours.
"""

from math import sqrt

import torch
from torch import Generator, Tensor

from autograder.exercises.precision import formats
from autograder.exercises.spec import Shape, Tensors, Tolerance

E4M3_SPREAD = 128  # the standard deviation of the codes, so that 1 in 2,000 saturates
NVFP4_GAIN = 50  # a typical product of two e2m1 codes and their scales
BF16_ULP = 2**-7


def uniform(generator: Generator, reach: float, *size: int) -> Tensor:
    return (2 * torch.rand(size, generator=generator) - 1) * reach


def e4m3_matrix(rows: int, K: int, generator: Generator) -> Tensor:
    return formats.to_e4m3(torch.randn(rows, K, generator=generator).mul_(E4M3_SPREAD))


def block_scaled(rows: int, levels: Tensor, block: int, generator: Generator) -> tuple[Tensor, ...]:
    """Codes and tiled scales, in MXFP8 or NVFP4. Scale j of a row is near `2 ** levels[j]`."""
    powers = levels + uniform(generator, 1, rows, len(levels))
    if block == 32:
        codes = e4m3_matrix(rows, 32 * len(levels), generator)
        scales = (powers.round() + 127 - 7).to(torch.uint8)
    else:
        codes = torch.randint(256, (rows, 8 * len(levels)), generator=generator, dtype=torch.uint8)
        scales = formats.to_e4m3(torch.exp2(powers + 1)).view(torch.uint8)
    zero = torch.rand(scales.shape, generator=generator) < 1 / 32
    codes.view(torch.uint8).view(*zero.shape, -1)[zero] = 0
    return codes, formats.tiled(scales.masked_fill(zero, 0))


def scale_levels(K: int, block: int, generator: Generator) -> Tensor:
    """The first is at the top of the range, where e4m3 scales saturate."""
    reach = 40 if block == 32 else 7
    return uniform(generator, reach, K // block).index_fill(0, torch.tensor(0), reach)


def pair_of(M: int, N: int, K: int, block: int, generator: Generator) -> dict[str, Tensor]:
    levels = scale_levels(K, block, generator)
    A, SFA = block_scaled(M, levels, block, generator)
    B, SFB = block_scaled(N, -levels, block, generator)
    return {"A": A, "B": B, "SFA": SFA, "SFB": SFB}


def tensor_scales(generator: Generator) -> Tensor:
    """Two that are far apart, and whose product brings a typical term down to about 1."""
    return torch.tensor([1 / (16 * NVFP4_GAIN), 16]) * torch.exp2(uniform(generator, 0.25, 2))


def block_of(given: Tensors) -> int:
    return 16 if given["A"].dtype == torch.uint8 else 32


def parts(given: Tensors, name: str) -> tuple[Tensor, Tensor]:
    """An operand's codes, and its scales as numbers, by row."""
    return given[name], formats.scales_of(formats.untiled(given[f"SF{name}"]), block_of(given))


def dequantised(given: Tensors, name: str, rows: slice | Tensor = slice(None)) -> Tensor:
    codes, scales = parts(given, name)
    return formats.scaled(formats.values_of(codes[rows]), scales[rows])


def summing_error(K: int, term: float = 2) -> float:
    """The most that float32 sums of K terms of typical size `term` lose.

    The terms are exact. Each MMA may cut one unit off a running sum, which stays within about four
    standard deviations, and its own 32 or 64 terms are allowed as much as 32 such cuts.
    """
    return (K / 32 + 32) * 2**-23 * 4 * term * sqrt(K)


def in_float32(shape: Shape) -> Tolerance:
    return Tolerance(summing_error(shape["K"]), 2**-21)


def in_bfloat16(shape: Shape) -> Tolerance:
    return Tolerance(summing_error(shape["K"]), BF16_ULP)
