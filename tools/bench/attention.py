"""The finished attention kernel beside the FA4 of `tirx-kernels`, and what each idea gains."""

import os
from functools import partial
from typing import Any

from autograder.core.errors import CommandError
from tools.bench import markdown_table

TITLE = "Attention"
HEADS = 32
# An exercise, and the edits to its master that take one idea out again.
WITHOUT: dict[str, tuple[Any, ...]] = {
    "ping-pong (the tiles in lockstep)": (
        "attention.ping_pong",
        ("        issue_scores(cta, 0, keys)\n", ""),
        ("issue_scores(cta, 1, keys)", "issue_scores(cta, 0, keys); issue_scores(cta, 1, keys)"),
    ),
    "lazy rescaling (every block rescales)": (
        "attention.ping_pong",
        ("return T.cuda.any_sync(0xFFFFFFFF, factor != 1)", "return True"),
    ),
    "mixed exp2 (no cubics)": ("attention.ping_pong", ("dtype, **tuning)\n", "dtype, cubics=0)\n")),
    "block skipping": (
        "attention.causal",
        ("ceil_div(self.visible_keys(last_token), TILE)", "ceil_div(self.kv_len, TILE)"),
    ),
    "head packing": (
        "attention.grouped",
        ("return self.heads // self.kv_heads", "return 1"),
        ("head // self.heads_per_tile()", "head * self.kv_heads // self.heads"),
    ),
    "the persistent schedule": (
        "attention.persistent",
        ("(Persistent(heads, k", "(Packed(heads, k"),
    ),
}


def run() -> dict[str, Any]:
    from importlib.util import find_spec

    from autograder.exercises.attention.kernels import EXERCISES
    from autograder.lessons import masters_folder

    if not (masters_folder() and find_spec("tirx_kernels")):
        raise CommandError("This benchmark needs the solutions and the `tirx-kernels` package.")
    steps = {exercise.id: course_kernel(exercise.id) for exercise in EXERCISES}
    gains = [
        {"idea": idea, "exercise": exercise_id, **course_kernel(exercise_id, edits)}
        for idea, (exercise_id, *edits) in WITHOUT.items()
    ]
    rivals = [side_by_side(tokens, causal) for tokens in (4096, 8192) for causal in (False, True)]
    return {"version": 1, "steps": steps, "gains": gains, "rivals": rivals}


def side_by_side(tokens: int, causal: bool) -> dict[str, Any]:
    from autograder.core.isolation import isolated

    sizes = {"heads": HEADS, "kv_heads": HEADS, "q_len": tokens, "kv_len": tokens}
    shape = sizes | {"dtype": "float16", "causal": causal}
    ours = course_kernel("attention.persistent", shape=shape)
    library = isolated(partial(_library_kernel, shape), "Modelling the library's FA4", 600)
    return {"tokens": tokens, "causal": causal, "ours": ours, "library": library}


def course_kernel(exercise_id: str, edits: Any = (), shape: Any = None) -> dict[str, Any]:
    """Model a solution, by default at its exercise's timed shape."""
    import torch

    from autograder.exercises.attention.kernels import EXERCISES
    from autograder.lessons import lesson_of, load_answers

    exercise = next(exercise for exercise in EXERCISES if exercise.id == exercise_id)
    sizes = {name: size for name, size in (shape or exercise.timed).items() if name[0] != "_"}
    build = load_answers(lesson_of(exercise_id).path, edits=edits)[exercise_id]
    arguments = exercise.arguments(sizes, torch.Generator().manual_seed(0))
    return _modelled(build(**sizes), list(arguments.values())) | {"shape": sizes}


def _library_kernel(shape: dict[str, Any]) -> dict[str, Any]:
    import torch

    from autograder.core.tensor_map import TensorMap
    from autograder.exercises.attention.problem import TILE, arguments

    os.environ.update(TIRX_PREPARE_CUDA_ARCH="sm_100a", TIRX_PREPARE_NUM_SMS="148")
    from tirx_kernels.ported.flashattention.flash_attention4 import get_kernel

    tokens, half = shape["q_len"], TILE // 2
    # It takes (token, head, d) tensors, and loads each row as two halves of 128 bytes.
    as_map = partial(
        TensorMap,
        box=(half, TILE, 2),
        dims=(half, tokens, 2 * HEADS),
        strides=(2 * HEADS * TILE, 2 * half),
        swizzle=128,
    )
    tensors = arguments(shape, torch.Generator().manual_seed(0)).values()
    q, k, v, out = (as_map(tensor.transpose(0, 1).contiguous()) for tensor in tensors)
    kernel = get_kernel(1, tokens, HEADS, HEADS, TILE, is_causal=shape["causal"])
    return _modelled(kernel, [q, q, k, k, v, v, out])


def _modelled(kernel: Any, arguments: list[Any]) -> dict[str, Any]:
    from autograder import estimate
    from autograder.compiler.assembly import assemble

    built = assemble(kernel, "sm_100a")
    modelled = estimate(kernel, *arguments, gpu="B200", resources=built)
    if modelled.findings:
        raise CommandError(str(modelled.findings[0]))
    return {"microseconds": round(modelled.seconds * 1e6, 1), "spill_bytes": built.spill_bytes}


def table(result: dict[str, Any]) -> str:
    def rival(row: dict[str, Any]) -> list[object]:
        ours, library = row["ours"]["microseconds"], row["library"]["microseconds"]
        mask = "causal" if row["causal"] else "none"
        return [row["tokens"], mask, ours, library, f"{ours / library - 1:+.1%}"]

    def step(name: str, row: dict[str, Any]) -> list[object]:
        sizes = ", ".join(f"{k}={v}" for k, v in row["shape"].items() if k != "dtype")
        return [name, sizes, row["microseconds"], row["spill_bytes"]]

    def gain(row: dict[str, Any]) -> list[object]:
        ratio = row["microseconds"] / result["steps"][row["exercise"]]["microseconds"]
        return [row["idea"], row["exercise"], row["microseconds"], f"{ratio:.2f}×"]

    parts = [
        "Every time is modelled on a B200, in fp16 with d = 128 and random inputs; none was "
        f"measured on one. The finished kernel and the FA4 of `tirx-kernels`, with {HEADS} heads:",
        markdown_table(
            ("Tokens", "Mask", "Course, µs", "tirx-kernels, µs", "Difference"),
            map(rival, result["rivals"]),
        ),
        "Each reference solution at its timed shape, assembled for sm_100a:",
        markdown_table(
            ("Exercise", "Shape", "µs", "Bytes spilled"),
            (step(name, row) for name, row in result["steps"].items()),
        ),
        "The same with one idea taken out:",
        markdown_table(("Without", "Exercise", "µs", "Time"), map(gain, result["gains"])),
    ]
    return "\n\n".join(parts)
