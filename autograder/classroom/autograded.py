"""The notebook that Formgrader shows and that feedback is made from.

It is built afresh from the release, the student's text and the verdicts. No output, attachment,
markup or metadata of the student's reaches it.
"""

import copy
import html
from collections.abc import Mapping

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from nbgrader import utils

from autograder.classroom import misplaced
from autograder.classroom.handins import HandIn
from autograder.classroom.tasks import Verdict
from autograder.classroom.templates import Template
from autograder.lessons import Cell

SHOWN_CHARACTERS = 100_000  # of one cell
NOT_GRADED = "Not graded. Your instructor has been told why."

# grade_id -> the automatic score, or None where a person must give one.
Scores = dict[str, float | None]


def autograded_notebook(
    template: Template, hand_in: HandIn, verdicts: Mapping[str, Verdict]
) -> tuple[NotebookNode, Scores]:
    """The present release's prose and graded cells, with the student's other cells among them."""
    handed = hand_in.cells or []
    released = list(zip(template.notebook.cells, template.document.cells, strict=True))
    scores: Scores = {}
    shown: list[list[NotebookNode]] = [[] for _ in released]
    placed: dict[int, int] = {}  # a cell of the student's -> the released one that shows it
    for index, (cell, original) in enumerate(released):
        node = copy.deepcopy(original)
        if not (utils.is_grade(node) or utils.is_solution(node) or utils.is_task(node)):
            shown[index] += [node] if cell.kind != "code" else []
            continue
        if cell.role == "test":
            score = _show_verdict(node, verdicts[cell.subject])
        else:
            place = _place(cell, released[index - 1][0] if index else None, handed)
            places = [] if place is None else [place]
            if place is not None and cell.role != "answer" and utils.is_solution(node):
                places = misplaced.written_answer(place, handed, template) or places
            placed |= dict.fromkeys(places, index)
            score = _show_response(node, [handed[at] for at in places], hand_in, template)
        if utils.is_grade(node) or utils.is_task(node):
            scores[node.metadata.nbgrader.grade_id] = score
        shown[index].append(node)

    anchors, anchor = {cell.source: index for index, (cell, _) in enumerate(released)}, 0
    for index, cell in enumerate(handed if released else []):
        anchor = placed.get(index, anchors.get(cell.source, anchor))
        if index in placed or cell.role == "test":
            continue
        if cell.kind == "code":
            shown[anchor].append(new_code_cell(_cut(cell.source)))
        elif template.is_own(cell):
            shown[anchor].append(as_text(cell.source))
    remarks = dict.fromkeys((hand_in.damage, *hand_in.held.values(), *hand_in.notes))
    cells = [*map(as_text, filter(None, remarks)), *(node for nodes in shown for node in nodes)]
    for number, node in enumerate(cells):
        node.id = f"cell-{number}"
    return new_notebook(cells=cells, metadata=template.document.metadata), scores


def _place(cell: Cell, before: Cell | None, handed: list[Cell]) -> int | None:
    """Which of the student's cells stands for a released one. The last of several counts."""
    if cell.role == "answer":
        alike = [
            i for i, c in enumerate(handed) if (c.role, c.subject) == (cell.role, cell.subject)
        ]
        return alike[-1] if alike else None
    found = [i for i, other in enumerate(handed) if other.name == cell.name]
    if not found and before:  # with no metadata left, a written answer follows its question
        found = [i for i in range(1, len(handed)) if handed[i - 1].source == before.source]
        found = [i for i in found if handed[i].kind == cell.kind]
    changed = [i for i in found if handed[i].source != cell.source]
    return (changed or found)[-1] if found else None


def _show_verdict(node: NotebookNode, verdict: Verdict) -> float | None:
    if verdict.share is None:  # the reason is ours, and could name a hidden case
        node.outputs = [new_output("error", ename="NotGraded", evalue="", traceback=[NOT_GRADED])]
        return None
    points = float(node.metadata.nbgrader.points)
    score = min(max(round(verdict.share * points, 6), 0.0), points)
    page = verdict.html or _preformatted(verdict.text)
    shown = {"text/plain": repr(score), "text/html": page}
    node.outputs = [new_output("execute_result", shown)]
    return score


def _show_response(
    node: NotebookNode, written: list[Cell], hand_in: HandIn, template: Template
) -> float | None:
    if not utils.is_solution(node):  # a task or a test of the instructor's own
        return None if hand_in.cells is not None or hand_in.damage else 0.0
    if not written:
        return None if hand_in.cells or hand_in.damage else 0.0
    if not any(map(template.is_own, written)):
        return None if misplaced.has_loose_prose(hand_in.cells or [], template) else 0.0
    text = _cut("\n\n".join(cell.source for cell in written))
    node.source = text if node.cell_type == "code" else _preformatted(text)
    return None


def _cut(text: str) -> str:
    return text[:SHOWN_CHARACTERS] + "\n… cut short" * (len(text) > SHOWN_CHARACTERS)


def as_text(text: str) -> NotebookNode:
    return new_markdown_cell(_preformatted(_cut(text)))


def _preformatted(text: str) -> str:
    """One line of HTML, in which Markdown and MathJax find nothing to interpret."""
    escaped = html.escape(text).translate({ord(mark): f"&#{ord(mark)};" for mark in "\n\r$\\"})
    return f'<pre style="white-space: pre-wrap; word-break: normal">{escaped}</pre>'
