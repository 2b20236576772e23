"""The writes that led to a value, as a learner reads them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from autograder.core.findings import Location
from autograder.debugger import reading
from autograder.debugger.dataflow import Spot
from autograder.debugger.reading import shown
from autograder.debugger.recording import Step


@dataclass
class Input:
    """A value that a line read. For a block, such as an MMA's operand, `value` is None."""

    name: str
    value: Any
    remark: str = ""
    spot: Spot | None = field(default=None, repr=False)  # one element, of a block
    rank: tuple[Any, ...] = field(default=(), repr=False)  # the lowest is followed by default
    sample: Any = field(default=None, repr=False)  # the value at `spot`

    def __str__(self) -> str:
        text = self.name if self.value is None else f"{self.name} = {shown(self.value)}"
        return f"{text} ({self.remark})" if self.remark else text


@dataclass(repr=False)
class Write:
    """One thread gave `name` its value on one line. With no `step`, nothing had written it."""

    name: str
    value: Any
    step: Step | None = field(default=None, repr=False)
    lane: int = 0
    counters: dict[str, int] = field(default_factory=dict)  # of the loops around the line
    inputs: list[Input] = field(default_factory=list)
    remark: str = ""

    @property
    def location(self) -> Location | None:
        return self.step.line.own if self.step else None

    @property
    def lines(self) -> list[Location]:
        """The line that ran, after the call that led to it. One of them is the author's."""
        return lines_at(self.step) if self.step else []

    @property
    def cta(self) -> int | None:
        return self.step.warp.cta.number if self.step else None

    @property
    def thread(self) -> int | None:
        return self.step.warp.index * 32 + self.lane if self.step else None

    @property
    def who(self) -> str:
        if not self.step:
            return ""
        counters = "".join(f", {name}={count}" for name, count in self.counters.items())
        warp = f"warp {self.step.warp.index}, lane {self.lane}"
        return f"CTA {self.cta} thread {self.thread} ({warp}){counters}"

    def described(self, places: list[Location]) -> str:
        lines = [f"{self.name} = {shown(self.value)}   {self.who}".rstrip()]
        lines += [f"    {place.where}   {place.text}" for place in places]
        lines += [f"    {self.remark}"] * bool(self.remark)
        return "\n".join(lines + [f"    from {each}" for each in self.inputs])

    def __repr__(self) -> str:
        return self.described(self.lines)


@dataclass(repr=False)
class Trail(Sequence[Write]):
    """The writes that led to a value, the last first. Each is the source of the one before."""

    writes: list[Write]
    summary: str
    trace: "Callable[[Spot], Trail]"
    origin: Write | None = None  # where a NaN or an infinity was first made

    def __len__(self) -> int:
        return len(self.writes)

    def __getitem__(self, index: Any) -> Any:
        part = self.writes[index]
        return Trail(part, "", self.trace) if isinstance(index, slice) else part

    def lines_of(self, number: int) -> list[Location]:
        """A write's lines, without a call that the write above has shown."""
        lines = self.writes[number].lines
        repeated = number and lines[:-1] == self.writes[number - 1].lines[:-1]
        return lines[-1:] if repeated else lines

    def follow(self, name: str) -> "Trail":
        """Take another way back: the first input whose name starts with `name`."""
        inputs = [each for write in self.writes for each in write.inputs if each.spot]
        named = [i for i in inputs if name in (i.name, i.name.partition("[")[0])]
        if not (named := named or [i for i in inputs if i.name.startswith(name)]):
            names = ", ".join(dict.fromkeys(i.name.partition("[")[0] for i in inputs)) or "none"
            raise KeyError(f"No input of this trail is called {name!r}. Its inputs: {names}.")
        assert named[0].spot
        return self.trace(named[0].spot)

    def __repr__(self) -> str:
        writes = [write.described(self.lines_of(n)) for n, write in enumerate(self.writes)]
        return "\n".join([self.summary] * bool(self.summary) + writes)


def lines_at(step: Step) -> list[Location]:
    own, stack = step.line.own, step.line.stack
    if not own:
        return []
    outer = [own] if own != stack[-1] else [each for each in stack[-2:-1] if not each.in_course]
    return [*outer, stack[-1]]


def counters_at(step: Step, lane: int) -> dict[str, int]:
    records = (r for r in step.warp.declarations if r.time < step.time)
    latest = {r.about.declaration: r for r in records if r.about.declaration in step.line.loops}
    values = (reading.by_lane(reading.tensor_of(r), step.warp, step.time) for r in latest.values())
    return {d.name: int(value.data[lane, 0]) for d, value in zip(latest, values, strict=True)}
