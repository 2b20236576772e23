"""Stands in for the helpers of DeepGEMM with which the library's host code makes its inputs."""

import sys
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn.functional import pad

from autograder.core.cards import facts
from tools.library.formats import from_e8m0, from_fp4, to_e4m3, to_e8m0, to_fp4


def install() -> None:
    package = mock.MagicMock(
        get_num_sms=lambda: facts("B200").sms,
        transform_sf_into_required_layout=_packed_scales,
        get_k_grouped_mn_major_tma_aligned_packed_ue8m0_tensor=_packed_groups,
    )
    package.utils.math = package.utils
    package.utils.configure_mock(
        ceil_div=lambda a, b: -(-a // b),
        align=lambda a, b: -(-a // b) * b,
        per_token_cast_to_fp8=lambda x, use_ue8m0, gran_k=128: _fp8(x, 1, gran_k),
        per_block_cast_to_fp8=lambda x, use_ue8m0, gran_k=128: _fp8(x, gran_k, gran_k),
        per_channel_cast_to_fp8=lambda x, use_ue8m0, gran_k=128: _fp8(x, gran_k, 1),
        per_custom_dims_cast_to_fp8=_fp8_rows,
        per_token_cast_to_fp4=_fp4,
        cast_back_from_fp4=lambda x, scales, gran_k, **_: (
            from_fp4(x) * from_e8m0(scales).repeat_interleave(gran_k, 1).float()
        ),
    )
    sys.modules["deep_gemm"] = package
    sys.modules["deep_gemm.utils"] = sys.modules["deep_gemm.utils.math"] = package.utils


def _scaled(x: Tensor, rows: int, columns: int, largest: float) -> tuple[Tensor, Tensor]:
    """Scales are drawn up to twice too large, so that using a neighbour's shows."""
    padded = pad(x.float(), (0, 0, 0, -len(x) % rows))
    blocks = padded.unflatten(1, (-1, columns)).unflatten(0, (-1, rows))
    exponents = (blocks.abs().amax((1, 3)).clamp_min(1e-4) / largest).log2().ceil()
    scales = torch.exp2(exponents + torch.randint(2, exponents.shape))
    return (blocks / scales[:, None, :, None]).reshape(padded.shape)[: len(x)], scales


def _fp8(x: Tensor, rows: int, columns: int) -> tuple[Tensor, Tensor]:
    values, scales = _scaled(x, rows, columns, 448)
    return to_e4m3(values), scales


def _fp8_rows(x: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    values, scales = _fp8(x, 1, x.shape[1])
    return values, scales[:, 0]


def _fp4(
    x: Tensor, use_ue8m0: bool, gran_k: int, use_packed_ue8m0: bool = False
) -> tuple[Tensor, Tensor]:
    values, scales = _scaled(x, 1, gran_k, 6)
    packed = to_e8m0(scales).view(torch.int32) if use_packed_ue8m0 else scales
    return to_fp4(values).view(torch.int8), packed


def _words(scales: Tensor) -> Tensor:
    return pad(to_e8m0(scales), (0, -scales.shape[-1] % 4)).view(torch.int32)


def _packed_scales(scales: Tensor, rows: int, k: int, recipe: tuple[int, int], *_: Any) -> Tensor:
    """Four exponents along K in each word, with the rows adjacent in memory."""
    words = _words(scales.repeat_interleave(recipe[0], -2)[..., :rows, :])
    return pad(words.mT, (0, -rows % 4)).contiguous().mT[..., :rows, :]


def _packed_groups(scales: Tensor, layout: Tensor, ks: list[int], block: int, *_: Any) -> Tensor:
    groups = scales.split([-(-k // block) for k in ks])
    return torch.cat([_words(group.T).T for group in groups])
