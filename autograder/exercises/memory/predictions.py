"""Exercises whose answer is a plain function from numbers to numbers."""

import math
from collections.abc import Callable
from typing import Any

from autograder.exercises.numbers import as_numbers
from autograder.exercises.spec import Shape

Numbers = tuple[float, ...]
RELATIVE = 1e-5  # room for an answer that works in float32


def observe(answer: Callable[..., Any], shape: Shape, seed: int) -> Any:
    return as_numbers(answer(**shape))


def judged_by(
    names: tuple[str, ...],
    expected: Callable[..., Numbers],
    advice: Callable[[Numbers, Shape], str],
) -> Callable[[Any, Shape, int], str | None]:
    """A `fault` that compares each named result, and asks `advice` about a wrong answer."""

    def fault(observed: Any, shape: Shape, seed: int) -> str | None:
        given = ", ".join(f"{name}={value:g}" for name, value in shape.items())
        numeric = isinstance(observed, list) and all(map(_is_number, observed))
        if not numeric or len(observed) != len(names):
            wanted = "one number" if len(names) == 1 else f"{len(names)} numbers"
            return f"For {given}, return {wanted}: the {' and the '.join(names)}."
        for name, got, right in zip(names, observed, expected(**shape), strict=True):
            if not math.isclose(got, right, rel_tol=RELATIVE):
                return (
                    f"For {given}, the {name} should be {right:g}, not {got:g}. "
                    f"{advice(tuple(observed), shape)}"
                )
        return None

    return fault


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300
