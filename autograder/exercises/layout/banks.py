"""Shared-memory arithmetic for tiles, in bytes."""

import numpy as np

LINE_BYTES = 128  # one word from each of the 32 banks
CHUNK_BYTES = 16
WORD_BYTES = 4


def wavefronts(addresses: np.ndarray, width: int) -> int:
    """The passes that serve accesses of `width` bytes: the most words asked of one bank."""
    words = np.unique((np.ravel(addresses)[:, None] + np.arange(width)) // WORD_BYTES)
    return int(np.bincount(words % (LINE_BYTES // WORD_BYTES)).max())


def hardware_swizzle(address: np.ndarray | int, span: int) -> np.ndarray | int:
    """Where the 32, 64 or 128-byte swizzle of TMA and the tensor cores puts a byte."""
    return address ^ (address // LINE_BYTES % (span // CHUNK_BYTES) * CHUNK_BYTES)
