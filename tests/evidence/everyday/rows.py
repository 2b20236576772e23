"""Reductions and scans along rows or columns."""

from tvm.script import tirx as T

from tests.evidence.everyday.common import EVERY_LANE, MI, family, indices


@family((4096, 4096, 256), (1024, 16384, 128), (1000, 3072, 64))
def column_sums(rows, columns, threads):
    @T.prim_func
    def kernel(A: T.Buffer((rows, columns), "float32"), Sums: T.Buffer((columns,), "float32")):
        T.device_entry()
        cta = T.cta_id([columns // threads])
        t = T.thread_id([threads])
        total: T.float32 = 0.0
        for row in range(rows):
            total = total + A[row, cta * threads + t]
        Sums[cta * threads + t] = total

    return kernel


@family((4096, 4096, 256, 8), (4096, 4096, 256, 1), (8192, 1024, 32, 1), (2048, 4096, 1024, 1))
def rmsnorm(rows, columns, threads, width):
    steps = columns // threads // width

    @T.prim_func
    def kernel(
        X: T.Buffer((rows, columns), "float16"),
        W: T.Buffer((columns,), "float16"),
        Y: T.Buffer((rows, columns), "float16"),
    ):
        T.device_entry()
        row = T.cta_id([rows])
        t = T.thread_id([threads])
        parts = T.alloc_shared((32,), "float32")
        x = T.alloc_local((steps, width), "float16")
        w = T.alloc_local((width,), "float16")
        total: T.float32 = 0.0
        for i in range(steps):
            for v in T.vectorized(width):
                x[i, v] = X[row, (i * threads + t) * width + v]
            for v in range(width):
                total = total + T.Cast("float32", x[i, v]) * T.Cast("float32", x[i, v])
        total = T.cuda.cta_sum(total, threads // 32, parts.ptr_to([0]))
        scale: T.let = T.rsqrt(total / columns + 1e-6)
        for i in range(steps):
            for v in T.vectorized(width):
                w[v] = W[(i * threads + t) * width + v]
            for v in range(width):
                w[v] = T.Cast("float16", T.Cast("float32", x[i, v]) * scale) * w[v]
            for v in T.vectorized(width):
                Y[row, (i * threads + t) * width + v] = w[v]

    return kernel


@T.inline
def across(lanes, value, combine):
    """Leave in `value[0]` its combination over each run of `lanes` lanes."""
    for step in T.unroll(lanes.bit_length() - 1):
        value[0] = combine(value[0], T.cuda.__shfl_xor_sync(EVERY_LANE, value[0], 1 << step, 32))


def plus(a, b):
    return a + b


@family((8192, 1024, 32), (2048, 4096, 32), (16384, 128, 1))
def softmax(rows, columns, lanes):
    """Three passes, with `lanes` threads on each row."""

    @T.prim_func
    def kernel(X: T.Buffer((rows, columns), "float32"), Y: T.Buffer((rows, columns), "float32")):
        T.device_entry()
        cta = T.cta_id([rows * lanes // 128])
        t = T.thread_id([128])
        row: T.let = (cta * 128 + t) // lanes
        top = T.alloc_local((1,), "float32")
        total = T.alloc_local((1,), "float32")
        top[0] = -1e30
        total[0] = 0.0
        for i in range(columns // lanes):
            top[0] = T.max(top[0], X[row, i * lanes + t % lanes])
        across(lanes, top, T.max)
        for i in range(columns // lanes):
            total[0] += T.exp(X[row, i * lanes + t % lanes] - top[0])
        across(lanes, total, plus)
        for i in range(columns // lanes):
            Y[row, i * lanes + t % lanes] = T.exp(X[row, i * lanes + t % lanes] - top[0]) / total[0]

    return kernel


@family((8192, 768, 256), (2048, 4096, 512), (4096, 2048, 64))
def layernorm(rows, columns, threads):
    @T.prim_func
    def kernel(
        X: T.Buffer((rows, columns), "float32"),
        Gain: T.Buffer((columns,), "float32"),
        Bias: T.Buffer((columns,), "float32"),
        Y: T.Buffer((rows, columns), "float32"),
    ):
        T.device_entry()
        row = T.cta_id([rows])
        t = T.thread_id([threads])
        parts = T.alloc_shared((2, 32), "float32")
        mean: T.float32 = 0.0
        for i in range(columns // threads):
            mean = mean + X[row, i * threads + t]
        mean = T.cuda.cta_sum(mean, threads // 32, parts.ptr_to([0, 0])) / columns
        spread: T.float32 = 0.0
        for i in range(columns // threads):
            spread = spread + (X[row, i * threads + t] - mean) * (X[row, i * threads + t] - mean)
        spread = T.rsqrt(T.cuda.cta_sum(spread, threads // 32, parts.ptr_to([1, 0])) / columns)
        for i in range(columns // threads):
            at: T.let = i * threads + t
            Y[row, at] = (X[row, at] - mean) * spread * Gain[at] + Bias[at]

    return kernel


@family((4096, 2048, 1, "float32"), (4096, 4096, 32, "float32"), (8192, 2048, 8, "float16"))
def gemv(rows, columns, lanes, dtype):
    @T.prim_func
    def kernel(
        A: T.Buffer((rows, columns), dtype),
        X: T.Buffer((columns,), dtype),
        Y: T.Buffer((rows,), "float32"),
    ):
        T.device_entry()
        cta = T.cta_id([rows * lanes // 128])
        t = T.thread_id([128])
        row: T.let = (cta * 128 + t) // lanes
        total = T.alloc_local((1,), "float32")
        total[0] = 0.0
        for i in range(columns // lanes):
            at: T.let = i * lanes + t % lanes
            total[0] += T.Cast("float32", A[row, at]) * T.Cast("float32", X[at])
        across(lanes, total, plus)
        if t % lanes == 0:
            Y[row] = total[0]

    return kernel


@family((8 * MI, 256, "cta"), (4 * MI, 16384, "warp"), (8 * MI, 8192, "cta"))
def dot(n, ctas, adder):
    """Each CTA, or each warp, adds its part to the result."""

    @T.prim_func
    def kernel(
        X: T.Buffer((n,), "float32"), Y: T.Buffer((n,), "float32"), Out: T.Buffer((1,), "float32")
    ):
        T.device_entry()
        cta = T.cta_id([ctas])
        t = T.thread_id([256])
        parts = T.alloc_shared((8,), "float32")
        total = T.alloc_local((1,), "float32")
        total[0] = 0.0
        for i in range(n // ctas // 256):
            total[0] += X[(i * ctas + cta) * 256 + t] * Y[(i * ctas + cta) * 256 + t]
        if adder == "cta":
            total[0] = T.cuda.cta_sum(total[0], 8, parts.ptr_to([0]))
        else:
            across(32, total, plus)
        if t % (256 if adder == "cta" else 32) == 0:
            T.cuda.atomic_add(Out.ptr_to([0]), total[0])

    return kernel


@family((256, 32768, 256), (8192, 1024, 128))
def argmax(rows, columns, threads):
    @T.prim_func
    def kernel(X: T.Buffer((rows, columns), "float32"), Where: T.Buffer((rows,), "int32")):
        T.device_entry()
        row = T.cta_id([rows])
        t = T.thread_id([threads])
        values = T.alloc_shared((threads,), "float32")
        places = T.alloc_shared((threads,), "int32")
        best: T.float32 = -1e30
        place: T.int32 = 0
        for i in range(columns // threads):
            if X[row, i * threads + t] > best:
                best = X[row, i * threads + t]
                place = i * threads + t
        values[t] = best
        places[t] = place
        for level in range(threads.bit_length() - 1):
            T.cuda.cta_sync()
            other: T.let = t + (threads // 2 >> level)
            if t < threads // 2 >> level:
                if values[other] > values[t]:
                    values[t] = values[other]
                    places[t] = places[other]
        if t == 0:
            Where[row] = places[0]

    return kernel


@family((512, 32000, 256), (16384, 1000, 32))
def cross_entropy(rows, classes, threads):
    @T.prim_func
    def kernel(
        X: T.Buffer((rows, classes), "float16"),
        Label: T.Buffer((rows,), "int32"),
        Loss: T.Buffer((rows,), "float32"),
    ):
        T.device_entry()
        row = T.cta_id([rows])
        t = T.thread_id([threads])
        parts = T.alloc_shared((32,), "float32")
        total: T.float32 = 0.0
        for i in range(-(-classes // threads)):
            if i * threads + t < classes:
                total = total + T.exp(T.Cast("float32", X[row, i * threads + t]))
        total = T.cuda.cta_sum(total, threads // 32, parts.ptr_to([0]))
        if t == 0:
            Loss[row] = T.log(total) - T.Cast("float32", X[row, Label[row]])

    return indices(kernel, classes)


@family((8192, 512, "shared"), (16384, 256, "shuffles"), (8192, 256, "serial"))
def scan(rows, columns, how):
    threads = 128 if how == "serial" else columns

    @T.prim_func
    def kernel(X: T.Buffer((rows, columns), "float32"), Y: T.Buffer((rows, columns), "float32")):
        T.device_entry()
        cta = T.cta_id([rows // 128 if how == "serial" else rows])
        t = T.thread_id([threads])
        cells = T.alloc_shared((2, threads), "float32")
        total: T.float32 = 0.0
        if how == "serial":
            for i in range(columns):
                total = total + X[cta * 128 + t, i]
                Y[cta * 128 + t, i] = total
        elif how == "shared":
            total = X[cta, t]
            for level in range(columns.bit_length() - 1):
                cells[level % 2, t] = total
                T.cuda.cta_sync()
                if t >= 1 << level:
                    total = total + cells[level % 2, t - (1 << level)]
            Y[cta, t] = total
        else:
            total = X[cta, t]
            for level in range(5):
                below: T.let = T.cuda.__shfl_up_sync(EVERY_LANE, total, 1 << level, 32)
                if t % 32 >= 1 << level:
                    total = total + below
            if t % 32 == 31:
                cells[0, t // 32] = total
            T.cuda.cta_sync()
            for warp in range(t // 32):
                total = total + cells[0, warp]
            Y[cta, t] = total

    return kernel
