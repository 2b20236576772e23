"""The order between a kernel's launches.

A launch starts once all before it have finished, unless it is a dependent launch: that knows them
to be finished only after `griddepcontrol.wait`. So that this costs one entry of a clock, the events
of a finished launch all become steps of one actor, with the launch's number as their time.
"""

from typing import TYPE_CHECKING

from autograder.simulator.memories import GlobalMemory
from autograder.simulator.order import Clock, History, actor_of

if TYPE_CHECKING:
    from autograder.simulator.machine import Machine, Warp


class Stream:
    def __init__(self, history: History) -> None:
        self._history, self._actor = history, history.actor()
        self.machines: list[Machine] = []  # empty for a kernel of one launch
        self.at_start: Clock = {}  # what each warp of the running launch knows at first
        self.after_wait: Clock = {}
        self._ended = 0
        self._unmerged = 1  # the first event that still has its own actor
        self._waited = False
        self._triggers: dict[int, int] = {}  # CTA -> launches finished for sure when it triggered

    def adopt(self, machines: "list[Machine]") -> None:
        """Have the launches keep one record, and one shadow of each buffer."""
        first, self.machines = machines[0], machines
        first.narrowest["global"] = min(machine.narrowest["global"] for machine in machines)
        written = set().union(*(machine.written for machine in machines))
        memories = {b: GlobalMemory(first, b, b in written) for b in first.memories}
        for machine in machines:
            machine.stream, machine.history, machine.memories = self, self._history, memories
            machine.usage, machine.trace = first.usage, first.trace
            machine.verdicts, machine.published = first.verdicts, first.published

    def name(self, machine: "Machine") -> str:
        return f"launch {self.machines.index(machine) + 1} " if self.machines else ""

    def wait(self) -> Clock:
        self._waited = True
        return self.after_wait

    def trigger(self, warp: "Warp") -> None:
        """A CTA lets the next launch start as soon as any one of its threads says so."""
        known = warp.time_of(self._actor)
        self._triggers[warp.cta.number] = min(known, self._triggers.get(warp.cta.number, known))

    def begin(self, machine: "Machine") -> None:
        """Move on from the launch that has ended to `machine`'s."""
        # The next launch starts only after every CTA has triggered, or else has exited.
        at_exit = self._ended if self._waited else self.at_start.get(self._actor, 0)
        known = max(self._triggers.values(), default=at_exit)
        self._ended, self._waited, self._triggers = self._ended + 1, False, {}
        dependent = machine.program.plan.dependent
        # A dependent launch may also acquire what was released, so those actors keep their names.
        clocks = machine.published.values() if dependent else ()
        released = {actor_of(key) for clock in clocks for key in clock}
        events, self._unmerged = self._history.events[self._unmerged :], len(self._history.events)
        apart = {key: time for key, time in self.after_wait.items() if key != self._actor}
        earlier = dict(apart) if known == self._ended - 1 or not dependent else {}
        for event in events:
            if event.actor in released:
                apart[event.actor] = max(event.time, apart.get(event.actor, 0))
            else:
                event.actor, event.time = self._actor, self._ended
        self.after_wait = apart | {self._actor: self._ended}
        self.at_start = earlier | {self._actor: known if dependent else self._ended}
