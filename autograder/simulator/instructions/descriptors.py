"""Matrix descriptors, decoded as the tensor cores do (PTX ISA, "Matrix Descriptor")."""

from typing import Any

import numpy as np

from autograder.compiler.program import RESERVED_SHARED, Instruction
from autograder.isa.types import Format, unpadded, widened
from autograder.simulator import wording
from autograder.simulator.instructions.addressing import check_swizzle, swizzled
from autograder.simulator.machine import Cta, Warp
from autograder.simulator.order import Event

K_BYTES = 32  # every MMA takes this much of K from each row
_SWIZZLES = {0: 0, 1: 128, 2: 128, 4: 64, 6: 32}


def start_of(descriptor: Any) -> Any:
    return (descriptor & 0x3FFF) << 4


def swizzle_of(descriptor: int) -> int | None:
    return _SWIZZLES.get(descriptor >> 61 & 7)


def atom_of(descriptor: int) -> int:
    """The bytes that the swizzle moves together."""
    return 32 if descriptor >> 61 & 7 == 1 else 16


def _chunks(descriptor: int, rows: range, size: int, mn_major: bool, row_bytes: int) -> np.ndarray:
    """Addresses of the operand's 16-byte chunks: [row, K chunk], or [K, row chunk] if MN-major."""
    leading, stride = (descriptor >> 16 & 0x3FFF) << 4, (descriptor >> 32 & 0x3FFF) << 4
    swizzle, start = swizzle_of(descriptor) or 0, start_of(descriptor)
    if mn_major:
        k = np.arange(K_BYTES // size)[:, None]
        byte = np.arange(rows.start * size, rows.stop * size, 16)
        if swizzle:
            group, within = np.divmod(k, 128 // atom_of(descriptor))
            offsets = byte % swizzle + byte // swizzle * leading + within * swizzle + group * stride
        else:
            offsets = byte // 16 * stride + k % 8 * 16 + k // 8 * leading
    else:
        row, chunk = np.array(rows)[:, None], np.arange(row_bytes // 16)
        offsets = (
            row // 8 * stride + row % 8 * (swizzle or 16) + chunk * (16 if swizzle else leading)
        )
        if descriptor >> 52 & 1:  # what lies past the end of a row is at the address `leading`
            offsets += (start % 128 + chunk * 16 >= 128) * (leading - start // 128 * 128 - 128)
    return swizzled(start + offsets, swizzle, atom_of(descriptor), descriptor >> 49 & 7)


def read(
    warp: Warp,
    op: Instruction,
    event: Event,
    cta: Cta,
    descriptor: int,
    rows: range,
    size: int = 2,
    mn_major: bool = False,
    row_bytes: int = K_BYTES,
) -> np.ndarray:
    """The bytes of some rows of a matrix in `cta`'s shared memory."""
    key, plans = (descriptor, rows, size, mn_major, row_bytes), warp.machine.plans
    if key not in plans:
        if swizzle_of(descriptor) is None:
            headline = f"A matrix descriptor has no swizzle mode {descriptor >> 61 & 7}."
            raise wording.at("invalid-instruction", warp, op, headline)
        if not descriptor >> 49 & 7:  # a base offset says where else the pattern starts
            check_swizzle(warp, op, start_of(descriptor) // 128 * 128, swizzle_of(descriptor) or 0)
        addresses = _chunks(*key)
        if not RESERVED_SHARED <= addresses.min() <= addresses.max() < cta.shared.data.size:
            headline = "Out of bounds: a matrix descriptor reaches outside the CTA's shared memory."
            advice = "Check its start and its two strides, which all count in units of 16 bytes."
            raise wording.at("out-of-bounds", warp, op, headline, advice)
        plans[key] = addresses // 16
    chunks = plans[key]
    cta.shared.note_read(event, chunks.ravel(), 16)
    return cta.shared.rows(16).take(chunks, axis=0).reshape(len(chunks), -1)


def operand(
    warp: Warp,
    op: Instruction,
    event: Event,
    cta: Cta,
    descriptor: int,
    rows: range,
    form: Format,
    mn_major: bool,
    row_bytes: int = K_BYTES,
    padded: bool = False,
) -> np.ndarray:
    """An MMA's operand as float32 [row, K]."""
    raw = read(warp, op, event, cta, descriptor, rows, -(-form.bits // 8), mn_major, row_bytes)
    if padded:
        values = widened(unpadded(raw, form.bits), form)
        return values[:, ::2] if form.bits == 4 else values
    return widened(raw, form).T[: len(rows)] if mn_major else widened(raw, form)
