"""A kernel's arguments as plain NumPy, checked against its parameters."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy the names bfloat16 and float8_*)
import numpy as np

from autograder.core.findings import KernelError, fault
from autograder.core.launch_plan import LaunchPlan, Parameter, evaluate
from autograder.core.tensor_map import TensorMap


def as_numpy(argument: Any) -> Any:
    """A CPU tensor as an array over the same memory, also inside a `TensorMap`."""
    if isinstance(argument, TensorMap):
        return replace(argument, tensor=as_numpy(argument.tensor))
    if not hasattr(argument, "data_ptr"):
        return argument
    import torch

    if argument.device.type != "cpu":
        raise fault("bad-arguments", f"A tensor is on {argument.device}. Pass `tensor.cpu()`.")
    raw = argument.detach().view(getattr(torch, f"int{8 * argument.itemsize}"))
    return raw.numpy().view(str(argument.dtype).removeprefix("torch."))


def distinct_arrays(arguments: Sequence[Any]) -> tuple[list[np.ndarray], list[int | None]]:
    """The arrays behind the arguments, and for each argument which of them it is."""
    arrays: dict[tuple[int, int], tuple[int, np.ndarray]] = {}
    slots: list[int | None] = []
    for argument in arguments:
        array = argument.tensor if isinstance(argument, TensorMap) else argument
        if isinstance(array, np.ndarray):
            key = (array.ctypes.data, array.nbytes)
            slots.append(arrays.setdefault(key, (len(arrays), array))[0])
        else:
            slots.append(None)
    return [array for _, array in arrays.values()], slots


def bind(plan: LaunchPlan, arguments: Sequence[Any]) -> dict[str, Any]:
    """The value of each name in the plan's formulas. Raises if the arguments do not fit."""
    if len(arguments) != len(plan.parameters):
        listed = ", ".join(parameter.name for parameter in plan.parameters)
        raise fault(
            "bad-arguments",
            f"The kernel takes {len(plan.parameters)} arguments ({listed}), not {len(arguments)}.",
        )
    pairs = list(zip(plan.parameters, arguments, strict=True))
    names: dict[str, Any] = {}
    for parameter, argument in pairs:
        _check_kind(parameter, argument)
        if parameter.kind == "scalar":
            names[parameter.name] = np.asarray(argument).item()
        elif parameter.shape:
            extents = zip(parameter.shape, argument.shape, strict=False)
            names = {name: n for name, n in extents if isinstance(name, str)} | names
    for parameter, argument in pairs:
        if parameter.shape is not None:
            fits = len(parameter.shape) == argument.ndim
            shape = tuple(evaluate(n, names) if fits else n for n in parameter.shape)
            if (shape, parameter.dtype) != (argument.shape, argument.dtype.name):
                got = f"{argument.dtype.name} {argument.shape}"
                raise _misfit(parameter, f"{parameter.dtype} {shape}", got)
    return names


def _check_kind(parameter: Parameter, argument: Any) -> None:
    got = type(argument).__name__
    if parameter.kind == "scalar":
        real = "float" in parameter.dtype
        if not isinstance(argument, int | np.integer | (float | np.floating if real else int)):
            raise _misfit(parameter, f"a {parameter.dtype} scalar", got)
        return
    if parameter.kind == "tensor_map":
        if not isinstance(argument, TensorMap):
            raise _misfit(parameter, "a TensorMap", got)
        argument = argument.tensor
    if not isinstance(argument, np.ndarray):
        raise _misfit(parameter, "an array or a tensor", type(argument).__name__)
    if not argument.flags.c_contiguous:
        raise _misfit(parameter, "contiguous", "a strided view")


def _misfit(parameter: Parameter, wanted: str, got: str) -> KernelError:
    return fault("bad-arguments", f"`{parameter.name}` must be {wanted}, not {got}.")
