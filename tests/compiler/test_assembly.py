import pytest
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder.compiler import nvrtc
from autograder.compiler.assembly import assemble, can_assemble
from autograder.core.findings import KernelError

pytestmark = pytest.mark.skipif(not can_assemble(), reason="NVRTC has no build for this platform")


def reverse(words):
    @T.prim_func
    def kernel(A: T.Buffer((words,), "float16")):
        T.device_entry()
        cta = T.cta_id([3])
        thread = T.thread_id([128])
        staged = T.alloc_shared((words,), "float16")
        for i in range(words // 128):
            staged[i * 128 + thread] = A[i * 128 + thread]
        T.cuda.cta_sync()
        A[T.cuda.thread_rank()] = staged[words - 1 - thread]

    return kernel


def refusal(kernel, arch="sm_90a"):
    with pytest.raises(KernelError) as caught:
        assemble(kernel, arch)
    return caught.value.finding


@pytest.mark.parametrize("arch", ["sm_75", "sm_90a", "sm_100a"])
def test_a_cubin_comes_with_its_resources_and_plan(arch):
    assembly = assemble(reverse(256), arch)
    assert assembly.cubin.startswith(b"\x7fELF")
    assert f".target {arch}" in assembly.ptx
    assert (assembly.shared_bytes, assembly.spill_bytes) == (512, 0)
    assert 4 < assembly.registers < 32
    assert (assembly.plan.grid, assembly.plan.block) == ([3, 1, 1], [128, 1, 1])


def test_a_rounding_mode_that_tvm_would_drop_is_refused():
    @T.prim_func
    def kernel(A: T.Buffer((2,), "float32")):
        T.device_entry()
        thread = T.thread_id([1])
        x = T.alloc_local((2,), "float32")
        Tx.copy(x, A)
        Tx.add(x, x, T.float32(1), rounding_mode="rm")
        Tx.copy(A, x)

    assert "add.rm" in assemble(kernel, "sm_100a").ptx
    assert "`rounding_mode` on sm_90a" in refusal(kernel).message


def test_spills_are_reported():
    @T.prim_func
    def kernel(A: T.Buffer((128, 1024), "float32")):
        T.device_entry()
        T.attr({"tirx.launch_bounds_min_blocks_per_sm": 1})
        cta = T.cta_id([1])
        thread = T.thread_id([1024])
        held = T.alloc_local((128,), "float32")
        for i in T.unroll(128):
            held[i] = A[i, thread]
        T.cuda.cta_sync()
        for i in T.unroll(128):
            A[i, 1023 - thread] = held[i]

    assembly = assemble(kernel, "sm_90a")
    assert assembly.registers <= 64
    assert assembly.spill_bytes >= (128 - 64) * 4


def test_too_much_shared_memory_is_a_short_finding():
    finding = refusal(reverse(128 * 1024))
    assert finding.kind == "resources"
    assert "too much shared data" in finding.message


def test_an_instruction_of_another_card_is_named():
    @T.prim_func
    def kernel():
        T.device_entry()
        cta = T.cta_id([1])
        thread = T.thread_id([128])
        T.ptx["wgmma.fence.sync.aligned"]()

    finding = refusal(kernel, "sm_100a")
    assert finding.kind == "compile-error"
    assert "wgmma.fence" in finding.message
    assert len(finding.message) < 400


def test_host_code_is_refused():
    @T.prim_func
    def kernel(A: T.Buffer((32,), "float32")):
        T.call_packed("anything")
        T.device_entry()
        cta = T.cta_id([1])
        thread = T.thread_id([32])
        A[thread] = 1.0

    assert "Only tensor-map set-up" in refusal(kernel).message
    assert "not NoneType" in refusal(None).message


def test_cuda_that_needs_the_real_headers_gets_them():
    source = """#include <cuda/std/type_traits>
    extern "C" __global__ void k(int* x) { *x = cuda::std::is_integral<int>::value; }"""
    assert nvrtc.compile_cuda(source, "sm_90a").cubin


def test_without_nvrtc_the_error_says_so(monkeypatch):
    monkeypatch.setattr(nvrtc, "version", lambda: None)
    assert not can_assemble()
    assert "NVRTC" in refusal(reverse(128)).message
