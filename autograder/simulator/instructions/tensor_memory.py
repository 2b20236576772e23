"""Tensor memory: allocation, and moving it to and from registers."""

from functools import cache
from typing import Any

import numpy as np

from autograder.compiler.program import Instruction
from autograder.isa import control, matrix
from autograder.simulator import usage, wording
from autograder.simulator.instructions.addressing import as_registers, shared_span, stacked
from autograder.simulator.instructions.bulk_copies import listed
from autograder.simulator.instructions.registry import instruction
from autograder.simulator.machine import LANES, Cta, Warp
from autograder.simulator.memories import TMEM_COLUMNS, TMEM_GROUP, TMEM_LANES
from autograder.simulator.order import Event, join

GROUPS = TMEM_LANES // TMEM_GROUP


def require_blackwell(warp: Warp, op: Instruction) -> None:
    arch = warp.machine.program.arch
    if not arch.startswith(("sm_10", "sm_11")):
        headline = f"tcgen05 needs a data-centre Blackwell such as sm_100a, not {arch}."
        raise wording.at("invalid-instruction", warp, op, headline)


def _column_count(warp: Warp, op: Instruction, ncols: Any) -> int:
    require_blackwell(warp, op)
    warp.require(op, op.record.family)
    count = warp.first(ncols)
    if count not in (32, 64, 128, 256, 512):
        kind = "resources" if count > TMEM_COLUMNS else "invalid-instruction"
        headline = f"Tensor memory comes in 32, 64, 128, 256 or 512 columns, not {count}."
        raise wording.at(kind, warp, op, headline)
    return count


@instruction(matrix.TMEM_ALLOCATE)
def allocate(warp: Warp, op: Instruction, dst: Any, ncols: Any) -> None:
    count, cta = _column_count(warp, op, ncols), warp.cta
    if not cta.may_allocate:
        headline = "This allocates tensor memory after the CTA has given up its permit to."
        raise wording.at("invalid-instruction", warp, op, headline)
    used = {c for first, (n, _) in cta.allocations.items() for c in range(first, first + n, 32)}
    free = [c for c in range(0, TMEM_COLUMNS, count) if used.isdisjoint(range(c, c + count))]
    if not free:
        headline = f"{count} more columns of tensor memory do not fit beside the {32 * len(used)} "
        advice = "On a card this waits for ever. Exactly one warp should run the allocation."
        raise wording.at("resources", warp, op, headline + "that this CTA holds, of 512.", advice)
    event = warp.event(op)
    cta.allocations[free[0]] = count, event
    _, offset = shared_span(warp, op, warp.first(dst), 4, 4)
    cta.shared.note_write(event, np.array([offset // 4]), 4)
    cta.shared.rows(4)[offset // 4].view(np.uint32)[0] = free[0]
    warp.tick()
    warp.record(op, "tcgen05.alloc", column=free[0], columns=count).detail["columns"] = count


@instruction(matrix.TMEM_RELINQUISH)
def relinquish(warp: Warp, op: Instruction) -> None:
    warp.require(op, "tcgen05.relinquish_alloc_permit")
    warp.cta.may_allocate = False


@instruction(matrix.TMEM_FREE)
def free(warp: Warp, op: Instruction, taddr: Any, ncols: Any) -> None:
    count, first, cta = _column_count(warp, op, ncols), warp.first(taddr), warp.cta
    if cta.allocations.get(first, (0,))[0] != count:
        held = ", ".join(f"{n} at {c}" for c, (n, _) in cta.allocations.items()) or "none"
        headline = f"This frees {count} columns at {first}, but the CTA holds {held}."
        advice = "One warp frees each allocation once, with the address and size it was given."
        raise wording.at("tmem-unallocated", warp, op, headline, advice)
    del cta.allocations[first]
    cta.freed = warp.event(op)
    if cta.tensor.shadow:
        unfinished = cta.tensor.shadow.unfinished(slice(first, first + count), GROUPS, warp.clock)
        if unfinished:
            raise _freed_early(cta.freed, unfinished)
    warp.record(op, "tcgen05.dealloc", column=first, columns=count)


def _freed_early(freed: Event, use: Event) -> Exception:
    return wording.explained(
        "tmem-unallocated",
        "Tensor memory can be freed while it is still in use.",
        [
            (freed.warp.label, freed.instruction.location, "frees it"),
            (use.warp.label, use.instruction.location, "uses it"),
        ],
        "Free it after a barrier that every user reaches once its own accesses have finished.",
    )


def check_freed(cta: Cta) -> None:
    for count, event in cta.allocations.values():
        headline = f"The CTA ends without freeing these {count} columns of tensor memory."
        advice = "On a card that is a fault. End with a barrier and tcgen05.dealloc."
        raise wording.at("tmem-leak", event.warp, event.instruction, headline, advice)


def cells(event: Event, cta: Cta, groups: tuple[int, ...], column: int, count: int) -> np.ndarray:
    """The shadow cells of an access to some groups of 16 lanes, if its columns are allocated."""
    end = column
    for first, (size, _) in sorted(cta.allocations.items()):
        end = first + size if first <= end < first + size else end
    if end < column + count:
        if cta.freed and not cta.allocations:
            raise _freed_early(cta.freed, event)
        held = ", ".join(f"{c} to {c + n - 1}" for c, (n, _) in cta.allocations.items())
        headline = f"This uses tensor-memory columns {column} to {column + count - 1}, but the CTA "
        headline += f"has allocated {held or 'none'}."
        kind = "out-of-bounds" if held else "tmem-unallocated"
        raise wording.at(kind, event.warp, event.instruction, headline)
    return _cells(groups, column, count)


@cache
def _cells(groups: tuple[int, ...], column: int, count: int) -> np.ndarray:
    return (np.arange(column, column + count)[:, None] * GROUPS + np.array(groups)).ravel()


@cache
def _fragment(shape: str, registers: int, split: int) -> tuple[np.ndarray, np.ndarray]:
    """The lane and column of [register, thread], from the ISA's figures of each shape."""
    r, t = np.arange(registers)[:, None], LANES
    lane, column = {
        "32x32b": (t, r),
        "16x64b": (t // 4 + t % 2 * 8, t // 2 % 2 + 2 * r),
        "16x128b": (t // 4 + r % 2 * 8, t % 4 + r // 2 * 4),
        "16x256b": (t // 4 + r // 2 % 2 * 8, t % 4 * 2 + r % 2 + r // 4 * 8),
        "16x32bx2": (t % 16, r + t // 16 * split),
    }[shape]
    return lane + 0 * r, column + 0 * t


def _locate(
    warp: Warp, op: Instruction, taddr: Any, registers: int, split: int
) -> tuple[Event, np.ndarray, Any]:
    """The access's event, its shadow cells, and an index into `words` giving [register, thread]."""
    family, shape = op.record.family, op.modifiers["shape"]
    require_blackwell(warp, op)
    warp.require(op, family)
    if type(taddr) is np.ndarray and (taddr != taddr[0]).any():
        headline = f"Every lane must give {family} the same tensor-memory address."
        raise wording.at("invalid-instruction", warp, op, headline)
    lane, column = divmod(warp.first(taddr), 1 << 16)
    height, own = int(shape[:2]), warp.index % 4 * 32
    # The card takes the quarter from the warp, so code that leaves it at zero works too.
    if lane // 32 not in (0, own // 32) or lane % height:
        headline = f"Warp {warp.index} can reach only tensor-memory lanes {own} to {own + 31}, "
        raise wording.at("out-of-bounds", warp, op, headline + f"not {height} from lane {lane}.")
    lane = own + lane % 32
    lanes, columns = _fragment(shape, registers, split)
    packed = bool(op.modifiers.get("pack") or op.modifiers.get("unpack"))
    width = (int(columns.max()) + 1) * (1 + packed)
    queue = warp.queue(family)
    queue.committed += 1
    event = warp.event(op, family, queue.actor, queue.committed)
    groups = tuple(range(lane // TMEM_GROUP, (lane + height) // TMEM_GROUP))
    touched = cells(event, warp.cta, groups, column, width)
    usage.moved(warp, op, registers * 128, column=column, columns=width)
    if packed:
        return event, touched, (column + 2 * columns[..., None] + (0, 1), lane + lanes[..., None])
    if shape == "32x32b":
        return event, touched, np.s_[column : column + width, lane : lane + 32]
    return event, touched, (column + columns, lane + lanes)


@instruction(matrix.TMEM_LOAD)
def load(warp: Warp, op: Instruction, taddr: Any, imm_half_splitoff: int = 0) -> Any:
    event, touched, index = _locate(warp, op, taddr, len(op.outs), imm_half_splitoff)
    warp.cta.tensor.note_read(event, touched, 1)
    words = warp.cta.tensor.words[index].copy()
    if words.ndim == 3:
        words = words[..., 0] & 0xFFFF | words[..., 1] << 16
    return as_registers(words, op.types["r"])


@instruction(matrix.TMEM_STORE)
def store(warp: Warp, op: Instruction, taddr: Any, r: Any, imm_half_splitoff: int = 0) -> None:
    words = stacked(listed(r), op.types["r"]).view(np.uint32)
    event, touched, index = _locate(warp, op, taddr, len(words), imm_half_splitoff)
    warp.cta.tensor.note_write(event, touched, 1)
    if op.modifiers["unpack"]:
        words = np.stack([words & 0xFFFF, words >> 16], axis=-1)
    warp.cta.tensor.words[index] = words


@instruction(matrix.TMEM_WAIT)
def wait(warp: Warp, op: Instruction) -> None:
    warp.require(op, "tcgen05.wait")
    queue = warp.queue(f"tcgen05.{op.modifiers['action'][-2:]}")
    warp.clock[queue.actor] = queue.committed


@instruction(control.LOADS_CONSUMED)
def note_consumed(warp: Warp, op: Instruction) -> None:
    actor = warp.queue("tcgen05.ld").actor
    issued = (warp.events.get((load, actor)) for load in op.modifiers["loads"])
    join(warp.clock, {actor: max((event.time for event in issued if event), default=0)})
