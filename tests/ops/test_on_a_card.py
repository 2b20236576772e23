"""A prepared call against the stand-in driver, and what was recorded on a real card."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# The stand-in's device memory is the host's, so CPU tensors can play CUDA's.
SCRIPT = """
import types, torch
from cuda.bindings import driver
from autograder.core.launch_plan import LaunchPlan, Operand, Parameter
from autograder.gpu import Bundle
from autograder.ops import cuda_calls
from sitecustomize import OK, card

driver.cuCtxGetCurrent = driver.cuCtxPushCurrent = driver.cuCtxPopCurrent = lambda *_: (OK, 1)
torch.cuda.init, torch._C._cuda_getCurrentRawStream = lambda: None, lambda index: 77
buffers = [Parameter(name, "buffer", "float32", ["n"]) for name in "XY"]
plan = LaunchPlan(
    "accumulate_kernel",
    [*buffers, Parameter("factor", "scalar", "float32")],
    [Operand(parameter=0), Operand(parameter=1), Operand("factor", "float32")],
    [["FloorDiv", "n", 4], 1, 1], [32, 1, 1], [1, 1, 1],
)
loaded = cuda_calls.Loaded(Bundle("sm_90a", plan, b""), types.SimpleNamespace(index=0))
calls = {n: cuda_calls.Call(loaded, [torch.ones(n), torch.ones(n), 3.0]) for n in (8, 16, 0)}
for n in (8, 16, 8, 0):
    x, y = torch.randn(n), torch.ones(n)
    card.memory |= {t.data_ptr(): t.numpy() for t in (x, y)}
    calls[n]([x, y, 3.0])
    assert torch.equal(y, 1 + 3 * x)
assert int(calls[8]._launches[0]._function.config.hStream) == 77
"""


@pytest.mark.slow
def test_each_call_has_its_own_addresses_and_grid_on_torchs_stream(tmp_path):
    pytest.importorskip("cuda.bindings")
    paths = os.pathsep.join(map(str, [ROOT / "tests/gpu/fake_driver", ROOT]))
    settings = {"PYTHONPATH": paths, "FAKE_CARD_LOG": str(tmp_path / "log")}
    subprocess.run([sys.executable, "-c", SCRIPT], env=os.environ | settings, check=True)
    launches = map(json.loads, (tmp_path / "log").read_text().splitlines())
    assert [launch["grid"][0] for launch in launches] == [2, 4, 2]


def test_the_recorded_run_matched_torch_and_kept_up_with_triton():
    record = json.loads((ROOT / "docs/results/torch_ops.json").read_bytes())
    for name in ("gemm", "attention", "rmsnorm"):
        assert {"eager", "compiled", "graph"} <= set(record["errors"][name])
        assert record["host_microseconds"][name] <= record["host_microseconds"]["Triton"]
    assert all(error < 2e-3 for ways in record["errors"].values() for error in ways.values())
