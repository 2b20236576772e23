"""Tensor maps as 128 bytes of memory: copied, changed on the device, and fenced.

The bytes are opaque in PTX, so their layout here is the simulator's own.
"""

from typing import Any, NamedTuple

import numpy as np

from autograder.compiler.program import ARGUMENT_SHIFT, Instruction, argument_address
from autograder.core.findings import KernelError
from autograder.core.launch_plan import Encoding
from autograder.isa import synchronisation
from autograder.simulator import usage, wording
from autograder.simulator.arguments import BoundMap, Buffer, checked_map
from autograder.simulator.instructions.addressing import check_range, resolve
from autograder.simulator.instructions.registry import instruction, unsupported
from autograder.simulator.machine import Warp
from autograder.simulator.map_images import ELEMENT_TYPES, IMAGE, MARK
from autograder.simulator.memories import Memory
from autograder.simulator.order import Clock, Event

_PIECE = 16
_RULE = "tensormap-fence"


class _Fence(NamedTuple):
    event: Event
    clock: Clock

    def follows(self, earlier: Event) -> bool:
        own = earlier.warp is self.event.warp and earlier.number < self.event.number
        return own or earlier.precedes(self.clock)


def _now(warp: Warp, op: Instruction) -> _Fence:
    fence = _Fence(warp.event(op), warp.known())
    warp.advance()
    return fence


def _fences(warp: Warp, *key: Any) -> list[_Fence]:
    return warp.machine.plans.setdefault((_RULE, *key), [])  # type: ignore[no-any-return]


def _place(warp: Warp, op: Instruction, address: int) -> tuple[Memory, slice]:
    memory, base = resolve(warp, op, address)
    check_range(warp, op, memory, address - base, IMAGE.itemsize, 64)
    first = (address - base) // _PIECE
    return memory, slice(first, first + IMAGE.itemsize // _PIECE)


def _fields(warp: Warp, op: Instruction, memory: Memory, rows: slice) -> Any:
    """The map that some bytes hold, as a view of them."""
    fields = memory.rows(_PIECE)[rows].reshape(-1).view(IMAGE)[0]
    if fields["mark"] != MARK:
        headline = f"{memory.place(rows.start * _PIECE)} does not hold a tensor map."
        advice = "Copy all 128 bytes of one that the host encoded there first."
        raise wording.at("invalid-instruction", warp, op, headline, advice)
    return fields


@instruction(synchronisation.MAP_REPLACE)
def replace(warp: Warp, op: Instruction, addr: Any, new_val: Any, ord: int = 0) -> None:
    field, slots = op.modifiers["field"], warp.machine.arguments.slots
    for _, address, value in warp.each(addr, new_val):
        slot = (address >> ARGUMENT_SHIFT) - 1
        if 0 <= slot < len(slots) and isinstance(slots[slot], BoundMap):
            headline = "A tensor map that is a parameter of the kernel is constant."
            advice = "Copy it to shared or global memory, and change the copy."
            raise wording.at("invalid-instruction", warp, op, headline, advice)
        memory, rows = _place(warp, op, address)
        memory.note_read(warp.event(op), rows, _PIECE, remember=False)
        fields = _fields(warp, op, memory, rows)
        memory.note_write(warp.event(op), rows, _PIECE)
        if "ord" in op.operands:
            fields[field][ord] = np.int64(value).astype(IMAGE[field].base)
        else:
            fields[field] = np.int64(value).astype(IMAGE[field])
        usage.executed(warp, op, memory.name_at(rows.start * _PIECE))


@instruction(synchronisation.MAP_PUBLISH)
def copy_and_release(warp: Warp, op: Instruction, dst_mem: Any, src_mem: Any) -> None:
    warp.require(op, "tensormap.cp_fenceproxy")
    source, taken = _place(warp, op, warp.first(src_mem))
    target, filled = _place(warp, op, warp.first(dst_mem))
    source.note_read(warp.event(op), taken, _PIECE)
    target.note_write(warp.event(op), filled, _PIECE)
    target.rows(_PIECE)[filled] = source.rows(_PIECE)[taken]
    warp.tick()
    release(warp, op)


@instruction(synchronisation.MAP_RELEASE)
def release(warp: Warp, op: Instruction) -> None:
    _fences(warp).append(_now(warp, op))
    usage.executed(warp, op)


@instruction(synchronisation.MAP_ACQUIRE)
def acquire(warp: Warp, op: Instruction, addr: Any) -> None:
    fence = _now(warp, op)
    for _, address in warp.each(addr):
        _fences(warp, warp.cta, address).append(fence)


def at(warp: Any, op: Instruction, address: int) -> BoundMap:
    """The map that a copy finds at an address: an operand of the launch, or one in memory."""
    slots, slot = warp.machine.arguments.slots, (address >> ARGUMENT_SHIFT) - 1
    if 0 <= slot < len(slots) and isinstance(given := slots[slot], BoundMap):
        return given
    if not isinstance(warp, Warp):
        raise unsupported(warp, op, "in the time model, with a map that the first CTA never uses")
    memory, rows = _place(warp, op, address)
    if memory.space != "global":
        headline = "A copy's tensor map must be a parameter, or lie in global memory."
        raise wording.at("invalid-instruction", warp, op, headline)
    memory.note_read(warp.event(op), rows, _PIECE)
    fields, plans = _fields(warp, op, memory, rows), warp.machine.plans
    if memory.shadow:
        span = _PIECE // memory.cell_bytes
        _check_fences(warp, op, address, memory.shadow.writers(rows, span))
    key = (IMAGE, fields.tobytes())
    if key not in plans:
        plans[key] = _decoded(warp, op, fields)
    return plans[key]  # type: ignore[no-any-return]


def _decoded(warp: Warp, op: Instruction, fields: Any) -> BoundMap:
    slots, rank = warp.machine.arguments.slots, int(fields["rank"]) + 1
    address = int(fields["global_address"])
    slot = (address >> ARGUMENT_SHIFT) - 1
    found = slots[slot] if 0 <= slot < len(slots) else None
    buffer = found.buffer if isinstance(found, BoundMap) else found
    if not isinstance(buffer, Buffer):
        headline = f"This tensor map's address, {address:#x}, is in no argument."
        raise wording.at("out-of-bounds", warp, op, headline)
    if fields["swizzle_mode"] > 3:
        raise unsupported(warp, op, "with the 96-byte swizzle")
    encoding = Encoding(
        ELEMENT_TYPES[fields["elemtype"]],
        fields["global_dim"][:rank].tolist(),
        fields["global_stride"][: rank - 1].tolist(),
        fields["box_dim"][:rank].tolist(),
        fields["element_stride"][:rank].tolist(),
        int(fields["interleave_layout"]),
        int(fields["swizzle_mode"]),
        oob_fill=int(fields["fill_mode"]),
    )
    try:
        return checked_map(buffer, address - argument_address(slot), encoding, {})
    except KernelError as error:
        raise wording.at("invalid-instruction", warp, op, error.finding.message) from None


def _check_fences(warp: Warp, op: Instruction, address: int, writes: list[Event]) -> None:
    """The copy engine caches maps. It sees a change only after a release, and then an acquire by
    the CTA that uses it. The end of a launch stands for the release."""
    use, verdicts = _Fence(warp.event(op), warp.known()), warp.machine.verdicts
    acquires = [
        fence
        for fence in _fences(warp, warp.cta, address)
        if fence.event.warp is warp or use.follows(fence.event)
    ]
    for write in writes:
        after = [fence for fence in acquires if fence.follows(write)]
        if after and write.warp.machine is not warp.machine:
            continue
        releases = (fence for fence in reversed(_fences(warp)) if fence.follows(write))
        if after and any(after[-1].follows(fence.event) for fence in releases):
            continue
        missing = "release" if after else "acquire"
        rows = [
            (warp.label, op.location, "copies through the map"),
            (write.warp.label, write.instruction.location, "writes the map"),
        ]
        verdicts.hazard(
            wording.explained(
                "missing-fence",
                f"Missing fence: a tensor map is changed and used with no {missing} between.",
                rows,
                "The copy engine may still have the old map. After the last change, run "
                "fence.proxy.tensormap::generic.release. Then each CTA that uses the map needs "
                "fence.proxy.tensormap::generic.acquire on its address, before the copy.",
            ),
            _RULE,
        )
        return
