"""How long a warm check takes, and how much memory."""

import contextlib
import os
import platform
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import gt
from typing import Any

import psutil

from autograder.core.errors import CommandError
from autograder.core.tables import markdown_table

TITLE = "Warm checks"
# Exercise or topic -> seconds allowed for the first verdict, and for full marks.
TARGETS = {
    "memory.vector_add": (4, 4),
    "memory.transpose": (4, 4),
    "engines.mma": (4, 4),
    "gemm": (3, 4),
    "attention": (7, 7),
    "precision": (10, 10),
    "serving": (20, 20),
    "backward": (20, 20),
    "project": (15, 15),
}
TARGET_GIGABYTES = 1.5


def run() -> dict[str, Any]:
    from autograder.exercises import all_exercises
    from autograder.exercises.spec import KernelExercise
    from autograder.lessons import masters_folder

    if not masters_folder():
        raise CommandError("This benchmark checks the solutions, which this installation lacks.")
    chosen = [e for e in all_exercises() if isinstance(e, KernelExercise) and _targets(e.id)]
    _timed_check(chosen[0])
    rows = [_timed_check(exercise) for exercise in chosen]
    machine = f"{platform.system()} {platform.machine()}, {_cores()} cores"
    return {"version": 1, "machine": machine, "rows": rows}


def table(result: dict[str, Any]) -> str:
    def against(value: float, target: float) -> str:
        return f"{value:.1f}" + (f" (over {target:g})" if value > target else "")

    rows = [
        [
            row["id"],
            against(row["first_verdict"], _targets(row["id"])[0]),
            against(row["seconds"], _targets(row["id"])[1]),
            f"{row['cpu_seconds']:.1f}",
            against(row["gigabytes"], TARGET_GIGABYTES),
            f"{row['other_load']:.0%}",
        ]
        for row in _slowest(result["rows"])
    ]
    headings = ("Exercise", "First verdict, s", "Full marks, s", "CPU, s", "Peak, GB", "Other load")
    return (
        f"One check of each of {len(result['rows'])} solutions on {result['machine']}, with "
        "imports loaded and assembly included. Shown are each topic's three slowest, and any past "
        "a target. The first verdict comes after the smallest case, which is when most wrong "
        "answers stop. Memory is the proportional set size of all the check's processes, sampled "
        "four times a second. Other load is the share of the machine's CPU time that other "
        "programs took meanwhile; it lengthens the first two columns. A figure past its target "
        f"says so.\n\n{markdown_table(headings, rows)}"
    )


def _slowest(rows: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for _, group in groupby(rows, key=lambda row: row["id"].partition(".")[0]):
        for rank, row in enumerate(sorted(group, key=lambda row: -row["seconds"])):
            figures = row["first_verdict"], row["seconds"], row["gigabytes"]
            if rank < 3 or any(map(gt, figures, (*_targets(row["id"]), TARGET_GIGABYTES))):
                yield row


def _targets(exercise_id: str) -> tuple[int, ...]:
    return TARGETS.get(exercise_id) or TARGETS.get(exercise_id.partition(".")[0], ())


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _timed_check(exercise: Any) -> dict[str, Any]:
    from autograder.compiler.assembly import can_assemble
    from autograder.grading import Case, judge, produce
    from autograder.grading.references import reference_for
    from autograder.lessons import lesson_of, load_answers

    answer = load_answers(lesson_of(exercise.id).path)[exercise.id]
    reference_for(exercise, can_assemble())
    asked: list[float] = []

    def provider(case: Case) -> str:
        if not case.timed:  # which is asked for while the first case runs
            asked.append(time.monotonic())
        return produce(exercise, answer, case.shape, case.seed)

    own, everyone = _cpu_seconds()
    with _peak_memory() as peak:
        report = judge(exercise, provider, eager=True)
    asked.append(time.monotonic())  # with one small case, the whole check stands in
    own, everyone = (now - then for now, then in zip(_cpu_seconds(), (own, everyone), strict=True))
    if not report.passed:
        raise CommandError(f"A solution does not earn full marks.\n{report}")
    figures = {
        "first_verdict": asked[1] - asked[0],
        "seconds": report.seconds,
        "cpu_seconds": own - peak.sampling_seconds,
        "gigabytes": peak.bytes / 1e9,
        "other_load": min(max(everyone - own, 0) / report.seconds / _cores(), 1),
    }
    return {"id": exercise.id} | {name: round(value, 2) for name, value in figures.items()}


def _cpu_seconds() -> tuple[float, float]:
    """Those of this process with its children, and of the whole machine."""
    machine = psutil.cpu_times()
    return sum(os.times()[:4]), machine.user + machine.nice + machine.system


@dataclass
class _Peak:
    bytes: int = 0
    sampling_seconds: float = 0


@contextlib.contextmanager
def _peak_memory() -> Iterator[_Peak]:
    peak, done = _Peak(), threading.Event()

    def sample() -> None:
        while not done.wait(0.25):
            total = 0
            for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
                with contextlib.suppress(psutil.Error):
                    memory = process.memory_full_info()
                    total += getattr(memory, "pss", memory.uss)
            peak.bytes, peak.sampling_seconds = max(peak.bytes, total), time.thread_time()

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield peak
    finally:
        done.set()
        thread.join()
