"""A kernel's arguments as plain NumPy, checked against its parameters."""

import re
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy the names bfloat16 and float8_*)
import numpy as np
from numpy.lib.stride_tricks import as_strided

from autograder.core.findings import KernelError, fault
from autograder.core.formulas import evaluate, names_in, spelt
from autograder.core.launch_plan import LaunchPlan, Parameter
from autograder.core.tensor_map import TensorMap

MAX_WORKSPACE_BYTES = 1 << 32
_NUMPY_NAMES = {"float4_e2m1fn_x2": "uint8"}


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
    name = str(argument.dtype).removeprefix("torch.")
    return raw.numpy().view(_NUMPY_NAMES.get(name, name))


def bytes_of(array: np.ndarray) -> np.ndarray:
    """The memory from an array's first element to its last, with the gaps of a strided view."""
    if array.flags.c_contiguous:
        return array.reshape(-1).view(np.uint8)
    last = sum((n - 1) * step for n, step in zip(array.shape, array.strides, strict=True))
    return as_strided(array, [last // array.itemsize + 1], [array.itemsize]).view(np.uint8)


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
            names[parameter.name] = _scalar(parameter, argument)
        elif parameter.kind == "buffer":
            shape, strides = _geometry(parameter, argument)
            sizes = zip((*parameter.shape, *parameter.strides), (*shape, *strides), strict=False)
            names = {name: n for name, n in reversed([*sizes]) if isinstance(name, str)} | names
    for parameter, argument in pairs:
        if parameter.kind == "buffer":
            _check_shape(parameter, argument, names)
    for holds, message in plan.assertions:
        if not evaluate(holds, names):
            raise fault("bad-arguments", f"The kernel's host code refuses them: {message}")
    return names


def workspace_of(plan: LaunchPlan, names: dict[str, Any]) -> list[np.ndarray]:
    """New arrays for the workspace. One that is not zeroed has every bit set: NaN, or -1."""
    arrays = []
    for parameter, size in zip(plan.workspace, workspace_bytes(plan, names), strict=True):
        shape, dtype = _stored_as(parameter, names)
        if size > MAX_WORKSPACE_BYTES:
            most = f"{MAX_WORKSPACE_BYTES >> 30} GiB"
            message = f"The workspace `{parameter.name}` has shape {shape}, and may take {most}."
            raise fault("limit", message)
        fill = 0 if parameter.name in plan.zeroed else 0xFF
        arrays.append(np.full(size, fill, np.uint8).view(dtype).reshape(shape))
    return arrays


def workspace_bytes(plan: LaunchPlan, names: dict[str, Any]) -> list[int]:
    stored = (_stored_as(parameter, names) for parameter in plan.workspace)
    return [prod(shape) * dtype.itemsize for shape, dtype in stored]


def _stored_as(parameter: Parameter, names: dict[str, Any]) -> tuple[tuple[int, ...], np.dtype]:
    *rows, columns = [evaluate(extent, names) for extent in parameter.shape] or [1]
    packing = _per_byte(parameter.dtype)
    shape = (*rows, -(-columns // packing))
    if min(shape) < 0:
        raise fault("limit", f"The workspace `{parameter.name}` has shape {shape}.")
    return shape, np.dtype("uint8" if packing > 1 else parameter.dtype)


def _per_byte(dtype: str) -> int:
    return 2 if re.fullmatch(r"float4_e2m1fn|u?int4", dtype) else 1


def _geometry(parameter: Parameter, array: np.ndarray) -> tuple[list[int], list[int]]:
    """Shape and strides in the parameter's elements. Four-bit ones come two to a byte."""
    packing = _per_byte(parameter.dtype)
    shape, strides = [*array.shape], [n // array.itemsize * packing for n in array.strides]
    if shape:
        shape[-1], strides[-1] = shape[-1] * packing, strides[-1] // packing
    return shape, strides


def _check_shape(parameter: Parameter, array: np.ndarray, names: dict[str, Any]) -> None:
    def worked_out(sizes: Sequence[Any]) -> list[Any]:
        return [evaluate(n, names) if names_in(n) <= names.keys() else spelt(n) for n in sizes]

    shape, strides = _geometry(parameter, array)
    wanted, packed = worked_out(parameter.shape), _per_byte(parameter.dtype) > 1
    known = all(isinstance(extent, int) for extent in wanted) or len(wanted) != len(shape)
    if not known:  # another argument is at fault, and is named in its turn
        return
    if wanted != shape or array.dtype.name != ("uint8" if packed else parameter.dtype):
        how = ", as uint8 with two in a byte" * packed
        got = f"{array.dtype.name} of shape {array.shape}"
        raise _misfit(parameter, f"{parameter.dtype} of shape {tuple(wanted)}{how}", got)
    steps = worked_out(parameter.strides)
    differ = (n > 1 and a != b for n, a, b in zip(shape, steps, strides, strict=False))
    if array.size and any(differ):
        raise _misfit(parameter, f"a view with strides {tuple(steps)}", f"{tuple(strides)}")


def _check_kind(parameter: Parameter, argument: Any) -> None:
    got = f"a {type(argument).__name__}"
    if parameter.kind == "scalar":
        whole = int | np.integer | np.bool_
        if not isinstance(argument, whole | float | np.generic):
            raise _misfit(parameter, f"a {parameter.dtype} scalar", got)
        return
    if parameter.kind == "pointer" and argument is None:
        return
    if parameter.kind == "tensor_map":
        if not isinstance(argument, TensorMap):
            raise _misfit(parameter, "a TensorMap", got)
        argument = argument.tensor
    if not isinstance(argument, np.ndarray):
        raise _misfit(parameter, "an array or a tensor", f"a {type(argument).__name__}")
    if argument.flags.c_contiguous:
        return
    if parameter.kind == "buffer" and not parameter.strides:
        raise _misfit(parameter, "contiguous", "a strided view")
    if min(argument.strides) < 0:
        raise _misfit(parameter, "a view that runs forwards", "a reversed one")


def _scalar(parameter: Parameter, argument: Any) -> Any:
    value = np.asarray(argument).item()
    if "float" in parameter.dtype:
        return float(value)
    if parameter.dtype == "bool":
        return bool(value)
    limits = np.iinfo(parameter.dtype)
    if value % 1 or not limits.min <= value <= limits.max:
        raise _misfit(parameter, f"a whole number that fits {parameter.dtype}", repr(value))
    return int(value)


def _misfit(parameter: Parameter, wanted: str, got: str) -> KernelError:
    return fault("bad-arguments", f"`{parameter.name}` must be {wanted}, but was given {got}.")
