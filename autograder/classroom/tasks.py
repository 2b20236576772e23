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
    master: str = field(repr=False)  # its text, where the package's stored times will not do
    sandbox: str
    unseen: list[str]
    seconds: float
    grader: str
    strict: bool = False  # whether a hazard costs every point
    topics: dict[str, str] = field(default_factory=dict, repr=False)  # the class's own, as text


@dataclass(frozen=True)
class Verdict:
    """One exercise. A `share` of None means not graded, and `text` then says why."""

    share: float | None  # of the points
    text: str
    html: str = ""
    speed: float | None = None
    findings: list[str] = field(default_factory=list)  # their kinds
    nvrtc: str | None = None  # the version that assembled it
    causes: list[str] = field(default_factory=list)  # the findings' words
    fingerprint: list[list[str]] = field(default_factory=list)  # of its kernel
