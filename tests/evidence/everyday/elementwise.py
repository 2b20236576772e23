"""Each output from one place of the inputs."""

from tvm.script import tirx as T

from tests.evidence.everyday.common import MI, family


@family((8 * MI + 77, "guarded"), (8 * MI, "grid-stride"), (4 * MI, "chunks"))
def saxpy(n, how):
    ctas = {"guarded": -(-n // 256), "grid-stride": 528, "chunks": n // 256 // 16}[how]

    @T.prim_func
    def kernel(
        X: T.Buffer((n,), "float32"), Y: T.Buffer((n,), "float32"), Z: T.Buffer((n,), "float32")
    ):
        T.device_entry()
        cta = T.cta_id([ctas])
        t = T.thread_id([256])
        if how == "guarded":
            if cta * 256 + t < n:
                Z[cta * 256 + t] = 2.0 * X[cta * 256 + t] + Y[cta * 256 + t]
        elif how == "grid-stride":
            i: T.int32 = cta * 256 + t
            while i < n:
                Z[i] = 2.0 * X[i] + Y[i]
                i = i + ctas * 256
        else:
            for j in range(16):
                at: T.let = (cta * 256 + t) * 16 + j
                Z[at] = 2.0 * X[at] + Y[at]

    return kernel


@family(("tanh", "float32", 1), ("erf", "float16", 4), ("silu", "float16", 8))
def activation(which, dtype, each, n=8 * MI):
    def apply(x):
        if which == "silu":
            return x / (1.0 + T.exp(-x))
        inner = T.erf(x * 0.7071) if which == "erf" else T.tanh(0.7979 * (x + 0.0447 * x * x * x))
        return 0.5 * x * (1.0 + inner)

    @T.prim_func
    def kernel(X: T.Buffer((n,), dtype), Y: T.Buffer((n,), dtype)):
        T.device_entry()
        cta = T.cta_id([n // 256 // each])
        t = T.thread_id([256])
        for j in range(each):
            at: T.let = (cta * each + j) * 256 + t
            x: T.let = T.Cast("float32", X[at])
            Y[at] = T.Cast(dtype, apply(x))

    return kernel


@family((4096, 32, "interleaved"), (2048, 32, "halves"))
def rope(tokens, heads, pairing):
    step, gap = (2, 1) if pairing == "interleaved" else (1, 64)

    @T.prim_func
    def kernel(
        X: T.Buffer((tokens, heads, 128), "float16"), Y: T.Buffer((tokens, heads, 128), "float16")
    ):
        T.device_entry()
        token = T.cta_id([tokens])
        t = T.thread_id([256])
        angle: T.let = T.Cast("float32", token) * T.exp2(T.Cast("float32", t % 64) * -0.2076)
        for i in range(heads // 4):
            head: T.let = i * 4 + t // 64
            a: T.let = T.Cast("float32", X[token, head, t % 64 * step])
            b: T.let = T.Cast("float32", X[token, head, t % 64 * step + gap])
            Y[token, head, t % 64 * step] = T.Cast("float16", a * T.cos(angle) - b * T.sin(angle))
            Y[token, head, t % 64 * step + gap] = T.Cast(
                "float16", a * T.sin(angle) + b * T.cos(angle)
            )

    return kernel


@family((2048, 4096, 1), (4096, 4096, 4))
def quantise(rows, columns, each):
    @T.prim_func
    def kernel(
        X: T.Buffer((rows, columns), "float32"),
        Scale: T.Buffer((rows,), "float32"),
        Q: T.Buffer((rows, columns), "int8"),
    ):
        T.device_entry()
        x, row = T.cta_id([columns // 256 // each, rows])
        t = T.thread_id([256])
        for j in range(each):
            column: T.let = (x * 256 + t) * each + j
            scaled: T.let = T.round(X[row, column] / Scale[row])
            Q[row, column] = T.Cast("int8", T.max(T.min(scaled, 127.0), -127.0))

    return kernel


@family((8 * MI, "uint8"), (4 * MI, "float32"))
def grey(pixels, dtype):
    @T.prim_func
    def kernel(Rgb: T.Buffer((pixels, 3), dtype), Grey: T.Buffer((pixels,), dtype)):
        T.device_entry()
        cta = T.cta_id([pixels // 512])
        t = T.thread_id([512])
        at: T.let = cta * 512 + t
        red: T.let = T.Cast("float32", Rgb[at, 0])
        green: T.let = T.Cast("float32", Rgb[at, 1])
        blue: T.let = T.Cast("float32", Rgb[at, 2])
        Grey[at] = T.Cast(dtype, 0.3 * red + 0.59 * green + 0.11 * blue)

    return kernel


@family((32, 48, 3136, "reads"), (32, 48, 3136, "writes"), (64, 3, 50176, "writes"))
def channels_last(images, channels, pixels, in_order):
    @T.prim_func
    def kernel(
        X: T.Buffer((images, channels, pixels), "float32"),
        Y: T.Buffer((images, pixels, channels), "float32"),
    ):
        T.device_entry()
        cta = T.cta_id([images * channels * pixels // 256])
        t = T.thread_id([256])
        image: T.let = (cta * 256 + t) // (channels * pixels)
        rest: T.let = (cta * 256 + t) % (channels * pixels)
        if in_order == "reads":
            Y[image, rest % pixels, rest // pixels] = X[image, rest // pixels, rest % pixels]
        else:
            Y[image, rest // channels, rest % channels] = X[
                image, rest % channels, rest // channels
            ]

    return kernel


@family((4 * MI, 1), (8 * MI, 4))
def adam(n, each):
    @T.prim_func
    def kernel(
        G: T.Buffer((n,), "float32"),
        M: T.Buffer((n,), "float32"),
        V: T.Buffer((n,), "float32"),
        W: T.Buffer((n,), "float32"),
    ):
        T.device_entry()
        cta = T.cta_id([n // 256 // each])
        t = T.thread_id([256])
        for j in range(each):
            at: T.let = (cta * each + j) * 256 + t
            M[at] = 0.9 * M[at] + 0.1 * G[at]
            V[at] = 0.99 * V[at] + 0.01 * G[at] * G[at]
            W[at] = W[at] - 0.001 * M[at] / (T.sqrt(V[at]) + 1e-8)

    return kernel
