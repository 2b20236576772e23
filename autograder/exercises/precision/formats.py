"""The small floats and the tiled order of scales, in torch."""

import torch
from torch import Tensor

E4M3 = torch.float8_e4m3fn
E2M1_VALUES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
_PAIRS = torch.stack([E2M1_VALUES.repeat(16), E2M1_VALUES.repeat_interleave(16)], dim=1).double()


def to_e4m3(values: Tensor) -> Tensor:
    """Saturating, as the card's conversion is and torch's is not."""
    return values.float().clamp(-448, 448).to(E4M3)


def e2m1_codes(values: Tensor) -> Tensor:
    """Nearest, with ties to the even code."""
    halfway = ((E2M1_VALUES[:7] + E2M1_VALUES[1:8]) / 2).to(values.dtype)
    below, above = (torch.bucketize(values.abs(), halfway, right=side) for side in (False, True))
    return torch.where(below % 2 == 0, below, above) + 8 * values.signbit()


def packed(codes: Tensor) -> Tensor:
    return (codes[..., ::2] | codes[..., 1::2] << 4).to(torch.uint8)


def values_of(codes: Tensor) -> Tensor:
    """In float64. Bytes hold two e2m1 values each, the first in the low half."""
    if codes.dtype == torch.uint8:
        return torch.embedding(_PAIRS, codes.int()).flatten(-2)
    return codes.double()


def scales_of(codes: Tensor, block: int) -> Tensor:
    """Blocks of 32 have e8m0 scales, and blocks of 16 have e4m3."""
    return torch.exp2(codes.double() - 127) if block == 32 else codes.view(E4M3).double()


def tiled(scales: Tensor) -> Tensor:
    """From [row, scale] to [group of 128 rows, tile, byte]."""
    groups, tiles = scales.shape[0] // 128, scales.shape[1] // 4
    return scales.reshape(groups, 4, 32, tiles, 4).transpose(1, 3).reshape(groups, tiles, 512)


def untiled(scales: Tensor) -> Tensor:
    groups, tiles, _ = scales.shape
    return scales.reshape(groups, tiles, 32, 4, 4).transpose(1, 3).reshape(128 * groups, 4 * tiles)


def scaled(values: Tensor, scales: Tensor) -> Tensor:
    """Each row's blocks times their scales. In float64 this is exact."""
    return (values.unflatten(-1, (scales.shape[-1], -1)) * scales[..., None]).flatten(-2)
