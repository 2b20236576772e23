"""Which bytes of global memory each cluster of a launch reads and writes, without a run."""

import inspect
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograder.compiler.program import ARGUMENT_SHIFT, Instruction, Program, argument_address
from autograder.isa.record import Space
from autograder.isa.types import BITS
from autograder.simulator.instructions import tensor_maps
from autograder.simulator.machine import LANES
from autograder.simulator.translate import Handler
from autograder.timing import events
from autograder.timing.model import survey_launch
from autograder.timing.sequence import in_order, with_stand_ins
from autograder.timing.survey import Surveyor

Ranges = np.ndarray  # three rows: the cluster, the first address, and the address after the last


@dataclass
class Touches:
    """`exact` is false where data that the survey cannot know may steer an access."""

    clusters: int
    reads: Ranges
    writes: Ranges
    exact: bool
    instructions: int  # that are not arithmetic, over all warps
    flops: float


def touches_of(
    program: Program, args: Sequence[Any], sms: int, slots: Collection[int]
) -> list[Touches]:
    """For each launch, its accesses to the arguments and workspace buffers in `slots`."""
    found = []
    for launch, given in in_order(program, args, sms):
        launch, _ = with_stand_ins(launch, given, sms)
        tap = _Tap(slots)
        survey = survey_launch(launch, given, sms, tap.handler_for).survey
        exact = survey.sliced.exact and survey.batch == launch.clusters and tap.understood
        reads, writes = (np.concatenate(parts, axis=1) for parts in (tap.reads, tap.writes))
        count = sum(usage.count for usage in survey.usage.values())
        found.append(Touches(launch.clusters, reads, writes, exact, count, survey.flops))
    return found


class _Tap:
    def __init__(self, slots: Collection[int]) -> None:
        self._slots, self.understood = list(slots), True
        self.reads, self.writes = [np.zeros((3, 0), np.int64)], [np.zeros((3, 0), np.int64)]

    def handler_for(self, op: Instruction) -> Handler:
        handler = events.handler_for(op)
        record = op.record
        if Space.EITHER in (record.reads, record.writes) and record.lane_address:
            if op.target is not None and op.target not in self._slots:
                return handler
        elif Space.GLOBAL not in record.reads | record.writes:
            return handler
        wanted = inspect.signature(handler).parameters

        def tap(warp: Surveyor, op: Instruction, **operands: Any) -> Any:
            self._note(warp, op, operands)
            known = {n: v for n, v in operands.items() if n in wanted or "operands" in wanted}
            return handler(warp, op, **known)

        return tap

    def _note(self, warp: Surveyor, op: Instruction, operands: dict[str, Any]) -> None:
        writes = Space.GLOBAL in op.record.writes
        shape = (warp.survey.batch, 32)
        clusters, lanes = np.broadcast_to(True if warp.mask is None else warp.mask, shape).nonzero()

        def each(value: Any) -> np.ndarray:
            return np.broadcast_to(value, shape)[clusters, lanes].astype(np.int64)

        if "coords" in operands:
            found = self._box(warp, op, operands, clusters, each)
        elif "terms" in operands:
            terms = zip(operands["terms"], op.modifiers["factors"], strict=True)
            starts = each(
                sum((term * k for term, k in terms), op.modifiers["constant"] + 0 * LANES)
            )
            found = np.stack([clusters, starts, starts + _width(op, operands)])
        elif "size" in operands:
            starts = each(operands["dst_mem" if writes else "src_mem"])
            found = np.stack([clusters, starts, starts + each(operands["size"])])
        else:
            return
        found = _joined(found[:, np.isin((found[1] >> ARGUMENT_SHIFT) - 1, self._slots)])
        self.writes += [found] * writes
        self.reads += [found] * (not writes or bool(op.outs))

    def _box(
        self, warp: Surveyor, op: Instruction, operands: Any, clusters: np.ndarray, each: Any
    ) -> Ranges:
        bound = tensor_maps.at(warp, op, warp.uniform(op, operands["tmap"]))
        buffers = [getattr(slot, "buffer", slot) for slot in warp.survey.arguments.slots]
        slot, coordinates = buffers.index(bound.buffer), operands["coords"]
        coordinates = coordinates if isinstance(coordinates, list) else [coordinates]
        if slot not in self._slots or len(coordinates) != len(bound.dims):
            self.understood &= slot not in self._slots
            return np.zeros((3, 0), np.int64)
        corners = np.stack([each(coordinate) for coordinate in coordinates], axis=-1)
        rows = np.indices((1, *bound.box[1:])).reshape(len(bound.box), -1).T
        firsts = corners[:, None] + rows
        ends = np.minimum(firsts[..., 0] + bound.box[0], bound.dims[0])
        firsts[..., 0] = np.maximum(firsts[..., 0], 0)
        inside = ((firsts >= 0) & (firsts < bound.dims)).all(axis=-1)
        starts = firsts @ bound.strides + argument_address(slot) + bound.offset
        lengths = (ends - firsts[..., 0]) * bound.itemsize
        owners = np.broadcast_to(clusters[:, None], starts.shape)
        return np.stack([owners, starts, starts + lengths])[:, inside]


def _width(op: Instruction, operands: dict[str, Any]) -> int:
    if "cp_size" in operands:
        return int(operands["cp_size"])
    values = op.operands.get("value", op.outs)
    count = len(values) if isinstance(values, list) else 1
    return BITS[op.types.get("value") or op.types["d"]] // 8 * count


def _joined(ranges: Ranges) -> Ranges:
    """Neighbouring lanes mostly touch neighbouring bytes."""
    clusters, starts, ends = ranges
    if len(clusters) < 2:
        return ranges
    apart = (clusters[1:] != clusters[:-1]) | (starts[1:] != ends[:-1])
    first, last = np.r_[True, apart], np.r_[apart, True]
    return np.stack([clusters[first], starts[first], ends[last]])
