"""The techniques of a backward kernel, read from what its timed run did."""

from itertools import groupby

from autograder.exercises.backward.problem import flops
from autograder.exercises.spec import Missing, Shape
from autograder.exercises.traces import bytes_moved, steps, used
from autograder.timing.results import Estimate

MOST_EXCESS = 1.35  # whole tiles on the diagonal make 1.17 at the timed shape, and no skipping 2


def from_tmem(products: int, operand: str) -> Missing:
    """Asks that so many of a turn's products take their left operand from TMEM."""

    def missing(modelled: Estimate, shape: Shape) -> str | None:
        mmas = used(modelled, "tcgen05.mma")
        if sum(use.flops for use in mmas if use.detail.get("a_in_tmem")) >= flops(shape, products):
            return None
        return f"An MMA takes its left operand from shared memory. Multiply {operand} in TMEM."

    return missing


def not_reduced_by_tma(modelled: Estimate, shape: Shape) -> str | None:
    if bytes_moved(modelled, "tma.reduce", "bulk.reduce") > bytes_moved(modelled, "atom.global"):
        return None
    return "The shares of dQ are not added by TMA. Stage them, and store with `use_tma_reduce`."


def scores_not_ahead(modelled: Estimate, shape: Shape) -> str | None:
    """A product is known by its accumulator and left operand. The fourth must be S again."""
    runs = groupby(steps(modelled, "tcgen05.mma"), lambda step: step.detail["column"])
    order = [(column, next(run).detail["a"]) for column, run in runs]
    if len(order) > 3 and order[3] == order[0]:
        return None
    return (
        "The tensor core has nothing to do while the threads make the weights. After a turn's S, "
        "dP and dV, issue the next turn's S, and only then this turn's dK and dQ."
    )


def tiles_not_skipped(modelled: Estimate, shape: Shape) -> str | None:
    if (excess := modelled.counters["tensor_flops"] / flops(shape)) > MOST_EXCESS:
        return (
            f"The tensor core did {excess:.2f} times the work of five products under the mask. "
            "Visit only the tiles in which some query sees one of the block's keys."
        )
    return None
