"""One cell of a master or of a student's notebook."""

import re
from dataclasses import dataclass
from typing import Literal

Role = Literal["given", "answer", "test", "explore", "why", "question"]
CHECK_CALL = re.compile(r"""check\(\s*["']([\w.]+)["']\s*,\s*(\w+)\s*,?\s*\)""")


class LessonError(ValueError):
    """A master or a notebook that cannot be read. The message names the file and the cause."""


@dataclass(frozen=True)
class Cell:
    kind: str  # "code", "markdown" or "raw"
    source: str
    role: Role = "given"
    subject: str = ""  # the id of its exercise or question
    points: float = 0  # of a question
    file: str = ""  # what findings call it: a path, or a notebook and a cell number
    line: int = 1  # where `source` starts in `file`
    tags: tuple[str, ...] = ()
    name: str = ""  # in a notebook: its nbgrader id, or else its own


def grade_id(role: Role, subject: str) -> str:
    """The name of a graded cell in nbgrader, and its id in the notebook."""
    suffix = {"answer": "", "test": "-check", "question": "-question"}[role]
    return subject.replace(".", "-") + suffix
