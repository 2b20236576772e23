import numpy as np
import pytest
from tvm.script import tirx as T

from autograder import chain, estimate
from autograder.compiler.lowering import lower
from tests.launches import kernels


def modelled(kernel, *arguments):
    result = estimate(lower(kernel, "sm_90a"), *arguments, gpu="H200")
    assert not result.findings
    return result


def test_the_grid_follows_the_arguments():
    x = np.zeros((40_000, 32), np.float32)
    result = modelled(kernels.softmax, x, x.copy(), 1.0)
    assert result.launch.ctas == 10_000
    assert result.counters["global_load_bytes"] == x.nbytes
    assert "cannot make up `X`" in str(estimate(lower(kernels.softmax, "sm_100a")))


def test_launches_add_up():
    first, second = modelled(kernels.partial_sums(512)), modelled(kernels.final_sum(512))
    whole = modelled(kernels.two_step_sum(512))
    assert max(first.seconds, second.seconds) < whole.seconds <= first.seconds + second.seconds
    assert whole.counters == first.counters + second.counters
    assert (whole.read_share["X"], whole.written_share["Y"]) == (1, 1)


@pytest.mark.parametrize("spin", ["load", "wait_until", "atomic", "with barriers"])
def test_a_wait_for_another_cta_is_named_as_an_assumption(spin):
    result = modelled(kernels.suffix_sums(100, spin))
    assert "first poll" in result.limit
    assert result.written_share.get("Y", 1) == 1


def test_each_grid_barrier_costs_time():
    few, many = (modelled(kernels.rotation(132, steps)).seconds for steps in (2, 22))
    assert 20e-6 < many - few < 60e-6


def test_copies_through_a_map_in_memory_are_counted():
    a, b = np.zeros((7, 32), np.float32), np.zeros((2, 4, 32), np.float32)
    assert modelled(kernels.row_pairs(), a, b, b.copy()).counters["tma_load_bytes"] == 1024


def test_what_one_launch_writes_steers_the_next():
    @T.prim_func
    def choose(count: T.Buffer((1,), "int32"), n: T.int32):
        T.device_entry()
        t = T.thread_id([1])
        count[0] = 3 * n

    @T.prim_func
    def fill(count: T.Buffer((1,), "int32"), Y: T.Buffer((100, 32), "float32")):
        T.device_entry()
        t = T.thread_id([32])
        for i in T.serial(count[0]):
            Y[i, t] = 1.0

    result = modelled(chain(choose, fill, workspace="count"), 5, np.zeros((100, 32), np.float32))
    assert result.counters["global_store_bytes"] == 4 + 15 * 128
