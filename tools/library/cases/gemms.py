"""GEMMs in 16 bits, tf32, FP8 and FP4, dense and grouped."""

from types import ModuleType

import torch
from torch import Tensor

from tools.library.cases.case import Case, close
from tools.library.formats import E4M3, from_e8m0, from_fp4, tiled, to_e4m3, untiled
from tools.library.running import Named


def launch_nvfp4(module: ModuleType, options: Named) -> None:
    m, n, k = (options[name] for name in "MNK")
    a, b = (torch.randint(256, (rows, k // 2), dtype=torch.uint8) for rows in (m, n))
    scales = (tiled(to_e4m3(torch.rand(rows, k // 16) + 0.25).view(torch.uint8)) for rows in (m, n))
    result = torch.empty(m, n, dtype=torch.bfloat16)
    module._compile_executable(m, n, k)(a, b, *scales, torch.tensor([0.5]), result)


def nvfp4(before: Named, after: Named, options: Named) -> None:
    a, b = (
        from_fp4(before[f"{name}_tensor_map"])
        * untiled(before[f"SF{name}_tensor_map"], options["K"] // 16)
        .view(E4M3)
        .float()
        .repeat_interleave(16, 1)
        for name in "AB"
    )
    close(after["D_tensor_map"], a @ b.T * before["alpha"])


def _operand(before: Named, name: str) -> Tensor:
    values = before[f"tensor_map_{name}"].double()
    scales = from_e8m0(before[f"tensor_map_sf{name}"]).repeat_interleave(128, -1)
    return values * scales[..., : values.shape[-1]]  # type: ignore[no-any-return]


def _dense(before: Named, after: Named, options: Named) -> None:
    close(after["tensor_map_cd"], _operand(before, "a") @ _operand(before, "b").mT)


def _rows_grouped(before: Named, after: Named, options: Named) -> None:
    a = _operand(before, "a")
    for group, b in enumerate(_operand(before, "b")):
        rows = before["grouped_layout"] == group
        close(after["tensor_map_cd"][rows], a[rows] @ b.T)


def _masked(before: Named, after: Named, options: Named) -> None:
    a, b = _operand(before, "a"), _operand(before, "b")
    for group, rows in enumerate(before["grouped_layout"].tolist()):
        close(after["tensor_map_cd"][group, :rows], a[group, :rows] @ b[group].T)


def _depth_grouped(before: Named, after: Named, options: Named) -> None:
    ks, block = before["grouped_layout"].tolist(), options["gran_k"]

    def groups(name: str) -> list[Tensor]:
        words = before[f"tensor_map_sf{name}"].split([-(-k // (4 * block)) for k in ks])
        parts = zip(before[f"tensor_map_{name}"].double().split(ks, 1), words, ks, strict=True)
        return [x * from_e8m0(w.T).repeat_interleave(block, 1)[:, :k] for x, w, k in parts]

    products = torch.stack([a @ b.T for a, b in zip(groups("a"), groups("b"), strict=True)])
    close(after["tensor_map_cd"], before["tensor_map_cd"] + products, torch.float16)


def _launch_prenorm(module: ModuleType, options: Named) -> None:
    module._launch_tirx_hc(module.prepare_data(**options))


def _prenorm(before: Named, after: Named, options: Named) -> None:
    a, b = (before[name].double().reshape(-1, options["k"]) for name in "ab")
    splits = options["num_splits"]
    close(after["d"].reshape(splits, -1).sum(0), a @ b.T, torch.float16)  # tf32's precision
    close(after["sqr_sum"].reshape(splits, -1).sum(0), a.square().sum(1), torch.float16)


def _logits(module: ModuleType, options: Named) -> None:
    data = module.prepare_data(**options)
    module._assert_correct(data, module._launch_tirx_mqa(data), name="The simulator's")


def with_their_oracle(module: ModuleType, options: Named) -> None:
    from tirx_kernels.runner import compile_kernel

    data = module.prepare_data(**options)
    module._data.tirx_launch([compile_kernel(f) for f in module.get_kernel(**options)], data)()
    module._data.validate_outputs(data, sources=("tirx",), with_oracle=True)


_SMALL = {"N": 256, "K": 512}
_LOGITS = "s2048_skv4096_h64_d128_f32_dense_cp", {"seq_len": 16, "seq_len_kv": 512}
NVFP4 = Case("nvfp4_gemm", "1024x1024x1024", dict.fromkeys("MNK", 512), nvfp4, launch_nvfp4)
CASES = [
    Case("fp16_bf16_gemm", "fp16_1024x1024x1024", dict.fromkeys("MNK", 512)),
    NVFP4,
    Case("deepgemm_sm100_fp8_gemm_1d1d", "m1_n7168_k2048", {"M": 256, **_SMALL}, _dense),
    Case(
        "deepgemm_sm100_fp8_bmm",
        "bhr_hdr_bhd_b4_h8_r4096_d1024",
        {"H": 2, "R": 512, "D": 256, "B": 128},
        _dense,
    ),
    Case(
        "deepgemm_sm100_m_grouped_fp8_gemm_contiguous",
        "g4_m8192_n4096_k2048",
        {"num_groups": 2, "expected_m_per_group": 128, **_SMALL},
        _rows_grouped,
    ),
    Case(
        "deepgemm_sm100_m_grouped_fp8_gemm_masked",
        "g6_m20_n4096_k2048",
        {"num_groups": 2, **_SMALL},
        _masked,
    ),
    Case(
        "deepgemm_sm100_k_grouped_fp8_gemm_contiguous",
        "g8_m768_n2048_k128_gran32_al32",
        {"num_groups": 2, "M": 256, "N": 256},
        _depth_grouped,
    ),
    Case(
        "deepgemm_sm100_tf32_hc_prenorm_gemm",
        "m128_n24_k16384_s64",
        {"k": 1024, "num_splits": 2},
        _prenorm,
        _launch_prenorm,
    ),
    Case("deepgemm_sm100_fp8_mqa_logits", *_LOGITS, host=_logits),
    Case("deepgemm_sm100_fp4_mqa_logits", *_LOGITS, host=_logits),
    Case(
        "cudnn_sm100_moe_grouped_gemm_dglu_dbias",
        "tilen00_e2_t512_n512_k512_dnst_sw_cbf16_dbf16_bk_t128x32_c1x1_vb",
        {"N": 64, "K_dim": 128},
        host=with_their_oracle,
    ),
]
