"""Decode steps of recurrent models: Mamba's state update, and the gated delta rule."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, softplus

from tools.library.cases.case import Case, close
from tools.library.running import Named

_HEAD = 128


def _mamba(before: Named, after: Named, options: Named) -> None:
    heads, dim, size, tokens = (
        options["nheads"],
        options["dim"],
        options["dstate"],
        options.get("tokens", 1),
    )
    named = {name: value.double() for name, value in before.items() if torch.is_tensor(value)}
    slot = int(before["state_indices"].flatten()[0])
    state = named["state"].reshape(-1, heads, dim, size)[slot]
    x, steps = named["x"].reshape(tokens, heads, dim), named["dt"].reshape(tokens, heads)
    b, c = (_by_head(named[name], tokens, heads, size) for name in ("matrix_b", "matrix_c"))
    outputs = []
    for t in range(tokens):
        step = softplus(steps[t] + named["dt_bias"])[:, None, None]
        decay = torch.exp(step * named["matrix_a"][:, None, None])
        state = state * decay + step * x[t, :, :, None] * b[t, :, None]
        outputs.append((state * c[t, :, None]).sum(-1) + named["d_weight"][:, None] * x[t])
    close(after["output"], torch.stack(outputs))
    close(after["state"].reshape(-1, heads, dim, size)[slot], state)


def _by_head(flat: Tensor, rows: int, heads: int, size: int = _HEAD) -> Tensor:
    """Heads share what there is fewer of."""
    groups = flat.double().reshape(rows, -1, size)
    return groups.repeat_interleave(heads // groups.shape[1], 1)


def _delta_rule(
    before: Named, after: Named, slots: Tensor, decay: Tensor, beta: Tensor, result: str
) -> None:
    """`decay` is [batch, token, head, key or 1], and `beta` lacks the last."""
    batch, tokens, heads = beta.shape
    q, k, v = (
        _by_head(before[name], batch * tokens, heads).unflatten(0, (batch, tokens))
        for name in "qkv"
    )
    q, k = normalize(q, dim=-1) * _HEAD**-0.5, normalize(k, dim=-1)
    state, outputs = before["state"].double().reshape(-1, heads, _HEAD, _HEAD)[slots], []
    for t in range(tokens):
        state = state * decay[:, t, :, None]
        change = (v[:, t] - (state * k[:, t, :, None]).sum(-1)) * beta[:, t, :, None]
        state = state + change[..., None] * k[:, t, :, None]
        outputs.append((state * q[:, t, :, None]).sum(-1))
    close(after[result], torch.stack(outputs, 1))
    close(after["state"].reshape(-1, heads, _HEAD, _HEAD)[slots], state, torch.bfloat16)


def _gated_delta(before: Named, after: Named, options: Named) -> None:
    shape = options["batch"], -1, options["num_v_heads"]
    rates = softplus(before["a"].double().reshape(shape) + before["dt_bias"])
    decay = torch.exp(-before["A_log"].exp() * rates)[..., None]
    beta = before["b_gate"].double().reshape(shape).sigmoid()
    _delta_rule(before, after, before["read_indices"].long(), decay, beta, "output")


def _kimi_delta(before: Named, after: Named, options: Named) -> None:
    shape = options["num_seqs"], 1, options["num_value_heads"]
    gates = before["g"].double().reshape(*shape, _HEAD) + before["dt_bias"].reshape(-1, _HEAD)
    decay = torch.exp(options["lower_bound"] * (before["a_log"].exp()[:, None] * gates).sigmoid())
    slots = before["ssm_idx"].long()
    _delta_rule(before, after, slots, decay, before["beta"].double().reshape(shape), "out")


_HEADS = {"nheads": 8}
CASES = [
    *(
        Case(f"selective_state_update_{family}", label, _HEADS, _mamba)
        for family, label in {
            "stp_simple": "b1_h64_d64_s128_r8_tiled",
            "stp_horizontal": "b1_h64_d64_s128_r8",
            "stp_vertical": "b1_h64_d64_s128_r8",
            "mtp_simple": "b1_h64_d64_s128_t4_r8",
            "mtp_horizontal": "b1_h64_d64_s128_t4_r8",
            "mtp_vertical": "b1_h64_d64_s128_t4_r8",
        }.items()
    ),
    Case("gdn_decode_bf16_ilp4", "t1_b1_h2_hv4_tv16", {}, _gated_delta),
    Case("gdn_decode_bf16_wide_vec_t1", "b128_h2_hv4_tv64", {"batch": 2}, _gated_delta),
    Case("gdn_decode_bf16_wide_vec_mtp", "t7_tv32_tail", {"seq_len": 3}, _gated_delta),
    Case("recurrent_kda_decode_grouped", "dec_hv16_b1", {"pool_size": 4}, _kimi_delta),
]
