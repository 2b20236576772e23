"""Carry a student's work from an old release of a notebook into a new one."""

import re
from collections import defaultdict
from collections.abc import Mapping
from difflib import SequenceMatcher, get_close_matches
from functools import partial
from typing import Any

from merge3 import Merge3

from autograder.lessons.cells import Cell

Slot = tuple[str, str]  # a role that students fill in, and its exercise or question
Answers = Mapping[Slot, tuple[str, str]]  # the starter that was handed out, and the answer to it
_TODO = re.compile(r"(?m)\btodo\(.*\)$")


def slot(cell: Cell) -> Slot | None:
    return (cell.role, cell.subject) if cell.role in ("answer", "question") else None


def answers_in(old: list[Cell], mine: list[Cell]) -> dict[Slot, tuple[str, str]]:
    """The starters that the student changed. Of several copies of one, the first changed counts."""
    starters = {key: cell.source for cell in old if (key := slot(cell))}
    return {
        key: (starters[key], cell.source)
        for cell in reversed(mine)
        if (key := slot(cell)) in starters and cell.source != starters[key]
    }


def carry(
    document: Any, new: list[Cell], old: list[Cell], mine: list[Cell], answers: Answers
) -> list[str]:
    """Put `answers` and the student's other cells into `document`, whose cells are `new`.

    `answers` holds those that have a place anywhere in the new course. Gives notes for the student.
    """
    from nbformat import v4

    notes: list[str] = []
    after: dict[int, list[Any]] = defaultdict(list)
    for index, cell in enumerate(new):
        if (key := slot(cell)) and key in answers:
            starter, answer = answers[key]
            merged = merge_text(starter, answer, cell.source)
            document.cells[index].source = answer if merged is None else merged
            if merged is None and cell.role == "answer":
                notes.append(f"{cell.subject} has a new starter, shown under your answer")
                after[index].append(v4.new_markdown_cell(_new_starter(cell.source)))

    places = {slot(cell) or cell.source: index for index, cell in enumerate(new)}
    unchanged = {cell.source for cell in old + new}
    still_there = {cell.source for cell in mine}
    edited = [cell.source for cell in old if not slot(cell) and cell.source not in still_there]
    anchor = 0
    for cell in mine:
        anchor = places.get(slot(cell) or cell.source, anchor)
        carried = (key := slot(cell)) and key in answers and answers[key][1] == cell.source
        if carried or cell.source in unchanged or not cell.source.strip():
            continue
        original = [] if slot(cell) else get_close_matches(cell.source, edited, n=1, cutoff=0.8)
        if original and original[0] in places:
            edited.remove(original[0])
            anchor = places[original[0]]
            document.cells[anchor].source = cell.source
        elif original:
            notes.append("a cell that you edited was revised, and your edit is in the backup")
        else:
            make = {"code": v4.new_code_cell, "markdown": v4.new_markdown_cell}
            after[anchor].append(make.get(cell.kind, v4.new_raw_cell)(cell.source))
    document.cells = [
        node for index, given in enumerate(document.cells) for node in (given, *after[index])
    ]
    return list(dict.fromkeys(notes))


def merge_text(old: str, mine: str, new: str) -> str | None:
    """Both sets of changes to `old`, or None where they touch the same lines."""
    if mine == old:
        return new
    # A blank that was only reworded does not disturb the answer that fills it.
    blanks = iter(_TODO.findall(old))
    if len(_TODO.findall(old)) == len(_TODO.findall(new)):
        new = _TODO.sub(lambda _: next(blanks), new)
    # Line ends are items of their own, so that changes to neighbouring lines do not clash.
    base, ours, theirs = (re.split("(\n)", f"\n{text}\n") for text in (old, mine, new))
    exact: Any = partial(SequenceMatcher, autojunk=False)
    groups = list(Merge3(base, ours, theirs, sequence_matcher=exact).merge_groups())
    if any(group[0] == "conflict" for group in groups):
        return None
    return "".join(item for group in groups for item in group[1])[1:-1]


def _new_starter(source: str) -> str:
    return (
        "**An update changed this exercise's starter where you had written.** Your answer above "
        f"is as you left it. The new starter is:\n\n````python\n{source}\n````"
    )
