"""Matches a launch's arguments to a program's parameters, and checks what the driver would."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np

from autograder.compiler.program import Program, argument_address
from autograder.core.arguments import as_numpy, bytes_of, workspace_of
from autograder.core.arguments import bind as match
from autograder.core.cards import shared_limit
from autograder.core.findings import fault
from autograder.core.formulas import evaluate
from autograder.core.launch_plan import Encoding, LaunchPlan, Parameter
from autograder.core.tensor_map import SWIZZLES, TensorMap, encoding_of
from autograder.isa.types import BITS, FLOATS
from autograder.simulator.results import Launch

MAX_THREADS = 1024
MAX_CLUSTER = 16  # over 8 is not portable, and TVM asks for it
MAX_CTAS = 1 << 22
_PACKED_BITS = {"16u4_align8b": 4, "16u4_align16b": 4, "16u6_align16b": 6}
# The bytes of a row and of an atom, by the driver's number for a swizzle
_PATTERNS = {
    **{number: (row, 16) for number, row in enumerate(SWIZZLES)},
    4: (128, 32),
    6: (128, 64),
}


@dataclass(eq=False)
class Buffer:
    """An argument's bytes. Arguments over the same bytes share one."""

    name: str
    data: np.ndarray
    itemsize: int
    dtype: str
    filled: bool = True  # unlike a workspace, which holds nothing until it is written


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
    encoding: Encoding  # as it was asked for, with its numbers worked out
    atom: int = 16  # the bytes that the swizzle moves together
    packed_bits: int = 0  # of elements smaller than a byte; `dims` and `box` then count bytes
    is_padded: bool = False  # in shared memory, 16 such elements take 16 bytes

    def units(self, elements: Any) -> Any:
        """A coordinate along the rows, as `dims` and `box` count."""
        return elements * self.packed_bits // 8 if self.packed_bits else elements

    @property
    def box_bytes(self) -> int:
        return prod(self.box) * self.itemsize


Slot = Buffer | BoundMap | None


@dataclass
class Arguments:
    """`slots` follows the address space: parameters, workspace, then the host's tensor maps.

    `scalars` holds the device function's operands, by their position.
    """

    slots: list[Slot] = field(default_factory=list)
    scalars: dict[str, Any] = field(default_factory=dict)

    def buffers(self) -> list[Buffer]:
        found = (s.buffer if isinstance(s, BoundMap) else s for s in self.slots if s)
        return list(dict.fromkeys(found))


def launch_of(program: Program) -> Launch:
    """The launch's shape, if the card could start it."""
    ctas, shared = prod(program.grid), shared_limit(program.arch)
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


def launches_of(program: Program, args: Sequence[Any]) -> list[tuple[Program, Arguments]]:
    """The launches that these arguments bring about, each with its sizes. They share buffers."""
    args = [as_numpy(argument) for argument in args]
    names, seen = match(program.plan, args), dict[tuple[int, int], Buffer]()
    parameters = [*program.params, *program.plan.workspace]
    values = [*args, *workspace_of(program.plan, names)]
    slots = [_slot(*pair, seen) for pair in zip(parameters, values, strict=True)]
    for slot in slots[len(args) :]:
        assert isinstance(slot, Buffer)
        slot.filled = slot.name in program.plan.zeroed
    return [
        (launch.sized(names), _with_operands(launch.plan, slots, names))
        for launch in (program, *program.later)
        if evaluate(launch.plan.condition, names)
    ]


def bind(program: Program, args: Sequence[Any]) -> Arguments:
    """The arguments of a kernel's first launch."""
    return launches_of(program, args)[0][1]


def _slot(parameter: Parameter, argument: Any, seen: dict[tuple[int, int], Buffer]) -> Slot:
    if parameter.kind == "scalar" or argument is None:
        return None
    array = argument.tensor if isinstance(argument, TensorMap) else argument
    data = bytes_of(array)
    buffer = Buffer(parameter.name, data, array.itemsize, array.dtype.name)
    buffer = seen.setdefault((data.ctypes.data, data.size), buffer)
    if isinstance(argument, TensorMap):
        return checked_map(buffer, 0, encoding_of(argument), {})
    return buffer


def _with_operands(plan: LaunchPlan, slots: list[Slot], names: dict[str, Any]) -> Arguments:
    bound, pointers = Arguments(list(slots)), [p.kind == "pointer" for p in plan.parameters]
    for position, operand in enumerate(plan.operands):
        value = evaluate(operand.value, names)
        if operand.encoding:
            tensor = getattr(slots[operand.parameter], "buffer", slots[operand.parameter])
            if not isinstance(tensor, Buffer):
                name = plan.parameters[operand.parameter].name
                raise fault("bad-arguments", f"A tensor map is encoded over `{name}`: no tensor.")
            bound.slots.append(checked_map(tensor, value, operand.encoding, names))
        elif operand.parameter in range(len(plan.parameters)) and pointers[operand.parameter]:
            start = argument_address(operand.parameter) if slots[operand.parameter] else 0
            bound.scalars[str(position)] = start + value
        elif operand.dtype in FLOATS:
            bound.scalars[str(position)] = FLOATS[operand.dtype](value)
        else:
            bound.scalars[str(position)] = bool(value) if operand.dtype == "bool" else int(value)
    return bound


def unmodelled_part(given: Encoding) -> str:
    """What the simulator lacks to copy through such a map. The copy reports it, with its line."""
    if _element(given) not in BITS:
        return f"with a tensor map of {given.dtype}"
    steps = (step for step in given.element_strides if isinstance(step, int))
    if given.interleave or given.swizzle not in _PATTERNS or set(steps) - {1}:
        return "with an interleaved, strided or byte-flipped tensor map"
    return ""


def _element(given: Encoding) -> str:
    bytes_ = given.dtype.startswith("float8") or given.dtype in _PACKED_BITS
    return "uint8" if bytes_ else {"tfloat32": "float32"}.get(given.dtype, given.dtype)


def checked_map(buffer: Buffer, offset: int, given: Encoding, names: dict[str, Any]) -> BoundMap:
    """The rules are those of cuTensorMapEncodeTiled in the CUDA driver API."""
    dims, pitches, box, steps = (
        tuple(evaluate(number, names) for number in numbers)
        for numbers in (given.dims, given.strides, given.box, given.element_strides)
    )
    given = replace(given, dims=[*dims], strides=[*pitches], box=[*box], element_strides=[*steps])
    dtype = _element(given)
    if unmodelled_part(given):
        return BoundMap(buffer, offset, dtype, 1, dims, (1, *pitches), box, 0, False, given)
    size, (swizzle, atom) = BITS[dtype] // 8, _PATTERNS[given.swizzle]
    bits, padded = _PACKED_BITS.get(given.dtype, 0), given.dtype.endswith("align16b")
    strides, row = (size, *pitches), box[0] * size // (1 + (bits > 0 and not padded)) if box else 0
    for broken, rule in (
        (not 1 <= len(dims) == len(box) == len(strides) <= 5, "needs one rank, from 1 to 5"),
        (any(s % 16 for s in strides[1:]) or offset % 16, "needs rows 16 bytes apart or aligned"),
        (not all(1 <= extent <= 256 for extent in box), "needs box extents from 1 to 256"),
        (row % 16, "needs a box whose rows are a multiple of 16 bytes"),
        (0 < swizzle < row, f"has {row}-byte box rows, wider than its swizzle"),
        (bits and sum(dims[:1]) % 2, "needs rows of an even number of elements"),
        (
            padded and (row != 128 or sum(dims[:1]) % 128),
            "is padded, so needs rows in boxes of 128",
        ),
        (
            padded and any(s % 32 for s in (offset, *pitches)),
            "needs rows 32 bytes apart or aligned",
        ),
    ):
        if broken:
            message = f"The tensor map of `{buffer.name}` {rule}: dims {dims}, box {box}."
            raise fault("bad-arguments", message)
    if bits:
        dims, box = ((extents[0] * bits // 8, *extents[1:]) for extents in (dims, box))
    layout = swizzle, bool(given.oob_fill), given, atom, bits, padded
    return BoundMap(buffer, offset, dtype, size, dims, strides, box, *layout)
