"""Mutates every solution region and judges each mutant: a survivor must be a right answer.

`bench mutants` takes the whole course, or the exercise ids and topics that follow. A number among
them is the most mutants to judge of each exercise; alone, it spares the `WHOLE` topics.
Verdicts are kept in the cache folder, so a run can be stopped and resumed. A mutant that lost
points is not judged again until its answer's cell changes: delete the `mutants-*` files there to
judge all of them anew.
"""

import hashlib
import json
from collections import Counter
from itertools import zip_longest
from pathlib import Path
from typing import Any

from boltons.iterutils import bucketize
from platformdirs import user_cache_path

from autograder.core.errors import CommandError
from autograder.core.staleness import digest_of, package_digest
from autograder.exercises.spec import entries_for
from autograder.lessons import lesson_of
from tools.bench import markdown_table
from tools.mutation import SAME, SURVIVED, Mutant, mutants_of

TITLE = "Mutants of the solutions"
SUBJECTS = "exercises or topics"
REASONS = Path(__file__).parents[1] / "survivors"
UNJUDGED = "broke the judge"
WHOLE = ("memory", "layout", "engines", "clinic")  # the others have many mutants, and slow ones


def run(*subjects: str) -> dict[str, Any]:
    most = min((int(subject) for subject in subjects if subject.isdecimal()), default=None)
    named = [subject for subject in subjects if not subject.isdecimal()]
    rows = {}
    for exercise_id in _exercise_ids(named):
        mutants = mutants_of(lesson_of(exercise_id), exercise_id)
        limited = named or exercise_id.partition(".")[0] not in WHOLE
        verdicts = _verdicts(exercise_id, _kinds_in_turn(mutants)[: most if limited else None])
        counts = Counter(verdicts.values())
        rows[exercise_id] = {
            "mutants": len(mutants),
            "judged": len(verdicts),
            "same": counts.pop(SAME, 0),
            "survived": counts.pop(SURVIVED, 0),
            "unjudged": counts.pop(UNJUDGED, 0),
            "lost": dict(counts.most_common()),
            "unexplained": [name for name, v in verdicts.items() if _is_open(exercise_id, name, v)],
        }
    return {"sample": most, "exercises": rows}


def _exercise_ids(subjects: list[str]) -> list[str]:
    from autograder.exercises import TOPICS, UnknownExercise, find, in_topic

    try:
        chosen = [in_topic(s) if s in TOPICS else [find(s)] for s in subjects or TOPICS]
    except UnknownExercise as error:
        raise CommandError(str(error)) from None
    return [exercise.id for exercises in chosen for exercise in exercises]


def reasons(exercise_id: str) -> dict[str, str]:
    """Each surviving mutant, and why it is a right answer."""
    groups = entries_for(exercise_id, REASONS)
    return {name: group["why"] for group in groups for name in group["mutants"]}


def _is_open(exercise_id: str, name: str, verdict: str) -> bool:
    return verdict == UNJUDGED or (verdict == SURVIVED and name not in reasons(exercise_id))


def table(result: dict[str, Any]) -> str:
    totals: dict[str, Counter[str]] = {}
    unexplained = []
    for exercise_id, row in result["exercises"].items():
        counts = {name: row[name] for name in ("mutants", "judged", "same", "survived")}
        counts |= {"lost": sum(row["lost"].values()), "unexplained": len(row["unexplained"])}
        totals.setdefault(exercise_id.partition(".")[0], Counter()).update(counts)
        unexplained += [f"- {exercise_id}: `{name}`" for name in row["unexplained"]]
    totals["all"] = sum(totals.values(), Counter())
    columns = ("mutants", "judged", "lost", "same", "survived", "unexplained")
    headings = ("Topic", "Mutants", "Judged", "Lost points", "Same program", "Full marks")
    rows = [[topic, *(f"{total[name]:,}" for name in columns)] for topic, total in totals.items()]
    sample = (
        f"Where not all were judged, the sample is {result['sample']} of each exercise: each kind "
        "of edit in turn, in an order fixed by a hash of their names. "
    )
    return "\n\n".join(
        [
            "Each mutant is one edit to a solution region, judged on the visible cases and the "
            f"timed one. {sample if result['sample'] else ''}"
            "Some compile to the same program as the solution in every case. "
            "The files in `tools/survivors/` "
            "say why one with full marks is a right answer; those reasons are model-labelled.",
            markdown_table((*headings, "Unexplained"), rows),
            "\n".join(unexplained),
        ]
    )


def _kinds_in_turn(mutants: list[Mutant]) -> list[Mutant]:
    """A fixed order whose every beginning is a sample of all kinds of edit."""
    shuffled = sorted(mutants, key=lambda mutant: hashlib.sha256(mutant.name.encode()).digest())
    kinds = bucketize(shuffled, lambda mutant: mutant.kind).values()
    return [mutant for turn in zip_longest(*kinds) for mutant in turn if mutant]


def _verdicts(exercise_id: str, mutants: list[Mutant]) -> dict[str, str]:
    from tools.mutation_trials import verdict_on  # which loads TVM

    code = digest_of(mutant.edit[0] for mutant in mutants[:1])
    log = user_cache_path("tirx-course", ensure_exists=True) / f"mutants-{exercise_id}-{code}.jsonl"
    log.touch()
    # A survivor with no reason yet is judged again, once the exercise may have been mended.
    verdicts = {
        name: verdict
        for name, verdict, digest in map(json.loads, log.read_text(encoding="utf-8").splitlines())
        if not _is_open(exercise_id, name, verdict) or digest == package_digest()
    }
    for mutant in (mutant for mutant in mutants if mutant.name not in verdicts):
        try:
            verdict = verdict_on(exercise_id, mutant)
        except RuntimeError as error:  # a child's traceback
            print(*str(error).splitlines()[-4:], sep="\n")
            verdict = UNJUDGED
        verdicts[mutant.name] = verdict
        with log.open("a", encoding="utf-8") as file:
            print(json.dumps([mutant.name, verdict, package_digest()]), file=file)
        if _is_open(exercise_id, mutant.name, verdict):
            print(f"{exercise_id}, line {mutant.line}, {verdict}: {mutant.name}", flush=True)
    return {mutant.name: verdicts[mutant.name] for mutant in mutants}
