import numpy as np
import pytest
import torch
from tvm.script import tirx as T

from autograder import TensorMap, simulate
from autograder.compiler import serialise
from autograder.compiler.lowering import lower
from autograder.core.findings import KernelError


@T.prim_func
def scale(A: T.Buffer((4, 64), "float32"), factor: T.float32, B: T.Buffer((4, 32), "float32")):
    T.device_entry()
    cta = T.cta_id([4])
    t = T.thread_id([32])
    B[cta, t] = A[cta, 2 * t] * factor


@pytest.fixture(scope="module")
def program():
    return lower(scale, "sm_100a")


def test_arrays_and_tensors_are_written_in_place_and_counted():
    a, b = np.arange(256, dtype=np.float32).reshape(4, 64), torch.zeros(4, 32)
    run = simulate(scale, a, 0.5, b)
    assert run.findings == []
    np.testing.assert_array_equal(b, a[:, ::2] / 2)
    assert run.counters["global_load_sectors"] == 32
    assert run.counters["global_store_sectors"] == 16


def test_chosen_clusters_run_alone(program):
    b = np.zeros((4, 32), np.float32)
    simulate(program, np.ones((4, 64), np.float32), 1, b, clusters=[2])
    assert b.sum(axis=1).tolist() == [0, 0, 32, 0]


A, B = np.zeros((4, 64), np.float32), np.zeros((4, 32), np.float32)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ((A, 1.0), "takes 3 arguments (A, factor, B)"),
        ((A.astype(np.float64), 1.0, B), "given float64"),
        ((A[:2], 1.0, B), "shape (2, 64)"),
        ((A, 1.0, A[:, ::2]), "contiguous"),
        ((A.tolist(), 1.0, B), "a list"),
        ((A, A, B), "`factor` must be a float32 scalar"),
        ((A, 1.0, np.frombuffer(bytes(512), np.float32).reshape(4, 32)), "read-only"),
        ((TensorMap(A, (32, 4)), 1.0, B), "a TensorMap"),
    ],
)
def test_arguments_that_do_not_fit_are_named(program, arguments, says):
    (finding,) = simulate(program, *arguments).findings
    assert finding.kind == "bad-arguments"
    assert says in finding.message


def test_a_builder_in_place_of_its_kernel_is_a_finding():
    (finding,) = simulate(lambda: scale).findings
    assert "PrimFunc" in finding.message


def test_a_stored_kernel_keeps_its_lines():
    kernel = serialise.load(serialise.dump(scale))
    run = simulate(kernel, A, 1.0, B.copy())
    assert {usage.location.text for usage in run.usage if usage.bytes} == {
        "B[cta, t] = A[cta, 2 * t] * factor"
    }


def test_a_stored_kernel_cannot_quote_files_of_this_machine():
    kernel = serialise.load(serialise.dump(scale))
    kernel.sources = {}
    run = simulate(kernel, A, 1.0, B.copy())
    assert {usage.location.text for usage in run.usage if usage.bytes} == {""}


@pytest.mark.parametrize(
    "text", ["", "[]", '{"version": 99}', '{"version": 1, "ir": "{", "sources": {}}']
)
def test_damaged_kernels_are_refused(text):
    with pytest.raises(KernelError, match="cannot be read"):
        serialise.load(text)


def test_cuda_text_under_a_helper_s_name_is_not_trusted():
    source = "template <typename T> __device__ T* tvm_builtin_pointer_offset(T* p, int) {return p;}"

    @T.prim_func
    def kernel(A: T.Buffer((32,), "float32")):
        T.device_entry()
        cta = T.cta_id([1])
        t = T.thread_id([32])
        at: T.let = T.cuda.func_call(
            "tvm_builtin_pointer_offset", A.ptr_to([0]), t, source_code=source, return_type="handle"
        )
        T.ptx["st.global.f32"](at, T.float32(1))

    (finding,) = simulate(kernel, np.zeros(32, np.float32)).findings
    assert finding.kind == "unsupported"
    assert "tvm_builtin_pointer_offset" in finding.message
