"""The sentences of findings that several instructions share."""

from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from autograder.compiler.program import Instruction
from autograder.core.findings import Evidence, KernelError, Location, fault
from autograder.simulator.order import Conflict, Event

if TYPE_CHECKING:
    from autograder.simulator.memories import Memory

_PACKAGE = str(Path(__file__).parents[1])
Row = tuple[str, Location | None, str]  # who, where, and what they did


def ranges(numbers: Iterable[int]) -> str:
    """ "0-3, 6" for 0, 1, 2, 3 and 6."""
    runs = groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0])
    spans = [[number for _, number in run] for _, run in runs]
    return ", ".join(f"{s[0]}-{s[-1]}" if len(s) > 1 else str(s[0]) for s in spans)


def plural(noun: str, numbers: Iterable[int]) -> str:
    numbers = set(numbers)
    return f"{noun}{'s' * (len(numbers) > 1)} {ranges(numbers)}"


def _line(where: Location) -> str:
    """A line in the course's own helpers is not one of the author's, so name its file."""
    given = where.file.startswith(_PACKAGE)
    return f"{Path(where.file).name} line {where.line}" if given else f"line {where.line}"


def explained(kind: str, headline: str, rows: list[Row], advice: str = "") -> KernelError:
    """A headline, a line of evidence for each party, and a likely cause."""
    table = [
        (f"{who}, {_line(where)}" if where else who, where.text[:90] if where else "", what)
        for who, where, what in rows
    ]
    widths = [max(len(row[column]) for row in table) for column in (0, 1)] if table else [0, 0]
    lines = [f"  {a:{widths[0]}}   {b:{widths[1]}}   {c}".rstrip() for a, b, c in table]
    message, evidence = "\n".join([headline, *lines, advice]), tuple(Evidence(*r) for r in rows)
    return fault(kind, message.strip(), *(row[1] for row in rows), evidence=evidence)


def at(kind: str, warp: Any, op: Instruction, headline: str, advice: str = "") -> KernelError:
    return explained(kind, headline, [(warp.label, op.location, "")], advice)


def _row(event: Event, writes: bool) -> Row:
    verb = "writes it" if writes else "reads it"
    engine = {"": "", "atomic": "an atomic ", "MMA": "the MMA ", "TMA": "the copy engine "}
    return event.warp.label, event.instruction.location, engine.get(event.engine, "") + verb


_UNFINISHED = {
    ("TMA", True): "A TMA load has landed only for those who have waited on its mbarrier, in the "
    "right phase and slot.",
    ("TMA", False): "A TMA store reads its tile after it is issued, so all writers must meet at a "
    "barrier first. Before the tile is reused, the issuing thread must commit the group and wait "
    "for it to drain, and the others must wait for that thread.",
    ("MMA", True): "An MMA's result is there only for those who have waited for its commit, and "
    "stays only if the next tile's first MMA waits until they have read it.",
    ("MMA", False): "An MMA reads its operands after it is issued. Release the slot only once the "
    "MMA has finished, and refill it only after that release.",
    ("cp.async", True): "A cp.async has landed only after its group is committed and waited for, "
    "and for other threads only after a barrier that follows.",
    ("tcgen05.ld", False): "A tcgen05.ld has finished only after tcgen05.wait::ld, and for other "
    "warps only after a barrier that follows.",
    ("tcgen05.st", True): "A tcgen05.st has finished only after tcgen05.wait::st, and for other "
    "warps only after a barrier that follows.",
}


def conflict(memory: "Memory", found: Conflict, event: Event, writes: bool) -> KernelError:
    place, earlier = memory.place(found.cell * memory.cell_bytes), found.earlier
    rows = [_row(event, writes), _row(earlier, found.earlier_writes)]
    if found.how == "fence":
        return explained(
            "missing-fence",
            f"Missing fence: {place} is written by a thread and read by an asynchronous engine.",
            rows,
            "The engine may see the old bytes. A barrier alone does not cover it: put "
            "fence.proxy.async between the stores and the barrier.",
        )
    if found.how == "lanes":
        advice = "Lanes of one warp need T.cuda.warp_sync() between them, or separate elements."
    elif earlier.warp.machine is not event.warp.machine:
        advice = "A dependent launch may start before the one ahead has finished. Each thread must "
        advice += "run griddepcontrol.wait before it touches what an earlier launch uses."
    elif earlier.warp.cta.cluster is not event.warp.cta.cluster:
        advice = "CTAs run in any order, so each element needs one owner: check how the index uses "
        advice += "the CTA's id."
    elif earlier.engine == "TMA" and memory.space == "global":
        advice = "TMA reaches global memory after it is issued. Check that the two are meant to "
        advice += "cover the same elements; if so, wait for the first to finish."
    elif found.earlier_writes and writes and memory.space == "tensor":
        advice = (
            "Both write these columns. Check that the tiles' columns are meant to overlap, and "
        )
        advice += "if so that the second writer waits until the first one's values have been used."
    else:
        advice = _UNFINISHED.get(
            (earlier.engine, found.earlier_writes),
            "Either can happen first. A barrier that both take part in must come between them.",
        )
    return explained("race", f"Race on {place}: nothing orders these two accesses.", rows, advice)


def unwritten(memory: "Memory", offset: int, event: Event) -> KernelError:
    advice = (
        "It holds whatever the last kernel left. Check the indices of the writes, and the wait."
    )
    if memory.space == "tensor" and event.engine == "MMA":
        advice = "Tensor memory starts as garbage, so the first MMA of a sum must not accumulate."
    if memory.space == "global":
        advice = "A workspace starts as garbage. Write it first, or list it in `chain`'s `zeroed`."
    headline = f"Uninitialised read: nothing has written {memory.place(offset)}."
    return explained("uninitialised", headline, [_row(event, False)], advice)
