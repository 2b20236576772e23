"""The button under a written question."""

from autograder.grading.standing import Marked, standing
from autograder.study.help_bar import Bar, Request, State, on_screen, opening
from autograder.study.questions import WRITE_FIRST, Question, is_answered, model_answer


class QuestionBar(Bar):
    def __init__(self, question: Question) -> None:
        super().__init__("Write your answer above, then run this cell to mark it.")
        self._question = question

    def buttons(self) -> dict[str, Request]:
        return {"Compare with a model answer": {"do": "open", "reads": True}}

    def do_open(self, request: Request) -> State:
        with on_screen(request) as notebook:
            if not is_answered(self._question, notebook):
                return {"words": WRITE_FIRST}
        with standing() as current:
            marked = current.questions.get(self._question.id)
        state = opening("answer", model_answer(self._question, marked.ticked if marked else []))
        return state | (self._summary(marked) if marked else {})

    def do_mark(self, request: Request) -> State:
        marked = Marked(self._question.mark(request["ticked"]), request["ticked"])
        with standing() as current:
            current.questions[self._question.id] = marked
        return self._summary(marked)

    def _summary(self, marked: Marked) -> State:
        return {"words": f"You gave yourself {marked.score:g} of {self._question.points:g} points."}
