"""Rewrites of what the time model cannot follow as it is. An estimate says which it rests on."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from typing import Any

from autograder.compiler.passes import prune
from autograder.compiler.program import (
    Branch,
    Instruction,
    Loop,
    Program,
    Statement,
    Value,
    argument_address,
    walk,
)
from autograder.core.launch_plan import Operand
from autograder.isa import control, memory, synchronisation
from autograder.simulator.arguments import BoundMap, bind
from autograder.simulator.instructions import handler_for, tensor_maps
from autograder.simulator.machine import Machine
from autograder.simulator.scheduler import run_clusters
from autograder.simulator.translate import Handler, Translation
from autograder.timing.slicing import DROPPED

SPINS = "Each wait for another CTA is taken to end at its first poll."
MAPS = "Every CTA is taken to use the tensor maps that the first one builds."
_POLLS = memory.ORDERED_LOAD + memory.ATOMIC
_IDLE = (
    *(*_POLLS, *DROPPED, *control.SPECIAL),
    *(*synchronisation.FENCE, *synchronisation.BARRIER_SYNC, *synchronisation.EXCHANGES),
    *synchronisation.WARP_SYNC,
)


def _instructions(block: list[Statement]) -> list[Instruction]:
    return [statement for statement in walk(block) if isinstance(statement, Instruction)]


def _is_shared_access(op: Instruction) -> bool:
    return op.record in memory.LOAD + memory.STORE and op.modifiers["space"].startswith("shared")


def _is_spin(loop: Loop) -> bool:
    """A loop that does nothing but read, until it reads the right thing."""
    inside = _instructions([loop])
    if not any(op.record in _POLLS for op in inside):
        return False
    if not all(op.record in _IDLE or _is_shared_access(op) for op in inside):
        return False
    deciding = prune([loop], lambda op, used: list(op.inputs()) if used else None)[0]
    return any(op.record not in control.SPECIAL for op in _instructions(deciding))


def has_spins(program: Program) -> bool:
    return any(isinstance(s, Loop) and _is_spin(s) for s in walk(program.body))


def without_spins(block: list[Statement]) -> list[Statement]:
    """Each spin runs once."""
    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, Branch):
            then, otherwise = without_spins(statement.then), without_spins(statement.otherwise)
            result.append(replace(statement, then=then, otherwise=otherwise))
        elif not isinstance(statement, Loop):
            result.append(statement)
        elif _is_spin(statement):
            result += without_spins(statement.head + statement.body)
        else:
            result.append(replace(statement, body=without_spins(statement.body)))
    return result


def copies_through_memory(program: Program) -> list[Instruction]:
    """The copies whose tensor map may not be an operand of the launch."""
    instructions = _instructions(program.body)
    fenced = synchronisation.MAP_ACQUIRE + synchronisation.MAP_REPLACE
    if not any(op.record in fenced for op in instructions):
        return []
    return [op for op in instructions if "tmap" in op.operands and op.record.writes]


class _AllSeen(Exception):
    pass


def with_maps_as_operands(program: Program, args: Sequence[Any], sms: int) -> Program:
    """Run the first cluster until each such copy has shown its map, and have the host pass it."""
    wanted, seen = copies_through_memory(program), dict[Instruction, BoundMap]()
    arguments = bind(program, args)
    machine = Machine(program, arguments, sms, checks=False)
    for buffer in machine.written:
        buffer.data = machine.memories[buffer].data = buffer.data.copy()

    def tapped(op: Instruction) -> Handler:
        handler = handler_for(op)

        def tap(warp: Any, op: Instruction, **operands: Any) -> Any:
            seen.setdefault(op, tensor_maps.at(warp, op, warp.first(operands["tmap"])))
            if len(seen) == len(wanted):
                raise _AllSeen
            return handler(warp, op, **operands)

        return wraps(handler)(tap) if op in wanted else handler

    with suppress(_AllSeen):
        run_clusters(machine, Translation(program.body, tapped), [0])
    buffers = [getattr(slot, "buffer", slot) for slot in arguments.slots]
    operands, changed = list(program.plan.operands), {}
    for op, bound in seen.items():
        operand = Operand(bound.offset, "", buffers.index(bound.buffer), bound.encoding)
        operands += [operand] * (operand not in operands)
        slot = len(program.params) + [o for o in operands if o.encoding].index(operand)
        address = Value(0, argument_address(slot))
        changed[op] = replace(op, operands=op.operands | {"tmap": address})
    plan = replace(program.plan, operands=operands)
    return replace(program, plan=plan, body=_substituted(program.body, changed))


def _substituted(block: list[Statement], changed: dict[Any, Instruction]) -> list[Statement]:
    def one(statement: Statement) -> Statement:
        if isinstance(statement, Branch):
            then, otherwise = (
                _substituted(b, changed) for b in (statement.then, statement.otherwise)
            )
            return replace(statement, then=then, otherwise=otherwise)
        if isinstance(statement, Loop):
            return replace(statement, body=_substituted(statement.body, changed))
        return changed.get(statement, statement)

    return list(map(one, block))
