"""Bundle every reference kernel that a card can run."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autograder.compiler.serialise import load
from autograder.core.findings import KernelError
from autograder.exercises import all_exercises
from autograder.exercises.serving.decode.problem import MODEL
from autograder.exercises.spec import KernelExercise, Shape
from autograder.gpu.jobs import Job
from autograder.grading.measuring import bundle
from autograder.grading.producing import produce, unpack
from autograder.lessons import lesson_of, load_answers

Edits = Sequence[tuple[str, str]]

_SDPA = ["SDPA cuDNN", "SDPA flash"]
_SDPA_DECODE = [f"{name} decode" for name in _SDPA]
RIVALS = {
    "memory.transpose": ["torch copy"],
    "memory.wide_copy": ["torch copy"],
    "memory.tuned_copy": ["torch copy"],
    "memory.rmsnorm": ["torch copy"],
    "hopper.pipeline": ["torch.mm"],
    "hopper.specialise": ["torch.mm"],
    "hopper.cluster": ["torch.mm"],
    "hopper.attention": _SDPA,
    "hopper.ping_pong": _SDPA,
    "precision.quantise": ["torch clone"],
    "precision.hopper": ["torch._scaled_mm"],
    "serving.gemv": ["torch.mm"],
    "serving.split_cluster": ["torch.mm"],
    "serving.stream_k": ["torch.mm"],
    "serving.decode": _SDPA_DECODE,
    "serving.dependent": _SDPA_DECODE,
}
_GEMM_SIZES = [(2048,) * 3, (4096,) * 3, (8192,) * 3, (4096, 14336, 4096)]
_DECODE_SIZES = [(4, 4096), (32, 4096), (1, 65536)]  # requests and keys
_DECODES: dict[str, Shape] = {
    f"{n}x{keys}": {**MODEL, "_requests": n, "_keys": keys} for n, keys in _DECODE_SIZES
}
# Tokens, N and K, with the splits that fill a card
_SKINNY_LAYERS = [(tokens, 4096, 4096, 2) for tokens in (16, 64, 128)]
_SKINNY_LAYERS += [(tokens, 128, 65536, 64) for tokens in (16, 128)] + [(128, 1024, 8192, 8)]


def _split(most: int) -> dict[str, Shape]:
    return {
        f"{m}x{n}x{k}": {"N": n, "K": k, "rows": m, "_tokens": m, "splits": min(splits, most)}
        for m, n, k, splits in _SKINNY_LAYERS
    }


# Shapes that a reference is timed at in place of its exercise's one
SHAPES: dict[str, dict[str, Shape]] = {
    "hopper.cluster": {
        f"{dtype}-{m}x{n}x{k}": {"M": m, "N": n, "K": k, "dtype": dtype}
        for dtype in ("float16", "bfloat16")
        for m, n, k in _GEMM_SIZES
    },
    "hopper.ping_pong": {
        f"{tokens}{'-causal' * causal}": {
            "heads": 2**18 // tokens,
            "kv_heads": 2**18 // tokens,
            "tokens": tokens,
            "causal": causal,
        }
        for tokens in (4096, 8192)
        for causal in (False, True)
    },
    "precision.hopper": {str(size): dict.fromkeys("MNK", size) for size in (4096, 8192)},
    "serving.split_atomics": _split(64),
    "serving.split_tma": _split(64),
    "serving.split_cluster": _split(8),
    "serving.decode": _DECODES,
    "serving.dependent": _DECODES,
    "serving.paged": {
        **{f"{n}x{keys}": {**MODEL, "_lengths": [keys] * n} for n, keys in _DECODE_SIZES},
        "ragged": {**MODEL, "_lengths": [round(26_500 * 0.8**n) for n in range(32)]},
    },
}
# Shapes that it is timed at as well, large enough that the launch does not count
LARGE: dict[str, Shape] = {
    "memory.transpose": {"m": 8192, "n": 8192},
    "memory.wide_copy": {"n": 69_206_016},
    "memory.tuned_copy": {"n": 69_206_016, "ctas": 264, "depth": 8},
    "memory.rmsnorm": {"rows": 32768, "width": 4096},
    "precision.quantise": {"blocks": 8192 * 16384 // 32},
}
# Slower answers whose cost a lesson quotes, as edits to the master
FOILS: dict[str, dict[str, Edits]] = {
    "memory.transpose": {"conflicted": [("(64, 65)", "(64, 64)")]},
    "serving.stream_k": {
        "whole-tiles": [
            ("min(sms, total)", "N // TILE"),
            ('["partials"], zeroed=["ready"]', '["partials", "ready"]'),
        ]
    },
    "serving.prologue": {
        "ordinary": [("kernel.with_attr(DEPENDENT) for", "kernel for")],
        "waits-first": [
            (
                "    fill_ring(warp, keys)\n    launch_dependents()\n    wait_for_launch_ahead()\n",
                "    launch_dependents()\n    wait_for_launch_ahead()\n    fill_ring(warp, keys)\n",
            )
        ],
    },
    "precision.hopper": {
        "rolled": [
            ("cta.blocks // 4", "cta.blocks"),
            ("_block in T.unroll(4)", "_block in T.unroll(1)"),
        ]
    },
}


@dataclass(frozen=True)
class Trial:
    name: str
    exercise: KernelExercise
    shape: Shape
    edits: Edits = ()

    def kernel(self, sms: int) -> Any:
        exercise = self.exercise
        builder = load_answers(lesson_of(exercise.id).path, edits=self.edits)[exercise.id]
        product = unpack(produce(exercise, builder, {"sms": sms, **self.shape}, 0))
        if product.finding:
            raise KernelError(product.finding)
        return load(product.payload)


def trials(only: Sequence[str] = ()) -> Iterator[Trial]:
    """`only` lists topics or exercise ids."""
    for exercise in all_exercises():
        wanted = not only or {exercise.id, exercise.id.partition(".")[0]} & set(only)
        if not (wanted and isinstance(exercise, KernelExercise)):
            continue
        shapes = SHAPES.get(exercise.id, {"": exercise.timed})
        for label, shape in shapes.items():
            yield Trial(f"{exercise.id}-{label}".rstrip("-"), exercise, shape)
        if exercise.id in LARGE:
            yield Trial(f"{exercise.id}-large", exercise, LARGE[exercise.id])
        for label, edits in FOILS.get(exercise.id, {}).items():
            yield Trial(f"{exercise.id}-{label}", exercise, next(iter(shapes.values())), edits)


def pack_references(folder: Path, arch: str, sms: int, only: Sequence[str] = ()) -> int:
    """Write a job for each reference that assembles for `arch`, and count them."""
    packed = 0
    for trial in trials(only):
        kernel, exercise = trial.kernel(sms), trial.exercise
        try:
            bundled = bundle(kernel, arch)
        except KernelError:
            if exercise.arch == arch:
                raise
            print(f"{trial.name}: skipped, it needs {exercise.arch}", file=sys.stderr)
            continue
        rivals = RIVALS.get(exercise.id, [])
        job = Job(bundled, rivals=rivals, exercise=exercise.id, shape=dict(trial.shape))
        job.save(folder / f"{trial.name}.job")
        packed += 1
    return packed
