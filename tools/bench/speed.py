"""How long `simulate` and `estimate` themselves take."""

import resource
from collections.abc import Callable
from functools import partial
from time import process_time
from typing import Any

import numpy as np

from autograder.core.isolation import isolated
from tools.bench import markdown_table

TITLE = "The speed of the simulator and the model"
_SECONDS = 900


def run() -> dict[str, Any]:
    from autograder import estimate, simulate
    from autograder.timing import warm_up
    from tools.timing.published import makers_attention, makers_gemm

    calls: dict[str, tuple[Callable[..., Any], Callable[[], Any]]] = {
        "`simulate`, warp-specialised GEMM, 512³": (simulate, partial(_gemm, 512, 512, 512)),
        "`simulate`, the same at 5120 x 512 x 512": (simulate, partial(_gemm, 5120, 512, 512)),
        "`simulate`, tirx-kernels' FA4, 512 tokens, 2 heads": (
            simulate,
            partial(makers_attention, 512, 2, 2, False),
        ),
        "`simulate`, the same with 20 heads": (
            simulate,
            partial(makers_attention, 512, 20, 20, False),
        ),
        "`estimate`, warp-specialised GEMM, 4096³": (estimate, partial(_cube, 4096)),
        "`estimate`, the same at 8192³": (estimate, partial(_cube, 8192)),
        "`estimate`, tirx-kernels' GEMM, 8192³": (estimate, partial(makers_gemm, "fp16", 8192)),
        "`estimate`, tirx-kernels' FA4, 8192 tokens, 32 heads": (
            estimate,
            partial(makers_attention, 8192, 32, 32, False),
        ),
    }
    warm_up()
    rows = {name: isolated(partial(_timed, *call), name, _SECONDS) for name, call in calls.items()}
    return {"version": 1, "rows": rows}


def _gemm(m: int, n: int, k: int) -> tuple[Any, list[np.ndarray]]:
    from tools.timing.published import reference_kernel

    generator = np.random.default_rng(0)
    shapes = (m, k), (n, k), (m, n)
    arguments = [generator.standard_normal(shape).astype(np.float16) for shape in shapes]
    return reference_kernel("gemm.deep_ring", {"M": m, "N": n, "K": k}), arguments


def _cube(size: int) -> tuple[Any, list[np.ndarray]]:
    from tools.timing.published import reference_kernel

    return reference_kernel("gemm.deep_ring", dict.fromkeys("MNK", size)), []


def _timed(function: Callable[..., Any], make: Callable[[], Any]) -> dict[str, float]:
    from autograder.simulator import program_of

    kernel, arguments = make()
    program = program_of(kernel, "sm_100a")
    start = process_time()
    assert not function(program, *arguments).findings
    seconds, peak = process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"seconds": round(seconds, 2), "megabytes": peak // 1024}


def table(result: dict[str, Any]) -> str:
    rows = [[name, row["seconds"], row["megabytes"]] for name, row in result["rows"].items()]
    return (
        "Processor time on one x86-64 core, with every check on and the kernel already lowered. "
        "Memory is the process's peak, with TVM, torch and the arguments.\n\n"
        f"{markdown_table(('Call', 'Seconds', 'MB'), rows)}"
    )
