"""Matches a launch's arguments to a program's parameters, and checks what the driver would."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from numbers import Number
from typing import Any

import numpy as np

from autograder.compiler.arithmetic import BITS, FLOATS
from autograder.compiler.program import EncodedMap, Parameter, Program
from autograder.core.findings import fault
from autograder.core.tensor_map import TensorMap
from autograder.simulator.results import Launch

MAX_THREADS = 1024
MAX_CLUSTER = 8
MAX_CTAS = 1 << 22
MAX_SHARED_BYTES = {"sm_75": 64, "sm_80": 163, "sm_86": 99, "sm_89": 99, "sm_120": 99}  # KiB
DATACENTRE_SHARED = 227


@dataclass(eq=False)
class Buffer:
    """An argument's bytes. Arguments over the same bytes share one."""

    name: str
    data: np.ndarray
    itemsize: int
    dtype: str


@dataclass(eq=False)
class BoundMap:
    buffer: Buffer
    offset: int
    dtype: str
    itemsize: int
    dims: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes, for every dimension
    box: tuple[int, ...]
    swizzle: int
    nan_fill: bool

    @property
    def box_bytes(self) -> int:
        return prod(self.box) * self.itemsize


@dataclass
class Arguments:
    """`slots` follows the address space: the parameters, then the maps that the host encodes."""

    slots: list[Buffer | BoundMap | None] = field(default_factory=list)
    scalars: dict[str, Any] = field(default_factory=dict)

    def buffers(self) -> list[Buffer]:
        found = (s.buffer if isinstance(s, BoundMap) else s for s in self.slots if s)
        return list(dict.fromkeys(found))


def launch_of(program: Program) -> Launch:
    """The launch's shape, if the card could start it."""
    ctas, limit = prod(program.grid), MAX_SHARED_BYTES.get(program.arch.rstrip("af"))
    shared = (limit or DATACENTRE_SHARED) * 1024
    for used, most, what in (
        (program.threads, MAX_THREADS, "threads in a CTA"),
        (program.shared_bytes, shared, "bytes of shared memory in a CTA"),
        (program.cluster_size, MAX_CLUSTER, "CTAs in a cluster"),
        (max(program.grid[1:]), 65535, "CTAs along y or z"),
    ):
        if used > most:
            message = f"The kernel asks for {used:,} {what}, and {program.arch} allows {most:,}."
            raise fault("resources", message)
    if not ctas or not program.threads:
        raise fault("resources", "The kernel launches no threads: an extent of its grid is 0.")
    if ctas > MAX_CTAS:
        raise fault("limit", f"The grid has {ctas:,} CTAs; the simulator takes {MAX_CTAS:,}.")
    if any(extent % size for extent, size in zip(program.grid, program.cluster, strict=True)):
        message = f"The grid {program.grid} is no whole number of {program.cluster} clusters."
        raise fault("resources", message)
    return Launch(ctas, program.threads, program.cluster_size, program.shared_bytes)


def bind(program: Program, args: Sequence[Any]) -> Arguments:
    if len(args) != len(program.params):
        names = ", ".join(parameter.name for parameter in program.params)
        message = f"The kernel takes {len(program.params)} arguments ({names}), not {len(args)}."
        raise fault("bad-arguments", message)
    bound, seen = Arguments(), dict[tuple[int, int], Buffer]()
    for parameter, argument in zip(program.params, args, strict=True):
        if parameter.kind == "scalar":
            bound.slots.append(None)
            bound.scalars[parameter.name] = _scalar(parameter, argument)
        elif parameter.kind == "tensor_map":
            if not isinstance(argument, TensorMap):
                raise _misfit(parameter, "a TensorMap", f"a {type(argument).__name__}")
            buffer = _buffer(parameter, argument.tensor, seen)
            bound.slots.append(_checked_map(buffer, 0, buffer.dtype, argument))
        else:
            bound.slots.append(_buffer(parameter, argument, seen))
            _check_shape(parameter, argument, bound.scalars)
    for encoded in program.maps:
        tensor = bound.slots[encoded.argument]
        assert isinstance(tensor, Buffer)
        bound.slots.append(_checked_map(tensor, encoded.offset, encoded.dtype, encoded))
    return bound


def _misfit(parameter: Parameter, wanted: str, given: str) -> Exception:
    return fault("bad-arguments", f"`{parameter.name}` must be {wanted}, but was given {given}.")


def _scalar(parameter: Parameter, argument: Any) -> Any:
    if not isinstance(argument, Number | np.generic):
        raise _misfit(parameter, f"a {parameter.dtype} scalar", f"a {type(argument).__name__}")
    if parameter.dtype in FLOATS:
        return FLOATS[parameter.dtype](argument)
    return bool(argument) if parameter.dtype == "bool" else int(argument)  # type: ignore[arg-type]


def _dtype_name(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


def _buffer(parameter: Parameter, array: Any, seen: dict[tuple[int, int], Buffer]) -> Buffer:
    if isinstance(array, np.ndarray) and array.flags.c_contiguous:
        data = array.reshape(-1).view(np.uint8)
    elif hasattr(array, "is_contiguous") and array.is_contiguous() and array.is_cpu:
        import torch

        data = array.detach().reshape(-1).view(torch.uint8).numpy()
    else:
        given = "one that is not" if hasattr(array, "shape") else f"a {type(array).__name__}"
        raise _misfit(parameter, "a contiguous array or CPU tensor", given)
    buffer = Buffer(parameter.name, data, array.itemsize, _dtype_name(array))
    return seen.setdefault((data.ctypes.data, data.size), buffer)


def _check_shape(parameter: Parameter, array: Any, scalars: dict[str, Any]) -> None:
    if parameter.kind != "buffer":
        return
    shape = tuple(array.shape)
    wanted = tuple(
        scalars.setdefault(extent, size) if isinstance(extent, str) else extent
        for extent, size in zip(parameter.shape, shape, strict=False)
    )
    if (
        len(shape) != len(parameter.shape)
        or shape != wanted
        or _dtype_name(array) != parameter.dtype
    ):
        given = f"{_dtype_name(array)} of shape {shape}"
        raise _misfit(parameter, f"{parameter.dtype} of shape {parameter.shape}", given)


def _checked_map(
    buffer: Buffer, offset: int, dtype: str, given: TensorMap | EncodedMap
) -> BoundMap:
    """The rules are those of cuTensorMapEncodeTiled in the CUDA driver API."""
    if dtype not in BITS:
        raise fault("unsupported", f"The simulator does not model tensor maps of {dtype}.")
    size, dims, box = BITS[dtype] // 8, tuple(given.dims), tuple(given.box)
    strides, row = (size, *given.strides), box[0] * size if box else 0
    for broken, rule in (
        (not 1 <= len(dims) == len(box) == len(strides) <= 5, "needs one rank, from 1 to 5"),
        (any(s % 16 for s in strides[1:]) or offset % 16, "needs rows 16 bytes apart or aligned"),
        (not all(1 <= extent <= 256 for extent in box), "needs box extents from 1 to 256"),
        (row % 16, "needs a box whose rows are a multiple of 16 bytes"),
        (given.swizzle not in (0, 32, 64, 128), "needs a swizzle of 0, 32, 64 or 128 bytes"),
        (0 < given.swizzle < row, f"has {row}-byte box rows, wider than its swizzle"),
    ):
        if broken:
            message = f"The tensor map of `{buffer.name}` {rule}: dims {dims}, box {box}."
            raise fault("bad-arguments", message)
    return BoundMap(buffer, offset, dtype, size, dims, strides, box, given.swizzle, given.nan_fill)
