"""The formats agree with an independent source, and the tolerances miss no wrong scale."""

import ml_dtypes
import numpy as np
import pytest
import torch
from tvm.backend.cuda.tile_primitive.gemm_async.tcgen05 import sf_smem_layout

from autograder.exercises import find
from autograder.exercises.precision import formats
from autograder.exercises.precision.scale_layout import offsets
from autograder.grading.cases import Case
from autograder.grading.tensors import Arguments
from autograder.views.scale_explorer import scale_explorer

LONG = {"M": 256, "N": 256, "n": 256, "K": 4096}


def test_e2m1_rounds_as_ml_dtypes_does():
    values = np.arange(-6 * 16, 6 * 16 + 1) / 16
    codes = formats.e2m1_codes(torch.from_numpy(values))
    assert codes.tolist() == values.astype(ml_dtypes.float4_e2m1fn).view(np.uint8).tolist()
    assert formats.values_of(formats.packed(torch.arange(16))).equal(formats.E2M1_VALUES.double())


def test_the_tiled_order_is_the_compilers():
    layout, places = sf_smem_layout(256, 8, 4), offsets(256, 8)
    for row, column in np.ndindex(256, 8):
        assert int(layout.apply(8 * row + column)["m"]) == places[row, column]


def answered(name, shape):
    """Arguments whose outputs are the oracle's."""
    arguments = Arguments(find(f"precision.{name}"), Case(shape, seed=0))
    answer(arguments)
    return arguments


def answer(arguments):
    for name in arguments.exercise.outputs:  # the capstone's oracle keeps what is there, if right
        arguments.named[name].view(torch.uint8).zero_()
    expected = arguments.exercise.oracle(arguments.named, arguments.case.shape, slice(None))
    for name in arguments.exercise.outputs:
        arguments.named[name].copy_(expected[name])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "scales"),
    [
        *(("fp8_gemm", scales) for scales in ("SA", "SB")),
        *(("hopper", scales) for scales in ("SA", "SB")),
        *((name, scales) for name in ("mxfp8", "nvfp4", "nvfp4_gemm") for scales in ("SFA", "SFB")),
        *(("capstone", scales) for scales in ("SFA", "SFB1", "SFB2")),
    ],
)
def test_one_scale_that_is_too_small_is_rejected(name, scales):
    arguments = answered(name, LONG)
    assert not any(output.wrong.any() for output in arguments.outputs())
    flat = arguments.named[scales].view(-1)
    live = flat.nonzero().ravel()
    for at in live[torch.randperm(len(live), generator=torch.Generator().manual_seed(0))[:4]]:
        kept = flat[at].clone()
        # Results of four bits can hide one step of e4m3, so the capstone's scale is halved.
        steps = min(8, int(kept)) if name == "capstone" else 1
        flat[at] = kept * 7 / 8 if flat.is_floating_point() else kept - steps
        answer(arguments)
        flat[at] = kept
        assert any(output.wrong.any() for output in arguments.outputs()), int(at)


def test_the_capstone_has_zero_blocks_and_saturated_ones():
    exercise = find("precision.capstone")
    scales = answered("capstone", exercise.cases[1]).named["SFD"].float()
    assert (scales == 0).any() and 0 < (scales == 448).float().mean() < 0.1


@pytest.mark.slow
def test_the_explorer_finds_one_scale_in_each_memory():
    for scene in scale_explorer("NVFP4").scenes:
        choice = scene["choices"][70 * 32 + 21]
        (cell,) = choice["chosen"][1]
        assert scene["grids"][1]["cells"][cell][0] == "70,21"
        assert "byte 2665. Shared memory: stage 1, byte 617." in choice["text"]
        assert "lanes 6, 38, 70, 102, column 6, byte 1" in choice["text"]
    assert "MXFP8" in repr(scale_explorer("fp8"))
