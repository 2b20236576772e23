"""The time model against times measured on a Hopper card and times published for the B200."""

from statistics import mean, median
from typing import Any

from tools.bench import DOCS, markdown_table
from tools.timing.rows import errors, misordered

TITLE = "The time model against real times"

_SETS = {
    "held_out": "H200, measured, not fitted",
    "seen": "H200, measured, seen while fitting",
    "fitted": "H200, measured, fitted",
    "baseline": "B200, tirx-kernels, not fitted",
    "designs": "B200, the seven GEMM designs",
}


def run() -> dict[str, Any]:
    from tests.evidence.timed_sets import FITTED, HELD_OUT, SEEN
    from tools.timing.measured import hopper_rows
    from tools.timing.published import baseline_rows, design_rows

    return {
        "version": 1,
        "designs": design_rows(),
        "baseline": baseline_rows(),
        "fitted": hopper_rows(FITTED),
        "seen": hopper_rows(SEEN),
        "held_out": hopper_rows(HELD_OUT),
    }


def table(result: dict[str, Any]) -> str:
    summary = []
    for key, title in _SETS.items():
        rows = result[key]
        spread = (f"{statistic(errors(rows)):.1%}" for statistic in (mean, median, max))
        summary.append([title, len(rows), *spread, len(misordered(rows))])
    headings = ("Set", "Kernels", "Mean error", "Median", "Worst", "Misordered pairs")
    return "\n\n".join(
        [
            "[The time model](time-model.md) describes the sets, and `results/time_model.json` has "
            "every kernel. A pair is misordered if its real times differ by 15% and the model puts "
            "it the other way round. B200 times are other people's published figures.",
            "![Modelled against real times](time-model.svg)",
            markdown_table(headings, summary),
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
    for (key, title), marker in zip(_SETS.items(), "os^vD+x", strict=False):
        real, modelled = ([row[time] for row in result[key]] for time in ("real", "modelled"))
        axes.plot(real, modelled, marker, ms=5, fillstyle="none", label=title)
    axes.legend(fontsize="small")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": TITLE}):
        figure.savefig(DOCS / "time-model.svg", metadata={"Date": None, "Creator": None})
