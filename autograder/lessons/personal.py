"""A student's own copy of the course, which neither `git pull` nor `build` touches."""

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
from autograder.lessons.notebooks import notebook_json, read_notebook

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

    def back_up(self, notebook: Path) -> Path:
        """Copy a notebook into backups/. Both paths are relative to the folder."""
        backup = unused_name(self.folder / "backups" / notebook)
        backup.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(self.folder / notebook, backup)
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

    def reset(self, exercise_id: str) -> str:
        """Put one answer cell back to its starter. Says what it did."""
        notebook = self.notebook_of(exercise_id)
        released = read_notebook(self.released / notebook)
        fresh = read_document(self.released / notebook)["cells"]
        starter = next(cell for cell in fresh if cell["id"] == grade_id("answer", exercise_id))
        with self.locked():
            cells = read_notebook(self.folder / notebook, released.exercises).cells
            backup = self.back_up(notebook)
            document = read_document(self.folder / notebook)
            roles = [cell.role if cell.subject == exercise_id else None for cell in cells]
            if "answer" in roles:
                ids = [cell.get("id") for cell in document["cells"]]
                place = ids.index(starter["id"]) if starter["id"] in ids else roles.index("answer")
                document["cells"][place] = starter
            else:
                place = roles.index("test") if "test" in roles else len(roles)
                document["cells"].insert(place, starter)
            write_document(self.folder / notebook, document)
        return (
            f"{exercise_id} is back to its starter in {notebook}. The old notebook is {backup}. "
            "If the notebook is open, choose File > Reload Notebook from Disk."
        )


def enclosing_copy(start: Path | None = None) -> PersonalCopy | None:
    """The copy that holds `start`, by default the working folder, as it does for a notebook."""
    start = (start or Path.cwd()).resolve()
    return next((PersonalCopy(f) for f in (start, *start.parents) if (f / STATE).is_dir()), None)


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
