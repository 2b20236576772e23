"""Keeps only the values that reach a branch or an address, which is all that time depends on."""

from dataclasses import dataclass

from autograder.compiler.passes import Needs, prune
from autograder.compiler.program import Instruction, Statement, Value, walk
from autograder.isa import control, memory, synchronisation
from autograder.isa.record import Role

# Checks are the simulator's business.
DROPPED = control.ASSERT + control.CHECK_REGISTERS + control.LOADS_CONSUMED
DROPPED += control.PRINT + control.PRINT_REGISTERS + control.PRINT_MEMORY
# Results that the time model works out without a run on real data
_ANSWERED = control.SPECIAL + control.IS_CANCELLED + control.FIRST_CTA
_ANSWERED += synchronisation.MBARRIER_TEST + synchronisation.EXCHANGES


@dataclass
class Slice:
    body: list[Statement]
    used: set[Instruction]  # whose results are needed
    replayed: set[Instruction]  # of those, the ones that only a run with real data can answer
    reads_inputs: bool
    exact: bool  # no global address depends on a replayed value


def is_global_load(op: Instruction) -> bool:
    if op.record not in memory.LOAD:
        return False
    return op.modifiers["space"] == "global" or isinstance(op.target, int)


def _split_address(op: Instruction) -> None:
    """Pass an address as a sum of terms, so that its CTA's part and its lane's part stay apart."""
    name = op.record.lane_address
    address = op.operands.get(name)
    if not isinstance(address, Value):
        return
    factors: dict[Value, int] = {}
    constant, queue = 0, [(address, 1)]
    while queue:
        value, factor = queue.pop()
        if value.constant is not None:
            constant += factor * value.constant
        elif value.origin[:1] == ("index_add",):
            queue += [(value.origin[2], factor), (value.origin[3], factor)]
        elif value.origin[:1] == ("wrap",):
            queue.append((value.origin[2], factor))
        elif value.origin[:1] == ("index_mul",):
            queue.append((value.origin[2], factor * value.origin[3].constant))
        else:
            factors[value] = factors.get(value, 0) + factor
    op.operands = {n: v for n, v in op.operands.items() if n != name} | {"terms": list(factors)}
    op.modifiers |= {"factors": list(factors.values()), "constant": constant}


def _needs(used: set[Instruction], labels: bool, only_global: bool = False) -> Needs:
    def needs(op: Instruction, wanted: bool) -> list[Value] | None:
        if wanted:
            used.add(op)
        if op.record in DROPPED or op.record in control.SPECIAL and not wanted:
            return None
        touches_global = "coords" in op.operands or isinstance(op.target, int)
        if only_global and not wanted and not touches_global:
            return None
        if op.record in synchronisation.EXCHANGES:
            return list(op.inputs()) if wanted else []
        skipped, roles = (Role.DATA,) if labels else (Role.DATA, Role.PLACE), op.record.roles
        kept = [operand for name, operand in op.operands.items() if roles.get(name) not in skipped]
        return [
            v for operand in kept for v in (operand if isinstance(operand, list) else [operand])
        ]

    return needs


def _unanswered(body: list[Statement], only_global: bool) -> set[Instruction]:
    used: set[Instruction] = set()
    prune(body, _needs(used, labels=False, only_global=only_global))
    return {op for op in used if op.record not in _ANSWERED and not is_global_load(op)}


def take_slice(body: list[Statement]) -> Slice:
    for statement in walk(body):
        if isinstance(statement, Instruction):
            _split_address(statement)
    used: set[Instruction] = set()
    body = prune(body, _needs(used, labels=True))[0]
    replayed = _unanswered(body, only_global=False)
    exact = not (replayed and _unanswered(body, only_global=True))
    return Slice(body, used, replayed, bool(replayed) or any(map(is_global_load, used)), exact)
