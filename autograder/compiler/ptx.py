"""Decodes `T.ptx` calls with TVM's own instruction table."""

from typing import Any

from tvm.backend.cuda.ptx import table

from autograder import isa
from autograder.compiler import ptx_arithmetic, ptx_conversions, ptx_logic  # noqa: F401 (register)
from autograder.compiler.expressions import Evaluator
from autograder.compiler.program import Region, Value
from autograder.compiler.ptx_arithmetic import carrier
from autograder.compiler.reader import Node, split_lanes
from autograder.isa import matrix, memory


def call(evaluator: Evaluator, name: str, args: list[Node]) -> None:
    entry = table.TABLE[name]
    flags = args[-1][2].split(",")
    given = list(args[: -len(entry.slots) - 1])
    modifiers = table.mods(entry, [token[2] for token in args[len(given) : -1]])
    guard = evaluator.scalar(given.pop(), "bool") if "pred" in flags else None
    if name == "mov" and given[0] == given[1]:
        return  # the idiom that keeps nvcc from moving code across a wgmma
    for sunk in sorted(int(flag[1:]) for flag in flags if flag[:1] == "s" and flag[1:].isdigit()):
        given.insert(sunk, ())
    slots = [
        (slot, given[first : first + lanes])
        for slot, first, lanes in table.operand_layout(entry, modifiers)
        if lanes
    ]
    evaluator.emit.branch(
        guard or evaluator.emit.const(True, "bool"),
        lambda: _execute(evaluator, name, modifiers, slots),
    )


def _execute(
    evaluator: Evaluator, name: str, modifiers: dict[str, Any], slots: list[tuple[Any, list[Node]]]
) -> None:
    emit, access = evaluator.emit, evaluator.access
    operands: dict[str, Any] = {}
    types: dict[str, str] = {}
    places: list[tuple[Node, str, int]] = []
    target: Region | int | None = None
    held: dict[str, set[int]] = {}
    pure, record = ptx_arithmetic.RULES.get(name), isa.record_for(name, modifiers)
    holds_registers = record in matrix.WGMMA
    for slot, nodes in slots:
        access.in_flight = held.setdefault(slot.name, set()) if holds_registers else None
        if slot.kind in ("addr", "ptr"):
            pointer = evaluator.pointer(nodes[0])
            if pointer.cells:
                raise emit.unsupported(f"`{name}` on the registers `{pointer.cells.name}`")
            target = target if operands else pointer.target
            operands[slot.name], types[slot.name] = pointer.address, "int64"
            continue
        if slot.kind == "imm":
            operands[slot.name] = evaluator.scalar(nodes[0])
            continue
        token = table.operand_type(slot, modifiers)
        wanted = carrier(token) or ""
        actual = next((split_lanes(node[1])[0] for node in nodes if node), wanted)
        # Memory and MMA instructions move bits, so their operands stay as the registers hold them.
        if not pure and wanted != "bool" and access.bytes_of(actual) == access.bytes_of(wanted):
            wanted = actual
        types[slot.name] = wanted
        halves = 2 if token == "b128" else 1
        if slot.rw != "w":
            values = [v for node in nodes for v in _operand(evaluator, node, wanted)]
            operands[slot.name] = values if slot.lanes != 1 or halves > 1 else values[0]
        if slot.rw != "r":
            places += [(node, wanted, halves) for node in nodes]
    if record in memory.STORE + memory.ORDERED_STORE and not isinstance(operands["value"], list):
        operands["value"] = [operands["value"]]
    if pure:
        results = pure(ptx_arithmetic.Call(emit, name, modifiers, operands))
    else:
        operands = {record.renamed.get(name, name): value for name, value in operands.items()}
        outs = sum(halves for _, _, halves in places)
        extra = {"held": held} if held else {}
        results = emit.instruction(record, modifiers | extra, operands, outs, types, target)
    remaining = iter(results)
    for place, dtype, halves in places:
        values = [next(remaining) for _ in range(halves)]
        if place:
            access.in_flight = set() if holds_registers else None
            evaluator.assign(place, values, dtype)
    access.in_flight = None


def _operand(evaluator: Evaluator, node: Node, wanted: str) -> list[Value]:
    emit, actual, size = evaluator.emit, split_lanes(node[1])[0], evaluator.access.bytes_of
    if "bool" in (wanted, actual) or size(wanted) != size(actual):
        return [emit.cast(value, wanted, actual) for value in evaluator.vector(node)]
    return [emit.bitcast(value, wanted, actual) for value in evaluator.vector(node)]
