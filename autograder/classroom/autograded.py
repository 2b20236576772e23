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

from autograder.classroom.handins import HandIn, Template
from autograder.classroom.tasks import Verdict
from autograder.lessons import Cell

SHOWN_CHARACTERS = 100_000  # of one cell
NOT_GRADED = "Not graded. Your instructor has been told why."

# grade_id -> the automatic score, or None where a person must give one.
Scores = dict[str, float | None]


def autograded_notebook(
    template: Template, hand_in: HandIn, verdicts: Mapping[str, Verdict]
) -> tuple[NotebookNode, Scores]:
    handed = hand_in.cells or []
    released = list(zip(template.notebook.cells, template.document.cells, strict=True))
    prose = {cell.source for cell, _ in released if cell.kind == "markdown"}
    scores: Scores = {}
    # Where each graded cell goes: in place of one of the student's cells, or else at the end.
    placed: dict[int, list[NotebookNode]] = {}
    tested_at: dict[str, int] = {}
    for index, (cell, original) in enumerate(released):
        if not (utils.is_grade(original) or utils.is_solution(original) or utils.is_task(original)):
            continue
        node = copy.deepcopy(original)
        place = _place(cell, released[index - 1][0] if index else None, handed)
        if cell.role == "test":
            place = tested_at.get(cell.subject)
            score = _show_verdict(node, verdicts[cell.subject])
        else:
            if cell.role == "answer" and place is not None:
                tested_at[cell.subject] = place
            written = None if place is None else handed[place].source
            score = _show_response(node, written, hand_in)
        if utils.is_grade(node) or utils.is_task(node):
            scores[node.metadata.nbgrader.grade_id] = score
        placed.setdefault(len(handed) if place is None else place, []).append(node)

    cells = [_as_text(note) for note in (hand_in.damage, *hand_in.notes) if note]
    for index, cell in enumerate(handed):
        if index in placed:
            cells += placed[index]
        elif cell.kind != "code":
            trusted = cell.source in prose
            cells.append(new_markdown_cell(cell.source) if trusted else _as_text(cell.source))
        elif cell.role != "test":
            cells.append(new_code_cell(_cut(cell.source)))
    cells += placed.get(len(handed), [])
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


def _show_response(node: NotebookNode, written: str | None, hand_in: HandIn) -> float | None:
    if not utils.is_solution(node):  # a task or a test of the instructor's own
        return None if hand_in.cells is not None or hand_in.damage else 0.0
    if written is None:
        return None if hand_in.cells or hand_in.damage else 0.0
    if written.strip() in ("", node.source.strip()):
        return 0.0
    node.source = _cut(written) if node.cell_type == "code" else _preformatted(_cut(written))
    return None


def _cut(text: str) -> str:
    return text[:SHOWN_CHARACTERS] + "\n… cut short" * (len(text) > SHOWN_CHARACTERS)


def _as_text(text: str) -> NotebookNode:
    return new_markdown_cell(_preformatted(_cut(text)))


def _preformatted(text: str) -> str:
    """One line of HTML, in which Markdown and MathJax find nothing to interpret."""
    escaped = html.escape(text).translate({ord(mark): f"&#{ord(mark)};" for mark in "\n\r$\\"})
    return f'<pre style="white-space: pre-wrap; word-break: normal">{escaped}</pre>'
