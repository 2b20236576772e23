"""How long the debugger takes to open and to step, and how much memory it needs."""

import gc
import os
import resource
import time
from itertools import cycle
from typing import Any

from tools.bench import markdown_table

TITLE = "The debugger"
_METHOD = """
Each rung's reference, on its largest visible case; the three slowest to open are named. Opening
builds the kernel again, lowers it, records the run and draws the widget. A step moves the debugger
and draws the widget; the figure is the slowest of 60 steps and jumps, forwards and back, with each
tab open in turn. Times are processor seconds, children included. Memory is the process's peak so
far, with torch and TVM. After the capstone's long recording, one step waits for Python's garbage
collector.
"""
_TABS = ("Warps", "Barriers", "Variables", "Tensors", "Trail")


def run() -> dict[str, Any]:
    from autograder.exercises.gemm import EXERCISES

    return {exercise.id: _measured(exercise) for exercise in EXERCISES}


def _measured(exercise: Any) -> dict[str, Any]:
    from autograder.debugger import debug
    from autograder.lessons import lesson_of, load_answers
    from autograder.views.debugger import DebuggerWidget

    answer = load_answers(lesson_of(exercise.id).path)[exercise.id]
    sizes = [case["M"] * case["N"] * case["K"] for case in exercise.cases]
    gc.collect()
    started = sum(os.times()[:4])
    debugger = debug(exercise.id, answer, case=sizes.index(max(sizes)))
    widget = DebuggerWidget(debugger)
    opening = sum(os.times()[:4]) - started

    widget.act("tensor", "sums")
    widget.act("element", "D 0 5 5")
    steps, slowest = len(debugger.recording.steps), 0.0
    for tenth, tab in zip(range(10), cycle(_TABS)):
        widget.act("tab", tab)
        for action in ("time", "step", "step", "back", "back", "back"):
            started = time.process_time()
            widget.act(action, steps * (tenth * 3 % 10) // 10)
            slowest = max(slowest, time.process_time() - started)
    widget.retire()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    return {"lines": steps, "open": round(opening, 2), "step": round(slowest, 3), "peak_mib": peak}


def table(result: dict[str, Any]) -> str:
    headings = ["Rung", "Lines run", "Opens in (s)", "Slowest step (s)", "Peak memory (MiB)"]
    slowest = sorted(result, key=lambda name: -result[name]["open"])[:3]
    rows = [[name, *result[name].values()] for name in slowest]
    rows.append(
        ["most of any rung", *map(max, zip(*(f.values() for f in result.values()), strict=True))]
    )
    return f"{markdown_table(headings, rows)}\n{_METHOD}"
