"""Written questions for someone who studies alone: the model answer, and their own marks."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from autograder.core.errors import CommandError
from autograder.lessons import lessons
from autograder.lessons.masters import split_rubric
from autograder.lessons.notebooks import read_notebook
from autograder.lessons.personal import NOT_A_COPY, enclosing_copy
from autograder.study.reveal import help_box, prose
from autograder.views.theme import Picture, notice, tag

NO_ANSWERS = "This install of the course has no model answers."
WRITE_FIRST = "Write your own answer first, in place of YOUR ANSWER HERE."
_WORTH = re.compile(r"(\d+(?:\.\d+)?) points?: *(.*)", re.DOTALL)


@dataclass(frozen=True)
class Question:
    id: str
    notebook: Path
    points: float
    opening: str  # what the rubric says before its list
    parts: list[tuple[float, str]]  # the worth and the text of each item

    def mark(self, ticked: Collection[int]) -> float:
        earned = sum(worth for number, (worth, _) in enumerate(self.parts) if number in ticked)
        return min(earned, self.points)


def question_of(question_id: str) -> Question:
    for lesson in lessons():
        if f'"{question_id}"' in lesson.text and (cell := lesson.cell("question", question_id)):
            opening, *items = re.split(r"(?m)^- ", split_rubric(cell.source)[1])
            parts = list(map(_part, items)) or [(cell.points, opening)]
            return Question(question_id, lesson.notebook, cell.points, opening * bool(items), parts)
    raise CommandError(f"There is no written question {question_id!r}.")


def _part(item: str) -> tuple[float, str]:
    text = " ".join(item.split())
    found = _WORTH.fullmatch(text)
    return (float(found[1]), found[2][:1].upper() + found[2][1:]) if found else (1, text)


def is_answered(question: Question, notebook: Path) -> bool:
    """Whether anything is written between the question and its `review`, in a cell of any kind."""
    cells = read_notebook(notebook).cells
    asked = question.id.replace(".", "-") + "-question"
    places = [n for n, cell in enumerate(cells) if cell.name in (asked, f"{asked}-text")]
    if not places:
        return False
    ends = (n for n, cell in enumerate(cells) if n > places[0] and "review(" in cell.source)
    between = cells[places[0] : next(ends, places[-1] + 1)]
    written = [cell.source for cell in between if cell.name != f"{asked}-text"]
    return any(text.replace("YOUR ANSWER HERE", "").strip() for text in written)


def model_answer(question: Question, ticked: Collection[int] = ()) -> Picture:
    boxes = [
        tag(
            "label",
            tag("input", type="checkbox", value=number, checked=number in ticked),
            tag("div", prose(f"{text} *({worth:g} point{'' if worth == 1 else 's'})*")),
        )
        for number, (worth, text) in enumerate(question.parts)
    ]
    advice = tag("p", "Tick each point that your own answer makes.", class_="muted")
    html = help_box(tag("b", "A model answer"), advice, prose(question.opening), boxes)
    lines = [question.opening, *(f"- {text} ({worth:g})" for worth, text in question.parts)]
    return Picture(html, "\n".join(lines).strip())


def saved_review(question: Question) -> Picture:
    """Outside a notebook, the student's answer is the one last saved."""
    if not (copy := enclosing_copy()):
        raise CommandError(NOT_A_COPY)
    answered = is_answered(question, copy.folder / question.notebook)
    return model_answer(question) if answered else notice(WRITE_FIRST)
