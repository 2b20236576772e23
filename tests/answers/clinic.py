"""Repairs that fail and other repairs that work, for the clinic."""

from tests.answers import Variant

FENCE = 'T.ptx["fence.proxy.async.shared::cta"]()'
DRAIN = '            T.ptx["cp.async.bulk.wait_group.read"](0)\n'
FEED = "    feed = PipelineState(3, phase=1)"
EXPECT = "cta.loaded.arrive(0, (128 + 64) * 64 * 2)"
COPY_AND_FENCE = f"A[:, span(k, 64)])\n        {FENCE}\n"
PLACE = "chunk ^ (cta.thread % 8)"
COPIES = "        x = pairs[2 * j]\n        y = pairs[2 * j + 1]\n"
NAMES = "        x, y = T.meta_var((pairs[2 * j], pairs[2 * j + 1]))\n"
FIRST = "        pairs[2 * j] = 0.6 * x - 0.8 * y\n"
SECOND = "        pairs[2 * j + 1] = 0.8 * x + 0.6 * y\n"
BACK = "cta.blocks - 1 - step"
CLAMPED = "T.exp(2 * T.min(own[j], T.float32(20)))"
UNCLAMPED = (CLAMPED, "T.exp(2 * own[j])")
RATIO = "(grown - 1) / (grown + 1)"
PLAIN_BARRIER = ("    free = TCGen05Bar(", "    free = MBarrier(")


def fails(case, name, says, *edits):
    return Variant(f"clinic.{case}", name, edits, says=says)


def works(case, name, *edits):
    return Variant(f"clinic.{case}", name, edits, full_marks=True)


VARIANTS = [
    fails(
        "ring",
        "flips the other cursor",
        "uninitialised",
        (FEED, FEED.replace("=1", "=0")),
        ("ring = PipelineState(3, phase=0)", "ring = PipelineState(3, phase=1)"),
    ),
    fails(
        "ring",
        "drops the wait",
        "loaded",
        ("            cta.consumed.wait(feed.stage, feed.phase)\n", ""),
    ),
    works(
        "ring",
        "skips the first lap",
        (
            "            cta.consumed.wait(feed.stage, feed.phase)\n",
            "            if k >= 3:\n                cta.consumed.wait(feed.stage, feed.phase)\n",
        ),
    ),
    fails("narrow", "halves the count", "bytes", (EXPECT, "cta.loaded.arrive(0, 128 * 64 * 2)")),
    fails("narrow", "counts elements", "bytes", (EXPECT, "cta.loaded.arrive(0, 192 * 64)")),
    works(
        "narrow",
        "asks the buffers",
        (EXPECT, "cta.loaded.arrive(0, (cta.A.shape[1] + cta.B.shape[1]) * 128)"),
    ),
    fails("relu", "counts threads", "4 of 128", ("ready.init(4)", "ready.init(128)")),
    fails(
        "relu",
        "one thread speaks for all",
        "race",
        ("ready.init(4)", "ready.init(1)"),
        ("if cta.lane == 0:", "if cta.thread == 0:"),
    ),
    works(
        "relu",
        "every thread arrives",
        ("ready.init(4)", "ready.init(128)"),
        ("if cta.lane == 0:\n                ready", "ready"),
    ),
    fails("writer", "no barrier", "staging", ("            T.cuda.warpgroup_sync(1)\n", "")),
    fails("writer", "a warp's barrier", "staging", ("warpgroup_sync(1)", "warp_sync()")),
    works(
        "writer",
        "the PTX instruction",
        ("T.cuda.warpgroup_sync(1)", "T.ptx.bar.sync(T.uint32(5), T.uint32(128))"),
    ),
    fails(
        "threads",
        "fences too soon",
        "fence",
        (COPY_AND_FENCE, "A[:, span(k, 64)])\n"),
        ("        Tx.cta.copy(cta.B[0", f"        {FENCE}\n        Tx.cta.copy(cta.B[0"),
    ),
    fails(
        "threads",
        "a second barrier",
        "fence",
        (COPY_AND_FENCE, "A[:, span(k, 64)])\n        cta.sync()\n"),
    ),
    works(
        "threads",
        "a fence for every space",
        (COPY_AND_FENCE, COPY_AND_FENCE.replace(".shared::cta", "")),
    ),
    fails("wide", "another barrier", "staging", (DRAIN, "        cta.sync()\n")),
    fails("wide", "leaves one pending", "staging", (DRAIN, DRAIN.replace("(0)", "(1)"))),
    works("wide", "waits for the write", (DRAIN, DRAIN.replace(".read", ""))),
    fails("by_hand", "no swizzle", "swizzle", (PLACE, "chunk")),
    fails("by_hand", "rotates", "swizzle", (PLACE, "(chunk + cta.thread) % 8")),
    works(
        "by_hand",
        "indexes the swizzled buffer",
        ("raw[cta.thread, place * 8 + j]", "cta.staging[0, cta.thread, chunk * 8 + j]"),
        ("T.vectorized(8)", "T.unroll(8)"),
    ),
    fails(
        "counted",
        "a fence before the arrival",
        "race",
        PLAIN_BARRIER,
        ("free.arrive(k % 2)", f"{FENCE}\n            free.arrive(k % 2)"),
    ),
    fails(
        "counted",
        "waits for every MMA before",
        "take turns",
        ("if k >= 2:", "if k >= 1:"),
        ("free.wait(k % 2, (k - 2) // 2 % 2)", "free.wait((k - 1) % 2, (k - 1) // 2 % 2)"),
    ),
    works(
        "counted",
        "the workspace's barrier",
        PLAIN_BARRIER,
        ("free.wait(", "cta.consumed.wait("),
        ("free.arrive(", "cta.consumed.arrive("),
    ),
    fails(
        "rotation", "swaps the lines", "wrong", (COPIES, NAMES), (FIRST + SECOND, SECOND + FIRST)
    ),
    fails(
        "rotation", "turns the other way", "wrong", ("0.8 * x + 0.6 * y\n", "0.6 * y - 0.8 * x\n")
    ),
    works("rotation", "binds both", (COPIES, COPIES.replace(" = ", ": T.let = "))),
    works(
        "rotation",
        "holds one result back",
        (COPIES, NAMES),
        (
            FIRST + SECOND,
            f"        first = 0.6 * x - 0.8 * y\n{SECOND}        pairs[2 * j] = first\n",
        ),
    ),
    fails("turning", "wraps round", "wrong", (BACK, "(cta.blocks - step) % cta.blocks")),
    fails(
        "turning",
        "always goes forwards",
        "loads all of `B`",
        (BACK, "step"),
        ("if m > 0 and step == 0:", "if m < 0:"),
    ),
    works(
        "turning",
        "starts where the last tile ended",
        (f"T.Select(m % 2 == 0, step, {BACK})", "(step + m * (cta.blocks - 1)) % cta.blocks"),
    ),
    fails("activation", "clamps too low", "wrong", (CLAMPED, CLAMPED.replace("20", "2"))),
    fails(
        "activation",
        "clamps the wrong side",
        "NaN",
        (CLAMPED, "T.exp(2 * T.max(own[j], T.float32(-20)))"),
    ),
    works("activation", "divides by infinity", UNCLAMPED, (RATIO, "1 - 2 / (grown + 1)")),
    works("activation", "the built-in", UNCLAMPED, (RATIO, "T.tanh(own[j])")),
]
