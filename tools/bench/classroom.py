"""Grading a class. `python -m tools.bench.classroom NAME` makes one row, and only prints it."""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tools.bench import markdown_table

TITLE = "Grading a class"
_METHOD = """
Generated classes are graded with `class grade`, in the
sandbox, and a row is kept only if every score is the expected one. Processor time and memory (PSS,
sampled each second) cover all of its processes. The peak depends on whether two kernel checks
coincide, which is likelier in a large class. No process grows with the class: the coordinator holds
103 MiB throughout the run of 300.

A `mixed` class hands in two Python exercises in the ways listed in `tests/classroom/generated.py`:
right, wrong, hanging, cheating and damaged. One student in fifteen adds the two first kernels, half
of them with a slow transpose. The time limit is 10 s. A worker and then the coordinator are killed
on the way. In the `gemm` class everyone hands in right answers to four rungs, which cost most to
grade; no result is shared between students. Cores differ: the `mixed` rows come from a slower
machine, on which the `gemm` class takes 387 s.
"""


def run(names: Sequence[str] = ("mixed-30", "mixed-300", "gemm-30")) -> dict[str, Any]:
    from tools.bench._classes import gemm_class, mixed_class

    result = {}
    for name in names:
        kind, _, students = name.partition("-")
        with tempfile.TemporaryDirectory() as folder:
            grade = {"mixed": mixed_class, "gemm": gemm_class}[kind]
            result[name] = grade(int(students), Path(folder))
    return result


def table(result: dict[str, Any]) -> str:
    columns = {
        "Students": "students",
        "Wall time (s)": "seconds",
        "Processor time (s)": "cpu_seconds",
        "Peak memory (MiB)": "peak_mib",
        "Cores": "cores",
        "Mean load": "load",
    }
    rows = [[name, *(run[key] for key in columns.values())] for name, run in sorted(result.items())]
    return f"{markdown_table(['Class', *columns], rows)}\n{_METHOD}"


if __name__ == "__main__":
    print(run(sys.argv[1:]))
