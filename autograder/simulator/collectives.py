"""Checks that the right lanes run an instruction which a warp executes together."""

from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Any

from autograder.compiler.program import Instruction
from autograder.simulator.threads import ALL_LANES, lane_bits, lanes_in
from autograder.simulator.wording import at, plural

if TYPE_CHECKING:
    from autograder.simulator.machine import Warp

KIND = "divergent-collective"


def check(warp: "Warp", op: Instruction, what: str, members: Any) -> None:
    """`members` is the member mask, which may differ by lane, or None for an .aligned form."""
    alive = lane_bits(warp.alive)
    masks = {lane: mask & ALL_LANES for lane, mask in warp.each(-1 if members is None else members)}
    if absent := lanes_in(alive & ~warp.running() & reduce(or_, masks.values())):
        headline = (
            f"Only {plural('lane', masks)} of the warp can reach {what}, which needs "
            f"{plural('lane', absent)} too."
        )
        advice = "Move it out of the `if`, or make the condition the same for the whole warp."
        raise at(KIND, warp, op, headline, advice)
    if members is not None:
        _check_masks(warp, op, what, masks)
    elif gone := lanes_in(ALL_LANES & ~alive):
        headline = f"{what} needs all 32 lanes, and this warp lacks {plural('lane', gone)}."
        error = at(KIND, warp, op, headline, "Launch whole warps, and let no lane return earlier.")
        warp.machine.verdicts.fault(error, "exited-lanes", "exited")


def _check_masks(warp: "Warp", op: Instruction, what: str, masks: dict[int, int]) -> None:
    distinct = frozenset(masks.values())
    if outside := [lane for lane, mask in masks.items() if not mask >> lane & 1]:
        headline = (
            f"The member mask {masks[outside[0]]:#x} of {what} leaves out "
            f"{plural('lane', outside)}, which run it too."
        )
    elif any(masks.get(lane, mask) != mask for mask in distinct for lane in lanes_in(mask)):
        headline = f"Lanes that run {what} together give it different member masks."
    else:
        return
    advice = "The result is undefined. The mask names the lanes that take part: 0xFFFFFFFF is all."
    warp.machine.verdicts.fault(at(KIND, warp, op, headline, advice), "member-mask", distinct)
