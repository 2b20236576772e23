"""Follows a value back, line by line, through registers, shared memory and tensor memory."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from autograder.core.findings import Location
from autograder.debugger import dataflow, reading
from autograder.debugger.dataflow import InMemory, InRegister, Spot
from autograder.debugger.reading import Tensor
from autograder.debugger.recording import Access, Step, Store, WarpLog
from autograder.debugger.trails import Input, Trail, Write, counters_at, lines_at
from autograder.isa.types import FLOATS

MOST_WRITES = 30
_MOST_ELEMENTS = 4
_MOST_TO_A_NAN = 2_000


def _is_nan(value: Any) -> bool:
    return value is not None and math.isnan(value)


def _is_finite(value: Any) -> bool:
    return value is None or math.isfinite(value)


def _strangeness(values: Any) -> Any:
    """Sorts NaNs first, then infinities."""
    return np.where(np.isnan(values), 0, 1 + np.isfinite(values))


class Tracer:
    def __init__(self, arguments: Sequence[Tensor]) -> None:
        self._arguments = arguments
        # Two halves packed in a word are shown as the arguments' 16-bit type, if they have one.
        halves = {each.declaration.dtype for each in arguments} & {"float16", "bfloat16"}
        self._half = halves.pop() if len(halves) == 1 else ""
        self._buffers_of = cache(reading.buffers_of)
        self._holders_in = cache(self._find_holders)

    def trail(self, spot: Spot) -> Trail:
        """A NaN or an infinity is followed as far as it goes, and any other value for a while."""
        writes, made = [self._write(spot)], []
        finite = _is_finite(writes[0].value)
        while len(writes) < (MOST_WRITES if finite else _MOST_TO_A_NAN):
            last = writes[-1]
            inputs = sorted((each for each in last.inputs if each.spot), key=lambda each: each.rank)
            if not finite:
                inputs = [each for each in inputs if not _is_finite(each.sample)]
                inputs.sort(key=lambda each: _is_nan(each.sample) != _is_nan(last.value))
                if not inputs or _is_nan(inputs[0].sample) != _is_nan(last.value):
                    made.append(last)
            if not inputs:
                break
            assert inputs[0].spot
            writes.append(self._write(inputs[0].spot))
        else:
            return Trail(
                writes[:MOST_WRITES],
                f"The last {MOST_WRITES} writes. Follow an input for more.",
                self.trail,
            )
        sentences = [self._made_here(write) for write in made]
        if len(writes) > MOST_WRITES:
            kept = {*range(MOST_WRITES // 2), *range(len(writes))[-MOST_WRITES // 2 :]}
            sentences.append(f"{len(writes) - len(kept):,} writes that pass it on are left out.")
            writes = [w for n, w in enumerate(writes) if n in kept or any(w is m for m in made)]
        return Trail(writes, " ".join(sentences), self.trail, made[-1] if made else None)

    def _made_here(self, write: Write) -> str:
        what = "NaN" if _is_nan(write.value) else "infinity"
        if not write.location:
            return f"The {what} comes from `{write.name}`: {write.remark}"
        return f"The {what} is first made at {write.location.where}, in `{write.name}`."

    def _write(self, spot: Spot) -> Write:
        """All that one line did to make the spot counts as one write."""
        first = dataflow.making(spot)
        step = first.record.step if first else None
        name, value, target = self._describe(spot, step)
        if not first or not step:
            given = isinstance(spot, InMemory) and spot.store.space == "global"
            remark = "No line had written it." if given else "Nothing had written it."
            return Write(name, value, remark=remark + " It is as it was passed in." * given)
        makings, seen, leaves = [first], set[Spot](), list[Spot]()
        for made in makings:
            for source in made.spots:
                if source not in seen:
                    seen.add(source)
                    record = dataflow.writer(source)
                    hidden = isinstance(source, InRegister) and not self._holders(source)
                    if record and (record.step is step or hidden):
                        makings += filter(None, [dataflow.making(source)])
                    elif not hidden:
                        leaves.append(source)
        sums = {source for made in makings for source in made.accumulators}
        inputs = self._inputs(leaves, sums, step, first.lane, value, name)
        shape = target.declaration.shape if target else ()
        row = (
            int(np.unravel_index(_element(target, spot), shape)[-2]) if target and shape[1:] else 0
        )
        blocks = list(self._blocks([b for made in makings for b in made.blocks], step, row))
        remark = ""
        if any(made.multiplies for made in makings):
            adds = any(leaf in sums for leaf in leaves)
            remark = "Adds a product to the sum so far." if adds else "Starts the sum afresh."
        elif (alike := max(made.alike for made in makings)) > 1:
            remark = f"{alike} of the values that it moved are alike, and this names the nearest."
        counters = counters_at(step, first.lane)
        return Write(name, value, step, first.lane, counters, inputs + blocks, remark)

    def _inputs(
        self, spots: list[Spot], sums: set[Spot], step: Step, lane: int, result: Any, target: str
    ) -> list[Input]:
        """Many elements of one array, as a reduction reads, count as a block."""
        arrays: dict[Any, dict[tuple[int, str], Input]] = defaultdict(dict)
        for spot in spots:
            name, value, tensor = self._describe(spot, step)
            declaration = tensor and tensor.declaration
            remark = "" if _is_argument(spot) or dataflow.writer(spot) else "never written"
            if isinstance(spot, InRegister) and spot.lane != lane:
                remark = f"in lane {spot.lane}"
            is_float = bool(declaration and declaration.dtype in FLOATS)
            is_array = bool(declaration and declaration.shape)
            is_total = name == target and bool(declaration and math.prod(declaration.shape) == 1)
            rank = (not (spot in sums or is_total), not is_float, not is_array, value != result)
            element = _element(tensor, spot) if tensor else 0
            arrays[declaration or name][element, remark] = Input(
                name, value, remark, spot, rank, value
            )
        inputs: list[Input] = []
        for declaration, found in arrays.items():
            if len(found) <= _MOST_ELEMENTS or not declaration.shape:
                inputs += (found[key] for key in sorted(found))
                continue
            name = declaration.label_of_many(np.array([element for element, _ in found]))
            chosen = min(
                found.values(), key=lambda each: (int(_strangeness(float(each.value))), each.rank)
            )
            inputs.append(replace(chosen, name=name, value=None))
        return inputs

    def _find_holders(self, warp: WarpLog) -> dict[Any, list[Tensor]]:
        holders = defaultdict(list)
        arrays = {(r.about.declaration, r.about.registers[0]): r for r in warp.declarations}
        for record in arrays.values():
            tensor = reading.tensor_of(record)
            for register in tensor.registers:
                holders[register].append(tensor)
        return holders

    def _holders(self, spot: InRegister) -> list[Tensor]:
        return self._holders_in(spot.warp).get(spot.register, [])

    def _tensors_in(self, store: Store) -> list[Tensor]:
        tensors = self._buffers_of(store.cta) if store.cta else self._arguments
        return [tensor for tensor in tensors if tensor.store is store]

    def _describe(self, spot: Spot, step: Step | None) -> tuple[str, Any, Tensor | None]:
        """The spot's name and value. Of several names, it is the one that the line uses."""
        if isinstance(spot, InMemory):
            raw, at, tensors = spot.store.at(spot.time), spot.offset, self._tensors_in(spot.store)
        else:
            held = reading.register_bytes(spot.warp, spot.register, spot.time)[spot.lane]
            raw, at, tensors = held.data, spot.offset, self._holders(spot)
        steps = _naming_steps(spot, step)
        ranked = sorted(
            tensors, key=lambda t: (_unnamed(t, steps), t.declaration.itemsize != spot.size)
        )
        for tensor in ranked:
            declaration = tensor.declaration
            if (element := _element(tensor, spot)) >= 0:
                if self._half and (spot.size, declaration.dtype) in ((2, "uint32"), (2, "int32")):
                    half = f"{'high' if at % 4 else 'low'} {self._half}"
                    value = _number(raw, np.array(at * 8), self._half)
                    return f"{declaration.label(element)} ({half})", value, tensor
                start = np.array(at - at % declaration.itemsize) * 8
                return declaration.label(element), _number(raw, start, declaration.dtype), tensor
        place, dtype = "a register", f"uint{8 * spot.size}"
        if isinstance(spot, InMemory):
            place = f"byte {at:,} of {spot.store.space} memory"
        elif spot.register.dtype in FLOATS:
            dtype = spot.register.dtype
        return place, _number(raw, np.array(at * 8), dtype), None

    def _parts(self, reads: list[Access], step: Step) -> Iterator[tuple[Tensor, np.ndarray]]:
        """Each read as the elements of one tensor, with those of one tensor put together."""
        parts: dict[tuple[Any, ...], tuple[Tensor, list[np.ndarray]]] = {}
        for read in reads:
            addresses = read.addresses()
            first = InMemory(read.store, int(addresses[0]), 1, read.time - 1)
            fit = partial(_misfit, addresses[[0, -1]], _naming_steps(first, step))
            if tensor := min(self._tensors_in(read.store), key=fit, default=None):
                starts = addresses[:: tensor.declaration.itemsize] - tensor.start
                elements = tensor.declaration.elements_at(starts)
                parts.setdefault(tensor[:3], (tensor, []))[1].append(elements[elements >= 0])
        for tensor, lists in parts.values():
            if (elements := np.unique(np.concatenate(lists))).size:
                yield tensor, elements

    def _blocks(self, reads: list[Access], step: Step, row: int) -> Iterator[Input]:
        time = min((read.time for read in reads), default=0) - 1
        parts = sorted(self._parts(reads, step), key=lambda part: part[0].start)
        for tensor, elements in parts:
            declaration, store = tensor.declaration, tensor.store
            assert store
            places = tensor.start * 8 + declaration.bits_at(elements)
            values = reading.decoded(store.at(time), places, declaration.dtype).astype(np.float64)
            # Follow the row that the result is in, if it has nothing stranger to show.
            rows = np.unravel_index(elements, declaration.shape)[-2:][0]
            chosen = np.lexsort((rows != row, _strangeness(values)))[0]
            spot = InMemory(store, int(places[chosen] // 8), declaration.itemsize, time)
            name = declaration.label_of_many(elements)
            if store.cta and store.cta is not step.warp.cta:
                name += f" of CTA {store.cta.number}"
            remark = self._filled_by(store, places // 8, time)
            yield Input(name, None, remark, spot, (True, False, True), values[chosen])

    def _filled_by(self, store: Store, offsets: np.ndarray, time: int) -> str:
        """The lines that last wrote these bytes, and the arguments that they read."""
        wanted = np.zeros(store.data.size, bool)
        wanted[offsets], left = True, len(set(offsets.tolist()))
        lines: dict[tuple[Location, ...], dict[Step, None]] = defaultdict(dict)
        for write in store.writes_before(time):
            addresses = write.addresses()
            if (found := int(wanted[addresses].sum())) and write.record.step:
                lines[tuple(lines_at(write.record.step))][write.record.step] = None
                wanted[addresses], left = False, left - found
                if left <= 0:
                    break
        phrases = []
        for places, steps in lines.items():
            records = (r for step in steps for r in step.warp.instructions_of(step))
            reads = [read for r in records for read in r.reads if read.store.space == "global"]
            sources = [
                t.declaration.label_of_many(e) for t, e in self._parts(reads, next(iter(steps)))
            ]
            source = f", which read {' and '.join(sources)}" * bool(sources)
            where = ", called from ".join(place.where for place in reversed(places))
            phrases.append(f"written by {where or 'no line'}{source}")
        unwritten = ["partly never written" if phrases else "never written"]
        return "; ".join(phrases + unwritten * (left > 0 and store.space != "global"))


def _naming_steps(spot: Spot, step: Step | None) -> list[Step | None]:
    """Where views overlap, this line's name for the spot is best, and then its writer's."""
    writer = dataflow.writer(spot)
    return [step, writer.step if writer else None]


def _unnamed(tensor: Tensor, steps: list[Step | None]) -> list[bool]:
    return [not reading.mentions(step, tensor.declaration.name) for step in steps]


def _misfit(ends: np.ndarray, steps: list[Step | None], tensor: Tensor) -> tuple[Any, ...]:
    missed = (tensor.declaration.elements_at(ends - tensor.start) < 0).sum()
    return missed, _unnamed(tensor, steps)


def _is_argument(spot: Spot) -> bool:
    return isinstance(spot, InMemory) and spot.store.space == "global"


def _number(raw: np.ndarray, bit: np.ndarray, dtype: str) -> Any:
    value = reading.decoded(raw, bit, dtype)
    return float(value) if dtype in FLOATS else int(value)


def _element(tensor: Tensor, spot: Spot) -> int:
    """Which of the tensor's elements holds the spot, or -1."""
    declaration = tensor.declaration
    if isinstance(spot, InMemory):
        return int(declaration.elements_at(np.array(spot.offset - tensor.start)))
    size = reading.bytes_in(spot.register.dtype)
    byte = tensor.registers.index(spot.register) * size + spot.offset - tensor.start
    holds = declaration.offsets == byte - byte % declaration.itemsize
    if declaration.group:
        own = holds & (
            declaration.threads == (spot.warp.index * 32 + spot.lane) % declaration.group
        )
        holds = own if own.any() else holds
    return int(holds.argmax()) if holds.any() else -1
