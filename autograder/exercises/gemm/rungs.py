"""Rungs 1 to 12.

Cases are few, since each is built and lowered anew. Between them they have fewer blocks than
stages, a ring that wraps in mid-tile, CTAs with unequal numbers of tiles, and unequal M, N and K.
"""

from autograder.exercises.gemm import evidence
from autograder.exercises.gemm.product import draw_shape, product_exercise, shape
from autograder.exercises.spec import Technique, all_of

CUBE = shape(4096, 4096, 4096)
_BLOCKS = "K is a multiple of 64"
_TILES = f"M and N are multiples of 128, and {_BLOCKS}"
_PAIRS = f"N is a multiple of 256, {_BLOCKS}, and there are at least 2 SMs"

_GRID = {
    "domain": _TILES,
    "cases": [shape(256, 384, 320), shape(384, 128, 64)],
    "draw": lambda random: draw_shape(random, (128, 256, 384), (128, 256, 384)),
    "timed": CUBE,
}
_PERSISTENT = {
    "domain": f"{_TILES}, on any number of SMs",
    "cases": [shape(128, 384, 320, sms=1), shape(1408, 256, 64, sms=5)],
    "draw": lambda random: draw_shape(random, (384, 640, 1152), (128, 256), (2, 3, 4)),
    "timed": CUBE,
}
# The first budget holds exactly six stages, and the second is one byte short of three.
_BUDGETED = {
    "domain": f"{_TILES}, on any number of SMs, with a budget from 97 to 227 KiB",
    "cases": [
        {**shape(128, 384, 320, sms=1), "budget": 229_492},
        {**shape(1408, 256, 64, sms=5), "budget": 131_139},
    ],
    "draw": lambda random: {
        **draw_shape(random, (384, 640, 1152), (128, 256), (2, 3, 4)),
        "budget": 1024 * random.randint(97, 227),
    },
    "timed": CUBE,
}
# Three tiles bring a two-slot accumulator round to its first slot, and five to its first phase.
_PAIRED = {
    "domain": f"M is a multiple of 256, {_PAIRS}",
    "cases": [shape(512, 256, 448, sms=2), shape(512, 1280, 64, sms=4)],
    "draw": lambda random: draw_shape(random, (256, 768), (256, 512, 768), (2, 4)),
    "timed": CUBE,
}
_POINTS = {"result_points": 4, "speed_points": 2}

RUNGS = [
    product_exercise(
        id="gemm.tile",
        title="One tile",
        domain="M = N = 128 and K = 64",
        cases=[shape(128, 128, 64)],
        draw=lambda random: shape(128, 128, 64),
        timed=shape(128, 128, 64),
        result_points=4,
    ),
    product_exercise(
        id="gemm.k_loop",
        title="The K loop",
        domain=f"M = N = 128, and {_BLOCKS}",
        cases=[shape(128, 128, 192), shape(128, 128, 64)],
        draw=lambda random: draw_shape(random, (128,), (128,)),
        timed=shape(128, 128, 4096),
        result_points=4,
        techniques=[Technique("sums stay in TMEM", 2, evidence.sums_stay_in_tmem)],
    ),
    product_exercise(
        id="gemm.grid",
        title="A grid of tiles",
        **_GRID,
        result_points=4,
        techniques=[Technique("every SM has work", 2, evidence.fills_the_card)],
    ),
    product_exercise(
        id="gemm.tma",
        title="TMA loads and stores",
        **_GRID,
        **_POINTS,
        techniques=[
            Technique("TMA loads", 2, evidence.loads_by_tma),
            Technique("TMA stores", 2, evidence.stores_by_tma),
        ],
    ),
    product_exercise(
        id="gemm.pipeline",
        title="A software pipeline",
        **_GRID,
        **_POINTS,
        techniques=[Technique("loads run ahead", 4, evidence.loads_run_ahead)],
    ),
    product_exercise(
        id="gemm.persistent",
        title="A persistent kernel",
        **_PERSISTENT,
        **_POINTS,
        techniques=[
            Technique(
                "persistent, in an L2-aware order",
                4,
                all_of(evidence.persistent, evidence.grouped_order),
            )
        ],
    ),
    product_exercise(
        id="gemm.specialise",
        title="Warp specialisation",
        **_PERSISTENT,
        **_POINTS,
        techniques=[Technique("a warp for each role", 4, evidence.separate_roles)],
    ),
    product_exercise(
        id="gemm.deep_ring",
        title="A deeper ring",
        **_BUDGETED,
        result_points=2,
        speed_points=2,
        techniques=[
            Technique("the deepest ring that fits", 2, evidence.deep_ring, evidence.deep_ring)
        ],
    ),
    product_exercise(
        id="gemm.pair",
        title="Two-CTA MMA",
        **_PAIRED,
        **_POINTS,
        techniques=[Technique("MMAs span two CTAs", 4, evidence.paired_mma)],
    ),
    product_exercise(
        id="gemm.consumers",
        title="Two consumers",
        domain=f"M is a multiple of 512, {_PAIRS}",
        cases=[shape(512, 512, 320, sms=2), shape(2560, 256, 64, sms=4)],
        draw=lambda random: draw_shape(random, (512, 1536), (256, 512), (2, 4)),
        timed=CUBE,
        **_POINTS,
        techniques=[Technique("two consumers share B", 4, evidence.shared_operand)],
    ),
    product_exercise(
        id="gemm.overlap",
        title="An overlapped epilogue",
        **_PAIRED,
        **_POINTS,
        techniques=[
            Technique(
                "the epilogue overlaps the next tile",
                4,
                all_of(evidence.alternating_accumulators, evidence.hidden_epilogue),
            )
        ],
    ),
    product_exercise(
        id="gemm.dynamic",
        title="Dynamic scheduling",
        **_PAIRED,
        **_POINTS,
        techniques=[Technique("tiles come from cluster launch control", 4, evidence.steals_tiles)],
    ),
]
