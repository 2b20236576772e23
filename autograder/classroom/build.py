"""Generate course/ from solutions/, and prove that it is current and holds no answer."""

from collections import Counter
from pathlib import Path

from autograder.classroom.generate import notebook_text, self_study_notebook
from autograder.classroom.leaks import leaks, quoted_answers
from autograder.core.files import write_atomically
from autograder.lessons import Lesson, LessonError, lessons, pages
from autograder.lessons.notebooks import read_notebook


def build(solutions: Path, course: Path) -> list[Path]:
    """Write what is out of date, and return it. Nothing is written if any master is at fault."""
    if faults := _faults_in(lessons(solutions)):
        raise LessonError("\n".join(faults))
    wanted = _notebooks(solutions, course)
    changed = [path for path, text in wanted.items() if not _holds(path, text)]
    for path in changed:
        write_atomically(path, wanted[path])
    return changed


def problems(solutions: Path, course: Path) -> list[str]:
    wanted = _notebooks(solutions, course)
    course_lessons = lessons(solutions)
    found = _faults_in(course_lessons)
    found += [f"{path} is out of date" for path, text in wanted.items() if not _holds(path, text)]
    found += [f"{path} has no master: remove it" for path in strays(solutions, course)]
    for lesson in course_lessons:
        if (path := course / lesson.notebook).exists():
            text = "\n".join(cell.source for cell in read_notebook(path).cells)
            found += [f"{path} holds the answer to {id}" for id in quoted_answers(lesson, text)]
    return found


def strays(solutions: Path, course: Path) -> list[Path]:
    """Notebooks that no master generates. They may be someone's work, so a build keeps them."""
    known = {course / master.notebook for master in pages(solutions) + lessons(solutions)}
    present = (path for path in course.rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts)
    return sorted(set(present) - known)


def _notebooks(solutions: Path, course: Path) -> dict[Path, str]:
    if not lessons(solutions):
        raise LessonError(f"There are no masters in {solutions}.")
    return {
        course / master.notebook: notebook_text(self_study_notebook(master))
        for master in pages(solutions) + lessons(solutions)
    }


def _faults_in(course_lessons: list[Lesson]) -> list[str]:
    names = Counter(name for lesson in course_lessons for name in (lesson.name, *lesson.exercises))
    repeated = [f"{name} is in {count} masters" for name, count in names.items() if count > 1]
    return repeated + list(leaks([[lesson] for lesson in course_lessons]))


def _holds(path: Path, text: str) -> bool:
    return path.exists() and path.read_bytes() == text.encode()
