"""The time model against the card, for each reference that `tirx-course confirm` measured."""

import json
from statistics import mean
from typing import Any

from autograder.core.errors import CommandError
from tools.bench import DOCS, MEASURED, markdown_table

TITLE = "The references, measured and modelled"
PAGE = MEASURED


def run() -> dict[str, Any]:
    from autograder.commands.confirming import trials

    measured = json.loads((DOCS / "results" / "card.json").read_bytes())
    card = measured["card"]
    gpu = next((name for name in ("B200", "H100", "H200") if name in card["name"]), None)
    if not gpu:
        raise CommandError(f"The time model has no figures for the {card['name']}.")
    rows = []
    for trial in trials():
        job = measured["jobs"].get(trial.name, {})
        if "error" not in job and job.get("shape") == trial.shape:
            modelled = _model(trial, gpu, card["sms"])
            rows.append({"name": trial.name, "measured": job["seconds"], "modelled": modelled})
    return {"version": 1, "card": card["name"], "gpu": gpu, "rows": rows}


def _model(trial: Any, gpu: str, sms: int) -> float:
    from autograder.grading.cases import Case
    from autograder.grading.tensors import Arguments
    from autograder.timing import estimate

    arguments = Arguments(trial.exercise, Case(trial.shape, 0))
    result = estimate(trial.kernel(sms), *arguments, gpu=gpu)
    if result.findings:
        raise CommandError(f"{trial.name} cannot be modelled: {result.findings[0]}")
    return round(result.seconds, 9)


def table(result: dict[str, Any]) -> str:
    errors = [row["modelled"] / row["measured"] - 1 for row in result["rows"]]
    rows = [
        [row["name"], f"{row['measured'] * 1e6:,.1f}", f"{row['modelled'] * 1e6:,.1f}", f"{e:+.0%}"]
        for row, e in sorted(zip(result["rows"], errors, strict=True), key=lambda x: -abs(x[1]))
    ]
    headings = ("Kernel", "Measured, µs", "Modelled, µs", "Error")
    return (
        f"{len(rows)} references at their timed shapes, measured on an {result['card']} and "
        f"modelled as an {result['gpu']}. The mean error is {mean(map(abs, errors)):.1%}. These "
        f"are furthest out:\n\n{markdown_table(headings, rows[:5])}"
    )
