"""The time model against times measured on a Hopper card and times published for the B200."""

import json
from collections import defaultdict
from statistics import mean, median
from typing import Any

from tools.bench import DOCS, markdown_table
from tools.timing.rows import Row, errors

TITLE = "The time model against real times"

_SETS = {
    "set_aside": "H100, everyday families set aside",
    "predicted": "B200, tirx-kernels, the predicted half",
    "answers": "Calibration: H100 and H200, right answers of different speeds",
    "everyday": "Calibration: H100, everyday families",
    "h100": "Calibration: H100, copies and GEMMs",
    "learned": "Calibration: B200, tirx-kernels, the other half",
    "designs": "Calibration: B200, the seven GEMM designs",
}


def run() -> dict[str, Any]:
    from tests.evidence.timed_sets import COURSE_KINDS
    from tools.timing.answers import answer_rows
    from tools.timing.measured import hopper_rows
    from tools.timing.published import design_rows

    return {
        "version": 2,
        **{part: hopper_rows(part) for part in ("set_aside", "everyday")},
        "h100": hopper_rows("times", only=COURSE_KINDS),
        "answers": answer_rows(),
        "designs": design_rows(),
    }


def _sets(result: dict[str, Any]) -> dict[str, list[Row]]:
    """With the library's workloads, which `tools.timing.library` models apart from the rest."""
    workloads = json.loads((DOCS / "results" / "b200_workloads.json").read_bytes()).values()
    modelled = [row for row in workloads if "modelled" in row]
    result = result | {
        "predicted": [row for row in modelled if row["predicted"]],
        "learned": [row for row in modelled if not row["predicted"]],
    }
    return {title: result[key] for key, title in _SETS.items() if result.get(key)}


def _scores(answers: list[Row]) -> str:
    gaps = defaultdict(list)
    for row in answers:
        gap = round(abs(row["modelled_score"] - row["real_score"]), 2)
        gaps[row["name"].partition("-")[0]].append(gap)
    rows = [
        [f"`{name}`", len(own), sum(gap <= 0.1 for gap in own), f"{max(own):.2f}"]
        for name, own in gaps.items()
    ]
    return markdown_table(("Exercise", "Answers", "Within a tenth", "Widest gap"), rows)


def table(result: dict[str, Any]) -> str:
    summary = [
        [title, len(rows), *(f"{statistic(errors(rows)):.1%}" for statistic in (mean, median, max))]
        for title, rows in _sets(result).items()
    ]
    return "\n\n".join(
        [
            "[The time model](time-model.md) describes the sets. `results/time_model.json` and "
            "`results/b200_workloads.json` have every kernel. B200 times are other people's "
            "published figures.",
            "![Modelled against real times](time-model.svg)",
            markdown_table(("Set", "Kernels", "Mean error", "Median", "Worst"), summary),
            "Speed scores run from 0 to 1. The gap is between the model's and the card's, and each "
            "exercise's answers include its reference. Modules 7 and 8 ran on an H200.",
            _scores(result["answers"]),
        ]
    )


def draw(result: dict[str, Any]) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 5.6), layout="constrained")
    axes = figure.add_subplot(xscale="log", yscale="log")
    axes.set(xlabel="Real time, µs (dashed: ±25%)", ylabel="Modelled time, µs")
    for factor, style in ((1, "-"), (1.25, "--"), (0.75, "--")):
        axes.axline((10, 10 * factor), (100, 100 * factor), color="grey", lw=0.7, ls=style)
    for (title, rows), marker in zip(_sets(result).items(), "os^.+x12v", strict=False):
        real, modelled = ([row[time] for row in rows] for time in ("real", "modelled"))
        axes.plot(real, modelled, marker, ms=5, fillstyle="none", label=title)
    axes.legend(fontsize="small")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": TITLE}):
        figure.savefig(DOCS / "time-model.svg", metadata={"Date": None, "Creator": None})
