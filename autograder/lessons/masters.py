"""The masters: jupytext percent files that hold a lesson's prose, starters and answers."""

import re
import textwrap
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from autograder.lessons.cells import CHECK_CALL, Cell, LessonError, Role

_PACKAGE = Path(__file__).resolve().parents[1]
_SOLUTION = re.compile(
    r"^(?P<indent>[ \t]*)### BEGIN SOLUTION\n(?P<solution>.*?)^[ \t]*### END SOLUTION$"
    r"(?:\n[ \t]*### BEGIN STARTER\n(?P<starter>.*?)^[ \t]*### END STARTER$)?",
    re.MULTILINE | re.DOTALL,
)
_RUBRIC = re.compile(r"^### BEGIN RUBRIC\n(.*?)^### END RUBRIC$", re.MULTILINE | re.DOTALL)
_MARKER = re.compile(r"### *(BEGIN|END) +(SOLUTION|STARTER|RUBRIC)")
_ROLES: tuple[Role, ...] = ("answer", "test", "why", "question")


def masters_folder() -> Path | None:
    """Where the masters are, in a wheel or a checkout. A student handout has none."""
    return _shipped("solutions")


def course_folder() -> Path | None:
    """Where the generated student notebooks are, in a wheel or a checkout."""
    return _shipped("course")


def _shipped(name: str) -> Path | None:
    places = [_PACKAGE / "_shipped" / name]
    if (_PACKAGE.parent / "pyproject.toml").exists():
        places.append(_PACKAGE.parent / name)
    return next((place for place in places if place.is_dir()), None)


@dataclass(frozen=True)
class Lesson:
    """A master. It is parsed on first use, so a damaged one spoils no other."""

    path: Path
    module: str = ""  # its folder, like "1_memory"; empty for the start page and playground

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def notebook(self) -> Path:
        """The student notebook, relative to course/."""
        return Path(self.module, f"{self.name}.ipynb")

    @cached_property
    def text(self) -> str:
        try:
            return self.path.read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise LessonError(f"{self.path} cannot be read: {error}") from None

    @cached_property
    def _parsed(self) -> tuple[dict[str, Any], list[Cell]]:
        return parse(self.text, str(self.path))

    @property
    def cells(self) -> list[Cell]:
        return self._parsed[1]

    @property
    def minutes(self) -> int:
        return int(self._parsed[0].get("lesson", {}).get("minutes", 0))

    @property
    def title(self) -> str:
        prose = "\n".join(cell.source for cell in self.cells if cell.kind == "markdown")
        heading = re.search(r"^# +(.+)", prose, re.MULTILINE)
        return heading[1] if heading else self.name

    @property
    def exercises(self) -> dict[str, str]:
        """Exercise id -> the name that its test passes to `check`, in the lesson's order."""
        return checked_names(self.cells)

    def cell(self, role: Role, subject: str) -> Cell | None:
        return next((c for c in self.cells if (c.role, c.subject) == (role, subject)), None)


def lessons(folder: Path | None = None) -> list[Lesson]:
    """Every lesson, in the order of the course."""
    folder = folder or masters_folder()
    paths = sorted(folder.glob("[!._]*/[!._]*.py")) if folder else []
    return [Lesson(path, path.parent.name) for path in paths]


def pages(folder: Path | None = None) -> list[Lesson]:
    """The masters outside any module, which have no exercises."""
    folder = folder or masters_folder()
    return [Lesson(path) for path in sorted(folder.glob("[!._]*.py"))] if folder else []


def lesson_of(exercise_id: str, folder: Path | None = None) -> Lesson:
    for lesson in lessons(folder):
        if f'"{exercise_id}"' in lesson.text and exercise_id in lesson.exercises:
            return lesson
    raise LessonError(f"No master here holds the exercise {exercise_id!r}.")


def starter_of(source: str) -> str:
    """Code as students get it: each solution gives way to its starter, or to a `todo()`."""

    def blank(region: re.Match[str]) -> str:
        if region["starter"] is not None:
            code = re.sub(r"(?m)^[ \t]*# ?", "", region["starter"])
            return textwrap.indent(textwrap.dedent(code), region["indent"]).rstrip("\n")
        size = len(re.findall(r"(?m)^[ \t]*[^#\s]", region["solution"]))
        return region["indent"] + ('todo("1 line")' if size == 1 else f'todo("about {size} lines")')

    return _SOLUTION.sub(blank, source)


def solution_of(source: str) -> str:
    """Code as a student who solved it would have it, without markers or starters."""
    return _SOLUTION.sub(lambda region: region["solution"].rstrip("\n"), source)


def hiding_solutions(lines: list[str]) -> list[str]:
    """The same number of lines, with those of each solution and starter struck out."""

    def struck(region: re.Match[str]) -> str:
        return re.sub(r".+", f"{region['indent']}(your answer)", region[0])

    return _SOLUTION.sub(struck, "".join(lines)).splitlines(keepends=True)


def solution_regions(source: str) -> list[str]:
    return [region["solution"] for region in _SOLUTION.finditer(source)]


def split_rubric(source: str) -> tuple[str, str]:
    """A question cell's question, and its rubric."""
    return _RUBRIC.sub("", source).strip(), "".join(_RUBRIC.findall(source)).strip()


def checked_names(cells: list[Cell]) -> dict[str, str]:
    calls = (CHECK_CALL.search(cell.source) for cell in cells if cell.role == "test")
    return {call[1]: call[2] for call in calls if call}


def parse(text: str, file: str) -> tuple[dict[str, Any], list[Cell]]:
    """A master's metadata and cells. Raises `LessonError` where it breaks the format."""
    import jupytext

    try:
        notebook = jupytext.reads(text, fmt="py:percent")
    except Exception as error:
        raise LessonError(f"{file} is not a jupytext percent file: {error}") from None
    lines = text.split("\n")
    markers = [n for n, line in enumerate(lines, 1) if re.match(r"\s*# ?%%(\s|$)", line)]
    if len(markers) != len(notebook.cells):
        raise LessonError(f"{file} is not a master: each cell must start with a `# %%` line.")
    cells = [_cell(node, file, n + 1) for node, n in zip(notebook.cells, markers, strict=True)]
    for cell in cells:
        if problem := _problem(cell, cells):
            raise LessonError(f"{file}, line {cell.line - 1}: {problem}")
    return notebook.metadata, cells


def _cell(node: Any, file: str, line: int) -> Cell:
    metadata = node.metadata
    tags = tuple(metadata.get("tags", ()))
    plain: Role = "explore" if "explore" in tags else "given"
    role = next((role for role in _ROLES if role in metadata), plain)
    subject, points = metadata.get(role, ""), metadata.get("points", 0)
    return Cell(node.cell_type, node.source, role, subject, points, file, line, tags)


def _problem(cell: Cell, cells: list[Cell]) -> str | None:
    roles = [other.role for other in cells if other.subject == cell.subject]
    regions = {"answer": _SOLUTION, "question": _RUBRIC}.get(cell.role)
    if stray := _MARKER.search(regions.sub("", cell.source) if regions else cell.source):
        return f"`{stray[0]}` is unpaired, or in a cell that may not hold it."
    if cell.subject and roles.count(cell.role) > 1:
        return f"{cell.subject} has more than one {cell.role} cell."
    if cell.role in ("answer", "test", "why") and not {"answer", "test"} <= set(roles):
        return f"{cell.subject} needs both an answer cell and a test cell."
    if cell.role == "test":
        call = CHECK_CALL.fullmatch(cell.source.strip())
        if not call or call[1] != cell.subject:
            return f'a test cell is exactly `check("{cell.subject}", name)`.'
    if cell.role == "question" and not (cell.points > 0 and split_rubric(cell.source)[1]):
        return "a question needs points and a rubric."
    return None
