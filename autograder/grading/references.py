"""Each reference solution's time and timeline, which students may have without its source.

`build` stores them in the package under a digest of everything that they depend on. Where the
masters are at hand, one that is missing or stale is computed on demand and cached.
"""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from autograder.compiler.assembly import can_assemble
from autograder.core.files import write_atomically
from autograder.core.findings import KernelError
from autograder.core.staleness import DECIDES_NO_TIME, digest_of, package_digest
from autograder.exercises import TOPICS, all_exercises, private
from autograder.exercises.spec import KernelExercise
from autograder.gpu import Bundle
from autograder.grading import children
from autograder.grading.cases import Case, plan
from autograder.grading.on_card import bundle_for
from autograder.grading.producing import produce, unpack
from autograder.grading.progress import Progress
from autograder.grading.report import Reference
from autograder.grading.timed import TimedRun
from autograder.lessons import Lesson, LessonError, lesson_of, load_answers
from autograder.timing.results import Estimate

FORMAT_VERSION = 2
DATA = Path(__file__).with_name("reference_data")


class NoReference(RuntimeError):
    """The course is at fault, not the answer."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]


def reference_for(
    exercise: KernelExercise,
    assembled: bool,
    master: Path | None = None,
    known: tuple[str, Estimate] | None = None,
) -> Reference:
    """Modelled as the answer was: with the assembler's register counts, or without.

    `known` is a kernel with its estimate, which saves the work if it is the reference itself.
    """
    lesson = master_of(exercise, master)
    digest = lesson and _digest(exercise, lesson)
    stored = _read(_stored_path(exercise))
    if stored and digest in (None, stored["digest"]):
        reference = Reference.from_json(stored["reference"])
        return reference if assembled else replace(reference, seconds=stored["without_assembly"])
    if not lesson:
        raise NoReference(f"This installation has no reference time for {exercise.id}.")
    name = f"{exercise.id}{'' if assembled else '-without-assembly'}.json"
    path = user_cache_path("tirx-course") / "references" / name
    cached = _read(path)
    if not cached or cached["digest"] != digest:
        kernel = reference_kernel(exercise, lesson)
        same = known and known[0] == kernel
        modelled = known[1] if known and same else _model(exercise, kernel, assembled)[0]
        cached = {"digest": digest, "reference": _public(modelled).to_json()}
        with contextlib.suppress(OSError):
            _write(path, cached)
    return Reference.from_json(cached["reference"])


def master_of(exercise: KernelExercise, master: Path | None = None) -> Lesson | None:
    with contextlib.suppress(LessonError):
        return Lesson(master) if master else lesson_of(exercise.id)
    return None


def reference_kernel(exercise: KernelExercise, lesson: Lesson) -> str:
    """The reference at the timed shape, serialised."""
    case = _timed(exercise)

    def build() -> str:
        return produce(exercise, load_answers(lesson.path)[exercise.id], case.shape, case.seed)

    with _blaming_the_reference(exercise), children.start(build, "Building it") as child:
        product = unpack(child.result(children.RUN_SECONDS))
        if product.finding:
            raise KernelError(product.finding)
    return product.payload


def stale_references() -> list[str]:
    """What is wrong with the stored references, in words. Nothing is built or modelled."""
    problems = [f"The reference data for {e.id} is missing or stale." for e in _stale()]
    return problems + [f"{path.name} is reference data for no exercise." for path in _orphans()]


def write_references() -> list[Path]:
    """Bring the stored references up to date. Gives the files that changed."""
    changed = _orphans()
    for path in changed:
        path.unlink()
    for exercise in _stale():
        changed.append(write_reference(exercise, lesson_of(exercise.id)))
    return changed


def write_reference(exercise: KernelExercise, lesson: Lesson) -> Path:
    """Store one reference, unless it is current."""
    path, digest = _stored_path(exercise), _digest(exercise, lesson)
    if _stored_digest(exercise) != digest:
        if not can_assemble():
            raise NoReference("Reference times need NVRTC, which this machine lacks.")
        with Progress() as progress:
            progress.show(f"Modelling the reference for {exercise.id}")
            assembled, without = _model(exercise, reference_kernel(exercise, lesson), True, False)
        stored = {
            "digest": digest,
            "without_assembly": _public(without).seconds,
            "reference": _public(assembled).to_json(),
        }
        _write(path, stored)
    return path


def write_bundles(arch: str) -> list[Path]:
    """Compile each reference that `arch` can run, so that a handout can measure against it."""
    if _stale() or not can_assemble():
        raise NoReference("Bundles need NVRTC, and reference data that `build` has made current.")
    folder = DATA / "bundles"
    folder.mkdir(exist_ok=True)
    (folder / ".gitignore").write_text("*\n")
    written = []
    for exercise in _kernel_exercises():
        path = _bundle_path(exercise, arch)
        if path and (
            bundle := bundle_for(arch, reference_kernel(exercise, lesson_of(exercise.id)))
        ):
            bundle.save(path)
            written.append(path)
    for stale in set(folder.glob(f"*.{arch}.bundle")) - set(written):
        stale.unlink()
    return written


def stored_bundle(exercise: KernelExercise, arch: str) -> Bundle | None:
    path = _bundle_path(exercise, arch)
    return Bundle.load(path) if path and path.exists() else None


def _bundle_path(exercise: KernelExercise, arch: str) -> Path | None:
    digest = _stored_digest(exercise)
    return DATA / "bundles" / f"{exercise.id}.{digest}.{arch}.bundle" if digest else None


def _stored_path(exercise: KernelExercise) -> Path:
    topic = exercise.id.partition(".")[0]
    folder = None if topic in TOPICS else private.folder_of(topic)
    return (folder or DATA) / f"{exercise.id}.json"


def _stored_digest(exercise: KernelExercise) -> str | None:
    stored = _read(_stored_path(exercise))
    return stored["digest"] if stored else None


def _kernel_exercises() -> list[KernelExercise]:
    return [exercise for exercise in all_exercises() if isinstance(exercise, KernelExercise)]


def _stale() -> list[KernelExercise]:
    return [e for e in _kernel_exercises() if _stored_digest(e) != _digest(e, lesson_of(e.id))]


def _orphans() -> list[Path]:
    ids = {exercise.id for exercise in _kernel_exercises()}
    return sorted(path for path in DATA.glob("*.json") if path.stem not in ids)


def _timed(exercise: KernelExercise) -> Case:
    return next(case for case in plan(exercise) if case.timed)


def _model(exercise: KernelExercise, kernel: str, *assembled: bool) -> list[Estimate]:
    """An estimate for each of `assembled`, made side by side."""
    with _blaming_the_reference(exercise), contextlib.ExitStack() as stack:
        start = partial(TimedRun, exercise, _timed(exercise), kernel)
        runs = [stack.enter_context(start(each)) for each in assembled]
        estimates = [run.result()[0] for run in runs]
        for finding in (finding for estimate in estimates for finding in estimate.findings):
            raise KernelError(finding)
    return estimates


@contextlib.contextmanager
def _blaming_the_reference(exercise: KernelExercise) -> Iterator[None]:
    try:
        yield
    except KernelError as error:
        raise NoReference(f"The reference for {exercise.id} fails: {error.finding}") from None


def _public(modelled: Estimate) -> Reference:
    return Reference(
        modelled.gpu,
        float(f"{modelled.seconds:.6g}"),
        [replace(span, location=None) for span in modelled.timeline],
        {unit: round(float(share), 3) for unit, share in modelled.utilisation.items()},
    )


def _digest(exercise: KernelExercise, lesson: Lesson) -> str:
    """Of the master's code, the timed case, and the package but for the other topics."""
    run = [c for c in lesson.cells if c.kind == "code" and c.role not in ("explore", "test")]
    topics = [topic for topic in TOPICS if topic != exercise.id.partition(".")[0]]
    others = (f"exercises/{topic}{ending}" for topic in topics for ending in (".py", "/*"))
    package = package_digest((*DECIDES_NO_TIME, *others))
    return digest_of([*(cell.source for cell in run), repr(_timed(exercise)), package])


def _read(path: Path) -> dict[str, Any] | None:
    with contextlib.suppress(OSError, ValueError, TypeError, LookupError):
        stored = json.loads(path.read_text(encoding="utf-8"))
        if stored["version"] == FORMAT_VERSION and stored["digest"]:
            Reference.from_json(stored["reference"])
            return dict(stored)
    return None


def _write(path: Path, stored: dict[str, Any]) -> None:
    text = json.dumps({"version": FORMAT_VERSION} | stored, separators=(",", ":"))
    write_atomically(path, f"{text}\n")
