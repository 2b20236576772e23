"""What a run of a kernel leaves behind."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autograder.core.findings import Finding, Location


@dataclass(frozen=True)
class Launch:
    ctas: int
    threads: int
    cluster: int
    shared_bytes: int


@dataclass
class Usage:
    """Totals over the grid for one instruction on one source line.

    `instruction` is a PTX family, however the author spelt it: ld.global, st.global, ld.shared,
    st.shared, atom.global, atom.shared, ldmatrix, stmatrix, cp.async, tma.load, tma.store,
    bulk.copy, mma.sync, wgmma, tcgen05.mma, tcgen05.ld, tcgen05.st, tcgen05.cp, tcgen05.commit,
    tcgen05.alloc, mbarrier.init, mbarrier.arrive, mbarrier.wait, bar.sync, bar.arrive,
    cluster.arrive, cluster.wait, shfl, vote, setmaxnreg, clc.try_cancel, and so on.
    """

    instruction: str
    location: Location | None
    buffer: str = ""
    warps: set[int] = field(default_factory=set)  # within a CTA
    count: int = 0  # executions by a warp
    bytes: int = 0
    width: int = 0  # bytes per thread
    sectors: int = 0
    wavefronts: int = 0
    ideal_wavefronts: int = 0  # without bank conflicts
    flops: int = 0
    # By instruction: m, n, k, cta_group, a_in_tmem, swizzle, rank, multicast, registers, columns
    detail: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Step:
    """One instruction as one warp executed it."""

    cta: int
    warp: int
    instruction: str
    location: Location | None
    buffer: str = ""
    offsets: np.ndarray | None = None  # loads and stores: each lane's byte, -1 where inactive
    width: int = 0
    # mbarriers: slot, parity (waits), and afterwards phase, pending, count, bytes_pending
    # TMA: coordinates, bytes, shared (address), barrier, slot    MMAs: column, a, b (addresses)
    # tcgen05.ld and st: column, columns
    detail: dict[str, Any] = field(default_factory=dict)


@dataclass
class Run:
    """The outcome of `simulate`.

    `counters` holds, for global_load, global_store, shared_load and shared_store, `_requests`
    and `_bytes`; `_sectors` for the first two, `_wavefronts` and `_ideal_wavefronts` for the
    last two; and tma_load_bytes, tma_store_bytes and tensor_flops. `trace` is the start of the
    first cluster's execution, in the order it ran.
    """

    findings: list[Finding] = field(default_factory=list)
    counters: Counter[str] = field(default_factory=Counter)
    usage: list[Usage] = field(default_factory=list)
    trace: list[Step] = field(default_factory=list)
    launch: Launch | None = None
    notes: list[Finding] = field(default_factory=list)  # these cost nothing
    printed: str = ""  # by the kernel

    def __repr__(self) -> str:
        counted = [f"  {name}: {n:,}" for name, n in sorted(self.counters.items()) if n]
        verdict = [str(each) for each in self.findings] or ["\n".join(["No findings.", *counted])]
        notes = [f"Note: {note}" for note in self.notes]
        printed = [f"The kernel printed:\n{self.printed}"] if self.printed else []
        return "\n\n".join([*verdict, *notes, *printed])
