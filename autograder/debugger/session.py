"""The debugger: what can be read at a place in a recorded run, and where it came from."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
import torch

from autograder.core.findings import Finding
from autograder.debugger import reading
from autograder.debugger.dataflow import InMemory, InRegister, Spot
from autograder.debugger.moving import Cursor, Stop
from autograder.debugger.reading import Tensor
from autograder.debugger.recording import Recording
from autograder.debugger.stops import DebuggerError
from autograder.debugger.tracing import Tracer
from autograder.debugger.trails import Trail
from autograder.isa.types import FLOATS
from autograder.simulator.wording import plural


class Comparison(NamedTuple):
    expected: np.ndarray
    wrong: np.ndarray


class Debugger(Cursor):
    """A finished run that can be looked at from any moment, as one warp sees it.

    `debugger["name"]` gives a variable, a buffer or an argument as a torch tensor.
    """

    def __init__(
        self,
        recording: Recording,
        sources: Mapping[str, list[str]],
        arguments: Mapping[str, Tensor],
        comparisons: Mapping[str, Comparison],
        title: str,
    ) -> None:
        super().__init__(recording)
        self.sources, self.title = sources, title
        self.arguments, self.comparisons = arguments, comparisons
        self.findings: list[Finding] = recording.run.findings
        self.printed = recording.run.printed
        self.tracer = Tracer(list(arguments.values()))

    def __repr__(self) -> str:
        return "\n\n".join([self.title, *map(str, self.findings), repr(self.where())])

    def to_finding(self, number: int = 0) -> Stop:
        """Go to where a finding showed. For a wrong result, that is the first wrong store."""
        if not self.findings:
            raise DebuggerError("The run has no findings.")
        if not 0 <= number < len(self.findings):
            raise DebuggerError(f"The run has {plural('finding', range(len(self.findings)))}.")
        finding, recording = self.findings[number], self.recording
        if step := recording.found_at.get(finding):
            return self.go_to(step)
        if finding.kind == "wrong-result":
            write = self.follow()[0]
            return self.go_to(write) if write.step else self.to_end()
        # The run ended here, so choose a warp that is at one of the finding's lines, or ran it.
        last = recording.steps[-1].warp
        warps = [last, *(warp for cta in last.cta.cluster.ctas for warp in cta.warps)]
        there = (
            warp
            for recent in (-1, 0)
            for place in finding.locations
            for warp in warps
            if any(
                (own := s.line.own) and (own.file, own.line) == (place.file, place.line)
                for s in warp.steps[recent:]
            )
        )
        return self._move(recording.end, next(there, last))

    def visible(self) -> dict[str, Tensor]:
        return {**self.arguments, **reading.visible(self.chosen, self.time)}

    def names(self) -> list[str]:
        """All that can be read here."""
        return list(self.visible())

    def variables(self) -> dict[str, torch.Tensor]:
        """The chosen warp's scalars, each with a value for every lane."""
        scalars = (name for name, tensor in self.visible().items() if not tensor.declaration.shape)
        return {name: self[name] for name in scalars}

    def tensor(self, name: str) -> Tensor:
        """`cta.sums` may be known as `cta_sums` or `sums`, since TVM keeps only some names."""
        visible = self.visible()
        spelt = {known.replace(".", "_"): known for known in visible}
        parts = str(name).split(".")
        for wanted in ("_".join(parts[first:]) for first in range(len(parts))):
            ending = [known for flat, known in spelt.items() if flat.endswith(f"_{wanted}")]
            if wanted in spelt or len(ending) == 1:
                return visible[spelt.get(wanted) or ending[0]]
        near = get_close_matches(str(name), visible, 1)
        raise DebuggerError(
            f"Nothing is called {name!r} here"
            + (f": did you mean {near[0]!r}? " if near else ". ")
            + f"This warp has {', '.join(visible)}. A variable exists once its line has run."
        )

    def __getitem__(self, name: str) -> torch.Tensor:
        return _to_torch(reading.read(self.tensor(name), self.chosen, self.time))

    def by_thread(self, name: str, warps: Iterable[int] | None = None) -> torch.Tensor:
        """A variable in all threads of the warpgroup, or of `warps`, as each reaches this line."""
        declaration, first = self.tensor(name).declaration, self.chosen.index // 4 * 4
        if declaration.space != "register" or declaration.group:
            return self[name]
        own, parts = self.chosen.cta, []
        for index in range(first, min(first + 4, len(own.warps))) if warps is None else warps:
            (other,) = self._warps(own.number, index, own.launch)
            time = reading.same_place(other, self.chosen, self.time)
            if not (tensor := reading.visible(other, time).get(declaration.name)):
                raise DebuggerError(
                    f"Warp {index} has no {name!r} here. Choose some with `warps=`."
                )
            parts.append(reading.read(tensor, other, time))
        return _to_torch(np.ma.concatenate(parts))

    @property
    def results(self) -> dict[str, torch.Tensor]:
        """The arguments as the run left them."""
        tensors, end = self.arguments.items(), self.recording.end
        return {name: _to_torch(reading.read(t, self.chosen, end)) for name, t in tensors}

    @property
    def expected(self) -> dict[str, torch.Tensor]:
        return {name: torch.tensor(each.expected) for name, each in self.comparisons.items()}

    def wrong(self, name: str = "") -> list[tuple[int, ...]]:
        """The indices of an output's wrong elements."""
        return list(map(tuple, np.argwhere(self.comparisons[self._output(name)].wrong).tolist()))

    def _output(self, name: str) -> str:
        if not self.comparisons:
            raise DebuggerError(
                "Nothing is known to be wrong: give `debug` the `expected=` values."
            )
        if name and name not in self.comparisons:
            raise DebuggerError(f"Only {', '.join(self.comparisons)} can be wrong, not {name!r}.")
        return name or max(self.comparisons, key=lambda n: bool(self.comparisons[n].wrong.any()))

    def follow(self, name: str = "", *index: Any, lane: int | None = None) -> Trail:
        """Who wrote an element, and from what, as far back as it goes.

        With no index it is the first wrong element. An argument is followed from the end of the
        run, and anything else from here. A thread's own variable is followed in `lane`.
        """
        index = tuple(index[0]) if len(index) == 1 and np.ndim(index[0]) else index
        if not name or not index and name in self.comparisons:
            name = self._output(name)
            if not (wrong := self.comparisons[name].wrong).any():
                raise DebuggerError(
                    f"No element of `{name}` is wrong. Give an index to follow one."
                )
            index = np.unravel_index(wrong.argmax(), wrong.shape)
        tensor = self.tensor(name)
        shape = tensor.declaration.shape
        if len(index) != len(shape) or not all(
            -n <= int(i) < n for i, n in zip(index, shape, strict=True)
        ):
            given = tuple(map(int, index))
            raise DebuggerError(f"`{name}` has shape {shape}, and no element {given}.")
        element = int(np.ravel_multi_index(tuple(map(int, index)), shape, "wrap")) if shape else 0
        trail = self.tracer.trail(self._spot(tensor, element, lane))
        if comparison := self.comparisons.get(tensor.declaration.name):
            right = reading.shown(comparison.expected.flat[element])
            verdict = f"should be {right}" if comparison.wrong.flat[element] else "is right"
            trail.summary = f"`{trail[0].name}` {verdict}. {trail.summary}".strip()
        return trail

    def _spot(self, tensor: Tensor, element: int, lane: int | None) -> Spot:
        declaration, warp, time = tensor.declaration, self.chosen, self.time
        offset, size = tensor.start + int(declaration.bits_at(element)) // 8, declaration.itemsize
        if tensor.store:
            time = self.recording.end if declaration.space == "global" else time
            return InMemory(tensor.store, offset, size, time)
        if declaration.group:
            first = warp.index * 32 // declaration.group * declaration.group
            index, lane = divmod(first + int(declaration.threads[element]), 32)
            warp = warp.cta.warps[index]
            time = reading.same_place(warp, self.chosen, time)
        elif lane is None:
            lane = next(iter(self.where().lanes), 0)
        if not 0 <= lane < 32:
            raise DebuggerError(f"A warp has lanes 0 to 31, and no lane {lane}.")
        cell, offset = divmod(offset, reading.bytes_in(tensor.registers[0].dtype))
        return InRegister(warp, lane, tensor.registers[cell], offset, size, time)

    def first_nan(self) -> Trail:
        """Follow a NaN or an infinity to the line that first made one, and stop there.

        It is one that reached an output, if any did: masks make infinities on purpose.
        """
        spot = self._non_finite_output() or self._non_finite_variable()
        if not spot:
            return Trail(
                [], "No output or variable ever holds a NaN or an infinity.", self.tracer.trail
            )
        trail = self.tracer.trail(spot)
        if spot.time < self.recording.end:
            trail.summary = f"No output is NaN or infinite. {trail.summary}"
        if stop := next((write for write in reversed(trail) if write.step), None):
            self.go_to(stop)
        return trail

    def _non_finite_output(self) -> Spot | None:
        for name, tensor in self.arguments.items():
            store, declaration = tensor.store, tensor.declaration
            if store and store.writes and declaration.dtype in FLOATS:
                written = np.zeros(store.data.size, bool)
                for write in store.writes:
                    written[write.addresses()] = True
                values = reading.read(tensor, self.chosen, self.recording.end).data.ravel()
                suspects = ~np.isfinite(values)
                if name in self.comparisons:
                    suspects &= self.comparisons[name].wrong.ravel()
                (elements,) = suspects.nonzero()
                if (strange := elements[written[declaration.bits_at(elements) // 8]]).size:
                    return self._spot(tensor, int(strange[0]), None)
        return None

    def _non_finite_variable(self) -> Spot | None:
        records = [r for cta in self.recording.ctas for warp in cta.warps for r in warp.assignments]
        for record in sorted(records, key=lambda record: record.time):
            for register, value in zip(record.about.registers, record.values, strict=True):
                if register.dtype in FLOATS and not (finite := np.isfinite(value)).all():
                    lanes = record.lanes[~np.broadcast_to(finite, 32)[record.lanes]]
                    if lanes.size:
                        size = reading.bytes_in(register.dtype)
                        return InRegister(
                            record.warp, int(lanes[0]), register, 0, size, record.time + 1
                        )
        return None


def _to_torch(values: Any) -> torch.Tensor:
    """What was never set is NaN, or -1 for an integer. Torch has few unsigned operations."""
    name = values.dtype.name
    if name not in FLOATS:
        return torch.tensor(
            values.filled(False) if name == "bool" else values.astype(np.int64).filled(-1)
        )
    wide = torch.tensor(values.astype(np.float64).filled(np.nan))
    return wide.to(getattr(torch, name) if values.itemsize > 1 else torch.float32)
