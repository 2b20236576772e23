"""Write source/ from the masters, and keep what the instructor has changed there."""

import hashlib
import re
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from autograder.classroom.generate import notebook_text, source_notebook
from autograder.classroom.settings import Classroom, log
from autograder.core.files import write_atomically
from autograder.lessons import Lesson
from autograder.lessons.matching import Entry, Version
from autograder.lessons.merging import Versions, merge_notebooks

_GENERATED_ID = re.compile(r"(given|explore|question)-\d+")


def write_sources(classroom: Classroom, assignment: str, assigned: list[Lesson]) -> None:
    folder, record = classroom.folder("source", assignment), f"sources/{assignment}.json"
    before, digests = classroom.stored(record).get("digests", {}), {}
    for lesson in assigned:
        path = folder / f"{lesson.name}.ipynb"
        base = classroom.private / "sources" / assignment / path.name  # as last generated
        text = notebook_text(source_notebook(lesson))
        digests[path.name] = _digest(text.encode())
        if not path.exists():
            write_atomically(path, text)
        elif before.get(path.name) != digests[path.name]:
            edited = _digest(path.read_bytes()) != before.get(path.name)
            replace_file(classroom, path, _merged(base, path, text) if edited else text)
        write_atomically(base, text)
    for path in (folder / name for name in before.keys() - digests.keys()):
        if path.exists():
            log.warning("The old %s is kept as %s.", path, classroom.set_aside(path))
    classroom.store(record, {"digests": digests})


def replace_file(classroom: Classroom, path: Path, text: str) -> None:
    if path.exists() and path.read_bytes() != text.encode():
        log.warning("The old %s is kept as %s.", path, classroom.set_aside(path))
    if not path.exists():
        write_atomically(path, text)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _merged(base: Path, path: Path, text: str) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        write_atomically(fresh := Path(scratch, path.name), text)
        old, mine, new = map(Version.read, (base, path, fresh))
    if not old.entries:
        # The first release kept no base. Added cells and points can still be told from ours.
        ours = {entry.cell.name: entry for entry in new.entries}
        kept = [e for e in mine.entries if e.cell.name in ours or _GENERATED_ID.match(e.cell.name)]
        metadata = (ours.get(entry.cell.name, entry).node["metadata"] for entry in kept)
        entries = [
            Entry(e.cell, e.node | {"metadata": m}) for e, m in zip(kept, metadata, strict=True)
        ]
        old = replace(mine, entries=entries)
    (result,) = merge_notebooks({path: Versions(old, mine, new)}).values()
    for note in result.notes:
        log.warning("In %s, %s.", path, note)
    given, own = _graded(old), _graded(mine)
    cells = []
    for cell in result.document.cells:
        name = cell.metadata.get("nbgrader", {}).get("grade_id")
        if name in given and name not in own:
            continue  # the instructor removed it
        if name in given and own[name].get("points") != given[name].get("points"):
            cell.metadata.nbgrader.update(own[name])
        cells.append(cell)
    result.document.cells = cells
    return notebook_text(result.document)


def _graded(version: Version) -> dict[str, dict[str, Any]]:
    flags = (entry.node.get("metadata", {}).get("nbgrader", {}) for entry in version.entries)
    return {each["grade_id"]: each for each in flags if "grade_id" in each}
