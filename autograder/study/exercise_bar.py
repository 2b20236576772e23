"""The buttons under a check: hints, the solution and starting again."""

from pathlib import Path

from autograder.core.errors import CommandError
from autograder.exercises import find
from autograder.grading.standing import standing
from autograder.lessons.personal import NOT_A_COPY, enclosing_copy
from autograder.study.help_bar import Bar, Request, State, asking, on_screen, opening
from autograder.study.reveal import has_solutions, hints_up_to, revealed

RESET = {"do": "reset", "reads": True}


class HelpBar(Bar):
    def __init__(self, exercise_id: str, passed: bool, first: Request | None = None) -> None:
        offers = "hints and the solution" if has_solutions() else "hints"
        super().__init__(f"For {offers}, run the notebook down to this cell.", first)
        self._id, self._passed = exercise_id, passed

    def buttons(self) -> dict[str, Request]:
        total = len(find(self._id).hints)
        with standing() as current:
            opened = min(current.of(self._id).hints, total)
        choices: dict[str, Request] = {}
        if opened < total and not self._passed:
            choices[f"Open hint {opened + 1} of {total}"] = {"do": "hints", "count": opened + 1}
        if opened:
            label = "Read the hint again" if opened == 1 else "Read the hints again"
            choices[label] = {"do": "hints", "count": opened}
        if has_solutions() and self._passed:
            choices["Compare with the solution"] = {"do": "reveal"}
        elif has_solutions():
            choices["Solution…"] = {"do": "ask_to_reveal"}
        if enclosing_copy():
            choices["Start again…"] = {"do": "ask_to_reset"}
        return choices

    def do_hints(self, request: Request) -> State:
        return opening("hints", hints_up_to(self._id, request["count"]))

    def do_ask_to_reveal(self, _: Request) -> State:
        return asking("Show the solution to this exercise?", "Yes, show it", {"do": "reveal"})

    def do_reveal(self, _: Request) -> State:
        return opening("solution", revealed(self._id))

    def do_ask_to_reset(self, _: Request) -> State:
        return asking("Put this answer back to its starter?", "Back up and reset it", RESET)

    def do_reset(self, request: Request) -> State:
        """Back up the notebook on screen, and tell the page which of its cells to change."""
        if not (copy := enclosing_copy()):
            raise CommandError(NOT_A_COPY)
        with on_screen(request) as notebook:
            answer, checks = copy.answer_in(notebook, self._id)
            if answer is None and not checks:  # `reset` was called in another notebook
                return {"words": copy.reset(self._id)}
            name = copy.notebook_of(self._id).with_name(Path(request["path"]).name)
            backup = copy.back_up(name, notebook)
        words = f"{self._id} is back to its starter. What you had written is in {backup}."
        starter = copy.starter(self._id)
        change = {"answer": answer, "checks": checks, "words": words}
        cell = {key: starter.node[key] for key in ("cell_type", "id", "metadata")}
        return {"words": words, "reset": change | {"starter": cell | {"source": starter.source}}}
