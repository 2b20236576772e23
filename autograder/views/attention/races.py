"""A student's kernel against other builds of it, at the exercise's timed shape."""

from collections.abc import Callable, Mapping
from typing import Any

from autograder import timing
from autograder.compiler.assembly import assemble, can_assemble
from autograder.compiler.errors import explain
from autograder.core.findings import KernelError
from autograder.exercises import find
from autograder.exercises.spec import KernelExercise
from autograder.grading import children
from autograder.grading.cases import plan
from autograder.grading.references import NoReference, reference_for
from autograder.grading.speed import microseconds
from autograder.grading.tensors import Arguments
from autograder.views.attention.drawing import not_yet, right_answer
from autograder.views.theme import Picture, meter, notice, table, tag, themed

Builder = Callable[..., Any]


def race(exercise_id: str, rivals: Mapping[str, Builder | str]) -> Picture:
    """A rival is a builder that takes the shape, or the id of an exercise to show its reference."""
    report, exercise = right_answer(exercise_id), _kernel_exercise(exercise_id)
    if not report or not report.estimate:
        return not_yet(exercise_id)
    times = {"your kernel": report.estimate.seconds}
    for name, rival in rivals.items():
        try:
            times[name] = _seconds(exercise, rival)
        except (KernelError, NoReference) as error:
            return notice(f"{name}: {error}")
    flops, own = exercise.minimum_tensor_flops(exercise.timed), report.estimate.seconds
    rows = [
        [name, microseconds(time), f"{time / own:.2f}×", f"{flops / time / 1e12:,.0f}"]
        for name, time in times.items()
    ]
    headings = ["", f"Modelled on {exercise.gpu}", "Time against yours", "Useful TFLOP/s"]
    bars = [meter(min(times.values()) / time) for time in times.values()]
    shown = table([*headings, ""], ([*row, bar] for row, bar in zip(rows, bars, strict=True)))
    shape = ", ".join(f"{name}={value}" for name, value in _sizes(exercise).items())
    text = "\n".join(" | ".join(row) for row in [headings, *rows])
    return Picture(themed(tag("p", shape, class_="muted"), shown), text)


def _kernel_exercise(exercise_id: str) -> KernelExercise:
    exercise = find(exercise_id)
    if not isinstance(exercise, KernelExercise) or "q_len" not in exercise.timed:
        raise ValueError(f"{exercise_id} is not an attention kernel.")
    return exercise


def _sizes(exercise: KernelExercise) -> dict[str, Any]:
    return {name: value for name, value in exercise.timed.items() if not name.startswith("_")}


def _seconds(exercise: KernelExercise, rival: Builder | str) -> float:
    if isinstance(rival, str):
        other = _kernel_exercise(rival)
        if other.timed != exercise.timed:
            raise ValueError(f"{rival} is timed at another shape than {exercise.id}.")
        return reference_for(other, can_assemble()).seconds

    def work() -> float:
        try:
            kernel = rival(**_sizes(exercise))
        except Exception as error:
            raise KernelError(explain(error)) from None
        arguments = Arguments(exercise, next(case for case in plan(exercise) if case.timed))
        resources = assemble(kernel, exercise.arch) if can_assemble() else None
        modelled = timing.estimate(kernel, *arguments, gpu=exercise.gpu, resources=resources)
        if modelled.findings:
            raise KernelError(modelled.findings[0])
        return modelled.seconds

    with children.start(work, "Modelling the kernel") as child:
        return child.result(children.RUN_SECONDS)
