import json
from collections import Counter
from html.parser import HTMLParser
from itertools import pairwise

import numpy as np
import pytest

from autograder.core.findings import Finding, Location
from autograder.grading import Report, standing, timelines
from autograder.grading.patterns import TileMap
from autograder.grading.report import Measured, Part, Reference
from autograder.grading.speed import microseconds
from autograder.timing.results import Estimate, Span
from autograder.views import ladder, runs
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
    assert tags.count("script") == 1 and "img" not in tags  # the one is the timeline's


@pytest.mark.parametrize("flops", [0, 10**6])
def test_a_share_above_the_bandwidth_roof_is_explained(flops):
    def said(hbm_bytes):
        roofs = {"peak_flops": 1e15, "peak_bandwidth": 1e12}
        return runs.profile(Estimate("B200", 1e-4, flops=flops, hbm_bytes=hbm_bytes, **roofs))

    assert "108%" in said(108 * 10**6) and "still in the L2" in said(108 * 10**6)
    assert "100%" in said(10**8) and "L2" not in said(10**8)


def test_a_stored_report_reads_and_draws_as_it_did():
    restored = Report.from_json(json.loads(json.dumps(report().to_json())))
    assert (restored.score, restored.passed, restored.correct) == (3, False, True)
    assert str(restored) == str(report())
    assert restored.to_json() == report().to_json()
    assert render(restored) == render(report())


def test_a_long_timeline_is_stored_span_for_span():
    whole = list(spans(3000))
    stored = json.dumps(timelines.pack(whole))
    restored = timelines.unpack(json.loads(stored))
    assert len(stored) < len(whole)
    assert [s.end for s in restored] == pytest.approx([s.end for s in whole], abs=1e-10)


def test_an_older_report_s_averages_still_draw():
    (span,) = timelines.unpack({"styles": [["warp 0", "wait", "", None]], "spans": [0, 0, 900, 40]})
    assert "40% waiting" in timeline(Estimate("B200", 1e-6, timeline=[span])).html


@pytest.mark.parametrize("whole", [int, round])
def test_a_chrome_trace_has_every_span_in_whole_nanoseconds_and_none_overlap(tmp_path, whole):
    edges = np.random.default_rng(0).uniform(1e-10, 1e-7, 2000).cumsum().tolist()
    touching = [Span("warp 0", "compute", *ends, "work", None) for ends in pairwise(edges)]
    modelled = Estimate("B200", 1e-4, timeline=[*touching, *spans(20)])
    events = json.loads(chrome_trace(modelled, tmp_path / "t.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    assert len(slices) == len(modelled.timeline)
    assert any(event["args"].get("line") == 7 for event in slices)
    assert sum(event.get("args") == {"name": "warp 0"} for event in events) == 1
    free = Counter()
    for event in slices:
        assert (round(event["ts"], 3), round(event["dur"], 3)) == (event["ts"], event["dur"])
        assert whole(event["ts"] * 1000) >= free[event["tid"]]
        free[event["tid"]] = whole(event["ts"] * 1000) + whole(event["dur"] * 1000)


def test_the_ladder_keeps_only_times_that_met_the_task(monkeypatch):
    monkeypatch.setattr(standing, "_unsaved", standing.Standing())
    monkeypatch.setattr(ladder, "_reference", lambda exercise: None)
    shown = []
    for kind, seconds in [("technique", 1e-6), ("slow", 3e-6), ("technique", 2e-6)]:
        checked = Report(
            "gemm.tile", "", [], [Finding(kind, "")], estimate=Estimate("B200", seconds)
        )
        monkeypatch.setattr(ladder, "last_report", lambda _, latest=checked: latest)
        with standing.standing() as progress:
            progress.record(checked)
        shown.append(repr(ladder.ladder("gemm.tile")))
    assert "task not met yet" in shown[0]
    assert shown[1] == shown[2] and microseconds(3e-6) in shown[1]


def test_a_timeline_of_an_unchecked_exercise_says_so():
    assert "no timeline yet" in repr(timeline("memory.transpose"))
