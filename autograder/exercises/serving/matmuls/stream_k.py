"""The lesson "Stream-K"."""

from collections.abc import Callable
from itertools import groupby
from random import Random
from typing import Any

from autograder.exercises.numbers import as_numbers, parts_of
from autograder.exercises.serving.matmuls.layer import batch, draw_batch, flops, layer_exercise
from autograder.exercises.spec import Shape, Technique, ValueExercise
from autograder.exercises.traces import own_name, used
from autograder.timing.results import Estimate


def _line(ctas: int, tiles: int, blocks: int) -> Shape:
    return {"ctas": ctas, "tiles": tiles, "blocks": blocks}


def _draw_line(random: Random) -> Shape:
    tiles, blocks = random.randint(1, 12), random.randint(2, 9)
    return _line(random.randint(2, tiles * blocks), tiles, blocks)


def _every_share(answer: Callable[..., Any], shape: Shape, seed: int) -> Any:
    sizes = shape["ctas"], shape["tiles"], shape["blocks"]
    return [[as_numbers(each) for each in parts_of(answer(me, *sizes))] for me in range(sizes[0])]


def _wrong_share(observed: Any, shape: Shape, seed: int) -> str | None:
    ctas, blocks, total = shape["ctas"], shape["blocks"], shape["tiles"] * shape["blocks"]
    for me in range(ctas):
        share = range(me * total // ctas, (me + 1) * total // ctas)
        runs = [list(run) for _, run in groupby(share, lambda block: block // blocks)]
        if observed[me] != [[*divmod(run[0], blocks), len(run)] for run in runs]:
            return (
                f"With {shape['tiles']} tiles of {blocks} blocks for {ctas} CTAs, CTA {me} has "
                f"blocks {share[0]} to {share[-1]} of the line, in {len(runs)} of the tiles. Your "
                f"(tile, first, count) are {[tuple(each) for each in observed[me]]}."
            )
    return None


def _whole_tiles(estimate: Estimate, shape: Shape) -> str | None:
    starts = estimate.first_boxes.get(own_name(estimate, "W"), [])
    if len({start % (2 * shape["K"]) for start in starts}) > 2:
        return None
    return "The CTAs' first loads of `W` should start all along K, wherever their shares do."


def _order_varies(estimate: Estimate, shape: Shape) -> str | None:
    adds = used(estimate, "atom.global", "tma.reduce", "bulk.reduce")
    # Counters and flags take a word from a warp at most. Sums take one from each lane.
    if all(add.bytes <= 8 * add.count for add in adds):
        return None
    return "Atomics and reducing copies add sums in the order that they arrive, which varies."


EXERCISES = [
    ValueExercise(
        id="serving.segments",
        title="A CTA's segments",
        domain="there are at least as many blocks in all as CTAs",
        cases=[_line(4, 5, 4), _line(7, 2, 8), _line(3, 11, 2), _line(132, 144, 32)],
        draw=_draw_line,
        observe=_every_share,
        fault=_wrong_share,
        result_points=2,
    ),
    layer_exercise(
        id="serving.stream_k",
        title="Stream-K",
        domain="M is at most `rows`, which is 16, 32, 64 or 128, N is a multiple of 64 and K of "
        "128, and there is any number of SMs",
        cases=[
            {**batch(13, 128, 5), "sms": 6},
            {**batch(1, 320, 2), "sms": 2},
            {**batch(100, 128, 2), "sms": 3},
        ],
        draw=lambda random: {
            **draw_batch(random, 4, random.randint(1, 5)),
            "sms": random.randint(2, 7),
        },
        timed=batch(128, 9216, 32),
        minimum_tensor_flops=flops,
        result_points=5,
        techniques=[
            Technique("Shares start inside tiles", 1, _whole_tiles),
            Technique("The parts are added in a fixed order", 2, _order_varies),
        ],
        speed_points=2,
    ),
]
