"""Stencils, filters and pools."""

from tvm.script import tirx as T

from tests.evidence.everyday.common import MI, family


@family((4 * MI, 7, "direct"), (2 * MI, 33, "direct"), (2 * MI, 33, "shared"))
def filter_1d(n, taps, how):
    @T.prim_func
    def kernel(
        X: T.Buffer((n + 256,), "float32"),
        W: T.Buffer((taps,), "float32"),
        Y: T.Buffer((n,), "float32"),
    ):
        T.device_entry()
        cta = T.cta_id([n // 256])
        t = T.thread_id([256])
        window = T.alloc_shared((256 + taps,), "float32")
        weights = T.alloc_shared((taps,), "float32")
        total: T.float32 = 0.0
        if how == "direct":
            for k in range(taps):
                total = total + X[cta * 256 + t + k] * W[k]
        else:
            window[t] = X[cta * 256 + t]
            if t < taps:
                window[256 + t] = X[cta * 256 + 256 + t]
                weights[t] = W[t]
            T.cuda.cta_sync()
            for k in range(taps):
                total = total + window[t + k] * weights[k]
        Y[cta * 256 + t] = total

    return kernel


@family((2048, 16, 16), (3072, 128, 2), (2048, 4, 64))
def jacobi(n, width, height):
    @T.prim_func
    def kernel(A: T.Buffer((n, n), "float32"), B: T.Buffer((n, n), "float32")):
        T.device_entry()
        bx, by = T.cta_id([n // width, n // height])
        t = T.thread_id([256])
        x: T.let = bx * width + t % width
        y: T.let = by * height + t // width
        if x > 0 and x < n - 1 and y > 0 and y < n - 1:
            B[y, x] = 0.25 * (A[y - 1, x] + A[y + 1, x] + A[y, x - 1] + A[y, x + 1])

    return kernel


@family((192, 1), (256, 32))
def heat_3d(n, depth):
    """Each thread marches through `depth` planes."""

    @T.prim_func
    def kernel(A: T.Buffer((n + 2, n + 2, n + 2), "float32"), B: T.Buffer((n, n, n), "float32")):
        T.device_entry()
        bx, by, bz = T.cta_id([n // 32, n // 8, n // depth])
        t = T.thread_id([256])
        x: T.let = bx * 32 + t % 32 + 1
        y: T.let = by * 8 + t // 32 + 1
        for plane in range(depth):
            z: T.let = bz * depth + plane + 1
            around: T.let = A[z, y, x - 1] + A[z, y, x + 1] + A[z, y - 1, x] + A[z, y + 1, x]
            B[z - 1, y - 1, x - 1] = 0.4 * A[z, y, x] + 0.1 * (
                around + A[z - 1, y, x] + A[z + 1, y, x]
            )

    return kernel


@family((2048, 3), (1024, 7))
def blur(n, side):
    """Clamped at the edges."""

    @T.prim_func
    def kernel(A: T.Buffer((n, n), "float32"), B: T.Buffer((n, n), "float32")):
        T.device_entry()
        bx, by = T.cta_id([n // 32, n // 8])
        t = T.thread_id([256])
        total: T.float32 = 0.0
        for i in range(side):
            for j in range(side):
                y: T.let = T.min(T.max(by * 8 + t // 32 + i - side // 2, 0), n - 1)
                x: T.let = T.min(T.max(bx * 32 + t % 32 + j - side // 2, 0), n - 1)
                total = total + A[y, x]
        B[by * 8 + t // 32, bx * 32 + t % 32] = total / (side * side)

    return kernel


@family((1024, 64, 2, "float32"), (2048, 32, 4, "float16"))
def max_pool(planes, n, side, dtype):
    @T.prim_func
    def kernel(
        A: T.Buffer((planes, n * side, n * side), dtype), B: T.Buffer((planes, n, n), dtype)
    ):
        T.device_entry()
        cta, plane = T.cta_id([n * n // 128, planes])
        t = T.thread_id([128])
        y: T.let = (cta * 128 + t) // n
        x: T.let = (cta * 128 + t) % n
        best: T.float32 = -1e30
        for i in range(side):
            for j in range(side):
                best = T.max(best, T.Cast("float32", A[plane, y * side + i, x * side + j]))
        B[plane, y, x] = T.Cast(dtype, best)

    return kernel


@family((16, 32, 64), (3, 16, 256))
def convolution(inputs, outputs, n):
    @T.prim_func
    def kernel(
        X: T.Buffer((inputs, n + 2, n + 2), "float32"),
        W: T.Buffer((outputs, inputs, 3, 3), "float32"),
        Y: T.Buffer((outputs, n, n), "float32"),
    ):
        T.device_entry()
        cta, out = T.cta_id([n * n // 256, outputs])
        t = T.thread_id([256])
        y: T.let = (cta * 256 + t) // n
        x: T.let = (cta * 256 + t) % n
        total: T.float32 = 0.0
        for channel in range(inputs):
            for i in range(3):
                for j in range(3):
                    total = total + X[channel, y + i, x + j] * W[out, channel, i, j]
        Y[out, y, x] = T.max(total, 0.0)

    return kernel
