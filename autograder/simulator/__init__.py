"""Runs a kernel on the CPU, a warp at a time, and says what is wrong with it."""

from collections.abc import Sequence
from typing import Any

from autograder.core.findings import KernelError, fault
from autograder.simulator.results import Run

LOWERING_SECONDS = 120


def simulate(
    kernel: Any,
    *args: Any,
    arch: str = "sm_100a",
    sms: int | None = None,
    clusters: Sequence[int] | None = None,
) -> Run:
    """Run a PrimFunc on arrays or CPU tensors (written in place), scalars and `TensorMap`s.

    `sms` shrinks the machine, for cluster launch control. `clusters` runs only those of the grid.
    A faulty kernel gives findings, not an exception.
    """
    from autograder.simulator.arguments import launches_of
    from autograder.simulator.scheduler import execute

    try:
        (launch, *later) = launches_of(program_of(kernel, arch), args)
        if later:
            raise fault("unsupported", "The simulator does not model several launches.")
        return execute(*launch, sms, clusters)
    except KernelError as error:
        return Run(findings=[error.finding])


def program_of(kernel: Any, arch: str) -> Any:
    """Lower a kernel in a child, since TVM can crash. A `Program` is returned as it is."""
    from autograder.compiler.program import Program

    if isinstance(kernel, Program):
        return kernel
    from autograder.compiler.lowering import lower
    from autograder.core.isolation import isolated

    return isolated(lambda: lower(kernel, arch), "Lowering the kernel", LOWERING_SECONDS)
