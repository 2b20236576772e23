"""Rewrites of a program: dropping what nothing needs, and merging accesses as ptxas does."""

from collections.abc import Callable
from dataclasses import replace

from autograder.compiler.emitter import split_constant
from autograder.compiler.program import (
    Branch,
    Instruction,
    Loop,
    Note,
    Op,
    Read,
    Register,
    Statement,
    Value,
    Write,
    walk,
)
from autograder.isa import control, matrix, memory
from autograder.isa.types import BITS

Live = set[Value | Register]
# Given an instruction and whether its results are used: the operands that matter, or None
Needs = Callable[[Instruction, bool], list[Value] | None]


def every_effect(instruction: Instruction, used: bool) -> list[Value] | None:
    plain_load = instruction.record in memory.LOAD and "plain" in instruction.modifiers
    idle = plain_load or instruction.record in control.SPECIAL
    return None if idle and not used else list(instruction.inputs())


def prune(block: list[Statement], needs: Needs = every_effect) -> tuple[list[Statement], Live]:
    """The statements that the needed instructions depend on, and the registers read unwritten."""
    live: Live = set()
    return _prune(block, live, needs), live


def _prune(block: list[Statement], live: Live, needs: Needs) -> list[Statement]:
    kept: list[Statement] = []
    for statement in reversed(block):
        match statement:
            case Op(out=out) | Read(out=out):
                if out not in live:
                    continue
                live.discard(out)
                live.update(statement.args if isinstance(statement, Op) else (statement.register,))
            case Write(register, value):
                if register not in live:
                    continue
                live.discard(register)
                live.add(value)
            case Instruction(outs=outs):
                inputs = needs(statement, not live.isdisjoint(outs))
                if inputs is None:
                    continue
                live.difference_update(outs)
                live.update(inputs)
            case Branch():
                statement = _prune_branch(statement, live, needs)
                if not statement.then and not statement.otherwise:
                    continue
                live.add(statement.condition)
            case Loop():
                statement = _prune_loop(statement, live, needs)
            case Note(values=values):
                live.update(values)
        kept.append(statement)
    return kept[::-1]


def _prune_branch(branch: Branch, live: Live, needs: Needs) -> Branch:
    after, other = set(live), set(live)
    then, otherwise = _prune(branch.then, live, needs), _prune(branch.otherwise, other, needs)
    live |= other
    merged = _written(then + otherwise, after | other)
    return replace(branch, then=then, otherwise=otherwise, merged=merged)


def _prune_loop(loop: Loop, live: Live, needs: Needs) -> Loop:
    after = set(live)
    at_head: Live = set()
    while True:
        inside = set(at_head)
        body = _prune(loop.body, inside, needs)
        inside |= after | {loop.condition}
        head = _prune(loop.head, inside, needs)
        if all(isinstance(item, Value) for item in inside - at_head):
            live.clear()
            live |= inside
            return replace(loop, head=head, body=body, merged=_written(head + body, after))
        at_head = inside


def _written(block: list[Statement], among: Live) -> tuple[Register, ...]:
    written = (s.register for s in walk(block) if isinstance(s, Write) and s.register in among)
    return tuple(dict.fromkeys(written))


def merge_shared_accesses(block: list[Statement]) -> list[Statement]:
    """Join plain accesses to adjacent, provably aligned shared words into 8 and 16 bytes."""
    run: dict[tuple[object, ...], dict[int, Instruction]] = {}
    replaced: dict[Instruction, Instruction | None] = {}
    order = {statement: position for position, statement in enumerate(block)}

    def flush() -> None:
        for (_, base, _), accesses in run.items():
            assert isinstance(base, Value)
            _merge_run(accesses, base.alignment, order, replaced)
        run.clear()

    for statement in block:
        if isinstance(statement, Branch):
            flush()
            statement.then = merge_shared_accesses(statement.then)
            statement.otherwise = merge_shared_accesses(statement.otherwise)
        elif isinstance(statement, Loop):
            flush()
            statement.body = merge_shared_accesses(statement.body)
        elif isinstance(statement, Note):
            flush()
        elif isinstance(statement, Instruction):
            modifiers = statement.modifiers
            if modifiers.get("plain") and modifiers["space"] == "shared":
                base, offset = split_constant(_address(statement))
                key = (statement.record, base, *statement.types.values())
                # Loads commute with each other. A store may alias anything with another base.
                clash = any(k[0] in memory.STORE or key[0] in memory.STORE for k in run if k != key)
                if clash or offset in run.get(key, ()):
                    flush()
                run.setdefault(key, {})[offset] = statement
            elif modifiers.get("space") != "global" and statement.record.issued:
                flush()
    flush()
    merged = (replaced.get(s, s) if isinstance(s, Instruction) else s for s in block)
    return [statement for statement in merged if statement]


def _address(access: Instruction) -> Value:
    address = access.operands["addr"]
    assert isinstance(address, Value)
    return address


def _values(access: Instruction) -> list[Value]:
    return access.outs or list(access.inputs())[1:]


def _merge_run(
    accesses: dict[int, Instruction],
    alignment: int,
    order: dict[Statement, int],
    replaced: dict[Instruction, Instruction | None],
) -> None:
    for width in (16, 8, 4):
        for start in sorted(accesses):
            if alignment % width or start % width:
                continue
            group, end = [], start
            while end < start + width and (access := accesses.get(end)) and access not in replaced:
                group.append(access)
                end += len(_values(access)) * BITS[next(iter(access.types.values()))] // 8
            if end != start + width or len(group) < 2:
                continue
            values = [value for access in group for value in _values(access)]
            # A load moves up to the first of its parts, where its address must exist already.
            place = (min if group[0].outs else max)(group, key=order.__getitem__)
            if group[0].outs and place is not group[0]:
                continue
            replaced.update(dict.fromkeys(group))
            replaced[place] = (
                replace(group[0], outs=values)
                if group[0].outs
                else replace(group[0], operands={"addr": _address(group[0]), "value": values})
            )


def mark_consumed_loads(
    block: list[Statement], sources: dict[Value | Register, frozenset[Instruction]] | None = None
) -> list[Statement]:
    """Note where a tcgen05.ld must have finished, because an instruction needs its result.

    The card tracks such register dependencies, and production kernels rely on that.
    """
    sources = {} if sources is None else sources
    none = frozenset[Instruction]()
    marked: list[Statement] = []
    for statement in block:
        needed = none
        match statement:
            case Op(out=out, args=args):
                if found := [sources[a] for a in args if a in sources]:
                    sources[out] = found[0].union(*found[1:]) if len(found) > 1 else found[0]
            case Read(out, register) if register in sources:
                sources[out] = sources[register]
            case Write(register, value) if value in sources:
                sources[register] = sources[value] | sources.get(register, none)
            case Instruction():
                needed = none.union(*(sources.get(v, none) for v in statement.inputs()))
                if statement.record in matrix.TMEM_LOAD:
                    sources |= dict.fromkeys(statement.outs, frozenset([statement]))
            case Branch():
                statement.then = mark_consumed_loads(statement.then, sources)
                statement.otherwise = mark_consumed_loads(statement.otherwise, sources)
            case Loop():
                statement.body = mark_consumed_loads(statement.body, sources)
        if needed:
            (note,) = control.LOADS_CONSUMED
            marked.append(Instruction(note, {"loads": list(needed)}, {}, [], {}, None))
        marked.append(statement)
    return marked
