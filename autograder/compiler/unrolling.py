"""Refuses loops that would unroll past the limit, before anything starts to unroll them."""

from typing import Any

import tvm
import tvm_ffi

from autograder.compiler.emitter import MAX_STATEMENTS
from autograder.compiler.errors import located
from autograder.compiler.serialise import Kernel
from autograder.core.findings import KernelError


def refuse_huge_unrolls(kernel: Kernel, function: Any) -> None:
    copies: dict[Any, int] = {}  # of the innermost body, by loop
    for loop in _unrolled_loops(function.body):
        if _copies(loop, copies) > MAX_STATEMENTS:
            place = kernel.locate(loop.span)
            opening = (
                f"This loop unrolls to {copies[loop]:,} copies, and a kernel may have at most "
                f"{MAX_STATEMENTS:,} operations."
            )
            advice = "Loop over `range` in its place."
            raise KernelError(located("limit", opening, [place] if place else [], advice))


def _copies(loop: Any, known: dict[Any, int]) -> int:
    if loop not in known:
        inner = (_copies(each, known) for each in _unrolled_loops(loop.body))
        known[loop] = int(loop.extent) * max(inner, default=1)
    return known[loop]


def _unrolled_loops(body: Any) -> list[Any]:
    loops: list[Any] = []
    tvm_ffi.structural_walk(body, (tvm.tirx.For, loops.append))
    kinds = (tvm.tirx.ForKind.UNROLLED, tvm.tirx.ForKind.VECTORIZED)
    return [
        loop for loop in loops if loop.kind in kinds and isinstance(loop.extent, tvm.tirx.IntImm)
    ]
