"""Judging in general, shown on exercises that need no simulator."""

import json
import os
import signal
import time

import numpy as np
import psutil
import pytest

from autograder.exercises import UnknownExercise
from autograder.grading import Report, check, checking, children, judge, last_report, plan
from tests.grading.toys import SQUARE, judged


def test_right_answer_earns_full_marks_as_a_bare_score():
    report = judged(SQUARE, lambda n: np.int64(n * n))
    assert (report.passed, report.score, repr(report), report.observed) == (True, 2, "2.0", 4)


def test_judging_stops_at_the_first_failure():
    asked = []
    report = judge(SQUARE, lambda case: asked.append(case) or "not a product")
    assert [case.shape for case in asked] == [{"n": 2}]
    assert report.score == 0 and "cannot be read" in str(report)


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (lambda n: n + n, "wrong-result"),
        (lambda n: "four", "wrong-result"),
        (lambda n: object(), "wrong-result"),
        (lambda n: 1 / 0, "build-error"),
        (lambda n: exit(), "build-error"),
        (lambda n: os.kill(os.getpid(), signal.SIGSEGV), "crash"),
        (lambda n: bytearray(1 << 36), "limit"),
    ],
)
def test_a_fault_is_a_finding(answer, kind):
    report = judged(SQUARE, answer)
    assert (report.score, [finding.kind for finding in report.findings]) == (0, [kind])


def test_a_hang_is_stopped(monkeypatch):
    monkeypatch.setattr(children, "BUILD_SECONDS", 0.2)
    assert judged(SQUARE, lambda n: time.sleep(600)).findings[0].kind == "limit"


def test_printing_is_kept_short_and_off_the_real_streams(capfd):
    report = judged(SQUARE, lambda n: print("x" * 10**6) or n * n)
    assert report.passed and 0 < len(report.printed) <= 2000
    assert capfd.readouterr() == ("", "")


def test_hidden_cases_follow_the_secret():
    assert plan(SQUARE, "one") == plan(SQUARE, b"one") != plan(SQUARE, "two")
    assert [case for case in plan(SQUARE, "one") if not case.hidden] == plan(SQUARE)


def tells(n):
    if n < 10:
        return n * n
    print(n)
    raise ValueError(n)


@pytest.mark.parametrize("answer", [tells, lambda n: {2: 4, 3: 9}.get(n, n)])
def test_a_hidden_case_fails_a_special_answer_and_stays_hidden(answer):
    assert judged(SQUARE, answer).passed
    report = judged(SQUARE, answer, secret="secret")
    assert report.score == 0 and "hidden" in str(report)
    stored = json.dumps(report.to_json() | {"seconds": 0})
    for case in plan(SQUARE, "secret")[2:]:
        assert str(case.shape["n"]) not in stored and str(case.seed) not in stored


def test_a_report_of_an_unknown_format_is_refused():
    with pytest.raises(ValueError, match="format 99"):
        Report.from_json({"version": 99})


def test_a_misspelt_id_gets_a_suggestion():
    with pytest.raises(UnknownExercise, match="Did you mean 'memory.vector_add'"):
        check("memory.vectoradd", print)


def test_an_interrupt_leaves_no_child_and_the_next_check_works(monkeypatch):
    monkeypatch.setattr(checking, "find", lambda exercise_id: SQUARE)
    before = psutil.Process().children()

    def interrupts(n):
        time.sleep(0.2)
        os.kill(os.getppid(), signal.SIGINT)
        time.sleep(600)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(checking.Interrupted):
            check(SQUARE.id, interrupts)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert psutil.Process().children() == before
    assert check(SQUARE.id, lambda n: n * n) is last_report(SQUARE.id)
    assert last_report(SQUARE.id).passed
