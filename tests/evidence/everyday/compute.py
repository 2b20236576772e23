"""Kernels with much arithmetic, or much traffic in shared memory, for each byte."""

from tvm.script import tirx as T

from tests.evidence.everyday.common import MI, family, indices


@family((2 * MI, 64, "float64"), (MI, 512, "float64"), (MI, 1024, "float32"))
def polynomial(n, degree, dtype):
    @T.prim_func
    def kernel(X: T.Buffer((n,), dtype), Y: T.Buffer((n,), dtype)):
        T.device_entry()
        cta = T.cta_id([n // 256])
        t = T.thread_id([256])
        x: T.let = X[cta * 256 + t]
        y = T.alloc_local((1,), dtype)
        y[0] = x
        for _ in range(degree):
            y[0] = y[0] * x + T.Cast(dtype, 0.5)
        Y[cta * 256 + t] = y[0]

    return kernel


@family((512, "columns"), (256, "rows"), (384, "in-memory"))
def naive_matmul(n, how):
    """Neighbouring lanes take neighbouring columns, or rows; or the sum is kept in the output."""

    @T.prim_func
    def kernel(
        A: T.Buffer((n, n), "float32"),
        B: T.Buffer((n, n), "float32"),
        C: T.Buffer((n, n), "float32"),
    ):
        T.device_entry()
        bx, by = T.cta_id([n // 16, n // 16])
        t = T.thread_id([256])
        row: T.let = by * 16 + (t % 16 if how == "rows" else t // 16)
        column: T.let = bx * 16 + (t // 16 if how == "rows" else t % 16)
        if how == "in-memory":
            C[row, column] = 0.0
            for k in range(n):
                C[row, column] += A[row, k] * B[k, column]
        else:
            total: T.float32 = 0.0
            for k in range(n):
                total = total + A[row, k] * B[k, column]
            C[row, column] = total

    return kernel


@family((512, 16), (768, 32))
def tiled_matmul(n, side):
    @T.prim_func
    def kernel(
        A: T.Buffer((n, n), "float32"),
        B: T.Buffer((n, n), "float32"),
        C: T.Buffer((n, n), "float32"),
    ):
        T.device_entry()
        bx, by = T.cta_id([n // side, n // side])
        t = T.thread_id([side * side])
        a = T.alloc_shared((side, side), "float32")
        b = T.alloc_shared((side, side), "float32")
        total: T.float32 = 0.0
        for block in range(n // side):
            a[t // side, t % side] = A[by * side + t // side, block * side + t % side]
            b[t // side, t % side] = B[block * side + t // side, bx * side + t % side]
            T.cuda.cta_sync()
            for k in range(side):
                total = total + a[t // side, k] * b[k, t % side]
            T.cuda.cta_sync()
        C[by * side + t // side, bx * side + t % side] = total

    return kernel


@family((262144, 4), (131072, 3))
def small_products(count, side):
    """A thread for each pair of small matrices."""
    shape = count, side, side

    @T.prim_func
    def kernel(
        A: T.Buffer(shape, "float32"), B: T.Buffer(shape, "float32"), C: T.Buffer(shape, "float32")
    ):
        T.device_entry()
        cta = T.cta_id([count // 128])
        t = T.thread_id([128])
        for i in range(side):
            for j in range(side):
                total: T.float32 = 0.0
                for k in range(side):
                    total = total + A[cta * 128 + t, i, k] * B[cta * 128 + t, k, j]
                C[cta * 128 + t, i, j] = total

    return kernel


@family((4096, 128, "global"), (8192, 256, "shared"))
def gravity(bodies, threads, source):
    @T.prim_func
    def kernel(At: T.Buffer((3, bodies), "float32"), Pull: T.Buffer((3, bodies), "float32")):
        T.device_entry()
        cta = T.cta_id([bodies // threads])
        t = T.thread_id([threads])
        tile = T.alloc_shared((3, threads), "float32")
        pull = T.alloc_local((3,), "float32")
        gap = T.alloc_local((3,), "float32")
        for axis in range(3):
            pull[axis] = 0.0
        for block in range(bodies // threads):
            if source == "shared":
                T.cuda.cta_sync()
                for axis in range(3):
                    tile[axis, t] = At[axis, block * threads + t]
                T.cuda.cta_sync()
            for other in range(threads):
                for axis in range(3):
                    if source == "shared":
                        gap[axis] = tile[axis, other] - At[axis, cta * threads + t]
                    else:
                        gap[axis] = At[axis, block * threads + other] - At[axis, cta * threads + t]
                near: T.let = T.rsqrt(gap[0] * gap[0] + gap[1] * gap[1] + gap[2] * gap[2] + 0.01)
                for axis in range(3):
                    pull[axis] += gap[axis] * (near * near * near)
        for axis in range(3):
            Pull[axis, cta * threads + t] = pull[axis]

    return kernel


@family((1024, 64), (512, 400))
def mandelbrot(n, most):
    @T.prim_func
    def kernel(Steps: T.Buffer((n, n), "int32")):
        T.device_entry()
        bx, row = T.cta_id([n // 128, n])
        t = T.thread_id([128])
        cx: T.let = T.Cast("float32", bx * 128 + t) * (3.0 / n) - 2.0
        cy: T.let = T.Cast("float32", row) * (3.0 / n) - 1.5
        x: T.float32 = 0.0
        y: T.float32 = 0.0
        steps: T.int32 = 0
        while steps < most and x * x + y * y < 4.0:
            moved: T.let = x * x - y * y + cx
            y = 2.0 * x * y + cy
            x = moved
            steps = steps + 1
        Steps[row, bx * 128 + t] = steps

    return kernel


@family((MI // 4, 256, "xorshift"), (MI // 2, 64, "modulo"))
def monte_carlo(n, draws, generator):
    @T.prim_func
    def kernel(Seed: T.Buffer((n,), "uint32"), Hits: T.Buffer((n,), "int32")):
        T.device_entry()
        cta = T.cta_id([n // 256])
        t = T.thread_id([256])
        state: T.uint32 = Seed[cta * 256 + t]
        hits: T.int32 = 0
        for _ in range(draws):
            if generator == "xorshift":
                state = state ^ (state << T.uint32(13))
                state = state ^ (state >> T.uint32(17))
                state = state ^ (state << T.uint32(5))
            else:
                state = state * T.uint32(48271) % T.uint32(2147483647)
            x: T.let = T.Cast("float32", state & T.uint32(32767)) / 32768.0
            y: T.let = T.Cast("float32", state >> T.uint32(16) & T.uint32(32767)) / 32768.0
            if x * x + y * y < 1.0:
                hits = hits + 1
        Hits[cta * 256 + t] = hits

    return indices(kernel, 1 << 30)


@family((2048, 256), (512, 1024))
def bitonic_sort(rows, n):
    @T.prim_func
    def kernel(X: T.Buffer((rows, n), "float32"), Y: T.Buffer((rows, n), "float32")):
        T.device_entry()
        row = T.cta_id([rows])
        t = T.thread_id([n])
        keys = T.alloc_shared((n,), "float32")
        keys[t] = X[row, t]
        T.cuda.cta_sync()
        for level in range(n.bit_length() - 1):
            for step in range(level + 1):
                other: T.let = t ^ (1 << (level - step))
                if other > t:
                    mine: T.let = keys[t]
                    theirs: T.let = keys[other]
                    if (mine > theirs) == (t & (2 << level) == 0):
                        keys[t] = theirs
                        keys[other] = mine
                T.cuda.cta_sync()
        Y[row, t] = keys[t]

    return kernel


@family((65536, 16, 32), (262144, 4, 16))
def nearest_centre(points, dimensions, centres):
    @T.prim_func
    def kernel(
        X: T.Buffer((points, dimensions), "float32"),
        Centre: T.Buffer((centres, dimensions), "float32"),
        Nearest: T.Buffer((points,), "int32"),
    ):
        T.device_entry()
        cta = T.cta_id([points // 256])
        t = T.thread_id([256])
        best: T.float32 = 1e30
        which: T.int32 = 0
        for centre in range(centres):
            distance: T.float32 = 0.0
            for d in range(dimensions):
                gap: T.let = X[cta * 256 + t, d] - Centre[centre, d]
                distance = distance + gap * gap
            if distance < best:
                best = distance
                which = centre
        Nearest[cta * 256 + t] = which

    return kernel
