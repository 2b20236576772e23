"""Right answers of other speeds than the reference's, as edits to the masters.

Each exercise that is graded on speed and that Hopper can run has four or more.
"""

from tests.evidence.slower_serving import SERVING

_ADD_LAUNCH = "T.cta_id([(n + 255) // 256])\n        thread = T.thread_id([256])"
_ADD_INDEX = "i = cta * 256 + thread\n        if"
_WIDE_LAUNCH = "T.cta_id([(n + 1023) // 1024])\n        thread = T.thread_id([256])"
_WIDE_INDEX = "first: T.let = (cta * 256 + thread) * 4\n        if"
_SWIZZLE = "ComposeLayout(2, 3, 6, TileLayout(S[(64, 64)]))"
_STORE_LOOPS = "for part in T.unroll(depth):\n                for k in T.vectorized(4):\n"
_DRAINS = (
    "wgmma_wait(1)\n            T.cuda.cta_sync()",
    "wgmma_wait(0)\n            T.cuda.cta_sync()",
)
_CONSUMER_DRAINS = ("wgmma_wait(1)\n    if k > 0:", "wgmma_wait(0)\n    if k > 0:")
_LOAD = "            load(cta, top, left, cta.along(turn, k))\n"
_SUM = "        cta.total[i // 2 % 2] = cta.total[i // 2 % 2] + cta.scores[i]"
_ROOTS = (_SUM, _SUM.replace("+ cta.scores[i]", "+ T.sqrt(cta.scores[i] * cta.scores[i])"))
_SCORE = "cta.scores[j // 2 * 4 + 2 * row + j % 2]"
_SHUFFLES = (f"T.max(top, {_SCORE})", f"T.max(top, from_lane({_SCORE}, 2))")
_PRODUCT = "True, cta.dtype, transposed=True)\n"
_STEPWISE = (_PRODUCT, f"{_PRODUCT}        wgmma_commit()\n        wgmma_wait(0)\n")


def _adding_with(threads):
    launch = f"T.cta_id([-(-n // {threads})])\n        thread = T.thread_id([{threads}])"
    return [(_ADD_LAUNCH, launch), (_ADD_INDEX, _ADD_INDEX.replace("256", str(threads)))]


def _copying_with(threads):
    launch = f"T.cta_id([-(-n // {4 * threads})])\n        thread = T.thread_id([{threads}])"
    return [(_WIDE_LAUNCH, launch), (_WIDE_INDEX, _WIDE_INDEX.replace("256", str(threads)))]


def _scalar(width, indent, start):
    loop = f"({width}):\n{' ' * indent}{start}"
    return f"T.vectorized{loop}", f"T.unroll{loop}"


def _awaits_loads(every):
    wait = "cta.loaded.wait(cta.ring.stage, cta.ring.phase)"
    return _LOAD, f"{_LOAD}            if k % {every} == 0:\n                {wait}\n"


def _uses_stages(stages):
    """The producer waits for a later slot as well, so fewer than four are ever in use."""
    ahead = f"(cta.ring.stage + {4 - stages})"
    wait = f"cta.consumed.wait({ahead} % 4, cta.ring.phase ^ ({ahead} // 4))"
    expects = "cta.loaded.arrive(cta.ring.stage, STAGE_BYTES)"
    return expects, f"{wait}\n            {expects}"


def _by_element(copy, assignment):
    return copy, f"for k in T.unroll(4):\n                {assignment}"


_TILE_OUT = "Tx.copy(B[left + row, top + 4 * x : top + 4 * x + 4], tile[row, 4 * x : 4 * x + 4])"
_SCALAR_OUT = _by_element(_TILE_OUT, "B[left + row, top + 4 * x + k] = tile[row, 4 * x + k]")
_SCALAR_IN = _by_element(
    "Tx.copy(tile[4 * x + j, 4 * y : 4 * y + 4], turned[j, :])",
    "tile[4 * x + j, 4 * y + k] = turned[j, k]",
)
_RING = {
    "drains": [_CONSUMER_DRAINS],
    **{f"awaits-{every}": [_awaits_loads(every)] for every in (1, 2, 8)},
}
_SHALLOW = {
    **{f"{stages}-stages": [_uses_stages(stages)] for stages in (2, 3)},
    "2-stages-drains": [_uses_stages(2), _CONSUMER_DRAINS],
}
_IN_STEP = ("            stagger(cta, turn, k)\n", "")  # the stagger needs all four stages
_NORM_LOADS, _NORM_STORES = _scalar(8, 16, "held[part, k] = X"), _scalar(8, 16, "Y[row")
_COPY_LOADS, _COPY_STORES = _scalar(4, 20, "held[part, k] ="), _scalar(4, 20, "B[first + part")
_CODES_OUT = _scalar(8, 16, "Q[block")
_CODES_IN_PAIRS = (
    "for i in T.vectorized(8):\n                Q[block, first + i] = codes[i]",
    "for half in T.unroll(2):\n                for i in T.vectorized(4):\n"
    "                    Q[block, first + 4 * half + i] = codes[4 * half + i]",
)
_ONE_WARP = [
    (
        "(blocks + 63) // 64])\n        thread = T.thread_id([256])",
        "(blocks + 7) // 8])\n        thread = T.thread_id([32])",
    ),
    ("64 * cta + thread // 4", "8 * cta + thread // 4"),
]
_ROLLED = [
    ("cta.blocks // 4, unroll", "cta.blocks, unroll"),
    ("_block in T.unroll(4)", "_block in T.unroll(1)"),
]
_FP8_STEP = "advanced(b, 32 * step), step > 0)\n"
_FP8_STEPWISE = (_FP8_STEP, f"{_FP8_STEP}        wgmma_commit()\n        wgmma_wait(0)\n")
_PROMOTED = "+= partial[i] * scales[half, i // 2 % 2]"
_CLAMPED = (_PROMOTED, _PROMOTED.replace("partial[i]", "T.max(T.min(partial[i], 1e30), -1e30)"))
SLOWER = {
    **SERVING,
    "memory.vector_add": {
        **{f"{threads}-threads": _adding_with(threads) for threads in (32, 128)},
        "lanes-apart": [(_ADD_INDEX, "i = cta * 256 + thread % 32 * 8 + thread // 32\n        if")],
        "interleaved": [(_ADD_INDEX, "i = thread * ((n + 255) // 256) + cta\n        if")],
    },
    "memory.transpose": {
        **{f"rows-of-{row}": [("(64, 65)", f"(64, {row})")] for row in (64, 72, 80)},
        "scattered": [
            ("B[left + row, top + x] = tile[x, row]", "B[left + x, top + row] = tile[row, x]")
        ],
    },
    "memory.wide_copy": {
        **{f"{threads}-threads": _copying_with(threads) for threads in (32, 64)},
        "scalar": [_scalar(4, 16, "B[first + k]")],
        "interleaved": [
            (_WIDE_INDEX, _WIDE_INDEX.replace("cta * 256 + thread", "thread * -(-n // 1024) + cta"))
        ],
    },
    "memory.tuned_copy": {
        "one-at-a-time": [
            (_STORE_LOOPS + " " * 20 + "B[", "    for k in T.vectorized(4):\n" + " " * 20 + "B["),
            ("for part in T.unroll(depth):", "for part in T.serial(depth, unroll=False):"),
        ],
        "scalar-loads": [_COPY_LOADS],
        "scalar-stores": [_COPY_STORES],
        "scalar": [_COPY_LOADS, _COPY_STORES],
    },
    "memory.rmsnorm": {
        "scalar-loads": [_NORM_LOADS],
        "scalar-weights": [_scalar(8, 16, "weights[k] =")],
        "scalar-stores": [_NORM_STORES],
        "scalar": [_NORM_LOADS, _NORM_STORES, _scalar(8, 16, "weights[k] =")],
    },
    "layout.transpose": {
        "plain": [(_SWIZZLE, "TileLayout(S[(64, 64)])")],
        **{
            f"swizzle-{bits}-{shift}": [(_SWIZZLE, _SWIZZLE.replace("3, 6", f"{bits}, {shift}"))]
            for bits, shift in [(1, 6), (2, 6), (3, 3)]
        },
        "scalar-stores": [_SCALAR_OUT],
        "scalar-plain": [_SCALAR_IN, _SCALAR_OUT, (_SWIZZLE, "TileLayout(S[(64, 64)])")],
        "down-columns": [
            _by_element(_TILE_OUT, "B[left + 4 * x + k, top + row] = tile[4 * x + k, row]")
        ],
    },
    "precision.quantise": {
        "scalar-loads": [_scalar(8, 12, "held[i] =")],
        "scalar-stores": [_CODES_OUT],
        "two-stores": [_CODES_IN_PAIRS],
        "one-warp": _ONE_WARP,
    },
    "precision.hopper": {
        "rolled": _ROLLED,
        "stepwise": [_FP8_STEPWISE],
        "clamped": [_CLAMPED],
        "all-three": [*_ROLLED, _FP8_STEPWISE, _CLAMPED],
    },
    "hopper.pipeline": {
        "drains": [_DRAINS],
        **{f"{stages}-stages": [("STAGES = 4", f"STAGES = {stages}")] for stages in (2, 3)},
        "2-stages-drains": [("STAGES = 4", "STAGES = 2"), _DRAINS],
    },
    "hopper.specialise": _RING | _SHALLOW,
    "hopper.cluster": _RING | {name: [*edits, _IN_STEP] for name, edits in _SHALLOW.items()},
    "hopper.attention": {
        "roots": [_ROOTS],
        "shuffles": [_SHUFFLES],
        "stepwise": [_STEPWISE],
        "all-three": [_ROOTS, _SHUFFLES, _STEPWISE],
    },
    "hopper.ping_pong": {
        "roots": [_ROOTS],
        "shuffles": [_SHUFFLES],
        "drains": [
            ("pass_turn(cta)\n        wgmma_wait(1)", "pass_turn(cta)\n        wgmma_wait(0)")
        ],
        "masks-all": [
            ("if block == task.blocks - 1:\n            mask", "if block >= 0:\n            mask")
        ],
    },
}
