"""An exercise's arguments at one shape, and the check of what a card made of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from autograder.exercises import find
from autograder.exercises.spec import KernelExercise, Shape
from autograder.gpu.arguments import as_numpy

CHECKED_ROWS = 256


class Case:
    def __init__(self, exercise_id: str, shape: Shape) -> None:
        exercise = find(exercise_id)
        assert isinstance(exercise, KernelExercise)
        self._exercise, self._shape = exercise, shape
        self._generator = torch.Generator().manual_seed(0)
        self.arguments = exercise.arguments(shape, self._generator)
        self._tensors = {name: getattr(a, "tensor", a) for name, a in self.arguments.items()}
        for name in exercise.outputs:
            self._tensors[name].view(torch.uint8).fill_(0xFF)  # NaN, or -1

    def fault(self, arrays: Sequence[Any]) -> str | None:
        """Inputs must be unchanged, outputs free of NaN, and a sample of their rows right."""
        exercise, left = self._exercise, dict(zip(self._tensors, arrays, strict=True))
        for name, tensor in self._tensors.items():
            if name not in exercise.outputs and not _same_bits(as_numpy(tensor), left[name]):
                return f"`{name}` came back changed."
        count, *rest = (len(left[name]) for name in exercise.outputs)
        rows: Any = slice(None)
        if all(other == count for other in rest):
            # A row of a matrix is cheap to compute, and a row of higher rank is a whole head.
            most = 2 if left[exercise.outputs[0]].ndim > 2 else CHECKED_ROWS
            rows = torch.randperm(count, generator=self._generator)[:most].sort().values
        tolerance = exercise.tolerance(self._shape)
        for name, expected in exercise.oracle(self.arguments, self._shape, rows).items():
            whole = torch.from_numpy(left[name].view(np.uint8)).view(self._tensors[name].dtype)
            if whole.is_floating_point() and whole.isnan().any() and not expected.isnan().any():
                return f"`{name}` holds NaN: part of it was never written."
            got, wanted = whole[rows].double(), expected.double()
            close = got.isclose(wanted, tolerance.relative, tolerance.absolute, equal_nan=True)
            if not close.all():
                return f"{int((~close).sum()):,} of {close.numel():,} checked `{name}` are wrong."
        return None


def _same_bits(before: Any, after: np.ndarray | None) -> bool:
    return after is None or np.array_equal(before.view(np.uint8), after.view(np.uint8))
