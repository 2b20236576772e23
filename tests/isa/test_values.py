"""What a learner sees of the card's arithmetic: its values, its notes, and narrow buffers."""

import ml_dtypes
import numpy as np
import pytest
from tvm.script import tirx as T

from autograder import simulate
from autograder.compiler.lowering import lower


def evaluated(function, source, target, a, b, lanes=32):
    @T.prim_func
    def kernel(X: T.Buffer((2, 32), source), Y: T.Buffer((32,), target)):
        T.device_entry()
        cta = T.cta_id([1])
        t = T.thread_id([32])
        a: T.let = X[0, t]
        b: T.let = X[1, t]
        if t < lanes:
            Y[t] = function(a, b)

    x, y = np.array([np.resize(a, 32), np.resize(b, 32)], source), np.zeros(32, target)
    run = simulate(lower(kernel, "sm_90a"), x, y)
    assert not run.findings
    return y[0], run.notes


@pytest.mark.parametrize(
    ("function", "types", "operands", "expected", "rule"),
    [
        (T.pow, "float32 float32", (-2.5, 0), np.nan, None),
        (lambda a, b: a * b, "float32 float32", (3e38, 1e-40), 0, None),
        (lambda a, _: T.cast(a, "int8"), "float32 int8", (65504, 0), -32, "cast-out-of-range"),
        (lambda a, _: T.cast(a, "int8"), "float32 int8", (-99.9, 0), -99, None),
        (lambda a, b: a * a - b * b, "float32 float32", (7e4, 7e4), 256, "fused-multiply-add"),
        (lambda a, b: a * a - b * b, "float32 float32", (5, 4), 9, None),
        (
            lambda a, b: T.cast(a * b, "int64"),
            "int32 int64",
            (65536, 32769),
            65536 - 2**31,
            "signed-overflow",
        ),
        (lambda a, b: T.cast(a, "int64") * b, "int32 int64", (65536, 32769), 65536 + 2**31, None),
        (
            lambda a, _: T.cast((a - 10**6) * 4096, "int64"),
            "int32 int64",
            (10**6 + 1, 0),
            4096,
            None,
        ),
        (lambda a, _: T.cast(a, "float8_e4m3fn"), "float32 float8_e4m3fn", (1e6, 0), 448, None),
    ],
)
def test_a_result_is_the_card_s_and_a_choice_has_a_note(function, types, operands, expected, rule):
    value, notes = evaluated(function, *types.split(), *operands)
    np.testing.assert_equal(float(value), expected)
    assert [note.rule for note in notes] == [rule] * bool(rule)
    assert all("Y[t] =" in note.locations[0].text for note in notes)


def test_a_lane_that_sits_out_earns_no_note():
    def widened(a, b):
        return T.cast(a * b, "int64")

    assert evaluated(widened, "int32", "int64", [3, 2**30], [5, 2**30], lanes=1) == (15, [])


@pytest.mark.parametrize(("index", "kinds"), [("int32", ["out-of-bounds"]), ("int64", [])])
def test_an_int32_index_wraps_in_a_table_of_2_gib(index, kinds):
    stride, row = 1 << 16, (1 << 15) + 1
    size = (row + 1) * stride

    @T.prim_func
    def kernel(
        Table: T.Buffer((T.int64(size),), "int8"),
        Rows: T.Buffer((1,), "int32"),
        Y: T.Buffer((32,), "int8"),
    ):
        T.device_entry()
        cta = T.cta_id([1])
        t = T.thread_id([32])
        start = T.cast(Rows[0], index) * stride
        Y[t] = Table[start + t]

    run = simulate(kernel, np.zeros(size, "int8"), np.int32([row]), np.zeros(32, "int8"))
    assert [finding.kind for finding in run.findings] == kinds


def fp4_kernel(stores):
    @T.prim_func
    def kernel(X: T.Buffer((32,), "float4_e2m1fn"), Y: T.Buffer((32,), "float32")):
        T.device_entry()
        cta = T.cta_id([1])
        t = T.thread_id([32])
        Y[t] = T.cast(X[t], "float32")
        if stores:
            X[t] = T.cast(Y[t], "float4_e2m1fn")

    return kernel


def test_an_fp4_buffer_is_read_low_half_first():
    codes, y = np.arange(32, dtype=np.uint8) % 16, np.zeros(32, np.float32)
    assert not simulate(fp4_kernel(False), codes[::2] | codes[1::2] << 4, y).findings
    np.testing.assert_array_equal(y, codes.view(ml_dtypes.float4_e2m1fn).astype(np.float32))


def test_an_fp4_store_that_tvm_miscompiles_is_refused_with_a_way_round():
    run = simulate(fp4_kernel(True), np.zeros(16, np.uint8), np.zeros(32, np.float32))
    (finding,) = run.findings
    assert finding.kind == "compile-error" and "e2m1x2" in finding.message
    assert "X[t] =" in finding.locations[0].text
