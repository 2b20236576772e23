"""`measure`: assemble a kernel for the local card, and time it there."""

from typing import Any

from autograder.compiler.assembly import assemble
from autograder.core.isolation import isolated
from autograder.gpu import Bundle, Measurement, require_card, time_bundles
from autograder.gpu.worker import SECONDS


def bundle(kernel: Any, arch: str) -> Bundle:
    """Compile a PrimFunc, in a child, to what a card of `arch` runs without the compiler."""
    if isinstance(kernel, Bundle):
        return kernel
    return isolated(lambda: Bundle.of(assemble(kernel, arch)), "Assembling the kernel")


def measure(
    kernel: Any,
    *arguments: Any,
    reference: Any = None,
    cache: str = "cold",
    seconds: float = SECONDS,
) -> Measurement:
    """Time a PrimFunc or a `Bundle` on the local card, in turns with `reference` if there is one.

    Every launch starts from the arguments as given, and they come back as the kernel's last timed
    launch left them. `cache` is "cold" or "warm". Raises `NoCard` without a card, and
    `KernelError` if the kernel does not assemble, faults, or has not finished in `seconds`.
    """
    arch = require_card().arch
    rival = None if reference is None else bundle(reference, arch)
    return time_bundles(bundle(kernel, arch), arguments, rival, cache, seconds)
