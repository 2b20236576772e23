"""Casts to block-scaled FP8 and FP4."""

import torch
from torch import Tensor
from torch.nn.functional import silu

from tools.library.cases.case import Case, close
from tools.library.formats import E4M3, from_e8m0, from_fp4, to_e4m3, to_fp4, untiled
from tools.library.running import Named

_NEAR_A_TIE = 0.02  # the share that an approximate reciprocal or a 16-bit product may tip over


def same_rounding(got: Tensor, exact: Tensor, rounded: Tensor) -> None:
    """An element may round the other way only where the exact value is almost a tie."""
    got, exact, rounded = (t.double().flatten() for t in (got, exact, rounded))
    assert (got != rounded).double().mean() <= _NEAR_A_TIE, "Too many elements round otherwise."
    excess = (got - exact).abs() - (rounded - exact).abs()
    assert (excess <= exact.abs() / 100).all(), "An element is not the nearest."


def check_nvfp4(values: Tensor, outer: Tensor, packed: Tensor, scales: Tensor) -> None:
    blocks = (values.double() * outer).reshape(-1, 16)
    exact, got = blocks.abs().amax(1) / 6, scales.flatten().view(E4M3).double()
    same_rounding(got, exact, to_e4m3(exact))
    _check_fp4(blocks / got[:, None].clamp_min(1e-30), packed)


def _check_fp4(exact: Tensor, packed: Tensor) -> None:
    same_rounding(from_fp4(packed), exact, from_fp4(to_fp4(exact)))


def _by_powers_of_two(before: Named, after: Named, largest: float) -> Tensor:
    blocks = before["in_global"].double().reshape(-1, 32)
    scales = torch.exp2((blocks.abs().amax(1) / largest).log2().ceil())
    assert torch.equal(from_e8m0(after["sf_out"]), scales), "The scales differ."
    return blocks / scales[:, None]


def _mxfp8(before: Named, after: Named, options: Named) -> None:
    exact = _by_powers_of_two(before, after, 448)
    same_rounding(after["out_global"].view(E4M3), exact, to_e4m3(exact))


def _mxfp4(before: Named, after: Named, options: Named) -> None:
    _check_fp4(_by_powers_of_two(before, after, 6), after["out_global"])


def _nvfp4(before: Named, after: Named, options: Named) -> None:
    check_nvfp4(before["in_global"], before["gs"], after["out_global"], after["sf_out"])


def _per_token(before: Named, after: Named, options: Named) -> None:
    rows = before["in_global"].double().reshape(options["m"], -1)
    steps = rows.abs().amax(1, keepdim=True) * before["gsi"]
    close(after["pts_out"], steps, torch.float16)
    check_nvfp4(rows, 1 / steps, after["out_global"], after["sf_out"])


def _experts(before: Named, after: Named, options: Named) -> None:
    experts, m, k = options["n_experts"], options["m"], options["k"]
    gate, up = before["input_global"].double().reshape(experts, m, 2, k).unbind(2)
    values = (silu(gate) * up).to(before["input_global"].dtype)
    packed, scales = (after[name].view(torch.uint8) for name in ("out_global", "sf_out"))
    for e, rows in enumerate(before["mask"].tolist()):
        own = untiled(scales.reshape(experts, -1)[e], k // 16)[:rows]
        codes = packed.reshape(experts, m, -1)[e, :rows]
        check_nvfp4(values[e, :rows], before["sf_scale"][e], codes, own)


_SHAPE = {"m": 13, "k": 256}
CASES = [
    Case("mxfp8_quantize", "fp16_linear_m1_k32", _SHAPE, _mxfp8),
    Case("mxfp4_quantize", "fp16_linear_m1_k32", _SHAPE, _mxfp4),
    Case("nvfp4_quantize", "fp16_linear_m1_k16", _SHAPE, _nvfp4),
    Case("nvfp4_quantize_per_token", "fp16_linear_m1_k16", _SHAPE, _per_token),
    Case("silu_and_mul_nvfp4_experts_quantize", "fp16_b2_m64_k16", {"k": 128}, _experts),
]
