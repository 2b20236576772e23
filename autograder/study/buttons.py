"""`check`, `solution`, `reset` and `review` as notebooks use them, with their buttons."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from autograder.grading.standing import standing
from autograder.lessons import personal
from autograder.study.questions import NO_ANSWERS, question_of, saved_review
from autograder.study.reveal import has_solutions, revealed, shell
from autograder.views.theme import Picture, notice

if TYPE_CHECKING:
    from autograder.grading import Report


def check(exercise_id: str, answer: Callable[..., Any]) -> "Report":
    """Grade an answer. The report has `.passed`, `.score`, `.points` and `.findings`."""
    from autograder import grading

    report = grading.check(exercise_id, answer)
    with standing() as current:
        current.record(report)
    if _in_notebook():
        _after_this_cell(lambda: _show_help(exercise_id, report.passed))
    return report


def solution(exercise_id: str) -> Picture | None:
    """Show the solution. A notebook asks first, so that Run All gives nothing away."""
    from autograder.exercises import find

    find(exercise_id)
    if not (_in_notebook() and has_solutions()):
        return revealed(exercise_id)
    _show_help(exercise_id, first={"do": "ask_to_reveal"})
    return None


def reset(exercise_id: str) -> None:
    """Put one exercise back to its starter, after a backup. In JupyterLab, it changes on screen."""
    # A Jupyter server sets this for the kernel of an open notebook.
    if _in_notebook() and "JPY_SESSION_NAME" in os.environ and (copy := personal.enclosing_copy()):
        copy.notebook_of(exercise_id)
        _show_help(exercise_id, first={"do": "reset", "reads": True})
    else:
        personal.reset(exercise_id)


def review(question_id: str) -> Any:
    """Once you have answered a written question, open its model answer and mark yourself."""
    if not has_solutions():
        return notice(NO_ANSWERS)
    if not _in_notebook():
        return saved_review(question_of(question_id))
    from autograder.study.question_bar import QuestionBar

    return QuestionBar(question_of(question_id))


def _show_help(exercise_id: str, passed: bool = False, first: dict[str, Any] | None = None) -> None:
    from IPython.display import display

    from autograder.study.exercise_bar import HelpBar

    display(HelpBar(exercise_id, passed, first))


def _in_notebook() -> bool:
    return hasattr(shell(), "kernel")


_pending: list[Callable[[], None]] = []


def _after_this_cell(action: Callable[[], None]) -> None:
    """The report is the cell's value, so only this can put something below it."""
    _pending[:] = [action]
    shell().events.register("post_run_cell", _run_pending)


def _run_pending(_: object) -> None:
    shell().events.unregister("post_run_cell", _run_pending)
    _pending.pop()()
