"""Shuffles, votes and reductions across the lanes of a warp.

The lane is an array's last axis, so the time model runs these on many CTAs at once.
"""

from typing import Any

import numpy as np

from autograder.compiler.program import Instruction
from autograder.isa import synchronisation
from autograder.simulator import wording
from autograder.simulator.instructions.registry import instruction, unsupported
from autograder.simulator.machine import LANES, Warp
from autograder.simulator.threads import ALL_LANES
from autograder.simulator.translate import poison


def _is_varying(value: Any) -> bool:
    return type(value) is np.ndarray and value.shape[-1] == 32


def _collapsed(result: np.ndarray) -> Any:
    return result.item() if result.size == 1 else result


def _running(warp: Any) -> np.ndarray:
    return LANES >= 0 if warp.mask is None else warp.mask & (LANES >= 0)


def _without_absent_sources(
    warp: Warp, op: Instruction, result: Any, source: Any, mask: Any
) -> Any:
    """What comes from a lane that takes no part is undefined. That matters only if it is used."""
    running = _running(warp)
    absent = running & (mask >> LANES & 1 == 1) & ~(running[source] & (mask >> source & 1 == 1))
    if not absent.any():
        return result
    warp.cta.undefined_shuffle = warp.event(op)
    if warp.machine.verdicts.is_new("shuffle-source", op):
        lanes = wording.plural("lane", source[absent].tolist())
        headline = f"This shuffle reads {lanes}, which take no part, so it gives undefined values."
        error = wording.at("uninitialised", warp, op, headline, "They must not reach a result.")
        warp.machine.verdicts.note(error, "shuffle-source")
    return np.where(absent, poison(op.types["d"]), result)


@instruction(synchronisation.SHUFFLE)
def shuffle(warp: Any, op: Instruction, a: Any, b: Any, c: Any, membermask: Any) -> Any:
    warp.require(op, "a shuffle", membermask)
    warp.record(op, "shfl")
    segment, mode, b = c >> 8 & 31, op.modifiers["mode"], b & 31
    first, limit = LANES & segment, LANES & segment | c & 31 & ~segment
    source = {"up": LANES - b, "down": LANES + b, "bfly": LANES ^ b}.get(mode)
    source = first | b & ~segment if source is None else source
    valid = source >= limit if mode == "up" else source <= limit
    source = np.where(valid, source, LANES)
    if not _is_varying(a):
        result = a
    elif source.ndim == 1 and (source == source[0]).all():
        result = a[..., source[0], None] if a.ndim > 1 else a[source[0]]
        result = int(result) if type(result) is np.int64 else result
    else:
        values, source = np.broadcast_arrays(a, source)
        result = np.take_along_axis(values, source, axis=-1)
    if isinstance(warp, Warp) and (warp.mask is not None or np.any(~membermask & ALL_LANES)):
        result = _without_absent_sources(warp, op, result, source, membermask)
    return (result, valid)[: len(op.outs)]


@instruction(synchronisation.VOTE)
def vote(warp: Any, op: Instruction, a: Any, membermask: Any) -> Any:
    warp.require(op, "a vote", membermask)
    warp.record(op, "vote")
    members = _running(warp) & (membermask >> LANES & 1 == 1)
    yes, no = members & a, members & (a ^ True)
    # Groups of lanes can vote side by side, each under its own mask.
    ayes, noes = ((side << LANES).sum(axis=-1, keepdims=True) & membermask for side in (yes, no))
    if op.modifiers["mode"] == "ballot":
        return [_collapsed(ayes)]
    some, others = ayes != 0, noes != 0
    return [_collapsed({"any": some, "all": ~others, "uni": some ^ others}[op.modifiers["mode"]])]


_REDUCTIONS: dict[str, Any] = {"add": np.add, "min": np.fmin, "max": np.fmax}
_REDUCTIONS |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_KEEPING_NAN: dict[str, Any] = {"min": np.minimum, "max": np.maximum}


@instruction(synchronisation.WARP_REDUCE)
def reduce(warp: Any, op: Instruction, a: Any, membermask: Any) -> Any:
    warp.require(op, "a warp reduction", membermask)
    if _is_varying(membermask):
        raise unsupported(warp, op, "with a mask that differs between lanes")
    warp.record(op, "redux")
    name, dtype = op.modifiers["op"], op.types["a"]
    a = np.abs(a) if op.modifiers.get("abs") else a
    values, members = np.broadcast_arrays(a, _running(warp))
    stand_in = np.take_along_axis(values, members.argmax(axis=-1)[..., None], axis=-1)
    values = np.where(members, values, 0 if name in ("add", "xor") else stand_in)
    total = (_KEEPING_NAN if op.modifiers.get("nan") else _REDUCTIONS)[name].reduce(
        values, axis=-1, keepdims=True
    )
    if dtype == "float32":
        return [total if total.ndim > 1 else total[0]]
    return [_collapsed(total.astype(dtype).astype(np.int64))]


@instruction(synchronisation.MATCH)
def match(warp: Any, op: Instruction, a: Any, membermask: Any) -> Any:
    warp.require(op, "a match", membermask)
    values, members = np.broadcast_arrays(a, _running(warp))
    alike = (values[..., :, None] == values[..., None, :]) & members[..., None, :]
    same = (alike << LANES).sum(axis=-1) & membermask
    if op.modifiers["mode"] == "any":
        return [same]
    agreed = same == (members << LANES).sum(axis=-1, keepdims=True) & membermask
    return [same * agreed, agreed][: len(op.outs)]


@instruction(synchronisation.ELECT)
def elect(warp: Any, op: Instruction, membermask: Any) -> Any:
    warp.require(op, "elect.sync", membermask)
    if warp.mask is None or not _is_varying(warp.mask):
        return 0, LANES == 0
    leader = _collapsed(warp.mask.argmax(axis=-1, keepdims=True))
    return leader, leader == LANES


@instruction(synchronisation.ACTIVE_MASK)
def active_mask(warp: Any, op: Instruction) -> Any:
    return [_collapsed((_running(warp) << LANES).sum(axis=-1, keepdims=True))]
