"""Runs the course's kernels through `to_torch` on a Hopper card, and times a call beside Triton's.

    ./run python -m tools.record.torch_ops pack BUNDLES
    python3 -m tools.record.torch_ops take BUNDLES docs/results/torch_ops.json

The second runs on the card's machine. It needs a CUDA torch and Triton, but not TVM.
"""

import json
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import cycle
from pathlib import Path
from statistics import median
from typing import NamedTuple

import torch
from torch.nn.functional import rms_norm, scaled_dot_product_attention

from autograder import to_torch
from autograder.gpu import Bundle

CALLS, ROUNDS = 200, 31  # few enough calls that the card's queue never fills


class Subject(NamedTuple):
    inputs: Sequence[tuple[int, ...]]
    expected: Callable[..., torch.Tensor]
    dtype: torch.dtype = torch.float16
    scalars: tuple[float, ...] = ()


def _attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


SUBJECTS = {
    "gemm": Subject([(1024, 512), (2048, 512)], lambda a, b: a @ b.T),
    "attention": Subject([(8, 1024, 128), (2, 1024, 128), (2, 1024, 128)], _attention),
    "rmsnorm": Subject([(512, 4096), (4096,)], lambda x, w: rms_norm(x, w.shape, w, 1e-5)),
    # Sizes from the arguments, and a workspace that must start as zeros
    "softmax": Subject([(1001, 32)], lambda x: (x / 2).softmax(1), torch.float32, (2.0,)),
    "ticketed_sum": Subject([(40, 64)], lambda x: x.sum()[None], torch.float32),
}


def pack(folder: Path) -> None:
    from autograder.grading.measuring import bundle
    from tests.launches import kernels
    from tools.figures.sources import names_beside

    folder.mkdir(parents=True, exist_ok=True)
    for name, kernel in {
        "gemm": names_beside("hopper.cluster")["clustered"](1024, 2048, 512),
        "attention": names_beside("hopper.ping_pong")["ping_pong"](8, 2, 1024, True),
        "rmsnorm": names_beside("memory.rmsnorm")["rmsnorm"](512, 4096),
        "softmax": kernels.softmax,
        "ticketed_sum": kernels.last_cta_sums(40),
    }.items():
        bundle(kernel, "sm_90a").save(folder / f"{name}.bundle")


def fresh_inputs(subject: Subject) -> list[torch.Tensor]:
    return [torch.randn(shape, dtype=subject.dtype, device="cuda") for shape in subject.inputs]


def errors_of(name: str, bundle: Bundle, subject: Subject) -> dict[str, float]:
    """The worst error in each way of calling, as a share of the largest expected value."""
    op, like = to_torch(bundle), subject.expected(*fresh_inputs(subject))
    op.register(f"course::{name}", [p.name for p in bundle.plan.parameters if p.shape][-1])

    def function(*inputs: torch.Tensor) -> torch.Tensor:
        # With work of torch's on either side, so that a wrong stream or order shows
        out = torch.full_like(like, torch.nan)
        op(*(x * 0.5 for x in inputs), out, *subject.scalars)
        return out * 2

    def on_a_side_stream(*inputs: torch.Tensor) -> torch.Tensor:
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(20_000_000)
            return function(*inputs)

    def in_a_graph(*inputs: torch.Tensor) -> torch.Tensor:
        static, graph = fresh_inputs(subject), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            out = function(*static)
        graph.replay()
        torch._foreach_copy_(static, inputs)
        graph.replay()
        torch.cuda.synchronize()
        return out.clone()

    ways = {
        "eager": function,
        "side stream": on_a_side_stream,
        "other thread": lambda *inputs: ThreadPoolExecutor().submit(function, *inputs).result(),
        "compiled": torch.compile(function, fullgraph=True, dynamic=False),
        "graph": in_a_graph,
    }
    errors = {}
    for way, run in ways.items():
        inputs = fresh_inputs(subject)
        got = run(*inputs)
        torch.cuda.synchronize()
        expected = subject.expected(*(x.double() * 0.5 for x in inputs)) * 2
        errors[way] = float((got - expected).abs().max() / expected.abs().max())
    return errors


def host_microseconds(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    """The median over rounds in which they take turns."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS + 1):
        for name, call in calls.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(CALLS):
                call()
            samples[name].append((time.perf_counter() - start) / CALLS * 1e6)
    return {name: round(median(times[1:]), 2) for name, times in samples.items()}


def in_turns(function: Callable[..., object], subject: Subject) -> Callable[[], object]:
    """Each call has other addresses than the one before it."""
    sets = [fresh_inputs(subject) for _ in range(3)]
    arguments = cycle([(*inputs, subject.expected(*inputs), *subject.scalars) for inputs in sets])
    return lambda: function(*next(arguments))


def triton_launch() -> Callable[..., object]:
    import triton

    global tl  # Triton looks names up in the module
    import triton.language as tl

    @triton.jit
    def add(a, b, c):  # type: ignore[no-untyped-def]
        i = tl.arange(0, 256)
        tl.store(c + i, tl.load(a + i) + tl.load(b + i))

    return lambda a, b, c: add[(1,)](a, b, c)


def take(folder: Path, result: Path) -> None:
    bundles = {name: Bundle.load(folder / f"{name}.bundle") for name in SUBJECTS}
    calls = {name: in_turns(to_torch(bundles[name]), s) for name, s in SUBJECTS.items()}
    calls["Triton"] = in_turns(triton_launch(), SUBJECTS["rmsnorm"])
    record = {
        "card": torch.cuda.get_device_name(),
        "date": datetime.now(UTC).date().isoformat(),
        "torch": torch.__version__,
        "host_microseconds": host_microseconds(calls),
    }
    print(record, flush=True)
    record["errors"] = {name: errors_of(name, bundles[name], s) for name, s in SUBJECTS.items()}
    result.write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    (pack if sys.argv[1] == "pack" else take)(*map(Path, sys.argv[2:]))
