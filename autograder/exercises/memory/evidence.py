"""What a kernel did with memory, read from its estimate. Each test says what is missing."""

from autograder.exercises.spec import Missing, Shape
from autograder.exercises.traces import (
    SHARED_LOADS,
    carried_by,
    described,
    used,
)
from autograder.timing.results import Estimate

SECTOR_BYTES = 32
# Ragged edges and the odd scalar waste a little without making a kernel uncoalesced.
WASTE_ALLOWED = 1.1
NARROW_SHARE = 0.01
WIDE_BYTES = 16
_BY_THREADS = (("ld.global", "cp.async"), ("st.global", "atom.global"))


def through_shared(*arguments: str) -> Missing:
    return carried_by(SHARED_LOADS, "shared memory", *arguments)


def uncoalesced(estimate: Estimate, shape: Shape) -> str | None:
    for instructions in _BY_THREADS:
        accesses = used(estimate, *instructions)
        touched = sum(usage.sectors for usage in accesses) * SECTOR_BYTES
        if touched > WASTE_ALLOWED * sum(usage.bytes for usage in accesses):
            worst = max(accesses, key=lambda usage: usage.sectors * SECTOR_BYTES - usage.bytes)
            return (
                f"Not coalesced: {described(worst)} touches {worst.sectors / worst.count:.3g} "
                f"sectors per warp, for bytes that would fit in "
                f"{worst.bytes / SECTOR_BYTES / worst.count:.3g}. Neighbouring lanes should use "
                "neighbouring addresses."
            )
    return None


def conflicted(estimate: Estimate, shape: Shape) -> str | None:
    accesses = used(estimate, "ld.shared", "st.shared")
    if not accesses:
        return "The kernel does not pass its data through shared memory."
    worst = max(accesses, key=lambda usage: usage.wavefronts - usage.ideal_wavefronts)
    if worst.wavefronts <= worst.ideal_wavefronts:
        return None
    return (
        f"A bank conflict: {described(worst)} takes {worst.wavefronts / worst.count:.3g} "
        f"wavefronts per warp where {worst.ideal_wavefronts / worst.count:.3g} would do. Its lanes "
        "ask the same bank for different words: look at how far apart their addresses are."
    )


def narrow(estimate: Estimate, shape: Shape) -> str | None:
    for instructions in _BY_THREADS:
        accesses = used(estimate, *instructions)
        slim = [usage for usage in accesses if usage.width < WIDE_BYTES]
        if sum(usage.bytes for usage in slim) > NARROW_SHARE * sum(u.bytes for u in accesses):
            worst = max(slim, key=lambda usage: usage.bytes)
            return (
                f"Not 16 bytes wide: {described(worst)} moves {worst.width} bytes per thread. A "
                "`T.vectorized` loop stays whole only with no guard inside it, and with an index "
                "that is provably aligned: name its parts with `T.let`. A `Tx.copy` cannot see "
                "through `T.let`: write its slice's start in place, or name it with `T.meta_var`."
            )
    return None
