"""What is wrong with a kernel, and where."""

from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Literal, get_args

_PACKAGE = PurePath(__file__).parents[1]
Severity = Literal["fault", "hazard", "note"]

KINDS = {
    "not-started": "the answer still holds a `todo()`",
    "build-error": "the builder raised, or TVM refused to parse the kernel",
    "compile-error": "lowering or assembly refused the kernel",
    "crash": "the builder, the compiler or the card's process died",
    "bad-arguments": "the kernel's parameters do not fit the arguments",
    "unsupported": "an instruction or form that the simulator does not model",
    "limit": "more steps, time or memory than the stated limits allow",
    "resources": "more threads, registers, shared or tensor memory than the card has",
    "deadlock": "warps that can never continue",
    "barrier-uninitialised": "an mbarrier used before its initialisation is visible",
    "barrier-count": "arrivals that do not match a barrier's count",
    "barrier-bytes": "expected bytes that do not match the bytes delivered",
    "barrier-overrun": "a phase that can complete before the one before it was seen",
    "race": "two accesses, one a write, with nothing to order them",
    "register-race": "registers touched while an asynchronous MMA still uses them",
    "missing-fence": "threads and an asynchronous engine share memory without a fence",
    "uninitialised": "a read of memory that nothing has written",
    "out-of-bounds": "an access outside its buffer",
    "misaligned": "an address that is not a multiple of what the instruction needs",
    "divergent-collective": "a collective that only some of its threads reach",
    "tmem-leak": "tensor memory still allocated when the CTA ends",
    "tmem-unallocated": "tensor memory used before allocation or after it is freed",
    "invalid-instruction": "operands or a descriptor that the instruction does not allow",
    "trap": "a failed assertion, or a division by zero",
    "compiler-choice": "arithmetic whose result CUDA leaves to the compiler",
    "wrong-result": "outputs that differ from the oracle's",
    "input-changed": "an input that came back changed",
    "technique": "the exercise's technique is missing from what the kernel did",
    "slow": "slower than the reference",
}


@dataclass(frozen=True)
class Location:
    """A line of the author's source. `file` is a path, or the name of a notebook cell."""

    file: str
    line: int
    text: str = ""

    @property
    def in_course(self) -> bool:
        """Whether it is in the course's own helpers, and not the author's."""
        return PurePath(self.file).is_relative_to(_PACKAGE)

    @property
    def where(self) -> str:
        """As in "Cell In[7], line 4" or "kit/gemm.py, line 90"."""
        path = PurePath(self.file)
        return f"{path.relative_to(_PACKAGE) if self.in_course else path.name}, line {self.line}"


@dataclass(frozen=True)
class Evidence:
    """One party to a finding: who, on which line, and what they did there."""

    who: str
    location: Location | None
    what: str = ""


@dataclass(frozen=True)
class Finding:
    """One cause of failure. The first location is the line to look at first.

    A fault is wrong, hangs, is illegal or races. A hazard breaks a rule that cards usually
    forgive. A note costs nothing, and is kept apart from the findings. `rule` is a name from
    docs/isa-rules.md, where one kind covers several rules.
    """

    kind: str
    message: str
    locations: tuple[Location, ...] = ()
    # The message's first indented lines as data, one for each, so that a view can lay them out.
    evidence: tuple[Evidence, ...] = field(default=(), compare=False, repr=False, kw_only=True)
    severity: Severity = "fault"
    rule: str = ""

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"{self.kind!r} is not a kind of finding")
        if self.severity not in get_args(Severity):
            raise ValueError(f"{self.severity!r} is not a severity")

    @property
    def lines(self) -> list[int]:
        return [location.line for location in self.locations]

    def __str__(self) -> str:
        return self.message


class KernelError(Exception):
    """Carries a finding out of a step that cannot go on."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of a stack trace through our own code.
        return [self.finding.message]


def fault(
    kind: str, message: str, *locations: Location | None, evidence: tuple[Evidence, ...] = ()
) -> KernelError:
    known = dict.fromkeys(location for location in locations if location)
    return KernelError(Finding(kind, message, tuple(known), evidence=evidence))
