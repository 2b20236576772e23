"""The clinic: eleven small GEMMs to repair. The technique points are for keeping the design."""

from typing import Any

import torch

from autograder.exercises.gemm import evidence
from autograder.exercises.gemm.product import draw_shape, oracle, product_exercise, shape
from autograder.exercises.spec import KernelExercise, Missing, Shape, Technique, Tensors, all_of
from autograder.timing.results import Estimate


def _patient(
    name: str,
    title: str,
    design: Missing,
    N: int = 128,
    rows: tuple[int, ...] = (128,),
    **particulars: Any,
) -> KernelExercise:
    heights = "M = 128" if len(rows) == 1 else "M is a multiple of 128"
    return product_exercise(
        id=f"clinic.{name}",
        title=title,
        domain=f"{heights}, N = {N}, and K is a multiple of 64",
        cases=[shape(rows[0], N, 448)],
        draw=lambda random: draw_shape(random, rows, (N,)),
        timed=shape(rows[0], N, 1024),
        result_points=2,
        teaches=("proxy-fence", "store-at-exit"),
        techniques=[Technique("the design is kept", 1, design)],
        **particulars,
    )


def _rectified(tensors: Tensors, shape: Shape, rows: Any) -> Tensors:
    return oracle({**tensors, "A": tensors["A"].relu()}, shape, rows)


def _rotated(tensors: Tensors, shape: Shape, rows: Any) -> Tensors:
    x, y = oracle(tensors, shape, rows)["D"].unflatten(1, (-1, 2)).unbind(2)
    return {"D": torch.stack([0.6 * x - 0.8 * y, 0.8 * x + 0.6 * y], 2).flatten(1)}


def _activated(tensors: Tensors, shape: Shape, rows: Any) -> Tensors:
    return {"D": oracle(tensors, shape, rows)["D"].tanh()}


def _saves_a_load_at_each_turn(modelled: Estimate, shape: Shape) -> str | None:
    tiles, blocks = shape["M"] // 128, shape["K"] // 64
    rows = tiles * blocks * (128 + shape["N"]) - (tiles - 1) * shape["N"]
    if modelled.counters["tma_load_bytes"] > rows * 64 * 2:
        return "Every tile now loads all of `B`. Keep the block that is there at each turn."
    return None


def _loads_by_threads(modelled: Estimate, shape: Shape) -> str | None:
    if modelled.counters["tma_load_bytes"]:
        return "TMA now loads the operands. Keep the threads' copies, and make them safe."
    return None


_RING = all_of(evidence.separate("tma.load", "tcgen05.mma"), evidence.loads_run_ahead)

EXERCISES = [
    _patient("ring", "A ring of three", _RING),
    _patient("narrow", "A narrow tile", evidence.loads_by_tma, N=64),
    _patient("relu", "ReLU on the way in", evidence.loads_by_tma, oracle=_rectified, diagnose=None),
    _patient(
        "writer",
        "A writer of its own",
        all_of(evidence.separate("tcgen05.mma", "tcgen05.ld"), evidence.stores_by_tma),
        N=64,
        rows=(384, 128, 256, 512),
    ),
    _patient("threads", "Copies by threads", _loads_by_threads),
    _patient("wide", "A wide tile", evidence.stores_by_tma, N=256),
    _patient("by_hand", "An epilogue by hand", evidence.stores_by_tma, N=64),
    _patient("counted", "A ring without cursors", _RING),
    # These three are for the debugger, so their reports offer no diagnosis.
    _patient("rotation", "A rotation", evidence.loads_by_tma, N=64, oracle=_rotated, diagnose=None),
    _patient(
        "turning",
        "There and back",
        all_of(evidence.loads_by_tma, _saves_a_load_at_each_turn),
        N=64,
        rows=(384, 128, 256, 512),
        diagnose=None,
    ),
    _patient(
        "activation", "An activation", evidence.loads_by_tma, N=64, oracle=_activated, diagnose=None
    ),
]
