"""The events that each instruction stands for. Memory accesses are in `accesses.py`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autograder.compiler.program import Instruction
from autograder.simulator.instructions import (
    bulk_copies,
    descriptors,
    housekeeping,
    launch_control,
    registry,
    tcgen05_mma,
    warp_mma,
)
from autograder.simulator.machine import LANES, special_register
from autograder.simulator.translate import Handler
from autograder.timing import accesses, script
from autograder.timing.script import Event
from autograder.timing.survey import Surveyor

_BY_PREFIX: dict[str, Handler] = {
    "special": housekeeping.special,
    "cp_async_bulk_tensor_g2s": accesses.box_copy,
    "cp_async_bulk_tensor_s2g": accesses.box_copy,
    "cp_async_bulk_g2s": accesses.bulk_copy,
    "cp_async_bulk_s2": accesses.bulk_copy,
}


def timed(*prefixes: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _BY_PREFIX.update(dict.fromkeys(prefixes, handler))
        return handler

    return register


def handler_for(op: Instruction) -> Handler:
    """The handler with the longest prefix. What the simulator refuses is refused here too."""
    if op.name != "work" and op.name not in registry.HANDLERS:
        return registry.handler_for(op)
    if "terms" in op.operands:
        return accesses.thread_access
    prefixes = [prefix for prefix in _BY_PREFIX if op.name.startswith(prefix)]
    return _BY_PREFIX[max(prefixes, key=len)] if prefixes else _only_issued


def _only_issued(warp: Surveyor, op: Instruction) -> Any:
    return accesses.replayed(warp, op)


@timed("work")
def _work(warp: Surveyor, op: Instruction) -> None:
    warp.work(op.modifiers["work"])


@timed("shfl", "vote", "redux", "match", "elect", "activemask")
def _exchange(warp: Surveyor, op: Instruction, **operands: Any) -> Any:
    if op in warp.survey.sliced.used:
        results = registry.HANDLERS[op.name](warp, op, **operands)
    else:
        warp.record(op, op.name.partition("_")[0])
        results = [0] * len(op.outs)
    if "scoreboard" in op.modifiers:
        warp.emit(op, Event.SHARED, 1)
    return results


@timed("setmaxnreg")
def _register_budget(warp: Surveyor, op: Instruction, nreg: int) -> None:
    warp.record(op, "setmaxnreg", registers=nreg).detail["registers"] = nreg


@timed("fence_proxy")
def _proxy_fence(warp: Surveyor, op: Instruction) -> None:
    warp.record(op, "fence.proxy")


@timed("bar_", "barrier_")
def _named_barrier(warp: Surveyor, op: Instruction, a: Any = 0, b: Any = 0) -> Any:
    if op.name != "bar_warp_sync":
        waits, number, threads = "arrive" not in op.name, warp.first(a), warp.first(b)
        warp.record(op, "bar.sync" if waits else "bar.arrive", barrier=number, threads=threads)
        warp.emit(op, Event.MEET, number % 16, threads // 32, waits)
    return accesses.replayed(warp, op)


@timed("barrier_cluster")
def _cluster_barrier(warp: Surveyor, op: Instruction) -> None:
    waits = op.name.endswith("wait")
    warp.record(op, "cluster.wait" if waits else "cluster.arrive")
    warp.emit(op, Event.CLUSTER_WAIT if waits else Event.CLUSTER_ARRIVE)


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


@timed("mbarrier_init")
def _initialise(warp: Surveyor, op: Instruction, addr: Any, count: Any) -> None:
    for each, _ in _each_barrier(warp, addr):
        address, name, slot = warp.barrier(each)
        warp.survey.barriers.update(np.unique(address % (1 << 18)).tolist())
        warp.record(op, "mbarrier.init", name, slot=slot, count=warp.first(count))
        warp.emit(op, Event.INITIALISE, address, warp.first(count))


@timed("mbarrier_arrive", "mbarrier_expect_tx", "cp_async_mbarrier_arrive")
def _arrive(warp: Surveyor, op: Instruction, addr: Any, count: Any = 1, tx_count: Any = 0) -> Any:
    if op.name == "mbarrier_arrive_expect_tx_state":
        count, tx_count = 1, count
    count = 0 if op.name == "mbarrier_expect_tx" or op.modifiers.get("noinc") == "" else count
    for each, lanes in _each_barrier(warp, addr):
        address, name, slot = warp.barrier(each)
        warp.record(op, "mbarrier.arrive", name, slot=slot)
        if op.name.startswith("cp_async"):
            warp.emit(op, Event.ARRIVE_AFTER, address, count * lanes, script.COPIES)
        else:
            warp.emit(
                op, Event.ARRIVE, address, warp.first(count) * lanes, warp.first(tx_count) * lanes
            )
    return accesses.replayed(warp, op)


@timed("mbarrier_wait", "mbarrier_try_wait", "mbarrier_test_wait")
def _wait(warp: Surveyor, op: Instruction, addr: Any, phase: Any = None, state: Any = 0) -> Any:
    """A poll is taken to be repeated until it passes."""
    address, name, slot = warp.barrier(addr)
    parity = warp.first(state if phase is None else phase) & 1
    warp.record(op, "mbarrier.wait", name, slot=slot, parity=parity)
    warp.emit(op, Event.WAIT, address, parity)
    return [True]


@timed("st_async")
def _store_async(warp: Surveyor, op: Instruction, mbar: Any) -> None:
    size = len(bulk_copies.listed(op.operands["b"])) * np.dtype(op.types["b"]).itemsize
    for each, lanes in _each_barrier(warp, mbar):
        warp.record(op, "st.async")
        warp.emit(op, Event.DELIVER, warp.first(each), size * lanes)


_QUEUES = {"cp_async_bulk": "bulk", "cp_async": "cp.async", "wgmma": "wgmma"}


@timed(*(f"{family}_{action}" for family in _QUEUES for action in ("commit_group", "wait_")))
def _group(warp: Surveyor, op: Instruction, group: int = 0) -> None:
    family = next(name for prefix, name in _QUEUES.items() if op.name.startswith(prefix))
    stores = script.STORES_READ if op.modifiers.get("read") else script.STORES_DONE
    queue = {"bulk": stores, "cp.async": script.COPIES, "wgmma": script.MMAS}[family]
    if op.name.endswith(("commit_group", "wait_all")):
        warp.record(op, f"{family}.commit")
        warp.emit(op, Event.COMMIT, queue)
    if "wait" in op.name:
        warp.record(op, f"{family}.wait", pending=group).detail["pending"] = group
        warp.emit(op, Event.DRAIN, queue, group)


@timed("mma", "wgmma_f16", "wgmma_bf16", "wgmma_tf32")
def _warp_mma(warp: Surveyor, op: Instruction, a_desc: Any = None, b_desc: Any = 0) -> Any:
    m, n, k = warp_mma.shape_of(op)
    family, flops = "wgmma" if m == 64 else "mma.sync", 2 * 16 * n * k
    a = None if a_desc is None else descriptors.start_of(warp.first(a_desc))
    usage = warp.record(op, family, a=a, b=descriptors.start_of(warp.first(b_desc)))
    usage.flops += flops * warp.count
    usage.detail |= {"m": m, "n": n, "k": k}
    shared = (n + 64 * ("a_desc" in op.operands)) * descriptors.K_BYTES
    slower = 2 if op.modifiers["atype"] == "tf32" else 1
    warp.emit(op, Event.WGMMA if m == 64 else Event.MMA_SYNC, flops * slower, shared)
    return accesses.replayed(warp, op)


@timed("tcgen05_alloc")
def _allocate(warp: Surveyor, op: Instruction, ncols: Any) -> None:
    columns = warp.uniform(op, ncols)
    warp.survey.tmem_columns += columns * (warp.rank == 0)
    warp.record(op, "tcgen05.alloc", columns=columns).detail["columns"] = columns


@timed("tcgen05_ld", "tcgen05_st")
def _tensor_memory(warp: Surveyor, op: Instruction, taddr: Any) -> Any:
    registers = len(op.outs) or len(bulk_copies.listed(op.operands["r"]))
    column, family = warp.first(taddr) & 0xFFFF, f"tcgen05.{op.modifiers['action']}"
    warp.record(op, family, column=column, columns=registers).bytes += registers * 128 * warp.count
    warp.emit(op, Event.TMEM, registers * 128)
    return accesses.replayed(warp, op)


@timed("tcgen05_wait")
def _tensor_memory_wait(warp: Surveyor, op: Instruction) -> None:
    warp.record(op, "tcgen05.wait")
    warp.emit(op, Event.DRAIN, script.NEAR_ACCESSES)


@timed("tcgen05_mma")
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
    shape, in_tmem = tcgen05_mma.decode(warp, op, warp.uniform(op, idesc)), a_desc is None
    detail = {}
    if warp.is_tracing():
        a = warp.first(a_tmem) & 0xFFFF if in_tmem else descriptors.start_of(warp.first(a_desc))
        detail = {"column": warp.first(d_tmem) & 0xFFFF, "a": a, "a_in_tmem": in_tmem, "n": shape.n}
        detail |= {
            "b": descriptors.start_of(warp.first(b_desc)),
            "accumulates": warp.first(enable_input_d),
        }
    usage = warp.record(op, "tcgen05.mma", **detail)
    usage.flops += 2 * shape.m * shape.n * shape.k * warp.count
    if not usage.detail:
        swizzle = descriptors.swizzle_of(int(np.reshape(warp.first(b_desc), -1)[0]))
        usage.detail = shape.detail(op) | {"swizzle": swizzle}
    rows = shape.m // shape.ctas
    # One CTA with 64 rows leaves half of the tensor core idle.
    flops = 2 * (rows if shape.ctas == 2 else 128) * shape.n * 16
    shared = (shape.n // shape.ctas + rows * (not in_tmem)) * descriptors.K_BYTES
    warp.emit(op, Event.TCGEN05_MMA, flops, shared, shape.ctas)


@timed("tcgen05_cp")
def _tcgen05_copy(warp: Surveyor, op: Instruction) -> None:
    rows, bits = warp_mma.shape_of(op)
    warp.record(op, "tcgen05.cp").bytes += rows * bits // 8 * warp.count
    warp.emit(op, Event.TCGEN05_MMA, 0, rows * bits // 8, int(op.modifiers["cta_group"][-1]))


@timed("tcgen05_commit")
def _tcgen05_commit(warp: Surveyor, op: Instruction, mbar: Any, mask: Any = None) -> None:
    address, name, slot = warp.barrier(mbar)
    warp.record(op, "tcgen05.commit", name, slot=slot).detail["multicast"] = mask is not None
    for each in tcgen05_mma.signalled(address, None if mask is None else warp.uniform(op, mask)):
        warp.emit(op, Event.ARRIVE_AFTER, each, warp.lanes, script.MMAS)


@timed("clusterlaunchcontrol_try_cancel")
def _try_cancel(warp: Surveyor, op: Instruction, mbar: Any) -> None:
    everyone = (1 << warp.survey.program.cluster_size) - 1 if op.modifiers["multicast"] else None
    warp.record(op, "clc.try_cancel")
    for each in tcgen05_mma.signalled(warp.first(mbar), everyone):
        warp.emit(op, Event.DELIVER, each, 16, True)


@timed("clusterlaunchcontrol_query_cancel_is_canceled")
def _is_cancelled(warp: Surveyor, op: Instruction) -> Any:
    """As in the simulator, the resident clusters take the remaining ones in turn."""
    warp.stolen = warp.stolen + warp.survey.batch
    return [warp.stolen < warp.survey.program.clusters]


@timed("clusterlaunchcontrol_query_cancel_get_first_ctaid")
def _first_cta(warp: Surveyor, op: Instruction) -> Any:
    first = [special_register(warp.survey.program, f"ctaid.{x}", warp.stolen, 0, 0) for x in "xyz"]
    return launch_control.chosen_coordinates(op, first)
