"""Who computes what. Methods take plain integers or a kernel's run-time values alike."""

from dataclasses import dataclass
from typing import Any

from autograder.core.cards import facts
from autograder.kit.attention.tiles import TILE


def ceil_div(a: Any, b: int) -> Any:
    return (a + b - 1) // b


@dataclass
class Plan:
    """The plainest plan: one head in a tile, every key visible, and a CTA for each task.

    A task is `tiles` query tiles that follow each other and read the same keys.
    """

    heads: int
    kv_heads: int
    q_len: int
    kv_len: int
    dtype: str = "float16"
    causal: bool = False
    tiles: int = 2
    sms: int = facts("B200").sms
    threshold: float = 8.0  # how far a score may exceed its row's reference
    cubics: int = 8  # of every 32 exponentials, how many avoid the exp2 unit

    def heads_per_tile(self) -> int:
        return 1

    def tokens_per_tile(self) -> int:
        return TILE // self.heads_per_tile()

    def token_in_tile(self, row: Any) -> Any:
        return row

    def kv_head(self, head: Any) -> Any:
        return head

    def visible_keys(self, token: Any) -> Any:
        """How many keys, counted from key 0, the query at `token` may see."""
        return self.kv_len

    def blocks_to_visit(self, last_token: Any) -> Any:
        """How many key blocks, counted from block 0, a task needs. At least one."""
        return ceil_div(self.kv_len, TILE)

    def whole_blocks(self, first_token: Any) -> Any:
        """How many key blocks, counted from block 0, a tile can take without a mask."""
        return self.kv_len // TILE

    def head_groups(self) -> int:
        return self.heads // self.heads_per_tile()

    def stretches(self) -> int:
        """How many tasks it takes to cover the queries of one group of heads."""
        return ceil_div(self.q_len, self.tiles * self.tokens_per_tile())

    def tasks(self) -> int:
        return self.head_groups() * self.stretches()

    def locate(self, task: Any) -> tuple[Any, Any]:
        """A task's group of heads, and its stretch of queries."""
        return task // self.stretches(), task % self.stretches()

    def ctas(self) -> int:
        return self.tasks()

    def task_of(self, cta: Any, turn: Any) -> Any:
        """The task that a CTA takes on its `turn`. From `tasks()` up means none."""
        return cta

    def turns(self) -> int:
        return ceil_div(self.tasks(), self.ctas())
