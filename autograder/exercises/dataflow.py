"""Which of a kernel's instructions carry its inputs to its outputs.

Values and registers are followed in the program. Shared and tensor memory are followed in a run,
where it is known whose bytes each read found. A value also flows into whatever it addresses or
guards. An instruction is idle if it is on no path from an input to an output.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from autograder.compiler.program import (
    Branch,
    Instruction,
    Loop,
    Op,
    Program,
    Read,
    Register,
    Statement,
    Value,
    Write,
    walk,
)
from autograder.core.findings import Location
from autograder.simulator import costs
from autograder.simulator.flows import Flows
from autograder.simulator.results import Usage
from autograder.timing.results import Estimate

Node = Hashable
Site = tuple[Location | None, str]  # a line, and a family of instructions
_EXCHANGES = ("shfl", "redux", "movmatrix")  # these move data, and count no bytes
_TOTALS = ("count", "bytes", "sectors", "wavefronts", "ideal_wavefronts", "flops")


class Dataflow:
    """`names` gives the kernel's own name for each of the exercise's arguments."""

    def __init__(self, program: Program, flows: Flows, names: Mapping[str, str]) -> None:
        self.names, self._flows = names, flows
        self._sources: dict[Node, list[Node]] = defaultdict(list)
        self.launches = (program, *program.later)
        for launch in self.launches:
            self._follow(launch.body, {}, None)
        for writer, reader in flows.through_memory():
            self._sources[reader].append(writer)
        self._users: dict[Node, list[Node]] = defaultdict(list)
        for node, sources in self._sources.items():
            for source in sources:
                self._users[source].append(node)
        # A store to a workspace counts only if something reads that workspace.
        seen = set(names.values()).union(*flows.arguments_read.values())
        self._stores = {op for op, written in flows.arguments_written.items() if written & seen}
        needed = _reached(self._stores, self._sources)
        self._busy = (needed & _reached(flows.arguments_read, self._users)) | self._stores

    def busy_shares(self) -> dict[Site, float]:
        """For each site that ran, the share of its executions whose instruction is not idle."""
        ran, busy = Counter[Site](), Counter[Site]()
        for (op, family), count in self._flows.executions.items():
            ran[op.location, family] += count
            busy[op.location, family] += count * (op in self._busy)
        return {site: busy[site] / count for site, count in ran.items()}

    def bypass(self, argument: str, families: Collection[str]) -> Instruction | None:
        """A load of the argument whose data reach an output through none of the families."""
        flows = self._flows
        barred = {op for op, family in flows.executions if family in families}
        around = _reached(self._stores, self._sources, barred)
        loads = (op for op, read in flows.arguments_read.items() if self.names[argument] in read)
        return next((op for op in loads if op in around), None)

    def _follow(self, block: list[Statement], held: dict[Register, Node], guard: Node) -> None:
        """`held` is what each register holds, and `guard` what decides that the block runs."""
        sources = self._sources
        for statement in block:
            match statement:
                case Op(out=out):
                    sources[out] += _deciding(statement)
                case Read(out, register):
                    sources[out].append(held.get(register))
                case Write(register, value):
                    held[register] = statement
                    sources[statement] += (value, guard)
                case Instruction():
                    sources[statement] += (*_operands(statement), guard)
                    for out in statement.outs:
                        sources[out].append(statement)
                case Branch():
                    sources[statement] += (statement.condition, guard)
                    other = dict(held)
                    self._follow(statement.then, held, statement)
                    self._follow(statement.otherwise, other, statement)
                    for register in _written(statement):
                        sources[statement, register] += (held.get(register), other.get(register))
                        held[register] = statement, register
                case Loop():
                    self._follow_loop(statement, held, guard)

    def _follow_loop(self, loop: Loop, held: dict[Register, Node], guard: Node) -> None:
        self._sources[loop] += (loop.condition, guard)
        changed = _written(loop)
        for register in changed:
            self._sources[loop, register].append(held.get(register))
            held[register] = loop, register
        self._follow(loop.head, held, loop)
        inside = dict(held)
        self._follow(loop.body, inside, loop)
        for register in changed:
            self._sources[loop, register].append(inside[register])


def _written(statement: Statement) -> set[Register]:
    return {inner.register for inner in walk([statement]) if isinstance(inner, Write)}


def _deciding(op: Op) -> tuple[Value, ...]:
    """The arguments that the result depends on: not x in `0 * x` or `x - x`."""
    name, (first, *rest) = op.name.partition(".")[0], op.args
    if name in ("mul", "fma", "and") and any(arg.constant == 0 for arg in op.args[:2]):
        return op.args[2:]
    return () if name in ("sub", "xor") and rest == [first] else op.args


def _operands(op: Instruction) -> Iterable[Value]:
    keeps_sums = op.operands.get("scale_d")
    if isinstance(keeps_sums, Value) and keeps_sums.constant == 0:
        return replace(op, operands=op.operands | {"d": []}).inputs()
    return op.inputs()


def _reached(
    starts: Iterable[Node], edges: Mapping[Node, list[Node]], barred: Collection[Node] = ()
) -> set[Node]:
    reached, pending = set[Node](), list(starts)
    while pending:
        node = pending.pop()
        if node not in reached and node not in barred:
            reached.add(node)
            pending += edges.get(node, ())
    return reached


@dataclass(repr=False)
class Traced(Estimate):
    """An estimate that knows the kernel's dataflow. `idle` is the usage that was left out."""

    dataflow: Dataflow | None = None
    idle: list[Usage] = field(default_factory=list)


def traced(estimate: Estimate, dataflow: Dataflow) -> Traced:
    return Traced(**vars(estimate), dataflow=dataflow)


def without_idle_work(whole: Traced) -> Traced:
    """What is left if idle instructions count for nothing. A line that did not run is kept."""
    assert whole.dataflow
    shares = whole.dataflow.busy_shares()

    def share(usage: Usage) -> float:
        moves_data = usage.bytes or usage.flops or usage.instruction in _EXCHANGES
        return shares.get((usage.location, usage.instruction), 1) if moves_data else 1

    idle = [usage for usage in whole.usage if share(usage) < 1]
    gone = {(usage.location, usage.instruction) for usage in idle if not share(usage)}
    usage = _scaled(whole.usage, share)
    # A span names no family, so it goes only if its line does nothing else.
    silent = {place for place, _ in gone} - {use.location for use in usage}
    counters = whole.counters.copy()
    counters.subtract(costs.totals(whole.usage) - costs.totals(usage))
    return replace(
        whole,
        idle=idle,
        usage=usage,
        counters=counters,
        trace=[step for step in whole.trace if (step.location, step.instruction) not in gone],
        timeline=[span for span in whole.timeline if span.location not in silent],
    )


def _scaled(usages: list[Usage], share: Callable[[Usage], float]) -> list[Usage]:
    return [
        replace(usage, **{name: round(getattr(usage, name) * kept) for name in _TOTALS})
        for usage in usages
        if (kept := share(usage))
    ]
