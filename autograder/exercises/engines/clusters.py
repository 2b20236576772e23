"""The lesson "Clusters"."""

from random import Random

import torch

from autograder.exercises.spec import KernelExercise, Shape, Technique, Tensors, Tolerance, all_of
from autograder.exercises.traces import (
    GLOBAL_LOADS,
    bytes_fetched,
    bytes_moved,
)
from autograder.timing.results import Estimate

_SIZES = (2, 4, 8)
_PART = 128
_CLUSTER_RULES = ("cluster-init", "remote-exit")
_TILE = (32, 64)


def _parts(shape: Shape, generator: torch.Generator) -> Tensors:
    x = torch.randn(shape["groups"], shape["size"], _PART, generator=generator)
    return {"X": x, "Y": torch.empty(shape["groups"], _PART)}


def _other_cluster(estimate: Estimate, shape: Shape) -> str | None:
    assert estimate.launch
    if estimate.launch.cluster == shape["size"]:
        return None
    return f"The launch has clusters of {estimate.launch.cluster}, and `size` is {shape['size']}."


def _not_shared_out(estimate: Estimate, shape: Shape) -> str | None:
    loads = [step for step in estimate.trace if step.instruction in GLOBAL_LOADS and step.buffer]
    if (loading := len({step.cta for step in loads})) < shape["size"]:
        return (
            f"X is read by {loading} of a group's {shape['size']} CTAs. Each should read its own "
            "part, and send it to rank 0's shared memory."
        )
    return None


def _through_global_memory(estimate: Estimate, shape: Shape) -> str | None:
    result = shape["groups"] * _PART * 4
    fetched = bytes_fetched(estimate)
    stored = bytes_moved(estimate, "st.global", "tma.store", "atom.global")
    if fetched + stored <= (shape["size"] + 1) * result:
        return _not_shared_out(estimate, shape)
    return (
        f"The kernel moves {fetched + stored:,} bytes of global memory, and X and Y together are "
        f"{(shape['size'] + 1) * result:,}. Send the rows straight to rank 0's shared memory."
    )


def _tiles(shape: Shape, generator: torch.Generator) -> Tensors:
    x = torch.randn(shape["count"], *_TILE, generator=generator)
    return {"X": x, "W": torch.randn(_TILE, generator=generator), "Y": torch.empty_like(x)}


def _draw_tiles(random: Random) -> Shape:
    size = random.choice(_SIZES)
    return {"count": size * random.randint(1, 2), "size": size}


def _not_multicast(estimate: Estimate, shape: Shape) -> str | None:
    tile = _TILE[0] * _TILE[1] * 4
    assert estimate.launch
    times = bytes_fetched(estimate, "W") / tile / (estimate.launch.ctas // estimate.launch.cluster)
    if times <= 1:
        return None
    return (
        f"A cluster of {shape['size']} reads W {times:.3g} times. With `cta_mask`, each row is "
        "read by one CTA and delivered to all."
    )


EXERCISES = [
    KernelExercise(
        id="engines.dsmem",
        title="Distributed shared memory",
        domain="any number of groups; clusters of 2, 4 or 8",
        cases=[{"groups": 1, "size": 4}, {"groups": 3, "size": 2}, {"groups": 2, "size": 8}],
        draw=lambda random: {"groups": random.randint(1, 4), "size": random.choice(_SIZES)},
        timed={"groups": 256, "size": 4},
        arguments=_parts,
        outputs=("Y",),
        oracle=lambda given, shape, rows: {"Y": given["X"][rows].sum(1)},
        tolerance=lambda shape: Tolerance(absolute=1e-5),
        result_points=4,
        techniques=[
            Technique("parts stay on the chip", 3, all_of(_other_cluster, _through_global_memory))
        ],
        teaches=_CLUSTER_RULES,
    ),
    KernelExercise(
        id="engines.multicast",
        title="Multicast",
        domain="clusters of 2, 4 or 8; count is a multiple of the cluster's size",
        cases=[{"count": 2, "size": 2}, {"count": 8, "size": 4}, {"count": 8, "size": 8}],
        draw=_draw_tiles,
        timed={"count": 1024, "size": 4},
        arguments=_tiles,
        outputs=("Y",),
        oracle=lambda given, shape, rows: {"Y": given["X"][rows] * given["W"]},
        result_points=3,
        techniques=[
            Technique("W is read once for each cluster", 4, all_of(_other_cluster, _not_multicast))
        ],
        teaches=_CLUSTER_RULES,
    ),
]
