"""Takes the readings that the lesson on measuring shows, on an H100.

    ./run python -m tools.record.readings pack JOBS
    python3 -m tools.record.readings take JOBS autograder/views/readings.json

The second runs on the card's machine. It needs torch, `nvidia-ml-py` and `ncu`, but not TVM.
"""

import json
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from statistics import median
from typing import Any

from autograder.gpu.jobs import Job, Output, Random
from tools.record.on_card import metrics_of

# Each row's metrics in Nsight Compute, which add up to it
COUNTERS = {
    "microseconds": ["gpu__time_duration.sum"],
    "compute throughput, %": ["sm__throughput.avg.pct_of_peak_sustained_elapsed"],
    "memory throughput, %": ["gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed"],
    "occupancy, %": ["sm__warps_active.avg.pct_of_peak_sustained_active"],
    "requests": ["l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum"],
    "sectors": ["l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum"],
    "shared_requests": ["smsp__inst_executed_op_shared_ld.sum"],
    "wavefronts": ["l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum"],
    "hbm_bytes": ["dram__bytes_read.sum", "dram__bytes_write.sum"],
}
WAVE = 1056 * 256  # the elements of one trip, with eight CTAs on each SM
TIMED = {"n": 8 * WAVE}
PROFILED = {
    "A": {"n": 64 * WAVE, "pitch": 32},
    "B": {"n": 64 * WAVE, "ctas": 33},
    "C": {"n": 64 * WAVE},
    "D": {"n": 64 * WAVE, "stride": 8},
}


def pack(folder: Path) -> None:
    from autograder.grading.measuring import bundle
    from tools.figures.sources import names_beside

    for name, shape in {
        "timed": TIMED,
        **{f"profiled/{k}": v for k, v in PROFILED.items()},
    }.items():
        kernel = names_beside("memory.profile")["patient"](**shape)
        source = Random((shape["n"] * shape.get("stride", 1),), "float32")
        arguments = [source, Output((shape["n"],), "float32")]
        Job(bundle(kernel, "sm_90a"), arguments).save(folder / f"{name}.job")


def stopwatches(job: Job) -> dict[str, float]:
    from autograder.gpu.driver import call
    from autograder.gpu.launching import Workspace
    from autograder.gpu.stopwatch import stopwatch

    def on_host(*steps: Callable[[], object]) -> float:
        finish()
        start = time.perf_counter()
        for step in steps:
            step()
        return time.perf_counter() - start

    def finish() -> None:
        call("cuStreamSynchronize", 0)

    watch = stopwatch()
    with Workspace(job.values()) as space:
        space.restore()
        launch = space.load(job.bundle)
        seconds = {
            "the host's clock, first launch, waiting for the card": on_host(launch, finish),
            "the host's clock, waiting": median(on_host(launch, finish) for _ in range(31)),
            "the host's clock, not waiting": median(on_host(launch) for _ in range(31)),
        }
        for cache in ("warm", "cold"):
            ((timing, _),) = watch.compare([launch], space, cache)
            seconds[f"events, {cache} L2"] = median(timing.samples[:31])
    return {way: round(value * 1e6, 1) for way, value in seconds.items()}


def under_load(fill: Callable[..., Any]) -> dict[str, float]:
    import pynvml
    import torch

    pynvml.nvmlInit()
    card = pynvml.nvmlDeviceGetHandleByIndex(0)
    a, b = (fill(8192, 8192, dtype=torch.bfloat16, device="cuda") for _ in range(2))
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for _ in range(10):  # the last batch counts, once the clock has settled
        start.record()
        for _ in range(200):
            torch.mm(a, b)
        end.record()
        clock = pynvml.nvmlDeviceGetClockInfo(card, pynvml.NVML_CLOCK_SM)
        watts = pynvml.nvmlDeviceGetPowerUsage(card) / 1000
        torch.cuda.synchronize()
    rate = 200 * 2 * 8192**3 / start.elapsed_time(end) / 1e9
    return {"tflops": round(rate), "megahertz": clock, "watts": round(watts)}


def take(folder: Path, result: Path) -> None:
    import torch

    read = metrics_of(folder / "profiled", [m for names in COUNTERS.values() for m in names])
    profiles = {}
    for name, shape in PROFILED.items():
        counters = {row: sum(map(read[name].__getitem__, each)) for row, each in COUNTERS.items()}
        counters["microseconds"] /= 1000
        profiles[name] = {"shape": shape, "counters": counters}
    record = {
        "card": torch.cuda.get_device_name(),
        "date": datetime.now(UTC).date().isoformat(),
        "stopwatches": {
            "shape": TIMED,
            "microseconds": stopwatches(Job.load(folder / "timed.job")),
        },
        "clocks": {"zeros": under_load(torch.zeros), "random": under_load(torch.randn)},
        "profiles": profiles,
    }
    result.write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    (pack if sys.argv[1] == "pack" else take)(*map(Path, sys.argv[2:]))
