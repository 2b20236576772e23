"""What an annotated program tells the debugger as it runs. A `Note` holds a few of these."""

from dataclasses import dataclass, field
from typing import Any

from autograder.compiler.program import Instruction, Register, Value
from autograder.core.findings import Location
from autograder.debugger.declarations import Declaration


@dataclass(eq=False)
class Reads:
    """What one source statement read. Lowering forwards values, so the code no longer shows it."""

    registers: dict[Value, list[Register]] = field(default_factory=dict)
    # Packing that cancels out is left out. This is the `origin` that its result would have had.
    origins: dict[Value, tuple[Any, ...]] = field(default_factory=dict)


@dataclass(eq=False)
class Line:
    """A statement begins. `stack` has the calls that lead to it, outermost first; () is the end."""

    stack: tuple[Location, ...]
    own: Location | None = None  # the innermost line that is not the course's
    loops: tuple[Declaration, ...] = ()  # the counters of the loops around it
    opens_iteration: bool = False


@dataclass(eq=False)
class Assigned:
    """These registers took the note's values."""

    registers: list[Register]
    values: list[Value]
    reads: list[Reads]


@dataclass(eq=False)
class Declared:
    """The note's value is where the buffer starts: in memory, or in the bytes of `registers`."""

    declaration: Declaration
    registers: list[Register]


@dataclass(eq=False)
class Running:
    """The note's values are the instruction's inputs."""

    instruction: Instruction
    reads: Reads


@dataclass(eq=False)
class Ran:
    """The note's values are the results of the instruction just run."""
