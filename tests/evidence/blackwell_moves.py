"""Blackwell's ways to move bytes. Each kernel changes a tile of shared memory and writes it out."""

from functools import partial

import numpy as np
from tvm.backend.cuda.lang.pipeline import TMABar
from tvm.script import tirx as T

WORDS = 4096  # X is 32 rows of 512 bytes
_LOAD = "cp.async.bulk.tensor.2d.shared::cluster.global.{}.mbarrier::complete_tx::bytes"


def arguments():
    words = np.random.default_rng(0).integers(1 << 32, size=WORDS, dtype=np.uint32)
    return [words, np.zeros(1024, np.uint32)]


def _encode(target, X, dtype, width, box, swizzle, forced, rows=32):
    sizes = width, rows, 512, *box, 1, 1
    options = 0, swizzle, 0, 0, *forced
    return T.call_packed(
        "runtime.cuTensorMapEncodeTiled", target, dtype, 2, X.data, *sizes, *options
    )


def box_load(dtype, width, box, swizzle, at, size, forced=(), mode="tile", kept=0xFFFFFFFF):
    """Only the bits of `kept` come back from the odd pairs of words, which may be padding."""
    load = T.ptx[_LOAD.format(mode)]

    @T.prim_func
    def kernel(X: T.Buffer((WORDS,), "uint32"), Y: T.Buffer((1024,), "uint32")):
        source: T.let[T.TensorMap()] = T.tvm_stack_alloca("tensormap", 1)
        _encode(source, X, dtype, width, box, swizzle, forced)
        T.device_entry()
        cta = T.cta_id([1])
        t = T.thread_id([1024])
        pool = T.SMEMPool()
        tile = pool.alloc((1024,), "uint32", align=1024)
        loaded = TMABar(pool, 1)
        pool.commit()
        loaded.init(1)
        tile[t] = T.uint32(0)
        T.ptx["fence.proxy.async.shared::cta"]()
        T.cuda.cta_sync()
        if t == 0:
            loaded.arrive(0, size)
            load(
                tile.ptr_to([0]),
                T.address_of(source),
                *[T.int32(c) for c in at],
                loaded.ptr_to([0]),
            )
        loaded.wait(0, 0)
        Y[t] = tile[t] & T.if_then_else(t % 4 < 2, T.uint32(0xFFFFFFFF), T.uint32(kept))

    return kernel


def scatter():
    store = T.ptx["cp.async.bulk.tensor.2d.global.shared::cta.tile::scatter4.bulk_group"]

    @T.prim_func
    def kernel(X: T.Buffer((WORDS,), "uint32"), Y: T.Buffer((1024,), "uint32")):
        target: T.let[T.TensorMap()] = T.tvm_stack_alloca("tensormap", 1)
        _encode(target, Y, "uint32", 128, (32, 1), 3, (), rows=8)
        T.device_entry()
        cta = T.cta_id([1])
        t = T.thread_id([128])
        tile = T.alloc_buffer((128,), "uint32", scope="shared", align=1024)
        tile[t] = X[t]
        T.ptx["fence.proxy.async.shared::cta"]()
        T.cuda.cta_sync()
        if t == 0:
            store(T.address_of(target), *[T.int32(c) for c in (112, 5, 9, 0, 2)], tile.ptr_to([0]))
            T.ptx["cp.async.bulk.commit_group"]()
            T.ptx["cp.async.bulk.wait_group"](0)

    return kernel


def matrices():
    loads = ("m16n16.x2.trans.shared.b8", "m8n16.x4.shared.b8x16.b4x16_p64")
    loads += ("m16n16.x2.trans.shared.b8x16.b6x16_p32",)

    def load_each(words, tile, Y, t):
        for number, form in enumerate(loads):
            registers = [words[i] for i in range(4)]
            T.evaluate(T.ptx[f"ldmatrix.sync.aligned.{form}"](*registers, tile.ptr_to([t * 4])))
            for i, register in enumerate(registers):
                T.buffer_store(Y, register, [number * 128 + i * 32 + t])

    @T.prim_func
    def kernel(X: T.Buffer((WORDS,), "uint32"), Y: T.Buffer((1024,), "uint32")):
        T.device_entry()
        cta = T.cta_id([1])
        t = T.thread_id([32])
        tile = T.alloc_buffer((256,), "uint32", scope="shared")
        words = T.alloc_local((4,), "uint32")
        for i in range(8):
            tile[i * 32 + t] = X[i * 32 + t]
        T.cuda.cta_sync()
        load_each(words, tile, Y, t)
        T.cuda.cta_sync()
        T.ptx["stmatrix.sync.aligned.m16n8.x4.trans.shared.b8"](
            tile.ptr_to([t * 4]), X[512 + t], X[544 + t], X[576 + t], X[608 + t]
        )
        if t == 0:
            T.ptx["st_bulk.weak.shared::cta"](tile.ptr_to([160]), T.uint64(72))
        T.cuda.cta_sync()
        for i in range(8):
            Y[512 + i * 32 + t] = tile[i * 32 + t]

    return kernel


FORMS = {
    "gather4": partial(
        box_load, "uint32", 128, (32, 1), 3, (112, 5, 40, 0, 31), 512, mode="tile::gather4"
    ),
    "scatter4": scatter,
    "packed fp4 box": partial(box_load, "float4_e2m1fn", 1024, (256, 8), 3, (64, 28), 1024, (13,)),
    "padded fp4 box": partial(box_load, "float4_e2m1fn", 1024, (128, 8), 3, (256, 3), 512, kept=0),
    "swizzle of 32-byte atoms": partial(box_load, "uint32", 128, (32, 16), 4, (8, 3), 2048),
    "8-bit matrices and st.bulk": matrices,
}


def _swizzled(rows, chunks):
    """Rows of 128 bytes, each with its chunks reordered by the row's number."""
    cut = rows.reshape(len(rows), chunks, -1)
    return np.stack([row[np.arange(chunks) ^ i % chunks] for i, row in enumerate(cut)]).ravel()


def _scattered(x):
    y, tile = np.zeros((8, 128), np.uint32), _swizzled(x[:128].reshape(4, 32), 8).reshape(4, 32)
    y[[5, 0, 2], 112:] = tile[[0, 2, 3], :16]  # row 9 and half of each row lie outside
    return y.ravel()


def _padded(x):
    packed = x.reshape(32, 128)[3:11, 32:48].reshape(8, 8, 2)
    return np.pad(_swizzled(np.pad(packed, ((0, 0), (0, 0), (0, 2))), 8), (0, 768))


# What NumSim refuses, worked out from the ISA's text.
BY_THE_ISA = {
    "scatter4": _scattered,
    "padded fp4 box": _padded,
    "swizzle of 32-byte atoms": lambda x: np.pad(
        _swizzled(x.reshape(32, 128)[3:19, 8:40], 4), (0, 512)
    ),
}
