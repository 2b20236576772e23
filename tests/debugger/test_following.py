import math

import numpy as np
import pytest
from tvm.script import tirx as T

from autograder import chain, debug
from autograder.grading import check
from autograder.lessons import lesson_of, load_answers
from autograder.views.debugger import DebuggerWidget, render_trail
from tests.debugger.kernels import debugging, softmax, softmax_problem


def test_a_wrong_element_leads_to_its_thread_its_line_and_its_inputs():
    a, b, expected = softmax_problem()
    expected[1, 3, 2] += 1
    d = debug(softmax, a, b, expected={"B": expected})
    assert d.wrong() == [(1, 3, 2)] and d.findings[0].kind == "wrong-result"
    assert d.where().location.text.startswith("B[cta, t, j]") and d.where().counters == {"j": 2}
    trail = d.follow()
    assert [(write.name, write.cta, write.thread) for write in trail] == [
        ("B[1, 3, 2]", 1, 3),
        ("staged[60, 2]", 1, 60),
        ("powers[2]", 1, 60),
        ("A[1, 60, 2]", None, None),
    ]
    powers = np.exp(a[1, 60])
    inputs = {each.name: each.value for each in trail[1].inputs}
    assert inputs == pytest.approx({"powers[2]": powers[2], "inverse": 1 / powers.sum()})
    total = trail.follow("inverse")[1]
    assert (total.name, total.counters) == ("total", {"j": 3})
    assert total.lines[0].text == "add_to(total, powers[j])"


def test_a_nan_is_traced_to_the_overflow_behind_it():
    a, b, _ = softmax_problem()
    assert not debug(softmax, a, b).first_nan()
    a[1, 40, 1] = 100
    d = debug(softmax, a, b)
    trail = d.first_nan()
    assert math.isnan(trail[0].value) and "NaN is first made" in trail.summary
    assert (trail.origin.name, trail.origin.thread) == ("powers[1]", 40)
    assert d.where().location.text == "powers[j] = T.exp(A[cta, t, j])"


def test_a_shuffled_value_is_followed_into_its_lane():
    @T.prim_func
    def kernel(A: T.Buffer((32,), "float32"), B: T.Buffer((32,), "float32")):
        T.device_entry()
        T.cta_id([1])
        t = T.thread_id([32])
        mine = A[t]
        theirs = T.tvm_warp_shuffle(T.uint32(0xFFFFFFFF), mine, (t + 5) % 32, 32, 32)
        T.cuda.printf("%d", t)
        B[t] = theirs

    d = debug(kernel, np.arange(32, dtype="f4"), np.zeros(32, "f4"))
    assert [write.name for write in d.follow("B", 2)] == ["B[2]", "theirs", "mine", "A[7]"]

    widget = DebuggerWidget(d)
    for tab in ("Findings", "Warps", "Barriers", "Variables", "Tensors", "Trail", "Printed"):
        for move in ("start", "step", "end"):
            widget.act(move)
            assert 'class="refused">' not in widget.act("tab", tab)
    for drawing in (widget.act("element", "B 0 2"), render_trail(d.follow("B", 2))):
        assert "> (in lane 7)<" in drawing
    assert "<script>" not in widget.act("tensor", "<script>")


def test_a_value_is_followed_through_an_earlier_launch_and_an_eight_bit_float():
    @T.prim_func
    def narrow(A: T.Buffer((32,), "float32"), W: T.Buffer((32,), "float8_e4m3fn")):
        T.device_entry()
        T.cta_id([1])
        t = T.thread_id([32])
        W[t] = T.cast(A[t], "float8_e4m3fn")

    @T.prim_func
    def widen(W: T.Buffer((32,), "float8_e4m3fn"), B: T.Buffer((32,), "float32")):
        T.device_entry()
        T.cta_id([1])
        t = T.thread_id([32])
        B[t] = T.cast(W[31 - t], "float32")

    d = debug(chain(narrow, widen, workspace=["W"]), np.arange(32, dtype="f4"), np.zeros(32, "f4"))
    trail = d.follow("B", 2)
    assert [(write.name, write.value) for write in trail] == [
        ("B[2]", 28),
        ("W[29]", 28),
        ("A[29]", 29),
    ]
    assert d.results["W"][29] == 28 and "of launch 1" in DebuggerWidget(d).act("tensor", "W")


@pytest.mark.slow
def test_a_check_that_fails_only_at_the_timed_shape_opens_there():
    edits = [("C[i] = A[i] + B[i]", "C[i] = A[i] + B[i] * T.Select(i < 100_000, 1.0, 2.0)")]
    answer = load_answers(lesson_of("memory.vector_add").path, edits=edits)["memory.vector_add"]
    d = debug(check("memory.vector_add", answer))
    ((index,), *_), (written, *_) = d.wrong(), d.follow()
    assert "timed shape" in d.title and index >= 100_000
    assert {each.name for each in written.inputs} >= {f"A[{index}]", f"B[{index}]"}


@pytest.mark.slow
def test_packed_halves_are_followed_as_numbers():
    stored, staged, packed, *_ = debugging("hopper.attention").follow("Out", 0, 0, 1)
    assert packed.name == "packed[0] (high float16)" and packed.value == stored.value
    assert staged.name.startswith("cta.staging.staging[")


@pytest.mark.slow
def test_a_sum_is_followed_through_tma_and_tensor_memory_to_each_block_of_k():
    skipping = ("accum=k > 0, dispatch", "accum=k > 1, dispatch")
    d = debugging("clinic.wide", skipping)
    trail = d.follow("D", 9, 200)
    names = [write.name for write in trail]
    assert names[:5] == [
        "D[9, 200]",
        "cta.staging[0, 9, 8]",
        "values[9, 8]",
        "exact[9, 8]",
        "sums[9, 200]",
    ]
    products = [write for write in trail if write.name == "sums[9, 200]"]
    assert [write.counters["k"] for write in products] == [6, 5, 4, 3, 2, 1]
    assert "afresh" in products[-1].remark
    assert "read A[0:128, 64:128]" in products[-1].inputs[0].remark
    assert names[-2:] == ["cta.A[0, 9, 0]", "A[9, 64]"]


@pytest.mark.slow
def test_the_minus_infinity_of_a_mask_is_not_blamed_for_another_nan():
    d = debugging("attention.causal")
    assert d.first_nan().summary.startswith("No output is NaN")
    assert d.first_nan()[0].value == -math.inf


@pytest.mark.slow
def test_overlapping_views_keep_the_name_and_type_that_they_were_written_with():
    trail = debugging("attention.roles").follow("Out", 0, 0, 0)
    stored = trail.follow("cta.weights")
    assert stored[0].name.startswith("cta.weights[") and 0 < stored[0].value <= 1
    assert repr(stored[:1]) == repr(stored[0]) and "called from" in repr(trail)
