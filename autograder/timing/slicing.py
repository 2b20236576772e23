"""Keeps only the values that reach a branch or an address, which is all that time depends on."""

from dataclasses import dataclass

from autograder.compiler.passes import Needs, prune
from autograder.compiler.program import Instruction, Statement, Value, walk

# Operands that hold data, and those that only say where in tensor memory something happens
_DATA = {"value", "compare", "r", "d", "response", "disable_output_lane", "condition", "offset"}
_LABELS = {"taddr", "d_tmem", "a_tmem", "a_desc", "b_desc", "enable_input_d", "scale_d"}
_EXCHANGES = ("shfl", "vote", "redux", "match", "elect", "activemask")
_DROPPED = ("assert", "check_", "loads_consumed")
_ANSWERED = ("special", "clusterlaunchcontrol_query", "mbarrier_try", "mbarrier_test", *_EXCHANGES)


@dataclass
class Slice:
    body: list[Statement]
    used: set[Instruction]  # whose results are needed
    replayed: set[Instruction]  # of those, the ones that only a run with real data can answer
    reads_inputs: bool
    exact: bool  # no global address depends on a replayed value


def is_global_load(op: Instruction) -> bool:
    return op.name == "ld" and (op.modifiers["space"] == "global" or isinstance(op.target, int))


def _split_address(op: Instruction) -> None:
    """Pass an address as a sum of terms, so that its CTA's part and its lane's part stay apart."""
    name = next((n for n in ("addr", "p", "src_mem") if n in op.operands), "")
    if not op.name.startswith(("ld", "st", "atom", "red_", "cp_async_c")) and op.name != "red":
        return
    address = op.operands.get(name)
    if not isinstance(address, Value) or op.name.startswith("st_async"):
        return
    factors: dict[Value, int] = {}
    constant, queue = 0, [(address, 1)]
    while queue:
        value, factor = queue.pop()
        if value.constant is not None:
            constant += factor * value.constant
        elif value.origin[:1] == ("index_add",):
            queue += [(value.origin[2], factor), (value.origin[3], factor)]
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
        if op.name.startswith(_DROPPED) or op.name == "special" and not wanted:
            return None
        touches_global = "coords" in op.operands or isinstance(op.target, int)
        if only_global and not wanted and not touches_global:
            return None
        if op.name.startswith(_EXCHANGES):
            return list(op.inputs()) if wanted else []
        data = _DATA | (
            {"a", "b", "c"} if op.name.startswith(("mma", "wgmma", "mov", "st_")) else {"c"}
        )
        skipped = data if labels else data | _LABELS
        kept = [operand for name, operand in op.operands.items() if name not in skipped]
        return [
            v for operand in kept for v in (operand if isinstance(operand, list) else [operand])
        ]

    return needs


def _unanswered(body: list[Statement], only_global: bool) -> set[Instruction]:
    used: set[Instruction] = set()
    prune(body, _needs(used, labels=False, only_global=only_global))
    return {op for op in used if not op.name.startswith(_ANSWERED) and not is_global_load(op)}


def take_slice(body: list[Statement]) -> Slice:
    for statement in walk(body):
        if isinstance(statement, Instruction):
            _split_address(statement)
    used: set[Instruction] = set()
    body = prune(body, _needs(used, labels=True))[0]
    replayed = _unanswered(body, only_global=False)
    exact = not (replayed and _unanswered(body, only_global=True))
    return Slice(body, used, replayed, bool(replayed) or any(map(is_global_load, used)), exact)
