"""Where a tcgen05.mma finds its operands and their scales (PTX ISA 9.7.16.10.4 to 7)."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from autograder.compiler.program import Instruction
from autograder.isa.tensor_forms import TensorMma
from autograder.isa.types import E4M3, Format, widened
from autograder.simulator import wording
from autograder.simulator.instructions import descriptors
from autograder.simulator.instructions.addressing import note_remote
from autograder.simulator.instructions.tensor_memory import cells
from autograder.simulator.machine import Cta, Warp
from autograder.simulator.memories import TMEM_GROUP, TMEM_LANES
from autograder.simulator.order import Event

QUARTER = 32  # of the lanes; each has a quarter of the tensor core, and its own copy of the scales
_LANES = np.arange(TMEM_LANES)


@cache
def lanes_used(count: int, first: int) -> tuple[Any, tuple[int, ...]]:
    """The TMEM lanes of an accumulator, and their groups. 64 take half of each quarter."""
    if count == TMEM_LANES:
        return slice(None), tuple(range(8))
    lanes = np.arange(64) // 16 * QUARTER + np.arange(64) % 16 + first
    return lanes, tuple((lanes[::TMEM_GROUP] // TMEM_GROUP).tolist())


@dataclass
class Operands:
    """Reads for one MMA. Each result is float32, with K along its last axis."""

    warp: Warp
    op: Instruction
    event: Event
    form: TensorMma

    def refuse(self, headline: str, advice: str = "") -> Exception:
        return wording.at("invalid-instruction", self.warp, self.op, headline, advice)

    def from_shared(
        self, cta: Cta, bits: int, rows: range, form: Format, mn_major: bool
    ) -> np.ndarray:
        if bits >> 46 & 7 != 1:
            raise self.refuse("This is not a tcgen05 matrix descriptor: bits 46 to 48 must hold 1.")
        if mn_major and (form.bits == 32) != (descriptors.atom_of(bits) == 32):
            raise self.refuse(
                "An MN-major operand has 32-byte swizzle atoms exactly if it is tf32."
            )
        note_remote(cta.shared, self.event)
        where = self.warp, self.op, self.event, cta, bits, rows
        padded = form.bits < self.form.kind.bits
        return descriptors.operand(*where, form, mn_major, self.form.row_bytes, padded)

    def from_tensor(self, cta: Cta, address: int, first_lane: int) -> np.ndarray:
        """A, with a row for each lane of the accumulator."""
        form, column = self.form, address & 0xFFFF
        if form.a_mn_major:
            raise self.refuse("An A operand in tensor memory must be K-major.")
        if address >> 16 != first_lane:
            raise self.refuse(f"A must start at the accumulator's lane, which is {first_lane}.")
        (lanes, groups), width = lanes_used(form.rows * form.folds, first_lane), form.row_bytes // 4
        cta.tensor.note_read(self.event, cells(self.event, cta, groups, column, width), 1)
        words = np.ascontiguousarray(cta.tensor.words[column : column + width, lanes].T)
        if form.a.bits == 4 < form.kind.bits:  # each in the middle of a byte
            return widened(words >> 2, form.a)[:, ::2]
        return widened(words, form.a)

    def _scale_bytes(self, cta: Cta, address: int, byte: int, rows: int, own: bool) -> np.ndarray:
        """[quarter, row, scale]. Row r is in lane r % 32 of a quarter, and column r // 32.

        With `own`, a quarter reads only the rows that it multiplies.
        """
        assert self.form.scales
        count, width = self.form.k // self.form.scales.block, -(-rows // QUARTER)
        parts = []
        for word in range(-(-(byte + count) // 4)):
            column = (address & 0xFFFF) + word * 4 * -(-rows // TMEM_LANES)
            touched = cells(self.event, cta, tuple(range(8)), column, width)
            touched = touched[_own_cells(width)] if own else touched
            cta.tensor.note_read(self.event, touched, 1)
            words = cta.tensor.words[column : column + width].reshape(width, 4, QUARTER)
            parts.append(words.transpose(1, 0, 2).reshape(4, -1, 1)[:, :rows])
        return np.concatenate(parts, axis=2).view(np.uint8)[..., byte : byte + count]

    def _scaled(self, values: np.ndarray, codes: np.ndarray) -> np.ndarray:
        assert self.form.scales
        form = self.form.scales.form
        scales = widened(codes & 127 if form is E4M3 else np.ascontiguousarray(codes), form)
        return (values.reshape(*scales.shape, -1) * scales[..., None]).reshape(values.shape)

    def scaled_a(self, cta: Cta, a: np.ndarray, address: int) -> np.ndarray:
        assert self.form.scales
        codes = self._scale_bytes(cta, address, self.form.scales.a_byte, self.form.rows, own=True)
        return self._scaled(a, codes[_LANES // QUARTER, _LANES % self.form.rows])

    def scaled_b(self, cta: Cta, b: np.ndarray, address: int) -> np.ndarray:
        assert self.form.scales
        folds = self.form.folds
        codes = self._scale_bytes(cta, address, self.form.scales.b_byte, len(b) // folds, own=False)
        copies = codes.reshape(folds, 4 // folds, *codes.shape[1:])
        verdicts = self.warp.machine.verdicts
        if (copies != copies[:, :1]).any() and verdicts.is_new("scale-copies", self.op):
            headline = "B's scale factors differ between the quarters of tensor memory's lanes."
            advice = "Each quarter needs a copy: `tcgen05.cp.32x128b.warpx4` writes all four."
            verdicts.fault(
                wording.at("invalid-instruction", self.warp, self.op, headline, advice),
                "scale-copies",
            )
        return self._scaled(b, copies[:, 0].reshape(len(b), -1))


@cache
def _own_cells(width: int) -> np.ndarray:
    """Among the cells of `width` columns, those where each quarter has its own rows' scales."""
    groups = np.arange(8)
    return groups // 2 % width * 8 + groups
