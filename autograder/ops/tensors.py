"""What a launch needs to know of torch's tensors, on any device."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from autograder.core.arguments import as_numpy
from autograder.core.findings import KernelError, fault
from autograder.core.launch_plan import Parameter
from autograder.core.tensor_map import TensorMap

ALIGNMENT = 16  # of the widest access that the compiler makes, and of what TMA reads


def tensor_of(argument: Any) -> torch.Tensor | None:
    inner = argument.tensor if isinstance(argument, TensorMap) else argument
    return inner if isinstance(inner, torch.Tensor) else None


def described(argument: Any) -> Hashable:
    """All of an argument but its address and contents. A call is prepared once for each."""
    if isinstance(argument, torch.Tensor):
        return argument.shape, argument.stride(), argument.dtype, argument.get_device()
    if isinstance(argument, TensorMap):
        return tuple(map(described, vars(argument).values()))
    if isinstance(argument, np.ndarray | list):
        kind = type(argument).__name__
        raise fault("bad-arguments", f"An op takes torch's tensors and scalars, not a {kind}.")
    return argument.__class__, argument


def device_of(arguments: Sequence[Any]) -> torch.device:
    devices = {str(t.device) for t in map(tensor_of, arguments) if t is not None} or {"cpu"}
    if len(devices) > 1:
        listed = " and ".join(sorted(devices))
        raise fault("bad-arguments", f"The tensors are on {listed}. Move them to one device.")
    device = torch.device(devices.pop())
    if device.type not in ("cpu", "cuda"):
        raise fault("bad-arguments", f"An op takes CUDA or CPU tensors, and these are on {device}.")
    return device


def outline(argument: Any) -> Any:
    """An array with a tensor's shape, strides and type. It has no memory, so never read it."""
    if isinstance(argument, TensorMap):
        return replace(argument, tensor=outline(argument.tensor))
    if not isinstance(argument, torch.Tensor):
        return argument
    element = as_numpy(torch.empty(1, dtype=argument.dtype, device="cpu"))
    return as_strided(element, argument.shape, [n * element.itemsize for n in argument.stride()])


def misaligned(parameter: Parameter, address: int) -> KernelError:
    return fault(
        "bad-arguments",
        f"`{parameter.name}` starts {address % ALIGNMENT} bytes past a multiple of {ALIGNMENT}, as "
        "a slice can. Pass a `.clone()` of it.",
    )
