"""Loads and stores whose sectors and wavefronts were counted by Nsight Compute."""

from tvm.script import tirx as T

ROUNDS = 64
WORDS = 8192


def pattern(index, width=1, dtype="float32", parts=1, vector=True, aligned=True):
    """One warp moves `parts` runs of `width` elements at `index(lane)`, through both memories."""
    loop = T.vectorized if vector else T.unroll
    store_loop = loop if aligned else T.unroll  # a misaligned vector store would fault

    @T.prim_func
    def kernel(A: T.Buffer((WORDS,), dtype), B: T.Buffer((ROUNDS, WORDS), dtype)):
        T.device_entry()
        cta = T.cta_id([1])
        lane = T.thread_id([32])
        tile = T.alloc_shared((WORDS,), dtype)
        held = T.alloc_local((parts * width,), dtype)
        for turn in T.serial(ROUNDS, unroll=False):
            at: T.let = index(lane) + turn % 2 * 4096
            for part in T.unroll(parts):
                for v in loop(width):
                    held[part * width + v] = A[at + part * width + v]
            for part in T.unroll(parts):
                for v in store_loop(width):
                    tile[at + part * width + v] = held[part * width + v]
            T.cuda.cta_sync()
            for part in T.unroll(parts):
                for v in loop(width):
                    held[part * width + v] = tile[
                        index(lane ^ 16) + turn % 2 * 4096 + part * width + v
                    ]
            for part in T.unroll(parts):
                for v in store_loop(width):
                    B[turn, at + part * width + v] = held[part * width + v]
            T.cuda.cta_sync()

    return kernel


PATTERNS = {
    **{f"stride-{s}": (lambda s=s: pattern(lambda t: t * s)) for s in (1, 2, 3, 8, 32, 33)},
    "offset": lambda: pattern(lambda t: t + 3),
    "broadcast": lambda: pattern(lambda t: t // 32),
    "four-words": lambda: pattern(lambda t: t // 8 * 32),
    "xor": lambda: pattern(lambda t: t * 32 + (t ^ 5)),
    "halves": lambda: pattern(lambda t: t, dtype="float16"),
    "halves-stride-64": lambda: pattern(lambda t: t * 64, dtype="float16"),
    "bytes": lambda: pattern(lambda t: t * 5, dtype="uint8"),
    "8-bytes": lambda: pattern(lambda t: t * 2, 2),
    "8-bytes-stride-2": lambda: pattern(lambda t: t * 4, 2),
    "8-bytes-in-pairs": lambda: pattern(lambda t: t // 2 * 2, 2),
    "16-bytes": lambda: pattern(lambda t: t * 4, 4),
    "16-bytes-stride-8": lambda: pattern(lambda t: t * 32, 4),
    "16-bytes-padded": lambda: pattern(lambda t: t * 36, 4),
    "16-bytes-in-pairs": lambda: pattern(lambda t: t // 2 * 4, 4),
    "16-bytes-broadcast": lambda: pattern(lambda t: t // 16 * 4, 4),
    "16-bytes-of-halves": lambda: pattern(lambda t: t * 8, 8, "float16"),
    "merged-by-4": lambda: pattern(lambda t: t * 4, 4, vector=False),
    "merged-by-2": lambda: pattern(lambda t: t * 6, 2, vector=False),
    "merged-halves": lambda: pattern(lambda t: t * 8, 8, "float16", vector=False),
    "merged-vectors": lambda: pattern(lambda t: t * 4, 2, parts=2),
    "not-merged": lambda: pattern(lambda t: t * 5, 4, vector=False),
    "split-vector": lambda: pattern(lambda t: t * 5, 4, aligned=False),
}
