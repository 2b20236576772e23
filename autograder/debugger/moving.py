"""A place in a recorded run, and the ways to move it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from autograder.core.findings import Location
from autograder.debugger.recording import Barrier, Recording, Step, WarpLog
from autograder.debugger.stops import DebuggerError, Lines
from autograder.debugger.trails import Write, counters_at
from autograder.simulator.wording import plural


class Rows(list[Any]):
    def __repr__(self) -> str:
        return "\n".join(map(str, self)) or "None."


class WarpState(NamedTuple):
    """`state` is not started, ready, waiting or finished."""

    cta: int
    warp: int
    state: str
    location: Location | None
    waits_for: str = ""

    def __str__(self) -> str:
        line = f" at {self.location.where}: {self.location.text}" if self.location else ""
        waiting = f"\n    for {self.waits_for}" * bool(self.waits_for)
        return f"CTA {self.cta} warp {self.warp} is {self.state}{line}{waiting}"


@dataclass(frozen=True, repr=False)
class Stop:
    """Where the chosen warp is. The line has not run yet, unless the warp is waiting in it."""

    warp: WarpState
    iteration: int  # how often it had reached this line before
    counters: dict[str, int]  # of the loops around the line
    lanes: list[int]

    @property
    def location(self) -> Location | None:
        return self.warp.location

    @property
    def particulars(self) -> str:
        parts = [f"iteration {self.iteration}", *(f"{n}={v}" for n, v in self.counters.items())]
        parts += [plural("lane", self.lanes)] * (len(self.lanes) < 32)
        return ", ".join(parts) if self.location else ""

    def __repr__(self) -> str:
        return f"{self.warp}\n    {self.particulars}".rstrip()


class Cursor:
    """A moment of the run, and the warp that it is seen from."""

    def __init__(self, recording: Recording) -> None:
        self.recording, self.lines = recording, Lines(recording)
        self.time, self.chosen = recording.steps[0].time, recording.steps[0].warp
        self.view: Any = None  # a widget, once one shows it

    def _move(self, time: int, warp: WarpLog) -> Stop:
        self.time, self.chosen = time, warp
        if self.view:
            self.view.moved()
        return self.where()

    def go_to(self, place: Write | Step) -> Stop:
        """Stop before one of a trail's writes."""
        if not (step := place.step if isinstance(place, Write) else place):
            raise DebuggerError("No line wrote this value, so there is nowhere to go.")
        return self._move(step.time, step.warp)

    def stop_at(
        self,
        line: int | str | Location,
        *,
        cta: int | None = None,
        warp: int | None = None,
        iteration: int = 0,
        after: bool = False,
        file: str = "",
        launch: int | None = None,
        **counters: int,
    ) -> Stop:
        """Stop before a line, given by its number or some of its text, or just `after` it.

        `iteration` counts a warp's visits to the line from 0, or back from -1. `k=2` counts only
        those where the loop counter `k` is 2. The CTA and the warp stay, if they run the line.
        """
        location = line if isinstance(line, Location) else self.lines.find(line, file)
        warps = sorted(
            self._warps(cta, warp, launch),
            key=lambda w: (w.cta is not self.chosen.cta, w is not self.chosen),
        )
        step = self.lines.visit(location, warps, iteration, counters)
        if not after:
            return self.go_to(step)
        later = (s for s in step.warp.steps if s.time > step.time)
        past = next((s for s in later if location not in s.line.stack or s.enters(location)), None)
        return self._move(past.time if past else self.recording.end, step.warp)

    def select(
        self, cta: int | None = None, warp: int | None = None, launch: int | None = None
    ) -> Stop:
        """Look at another warp now, or at its first line if its CTA has not begun."""
        now = self.chosen
        chosen = min(
            self._warps(cta, warp, launch),
            key=lambda w: (
                w.cta is not now.cta,
                w.cta.launch != now.cta.launch,
                w.index != now.index,
            ),
        )
        begun = any(w.step_at(self.time) for w in chosen.cta.warps) or not chosen.steps
        return self._move(self.time if begun else chosen.steps[0].time, chosen)

    def _warps(self, cta: int | None, warp: int | None, launch: int | None) -> list[WarpLog]:
        warps = [each for log in self.recording.ctas for each in log.warps]
        for noun, wanted, number in (
            ("launch", launch, lambda w: w.cta.launch),
            ("CTA", cta, lambda w: w.cta.number),
            ("warp", warp, lambda w: w.index),
        ):
            if not (kept := [each for each in warps if wanted in (None, number(each))]):
                known = plural(noun, map(number, warps))
                raise DebuggerError(f"The run has {known}, and no {noun} {wanted!r}.")
            warps = kept
        return warps

    def _stops(self, into: bool) -> list[Step]:
        steps = self.chosen.steps
        return [s for s in steps if into or not s.line.own or s.enters(s.line.own)]

    def step(self, count: int = 1, *, into: bool = False) -> Stop:
        """Run until the chosen warp reaches its next line. `into` stops in the kit too."""
        if count < 1:
            return self.back(-count, into=into) if count else self.where()
        later = [step.time for step in self._stops(into) if step.time > self.time]
        last = self.recording.end if self.where().warp.state != "finished" else self.time
        ends = later and not self.chosen.steps[-1].line.stack
        time = later[count - 1] if count <= len(later) else later[-1] if ends else last
        return self._move(time, self.chosen)

    def back(self, count: int = 1, *, into: bool = False) -> Stop:
        """Undo the run as far as the chosen warp's previous line."""
        if count < 1:
            return self.step(-count, into=into)
        earlier = [step.time for step in self._stops(into) if step.time < self.time]
        return self._move(earlier[-count:][0] if earlier else self.time, self.chosen)

    def to_start(self) -> Stop:
        return self.go_to((self.chosen.steps or self.recording.steps)[0])

    def to_end(self) -> Stop:
        return self._move(self.recording.end, self.chosen)

    def where(self) -> Stop:
        state, step = self._state_of(self.chosen), self.chosen.step_at(self.time)
        if not step or not step.line.own:
            return Stop(state, 0, {}, [])
        visits = self.lines.visits(step.line.own, self.chosen)
        lanes = np.arange(32) if step.mask is None else step.mask.nonzero()[0]
        iteration = sum(visit.time <= self.time for visit in visits) - 1
        return Stop(state, iteration, counters_at(step, int(lanes[0])), lanes.tolist())

    def _state_of(self, warp: WarpLog) -> WarpState:
        step, waits_for = (
            warp.step_at(self.time),
            warp.cta.cluster.at(self.time).waits.get(warp, ""),
        )
        if not step:
            return WarpState(warp.cta.number, warp.index, "not started", None)
        state = "finished" if not step.line.stack else "waiting" if waits_for else "ready"
        return WarpState(warp.cta.number, warp.index, state, step.line.own, waits_for)

    def warps(self) -> Rows:
        """Each warp of the chosen cluster: its line, and what it waits for."""
        ctas = self.chosen.cta.cluster.ctas
        return Rows(self._state_of(warp) for cta in ctas for warp in cta.warps)

    def barriers(self) -> list[Barrier]:
        """The chosen cluster's barriers that have been set up or used."""
        return Rows(self.chosen.cta.cluster.at(self.time).barriers)
