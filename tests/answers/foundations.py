"""Wrong and alternative answers to the machine, measuring, the compiler and descriptors."""

from tests.answers import Variant


def wrong(exercise, title, says, *edits):
    return Variant(exercise, title, edits, says=says)


def right(exercise, title, *edits):
    return Variant(exercise, title, edits, full_marks=True)


ELEMENT = "i = trip * launched + cta * threads + thread"
OWN_RUN = "i = (cta * threads + thread) * ((n + launched - 1) // launched) + trip"
EMPTY_FIRST = "card.empty_cache()\n        start = card.record()"
MEDIAN = "median(card.elapsed(start, end) for start, end in pairs)"
READINGS = "[card.elapsed(*pair) for pair in pairs]"
PAIR = "for i in T.vectorized(2):"

VARIANTS = [
    wrong("memory.occupancy", "unrounded", "rounded up", ("ceil(registers / 8) * 8", "registers")),
    wrong("memory.occupancy", "no reserved KiB", "extra KiB", ("bytes + 1024)", "bytes or 1)")),
    wrong("memory.occupancy", "no limit on threads", "Threads", ("min(by_threads, ", "min(")),
    right("memory.occupancy", "rounds with //", ("ceil(registers / 8)", "((registers + 7) // 8)")),
    wrong("memory.waves", "whole waves", "counts as one", ("ceil(ctas / places)", "1")),
    wrong(
        "memory.waves",
        "the last wave alone",
        "all of the waves",
        ("ctas / (waves * places)", "ctas % places / places"),
    ),
    right("memory.waves", "rounds with //", ("ceil(ctas / places)", "-(-ctas // places)")),
    wrong("memory.grid_stride", "no guard", "out of bounds", ("if i < n:", "if i >= 0:")),
    wrong("memory.grid_stride", "one trip", "never written", ("trip * launched + ", "")),
    wrong("memory.grid_stride", "a run for each thread", "coalesced", (ELEMENT, OWN_RUN)),
    right("memory.grid_stride", "by CTAs", (ELEMENT, "i = (trip * ctas + cta) * threads + thread")),
    wrong("memory.stopwatch", "a warm cache", "in the L2", (EMPTY_FIRST, "start = card.record()")),
    wrong(
        "memory.stopwatch",
        "times the emptying",
        "More than the kernel",
        (EMPTY_FIRST, "start = card.record()\n        card.empty_cache()"),
    ),
    wrong(
        "memory.stopwatch",
        "an idle card",
        "idle",
        (
            EMPTY_FIRST,
            "card.empty_cache()\n        card.synchronize()\n        start = card.record()",
        ),
    ),
    wrong("memory.stopwatch", "the mean", "a mean", (MEDIAN, f"sum({READINGS}) / 31")),
    wrong("memory.stopwatch", "no wait", "synchronize first", ("    card.synchronize()\n", "")),
    right("memory.stopwatch", "the shortest", (MEDIAN, f"min({READINGS})")),
    wrong("memory.profile", "per request", "4 sectors", ("(4 * requests)", "requests")),
    wrong("memory.profile", "GB/s", "bandwidth", ("/ 1e12", "/ 1e9")),
    right(
        "memory.profile", "one constant", ("/ 1e12 / (microseconds / 1e6)", "/ microseconds / 1e6")
    ),
    wrong("layout.copy_width", "no pitch", "between rows", ("pitch * itemsize, ", "")),
    wrong("layout.copy_width", "no start", "the start", ("first * itemsize, ", "")),
    wrong("layout.copy_width", "no length", "the length", (", count * itemsize", "")),
    right(
        "layout.copy_width",
        "in elements",
        (
            "gcd(16, pitch * itemsize, first * itemsize, count * itemsize)",
            "gcd(16 // itemsize, pitch, first, count) * itemsize",
        ),
    ),
    wrong("layout.copy_by_hand", "no XOR", "Every eighth row", ("chunk ^ (row % 8)", "chunk")),
    wrong(
        "layout.copy_by_hand", "narrow", "could move 16", ("in T.vectorized(8):", "in T.unroll(8):")
    ),
    right(
        "layout.copy_by_hand",
        "XOR on the source",
        ("+ place) * 8 + i] = X[row, chunk", "+ chunk) * 8 + i] = X[row, place"),
    ),
    wrong("engines.instruction_descriptor", "one type", "type of B", (" | operand << 10", "")),
    wrong("engines.instruction_descriptor", "whole m", "(M)", ("(m // 16) <<", "m <<")),
    wrong(
        "engines.instruction_descriptor", "transposed", "bit 15", ("1 << 4 |", "1 << 4 | 1 << 15 |")
    ),
    right(
        "engines.instruction_descriptor",
        "adds",
        ("1 << 4 | operand << 7 |", "16 + 128 * operand |"),
    ),
    wrong("engines.descriptors", "half the stride", "stride", ("8 * row_bytes // 16", "0")),
    wrong("engines.descriptors", "a number to accumulate", "a condition", ("step > 0)", "step)")),
    wrong("engines.descriptors", "overwrites", "must add", ("step > 0)", "False)")),
    wrong(
        "engines.descriptors",
        "stays put",
        "first 16",
        ("a_start + 32 * step", "a_start"),
        ("b_start + 32 * step", "b_start"),
    ),
    right(
        "engines.descriptors",
        "adds to the descriptor",
        (
            "descriptor(a_start + 32 * step, row_bytes)",
            'descriptor(a_start, row_bytes) + T.cast(2 * step, "uint64")',
        ),
    ),
    wrong(
        "engines.tmem_shapes",
        "by rows",
        "coalesced",
        ("multiply, read_by_fragments", "multiply, read_by_rows"),
    ),
    wrong(
        "engines.tmem_shapes",
        "one half",
        "never written",
        ("half in T.unroll(2)", "half in T.unroll(1)"),
    ),
    wrong("engines.tmem_shapes", "single floats", "", (PAIR, "for i in T.unroll(2):")),
    right("engines.tmem_shapes", "a rolled loop", ("half in T.unroll(2)", "half in range(2)")),
]
