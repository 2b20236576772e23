"""What passes between the coordinator and a worker: plain data, in both directions."""

import hashlib
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from autograder.core.files import PACKAGE

_DECIDING = ("compiler", "exercises", "grading", "kit", "lessons", "simulator", "timing")


@dataclass(frozen=True)
class Task:
    """Judge one notebook. A worker needs no file of the class."""

    cells: list[dict[str, Any]]  # the code cells, as fields of `Cell`
    exercises: dict[str, str]
    secret: str = field(repr=False)
    speed: str
    master: str = field(repr=False)  # its text, when speed is measured against the reference
    sandbox: str
    unseen: list[str]
    seconds: float
    grader: str


@dataclass(frozen=True)
class Verdict:
    """One exercise. A `share` of None means not graded, and `text` then says why."""

    share: float | None  # of the points
    text: str
    html: str = ""
    speed: float | None = None
    findings: list[str] = field(default_factory=list)  # their kinds


@cache
def grader_digest() -> str:
    """Of the code and data that decide a score."""
    digest = hashlib.sha256()
    for part in _DECIDING:
        for path in sorted((PACKAGE / part).rglob("*")):
            if path.suffix in (".py", ".json", ".toml") and ".ipynb_checkpoints" not in path.parts:
                digest.update(path.read_bytes())
    return digest.hexdigest()
