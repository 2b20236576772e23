"""What each pure operation costs a warp, in instructions for each of its scheduler's units."""

from dataclasses import dataclass
from typing import NamedTuple

from autograder.compiler.program import Instruction, Op, Statement, Value
from autograder.isa.types import BITS, FLOATS
from autograder.timing.card import Pipeline


@dataclass(eq=False)
class Work:
    """Issue slots, and cycles of each unit, for one warp. `waits` is a set of scoreboards."""

    issue: float = 0
    fma: float = 0
    alu: float = 0
    special: float = 0  # instructions, since their rate is the card's
    chain: float = 0
    waits: int = 0
    # Counts for each thread, which take no time
    flops: float = 0
    exp2: int = 0
    fma_results: float = 0


class Cost(NamedTuple):
    """Instructions for the FMA unit, the integer and logic unit, and the special-function unit."""

    fma: float = 0
    alu: float = 0
    special: float = 0


_LONG = "erf log1p fmod hypot atan2 sinh cosh asin acos atan asinh acosh atanh".split()  # noqa: SIM905
_FLOAT_COSTS = {
    **dict.fromkeys(("add", "sub", "mul", "fma"), Cost(1)),
    **dict.fromkeys(("neg", "abs"), Cost()),
    **dict.fromkeys(("exp2", "log2", "rcp", "rsqrt", "sqrt", "tanh"), Cost(0, 0, 1)),
    **dict.fromkeys(("floor", "ceil", "trunc", "rint"), Cost(0, 0, 1)),
    **dict.fromkeys(("exp", "exp10", "log", "log10", "sin", "cos", "div"), Cost(1, 0, 1)),
    **dict.fromkeys(("sigmoid", "pow", "tan"), Cost(2, 0, 2)),
    **dict.fromkeys(_LONG, Cost(14, 4, 1)),
}
# fp64 has no fast approximations: these are Newton's steps, and the rest are polynomials.
_DOUBLE_STEPS = ("div", "rcp", "sqrt", "rsqrt")
_FREE = {"bitcast", "pack", "low", "high", "not", "invert", "flush", "wrap", "finite"}
_FREE |= {"random_field"}
_EXPONENTIALS = ("exp2", "exp", "exp10", "pow", "sigmoid", "sinh", "cosh")  # each runs ex2
_ADDITIONS = ("add", "sub", "index_add")
_LOGIC = ("and", "or", "xor")


def _name(op: Op) -> str:
    return op.name.partition(".")[0]


def _cast(target: str, source: str) -> Cost:
    if "bool" in (target, source) or target not in FLOATS and source not in FLOATS:
        return Cost()
    if "float64" in (target, source) or target not in FLOATS:
        return Cost(0, 0, 1)
    if source not in FLOATS:
        return Cost(0, 1) if target == "float32" and BITS[source] == 32 else Cost(0, 0, 1)
    return Cost(0, 0.5) if BITS[target] <= 16 else Cost(1)  # narrowing converts pairs


def _cost(op: Op) -> Cost:
    name, dtype, constant = _name(op), op.types[0], op.args[-1].constant
    if name == "cast":
        return _cast(dtype, op.types[-1])
    if dtype in FLOATS:
        cost = _FLOAT_COSTS.get(name, Cost(0, 1))
        if dtype == "float64" and cost.special:
            return Cost(14, 4, 1) if name in _DOUBLE_STEPS else Cost(18, 8)
        return cost
    if name in ("floordiv", "floormod", "div", "mod"):
        if constant is None:
            return Cost(4, 10, 3)
        return Cost(2, 2) if constant & constant - 1 else Cost(0, 1)
    by_multiplier = name in ("mul", "index_mul", "index_add") or name == "shl" and constant
    return Cost(1) if by_multiplier else Cost(0, 1)


def is_free(op: Op, users: list[Statement]) -> bool:
    """Whether it takes no instruction of its own."""
    name = _name(op)
    user = users[0].name if len(users) == 1 and isinstance(users[0], Op) else ""
    scales = name in ("mul", "index_mul", "shl") and op.types[0] not in FLOATS
    if name in _FREE or scales and user in _ADDITIONS:
        return True
    if name in _LOGIC and user in _LOGIC:  # one instruction takes three operands
        return _name_of(op.args[0]) not in _LOGIC and _name_of(op.args[1]) not in _LOGIC
    offset = name == "index_add" and op.args[1].constant is not None
    return offset and all(isinstance(user, Instruction) for user in users)


def _name_of(value: Value) -> str:
    return value.origin[0] if value.origin else ""


def count(work: Work, op: Op, free: bool) -> None:
    name, dtype = _name(op), op.types[0]
    if dtype in FLOATS and name in ("add", "sub", "mul", "fma"):
        work.flops += 1 + (name == "fma")
    work.exp2 += name in _EXPONENTIALS
    if not free and (not op.out.paired or BITS[dtype] > 16):
        work.fma_results += _cost(op).fma


def charge(work: Work, op: Op, pipeline: Pipeline) -> float:
    """Add an operation's time to `work`, and give its latency."""
    cost, dtype = _cost(op), op.types[0]
    cycles = pipeline.double_cycles if dtype == "float64" else 1
    if not op.out.paired or BITS[dtype] > 16:
        multiplies = dtype not in FLOATS and op.name != "index_add"
        work.fma += cost.fma * (pipeline.multiply_cycles if multiplies else cycles)
    work.issue += sum(cost) * (not op.out.paired)
    work.alu += 2 * cost.alu  # a warp's 32 lanes take two turns
    work.special += cost.special
    steps = cost.fma * cycles + cost.alu
    return pipeline.dependent_cycles * steps + pipeline.special_latency * cost.special
