import pytest

from autograder import estimate
from autograder.lessons import lesson_of, load_answers
from autograder.timing import timeline


def modelled(exercise, gpu="B200", **shape):
    return estimate(load_answers(lesson_of(exercise).path)[exercise](**shape), gpu=gpu)


def rows(spans):
    return {span.row for span in spans if "warp" in span.row}


@pytest.mark.slow
def test_each_role_of_a_ping_pong_has_a_row_under_its_name():
    spans = modelled(
        "attention.ping_pong", heads=1, q_len=256, kv_len=1024, dtype="float16"
    ).timeline
    assert rows(spans) >= {
        "softmax (warps 0-3)",
        "softmax (warps 4-7)",
        "correction (warps 8-11)",
        "multiplier (warp 12)",
        "loader (warp 13)",
        "storer (warp 14)",
    }
    shape = {"heads": 1, "kv_heads": 1, "tokens": 1024, "causal": False}
    assert rows(modelled("hopper.ping_pong", "H200", **shape).timeline) >= {
        "alternating_consumer (warps 0-3)",
        "alternating_consumer (warps 4-7)",
        "produce (warp 8)",
    }


@pytest.mark.slow
def test_a_kernel_without_roles_has_one_row_which_says_where_it_is_cut(monkeypatch):
    whole = modelled("memory.transpose", m=64, n=64).timeline
    assert rows(whole) == {"warps 0-7"}
    monkeypatch.setattr(timeline, "MAX_ROW_SPANS", 3)
    *kept, rest = modelled("memory.transpose", m=64, n=64).timeline
    assert len(kept) == 3 and (rest.kind, rest.end) == ("unrecorded", whole[-1].end)
