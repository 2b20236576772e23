"""Wrong and alternative answers to module 1."""

from tests.answers import Variant


def wrong(name, title, says, *edits):
    return Variant(f"memory.{name}", title, edits, says=says)


def right(name, title, *edits):
    return Variant(f"memory.{name}", title, edits, full_marks=True)


WIDE_FIRST = "first: T.let = (cta * 256 + thread) * 4\n        if"
CHASE_LOAD = "T.ptx.ld.global_.cg.s32(position, Next.ptr_to([position]))"
START = "start = (lane % ways) * 32 + lane // ways"
SECTOR_SET = "len({address // 32 for address in addresses})"
ROUND_UP = "int(np.ceil(bytes_per_thread / width))"
LOOPS = "for part in T.unroll(depth):\n                for k in T.vectorized(4):\n"
ONE_LOOP = (LOOPS + " " * 20 + "B[", "    for k in T.vectorized(4):\n" + " " * 20 + "B[")
SHUFFLE = "T.cuda.__shfl_xor_sync(EVERY_LANE, total[0], 1 << step, 32)"
SQUARE = "T.float32(held[part, k]) * T.float32(held[part, k])"
SCALED = "T.float32(held[part, k]) * scale * T.float32(weights[k])"

VARIANTS = [
    wrong("vector_add", "no guard", "out of bounds", ("if i < n:", "if i >= 0:")),
    wrong(
        "vector_add",
        "ignores the CTA",
        "never written",
        ("i = cta * 256 + thread\n        if", "i = thread\n        if"),
    ),
    right(
        "vector_add",
        "counts from the end",
        (
            "i = cta * 256 + thread\n        if i < n:",
            "i = n - 1 - cta * 256 - thread\n        if i >= 0:",
        ),
    ),
    wrong("transpose", "square tile", "bank conflict", ("(64, 65)", "(64, 64)")),
    wrong(
        "transpose",
        "no barrier",
        "race",
        ("T.cuda.cta_sync()\n        for step", "for step"),
    ),
    wrong("transpose", "not turned", "not turned", ("= tile[x, row]", "= tile[row, x]")),
    wrong(
        "transpose",
        "turned in global memory",
        "not coalesced",
        ("B[left + row, top + x] = tile[x, row]", "B[left + x, top + row] = tile[row, x]"),
    ),
    right(
        "transpose",
        "skewed in place of padded",
        ("(64, 65)", "(64, 64)"),
        ("tile[row, x] = A", "tile[row, (x + row) % 64] = A"),
        ("= tile[x, row]", "= tile[x, (x + row) % 64]"),
    ),
    wrong(
        "thread_map",
        "warp of the CTA",
        "within its warpgroup",
        ("Map[i, 2] = warp", "Map[i, 2] = warpgroup * 4 + warp"),
    ),
    wrong(
        "thread_map",
        "warpgroups overlap",
        "race",
        ("(cta * warpgroups + warpgroup)", "(cta + warpgroup)"),
    ),
    right(
        "thread_map",
        "from the thread's index",
        (
            "warpgroup = T.warpgroup_id([warpgroups])",
            "thread = T.thread_id([warpgroups * 128])\n        warpgroup = thread // 128",
        ),
        (
            "warp = T.warp_id_in_wg([4])\n        lane = T.lane_id([32])",
            "warp = thread // 32 % 4\n        lane = thread % 32",
        ),
    ),
    wrong(
        "count_sectors", "no offset", "offset of 0", ("(offset + lane * stride)", "lane * stride")
    ),
    wrong(
        "count_sectors",
        "the whole span",
        "between the lanes",
        (SECTOR_SET, "addresses[-1] // 32 - addresses[0] // 32 + 1"),
    ),
    right(
        "count_sectors",
        "by formula",
        (SECTOR_SET, "min(32, addresses[-1] // 32 - addresses[0] // 32 + 1)"),
    ),
    wrong(
        "strided_copy",
        "no offset",
        "offset is missing",
        ("A[offset + i * stride]", "A[i * stride]"),
    ),
    wrong(
        "strided_copy",
        "CTAs interleaved",
        "neighbouring lanes",
        ("i = cta * 256 + thread", "i = thread * (n // 256) + cta"),
    ),
    right(
        "strided_copy",
        "smaller CTAs",
        (
            "[n // 256])\n        thread = T.thread_id([256])\n        i = cta * 256 + thread",
            "[n // 64])\n        thread = T.thread_id([64])\n        i = cta * 64 + thread",
        ),
    ),
    wrong("bank_conflict", "a stride", "powers of two", (START, "start = lane * ways")),
    wrong(
        "bank_conflict",
        "bank and row swapped",
        "swapped",
        (START, "start = (lane // ways) * 32 + lane % ways"),
    ),
    wrong("bank_conflict", "from global", "never loads from shared", ("+= table[", "+= A[")),
    right(
        "bank_conflict",
        "walks backwards",
        ("(start + 33 * turn) % 1024", "(start + 33 * (turns - 1 - turn)) & 1023"),
    ),
    wrong(
        "broadcast",
        "no barrier",
        "race",
        ("T.cuda.cta_sync()\n        for k", "for k"),
    ),
    wrong("broadcast", "from global", "whole warp", ("x + coefficients[k]", "x + C[k]")),
    right(
        "broadcast",
        "stored in reverse",
        ("coefficients[thread] =", "coefficients[terms - 1 - thread] ="),
        ("x + coefficients[k]", "x + coefficients[terms - 1 - k]"),
    ),
    wrong(
        "chase_shared",
        "independent loads",
        "the load before it",
        ("    position = ring[position]\n", "    position = ring[hop % slots]\n"),
    ),
    wrong(
        "chase_shared",
        "from global",
        "loads from shared",
        ("    position = ring[position]\n", "    position = Next[position]\n"),
    ),
    right(
        "chase_shared",
        "first hop apart",
        (
            "position = T.int32(0)\n            for hop in range(hops):",
            "position = ring[0]\n            for hop in range(hops - 1):",
        ),
    ),
    wrong("chase_global", "through the L1", "L1 cache", (CHASE_LOAD, "position = Next[position]")),
    wrong(
        "chase_global",
        "never moves on",
        "after hop 1,",
        ("Next.ptr_to([position])", "Next.ptr_to([0])"),
    ),
    right(
        "chase_global",
        "volatile",
        (CHASE_LOAD, CHASE_LOAD.replace("global_.cg", "volatile.global_")),
    ),
    wrong("littles_law", "rounds down", "round up", (ROUND_UP, "int(bytes_per_thread / width)")),
    wrong("littles_law", "one SM", "all of its SMs", ("/ (sms * threads)", "/ threads")),
    right("littles_law", "floor division", (ROUND_UP, "-(-bytes_per_thread // width)")),
    wrong(
        "wide_copy",
        "plain variable",
        "not 16 bytes wide",
        (WIDE_FIRST, WIDE_FIRST.replace(": T.let", "")),
    ),
    wrong("wide_copy", "short tail", "ragged end", ("T.unroll(3)", "T.unroll(2)")),
    right(
        "wide_copy",
        "tail by its length",
        (
            "for k in T.unroll(3):\n                if first + k < n:",
            "if first < n:\n                for k in range(n % 4):",
        ),
    ),
    wrong(
        "tuned_copy",
        "one slice at a time",
        "issue all the loads first",
        ONE_LOOP,
        ("for part in T.unroll(depth):", "for part in T.serial(depth, unroll=False):"),
    ),
    wrong(
        "tuned_copy",
        "scalar loads",
        "not 16 bytes wide",
        (
            "T.vectorized(4):\n                    held[part, k] =",
            "T.unroll(4):\n                    held[part, k] =",
        ),
    ),
    right("tuned_copy", "one loop, which the assembler reorders", ONE_LOOP),
    wrong("warp_sum", "four steps", "only 16 lanes", ("T.unroll(5)", "T.unroll(4)")),
    wrong(
        "warp_sum",
        "shuffles down",
        "every thread needs it",
        (SHUFFLE, SHUFFLE.replace("xor", "down")),
    ),
    right("warp_sum", "far partners first", ("1 << step", "16 >> step")),
    wrong(
        "cta_sum",
        "no barrier",
        "race",
        ("T.cuda.cta_sync()\n    total[0] = 0.0", "total[0] = 0.0"),
    ),
    wrong(
        "cta_sum",
        "keeps its own sum",
        "counted twice",
        ("total[0] = 0.0\n    for other", "for other"),
    ),
    right(
        "cta_sum",
        "a second butterfly",
        (
            "for other in T.unroll(warps):\n        total[0] += partial[other]",
            "if lane < warps:\n        total[0] = partial[lane]\n    warp_sum(total)",
        ),
    ),
    wrong("roofline", "counts elements", "off by two", ("moved = 2 * (", "moved = (")),
    wrong(
        "roofline",
        "no flat roof",
        "the lower of",
        ("min(peak_flops, intensity * bandwidth)", "intensity * bandwidth"),
    ),
    right(
        "roofline",
        "through the time",
        (
            "min(peak_flops, intensity * bandwidth)",
            "flops / max(flops / peak_flops, moved / bandwidth)",
        ),
    ),
    wrong(
        "rmsnorm",
        "squares in float16",
        "overflowed",
        (SQUARE, "T.float32(held[part, k] * held[part, k])"),
    ),
    wrong("rmsnorm", "no epsilon", "tiny values", ("/ width + 1e-5)", "/ width)")),
    wrong(
        "rmsnorm",
        "reads the row again",
        "keep it in registers",
        (
            "weights[k] = W[part * 1024 + thread * 8 + k]",
            "weights[k] = W[part * 1024 + thread * 8 + k]\n            for k in T.vectorized(8):\n"
            "                held[part, k] = X[row, part * 1024 + thread * 8 + k]",
        ),
    ),
    right(
        "rmsnorm",
        "weights in float16",
        ("T.rsqrt(total[0] / width + 1e-5)", "1.0 / T.sqrt(total[0] / width + 1e-5)"),
        (f"T.float16({SCALED})", "T.float16(T.float32(held[part, k]) * scale) * weights[k]"),
    ),
]
