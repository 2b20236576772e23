"""Explains why warps can never continue."""

from collections import defaultdict
from typing import Any

from autograder.core.findings import KernelError
from autograder.simulator import wording
from autograder.simulator.machine import Cluster, Wait, Warp


def report(cluster: Cluster, waits: dict[Warp, Wait]) -> KernelError:
    groups: dict[tuple[Any, ...], list[Warp]] = defaultdict(list)
    # Warps at a CTA-wide barrier are mostly waiting for the ones that are really stuck.
    for warp, wait in sorted(waits.items(), key=lambda item: item[1].on_cta_barrier):
        groups[warp.cta, wait.op.location, wait.describe()].append(warp)
    rows = [
        (
            f"CTA {cta.number} " * (len(cluster.ctas) > 1)
            + wording.plural("warp", (warp.index for warp in warps)),
            location,
            state,
        )
        for (cta, location, state), warps in groups.items()
    ]
    if all(wait.on_cta_barrier for wait in waits.values()):
        gone = [warp.index for warp in next(iter(waits)).cta.warps if warp.finished]
        if gone:
            return wording.explained(
                "divergent-collective",
                f"A barrier waits for {wording.plural('warp', gone)}, which never reach it.",
                rows,
                "Every warp that a barrier counts must run it: move it out of the `if` or the "
                "role, or use a barrier for just these warps.",
            )
    advice = next(filter(None, [wait.advice() for wait in waits.values()]), "")
    if any(w.on_cta_barrier for w in waits.values()) and not advice:
        advice = (
            "Check that each wait has its arrival, and that no CTA-wide barrier is inside a role."
        )
    count = f"{len(waits)} warps" if len(waits) > 1 else "1 warp"
    return wording.explained("deadlock", f"Deadlock: {count} can never continue.", rows, advice)
