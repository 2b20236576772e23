"""Match the files that a student handed in to the notebooks of an assignment."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ftfy.fixes import fix_surrogates

from autograder.classroom import misplaced
from autograder.classroom.submissions import Submission, files_in
from autograder.classroom.templates import Template
from autograder.lessons import Cell, LessonError
from autograder.lessons.notebooks import Notebook, defines, read_notebook

MAX_NOTEBOOKS = 50
_SAME_TIME = 2  # seconds; files that were saved together, or came from a zip
_COPY_NUMBER = re.compile(r"(.*?)(?:-(\d+)| ?\((\d+)\))?\.ipynb.*", re.IGNORECASE | re.DOTALL)
_ADDED_LATER = "was added to the assignment after this was fetched. Mark it in Formgrader."


@dataclass
class HandIn:
    """What will be graded as one notebook. With a `damage`, nothing can be."""

    cells: list[Cell] | None = None
    notes: list[str] = field(default_factory=list)
    damage: str = ""
    held: dict[str, str] = field(default_factory=dict)  # exercise -> why a person must look
    files: list[str] = field(default_factory=list)  # its copies, the graded one first


@dataclass(frozen=True)
class _Copy:
    name: str
    cells: list[Cell]
    notes: list[str]
    saved: float
    exercises: set[str]  # of the release that it was made from
    work: list[Cell]


def hand_ins(submission: Submission, templates: Sequence[Template]) -> dict[str, HandIn]:
    """Template name -> hand-in. A file is recognised by its content first, then by its name."""
    folder = submission.folder
    files = {fix_surrogates(p.relative_to(folder).as_posix()): p for p in files_in(folder)}
    # A link could point at the solutions, or at another student.
    notebooks = {
        name: path
        for name, path in files.items()
        if ".ipynb" in path.name.lower() and path.is_file() and not path.is_symlink()
    }
    if len(notebooks) > MAX_NOTEBOOKS:
        damage = f"The submission holds over {MAX_NOTEBOOKS} notebooks."
        return {template.name: HandIn(damage=damage) for template in templates}
    copies: dict[str, list[_Copy]] = {template.name: [] for template in templates}
    damaged: dict[str, str] = {}
    for name, path in notebooks.items():
        try:
            notebook = read_notebook(path)
            likeness = [_likeness(notebook, name, template) for template in templates]
            if not any(max(likeness)):
                continue
            template = templates[likeness.index(max(likeness))]
            copies[template.name].append(_copy(name, path, notebook, template))
        except LessonError as error:
            damaged[name] = fix_surrogates(str(error))
        del files[name]
    unread = {name: p for name, p in files.items() if p.name not in templates[0].other_files}
    handed = {}
    for template in templates:
        others = [other.name for other in templates if other is not template]
        damages = {
            name: damage
            for name, damage in damaged.items()
            if template.name in name or not any(other in name for other in others)
        }
        handed[template.name] = hand_in = _choose(template, copies[template.name], damages, unread)
        if hand_in.cells is None and submission.digest in template.predated_by:
            hand_in.damage = f"{template.file_name} {_ADDED_LATER}"
    return handed


def _copy(name: str, path: Path, notebook: Notebook, template: Template) -> _Copy:
    cells = read_notebook(path, template.notebook.exercises, alone=True).cells
    cells, notes = misplaced.recovered(cells, template)
    work = [cell for cell in cells if template.is_own(cell)]
    exercises = set(notebook.exercises) if notebook.lesson else set(template.notebook.exercises)
    return _Copy(name, cells, notes, path.stat().st_mtime, exercises, work)


def _likeness(notebook: Notebook, file_name: str, template: Template) -> tuple[int, ...]:
    released = template.notebook
    subjects = {cell.subject for cell in notebook.cells} | notebook.exercises.keys()
    sources = {cell.source for cell in notebook.cells if len(cell.source) > 200}
    if notebook.lesson not in ("", released.lesson) and not subjects & released.exercises.keys():
        return (0,)  # another week's, which may share a figure or a helper
    return (
        len(subjects & released.exercises.keys()),
        sum(cell.source in sources for cell in released.cells),
        template.name.lower() in file_name.lower(),
        sum(
            any(defines(cell.source, name) for cell in notebook.cells)
            for name in released.exercises.values()
        ),
    )


def _choose(
    template: Template, copies: list[_Copy], damages: dict[str, str], unread: dict[str, Path]
) -> HandIn:
    names = [copy.name for copy in copies] + list(damages)
    worked = [copy for copy in copies if _answered(copy)] or [c for c in copies if c.work]
    if not worked and (damages or unread):
        return HandIn(damage=" ".join(damages.values()) or _not_read(unread), files=names)
    if not copies:
        return HandIn(notes=[f"{template.file_name} was not handed in."])
    best = _newest(worked or copies, template)
    resent = [name for name in damages if best and _follows(name, best.name)]
    if not best or resent:
        listing = " and ".join([*(copy.name for copy in worked), *resent])
        advice = "Remove the one that does not count from submitted/."
        return HandIn(damage=f"{listing} differ, and either could be meant. {advice}", files=names)
    notes = [*damages.values(), *best.notes]
    if best.name != template.file_name:
        notes.append(f"{best.name} was graded as {template.file_name}.")
    notes += [f"{c.name} is another copy, and was not graded." for c in copies if c is not best]
    held = misplaced.elsewhere(best.cells, template, unread)
    for exercise in template.notebook.exercises:
        if _answer_cells(best.cells, exercise) > _answer_cells(template.notebook.cells, exercise):
            notes.append(f"Several cells answer {exercise}. The last counts, as in Run All.")
        if exercise not in best.exercises and not _answer_cells(best.cells, exercise):
            held[exercise] = f"{exercise} {_ADDED_LATER}"
    return HandIn(best.cells, notes, held=held, files=list(dict.fromkeys([best.name, *names])))


def _not_read(unread: dict[str, Path]) -> str:
    return (
        f"No notebook holds any work, and {', '.join(list(unread)[:3])} could not be read as one. "
        "Save the notebook in submitted/, or mark it in Formgrader."
    )


def _answered(copy: _Copy) -> set[str]:
    return {cell.subject for cell in copy.work if cell.role in ("answer", "question")}


def _newest(copies: list[_Copy], template: Template) -> _Copy | None:
    """The copy that supersedes every other, if the names and the files' times agree on one."""

    def supersedes(copy: _Copy, other: _Copy) -> bool:
        if {cell.source for cell in copy.work} >= {cell.source for cell in other.work} and (
            len(copy.work) == len(other.work) or _answered(copy) > _answered(other)
        ):
            return True
        if _answered(other) - _answered(copy) or other.saved > copy.saved + _SAME_TIME:
            return False
        clearly_later = copy.saved > other.saved + _SAME_TIME
        return _follows(copy.name, other.name) or (
            clearly_later
            and copy.name == template.file_name
            and not _follows(other.name, copy.name)
        )

    ranked = sorted(copies, key=lambda copy: (copy.name != template.file_name, copy.name))
    return next((c for c in ranked if all(supersedes(c, other) for other in copies)), None)


def _follows(name: str, earlier: str) -> bool:
    """Whether browsers and learning platforms give `name` to a later copy of `earlier`."""

    def reading(text: str) -> tuple[list[str], list[int]]:
        parts = _COPY_NUMBER.fullmatch(text)
        stem, number = (parts[1], parts[2] or parts[3] or 0) if parts else (text, 0)
        return re.split(r"\d+", stem), [*map(int, re.findall(r"\d+", stem)), int(number)]

    (words, numbers), (earlier_words, earlier_numbers) = reading(name), reading(earlier)
    return words == earlier_words and numbers > earlier_numbers


def _answer_cells(cells: list[Cell], exercise: str) -> int:
    return sum((cell.role, cell.subject) == ("answer", exercise) for cell in cells)
