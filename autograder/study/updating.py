"""Make a personal copy, and bring it up to date without losing anything that the student wrote.

An update is prepared whole in a folder of its own, and one rename commits it. Its files are then
moved into place, and if that is cut short, the next update first moves the rest.
"""

import json
import os
import shutil
from pathlib import Path

from autograder.core.errors import CommandError
from autograder.core.files import write_atomically
from autograder.lessons import LessonError, course_folder, masters_folder
from autograder.lessons.matching import Version
from autograder.lessons.merging import Versions, merge_notebooks
from autograder.lessons.personal import (
    PersonalCopy,
    is_copy,
    notebooks_in,
    write_document,
)
from autograder.lessons.trust import is_trusted, trust
from autograder.study.overview import START_PAGE, refresh_start_page


def can_hold_copy(folder: Path) -> bool:
    return is_copy(folder) or not any(folder.glob("[!.]*"))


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
        notes = _finish(copy)
        _prepare(copy, course)
        notes += _finish(copy)
        for notebook in notebooks_in(course):
            if not (folder / notebook).exists():
                write_atomically(folder / notebook, (course / notebook).read_bytes())
                notes.append(f"{notebook} was missing, so here is a new one.")
    if (folder / START_PAGE).exists():
        try:
            refresh_start_page(copy)
        except LessonError as error:
            notes.append(f"{error} Delete it to get a new one.")
    return notes


def _prepare(copy: PersonalCopy, course: Path) -> None:
    current, previous = notebooks_in(course), notebooks_in(copy.released)
    retired = [notebook for notebook in previous if notebook not in current]
    revised = [n for n in current if _content(course / n) != _content(copy.released / n)]
    if not (revised or retired):
        return
    draft = copy.state / "update.draft"
    shutil.rmtree(draft, ignore_errors=True)
    notes, versions = [], {}
    for notebook in revised + retired:
        mine, seen = copy.folder / notebook, draft / "before" / notebook
        if mine.exists():
            write_atomically(seen, mine.read_bytes())
        try:
            versions[notebook] = _read(copy.released / notebook, seen, course / notebook)
        except LessonError as error:
            notes.append(f"Left {notebook} as it is, and did not update it: {error}")
    results = merge_notebooks(versions)
    for notebook, (document, remarks, _) in results.items():
        write_atomically(draft / "released" / notebook, (course / notebook).read_bytes())
        write_document(draft / "after" / notebook, document)
        if is_trusted(draft / "before" / notebook):
            trust(draft / "after" / notebook)
        old, own, _ = versions[notebook]
        done = f"{'Updated' if notebook in previous else 'Added'} {notebook}"
        if _sources(own) not in ([], _sources(old)):
            done = f"Updated {notebook} with your work (backup: {copy.back_up(notebook)})"
        if previous or remarks:
            notes.append("; ".join([done, *remarks]) + ".")
    notes += [f"{n} is no longer in the course. Your copy of it stays." for n in retired]
    # An answer that moves reaches its new notebook before it leaves the old one.
    order = sorted(results, key=lambda notebook: not results[notebook].receives)
    plan = {"order": list(map(str, order)), "retired": list(map(str, retired)), "notes": notes}
    write_atomically(draft / "plan.json", json.dumps(plan))
    draft.rename(copy.state / "update")


def _finish(copy: PersonalCopy) -> list[str]:
    """Move a committed update into place, from wherever it had got to."""
    update = copy.state / "update"
    notes = []
    if (update / "plan.json").exists():
        plan = json.loads((update / "plan.json").read_bytes())
        notes = plan["notes"]
        for notebook in map(Path, plan["order"]):
            before, after = update / "before" / notebook, update / "after" / notebook
            mine = copy.folder / notebook
            if after.exists() and _content(mine) not in (None, _content(before)):
                notes.append(_add_later_work(copy, notebook, before, after))
            _move(after, mine)
            _move(update / "released" / notebook, copy.released / notebook)
        for notebook in plan["retired"]:
            (copy.released / notebook).unlink(missing_ok=True)
        (update / "plan.json").unlink()
    shutil.rmtree(update, ignore_errors=True)
    return notes


def _add_later_work(copy: PersonalCopy, notebook: Path, before: Path, after: Path) -> str:
    """The student saved this notebook after the update was prepared."""
    backup = copy.back_up(notebook)
    try:
        (merged,) = merge_notebooks({0: _read(before, copy.folder / notebook, after)}).values()
    except LessonError as error:
        return f"{error} It is kept as {backup}."
    write_document(after, merged.document)
    return "; ".join([f"{notebook} also has your later edits (backup: {backup})", *merged.notes])


def _read(old: Path, mine: Path, new: Path) -> Versions:
    before, after = Version.read(old), Version.read(new)
    return Versions(before, Version.read(mine, before.exercises or after.exercises), after)


def _move(source: Path, target: Path) -> None:
    if source.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists():
            shutil.copymode(target, source)
        os.replace(source, target)


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def _sources(version: Version) -> list[str]:
    return [entry.source for entry in version.entries]
