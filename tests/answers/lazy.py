"""Answers of every topic that get the numbers right without the technique, or only by luck."""

from textwrap import dedent, indent

from tests.answers import Variant

IDLE = "does not count"
AROUND = "without passing through"


def lines(depth, text):
    return indent(dedent(text).lstrip("\n"), " " * depth)


def lazy(exercise_id, name, score, says, *edits):
    return Variant(exercise_id, name, edits, says=says, score=score)


def right(exercise_id, name, *edits):
    return Variant(exercise_id, name, edits, full_marks=True)


def warp_sum(name, shuffle):
    summed = "        for other in range(32):\n            total[0] += A[row, other]\n"
    return lazy(
        "memory.warp_sum",
        name,
        2,
        "through global memory",
        (
            "        total[0] = A[row, thread]\n        warp_sum(total)\n",
            f"        total[0] = 0.0\n{summed}        {shuffle}\n",
        ),
    )


def transpose(name, says, shared):
    direct = """
        for i in T.unroll(4):
            Tx.copy(B[left + 4 * x + i, top + 4 * y : top + 4 * y + 4], turned[i, :])
    """
    staged = """
        for j in T.unroll(4):
            Tx.copy(tile[4 * x + j, 4 * y : 4 * y + 4], turned[j, :])
        T.cuda.cta_sync()
        for i in T.unroll(4):
            row = 4 * y + i
            Tx.copy(B[left + row, top + 4 * x : top + 4 * x + 4], tile[row, 4 * x : 4 * x + 4])
    """
    edit = (lines(8, staged), lines(8, shared) + lines(8, direct))
    return lazy("layout.transpose", name, None, says, edit)


def shuffled(value):
    return f"T.cuda.__shfl_xor_sync(EVERY_LANE, {value}, 1, 32)"


ORDER = "top + within % height, within // height"
DEPTH = "(budget - fixed) // per_stage"
PLACED = "return intensity, min(peak_flops, intensity * bandwidth)"
CEILING = "min(peak_flops, intensity * bandwidth)"
PANEL = "            multiply_panel(acc, a_pointer, b_pointer, k == 0)\n"
CUBIC = (
    '        x[start + i] = T.reinterpret("float32", T.reinterpret("int32", power[i]) + exponent)'
)

VARIANTS = [
    warp_sum("an unused shuffle", f"unused = {shuffled('total[0]')}"),
    warp_sum("a shuffle of zero", f"total[0] += {shuffled('T.float32(0)')}"),
    warp_sum("a shuffle times zero", f"total[0] += 0.0 * {shuffled('total[0]')}"),
    warp_sum("shuffles the finished sum", f"total[0] = {shuffled('total[0]')}"),
    transpose("a dead shared store", "shared memory", "tile[0, 0] = 0.0\n"),
    transpose(
        "one value of four by way of shared memory",
        AROUND,
        """
        Tx.copy(tile[y, 4 * x : 4 * x + 4], turned[0, :])
        Tx.copy(turned[0, :], tile[y, 4 * x : 4 * x + 4])
        """,
    ),
    lazy(
        "memory.broadcast",
        "broadcasts one coefficient",
        3,
        AROUND,
        (
            "y = y * x + coefficients[k]",
            "y = y * x + T.if_then_else(k == 0, coefficients[0], C[k])",
        ),
    ),
    lazy(
        "memory.chase_shared",
        "chases a copy that nobody reads",
        2,
        AROUND,
        (
            "                position = ring[position]\n",
            "                T.ptx.ld.shared.s32(unused, ring.ptr_to([position]))\n"
            "                position = Next[position]\n",
        ),
        (
            "        if thread == 0:\n            position",
            "        unused = T.int32(0)\n        if thread == 0:\n            position",
        ),
    ),
    lazy(
        "engines.handoff",
        "the consumer reads X itself",
        3,
        AROUND,
        ("total = total + rows[row, lane]", "total = total + X[row, lane]"),
    ),
    lazy(
        "engines.tma_load",
        "loads a tile by TMA and reads A",
        3,
        AROUND,
        ("= As[row, column] + T.Cast", "= A[top + row, left + column] + T.Cast"),
    ),
    lazy(
        "engines.tma_box",
        "loads the box and reads X",
        None,
        AROUND,
        (
            "            Y[front + matrix, top + row, run] = total\n",
            lines(
                12,
                """
                total = 0.0
                for column in range(left, T.min(left + 64, columns)):
                    total = total + T.Cast("float32", X[front + matrix, top + row, column])
                Y[front + matrix, top + row, run] = total
            """,
            ),
        ),
    ),
    lazy(
        "engines.tmem",
        "keeps the row in registers",
        3,
        IDLE,
        (
            "        largest: T.float32 =",
            '        kept = T.alloc_local((n,), "float32")\n        largest: T.float32 =',
        ),
        (
            "largest = T.max(largest, values[i])",
            "largest = T.max(largest, values[i])\n                kept[16 * j + i] = values[i]",
        ),
        ("values[i] = values[i] - largest", "values[i] = kept[16 * j + i] - largest"),
    ),
    lazy(
        "engines.tmem",
        "doubles a power of two",
        4,
        "where 128 are enough",
        ("(n - 1).bit_length()", "n.bit_length()"),
    ),
    lazy(
        "engines.tmem",
        "no wait for the load",
        2.5,
        "tcgen05.wait::ld",
        ("            wait_for_tmem_loads()\n", ""),
    ),
    lazy(
        "engines.mma",
        "multiplies in threads beside an unread MMA",
        0,
        IDLE,
        (
            "        Tx.copy(D[warp * 32 + lane, :], row[:])\n",
            lines(
                8,
                """
                a, b = T.meta_var([T.alloc_local((k,), "float16") for _ in "ab"])
                Tx.copy(a[:], A[warp * 32 + lane, :])
                for column in T.serial(n, unroll=False):
                    total: T.float32 = 0.0
                    Tx.copy(b[:], B[column, :])
                    for i in T.unroll(k):
                        total += T.float32(a[i]) * T.float32(b[i])
                    D[warp * 32 + lane, column] = total
            """,
            ),
        ),
    ),
    lazy(
        "engines.dsmem",
        "rank 0 reads every part",
        4,
        "1 of a group's 4 CTAs",
        ("parts[rank, thread] = X[cta // size, rank, thread]", "parts[rank, thread] = 0.0"),
        ("total = total + parts[part, thread]", "total = total + X[cta // size, part, thread]"),
    ),
    lazy(
        "gemm.persistent",
        "rows backwards",
        6,
        "compact patch",
        (ORDER, "down - 1 - index // across, index % across"),
    ),
    lazy(
        "gemm.persistent",
        "groups of two rows",
        6,
        "compact patch",
        (
            "tile_at(index, down, across, group)\n            if",
            "tile_at(index, down, across, 2)\n            if",
        ),
    ),
    lazy(
        "gemm.tma",
        "every warp waits for the loads",
        5,
        "not safe on a card",
        (
            lines(
                8,
                """
                if cta.thread == 0:
                    for k in range(cta.blocks):
                        load_block(cta, A, B, m, n, k, 0)
                        cta.loaded.wait(0, k % 2)
                """,
            ),
            lines(
                8,
                """
                for k in range(cta.blocks):
                    if cta.thread == 0:
                        load_block(cta, A, B, m, n, k, 0)
                    cta.loaded.wait(0, k % 2)
                    if cta.thread == 0:
                """,
            ),
        ),
    ),
    right(
        "memory.warp_sum",
        "the built-in reduction",
        (
            "        warp_sum(total)\n        B[",
            "        total[0] = T.cuda.warp_sum(total[0])\n        B[",
        ),
    ),
    lazy("gemm.deep_ring", "always four", 4, "deeper ring fits", (DEPTH, "4")),
    lazy("gemm.deep_ring", "leaves a stage spare", 4, "budget", (DEPTH, "budget // 32768 - 2")),
    lazy("gemm.deep_ring", "three barriers a stage", 4, "deeper ring", ("2 + 2 * 8\n", "2 + 24\n")),
    lazy("gemm.deep_ring", "below zero", 0, "negative size", ("budget - fixed", "fixed - budget")),
    lazy(
        "engines.tmem_shapes",
        "no wait for the load",
        2.5,
        "tcgen05.wait::ld",
        ("8 * block))\n            wait_for_tmem_loads()\n", "8 * block))\n"),
    ),
    lazy(
        "attention.softmax",
        "the smallest score as reference",
        0,
        "largest of all",
        ("    Tx.max(peak, x)\n    Tx.fma", "    Tx.min(peak, x)\n    Tx.fma"),
    ),
    lazy(
        "attention.softmax",
        "the first score as reference",
        0,
        "largest of all",
        ("    Tx.max(peak, x)\n    Tx.fma", "    peak[0] = x[0]\n    Tx.fma"),
    ),
    lazy(
        "attention.key_loop",
        "the smallest score as reference",
        0,
        "overflow",
        ("Tx.max(reduced, x)", "Tx.min(reduced, x)"),
    ),
    lazy(
        "attention.exp2",
        "pow",
        3,
        "exp2 unit",
        (CUBIC, "        x[start + i] = T.pow(T.float32(2), x[start + i])"),
    ),
    lazy(
        "hopper.pipeline",
        "drains, then waits for nothing",
        None,
        "nothing queued",
        (PANEL, f"{PANEL}            wgmma_wait(0)\n            wgmma_wait(1)\n"),
    ),
    lazy("project.gradient", "axis 1", 0, "multiple of 4", ("tensor.shape[-1]", "tensor.shape[1]")),
    lazy("precision.nvfp4_gemm", "m inverted", 0, "", ("m // 128 << 27", "128 // m << 27")),
    lazy(
        "precision.nvfp4_gemm", "m of one CTA", 0, "", ("(128 * cta.cluster, cta.n", "(128, cta.n")
    ),
    right("memory.roofline", "an array", (PLACED, f"return np.array([intensity, {CEILING}])")),
    right(
        "memory.vector_add",
        "names that C++ keeps",
        (
            "        i = cta * 256 + thread\n        if i < n:\n            C[i] = A[i] + B[i]",
            "        new: T.let = cta * 256 + thread\n"
            "        if new < n:\n            C[new] = A[new] + B[new]",
        ),
    ),
    right(
        "attention.online_softmax",
        "in float32",
        (
            "    raised = np.maximum(",
            "    reference, total, output, scores, values = map(\n"
            "        np.float32, (reference, total, output, scores, values)\n"
            "    )\n    raised = np.maximum(",
        ),
    ),
    lazy(
        "memory.vector_add",
        "adds to the output",
        0,
        "`C` was read before it held a value",
        ("C[i] = A[i] + B[i]", "C[i] += A[i] + B[i]"),
    ),
]
