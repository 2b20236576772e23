"""Hopper's instructions under short names."""

from typing import Any

from tvm.backend.cuda.tile_primitive.tma_utils import SwizzleMode, mma_shared_layout
from tvm.script import tirx as T

wgmma_fence = T.ptx["wgmma.fence.sync.aligned"]
wgmma_commit = T.ptx["wgmma.commit_group.sync.aligned"]
wgmma_wait = T.ptx["wgmma.wait_group.sync.aligned"]
raise_registers = T.ptx["setmaxnreg.inc.sync.aligned.u32"]
lower_registers = T.ptx["setmaxnreg.dec.sync.aligned.u32"]
fence_for_engines = T.ptx["fence.proxy.async.shared::cta"]

_PTX_TYPES = {"float16": "f16", "bfloat16": "bf16"}


def swizzled(pool: Any, shape: tuple[int, ...], dtype: str) -> Any:
    """Shared memory with the 128-byte swizzle: panels of 64 columns, one after another."""
    layout = mma_shared_layout(dtype, SwizzleMode.SWIZZLE_128B_ATOM, shape)
    return pool.alloc(shape, dtype, align=1024, layout=layout)


def describe(pointer: Any, panel_bytes: int = 16) -> Any:
    """The descriptor of a swizzled tile. Only a transposed operand reads `panel_bytes`."""
    descriptor = T.alloc_local((1,), "uint64")
    encode = T.cuda.wgmma.encode_matrix_descriptor
    T.evaluate(encode(T.address_of(descriptor[0]), pointer, panel_bytes // 16, 1024 // 16, 3))
    return descriptor[0]


def advanced(descriptor: Any, offset: Any) -> Any:
    """The descriptor of what lies `offset` bytes further on."""
    return descriptor + T.cast(offset // 16, "uint64")


def wgmma(acc: Any, a: Any, b: Any, accumulate: Any, dtype: str, transposed: bool = False) -> Any:
    """One 64 x n x 16 product, where `acc` has n / 2 registers.

    `a` is a descriptor, or a list of four registers. `b` describes n rows of 16, or with
    `transposed` 16 rows of n.
    """
    count, kind = int(acc.shape[0]), _PTX_TYPES[str(dtype)]
    instruction = T.ptx[f"wgmma.mma_async.sync.aligned.m64n{2 * count}k16.f32.{kind}.{kind}"]
    registers = [acc[i] for i in range(count)]
    if isinstance(a, list):
        return instruction(*registers, *a, b, accumulate, 1, 1, int(transposed))
    return instruction(*registers, a, b, accumulate, 1, 1, 0, int(transposed))


def pack(word: Any, low: Any, high: Any, dtype: str) -> Any:
    """Round two float32 values into the halves of one 32-bit register."""
    return T.ptx[f"cvt.rn.{_PTX_TYPES[str(dtype)]}x2.f32"](word, high, low)


def four(words: Any, index: Any) -> list[Any]:
    """The four packed registers that hold 16 columns of a warp's 16 rows."""
    return [words[4 * index + i] for i in range(4)]
