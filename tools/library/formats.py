"""Low-precision formats in torch, for oracles and for making inputs."""

import torch
from torch import Tensor

E4M3 = torch.float8_e4m3fn
_E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def to_fp4(values: Tensor) -> Tensor:
    """Round to nearest, ties to even. Two codes go in a byte, the first in the low half."""
    distances = (values.double().abs()[..., None] - _E2M1).abs() + 1e-12 * (torch.arange(8) % 2)
    codes = (distances.argmin(-1) + 8 * values.signbit()).to(torch.uint8)
    return codes[..., ::2] | codes[..., 1::2] << 4


def from_fp4(packed: Tensor) -> Tensor:
    packed = packed.view(torch.uint8)
    codes = torch.stack([packed & 15, packed >> 4], -1).flatten(-2).long()
    return torch.cat([_E2M1, -_E2M1])[codes]


def to_e4m3(values: Tensor) -> Tensor:
    return values.float().clamp(-448, 448).to(E4M3)


def from_e8m0(raw: Tensor) -> Tensor:
    return torch.exp2(
        raw.flatten().contiguous().view(torch.uint8).reshape(*raw.shape[:-1], -1).double() - 127
    )


def to_e8m0(powers: Tensor) -> Tensor:
    return (powers.log2() + 127).to(torch.uint8).contiguous()


def tiled(scales: Tensor) -> Tensor:
    """Scales in the tensor core's order: tiles of 128 rows by 4, with rows 32 apart together."""
    rows, columns = scales.shape
    return scales.reshape(rows // 128, 4, 32, columns // 4, 4).permute(0, 3, 2, 1, 4).flatten()


def untiled(flat: Tensor, columns: int) -> Tensor:
    tiles = flat.reshape(-1, columns // 4, 32, 4, 4)
    return tiles.permute(0, 3, 2, 1, 4).reshape(-1, columns)
