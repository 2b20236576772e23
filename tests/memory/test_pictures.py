"""What the pictures of module 1 draw, short of a browser."""

import numpy as np
import pytest

from autograder.core.findings import Location
from autograder.simulator import costs
from autograder.simulator.results import Run, Step
from autograder.timing.results import Estimate
from autograder.views.accesses import access_map, bank_cells, sector_cells
from autograder.views.roofline import roofline

LANES = np.arange(32)


def run_of(*accesses):
    trace = [
        Step(0, 0, instruction, Location("cell", line, "text"), "tile", offsets, width)
        for line, (instruction, offsets, width) in enumerate(accesses, 1)
    ]
    return Run(trace=trace)


def estimate_of(gpu="B200", flops=10**6):
    return Estimate(gpu, 1e-3, flops=flops, hbm_bytes=10**7, peak_flops=1e15, peak_bandwidth=8e12)


@pytest.mark.parametrize(
    ("instruction", "offsets", "width", "summary"),
    [
        ("ld.global", LANES * 4 + 4, 4, "5 sectors at 4 bytes per lane. 128 of their 160 bytes"),
        ("st.global", np.where(LANES < 3, LANES * 64, -1), 2, "6 of their 96 bytes"),
        ("ld.shared", LANES * 8, 4, "2 wavefronts at 4 bytes per lane: a bank conflict"),
        ("ld.shared", LANES * 0, 4, "1 wavefront at 4 bytes per lane: a broadcast"),
        ("st.shared", LANES * 16, 16, "4 wavefronts at 16 bytes per lane: no conflict"),
        ("ldmatrix", LANES * 128, 16, "32 wavefronts at 16 bytes per lane: a bank conflict"),
    ],
)
def test_the_map_counts_as_by_hand(instruction, offsets, width, summary):
    assert summary in repr(access_map(run_of((instruction, offsets, width))))


@pytest.mark.parametrize("width", [1, 2, 4, 8, 16])
def test_the_map_agrees_with_the_simulator(width):
    random = np.random.default_rng(width)
    for trial in range(40):
        offsets = random.integers(200, size=32) * width
        offsets = offsets[LANES & ~1] if trial % 2 else offsets
        offsets[1:][random.random(31) < trial / 50] = -1
        drawn = {(row, column // 8) for row, column in sector_cells(offsets.tolist(), width)}
        assert len(drawn) == costs.sectors(offsets)
        for paired in (False, True):
            rows = {row for row, _ in bank_cells(offsets.tolist(), width, paired)}
            assert rows == set(range(costs.wavefronts(offsets, width, paired)[0]))


def test_the_instruction_asked_for_comes_first():
    run = run_of(("ld.global", LANES * 4, 4), ("ld.shared", LANES * 4, 4))
    titles = [access["title"] for access in access_map(run, "ld.shared").accesses]
    assert titles == ["line 2: ld.shared tile", "line 1: ld.global tile"]


def test_pictures_wait_for_something_to_draw():
    assert "No thread loaded" in repr(access_map(Run()))
    assert "nothing to place" in repr(roofline(estimate_of(flops=0)))


def test_the_roofline_places_a_kernel_and_names_what_it_cannot():
    chart = roofline({"add": estimate_of(), "copy": estimate_of(flops=0)}).chart
    assert chart["points"] == [{"name": "add", "intensity": 0.1, "rate": 1e9, "peak": 1e15}]
    assert chart["absent"] == ["copy"]


def test_pictures_refuse_what_they_cannot_draw():
    with pytest.raises(ValueError, match="B200 and H100"):
        roofline(estimate_of(), estimate_of("H100"))
    with pytest.raises(TypeError, match="exercise ids"):
        roofline(3)
    with pytest.raises(TypeError, match="simulate"):
        access_map(np.zeros(3))
    with pytest.raises(ValueError, match="ld.shared"):
        access_map(Run(), "load")


@pytest.mark.slow
def test_the_broadcast_lesson_describes_the_map_that_it_draws():
    from autograder import check
    from autograder.lessons import lesson_of, load_answers

    lesson = lesson_of("memory.broadcast")
    report = check("memory.broadcast", load_answers(lesson.path)["memory.broadcast"])
    first, second, *_ = access_map(report, instruction="ld.shared").accesses[0]["steps"]
    drawn = [[(row, len(lanes)) for row, _, lanes in step["cells"]] for step in (first, second)]
    assert drawn == [[(0, 16)] * 4 + [(1, 16)] * 4, [(0, 32)]] and report.shape["terms"] == 5
    assert "two rows of four cells marked ×16" in lesson.text
