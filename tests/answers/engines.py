"""Wrong answers, and other right ones, to the exercises of module 3."""

from tests.answers import Variant

VARIANTS = [
    Variant(
        "engines.mma",
        "no commit",
        edits=[("                multiplied.arrive(0)\n", "")],
        full_marks=False,
        says="multiplied",
    ),
    Variant(
        "engines.mma",
        "a thread barrier in place of the wait",
        edits=[("        multiplied.wait(0, 0)\n", "        T.cuda.cta_sync()\n")],
        full_marks=False,
        says="gemm_async",
    ),
    Variant(
        "engines.mma",
        "the last thread issues",
        edits=[
            (
                "        if warp == 0:\n            if T.cuda.elect_sync():\n                Tx",
                "        if warp == 3:\n            if lane == 31:\n                Tx",
            )
        ],
        full_marks=True,
    ),
]
