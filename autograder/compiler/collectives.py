"""CUDA's built-ins that involve other threads, as the PTX that they stand for."""

from typing import Any

from autograder.compiler.calls import builtin
from autograder.compiler.emitter import Emitter
from autograder.compiler.expressions import Evaluator, Result
from autograder.compiler.program import Value
from autograder.compiler.reader import Node
from autograder.isa.types import FLOATS

ALL_LANES = 0xFFFFFFFF
_SHUFFLES = {
    **{f"tvm_warp_shuffle{'_' * bool(m)}{m}": m for m in ("", "up", "down", "xor")},
    **{f"cuda.__shfl{'_' * bool(m)}{m}_sync": m for m in ("", "up", "down", "xor")},
}


def _shuffle(
    emit: Emitter, mode: str, dtype: str, value: Value, lane: Value, width: int, members: Value
) -> Value:
    clamp = emit.const((32 - width) << 8 | (0 if mode == "up" else 31))
    operands: dict[str, Any] = {"a": value, "b": lane, "c": clamp, "membermask": members}
    mode = {"": "idx", "xor": "bfly"}.get(mode, mode)
    return emit.instruction("shfl_sync", {"mode": mode}, operands, 1, {"a": dtype, "d": dtype})[0]


@builtin(*_SHUFFLES)
def _warp_shuffle(
    ev: Evaluator, node: Node, mask: Node, value: Node, lane: Node, width: Node, *_: Node
) -> Result:
    mode, source = _SHUFFLES[node[2]], ev.scalar(lane)
    return [
        _shuffle(ev.emit, mode, value[1], part, source, ev.integer(width), ev.scalar(mask))
        for part in ev.vector(value)
    ]


def _reduce_lanes(emit: Emitter, name: str, dtype: str, value: Value, width: int) -> Value:
    for distance in (16, 8, 4, 2, 1):
        if distance < width:
            lane, members = emit.const(distance), emit.const(ALL_LANES)
            other = _shuffle(emit, "xor", dtype, value, lane, 32, members)
            value = emit.op("add" if name == "sum" else name, dtype, value, other)
    return value


@builtin("cuda.warp_reduce")
def _warp_reduce(ev: Evaluator, node: Node, value: Node, name: Node, width: Node) -> Result:
    return [_reduce_lanes(ev.emit, name[2], node[1], ev.scalar(value), ev.integer(width))]


@builtin("cuda.cta_reduce")
def _cta_reduce(
    ev: Evaluator, node: Node, value: Node, name: Node, warps: Node, scratch: Node
) -> Result:
    emit, access, dtype, start = ev.emit, ev.access, node[1], ev.pointer(scratch)
    lane, warp, size = emit.special("laneid"), emit.special("warpid"), access.bytes_of(dtype)
    far = float("inf") if dtype in FLOATS else (1 << 31) - 1
    neutral = emit.const({"sum": 0, "max": -far, "min": far}[name[2]], dtype)
    first_lane = emit.op("eq", "bool", lane, 0, source="int32")

    def publish(total: Value) -> None:
        total = _reduce_lanes(emit, name[2], dtype, total, 32)
        slot = access.offset(start, warp, size)
        emit.branch(first_lane, lambda: access.store(slot, dtype, [total]))

    def combine() -> None:
        inside = emit.op("lt", "bool", lane, ev.integer(warps), source="int32")
        slot = access.offset(start, lane, size)
        publish(emit.choose(inside, dtype, lambda: access.load(slot, dtype)[0], lambda: neutral))

    publish(ev.scalar(value))
    _cta_sync(ev, node)
    emit.branch(emit.op("eq", "bool", warp, 0, source="int32"), combine)
    _cta_sync(ev, node)
    return access.load(start, dtype)


@builtin("cuda.any_sync", "cuda.ballot_sync")
def _vote(ev: Evaluator, node: Node, mask: Node, predicate: Node) -> Result:
    mode = "any" if "any" in node[2] else "ballot"
    operands: dict[str, Any] = {"a": ev.scalar(predicate, "bool"), "membermask": ev.scalar(mask)}
    vote = ev.emit.instruction("vote_sync", {"mode": mode}, operands, 1)[0]
    return [ev.emit.cast(vote, node[1], "bool" if mode == "any" else "uint32")]


@builtin("cuda.reduce_add_sync_u32", "cuda.reduce_min_sync_u32")
def _integer_reduce(ev: Evaluator, node: Node, mask: Node, value: Node) -> Result:
    operands: dict[str, Any] = {"a": ev.scalar(value, "uint32"), "membermask": ev.scalar(mask)}
    modifiers = {"op": node[2].split("_")[1]}
    return ev.emit.instruction("redux_sync", modifiers, operands, 1, {"a": "uint32"})


@builtin("cuda.elect_sync")
def _elect(ev: Evaluator, node: Node) -> Result:
    elected = ev.emit.instruction("elect_sync", {}, {"membermask": ev.emit.const(ALL_LANES)}, 2)[1]
    return [ev.emit.cast(elected, node[1], "bool")]


@builtin("tvm_warp_activemask", "cuda.__activemask")
def _active_mask(ev: Evaluator, node: Node) -> Result:
    return ev.emit.instruction("activemask", outs=1)


@builtin("cuda.thread_rank")
def _thread_rank(ev: Evaluator, node: Node) -> Result:
    return [ev.emit.special("thread_rank")]


@builtin("cuda.mov_sreg")
def _special_register(ev: Evaluator, node: Node, bits: Node, name: Node) -> Result:
    return [ev.emit.special(name[2])]


@builtin("cuda.warp_sync")
def _warp_sync(ev: Evaluator, node: Node) -> None:
    ev.emit.instruction("bar_warp_sync", {}, {"membermask": ev.emit.const(ALL_LANES)})


@builtin("cuda.cta_sync")
def _cta_sync(ev: Evaluator, node: Node) -> None:
    ev.emit.instruction("bar_sync", {}, {"a": ev.emit.const(0)})


@builtin("tvm_storage_sync")
def _storage_sync(ev: Evaluator, node: Node, scope: Node, *_: Node) -> None:
    (_warp_sync if scope[2] == "warp" else _cta_sync)(ev, node)


@builtin("cuda.syncthreads_and", "cuda.syncthreads_or")
def _sync_and_vote(ev: Evaluator, node: Node, predicate: Node) -> Result:
    operands: dict[str, Any] = {"a": ev.emit.const(0), "c": ev.scalar(predicate, "bool")}
    vote = ev.emit.instruction("bar_red_pred", {"op": node[2].rpartition("_")[2]}, operands, 1)
    return [ev.emit.cast(vote[0], node[1], "bool")]


@builtin("cuda.warpgroup_sync")
def _warpgroup_sync(ev: Evaluator, node: Node, barrier: Node) -> None:
    ev.emit.instruction("bar_sync_count", {}, {"a": ev.scalar(barrier), "b": ev.emit.const(128)})


@builtin("cuda.grid_sync")
def _grid_sync(ev: Evaluator, node: Node) -> None:
    first = ev.emit.op("eq", "bool", ev.emit.special("thread_rank"), 0, source="int32")
    _cta_sync(ev, node)
    ev.emit.branch(first, lambda: ev.emit.instruction("grid_sync"))
    _cta_sync(ev, node)


@builtin("cuda.cluster_sync")
def _cluster_sync(ev: Evaluator, node: Node) -> None:
    ev.emit.instruction("barrier_cluster_arrive", {"aligned": "aligned"})
    ev.emit.instruction("barrier_cluster_wait", {"aligned": "aligned"})


@builtin("cuda.mbarrier_wait", "cuda.mbarrier_wait_acquire_cluster")
def _mbarrier_wait(ev: Evaluator, node: Node, barrier: Node, phase: Node) -> None:
    pointer = ev.pointer(barrier)
    operands: dict[str, Any] = {"addr": ev.scalar(barrier), "phase": ev.scalar(phase)}
    scope = {"scope": "cluster"} if node[2].endswith("cluster") else {}
    ev.emit.instruction("mbarrier_wait", scope, operands, target=pointer.target)


@builtin("cuda.thread_fence")
def _thread_fence(ev: Evaluator, node: Node) -> None:
    ev.emit.instruction("fence")


@builtin("cuda.trap_when_assert_failed")
def _assert(ev: Evaluator, node: Node, condition: Node) -> None:
    ev.emit.instruction("assert", {}, {"condition": ev.scalar(condition, "bool")})


@builtin("cuda.atomic_add", "cuda.atomic_cas")
def _atomic(ev: Evaluator, node: Node, address: Node, *values: Node) -> Result:
    pointer, names = ev.pointer(address), ("compare", "value")[-len(values) :]
    operands: dict[str, Any] = {"addr": ev.scalar(address)}
    operands |= {name: ev.scalar(v, node[1]) for name, v in zip(names, values, strict=True)}
    modifiers = {"op": node[2].rpartition("_")[2], "space": pointer.space}
    types = {"value": node[1], "d": node[1]}
    return ev.emit.instruction("atom", modifiers, operands, 1, types, pointer.target)
