"""Which keys a CTA owns, and which queries it visits. Arguments may be run-time values."""

from dataclasses import dataclass
from typing import Any

from autograder.kit.attention.plan import ceil_div
from autograder.kit.attention.tiles import TILE


@dataclass
class Plan:
    """The plainest plan: a KV head for each head, and every key visible to every query.

    A CTA owns one block of keys. On each of its turns it visits one tile of queries.
    """

    heads: int
    kv_heads: int
    q_len: int
    kv_len: int
    dtype: str = "float16"
    causal: bool = False

    def tiles(self) -> int:
        return ceil_div(self.q_len, TILE)

    def blocks(self) -> int:
        return ceil_div(self.kv_len, TILE)

    def locate(self, cta: Any) -> tuple[Any, Any]:
        """A CTA's KV head and block of keys."""
        return cta // self.blocks(), cta % self.blocks()

    def turns(self, block: Any) -> Any:
        """How many tiles the owner of `block` visits. At least one."""
        return self.tiles()

    def visit(self, kv_head: Any, block: Any, turn: Any) -> tuple[Any, Any]:
        """The head and the tile of queries of that turn."""
        return kv_head, turn
