"""The discrete-event loop: every warp of every CTA, in order of time. Numba compiles it.

Units serve requests first come, first served, so the end of an asynchronous operation is known
when it is issued, and barriers carry times that may lie in the future.

Most functions take the `Script`, the `State` and the card's `Figures`, then the record of the
warp that is running. A warp's own clock is `warp.time`, in cycles.
"""

from autograder.timing.engine.loop import run

__all__ = ["run"]
