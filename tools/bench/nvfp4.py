"""How the cost of simulating the makers' NVFP4 GEMM grows with its size."""

import resource
import time
from functools import partial
from typing import Any

from autograder.core.isolation import isolated
from tools.bench import markdown_table

TITLE = "Simulating an NVFP4 GEMM"
SHAPES = ((512, 512, 512), (1280, 1024, 1024), (512, 512, 5120))


def _simulated(shape: tuple[int, ...]) -> dict[str, Any]:
    from autograder import simulate
    from tools.library.cardless import without_a_card
    from tools.library.cases.gemms import launch_nvfp4
    from tools.library.families import module_of

    launches: list[Any] = []
    with without_a_card(lambda *launch: launches.append(launch)):
        launch_nvfp4(module_of("nvfp4_gemm"), dict(zip("MNK", shape, strict=True)))
    (kernel, arguments), seconds = launches[0], []
    for _ in range(3):
        started = time.perf_counter()
        findings = simulate(kernel, *arguments).findings
        seconds.append(time.perf_counter() - started)
        assert not findings, findings
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {"shape": shape, "seconds": sorted(seconds)[1], "peak_bytes": peak}


def run() -> dict[str, Any]:
    return {"rows": [isolated(partial(_simulated, shape), "The GEMM", 900) for shape in SHAPES]}


def table(result: dict[str, Any]) -> str:
    first = result["rows"][0]["seconds"]
    rows = [
        [
            " × ".join(map(str, row["shape"])),
            f"{row['seconds']:.2f}",
            f"{row['seconds'] / first:.1f}",
            f"{row['peak_bytes'] / 1e6:,.0f}",
        ]
        for row in result["rows"]
    ]
    return "\n\n".join(
        [
            "The median of three calls of `simulate`, lowering included, on `nvfp4_gemm` of "
            "`tirx-kernels`. The last two are ten times the work. Memory is the whole process's.",
            markdown_table(("M × N × K", "Seconds", "Times the first", "Peak MB"), rows),
        ]
    )
