"""What a wgmma asks of its registers and of its four warps (PTX ISA 9.7.15.5.2 and 9.7.15.7)."""

from typing import Any

import numpy as np

from autograder.compiler.program import Instruction
from autograder.isa.control import CHECK_REGISTERS
from autograder.simulator import wording
from autograder.simulator.instructions.registry import instruction
from autograder.simulator.machine import Cta, Warp
from autograder.simulator.order import Event


def check_issue(warp: Warp, op: Instruction, *descriptors: Any) -> None:
    """Call before a wgmma is added to its group."""
    unfenced, mine, verdicts = warp.unfenced_registers, op.modifiers["held"], warp.machine.verdicts
    stale = unfenced is None or any(not unfenced.isdisjoint(cells) for cells in mine.values())
    for held in warp.queue("wgmma").registers.values():
        last = held["event"].instruction.modifiers
        if last["shape"] != op.modifiers["shape"] and held["event"].issued >= warp.wgmma_fenced:
            stale |= not mine["d"].isdisjoint(last["held"]["d"])
        if not held["d"].isdisjoint(mine.get("a", ())):
            _report_race(warp, op, "of A", held["event"])
    if stale and verdicts.is_new("wgmma-fence", op):
        headline = "A wgmma needs a wgmma.fence first, and another after its registers are written."
        advice = "Only a wgmma of the same shape may write them with no fence after it."
        error = wording.at("missing-fence", warp, op, headline, advice)
        verdicts.hazard(error, "wgmma-fence", "wgmma")
    if warp.machine.checks:
        _check_agreement(warp, op, descriptors)


def _check_agreement(warp: Warp, op: Instruction, descriptors: tuple[Any, ...]) -> None:
    given = [bits for bits in descriptors if bits is not None]
    mine, turn = [warp.first(bits) for bits in given], warp.wgmmas
    warp.wgmmas += 1
    first, theirs, issuers = warp.cta.wgmmas.setdefault((warp.index // 4, turn), (op, mine, []))
    issuers.append(warp)
    if len(issuers) == 4:
        del warp.cta.wgmmas[warp.index // 4, turn]
    uneven = any(type(bits) is np.ndarray and (bits != bits[0]).any() for bits in given)
    if first.location != op.location:
        kind, headline = "divergent-collective", "The warps of a warpgroup run different wgmmas."
        advice = "All four must run the same one: let no condition depend on the warp."
    elif uneven or mine != theirs:
        kind, headline = "invalid-instruction", "A wgmma's threads give it different descriptors."
        advice = "All 128 describe the whole 64 rows, and each warp finds its own 16 among them."
    else:
        return
    if warp.machine.verdicts.is_new("wgmma-warpgroup", op):
        rows = [(warp.label, op.location, ""), (issuers[0].label, first.location, "")]
        error = wording.explained(kind, headline, rows[: 1 + (issuers[0] is not warp)], advice)
        warp.machine.verdicts.fault(error, "wgmma-warpgroup", "wgmma")


def check_whole_warpgroups(cta: Cta) -> None:
    for op, _, issuers in list(cta.wgmmas.values())[:1]:
        warps = wording.plural("warp", (warp.index for warp in issuers))
        headline = f"A wgmma needs all four warps of a warpgroup, and is run by {warps} alone."
        error = wording.at("divergent-collective", issuers[0], op, headline)
        cta.machine.verdicts.fault(error, "wgmma-warpgroup", "wgmma")


def _report_race(warp: Warp, op: Instruction, registers: str, user: Event) -> None:
    if warp.machine.verdicts.is_new("register-race", op):
        error = wording.explained(
            "register-race",
            f"Race on the registers {registers}: a wgmma that uses them has not been waited for.",
            [
                (warp.label, op.location, "touches them"),
                (warp.label, user.instruction.location, ""),
            ],
            "Run wgmma.commit_group, then a wgmma.wait_group that does not leave it pending.",
        )
        warp.machine.verdicts.disorder(error, [warp], "wgmma-wait")


@instruction(CHECK_REGISTERS)
def check_registers(warp: Warp, op: Instruction) -> None:
    read, written = op.modifiers["read"], op.modifiers["written"]
    for held in warp.queue("wgmma").registers.values():
        if clash := (held["d"] & (read.keys() | written.keys())) | (held["a"] & written.keys()):
            _report_race(warp, op, f"`{(read | written)[min(clash)]}`", held["event"])
    if warp.unfenced_registers is not None:
        warp.unfenced_registers.update(written)
