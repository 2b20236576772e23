"""The outcome of judging one answer."""

from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from autograder.core.findings import Finding
from autograder.grading import timelines
from autograder.grading.patterns import TileMap
from autograder.grading.producing import finding_from
from autograder.grading.speed import microseconds
from autograder.simulator.results import Launch, Run
from autograder.timing.results import Cause, Estimate, Span

FORMAT_VERSION = 1
_HEADINGS = {"fault": "", "hazard": "Hazard. ", "note": "Note, at no cost. "}


@dataclass(frozen=True)
class Part:
    """Results, one technique, or speed."""

    name: str
    score: float
    points: float
    remark: str = ""


@dataclass(frozen=True)
class Reference:
    """What students may know of the reference solution. Its spans have no source lines."""

    gpu: str
    seconds: float
    timeline: list[Span] = field(default_factory=list, repr=False)
    utilisation: dict[str, float] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"timeline": timelines.pack(self.timeline)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        spans = timelines.unpack(data["timeline"])
        return cls(data["gpu"], data["seconds"], spans, data["utilisation"])


@dataclass(frozen=True)
class Measured:
    """The timed kernel on a card, with the reference's time in the same run where there is one."""

    card: str
    seconds: float
    spread: float
    reference_seconds: float | None = None

    def __str__(self) -> str:
        rival = self.reference_seconds and f"; reference {microseconds(self.reference_seconds)}"
        own = f"{microseconds(self.seconds)} measured on {self.card} (spread {self.spread:.1%})"
        return f"{own}{rival or ''}"


@dataclass(repr=False)
class Report:
    id: str
    title: str
    parts: list[Part]
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    printed: str = ""  # by the answer, for `shape`
    # The first case, or the one that failed. Nothing here comes from a hidden case.
    shape: dict[str, Any] | None = None
    run: Run | None = None
    observed: Any = None
    tiles: TileMap | None = None
    # The timed shape, once the results are right.
    estimate: Estimate | None = None
    reference: Reference | None = None
    measured: Measured | None = None
    speed: float | None = None  # the reference's time over this answer's
    seconds: float = 0.0  # that the check took
    nvrtc: str | None = None  # the assembler's version, which sets register counts
    answer: Any = None  # set by `check` alone
    rule_notes: list[Finding] = field(default_factory=list)  # broken rules that cost nothing
    products: dict[int, str] = field(default_factory=dict)  # likewise: by seed, for the debugger
    failed_clusters: list[int] = field(default_factory=list)  # where only the timed shape failed

    @property
    def points(self) -> float:
        return sum(part.points for part in self.parts)

    @property
    def score(self) -> float:
        return self.points if self.passed else round(sum(part.score for part in self.parts), 2)

    @property
    def passed(self) -> bool:
        """Whether the answer earned full marks."""
        whole = all(part.score == part.points for part in self.parts)
        return self.correct and whole and not self.hazards

    @property
    def correct(self) -> bool:
        """Whether its results are right, whatever its hazards, technique and speed."""
        return all(f.severity == "hazard" or f.kind in ("technique", "slow") for f in self.findings)

    @property
    def met_the_task(self) -> bool:
        """Whether it is right, safe and written as the exercise asks, whatever its speed."""
        return all(finding.kind == "slow" for finding in self.findings)

    @property
    def hazards(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "hazard"]

    @property
    def started(self) -> bool:
        """False while the answer still holds a `todo()`."""
        return not self.findings or self.findings[0].kind != "not-started"

    @property
    def verdict(self) -> str:
        if self.correct and self.hazards:
            return "Right results, but not safe on a card"
        if self.correct:
            return "Passed" if self.passed else "Right results, with points to gain"
        return "Not passed" if self.started else "Not started"

    def __repr__(self) -> str:
        # nbgrader reads a test cell's plain-text output as its score.
        return repr(float(self.score))

    def __str__(self) -> str:
        lines = [f"{self.id}: {self.verdict}, {self.score:g} of {self.points:g} points"]
        for part in self.parts:
            remark = part.remark and f": {part.remark}"
            lines.append(f"  {part.score:g} of {part.points:g}  {part.name}{remark}")
        lines += [f"  {self.measured}"] if self.measured else []
        printed = [f"Your code printed:\n{self.printed}"] if self.printed else []
        found = (_HEADINGS[f.severity] + str(f) for f in [*self.findings, *self.rule_notes])
        return "\n\n".join(["\n".join(lines), *found, *self.notes, *printed])

    def to_json(self) -> dict[str, Any]:
        """Everything that the report shows. Traces, usage by line and the answer stay behind."""
        return {
            "version": FORMAT_VERSION,
            "score": self.score,
            "points": self.points,
            "passed": self.passed,
            **{name: getattr(self, name) for name in _PLAIN},
            "nvrtc": self.nvrtc,
            "parts": [asdict(part) for part in self.parts],
            "findings": [asdict(finding) for finding in self.findings],
            "rule_notes": [asdict(note) for note in self.rule_notes],
            "tiles": self.tiles and asdict(self.tiles),
            "estimate": self.estimate and _estimate_to_json(self.estimate),
            "reference": self.reference and self.reference.to_json(),
            "measured": self.measured and asdict(self.measured),
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        if data.get("version") != FORMAT_VERSION:
            raise ValueError(f"Report format {data.get('version')!r} is unknown to this version.")
        return cls(
            **{name: data[name] for name in _PLAIN},
            nvrtc=data.get("nvrtc"),
            parts=[Part(**part) for part in data["parts"]],
            findings=[finding_from(finding) for finding in data["findings"]],
            rule_notes=[finding_from(note) for note in data.get("rule_notes", [])],
            tiles=data["tiles"] and TileMap(**data["tiles"]),
            estimate=data["estimate"] and _estimate_from_json(data["estimate"]),
            reference=data["reference"] and Reference.from_json(data["reference"]),
            measured=data["measured"] and Measured(**data["measured"]),
        )


_PLAIN = ("id", "title", "notes", "printed", "shape", "speed", "seconds")


def _estimate_to_json(estimate: Estimate) -> dict[str, Any]:
    summary = replace(estimate, usage=[], trace=[], timeline=[], counters=Counter(), first_boxes={})
    counters = {name: int(count) for name, count in estimate.counters.items()}
    timeline = timelines.pack(estimate.timeline)
    return asdict(summary) | {"counters": counters, "timeline": timeline}


def _estimate_from_json(data: dict[str, Any]) -> Estimate:
    cause = data.get("cause") or asdict(Estimate.cause)
    return replace(
        Estimate(**data),
        cause=Cause(cause["kind"], tuple(cause["warps"])),
        launch=data["launch"] and Launch(**data["launch"]),
        counters=Counter(data["counters"]),
        timeline=timelines.unpack(data["timeline"]),
    )
