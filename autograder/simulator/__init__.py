"""Runs a kernel on the CPU, a warp at a time, and says what is wrong with it."""

from collections.abc import Mapping, Sequence
from typing import Any

from autograder.core.findings import Finding, KernelError
from autograder.simulator.results import Run

LOWERING_SECONDS = 120


def simulate(
    kernel: Any,
    *args: Any,
    arch: str = "sm_100a",
    sms: int | None = None,
    clusters: Sequence[int] | Mapping[int, Sequence[int]] | None = None,
) -> Run:
    """Run a kernel on arrays or CPU tensors (written in place), scalars and `TensorMap`s.

    `sms` shrinks the machine. `clusters` runs only those of the last launch's grid, and any that
    they wait for; a dict chooses them by launch, counted from 0. A faulty kernel gives findings,
    not an exception.
    """
    from autograder.simulator import garbage
    from autograder.simulator.arguments import launches_of
    from autograder.simulator.scheduler import Execution

    try:
        launches = launches_of(program_of(kernel, arch), args)
        if not launches:
            return Run()
        return garbage.finish(lambda: Execution(*launches[0], sms, clusters, later=launches[1:]))
    except KernelError as error:
        return Run(findings=[error.finding])


def unsupported(kernel: Any, arch: str = "sm_100a") -> list[Finding]:
    """All that is not modelled in a kernel, with its lines. Nothing is run.

    A kernel that does not compile gives that finding instead.
    """
    from autograder.core.isolation import isolated
    from autograder.simulator.coverage import unmodelled

    try:
        return isolated(lambda: unmodelled(kernel, arch), "Lowering the kernel", LOWERING_SECONDS)
    except KernelError as error:
        return [error.finding]


def program_of(kernel: Any, arch: str) -> Any:
    """Lower a kernel in a child, since TVM can crash. A `Program` is returned as it is."""
    from autograder.compiler.program import Program

    if isinstance(kernel, Program):
        return kernel
    from autograder.compiler.lowering import lower
    from autograder.core.isolation import isolated

    return isolated(lambda: lower(kernel, arch), "Lowering the kernel", LOWERING_SECONDS)
