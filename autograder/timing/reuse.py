"""Marks the accesses that the compiler does without, and the arrays that it leaves in memory.

Arguments do not overlap, so a value that was loaded or stored stays in its register until that
argument is written again. The marks are modifiers:

    reused      the values that a load repeats
    once        the same in every pass of its loop, so done once
    unchanging  a load of what the kernel never writes, which may pass any store
    filled      words written at fixed places of a local array before this run-time index into it
"""

from typing import Any

from autograder.compiler.emitter import split_constant
from autograder.compiler.program import (
    Branch,
    Instruction,
    Loop,
    Op,
    Read,
    Register,
    Statement,
    Value,
    Write,
    walk,
)
from autograder.isa import control, memory
from autograder.isa.record import Space

Held = dict[tuple[Any, ...], list[Value]]  # argument, address and type -> the values there


def inputs(statement: Statement) -> list[Value | Register]:
    match statement:
        case Op(args=args):
            return list(args)
        case Read(_, register):
            return [register]
        case Write(_, value):
            return [value]
        case Instruction():
            return list(statement.inputs())
        case Branch(condition=condition) | Loop(condition=condition):
            return [condition]
    return []


def varying(loop: Loop) -> set[Value]:
    """The values that can differ from one pass of a loop to the next."""
    inside = list(walk([loop]))
    found: set[Value | Register] = {s.register for s in inside if isinstance(s, Write)}
    for statement in inside:
        if isinstance(statement, Instruction) and statement.record not in control.SPECIAL:
            if "once" not in statement.modifiers or "unchanging" not in statement.modifiers:
                found.update(statement.outs)
        elif isinstance(statement, Op | Read) and not found.isdisjoint(inputs(statement)):
            found.add(statement.out)
    return {value for value in found if isinstance(value, Value)}


def _is_plain_global(op: Instruction) -> bool:
    return "plain" in op.modifiers and isinstance(op.target, int)


def _instructions(block: list[Statement]) -> list[Instruction]:
    return [s for s in walk(block) if isinstance(s, Instruction)]


def mark_reuse(body: list[Statement]) -> None:
    everything = _instructions(body)
    written = {op.target for op in everything if Space.GLOBAL in op.record.writes}
    for op in everything:
        unwritten = _is_plain_global(op) and op.target not in written
        if op.record in memory.LOAD and (unwritten or op.modifiers.get("nc")):
            op.modifiers["unchanging"] = True
    _mark_block(body, {}, written)


def _mark_block(block: list[Statement], held: Held, written: set[Any]) -> None:
    def forget_written() -> None:
        for key in [key for key in held if key[0] in written]:
            del held[key]

    for statement in block:
        if isinstance(statement, Branch):
            _mark_block(statement.then, dict(held), written)
            _mark_block(statement.otherwise, dict(held), written)
            forget_written()
        elif isinstance(statement, Loop):
            forget_written()
            _mark_invariants(statement)
            _mark_block(statement.body, dict(held), written)
        elif isinstance(statement, Instruction):
            if _is_plain_global(statement):
                _mark_access(statement, held)
            elif not statement.record.movable or Space.GLOBAL in statement.record.writes:
                forget_written()


def _mark_access(op: Instruction, held: Held) -> None:
    address, *stored = op.inputs()
    values = op.outs or stored
    key = (op.target, address, *op.types.values(), len(values))
    if op.outs and key in held:
        op.modifiers["reused"] = held[key]
        return
    if stored:
        base = split_constant(address)[0]
        for other in [k for k in held if k[0] == op.target]:
            if split_constant(other[1])[0] is not base or other[2:] != key[2:]:
                del held[other]
    held[key] = values


def _mark_invariants(loop: Loop) -> None:
    inside = _instructions(loop.body)
    if not any(map(_is_plain_global, inside)):
        return
    moving = varying(loop)
    fixed = {op for op in inside if _is_plain_global(op) and op.operands["addr"] not in moving}
    disturbed = {op.target for op in inside if op not in fixed}
    ordered = not all(op.record.movable for op in inside)
    for op in fixed.intersection(loop.body):
        if "unchanging" in op.modifiers or not ordered and op.target not in disturbed:
            op.modifiers["once"] = True


def local_selections(body: list[Statement]) -> set[Statement]:
    """The operations that stand for a run-time index into a local array.

    The program selects among registers there. A card keeps the array in memory instead.
    """
    found: set[Statement] = set()
    in_memory: set[Value] = set()
    check = None
    for statement in walk(body):
        if isinstance(statement, Instruction):
            check = statement if statement.record in control.CHECK_INDEX else None
        elif isinstance(statement, Read):
            in_memory.add(statement.out)
        elif check and isinstance(statement, Op):
            fresh: set[Value] = set()
            if statement.name == "pick":
                fresh = set(statement.args[1:]) - in_memory
                found.add(statement)
            elif check.modifiers["writing"] and statement.name in ("eq", "select"):
                fresh = set(statement.args[2:]) - in_memory
                in_memory.add(statement.out)
                found.add(statement)
            in_memory |= fresh
            words = len(fresh) * check.modifiers["size"] / 4
            check.modifiers["filled"] = check.modifiers.get("filled", 0) + words
    return found
