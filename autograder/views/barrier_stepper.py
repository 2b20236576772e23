"""Replay a run's barrier operations one at a time, with each mbarrier's state after them."""

from pathlib import Path
from typing import Any

import anywidget
import traitlets

from autograder import exercises
from autograder.grading import last_report
from autograder.simulator.results import Run, Step
from autograder.views.theme import STYLE, Picture, notice

MOST_EVENTS = 600
_HERE = Path(__file__)
_STATE = ("phase", "pending", "count", "bytes_pending")
_ACTIONS = {
    "mbarrier.init": "sets up",
    "mbarrier.arrive": "arrives on",
    "mbarrier.wait": "passes",
    "tcgen05.commit": "commits its MMAs to",
    "tma.load": "issues a TMA load",
    "tma.store": "issues a TMA store",
    "bulk.copy": "issues a bulk copy",
    "tcgen05.mma": "issues an MMA",
    "bar.sync": "reaches a thread barrier",
    "cluster.arrive": "reaches the cluster's barrier",
}


class BarrierStepper(anywidget.AnyWidget):
    _esm = _HERE.with_suffix(".js").read_text(encoding="utf-8")
    _css = STYLE + _HERE.with_suffix(".css").read_text(encoding="utf-8")
    events: traitlets.List[dict] = traitlets.List().tag(sync=True)
    ending = traitlets.Unicode().tag(sync=True)

    def __repr__(self) -> str:
        return f"{len(self.events)} steps. {self.ending}"


def barrier_stepper(subject: Run | str) -> BarrierStepper | Picture:
    """Replay the first cluster of a run, or of the last check of the exercise `subject`."""
    run: object = subject
    if isinstance(subject, str):
        report = last_report(exercises.find(subject).id)
        if not (report and report.run):
            return notice(f"Check an answer to {subject} that compiles, then run this again.")
        run = report.run
    if not isinstance(run, Run):
        raise TypeError("Give an exercise's id, or the result of `simulate`.")
    steps = [step for step in run.trace if step.instruction in _ACTIONS]
    if not any(step.instruction.startswith("mbarrier") for step in steps):
        return notice("This run uses no mbarrier.")

    in_cluster = len({step.cta for step in steps}) > 1
    events = [_event(step, in_cluster) for step in steps[:MOST_EVENTS]]
    ending = [finding.message for finding in run.findings] or ["The run ends with no findings."]
    if len(steps) > MOST_EVENTS:
        ending.insert(0, f"Only the first {MOST_EVENTS} steps are shown.")
    return BarrierStepper(events=events, ending="\n\n".join(ending))


def _event(step: Step, in_cluster: bool) -> dict[str, Any]:
    detail, action = step.detail, _ACTIONS[step.instruction]
    owner = f"CTA {step.cta} " if in_cluster else ""
    barrier = f"{detail.get('barrier', step.buffer)}[{detail['slot']}]" if "slot" in detail else ""
    if step.instruction == "mbarrier.wait":
        verb = "is blocked at" if detail.get("blocked") else action
        action = f"{verb} {barrier}, parity {detail['parity']}"
    elif "bytes" in detail:
        action += f" of {detail['bytes']:,} bytes" + (f", counted on {barrier}" if barrier else "")
    elif barrier:
        action += f" {barrier}"
    has_state = all(key in detail for key in _STATE)
    return {
        "who": f"{owner}warp {step.warp}",
        "action": action,
        "line": f"line {step.location.line}: {step.location.text.strip()}" if step.location else "",
        "barrier": owner + barrier if has_state else None,
        "state": {key: int(detail[key]) for key in _STATE} if has_state else None,
    }
