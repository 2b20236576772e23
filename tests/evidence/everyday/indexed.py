"""Addresses that depend on data, and atomics."""

from tvm.script import tirx as T

from tests.evidence.everyday.common import MI, family, indices


@family((4 * MI, 64 * MI), (4 * MI, MI), (2 * MI, 4096))
def gather(n, size):
    @T.prim_func
    def kernel(
        Table: T.Buffer((size,), "float32"),
        Index: T.Buffer((n,), "int32"),
        Out: T.Buffer((n,), "float32"),
    ):
        T.device_entry()
        cta = T.cta_id([n // 256])
        t = T.thread_id([256])
        Out[cta * 256 + t] = Table[Index[cta * 256 + t]]

    return indices(kernel, size)


@family((MI // 4, "float32"), (MI, "int32"))
def counter(n, dtype):
    @T.prim_func
    def kernel(X: T.Buffer((n,), dtype), Total: T.Buffer((1,), dtype)):
        T.device_entry()
        cta = T.cta_id([n // 256])
        t = T.thread_id([256])
        T.cuda.atomic_add(Total.ptr_to([0]), X[cta * 256 + t])

    return kernel


@family((MI, 256, "global"), (2 * MI, 65536, "global"), (8 * MI, 256, "shared"))
def histogram(n, bins, where):
    each = 32 if where == "shared" else 1

    @T.prim_func
    def kernel(X: T.Buffer((n,), "int32"), Counts: T.Buffer((bins,), "int32")):
        T.device_entry()
        cta = T.cta_id([n // 256 // each])
        t = T.thread_id([256])
        own = T.alloc_shared((256,), "int32")
        if where == "global":
            T.cuda.atomic_add(Counts.ptr_to([X[cta * 256 + t]]), 1)
        else:
            own[t] = 0
            T.cuda.cta_sync()
            for i in range(each):
                T.cuda.atomic_add(own.ptr_to([X[(cta * each + i) * 256 + t]]), 1)
            T.cuda.cta_sync()
            T.cuda.atomic_add(Counts.ptr_to([t]), own[t])

    return indices(kernel, bins)


@family((16384, 1024, 32768, 256), (65536, 64, 262144, 64))
def embedding(tokens, width, words, threads):
    @T.prim_func
    def kernel(
        Table: T.Buffer((words, width), "float16"),
        Word: T.Buffer((tokens,), "int32"),
        Out: T.Buffer((tokens, width), "float16"),
    ):
        T.device_entry()
        token = T.cta_id([tokens])
        t = T.thread_id([threads])
        for i in range(width // threads):
            Out[token, i * threads + t] = Table[Word[token], i * threads + t]

    return indices(kernel, words)


@family((32768, 128, 4096), (2 * MI, 1, MI))
def scatter_add(rows, width, targets):
    @T.prim_func
    def kernel(
        X: T.Buffer((rows, width), "float32"),
        Target: T.Buffer((rows,), "int32"),
        Sums: T.Buffer((targets, width), "float32"),
    ):
        T.device_entry()
        cta = T.cta_id([rows * width // 256])
        t = T.thread_id([256])
        row: T.let = (cta * 256 + t) // width
        T.cuda.atomic_add(Sums.ptr_to([Target[row], t % width]), X[row, t % width])

    return indices(kernel, targets)


@family((131072, 16, "by-row"), (262144, 16, "by-entry"))
def sparse_product(rows, entries, order):
    shape = (rows, entries) if order == "by-row" else (entries, rows)

    def at(row, entry):
        return (row, entry) if order == "by-row" else (entry, row)

    @T.prim_func
    def kernel(
        Value: T.Buffer(shape, "float32"),
        Column: T.Buffer(shape, "int32"),
        X: T.Buffer((rows,), "float32"),
        Y: T.Buffer((rows,), "float32"),
    ):
        T.device_entry()
        cta = T.cta_id([rows // 128])
        t = T.thread_id([128])
        total: T.float32 = 0.0
        for entry in range(entries):
            total = total + Value[at(cta * 128 + t, entry)] * X[Column[at(cta * 128 + t, entry)]]
        Y[cta * 128 + t] = total

    return indices(kernel, rows)


@family((MI // 2, 10), (MI // 4, 20))
def tree_descent(n, levels):
    """Each thread walks down a decision tree that is stored as a heap."""

    @T.prim_func
    def kernel(
        Split: T.Buffer((1 << levels,), "float32"),
        X: T.Buffer((4, n), "float32"),
        Leaf: T.Buffer((n,), "int32"),
    ):
        T.device_entry()
        cta = T.cta_id([n // 256])
        t = T.thread_id([256])
        node: T.int32 = 1
        for level in range(levels):
            node = 2 * node + T.Select(X[level % 4, cta * 256 + t] > Split[node], 1, 0)
        Leaf[cta * 256 + t] = node

    return kernel


@family((4 * MI, 32, 4), (MI, 8, 16))
def local_table(n, size, reads):
    @T.prim_func
    def kernel(
        X: T.Buffer((n,), "float32"), Index: T.Buffer((n,), "int32"), Out: T.Buffer((n,), "float32")
    ):
        T.device_entry()
        cta = T.cta_id([n // 256])
        t = T.thread_id([256])
        table = T.alloc_local((size,), "float32")
        for i in range(size):
            table[i] = X[cta * 256 + t] * T.Cast("float32", i + 1)
        total: T.float32 = 0.0
        for i in range(reads):
            total = total + table[(Index[cta * 256 + t] + i * 3) % size]
        Out[cta * 256 + t] = total

    return indices(kernel, size)
