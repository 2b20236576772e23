"""An exercise's arguments at one shape, and the check of what a card made of them.

This runs on a card's machine, which may have no TVM.
"""

from collections.abc import Sequence
from random import Random
from typing import Any

import numpy as np

from autograder.exercises import find
from autograder.exercises.spec import KernelExercise, Shape
from autograder.gpu.arguments import as_numpy
from autograder.grading import cases
from autograder.grading.tensors import Arguments


class Case:
    def __init__(self, exercise_id: str, shape: Shape) -> None:
        exercise = find(exercise_id)
        assert isinstance(exercise, KernelExercise)
        self._arguments = Arguments(exercise, cases.Case(shape, seed=0))
        self.arguments = self._arguments.named

    def fault(self, arrays: Sequence[Any]) -> str | None:
        """What is wrong, given each argument as the card left it, or None for a scalar."""
        for name, left in zip(self.arguments, arrays, strict=True):
            if left is not None:
                np.copyto(as_numpy(self._arguments.tensor(name)), left)
        finding = self._arguments.fault_on_card(Random(0))
        return finding.message if finding else None
