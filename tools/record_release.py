"""Keeps what a release's users hold, for `tests/released` to open with every later version.

Run this file with that release's checkout first on `PYTHONPATH`, and name the archive to write:

    PYTHONPATH=CHECKOUT ./run python tools/record_release.py tests/released/0.1.0.tar.xz
"""

import contextlib
import inspect
import io
import json
import re
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages
from typing import Any

import nbformat

import autograder
from autograder.lessons import lesson_of, load_answers
from autograder.lessons.cells import grade_id
from autograder.lessons.masters import solution_of

ADD, TRANSPOSE = "memory.vector_add", "memory.transpose"
QUESTION = grade_id("question", "memory.first_kernels")
UNSYNCED = ("T.cuda.cta_sync()\n        for", "for")
# The modules that notebooks, the manual and classes' configurations import
PROMISED = re.compile(
    r"autograder(\.(kit\..*|views\.(accesses|attention|barrier_stepper|ladder|layout_explorer"
    r"|listing|probes|report|roofline|swizzle_explorer|timeline)|gpu|gpu\.jobs|measuring"
    r"|compiler\.assembly|timing|cli|exercises|exercises\.spec|lessons|grading"
    r"|exercises\.layout\.(mappings|placement)|classroom\.plugins))"
)


def command(*arguments: object) -> None:
    assert import_module("autograder.cli").main(list(map(str, arguments))) == 0


def work_in(path: Path, solved: Sequence[str], reply: str) -> None:
    notebook = nbformat.read(path, 4)
    cells = {cell.id: cell for cell in notebook.cells}
    for exercise in solved:
        answer = lesson_of(exercise).cell("answer", exercise)
        assert answer
        cells[grade_id("answer", exercise)].source = solution_of(answer.source) + "  # mine"
    cells[QUESTION].source = reply
    notebook.cells.insert(3, nbformat.v4.new_markdown_cell("My note: naïve → 2× slower"))
    nbformat.write(notebook, path)


def personal_copy_and_report() -> None:
    command("init", "copy")
    lesson = lesson_of(ADD).notebook
    work_in("copy" / lesson, [ADD, TRANSPOSE], "Two wavefronts.")
    with contextlib.chdir("copy"):
        answers = load_answers(lesson)
        reports = [autograder.check(exercise, answers[exercise]) for exercise in (ADD, TRANSPOSE)]
        autograder.hint(TRANSPOSE)
        master = Path(shutil.copy(lesson_of(ADD).path, ".")).resolve()
        racy = load_answers(master, edits=[UNSYNCED])
        master.unlink()
        reports.append(autograder.check(TRANSPOSE, racy[TRANSPOSE]))
    stored = json.dumps([report.to_json() for report in reports])
    Path("reports.json").write_text(stored.replace(f"{Path.cwd()}/", ""))


def graded_class() -> None:
    from nbgrader.api import Gradebook

    name = lesson_of(ADD).notebook
    command("class", "init", "class", "--lessons", "first_kernels", "--due", "week01=2026-12-01")
    for student, solved in {"whole": [ADD, TRANSPOSE], "half": [ADD]}.items():
        folder = Path("class/submitted", student, "week01")
        folder.mkdir(parents=True)
        work_in(Path(shutil.copy(f"class/release/week01/{name.name}", folder)), solved, student)
        (folder / "timestamp.txt").write_text("2026-11-30 12:00:00.000000 UTC")
    command("class", "grade", "class", "--jobs", 1)
    with Gradebook("sqlite:///class/gradebook.db") as book:
        for student, mark in {"whole": 2, "half": 0.5}.items():
            where = QUESTION, name.stem, "week01", student
            grade = book.find_grade(*where)
            grade.manual_score, grade.needs_manual_grade = mark, False
            book.find_comment(*where).manual_comment = f"A comment for {student} — §2"
        book.db.commit()
    command("class", "export", "class")
    shutil.rmtree("class/handout")
    settings = Path("class/nbgrader_config.json")
    settings.write_text(settings.read_text().replace(str(Path.cwd()), "UNPACKED"))


def bundle_and_jobs() -> None:
    from autograder.gpu.jobs import Job, Output, Random

    bundle = import_module("autograder.measuring").bundle
    adder = bundle(load_answers(lesson_of(ADD).path)[ADD](1000), "sm_90a")
    adder.save("add.bundle")
    inputs = [Random((1000,), "float32", seed) for seed in (0, 1)]
    Job(adder, [*inputs, Output((1000,), "float32")]).save("jobs/arguments.job")
    Job(adder, exercise=ADD, shape={"n": 1000}).save("jobs/exercise.job")
    loads = load_answers(lesson_of("engines.tma_load").path)["engines.tma_load"]
    bundle(loads(64, 64, 32), "sm_90a").save("tensor_maps.bundle")


def interface() -> None:
    from autograder.exercises import all_exercises

    found = (module.name for module in walk_packages(autograder.__path__, "autograder."))
    names = dict(
        entry
        for module in ["autograder", *filter(PROMISED.fullmatch, found)]
        for entry in _public_names(import_module(module))
    )
    exercises = {exercise.id: exercise.points for exercise in all_exercises()}
    stored = {"names": names, "flags": dict(_flags([])), "exercises": exercises}
    Path("interface.json").write_text(json.dumps(stored, indent=1))


def _public_names(module: Any) -> Iterator[tuple[str, list[str] | None]]:
    """Each with its parameters, if it is a function or a class."""
    own = [n for n, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__]
    for name in getattr(module, "__all__", own):
        if not name.startswith("_"):
            yield f"{module.__name__}:{name}", parameters_of(getattr(module, name))


def parameters_of(value: Any) -> list[str] | None:
    with contextlib.suppress(TypeError, ValueError):
        return list(inspect.signature(value).parameters)
    return None


def help_of(words: Sequence[str]) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        command(*words, "--help")
    return text.getvalue()


def _flags(words: list[str]) -> Iterator[tuple[str, list[str]]]:
    text = help_of(words)
    yield " ".join(words), sorted(set(re.findall(r"(?m)^  (--[\w-]+)", text)))
    for word in re.findall(r"(?m)^    (\w+)", text.partition("commands:")[2]):
        yield from _flags([*words, word])


def main(archive: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for record in (interface, personal_copy_and_report, graded_class, bundle_and_jobs):
            record()
        with tarfile.open(archive, "w:xz") as file:
            file.add(".")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
