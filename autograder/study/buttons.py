"""`check` as notebooks use it: it records progress and offers help under the report.

Help appears in a widget, whose content Jupyter does not save, so no answer enters the notebook.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from autograder.core.errors import CommandError
from autograder.grading.standing import standing
from autograder.lessons import LessonError
from autograder.lessons.personal import enclosing_copy
from autograder.study.reveal import has_solutions, hint, revealed, shell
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
        _after_this_cell(lambda: HelpBar(exercise_id, report.passed).show())
    return report


def solution(exercise_id: str) -> Picture | None:
    """Show the solution. A notebook asks first, so that Run All gives nothing away."""
    from autograder.exercises import find

    find(exercise_id)
    if not (_in_notebook() and has_solutions()):
        return revealed(exercise_id)
    bar = HelpBar(exercise_id, passed=False)
    bar.ask_to_reveal()
    bar.show()
    return None


class HelpBar:
    """A row of buttons over a panel for what they open."""

    def __init__(self, exercise_id: str, passed: bool) -> None:
        import ipywidgets

        self._id, self._passed = exercise_id, passed
        self._row = ipywidgets.HBox(layout={"flex_flow": "row wrap"})
        self._panel = ipywidgets.HTML()
        self._whole = ipywidgets.VBox([self._row, self._panel])
        self._offer()

    def show(self) -> None:
        from IPython.display import display

        # The text is what a reopened notebook shows until the check runs again.
        words = "Run the check for hints."
        display(self._whole._repr_mimebundle_() | {"text/plain": words}, raw=True)

    def ask_to_reveal(self) -> None:
        self._ask("Show the solution to this exercise?", "Yes, show it", self._reveal)

    def _offer(self) -> None:
        from autograder.exercises import find

        total = len(find(self._id).hints)
        with standing() as current:
            opened = current.of(self._id).hints
        choices: dict[str, Callable[[], None]] = {}
        if not self._passed:
            label = f"Open hint {opened + 1} of {total}" if opened < total else "Show the hints"
            choices[label] = lambda: self._present(hint(self._id))
        if has_solutions() and self._passed:
            choices["Compare with the solution"] = self._reveal
        elif has_solutions():
            choices["Solution…"] = self.ask_to_reveal
        if enclosing_copy():
            choices["Start again…"] = self._ask_to_reset
        self._set_row("", choices)

    def _reveal(self) -> None:
        self._present(revealed(self._id))

    def _ask_to_reset(self) -> None:
        question = "Save the notebook first, so that the backup has your latest work."
        self._ask(question, "Back up and reset this exercise", self._reset)

    def _reset(self) -> None:
        if copy := enclosing_copy():
            self._present(notice(copy.reset(self._id)))

    def _ask(self, question: str, yes: str, action: Callable[[], None]) -> None:
        # The question takes the buttons' place, so that a double click cannot answer it.
        self._set_row(question, {"Cancel": self._offer, yes: action})

    def _present(self, picture: Picture) -> None:
        self._panel.value = str(picture.html)
        self._offer()

    def _set_row(self, question: str, choices: dict[str, Callable[[], None]]) -> None:
        import ipywidgets

        old = self._row.children
        label = [ipywidgets.Label(question, layout={"min_width": "260px"})] if question else []
        self._row.children = label + [self._button(*choice) for choice in choices.items()]
        for widget in old:
            widget.close()

    def _button(self, label: str, action: Callable[[], None]) -> Any:
        import ipywidgets

        def clicked(_: object) -> None:
            try:
                action()
            except (CommandError, LessonError, OSError) as error:
                # A callback's exception would go only to JupyterLab's log.
                self._present(notice(str(error)))

        button = ipywidgets.Button(description=label, layout={"width": "auto"})
        button.on_click(clicked)
        return button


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
