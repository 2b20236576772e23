"""How Numba compiles the event loop."""

from pathlib import Path

from numba import njit

from autograder.core.staleness import digest_of

# Without Numba's runtime (`_nrt`), a call does not count references to each array of the state,
# which would take most of the time. In return these functions cannot allocate.
compiled = njit(
    error_model="numpy",
    forceinline=True,
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
    _nrt=False,
)


def sources_digest() -> str:
    """Of every file that the compiled loop is made from."""
    folder = Path(__file__).parent
    paths = [*sorted(folder.glob("*.py")), folder.parent / "script.py", folder.parent / "state.py"]
    return digest_of(path.read_text(encoding="utf-8") for path in paths)
