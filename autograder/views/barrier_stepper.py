"""Replay a run's barrier operations one at a time, with each mbarrier's state after them."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from itertools import groupby, islice

import traitlets
from ftfy.fixes import fix_surrogates

from autograder import exercises
from autograder.grading import last_report
from autograder.grading.cases import Case
from autograder.simulator.results import Run, Step
from autograder.simulator.wording import plural
from autograder.views import runs
from autograder.views.theme import Picture, notice, themed
from autograder.views.widget import Widget

MOST_EVENTS = 600
_STATE = ("phase", "pending", "count", "bytes_pending")
_ACTIONS = {
    "mbarrier.init": "sets up",
    "mbarrier.arrive": "arrives on",
    "mbarrier.wait": "passes",
    "tcgen05.commit": "commits its MMAs, which finish and arrive on",
    "tma.load": "issues a TMA load",
    "tma.store": "issues a TMA store",
    "bulk.copy": "issues a bulk copy",
    "tcgen05.mma": "issues an MMA",
    "bar.sync": "reaches a thread barrier",
    "cluster.arrive": "reaches the cluster's barrier",
}
_MEETINGS = ("bar.sync", "cluster.arrive")


@dataclass(frozen=True)
class Event:
    who: str
    action: str
    line: str
    barrier: str
    state: dict[str, int]  # of `barrier` afterwards; empty where the step does not change it


class BarrierStepper(Widget, beside=__file__):
    events: traitlets.List[dict] = traitlets.List().tag(sync=True)
    heading = traitlets.Unicode().tag(sync=True)  # the case, the CTAs and the verdict
    ending = traitlets.Unicode().tag(sync=True)
    findings = traitlets.Unicode().tag(sync=True)  # as HTML

    def __repr__(self) -> str:
        return f"{self.heading}\n{len(self.events)} steps. {self.ending}"


def barrier_stepper(subject: Run | str) -> BarrierStepper | Picture:
    """Replay the first cluster of a run, or of the last check of the exercise `subject`."""
    run: object = subject
    report = None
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

    events = list(islice(_events(steps), MOST_EVENTS + 1))
    shown = [asdict(event) for event in events[:MOST_EVENTS]]
    found, heading = (report or run).findings, f"{_ctas(steps, run)}."
    if report:
        case, remark = Case(report.shape or {}, 0), report.parts[0].remark
        heading = f"{report.id}, for {case}. {heading} {report.verdict}."
        ending = f"The check's verdict: {report.verdict.lower()}."
        if not report.correct and remark != f"failed for {case}":
            ending += f" This case is right, but the answer {remark}."
    elif found:
        ending = f"The run has {len(found)} finding{'s' * (len(found) > 1)}."
    else:
        ending = "The run breaks no rule. Its results were not compared with anything."
    if len(events) > MOST_EVENTS:
        ending = f"Only the first {MOST_EVENTS} steps are shown. {ending}"
    drawn = fix_surrogates(themed(runs.findings(found), style=runs.STYLE)) if found else ""
    return BarrierStepper(events=shown, heading=heading, ending=ending, findings=drawn)


def _ctas(steps: list[Step], run: Run) -> str:
    ctas = plural("CTA", {step.cta for step in steps})
    if not run.launch:
        return ctas
    cluster = f", in clusters of {run.launch.cluster}" * (run.launch.cluster > 1)
    return f"{ctas} of a grid of {run.launch.ctas}{cluster}"


def _events(steps: list[Step]) -> Iterator[Event]:
    in_cluster = len({step.cta for step in steps}) > 1
    latest: dict[str, Event] = {}
    for _, group in groupby(steps, lambda step: (step.instruction, step.location)):
        events = [(step, _event(step, in_cluster)) for step in group]
        if events[0][0].instruction in _MEETINGS and len(events) > 1:
            ctas = f" of {plural('CTA', {step.cta for step, _ in events})}" * in_cluster
            yield replace(events[0][1], who=f"each of {len(events)} warps{ctas}")
            continue
        for step, event in events:
            if event.state:
                # The trace holds what warps did. A landing shows only in the state found next.
                before = latest.get(event.barrier)
                if before and before.state["bytes_pending"] and _saw_new_phase(step, before):
                    count = event.state["count"]
                    fresh = dict(phase=before.state["phase"] + 1, pending=count, bytes_pending=0)
                    action = f"delivers the last bytes due on {event.barrier}"
                    yield Event("the copy engine", action, "", event.barrier, before.state | fresh)
                latest[event.barrier] = event
            yield event


def _saw_new_phase(step: Step, before: Event) -> bool:
    return step.detail["phase"] > before.state["phase"] and not before.state["pending"]


def _event(step: Step, in_cluster: bool) -> Event:
    detail, action = step.detail, _ACTIONS[step.instruction]
    barrier = f"{detail.get('barrier', step.buffer)}[{detail['slot']}]" if "slot" in detail else ""
    if in_cluster and "owner" in detail:
        barrier += f" of CTA {detail['owner']}"
    if step.instruction == "mbarrier.wait":
        verb = "is blocked at" if detail.get("blocked") else action
        action = f"{verb} {barrier}, parity {detail['parity']}"
    elif "bytes" in detail:
        action += f" of {detail['bytes']:,} bytes" + (f", counted on {barrier}" if barrier else "")
    elif barrier:
        action += f" {barrier}"
    return Event(
        f"CTA {step.cta} warp {step.warp}" if in_cluster else f"warp {step.warp}",
        action,
        f"{step.location.where}: {step.location.text.strip()}" if step.location else "",
        barrier,
        {key: int(detail[key]) for key in _STATE} if "phase" in detail else {},
    )
