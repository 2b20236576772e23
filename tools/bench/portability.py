"""Which cards each module's reference kernels assemble for and fit on."""

import re
from collections import defaultdict
from functools import partial
from typing import Any

from autograder.compiler.assembly import assemble, generate
from autograder.compiler.serialise import load
from autograder.core.cards import shared_limit
from autograder.core.findings import KernelError
from autograder.core.isolation import isolated
from autograder.exercises import all_exercises
from autograder.exercises.spec import KernelExercise
from autograder.grading.references import reference_kernel
from autograder.lessons import lesson_of
from tools.bench import DOCS, markdown_table

TITLE = "Cards that the references assemble for"
SUBJECTS = "topics or exercises"
CARDS = {
    "sm_80": "A100",
    "sm_89": "RTX 40",
    "sm_120a": "RTX 50",
    "sm_121a": "DGX Spark",
    "sm_90a": "H100, H200",
    "sm_100a": "B200",
}
_ONE_ARCHITECTURE = re.compile(r"\b(tcgen05|wgmma)\.(?:mma|alloc)")
_IN_README = re.compile(r"(?s)(?<=<!-- cards -->\n).*?(?=<!-- end -->)")


def obstacle(kernel: Any, arch: str) -> str:
    """Why a card of `arch` cannot run the kernel, if it cannot."""
    try:
        shared = assemble(kernel, arch).shared_bytes
    except KernelError as error:
        return error.finding.message.strip().splitlines()[0][:200]
    return f"needs {shared:,} bytes of shared memory" if shared > shared_limit(arch) else ""


def _obstacles(exercise: KernelExercise) -> dict[str, str]:
    kernel = load(reference_kernel(exercise, lesson_of(exercise.id)))
    if found := _ONE_ARCHITECTURE.search(generate(kernel, exercise.arch)[0]):
        return {arch: f"uses {found[1]}" for arch in CARDS if arch != exercise.arch}
    # Every check assembles for the exercise's own card.
    tried = {arch: obstacle(kernel, arch) for arch in CARDS if arch != exercise.arch}
    return {arch: reason for arch, reason in tried.items() if reason}


def run(*subjects: str) -> dict[str, Any]:
    chosen = [
        exercise
        for exercise in all_exercises()
        if isinstance(exercise, KernelExercise)
        and (not subjects or {exercise.id, exercise.id.partition(".")[0]} & {*subjects})
    ]
    return {
        exercise.id: {
            "module": lesson_of(exercise.id).module,
            "obstacles": isolated(partial(_obstacles, exercise), exercise.id, 1200),
        }
        for exercise in chosen
    }


def by_module(result: dict[str, Any]) -> str:
    modules = defaultdict(list)
    for row in result.values():
        modules[row["module"]].append(row["obstacles"])
    rows = []
    for module, kernels in sorted(modules.items()):
        counts = [sum(arch not in obstacles for obstacles in kernels) for arch in CARDS]
        words = [{0: "", len(kernels): "all"}.get(count, count) for count in counts]
        rows.append([module.partition("_")[0], len(kernels), *words])
    return markdown_table(("Module", "Kernels", *CARDS.values()), rows)


def table(result: dict[str, Any]) -> str:
    left_out = [
        [f"`{name}`", row["obstacles"]["sm_120a"]]
        for name, row in result.items()
        if row["module"][:1] in "123" and "sm_120a" in row["obstacles"]
    ]
    return "\n\n".join(
        [
            "The README's table of cards counts the references that NVRTC assembles at their timed "
            "shape, within the card's shared memory. Kernels with `tcgen05` or `wgmma` are tried "
            "only for their own card. Of modules 1 to 3, an RTX 50 lacks these:",
            markdown_table(("Exercise", "Why"), left_out),
        ]
    )


def draw(result: dict[str, Any]) -> None:
    readme = DOCS.parent / "README.md"
    text = _IN_README.sub(lambda _: by_module(result) + "\n", readme.read_text(encoding="utf-8"))
    readme.write_text(text, encoding="utf-8")
