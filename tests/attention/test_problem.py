"""The oracle, the inputs that provoke a rescale, and the diagnosis of wrong results."""

import math

import pytest
import torch

from autograder.exercises.attention import problem
from autograder.exercises.attention.diagnosis import diagnose

SHAPE = {"heads": 4, "kv_heads": 2, "q_len": 130, "kv_len": 300, "dtype": "float16"}


def made(**changes):
    shape = SHAPE | changes
    return dict(problem.arguments(shape, torch.Generator().manual_seed(0))), shape


def by_rows(tensors, keys=None, kv_head=lambda head: head // 2):
    """Attention one query at a time, over the first `keys(token)` keys."""
    q, k, v = (tensors[name].double() for name in "QKV")
    out = torch.zeros_like(q)
    for head in range(len(q)):
        for token in range(q.shape[1]):
            seen = slice(max(keys(token), 0) if keys else None)
            weights = (k[kv_head(head), seen] @ q[head, token] / math.sqrt(128)).softmax(0)
            out[head, token] = weights @ v[kv_head(head), seen]
    return out


def block_peaks(tensors):
    scores = problem.products(tensors, SHAPE, slice(1))["Out"][0] * problem.SCALE
    return torch.stack([block.amax(1) for block in scores.split(128, 1)], 1)


@pytest.mark.parametrize("kv_len", [300, 100])
def test_oracle_masks_from_the_bottom_right_and_zeroes_hidden_rows(kv_len):
    tensors, shape = made(causal=True, kv_len=kv_len)
    expected = by_rows(tensors, lambda token: token + 1 + kv_len - 130)
    heads = torch.tensor([1, 2])
    torch.testing.assert_close(problem.attention(tensors, shape, heads)["Out"], expected[heads])
    assert (expected[:, :30] == 0).all() == (kv_len == 100)


def test_only_rising_scores_cross_the_threshold():
    def gains(kind):
        peaks = block_peaks(made(_scores=kind)[0])
        return peaks.amax(1) - peaks[:, 0]

    assert gains("random").max() < 8
    assert 7 < gains("just under the threshold").min() < gains("just under the threshold").max() < 8
    moved = gains("rising") > 8
    assert [int(warp.sum()) for warp in moved[32:96].split(32)] == [1, 0]
    assert gains("rising").max() > 16, "a weight must overflow fp16 if the reference never moves"
    assert block_peaks(made(_scores="very negative")[0]).max() < -150


@pytest.mark.parametrize(
    ("slip", "says"),
    [
        ({"keys": lambda token: token + 1}, "top-left"),
        ({"keys": lambda token: token + 170}, "off by one"),
        ({"keys": lambda token: 128}, "partly visible was skipped"),
        ({"keys": lambda token: 300}, "taken as whole"),
        ({"keys": lambda token: 0}, "all zeros"),
        (
            {"keys": lambda token: token + 171, "kv_head": lambda head: head % 2},
            "head 1 was computed with KV head 1, and belongs to KV head 0",
        ),
    ],
)
def test_diagnosis_names_the_slip(slip, says):
    tensors, shape = made(causal=True)
    tensors["Out"] = by_rows(tensors, **slip).half()
    assert says in diagnose(tensors, shape)


def test_diagnosis_does_not_guess():
    tensors, shape = made()
    tensors["Out"] = by_rows(tensors).half()
    assert diagnose(tensors, shape) is None
    tensors["Out"] += 1
    assert diagnose(tensors, shape) is None
