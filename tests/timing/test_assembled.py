"""The model's habits against the assembler's, as `nvdisasm` shows them, and against an H100."""

import re

import pytest

from autograder import estimate
from autograder.compiler.assembly import assemble, can_assemble
from autograder.compiler.disassembly import sass
from autograder.compiler.lowering import lower
from autograder.compiler.program import Instruction, Loop, walk
from autograder.isa import memory
from tests.evidence import unit_probes
from tools.timing.measured import hopper_rows
from tools.timing.rows import errors


@pytest.mark.skipif(not can_assemble(), reason="needs NVRTC")
@pytest.mark.parametrize("how", ["plain", "run-time", "while"])
def test_loops_are_unrolled_as_the_assembler_unrolls_them(how):
    kernel = unit_probes.guarded(how, 256, 64)
    listing = sass(assemble(kernel, "sm_90a").cubin)
    loops = re.findall(r"(?ms)^(\.L_x_\d+):$(?=(.*?)BRA `\(\1\))", listing)
    loop = next(s for s in lower(kernel, "sm_90a").body if isinstance(s, Loop))
    loads = sum(isinstance(s, Instruction) and s.record in memory.LOAD for s in walk(loop.body))
    assert loads == max(body.count("LDG") for _, body in loops)


@pytest.mark.parametrize(
    "name",
    [
        "adds-float32-32-1-0-32-1",
        "adds-int32-1-1-0-32-8",
        "arithmetic-fma-float64-1056-256-512",
        "clusters-2-2-128-100-0",
        "fences-1-100",
        "guarded-chosen-256-64",
        "local_arrays-16-64-True-1056",
        "bulk_writes-True-1048576-64",
        "chained-9-1024-plain",
        "chained-9-1024-dependent",
        "warpgroup_products-e4m3-128",
    ],
)
def test_a_probe_takes_as_long_as_on_an_h100(name):
    rows = hopper_rows("probes", only=[name])
    assert max(errors(rows)) < 0.25, rows


def test_an_estimate_says_what_no_card_has_checked():
    program = lower(unit_probes.adds("float32", 32, 1, 0, 32, 1), "sm_100a")
    assert "Not checked on a card: the speed of atomics" in repr(estimate(program))
    assert not estimate(unit_probes.adds("float32", 32, 1, 0, 32, 1), gpu="H100").unchecked
