"""Cluster launch control: a running cluster takes over the work of one not yet launched."""

from typing import Any

import numpy as np

from autograder.compiler.program import RANK_SHIFT, Instruction
from autograder.isa import control
from autograder.simulator import wording
from autograder.simulator.instructions import mbarriers
from autograder.simulator.instructions.addressing import note_remote, shared_span
from autograder.simulator.instructions.bulk_copies import destinations
from autograder.simulator.instructions.registry import instruction
from autograder.simulator.machine import Warp, special_register


@instruction(control.TRY_CANCEL)
def try_cancel(warp: Warp, op: Instruction, addr: Any, mbar: Any) -> None:
    """The resident clusters take turns, as they would if all tiles took the same time."""
    machine, cluster = warp.machine, warp.cta.cluster
    everyone = (1 << len(cluster.ctas)) - 1 if op.modifiers["multicast"] else None
    if (refusal := warp.cta.refusal) and warp.is_after(refusal):
        rows = [
            (warp.label, op.location, "asks again"),
            (refusal.warp.label, refusal.instruction.location, "saw a request fail"),
        ]
        headline = "A CTA that has seen try_cancel fail must not ask again."
        error = wording.explained("invalid-instruction", headline, rows, "No work is left: end.")
        machine.verdicts.fault(error, "cancel-failed")
    for _, address, signal in warp.each(addr, mbar):
        cluster.last_stolen += machine.resident_clusters
        taken, response = cluster.last_stolen, np.zeros(4, np.uint32)
        if taken < machine.program.clusters:
            machine.stolen.add(taken)
            first = [special_register(machine.program, f"ctaid.{x}", taken, 0, 0) for x in "xyz"]
            response[:] = [*first, 1]
        for target, barrier in destinations(address, signal, everyone, ""):
            cta, offset = shared_span(warp, op, target, 16, 16)
            event = mbarriers.find(warp, op, barrier).start_copy(warp, op, 16)
            cta.shared.note_write(event, np.array([offset // 16]), 16)
            note_remote(cta.shared, event)
            cta.shared.rows(16)[offset // 16] = response.view(np.uint8)
        warp.record(op, "clc.try_cancel", shared=address % (1 << RANK_SHIFT))


@instruction(control.IS_CANCELLED)
def is_cancelled(warp: Warp, op: Instruction, response: list[Any]) -> Any:
    cancelled = response[1] >> 32 == 1
    if not warp.first(cancelled):
        warp.cta.refusal = warp.cta.refusal or warp.event(op)
    return [cancelled]


@instruction(control.FIRST_CTA)
def first_cta(warp: Warp, op: Instruction, response: list[Any]) -> Any:
    if warp.first(response[1]) >> 32 != 1:
        headline = "This takes a CTA's id from a try_cancel that failed, which is undefined."
        error = wording.at("uninitialised", warp, op, headline, "Ask is_canceled first.")
        warp.machine.verdicts.hazard(error, "cancel-failed")
    x, y, z = response[0] & 0xFFFFFFFF, response[0] >> 32, response[1] & 0xFFFFFFFF
    return chosen_coordinates(op, [x, y, z])


def chosen_coordinates(op: Instruction, first: list[Any]) -> list[Any]:
    return [*first, 0] if len(op.outs) > 1 else [first["xyz".index(op.modifiers["query"][-1])]]
