"""Make a personal copy, and bring it up to date without losing an answer."""

from pathlib import Path

from autograder.core.errors import CommandError
from autograder.core.files import write_atomically
from autograder.lessons import Cell, LessonError, course_folder, masters_folder
from autograder.lessons.merging import answers_in, carry, slot
from autograder.lessons.notebooks import read_notebook
from autograder.lessons.personal import (
    STATE,
    PersonalCopy,
    notebooks_in,
    read_document,
    write_document,
)
from autograder.study.overview import START_PAGE, refresh_start_page


def can_hold_copy(folder: Path) -> bool:
    return (folder / STATE).is_dir() or not any(folder.glob("[!.]*"))


def make_or_update(folder: Path, course: Path | None = None) -> list[str]:
    """Make `folder` a current copy of the course. Gives a line for each change worth knowing."""
    course, folder = course or course_folder(), folder.resolve()
    if not course or not notebooks_in(course):
        raise CommandError("This install has no notebooks. In a checkout, run `./run build`.")
    if any(ours and folder.is_relative_to(ours.resolve()) for ours in (course, masters_folder())):
        raise CommandError(f"{folder} is inside the course's own files. Choose another folder.")
    if folder.is_file() or not can_hold_copy(folder):
        raise CommandError(f"{folder} already holds other files. Choose a new or empty folder.")
    copy = PersonalCopy(folder)
    copy.state.mkdir(parents=True, exist_ok=True)
    with copy.locked():
        notes = _update(copy, course)
    if (folder / START_PAGE).exists():
        try:
            refresh_start_page(copy)
        except LessonError as error:
            notes.append(f"{error} Delete it to get a new one.")
    return notes


def _update(copy: PersonalCopy, course: Path) -> list[str]:
    current, previous = notebooks_in(course), notebooks_in(copy.released)
    retired = [notebook for notebook in previous if notebook not in current]
    revised = [n for n in current if _content(course / n) != _content(copy.released / n)]
    notes, work = [], {}
    for notebook in revised + retired:
        try:
            work[notebook] = _work_in(copy, notebook)
        except LessonError as error:
            notes.append(f"Left {notebook} as it is, and did not update it: {error}")
    new = {n: read_notebook(course / n).cells for n in revised if n in work}
    # An exercise may have moved to another notebook, so answers are gathered from all of them.
    slots = {slot(cell) for cells in new.values() for cell in cells}
    answers = {
        key: answer
        for old, mine in work.values()
        for key, answer in answers_in(old, mine).items()
        if key in slots
    }
    edited = [n for n in new if _sources(work[n][1]) not in ([], _sources(work[n][0]))]
    backups = {notebook: copy.back_up(notebook) for notebook in edited}
    for notebook, cells in new.items():
        document = read_document(course / notebook)
        remarks = carry(document, cells, *work[notebook], answers)
        write_document(copy.folder / notebook, document)
        if notebook in backups:
            done = f"Updated {notebook} with your work (backup: {backups[notebook]})"
            notes.append("; ".join([done, *remarks]) + ".")
        elif previous:
            notes.append(f"{'Updated' if notebook in previous else 'Added'} {notebook}.")
    # Recorded last, so that an interrupted update is done again.
    for notebook in new:
        write_atomically(copy.released / notebook, (course / notebook).read_bytes())
    for notebook in retired:
        (copy.released / notebook).unlink()
        notes.append(f"{notebook} is no longer in the course. Your copy of it stays.")
    for notebook in current:
        if not (copy.folder / notebook).exists():
            write_atomically(copy.folder / notebook, (course / notebook).read_bytes())
            notes.append(f"{notebook} was missing, so here is a new one.")
    return notes


def _work_in(copy: PersonalCopy, notebook: Path) -> tuple[list[Cell], list[Cell]]:
    """A notebook's cells as they were handed out, and as the student has them."""
    released, mine = copy.released / notebook, copy.folder / notebook
    old = read_notebook(released) if released.exists() else None
    cells = read_notebook(mine, old.exercises if old else None).cells if mine.exists() else []
    return old.cells if old else [], cells


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def _sources(cells: list[Cell]) -> list[str]:
    return [cell.source for cell in cells]
