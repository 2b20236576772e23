"""Loads and stores by threads: ld, st, cp.async, ldmatrix and stmatrix."""

from collections.abc import Generator
from typing import Any

import numpy as np

from autograder.compiler.program import Instruction
from autograder.isa import copies, matrix
from autograder.isa.forms import sizes_in
from autograder.isa.memory import (
    DISCARD,
    LOAD,
    LOAD_MATRIX,
    ORDERED_LOAD,
    ORDERED_STORE,
    STORE,
    STORE_MATRIX,
    ZERO_FILL,
)
from autograder.isa.types import BITS, FLOATS, unpadded
from autograder.simulator import conflicts, usage, wording
from autograder.simulator.instructions import atomics, fences
from autograder.simulator.instructions.addressing import (
    Access,
    accesses,
    accesses_in_bounds,
    as_registers,
    count,
    note_remote,
    shared_span,
    stacked,
)
from autograder.simulator.instructions.registry import instruction
from autograder.simulator.machine import LANES, Wait, Warp
from autograder.simulator.memories import POISON_BYTE
from autograder.simulator.order import Event
from autograder.simulator.translate import POISON_BITS


def cache_operator(op: Instruction) -> dict[str, str]:
    policy = op.modifiers.get("cop") or op.modifiers.get("sem", "").replace("weak", "")
    return {"cache": policy} if policy else {}


@instruction(LOAD)
def load(warp: Warp, op: Instruction, addr: Any, engine: str = "") -> Any:
    dtype = op.types["d"]
    width = BITS[dtype] // 8 * len(op.outs)
    raw, event = np.zeros((32, width), np.uint8), warp.event(op, engine)
    parts = accesses_in_bounds(warp, op, addr, width, paired=True)
    for access in parts:
        memory = access.memory
        memory.note_read(event, access.rows, width, access.lanes, remember=not engine)
        if op.modifiers.get("nc"):
            _check_read_only(event, access, width)
        note_remote(memory, event)
        raw[access.lanes] = memory.rows(width)[access.rows]
        count(warp, op, access, width).detail |= cache_operator(op)
    values = as_registers(raw, dtype)
    if type(addr) is np.ndarray or not parts:
        return values.T
    return values[access.lanes[0]] if dtype in FLOATS else values[access.lanes[0]].tolist()


def _check_read_only(event: Event, access: Access, width: int) -> None:
    warp, op, memory = event.warp, event.instruction, access.memory
    for write in memory.writers(access.rows, width):
        if write.warp.machine is warp.machine and warp.machine.verdicts.is_new("read-only", op):
            rows = [
                (warp.label, op.location, "reads it through the read-only cache"),
                (write.warp.label, write.instruction.location, "writes it"),
            ]
            headline = f"ld.global.nc may give an old value of `{access.name}`, which is written."
            advice = "No barrier or fence refreshes that cache during a launch. Use a plain load."
            error = wording.explained("race", headline, rows, advice)
            warp.machine.verdicts.hazard(error, "read-only-load")


@instruction(ORDERED_LOAD)
def load_ordered(warp: Warp, op: Instruction, addr: Any) -> Generator[Wait, None, Any]:
    yield atomics.poll_memory(warp, op, addr)
    fences.observe(warp, op, addr)
    return load(warp, op, addr, "atomic")


@instruction(STORE)
def store(warp: Warp, op: Instruction, addr: Any, value: list[Any], engine: str = "") -> None:
    table = np.ascontiguousarray(stacked(value, op.types["value"]).T)
    raw, event = table.view(np.uint8), warp.event(op, engine)
    width = raw.shape[1]
    for access in accesses_in_bounds(warp, op, addr, width):
        memory, mine = access.memory, raw[access.lanes]
        rows = memory.rows(width)

        def same(rows: Any = rows, access: Access = access, mine: Any = mine) -> Any:
            return (rows[access.rows] == mine).all(axis=1)

        memory.note_write(event, access.rows, width, access.lanes, same)
        note_remote(memory, event)
        rows[access.rows] = mine
        if access.overlaps and not engine:
            _check_lanes_agree(warp, op, access, mine)
        if memory.space == "global":
            _check_poison(warp, op, table[access.lanes])
        count(warp, op, access, width)


def _check_lanes_agree(warp: Warp, op: Instruction, access: Access, stored: np.ndarray) -> None:
    width = stored.shape[1]
    if not (kept := (access.memory.rows(width)[access.rows] == stored).all(axis=1)).all():
        place = access.memory.place(int(access.rows[kept.argmin()]) * width)
        headline = f"Race on {place}: lanes of one warp store different values to it at once."
        error = wording.at("race", warp, op, headline, "Each lane needs an element of its own.")
        warp.machine.verdicts.disorder(error, [warp])


def _check_poison(warp: Warp, op: Instruction, values: np.ndarray) -> None:
    dtype = op.types["value"]
    if dtype in POISON_BITS and (values.view(f"uint{BITS[dtype]}") == POISON_BITS[dtype]).any():
        conflicts.report_unset_register(warp, op)


@instruction(ORDERED_STORE)
def store_ordered(warp: Warp, op: Instruction, addr: Any, value: list[Any]) -> None:
    store(warp, op, addr, value, "atomic")
    fences.publish(warp, op, addr)
    warp.cta.cluster.progress += 1


@instruction(ZERO_FILL)
def zero_fill(warp: Warp, op: Instruction, addr: Any, size: Any) -> None:
    for lane, address, length in warp.each(addr, size):
        if length % 8:
            headline = f"st.bulk fills a multiple of 8 bytes, not {length}."
            raise wording.at("invalid-instruction", warp, op, headline)
        cta, offset = shared_span(warp, op, address, length, 8)
        rows = np.arange(offset // 8, (offset + length) // 8)
        if length:
            cta.shared.note_write(warp.event(op), rows, 8, np.full(rows.size, lane))
        cta.shared.rows(8)[rows] = 0
        usage.moved(warp, op, length, cta.shared.name_at(offset))


@instruction(DISCARD)
def discard(warp: Warp, op: Instruction, addr: Any, size: int) -> None:
    """The ISA makes this a write of unknown values."""
    for access in accesses(warp, op, addr, size):
        access.memory.note_write(warp.event(op), access.rows, size, access.lanes)
        access.memory.rows(size)[access.rows] = POISON_BYTE


@instruction(copies.COPY_ASYNC)
def copy_async(
    warp: Warp,
    op: Instruction,
    dst_mem: Any,
    src_mem: Any,
    cp_size: int,
    src_size: Any = None,
    ignore_src: Any = False,
) -> None:
    queue = warp.queue("cp.async")
    event = warp.event(op, "cp.async", queue.actor, queue.committed + 1)
    sizes = np.where(ignore_src, 0, cp_size if src_size is None else src_size) + 0 * LANES
    raw, lanes = np.zeros((32, cp_size), np.uint8), warp.active()
    if (most := int((sizes[lanes] & 0xFFFFFFFF).max())) > cp_size:
        headline = f"cp.async is told to read {most:,} bytes into a piece of {cp_size}."
        advice = f"Clamp its src-size to the range from 0 to {cp_size}."
        error = wording.at("invalid-instruction", warp, op, headline, advice)
        warp.machine.verdicts.fault(error, "copy-operands")
    whole = lanes[sizes[lanes] >= cp_size]
    if whole.size:
        (source,) = accesses(warp, op, src_mem, cp_size, lanes=whole)
        source.memory.note_read(event, source.rows, cp_size, source.lanes)
        raw[whole] = source.memory.rows(cp_size)[source.rows]
        count(warp, op, source, cp_size)
    for lane in lanes[(sizes[lanes] > 0) & (sizes[lanes] < cp_size)].tolist():
        size = int(sizes[lane])
        (source,) = accesses(warp, op, src_mem + LANES * 0 + size - 1, 1, lanes=LANES[lane, None])
        end = int(source.rows[0]) + 1
        raw[lane, :size] = source.memory.data[end - size : end]
    (target,) = accesses(warp, op, dst_mem, cp_size)
    target.memory.note_write(event, target.rows, cp_size, target.lanes)
    target.memory.rows(cp_size)[target.rows] = raw[lanes]
    if target.overlaps:
        _check_lanes_agree(warp, op, target, raw[lanes])


@instruction(copies.COMMIT_COPIES)
def commit_copies(warp: Warp, op: Instruction) -> None:
    warp.queue("cp.async").committed += 1
    usage.executed(warp, op)


@instruction(copies.WAIT_FOR_COPIES, copies.WAIT_FOR_ALL_COPIES)
def wait_for_copies(warp: Warp, op: Instruction, group: int | None = None) -> None:
    queue = warp.queue("cp.async")
    queue.committed += group is None
    warp.finish(warp.tracks[queue.actor], queue.committed - (group or 0))
    usage.with_setting(warp, op, pending=group or 0)


def _matrix_rows(warp: Warp, op: Instruction, addresses: Any, matrices: int) -> Access:
    """Each 8x8 matrix of 16-bit elements has its row addresses in eight lanes."""
    warp.require(op, op.record.family)
    warp.tick()
    (access,) = accesses(warp, op, addresses, 16, lanes=LANES[: 8 * matrices])
    count(warp, op, access, 16).detail["transposed"] = bool(op.modifiers["trans"])
    return access


@instruction(LOAD_MATRIX)
def load_matrices(warp: Warp, op: Instruction, p: Any) -> Any:
    access = _matrix_rows(warp, op, p, len(op.outs))
    access.memory.note_read(warp.event(op), access.rows, 16)
    warp.tick()
    rows = access.memory.rows(16)[access.rows]
    if packing := op.modifiers.get("src_fmt"):
        rows = unpadded(rows, sizes_in(packing)[0])
    is_square = op.modifiers["shape"] == "m16n16"
    matrices = rows.reshape(-1, 16, 16) if is_square else rows.view(np.uint16).reshape(-1, 8, 8)
    matrices = matrices.transpose(0, 2, 1) if op.modifiers["trans"] else matrices
    words = np.ascontiguousarray(matrices).view(np.uint32)
    return as_registers(words.reshape(-1, 32), op.types["r"])


@instruction(STORE_MATRIX)
def store_matrices(warp: Warp, op: Instruction, p: Any, r: Any) -> None:
    matrices = stacked(r if isinstance(r, list) else [r], op.types["r"]).view(np.uint16)
    matrices = matrices.reshape(-1, 8, 8)
    if op.modifiers["shape"] == "m16n8":  # a lane's four bytes are two rows of two columns
        by_lane = matrices.view(np.uint8).reshape(-1, 8, 4, 2, 2)
        matrices = by_lane.transpose(0, 2, 4, 3, 1).reshape(-1, 8, 16).copy().view(np.uint16)
    elif op.modifiers["trans"]:
        matrices = matrices.transpose(0, 2, 1)
    access = _matrix_rows(warp, op, p, len(matrices))
    access.memory.note_write(warp.event(op), access.rows, 16)
    rows = np.ascontiguousarray(matrices).reshape(-1, 8).view(np.uint8)
    access.memory.rows(16)[access.rows] = rows
    if access.overlaps:
        _check_lanes_agree(warp, op, access, rows)
    warp.tick()


@instruction(matrix.MOVE_MATRIX)
def transpose_matrix(warp: Warp, op: Instruction, a: Any) -> Any:
    warp.require(op, "movmatrix")
    tile = stacked([a], op.types["a"]).view(np.uint16).reshape(8, 8)
    return as_registers(np.ascontiguousarray(tile.T).reshape(1, 64), op.types["d"])
