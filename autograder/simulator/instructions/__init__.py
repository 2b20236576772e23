"""One module per family of instructions. Importing a module registers its handlers."""

from autograder.simulator.instructions import (  # noqa: F401
    allocation,
    atomics,
    barriers,
    bulk_copies,
    fences,
    grid,
    housekeeping,
    launch_control,
    loads,
    mbarriers,
    printing,
    register_budgets,
    tcgen05_mma,
    tensor_maps,
    tensor_memory,
    warp_exchange,
    warp_mma,
)
from autograder.simulator.instructions.registry import handler_for

__all__ = ["handler_for"]
