"""Findings, and what `simulate` and `estimate` give, as HTML."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

from markupsafe import Markup

from autograder.core.findings import Evidence, Finding
from autograder.grading.report import Reference
from autograder.grading.speed import microseconds
from autograder.simulator.results import Run, Usage
from autograder.timing.results import Estimate
from autograder.views import timeline
from autograder.views.theme import join, meter, table, tag, themed

_MOST_LINES = 30
_NOT_FAULTS = ("not-started", "technique", "slow")
_SEVERITIES = {
    "fault": ("Fault", "This is wrong, hangs, is illegal or races."),
    "hazard": ("Hazard", "This breaks a rule that cards usually forgive."),
    "note": ("Note", "Worth knowing. It is no finding."),
}
STYLE = """
.tirx .finding { margin: 8px 0; padding: 6px 10px; background: var(--panel); }
.tirx .finding { border-left: 3px solid var(--bad); overflow-wrap: break-word; }
.tirx .finding:is(.slow, .technique, .hazard) { border-left-color: var(--partial); }
.tirx .severity { float: left; margin: 4px 8px 0 0; padding: 0 6px; border-radius: 3px; }
.tirx .severity { font-weight: 600; box-shadow: inset 0 0 0 1px var(--muted); }
.tirx.tirx pre.printed { max-height: 240px; overflow: auto; padding: 4px 8px; }
.tirx.tirx pre.printed { background: var(--panel); }
.tirx .finding:is(.not-started, .note) { border-left-color: var(--grey); }
.tirx.tirx .finding pre { padding: 0 0 0 12px; border: 0; }
.tirx .evidence { display: grid; grid-template-columns: fit-content(40%) minmax(0, 1fr); }
.tirx .evidence { gap: 4px 16px; margin: 6px 0 6px 12px; align-items: baseline; }
.tirx.tirx .evidence code { padding: 0; background: none; white-space: pre-wrap; }
.tirx.tirx p code { padding: 0 2px; background: var(--panel); }
.tirx.tirx td code { padding: 0; background: none; }
"""


def prose(text: str) -> Markup:
    """Text in which `this` is code."""
    pieces = re.split(r"`([^`\n]+)`", text)
    return join(tag("code", piece) if n % 2 else piece for n, piece in enumerate(pieces))


def findings(found: Iterable[Finding]) -> Markup:
    return join(map(_finding, found))


def _finding(finding: Finding) -> Markup:
    parts: list[object] = [_severity(finding)]
    rows = list(finding.evidence)
    lines = filter(None, finding.message.splitlines())
    for indented, group in groupby(lines, lambda line: line.startswith("  ")):
        if not indented:
            parts += [tag("p", prose(line)) for line in group]
            continue
        # Indented lines are laid out in columns, and the first of them repeat the evidence.
        parts += [_evidence(rows), [tag("pre", line[2:]) for line in list(group)[len(rows) :]]]
        rows = []
    shown = {row.location for row in finding.evidence}
    parts.append(_evidence([Evidence("", p) for p in finding.locations if p not in shown]))
    return tag("div", parts, class_=f"finding {finding.kind} {finding.severity}")


def _severity(finding: Finding) -> Markup | None:
    if finding.kind in _NOT_FAULTS:
        return None
    name, meaning = _SEVERITIES[finding.severity]
    return tag(
        "span",
        name,
        class_="severity",
        title=meaning + f" Rule: {finding.rule}." * bool(finding.rule),
    )


def _evidence(rows: Sequence[Evidence]) -> Markup | None:
    def party(row: Evidence) -> Markup:
        place = row.location and tag("span", row.location.where, class_="muted")
        heading = tag("div", row.who and tag("strong", row.who, " "), place)
        source = row.location and row.location.text and tag("div", tag("code", row.location.text))
        return heading + tag("div", source, row.what and tag("div", prose(row.what)))

    return tag("div", map(party, rows), class_="evidence") if rows else None


def render_run(run: Run) -> Markup:
    remarks = findings(run.notes), printed("The kernel printed", run.printed)
    if run.findings:
        return themed(findings(run.findings), remarks, style=STYLE)
    counters = [(n.replace("_", " "), f"{c:,}") for n, c in sorted(run.counters.items()) if c]
    launch = run.launch and (
        f" {run.launch.ctas:,} CTA{'s' * (run.launch.ctas > 1)} of {run.launch.threads} threads."
    )
    opening = tag("p", tag("strong", "No findings."), launch)
    return themed(opening, remarks, table((), counters), by_line(run.usage), style=STYLE)


def printed(heading: str, text: str) -> Markup | None:
    shown = tag("pre", text, class_="printed")
    return tag("details", tag("summary", heading), shown, open=True) if text else None


def render_estimate(estimate: Estimate) -> Markup:
    if estimate.findings:
        return themed(findings(estimate.findings), style=STYLE)
    return themed(profile(estimate), style=STYLE)


def profile(estimate: Estimate, reference: Reference | None = None) -> Markup:
    """The time and its limit, the timeline, each unit's load, and traffic by line."""
    rates = [f"{estimate.tflops:,.1f} TFLOP/s"] if estimate.tflops >= 0.05 else []
    rates.append(f"{estimate.gigabytes_per_second:,.0f} GB/s of HBM")
    time = tag("strong", f"{microseconds(estimate.seconds)} modelled on {estimate.gpu}")
    rival = reference and f" The reference takes {microseconds(reference.seconds)}."
    spans = reference.timeline if reference else ()
    return join(
        [
            tag("p", time, f": {', '.join(rates)}.", rival, " ", _roofline(estimate)),
            tag("p", prose(f"{estimate.limit} {estimate.caution}".rstrip())),
            timeline.render(estimate, spans) if estimate.timeline else None,
            _utilisation(estimate, reference),
            by_line(estimate.usage),
        ]
    )


def _roofline(estimate: Estimate) -> str:
    if not (estimate.peak_flops and estimate.peak_bandwidth):
        return ""
    if estimate.intensity < estimate.peak_flops / estimate.peak_bandwidth:
        roof, share = "bandwidth", estimate.hbm_bytes / estimate.peak_bandwidth / estimate.seconds
    else:
        roof, share = "compute", estimate.flops / estimate.peak_flops / estimate.seconds
    above = roof == "bandwidth" and share >= 1.005
    ending = ": its last stores are still in the L2 when it ends." if above else "."
    if not estimate.flops:
        return f"It counts no FLOP, and reaches {share:.0%} of the bandwidth roof{ending}"
    intensity = f"{estimate.intensity:,.{2 if estimate.intensity < 10 else 0}f}"
    return (
        f"At {intensity} FLOP per byte it is under the {roof} roof, "
        f"and reaches {share:.0%} of it{ending}"
    )


def _utilisation(estimate: Estimate, reference: Reference | None) -> Markup | None:
    columns = [estimate.utilisation, *([reference.utilisation] if reference else [])]
    units = dict.fromkeys(unit for shares in columns for unit in shares if shares[unit] >= 0.005)
    rows = [
        [unit, *(join([meter(c.get(unit, 0)), f" {c.get(unit, 0):.0%}"]) for c in columns)]
        for unit in units
    ]
    headings = ("Unit", "Yours", "Reference") if reference else ("Unit", "Busy")
    summary = tag("summary", "How busy each unit is")
    return tag("details", summary, table(headings, rows), open=not reference) if rows else None


def by_line(usage: Sequence[Usage]) -> Markup | None:
    moving = sorted((use for use in usage if use.bytes or use.flops), key=lambda use: -use.bytes)
    rows = [
        [
            tag("nobr", use.location.where if use.location else ""),
            tag("code", use.location.text[:70] if use.location else ""),
            f"{use.instruction} {use.buffer}",
            _cost(use),
        ]
        for use in sorted(moving[:_MOST_LINES], key=_place)
    ]
    headings = ("Line", "Source", "Instruction", "Over the grid")
    return tag("details", tag("summary", "By line"), table(headings, rows)) if rows else None


def _place(use: Usage) -> tuple[str, int]:
    return (use.location.file, use.location.line) if use.location else ("", 0)


def _cost(use: Usage) -> str:
    costs = {
        f"{use.bytes:,} bytes": use.bytes,
        f"{use.sectors:,} sectors": use.sectors,
        f"{use.wavefronts:,} wavefronts ({use.ideal_wavefronts:,} needed)": use.wavefronts,
        f"{use.flops:,} FLOP": use.flops,
    }
    return ", ".join(words for words, amount in costs.items() if amount)
