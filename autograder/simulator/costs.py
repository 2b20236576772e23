"""What a warp's access costs the memory system, and the totals made from it."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from autograder.simulator.results import Usage

SECTOR_BYTES = 32
BANKS = 32
_LANES = np.arange(32)
_COUNTED_AS = {
    "ld.global": "global_load",
    "cp.async": "global_load",
    "st.global": "global_store",
    "ld.shared": "shared_load",
    "ldmatrix": "shared_load",
    "st.shared": "shared_store",
    "stmatrix": "shared_store",
}


def sectors(offsets: np.ndarray) -> int:
    """`offsets` holds each lane's first byte, or -1. An aligned access stays in one sector."""
    return len(set((offsets[offsets >= 0] // SECTOR_BYTES).tolist()))


def wavefronts(offsets: np.ndarray, width: int, paired: bool = True) -> tuple[int, int]:
    """Passes through the banks, and how many there would be without conflicts.

    A pass serves 128 bytes of lanes: a whole, half or quarter warp. A wide load whose neighbouring
    lanes ask for the same address (`paired`) is served at twice as many lanes a pass.
    """
    group = 32 if width <= 4 else 128 // width
    if paired and group < 32 and any(_agree(offsets, offsets[_LANES ^ bit]) for bit in (1, 2)):
        group *= 2
    passes = []
    for lanes in offsets.reshape(-1, group):
        words = np.unique(lanes[lanes >= 0] // 4)
        if words.size:
            passes.append(int(np.bincount(words % BANKS).max()))
    return sum(passes), len(passes)


def _agree(offsets: np.ndarray, neighbours: np.ndarray) -> bool:
    return bool(((offsets == neighbours) | (offsets < 0) | (neighbours < 0)).all())


def totals(usage: Iterable[Usage]) -> Counter[str]:
    counters = Counter[str]()
    for access in dict.fromkeys(_COUNTED_AS.values()):
        units = ["sectors"] if "global" in access else ["wavefronts", "ideal_wavefronts"]
        counters.update({f"{access}_{unit}": 0 for unit in ("requests", "bytes", *units)})
    counters.update(tma_load_bytes=0, tma_store_bytes=0, tensor_flops=0)
    for entry in usage:
        counters["tensor_flops"] += entry.flops
        if entry.instruction in ("tma.load", "tma.store", "tma.reduce"):
            way = "load" if entry.instruction == "tma.load" else "store"
            counters[f"tma_{way}_bytes"] += entry.bytes
        if access := _COUNTED_AS.get(entry.instruction, ""):
            counters[f"{access}_requests"] += entry.count
            counters[f"{access}_bytes"] += entry.bytes
            if "global" in access:
                counters[f"{access}_sectors"] += entry.sectors
            else:
                counters[f"{access}_wavefronts"] += entry.wavefronts
                counters[f"{access}_ideal_wavefronts"] += entry.ideal_wavefronts
    return counters
