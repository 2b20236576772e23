"""The simulator on the TIRx makers' library: what it lacks, what it finds, and its results."""

from functools import partial
from typing import Any

from autograder.core.findings import Finding, KernelError
from autograder.core.isolation import isolated
from tools.bench import markdown_table

TITLE = "The simulator on the makers' library"
SUBJECTS = "families"
_SECONDS = 1800


def _described(finding: Finding) -> str:
    places = (f"{p.file.rpartition('/')[2]}:{p.line}" for p in finding.locations[:1])
    return " ".join([finding.message.splitlines()[0], *(f"({place})" for place in places)])


def _examine(family: str) -> dict[str, Any]:
    from autograder.simulator.coverage import unmodelled
    from tools.library import cases, families
    from tools.library.cardless import ARCH

    workload = families.published()[family][0]
    gaps = [gap for kernel in families.kernels(workload) for gap in unmodelled(kernel, ARCH)]
    row: dict[str, Any] = {"workload": workload.label, "unsupported": [*map(_described, gaps)]}
    if family in cases.CASES:
        outcome = cases.outcome_of(cases.CASES[family])
        row["findings"] = [*map(_described, outcome.findings)]
        row["notes"] = sorted({note.rule for note in outcome.notes})
        row["mismatch"] = outcome.mismatch
    return row


def run(*subjects: str) -> dict[str, Any]:
    from tools.library import cases, families  # noqa: F401 (so that children start warm)

    result = {}
    for family in subjects or families.published():
        try:
            result[family] = isolated(partial(_examine, family), family, _SECONDS)
        except KernelError as error:
            result[family] = {"unsupported": [_described(error.finding)]}
    return result


def table(result: dict[str, Any]) -> str:
    ran = {name: row for name, row in result.items() if "mismatch" in row}
    counts = [
        ["Families with published B200 times", len(result)],
        ["`unsupported` is empty", sum(not row["unsupported"] for row in result.values())],
        ["Run at a small shape", len(ran)],
        ["Of those, match torch", sum(not row["mismatch"] for row in ran.values())],
        ["Match, with no finding", sum(not (r["mismatch"] or r["findings"]) for r in ran.values())],
    ]
    exceptions = [
        [f"`{name}`", " ".join(" ".join(dict.fromkeys(reasons)).split())]
        for name, row in result.items()
        if (reasons := row["unsupported"] + row.get("findings", []) + [row.get("mismatch", "")])
        and any(reasons)
    ]
    parts = ["[The library](library.md) has the method.", markdown_table(("", "Count"), counts)]
    return "\n\n".join(
        parts + [markdown_table(("Family", "Why not"), exceptions)] * bool(exceptions)
    )
