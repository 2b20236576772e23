"""A lowered kernel as plain data: three-address code over one warp, with structured control.

Values are assigned once and never leave the block that defines them; registers carry state
between blocks. Nothing here refers to TVM, so a program can be pickled.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

from autograder.core.findings import Location
from autograder.core.formulas import Formula, evaluate
from autograder.core.launch_plan import LaunchPlan, Parameter
from autograder.isa.record import Record

# One address space: shared memory below 2**32, with the CTA's rank in the cluster from bit 24 as
# on the card, and each argument at its own multiple of 2**40.
RANK_SHIFT = 24
ARGUMENT_SHIFT = 40
INT32_BOUND = 1 << 31
RESERVED_SHARED = 1024  # the card keeps the first KiB of a CTA's shared memory


@dataclass(slots=True, eq=False)
class Value:
    id: int
    constant: Any = None
    origin: tuple[Any, ...] = ()  # (operation, types, *arguments), where a pure operation made it
    alignment: int = 1  # a power of two known to divide it
    bound: int = INT32_BOUND  # -bound <= it < bound. An int32 with more is yet to be wrapped.
    paired: bool = False  # the upper half of a packed instruction, which issues with the lower


@dataclass(slots=True, eq=False)
class Register:
    id: int
    dtype: str
    name: str = ""


@dataclass(slots=True, eq=False)
class Op:
    """A pure operation of `arithmetic.py`. `types` starts with the result's."""

    out: Value
    name: str
    types: tuple[str, ...]
    args: tuple[Value, ...]
    location: Location | None = None


@dataclass(slots=True, eq=False)
class Read:
    out: Value
    register: Register


@dataclass(slots=True, eq=False)
class Write:
    register: Register
    value: Value
    location: Location | None = None


@dataclass(slots=True, eq=False)
class Region:
    """A named stretch of shared memory."""

    name: str
    start: int
    end: int


@dataclass(slots=True, eq=False)
class Instruction:
    """Anything that is not pure, with the operand names of TVM's PTX table."""

    record: Record
    modifiers: dict[str, Any]
    operands: dict[str, Value | list[Value]]
    outs: list[Value]
    types: dict[str, str]  # operand -> the dtype that carries it
    location: Location | None
    # What its first address was derived from, where that is known: a region or an argument.
    target: Region | int | None = None

    def inputs(self) -> Iterator[Value]:
        for operand in self.operands.values():
            yield from operand if isinstance(operand, list) else (operand,)


@dataclass(slots=True, eq=False)
class Branch:
    condition: Value
    then: "list[Statement]"
    otherwise: "list[Statement]"
    location: Location | None
    merged: tuple[Register, ...] = ()  # written inside and needed afterwards


@dataclass(slots=True, eq=False)
class Loop:
    """Run `head`, leave unless `condition`, run `body`, and repeat."""

    head: "list[Statement]"
    condition: Value
    body: "list[Statement]"
    location: Location | None
    merged: tuple[Register, ...] = ()


@dataclass(slots=True, eq=False)
class Note:
    """Shows some values to a debugger, and does nothing. Only its programs have notes."""

    about: Any
    values: tuple[Value, ...]


Statement = Op | Read | Write | Instruction | Branch | Loop | Note


def walk(block: list[Statement]) -> Iterator[Statement]:
    for statement in block:
        yield statement
        if isinstance(statement, Branch):
            yield from walk(statement.then)
            yield from walk(statement.otherwise)
        elif isinstance(statement, Loop):
            yield from walk(statement.head)
            yield from walk(statement.body)


# A line -> each nest of functions, outermost first, that its statements were written in
Callers = dict[Location | None, set[tuple[str, ...]]]
_ONE: list[Formula] = [1, 1, 1]


@dataclass(eq=False)
class Program:
    """One launch, and in `later` those that follow it.

    Where the arguments decide the grid, the block, the cluster or the shared bytes, those hold
    only after `simulator.arguments.launches_of`.
    """

    arch: str
    params: list[Parameter]
    body: list[Statement] = field(default_factory=list)
    grid: tuple[int, ...] = (1, 1, 1)
    block: tuple[int, ...] = (1, 1, 1)
    cluster: tuple[int, ...] = (1, 1, 1)
    shared_bytes: int = 0
    regions: list[Region] = field(default_factory=list)
    plan: LaunchPlan = field(default_factory=lambda: LaunchPlan("", [], [], _ONE, _ONE, _ONE))
    pool_start: int = 0  # where dynamic shared memory begins, after the reserved bytes
    min_blocks_per_sm: int = 0  # as its launch bounds promise, if they do
    later: "list[Program]" = field(default_factory=list)
    callers: Callers = field(default_factory=dict)

    @property
    def threads(self) -> int:
        return prod(self.block)

    @property
    def warps(self) -> int:
        return -(-self.threads // 32)

    @property
    def cluster_size(self) -> int:
        return prod(self.cluster)

    @property
    def clusters(self) -> int:
        return prod(self.grid) // self.cluster_size

    def sized(self, names: Mapping[str, Any]) -> "Program":
        """This launch alone, where `names` holds what the arguments decide."""
        plan = self.plan
        grid, block, cluster = (
            tuple(evaluate(extent, names) for extent in extents)
            for extents in (plan.grid, plan.block, plan.cluster)
        )
        pool = evaluate(plan.dynamic_shared_bytes, names)
        shared = self.pool_start + pool if pool else self.shared_bytes
        return replace(self, grid=grid, block=block, cluster=cluster, shared_bytes=shared, later=[])

    def region_at(self, offset: int) -> Region | None:
        """The first-declared region that holds a byte of shared memory."""
        return next((r for r in self.regions if r.start <= offset < r.end), None)


def argument_address(index: int) -> int:
    return (index + 1) << ARGUMENT_SHIFT
