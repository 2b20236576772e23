"""Match the files that a student handed in to the notebooks of an assignment."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import nbformat
from ftfy.fixes import fix_surrogates
from nbformat import NotebookNode

from autograder.lessons import Cell, LessonError
from autograder.lessons.notebooks import Notebook, defines, read_notebook

MAX_NOTEBOOKS = 50


@dataclass(frozen=True)
class Template:
    """A notebook as it was released."""

    name: str
    document: NotebookNode
    notebook: Notebook

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(path.stem, nbformat.read(path, as_version=4), read_notebook(path))

    @property
    def file_name(self) -> str:
        return f"{self.name}.ipynb"


@dataclass
class HandIn:
    """What will be graded as one notebook. With a `damage`, nothing can be."""

    cells: list[Cell] | None = None
    notes: list[str] = field(default_factory=list)
    damage: str = ""


def hand_ins(folder: Path, templates: Sequence[Template]) -> dict[str, HandIn]:
    """Template name -> hand-in. A file is recognised by its content first, then by its name."""
    paths = _notebook_files(folder)
    if len(paths) > MAX_NOTEBOOKS:
        damage = f"The submission holds over {MAX_NOTEBOOKS} notebooks."
        return {template.name: HandIn(damage=damage) for template in templates}
    copies: dict[str, dict[str, list[Cell]]] = {template.name: {} for template in templates}
    damaged: dict[str, str] = {}
    for path in paths:
        name = fix_surrogates(path.relative_to(folder).as_posix())
        try:
            notebook = read_notebook(path)
            likeness = [_likeness(notebook, name, template) for template in templates]
            if any(max(likeness)):
                template = templates[likeness.index(max(likeness))]
                exercises = template.notebook.exercises
                copies[template.name][name] = read_notebook(path, exercises, alone=True).cells
        except LessonError as error:
            damaged[name] = fix_surrogates(str(error))
    return {t.name: _choose(t, copies[t.name], damaged, templates) for t in templates}


def _notebook_files(folder: Path) -> list[Path]:
    """Links are ignored: one could point at the solutions, or at another student."""
    found = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        found += [Path(parent, name) for name in files if ".ipynb" in name.lower()[1:]]
    return sorted(p for p in found if p.is_file() and not p.is_symlink() and p.name[0] != ".")


def _likeness(notebook: Notebook, file_name: str, template: Template) -> tuple[int, ...]:
    released = template.notebook
    subjects = {cell.subject for cell in notebook.cells} | notebook.exercises.keys()
    sources = {cell.source for cell in notebook.cells if len(cell.source) > 200}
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
    template: Template,
    copies: dict[str, list[Cell]],
    damaged: dict[str, str],
    templates: Sequence[Template],
) -> HandIn:
    """The file with the right name, unless it is untouched; else the one with most work in it."""
    starters = {cell.source for cell in template.notebook.cells}

    def work(name: str) -> int:
        return len(
            {c.subject for c in copies[name] if c.role == "answer" and c.source not in starters}
        )

    others = [other.name for other in templates if other is not template]
    damages = [
        damage
        for name, damage in damaged.items()
        if template.name in name or not any(other in name for other in others)
    ]
    best = max(
        copies,
        key=lambda name: (
            name == template.file_name and work(name) > 0,
            work(name),
            name == template.file_name,
            name,
        ),
        default=None,
    )
    if damages and (best is None or not work(best)):
        return HandIn(damage=" ".join(damages))
    if best is None:
        return HandIn(notes=[f"{template.file_name} was not handed in."])
    notes = list(damages)
    if best != template.file_name:
        notes.append(f"{best} was graded as {template.file_name}.")
    notes += [f"{name} is another copy, and was not graded." for name in copies if name != best]
    for exercise in template.notebook.exercises:
        if _answer_cells(copies[best], exercise) > _answer_cells(template.notebook.cells, exercise):
            notes.append(f"Several cells answer {exercise}. The last counts, as in Run All.")
    return HandIn(copies[best], notes)


def _answer_cells(cells: list[Cell], exercise: str) -> int:
    return sum((cell.role, cell.subject) == ("answer", exercise) for cell in cells)
