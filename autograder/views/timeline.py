"""The first CTA over time: a row per warp role and engine, with the reference's beneath.

Zoom and the link to source lines are CSS alone, so they also work in saved feedback.
"""

import json
import math
from collections.abc import Sequence
from pathlib import Path

from markupsafe import Markup

from autograder.core.findings import Location
from autograder.grading import Report, last_report
from autograder.grading.speed import microseconds
from autograder.grading.timelines import Average, condensed
from autograder.timing.results import Estimate, Span
from autograder.views.theme import Picture, notice, tag, themed

_ZOOMS = (1, 4, 16, 64)
_TICKS = 8  # in view at any zoom, at most
_MOST_LINES = 40
_KINDS = {
    "compute": "arithmetic",
    "memory": "memory access",
    "wait": "waiting",
    "load": "bulk load",
    "store": "bulk store",
    "mma": "MMA",
}
_ENGINE_KINDS = ("load", "store", "mma")
# Where handlers may run, they keep the middle of the view in place across a zoom.
_NOTE_MIDDLE = "this.dataset.middle=(this.scrollLeft+this.clientWidth/2)/this.scrollWidth"
_KEEP_MIDDLE = (
    "const s=this.querySelector('.scroll');"
    "s.scrollLeft=s.scrollLeft&&s.dataset.middle*s.scrollWidth-s.clientWidth/2"
)

STYLE = (
    """
.tirx .timeline { margin: 6px 0; }
.tirx .timeline .bar { display: flex; flex-wrap: wrap; gap: 2px 12px; align-items: center; }
.tirx .timeline label { margin: 0; cursor: pointer; font-weight: normal; }
.tirx .timeline input { margin: 0 3px 0 0; vertical-align: -2px; }
.tirx .timeline .key { display: inline-block; width: 18px; height: 10px; margin-right: 4px; }
.tirx .timeline .chart { display: grid; grid-template-columns: max-content minmax(0, 1fr); }
.tirx .timeline .row { position: relative; height: 20px; line-height: 20px; white-space: nowrap; }
.tirx .timeline .names { padding-right: 8px; max-width: 180px; overflow: hidden; }
.tirx .timeline .head { margin-top: 6px; font-weight: 600; }
.tirx .timeline .head span { position: sticky; left: 0; font-weight: normal; }
.tirx .timeline .scroll { overflow-x: auto; padding-bottom: 4px; }
.tirx .timeline .canvas { overflow-x: clip; }
.tirx .timeline .track { background: var(--panel); border-bottom: 1px solid var(--paper); }
.tirx .timeline .row { box-sizing: border-box; }
.tirx .timeline i { position: absolute; top: 2px; bottom: 2px; min-width: .5px; }
.tirx .timeline .axis { display: none; }
.tirx .timeline .axis b {
  position: absolute; padding-left: 3px; border-left: 1px solid var(--rule); font-weight: normal;
}
.tirx .timeline .compute { background: var(--sky); }
.tirx .timeline .memory { background: var(--orange); }
.tirx .timeline .mma { background: var(--blue); }
.tirx .timeline .load { background: var(--yellow); box-shadow: inset 0 -3px #8a7f00; }
.tirx .timeline .store { background: var(--purple); box-shadow: inset 0 3px #7a2c57; }
.tirx .timeline .wait { background: linear-gradient(var(--grey) 0 0) 0 50% / 100% 2px no-repeat; }
.tirx .timeline i:is(.compute, .memory, .mma, .load, .store) {
  border-left: 1px solid color-mix(in srgb, var(--paper) 45%, transparent); box-sizing: border-box;
}
.tirx .timeline .source { margin-top: 4px; max-height: 190px; overflow: auto; }
.tirx .timeline .source code { display: block; white-space: pre; padding: 0 4px; cursor: default; }
.tirx .timeline .source code:focus { outline: 1px dotted var(--ink); outline-offset: -1px; }
"""
    + "".join(
        f'.tirx .timeline:has([value="{zoom}"]:checked) '
        f"{{ .canvas {{ width: {zoom * 100}%; }} .z{zoom} {{ display: block; }} }}\n"
        for zoom in _ZOOMS
    )
    + "".join(
        f".tirx .timeline:has(.s{n}:is(:hover, :focus)) .s{n} {{ --lit: 1; }}\n"
        for n in range(_MOST_LINES)
    )
    + """
.tirx .timeline i { outline: calc(var(--lit, 0) * 2px) solid var(--ink); z-index: var(--lit, 0); }
.tirx .timeline .source code {
  background: color-mix(in srgb, var(--orange) calc(var(--lit, 0) * 40%), transparent);
}
"""
)


def timeline(subject: str | Report | Estimate) -> Picture:
    """Draw an estimate, a report, or the latest check of an exercise."""
    estimate, report = _resolve(subject)
    if not estimate or not estimate.timeline:
        return notice("There is no timeline yet: it appears once a check finds the results right.")
    reference = report.reference.timeline if report and report.reference else ()
    return Picture(themed(render(estimate, reference), style=STYLE), repr(estimate))


def render(estimate: Estimate, reference: Sequence[Span] = ()) -> Markup:
    groups = {"Yours" if reference else "Kernel": condensed(estimate.timeline)}
    groups |= {"Reference": list(reference)} if reference else {}
    length = max(span.end for spans in groups.values() for span in spans) or 1e-9
    places = _busiest_lines(estimate.timeline)
    names, tracks = [tag("div", "µs", class_="row muted")], [_axis(length, z) for z in _ZOOMS]
    for title, spans in groups.items():
        words = f"first CTA, {microseconds(max(s.end for s in spans))} modelled on {estimate.gpu}"
        if averaged := [span.start for span in spans if isinstance(span, Average)]:
            words += f"; from {microseconds(min(averaged))}, shades are averages"
        remark = tag("span", words, class_="muted")
        names.append(tag("div", title, class_="row head"))
        tracks.append(tag("div", remark, class_="row head"))
        for row in _rows(spans):
            blocks = (_block(span, length, places) for span in spans if span.row == row)
            names.append(tag("div", row, class_="row"))
            tracks.append(tag("div", blocks, class_="row track"))
    canvas = tag("div", tag("div", tracks, class_="canvas"), class_="scroll", onscroll=_NOTE_MIDDLE)
    chart = tag("div", tag("div", names, class_="names"), canvas, class_="chart")
    kinds = {span.kind for spans in groups.values() for span in spans}
    # A form keeps these radio buttons apart from those of other timelines on the page.
    return tag(
        "form", _controls(kinds), chart, _source(places), class_="timeline", onchange=_KEEP_MIDDLE
    )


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
            events += [{"ph": "X", **where, **_event(span)} for span in lane]
    trace = json.dumps({"traceEvents": events, "displayTimeUnit": "ns"})
    Path(path).write_text(trace, encoding="utf-8")
    return Path(path)


def _event(span: Span) -> dict[str, object]:
    return {
        "name": span.label + (f" ({span.percent}%)" if isinstance(span, Average) else ""),
        "cat": span.kind,
        "ts": span.start * 1e6,
        "dur": (span.end - span.start) * 1e6,
        "args": vars(span.location) if span.location else {},
    }


def _lanes(spans: Sequence[Span]) -> list[tuple[str, list[Span]]]:
    """Each row in as many lanes as it has spans at once, since a trace's slices may not overlap."""
    lanes: list[tuple[str, list[Span]]] = []
    for row in _rows(spans):
        own: list[list[Span]] = []
        for span in sorted((s for s in spans if s.row == row), key=lambda s: s.start):
            free = next((lane for lane in own if lane[-1].end <= span.start + 1e-15), None)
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


def _rows(spans: Sequence[Span]) -> list[str]:
    """Warp roles as the model lists them, then the engines."""
    engines = sorted({span.row for span in spans if span.kind in _ENGINE_KINDS})
    return [*dict.fromkeys(span.row for span in spans if span.row not in engines), *engines]


def _busiest_lines(spans: Sequence[Span]) -> dict[Location, int]:
    time: dict[Location, float] = {}
    for span in spans:
        if span.location:
            time[span.location] = time.get(span.location, 0) + span.end - span.start
    busiest = sorted(time, key=lambda place: -time[place])[:_MOST_LINES]
    return {place: n for n, place in enumerate(sorted(busiest, key=lambda p: (p.file, p.line)))}


def _block(span: Span, length: float, places: dict[Location, int]) -> Markup:
    line = f", line {span.location.line}" if span.location else ""
    link = f" s{places[span.location]}" if span.location in places else ""
    style = f"left:{span.start / length:.3%};width:{(span.end - span.start) / length:.3%}"
    time = f"{(span.end - span.start) * 1e9:,.0f} ns"
    if isinstance(span, Average):
        style, time = f"{style};opacity:{span.percent}%", f"{span.percent}% of {time}"
    return tag(
        "i", class_=f"{span.kind}{link}", style=style, title=f"{span.label[:120]}{line}: {time}"
    )


def _axis(length: float, zoom: int) -> Markup:
    least = length * 1e6 / zoom / _TICKS
    power = 10 ** math.floor(math.log10(least))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
    times = [n * step for n in range(math.ceil(length * 1e6 / step))]
    ticks = (tag("b", f"{t:g}", style=f"left:{t / 1e6 / length:.3%}") for t in times)
    return tag("div", ticks, class_=f"row axis muted z{zoom}")


def _controls(kinds: set[str]) -> Markup:
    zooms = (
        tag("label", tag("input", type="radio", name="zoom", value=z, checked=z == 1), f"{z}×")
        for z in _ZOOMS
    )
    keys = (
        tag("span", tag("span", class_=f"key {kind}"), words)
        for kind, words in _KINDS.items()
        if kind in kinds
    )
    zooming = tag("div", tag("span", "Zoom", class_="muted"), zooms, class_="bar")
    return zooming + tag("div", keys, class_="bar")


def _source(places: dict[Location, int]) -> Markup:
    files = {place.file: place.file.rpartition("/")[2][-24:] for place in places}
    width = max(map(len, files.values())) + 1 if len(files) > 1 else 0

    def line(place: Location) -> str:
        return f"{files[place.file] if width else '':{width}}{place.line:>4}  {place.text[:200]}"

    lines = [tag("code", line(place), class_=f"s{n}", tabindex=0) for place, n in places.items()]
    advice = "Point at a span to find its line, or at a line to find its spans."
    caption = tag("p", advice, class_="muted")
    return tag("div", caption, tag("div", lines, class_="source")) if lines else Markup()
