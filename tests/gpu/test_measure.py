from itertools import groupby

import numpy as np
import pytest
import torch
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import TensorMap, measure
from autograder.core.findings import KernelError
from autograder.gpu import NoCard, local_card, worker
from tests.gpu.bundles import fake_bundle


def arguments():
    return np.arange(8, dtype="float32"), np.ones(8, "float32"), 2.0


def test_times_only_the_kernel_and_returns_the_outputs_of_one_fresh_launch(fake_card):
    x, y = torch.arange(8.0), torch.ones(8)
    result = measure(fake_bundle("accumulate"), x, y, 2.0, reference=fake_bundle("slower"))
    assert y.tolist() == (1 + 2 * x).tolist()
    assert (result.seconds, result.reference.seconds) == pytest.approx((2e-6, 6e-6))
    assert "measured on Fake H100 with a cold L2: 3.00 times" in repr(result)

    events = [entry["event"] for entry in fake_card()]
    assert set(events[::2]) == {"sweep"}
    assert len(list(groupby(events[1::2]))) > 7, "the two kernels take turns"
    assert fake_card()[1]["grid"] == [4, 1, 1]


def test_a_warm_cache_reads_each_array_before_the_launch(fake_card):
    measure(fake_bundle("accumulate"), *arguments(), cache="warm")
    assert [entry["event"] for entry in fake_card()[:4]] == ["sweep"] * 3 + ["accumulate_kernel"]


def test_views_of_one_array_stay_one_array_on_the_card(fake_card):
    x = torch.ones(8)
    measure(fake_bundle("accumulate"), x, x, 2.0)
    assert x.tolist() == [3] * 8


def test_a_prim_func_launches_with_its_cluster_shared_memory_and_tensor_maps(fake_card):
    @T.prim_func
    def idle(A: T.Buffer((256, 64), "bfloat16"), given: T.TensorMap(), n: T.int32):
        T.device_entry()
        rank = T.cta_id_in_cluster([2])
        cta = T.cta_id([n * 2])
        thread = T.thread_id([32])
        pool = T.SMEMPool()
        tile = pool.alloc((16, 64), "bfloat16")
        pool.commit()
        T.ptx["prefetch.tensormap"](T.address_of(given))
        if thread == 0:
            Tx.copy_async(A[cta * 16 : cta * 16 + 16, :], tile[:, :], dispatch="tma_auto")

    a = torch.zeros(256, 64, dtype=torch.bfloat16)
    measure(idle, a, TensorMap(a, box=(64, 8), swizzle=128), 3)
    log = fake_card()
    launch = {"grid": [6, 1, 1], "threads": 32, "cluster": [2, 1, 1], "shared": 2048}
    assert {"event": "idle_kernel", **launch} in log
    maps = [entry for entry in log if entry["event"] == "map"]
    assert [np.prod(m["box"]) for m in maps] == [16 * 64, 8 * 64]
    assert (maps[1]["dims"], maps[1]["strides"], maps[1]["swizzle"]) == ([64, 256], [128], 3)
    assert maps[1]["dtype"].endswith("BFLOAT16")


@pytest.mark.parametrize(
    ("name", "seconds", "kind"),
    [("hang", 1, "limit"), ("fault", 120, "out-of-bounds"), ("die", 120, "crash")],
)
def test_a_bad_kernel_costs_one_call(fake_card, name, seconds, kind):
    with pytest.raises(KernelError) as caught:
        measure(fake_bundle(name), *arguments(), seconds=seconds)
    assert caught.value.finding.kind == kind
    assert measure(fake_bundle("accumulate"), *arguments()).seconds == pytest.approx(2e-6)


@pytest.mark.parametrize(
    ("given", "says"),
    [
        (arguments()[:2], r"takes 3 arguments \(x, y, scale\), not 2"),
        ((np.ones(8, "float32"), np.ones(9, "float32"), 1), r"`y` must be float32 of shape \(8,\)"),
        ((np.ones(8), np.ones(8), 1), "given float64"),
        ((np.ones(16, "float32")[::2], np.ones(8, "float32"), 1), "contiguous"),
        (([1.0], [1.0], 1), "given a list"),
        ((*arguments()[:2], "2"), "float32 scalar"),
    ],
)
def test_arguments_that_do_not_fit_are_named(fake_card, given, says):
    with pytest.raises(KernelError, match=says):
        measure(fake_bundle("accumulate"), *given)


def test_kernels_that_do_not_fit_the_card_are_refused(fake_card):
    with pytest.raises(KernelError, match="sm_100a cannot run on Fake H100"):
        measure(fake_bundle("accumulate", "sm_100a"), *arguments())
    with pytest.raises(KernelError, match="300,000 bytes of shared memory"):
        measure(fake_bundle("accumulate", dynamic_shared_bytes=300_000), *arguments())


@pytest.mark.parametrize(
    ("variable", "value", "says"),
    [
        ("FAKE_CARD_VERSION", "12040", "CUDA 12.4.*driver 580"),
        ("FAKE_CARD_INIT", "100", "NO_DEVICE"),
    ],
)
def test_an_unusable_card_is_no_card(fake_card, monkeypatch, variable, value, says):
    monkeypatch.setenv(variable, value)
    assert local_card() is None
    with pytest.raises(NoCard, match=says):
        measure(fake_bundle("accumulate"), *arguments())


def test_without_a_driver_the_error_points_to_the_model(monkeypatch):
    monkeypatch.setattr(worker, "has_driver", lambda: False)
    with pytest.raises(NoCard, match="`estimate`"):
        measure(fake_bundle("accumulate"), *arguments())
