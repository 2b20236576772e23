"""The NVFP4 reference beside the makers' own kernel, under the same time model."""

from functools import partial
from typing import Any

from autograder.core.isolation import isolated
from tools.bench import markdown_table

TITLE = "NVFP4 beside `tirx-kernels`, modelled"
SIZES = (2048, 4096, 8192)


def _modelled(size: int) -> dict[str, Any]:
    from autograder import estimate
    from tools.library.cardless import without_a_card
    from tools.library.cases.gemms import launch_nvfp4
    from tools.library.families import module_of
    from tools.timing.published import reference_kernel

    shape = dict.fromkeys("MNK", size)
    launches: list[Any] = []
    with without_a_card(lambda *launch: launches.append(launch)):
        launch_nvfp4(module_of("nvfp4_gemm"), shape)
    ((theirs, arguments),) = launches
    own = reference_kernel("precision.nvfp4_gemm", shape | {"sms": 148})
    return {
        "size": size,
        "reference": estimate(own, gpu="B200").seconds,
        "library": estimate(theirs, *arguments, gpu="B200").seconds,
    }


def run() -> dict[str, Any]:
    return {"rows": [isolated(partial(_modelled, size), "The GEMMs", 900) for size in SIZES]}


def table(result: dict[str, Any]) -> str:
    rows = [
        [
            f"{row['size']}³",
            *(f"{row[name] * 1e6:.1f}" for name in ("reference", "library")),
            f"{row['reference'] / row['library']:.3f}",
        ]
        for row in result["rows"]
    ]
    return "\n\n".join(
        [
            "`precision.nvfp4_gemm` and that package's `nvfp4_gemm`, both modelled on a B200 by "
            "`estimate`. The library has settings for each size, and the reference has one design.",
            markdown_table(("Size", "Reference, µs", "Library, µs", "Times as long"), rows),
        ]
    )
