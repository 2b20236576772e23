"""The references beside the libraries, from a result file of `tirx-course confirm`."""

from statistics import geometric_mean
from typing import Any

from tools.bench import MEASURED, markdown_table

TITLE = "References measured beside the libraries"
PAGE = MEASURED


def table(result: dict[str, Any]) -> str:
    jobs = result["jobs"]
    right = {name: job for name, job in jobs.items() if "error" not in job}
    rows = [
        [
            name,
            f"{job['seconds'] * 1e6:,.1f} ± {job['spread']:.1%}",
            f"{_flops(job['shape']) / job['seconds'] / 1e12:.0f}" if "hopper" in name else "",
            ", ".join(f"{_speed(job, rival):.3f} x {rival}" for rival in job["rivals"]),
        ]
        for name, job in right.items()
        if job["rivals"]
    ]
    failed = "".join(f" `{name}` failed." for name in jobs if name not in right)
    return "\n\n".join(
        [
            f"Measured on an {result['card']['name']} on {result['date']} by `./run confirm "
            "--result docs/results/card.json`: random data, a cold L2, and each library in the "
            "same rounds ([method](cards.md)). A causal kernel counts half the FLOP. "
            f"{len(right)} of {len(jobs)} kernels gave the right results.{failed}",
            markdown_table(("Kernel", "Median, µs", "TFLOP/s", "Speed"), rows),
            _gemm_means(right),
        ]
    )


def _gemm_means(jobs: dict[str, Any]) -> str:
    speeds: dict[str, list[float]] = {}
    for job in jobs.values():
        if job["exercise"] == "hopper.cluster" and job["rivals"]:
            speeds.setdefault(job["shape"]["dtype"], []).append(_speed(job, "torch.mm"))
    return " ".join(
        f"The geometric mean of `hopper.cluster` in {dtype} is "
        f"{geometric_mean(each):.4f} x torch.mm."
        for dtype, each in speeds.items()
    )


def _speed(job: dict[str, Any], rival: str) -> float:
    return job["rivals"][rival]["seconds"] / job["seconds"]


def _flops(shape: dict[str, Any]) -> float:
    if "tokens" in shape:
        return 4 * shape["heads"] * shape["tokens"] ** 2 * 128 / (2 if shape.get("causal") else 1)
    return 2 * shape["M"] * shape["N"] * shape["K"]
