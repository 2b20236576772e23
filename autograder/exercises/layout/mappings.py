"""Exercises whose answer is a layout, judged by where it puts each element."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from autograder.core.findings import fault
from autograder.exercises.layout.placement import NotALayout, Place, Placement, axes_of, in_words
from autograder.exercises.spec import Shape


@dataclass(frozen=True)
class Rule:
    """Gives a `ValueExercise` its `observe` and `fault`."""

    shape: Callable[[Shape], tuple[int, ...]]
    places: Callable[..., Sequence[Place]]  # (case, *index) -> where that element belongs
    diagnose: Callable[[Placement, Shape], str | None] = lambda placement, case: None

    def observe(self, answer: Callable[..., Any], case: Shape, seed: int) -> Any:
        try:
            return Placement.of(answer(**case), self.shape(case)).to_json()
        except NotALayout as refusal:
            raise fault("wrong-result", str(refusal)) from None

    def fault(self, observed: Any, case: Shape, seed: int) -> str | None:
        placement = Placement.from_json(observed)
        if placement.shape != self.shape(case):
            return f"The layout should be of shape {self.shape(case)}."
        wrong = [
            (index, got, expected)
            for index, got in placement.items()
            if set(got) != set(expected := self.places(case, *index))
        ]
        if not wrong:
            return None
        index, got, expected = wrong[0]
        axes = axes_of([*got, *expected])
        sentences = [
            f"{len(wrong):,} of {len(placement.places):,} elements are misplaced.",
            f"The first is {list(index)}: your layout puts it at {_listed(got, axes)},",
            f"and it belongs at {_listed(expected, axes)}.",
            self.diagnose(placement, case) or _shared_place(placement),
        ]
        return " ".join(filter(None, sentences))


def _listed(places: Sequence[Place], axes: Sequence[str]) -> str:
    shown = " and ".join(f"({in_words(where, axes)})" for where in places[:4])
    return shown + (f" and {len(places) - 4} more" if len(places) > 4 else "")


def _shared_place(placement: Placement) -> str | None:
    owners: dict[Place, tuple[int, ...]] = {}
    for index, copies in placement.items():
        for where in copies:
            if owners.setdefault(where, index) != index:
                return (
                    f"Elements {list(owners[where])} and {list(index)} share a place: a stride "
                    "must step over everything that the smaller strides on its axis reach."
                )
    return None
