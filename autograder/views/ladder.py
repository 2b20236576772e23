"""Pictures for the GEMM ladder: its chart, a rung's timeline, and designs side by side."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from autograder.compiler.assembly import can_assemble
from autograder.compiler.errors import explain
from autograder.core.findings import KernelError
from autograder.exercises import find
from autograder.exercises.gemm import EXERCISES as RUNGS
from autograder.exercises.spec import KernelExercise
from autograder.grading import children, last_report
from autograder.grading.references import NoReference, reference_for
from autograder.grading.report import Reference
from autograder.grading.speed import microseconds
from autograder.grading.standing import standing
from autograder.timing import estimate, warm_up
from autograder.timing.results import Estimate
from autograder.views import timeline
from autograder.views.theme import Picture, notice, table, tag, themed

_STYLE = """
.tirx .ladder { display: grid; grid-template-columns: max-content minmax(80px, 1fr) max-content; }
.tirx .ladder { gap: 5px 12px; align-items: center; max-width: 860px; margin: 6px 0; }
.tirx .ladder .bars { border-left: 1px solid var(--muted); }
.tirx .ladder .times { font-variant-numeric: tabular-nums; line-height: 14px; font-size: 12px; }
.tirx :is(.yours, .reference) { height: 12px; margin: 1px 0; box-sizing: border-box; }
.tirx .yours { background: var(--blue); }
.tirx .reference { border: 1px solid var(--muted); background: var(--panel); }
.tirx .swatch { display: inline-block; width: 18px; margin: 0 4px -2px 12px; }
"""


@dataclass(frozen=True)
class Rung:
    title: str
    flops: int
    yours: float | None  # seconds
    reference: float | None

    def tflops(self, seconds: float | None) -> float:
        return self.flops / seconds / 1e12 if seconds else 0.0

    def words(self, seconds: float | None, otherwise: str) -> str:
        if not seconds:
            return otherwise
        rate = self.tflops(seconds)
        return f"{rate:,.{1 if rate < 100 else 0}f} TFLOP/s, {microseconds(seconds)}"


def ladder(top: str = RUNGS[-1].id) -> Picture:
    """The student's best time that met each rung's task, up to `top`, beside the reference's."""
    shown = RUNGS[: RUNGS.index(_rung(top)) + 1]
    with standing() as progress:
        saved = {key: entry.seconds for key, entry in progress.exercises.items()}
    rungs = []
    for number, exercise in enumerate(shown, 1):
        report, reference = last_report(exercise.id), _reference(exercise)
        latest = report.estimate if report and report.met_the_task else None
        times = filter(None, (saved.get(exercise.id), latest.seconds if latest else None))
        rungs.append(
            Rung(
                f"{number}. {exercise.title}",
                exercise.minimum_tensor_flops(exercise.timed),
                min(times, default=None),
                reference.seconds if reference else None,
            )
        )
    return chart(rungs, shown[-1].gpu)


def chart(rungs: list[Rung], gpu: str) -> Picture:
    fastest = max(rung.tflops(time) for rung in rungs for time in (rung.yours, rung.reference))
    cells: list[Markup] = []
    lines = [f"Modelled on {gpu}."]
    for rung in rungs:
        bars = (
            tag("div", class_=whose, style=f"width:{rung.tflops(time) / (fastest or 1):.1%}")
            for whose, time in (("yours", rung.yours), ("reference", rung.reference))
        )
        yours = rung.words(rung.yours, "task not met yet")
        reference = rung.words(rung.reference, "not available")
        times = [tag("div", yours), tag("div", reference, class_="muted")]
        cells += [
            tag("div", rung.title),
            tag("div", bars, class_="bars"),
            tag("div", times, class_="times"),
        ]
        lines.append(f"{rung.title}: {yours} (reference: {reference})")
    heading = tag(
        "p",
        f"Modelled on {gpu}, each rung at its timed shape.",
        [tag("span", class_="swatch yours"), "your best"],
        [tag("span", class_="swatch reference"), "reference"],
    )
    html = themed(heading, tag("div", cells, class_="ladder"), style=_STYLE)
    return Picture(html, "\n".join(lines))


def rung_timeline(exercise_id: str) -> Picture:
    """The student's timeline if this notebook has checked a right answer, else the reference's."""
    exercise = _rung(exercise_id)
    if latest := _latest(exercise_id):
        return timeline.timeline(latest)
    if not (reference := _reference(exercise)):
        return notice(f"There is no timeline for {exercise_id} until a check finds it right.")
    words = (
        f"The reference for rung {RUNGS.index(exercise) + 1}, {exercise.title}: "
        f"{microseconds(reference.seconds)} modelled on {reference.gpu}."
    )
    drawn = timeline.render(Estimate(reference.gpu, reference.seconds, timeline=reference.timeline))
    return Picture(themed(tag("p", words), drawn), words)


def compare(designs: Mapping[str, Callable[[], Any]], gpu: str = "B200") -> Picture:
    """Model each kernel that `designs` builds, from a label to a function of no arguments."""
    warm_up()  # once here, and not in each child
    rows = []
    for label, build in designs.items():
        try:
            modelled = _model(build, gpu)
        except KernelError as error:
            if error.finding.kind == "not-started":
                return notice("This comparison uses your answer: finish the exercise above first.")
            return notice(f"{label}: {error.finding}")
        rows.append(
            [
                label,
                microseconds(modelled.seconds),
                f"{modelled.tflops:,.0f}",
                f"{modelled.counters['tma_load_bytes'] / 1e6:,.0f} MB",
                f"{modelled.hbm_bytes / 1e6:,.0f} MB",
            ]
        )
    headings = ["", f"Modelled on {gpu}", "TFLOP/s", "Loaded through L2", "To and from HBM"]
    text = "\n".join(" | ".join(row) for row in [headings, *rows])
    return Picture(themed(table(headings, rows)), text)


def _model(build: Callable[[], Any], gpu: str) -> Estimate:
    def work() -> Estimate:
        try:
            kernel = build()
        except Exception as error:
            raise KernelError(explain(error)) from None
        return estimate(kernel, gpu=gpu)

    with children.start(work, "Modelling the kernel") as child:
        modelled = child.result(children.RUN_SECONDS)
    if modelled.findings:
        raise KernelError(modelled.findings[0])
    return modelled


def _rung(exercise_id: str) -> KernelExercise:
    exercise = find(exercise_id)
    if not isinstance(exercise, KernelExercise) or exercise not in RUNGS:
        raise ValueError(f"{exercise_id} is not a rung of the GEMM ladder.")
    return exercise


def _latest(exercise_id: str) -> Estimate | None:
    report = last_report(exercise_id)
    return report.estimate if report and report.correct else None


def _reference(exercise: KernelExercise) -> Reference | None:
    try:
        return reference_for(exercise, can_assemble())
    except NoReference:
        return None
