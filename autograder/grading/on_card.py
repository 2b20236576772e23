"""Measure the timed kernel on the local card, beside the reference, and verify its outputs."""

from random import Random

from autograder.compiler.assembly import assemble
from autograder.compiler.serialise import load
from autograder.core.findings import KernelError
from autograder.exercises.spec import KernelExercise
from autograder.gpu import Bundle, time_bundles
from autograder.grading import children
from autograder.grading.cases import Case
from autograder.grading.report import Measured
from autograder.grading.tensors import Arguments


def bundle_for(arch: str, kernel: str) -> Bundle | None:
    """None if the serialised kernel uses instructions that `arch` lacks."""

    def work() -> Bundle:
        return Bundle.of(assemble(load(kernel), arch))

    try:
        with children.start(work, f"Assembling for {arch}") as child:
            return child.result(children.RUN_SECONDS)
    except KernelError:
        return None


def measure_verified(
    exercise: KernelExercise, case: Case, bundle: Bundle, reference: Bundle | None, random: Random
) -> Measured:
    """Raises `KernelError` if the kernel faults on the card, or leaves wrong results there."""

    def work() -> Measured:
        arguments = Arguments(exercise, case)
        timed = time_bundles(bundle, list(arguments), reference)
        if finding := arguments.fault_on_card(random):
            raise KernelError(finding)
        rival = timed.reference.seconds if timed.reference else None
        return Measured(timed.card.name, timed.seconds, timed.spread, rival)

    # The driver reserves memory far beyond what it uses.
    with children.start(work, "Measuring the kernel", capped=False) as child:
        return child.result(children.RUN_SECONDS)
