"""The lesson "Split-K": one product, and three places for its partial sums to meet."""

from collections.abc import Sequence
from random import Random
from typing import Any

from autograder.exercises.serving.matmuls.layer import batch, draw_batch, flops, layer_exercise
from autograder.exercises.spec import KernelExercise, Missing, Shape, Technique, all_of
from autograder.exercises.traces import bytes_moved
from autograder.timing.results import Estimate

_PORTABLE_CLUSTERS = (2, 4, 8)


def _case(tokens: int, N: int, blocks: int, splits: int) -> Shape:
    return {**batch(tokens, N, blocks), "splits": splits}


def _draw(random: Random, choices: Sequence[int]) -> Shape:
    splits = random.choice(choices)
    return {**draw_batch(random, 2, splits + random.randint(0, 5)), "splits": splits}


def _parts_go_by(route: str, *instructions: str) -> Missing:
    def missing(estimate: Estimate, shape: Shape) -> str | None:
        needed = shape["splits"] * shape["rows"] * shape["N"] * 4
        if (moved := bytes_moved(estimate, *instructions)) >= needed:
            return None
        return f"Of {needed:,} bytes of partial sums, {moved:,} are added by {route}."

    return missing


def _one_cluster_a_tile(estimate: Estimate, shape: Shape) -> str | None:
    assert estimate.launch
    if estimate.launch.cluster == shape["splits"]:
        return None
    return f"The clusters have {estimate.launch.cluster} CTAs, and `splits` is {shape['splits']}."


def _only_results_leave(estimate: Estimate, shape: Shape) -> str | None:
    result = shape["rows"] * shape["N"] * 2
    written = bytes_moved(estimate, "st.global", "tma.store", "atom.global", "tma.reduce")
    if written <= result:
        return None
    return f"The kernel writes {written:,} bytes of global memory, and `Y` is only {result:,}."


def _exercise(splits: str, choices: Sequence[int], **particulars: Any) -> KernelExercise:
    return layer_exercise(
        domain="M is at most `rows`, which is 16, 32, 64 or 128, N is a multiple of 64 and K of "
        f"128, and `splits` is {splits} K // 128",
        draw=lambda random: _draw(random, choices),
        minimum_tensor_flops=flops,
        **particulars,
    )


_UNEVEN = [_case(13, 128, 5, 3), _case(100, 64, 2, 2), _case(1, 64, 5, 1)]

EXERCISES = [
    _exercise(
        "at most",
        range(1, 6),
        id="serving.split_atomics",
        title="Split-K by atomics",
        cases=_UNEVEN,
        timed=_case(128, 4096, 64, 2),
        result_points=3,
        techniques=[
            Technique("The parts meet by atomics", 1, _parts_go_by("atomics", "atom.global"))
        ],
        speed_points=1,
    ),
    _exercise(
        "at most",
        range(1, 6),
        id="serving.split_tma",
        title="Split-K by a reducing copy",
        cases=_UNEVEN,
        timed=_case(128, 4096, 64, 2),
        result_points=2,
        techniques=[
            Technique("TMA adds the parts", 2, _parts_go_by("TMA", "tma.reduce", "bulk.reduce"))
        ],
    ),
    _exercise(
        "2, 4 or 8, and at most",
        _PORTABLE_CLUSTERS,
        id="serving.split_cluster",
        title="Split-K within a cluster",
        cases=[_case(27, 128, 3, 2), _case(13, 64, 9, 8), _case(125, 64, 4, 4)],
        timed=_case(128, 4096, 32, 2),
        teaches=("cluster-init", "remote-exit"),
        result_points=4,
        techniques=[
            Technique(
                "The parts meet in shared memory",
                2,
                all_of(_one_cluster_a_tile, _only_results_leave),
            )
        ],
        speed_points=2,
    ),
]
