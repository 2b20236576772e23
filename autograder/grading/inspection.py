"""What the timed kernel really did: all of the work, rightly, and with the exercise's technique."""

from dataclasses import dataclass, field
from random import Random

from autograder import simulator
from autograder.compiler.errors import located
from autograder.compiler.program import Program
from autograder.core.findings import Finding
from autograder.core.formulas import names_in
from autograder.exercises.dataflow import Dataflow, Traced, traced, without_idle_work
from autograder.grading.cases import machine_size
from autograder.grading.sampling import cooperates, run_sample
from autograder.grading.tensors import Arguments, input_changed
from autograder.simulator.flows import Flows
from autograder.timing.results import Estimate

# A spot check runs up to this many clusters, and fewer where they would exceed this much work.
_SPOT_CLUSTERS = 8
_SPOT_FLOPS = 300_000_000
_WHOLE = 1 - 1e-9
_MOST_IDLE_LINES = 4


@dataclass
class Inspection:
    findings: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    missing: list[Finding | None] = field(default_factory=list)  # for each technique
    compared: bool = True  # whether any of the results were
    clusters: list[int] = field(default_factory=list)  # that last ran by themselves

    @property
    def failed(self) -> bool:
        return any(finding.severity == "fault" for finding in self.findings)


class Inspector:
    _modelled: Estimate

    def __init__(self, program: Program, arguments: Arguments, random: Random) -> None:
        self._program, self._arguments, self._random = program, arguments, random
        self._exercise, self._shape = arguments.exercise, arguments.case.shape
        self._names = arguments.own_names(program)
        self._flows, self._found = Flows(), Inspection()
        self._blames_idle_work = False
        self._untried: list[int] | None = None

    def begin(self) -> None:
        """Make the spot check now, while the assembler works, if the model cannot change it."""
        program, least = self._program, self._exercise.minimum_tensor_flops(self._shape)
        if cooperates(program) or any(map(names_in, program.plan.sizes)):
            return
        if _spots(program.clusters, least) == 1 < program.clusters:
            self._untried = self._spot_check(program.clusters, least)
            self._arguments.poison()

    def inspect(self, modelled: Estimate) -> Inspection:
        found, untried, self._modelled = self._found, self._untried, modelled
        if left_out := self._data_left_out() or self._flops_left_out(self._modelled):
            return Inspection([left_out])
        if cooperates(self._program):
            self._shared_check()
        elif untried is None:
            clusters = modelled.launch.ctas // modelled.launch.cluster if modelled.launch else 0
            untried = self._spot_check(clusters, modelled.flops)
        if found.failed:
            return found
        idle_products, found.missing = self._judge_dataflow()
        if self._blames_idle_work and untried:
            # At a ragged edge, an instruction can be idle in one cluster and needed in the rest.
            self._run(sorted({min(untried), untried[0]}))
            if found.failed:
                return found
            idle_products, found.missing = self._judge_dataflow()
        found.findings[:0] = [idle_products] if idle_products else []
        return found

    def _data_left_out(self) -> Finding | None:
        exercise, modelled = self._exercise, self._modelled
        for name in (self._names[name] for name in exercise.outputs):
            if (share := modelled.written_share.get(name, 1)) < _WHOLE:
                return _lacking(f"leaves {_percent(1 - share)} of `{name}` never written.")
        for name in (self._names[name] for name in self._arguments.inputs):
            if modelled.written_share.get(name, 0) > 0:
                return input_changed(name)
            if exercise.reads_all_inputs and (share := modelled.read_share.get(name, 1)) < _WHOLE:
                return _lacking(
                    f"never reads {_percent(1 - share)} of `{name}`, which the result needs."
                )
        return None

    def _flops_left_out(self, modelled: Estimate) -> Finding | None:
        done = modelled.counters["tensor_flops"]
        if done >= (needed := self._exercise.minimum_tensor_flops(self._shape)):
            return None
        return _lacking(
            f"does {done:,} FLOP on the tensor cores, and the exercise needs {needed:,}."
        )

    def _spot_check(self, clusters: int, flops: float) -> list[int]:
        """Run some clusters with real data. Gives those that did not run."""
        arguments, count = self._arguments, _spots(clusters, flops)
        order = self._random.sample(range(clusters), clusters)
        if count > 1:  # the last cluster has the ragged edge
            order = sorted(order, key=lambda cluster: cluster != clusters - 1)
        arguments.poison()
        # Clusters that write nothing prove nothing, so go on to others.
        while order and all(arguments.unwritten(name).all() for name in self._exercise.outputs):
            chosen, order, count = sorted(order[:count]), order[count:], count * 4
            self._run(chosen)
            if self._found.failed:
                return order
        self._compare()
        return order

    def _shared_check(self) -> None:
        """The same where clusters build on each other's work, so that none can run alone."""
        sms = machine_size(self._exercise, self._shape)
        with self._flows.watching():
            sample = run_sample(self._program, self._arguments, sms, self._random)
        self._found.findings[:0] = sample.findings
        self._found.notes += sample.notes
        self._found.compared = sample.followed
        if not self._found.failed:
            self._compare()

    def _compare(self) -> None:
        arguments = self._arguments
        if wrong := arguments.changed_input() or arguments.sampled_mismatch(self._random):
            self._found.findings.insert(0, wrong)

    def _run(self, clusters: list[int]) -> None:
        arch, sms = self._exercise.arch, machine_size(self._exercise, self._shape)
        with self._flows.watching():
            run = simulator.simulate(
                self._program, *self._arguments, arch=arch, sms=sms, clusters=clusters
            )
        self._found.findings[:0] = run.findings
        self._found.notes += run.notes
        self._found.clusters = clusters

    def _judge_dataflow(self) -> tuple[Finding | None, list[Finding | None]]:
        """Tensor-core work that is lacking once idle work is left out, and each technique."""
        whole = traced(self._modelled, Dataflow(self._program, self._flows, self._names))
        busy = without_idle_work(whole)
        if lacking := self._flops_left_out(busy):
            return self._blaming(lacking, busy), []
        missing: list[Finding | None] = []
        for technique in self._exercise.techniques:
            # Idle work earns nothing, but it costs what it costs on a card.
            if words := technique.missing(whole, self._shape):
                missing.append(Finding("technique", words))
            elif words := technique.missing(busy, self._shape):
                missing.append(self._blaming(Finding("technique", words), busy))
            else:
                missing.append(None)
        return None, missing

    def _blaming(self, finding: Finding, busy: Traced) -> Finding:
        self._blames_idle_work = True
        largest = sorted(busy.idle, key=lambda use: -(use.flops or use.bytes or 128 * use.count))
        places = list(dict.fromkeys(use.location for use in largest if use.location))
        opening = f"{finding.message} What carries no input to the output does not count:"
        return located(finding.kind, opening, places[:_MOST_IDLE_LINES])


def _spots(clusters: int, flops: float) -> int:
    return min(max(int(_SPOT_FLOPS * clusters // max(flops, 1)), 1), _SPOT_CLUSTERS)


def _lacking(message: str) -> Finding:
    return Finding("wrong-result", f"At the timed shape, the kernel {message}")


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%" if share >= 1e-4 else "under 0.01%"
