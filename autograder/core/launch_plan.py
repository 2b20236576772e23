"""How to launch a kernel, as data: all that is kept of its host code."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from autograder.core.formulas import Formula


@dataclass(frozen=True)
class Parameter:
    """A parameter as the kernel's author declared it. Without `strides`, a buffer is contiguous."""

    name: str
    kind: Literal["buffer", "pointer", "scalar", "tensor_map"]
    dtype: str = ""
    shape: Sequence[Formula] = ()
    strides: Sequence[Formula] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))
        object.__setattr__(self, "strides", tuple(self.strides))


@dataclass(frozen=True)
class Encoding:
    """The operands of `cuTensorMapEncodeTiled`, with the driver's numbers for its enumerations."""

    dtype: str
    dims: list[Formula]
    strides: list[Formula]
    box: list[Formula]
    element_strides: list[Formula]
    interleave: int = 0
    swizzle: int = 0
    l2_promotion: int = 0
    oob_fill: int = 0


@dataclass(frozen=True)
class Operand:
    """A parameter of the device function.

    With a `dtype` it is the scalar `value`. Otherwise it is the argument at index `parameter`,
    `value` bytes in, and a tensor map over that address if it has an `encoding`. The workspace's
    buffers are numbered after the arguments. With neither, it is a null pointer.
    """

    value: Formula = 0
    dtype: str = ""
    parameter: int = -1
    encoding: Encoding | None = None


@dataclass(frozen=True)
class LaunchPlan:
    """One launch. All the launches of a kernel have the same `parameters` and `workspace`."""

    symbol: str
    parameters: list[Parameter]
    operands: list[Operand]
    grid: list[Formula]
    block: list[Formula]
    cluster: list[Formula]
    dynamic_shared_bytes: Formula = 0
    cooperative: bool = False
    dependent: bool = False  # may start before the launch ahead of it has finished
    required_block: bool = False  # the cubin fixes the block and the cluster
    condition: Formula = 1  # the launch is left out where this is false
    workspace: list[Parameter] = field(default_factory=list)  # buffers that no caller passes
    zeroed: list[str] = field(default_factory=list)  # those of them that start as zeros
    assertions: list[list[Any]] = field(default_factory=list)  # [formula, message]

    @property
    def maps(self) -> list[Operand]:
        """The tensor maps that host code encodes for this launch."""
        return [operand for operand in self.operands if operand.encoding]

    @property
    def sizes(self) -> list[Formula]:
        return [*self.grid, *self.block, *self.cluster, self.dynamic_shared_bytes]

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "LaunchPlan":
        """The inverse of `dataclasses.asdict`."""
        operands = [
            Operand(
                **{**operand, "encoding": operand["encoding"] and Encoding(**operand["encoding"])}
            )
            for operand in data["operands"]
        ]
        lists = {key: list(map(_parameter, data.get(key, ()))) for key in _PARAMETER_LISTS}
        return cls(**{**data, **lists, "operands": operands})


_PARAMETER_LISTS = ("parameters", "workspace")


def _parameter(data: Mapping[str, Any]) -> Parameter:
    if data["shape"] is None:  # how the first bundles spell all that is not a shaped buffer
        kind = "pointer" if data["kind"] == "buffer" else data["kind"]
        data = {**data, "kind": kind, "shape": ()}
    return Parameter(**data)
