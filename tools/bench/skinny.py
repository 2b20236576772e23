"""Module 8's skinny GEMMs, from a result file of `tirx-course confirm`."""

from statistics import geometric_mean
from typing import Any

from tools.bench import MEASURED, markdown_table

TITLE = "Skinny GEMMs, measured"
PAGE = MEASURED
REDUCTIONS = ("atomics", "tma", "cluster")
_CLUSTER = "serving.split_cluster-"


def layers(result: dict[str, Any]) -> list[str]:
    """Each is "tokens x N x K", in the order of those numbers from the widest layer on."""
    found = [name.removeprefix(_CLUSTER) for name in result["jobs"] if name.startswith(_CLUSTER)]
    return sorted(found, key=lambda layer: (-int(layer.split("x")[1]), int(layer.split("x")[0])))


def _speed(job: dict[str, Any]) -> float:
    return float(job["rivals"]["torch.mm"]["seconds"] / job["seconds"])


def speed_on_square_layer(result: dict[str, Any]) -> float:
    jobs = (result["jobs"][f"{_CLUSTER}{tokens}x4096x4096"] for tokens in (16, 64, 128))
    return geometric_mean(map(_speed, jobs))


def _time(job: dict[str, Any]) -> str:
    return f"{job['seconds'] * 1e6:.1f}" + " (wrong results)" * ("error" in job)


def _row(jobs: dict[str, Any], layer: str) -> list[str]:
    own = [jobs[f"serving.split_{way}-{layer}"] for way in REDUCTIONS]
    library = _time(own[-1]["rivals"]["torch.mm"])
    return [layer.replace("x", " × "), *map(_time, own), library, f"{_speed(own[-1]):.2f}"]


def table(result: dict[str, Any]) -> str:
    jobs = result["jobs"]
    gemv, stream = jobs["serving.gemv"], jobs["serving.stream_k"]
    headings = ("Tokens × N × K", "Atomics", "TMA", "Cluster", "`torch.mm`", "Cluster's speed")
    return "\n\n".join(
        [
            f"Split-K in bf16, as medians in µs. Measured on an {result['card']['name']} on "
            f"{result['date']} by `./run confirm`, with a cold L2, every memset and launch "
            "counted, and `torch.mm` in the cluster's rounds ([method](cards.md)).",
            markdown_table(headings, [_row(jobs, layer) for layer in layers(result)]),
            f"The geometric mean of the first three is {speed_on_square_layer(result):.2f}. "
            f"The GEMV at 4096 × 4096 takes {_time(gemv)} µs, and `torch.mm` "
            f"{_time(gemv['rivals']['torch.mm'])}. Stream-K at 128 × 9216 × 4096 takes "
            f"{_time(stream)}, whole tiles {_time(jobs['serving.stream_k-whole-tiles'])}, and "
            f"`torch.mm` {_time(stream['rivals']['torch.mm'])}.",
        ]
    )
