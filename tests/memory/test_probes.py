"""The probes show what the lessons say they do, and build for ordinary cards."""

from itertools import pairwise

import pytest

from autograder.compiler.assembly import can_assemble
from autograder.exercises import in_topic
from autograder.exercises.spec import KernelExercise
from autograder.gpu import Card
from autograder.grading import check
from autograder.grading.measuring import bundle
from autograder.grading.report import Measured
from autograder.lessons import lesson_of, load_answers
from autograder.views import probes
from autograder.views.probes import probe

needs_nvrtc = pytest.mark.skipif(not can_assemble(), reason="NVRTC is not installed")


@pytest.fixture(autouse=True)
def no_card(monkeypatch):
    monkeypatch.setattr(probes, "local_card", lambda: None)


def builder(name, starter=False):
    return load_answers(lesson_of(name).path, starter=starter)[name]


def readings(name, **options):
    assert check(name, builder(name)).correct
    _, *rows, remark = repr(probe(name, **options)).splitlines()
    assert "shows the model" in remark
    return [float(row.split(": ")[1].split()[0].replace(",", "")) for row in rows]


def test_a_probe_waits_for_a_right_kernel():
    check("memory.strided_copy", builder("memory.strided_copy", starter=True))
    assert "once the check" in repr(probe("memory.strided_copy", n=256, offset=0, stride=[1]))


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"n": 256, "stride": [1]}, "n, stride, offset"),
        ({"n": 256, "stride": 1, "offset": 0}, "exactly one"),
        ({"n": 256, "stride": range(1, 10**9), "offset": 0}, "1 to 16 values"),
        ({"n": 256, "stride": [1], "offset": 0, "per": "n"}, "'stride'"),
    ],
)
def test_a_probe_refuses_a_bad_sweep(options, says):
    with pytest.raises(ValueError, match=says):
        probe("memory.strided_copy", **options)


@pytest.mark.slow
def test_latency_grows_from_shared_memory_to_l2_to_hbm():
    (shared,) = readings("memory.chase_shared", slots=32, hops=[64, 128], per="hops")
    hbm, l2 = readings("memory.chase_global", slots=128, hops=[64, 128, 256], per="hops")
    assert 5 * shared < l2 < hbm / 1.5


@pytest.mark.slow
def test_bandwidth_rises_with_bytes_in_flight_and_levels_off():
    n = 148 * 1024 * 48
    rates = readings("memory.tuned_copy", n=n, ctas=148, depth=[1, 2, 8, 16], moved=8 * n)
    first, _, last = (later / earlier for earlier, later in pairwise(rates))
    assert first > 1.25 and last < 1.1


@pytest.mark.slow
@needs_nvrtc
def test_a_card_adds_a_column_of_its_own(monkeypatch):
    name = "memory.strided_copy"
    check(name, builder(name))
    card = Card("Test card", "sm_89", sms=128, l2_bytes=2**26, cuda="13.0")
    monkeypatch.setattr(probes, "local_card", lambda: card)
    monkeypatch.setattr(probes, "measure_verified", lambda *_: Measured(card.name, 25e-6, 0, None))
    heading, row, remark = repr(probe(name, n=256, offset=0, stride=[2])).splitlines()
    assert heading == "stride: modelled on B200, measured on Test card"
    assert row.endswith(", 25.0 µs") and "shows the model" not in remark


@pytest.mark.slow
@needs_nvrtc
@pytest.mark.parametrize("arch", ["sm_80", "sm_120"])
def test_every_kernel_assembles_for_ordinary_cards(arch):
    for exercise in in_topic("memory"):
        if isinstance(exercise, KernelExercise):
            assert bundle(builder(exercise.id)(**exercise.cases[0]), arch).to_bytes()
