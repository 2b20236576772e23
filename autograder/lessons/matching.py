"""Which cell of one version of a notebook is which cell of another."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any, Self

from autograder.lessons.cell_text import likeness, shares_a_line
from autograder.lessons.cells import Cell, grade_id
from autograder.lessons.notebooks import notebook_json, read_notebook

Pairs = dict["Entry", "Entry"]


@dataclass(eq=False)
class Entry:
    """A cell as it reads, and all that its notebook stores for it."""

    cell: Cell
    node: dict[str, Any]

    @property
    def source(self) -> str:
        return self.cell.source

    @property
    def slot(self) -> str | None:
        """What names a graded cell in every release. Other ids only count places."""
        cell = self.cell
        graded = cell.role in ("answer", "test", "question")
        return cell.name if graded and cell.name == grade_id(cell.role, cell.subject) else None


@dataclass
class Version:
    entries: list[Entry] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    exercises: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path, exercises: Mapping[str, str] | None = None) -> Self:
        """A missing file is an empty version. Raises `LessonError` for a damaged one."""
        if not path.exists():
            return cls()
        notebook, document = read_notebook(path, exercises), notebook_json(path)
        nodes = [node for node in document["cells"] if isinstance(node, dict)]
        entries = [Entry(*pair) for pair in zip(notebook.cells, nodes, strict=True)]
        metadata = document.get("metadata")
        return cls(entries, metadata if isinstance(metadata, dict) else {}, notebook.exercises)

    def judged(self, exercise: str) -> Entry | None:
        """Of several tries at an exercise, the one that its check sees after Run All."""
        related = [entry for entry in self.entries if entry.cell.subject == exercise]
        roles = [entry.cell.role for entry in related]
        above = related[: len(roles) - roles[::-1].index("test")] if "test" in roles else []
        tries = (entry for entry in reversed(related + above) if entry.cell.role == "answer")
        return next(tries, None)


def as_edited(old: Version, mine: Version) -> Pairs:
    """Handed-out cell -> what the student has made of it. Their other cells are their own."""
    pairs: Pairs = {}
    _pair_by(lambda e: (e.cell.kind, e.node["id"]) if e.node.get("id") else None, old, mine, pairs)
    for given in old.entries:
        if given.cell.role == "answer" and given.slot and given not in pairs:
            judged = mine.judged(given.cell.subject)
            if judged and judged not in pairs.values():
                pairs[given] = judged
    _pair_by(lambda entry: entry.slot, old, mine, pairs)
    _pair_equal(old, mine, pairs)
    _pair_alike(old, mine, pairs, 0.7)
    return pairs


def as_revised(old: Version, new: Version) -> Pairs:
    """Handed-out cell -> what the next release has in its place."""
    pairs: Pairs = {}
    _pair_by(lambda entry: entry.slot, old, new, pairs)
    _pair_equal(old, new, pairs)
    _pair_alike(old, new, pairs, 0.5)
    for earlier, later in reversed(list(zip(old.entries, old.entries[1:], strict=False))):
        # Two cells that were joined take the place of the first.
        joined = pairs.get(later)
        if joined and earlier not in pairs and not joined.slot and joined.source != later.source:
            same_kind = earlier.cell.kind == joined.cell.kind and not earlier.slot
            if same_kind and shares_a_line(earlier.source, joined.source):
                pairs[earlier] = pairs.pop(later)
    # What is left was rewritten, if a new cell of its kind follows the same neighbour.
    taken = set(pairs.values())
    place = 0
    for given in old.entries:
        if given in pairs:
            place = new.entries.index(pairs[given]) + 1
        elif not given.slot:
            for number, entry in enumerate(new.entries[place:], place):
                if entry in taken:
                    break
                if entry.cell.kind == given.cell.kind and not entry.slot:
                    pairs[given], place = entry, number + 1
                    taken.add(entry)
                    break
    return pairs


def _unpaired(old: Version, other: Version, pairs: Pairs) -> tuple[list[Entry], list[Entry]]:
    taken = set(pairs.values())
    return [e for e in old.entries if e not in pairs], [e for e in other.entries if e not in taken]


def _pair_by(key: Callable[[Entry], Hashable], old: Version, other: Version, pairs: Pairs) -> None:
    left, right = _unpaired(old, other, pairs)
    for given in left:
        if key(given) and (found := next((e for e in right if key(e) == key(given)), None)):
            pairs[given] = found
            right.remove(found)


def _pair_equal(old: Version, other: Version, pairs: Pairs) -> None:
    def text(entry: Entry) -> tuple[str, str]:
        return entry.cell.kind, entry.source

    # In order first, so that of two equal cells each finds its own.
    left, right = _unpaired(old, other, pairs)
    blocks = SequenceMatcher(None, list(map(text, left)), list(map(text, right)), False)
    for first, second, size in blocks.get_matching_blocks():
        for given, found in zip(left[first : first + size], right[second:], strict=False):
            if not (given.slot and found.slot):  # two questions have the same placeholder
                pairs[given] = found
    _pair_by(lambda entry: None if entry.slot else text(entry), old, other, pairs)


def _pair_alike(old: Version, other: Version, pairs: Pairs, least: float) -> None:
    left, right = _unpaired(old, other, pairs)
    scored = [
        (likeness(given.source, entry.source), given, entry)
        for given in left
        for entry in right
        if given.cell.kind == entry.cell.kind and not (given.slot or entry.slot)
    ]
    for score, given, entry in sorted(scored, key=lambda item: -item[0]):
        if score >= least and given not in pairs and entry not in pairs.values():
            pairs[given] = entry
