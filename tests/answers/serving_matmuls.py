"""Wrong and alternative answers to the skinny and grouped GEMMs."""

from tests.answers.foundations import right, wrong

GEMV, GROUPED = "serving.gemv", "serving.grouped_gemm"
ATOMICS, TMA, CLUSTER = (f"serving.split_{way}" for way in ("atomics", "tma", "cluster"))
SEGMENTS, STREAM = "serving.segments", "serving.stream_k"

PRODUCT = "widened(weights, i) * widened(features, i)"
COUNT = "(part + 1) * cta.blocks // splits - first"
SLOT = "(rank ^ owner) - 1"
RELEASE = "raise_flag(ready.ptr_to([me, cta.warp]))"

VARIANTS = [
    wrong(GEMV, "no guard", "out of bounds", ("if row < N:", "if row >= 0:")),
    wrong(GEMV, "a depth that leaves a tail", "Wrong result", ("gcd(4, K // 256)", "2")),
    wrong(GEMV, "bf16 products", "float32", (PRODUCT, f"T.float32(T.Cast(BF16, {PRODUCT}))")),
    right(GEMV, "eight loads deep", ("gcd(4, K // 256)", "gcd(8, K // 256)")),
    wrong(ATOMICS, "equal slices", "of each sum", (COUNT, "cta.blocks // splits")),
    wrong(ATOMICS, "every row", "out of bounds", ("if token < M:", "if token < cta.rows:")),
    wrong(ATOMICS, "plain stores", "race", ('"red.global.add.f32"](Sums', '"st.global.f32"](Sums')),
    right(
        ATOMICS,
        "the longer slices first",
        ("= part * cta.blocks // splits", "= (part * cta.blocks + splits - 1) // splits"),
        (COUNT, "((part + 1) * cta.blocks + splits - 1) // splits - first"),
    ),
    wrong(TMA, "no fence", "fence", ("    fence_for_engines()\n", "")),
    wrong(
        TMA,
        "a plain store",
        "race",
        (':], dispatch="tma_auto", use_tma_reduce="add"', ':], dispatch="tma_auto"'),
    ),
    wrong(TMA, "atomics again", "added by TMA", ("arch, add_by_tma)", "arch, add_by_atomics)")),
    right(TMA, "waits for the additions", ("wait_group.read", "wait_group")),
    wrong(CLUSTER, "no wait", "inbox", ("            received.wait(cta.warp, 0)\n", "")),
    wrong(CLUSTER, "one slot for all", "race", (f"[{SLOT},", "[0,")),
    wrong(
        CLUSTER,
        "bytes of every rank",
        "its copies bring",
        ("(splits - 1) * share * 32", "splits * share * 32"),
    ),
    right(CLUSTER, "slots in a ring", (f"[{SLOT},", "[(rank + splits - 1 - owner) % splits,")),
    wrong(SEGMENTS, "whole tiles", "CTA 0", ("min(blocks - first, end - at)", "blocks - first")),
    wrong(
        SEGMENTS, "counts along the line", "CTA 0", ("(tile, first, count))", "(tile, at, count))")
    ),
    right(SEGMENTS, "lists", ("append((tile, first, count))", "append([tile, first, count])")),
    wrong(
        STREAM,
        "one helper",
        "of each sum",
        ("while start(other) < edge:", "while start(other) < edge and other == me + 1:"),
    ),
    wrong(
        STREAM,
        "a relaxed flag",
        "race",
        (RELEASE, 'T.ptx["st.relaxed.gpu.global.u32"](ready.ptr_to([me, cta.warp]), T.uint32(1))'),
    ),
    wrong(
        STREAM,
        "waits at the edge",
        "out of bounds",
        ("start(other) < edge", "start(other) <= edge"),
    ),
    right(
        STREAM,
        "an atomic flag",
        (
            RELEASE,
            'T.ptx["red.release.gpu.global.add.u32"](ready.ptr_to([me, cta.warp]), T.uint32(1))',
        ),
    ),
    wrong(
        GROUPED, "stores whole tiles", "race", ("if top + row < end:", "if top + row < Y.shape[0]:")
    ),
    wrong(
        GROUPED,
        "drops ragged tiles",
        "unwritten",
        ("(end - start + 127) // 128", "(end - start) // 128"),
    ),
    wrong(GROUPED, "one expert's weights", "belongs to expert 1", (":], W[expert,", ":], W[0,")),
    right(
        GROUPED,
        "across, then down",
        ("tile % down * 128", "tile // (N // 256) * 128"),
        ("= tile // down", "= tile % (N // 256)"),
    ),
]
