"""D = A @ B.T by one wgmma, on operands that cp.async lays out without a swizzle."""

import numpy as np
from tvm.script import tirx as T

ARCH = "sm_90a"
copy = T.ptx["cp.async.cg.shared.global"]
multiply = T.ptx["wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16"]


@T.prim_func
def kernel(
    A: T.Buffer((64, 16), "float16"),
    B: T.Buffer((64, 16), "float16"),
    D: T.Buffer((64, 64), "float32"),
):
    T.device_entry()
    cta = T.cta_id([1])
    t = T.thread_id([128])
    tiles = T.alloc_shared((2, 2, 64, 8), "float16")
    sums = T.alloc_local((32,), "float32")
    where = T.alloc_local((2,), "uint64")
    copy(tiles.ptr_to([0, t % 2, t // 2, 0]), A.ptr_to([t // 2, t % 2 * 8]), 16)
    copy(tiles.ptr_to([1, t % 2, t // 2, 0]), B.ptr_to([t // 2, t % 2 * 8]), 16)
    T.ptx["cp.async.commit_group"]()
    T.ptx["cp.async.wait_group"](0)
    T.ptx["fence.proxy.async.shared::cta"]()
    T.cuda.cta_sync()
    for i in T.unroll(2):
        T.cuda.wgmma.encode_matrix_descriptor(
            T.address_of(where[i]), tiles.ptr_to([i, 0, 0, 0]), 64, 8, 0
        )
    for i in T.unroll(32):
        sums[i] = 0.0
    T.ptx["wgmma.fence.sync.aligned"]()
    multiply(*[sums[i] for i in range(32)], where[0], where[1], True, 1, 1, 0, 0)
    T.ptx["wgmma.commit_group.sync.aligned"]()
    T.ptx["wgmma.wait_group.sync.aligned"](0)
    for i in T.unroll(32):
        D[t // 32 * 16 + i // 2 % 2 * 8 + t % 32 // 4, i // 4 * 8 + t % 4 * 2 + i % 2] = sums[i]


def problem(generator):
    a, b = generator.integers(-4, 5, (2, 64, 16)).astype(np.float16)
    return [a, b], a.astype(np.float32) @ b.astype(np.float32).T
