"""Which answer each mark was given for.

A mark is never removed. If its answer changes, it is in doubt until a person changes or saves it.
"""

import re
from typing import Any

from nbformat import NotebookNode
from nbgrader import utils

from autograder.core.staleness import digest_of
from autograder.lessons.notebooks import defines

# grade_id -> the `mark` in doubt, and the digest of the `answer` that it was given for
Doubts = dict[str, dict[str, Any]]


def answers_on(page: NotebookNode) -> dict[str, str]:
    """For each graded cell of a marking page, a digest of the work that it judges."""
    responses = {
        cell.metadata.nbgrader.grade_id: _response(cell)
        for cell in page.cells
        if utils.is_solution(cell)
    }
    helpers = [
        c.source for c in page.cells if c.cell_type == "code" and "nbgrader" not in c.metadata
    ]
    digests = {}
    for cell in (c for c in page.cells if utils.is_grade(c) or utils.is_task(c)):
        name = cell.metadata.nbgrader.grade_id
        if name in responses:
            judged = [responses[name]]
        elif (answer := responses.get(name.removesuffix("-check"))) is not None:
            used = set(re.findall(r"[^\W\d]\w*", answer[:20_000]))
            judged = [answer, *(h for h in helpers if _defines_any(h, used))]
        else:  # a task or a test of the instructor's own
            judged = list(responses.values())
        digests[name] = digest_of(judged)
    return digests


def _response(cell: NotebookNode) -> str:
    untouched = cell.metadata.nbgrader.get("checksum") == utils.compute_checksum(cell)
    return "" if untouched else re.sub(r"(?:\s|&#10;)+(?=</pre>$|$)", "", cell.source)


def _defines_any(source: str, names: set[str]) -> bool:
    return any(defines(source, name) for name in names.intersection(re.findall(r"\w+", source)))


def mark_of(grade: Any) -> list[float | None] | None:
    given = grade.manual_score is not None or grade.extra_credit
    return [grade.manual_score, grade.extra_credit] if given else None


def in_doubt(grade: Any, doubts: Doubts) -> bool:
    # Formgrader clears the flag whenever a mark is saved.
    doubt = doubts.get(grade.name)
    return bool(doubt and grade.needs_manual_grade and mark_of(grade) == doubt["mark"])


def doubts_after(
    grades: list[Any], doubts: Doubts, before: dict[str, str], after: dict[str, str]
) -> Doubts:
    """When a page that showed the answers `before` is replaced by one that shows `after`."""
    found = {}
    for grade in (grade for grade in grades if mark_of(grade) and grade.name in after):
        marked = doubts[grade.name]["answer"] if in_doubt(grade, doubts) else before.get(grade.name)
        if marked != after[grade.name]:
            found[grade.name] = {"mark": mark_of(grade), "answer": marked}
    return found
