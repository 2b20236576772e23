"""Judges one mutant as cheaply as it can: case by case, and in full only if those all pass."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, is_dataclass
from functools import cache, partial
from typing import Any

from autograder.compiler.program import Register, Value
from autograder.core.errors import CommandError
from autograder.core.findings import KernelError, Location
from autograder.core.staleness import digest_of
from autograder.exercises import find
from autograder.exercises.spec import KernelExercise
from autograder.grading import Case, children, judge, plan, produce
from autograder.grading.producing import unpack
from autograder.grading.running import lowered, run_program
from autograder.grading.severity import weighed
from autograder.lessons import lesson_of, load_answers
from tools.mutation import SAME, SURVIVED, Mutant

_lesson = cache(lesson_of)


def verdict_on(exercise_id: str, mutant: Mutant) -> str:
    """SAME, SURVIVED, or the kind of the finding that first cost it a point."""
    exercise, provider = find(exercise_id), _provider(exercise_id, [mutant.edit])
    if isinstance(exercise, KernelExercise):
        differs = False
        for number, case in enumerate(plan(exercise)):
            if case.timed and differs:
                break
            known = _solution_digest(exercise_id, number)
            digest, lost = _try_case(exercise, case, provider(case), known)
            if lost:
                return lost
            differs |= digest != known
        if not differs:
            return SAME
    _require_full_marks(exercise_id)  # first, since its estimate then serves as the reference
    report = judge(exercise, provider, master=_lesson(exercise_id).path)
    return SURVIVED if report.passed else report.findings[0].kind


def _provider(exercise_id: str, edits: Sequence[tuple[str, str]] = ()) -> Callable[[Case], str]:
    answer = load_answers(_lesson(exercise_id).path, edits=edits)[exercise_id]
    built: dict[str, str] = {}

    def provide(case: Case) -> str:
        if repr(case) not in built:
            built[repr(case)] = produce(find(exercise_id), answer, case.shape, case.seed)
        return built[repr(case)]

    return provide


# A mutant's loss means nothing unless the solution passes the same step.
@cache
def _solution_digest(exercise_id: str, number: int) -> str:
    exercise = find(exercise_id)
    assert isinstance(exercise, KernelExercise)
    case = plan(exercise)[number]
    digest, lost = _try_case(exercise, case, _provider(exercise_id)(case), "")
    if lost:
        raise CommandError(f"The solution of {exercise_id} itself shows {lost} for {case}.")
    return digest


@cache
def _require_full_marks(exercise_id: str) -> None:
    if not (report := judge(find(exercise_id), _provider(exercise_id))).passed:
        raise CommandError(f"The solution itself loses points.\n{report}")


def _try_case(exercise: KernelExercise, case: Case, text: str, known: str) -> tuple[str, str]:
    """The program's digest, and a kind of finding. It runs if small, and not the `known` one."""

    def work(payload: str) -> tuple[str, str]:
        program = lowered(payload, exercise.arch)
        digest = digest_of(_words(program, {}))
        if case.timed or digest == known:
            return digest, ""
        outcome = run_program(exercise, case, program)
        found = weighed([*outcome.findings, *outcome.notes], exercise, strict=False)
        kinds = [finding.kind for finding in found if finding.severity != "note"]
        return digest, kinds[0] if kinds else "technique" * any(outcome.missing)

    product = unpack(text)
    if product.finding:
        return "", product.finding.kind
    try:
        with children.start(partial(work, product.payload), "Running a mutant") as child:
            return child.result(children.RUN_SECONDS)
    except KernelError as error:
        return "", error.finding.kind


def _words(thing: Any, numbers: dict[int, int]) -> Iterator[str]:
    """A program as text, without its source lines, and with its values numbered as they appear."""
    if isinstance(thing, Value) and thing.constant is not None:
        yield repr(thing.constant)
    elif isinstance(thing, Value | Register):
        yield f"%{numbers.setdefault(id(thing), len(numbers))}"
    elif is_dataclass(thing) and not isinstance(thing, Location):
        yield type(thing).__name__
        for field in fields(thing):
            yield from _words(getattr(thing, field.name), numbers)
    elif isinstance(thing, list | tuple | dict):
        yield str(len(thing))
        for item in thing.items() if isinstance(thing, dict) else thing:
            yield from _words(item, numbers)
    elif not isinstance(thing, Location):
        yield repr(thing)
