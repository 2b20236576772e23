"""The text of one cell: merging two edits of it, and the names that its code sets and needs."""

import builtins
import re
import symtable
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

_TODO = re.compile(r"(?m)\btodo\(.*\)$")


class Names(NamedTuple):
    defined: frozenset[str]  # for later cells
    needed: frozenset[str]  # from any cell, this one included
    anywhere: frozenset[str]  # all that it sets, inside functions too


def merge_text(old: str, mine: str, new: str) -> str | None:
    """Both sets of changes to `old`, or None where they touch the same lines."""
    if mine in (old, new):
        return new
    # A blank that was only reworded does not disturb the answer that fills it.
    blanks = iter(_TODO.findall(old))
    if len(_TODO.findall(old)) == len(_TODO.findall(new)):
        new = _TODO.sub(lambda _: next(blanks), new)
    lines = old.split("\n")
    changes = sorted({*_changes(lines, mine), *_changes(lines, new)})
    for (start, end, _), (next_start, next_end, _) in pairwise(changes):
        if next_start < end or start == next_end:
            return None
    for start, end, replacement in reversed(changes):
        lines[start:end] = replacement
    return "\n".join(lines)


def _changes(lines: list[str], edited: str) -> Iterator[tuple[int, int, tuple[str, ...]]]:
    after = edited.split("\n")
    for kind, start, end, first, last in SequenceMatcher(None, lines, after, False).get_opcodes():
        if kind != "equal":
            yield start, end, tuple(after[first:last])


def likeness(one: str, other: str) -> float:
    """From 0 to 1: the share of their words that two texts have in common, in order."""
    return SequenceMatcher(None, _words(one), _words(other), False).ratio()


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text[:4000])


def shares_a_line(one: str, other: str) -> bool:
    lines = {line.strip() for line in one.split("\n") if len(line.strip()) > 4}
    return any(line.strip() in lines for line in other.split("\n"))


@lru_cache(maxsize=1024)
def names_in(code: str) -> Names | None:
    """None where the code does not parse."""
    from IPython.core.inputtransformer2 import TransformerManager

    try:
        top = symtable.symtable(TransformerManager().transform_cell(code), "cell", "exec")
    except (SyntaxError, ValueError, RecursionError):
        return None
    symbols = list(_symbols(top))
    return Names(
        frozenset(s.get_name() for s in top.get_symbols() if s.is_local()),
        frozenset(s.get_name() for s in symbols if s.is_global() and s.is_referenced()),
        frozenset(s.get_name() for s in symbols if s.is_local()),
    )


def _symbols(scope: symtable.SymbolTable) -> Iterator[symtable.Symbol]:
    yield from scope.get_symbols()
    for inner in scope.get_children():
        yield from _symbols(inner)


def defined_by(codes: Iterable[str]) -> set[str]:
    found = (names.defined for code in codes if (names := names_in(code)))
    return {"get_ipython", *dir(builtins)}.union(*found)


def harm_of_merging(old: str, mine: str, new: str, merged: str) -> str | None:
    """Why the student's lines would not mean in `merged` what they meant in `mine`."""
    before, ours, theirs, after = map(names_in, (old, mine, new, merged))
    if not (before and ours and theirs):
        return "your lines cannot be checked against it"
    if not after:
        return "your lines would not fit into it"
    own_lines = "\n".join(line for _, _, lines in _changes(old.split("\n"), mine) for line in lines)
    used = set(re.findall(r"\w+", own_lines))
    if taken := (theirs.anywhere - before.anywhere) & used:
        return f"it now sets {quoted(taken)}, which your lines use for something else"
    lost = (before.anywhere - theirs.anywhere) | (after.needed - ours.needed - theirs.needed)
    if gone := lost & used:
        return f"it no longer sets {quoted(gone)}, which your lines use"
    if changed := _bindings_changed(old, new) & used:
        return f"it gives {quoted(changed)}, which your lines use, another value"
    return None


def _bindings_changed(old: str, new: str) -> set[str]:
    """Names whose assignment now stands where another name's did, as when two are swapped."""
    before, after = (re.findall(r"(?m)^\s*([\w, ]+?) = (.+)", text) for text in (old, new))
    targets = {value: names for names, value in before}
    moved = (n for n, value in after if (n, value) not in before and value in targets)
    return set(re.findall(r"\w+", " ".join(moved)))


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names))
