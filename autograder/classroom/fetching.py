"""The student's side of the exchange: fetching again brings a corrected release into their work."""

import glob
import shutil
from pathlib import Path
from typing import Any

from nbgrader.exchange.default import ExchangeFetchAssignment, ExchangeList

from autograder.core.files import write_atomically
from autograder.lessons import LessonError
from autograder.lessons.matching import Version
from autograder.lessons.merging import Versions, merge_notebooks
from autograder.lessons.personal import unused_name, write_document


def _as_fetched(exchange: Any, course: str, assignment: str) -> Path:
    return Path(exchange.cache, course, "fetched", assignment)


def _revised(release: Path, fetched: Path, mine: Path) -> list[Path]:
    """The released notebooks that differ from those which the student was given."""

    def given(name: str) -> bytes | None:
        path = (fetched if fetched.exists() else mine) / name
        return path.read_bytes() if path.exists() else None

    return [
        path for path in sorted(release.glob("*.ipynb")) if path.read_bytes() != given(path.name)
    ]


class Fetch(ExchangeFetchAssignment):
    replace_missing_files: bool

    def init_dest(self) -> None:
        asked, self.replace_missing_files = self.replace_missing_files, True
        super().init_dest()
        self._restores = asked

    def do_copy(self, src: str, dest: str) -> None:
        release, mine = Path(src), Path(dest)
        fetched = _as_fetched(self, self.coursedir.course_id, self.coursedir.assignment_id)
        known = {path.name for path in fetched.glob("*.ipynb")}
        if mine.is_dir():
            for notebook in _revised(release, fetched, mine):
                if (mine / notebook.name).exists():
                    self._update(fetched / notebook.name, mine / notebook.name, notebook)
                elif notebook.name in known:
                    self.log.warning("%s has changed. Copy your answers into it.", notebook.name)
            if not self._restores:  # or a renamed notebook would gain a blank twin
                unchanged = known - {path.name for path in _revised(release, fetched, mine)}
                self.coursedir.ignore = [*self.coursedir.ignore, *map(glob.escape, unchanged)]
        super().do_copy(src, dest)
        for notebook in release.glob("*.ipynb"):
            write_atomically(fetched / notebook.name, notebook.read_bytes())

    def _update(self, old: Path, mine: Path, new: Path) -> None:
        try:
            before, after = Version.read(old), Version.read(new)
            own = Version.read(mine, before.exercises or after.exercises)
        except LessonError as error:
            self.log.warning("%s It is left as it is. The new one is %s.", error, new)
            return
        (merged,) = merge_notebooks({mine: Versions(before, own, after)}).values()
        backup = unused_name(mine.parents[1] / "backups" / mine.parent.name / mine.name)
        backup.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(mine, backup)
        write_document(mine, merged.document)
        done = f"Updated {mine.name} with your work (backup: {backup})"
        self.log.warning(
            "%s. If it is open, reload it from disk.", "; ".join([done, *merged.notes])
        )


class List(ExchangeList):
    """An assignment that has changed is listed as released again, so that it has a Fetch button."""

    def parse_assignments(self) -> list[dict[str, Any]]:
        listed = super().parse_assignments()
        for entry in [entry for entry in listed if entry["status"] == "fetched"]:
            course, assignment = entry["course_id"], entry["assignment_id"]
            release = Path(self.root, course, "outbound", assignment)
            if _revised(release, _as_fetched(self, course, assignment), Path(entry["path"])):
                listed.append(entry | {"status": "released", "path": str(release)})
        return listed

    def format_outbound_assignment(self, info: dict[str, Any]) -> str:
        text = super().format_outbound_assignment(info)
        changed = info["status"] == "released"
        return text.replace("already downloaded", "changed: fetch it again") if changed else text
