"""Each CTA reverses a row through shared memory and adds the row's sum to it."""

import numpy as np
from tvm.script import tirx as T

ARCH = "sm_100a"


@T.prim_func
def kernel(A: T.Buffer((2, 256), "float32"), D: T.Buffer((2, 256), "float32")):
    T.device_entry()
    cta = T.cta_id([2])
    t = T.thread_id([64])
    row = T.alloc_shared((256,), "float32")
    parts = T.alloc_shared((2,), "float32")
    held = T.alloc_local((4,), "float32")
    total = T.alloc_local((1,), "float32")
    total[0] = 0.0
    T.ptx["ld.global.v4.f32"](held[0], held[1], held[2], held[3], A.ptr_to([cta, t * 4]))
    for i in range(4):
        row[t * 4 + i] = held[i]
        total[0] = total[0] + held[i]
    whole = T.cuda.warp_sum(total[0])
    if t % 32 == 0:
        parts[t // 32] = whole
    T.cuda.cta_sync()
    at = t
    while at < 256:
        D[cta, at] = row[255 - at] + parts[0] + parts[1]
        at = at + 64


def problem(generator):
    a = generator.integers(-9, 9, (2, 256)).astype(np.float32)
    return [a], a[:, ::-1] + a.sum(axis=1, keepdims=True)
