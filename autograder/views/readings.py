"""Readings recorded on a real card, beside the model's. `tools/record/readings.py` takes them."""

import json
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from autograder.grading import last_report
from autograder.timing import estimate
from autograder.timing.results import Estimate
from autograder.views.theme import Picture, join, table, tag, themed

RECORDED = Path(__file__).with_name("readings.json")
_MODELLED: dict[str, Callable[[Estimate], float]] = {
    "microseconds": lambda model: model.seconds * 1e6,
    "requests": lambda model: model.counters["global_load_requests"],
    "sectors": lambda model: model.counters["global_load_sectors"],
    "shared_requests": lambda model: model.counters["shared_load_requests"],
    "wavefronts": lambda model: model.counters["shared_load_wavefronts"],
    "hbm_bytes": lambda model: model.hbm_bytes,
}
_DIAGNOSIS = ("your excess of sectors", "your excess of wavefronts", "your TB/s")


def stopwatches(builder: Callable[..., Any]) -> Picture:
    """One launch of the lesson's kernel, timed in five ways, and modelled."""
    recorded = _recorded()["stopwatches"]
    rows = [[way, f"{time:,.1f}"] for way, time in recorded["microseconds"].items()]
    modelled = _modelled(builder, recorded["shape"])
    rows.append([f"modelled on {modelled.gpu}, cold L2", f"{modelled.seconds * 1e6:,.1f}"])
    return _shown(["Timed by", "µs"], rows, "Each but the first launch is the median of 31.")


def clocks() -> Picture:
    rows = [
        [data, *(f"{reading[name]:,.0f}" for name in ("tflops", "megahertz", "watts"))]
        for data, reading in _recorded()["clocks"].items()
    ]
    return _shown(["Data", "TFLOP/s", "Clock, MHz", "Watts"], rows, "torch.mm at 8192³ in bf16.")


def profiles(builder: Callable[..., Any]) -> Picture:
    """Nsight Compute's counters for four launches, with the learner's diagnosis once it passes."""
    launches = _recorded()["profiles"]
    models = [_modelled(builder, launch["shape"]) for launch in launches.values()]
    readings = [launch["counters"] for launch in launches.values()]
    rows: list[list[Any]] = []
    for name in readings[0]:
        of_model = _MODELLED.get(name)
        cells = [
            (f"{reading[name]:,.0f}", of_model and f"{of_model(model):,.0f} modelled")
            for reading, model in zip(readings, models, strict=True)
        ]
        rows.append([name, *cells])
    if (report := last_report("memory.profile")) and report.passed:
        given = [{k: v for k, v in each.items() if k in _MODELLED} for each in readings]
        diagnoses = zip(*(report.answer(**counters) for counters in given), strict=True)
        for name, values in zip(_DIAGNOSIS, diagnoses, strict=True):
            rows.append([name, *(f"{value:.1f}" for value in values)])
    return _shown(["", *launches], rows, "Nsight Compute's counters, with a cold L2.")


@cache
def _recorded() -> dict[str, Any]:
    return dict(json.loads(RECORDED.read_bytes()))


def _modelled(builder: Callable[..., Any], shape: dict[str, int]) -> Estimate:
    return estimate(builder(**shape), gpu="H100")


def _shown(headings: Sequence[str], rows: list[list[Any]], method: str) -> Picture:
    def drawn(cell: Any) -> Any:
        if isinstance(cell, str):
            return cell
        return join([cell[0], cell[1] and tag("div", cell[1], class_="muted")])

    def written(cell: Any) -> str:
        return cell if isinstance(cell, str) else " / ".join(filter(None, cell))

    remark = f"Measured on an {_recorded()['card']} on {_recorded()['date']}. {method}"
    cells = [list(map(drawn, row)) for row in rows]
    lines = [" | ".join(map(written, row)) for row in (headings, *rows)]
    html = themed(table(headings, cells), tag("p", remark, class_="muted"))
    return Picture(html, "\n".join([*lines, remark]))
