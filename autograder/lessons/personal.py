"""A student's own copy of the course, which neither `git pull` nor `build` touches."""

import os
import shutil
import time
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from filelock import FileLock

from autograder.core.errors import CommandError
from autograder.core.files import write_atomically
from autograder.lessons.cells import grade_id
from autograder.lessons.matching import Entry, Version
from autograder.lessons.notebooks import notebook_json, read_notebook
from autograder.lessons.trust import is_trusted, trust

STATE = ".tirx-course"
NOT_A_COPY = (
    "This is not a personal copy of the course, so progress is not saved here. "
    "`tirx-course lab` (in a checkout, `./run lab`) makes one and opens it."
)


@dataclass(frozen=True)
class PersonalCopy:
    folder: Path

    @property
    def state(self) -> Path:
        return self.folder / STATE

    @property
    def released(self) -> Path:
        """The notebooks as they were handed out, which tell a student's edits from our own."""
        return self.state / "released"

    def locked(self) -> FileLock:
        """Several notebooks and a terminal may write at once."""
        return FileLock(self.state / "lock", timeout=30)

    def back_up(self, notebook: Path, content: Path | None = None) -> Path:
        """Copy a notebook, or `content` under its name, into backups/. Gives a relative path."""
        backup = unused_name(self.folder / "backups" / notebook)
        backup.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(content or self.folder / notebook, backup)
        return backup.relative_to(self.folder)

    def notebook_of(self, exercise_id: str) -> Path:
        homes = {
            exercise: notebook
            for notebook in notebooks_in(self.released)
            for exercise in read_notebook(self.released / notebook).exercises
        }
        if exercise_id not in homes:
            close = get_close_matches(str(exercise_id), homes, n=1)
            advice = f" Did you mean {close[0]!r}?" if close else ""
            raise CommandError(f"There is no exercise {exercise_id!r}.{advice}")
        return homes[exercise_id]

    def starter(self, exercise_id: str) -> Entry:
        released = Version.read(self.released / self.notebook_of(exercise_id))
        return next(e for e in released.entries if e.slot == grade_id("answer", exercise_id))

    def answer_in(self, notebook: Path, exercise_id: str) -> tuple[int | None, list[int]]:
        """Where a notebook has the exercise's answer, as its check sees it, and its checks."""
        exercises = read_notebook(self.released / self.notebook_of(exercise_id)).exercises
        version = Version.read(notebook, exercises)
        roles = [(entry.cell.role, entry.cell.subject) for entry in version.entries]
        checks = [place for place, role in enumerate(roles) if role == ("test", exercise_id)]
        answer = version.judged(exercise_id)
        return version.entries.index(answer) if answer else None, checks

    def reset(self, exercise_id: str) -> str:
        """Put one answer cell back to its starter, in the saved notebook. Says what it did."""
        from nbformat import from_dict

        notebook, starter = self.notebook_of(exercise_id), self.starter(exercise_id)
        path = self.folder / notebook
        with self.locked():
            answer, checks = self.answer_in(path, exercise_id)
            backup, trusted, document = (
                self.back_up(notebook),
                is_trusted(path),
                read_document(path),
            )
            cells = document["cells"]
            for place in checks if answer is None else [answer, *checks]:
                cells[place].update(outputs=[], execution_count=None)
            if answer is None:
                cells.insert(checks[0] if checks else len(cells), from_dict(starter.node))
            else:
                cells[answer]["source"] = starter.source
            write_document(path, document)
            if trusted:
                trust(path)
        return (
            f"{exercise_id} is back to its starter in {notebook}. The old notebook is {backup}. "
            "If the notebook is open, File > Reload Notebook from Disk shows this, but drops "
            "edits that you have not saved. To keep those, use Start again under the check instead."
        )


def is_copy(folder: Path) -> bool:
    """A class directory has a state folder of the same name, with its secret in it."""
    return (folder / STATE).is_dir() and not is_class(folder)


def is_class(folder: Path) -> bool:
    secret, settings = folder / STATE / "secret", folder / "nbgrader_config.py"
    return os.path.exists(secret) or (settings.exists() and (folder / "masters").is_dir())


def enclosing_copy(start: Path | None = None) -> PersonalCopy | None:
    """The copy that holds `start`, by default the working folder, as it does for a notebook."""
    start = (start or Path.cwd()).resolve()
    return next((PersonalCopy(f) for f in (start, *start.parents) if is_copy(f)), None)


def reset(exercise_id: str) -> None:
    """Put one exercise back to its starter, after backing up the notebook as last saved."""
    if not (copy := enclosing_copy()):
        raise CommandError(NOT_A_COPY)
    print(copy.reset(exercise_id))


def notebooks_in(folder: Path) -> list[Path]:
    """The course's notebooks in `folder`, relative to it and in order."""
    found = [*folder.glob("[!.]*.ipynb"), *folder.glob("[!.]*/[!.]*.ipynb")]
    return sorted(path.relative_to(folder) for path in found)


def unused_name(path: Path) -> Path:
    """`path` with the time in its name, and a count if that is taken too."""
    stem = f"{path.stem} {time.strftime('%Y-%m-%d %H.%M.%S')}"
    candidate, count = path.with_stem(stem), 1
    while candidate.exists():
        count += 1
        candidate = path.with_stem(f"{stem} ({count})")
    return candidate


def read_document(path: Path) -> Any:
    """A whole notebook, outputs included."""
    from nbformat.v4 import to_notebook_json

    return to_notebook_json(notebook_json(path))


def write_document(path: Path, document: Any) -> None:
    from nbformat.v4 import writes_json

    write_atomically(path, writes_json(document) + "\n")
