"""What passes between the coordinator and a worker: plain data, in both directions."""

from dataclasses import dataclass, field
from typing import Any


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
    nvrtc: str | None = None  # the version that assembled it
