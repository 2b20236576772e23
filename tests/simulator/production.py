"""The TIRx makers' own GEMM and FA4, which run on B200s, built unmodified."""

import os
from unittest import mock

from autograder import TensorMap

# The package reads these in place of asking a card, and sets another for the whole process.
_NO_CARD = {"TIRX_PREPARE_CUDA_ARCH": "sm_100a", "TIRX_PREPARE_NUM_SMS": "148"}


def gemm(dtype, size):
    with mock.patch.dict(os.environ, _NO_CARD):
        from tirx_kernels.gemm.fp16_bf16_gemm import get_kernel

        return get_kernel(dtype, size, size, size)


def attention(tokens, heads, kv_heads, causal):
    with mock.patch.dict(os.environ, _NO_CARD):
        from tirx_kernels.ported.flashattention.flash_attention4 import get_kernel

        return get_kernel(1, tokens, heads, kv_heads, 128, causal)


def attention_maps(q, k, v, out):
    """Its seven parameters, over [token, head, 128] tensors: each row is two swizzled halves."""
    tokens, heads, _ = q.shape
    group = heads // k.shape[1]

    def by_head(tensor):
        count = tensor.shape[1]
        return TensorMap(tensor, (64, 128, 2), (64, tokens, 2 * count), (256 * count, 128), 128)

    def packed(tensor):
        if group == 1:
            return by_head(tensor)
        box, dims = (64, group, 128 // group, 2), (64, heads, tokens, 2)
        return TensorMap(tensor, box, dims, (256, 256 * heads, 128), 128)

    return packed(q), packed(q), by_head(k), by_head(k), by_head(v), by_head(v), packed(out)
