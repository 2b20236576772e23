"""The lesson "Fragments"."""

import torch

from autograder.exercises.layout.mappings import Rule
from autograder.exercises.layout.placement import Place, Placement, place
from autograder.exercises.spec import (
    KernelExercise,
    Shape,
    Technique,
    Tensors,
    Tolerance,
    ValueExercise,
    all_of,
)
from autograder.exercises.traces import (
    carried_by,
    described,
    used,
)
from autograder.timing.results import Estimate

_B_ROWS = 16
_BY_LDMATRIX = carried_by(["ldmatrix"], "ldmatrix", "A", "B")


def _in_accumulator(case: Shape, row: int, column: int) -> list[Place]:
    register = column // 8 * 4 + row // 8 * 2 + column % 2
    return [place(laneid=row % 8 * 4 + column % 8 // 2, m=register)]


def _lanes_or_registers(placement: Placement, case: Shape) -> str:
    for index, copies in placement.items():
        lane = dict(_in_accumulator(case, *index)[0]).get("laneid")
        if any(dict(where).get("laneid") != lane for where in copies):
            return "Some lanes are wrong: every 8 x 8 block uses the lanes just as `block` does."
    return "The lanes are all right, so look at the strides along the registers."


def _in_tmem(case: Shape, row: int, column: int) -> list[Place]:
    warp, within = divmod(row, case["m"] // 4)
    return [place(TLane=32 * warp + within, TCol=case["first_column"] + column)]


def _misses_warps(placement: Placement, case: Shape) -> str | None:
    if "m" in placement.axes:
        return "TMEM has no axis `m`: each stride and the offset need `@ TLane` or `@ TCol`."
    warps = {dict(where).get("TLane", 0) // 32 for copies in placement.places for where in copies}
    if len(warps) < 4:
        return f"Only {len(warps)} of the four warps can reach any of your rows."
    return None


def _operands(shape: Shape, generator: torch.Generator) -> Tensors:
    a, b = (torch.randn(rows, shape["k"], generator=generator) for rows in (shape["m"], _B_ROWS))
    return {"A": a.half(), "B": b.half(), "D": torch.empty(shape["m"], _B_ROWS)}


def _blocks_exchanged(given: Tensors, shape: Shape) -> str | None:
    def exchanged(operand: torch.Tensor) -> torch.Tensor:
        """With the two off-diagonal 8 x 8 blocks of each 16 x 16 in each other's place."""
        blocks = operand.reshape(-1, 2, 8, shape["k"] // 16, 2, 8)
        return blocks.transpose(1, 4).reshape(operand.shape)

    a, b = given["A"].float(), given["B"].float()
    for name, product in (("A", exchanged(a) @ b.T), ("B", a @ exchanged(b).T)):
        if torch.allclose(given["D"], product, atol=1e-2):
            return (
                f"The middle two blocks of {name} have changed places. Compare the order in which "
                "your lanes point at blocks with the registers that you pass to `mma`."
            )
    return None


def _plain_loads(estimate: Estimate, shape: Shape) -> str | None:
    if loads := used(estimate, "ld.shared"):
        return f"Operands should come by ldmatrix, but {described(loads[0])} is an ordinary load."
    return None if used(estimate, "ldmatrix") else "The kernel runs no ldmatrix."


def _conflicted_ldmatrix(estimate: Estimate, shape: Shape) -> str | None:
    loads = used(estimate, "ldmatrix")
    for load in loads:
        if load.wavefronts > load.ideal_wavefronts:
            return (
                f"A bank conflict: {described(load)} takes {load.wavefronts / load.count:.3g} "
                f"wavefronts where {load.ideal_wavefronts / load.count:.3g} would do. The eight "
                "rows of a block should lie in eight bank groups: change `operand_layout`."
            )
    if not loads:
        return "There is no ldmatrix whose banks could be counted."
    return _BY_LDMATRIX(estimate, shape)


_FRAGMENT = Rule(lambda c: (16, c["n"]), _in_accumulator, _lanes_or_registers)
_TMEM = Rule(lambda c: (c["m"], c["n"]), _in_tmem, _misses_warps)

EXERCISES = [
    ValueExercise(
        id="layout.fragment",
        title="An MMA register fragment",
        domain="n a multiple of 8 up to 64",
        cases=[{"n": 16}, {"n": 8}, {"n": 40}, {"n": 64}],
        draw=lambda random: {"n": 8 * random.randint(1, 8)},
        observe=_FRAGMENT.observe,
        fault=_FRAGMENT.fault,
        result_points=3,
    ),
    ValueExercise(
        id="layout.tmem",
        title="The TMEM accumulator layout",
        domain="m is 64 or 128, n a multiple of 8 up to 32, first_column from 0 to 480",
        cases=[{"m": 64, "n": 8, "first_column": 8}, {"m": 128, "n": 24, "first_column": 256}],
        draw=lambda random: {
            "m": random.choice((64, 128)),
            "n": 8 * random.randint(1, 4),
            "first_column": random.randint(0, 480),
        },
        observe=_TMEM.observe,
        fault=_TMEM.fault,
        result_points=3,
    ),
    KernelExercise(
        id="layout.ldmatrix",
        title="ldmatrix into mma.sync",
        domain="A is m x k and B is 16 x k in float16; m is a multiple of 64; k is 64 or 128",
        cases=[{"m": 64, "k": 64}, {"m": 128, "k": 128}],
        draw=lambda random: {"m": 64 * random.randint(1, 4), "k": random.choice((64, 128))},
        timed={"m": 65536, "k": 128},
        arguments=_operands,
        outputs=("D",),
        oracle=lambda given, shape, rows: {"D": given["A"][rows].float() @ given["B"].float().T},
        tolerance=lambda shape: Tolerance(absolute=1e-3, relative=1e-3),
        diagnose=_blocks_exchanged,
        minimum_tensor_flops=lambda shape: 2 * shape["m"] * _B_ROWS * shape["k"],
        result_points=5,
        techniques=[
            Technique("operands by ldmatrix", 2, all_of(_plain_loads, _BY_LDMATRIX)),
            Technique("ldmatrix without bank conflicts", 3, _conflicted_ldmatrix),
        ],
    ),
]
