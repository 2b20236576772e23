"""Steps 4 to 12: from one block of scores to the whole forward pass."""

from functools import partial
from random import Random
from typing import Any

import torch

from autograder.exercises.attention import evidence, problem
from autograder.exercises.attention.diagnosis import diagnose, diagnose_weights
from autograder.exercises.spec import KernelExercise, Shape, Technique, Tolerance

HALF, BRAIN = "float16", "bfloat16"
RISING, JUST_UNDER, NEGATIVE = "rising", "just under the threshold", "very negative"
PEAKED = "peaked"
# TVM cannot lower a TMA copy from a tensor of one token.
ONE_BLOCK = "any heads, q_len of 2 or more, 128 keys, in float16 or bfloat16"
ANY_LENGTH = "any heads, q_len and kv_len of 2 or more, in float16 or bfloat16"
GROUPED = f"{ANY_LENGTH}, causal or not, with 1, 2, 4 or 8 heads for each KV head"


def _block(heads: int, q_len: int, dtype: str = HALF, scores: str = "random") -> dict[str, Any]:
    return {"heads": heads, "q_len": q_len, "dtype": dtype, "_scores": scores}


def _loop(
    heads: int, q_len: int, kv_len: int, dtype: str = HALF, scores: str = "random", **more: Any
) -> dict[str, Any]:
    sizes = {"heads": heads, "q_len": q_len, "kv_len": kv_len}
    return sizes | more | {"dtype": dtype, "_scores": scores}


def _draw_block(random: Random) -> Shape:
    dtype, scores = random.choice([HALF, BRAIN]), random.choice(["random", NEGATIVE, PEAKED])
    return _block(random.randint(1, 3), random.randint(2, 300), dtype, scores)


def _draw_loop(random: Random) -> dict[str, Any]:
    dtype = random.choice([HALF, BRAIN])
    scores = random.choice([RISING, JUST_UNDER, NEGATIVE, PEAKED])
    return _loop(1, random.randint(2, 400), random.randint(129, 500), dtype, scores)


def _draw_causal(random: Random) -> dict[str, Any]:
    return _draw_loop(random) | {"causal": random.random() < 0.8}


def _draw_grouped(random: Random) -> dict[str, Any]:
    group, kv_heads = random.choice([2, 4, 8]), random.randint(2, 3)
    sizes = {"heads": group * kv_heads, "q_len": random.randint(2, 400 // group)}
    return _draw_causal(random) | sizes | {"kv_heads": kv_heads}


_BLOCKS = [_block(1, 128), _block(2, 200, BRAIN, NEGATIVE)]
_one_block = partial(
    KernelExercise,
    domain=ONE_BLOCK,
    cases=[*_BLOCKS, _block(1, 128, HALF, PEAKED)],
    draw=_draw_block,
    timed=_block(18, 1024),
    outputs=("Out",),
)
_in_float32 = partial(
    _one_block,
    arguments=partial(problem.arguments, result=torch.float32),
    reads_all_inputs=False,
    minimum_tensor_flops=lambda shape: problem.useful_flops(shape) // 2,
)
_AS_ATTENTION: dict[str, Any] = {
    "arguments": problem.arguments,
    "oracle": problem.attention,
    "tolerance": problem.tolerance,
    "minimum_tensor_flops": problem.useful_flops,
    "diagnose": diagnose,
}
_LOOPS = [
    _loop(1, 128, 384, HALF, RISING),
    _loop(2, 70, 100, BRAIN, NEGATIVE),
    _loop(1, 300, 200, HALF, JUST_UNDER),
]
_any_length = partial(
    KernelExercise,
    domain=ANY_LENGTH,
    cases=_LOOPS,
    draw=_draw_loop,
    timed=_loop(18, 2048, 2048),  # the same for steps 7 to 9, so that their times compare
    outputs=("Out",),
    speed_points=2,
    **_AS_ATTENTION,
)

EXERCISES = [
    _in_float32(
        id="attention.scores",
        title="The scores, into TMEM",
        cases=_BLOCKS,
        result_points=3,
        oracle=problem.products,
        tolerance=lambda shape: Tolerance(5e-3, 1e-4),
    ),
    _in_float32(
        id="attention.softmax",
        title="The weights, a row per thread",
        result_points=5,
        oracle=problem.probabilities,
        tolerance=lambda shape: Tolerance(1e-6, problem.tolerance(shape).relative),
        diagnose=diagnose_weights,
    ),
    _one_block(
        id="attention.values",
        title="The output, with weights from TMEM",
        result_points=3,
        techniques=[Technique("weights from TMEM", 1, evidence.weights_not_in_tmem)],
        **_AS_ATTENTION,
    ),
    _any_length(
        id="attention.key_loop",
        title="The loop over the keys",
        cases=[*_LOOPS, _loop(1, 256, 256, HALF, PEAKED)],
        result_points=6,
    ),
    _any_length(
        id="attention.roles",
        title="Warp roles",
        result_points=6,
        techniques=[
            Technique("separate roles", 1, evidence.roles_shared),
            Technique("register budgets", 1, evidence.registers_unbudgeted),
        ],
    ),
    _any_length(
        id="attention.ping_pong",
        title="Two tiles in ping-pong",
        domain=f"{ANY_LENGTH}; 0 to 24 cubics",
        cases=[_LOOPS[0], _LOOPS[1] | {"cubics": 0}, _LOOPS[2]],
        result_points=6,
        techniques=[
            Technique("ping-pong", 2, evidence.no_ping_pong),
            Technique("lazy rescaling", 1, evidence.rescales_eagerly),
            Technique("mixed exp2", 1, evidence.exp2_unmixed),
        ],
    ),
    _any_length(
        id="attention.causal",
        title="Causal masking",
        domain=f"{ANY_LENGTH}, causal or not",
        cases=[
            _loop(1, 200, 330, HALF, causal=True),
            _loop(1, 600, 300, BRAIN, RISING, causal=True),
            _loop(1, 100, 200, HALF, NEGATIVE, causal=False),
        ],
        draw=_draw_causal,
        timed=_loop(32, 2048, 2048, causal=True),
        result_points=4,
        techniques=[Technique("block skipping", 2, evidence.blocks_not_skipped)],
    ),
    _any_length(
        id="attention.grouped",
        title="Grouped-query attention",
        domain=GROUPED,
        cases=[
            _loop(8, 50, 100, HALF, kv_heads=2, causal=True),
            _loop(16, 20, 200, BRAIN, RISING, kv_heads=2, causal=False),
            _loop(2, 140, 100, HALF, kv_heads=2, causal=True),
        ],
        draw=_draw_grouped,
        timed=_loop(320, 32, 1024, kv_heads=40, causal=True),
        result_points=4,
        techniques=[Technique("packed heads", 2, evidence.heads_not_packed)],
    ),
    _any_length(
        id="attention.persistent",
        title="A persistent schedule",
        domain=f"{GROUPED}, on any number of SMs",
        cases=[
            _loop(8, 200, 230, HALF, RISING, kv_heads=2, causal=True, sms=3),
            _loop(8, 70, 40, BRAIN, kv_heads=1, causal=True, sms=2),
            _loop(2, 130, 150, HALF, NEGATIVE, kv_heads=2, causal=False, sms=5),
        ],
        draw=lambda random: _draw_grouped(random) | {"sms": random.randint(1, 4)},
        timed=_loop(48, 2048, 2048, kv_heads=12, causal=True),
        result_points=4,
        techniques=[
            Technique("persistent", 1, evidence.not_persistent),
            Technique("longest first", 1, evidence.longest_not_first),
        ],
    ),
]
