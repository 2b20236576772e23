"""Special registers, assertions, exits, and hints that change no result."""

from typing import Any

import numpy as np

from autograder.compiler.program import Instruction
from autograder.isa import control, copies, memory
from autograder.simulator import exits, wording
from autograder.simulator.instructions import register_budgets, wgmma_rules
from autograder.simulator.instructions.registry import instruction, unsupported
from autograder.simulator.machine import Cluster, Warp, special_register


@instruction(memory.PREFETCH, copies.BOX_PREFETCH)
def hint(warp: Warp, op: Instruction) -> None:
    pass


@instruction(copies.BULK_PREFETCH)
def prefetch_bytes(warp: Warp, op: Instruction, src_mem: Any = 0, size: Any = 0) -> None:
    if any((address | length) % 16 for _, address, length in warp.each(src_mem, size)):
        headline = "Misaligned: a bulk prefetch's address and size must be multiples of 16 bytes."
        warp.machine.verdicts.fault(wording.at("misaligned", warp, op, headline), "copy-operands")


@instruction(control.SPECIAL)
def special(warp: Any, op: Instruction) -> Any:
    name, machine = op.modifiers["name"], warp.machine
    if name.startswith("argument:"):
        return [machine.arguments.scalars[name.partition(":")[2]]]
    where = warp.cta.cluster.index, warp.cta.rank, warp.index
    value = special_register(machine.program, name, *where)
    if value is None:
        raise unsupported(warp, op)
    return [value]


@instruction(control.EXIT)
def leave(warp: Warp, op: Instruction) -> None:
    warp.alive = warp.alive & False if warp.mask is None else warp.alive & ~warp.mask
    warp.returned = True


def _failing(warp: Warp, holds: Any) -> int | None:
    lanes = warp.active()
    failed = lanes[~np.broadcast_to(holds, 32)[lanes]]
    return int(failed[0]) if failed.size else None


@instruction(control.ASSERT)
def check(warp: Warp, op: Instruction, condition: Any) -> None:
    if (lane := _failing(warp, condition)) is not None:
        raise wording.at("trap", warp, op, f"An assertion failed in lane {lane}.")


@instruction(control.CHECK_INDEX)
def check_index(warp: Warp, op: Instruction, offset: Any) -> None:
    name, last, size = (op.modifiers[key] for key in ("name", "last", "size"))
    if (lane := _failing(warp, (offset >= 0) & (offset <= last))) is not None:
        index = np.broadcast_to(offset, 32)[lane] // size
        headline = f"Out of bounds: `{name}` is indexed at {index}, and ends at {last // size}."
        raise wording.at("out-of-bounds", warp, op, headline)


def check_exit(cluster: Cluster) -> None:
    for cta in cluster.ctas:
        register_budgets.check_agreement(cta)
        wgmma_rules.check_whole_warpgroups(cta)
    if cluster.machine.checks:
        exits.check(cluster)
