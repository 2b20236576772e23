"""The solutions' plans, as the block map and the schedule map read them."""

import pytest
import torch

from autograder.kit.attention.plan import Plan
from autograder.lessons import lesson_of, load_answers
from autograder.views.attention import block_map, schedule_map
from autograder.views.attention.plans import block_kinds, task_lengths


def plan_class(**version):
    master = lesson_of("attention.persistent").path
    return load_answers(master, **version)["attention.persistent"].__globals__["Persistent"]


@pytest.mark.parametrize(
    ("q_len", "kv_len", "group"), [(700, 1000, 1), (900, 333, 1), (99, 260, 4)]
)
def test_block_map_agrees_with_the_mask(q_len, kv_len, group):
    plan = plan_class()(group, 1, q_len, kv_len, causal=True)
    mask = torch.ones(q_len, kv_len).tril(kv_len - q_len).bool()
    mask = torch.nn.functional.pad(mask, (0, -kv_len % 128))
    for rows, kinds in zip(mask.split(128 // group), block_kinds(plan), strict=True):
        for block, kind in zip(rows.split(128, 1), kinds, strict=True):
            assert (kind == "strong") == block.all()
            assert (kind in ("pale", "empty")) == (not block.any())


def test_schedule_is_longest_first_and_balanced():
    lengths = task_lengths(plan_class()(32, 32, 4096, 4096, causal=True))
    assert sorted(sum(lengths, [])) == sorted([*range(2, 33, 2)] * 32)
    assert all(tasks == sorted(tasks, reverse=True) for tasks in lengths)
    assert max(map(sum, lengths)) < 1.06 * sum(map(sum, lengths)) / 148


@pytest.mark.parametrize("draw", [block_map, schedule_map])
def test_maps_decline_unfinished_and_huge_plans(draw):
    assert "finish the exercise" in draw(plan_class(starter=True)(4, 1, 300, 300, causal=True)).text
    assert "more than 20,000" in draw(Plan(64, 64, 10**6, 10**6)).text
