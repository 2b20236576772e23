"""One step back in a recorded run: who wrote a value, and what they made it from."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autograder.compiler.program import Instruction, Register, Value
from autograder.debugger.notes import Reads
from autograder.debugger.reading import bytes_in, lane_bytes
from autograder.debugger.recording import Access, Record, Store, WarpLog
from autograder.isa import matrix
from autograder.isa.record import Role


@dataclass(frozen=True)
class InRegister:
    warp: WarpLog
    lane: int
    register: Register
    offset: int
    size: int
    time: int


@dataclass(frozen=True)
class InMemory:
    store: Store
    offset: int
    size: int
    time: int


Spot = InRegister | InMemory  # some bytes, as they were at one time


@dataclass
class Making:
    """`blocks` are reads that count whole, as an MMA's operands do."""

    record: Record
    lane: int
    spots: list[Spot] = field(default_factory=list)
    blocks: list[Access] = field(default_factory=list)
    multiplies: bool = False
    accumulators: list[Spot] = field(default_factory=list)  # among `spots`
    alike: int = 1  # sources with the same bits, of which `spots` names the nearest


def writer(spot: Spot) -> Record | None:
    if isinstance(spot, InMemory):
        write = _last_write(spot)
        return write.record if write else None
    assignment = _last_assignment(spot)
    return assignment[0] if assignment else None


def making(spot: Spot) -> Making | None:
    """None if nothing had written the spot."""
    if isinstance(spot, InMemory):
        write = _last_write(spot)
        return _stored(spot, write) if write else None
    if not (assignment := _last_assignment(spot)):
        return None
    record, position = assignment
    made, about = Making(record, spot.lane), record.about
    _walk(made, record, about.reads[position], about.values[position], spot.offset, spot.size)
    return made


def _last_write(spot: InMemory) -> Access | None:
    writes = spot.store.writes_before(spot.time)
    return next((w for w in writes if spot.offset // w.width in w.rows), None)


def _last_assignment(spot: InRegister) -> tuple[Record, int] | None:
    assignments = spot.warp.assignments_before(spot.register, spot.time)
    return next((each for each in assignments if each[0].runs(spot.lane)), None)


def _walk(made: Making, record: Record, reads: Reads, root: Value, offset: int, size: int) -> None:
    """Go back through pure operations to variables and to the results of instructions."""
    lane, seen = made.lane, set[tuple[Value, int]]()
    pending, restored = [(root, offset, size)], set[tuple[Value, int]]()
    while pending:
        value, offset, size = pending.pop()
        if (value, offset) in seen:
            continue
        if (
            value in reads.origins
            and value not in reads.registers
            and (value, offset) not in restored
        ):
            restored.add((value, offset))
            pending += reversed(_arguments(reads.origins[value], offset, size))
            continue
        seen.add((value, offset))
        if value in reads.registers:
            for register in reads.registers[value]:
                most = min(size, bytes_in(register.dtype))
                made.spots.append(
                    InRegister(record.warp, lane, register, offset, most, record.time)
                )
        elif value.origin:
            pending += reversed(_arguments(value.origin, offset, size))
        elif value.constant is None:
            earlier = (r for r in reversed(record.warp.instructions) if r.time < record.time)
            if ran := next((r for r in earlier if value in r.about.instruction.outs), None):
                _returned(made, ran, lane, ran.about.instruction.outs.index(value), offset, size)


def _arguments(origin: tuple[Any, ...], offset: int, size: int) -> list[tuple[Value, int, int]]:
    """The bytes of an operation's arguments that some bytes of its result come from."""
    name, types, *arguments = origin
    whole = bytes_in(types[0])
    if name == "pack" and size < whole:
        return [(arguments[offset // (whole // 2)], offset % (whole // 2), size)]
    if name in ("low", "high"):
        return [(arguments[0], offset + whole * (name == "high"), size)]
    if name == "bitcast" or name == "cast" and all("int" in dtype for dtype in types):
        return [(arguments[0], offset, size)]
    each = whole // 2 if name == "pack" else bytes_in(types[-1])
    return [(argument, 0, each) for argument in arguments]


def _operands(record: Record) -> Iterator[tuple[str, list[Value], list[Any]]]:
    values = iter(record.values)
    for name, operand in record.about.instruction.operands.items():
        operand = operand if isinstance(operand, list) else [operand]
        yield name, operand, [next(values) for _ in operand]


def _multiplies(instruction: Instruction) -> bool:
    return instruction.record in matrix.MMA + matrix.WGMMA + matrix.TENSOR_MMA


def _returned(made: Making, ran: Record, lane: int, out: int, offset: int, size: int) -> None:
    """Add the sources of some bytes of an instruction's result."""
    instruction = ran.about.instruction
    if _multiplies(instruction):
        operands = {name: (operand, values) for name, operand, values in _operands(ran)}
        before = len(made.spots)
        if np.all(operands["scale_d"][1]) if "scale_d" in operands else True:
            sums = operands["d" if "d" in operands else "c"][0]
            _walk(made, ran, ran.about.reads, sums[min(out, len(sums) - 1)], offset, size)
        made.accumulators += made.spots[before:]
        for name in {"a", "b"} & operands.keys():
            _walk(made, ran, ran.about.reads, operands[name][0][0], 0, 2)
        made.blocks += ran.reads
        made.multiplies = True
        return
    dtypes = (t for name, t in instruction.types.items() if name not in instruction.operands)
    table = lane_bytes(ran.results, next(dtypes, "int64"))
    for raw, places in _streams(table, ran.lanes):
        at = np.flatnonzero((places == (out, lane, offset)).all(axis=1))
        if at.size and _copied(made, ran, raw, int(at[0]), size, exactly=True):
            return
    raw, places = next(_streams(table, ran.lanes))
    at = np.flatnonzero((places == (out, lane, offset)).all(axis=1))
    if not (at.size and _copied(made, ran, raw, int(at[0]), size, exactly=False)):
        made.blocks += ran.reads


def _stored(spot: InMemory, write: Access) -> Making:
    record, addresses = write.record, write.addresses()
    made = Making(record, int(record.lanes[0]), multiplies=_multiplies(record.about.instruction))
    # What reads the very bytes that it writes adds to them.
    updated = [
        read
        for read in record.reads
        if any(read.store is w.store and np.array_equal(read.rows, w.rows) for w in record.writes)
    ]
    if updated:
        made.accumulators.append(InMemory(spot.store, spot.offset, spot.size, record.time))
        made.spots += made.accumulators
    raw, at = (
        spot.store.at(write.time)[addresses],
        int(np.flatnonzero(addresses == spot.offset)[-1]),
    )
    if updated and not made.multiplies:
        for operand, table in _register_inputs(record):
            stream, places = next(_streams(table, record.lanes))
            if stream.size == raw.size:
                _from_operand(made, record, operand, places[at], spot.size)
                break
    elif made.multiplies or not any(
        _copied(made, record, raw, at, spot.size, exactly) for exactly in (True, False)
    ):
        made.blocks += [read for read in record.reads if read not in updated]
    return made


def _streams(table: np.ndarray, lanes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Registers as a row of bytes, lane by lane and then register by register.

    With each comes every byte's (register, lane, byte).
    """
    places = np.moveaxis(np.indices(table.shape), 0, -1)[:, lanes]
    yield table[:, lanes].swapaxes(0, 1).ravel(), places.swapaxes(0, 1).reshape(-1, 3)
    yield table[:, lanes].ravel(), places.reshape(-1, 3)


def _register_inputs(record: Record) -> list[tuple[list[Value], np.ndarray]]:
    """The operands that are data, the longest first."""
    instruction = record.about.instruction
    data = (
        each for each in _operands(record) if instruction.record.roles.get(each[0]) is Role.DATA
    )
    found = [(instruction.types.get(name, "int64"), o, values) for name, o, values in data]
    found.sort(key=lambda each: -len(each[1]))
    return [(operand, lane_bytes(values, dtype)) for dtype, operand, values in found]


def _from_operand(
    made: Making, record: Record, operand: list[Value], place: Any, size: int
) -> None:
    """A shuffle reads another lane, so the lane is the maker's only where this record is."""
    position, lane, offset = map(int, place)
    own, made.lane = made.lane, lane
    _walk(made, record, record.about.reads, operand[position], offset, size)
    made.lane = lane if record is made.record else own


def _copied(
    made: Making, record: Record, raw: np.ndarray, at: int, size: int, exactly: bool
) -> bool:
    """Find byte `at` of what an instruction gave among what it took, if it only moves data.

    Most keep the order of their bytes. For those that do not, a byte is known by its neighbours.
    """
    if record.reads:
        pieces = [(read, read.addresses()) for read in record.reads]
        source = np.concatenate([r.store.at(r.time - 1)[addresses] for r, addresses in pieces])
        grains = (16,) if record.writes else (16, 4, size)
        if not (match := _match(source, raw, at, size, () if exactly else grains)):
            return False
        position, made.alike = match
        for read, addresses in pieces:
            if 0 <= position < addresses.size:
                made.spots.append(
                    InMemory(read.store, int(addresses[position]), size, read.time - 1)
                )
            position -= addresses.size
        return True
    for operand, table in _register_inputs(record):
        for source, places in _streams(table, record.lanes):
            if match := _match(source, raw, at, size, () if exactly else (16, 4, size)):
                made.alike = match[1]
                _from_operand(made, record, operand, places[match[0]], size)
                return True
    return False


def _match(
    source: np.ndarray, result: np.ndarray, at: int, size: int, grains: tuple[int, ...]
) -> tuple[int, int] | None:
    """Where byte `at` of `result` is in `source`, and how many places would do as well."""
    if np.array_equal(source, result):
        return at, 1
    for grain in grains:
        if grain < size or source.size % grain or result.size % grain:
            continue
        wanted = result.reshape(-1, grain)[at // grain]
        (equal,) = np.nonzero((source.reshape(-1, grain) == wanted).all(axis=1))
        if equal.size:
            return int(equal[np.abs(equal - at // grain).argmin()]) * grain + at % grain, equal.size
    return None
