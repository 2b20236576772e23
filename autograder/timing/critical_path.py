"""The chain of steps, each waiting for the one before, that ends when the kernel does."""

from dataclasses import dataclass

import numpy as np

from autograder.timing.script import KIND, SITE, Event, Script
from autograder.timing.state import Activity, State

_BY_EVENT = {
    Event.GLOBAL_LOAD: "loads",
    Event.COPY_ASYNC: "loads",
    Event.GLOBAL_STORE: "stores",
    Event.BOX_STORE: "stores",
    Event.LOCAL: "local memory",
    Event.ATOMIC: "atomics",
    Event.SHARED: "shared accesses",
    Event.TMEM: "tensor memory",
    Event.MMA_SYNC: "MMAs",
    Event.FENCE: "fences",
    Event.CLUSTER_ARRIVE: "fences",
}
_BY_ACTIVITY = {
    Activity.COMPUTE: "arithmetic",
    Activity.LOADING: "loads",
    Activity.STORING: "stores",
    Activity.MULTIPLYING: "MMAs",
    Activity.TMEM_ACCESS: "tensor memory",
    Activity.SIGNALLING: "barriers",
    Activity.WAITING: "barriers",
    Activity.STARTING: "CTA starts",
}
KINDS = list(dict.fromkeys([*_BY_ACTIVITY.values(), *_BY_EVENT.values()]))


@dataclass
class Path:
    """Each array has an entry for each step, in order of time."""

    cycles: np.ndarray
    kinds: np.ndarray  # indices into KINDS
    sites: np.ndarray
    warps: np.ndarray  # within the CTA
    waits: np.ndarray  # whether the step is a warp's waking from a barrier


def _table(kinds: dict, size: int) -> np.ndarray:
    return np.array([KINDS.index(kinds.get(key, "barriers")) for key in range(size)])


def ends_elsewhere(state: State) -> bool:
    """Whether a warp that was not traced runs on for long after the traced ones."""
    traced_end = state.links[state.totals["last_link"]]["end"]
    last = state.warps[state.totals["last_warp"]]
    return bool(traced_end < 0.7 * last["time"] and not last["traced"])


def critical_path(script: Script, state: State) -> Path:
    if not len(script.rows):  # a kernel with no effect
        none = np.zeros(0, np.int64)
        return Path(np.zeros(0), none, none, none, np.zeros(0, bool))
    totals, chain = state.totals, []
    before, at = state.links["before"][: totals["links"] + 1].tolist(), int(totals["last_link"])
    while at:
        chain.append(at)
        at = before[at]
    steps = state.links[chain[::-1]]
    if totals["last_row"] >= 0:  # the kernel outlasts its warps, until a store is done
        tail = (0, totals["last_row"], Activity.MEMORY, totals["end"])
        steps = np.append(steps, np.array(tail, steps.dtype))
    rows = np.minimum(steps["row"], len(script.rows) - 1)
    kinds = np.where(
        steps["kind"] == Activity.MEMORY,
        _table(_BY_EVENT, len(Event))[script.rows[rows, KIND]],
        _table(_BY_ACTIVITY, len(Activity))[steps["kind"]],
    )
    return Path(
        np.diff(np.maximum.accumulate(steps["end"]), prepend=0.0),
        kinds,
        script.rows[rows, SITE],
        (np.searchsorted(script.starts, rows, side="right") - 1) % script.warps,
        steps["kind"] == Activity.WAITING,
    )


def following(marked: np.ndarray) -> np.ndarray:
    """For each step, the next marked one. Past the last of them, the number of steps."""
    places = np.where(marked, np.arange(len(marked)), len(marked))
    return np.minimum.accumulate(places[::-1])[::-1]
