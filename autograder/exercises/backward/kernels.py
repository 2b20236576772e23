"""Steps 3 to 7: from dV alone to the whole backward pass."""

from functools import partial
from random import Random
from typing import Any

from autograder.exercises.attention.problem import TILE
from autograder.exercises.backward import evidence, problem
from autograder.exercises.backward.diagnosis import diagnose
from autograder.exercises.backward.problem import RANDOM, WIDE
from autograder.exercises.spec import KernelExercise, Shape, Technique

HALF, BRAIN = "float16", "bfloat16"


def _shape(
    heads: int, q_len: int, kv_len: int, dtype: str = HALF, scores: str = RANDOM, **more: Any
) -> dict[str, Any]:
    sizes = {"heads": heads, "q_len": q_len, "kv_len": kv_len}
    return sizes | more | {"dtype": dtype, "_scores": scores}


def _draw(random: Random) -> dict[str, Any]:
    heads, blocks = random.choice([(1, 1), (1, 2), (2, 1)])
    kinds = random.choice([HALF, BRAIN]), random.choice([RANDOM, WIDE])
    return _shape(heads, random.randint(2, 600 // (heads * blocks)), blocks * TILE, *kinds)


def _draw_grouped(random: Random) -> Shape:
    group, kv_heads = random.choice([(1, 1), (2, 1), (3, 1), (2, 2)])
    longest = 380 if group == 1 else 250 // kv_heads
    sizes = {name: random.randint(2, longest) for name in ("q_len", "kv_len")}
    heads = {"heads": group * kv_heads, "kv_heads": kv_heads}
    return _draw(random) | sizes | heads | {"causal": random.random() < 0.8}


def _step(outputs: tuple[str, ...], products: int, **own: Any) -> KernelExercise:
    """`outputs` build on each other in this order, so the first wrong one shows the cause."""
    common: dict[str, Any] = {
        # TVM cannot lower a TMA copy from a tensor of one token.
        "domain": "any heads, q_len of 2 or more, kv_len a multiple of 128, in float16 or bfloat16",
        "cases": [_shape(1, 300, 128), _shape(2, 70, 256, BRAIN, WIDE)],
        "draw": _draw,
        "timed": _shape(24, 768, 768),  # the same for steps 3 to 6, so that their times compare
        "arguments": partial(problem.after_preprocessing, with_dq="dQ" in outputs),
        "reads_all_inputs": "dQ" in outputs,
        "outputs": outputs,
        "oracle": problem.Gradients,
        "tolerance": problem.tolerance,
        "minimum_tensor_flops": partial(problem.flops, products=products),
        "diagnose": partial(diagnose, outputs),
    }
    return KernelExercise(**common | own)


_whole = partial(_step, ("dV", "dK", "dQ"), 5)
_SUMMED = [_shape(1, 300, 256), _shape(2, 70, 128, BRAIN, WIDE)]

EXERCISES = [
    _step(
        ("dV",),
        2,
        id="backward.dv",
        title="P again, and dV",
        result_points=5,
        techniques=[Technique("weights from TMEM", 1, evidence.from_tmem(1, "the weights"))],
    ),
    _step(
        ("dV", "dK"),
        4,
        id="backward.dk",
        title="dS, and dK",
        result_points=5,
        techniques=[Technique("dS from TMEM", 1, evidence.from_tmem(2, "the weights and dS"))],
    ),
    _whole(
        id="backward.dq",
        title="dQ by reducing TMA",
        cases=_SUMMED,
        result_points=5,
        techniques=[Technique("reducing TMA", 2, evidence.not_reduced_by_tma)],
        speed_points=1,
    ),
    _whole(
        id="backward.pipeline",
        title="Five MMAs in a pipeline",
        cases=_SUMMED,
        result_points=8,
        techniques=[Technique("scores a turn ahead", 2, evidence.scores_not_ahead)],
        speed_points=4,
    ),
    _whole(
        id="backward.causal_grouped",
        title="Causal masks and grouped queries",
        domain=(
            "any heads that are a multiple of kv_heads, q_len and kv_len of 2 or more, causal or "
            "not, in float16 or bfloat16"
        ),
        cases=[
            # In the first two, one half of a tile has a single key to hide.
            _shape(2, 150, 212, kv_heads=1, causal=True),
            _shape(4, 40, 127, BRAIN, WIDE, kv_heads=2, causal=False),
            # A block's first key is seen by the last query of a tile, and by no other there.
            _shape(1, 385, 130, HALF, WIDE, kv_heads=1, causal=True),
        ],
        draw=_draw_grouped,
        timed=_shape(96, 768, 768, kv_heads=48, causal=True),
        arguments=problem.after_forward,
        result_points=8,
        techniques=[Technique("tile skipping", 2, evidence.tiles_not_skipped)],
        speed_points=6,
    ),
]
