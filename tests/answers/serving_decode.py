from tests.answers import Variant


def wrong(name, title, old, new, says):
    return Variant(f"serving.{name}", title, [(old, new)], says=says)


def right(name, title, *edits):
    return Variant(f"serving.{name}", title, edits, full_marks=True)


EARLY = "    fill_ring(warp, keys)\n    launch_dependents()\n    wait_for_launch_ahead()\n"
LATE = "    launch_dependents()\n    wait_for_launch_ahead()\n    fill_ring(warp, keys)\n"
CLEARED = "            for key in range(valid, PAGE):\n"
CLEARED_UNDER_GUARDS = """            for key in T.unroll(PAGE):
              if key >= valid:
"""

VARIANTS = [
    wrong("merge", "no maximum", "head, part] - top)", "head, part])", "overflowed"),
    wrong("merge", "divides by zero", "T.max(total, 1.0), HALF", "total, HALF", "no keys at all"),
    wrong("merge", "base e", "T.exp2(Lse[", "T.exp(Lse[", "Wrong result"),
    right("merge", "a tiny divisor", ("T.max(total, 1.0), HALF", "(total + 1e-20), HALF")),
    wrong("attend", "no mask", "2 + i < valid", "2 + i < BLOCK", "count as keys"),
    wrong("attend", "plain values", "ldmatrix_transposed(b[0]", "ldmatrix(b[0]", "Wrong result"),
    wrong("attend", "an old total", "warp.total * factor", "warp.total", "Wrong result"),
    right("attend", "a finite mask", ("T.float32(-math.inf))", "T.float32(LOWEST))")),
    wrong(
        "decode", "no release", "keys - first)\n        warp.release()", "keys - first)", "fence"
    ),
    wrong("decode", "no parts", "keys // 128), 1)", "keys // 128), 0)", "no threads"),
    wrong(
        "decode",
        "refills the same block",
        "warp.request, first + warp.stages * step)",
        "warp.request, first)",
        "Wrong result",
    ),
    right("decode", "longer parts", ("keys // 128), 1)", "keys // 256), 1)")),
    wrong("gather", "whole pages", "entry + key < Len", "entry < Len", "NaN"),
    wrong(
        "gather", "no table", "page: T.let = Table[request, entry]", "page: T.let = entry", "Wrong"
    ),
    wrong("gather", "one key more", "key < Lengths", "key <= Lengths", "Out of bounds"),
    right(
        "gather",
        "narrow loads",
        ("vectorized(8):\n                held", "unroll(8):\n                held"),
    ),
    wrong("paged", "stale values", "if valid < PAGE:", "if valid < 0:", "0 times NaN"),
    wrong("paged", "whole pages only", "T.ceildiv(length, PAGE)", "length // PAGE", "Wrong result"),
    wrong(
        "paged",
        "no tokens",
        "T.max(kv_heads * tokens // longest, 1)",
        "kv_heads * tokens // longest",
        "zero",
    ),
    right("paged", "clears under guards", (CLEARED, CLEARED_UNDER_GUARDS)),
    wrong(
        "dependent",
        "no wait",
        "    wait_for_launch_ahead()\n    merge_",
        "    merge_",
        "griddepcontrol.wait",
    ),
    wrong("dependent", "an ordinary launch", "merge.with_attr(DEPENDENT)", "merge", "ordinary"),
    right(
        "dependent",
        "a later start",
        (
            "    launch_dependents()\n    fill_ring(warp, keys)\n",
            "    fill_ring(warp, keys)\n    launch_dependents()\n",
        ),
    ),
    wrong(
        "prologue",
        "queries before the wait",
        "    wait_for_launch_ahead()\n    warp.load_queries()\n",
        "    warp.load_queries()\n    wait_for_launch_ahead()\n",
        "griddepcontrol.wait",
    ),
    wrong("prologue", "waits first", EARLY, LATE, "fill the ring first"),
    wrong(
        "prologue", "turns back", "Cos[request, i] - high", "Cos[request, i] + high", "Wrong result"
    ),
    right(
        "prologue",
        "lets the merge start last",
        (
            EARLY,
            "    fill_ring(warp, keys)\n    wait_for_launch_ahead()\n    launch_dependents()\n",
        ),
    ),
]
