"""What the lesson on the compiler says of it is true."""

import re

import numpy as np
import pytest
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

from autograder import simulate
from autograder.compiler.assembly import can_assemble
from autograder.exercises import find
from autograder.exercises.layout.compiling import widest
from autograder.views.listing import generated_code
from tools.figures.sources import names_beside


@pytest.mark.parametrize("case", find("layout.copy_width").cases, ids=str)
def test_the_rule_for_a_copy_s_width_is_the_compiler_s(case):
    itemsize, pitch, first, count = case.values()
    dtype = f"int{8 * itemsize}"

    @T.prim_func
    def kernel(X: T.Buffer((32, pitch), dtype), Y: T.Buffer((32, count), dtype)):
        T.device_entry()
        T.cta_id([1])
        t = T.thread_id([32])
        mine = T.alloc_local((count,), dtype)
        Tx.copy(mine[:], X[t, first : first + count])
        Tx.copy(Y[t, :], mine[:])

    run = simulate(kernel, np.zeros((32, pitch), dtype), np.zeros((32, count), dtype))
    assert [u.width for u in run.usage if u.instruction == "ld.global"] == [widest(**case)]


@pytest.mark.skipif(not can_assemble(), reason="needs NVRTC")
def test_the_listings_hold_what_the_guide_points_at():
    text = repr(generated_code(names_beside("layout.copy_width")["round_trip"]))
    assert "f * 256 + tid * 8" in text
    assert re.findall(r"\t(ld.global|st.shared).v4.u32", text) == ["ld.global", "st.shared"] * 2
    assert re.findall(r"LDG.E.128|STS.128", text) == ["LDG.E.128"] * 2 + ["STS.128"] * 2
