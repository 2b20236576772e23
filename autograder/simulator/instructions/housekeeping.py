"""Special registers, register budgets, assertions, exits, and hints that change no result."""

from typing import Any

import numpy as np

from autograder.compiler.program import Instruction
from autograder.core.cards import nearest_card
from autograder.isa import control, copies, matrix, memory, synchronisation
from autograder.simulator import usage, wording
from autograder.simulator.instructions.registry import instruction, unsupported
from autograder.simulator.machine import Cluster, Cta, Warp, special_register

HALF_OF_SHARED = 114 * 1024


@instruction(memory.PREFETCH, copies.BULK_PREFETCH, copies.BOX_PREFETCH)
@instruction(synchronisation.INIT_FENCE, matrix.TENSOR_FENCE)
def hint(warp: Warp, op: Instruction) -> None:
    pass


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


@instruction(control.SET_REGISTERS)
def set_register_budget(warp: Warp, op: Instruction, nreg: int) -> None:
    warp.require(op, "setmaxnreg")
    if nreg % 8 or not 24 <= nreg <= 256:
        headline = f"setmaxnreg takes a multiple of 8 from 24 to 256, not {nreg}."
        raise wording.at("invalid-instruction", warp, op, headline)
    _check_direction(warp, op, nreg)
    warp.registers = nreg, op
    usage.with_setting(warp, op, registers=nreg)


def _most_at_launch(cta: Cta) -> int:
    registers = nearest_card(cta.warps[0].machine.program.arch).sm_registers
    return min(registers // (32 * len(cta.warps)) // 8 * 8, 256)


def _check_direction(warp: Warp, op: Instruction, nreg: int) -> None:
    held = warp.registers[0] if warp.registers else _most_at_launch(warp.cta)
    # ptxas starts a kernel with all that it can, unless another CTA might share the SM.
    known = warp.registers or held < 256 and warp.machine.program.shared_bytes > HALF_OF_SHARED
    raising = op.modifiers["action"] == "inc"
    if known and nreg < held if raising else nreg > held:
        verb, other = ("raise", "lower") if raising else ("lower", "raise")
        headline = f"setmaxnreg cannot {verb} this warp's {held} registers to {nreg}: {other} them."
        raise wording.at("invalid-instruction", warp, op, headline)


def _check_register_budgets(cta: Cta) -> None:
    chosen = [(warp, *warp.registers) for warp in cta.warps if warp.registers]
    for warp, budget, op in chosen:
        group = cta.warps[warp.index // 4 * 4 :][:4]
        if len(group) < 4 or any(not w.registers or w.registers[0] != budget for w in group):
            headline = "setmaxnreg needs all four warps of a warpgroup to ask for the same count."
            raise wording.at("divergent-collective", warp, op, headline)
    at_launch = _most_at_launch(cta)
    total = sum(w.registers[0] if w.registers else at_launch for w in cta.warps)
    if chosen and total > at_launch * len(cta.warps):
        warp, _, op = max(chosen, key=lambda choice: choice[1])
        headline = (
            f"The warpgroups' register budgets add up to {32 * total:,}, but the CTA was launched "
            f"with at most {32 * at_launch * len(cta.warps):,}. On a card this waits for ever."
        )
        raise wording.at("resources", warp, op, headline)


def check_exit(cluster: Cluster) -> None:
    for cta in cluster.ctas:
        _check_register_budgets(cta)
    for warp in cluster.warps:
        for queue in warp.queues.values():
            if queue.last_read and not queue.last_read.precedes(warp.clock):
                headline = "Race: the CTA can exit before this store has read its shared memory."
                advice = "The issuing thread must commit the group and wait for it before it ends."
                raise wording.at("race", warp, queue.last_read.instruction, headline, advice)
    for (cta, _), event in cluster.remote_accesses.items():
        if cluster.machine.checks and not any(event.precedes(w.clock) for w in cta.warps):
            headline = f"Race: CTA {cta.number} can exit while its shared memory is still in use."
            advice = "End the kernel with a cluster barrier, or have that CTA wait for this access."
            raise wording.at("race", event.warp, event.instruction, headline, advice)
    # A read of what had not landed yet says more than this would.
    machine = cluster.machine
    for cta in cluster.ctas if machine.checks and not machine.verdicts.suspicions else ():
        for barrier in cta.mbarriers.values():
            event = barrier.last_copy
            if event and not any(event.precedes(warp.clock) for warp in cta.warps):
                headline = (
                    "Race: the CTA can exit before this copy has landed in its shared memory."
                )
                advice = f"Nobody waits for it on {barrier.name}. Is it one copy too many?"
                raise wording.at("race", event.warp, event.instruction, headline, advice)
