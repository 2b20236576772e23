import pytest
from tvm.script import tirx as T

from autograder import tune
from autograder.views.tuning import render


def doubling(n, threads, stride=1, slip=None):
    @T.prim_func
    def kernel(X: T.Buffer((n,), "float32"), Y: T.Buffer((n,), "float32")):
        T.device_entry()
        cta = T.cta_id([n // threads])
        thread = T.thread_id([threads])
        i = (cta * threads + thread) * stride
        Y[i % n + i // n] = X[i % n + i // n] * (3.0 if slip == "<b>factor" else 2.0)

    if slip == "raises":
        raise ValueError("no such tile")
    return kernel


def doubled(x, y):
    y.copy_(2 * x)


@pytest.mark.slow
def test_what_is_wrong_or_does_not_fit_is_dropped_and_the_rest_ranked():
    result = tune(
        doubling, n=2**20, small={"n": 2048}, oracle=doubled, threads=[256, 2048], stride=[8, 1]
    )
    assert [each.values["stride"] for each in result.ranked] == [1, 8]
    assert result.best == {"threads": 256, "stride": 1}
    assert [each.dropped.kind for each in result.dropped] == ["resources"] * 2
    assert "modelled on B200" in repr(result) and "measured" not in render(result)


@pytest.mark.slow
@pytest.mark.parametrize("oracle", [doubled, None])
def test_wrong_numbers_and_a_builder_that_raises(oracle):
    slips = ["<b>factor", None, "none", "raises"]
    result = tune(doubling, n=512, threads=128, slip=slips, oracle=oracle, gpu="H100")
    wrong, raised = result.dropped
    assert "512 of 512 elements of `Y` differ" in wrong.dropped.message
    assert "no such tile" in raised.dropped.message
    assert len(result.ranked) == 2 and "&lt;b&gt;factor" in render(result)


@pytest.mark.parametrize(
    ("keywords", "says"),
    [
        ({"n": range(100), "threads": range(100)}, "10,000 configurations"),
        ({"n": 1, "threads": []}, "0 configurations"),
        ({"threads": [32]}, "also needs n"),
        ({"n": 32, "threads": [32], "tile": 4}, "tile"),
        ({"n": [32], "threads": 32, "small": {"n": 1}}, "`n` is swept"),
    ],
)
def test_a_bad_sweep_is_refused_at_once(keywords, says):
    with pytest.raises((ValueError, TypeError), match=says):
        tune(doubling, **keywords)
