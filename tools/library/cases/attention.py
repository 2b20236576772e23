"""Attention, forward and backward, dense and sparse."""

from types import ModuleType

import torch
from torch import Tensor

from tools.library.cases.case import Case, close, their_benchmark
from tools.library.cases.gemms import with_their_oracle
from tools.library.formats import E4M3
from tools.library.running import Named


def _attend(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> tuple[Tensor, Tensor]:
    """The output and each row's log-sum-exp, from [batch, token, head, channel] tensors."""
    k, v = (x.repeat_interleave(q.shape[2] // x.shape[2], 2) for x in (k, v))
    scores = torch.einsum("bqhd,bkhd->bhqk", q, k) * q.shape[-1] ** -0.5
    if causal:
        scores = scores + torch.full(scores.shape[-2:], -torch.inf).triu(1)
    return torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), v), scores.logsumexp(-1)


def _forward(before: Named, after: Named, options: Named) -> None:
    q, k, v = (before[f"{name}_tensor_map"].double() for name in "QKV")
    close(after["O_tensor_map"], _attend(q, k, v, options["is_causal"])[0])


def _backward(module: ModuleType, options: Named) -> None:
    batch, tokens, heads = options["batch_size"], options["seq_len"], options["num_heads"]
    names, causal = ("Q", "K", "V", "dO"), options["is_causal"]
    data: Named = {name: torch.randn(batch, tokens, heads, 128).half() for name in names}
    q, k, v = (data[name].double().requires_grad_() for name in "QKV")
    out, sums = _attend(q, k, v, causal)
    out.backward(data["dO"].double())
    data |= {"O": out.detach().half().contiguous(), "LSE": sums.detach().float(), "causal": causal}
    data |= {f"d{name}": torch.empty_like(data[name]) for name in "QKV"}
    module.setup(data, batch, heads, tokens, 128)
    for name, leaf in zip("QKV", (q, k, v), strict=True):
        assert leaf.grad is not None
        close(data[f"d{name}"], leaf.grad, torch.bfloat16)  # P and dS are rounded on the way


def _decode(module: ModuleType, options: Named) -> None:
    """A cached token is 512 FP8 values, a scale for each 128 of them, and 64 bfloat16 values."""
    data = module.prepare_data(**options)
    module._launch_tirx(data, module._compile_decode_kernels(**options))
    tokens = data["kv"].view(torch.uint8).reshape(-1, 656)[data["indices"].flatten().long()]
    values, scales, rotary = (part.contiguous() for part in tokens.split([512, 16, 128], 1))
    v = values.view(E4M3).double() * scales.view(torch.float32).repeat_interleave(128, 1)
    k = torch.cat([v, rotary.view(torch.bfloat16)], 1)
    scores = data["q"][0, 0].double() @ k.T * data["sm_scale"]
    kept = torch.sigmoid(scores.logsumexp(1) - data["attn_sink"])
    close(data["out"], kept[:, None] * scores.softmax(1) @ v)


def _block_sparse(module: ModuleType, options: Named) -> None:
    from tirx_kernels.runner import compile_kernel

    data = module.prepare_data(**options)
    module._tirx_launch(compile_kernel(module.get_kernel(**options)), data)()
    close(data["tirx"]["out"], module._oracle(data)[0])


_SPARSE = {"s_q": 2, "s_kv": 512, "topk": 256}
CASES = [
    Case(
        "sparse_flashmla_decode_head64",
        "deepseek_v4_v32_b128_sq2_sk32768_topk2048_p64",
        {"b": 1, "s_q": 1, "s_kv": 512, "topk": 256, "is_varlen": False},
        host=_decode,
    ),
    Case(
        "cudnn_sm100_bsa_forward_blk128",
        "c_bf16_d128_mha_sq1_skv256_kv2_mask",
        {"seqlen_q": 130},
        host=_block_sparse,
    ),
    Case("cudnn_sm100_bsa_forward_combine_blk64", "b1_h1_sq15_s2", host=_block_sparse),
    Case(
        "flash_attention4",
        "s1024_h32kv4_causal",
        {"seq_len": 256, "num_qo_heads": 4, "num_kv_heads": 1},
        _forward,
        their_benchmark,
    ),
    Case(
        "flash_attention_backward_sm100",
        "b1_s2048_h16_causal",
        {"seq_len": 256, "num_heads": 1},
        host=_backward,
    ),
    Case(
        "sparse_flashmla_prefill_head64_phase1", "bench_dqk512_hq64_s4096_kv8192_topk512", _SPARSE
    ),
    Case(
        "sparse_flashmla_prefill_head128_phase1",
        "bench_regular_dqk512_hq128_s4096_kv8192_topk2048",
        _SPARSE | {"d_qk": 576},
    ),
    Case(
        "sparse_flashmla_prefill_head128_small_topk_phase1",
        "bench_smalltopk_dqk512_hq128_s4096_kv8192_topk1280",
        _SPARSE,
    ),
    Case(
        "cudnn_sm100_bsa_forward_blk64",
        "b1_h1_sq1_skv256_kv2_mask_bhsd_s1_static",
        {"seqlen_q": 70},
        host=with_their_oracle,
    ),
]
