"""The ISA's rules for the narrow MMAs and the reducing copies, and their modelled times."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from tvm.script import tirx as T

from autograder import estimate, simulate
from autograder.compiler.lowering import lower
from tests.evidence import blackwell_moves, hopper_forms, tensor_core_forms
from tests.evidence.tensor_core_forms import B_MN_MAJOR, B_SCALES, FORMS, NEGATE_A, scale_bytes


@cache
def tensor_core():
    return lower(tensor_core_forms.kernel_for(1), "sm_100a")


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("N of 24", {"m": 32}, "no 32x24 MMA"),
        ("int8", {"n": 40}, "no 128x40 MMA"),
        ("int8", {"flags": NEGATE_A}, "cannot negate"),
        ("fp8 MN-major", {"n": 24}, "no 128x24 MMA"),
        ("fp6 by fp4", {"flags": B_MN_MAJOR}, "e2m1 must be K-major"),
        ("fp16 sums", {"types": "f16 bf16 bf16"}, "bf16 into f16"),
        ("tf32 MN-major", {"swizzle": 2}, "32-byte swizzle atoms"),
        ("tf32 from TMEM", {"types": "f16 tf32 tf32"}, "names a type"),
        ("nvfp4", {"m": 256}, "no 256x64 MMA"),
        ("nvfp4", {"flags": scale_bytes(2, 0)}, "multiples of 4"),
        ("nvfp4", {"flags": 1 << 31}, "needs sm_103a"),
        ("mxfp4", {"flags": 0}, "e4m3 scale for every 32"),
        ("ws of 64 rows", {"n": 32}, "no 64x32 MMA"),
        ("ws of 32 rows", {"mask": 17 << 56}, "at most 16"),
    ],
)
def test_a_form_that_the_isa_lacks_is_named(name, changes, words):
    (finding,) = simulate(tensor_core(), *replace(FORMS[name], **changes).arguments()).findings
    assert finding.kind == "invalid-instruction" and words in finding.message


def test_b_s_scales_must_be_in_every_quarter_of_the_lanes():
    arguments = FORMS["nvfp4"].arguments()
    arguments[2][0, B_SCALES, 32:] = 0
    (finding,) = simulate(tensor_core(), *arguments).findings
    assert finding.rule == "scale-copies"


def split_k(second):
    """CTA 0 adds its tile to Y, and CTA 1 does `second`."""
    add = "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32"
    spelt = {"add": add, "store": "cp.async.bulk.global.shared::cta.bulk_group"}[second]

    @T.prim_func
    def kernel(X: T.Buffer((2, 32), "float32"), Y: T.Buffer((32,), "float32")):
        T.device_entry()
        cta = T.cta_id([2])
        t = T.thread_id([32])
        tile = T.alloc_buffer((32,), "float32", scope="shared")
        tile[t] = X[cta, t]
        T.ptx["fence.proxy.async.shared::cta"]()
        T.cuda.cta_sync()
        if t == 0:
            if cta == 0:
                T.ptx[add](Y.ptr_to([0]), tile.ptr_to([0]), T.uint32(128))
            else:
                T.ptx[spelt](Y.ptr_to([0]), tile.ptr_to([0]), T.uint32(128))
            T.ptx["cp.async.bulk.commit_group"]()
            T.ptx["cp.async.bulk.wait_group"](0)

    return lower(kernel, "sm_100a")


def test_reductions_need_no_order_among_themselves_but_race_with_a_store():
    x, y = np.arange(64, dtype=np.float32).reshape(2, 32), np.ones(32, np.float32)
    assert simulate(split_k("add"), x, y).findings == []
    np.testing.assert_array_equal(y, 1 + x.sum(axis=0))
    assert [finding.kind for finding in simulate(split_k("store"), x, y).findings] == ["race"]


def test_a_tensor_map_s_elements_must_suit_its_reduction():
    kernel = lower(hopper_forms.box_reduction("max", "float32"), "sm_90a")
    (finding,) = simulate(
        kernel, np.zeros((2, 1024), np.uint32), np.zeros(1024, np.uint32)
    ).findings
    assert "cannot `max` elements of float32" in finding.message


@pytest.mark.slow
@pytest.mark.parametrize("name", blackwell_moves.FORMS)
def test_the_time_model_moves_the_bytes_that_the_simulator_does(name):
    kernel, arguments = lower(blackwell_moves.FORMS[name](), "sm_100a"), blackwell_moves.arguments()
    modelled, run = estimate(kernel, *arguments), simulate(kernel, *arguments)
    assert not modelled.findings and modelled.seconds > 0
    assert {name: modelled.counters[name] for name in run.counters} == run.counters
