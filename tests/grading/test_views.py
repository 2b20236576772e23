import json
from collections import Counter
from html.parser import HTMLParser

import pytest

from autograder.core.findings import Finding, Location
from autograder.grading import Report, timelines
from autograder.grading.patterns import TileMap
from autograder.grading.report import Measured, Part, Reference
from autograder.timing.results import Estimate, Span
from autograder.views.report import render
from autograder.views.timeline import chrome_trace, timeline

HOSTILE = '"><script>alert(1)</script><img src=x>\ud800'


def spans(steps, text="loaded.wait(stage, phase)"):
    waiting, issuing = Location("cell", 7, text), Location("cell", 9, "Tx.gemm_async(D, A, B)")
    for start in (step * 1e-6 for step in range(steps)):
        yield Span("warp 4", "wait", start, start + 6e-7, text, waiting)
        yield Span("warp 4", "compute", start + 6e-7, start + 7e-7, "issue", issuing)
        yield Span("tensor core", "mma", start + 7e-7, start + 1e-6, "mma", issuing)
        yield Span("TMA load", "load", start, start + 1.5e-6, "load", None)


def report(text="text"):
    modelled = Estimate("B200", 2e-5, limit=text, flops=10**9, timeline=list(spans(20, text)))
    modelled.utilisation, modelled.counters = {"tensor": 0.3}, Counter(tensor_flops=10**9)
    return Report(
        "gemm.tile",
        "Tile",
        [Part("results", 2, 2), Part("speed", 1, 2, text)],
        [Finding("slow", f"{text}\n  {text} `{text}`", (Location(text, 3, text),))],
        notes=[text],
        printed=text,
        tiles=TileMap(text, 8, 8, [".x", "un"]),
        estimate=modelled,
        reference=Reference("B200", 1e-5, list(spans(10)), {"tensor": 0.6}),
        measured=Measured("H100", 3e-5, 0.01, 2e-5),
    )


def test_a_students_text_stays_text():
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda name, attributes: tags.append(name)
    parser.feed(render(report(HOSTILE)).encode().decode())
    assert "form" in tags and not {"script", "img"} & set(tags)


def test_a_stored_report_reads_and_draws_as_it_did():
    restored = Report.from_json(json.loads(json.dumps(report().to_json())))
    assert (restored.score, restored.passed, restored.correct) == (3, False, True)
    assert str(restored) == str(report())
    assert restored.to_json() == report().to_json()
    assert render(restored).count("<i ") == render(report()).count("<i ") == 120


def test_condensing_keeps_the_start_and_each_rows_shares():
    whole = list(spans(3000))
    short = timelines.condensed(whole)
    assert len(short) <= timelines.MOST_SPANS and set(whole[:100]) <= set(short)
    for kind, seconds in {"wait": 1.8e-3, "mma": 0.9e-3}.items():
        filled = [(s.end - s.start) * getattr(s, "percent", 100) for s in short if s.kind == kind]
        assert sum(filled) / 100 == pytest.approx(seconds, rel=0.02)
    assert timelines.pack(timelines.unpack(timelines.pack(short))) == timelines.pack(short)
    assert max(span.end for span in short) == pytest.approx(max(span.end for span in whole))


def test_a_chrome_trace_has_every_span_and_none_overlap(tmp_path):
    events = json.loads(chrome_trace(report(), tmp_path / "t.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    assert len(slices) == 120 and any(event["args"].get("line") == 7 for event in slices)
    free = Counter()
    for event in slices:
        assert event["ts"] >= free[event["pid"], event["tid"]] - 1e-6
        free[event["pid"], event["tid"]] = event["ts"] + event["dur"]


def test_a_timeline_of_an_unchecked_exercise_says_so():
    assert "no timeline yet" in repr(timeline("memory.transpose"))
