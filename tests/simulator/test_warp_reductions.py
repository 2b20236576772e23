import numpy as np
import pytest
from tvm.script import tirx as T

from autograder import simulate


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ("max", [11, 11]),
        ("max.abs", [20, 20]),
        ("max.NaN", [11, np.nan]),
        ("min.abs.NaN", [0, np.nan]),
    ],
)
def test_a_float_reduction_heeds_abs_and_nan(form, expected):
    reduce = T.ptx[f"redux_sync.{form}.f32"]

    @T.prim_func
    def kernel(A: T.Buffer((64,), "float32"), Out: T.Buffer((64,), "float32")):
        T.device_entry()
        T.cta_id([1])
        t = T.thread_id([64])
        total: T.float32 = 0.0
        reduce(total, A[t], T.uint32(0xFFFFFFFF))
        Out[t] = total

    a, out = np.tile(np.arange(-20, 12, dtype=np.float32), 2), np.zeros(64, np.float32)
    a[37] = np.nan
    assert not simulate(kernel, a, out).findings
    np.testing.assert_array_equal(out, np.repeat(expected, 32))
