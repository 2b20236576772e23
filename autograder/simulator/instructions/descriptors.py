"""Matrix descriptors, decoded as the tensor cores do (PTX ISA, "Matrix Descriptor")."""

from typing import Any

import numpy as np

from autograder.compiler.program import RESERVED_SHARED, Instruction
from autograder.isa.types import numpy_type
from autograder.simulator import wording
from autograder.simulator.instructions.addressing import check_swizzle, swizzled
from autograder.simulator.instructions.registry import unsupported
from autograder.simulator.machine import Cta, Warp
from autograder.simulator.order import Event

K_BYTES = 32  # every MMA takes this much of K from each row
_SWIZZLES = {0: 0, 2: 128, 4: 64, 6: 32}


def start_of(descriptor: Any) -> Any:
    return (descriptor & 0x3FFF) << 4


def swizzle_of(descriptor: int) -> int | None:
    return _SWIZZLES.get(descriptor >> 61 & 7)


def _chunks(descriptor: int, rows: range, size: int, mn_major: bool, row_bytes: int) -> np.ndarray:
    """Addresses of the operand's 16-byte chunks: [row, K chunk], or [K, row chunk] if MN-major."""
    leading, stride = (descriptor >> 16 & 0x3FFF) << 4, (descriptor >> 32 & 0x3FFF) << 4
    swizzle = swizzle_of(descriptor) or 0
    if mn_major:
        k = np.arange(K_BYTES // size)[:, None]
        byte = np.arange(rows.start * size, rows.stop * size, 16)
        if swizzle:
            offsets = byte % swizzle + byte // swizzle * leading + k % 8 * swizzle + k // 8 * stride
        else:
            offsets = byte // 16 * stride + k % 8 * 16 + k // 8 * leading
    else:
        row, chunk = np.array(rows)[:, None], np.arange(row_bytes // 16)
        offsets = (
            row // 8 * stride + row % 8 * (swizzle or 16) + chunk * (16 if swizzle else leading)
        )
    return swizzled(start_of(descriptor) + offsets, swizzle)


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
        if swizzle_of(descriptor) is None or descriptor >> 49 & 15:
            raise unsupported(warp, op, "with a base offset, absolute strides or 32-byte atoms")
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
    dtype: str,
    mn_major: bool,
) -> np.ndarray:
    """An MMA's operand as float32 [row, K]."""
    raw = read(warp, op, event, cta, descriptor, rows, 4 if dtype == "tf32" else 2, mn_major)
    return widened(raw, dtype).T if mn_major else widened(raw, dtype)


def widened(raw: np.ndarray, dtype: str) -> np.ndarray:
    """Operand bits as float32. The tensor core drops the low 13 bits of a tf32 operand."""
    if dtype == "tf32":
        return (raw.view(np.uint32) & 0xFFFFE000).view(np.float32)
    return raw.view(numpy_type(dtype)).astype(np.float32)
