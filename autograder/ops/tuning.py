"""`tune`: sweep a builder's parameters, drop what is wrong, and rank the rest."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import Any

import numpy as np
import torch

from autograder.compiler import serialise
from autograder.compiler.assembly import assemble, can_assemble
from autograder.compiler.lowering import lower
from autograder.compiler.program import Program
from autograder.core import cards
from autograder.core.arguments import as_numpy
from autograder.core.findings import Finding, KernelError, fault
from autograder.core.isolation import isolated
from autograder.gpu import Bundle, Card, local_card, time_bundles
from autograder.grading import children
from autograder.grading.progress import Progress
from autograder.grading.speed import microseconds
from autograder.ops.building import keywords_for, open_parameters, stored
from autograder.simulator import simulate
from autograder.timing import estimate
from autograder.timing.sample import seeded_arguments

MOST_CONFIGURATIONS = 512
# Of a value's size plus the tensor's typical size, by the bytes of its type
_TOLERANCES = {1: 0.15, 2: 0.02, 4: 1e-3, 8: 1e-9}


@dataclass
class Configuration:
    values: dict[str, Any]  # of the parameters that were swept
    modelled: float | None = None  # seconds
    measured: float | None = None
    limit: str = ""
    dropped: Finding | None = None  # why

    def __str__(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.values.items()) or "as given"


@dataclass(repr=False)
class Tuning:
    gpu: str
    ranked: list[Configuration]  # measured ones first, by their times; then by the model's
    dropped: list[Configuration]
    card: str = ""  # that measured
    notes: list[str] = field(default_factory=list)

    @property
    def best(self) -> dict[str, Any]:
        if not self.ranked:
            raise ValueError(f"Every configuration was dropped.\n{self}")
        return dict(self.ranked[0].values)

    def __repr__(self) -> str:
        lines = [
            f"{each}: {microseconds(each.modelled or 0)} modelled on {self.gpu}"
            + (f", {microseconds(each.measured)} measured on {self.card}" if each.measured else "")
            for each in self.ranked
        ]
        lines += [f"{c}: dropped. {str(c.dropped).splitlines()[0]}" for c in self.dropped]
        return "\n".join([*lines, *self.notes])


def tune(
    builder: Callable[..., Any],
    /,
    *,
    small: Mapping[str, Any] | None = None,
    oracle: Callable[..., object] | None = None,
    arguments: Callable[..., Sequence[Any]] | None = None,
    tolerance: float | None = None,
    gpu: str | None = None,
    measure: int = 3,
    **keywords: Any,
) -> Tuning:
    """Try every combination of the `keywords` that are lists. The others go to the builder as is.

    Each is simulated with the keywords in `small` replaced, and compared with what `oracle` writes
    into the same arguments, or else with what most of them give. `arguments(**keywords)` makes the
    arguments where random ones will not do. The best `measure` are timed on the local card.
    """
    swept = {name: list(v) for name, v in keywords.items() if isinstance(v, list | range)}
    if not 0 < (count := prod(map(len, swept.values()))) <= MOST_CONFIGURATIONS:
        raise ValueError(f"That is {count:,} configurations. Give 1 to {MOST_CONFIGURATIONS}.")
    if both := sorted(set(small or ()) & set(swept)):
        raise ValueError(f"`{both[0]}` is swept, so `small` cannot replace it.")
    if missing := open_parameters(builder, {**(small or {}), **keywords}):
        raise TypeError(f"The builder also needs {', '.join(missing)}.")
    card = local_card() if measure and can_assemble() else None
    facts = cards.facts(gpu or _model_of(card))
    sweep = _Sweep(builder, keywords, small or {}, arguments, oracle, tolerance, facts)
    every = [Configuration(dict(zip(swept, v, strict=True))) for v in product(*swept.values())]
    result = Tuning(facts.name, [], [])
    with Progress() as progress:
        try:
            for each in _counted(every, progress, "Trying"):
                sweep.attempt(each)
        except KeyboardInterrupt:
            tried = sum(bool(each.modelled or each.dropped) for each in every)
            result.notes.append(f"Stopped after {tried} of {count} configurations.")
            card = None
        result.notes += [] if oracle else [sweep.drop_the_minority(every)]
        right = [each for each in every if each.modelled and not each.dropped]
        right.sort(key=lambda each: each.modelled or 0)
        for each in _counted(right[:measure] if card else [], progress, "Measuring"):
            assert card
            result.card = card.name
            result.notes += filter(None, [sweep.measure(each, card)])
    result.dropped = [each for each in every if each.dropped]
    result.ranked = sorted(right, key=lambda each: each.measured or np.inf)
    return result


def _model_of(card: Card | None) -> str:
    return next((name for name in cards.NAMES if card and name in card.name), "B200")


def _counted(items: list[Configuration], progress: Progress, doing: str) -> Iterator[Configuration]:
    from tqdm import tqdm

    for done, each in enumerate(items):
        bar = tqdm.format_meter(done, len(items), 0, bar_format="|{bar:20}| {n} of {total}")
        progress.show(f"{bar}  {doing} {each}")
        yield each


@dataclass
class _Sweep:
    builder: Callable[..., Any]
    keywords: Mapping[str, Any]
    small: Mapping[str, Any]
    arguments: Callable[..., Sequence[Any]] | None
    oracle: Callable[..., object] | None
    tolerance: float | None
    facts: cards.Facts
    # Without an oracle: each different result, and which of them each configuration gave
    results: list[list[Any]] = field(default_factory=list)
    result_of: dict[str, int] = field(default_factory=dict)

    def attempt(self, each: Configuration) -> None:
        try:
            self._verify(each)
            kernel = stored(self.builder, self._keywords(each, self.facts.sms))
            given = self.arguments(**self._keywords(each)) if self.arguments else ()

            def model() -> tuple[list[Finding], float, str]:
                modelled = estimate(serialise.load(kernel), *given, gpu=self.facts.name)
                return modelled.findings, modelled.seconds, modelled.limit

            findings, seconds, limit = _in_child(model, "Modelling the kernel")
            if findings:
                raise KernelError(findings[0])
            each.modelled, each.limit = seconds, limit
        except KernelError as error:
            each.dropped = error.finding

    def measure(self, each: Configuration, card: Card) -> str | None:
        """Why not, if it could not be."""
        try:
            kernel = stored(self.builder, self._keywords(each, card.sms))
            bundle = isolated(
                lambda: Bundle.of(assemble(serialise.load(kernel), card.arch)), "Assembling"
            )
            given = self._arguments(self._keywords(each), self._lowered(kernel, card.arch))
            each.measured = time_bundles(bundle, given).seconds
        except KernelError as error:
            return f"{each} was not measured on {card.name}. {str(error.finding).splitlines()[0]}"
        return None

    def drop_the_minority(self, every: list[Configuration]) -> str:
        votes = Counter(self.result_of.values()).most_common(2)
        if len(votes) == 2 and votes[0][1] == votes[1][1]:
            return "The configurations' results differ, with no majority. Give an `oracle`."
        for each in every:
            if not each.dropped and (own := self.result_of.get(str(each))) is not None:
                differs = self._difference(self.results[own], self.results[votes[0][0]])
                each.dropped = differs and _wrong(differs, "most configurations give") or None
        return "With no `oracle`, results were only compared with each other."

    def _verify(self, each: Configuration) -> None:
        keywords = self._keywords(each) | dict(self.small)
        kernel = stored(self.builder, keywords_for(self.builder, keywords, self.facts.sms))
        program = self._lowered(kernel, self.facts.arch)
        given = self._arguments(keywords, program)
        got, expected = _copies(given), _copies(given)
        if findings := simulate(program, *got, arch=program.arch).findings:
            advice = " Give `small` sizes to check results at." * (findings[0].kind == "limit")
            raise fault(findings[0].kind, findings[0].message + advice, *findings[0].locations)
        named = list(zip((p.name for p in program.params), got, strict=True))
        if not self.oracle:
            alike = (i for i, r in enumerate(self.results) if not self._difference(named, r))
            if (index := next(alike, len(self.results))) == len(self.results):
                self.results.append(named)
            self.result_of[str(each)] = index
            return
        self.oracle(*expected)
        if differs := self._difference(named, [("", tensor) for tensor in expected]):
            raise KernelError(_wrong(differs, "the oracle gives"))

    def _keywords(self, each: Configuration, sms: int = 0) -> dict[str, Any]:
        given = {**self.keywords, **each.values}
        return keywords_for(self.builder, given, sms) if sms else given

    def _lowered(self, kernel: str, arch: str) -> Program:
        return isolated(lambda: lower(serialise.load(kernel), arch), "Lowering the kernel")

    def _arguments(self, keywords: Mapping[str, Any], program: Program) -> Sequence[Any]:
        if self.arguments:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)  # the same data for every configuration
                return self.arguments(**keywords)
        try:
            return seeded_arguments(program, True)
        except KernelError as error:
            if error.finding.kind != "bad-arguments":
                raise
            raise ValueError("These arguments cannot be made up. Give `arguments`.") from None

    def _difference(self, got: list[Any], expected: list[Any]) -> str:
        for (name, own), (_, other) in zip(got, expected, strict=True):
            if not isinstance(own, torch.Tensor) or own.shape != other.shape:
                continue  # a scalar, or a buffer whose size is being tuned
            a, b = (as_numpy(tensor).astype(np.float64) for tensor in (own, other))
            share = _TOLERANCES[own.itemsize] * own.is_floating_point()
            share = share if self.tolerance is None else self.tolerance
            typical = np.sqrt(np.mean(b[np.isfinite(b)] ** 2)) if np.isfinite(b).any() else 0
            wrong = ~np.isclose(a, b, share, share * typical, equal_nan=True)
            if wrong.any():
                at = tuple(map(int, np.argwhere(wrong)[0]))
                count = f"{wrong.sum():,} of {wrong.size:,} elements of `{name}` differ"
                return f"{count}: `{name}{list(at)}` is {a[at]:.6g}, and {{}} {b[at]:.6g}."
        return ""


def _wrong(difference: str, rival: str) -> Finding:
    return Finding("wrong-result", difference.replace("{}", rival))


def _copies(arguments: Sequence[Any]) -> list[Any]:
    """As tensors, which is what an oracle expects."""

    def copied(argument: Any) -> Any:
        if isinstance(argument, np.ndarray):
            bits = torch.from_numpy(argument.view(f"int{8 * argument.itemsize}").copy())
            return bits.view(getattr(torch, argument.dtype.name))
        return argument.clone() if isinstance(argument, torch.Tensor) else argument

    return list(map(copied, arguments))


def _in_child(work: Callable[[], Any], doing: str) -> Any:
    with children.start(work, doing, capped=False) as child:
        return child.result(children.RUN_SECONDS)
