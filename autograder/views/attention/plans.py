"""What a student's `Plan` decides: the blocks that each tile visits, and each CTA's tasks."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from autograder.core.blanks import NotStarted
from autograder.exercises.attention.problem import TILE
from autograder.views.attention.drawing import box, drawing, label, legend, picture
from autograder.views.theme import Picture, notice

if TYPE_CHECKING:
    from autograder.kit.attention.plan import Plan

MOST_CELLS = 20_000
_BLOCK_KINDS = {
    "strong": "whole",
    "warm": "partial: masked",
    "pale": "hidden, but visited with the task",
    "empty": "skipped",
}


def block_map(plan: "Plan") -> Picture:
    """A row for each query tile of one group of heads, and a column for each block of keys."""
    return _drawn(_block_map, plan)


def schedule_map(plan: "Plan") -> Picture:
    """A column for each CTA, with its tasks stacked in the order that it takes them."""
    return _drawn(_schedule_map, plan)


def _drawn(draw: Callable[["Plan"], Picture], plan: "Plan") -> Picture:
    try:
        return draw(plan)
    except NotStarted:
        return notice("This is drawn from your plan: finish the exercise above first.")
    except Exception as error:
        return notice(f"Your plan could not be drawn: {type(error).__name__}: {error}")


def _number(value: Any) -> int:
    """A plan's answer to plain integers may still be a TIRx expression."""
    from tvm.sym import Analyzer

    return value if isinstance(value, int) else int(Analyzer().simplify(value))


def _blocks(plan: "Plan", stretch: int) -> int:
    end = min((stretch + 1) * plan.tiles * plan.tokens_per_tile(), plan.q_len)
    return _number(plan.blocks_to_visit(end - 1))


def block_kinds(plan: "Plan") -> list[list[str]]:
    tokens, blocks = plan.tokens_per_tile(), -(-plan.kv_len // TILE)
    if plan.q_len // tokens * blocks > MOST_CELLS:
        raise ValueError(f"it has more than {MOST_CELLS:,} blocks")
    rows = []
    for tile, first in enumerate(range(0, plan.q_len, tokens)):
        seen = _number(plan.visible_keys(min(first + tokens, plan.q_len) - 1))
        ends = {
            "strong": _number(plan.whole_blocks(first)),
            "warm": -(-seen // TILE),
            "pale": blocks,
        }
        visited = min(_blocks(plan, tile // plan.tiles), blocks)
        row = [next(kind for kind, end in ends.items() if block < end) for block in range(visited)]
        rows.append(row + ["empty"] * (blocks - len(row)))
    return rows


def _block_map(plan: "Plan") -> Picture:
    rows, left, top = block_kinds(plan), 70, 20
    cell = min(24, 720 / max(len(rows), len(rows[0])))
    shapes = [label("keys →", left, 13, kind="muted"), label("queries ↓", 0, 36, kind="muted")]
    for tile, row in enumerate(rows):
        for block, kind in enumerate(row):
            title = f"tile {tile}, block {block}: {_BLOCK_KINDS[kind]}"
            shapes.append(
                box(kind, left + block * cell, top + tile * cell, cell * 0.9, cell * 0.9, title)
            )
    count = {kind: sum(row.count(kind) for row in rows) for kind in _BLOCK_KINDS}
    summary = (
        f"{plan.q_len:,} queries and {plan.kv_len:,} keys: {count['strong']} blocks are whole, "
        f"{count['warm'] + count['pale']} masked and {count['empty']} skipped."
    )
    size = (left + len(rows[0]) * cell, top + len(rows) * cell)
    return picture(summary, drawing(*size, summary, shapes), legend(_BLOCK_KINDS))


def task_lengths(plan: "Plan") -> list[list[int]]:
    """For each CTA, the blocks in each of its tasks."""
    if plan.tasks() > MOST_CELLS:
        raise ValueError(f"it has more than {MOST_CELLS:,} tasks")
    lengths = []
    for cta in range(plan.ctas()):
        tasks = [_number(plan.task_of(cta, turn)) for turn in range(plan.turns())]
        stretches = [_number(plan.locate(task)[1]) for task in tasks if task < plan.tasks()]
        lengths.append([_blocks(plan, stretch) for stretch in stretches])
    return lengths


def _schedule_map(plan: "Plan") -> Picture:
    lengths, left, width, height = task_lengths(plan), 70, 740, 200
    busiest, mean = max(map(sum, lengths)), sum(map(sum, lengths)) / len(lengths)
    across, up = width / len(lengths), height / busiest
    shapes = [
        label(f"{busiest} blocks", left - 6, 11, "end"),
        label(0, left - 6, height, "end"),
        label("CTAs →", left, height + 15, kind="muted"),
    ]
    for cta, tasks in enumerate(lengths):
        for turn, blocks in enumerate(tasks):
            x, y = left + cta * across, height - sum(tasks[: turn + 1]) * up
            title = f"CTA {cta}, turn {turn}: {blocks} blocks"
            shapes.append(
                box(("strong", "light")[turn % 2], x, y, across * 0.8, blocks * up, title)
            )
    summary = (
        f"{sum(map(len, lengths))} tasks on {len(lengths)} CTAs. The busiest CTA has {busiest} "
        f"blocks of keys, {busiest / mean - 1:.0%} above the mean."
    )
    kinds = {"strong": "turns 0, 2, …", "light": "turns 1, 3, …"}
    return picture(summary, drawing(left + width, height + 20, summary, shapes), legend(kinds))
