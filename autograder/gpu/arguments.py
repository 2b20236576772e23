"""Which of a kernel's arguments are the same memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autograder.core.arguments import as_numpy, bind, bytes_of
from autograder.core.tensor_map import TensorMap

__all__ = ["as_numpy", "bind", "distinct_arrays"]


def distinct_arrays(arguments: Sequence[Any]) -> tuple[list[np.ndarray], list[int | None]]:
    """The arrays behind the arguments, and for each argument which of them it is.

    A strided view stands for all the memory from its first element to its last.
    """
    arrays: dict[tuple[int, int], tuple[int, np.ndarray]] = {}
    slots: list[int | None] = []
    for argument in arguments:
        array = argument.tensor if isinstance(argument, TensorMap) else argument
        if isinstance(array, np.ndarray):
            array = array if array.flags.c_contiguous else bytes_of(array).view(array.dtype)
            key = (array.ctypes.data, array.nbytes)
            slots.append(arrays.setdefault(key, (len(arrays), array))[0])
        else:
            slots.append(None)
    return [array for _, array in arrays.values()], slots
