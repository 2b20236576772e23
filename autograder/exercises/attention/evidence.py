"""The techniques of an attention kernel, read from what its timed run did."""

from itertools import groupby, pairwise

from autograder.core.cards import facts
from autograder.exercises.attention.problem import TILE, useful_flops
from autograder.exercises.spec import Shape
from autograder.exercises.traces import (
    bytes_moved,
    doubled_duty,
    steps,
    used,
    warps_running,
)
from autograder.timing.results import Estimate

SMS = facts("B200").sms
SOFTMAX_REGISTERS = 184


def _scores(modelled: Estimate) -> int:
    """How many scores were computed. Each is part of two products of length `TILE`."""
    return modelled.counters["tensor_flops"] // (4 * TILE)


def exp2_unit_used(modelled: Estimate, shape: Shape) -> str | None:
    if results := modelled.counters["exp2_results"]:
        return f"{results:,} results came from the exp2 unit. Use multiply-adds for all of them."
    return None


def weights_not_in_tmem(modelled: Estimate, shape: Shape) -> str | None:
    if any(use.detail.get("a_in_tmem") for use in used(modelled, "tcgen05.mma")):
        return None
    return "No MMA took its left operand from TMEM. Multiply `w.weights` where it is."


def roles_shared(modelled: Estimate, shape: Shape) -> str | None:
    jobs = {
        "tma.load": "loads tiles",
        "tcgen05.mma": "issues MMAs",
        "tma.store": "stores tiles",
        "tcgen05.ld": "reads TMEM",
    }
    if doubled := doubled_duty(modelled, jobs):
        warp, own = doubled
        return f"Warp {warp} {' and '.join(own)}. Give each role its own warps."
    if len({warp // 4 for warp in warps_running(modelled, "tcgen05.st")}) < 2:
        return "One warpgroup writes all of TMEM. Leave the correction to a second one."
    return None


def registers_unbudgeted(modelled: Estimate, shape: Shape) -> str | None:
    trades, readers = used(modelled, "setmaxnreg"), warps_running(modelled, "tcgen05.ld")
    budgets = [use.detail["registers"] for use in trades if use.warps & readers]
    if not budgets:
        return "Softmax never ran `setmaxnreg`, so it has no more registers than the loader."
    if max(budgets) < SOFTMAX_REGISTERS:
        return (
            f"The largest register budget is {max(budgets)}. Give softmax at least "
            f"{SOFTMAX_REGISTERS}, and take them from the other warpgroups."
        )
    return None


def products(modelled: Estimate) -> list[tuple[bool, int, int]]:
    """The first CTA's products in order: (is it P V, accumulator's column, left operand)."""
    from_tmem = {u.location for u in used(modelled, "tcgen05.mma") if u.detail.get("a_in_tmem")}
    mmas = steps(modelled, "tcgen05.mma")
    runs = groupby(mmas, lambda step: (step.location in from_tmem, step.detail["column"]))
    return [(*key, next(run).detail["a"]) for key, run in runs]


def no_ping_pong(modelled: Estimate, shape: Shape) -> str | None:
    order = products(modelled)
    if not order:
        return "No `tcgen05.mma` ran, so there are no products to take turns."
    pairs = list(pairwise(order))
    values = sum(is_values for is_values, _, _ in order)
    waiting = sum(b[0] and not a[0] and a[1] <= b[2] < a[1] + TILE for a, b in pairs)
    if waiting > values / 2:
        return (
            "A tile's values are issued straight after its own scores, so the tensor core waits "
            "out every softmax. Put the other tile's MMAs in between."
        )
    if sum(a[0] and not b[0] for a, b in pairs) < values * 2 / 3:
        return (
            "The tiles move in lockstep: both tiles' values, then both tiles' scores. Issue a "
            "tile's next scores straight after its values, so that the two softmaxes take turns."
        )
    return None


def rescales_eagerly(modelled: Estimate, shape: Shape) -> str | None:
    stored = bytes_moved(modelled, "tcgen05.st")
    # For each score a kernel stores a 2-byte weight, and 4 bytes of output if it rescales.
    share = (stored / _scores(modelled) - 2) / 4
    if share > 0.1:
        return (
            f"On random inputs the output was rescaled in {share:.0%} of the blocks. With the "
            "threshold and a vote in each warp, hardly any need it."
        )
    return None


def exp2_unmixed(modelled: Estimate, shape: Shape) -> str | None:
    share = modelled.counters["exp2_results"] / _scores(modelled)
    if not 0.4 <= share <= 0.96:
        return (
            f"The exp2 unit made {min(share, 1):.0%} of the weights. Keep both it and the FMA "
            "units busy: send it between 40% and 95% of them, and the rest through the cubic."
        )
    return None


def _excess(modelled: Estimate, shape: Shape) -> float:
    return modelled.counters["tensor_flops"] / useful_flops(shape)


def blocks_not_skipped(modelled: Estimate, shape: Shape) -> str | None:
    if (excess := _excess(modelled, shape)) > 1.2:
        return (
            f"The tensor core did {excess:.2f} times the work that the mask leaves. Stop each task "
            "at the last block that its last query can see."
        )
    return None


def heads_not_packed(modelled: Estimate, shape: Shape) -> str | None:
    if (excess := _excess(modelled, shape)) > 1.5:
        return (
            f"With {shape['q_len']} queries a head, the tensor core did {excess:.1f} times the "
            "useful work. Pack all the heads of a group into the rows of a tile."
        )
    return None


def not_persistent(modelled: Estimate, shape: Shape) -> str | None:
    if modelled.launch and modelled.launch.ctas > SMS:
        return f"The kernel launches {modelled.launch.ctas} CTAs on {SMS} SMs. Launch one for each."
    return None


def longest_not_first(modelled: Estimate, shape: Shape) -> str | None:
    """A task starts with both tiles' scores, and ends with both tiles' values."""
    order = "".join("V" if is_values else "S" for is_values, _, _ in products(modelled))
    lengths = [task.count("S") // 2 for task in order.replace("VVSS", "VV SS").split()]
    # The first CTA may get any task of the first turn, so as little as the shortest of those.
    tasks = shape["heads"] * shape["q_len"] // (2 * TILE)
    least = shape["kv_len"] // TILE * (1 - SMS / tasks)
    if not lengths or lengths[0] < least or lengths != sorted(lengths, reverse=True):
        return (
            f"The first CTA takes tasks of {', '.join(map(str, lengths))} blocks, in that order. "
            "Number the tasks from the longest down, across all groups of heads."
        )
    return None
