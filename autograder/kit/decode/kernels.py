"""The two launches of decode attention, around the roles that the lessons write."""

from collections.abc import Callable
from typing import Any

from tvm.script import tirx as T

from autograder.kit.decode.warp import HALF, Plan, Warp, finish

WORKSPACE = ("Parts", "Lse")


def parts_kernel(plan: Plan, count_parts: Callable[[Any, Any], Any], role: Any) -> Any:
    """`count_parts(requests, keys)` CTAs for each KV head, whose warps run `role(warp, keys)`."""

    @T.prim_func
    def parts_of(  # type: ignore[no-untyped-def]
        q: T.handle, k: T.handle, v: T.handle, p: T.handle, s: T.handle, o: T.handle
    ):
        requests, keys = T.int32(), T.int32()
        parts = T.meta_var(count_parts(requests, keys))
        Q = T.match_buffer(q, (requests, plan.heads, 128), HALF)
        K = T.match_buffer(k, (requests, plan.kv_heads, keys, 128), HALF)
        V = T.match_buffer(v, (requests, plan.kv_heads, keys, 128), HALF)
        Parts = T.match_buffer(p, (requests, plan.heads, parts, 128), "float32")
        Lse = T.match_buffer(s, (requests, plan.heads, parts), "float32")
        Out = T.match_buffer(o, (requests, plan.heads, 128), HALF)
        T.device_entry()
        part, head, request = T.cta_id([parts, plan.kv_heads, requests])
        warp = Warp(plan, (Q, K, V), (part, head, request), parts)
        role(warp, keys)
        finish(warp, Parts, Lse, Out)

    return parts_of


def merge_kernel(heads: int, role: Any) -> Any:
    """A CTA for each head, whose four warps run `role(Parts, Lse, Out, request, head, warp, lane)`.

    It is launched only if there are several parts.
    """

    @T.prim_func
    def merge(p: T.handle, s: T.handle, o: T.handle):  # type: ignore[no-untyped-def]
        requests, parts = T.int32(), T.int32()
        Parts = T.match_buffer(p, (requests, heads, parts, 128), "float32")
        Lse = T.match_buffer(s, (requests, heads, parts), "float32")
        Out = T.match_buffer(o, (requests, heads, 128), HALF)
        if parts > 1:
            with T.attr({"tirx.device_entry": True}):
                head, request = T.cta_id([heads, requests])
                warp = T.warp_id([4])
                lane = T.lane_id([32])
                role(Parts, Lse, Out, request, head, warp, lane)

    return merge
