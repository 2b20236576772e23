"""From addresses to memories, with the checks on bounds and alignment; values to and from bytes."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograder.compiler.program import (
    ARGUMENT_SHIFT,
    RANK_SHIFT,
    RESERVED_SHARED,
    Instruction,
    Region,
)
from autograder.core.findings import KernelError
from autograder.isa.types import FLOATS, numpy_type
from autograder.simulator import costs, wording
from autograder.simulator.arguments import BoundMap, Buffer
from autograder.simulator.machine import Cta, Warp
from autograder.simulator.map_images import image_of
from autograder.simulator.memories import GlobalMemory, Memory, SharedMemory
from autograder.simulator.order import Event
from autograder.simulator.usage import access_family
from autograder.simulator.verdicts import SET_UP

MAX_PLANS = 20_000
_STRAY_STEPS = 2_000  # what it costs to try each lane alone


@dataclass(slots=True)
class Access:
    """The part of a warp's access that falls in one memory."""

    memory: Memory
    lanes: np.ndarray
    rows: np.ndarray
    offsets: np.ndarray  # for all 32 lanes, -1 where a lane takes no part
    name: str
    cost: tuple[int, int]  # sectors twice, or wavefronts and ideal wavefronts
    overlaps: bool  # some lanes share an address


def resolve(warp: Warp, op: Instruction, address: int) -> tuple[Memory, int]:
    """The memory that an address belongs to, and the address of its first byte."""
    machine, ctas = warp.machine, warp.cta.cluster.ctas
    slot = (address + (1 << ARGUMENT_SHIFT - 1) >> ARGUMENT_SHIFT) - 1
    if slot < 0:
        rank = address + (1 << RANK_SHIFT - 1) >> RANK_SHIFT
        if 0 <= rank < len(ctas):
            return ctas[rank].shared, rank << RANK_SHIFT
        headline = f"Address {address:#x} is in the shared memory of no CTA of this cluster."
        raise wording.at("out-of-bounds", warp, op, headline, f"The cluster has {len(ctas)} CTAs.")
    buffer = machine.arguments.slots[slot] if slot < len(machine.arguments.slots) else None
    if isinstance(buffer, BoundMap):
        if buffer not in machine.plans:
            image = image_of(buffer, machine.arguments)
            machine.plans[buffer] = GlobalMemory(machine, image, written=False)
        return machine.plans[buffer], slot + 1 << ARGUMENT_SHIFT
    if not isinstance(buffer, Buffer):
        raise wording.at("out-of-bounds", warp, op, f"Address {address:#x} is in no argument.")
    return machine.memories[buffer], slot + 1 << ARGUMENT_SHIFT


def check_range(
    warp: Warp,
    op: Instruction,
    memory: Memory,
    offsets: Any,
    size: int,
    alignment: int,
    region: Any = None,
) -> None:
    """Check accesses of `size` bytes. `region` narrows shared memory to one buffer."""
    start, end, name = 0, memory.data.size, f"`{memory.name_at(0)}`"
    if memory.space == "shared":
        start, name = RESERVED_SHARED, "the CTA's shared memory"
        if isinstance(region, Region):
            start, end, name = region.start, min(region.end, end), f"`{region.name}`"
    many = type(offsets) is np.ndarray
    low, high = (int(offsets.min()), int(offsets.max())) if many else (offsets, offsets)
    if low < start or high + size > end:
        offset = (low if low < start else high) - start
        item = getattr(getattr(memory, "buffer", None), "itemsize", 0)
        where = f"bytes {offset:,} to {offset + size - 1:,} of its {end - start:,}"
        if item:
            where = f"element {(offset + (size - 1) * (offset > 0)) // item:,} of {end // item:,}"
        headline = f"Out of bounds: an access to {name} reaches {where}."
        raise wording.at("out-of-bounds", warp, op, headline, "Check the index, and its guard.")
    if (offsets & alignment - 1).any() if many else offsets % alignment:
        offset = int(offsets[(offsets % alignment).argmax()]) if many else offsets
        headline = f"Misaligned: {memory.place(offset)} is not on a {alignment}-byte boundary."
        raise wording.at("misaligned", warp, op, headline)


def shared_span(
    warp: Warp, op: Instruction, address: int, size: int, alignment: int, region: Any = None
) -> tuple[Cta, int]:
    memory, base = resolve(warp, op, address)
    if not isinstance(memory, SharedMemory):
        raise wording.at("invalid-instruction", warp, op, "This address must be in shared memory.")
    check_range(warp, op, memory, address - base, size, alignment, region)
    return memory.cta, address - base


def check_swizzle(warp: Warp, op: Instruction, offset: int, swizzle: int) -> None:
    """Engines swizzle by address and layouts by offset, so the two must share their origin."""
    period = 8 * swizzle
    region = warp.machine.program.region_at(offset) if swizzle and offset % period else None
    if region and region.start % period and warp.machine.verdicts.is_new("swizzle-alignment", op):
        headline = (
            f"Misaligned: `{region.name}` has the {swizzle}-byte swizzle, but starts "
            f"{region.start % period:,} bytes past a {period:,}-byte boundary."
        )
        advice = f"The engine's pattern repeats from such a boundary: allocate with align={period}."
        error = wording.at("misaligned", warp, op, headline, advice)
        warp.machine.verdicts.fault(error, "swizzle-alignment", region)


def note_remote(memory: Memory, event: Event) -> None:
    """Another CTA's shared memory lasts only while that CTA runs, which is checked at the end."""
    if isinstance(memory, SharedMemory) and memory.cta is not event.warp.cta:
        memory.cta.cluster.remote_accesses[memory.cta, event.actor] = event
        warp = event.warp
        if not event.engine and not warp.knows_started(memory.cta):
            headline = f"This can reach into CTA {memory.cta.number} before that has started."
            advice = "Put T.cuda.cluster_sync() before the first access to another CTA."
            error = wording.at("race", warp, event.instruction, headline, advice)
            warp.machine.verdicts.hazard(error, "cluster-start", SET_UP)


def accesses(
    warp: Warp,
    op: Instruction,
    addresses: Any,
    width: int,
    *,
    paired: bool = False,
    lanes: Any = None,
    region: Any = None,
) -> list[Access]:
    lanes = warp.active() if lanes is None else lanes
    mine = addresses[lanes] if type(addresses) is np.ndarray else np.full(lanes.size, addresses)
    memory, base = resolve(warp, op, int(mine[0]))
    plans, key = warp.machine.plans, None
    if memory.space == "shared":
        key = (op, mine.tobytes(), lanes.tobytes())
        if key in plans:
            return [Access(memory, *plans[key])]
        apart = mine >> RANK_SHIFT != mine[0] >> RANK_SHIFT
        if "cluster" in op.modifiers.get("space", "") and mine.min() >= 0 and apart.any():
            parts = (lanes[~apart], lanes[apart])
            return [a for part in parts for a in accesses(warp, op, addresses, width, lanes=part)]
    _check_space(warp, op, memory)
    mine = mine - base
    check_range(warp, op, memory, mine, width, width, region or op.target)
    offsets = mine
    if lanes.size < 32:
        offsets = np.full(32, -1)
        offsets[lanes] = mine
    cost = costs.wavefronts(offsets, width, paired) if key else (costs.sectors(mine),) * 2
    name = getattr(region or op.target, "name", "") if key else ""
    overlaps = len(set(mine.tolist())) < lanes.size
    plan = (lanes, mine // width, offsets, name or memory.name_at(int(mine[0])), cost, overlaps)
    if key and len(plans) < MAX_PLANS:
        plans[key] = plan
    return [Access(memory, *plan)]


def _check_space(warp: Warp, op: Instruction, memory: Memory) -> None:
    space = op.modifiers.get("space", "")
    if not space or "addr" not in op.operands and "p" not in op.operands:
        return
    if not space.startswith(memory.space):
        headline = f"This .{space} access is given an address in {memory.space} memory."
        raise wording.at("invalid-instruction", warp, op, headline)
    if isinstance(memory, SharedMemory) and memory.cta is not warp.cta and "cluster" not in space:
        headline = f"This .{space} access is given an address in CTA {memory.cta.number}."
        advice = "Another CTA's shared memory needs the .shared::cluster form."
        error = wording.at("invalid-instruction", warp, op, headline, advice)
        warp.machine.verdicts.fault(error, "state-space")


def accesses_in_bounds(
    warp: Warp, op: Instruction, addresses: Any, width: int, paired: bool = False
) -> list[Access]:
    """`accesses`, which reports the lanes with a bad address and goes on without them."""
    try:
        return accesses(warp, op, addresses, width, paired=paired)
    except KernelError as error:
        if not warp.machine.checks:
            raise
        warp.machine.verdicts.stray(error)
    warp.steps += _STRAY_STEPS
    parts = []
    for lane in warp.active() if type(addresses) is np.ndarray else ():
        with suppress(KernelError):
            parts += accesses(warp, op, addresses, width, lanes=np.array([lane]))
    return parts


def count(warp: Warp, op: Instruction, access: Access, width: int) -> Any:
    family = access_family(op, access.memory.space)
    usage = warp.record(op, family, access.name, access.offsets, width)
    usage.bytes += access.lanes.size * width
    if access.memory.space == "global":
        usage.sectors += access.cost[0]
    else:
        usage.wavefronts += access.cost[0]
        usage.ideal_wavefronts += access.cost[1]
    return usage


def stacked(values: list[Any], dtype: str) -> np.ndarray:
    """Registers as a (register, lane) array of their own type."""
    try:
        table = np.array(values)
        if table.ndim == 2:
            return table.astype(numpy_type(dtype), copy=False)
    except ValueError:
        pass  # some are scalars
    table = np.empty((len(values), 32), numpy_type(dtype) if dtype in FLOATS else np.int64)
    for row, value in enumerate(values):
        table[row] = value
    return table.astype(numpy_type(dtype), copy=False)


def as_registers(table: np.ndarray, dtype: str) -> Any:
    """The inverse of `stacked`, from any array of the same item size."""
    table = table.view(numpy_type(dtype))
    return table if dtype in FLOATS or dtype == "bool" else table.astype(np.int64)


def swizzled(addresses: Any, swizzle: int, atom: int = 16, first_row: int = 0) -> Any:
    """The hardware's swizzle: bits 7 up of a shared address flip those that number its atom."""
    return (
        addresses ^ ((addresses >> 7) - first_row) * atom & swizzle - atom if swizzle else addresses
    )
