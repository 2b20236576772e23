"""`check`: judge an answer that lives in this process."""

from typing import Any

from autograder.compiler.parsing import stale_helpers
from autograder.core.interrupts import Interrupted
from autograder.exercises import UnknownExercise, find
from autograder.grading.cases import Case
from autograder.grading.judging import judge
from autograder.grading.producing import produce
from autograder.grading.progress import Progress
from autograder.grading.report import Report

_latest: dict[str, Report] = {}


def check(exercise_id: str, answer: Any) -> Report:
    """Judge `answer`, a builder or a function, for the exercise. A wrong one does not raise."""
    if callable(exercise_id):
        raise UnknownExercise('The exercise\'s id comes first: `check("topic.name", answer)`.')
    exercise = find(exercise_id)
    products: dict[int, str] = {}

    def provide(case: Case) -> str:
        products[case.seed] = produce(exercise, answer, case.shape, case.seed)
        return products[case.seed]

    try:
        with Progress() as progress:
            report = judge(
                exercise,
                provide,
                use_card=True,
                eager=True,
                progress=progress.show,
            )
    except KeyboardInterrupt:
        raise Interrupted("The check was interrupted. Your notebook is as it was.") from None
    report.answer, report.products = answer, products
    report.notes[:0] = stale_helpers(answer)
    _latest[exercise.id] = report
    return report


def last_report(exercise_id: str) -> Report | None:
    """The report of this session's latest `check` of the exercise."""
    return _latest.get(find(exercise_id).id)
