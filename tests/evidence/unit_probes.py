"""Kernels that each load one part of a card, or one habit of the assembler, to set its figures."""

from functools import partial

from tvm.script import tirx as T

from tests.evidence.timed_kernels import MI, copy, fill
from tests.evidence.timed_sets import named

EVERY_LANE = T.uint32(0xFFFFFFFF)
_STEPS = {
    "fma": lambda x, a: x * a + a,
    "logic": lambda x, a: (x >> 1) ^ a,
    "max": lambda x, a: T.max(-x, a),
    "exp2": lambda x, a: T.exp2(x),
    "divide": lambda x, a: x // a + a * 1000,
    "round": lambda x, a: T.Cast("float32", T.Cast("int32", x) ^ 5),
    "narrow": lambda x, a: T.Cast("float32", T.Cast("float16", x)) + a,
    "shuffle": lambda x, a: T.cuda.__shfl_xor_sync(EVERY_LANE, x, 1, 32) + a,
    "ratio": lambda x, a: a / x,
    "root": lambda x, a: T.sqrt(x * x + a * a),
    "exp": lambda x, a: T.exp(-x * x),
}


def arithmetic(step, dtype, ctas, threads, steps):
    """Two chains in each thread."""

    @T.prim_func
    def kernel(A: T.Buffer((1024,), dtype), Out: T.Buffer((ctas, threads), dtype)):
        T.device_entry()
        cta = T.cta_id([ctas])
        t = T.thread_id([threads])
        a: T.let = A[t] + T.Cast(dtype, 1)
        x = T.alloc_local((2,), dtype)
        x[0] = A[t + 256]
        x[1] = A[t + 512]
        for _ in T.serial(steps // 8, unroll=False):
            for i in T.unroll(16):
                x[i % 2] = _STEPS[step](x[i % 2], a)
        Out[cta, t] = x[0] + x[1]

    return kernel


def strided(stride, count, span, width=1, cache="cg", ctas=1024):
    """`count` loads of `width` words, `stride` words apart, round and round `span` words."""
    load = T.ptx[f"ld.global.{cache}.{f'v{width}.' * (width > 1)}f32"]

    @T.prim_func
    def kernel(A: T.Buffer((span,), "float32"), Out: T.Buffer((ctas, 256), "float32")):
        T.device_entry()
        cta = T.cta_id([ctas])
        t = T.thread_id([256])
        got = T.alloc_local((4, width), "float32")
        total: T.float32 = 0.0
        for step in T.serial(count // 1024 // ctas, unroll=False):
            for i in T.unroll(4):
                at: T.let = (((step * ctas + cta) * 4 + i) * 256 + t + step * 32) * stride % span
                load(*[got[i, j] for j in range(width)], A.ptr_to([at]))
            for i in T.unroll(4):
                total = total + got[i, 0] + got[i, width - 1]
        Out[cta, t] = total

    return kernel


def sparse_fill(n, stride, dtype):
    """Stores with gaps that nothing fills."""

    @T.prim_func
    def kernel(Out: T.Buffer((n * stride,), dtype)):
        T.device_entry()
        cta = T.cta_id([n // 1024])
        t = T.thread_id([256])
        for i in T.unroll(4):
            Out[(cta * 1024 + i * 256 + t) * stride] = T.Cast(dtype, 1)

    return kernel


def adds(dtype, lanes, run, stride, span, steps, space="global"):
    """`lanes` lanes of each warp add, runs of `run` to one word, `stride` apart within `span`."""

    @T.prim_func
    def kernel(A: T.Buffer((256,), dtype), Out: T.Buffer((span,), dtype)):
        T.device_entry()
        cta = T.cta_id([528])
        t = T.thread_id([256])
        own = T.alloc_shared((1024,), dtype)
        target = T.meta_var(Out if space == "global" else own)
        value: T.let = A[t]
        zero: T.let = T.Cast("int32", value > 1000)  # hides from ptxas which lanes agree
        if t % 32 < lanes:
            for step in T.serial(steps, unroll=False):
                at: T.let = (((step * 528 + cta) * 256 + t) // run * stride + zero) % span
                T.cuda.atomic_add(target.ptr_to([at]), value)
        if space == "shared":
            T.cuda.cta_sync()
            if cta == 0:
                Out[t % span] = own[t]

    return kernel


def guarded(how, steps, ctas):
    """Loops whose loads are in flight together only if the assembler arranges it."""

    @T.prim_func
    def kernel(
        A: T.Buffer((steps, ctas * 128), "float32"),
        Limit: T.Buffer((128,), "int32"),
        Out: T.Buffer((steps, ctas * 128), "float32"),
    ):
        T.device_entry()
        cta = T.cta_id([ctas])
        t = T.thread_id([128])
        at: T.let = cta * 128 + t
        total: T.float32 = 0.0
        if how == "run-time":
            for i in range(T.min(Limit[0] + steps, steps)):
                total = total + A[i, at]
        elif how == "while":
            j: T.int32 = t
            while j < steps * 128:
                total = total + A[j // 128, at]
                j = j + 128
        else:
            for i in range(steps):
                if how == "in-place":
                    Out[i, at] = Out[i, at] + A[i, at]
                elif how == "atomic":
                    T.cuda.atomic_add(Out.ptr_to([i, at]), A[i, at])
                elif how == "plain":
                    Out[i, at] = A[i, at] * 2.0
                elif how == "on-data":
                    if A[i, at] > 0:
                        total = total + A[i, at]
                elif how == "chosen":
                    total = total + T.if_then_else(
                        i * 128 + t < steps * 128 - Limit[t], A[i, at], 0.0
                    )
                elif i * 128 + t < steps * 128 - (Limit[t] if how != "ragged" else 7):
                    if how == "copy":
                        Out[i, at] = A[i, at]
                    elif how == "long":
                        total = total + T.erf(A[i, at])
                    else:
                        total = total + A[i, at]
        Out[0, at] = total

    return kernel


def clusters(size, ctas, threads, syncs, stores):
    @T.prim_func
    def kernel(Out: T.Buffer((ctas, 16, threads), "float32")):
        T.device_entry()
        cta = T.cta_id([ctas])
        rank = T.cta_id_in_cluster([size])
        t = T.thread_id([threads])
        for step in T.serial(syncs, unroll=False):
            for i in T.unroll(stores):
                Out[cta, (step + i) % 16, t] = 1.0
            T.cuda.cluster_sync()
        if cta + rank + t == 0:
            Out[0, 0, 0] = 1.0

    return kernel


def fences(ctas, steps):
    @T.prim_func
    def kernel(Out: T.Buffer((ctas, 16, 128), "float32")):
        T.device_entry()
        cta = T.cta_id([ctas])
        t = T.thread_id([128])
        for step in T.serial(steps, unroll=False):
            Out[cta, step % 16, t] = 1.0
            T.cuda.thread_fence()

    return kernel


def warp_products(ctas, threads, chains):
    multiply = T.ptx["mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"]

    @T.prim_func
    def kernel(A: T.Buffer((threads,), "uint32"), Out: T.Buffer((ctas, threads), "float32")):
        T.device_entry()
        cta = T.cta_id([ctas])
        t = T.thread_id([threads])
        a: T.let = A[t]
        sums = T.alloc_local((chains, 4), "float32")
        for i in T.unroll(chains * 4):
            sums[i // 4, i % 4] = T.Cast("float32", i)
        for _ in T.serial(1024, unroll=False):
            for i in T.unroll(chains):
                cells = T.meta_var([sums[i, j] for j in range(4)])
                multiply(*cells, a, a, a, a, a, a, *cells)
        for i in T.unroll(chains - 1):
            sums[0, 0] += sums[i + 1, 0]
        Out[cta, t] = sums[0, 0]

    return kernel


def local_arrays(size, steps, scattered, ctas):
    """Writes and reads of an array at run-time indices, which the lanes share or do not."""

    @T.prim_func
    def kernel(Start: T.Buffer((256,), "int32"), Out: T.Buffer((ctas, 256), "float32")):
        T.device_entry()
        cta = T.cta_id([ctas])
        t = T.thread_id([256])
        cells = T.alloc_local((size,), "float32")
        start: T.let = Start[t if scattered else 0]
        for i in T.unroll(size):
            cells[i] = T.Cast("float32", i + t)
        for step in T.serial(steps, unroll=False):
            cells[(start + step) % size] += 1.0
        Out[cta, t] = cells[start % size]

    return kernel


def _each(builder, *variants):
    return (partial(builder, *variant) for variant in variants)


_GUARDS = ("run-time", "while", "in-place", "plain", "on-data", "chosen", "ragged", "sum", "copy")
PROBES = named(
    *(partial(arithmetic, step, "float32", 1056, 256, 512) for step in ("fma", "max", "exp2")),
    *(
        partial(arithmetic, step, "float32", 1056, 256, 256)
        for step in ("round", "narrow", "shuffle")
    ),
    *(partial(arithmetic, step, "float64", 1056, 256, 32) for step in ("ratio", "root", "exp")),
    *(partial(arithmetic, "fma", t, 1056, 256, 512) for t in ("float64", "float16", "int32")),
    *_each(arithmetic, ("logic", "int32", 1056, 256, 256), ("divide", "int32", 1056, 256, 64)),
    *(partial(arithmetic, "fma", dtype, 1, 32, 8192) for dtype in ("float32", "float64")),
    *(partial(arithmetic, step, "float32", 1, 32, 2048) for step in ("exp2", "shuffle")),
    *(partial(strided, stride, 64 * MI // stride, 64 * MI) for stride in (8, 16, 32, 64)),
    *(partial(strided, stride, 8 * MI, MI) for stride in (1, 8, 16, 32, 33)),
    *(partial(strided, stride, 32 * MI, 8192, 1, "ca") for stride in (1, 2, 5, 9, 33)),
    *_each(strided, (2, 32 * MI, 8192, 2, "ca")),
    *_each(strided, (33, 32 * MI, 32768, 1, "ca")),
    *(partial(strided, stride, 32 * MI, 32768, 1, "ca") for stride in (16, 48)),
    *(partial(strided, 33, 16 * MI, span * 1024, 1, "ca") for span in (48, 64, 96, 256)),
    *(partial(strided, 1057, 4 * MI, span * MI) for span in (2, 4, 8, 16, 64)),
    *(partial(strided, 1, 128 * MI, span * MI) for span in (4, 8, 16)),
    *(partial(strided, stride, 2 * MI, MI // 4, 1, "cg", 16) for stride in (1, 8, 33)),
    *(partial(fill, 2 * MI, 16, *how) for how in [(1, 1), (8, 1), (32, 1), (8, 4)]),
    *(partial(copy, size * MI // 16, 4) for size in (1, 4, 16, 32, 64, 128)),
    *(partial(local_arrays, 16, 64, scattered, 1056) for scattered in (False, True)),
    *(partial(fill, size * MI, size * 1024) for size in (1, 2, 8)),
    *(partial(sparse_fill, 32 * MI // stride, stride, "float32") for stride in (2, 8, 32)),
    *_each(sparse_fill, (MI, 2, "float32"), (16 * MI, 1, "int8"), (16 * MI, 1, "float16")),
    *(
        partial(adds, dtype, *how)
        for dtype in ("float32", "int32")
        for how in [
            (1, 1, 0, 32, 8),
            (32, 1, 0, 32, 1),
            (32, 1, 1, 32, 4),
            (32, 1, 8, 256, 1),
            (32, 1, 32, 1024, 1),
            (32, 1, 1, MI, 64),
            (32, 1, 8, MI, 16),
            (32, 1, 33, MI, 16),
            (32, 4, 1, MI, 16),
            (32, 1, 1, 16 * MI, 124),
            (32, 1, 1, 1024, 256, "shared"),
            (32, 4, 1, 1024, 64, "shared"),
            (32, 1, 0, 32, 8, "shared"),
        ]
    ),
    *(partial(guarded, how, 256, 64) for how in (*_GUARDS, "long", "atomic")),
    *(partial(guarded, how, 8, 8192) for how in ("in-place", "sum", "copy", "long")),
    *(partial(clusters, size, 8192, 128, 0, 0) for size in (2, 4, 8)),
    *_each(clusters, (2, 2, 128, 100, 0), (4, 4, 128, 100, 1), (4, 1024, 128, 1, 0)),
    *_each(clusters, (4, 1024, 128, 1, 16), (4, 1024, 128, 2, 8), (2, 2, 128, 0, 0)),
    *_each(fences, (1, 100), (1024, 16)),
    *_each(warp_products, (132, 256, 4), (1, 32, 1)),
)
