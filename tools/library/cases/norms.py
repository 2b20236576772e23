"""Norms, alone and fused with a residual or a cast, and other kernels that work along rows."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import layer_norm, rms_norm, silu

from tools.library.cases.case import Case, close
from tools.library.cases.quantisers import check_nvfp4, same_rounding
from tools.library.formats import E4M3, to_e4m3
from tools.library.running import Named


def _normalised(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return rms_norm(x.double().reshape(-1, len(weight)), weight.shape, weight.double(), eps)


def _with_residual(before: Named, after: Named, name: str) -> Tensor:
    x: Tensor = before[name].double()
    if "residual" in before:
        x = x + before["residual"]
        close(after["residual"], x)
    return _normalised(x, before["weight"], before["runtime_eps"])


def _rms(before: Named, after: Named, options: Named) -> None:
    close(after["y"], _with_residual(before, after, "x"))


def _plain_rms(before: Named, after: Named, options: Named) -> None:
    close(after["out"], _normalised(before["inp"], before["wgt"], 1e-6))


def _rms_to_fp8(source: str, result: str, before: Named, after: Named, options: Named) -> None:
    exact = (_with_residual(before, after, source) / before["scale_buffer"]).clamp(-448, 448)
    same_rounding(after[result].view(E4M3), exact, to_e4m3(exact))


def _rms_to_fp4(before: Named, after: Named, options: Named) -> None:
    values = _with_residual(before, after, "x")
    check_nvfp4(values, before["global_scale"], after["y"], after["scales"])


def _layer(before: Named, after: Named, options: Named) -> None:
    x, gamma, beta = (before[name].double() for name in ("x", "gamma", "beta"))
    rows = x.reshape(-1, len(gamma))
    close(after["out"], layer_norm(rows, gamma.shape, gamma, beta, before["runtime_eps"]))


def _gated_layer(before: Named, after: Named, options: Named) -> None:
    names = ("input", "residual", "gate", "gate_bias", "gamma", "beta")
    x, residual, gate, bias, gamma, beta = (before[f"{name}_buffer"].double() for name in names)
    width = len(gamma)
    gates = gate.reshape(-1, width)[::6] + bias  # one of a row's six modulation vectors
    total = residual.reshape(-1, width) + x.reshape(-1, width) * gates
    close(after["residual_output_buffer"], total)
    close(after["norm_output_buffer"], layer_norm(total, [width], gamma, beta, options["epsilon"]))


def _activation(before: Named, after: Named, options: Named) -> None:
    gate, up = before["input_global"].double().chunk(2, -1)
    close(after["out_global"], silu(gate) * up)


def _merge(before: Named, after: Named, options: Named) -> None:
    a, b = (torch.exp2(before[name].double())[:, None] for name in ("s_a", "s_b"))
    first, second = (before[name].double().reshape(len(a), -1) for name in ("v_a", "v_b"))
    close(after["v_merged"], (a * first + b * second) / (a + b))
    close(after["s_merged"], torch.log2(a + b), torch.float16)


_ROWS = {"M": 5, "H": 1024}
_FP4 = "nv2d_fp16_m1_h64_b16_e4m3_sw0_{}_preallocated_random"
CASES = [
    Case("rmsnorm", "hs128_bs1", {"batch_size": 5, "hidden_size": 512}, _plain_rms),
    Case("flashinfer_rmsnorm", "rms_fp16_m1_h111_xc_yc_pdl1", _ROWS, _rms),
    Case("flashinfer_qk_rmsnorm", "rms_f16_b1_n4_h64_xc_yc_pdl0", {"B": 3}, _rms),
    Case("flashinfer_layernorm", "bf16_m1_h128_xc_yc_pdl0_eps1e6", _ROWS, _layer),
    Case(
        "flashinfer_fused_dit_layernorm",
        "grgb_bf16_b1_r1_single_row",
        {"num_rows": 3},
        _gated_layer,
    ),
    Case(
        "flashinfer_rmsnorm_quant",
        "fp16_e4m3_m1_h111_xc_yc_pdl0_s0p01",
        _ROWS,
        partial(_rms_to_fp8, "x", "out"),
    ),
    Case(
        "flashinfer_fused_add_rmsnorm_quant",
        "fp16_e4m3_m1_h111_xc_rc_yc_pdl0_s0p01",
        _ROWS,
        partial(_rms_to_fp8, "input_buffer", "output"),
    ),
    Case("flashinfer_rmsnorm_fp4quant", _FP4.format("pdl0_eps1e5_gscomputed"), _ROWS, _rms_to_fp4),
    Case(
        "flashinfer_add_rmsnorm_fp4quant",
        _FP4.format("both0_yn0_pdl0_eps1e5_gsnone"),
        _ROWS,
        _rms_to_fp4,
    ),
    Case("act_and_mul", "silu_fp16_d128_t16", {}, _activation),
    Case("merge_state", "bf16_s1_h1_d64", {"seq_len": 9, "num_heads": 4}, _merge),
]
