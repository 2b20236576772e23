"""The GEMM ladder's references, beside the GEMM of the `tirx-kernels` package."""

import os
from typing import Any

from autograder.core.errors import CommandError
from tools.bench import markdown_table

TITLE = "The GEMM ladder"


def run() -> dict[str, Any]:
    from importlib.util import find_spec

    from autograder.exercises.gemm import EXERCISES
    from autograder.lessons import masters_folder

    if not (masters_folder() and find_spec("tirx_kernels")):
        raise CommandError("This benchmark needs the solutions and the `tirx-kernels` package.")
    rows = [reference_row(exercise.id) for exercise in EXERCISES]
    return {"version": 1, "rows": [*rows, library_row()]}


def reference_row(exercise_id: str) -> dict[str, Any]:
    from autograder.compiler.serialise import load
    from autograder.exercises.gemm import EXERCISES
    from autograder.grading.references import reference_kernel
    from autograder.lessons import lesson_of

    exercise = next(rung for rung in EXERCISES if rung.id == exercise_id)
    kernel = load(reference_kernel(exercise, lesson_of(exercise_id)))
    return _row(exercise_id, kernel, [exercise.timed[key] for key in "MNK"])


def library_row() -> dict[str, Any]:
    from autograder.core.isolation import isolated

    def work() -> dict[str, Any]:
        os.environ.update(TIRX_PREPARE_CUDA_ARCH="sm_100a", TIRX_PREPARE_NUM_SMS="148")
        from tirx_kernels.gemm.fp16_bf16_gemm import get_kernel

        kernel = get_kernel("fp16", 4096, 4096, 4096)
        return _row("tirx-kernels", getattr(kernel, "func", kernel), [4096] * 3)

    return isolated(work, "Modelling the library's GEMM")


def _row(name: str, kernel: Any, shape: list[int]) -> dict[str, Any]:
    from autograder.compiler.assembly import assemble
    from autograder.timing import estimate

    built = assemble(kernel, "sm_100a")
    modelled = estimate(kernel, gpu="B200", resources=built)
    if modelled.findings:
        raise CommandError(f"{name}: {modelled.findings[0]}")
    return {
        "name": name,
        "shape": shape,
        "microseconds": round(modelled.seconds * 1e6, 1),
        "registers": built.registers,
        "spill_bytes": built.spill_bytes,
    }


def table(result: dict[str, Any]) -> str:
    def cells(row: dict[str, Any]) -> list[object]:
        (M, N, K), time = row["shape"], row["microseconds"]
        rate = f"{2 * M * N * K / time / 1e6:,.0f}"
        return [row["name"], f"{M} × {N} × {K}", time, rate, row["registers"], row["spill_bytes"]]

    headings = ("Kernel", "M × N × K", "µs", "TFLOP/s", "Registers", "Bytes spilled")
    return (
        "Each rung's reference solution, and the fp16 GEMM of `tirx-kernels`, assembled for "
        "sm_100a. Times are modelled on a B200; none was measured on one.\n\n"
        f"{markdown_table(headings, map(cells, result['rows']))}"
    )
