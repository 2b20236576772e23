from tvm.script import tirx as T

from autograder import unsupported
from tests.launches import kernels


def test_every_gap_is_listed_with_its_line():
    cp_mask = "cp.async.bulk.global.shared::cta.bulk_group.cp_mask"

    @T.prim_func
    def kernel(Y: T.Buffer((32,), "uint32")):
        T.call_packed("my.callback")
        T.device_entry()
        cta = T.cta_id([1])
        t = T.thread_id([32])
        row = T.alloc_shared((4,), "uint32")
        Y[t] = T.cuda.func_call("mine", source_code="", return_type="uint32")
        if T.nvshmem.my_pe() == 0:
            T.ptx["multimem_st.global.b32"](Y.ptr_to([t]), T.uint32(1))
        Y[t] = T.cuda.mov_sreg(32, "pm0")
        T.ptx[cp_mask](Y.ptr_to([0]), row.ptr_to([0]), T.uint32(16), T.uint16(1))

    findings = unsupported(kernel)
    names = ["my.callback", "mine", "my_pe", "multimem", "pm0", "cp_mask"]
    assert len(findings) == len(names)
    for finding, name in zip(findings, names, strict=True):
        assert finding.kind == "unsupported"
        assert name in finding.message
        assert name in finding.locations[0].text
        assert f"line {finding.lines[0]}" in finding.message


def test_a_kernel_that_is_modelled_has_none():
    assert unsupported(kernels.row_pairs()) == []


def test_what_is_no_kernel_is_a_finding():
    assert "a function" in unsupported(kernels.rotation)[0].message
