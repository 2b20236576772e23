"""What figures are drawn from: the lessons' own code, and TVM's layouts."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from autograder.exercises.layout.placement import Placement
from autograder.lessons import lesson_of, load_answers


@cache
def names_beside(exercise_id: str) -> dict[str, Any]:
    """All that the lesson with this exercise defines."""
    return load_answers(lesson_of(exercise_id).path)[exercise_id].__globals__


def places(layout: Any, shape: Sequence[int]) -> dict[tuple[int, ...], dict[str, int]]:
    """Each element's first place, with a zero for every axis that it does not move along."""
    placement = Placement.of(layout, shape)
    zeros = dict.fromkeys([*placement.axes, "m"], 0)
    return {index: zeros | dict(copies[0]) for index, copies in placement.items()}
