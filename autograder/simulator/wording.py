"""The sentences of findings that several instructions share."""

from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import Any

from autograder.compiler.program import Instruction
from autograder.core.findings import Evidence, KernelError, Location, fault

_PACKAGE = str(Path(__file__).parents[1])
Row = tuple[str, Location | None, str]  # who, where, and what they did
EVERY_WARP = (
    "Every warp that a barrier counts must run it: move it out of the `if` or the role, or use a "
    "barrier for just these warps, such as T.cuda.warpgroup_sync(id)."
)


def ranges(numbers: Iterable[int]) -> str:
    """ "0-3, 6" for 0, 1, 2, 3 and 6."""
    runs = groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0])
    spans = [[number for _, number in run] for _, run in runs]
    return ", ".join(f"{s[0]}-{s[-1]}" if len(s) > 1 else str(s[0]) for s in spans)


def plural(noun: str, numbers: Iterable[int]) -> str:
    numbers = set(numbers)
    return f"{noun}{'s' * (len(numbers) > 1)} {ranges(numbers)}"


def line(where: Location) -> str:
    """A line in the course's own helpers is not one of the author's, so name its file."""
    given = where.file.startswith(_PACKAGE)
    return f"{Path(where.file).name} line {where.line}" if given else f"line {where.line}"


def explained(kind: str, headline: str, rows: list[Row], advice: str = "") -> KernelError:
    """A headline, a line of evidence for each party, and a likely cause."""
    table = [
        (f"{who}, {line(where)}" if where else who, where.text[:90] if where else "", what)
        for who, where, what in rows
    ]
    widths = [max(len(row[column]) for row in table) for column in (0, 1)] if table else [0, 0]
    lines = [f"  {a:{widths[0]}}   {b:{widths[1]}}   {c}".rstrip() for a, b, c in table]
    message, evidence = "\n".join([headline, *lines, advice]), tuple(Evidence(*r) for r in rows)
    return fault(kind, message.strip(), *(row[1] for row in rows), evidence=evidence)


def at(kind: str, warp: Any, op: Instruction, headline: str, advice: str = "") -> KernelError:
    return explained(kind, headline, [(warp.label, op.location, "")], advice)
