"""Runs the start of one cluster with real data, for values that steer the rest of the model."""

import inspect
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from autograder.compiler.program import Instruction, Program
from autograder.core.findings import fault
from autograder.core.formulas import evaluate, names_in
from autograder.isa.types import BITS, FLOATS, numpy_type
from autograder.simulator.arguments import Arguments
from autograder.simulator.instructions import handler_for
from autograder.simulator.machine import Machine
from autograder.simulator.scheduler import run_clusters
from autograder.simulator.translate import Handler, Translation

SAMPLE_STEPS = 400_000
Replay = dict[tuple[Instruction, int, int], list[Any]]  # instruction, rank, warp -> its results


class _Enough(Exception):
    pass


def seeded_arguments(program: Program, filled: bool) -> Sequence[Any]:
    """Random inputs; integers are valid indices into every buffer. Unfilled ones cost no memory."""
    for p in program.params:
        if p.kind != "buffer" or p.dtype not in BITS or any(map(names_in, p.shape)):
            message = f"Give `estimate` the kernel's arguments: it cannot make up `{p.name}`."
            raise fault("bad-arguments", message)
    sizes = [prod(evaluate(n, {}) for n in p.shape) for p in program.params]
    if sum(sizes) > 1 << 32:
        raise fault("limit", "The kernel's arguments have over 4 billion elements.")
    generator, arrays = np.random.default_rng(0), []
    for parameter, size in zip(program.params, sizes, strict=True):
        array = np.zeros(size, numpy_type(parameter.dtype))
        if filled:
            count = min(size, 1_000_003)  # repeated; a prime, so that no two rows are alike
            block: np.ndarray
            if parameter.dtype in FLOATS:
                block = generator.standard_normal(count, np.float32)
            else:
                block = generator.integers(max(min(sizes), 2), size=count)
            array = np.resize(block.astype(array.dtype), size)
        arrays.append(array.reshape(parameter.shape))  # type: ignore[arg-type]
    return arrays


def record(program: Program, arguments: Arguments, sms: int, wanted: set[Instruction]) -> Replay:
    replay: Replay = defaultdict(list)
    machine = Machine(program, arguments, sms, checks=False)
    machine.tracing = False
    for buffer in machine.written:
        buffer.data = machine.memories[buffer].data = buffer.data.copy()

    def keep(warp: Any, op: Instruction, results: Any) -> Any:
        kept = replay[op, warp.cta.rank, warp.index]
        kept.append(results)
        if len(kept) % 4 == 0 and sum(w.steps for w in warp.cta.cluster.warps) > SAMPLE_STEPS:
            raise _Enough
        return results

    def tapped(op: Instruction) -> Handler:
        handler = handler_for(op)
        if op not in wanted:
            return handler

        def tap(warp: Any, op: Instruction, **operands: Any) -> Any:
            results = handler(warp, op, **operands)
            return keep(warp, op, (yield from results) if inspect.isgenerator(results) else results)

        tap.__signature__ = inspect.signature(handler)  # type: ignore[attr-defined]
        return tap

    with suppress(_Enough):
        run_clusters(machine, Translation(program.body, tapped), [0])
    return replay
