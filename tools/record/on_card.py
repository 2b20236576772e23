"""The card's half of the recording. It needs no TVM: python3 -m tools.record.on_card JOBS OUT"""

import csv
import json
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from autograder.gpu.jobs import Job
from autograder.grading.job_folder import run_folder

TIMED = ("times", "probes", "stores", "everyday", "set_aside", "answers")
METRICS = {
    "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum": "global_load_sectors",
    "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum": "global_store_sectors",
    "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum": "shared_load_wavefronts",
    "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_st.sum": "shared_store_wavefronts",
}


def launch_once(folder: Path) -> None:
    from autograder.gpu.driver import open_card
    from autograder.gpu.launching import Workspace

    open_card()
    for path in sorted(folder.glob("*.job")):
        job = Job.load(path)
        with Workspace(job.values()) as space:
            space.restore()
            space.load(job.bundle)()
            space.download()


def metrics_of(folder: Path, metrics: Iterable[str]) -> dict[str, dict[str, float]]:
    """Nsight Compute's readings for one launch of each job, in bytes and nanoseconds."""
    metrics = list(metrics)
    command = ["ncu", "--clock-control", "none", "--csv", "--metrics", ",".join(metrics)]
    command += [sys.executable, "-m", "tools.record.on_card", str(folder)]
    output = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    rows = list(csv.DictReader(line for line in output.splitlines() if line.startswith('"')))
    names = [path.stem for path in sorted(folder.glob("*.job"))]
    if len(rows) != len(names) * len(metrics):
        sys.exit(f"Nsight Compute did not count every kernel:\n{output[-2000:]}")
    readings: dict[str, dict[str, float]] = {name: {} for name in names}
    for row in rows:
        value = float(row["Metric Value"].replace(",", ""))
        readings[names[int(row["ID"])]][row["Metric Name"]] = value
    return readings


def count(folder: Path, result: Path) -> None:
    counters = {
        name: {METRICS[metric]: int(value) for metric, value in readings.items()}
        for name, readings in metrics_of(folder, METRICS).items()
    }
    result.write_text(json.dumps(counters, indent=1) + "\n")


if __name__ == "__main__":
    jobs, *out = map(Path, sys.argv[1:])
    if not out:
        launch_once(jobs)
        sys.exit()
    for part in (*TIMED, "instructions", "forms", "expressions"):
        if (jobs / part).is_dir():
            run_folder(jobs / part, out[0] / f"{part}.json")
    if (jobs / "counters").is_dir():
        count(jobs / "counters", out[0] / "counters.json")
