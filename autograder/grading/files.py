"""Check every answer in one of your own notebooks or masters."""

from collections.abc import Iterator
from pathlib import Path

from autograder.core.findings import KernelError
from autograder.grading import children
from autograder.grading.checking import check
from autograder.grading.report import Report
from autograder.lessons import LessonError, load_answers


def check_file(path: Path) -> Iterator[Report]:
    """The cells run in this process, outside any sandbox."""
    if path.suffix not in (".ipynb", ".py"):
        raise LessonError(f"{path} is neither a notebook (.ipynb) nor a master (.py).")

    def rehearse() -> str:
        try:
            return "" if load_answers(path) else f"{path} holds no exercise."
        except LessonError as error:
            return str(error)
        except Exception as error:
            return f"A cell of {path} raised {type(error).__name__}: {error}"

    # A kernel defined outside any builder is parsed as its cell runs, and that can crash.
    try:
        with children.start(rehearse, f"Running the cells of {path}") as child:
            problem = child.result(children.BUILD_SECONDS)
    except KernelError as error:
        problem = error.finding.message
    if problem:
        raise LessonError(problem)
    for exercise_id, answer in load_answers(path).items():
        yield check(exercise_id, answer)
