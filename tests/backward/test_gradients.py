"""The backward exercises' inputs and tolerance, and the reference's distance from the library."""

import pytest
import torch

from autograder.compiler.assembly import can_assemble
from autograder.exercises.backward import problem
from tools.bench.backward import side_by_side


def shape_of(heads, q_len, kv_len, dtype, scores, causal=False):
    sizes = {"heads": heads, "kv_heads": 1, "q_len": q_len, "kv_len": kv_len}
    return sizes | {"dtype": dtype, "_scores": scores, "causal": causal}


def with_rounding(tensors, shape, delta_share=1.0):
    """A kernel's arithmetic at its coarsest, in which dS is made from the rounded weights."""
    dtype = tensors["Q"].dtype
    q, k, v, out, do = (tensors[name].float() for name in ("Q", "K", "V", "Out", "dO"))
    p = (problem.scores_of(q, k, shape) - tensors["LSE"][..., None]).exp().nan_to_num()
    p, delta = p.to(dtype).float(), delta_share * (do * out).sum(-1, keepdim=True)
    ds = (p * (do @ v.mT - delta)).to(dtype).float() / 128**0.5
    found = {"dQ": ds @ k, "dK": (ds.mT @ q).sum(0), "dV": (p.mT @ do).sum(0)}
    return {name: each.to(dtype).double() for name, each in found.items()}


def passes(shape, **slip):
    tensors = problem.after_forward(shape, torch.Generator().manual_seed(0))
    expected, bound = problem.Gradients(tensors, shape, slice(None)), problem.tolerance(shape)
    return all(
        torch.allclose(got, expected[name], bound.relative, bound.absolute)
        for name, got in with_rounding(tensors, shape, **slip).items()
    )


@pytest.mark.parametrize("scores", [problem.RANDOM, problem.WIDE])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("sizes", [(3, 250, 2), (1, 2, 380), (2, 200, 130)])
def test_rounding_stays_within_the_tolerance(sizes, dtype, scores):
    assert passes(shape_of(*sizes, dtype, scores))
    assert passes(shape_of(*sizes, dtype, scores, causal=True))


@pytest.mark.parametrize(("dtype", "share"), [("float16", 0.98), ("bfloat16", 0.9)])
def test_a_slightly_wrong_delta_does_not(dtype, share):
    assert not passes(shape_of(1, 128, 128, dtype, problem.WIDE), delta_share=share)


def test_wide_scores_leave_float32_on_both_sides():
    shape = shape_of(1, 2, 128, "float16", problem.WIDE)
    totals = problem.after_forward(shape, torch.Generator().manual_seed(0))["LSE"][0].exp()
    assert totals[0].isinf() and totals[1] < torch.finfo(torch.float32).tiny


@pytest.mark.slow
@pytest.mark.skipif(not can_assemble(), reason="needs NVRTC")
def test_finished_kernel_keeps_up_with_the_library():
    pytest.importorskip("tirx_kernels")
    times = side_by_side(8192, causal=False)
    assert sum(times["reference"]) <= 1.15 * sum(times["library"])
