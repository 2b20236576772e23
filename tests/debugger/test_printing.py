import numpy as np
import pytest
from tvm.script import tirx as T

from autograder import simulate
from autograder.exercises import find
from autograder.grading import judge, produce
from autograder.lessons import lesson_of, load_answers
from autograder.simulator.printed import MOST_CHARACTERS
from autograder.views.report import render
from autograder.views.runs import render_run

A = np.arange(8, dtype=np.float32).reshape(2, 2, 2) - 1.5


def running(body, ctas=1, threads=32):
    @T.prim_func
    def kernel(A: T.Buffer((2, 2, 2), "float32")):
        T.device_entry()
        cta = T.cta_id([ctas])
        t = T.thread_id([threads])
        body(A, cta, t)

    return simulate(kernel, A)


def test_text_comes_by_cta_warp_and_lane_in_c_s_formats():
    @T.inline
    def body(A, cta, t):
        if t % 32 < 2:
            T.cuda.printf("%d.%02d ", cta, t)
        if cta == 1 and t == 63:
            T.cuda.printf("<b>\n%+.2f %e %g|%-4d|", A[0, 0, 0], A[1, 1, 1], A[0, 1, 0], t)
            T.cuda.printf("%u %x %lld %c 100%%", -t, -t, T.int64(1 << 40) * t, t + 2)

    run = running(body, 2, 64)
    assert run.findings == []
    assert run.printed == (
        "0.00 0.01 0.32 0.33 1.00 1.01 1.32 1.33 <b>\n-1.50 5.500000e+00 0.5|63  |"
        f"4294967233 ffffffc1 {63 << 40} A 100%"
    )
    assert run.printed in repr(run) and "&lt;b&gt;" in render_run(run)


@pytest.mark.parametrize(("ctas", "said"), [(1, "1 CTA of 32"), (2, "2 CTAs of 32")])
def test_a_run_names_its_launch(ctas, said):
    @T.inline
    def body(A, cta, t):
        T.cuda.printf("%d", cta + t)

    assert said in render_run(running(body, ctas))


def test_a_buffer_prints_as_tvm_s_cuda_does_and_survives_a_later_fault():
    @T.inline
    def body(A, cta, t):
        own = T.alloc_local((2,), "int32")
        own[0] = t
        own[1] = t - 7
        T.print_buffer(A.data, "float32", False, False, 3, (2, 2, 2))
        T.print_buffer(own.data, "int32", False, False, 1, (2,))
        T.print_buffer(A.data, "float32", False, True, 1, (1,))
        T.print_buffer(A.data, "float32", False, False, 1, (9,))

    run = running(body, threads=64)
    assert [finding.kind for finding in run.findings] == ["out-of-bounds"]
    assert run.printed == (
        "(A, shape=(2,2,2), dtype=T.float32):\n"
        "[[[-1.500000 -0.500000]\n   [0.500000 1.500000]]\n"
        "  [[2.500000 3.500000]\n   [4.500000 5.500000]]]\n"
        "(own, shape=(2), dtype=T.int32):\n[0 -7]\n"
        "Scalar (dtype: T.float32): -1.500000\n\n"
    )


def test_text_is_cut_at_the_limit():
    run = running(lambda A, cta, t: T.cuda.printf("thread %d\n", t), 64, 256)
    assert len(run.printed) < MOST_CHARACTERS + 100 and "[Cut at 8,000" in run.printed


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda A, t: T.cuda.printf("%d", A[0, 0, 0]), "Use `%f`"),
        (lambda A, t: T.cuda.printf("%f", t), "Use `%d`"),
        (lambda A, t: T.cuda.printf("%d %d", t), "more conversions"),
        (lambda A, t: T.cuda.printf("50%"), "`%%`"),
        (lambda A, t: T.cuda.printf("%f", T.cast(t, "float16")), "T.cast"),
        (lambda A, t: T.print_buffer(A.data, "bfloat16", False, False, 1, (2,)), "bfloat16"),
    ],
)
def test_what_a_card_could_not_print_is_a_finding(call, says):
    (finding,) = running(lambda A, cta, t: call(A, t)).findings
    assert says in finding.message and finding.locations


def judged(guard, secret=None):
    printing = 'if cta * 256 + thread == 0:\n                T.cuda.printf("n is %d\\n", n)'
    edits = [("if i < n:\n", f"if {guard}:\n            {printing}\n")]
    exercise = find("memory.vector_add")
    answer = load_answers(lesson_of(exercise.id).path, edits=edits)[exercise.id]
    return judge(exercise, lambda c: produce(exercise, answer, c.shape, c.seed), secret=secret)


@pytest.mark.slow
def test_a_report_shows_a_visible_case_s_text_and_never_a_hidden_one_s():
    passed = judged("i < n", "secret")
    assert passed.passed and passed.printed == "n is 1\n" and "n is 1" in render(passed)
    exercise = find("memory.vector_add")
    visible = [shape["n"] for shape in (*exercise.cases, exercise.timed)]
    failed = judged(f"i < n - (n not in {visible})", "secret")
    assert "hidden" in failed.findings[0].message
    assert failed.printed == failed.run.printed == "n is 1\n"
    assert str(failed.to_json()).count("n is ") == 1
