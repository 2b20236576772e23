"""Speed scores by the time model and by a card, for right answers of different speeds.

To compile their jobs: python -m tools.timing.answers FOLDER
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from autograder.commands.confirming import Trial
from autograder.exercises import find
from autograder.gpu.jobs import Job
from autograder.grading.cases import Case
from autograder.grading.measuring import bundle
from autograder.grading.speed import speed_score
from autograder.grading.tensors import Arguments
from tests.evidence.slower_answers import SLOWER
from tools.timing.measured import recorded_microseconds
from tools.timing.rows import Row, modelled_row

SMS = 132


def trials() -> Iterator[Trial]:
    for exercise_id, answers in SLOWER.items():
        exercise: Any = find(exercise_id)
        for label, edits in {"reference": [], **answers}.items():
            yield Trial(f"{exercise_id}-{label}", exercise, exercise.timed, edits)


def with_scores(rows: list[Row]) -> list[Row]:
    """Each answer's share of the points for speed, beside its own exercise's reference."""
    named = {row["name"]: row for row in rows}
    for row in rows:
        reference = named[f"{row['name'].partition('-')[0]}-reference"]
        for time in ("real", "modelled"):
            row[f"{time}_score"] = speed_score(1, reference[time] / row[time])
    return rows


def answer_rows() -> list[Row]:
    """Each is modelled as the card that it was measured on."""
    recorded = {gpu: recorded_microseconds("answers", gpu) for gpu in ("H100", "H200")}
    rows = []
    for trial in trials():
        gpu = next(gpu for gpu, real in recorded.items() if trial.name in real)
        built = trial.kernel(SMS), list(Arguments(trial.exercise, Case(trial.shape, 0)))
        rows.append(modelled_row(trial.name, built, gpu, recorded[gpu][trial.name]) | {"gpu": gpu})
    return with_scores(rows)


if __name__ == "__main__":
    for each in trials():
        job = Job(
            bundle(each.kernel(SMS), "sm_90a"), exercise=each.exercise.id, shape={**each.shape}
        )
        job.save(Path(sys.argv[1], "answers", f"{each.name}.job"))
