"""B200 times that others have published, beside the model's."""

from functools import partial
from typing import Any

import numpy as np

from autograder.compiler.serialise import load
from autograder.exercises import find
from autograder.grading.producing import produce, unpack
from autograder.lessons import lesson_of, load_answers
from tests.simulator import production
from tools.timing.rows import Row, modelled_row

# Microseconds at fp16 4096^3 on a B200, from the book "Modern GPU Programming for MLSys" and from
# the reference times of CMU's assignment-tirx-gemm. Where both give one, the book's is first.
DESIGNS = {
    "gemm.tma": (490,),
    "gemm.pipeline": (272,),
    "gemm.persistent": (239,),
    "gemm.specialise": (230, 230),
    "gemm.deep_ring": (132,),
    "gemm.pair": (104, 116),
    "gemm.consumers": (94, 107),
}


def reference_kernel(exercise_id: str, shape: dict[str, Any]) -> Any:
    builder = load_answers(lesson_of(exercise_id).path)[exercise_id]
    return load(unpack(produce(find(exercise_id), builder, shape, 0)).payload).func


def makers_gemm(dtype: str, size: int) -> tuple[Any, list[Any]]:
    return production.gemm(dtype, size), []


def makers_attention(tokens: int, heads: int, kv_heads: int, causal: bool) -> tuple[Any, Any]:
    noise = np.random.default_rng(0).standard_normal(1_000_003).astype(np.float16)
    counts = enumerate((heads, kv_heads, kv_heads, heads))
    tensors = [np.resize(np.roll(noise, 777 * i), (tokens, count, 128)) for i, count in counts]
    return production.attention(tokens, heads, kv_heads, causal), production.attention_maps(
        *tensors
    )


# Microseconds on a B200, from bench_suite/baseline.md in tirx-kernels 0.1.2.post1
BASELINE = {
    "GEMM fp16 1024³": (partial(makers_gemm, "fp16", 1024), 6.6206),
    "GEMM bf16 4096³": (partial(makers_gemm, "bf16", 4096), 90.2884),
    "GEMM fp16 16384³": (partial(makers_gemm, "fp16", 16384), 5712.739),
    "FA4 1024 tokens, 32:4 heads": (partial(makers_attention, 1024, 32, 4, False), 19.326),
    "FA4 4096 tokens, 32:4 heads, causal": (partial(makers_attention, 4096, 32, 4, True), 112.3773),
    "FA4 8192 tokens, 32 heads": (partial(makers_attention, 8192, 32, 32, False), 770.2086),
}


def design_rows() -> list[Row]:
    cube = dict.fromkeys("MNK", 4096)
    return [
        modelled_row(name, reference_kernel(name, cube), "B200", times[0])
        for name, times in DESIGNS.items()
    ]


def baseline_rows() -> list[Row]:
    return [modelled_row(name, make(), "B200", time) for name, (make, time) in BASELINE.items()]
