"""An instruction's one definition."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, Flag, auto
from typing import Any


class Space(Flag):
    NONE = 0
    GLOBAL = auto()
    SHARED = auto()
    TENSOR = auto()
    EITHER = GLOBAL | SHARED  # the address decides
    ANY = GLOBAL | SHARED | TENSOR


class Proxy(Enum):
    """The path by which an instruction reaches memory (PTX ISA 8.6)."""

    NONE = auto()
    GENERIC = auto()
    ASYNC = auto()


class Completion(Enum):
    """What a thread must do before it can count on an instruction's effects."""

    AT_ISSUE = "nothing"
    SCOREBOARD = "nothing: the first use of its result stalls"
    BLOCKS = "nothing: it blocks until it is done"
    MBARRIER = "wait on the mbarrier that it signals"
    COPY_GROUP = "commit a cp.async group and wait for it"
    BULK_GROUP = "commit a bulk group and wait for it"
    WGMMA_GROUP = "commit a wgmma group and wait for it"
    COMMIT = "tcgen05.commit, then wait on that mbarrier"
    TCGEN05_WAIT = "tcgen05.wait"


class Role(Enum):
    """What an operand is for. The time model computes only those that can change the time."""

    LANE_ADDRESS = auto()  # each lane's own, in global or shared memory
    CONTROL = auto()  # any other address, and counts, sizes, masks and phases
    PLACE = auto()  # where in tensor or shared memory an MMA works, which only labels a timeline
    DATA = auto()


@dataclass(frozen=True, eq=False, kw_only=True)
class Record:
    name: str  # as in TVM's PTX table, or the compiler's own for what PTX has no instruction for
    family: str  # as `Usage.instruction` gives it, less the memory space
    section: str  # of the PTX ISA, version 9.1
    reads: Space
    writes: Space
    proxy: Proxy
    completion: Completion
    roles: Mapping[str, Role]
    decoder: Callable[..., Any] | None = None  # (modifiers, descriptor bits if any) -> its form
    renamed: Mapping[str, str] = field(default_factory=dict)  # TVM's operand name -> ours
    movable: bool = False  # the assembler may move it among arithmetic
    issued: bool = True  # False for what is no instruction on a card

    def __post_init__(self) -> None:
        if bool(self.reads | self.writes) == (self.proxy is Proxy.NONE):
            raise ValueError(f"{self.name} must name a proxy exactly if it touches memory.")

    def __reduce__(self) -> tuple[Any, ...]:
        return record_named, (self.name,)

    def __repr__(self) -> str:
        return f"<{self.name}>"

    @property
    def is_modelled(self) -> bool:
        return self.name in RECORDS

    @property
    def lane_address(self) -> str:
        """The operand with each lane's address, if it has one."""
        return next((n for n, role in self.roles.items() if role is Role.LANE_ADDRESS), "")

    def spelt(self, modifiers: Mapping[str, Any]) -> str:
        """As PTX writes it, for messages."""
        given = [value for value in modifiers.values() if value and isinstance(value, str)]
        return ".".join([self.name.partition("_")[0], *given])


Group = tuple[Record, ...]
RECORDS: dict[str, Record] = {}
_UNMODELLED: dict[str, Record] = {}
NO_MEMORY: dict[str, Any] = {"reads": Space.NONE, "writes": Space.NONE, "proxy": Proxy.NONE}


def define(
    *names: str, lanes: str = "", control: str = "", places: str = "", data: str = "", **facts: Any
) -> Group:
    """Records for spellings that act alike. Each role lists its operands, separated by spaces."""
    listed = zip(Role, (lanes, control, places, data), strict=True)
    roles = {operand: role for role, operands in listed for operand in operands.split()}
    for name in names:
        if name in RECORDS:
            raise ValueError(f"{name} is defined twice.")
        RECORDS[name] = Record(name=name, roles=roles, **facts)
    return tuple(RECORDS[name] for name in names)


def record_named(name: str) -> Record:
    """An unknown name gets a record that might do anything, and that no executor accepts."""
    if name in RECORDS:
        return RECORDS[name]
    if name not in _UNMODELLED:
        _UNMODELLED[name] = Record(
            name=name,
            family=name,
            section="",
            reads=Space.ANY,
            writes=Space.ANY,
            proxy=Proxy.GENERIC,
            completion=Completion.BLOCKS,
            roles={},
        )
    return _UNMODELLED[name]
