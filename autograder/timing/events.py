"""The events that each instruction stands for. Memory accesses are in `accesses.py`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autograder.compiler.program import Instruction
from autograder.isa import control, copies, matrix, memory
from autograder.isa import synchronisation as sync
from autograder.isa.record import Group, Record
from autograder.simulator import usage
from autograder.simulator.instructions import (
    bulk_copies,
    descriptors,
    housekeeping,
    launch_control,
    registry,
    tcgen05_mma,
)
from autograder.simulator.machine import LANES, special_register
from autograder.simulator.translate import Handler
from autograder.timing import accesses, script
from autograder.timing.script import Event
from autograder.timing.slicing import DROPPED
from autograder.timing.survey import Surveyor

COSTS: dict[Record, Handler] = {}


def timed(*groups: Group) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        COSTS.update({record: handler for group in groups for record in group})
        return handler

    return register


def handler_for(op: Instruction) -> Handler:
    """An instruction without a cost is refused."""
    return COSTS.get(op.record, registry.refuse)


@timed(DROPPED, control.EXIT)
@timed(memory.DISCARD, memory.PREFETCH, copies.BULK_PREFETCH, copies.BOX_PREFETCH)
@timed(sync.WARP_SYNC, sync.MBARRIER_INVALIDATE, sync.INIT_FENCE, sync.MAP_ACQUIRE)
@timed(matrix.MOVE_MATRIX, matrix.WGMMA_FENCE, matrix.TENSOR_FENCE)
@timed(sync.MAP_REPLACE, sync.MAP_PUBLISH, sync.MAP_RELEASE)
@timed(matrix.TMEM_FREE, matrix.TMEM_RELINQUISH)
def free(warp: Surveyor, op: Instruction) -> Any:
    """These cost nothing beyond their issue slot, which `work.py` charges."""
    return accesses.replayed(warp, op)


timed(control.SPECIAL)(housekeeping.special)
timed(control.CHECK_INDEX)(accesses.local_access)
timed(copies.BOX_LOAD, copies.BOX_STORE, copies.BOX_REDUCE)(accesses.box_copy)
timed(copies.BULK_LOAD, copies.BULK_STORE, copies.BULK_BETWEEN_CTAS)(accesses.bulk_copy)
timed(copies.BULK_REDUCE, copies.BULK_REDUCE_BETWEEN_CTAS)(accesses.bulk_copy)
timed(
    *(memory.LOAD, memory.ORDERED_LOAD, memory.STORE, memory.ORDERED_STORE, copies.COPY_ASYNC),
    *(memory.LOAD_MATRIX, memory.STORE_MATRIX, memory.ATOMIC, memory.REDUCTION),
)(accesses.thread_access)


@timed(control.WORK)
def _work(warp: Surveyor, op: Instruction) -> None:
    warp.work(op.modifiers["work"])
    if "again" in op.modifiers:
        warp.done_once.difference_update(op.modifiers["again"])


@timed(sync.FENCE)
def _fence(warp: Surveyor, op: Instruction) -> None:
    """Only a fence that makes stores visible beyond the CTA has to wait for L2."""
    narrow = op.modifiers.get("scope") == "cta" or op.modifiers.get("sem") == "acquire"
    if not narrow:
        warp.record(op, "fence")
        warp.emit(op, Event.FENCE)


@timed(control.GRID_DEPENDENCY)
def _grid_dependency(warp: Surveyor, op: Instruction) -> None:
    waits = op.modifiers["action"] == "wait"
    warp.record(op, "griddepcontrol.wait" if waits else "griddepcontrol.launch")
    if waits:
        warp.emit(op, Event.GRID_WAIT)


@timed(sync.EXCHANGES)
def _exchange(warp: Surveyor, op: Instruction, **operands: Any) -> Any:
    warp.note_mask()
    if op in warp.survey.sliced.used:
        results = registry.HANDLERS[op.record](warp, op, **operands)
    else:
        usage.executed(warp, op)
        results = [0] * len(op.outs)
    if "scoreboard" in op.modifiers:
        warp.emit(op, Event.SHARED, 1)
    return results


@timed(control.SET_REGISTERS)
def _register_budget(warp: Surveyor, op: Instruction, nreg: int) -> None:
    usage.with_setting(warp, op, registers=nreg)


@timed(control.GRID_SYNC)
def _grid_sync(warp: Surveyor, op: Instruction) -> None:
    """Counted here, and charged for the launch as a whole in `sequence.py`."""
    usage.executed(warp, op)


@timed(sync.PROXY_FENCE)
def _proxy_fence(warp: Surveyor, op: Instruction) -> None:
    warp.record(op, "fence.proxy")


@timed(sync.BARRIER_ARRIVE, sync.BARRIER_SYNC)
def _named_barrier(warp: Surveyor, op: Instruction, a: Any = 0, b: Any = 0) -> Any:
    number, threads = warp.first(a), warp.first(b)
    usage.executed(warp, op, barrier=number, threads=threads)
    warp.emit(op, Event.MEET, number % 16, threads // 32, op.record in sync.BARRIER_SYNC)
    return accesses.replayed(warp, op)


@timed(sync.CLUSTER_ARRIVE, sync.CLUSTER_WAIT)
def _cluster_barrier(warp: Surveyor, op: Instruction) -> None:
    usage.executed(warp, op)
    kind = Event.CLUSTER_WAIT if op.record in sync.CLUSTER_WAIT else Event.CLUSTER_ARRIVE
    warp.emit(op, kind, op.modifiers.get("sem") != "relaxed")


def _each_barrier(warp: Surveyor, addr: Any) -> list[tuple[Any, Any]]:
    """Each address that the running lanes name, with how many of them name it."""
    if type(addr) is not np.ndarray or addr.shape[-1] == 1 or np.all(warp.lanes == 1):
        return [(addr, warp.lanes)]
    running = (LANES >= 0 if warp.mask is None else warp.mask & (LANES >= 0)).reshape(-1, 32)
    row = int(running.any(axis=1).argmax())
    lanes = running[row].nonzero()[0]
    named = addr.reshape(-1, 32)[row if addr.ndim > 1 else 0, lanes]
    _, firsts, counts = np.unique(named, return_index=True, return_counts=True)
    return [(addr[..., lanes[f], None], int(n)) for f, n in zip(firsts, counts, strict=True)]


@timed(sync.MBARRIER_INIT)
def _initialise(warp: Surveyor, op: Instruction, addr: Any, count: Any) -> None:
    for each, _ in _each_barrier(warp, addr):
        address, name, slot = warp.barrier(each)
        warp.survey.barriers.update(np.unique(address % (1 << 18)).tolist())
        warp.record(op, "mbarrier.init", name, slot=slot, count=warp.first(count))
        warp.emit(op, Event.INITIALISE, address, warp.first(count))


@timed(sync.MBARRIER_ARRIVE, sync.MBARRIER_EXPECT, sync.MBARRIER_AFTER_COPIES)
def _arrive(warp: Surveyor, op: Instruction, addr: Any, count: Any = 1, tx_count: Any = 0) -> Any:
    count = 0 if op.record in sync.MBARRIER_EXPECT or op.modifiers.get("noinc") == "" else count
    for each, lanes in _each_barrier(warp, addr):
        address, name, slot = warp.barrier(each)
        warp.record(op, "mbarrier.arrive", name, slot=slot)
        if op.record in sync.MBARRIER_AFTER_COPIES:
            warp.emit(op, Event.ARRIVE_AFTER, address, count * lanes, script.COPIES)
        else:
            warp.emit(
                op, Event.ARRIVE, address, warp.first(count) * lanes, warp.first(tx_count) * lanes
            )
    return accesses.replayed(warp, op)


@timed(sync.MBARRIER_WAIT, sync.MBARRIER_TEST)
def _wait(warp: Surveyor, op: Instruction, addr: Any, phase: Any = None, state: Any = 0) -> Any:
    """A poll is taken to be repeated until it passes."""
    address, name, slot = warp.barrier(addr)
    parity = warp.first(state if phase is None else phase) & 1
    warp.record(op, "mbarrier.wait", name, slot=slot, parity=parity)
    warp.emit(op, Event.WAIT, address, parity)
    return [True]


@timed(sync.MBARRIER_COMPLETE)
def _complete_bytes(warp: Surveyor, op: Instruction, addr: Any, tx_count: Any) -> None:
    for each, lanes in _each_barrier(warp, addr):
        usage.executed(warp, op)
        warp.emit(op, Event.DELIVER, warp.first(each), warp.first(tx_count) * lanes)


@timed(memory.ZERO_FILL)
def _zero_fill(warp: Surveyor, op: Instruction, size: Any) -> None:
    length = warp.uniform(op, size) * int(np.max(warp.lanes))
    usage.moved(warp, op, length)
    warp.emit(op, Event.SHARED, -(-length // 128))


@timed(copies.STORE_ASYNC)
def _store_async(warp: Surveyor, op: Instruction, mbar: Any) -> None:
    size = len(bulk_copies.listed(op.operands["b"])) * np.dtype(op.types["b"]).itemsize
    for each, lanes in _each_barrier(warp, mbar):
        usage.moved(warp, op, size * int(np.max(lanes)))
        warp.emit(op, Event.DELIVER, warp.first(each), size * lanes)


def _queue(op: Instruction) -> int:
    if op.record in copies.COMMIT_STORES + copies.WAIT_FOR_STORES:
        return script.STORES_READ if op.modifiers.get("read") else script.STORES_DONE
    return script.MMAS if op.record in matrix.WGMMA_COMMIT + matrix.WGMMA_WAIT else script.COPIES


@timed(copies.COMMIT_COPIES, copies.COMMIT_STORES, matrix.WGMMA_COMMIT)
def _commit_group(warp: Surveyor, op: Instruction) -> None:
    usage.executed(warp, op)
    warp.emit(op, Event.COMMIT, _queue(op))


@timed(copies.WAIT_FOR_COPIES, copies.WAIT_FOR_STORES, matrix.WGMMA_WAIT)
@timed(copies.WAIT_FOR_ALL_COPIES)
def _wait_for_groups(warp: Surveyor, op: Instruction, group: int = 0) -> None:
    usage.with_setting(warp, op, pending=group)
    if op.record in copies.WAIT_FOR_ALL_COPIES:
        warp.emit(op, Event.COMMIT, _queue(op))
    warp.emit(op, Event.DRAIN, _queue(op), group)


@timed(matrix.MMA, matrix.WGMMA)
def _warp_mma(warp: Surveyor, op: Instruction, a_desc: Any = None, b_desc: Any = 0) -> Any:
    form = registry.decoded(warp, op)
    a = None if a_desc is None else descriptors.start_of(warp.first(a_desc))
    usage.warp_mma(warp, op, form, a=a, b=descriptors.start_of(warp.first(b_desc)))
    shared = (form.n + 64 * ("a_desc" in op.operands)) * descriptors.K_BYTES
    kind = Event.WGMMA if op.record in matrix.WGMMA else Event.MMA_SYNC
    # The tensor core takes as long over a bit of K in any format, and its rate is given for fp16.
    flops = form.warp_flops * form.a.bits // 16
    warp.survey.fp16_flops += flops * warp.count
    warp.emit(op, kind, flops, shared)
    return accesses.replayed(warp, op)


@timed(matrix.TMEM_ALLOCATE)
def _allocate(warp: Surveyor, op: Instruction, ncols: Any) -> None:
    columns = warp.uniform(op, ncols)
    warp.survey.tmem_columns += columns * (warp.rank == 0)
    warp.record(op, "tcgen05.alloc", columns=columns).detail["columns"] = columns


@timed(matrix.TMEM_LOAD, matrix.TMEM_STORE)
def _tensor_memory(warp: Surveyor, op: Instruction, taddr: Any) -> Any:
    registers = len(op.outs) - ("redop" in op.modifiers) or len(
        bulk_copies.listed(op.operands["r"])
    )
    usage.moved(warp, op, registers * 128, column=warp.first(taddr) & 0xFFFF, columns=registers)
    warp.emit(op, Event.TMEM, registers * 128)
    return accesses.replayed(warp, op)


@timed(matrix.TMEM_WAIT)
def _tensor_memory_wait(warp: Surveyor, op: Instruction) -> None:
    warp.record(op, "tcgen05.wait")
    warp.emit(op, Event.DRAIN, script.NEAR_ACCESSES)


@timed(matrix.TENSOR_MMA)
def _tcgen05_mma(
    warp: Surveyor,
    op: Instruction,
    d_tmem: Any,
    b_desc: Any,
    idesc: Any,
    enable_input_d: Any,
    a_desc: Any = None,
    a_tmem: Any = None,
) -> None:
    shape, in_tmem = registry.decoded(warp, op, warp.uniform(op, idesc)), a_desc is None
    detail = {}
    if warp.is_tracing():
        a = warp.first(a_tmem) & 0xFFFF if in_tmem else descriptors.start_of(warp.first(a_desc))
        detail = {"column": warp.first(d_tmem) & 0xFFFF, "a": a}
        detail |= {
            "b": descriptors.start_of(warp.first(b_desc)),
            "accumulates": warp.first(enable_input_d),
        }
    b_bits = warp.first(b_desc)
    swizzle = descriptors.swizzle_of(b_bits if type(b_bits) is int else int(b_bits[0]))
    usage.tensor_mma(warp, op, shape, swizzle, **detail)
    warp.survey.fp16_flops += shape.flops * shape.kind.bits // 16 * warp.count
    # One CTA with 64 rows leaves half of the tensor core idle. A byte of K takes as long in any
    # kind, and the rate is given for fp16.
    flops = 128 * shape.n // shape.folds * shape.row_bytes
    shared = (shape.n // shape.ctas + shape.rows * (not in_tmem)) * shape.row_bytes
    warp.emit(op, Event.TCGEN05_MMA, flops, shared, shape.ctas)


@timed(matrix.TMEM_COPY)
def _tcgen05_copy(warp: Surveyor, op: Instruction, taddr: Any) -> None:
    form = registry.decoded(warp, op)
    usage.tmem_copy(warp, op, form, warp.first(taddr) & 0xFFFF)
    warp.emit(op, Event.TCGEN05_MMA, 0, form.bytes, form.ctas)


@timed(matrix.TENSOR_COMMIT)
def _tcgen05_commit(warp: Surveyor, op: Instruction, mbar: Any, mask: Any = None) -> None:
    address, name, slot = warp.barrier(mbar)
    warp.record(op, "tcgen05.commit", name, slot=slot).detail["multicast"] = mask is not None
    for each in tcgen05_mma.signalled(address, None if mask is None else warp.uniform(op, mask)):
        warp.emit(op, Event.ARRIVE_AFTER, each, warp.lanes, script.MMAS)


@timed(control.TRY_CANCEL)
def _try_cancel(warp: Surveyor, op: Instruction, mbar: Any) -> None:
    everyone = (1 << warp.survey.program.cluster_size) - 1 if op.modifiers["multicast"] else None
    warp.record(op, "clc.try_cancel")
    for each in tcgen05_mma.signalled(warp.first(mbar), everyone):
        warp.emit(op, Event.DELIVER, each, 16, True)


@timed(control.IS_CANCELLED)
def _is_cancelled(warp: Surveyor, op: Instruction) -> Any:
    """As in the simulator, the resident clusters take the remaining ones in turn."""
    warp.stolen = warp.stolen + warp.survey.batch
    return [warp.stolen < warp.survey.program.clusters]


@timed(control.FIRST_CTA)
def _first_cta(warp: Surveyor, op: Instruction) -> Any:
    first = [special_register(warp.survey.program, f"ctaid.{x}", warp.stolen, 0, 0) for x in "xyz"]
    return launch_control.chosen_coordinates(op, first)
