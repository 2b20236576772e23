"""Advice on the mbarriers behind a race or a deadlock: starting phases, and waits left out."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from autograder.compiler.program import Instruction
from autograder.simulator.outline import Side
from autograder.simulator.wording import Row, line

if TYPE_CHECKING:
    from autograder.simulator.machine import Cluster, Warp

Advice = tuple[list[Row], str]  # more evidence, and the likely cause


def starting_phase(warp: "Warp", wait: Instruction) -> Advice:
    """The line that decides the parity of a wait, and a sentence that points at it."""
    start = warp.machine.outline.cursor(wait)
    if not start or not start.location or start.location == wait.location:
        return [], "Check the parity that this wait starts with."
    row = (warp.label, start.location, "starts its cursor")
    return [row], f"Check the phase that its cursor starts in, on {line(start.location)}."


def passed_too_soon(warps: Iterable["Warp"]) -> Advice | None:
    """A wait for data whose first parity is that of a wait for room."""
    for warp in warps:
        for wait, barrier in warp.free_passes.items():
            if warp.machine.outline.side(wait) is Side.CONSUMER:
                rows, check = starting_phase(warp, wait)
                row = (warp.label, wait.location, f"first awaits parity 1 of {barrier.name}")
                return [row, *rows], (
                    f"The wait on {barrier.name} starts with parity 1, which passes in phase 0, "
                    f"before anything has arrived. A wait for data starts with parity 0. {check}"
                )
    return None


def never_awaited(cluster: "Cluster") -> str:
    """Names the mbarriers that are signalled although no line waits on them."""
    outline = cluster.machine.outline
    barriers: list[Any] = [b for cta in cluster.ctas for b in cta.mbarriers.values() if b.buffer]
    used = {b.buffer for b in barriers if b.phase or b.arrivals}
    names = [
        f"`{name}`"
        for name in dict.fromkeys(barrier.buffer for barrier in barriers)
        if not outline.is_awaited(name) and (name in used or outline.arrivals(name))
    ]
    return f"No line waits on {' or '.join(names)}, which the kernel signals." if names else ""


def answers(barrier: Any) -> str:
    """Names the barriers on which a signaller learns that it may signal `barrier` again."""
    names = barrier.cta.machine.outline.answers(barrier.buffer) if barrier.buffer else []
    listed = " or ".join(f"`{name}`" for name in names)
    return f" Its waiters answer on {listed}: check the wait on that." if names else ""


def likely_cause(warps: list["Warp"]) -> Advice | None:
    """What the barriers say about a lack of order between `warps`."""
    if unawaited := never_awaited(warps[0].cta.cluster):
        return [], f"{unawaited} Is that wait missing?"
    return passed_too_soon(warp for warp in warps if warp.cta.cluster is warps[0].cta.cluster)
