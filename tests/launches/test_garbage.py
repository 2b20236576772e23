import numpy as np
import pytest
from tvm.script import tirx as T

from autograder import simulate
from autograder.compiler.lowering import lower


def padded_rows(use):
    """Loads 32 shared words, of which 20 were written, and adds what it makes of them to Y."""

    @T.prim_func
    def kernel(Y: T.Buffer((20,), "float32")):
        T.device_entry()
        t = T.thread_id([32])
        row = T.alloc_shared((32,), "float32")
        if t < 20:
            row[t] = Y[t]
        T.cuda.cta_sync()
        value = row[t]
        if use == "max":
            value = T.cuda.warp_max(value)
        elif use == "min":
            value = T.cuda.warp_min(value)
        elif use == "zeroed":
            value = T.cuda.warp_sum(value * T.Cast("float32", t < 20))
        if t < 20:
            Y[t] = Y[t] + value

    return lower(kernel, "sm_100a")


def test_garbage_that_is_thrown_away_is_only_noted():
    y = np.arange(20, dtype=np.float32)
    run = simulate(padded_rows("own"), y)
    assert not run.findings
    assert [(note.kind, note.rule) for note in run.notes] == [("uninitialised", "unused-garbage")]
    assert np.array_equal(y, 2 * np.arange(20))


@pytest.mark.parametrize("use", ["max", "min", "zeroed"])
def test_garbage_that_could_reach_a_result_is_a_fault(use):
    run = simulate(padded_rows(use), np.arange(20, dtype=np.float32))
    assert [finding.kind for finding in run.findings] == ["uninitialised"]
