"""How to launch a cubin, as data: all that is kept of a kernel's host code."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

# A number, the name of a scalar or of a buffer's extent, or [operation, left, right]
Formula = int | float | str | list[Any]

OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "Min": min,
    "Max": max,
}


def evaluate(formula: Formula, names: Mapping[str, Any]) -> Any:
    if isinstance(formula, list):
        operation, left, right = formula
        return OPERATIONS[operation](evaluate(left, names), evaluate(right, names))
    return names[formula] if isinstance(formula, str) else formula


@dataclass(frozen=True)
class Parameter:
    """A parameter as the kernel's author declared it."""

    name: str
    kind: Literal["buffer", "scalar", "tensor_map"]
    dtype: str = ""
    shape: list[Formula] | None = None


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
    `value` bytes in, and a tensor map over that address if it has an `encoding`.
    """

    value: Formula = 0
    dtype: str = ""
    parameter: int = -1
    encoding: Encoding | None = None


@dataclass(frozen=True)
class LaunchPlan:
    symbol: str
    parameters: list[Parameter]
    operands: list[Operand]
    grid: list[Formula]
    block: list[Formula]
    cluster: list[Formula]
    dynamic_shared_bytes: int = 0
    cooperative: bool = False

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "LaunchPlan":
        """The inverse of `dataclasses.asdict`."""
        parameters = [Parameter(**parameter) for parameter in data["parameters"]]
        operands = [
            Operand(
                **{**operand, "encoding": operand["encoding"] and Encoding(**operand["encoding"])}
            )
            for operand in data["operands"]
        ]
        return cls(**{**data, "parameters": parameters, "operands": operands})
