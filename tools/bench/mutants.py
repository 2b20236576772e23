"""Mutates every solution region and judges each mutant: a survivor must be a right answer.

`bench mutants` takes the whole course, or the exercise ids and topics that follow. A number among
them is the most mutants to judge of each exercise. Verdicts are kept in the cache folder, so a run
can be stopped and resumed. A mutant that lost points is not judged again until its answer's cell
changes: delete the `mutants-*` files there to judge all of them anew.
"""

import hashlib
import json
import tomllib
from collections import Counter
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from autograder.compiler.program import Register, Value
from autograder.core.errors import CommandError
from autograder.core.findings import KernelError, Location
from autograder.core.staleness import digest_of, package_digest
from autograder.lessons import lesson_of, load_answers
from tools.bench import markdown_table
from tools.mutation import Mutant, mutants_of

TITLE = "Mutants of the solutions"
SUBJECTS = "exercises or topics"
REASONS = Path(__file__).parents[1] / "survivors"
SAME, SURVIVED, UNJUDGED = "same program", "full marks", "broke the judge"
_lesson = cache(lesson_of)


def run(*subjects: str) -> dict[str, Any]:
    most = min((int(subject) for subject in subjects if subject.isdecimal()), default=None)
    rows = {}
    for exercise_id in _exercise_ids([s for s in subjects if not s.isdecimal()]):
        mutants = mutants_of(_lesson(exercise_id), exercise_id)
        verdicts = _verdicts(exercise_id, mutants, most)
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
    return {"exercises": rows}


def _exercise_ids(subjects: list[str]) -> list[str]:
    from autograder.exercises import TOPICS, UnknownExercise, find, in_topic

    try:
        chosen = [in_topic(s) if s in TOPICS else [find(s)] for s in subjects or TOPICS]
    except UnknownExercise as error:
        raise CommandError(str(error)) from None
    return [exercise.id for exercises in chosen for exercise in exercises]


def reasons(exercise_id: str) -> dict[str, str]:
    """Each surviving mutant, and why it is a right answer."""
    topic, _, name = exercise_id.partition(".")
    path = REASONS / f"{topic}.toml"
    groups = tomllib.loads(path.read_text("utf-8")).get(name, []) if path.exists() else []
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
    return "\n\n".join(
        [
            "Each mutant is one edit to a solution region, judged on the visible cases and the "
            "timed one. Where not all were judged, the sample is fixed by a hash of their names. "
            "The files in `tools/survivors/` say why each one with full marks is a right answer; "
            "those reasons are model-labelled.",
            markdown_table((*headings, "Unexplained"), rows),
            "\n".join(unexplained),
        ]
    )


def _verdicts(exercise_id: str, mutants: list[Mutant], most: int | None) -> dict[str, str]:
    code = digest_of(mutant.edit[0] for mutant in mutants[:1])
    log = user_cache_path("tirx-course", ensure_exists=True) / f"mutants-{exercise_id}-{code}.jsonl"
    log.touch()
    # A survivor with no reason yet is judged again, once the exercise may have been mended.
    verdicts = {
        name: verdict
        for name, verdict, digest in map(json.loads, log.read_text(encoding="utf-8").splitlines())
        if not _is_open(exercise_id, name, verdict) or digest == package_digest()
    }
    order = sorted(mutants, key=lambda mutant: hashlib.sha256(mutant.name.encode()).digest())
    for mutant in (mutant for mutant in order[:most] if mutant.name not in verdicts):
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
    return {mutant.name: verdicts[mutant.name] for mutant in mutants if mutant.name in verdicts}


def verdict_on(exercise_id: str, mutant: Mutant) -> str:
    """SAME, SURVIVED, or the kind of the finding that first cost it a point."""
    from autograder.exercises import find
    from autograder.exercises.spec import KernelExercise
    from autograder.grading import judge, plan

    exercise, lesson, solution = find(exercise_id), _lesson(exercise_id), _solution(exercise_id)
    provider = _provider(exercise, load_answers(lesson.path, edits=[mutant.edit]))
    if isinstance(exercise, KernelExercise):
        differs = False
        for case, known in zip(plan(exercise), solution, strict=True):
            digest, lost = _try_case(exercise, case, provider(case), known)
            if lost:
                return lost
            differs |= digest != known
        if not differs:
            return SAME
    report = judge(exercise, provider, master=lesson.path)
    return SURVIVED if report.passed else report.findings[0].kind


def _provider(exercise: Any, answers: dict[str, Any]) -> Any:
    from autograder.grading import produce

    built: dict[str, str] = {}

    def provide(case: Any) -> str:
        if repr(case) not in built:
            built[repr(case)] = produce(exercise, answers[exercise.id], case.shape, case.seed)
        return built[repr(case)]

    return provide


@cache
def _solution(exercise_id: str) -> list[str]:
    """The digest of the solution's program in each case. It must pass, or a loss means nothing."""
    from autograder.exercises import find
    from autograder.exercises.spec import KernelExercise
    from autograder.grading import judge, plan

    exercise = find(exercise_id)
    provider = _provider(exercise, load_answers(_lesson(exercise_id).path))
    if not (report := judge(exercise, provider)).passed:
        raise CommandError(f"The solution itself loses points.\n{report}")
    cases = plan(exercise) if isinstance(exercise, KernelExercise) else []
    return [_try_case(exercise, case, provider(case), None)[0] for case in cases]


def _try_case(exercise: Any, case: Any, text: str, known: str | None) -> tuple[str, str | None]:
    """The program's digest, and a kind of finding. It runs if small, and not the `known` one."""
    from autograder.grading import children
    from autograder.grading.producing import unpack
    from autograder.grading.running import lowered, run_program
    from autograder.grading.severity import weighed

    def work(payload: str) -> tuple[str, str | None]:
        program = lowered(payload, exercise.arch)
        digest = digest_of(_words(program, {}))
        if case.timed or known in (None, digest):
            return digest, None
        outcome = run_program(exercise, case, program)
        found = weighed([*outcome.findings, *outcome.notes], exercise, strict=False)
        kinds = [finding.kind for finding in found if finding.severity != "note"]
        return digest, kinds[0] if kinds else "technique" if any(outcome.missing) else None

    product = unpack(text)
    if product.finding:
        return "", product.finding.kind
    try:
        with children.start(partial(work, product.payload), "Running a mutant") as child:
            return child.result(children.RUN_SECONDS)
    except KernelError as error:
        return "", error.finding.kind


def _words(thing: Any, numbers: dict[int, int]) -> Iterator[str]:
    """A program as text, without its source lines, and with its values numbered as they appear."""
    if isinstance(thing, Value) and thing.constant is not None:
        yield repr(thing.constant)
    elif isinstance(thing, Value | Register):
        yield f"%{numbers.setdefault(id(thing), len(numbers))}"
    elif is_dataclass(thing) and not isinstance(thing, Location):
        yield type(thing).__name__
        for field in fields(thing):
            yield from _words(getattr(thing, field.name), numbers)
    elif isinstance(thing, list | tuple | dict):
        yield str(len(thing))
        for item in thing.items() if isinstance(thing, dict) else thing:
            yield from _words(item, numbers)
    elif not isinstance(thing, Location):
        yield repr(thing)
