"""How long a kernel would take on a card that is not here, and why."""

from contextlib import ExitStack
from typing import Any

from autograder.core.findings import KernelError
from autograder.timing.results import Estimate

ASSEMBLY_SECONDS = 120


def estimate(kernel: Any, *args: Any, gpu: str = "B200", resources: Any = None) -> Estimate:
    """Model a launch on a B200, H100 or H200, with a cold L2. The arguments are left unchanged.

    Without arguments, inputs are seeded random numbers. `resources` has the cubin's `registers`
    and `spill_bytes`, or is a function that gives such an object; by default the kernel is
    assembled to find them. A faulty kernel gives findings, not an exception.
    """
    from autograder.compiler.program import Program
    from autograder.core.isolation import Child
    from autograder.simulator import program_of
    from autograder.timing.card import load_card
    from autograder.timing.sequence import model_kernel

    card = load_card(gpu)
    try:
        with ExitStack() as children:
            if resources is None and not isinstance(kernel, Program):
                from autograder.compiler import assembly

                if assembly.can_assemble():
                    work = Child(lambda: assembly.assemble(kernel, card.facts.arch), "Assembly")
                    children.enter_context(work)
                    resources = lambda: work.result(ASSEMBLY_SECONDS)  # noqa: E731
            return model_kernel(program_of(kernel, card.facts.arch), args, card, resources)
    except KernelError as error:
        return Estimate(card.facts.name, findings=[error.finding])


def warm_up() -> None:
    """Compile the event loop, or load it from Numba's cache, so that no check has to."""
    from autograder.timing.model import warm_up

    warm_up()
