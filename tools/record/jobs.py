"""Compile the recording's jobs: python -m tools.record.jobs FOLDER [PART ...]"""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from autograder.compiler.assembly import assemble
from autograder.compiler.quick_parser import speed_up_parser
from autograder.gpu import Bundle
from autograder.gpu.jobs import Job, Output, Random
from tests.evidence import everyday, expressions
from tests.evidence.access_patterns import PATTERNS
from tests.evidence.engine_probes import ENGINE_PROBES
from tests.evidence.hopper_forms import FORMS
from tests.evidence.instruction_kernels import CASES
from tests.evidence.store_probes import STORE_PROBES
from tests.evidence.timed_sets import COURSE_KINDS, FITTED
from tests.evidence.unit_probes import PROBES

ARCH = "sm_90a"


def built(builder: Callable[[], Any]) -> tuple[Any, list[Any]]:
    """A kernel and its arguments: the builder's own, or random inputs and one output."""
    kernel = builder()
    if isinstance(kernel, tuple):
        return kernel
    *inputs, last = [(tuple(map(int, p.ty.shape)), str(p.ty.dtype)) for p in kernel.params]
    return kernel, [*(Random(*each) for each in inputs), Output(*last)]


def with_inputs(name: str) -> tuple[Any, list[Any]]:
    builder, inputs, _ = CASES[name]
    kernel, arguments = built(builder)
    return kernel, [*inputs, arguments[-1]]


def with_input(builder: Callable[[], Any], given: Any) -> tuple[Any, list[Any]]:
    kernel, arguments = built(builder)
    return kernel, [given, arguments[-1]]


def evaluating(batch: list[Any]) -> tuple[Any, list[Any]]:
    return with_input(partial(expressions.kernel_of, batch), expressions.arguments_of(batch)[0])


def _each(make: Callable[..., Any], builders: dict[str, Any]) -> dict[str, Callable[[], Any]]:
    return {name: partial(make, builder) for name, builder in builders.items()}


PARTS: dict[str, Mapping[str, Callable[[], Any]]] = {
    "forms": {name: partial(with_input, *form[:2]) for name, form in FORMS.items()},
    "expressions": {name: partial(evaluating, b) for name, b in expressions.BATCHES.items()},
    "times": _each(built, FITTED | COURSE_KINDS),
    "probes": _each(built, PROBES | ENGINE_PROBES),
    "stores": _each(built, STORE_PROBES),
    "everyday": _each(everyday.with_arguments, everyday.CALIBRATION),
    "set_aside": _each(everyday.with_arguments, everyday.SET_ASIDE),
    "instructions": {name: partial(with_inputs, name) for name in CASES},
    "counters": {name: partial(built, b) for name, b in PATTERNS.items()},
}

if __name__ == "__main__":
    speed_up_parser()
    for part in sys.argv[2:] or PARTS:
        for name, make in PARTS[part].items():
            kernel, arguments = make()
            bundle = Bundle.of(assemble(kernel, ARCH))
            Job(bundle, arguments).save(Path(sys.argv[1], part, f"{name}.job"))
