"""The first CTA over time: a row per warp role and engine, with the reference's beneath."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from markupsafe import Markup

from autograder.core.findings import Location
from autograder.grading import Report, last_report
from autograder.grading.speed import microseconds
from autograder.grading.timelines import TICK, Average, numbered
from autograder.timing.results import Estimate, Span
from autograder.views.embedding import embedded, files_beside
from autograder.views.theme import Picture, notice, table, tag

_SCRIPT, _STYLE = files_beside(__file__)
_KINDS = {
    "compute": "arithmetic",
    "memory": "memory access",
    "wait": "waiting",
    "load": "bulk load",
    "store": "bulk store",
    "mma": "MMA",
    "unrecorded": "not recorded",
}
_ENGINE_KINDS = ("load", "store", "mma")


def timeline(subject: str | Report | Estimate) -> Picture:
    """Draw an estimate, a report, or the latest check of an exercise."""
    estimate, report = _resolve(subject)
    if not estimate or not estimate.timeline:
        return notice("There is no timeline yet: it appears once a check finds the results right.")
    reference = report.reference.timeline if report and report.reference else ()
    return Picture(render(estimate, reference), repr(estimate))


def render(estimate: Estimate, reference: Sequence[Span] = ()) -> Markup:
    """It holds every span and its own script, so it also works in saved feedback."""
    groups: dict[str, Sequence[Span]] = {"Yours" if reference else "Kernel": estimate.timeline}
    groups |= {"Reference": reference} if reference else {}
    every = [span for spans in groups.values() for span in spans]
    places = sorted({s.location for s in every if s.location}, key=lambda p: (p.file, p.line))
    lines, kinds = {place: n for n, place in enumerate(places)}, {span.kind for span in every}
    state = {
        "groups": [_group(*group, estimate.gpu, lines) for group in groups.items()],
        "lines": [[place.where, place.text[:200]] for place in places],
        "kinds": {kind: words for kind, words in _KINDS.items() if kind in kinds},
        "length": round(max(span.end for span in every) * 1e6, 4) or 1e-3,
        "tick": TICK * 1e6,
    }
    return embedded(_SCRIPT, _STYLE, state, _shares(estimate))


def _group(
    title: str, spans: Sequence[Span], gpu: str, lines: Mapping[Location, int]
) -> dict[str, Any]:
    remark = f"first CTA, {microseconds(max(span.end for span in spans))} modelled on {gpu}"
    if averaged := [span.start for span in spans if isinstance(span, Average)]:
        remark += f"; from {microseconds(min(averaged))}, shades are averages"
    rows, (styles, numbers) = _rows(spans), numbered(spans)
    return {
        "title": title,
        "remark": remark,
        "names": list(rows.items()),
        "styles": [
            [list(rows).index(row), kind, label[:120], place and lines[place]]
            for row, kind, label, place in styles
        ],
        "numbers": numbers,
    }


def _shares(estimate: Estimate) -> Markup:
    """What shows where scripts do not run."""
    rows = _rows(estimate.timeline)
    times = {row: Counter[str]() for row, is_engine in rows.items() if not is_engine}
    length = max(span.end for span in estimate.timeline) or 1e-9
    for span in estimate.timeline:
        if span.row in times:
            share = (span.end - span.start) / length * getattr(span, "percent", 100)
            times[span.row][span.kind] += share  # type: ignore[assignment]
    cells = [
        [row, ", ".join(f"{share:.0f}% {_KINDS[kind]}" for kind, share in kinds.most_common())]
        for row, kinds in times.items()
    ]
    advice = tag("p", "Run this cell to explore the timeline.", class_="muted")
    return table(("First CTA", f"Its time, modelled on {estimate.gpu}"), cells) + advice


def chrome_trace(subject: str | Report | Estimate, path: str | Path) -> Path:
    """Save the whole timeline as JSON that Perfetto and chrome://tracing open."""
    estimate, report = _resolve(subject)
    if not estimate or not estimate.timeline:
        raise ValueError("There is no timeline to save until the kernel's results are right.")
    groups = {"Kernel": estimate.timeline}
    groups |= {"Reference": report.reference.timeline} if report and report.reference else {}
    events: list[dict[str, object]] = []
    for process, (title, spans) in enumerate(groups.items(), 1):
        name = {"name": f"{title}, modelled on {estimate.gpu}"}
        events.append({"ph": "M", "pid": process, "name": "process_name", "args": name})
        for thread, (row, lane) in enumerate(_lanes(spans), 1):
            where = {"pid": process, "tid": thread}
            events.append({"ph": "M", **where, "name": "thread_name", "args": {"name": row}})
            pairs = zip(lane, [*lane[1:], None], strict=True)
            events += [{"ph": "X", **where, **_event(*pair)} for pair in pairs]
    trace = json.dumps({"traceEvents": events, "displayTimeUnit": "ns"})
    Path(path).write_text(trace, encoding="utf-8")
    return Path(path)


def _nanoseconds(seconds: float) -> int:
    # By way of ticks, so that an end and a start that differ only by rounding stay equal.
    return (round(seconds / TICK) + 5) // 10


def _event(span: Span, following: Span | None) -> dict[str, object]:
    start, end = _nanoseconds(span.start), _nanoseconds(span.end)
    if following:
        # The file holds microseconds, and Perfetto truncates: it reads 1.001 as 1,000 ns.
        end = max(start, min(end, int(_nanoseconds(following.start) / 1000 * 1000)))
    return {
        "name": span.label + (f" ({span.percent}%)" if isinstance(span, Average) else ""),
        "cat": span.kind,
        "ts": start / 1000,
        "dur": (end - start) / 1000,
        "args": vars(span.location) if span.location else {},
    }


def _lanes(spans: Sequence[Span]) -> list[tuple[str, list[Span]]]:
    """Each row in as many lanes as it has spans at once, since a trace's slices may not overlap."""
    lanes: list[tuple[str, list[Span]]] = []
    for row in _rows(spans):
        own: list[list[Span]] = []
        for span in sorted((s for s in spans if s.row == row), key=lambda s: (s.start, s.end)):
            start = _nanoseconds(span.start)
            free = next((lane for lane in own if _nanoseconds(lane[-1].end) <= start), None)
            if free is None:
                own.append(free := [])
            free.append(span)
        lanes += [(row, lane) for lane in own]
    return lanes


def _resolve(subject: str | Report | Estimate) -> tuple[Estimate | None, Report | None]:
    if isinstance(subject, Estimate):
        return subject, None
    if not isinstance(subject, str | Report):
        raise TypeError("Give an exercise's id, a report, or the result of `estimate`.")
    report = last_report(subject) if isinstance(subject, str) else subject
    return (report.estimate if report else None), report


def _rows(spans: Sequence[Span]) -> dict[str, bool]:
    """Warp roles as the model lists them, then the engines, with whether each is an engine."""
    engines = sorted({span.row for span in spans if span.kind in _ENGINE_KINDS})
    roles = (span.row for span in spans if span.row not in engines)
    return dict.fromkeys(roles, False) | dict.fromkeys(engines, True)
