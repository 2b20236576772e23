"""Finds the line that someone means, and a warp's visits to it."""

from collections.abc import Mapping, Sequence
from functools import cache

from autograder.core.findings import Location
from autograder.debugger.recording import Recording, Step, WarpLog
from autograder.debugger.trails import counters_at
from autograder.simulator.wording import plural, ranges

_MOST_LISTED = 8


class DebuggerError(LookupError):
    """The run has no such line, warp or name. The message says what it has."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]


class Lines:
    def __init__(self, recording: Recording) -> None:
        stacks = {step.line for step in recording.steps}
        ran = {location for line in stacks for location in line.stack}
        self.ran = sorted(ran, key=lambda location: (location.file, location.line))
        self.visits = cache(self._visits)

    def _visits(self, location: Location, warp: WarpLog) -> list[Step]:
        inside = (steps for stack, steps in warp.visits.items() if location in stack)
        return sorted(
            (s for steps in inside for s in steps if s.enters(location)), key=lambda s: s.time
        )

    def find(self, line: int | str, file: str = "") -> Location:
        """The author's lines come before the course's, unless `file` is part of a file's name."""
        within = [location for location in self.ran if file in location.where]
        if isinstance(line, str):
            wanted = line.strip().partition("\n")[0]
            found = [each for each in within if each.text == wanted]
            found = found or [each for each in within if wanted in each.text]
        else:
            found = [each for each in within if each.line == line]
        own = [each for each in found if not each.in_course]
        found = own or (found if file or isinstance(line, str) else [])
        if len(found) == 1:
            return found[0]
        if found:
            raise DebuggerError(
                f"Several lines fit {line!r}. Give more of its text, or its number and `file=`:"
                + _listed(found)
            )
        near = [each for each in within if not each.in_course] or within or self.ran
        if not isinstance(line, str):
            near = sorted(near, key=lambda each: abs(each.line - line))
        raise DebuggerError(
            f"No statement that ran begins on a line that fits {line!r}. A plain `def` runs while "
            "the kernel is built, so stop at the line that calls it. Lines that ran include:"
            + _listed(near)
        )

    def visit(
        self,
        location: Location,
        warps: Sequence[WarpLog],
        iteration: int,
        counters: Mapping[str, int],
    ) -> Step:
        """By the first of `warps` that makes it."""
        most, seen = 0, dict[str, set[int]]()
        for warp in warps:
            fitting = []
            for step in self.visits(location, warp):
                lane = 0 if step.mask is None else int(step.mask.argmax())
                values = counters_at(step, lane) if counters else {}
                for name, value in values.items():
                    seen.setdefault(name, set()).add(value)
                fitting += [step] * (counters.items() <= values.items())
            if -len(fitting) <= iteration < len(fitting):
                return fitting[iteration]
            most = max(most, len(fitting))
        place = f"{location.where} ({location.text})"
        if most:
            raise DebuggerError(f"{place} has {plural('iteration', range(most))}, not {iteration}.")
        if any(self.visits(location, warp) for warp in warps):
            loops = "; ".join(f"{name} is {ranges(values)}" for name, values in seen.items())
            wanted = ", ".join(f"{name}={value}" for name, value in counters.items())
            raise DebuggerError(f"{place} never runs with {wanted}. {loops or 'It is in no loop'}.")
        raise DebuggerError(f"{place} is run by other warps. Leave out `warp=` and `cta=`.")


def _listed(locations: Sequence[Location]) -> str:
    return "".join(f"\n  {each.where}   {each.text}" for each in locations[:_MOST_LISTED])
