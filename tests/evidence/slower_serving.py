"""Module 8's right answers of other speeds, for `slower_answers`."""

_RESIZED = """
from tvm.backend.cuda.lang.pipeline import PipelineState

def shallow(cta, stages):
    cta.ring = PipelineState(stages, phase=0)
    return cta

"""
_SPLIT = "2 * sms // (requests * kv_heads)"
_PAIRS = "split_for(sms, T.max(kv_heads"
_REQUESTS = "split_for(sms, requests"
_TURNS = "for turn in range(T.ceildiv(parts - lane // 8, 4)):"
_ONE_TURN = (_TURNS, "for turn in T.serial(T.ceildiv(parts - lane // 8, 4), unroll=False):")
_OWN_TOP = (
    "in range(T.ceildiv(parts - lane, 32)):\n        top = T.max(top, Lse[request, head, 32 * "
    "turn + lane])",
    "in T.serial(parts, unroll=False):\n        top = T.max(top, Lse[request, head, turn])",
)
_PART_LOADS = ("T.vectorized(4):\n            held[i] =", "T.unroll(4):\n            held[i] =")
_ORDINARY = ("kernel.with_attr(DEPENDENT) for", "kernel for")
_EARLY = "    fill_ring(warp, keys)\n    launch_dependents()\n    wait_for_launch_ahead()\n"
_LATE = "    launch_dependents()\n    wait_for_launch_ahead()\n    fill_ring(warp, keys)\n"
_ZEROS = "T.vectorized(4):\n                Sums[head, token, 32 * i + 4 * piece + j]"
_SCALAR_ZEROS = (_ZEROS, _ZEROS.replace("vectorized", "unroll"))
_ZEROS_APART = ("32 * i + 4 * piece + j]", "16 * piece + 4 * i + j]")
_SCALAR_READS = [
    (
        f"Tx.copy({own}[span(i, 8)], {whole}[head, token, span(8 * i + piece, 8)])",
        f"for j in T.unroll(8):\n{' ' * 20}"
        f"{own}[8 * i + j] = {whole}[head, token, 64 * i + 8 * piece + j]",
    )
    for own, whole in (("out", "Out"), ("do", "dO"))
]


def _rings(builder, cta):
    """Fewer of the ring's four stages, and `mma.sync` in place of `wgmma`."""
    helper = (f"def {builder}(", f"{_RESIZED}def {builder}(")
    depths = {f"{n}-stages": [helper, (cta, f"shallow({cta}, {n})")] for n in (1, 2, 3)}
    return {**depths, "by-warps": [(cta, cta.replace("arch", '"sm_100a"'))]}


SERVING = {
    "serving.gemv": {
        **{f"{n}-loads": [("gcd(4, K // 256)", f"gcd({n}, K // 256)")] for n in (1, 2, 16)},
        "one-warp": [
            ("(N + 3) // 4])\n        warp = T.warp_id([4])", "N])\n        warp = T.warp_id([1])"),
            ("4 * cta + warp", "cta + warp"),
        ],
    },
    "serving.split_atomics": _rings("split_by_atomics", 'Cta(X, W, rows, arch, staging="float32")'),
    "serving.split_cluster": _rings("split_in_cluster", "Cta(X, W, rows, arch, cluster=splits)"),
    "serving.stream_k": _rings("stream_k", "Cta(X, W, rows, arch)"),
    "serving.merge": {
        "rolled": [_ONE_TURN],
        "own-maximum": [_OWN_TOP],
        "scalar-loads": [_PART_LOADS],
        "all-three": [_ONE_TURN, _OWN_TOP, _PART_LOADS],
    },
    "serving.decode": {
        "1-stage": [("stages=2", "stages=1")],
        **{f"{parts}-parts": [(_SPLIT, str(parts))] for parts in (1, 2, 32)},
    },
    "serving.paged": {
        "1-stage": [("Plan(heads, kv_heads)", "Plan(heads, kv_heads, stages=1)")],
        **{f"for-{sms}-sms": [(_PAIRS, _PAIRS.replace("sms", str(sms)))] for sms in (16, 48, 512)},
    },
    "serving.prologue": {
        "ordinary": [_ORDINARY],
        "waits-first": [(_EARLY, _LATE)],
        **{f"for-{n}-sms": [(_REQUESTS, _REQUESTS.replace("sms", str(n)))] for n in (16, 32)},
    },
    "backward.preprocess": {
        "scalar-loads": _SCALAR_READS,
        "scalar-zeros": [_SCALAR_ZEROS],
        "zeros-apart": [_ZEROS_APART],
        "all-three": [*_SCALAR_READS, _SCALAR_ZEROS, _ZEROS_APART],
    },
}
