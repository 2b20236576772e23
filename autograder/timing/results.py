"""What the time model says about a kernel."""

from collections import Counter
from dataclasses import dataclass, field

from autograder.core.findings import Finding, Location
from autograder.simulator.results import Launch, Step, Usage


@dataclass(frozen=True)
class Span:
    """A stretch of one row of the timeline, in seconds from the kernel's start.

    `row` is a warp role ("softmax (warps 0-3)", shown by its first warp) or an engine ("TMA load",
    "TMA store", "tensor core"). `kind` is compute, memory, wait, load, store, mma or unrecorded.
    """

    row: str
    kind: str
    start: float
    end: float
    label: str
    location: Location | None


@dataclass(frozen=True)
class Cause:
    """What `Estimate.limit` names: a unit of `utilisation`, "launch", or a kind of step on the
    critical path, such as "loads", "barriers" or the "arithmetic" of some warps."""

    kind: str
    warps: tuple[int, ...] = ()


@dataclass
class Estimate:
    """A modelled time, with the evidence. With findings, `seconds` is NaN."""

    gpu: str
    seconds: float = float("nan")
    findings: list[Finding] = field(default_factory=list)
    limit: str = ""  # what bounds the time, in a sentence
    flops: int = 0  # tensor and floating-point work executed
    hbm_bytes: int = 0
    peak_flops: float = 0.0  # per second: the roofline's flat roof
    peak_bandwidth: float = 0.0  # bytes per second: its slope
    utilisation: dict[str, float] = field(default_factory=dict)  # unit -> busy share
    l2_hit_rate: float = 0.0
    launch: Launch | None = None
    ctas_per_sm: int = 0
    # The counters of `Run` over the whole grid, and exp2_results, fma_results (per thread)
    counters: Counter[str] = field(default_factory=Counter)
    usage: list[Usage] = field(default_factory=list)
    trace: list[Step] = field(default_factory=list)  # first cluster; each warp in program order
    timeline: list[Span] = field(default_factory=list)  # the first CTA
    # Buffer name -> share of its bytes that the grid reads or writes. Missing where addresses
    # depend on values that only a run with real data gives.
    read_share: dict[str, float] = field(default_factory=dict)
    written_share: dict[str, float] = field(default_factory=dict)
    # Buffer name -> the byte offsets at which the clusters' first TMA loads from it start
    first_boxes: dict[str, list[int]] = field(default_factory=dict)
    cause: Cause = Cause("launch")
    unchecked: list[str] = field(default_factory=list)  # what it leans on that no card has shown
    prologue_seconds: float = 0.0  # before it first waits for the launch ahead of it

    @property
    def caution(self) -> str:
        """`unchecked` as a sentence, if there is anything in it."""
        return f"Not checked on a card: {'; '.join(self.unchecked)}." if self.unchecked else ""

    @property
    def tflops(self) -> float:
        return self.flops / self.seconds / 1e12

    @property
    def gigabytes_per_second(self) -> float:
        return self.hbm_bytes / self.seconds / 1e9

    @property
    def intensity(self) -> float:
        """FLOP per byte of HBM traffic: the place along the roofline."""
        return self.flops / max(self.hbm_bytes, 1)

    def __repr__(self) -> str:
        if self.findings:
            return "\n\n".join(finding.message for finding in self.findings)
        return (
            f"{self.seconds * 1e6:,.1f} µs modelled on {self.gpu}: {self.tflops:,.1f} TFLOP/s, "
            f"{self.gigabytes_per_second:,.0f} GB/s of HBM. {self.limit} {self.caution}"
        ).rstrip()
