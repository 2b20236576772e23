"""Tensor memory: which columns may be used, and moving it to and from registers."""

from functools import cache
from typing import Any

import numpy as np

from autograder.compiler.program import RESERVED_SHARED, Instruction
from autograder.core.cards import nearest_card
from autograder.core.findings import KernelError
from autograder.isa import control, matrix
from autograder.isa.reductions import EXTREMES
from autograder.simulator import usage, wording
from autograder.simulator.instructions.addressing import as_registers, stacked
from autograder.simulator.instructions.bulk_copies import listed
from autograder.simulator.instructions.registry import instruction
from autograder.simulator.machine import LANES, Cta, Warp
from autograder.simulator.memories import TMEM_COLUMNS, TMEM_GROUP, TMEM_LANES
from autograder.simulator.order import WAITED, Event, join

GROUPS = TMEM_LANES // TMEM_GROUP


def require_blackwell(warp: Warp, op: Instruction) -> None:
    arch = warp.machine.program.arch
    if not arch.startswith(("sm_10", "sm_11")):
        headline = f"tcgen05 needs a data-centre Blackwell such as sm_100a, not {arch}."
        raise wording.at("invalid-instruction", warp, op, headline)
    if group := op.modifiers.get("cta_group"):
        first = warp.machine.plans.setdefault("cta_group", op)
        if first.modifiers["cta_group"] != group:
            rows = [(warp.label, x.location, x.modifiers["cta_group"]) for x in (op, first)]
            headline = "All tcgen05 instructions of a kernel must have the same cta_group."
            raise wording.explained("invalid-instruction", headline, rows)
    cta, ctas = warp.cta, warp.cta.cluster.ctas
    if not (cta.allocations or cta.freed or op.record in matrix.TMEM_ALLOCATE):
        # A peer that waits to allocate says more than a use of what this CTA does not hold.
        peer = ctas[min(cta.rank ^ 1, len(ctas) - 1)]
        waiting = peer.paired[matrix.TMEM_ALLOCATE[0]]
        if waiting and op.record not in (*matrix.TMEM_RELINQUISH, *matrix.TENSOR_COMMIT):
            raise without_peer(waiting[0], cta)


def without_peer(event: Event, peer: Cta) -> KernelError:
    family = event.instruction.record.family
    headline = f"A pair runs {family} together, and CTA {peer.number} never gets to its half."
    advice = (
        "With cta_group::2, one warp of each of the two CTAs must run it, with no barrier between "
        "them that needs the other. On a card this can wait for ever."
    )
    return wording.at("divergent-collective", event.warp, event.instruction, headline, advice)


def freed_early(freed: Event, use: Event) -> KernelError:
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
        error = wording.at("tmem-leak", event.warp, event.instruction, headline, advice)
        cta.machine.verdicts.fault(error)


def _may_share_sm(cta: Cta) -> bool:
    program = cta.machine.program
    card = nearest_card(program.arch)
    takes_all_registers = program.min_blocks_per_sm == 1 and any(w.budgets for w in cta.warps)
    return (
        program.clusters > 1
        and 2 * (program.shared_bytes + RESERVED_SHARED) <= card.sm_shared_bytes
        and 2 * program.warps <= card.sm_warps
        and not takes_all_registers
    )


def check_address(event: Event, cta: Cta) -> None:
    """Only a CTA that has its SM's tensor memory to itself can know where its columns start."""
    op, machine = event.instruction, cta.machine
    if not machine.checks or not machine.verdicts.is_new("tmem-address", op):
        return
    held = sum(count for count, _ in cta.allocations.values())
    if not 0 < held < TMEM_COLUMNS or not _may_share_sm(cta):
        return
    given = [v for name, v in op.operands.items() if name == "taddr" or name.endswith("_tmem")]
    if all(value in machine.outline.from_memory for value in given):
        return
    _, made = next(iter(cta.allocations.values()))
    error = wording.explained(
        "tmem-unallocated",
        "This tensor-memory address is assumed, but several CTAs can share an SM and its columns.",
        [
            (event.warp.label, op.location, "uses a fixed address"),
            (made.warp.label, made.instruction.location, f"gets {held} columns, from anywhere"),
        ],
        "Read the address that tcgen05.alloc wrote to shared memory, and count columns from it.",
    )
    certain = machine.program.clusters > machine.resident_clusters
    (machine.verdicts.fault if certain else machine.verdicts.hazard)(error, "tmem-address")


def cells(event: Event, cta: Cta, groups: tuple[int, ...], column: int, count: int) -> np.ndarray:
    """The shadow cells of an access to some groups of 16 lanes, if its columns are allocated."""
    end = column
    for first, (size, _) in sorted(cta.allocations.items()):
        end = first + size if first <= end < first + size else end
    if end < column + count:
        for first, (size, freeing) in cta.freed.items():
            if first <= column <= first + size - count:
                error = freed_early(freeing, event)
                cta.machine.verdicts.disorder(error, (freeing.warp, event.warp))
                return _cells(groups, column, count)
        held = ", ".join(f"{c} to {c + n - 1}" for c, (n, _) in cta.allocations.items())
        headline = f"This uses tensor-memory columns {column} to {column + count - 1}, but the CTA "
        headline += f"has allocated {held or 'none'}."
        kind = "out-of-bounds" if held else "tmem-unallocated"
        raise wording.at(kind, event.warp, event.instruction, headline)
    check_address(event, cta)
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
    reduces = "redop" in op.modifiers
    event, touched, index = _locate(warp, op, taddr, len(op.outs) - reduces, imm_half_splitoff)
    warp.cta.tensor.note_read(event, touched, 1)
    words = warp.cta.tensor.words[index].copy()
    if words.ndim == 3:
        words = words[..., 0] & 0xFFFF | words[..., 1] << 16
    if reduces:
        return [*as_registers(words, op.types["r"]), _extreme(op, words)]
    return as_registers(words, op.types["r"])


def _extreme(op: Instruction, words: np.ndarray) -> Any:
    """What `tcgen05.ld.red` gives beside the words."""
    values = words.view(
        {"f32": np.float32, "s32": np.int32, "u32": np.uint32}[op.modifiers["type"]]
    )
    choose = EXTREMES[op.modifiers["redop"], bool(op.modifiers["nan"])]
    found = choose.reduce(np.abs(values) if op.modifiers["abs"] else values)
    return as_registers(found, op.types["redval"])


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
    warp.clock[queue.actor] = warp.clock[queue.actor + WAITED] = queue.committed


@instruction(control.LOADS_CONSUMED)
def note_consumed(warp: Warp, op: Instruction) -> None:
    actor = warp.queue("tcgen05.ld").actor
    issued = (warp.events.get((load, actor)) for load in op.modifiers["loads"])
    join(warp.clock, {actor: max((event.time for event in issued if event), default=0)})
