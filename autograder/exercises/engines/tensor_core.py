"""The lesson "One tensor-core tile"."""

import torch

from autograder.exercises.spec import KernelExercise, Shape, Technique, Tensors, Tolerance
from autograder.exercises.traces import (
    bytes_fetched,
    bytes_moved,
    flops_done,
    used,
)
from autograder.simulator.results import Run
from autograder.timing.results import Estimate

LANES = 128
_TMEM_RULES = ("tcgen05-fence", "tcgen05-wait-ld")


def _rows(shape: Shape, generator: torch.Generator) -> Tensors:
    x = torch.randn(LANES, shape["n"], generator=generator)
    return {"X": x, "Y": torch.empty_like(x)}


def _not_parked(estimate: Estimate, shape: Shape) -> str | None:
    size = LANES * shape["n"] * 4
    stored, loaded = bytes_moved(estimate, "tcgen05.st"), bytes_moved(estimate, "tcgen05.ld")
    if min(stored, loaded) < size:
        return (
            f"X is {size:,} bytes, but the kernel stored {stored:,} to TMEM and loaded {loaded:,} "
            "back. The second pass should take every value from TMEM."
        )
    if (read := bytes_fetched(estimate)) > size:
        return f"The kernel read {read:,} bytes of global memory, and X is {size:,}. Read it once."
    return None


def _too_many_columns(ran: Estimate | Run, shape: Shape) -> str | None:
    enough = min(size for size in (32, 64, 128, 256, 512) if size >= shape["n"])
    taken = sum(usage.detail["columns"] for usage in used(ran, "tcgen05.alloc"))
    if taken <= enough:
        return None
    return (
        f"For n = {shape['n']} the kernel allocates {taken} columns where {enough} are enough. "
        "Other CTAs on the SM cannot use the rest."
    )


def _operands(shape: Shape, generator: torch.Generator) -> Tensors:
    return {
        "A": torch.randn(LANES, shape["k"], generator=generator).half(),
        "B": torch.randn(shape["n"], shape["k"], generator=generator).half(),
        "D": torch.empty(LANES, shape["n"]),
    }


def _flops(shape: Shape) -> int:
    return 2 * LANES * shape["n"] * shape["k"]


def _not_one_product(estimate: Estimate, shape: Shape) -> str | None:
    done = flops_done(estimate, "tcgen05.mma")
    if done == _flops(shape):
        return None
    return (
        f"The product is {_flops(shape):,} FLOP, and tcgen05.mma did {done:,}. "
        "One thread should issue it, once."
    )


EXERCISES = [
    KernelExercise(
        id="engines.tmem",
        title="A TMEM round trip",
        domain="128 rows of n float32 values, n a multiple of 16 from 16 to 512",
        cases=[{"n": 16}, {"n": 48}, {"n": 128}, {"n": 272}],
        draw=lambda random: {"n": 16 * random.randint(1, 32)},
        timed={"n": 96},
        arguments=_rows,
        outputs=("Y",),
        oracle=lambda given, shape, rows: {
            "Y": given["X"][rows] - given["X"][rows].amax(1, keepdim=True)
        },
        result_points=2,
        teaches=_TMEM_RULES,
        techniques=[
            Technique("the row waits in TMEM", 2, _not_parked),
            Technique("no more columns than needed", 1, _too_many_columns, _too_many_columns),
        ],
    ),
    KernelExercise(
        id="engines.mma",
        title="One tensor-core tile",
        domain="A is 128 x k and B is n x k in float16; n is 32, 64 or 128; k is 64 to 256 by 64",
        cases=[{"n": 32, "k": 128}, {"n": 128, "k": 64}],
        draw=lambda random: {"n": random.choice((32, 64, 128)), "k": 64 * random.randint(1, 4)},
        timed={"n": 128, "k": 64},
        arguments=_operands,
        outputs=("D",),
        oracle=lambda given, shape, rows: {"D": given["A"][rows].float() @ given["B"].float().T},
        tolerance=lambda shape: Tolerance(absolute=1e-3, relative=1e-3),
        minimum_tensor_flops=_flops,
        result_points=7,
        teaches=_TMEM_RULES,
        techniques=[Technique("one product on tcgen05", 3, _not_one_product)],
    ),
]
