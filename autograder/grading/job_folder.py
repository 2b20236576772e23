"""Run a folder of jobs on the card, and keep their times and outputs."""

import json
import sys
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from autograder.core.findings import KernelError
from autograder.gpu.arguments import as_numpy, distinct_arrays
from autograder.gpu.bundle import BadFile
from autograder.gpu.jobs import Job, Output
from autograder.gpu.results import Timing
from autograder.gpu.worker import Worker, require_card, require_fit

VERSION = 1
SECONDS = 60.0  # for one job, with making its inputs and checking its outputs


def run_folder(folder: Path, result: Path, seconds: float = SECONDS) -> dict[str, Any]:
    """Write `result`, and beside it an .npz of any `Output`s, named "<job>/<parameter>"."""
    paths = sorted(folder.glob("*.job"))
    if not paths:
        raise BadFile(f"{folder} holds no .job files.")
    record: dict[str, Any] = {
        "format": "measurements",
        "version": VERSION,
        "card": asdict(require_card()),
        "date": datetime.now(UTC).date().isoformat(),
        "jobs": {},
    }
    outputs: dict[str, np.ndarray] = {}
    result.parent.mkdir(parents=True, exist_ok=True)
    with Worker() as worker:
        for path in paths:
            try:
                entry, kept = worker.call(_run, path, seconds=seconds)
            except (KernelError, BadFile, RuntimeError) as error:
                entry, kept = {"error": str(error)}, {}
            record["jobs"][path.stem] = entry
            print(f"{path.stem}: {_summary(entry)}", file=sys.stderr, flush=True)
            # After every job, so that an interrupted run keeps what it has measured.
            result.write_text(json.dumps(record, indent=1) + "\n")
            if kept:
                outputs |= {f"{path.stem}/{name}": values for name, values in kept.items()}
                np.savez(result.with_suffix(".npz"), allow_pickle=False, **outputs)
    return record


def _summary(entry: dict[str, Any]) -> str:
    if "seconds" not in entry:
        return entry["error"]
    parts = [f"{entry['seconds'] * 1e6:,.1f} µs ±{entry['spread']:.1%}"]
    for name, rival in entry["rivals"].items():
        parts.append(f"{rival['seconds'] / entry['seconds']:.3f} x {name}")
    parts += [f"{name} failed ({why})" for name, why in entry.get("refused", {}).items()]
    return ", ".join([*parts, entry["error"]] if "error" in entry else parts)


def _figures(timing: Timing) -> dict[str, Any]:
    return {"seconds": round(timing.seconds, 9), "spread": round(timing.spread, 4)}


def _run(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    from autograder.gpu.launching import Workspace
    from autograder.gpu.rivals import launchers, refusals
    from autograder.gpu.stopwatch import CLOSE_ROUNDS, ROUNDS, stopwatch

    job, watch = Job.load(path), stopwatch()
    require_fit(job.bundle, watch.card)
    if job.exercise:
        from autograder.grading.job_case import Case

        case = Case(job.exercise, job.shape)
    arguments = [as_numpy(a) for a in (case.arguments.values() if job.exercise else job.values())]
    with Workspace(arguments) as space:
        rivals = launchers(job.rivals, space, job.shape)
        space.restore()
        refused = refusals(rivals)
        rivals = {name: launch for name, launch in rivals.items() if name not in refused}
        launches = [space.load(job.bundle), *rivals.values()]
        rounds = CLOSE_ROUNDS if rivals else ROUNDS
        (timing, arrays), *others = watch.compare(launches, space, job.cache, rounds)
    entry = {
        **({"exercise": job.exercise, "shape": job.shape} if job.exercise else {}),
        **_figures(timing),
        "launches": len(timing.samples),
        "cache": job.cache,
        "rivals": {name: _figures(t) for name, (t, _) in zip(rivals, others, strict=True)},
        **({"refused": refused} if refused else {}),
    }
    left = [None if slot is None else arrays[slot] for slot in distinct_arrays(arguments)[1]]
    if job.exercise and (wrong := case.fault(left)):
        entry["error"] = wrong
    kept = {
        parameter.name: _portable(array.reshape(-1)[argument.kept()])
        for parameter, argument, array in zip(job.bundle.plan.parameters, job.arguments, left)  # noqa: B905
        if isinstance(argument, Output) and array is not None
    }
    return entry, kept


def _portable(values: np.ndarray) -> np.ndarray:
    """An .npz cannot name bfloat16 or the float8s."""
    return values if values.dtype.isbuiltin == 1 else values.astype(np.float32)
