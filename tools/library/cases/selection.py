"""Top-k and sorting."""

from functools import partial

import torch

from tools.library.cases.case import Case, their_benchmark
from tools.library.running import Named


def _top(source: str, result: str, before: Named, after: Named, options: Named) -> None:
    chosen = after[result].reshape(-1, options["k"]).long()
    rows = before[source].reshape(len(chosen), -1)
    assert (chosen.sort().values.diff() > 0).all(), "An index is chosen twice."
    values = rows.gather(1, chosen).sort(descending=True).values
    assert torch.equal(values, rows.topk(options["k"]).values), "These are not the largest."


def _sorted(before: Named, after: Named, options: Named) -> None:
    values, order = before["out_val"].reshape(-1, options["k"]).sort(descending=True, stable=True)
    indices = before["out_idx"].reshape(order.shape).gather(1, order)
    assert torch.equal(after["out_val"], values.flatten()), "The values are out of order."
    assert torch.equal(after["out_idx"], indices.flatten()), "The indices do not follow."


_top_indices = partial(_top, "inp", "out_idx")
CASES = [
    Case(
        "fast_topk_clusters",
        "f32_plain_b16_l16384_k256",
        {"batch": 1, "seq_len": 8192},
        partial(_top, "logits", "indices"),
    ),
    Case(
        "filtered_topk",
        "f32_plain_r4_l8192_k1",
        {"num_rows": 2, "k": 64},
        _top_indices,
        their_benchmark,
    ),
    Case(
        "radix_topk_single_cta",
        "f32_basic_r1_l32768_k256",
        {"length": 8192},
        _top_indices,
        their_benchmark,
    ),
    Case(
        "radix_topk_multi_cta",
        "f32_basic_det_r4_l55468_k64",
        {"num_rows": 1},
        _top_indices,
        their_benchmark,
    ),
    Case("stable_sort_topk_by_value", "f32_r4_k2", {"k": 128}, _sorted, their_benchmark),
]
