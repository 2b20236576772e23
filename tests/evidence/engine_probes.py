"""Kernels that time launches, the fetching of code, reducing copies and 8-bit MMAs."""

from functools import partial

from tvm.script import tirx as T

from autograder import chain
from autograder.gpu.jobs import Output, Random
from tests.evidence.timed_kernels import MI
from tests.evidence.timed_sets import named

_DEPENDENT = {"tirx.kernel_launch_params": ["tirx.use_programtic_dependent_launch"]}


def chained(launches, n, how):
    """Each launch adds to what the one before left. An "early" one lets the next start at once."""

    @T.prim_func
    def kernel(X: T.Buffer((n,), "float32")):
        T.device_entry()
        cta = T.cta_id([n // 1024])
        t = T.thread_id([256])
        if how == "early":
            T.ptx.griddepcontrol.launch_dependents()
        if how != "plain":
            T.ptx.griddepcontrol.wait()
        for v in T.vectorized(4):
            X[(cta * 256 + t) * 4 + v] += 1.0

    later = kernel if how == "plain" else kernel.with_attr(_DEPENDENT)
    return chain(kernel, *[later] * (launches - 1)), [Random((n,), "float32")]


def long_code(length, ctas):
    """Straight-line code, so that each instruction is fetched for one use."""

    @T.prim_func
    def kernel(A: T.Buffer((1024,), "float32"), Out: T.Buffer((ctas, 128), "float32")):
        T.device_entry()
        cta = T.cta_id([ctas])
        t = T.thread_id([128])
        x = T.alloc_local((8,), "float32")
        for i in T.unroll(8):
            x[i] = A[i * 128 + t]
        for i in T.unroll(length):
            x[i % 8] = x[i % 8] * x[(i + 1) % 8] + 0.5
        Out[cta, t] = x[0] + x[1] + x[2] + x[3] + x[4] + x[5] + x[6] + x[7]

    return kernel


def bulk_writes(reduces, span, steps):
    prefix, suffix = ("cp.reduce", ".add.f32") if reduces else ("cp", "")
    send = T.ptx[f"{prefix}.async.bulk.global.shared::cta.bulk_group{suffix}"]

    @T.prim_func
    def kernel(Out: T.Buffer((span,), "float32")):
        T.device_entry()
        cta = T.cta_id([132])
        t = T.thread_id([128])
        tile = T.alloc_shared((4096,), "float32")
        for i in T.unroll(32):
            tile[i * 128 + t] = 1.0
        T.ptx["fence.proxy.async.shared::cta"]()
        T.cuda.cta_sync()
        if t == 0:
            for step in T.serial(steps, unroll=False):
                at: T.let = (step * 132 + cta) * 4096 % span
                send(Out.ptr_to([at]), tile.ptr_to([0]), T.uint32(16384))
                T.ptx["cp.async.bulk.commit_group"]()
                T.ptx["cp.async.bulk.wait_group"](3)
            T.ptx["cp.async.bulk.wait_group"](0)

    return kernel


def warpgroup_products(dtype, width):
    k, transposes = (16, (0, 0)) if dtype == "f16" else (32, ())
    multiply = T.ptx[f"wgmma.mma_async.sync.aligned.m64n{width}k{k}.f32.{dtype}.{dtype}"]

    @T.prim_func
    def kernel(A: T.Buffer((8192,), "uint32"), Out: T.Buffer((132, 256), "float32")):
        T.device_entry()
        cta = T.cta_id([132])
        t = T.thread_id([256])
        pool = T.SMEMPool()
        tile = pool.alloc((8192,), "uint32", align=1024)
        pool.commit()
        for i in T.unroll(32):
            tile[i * 256 + t] = A[i * 256 + t] & T.uint32(0xB7B7B7B7)  # small and finite
        T.ptx["fence.proxy.async.shared::cta"]()
        T.cuda.cta_sync()
        sums = T.alloc_local((width // 2,), "float32")
        where = T.alloc_local((1,), "uint64")
        T.cuda.wgmma.encode_matrix_descriptor(T.address_of(where[0]), tile.ptr_to([0]), 1, 64, 3)
        for block in T.serial(128, unroll=False):
            T.ptx["wgmma.fence.sync.aligned"]()
            for part in T.unroll(4):
                at: T.let = where[0] + T.Cast("uint64", part * 2)
                cells = T.meta_var([sums[i] for i in range(width // 2)])
                multiply(*cells, at, at, block + part > 0, 1, 1, *transposes)
            T.ptx["wgmma.commit_group.sync.aligned"]()
            T.ptx["wgmma.wait_group.sync.aligned"](0)
        Out[cta, t] = sums[0]

    return kernel, [Random((8192,), "uint32", high=1 << 32), Output((132, 256), "float32")]


ENGINE_PROBES = named(
    *(partial(chained, 9, n, how) for how in ("plain", "dependent", "early") for n in (1024, MI)),
    *(partial(chained, 3, size * MI, "plain") for size in (4, 16)),
    *(partial(long_code, length, 132) for length in (64, 1024, 4096)),
    partial(long_code, 4096, 1),
    *(partial(bulk_writes, *how) for r in (False, True) for how in [(r, MI, 64), (r, 32 * MI, 62)]),
    partial(bulk_writes, True, 4096, 4),
    *(partial(warpgroup_products, *how) for how in [("f16", 256), ("e4m3", 256), ("e4m3", 128)]),
)
