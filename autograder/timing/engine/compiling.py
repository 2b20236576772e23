"""How Numba compiles the event loop."""

from pathlib import Path
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core.cgutils import get_or_insert_function, int32_t, voidptr_t
from numba.extending import intrinsic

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


@intrinsic
def prefetch(_: Any, record: Any) -> Any:
    """Start this machine's own cache miss for a record, so that several misses overlap."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [voidptr_t, int32_t, int32_t, int32_t])
        function = get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        address = builder.bitcast(arguments[0], voidptr_t)
        builder.call(function, [address, int32_t(1), int32_t(3), int32_t(1)])

    return types.void(record), build


def sources_digest() -> str:
    """Of every file that the compiled loop is made from."""
    folder = Path(__file__).parent
    paths = [*sorted(folder.glob("*.py")), folder.parent / "script.py", folder.parent / "state.py"]
    return digest_of(path.read_text(encoding="utf-8") for path in paths)
