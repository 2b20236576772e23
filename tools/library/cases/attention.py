"""Attention, forward and backward, dense and sparse."""

from types import ModuleType

import torch
from torch import Tensor

from tools.library.cases.case import Case, close, their_benchmark
from tools.library.cases.gemms import with_their_oracle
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


_SPARSE = {"s_q": 2, "s_kv": 512, "topk": 256}
CASES = [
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
        _SPARSE,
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
    Case(
        "cudnn_sm100_bsa_backward_blk64",
        "c04_b1_h1_sq1_skv65_kv2_mask",
        {"seqlen_q": 70},
        host=with_their_oracle,
    ),
    Case(
        "cudnn_sm100_bsa_backward_blk128",
        "c04_b1_h1_d64_sq1_skv129_kv2",
        {"seqlen_q": 130},
        host=with_their_oracle,
    ),
]
