"""Apply a new release of some notebooks to a student's copies of them.

The student's notebook is the starting point, so their own cells never move and nothing that they
wrote is dropped. Given cells are revised in place, and new ones go in beside their neighbours.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any, NamedTuple, TypeVar

from autograder.lessons.cell_text import (
    defined_by,
    harm_of_merging,
    merge_text,
    names_in,
    quoted,
    shares_a_line,
)
from autograder.lessons.cells import Cell
from autograder.lessons.matching import Entry, Version, as_edited, as_revised

Key = TypeVar("Key")
_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


class Versions(NamedTuple):
    old: Version  # as it was handed out
    mine: Version
    new: Version


class Merged(NamedTuple):
    document: Any  # for `nbformat` to write
    notes: list[str]  # for the student
    receives: bool  # whether work came to it from another notebook


@dataclass(frozen=True)
class _Work:
    """The student's cells for a graded cell that has left its notebook."""

    starter: Entry
    answer: Entry
    tries: list[Entry]  # all of them in order, `answer` included
    home: Version


def merge_notebooks(notebooks: Mapping[Key, Versions]) -> dict[Key, Merged]:
    """Merge them together, since an exercise may have moved from one to another.

    A notebook whose `new` is empty gives up its answers, and is not among the results.
    """
    mergers = {key: _Merger(*versions) for key, versions in notebooks.items()}
    leaving = {slot: work for m in mergers.values() for slot, work in m.leaving().items()}
    wanted = {entry.slot for merger in mergers.values() for entry in merger.missing()}
    moving = {slot: work for slot, work in leaving.items() if slot in wanted}
    return {key: merger.merge(moving) for key, merger in mergers.items() if merger.new.entries}


class _Merger:
    def __init__(self, old: Version, mine: Version, new: Version) -> None:
        self.old, self.mine, self.new = old if old.entries else new, mine, new
        self.edited, self.revised = as_edited(self.old, mine), as_revised(self.old, new)
        # For each cell of the new release, its earlier self and the student's version of that.
        self.history = {
            self.revised[given]: (given, own)
            for given, own in self.edited.items()
            if given in self.revised
        }
        self.notes: list[str] = []
        self.before: dict[Entry, Entry] = {}  # a result -> the student's cell that it came from

    def missing(self) -> list[Entry]:
        return [entry for entry in self.new.entries if entry not in self.history]

    def leaving(self) -> dict[str | None, _Work]:
        found: dict[str | None, _Work] = {}
        for given, own in self.edited.items():
            if given.slot and given not in self.revised and given.cell.role != "test":
                others = {entry for cell, entry in self.edited.items() if cell is not given}
                tries = [
                    entry
                    for entry in self.mine.entries
                    if entry is own or (_same_task(entry, given) and entry not in others)
                ]
                if any(entry.source != given.source for entry in tries):
                    found[given.slot] = _Work(given, own, tries, self.mine)
        return found

    def merge(self, moving: Mapping[str | None, _Work]) -> Merged:
        order = self._arranged({entry for work in moving.values() for entry in work.tries})
        self.before |= {entry: entry for entry in self.mine.entries}
        homes = [self.mine]
        entries: list[Entry] = []
        for entry in order:
            if entry in self.history:
                entries += self._updated(*self.history[entry], entry)
            elif entry in self.new.entries and (work := moving.get(entry.slot)):
                homes.append(work.home)
                self.notes.append(f"your answer to {entry.cell.subject} has moved here")
                for own in work.tries:
                    self.before[own] = own
                    is_answer = own is work.answer
                    entries += self._updated(work.starter, own, entry) if is_answer else [own]
            else:
                entries.append(entry)
        entries = self._with_warnings(entries, homes)
        notes = list(dict.fromkeys(self.notes))
        return Merged(self._document(entries), notes, receives=len(homes) > 1)

    def _arranged(self, gone: set[Entry]) -> list[Entry]:
        """The new release's cells and the student's own, in their final order."""
        staying = self._staying()
        given_of = {own: given for given, own in self.edited.items()}
        order: list[Entry] = []
        for own in self.mine.entries:
            given = given_of.get(own)
            if given in self.revised:
                order += [self.revised[given]] if self.revised[given] in staying else []
            elif own not in gone and not (given and _untouched(given, own)):
                order.append(own)
                if given:
                    what = f"your answer to {given.cell.subject}" if given.slot else "a cell"
                    self.notes.append(f"{what} that the lesson no longer has is kept")
        place, given_cells = 0, set(self.new.entries)
        was: Entry | None = None
        for entry in self.new.entries:
            if entry in staying:
                place, was = order.index(entry) + 1, self.history[entry][0]
                continue
            # A cell that was split stays whole above what the student added under it.
            if not (was and self._is_part(entry, was)):
                while place < len(order) and order[place] not in given_cells:
                    place += 1
            order.insert(place, entry)
            place += 1
        return order

    def _is_part(self, entry: Entry, whole: Entry) -> bool:
        if whole.source == self.revised[whole].source:
            return False
        later = self.new.entries[self.new.entries.index(entry) :][:2]  # a figure may come between
        return any(
            part not in self.history
            and part.cell.kind == whole.cell.kind
            and (
                shares_a_line(part.source, whole.source)
                or defined_by(_code([part])) & defined_by(_code([whole])) != defined_by([])
            )
            for part in later
        )

    def _staying(self) -> set[Entry]:
        """The cells that the release is taken not to have moved.

        Of the runs that keep their order, this is the one that best holds the student's work still.
        """
        given_cells = set(self.edited.values())
        neighbours = zip(self.mine.entries, self.mine.entries[1:], strict=False)
        anchors = {above for above, below in neighbours if below not in given_cells}
        runs: list[tuple[int, int, list[Entry]]] = [(0, -1, [])]
        for entry in self.new.entries:
            if entry in self.history:
                given, own = self.history[entry]
                place = self.old.entries.index(given)
                weight = 1 + 10**3 * (own in anchors) + 10**6 * (not _untouched(given, own))
                total, _, run = max((r for r in runs if r[1] < place), key=lambda r: r[0])
                runs.append((total + weight, place, [*run, entry]))
        return set(max(runs, key=lambda run: run[0])[2])

    def _updated(self, given: Entry, own: Entry, new: Entry) -> list[Entry]:
        """What stands for one cell: its new text with the student's changes, or both apart."""
        subject, is_answer = new.cell.subject, new.cell.role == "answer" and bool(new.slot)
        if given.source == new.source:
            return [self._rewritten(own, new, own.source)]
        if own.source == given.source:
            if is_answer and self.mine.judged(subject) not in (own, None):
                self.notes.append(f"{subject} has a new starter, and your other try is unchanged")
            return [self._rewritten(own, new, new.source)]
        merged = merge_text(given.source, own.source, new.source)
        harm = "it changed lines that you had changed too" if merged is None else None
        if merged is not None and new.cell.kind == "code" and merged != own.source:
            harm = harm_of_merging(given.source, own.source, new.source, merged)
        if merged is not None and not harm:
            if is_answer and merged != own.source:
                self.notes.append(f"{subject} has your lines in a new starter, so check it again")
            return [self._rewritten(own, new, merged)]
        if not is_answer:
            self.notes.append("a cell that you edited was revised, and your version is under it")
            return [new, own]
        self.notes.append(f"{subject} has a new starter, shown under your answer, as {harm}")
        shown = _note(
            f"**An update changed this exercise's starter:** {harm}. So your answer above is as "
            f"you left it. The new starter is:\n\n````python\n{new.source}\n````"
        )
        return [self._rewritten(own, new, own.source), shown]

    def _rewritten(self, own: Entry, new: Entry, source: str) -> Entry:
        metadata = _mapping(own.node.get("metadata")) | new.node["metadata"]
        node = own.node | {"id": new.node["id"], "metadata": metadata}
        if source != own.source:
            node |= {"outputs": [], "execution_count": None}
        result = Entry(replace(new.cell, source=source), node)
        self.before[result] = own
        return result

    def _with_warnings(self, entries: list[Entry], homes: list[Version]) -> list[Entry]:
        """Say where code needs a name that the notebook set before the update, and no longer."""
        had = defined_by(_code(entry for home in homes for entry in home.entries))
        had |= defined_by(_code(self.new.entries))
        lost = had - defined_by(_code(entries))
        warned = []
        for entry in entries:
            warned.append(entry)
            names = names_in(entry.source) if entry.cell.kind == "code" else None
            if names and (gone := names.needed & lost):
                what = entry.cell.subject or "one of your cells"
                self.notes.append(f"{what} uses {quoted(gone)}, which the notebook no longer sets")
                text = (
                    f"**After an update, no cell sets {quoted(gone)},** which the cell above uses."
                )
                warned.append(_note(text + " The notebook as it was is in `backups/`."))
        return warned

    def _document(self, entries: list[Entry]) -> Any:
        from nbformat import from_dict

        stale = {e.cell.subject for e in entries if e.source != self.before.get(e, e).source}
        written = {entry.source for entry in self.mine.entries}
        reserved = {entry.node["id"] for entry in self.new.entries}
        used: set[str] = set()
        nodes = []
        for entry in entries:
            is_own = self.before.get(entry) is entry
            if not entry.node and entry.source in written:  # an earlier update left this note
                continue
            name = entry.node.get("id")
            while not isinstance(name, str) or name in used or (is_own and name in reserved):
                name = sha256(f"{name}{entry.source}".encode()).hexdigest()[:12]
            used.add(name)
            nodes.append(
                _node(entry, name, entry.cell.role == "test" and entry.cell.subject in stale)
            )
        metadata = self.mine.metadata | self.new.metadata
        metadata.pop("widgets", None)
        whole = {"cells": nodes, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
        return from_dict(whole)


def _node(entry: Entry, name: str, stale: bool) -> dict[str, Any]:
    stored, kind = entry.node, entry.cell.kind
    node = {
        "cell_type": kind if kind in ("code", "markdown") else "raw",
        "id": name,
        "metadata": _mapping(stored.get("metadata")),
        "source": entry.source,
    }
    if kind != "code":
        return node | ({"attachments": stored["attachments"]} if stored.get("attachments") else {})
    # A view of a Jupyter widget is only an error message once its kernel has gone.
    outputs = [
        output
        for output in ([] if stale else stored.get("outputs") or [])
        if "output_type" in _mapping(output) and _WIDGET_VIEW not in _mapping(output.get("data"))
    ]
    count = None if stale else stored.get("execution_count")
    return node | {"outputs": outputs, "execution_count": count}


def _untouched(given: Entry, own: Entry) -> bool:
    return own.source == given.source and not own.node.get("attachments")


def _same_task(one: Entry, other: Entry) -> bool:
    return (one.cell.role, one.cell.subject) == (other.cell.role, other.cell.subject)


def _code(entries: Iterable[Entry]) -> list[str]:
    return [entry.source for entry in entries if entry.cell.kind == "code"]


def _note(text: str) -> Entry:
    return Entry(Cell("markdown", text), {})


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
