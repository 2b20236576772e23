"""Time a kernel over a list of values: in the model, and on the card if there is one."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from random import Random
from typing import Any

from autograder.compiler.assembly import can_assemble
from autograder.core.findings import KernelError
from autograder.exercises import find
from autograder.exercises.spec import KernelExercise
from autograder.gpu import Card, local_card
from autograder.grading import Case, last_report, produce
from autograder.grading.on_card import bundle_for, measure_verified
from autograder.grading.producing import unpack
from autograder.grading.speed import microseconds
from autograder.grading.timed import TimedRun
from autograder.views.theme import Picture, meter, notice, table, tag, themed

_MOST_VALUES = 16
# A figure and its words; None where the row has none.
Reading = tuple[float, str] | None


def probe(
    exercise_id: str, /, *, per: str | None = None, moved: float | None = None, **shape: Any
) -> Picture:
    """Time the last kernel checked for an exercise. One of the builder's arguments is a list.

    `per` names that argument, to show the time that each further unit of it adds. `moved` is the
    bytes that a run moves, to show bandwidth.
    """
    exercise = find(exercise_id)
    if not isinstance(exercise, KernelExercise):
        raise ValueError(f"{exercise_id} has no kernel to time.")
    name, values = _swept(exercise, shape, per)
    report = last_report(exercise_id)
    if not report or not report.correct:
        return notice("This probe runs your kernel. Run it again once the check finds it right.")
    card = local_card() if can_assemble() else None
    times: dict[str, list[float]] = {}
    for value in values:
        case = Case({**shape, name: value}, seed=0, timed=True)
        try:
            for source, seconds in _times(exercise, report.answer, case, card):
                times.setdefault(source, []).append(seconds)
        except KernelError as error:
            return notice(f"With {name}={value}: {error.finding.message}")
    columns = {source: _readings(times[source], values, per, moved) for source in times}
    if len(columns) > 1:
        return _drawn(name, values, columns, "Each launch starts with an empty L2.")
    why = f"it does not assemble for the {card.name}" if card else "no card can run it here"
    return _drawn(name, values, columns, f"This shows the model, not a measurement: {why}.")


def _swept(exercise: KernelExercise, shape: dict[str, Any], per: str | None) -> tuple[str, list]:
    if set(shape) != set(exercise.timed):
        raise ValueError(f"Give the builder's arguments: {', '.join(exercise.timed)}.")
    lists = [key for key, value in shape.items() if isinstance(value, list | tuple | range)]
    if len(lists) != 1 or not 0 < len(shape[lists[0]]) <= _MOST_VALUES:
        raise ValueError(f"Give exactly one argument as a list, of 1 to {_MOST_VALUES} values.")
    if per not in (None, lists[0]):
        raise ValueError(f"`per` must name the argument that is a list, {lists[0]!r}.")
    return lists[0], sorted(set(shape[lists[0]]))


def _times(
    exercise: KernelExercise, answer: Any, case: Case, card: Card | None
) -> Iterator[tuple[str, float]]:
    product = unpack(produce(exercise, answer, case.shape, case.seed))
    if product.finding:
        raise KernelError(product.finding)
    with TimedRun(exercise, case, product.payload, can_assemble(), None) as run:
        modelled, _ = run.result()
    if modelled.findings:
        raise KernelError(modelled.findings[0])
    yield f"modelled on {modelled.gpu}", modelled.seconds
    if card and (bundle := bundle_for(card.arch, product.payload)):
        measured = measure_verified(exercise, case, bundle, None, Random(0))
        yield f"measured on {card.name}", measured.seconds


def _readings(
    times: Sequence[float], values: Sequence[int], per: str | None, moved: float | None
) -> list[Reading]:
    if per:
        steps = pairwise(zip(values, times, strict=True))
        slopes = [(later - earlier) / (more - fewer) for (fewer, earlier), (more, later) in steps]
        return [None, *((slope, f"{slope * 1e9:,.1f} ns each") for slope in slopes)]
    if moved:
        return [(moved / seconds, f"{moved / seconds / 1e9:,.0f} GB/s") for seconds in times]
    return [(seconds, microseconds(seconds)) for seconds in times]


def _drawn(
    name: str, values: Sequence[int], columns: dict[str, list[Reading]], remark: str
) -> Picture:
    longest = max((r[0] for column in columns.values() for r in column if r), default=0) or 1
    rows, lines = [], [f"{name}: {', '.join(columns)}"]
    for index, value in enumerate(values):
        readings = [r for column in columns.values() if (r := column[index])]
        if readings:
            stretch = any(column[0] is None for column in columns.values())
            label = f"{values[index - 1]:,} to {value:,}" if stretch else f"{value:,}"
            rows.append([label, *([meter(size / longest), " ", text] for size, text in readings)])
            lines.append(f"{label}: {', '.join(text for _, text in readings)}")
    html = themed(table([name, *columns], rows), tag("p", remark, class_="muted"))
    return Picture(html, "\n".join([*lines, remark]))
