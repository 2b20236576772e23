"""Results, technique and speed, on a kernel that doubles a vector."""

import json
from contextlib import nullcontext
from dataclasses import replace
from random import Random

import pytest

from autograder.core.findings import KernelError, fault
from autograder.exercises.spec import Technique
from autograder.gpu import Card, Measurement, NoCard
from autograder.grading import Report, judge, judging, on_card, plan, produce, references
from autograder.grading.report import Measured
from autograder.grading.speed import speed_score
from autograder.lessons import Lesson
from tests.grading.toys import DOUBLE, RIGHT, builder, judged, master

pytestmark = pytest.mark.slow
TIMED = replace(DOUBLE, speed_points=4, timed={"n": 1 << 21})
STRIDED = "j = i % 32 * (n // 32) + i // 32\nB[j] = 2 * A[j]"
CARD = Card("Test card", "sm_90a", 132, 1 << 25, "13.0")


def at_timed_shape(body):
    return f"if n == 8192:\n    {body}\nelse:\n    {RIGHT}"


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        ("B[i] = 3 * A[i]", "wrong-result", "1.5 times"),
        (f"if thread < 100:\n    {RIGHT}", "wrong-result", "28 of them were never written"),
        (f"{RIGHT}\nA[i] = 0.0", "input-changed", "`A`"),
        ("B[i] = 2 * A[i + 1]", "out-of-bounds", "A[i + 1]"),
        ("B[thread] = 2 * A[thread]", "wrong-result", "n=256"),
        (at_timed_shape(f"if cta != 17:\n        {RIGHT}"), "wrong-result", "never written"),
        (at_timed_shape("B[i] = 2 * A[thread]"), "wrong-result", "never reads"),
        (at_timed_shape("B[i] = A[i]"), "wrong-result", "sampled"),
        (at_timed_shape("B[i] = None"), "crash", "the timed shape"),
    ],
)
def test_wrong_results_earn_nothing(body, kind, words):
    report = judged(DOUBLE, builder(body), {"techniques": [Technique("any", 1, lambda *_: None)]})
    assert (report.score, report.findings[0].kind, report.estimate) == (0, kind, None)
    assert words in str(report)


def test_too_little_tensor_work_earns_nothing():
    report = judged(DOUBLE, builder(RIGHT), {"minimum_tensor_flops": lambda shape: 1})
    assert report.score == 0 and "tensor cores" in str(report)


def test_the_specs_diagnosis_is_shown_with_the_tile_map():
    report = judged(DOUBLE, builder("B[i] = A[i]"), {"diagnose": lambda *_: "Only one block."})
    assert "Only one block." in str(report) and report.tiles.rows == ["x" * 32]


def test_a_missing_technique_costs_its_own_points():
    techniques = [Technique("had", 1, lambda *_: None), Technique("not", 2, lambda *_: "Do it.")]
    report = judged(DOUBLE, builder(RIGHT), {"techniques": techniques})
    assert (report.score, report.points, report.correct, report.passed) == (4, 6, True, False)


def test_a_kernel_for_the_visible_shapes_fails_a_hidden_one():
    special = builder(f"if n < 1000 or n == 8192:\n    {RIGHT}\nelse:\n    B[i] = A[i]")
    assert judged(DOUBLE, special).passed
    report = judged(DOUBLE, special, secret="secret")
    assert (report.score, report.tiles, report.shape) == (0, None, {"n": 128})


@pytest.mark.parametrize("secret", [None, "secret"])
def test_the_assembler_quotes_no_file(tmp_path, secret):
    (tmp_path / "private").write_text("confidential words")
    call = f"T.cuda.func_call('f', source_code='#include \"{tmp_path}/private\"')"
    report = judged(DOUBLE, builder(at_timed_shape(call)), secret=secret)
    assert report.score == 0 and "timed shape" in str(report) and "confidential" not in str(report)


def test_damaged_ir_is_a_finding():
    whole = produce(DOUBLE, builder(RIGHT), {"n": 128}, 0)
    assert judge(DOUBLE, lambda case: whole[:-500]).findings[0].kind == "build-error"


def test_speed_is_full_within_the_margin_and_in_proportion_below():
    assert [speed_score(4, speed) for speed in (2, 0.96, 0.5)] == [4, 4, 2.1]


def test_a_slow_kernel_gets_part_of_the_points_and_its_line(tmp_path):
    report = judged(TIMED, builder(STRIDED), master=master(tmp_path))
    assert 3 < report.score < 7 and "modelled on B200" in str(report)
    (finding,) = report.findings
    assert "of the sectors" in finding.message and finding.locations[0].text == "B[j] = 2 * A[j]"
    assert str(Report.from_json(json.loads(json.dumps(report.to_json())))) == str(report)


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A course of one exercise, with an empty folder for its reference data."""
    path = master(tmp_path)
    monkeypatch.setattr(references, "DATA", tmp_path / "data")
    monkeypatch.setattr(references, "all_exercises", lambda: [TIMED])
    monkeypatch.setattr(references, "lesson_of", lambda exercise_id: Lesson(path))
    return path


def test_stored_references_are_stable_sourceless_and_go_stale(stored, monkeypatch):
    assert references.stale_references()
    (file,) = references.write_references()
    first = file.read_text()
    assert references.stale_references() == references.write_references() == []
    assert "A[i]" not in first and "toy.py" not in first
    file.write_text(first[:40])
    monkeypatch.setenv("XDG_CACHE_HOME", str(stored.parent / "empty cache"))
    references.write_references()
    assert file.read_text() == first

    stored.write_text(stored.read_text() + "\n# %% [markdown]\n# Prose.\n")
    assert references.stale_references() == []
    master(stored.parent, "B[i] = A[i] + A[i]")
    assert references.stale_references()


def test_a_handout_without_masters_or_nvrtc_still_gives_full_marks(stored, monkeypatch):
    references.write_references()
    monkeypatch.setattr(references, "master_of", lambda *_: None)
    monkeypatch.setattr(judging, "can_assemble", lambda: False)
    report = judged(TIMED, builder(RIGHT))
    assert report.passed and report.speed == pytest.approx(1, rel=1e-4)
    assert "Assembly was skipped" in str(report)


def test_without_a_reference_speed_is_not_graded_as_zero():
    with pytest.raises(references.NoReference):
        judged(TIMED, builder(RIGHT))


@pytest.fixture
def card(monkeypatch):
    monkeypatch.setattr(judging, "require_card", lambda: CARD)
    monkeypatch.setattr(judging, "local_card", lambda: CARD)
    return lambda measure: monkeypatch.setattr(judging, "measure_verified", measure)


def test_a_card_sets_the_points_only_when_the_class_chooses(card, tmp_path):
    card(lambda *_: Measured(CARD.name, 2e-5, 0.01, 1e-5))
    shown = judged(TIMED, builder(RIGHT), master=master(tmp_path), use_card=True)
    assert shown.passed and "measured on Test card" in str(shown)
    assert judged(TIMED, builder(RIGHT), master=master(tmp_path), speed="measured").score == 5.1


def test_wrong_results_on_the_card_cost_points_only_when_the_class_chooses(card, tmp_path):
    def differs(*_):
        raise fault("wrong-result", "It differs.")

    card(differs)
    shown = judged(TIMED, builder(RIGHT), master=master(tmp_path), use_card=True)
    assert shown.passed and "On Test card: It differs." in str(shown)
    assert judged(TIMED, builder(RIGHT), master=master(tmp_path), speed="measured").score == 0


def test_a_card_that_is_out_of_memory_gives_no_score(card, tmp_path):
    def full(*_):
        raise fault("limit", "The arguments need more memory than is free.")

    card(full)
    with pytest.raises(RuntimeError, match="more memory"):
        judged(TIMED, builder(RIGHT), master=master(tmp_path), speed="measured")


def test_a_handout_measures_against_a_stored_bundle(card, stored, monkeypatch):
    references.write_references()
    assert len(references.write_bundles(CARD.arch)) == 1
    monkeypatch.setattr(judging, "master_of", lambda *_: None)
    rivals = []
    card(lambda *given: rivals.append(given[3]))
    judged(TIMED, builder(RIGHT), use_card=True)
    assert [rival.arch for rival in rivals] == [CARD.arch]


@pytest.mark.parametrize(("factor", "words"), [(2, None), (3, "differ"), (None, "never written")])
def test_outputs_from_the_card_are_verified(monkeypatch, factor, words):
    def on_the_card(bundle, arguments, reference):
        if factor:
            arguments[1][:] = factor * arguments[0]
        return Measurement((1e-5, 2e-5, 3e-5), CARD, "cold")

    monkeypatch.setattr(on_card, "time_bundles", on_the_card)
    with pytest.raises(KernelError, match=words) if words else nullcontext():
        measured = on_card.measure_verified(DOUBLE, plan(DOUBLE)[-1], None, None, Random(0))
        assert measured.seconds == 2e-5


def test_measured_speed_without_a_card_is_not_graded(tmp_path, monkeypatch):
    def none():
        raise NoCard("No driver.")

    monkeypatch.setattr(judging, "require_card", none)
    with pytest.raises(NoCard):
        judged(TIMED, builder(RIGHT), master=master(tmp_path), speed="measured")
