"""One lesson as a page: the student's notebook, with the outputs of the reference's run."""

import re
from collections import defaultdict, deque
from pathlib import Path

from markupsafe import Markup

from autograder.core.errors import CommandError
from autograder.lessons import Lesson
from autograder.lessons.cells import Cell
from autograder.lessons.notebooks import read_notebook
from autograder.study.website.running import Output, outputs_of
from autograder.study.website.spoilers import given_away, secret_lines
from autograder.views.theme import tag

SPOILER = "spoiler"  # a tag for a cell whose picture is itself the answer
_WITHHELD = "This output would give the answer away. In the notebook it shows your own answer."
_FIGURE = re.compile(r"!\[(.*)\]\((data:image/svg\+xml;base64,[\w+/=]+)\)", re.DOTALL)


def page(notebook: Path, master: Lesson | None) -> str:
    """MyST Markdown. All of the text comes from `notebook`; only outputs come from `master`."""
    shown = _outputs_by_source(master) if master else {}
    blocks = []
    for cell in read_notebook(notebook).cells:
        if cell.name.endswith("-question"):  # a place for an answer, or the button under it
            continue
        if cell.kind == "code":
            blocks.append(f"````python\n{cell.source}\n````")
            if (waiting := shown.get(cell.source)) and (outputs := waiting.popleft()):
                blocks.append(_raw(tag("div", outputs, class_="outputs")))
        elif figure := _FIGURE.fullmatch(cell.source):
            blocks.append(_raw(tag("img", alt=figure[1], src=figure[2], class_="figure")))
        else:
            blocks.append(re.sub(r"(\]\([^):]+)\.ipynb", r"\1.md", cell.source))
    return "\n\n".join(blocks) + "\n"


def _outputs_by_source(master: Lesson) -> dict[str, deque[list[Markup]]]:
    secrets, shown = secret_lines(master), defaultdict[str, deque[list[Markup]]](deque)
    for cell, outputs in outputs_of(master):
        drawn = _drawn(cell, outputs)
        if lines := given_away("".join(drawn), secrets):
            raise CommandError(
                f"{cell.file}, line {cell.line}: this cell's output shows `{lines[0]}`, from a "
                f'solution. Tag the cell "{SPOILER}" to keep its output off the site.'
            )
        shown[cell.source].append(drawn)
    return shown


def _drawn(cell: Cell, outputs: list[Output]) -> list[Markup]:
    if cell.role == "answer" or not outputs:
        return []
    if SPOILER in cell.tags:
        return [tag("p", _WITHHELD, class_="remark")]
    if cell.role == "test":
        # The rest of a report describes the answer, and its buttons need a kernel.
        scores = [o["text"] for o in outputs if re.fullmatch(r"[\d.]+", o.get("text", ""))]
        said = (f"The reference solution earns {float(score):g} points." for score in scores)
        return [tag("p", sentence, class_="remark") for sentence in said]
    return [Markup(o["html"]) if "html" in o else tag("pre", o["text"]) for o in outputs]


def _raw(html: Markup) -> str:
    return f"``````{{raw}} html\n\n{html}\n``````"
