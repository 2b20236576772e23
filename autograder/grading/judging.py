"""The one function that judges, for self-study and for a class alike."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

from autograder.compiler import nvrtc
from autograder.compiler.assembly import can_assemble
from autograder.core.findings import KINDS, Finding, KernelError, fault
from autograder.exercises.spec import Exercise, KernelExercise, ValueExercise
from autograder.gpu import Card, local_card, require_card
from autograder.grading import children
from autograder.grading.cases import Case, Secret, drawing, plan
from autograder.grading.on_card import bundle_for, measure_verified
from autograder.grading.own_work import use_of_the_kit
from autograder.grading.producing import Product, shortened, unpack
from autograder.grading.references import (
    NoReference,
    master_of,
    reference_for,
    reference_kernel,
    stored_bundle,
)
from autograder.grading.report import Part, Report
from autograder.grading.running import Outcome, examine_value, run_kernel
from autograder.grading.sampling import NOT_FOLLOWED
from autograder.grading.severity import HAZARD_SHARE, each_cause_once, weighed
from autograder.grading.speed import microseconds, speed_score, why_slower
from autograder.grading.timed import TimedRun, is_warm
from autograder.timing.results import Estimate

Provider = Callable[[Case], str]
MOST_FINDINGS = 6
NOT_COMPILED = "The timed shape does not compile. `check` in the notebook says why."
NO_ASSEMBLY = (
    "Assembly was skipped, because this machine has no NVRTC. Registers and spills are unknown, so "
    "your kernel and the reference were both modelled without them."
)


def judge(
    exercise: Exercise,
    provider: Provider,
    *,
    secret: Secret = None,
    speed: Literal["modelled", "measured"] = "modelled",
    master: Path | None = None,
    use_card: bool = False,
    strict: bool = False,
    eager: bool = False,
    progress: Callable[[str], None] = lambda step: None,
) -> Report:
    """Score what `provider` gives for each case of `plan`, which is the text of `produce`.

    A fault in the answer is a finding. An exception means that it could not be judged. `master`
    holds the reference, if the course's own does not. With `use_card`, a time that earns points
    by the model is measured as well. With `strict`, every hazard counts as a fault. With
    `eager`, the timed shape starts beside the first case, which is quicker if a core is idle.
    """
    if speed not in ("modelled", "measured"):
        raise ValueError(f"Speed is 'modelled' or 'measured', not {speed!r}.")
    started = time.monotonic()
    trial = _Trial(exercise, provider, secret, strict, eager, progress)
    if isinstance(exercise, KernelExercise):
        if modelled := trial.try_kernel(exercise):
            trial.score_technique(exercise)
            trial.compare(exercise, modelled, master)
            by_card = speed == "measured" and exercise.speed_points > 0
            card = require_card() if by_card else use_card and can_assemble() and local_card()
            if card:
                trial.measure(exercise, card, master, by_card)
            if exercise.speed_points and trial.report.correct:
                trial.score_speed(exercise.speed_points, modelled, by_card)
            trial.charge_for_hazards()
    elif all(map(trial.passes, trial.cases)):
        trial.award_results()
    trial.report.seconds = time.monotonic() - started
    return trial.report


class _Trial:
    """Fills in a report, step by step."""

    def __init__(
        self,
        exercise: Exercise,
        provider: Provider,
        secret: Secret,
        strict: bool,
        eager: bool,
        progress: Callable[[str], None],
    ) -> None:
        self.exercise, self.provider, self.secret = exercise, provider, secret
        self.strict, self.eager, self.progress = strict, eager, progress
        self.cases = plan(exercise, secret)
        parts = [Part("results", 0, exercise.result_points)]
        if isinstance(exercise, KernelExercise):
            parts += [
                Part(technique.name, 0, technique.points) for technique in exercise.techniques
            ]
            parts += [Part("speed", 0, exercise.speed_points)] if exercise.speed_points else []
        self.report = Report(exercise.id, exercise.title, parts)
        self.timed_kernel = ""
        self.resources: Any = None
        self.missing: dict[int, Finding] = {}  # by technique

    def product(self, case: Case) -> Product:
        self.progress(f"Building for {case}")
        try:
            product = unpack(self.provider(case))
        except KernelError as error:
            return Product(finding=error.finding)
        if getattr(self.exercise, "without_kit", False) and not product.finding:
            return replace(product, finding=use_of_the_kit(product.payload))
        return product

    def passes(self, case: Case, meanwhile: Callable[[], object] = lambda: None) -> bool:
        product = self.product(case)
        if product.finding:
            return self.record(case, Outcome([product.finding]), product.printed)
        outcome = self.run(case, product.payload, meanwhile)
        for index, words in enumerate(outcome.missing):
            if words:
                told = self.about_hidden_case("technique") if case.hidden else words
                self.missing.setdefault(index, Finding("technique", told))
        return self.record(case, outcome, product.printed)

    def run(self, case: Case, payload: str, meanwhile: Callable[[], object]) -> Outcome:
        def work() -> Outcome:
            if isinstance(self.exercise, ValueExercise):
                return examine_value(self.exercise, case, payload)
            assert isinstance(self.exercise, KernelExercise)
            return run_kernel(self.exercise, case, payload)

        with children.start(work, "Running your answer") as child:
            meanwhile()
            self.progress(f"Checking {case}")
            try:
                return child.result(children.RUN_SECONDS)
            except KernelError as error:
                return Outcome([error.finding])

    def record(self, case: Case, outcome: Outcome, printed: str = "") -> bool:
        """Add a case's findings to the hazards of those before it. False if one is a fault."""
        report = self.report
        found = weighed([*outcome.findings, *outcome.notes], self.exercise, self.strict)
        faults, hazards, notes = (
            [shortened(finding) for finding in found if finding.severity == severity]
            for severity in ("fault", "hazard", "note")
        )
        if case.hidden:
            # Any of the answer's own words, lines or numbers could carry the case out.
            faults, hazards, notes = (
                [Finding(f.kind, self.about_hidden_case(f.kind), severity=f.severity) for f in few]
                for few in (faults[:1], [] if report.hazards else hazards[:1], [])
            )
        report.findings = [*faults, *each_cause_once([*report.hazards, *hazards])][:MOST_FINDINGS]
        report.rule_notes = each_cause_once([*report.rule_notes, *notes])[:MOST_FINDINGS]
        if not (case.hidden or case.timed) and (faults or case is self.cases[0]):
            report.shape = dict(case.shape)
            report.printed = printed + (outcome.run.printed if outcome.run else "")
            report.run, report.observed, report.tiles = outcome.run, outcome.observed, outcome.tiles
        if faults and faults[0].kind != "not-started":
            self.award(0, 0, f"failed for {case}")
        return not faults

    def about_hidden_case(self, kind: str) -> str:
        return (
            f"The visible cases pass, but a hidden one shows {KINDS[kind]}. An answer must "
            f"handle the whole domain: {self.exercise.domain}."
        )

    def award(self, index: int, score: float, remark: str = "") -> None:
        self.report.parts[index] = replace(self.report.parts[index], score=score, remark=remark)

    def award_results(self) -> None:
        count = len(self.cases)
        self.award(0, self.exercise.result_points, f"right in {count} case{'s' * (count > 1)}")

    def try_kernel(self, exercise: KernelExercise) -> Estimate | None:
        """The timed shape's estimate, if every case is right."""
        first, *others = [case for case in self.cases if not (case.timed or case.hidden)]
        timed = next(case for case in self.cases if case.timed)
        with contextlib.ExitStack() as stack:

            @cache
            def timed_run() -> TimedRun | Finding:
                product = self.product(timed)
                self.timed_kernel, spots = (
                    product.payload,
                    drawing(exercise, self.secret, "spot check"),
                )
                return product.finding or stack.enter_context(
                    TimedRun(exercise, timed, product.payload, can_assemble(), spots)
                )

            early = self.eager and is_warm()  # a first verdict must not wait for the model to load
            if not self.passes(first, timed_run if early else lambda: None):
                return None
            run = timed_run()
            if not all(map(self.passes, others)):
                return None
            self.progress(f"Assembling and timing {timed}")
            try:
                if isinstance(run, Finding):
                    raise KernelError(run)
                modelled, self.resources = run.result()
            except KernelError as error:
                # The assembler's words can quote files of the machine that grades a class.
                quiet = self.secret and error.finding.kind == "compile-error"
                finding = Finding("compile-error", NOT_COMPILED) if quiet else error.finding
                self.record(timed, Outcome([finding]))
                return None
        inspection = run.inspection
        outcome = Outcome([*modelled.findings, *inspection.findings], notes=inspection.notes)
        if not self.record(timed, outcome):
            self.report.failed_clusters = inspection.clusters
            return None
        self.missing |= {index: found for index, found in enumerate(inspection.missing) if found}
        if not all(self.passes(case) for case in self.cases if case.hidden):
            return None
        self.award_results()
        self.report.estimate = modelled
        self.report.notes += [NOT_FOLLOWED] * (not inspection.compared)
        if self.resources:
            self.report.nvrtc = nvrtc.version()
            self.report.notes += [
                f"Assembled for {exercise.arch}: {self.resources.registers} registers a thread, "
                f"{self.resources.spill_bytes} bytes spilled, "
                f"{self.resources.shared_bytes:,} bytes of shared memory.",
                *(f"ptxas: {note}" for note in self.resources.notes),
            ]
        else:
            self.report.notes.append(NO_ASSEMBLY)
        return modelled

    def score_technique(self, exercise: KernelExercise) -> None:
        for index, technique in enumerate(exercise.techniques):
            if index in self.missing:
                self.report.findings.append(shortened(self.missing[index]))
            else:
                self.award(1 + index, technique.points)

    def charge_for_hazards(self) -> None:
        if not (self.report.correct and self.report.hazards):
            return
        for index, part in enumerate(self.report.parts):
            if part.score:
                remark = "; ".join(filter(None, [part.remark, "half, for the hazard"]))
                self.award(index, part.score * HAZARD_SHARE, remark)

    def compare(self, exercise: KernelExercise, modelled: Estimate, master: Path | None) -> None:
        self.progress("Comparing with the reference")
        report, known = self.report, (self.timed_kernel, modelled)
        try:
            report.reference = reference_for(exercise, bool(self.resources), master, known)
            report.speed = report.reference.seconds / modelled.seconds
        except NoReference as error:
            if exercise.speed_points:
                raise
            report.notes.append(str(error))

    def measure(
        self, exercise: KernelExercise, card: Card, master: Path | None, for_points: bool
    ) -> None:
        self.progress(f"Measuring on {card.name}")
        report, lesson = self.report, master_of(exercise, master)
        if for_points and not (lesson and can_assemble()):
            raise NoReference(f"Measured speed needs NVRTC and the master of {exercise.id}.")
        if lesson:
            reference = bundle_for(card.arch, reference_kernel(exercise, lesson))
        else:
            reference = stored_bundle(exercise, card.arch)
        if lesson and not reference:
            report.notes.append(f"This exercise cannot run on {card}, so its time is modelled.")
            return
        try:
            if not (bundle := bundle_for(card.arch, self.timed_kernel)):
                raise fault("compile-error", f"The kernel does not assemble for {card.arch}.")
            timed = next(case for case in self.cases if case.timed)
            random = drawing(exercise, self.secret, "rows from the card")
            report.measured = measure_verified(exercise, timed, bundle, reference, random)
        except KernelError as error:
            message = f"On {card.name}: {error.finding}"
            if for_points and error.finding.kind in ("limit", "crash"):
                # The simulator has passed this kernel, so the card may be full, busy or broken.
                raise RuntimeError(message) from None
            if for_points:
                report.findings = [shortened(replace(error.finding, message=message))]
                report.parts = [replace(part, score=0, remark="") for part in report.parts]
            else:
                report.notes.append(f"Not measured. {message}")

    def score_speed(self, points: float, modelled: Estimate, by_card: bool) -> None:
        report, measured = self.report, self.report.measured
        assert report.reference
        if by_card and measured and measured.reference_seconds:
            own, reference = measured.seconds, measured.reference_seconds
            where = f"measured on {measured.card}"
        else:
            own, reference = modelled.seconds, report.reference.seconds
            where = f"modelled on {modelled.gpu}"
        report.speed = reference / own
        score = speed_score(points, report.speed)
        self.award(-1, score, f"{microseconds(own)} {where}; reference {microseconds(reference)}")
        if score < points:
            spilled = self.resources.spill_bytes if self.resources else 0
            report.findings.append(shortened(why_slower(modelled, report.speed, spilled)))
