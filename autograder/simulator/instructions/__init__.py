"""One module per family of instructions. Importing a module registers its handlers."""

from autograder.simulator.instructions import (  # noqa: F401
    atomics,
    barriers,
    bulk_copies,
    grid,
    housekeeping,
    launch_control,
    loads,
    mbarriers,
    printing,
    tcgen05_mma,
    tensor_maps,
    tensor_memory,
    warp_exchange,
    warp_mma,
)
from autograder.simulator.instructions.registry import handler_for

__all__ = ["handler_for"]
