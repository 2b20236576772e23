"""Wrong answers, and other right ones, to the exercises of module 3."""

from tests.answers import Variant

POSITION = "slot, (lap - 1) % 2, lap % 2"
HANDOFF_ARRIVE = "            loaded.arrive(0)\n"
HANDOFF_COUNT = "init(32 * producers)"
BOTH_TILES = "loaded.arrive(0, height * 64 * (4 + 2))"
STORE_FENCE = "            fence_for_engines()\n            T.cuda.cta_sync()\n"
DRAIN = "                wait_for_store_reads(0)\n"
BOX_LAYOUT = 'mma_shared_layout("float16", SwizzleMode.SWIZZLE_128B_ATOM, (2, 32, 64))'
COLUMNS = "max(32, 1 << (n - 1).bit_length())"
ISSUER = "        if warp == 0:\n            if T.cuda.elect_sync():\n                Tx"
SLICE = "first : first + 32 // size"
WHOLE_W = [(f"Ws[{SLICE}, :]", "Ws[:, :]"), (f" W[{SLICE}, :]", " W[:, :]")]

VARIANTS = [
    Variant("engines.handoff", "counts warps", [(HANDOFF_COUNT, "init(producers)")], says="loaded"),
    Variant(
        "engines.handoff",
        "counts the consumer",
        [(HANDOFF_COUNT, "init(32 * producers + 32)")],
        says="64 of 96 arrivals",
    ),
    Variant(
        "engines.handoff",
        "producers wait too",
        [(HANDOFF_ARRIVE, HANDOFF_ARRIVE + "            loaded.wait(0, 0)\n")],
        says="needs only to arrive",
    ),
    Variant(
        "engines.handoff",
        "one arrival for each warp",
        [
            (HANDOFF_COUNT, "init(producers)"),
            (
                HANDOFF_ARRIVE,
                "            T.cuda.warp_sync()\n            if lane == 0:\n    " + HANDOFF_ARRIVE,
            ),
        ],
        full_marks=True,
    ),
    Variant(
        "engines.phases",
        "flips with each item",
        [(POSITION, "slot, (item + 1) % 2, item % 2")],
        says="completes phase 0",
    ),
    Variant(
        "engines.phases",
        "one parity for both",
        [(POSITION, "slot, lap % 2, lap % 2")],
        says="fresh barrier",
    ),
    Variant(
        "engines.phases",
        "by position in two laps",
        [(POSITION, "[slot, item % (2 * stages) < stages, item % (2 * stages) >= stages]")],
        full_marks=True,
    ),
    Variant(
        "engines.ring",
        "producer starts with parity 0",
        [("fill = PipelineState(stages, phase=1)", "fill = PipelineState(stages, phase=0)")],
        says="deadlock",
    ),
    Variant(
        "engines.ring",
        "one slot of the ring",
        [
            ("fill = PipelineState(stages,", "fill = PipelineState(1,"),
            ("drain = PipelineState(stages,", "drain = PipelineState(1,"),
        ],
        says="fills 1 of the 4 slots",
    ),
    Variant(
        "engines.ring",
        "slot given back before it is read",
        [
            ("                consumed.arrive(drain.stage)\n", ""),
            (
                "loaded.wait(drain.stage, drain.phase)\n",
                "loaded.wait(drain.stage, drain.phase)\n"
                "                consumed.arrive(drain.stage)\n",
            ),
        ],
        says="slots[drain.stage, lane]",
    ),
    Variant(
        "engines.ring",
        "no wait on the first lap",
        [
            (
                "consumed.wait(fill.stage, fill.phase)",
                "if item >= stages:\n"
                "                    consumed.wait(item % stages, (item // stages - 1) % 2)",
            )
        ],
        full_marks=True,
    ),
    Variant(
        "engines.tma_load",
        "counts elements",
        [(BOTH_TILES, "loaded.arrive(0, height * 64 * 2)")],
        says="bytes",
    ),
    Variant(
        "engines.tma_load",
        "counts B as float32",
        [(BOTH_TILES, "loaded.arrive(0, height * 64 * 8)")],
        says="bytes",
    ),
    Variant(
        "engines.tma_load",
        "a thread of another warp",
        [
            (
                f"if thread == 0:\n            {BOTH_TILES}",
                f"if thread == 77:\n            {BOTH_TILES}",
            )
        ],
        full_marks=True,
    ),
    Variant(
        "engines.tma_store",
        "no fence",
        [(STORE_FENCE, "            T.cuda.cta_sync()\n")],
        says="fence",
    ),
    Variant("engines.tma_store", "no drain", [(DRAIN, "")], says="tile"),
    Variant(
        "engines.tma_store",
        "only the issuer knows of the drain",
        [(DRAIN + "            T.cuda.cta_sync()\n", DRAIN)],
        says="tile",
    ),
    Variant(
        "engines.tma_store",
        "each warp stores eight rows",
        [
            (
                "if thread == 0:\n"
                "                Tx.copy_async(Y[top : top + 32, left : left + 64], tile[:, :],",
                "if T.cuda.elect_sync():\n"
                "                r = thread // 32 * 8\n"
                "                Tx.copy_async(Y[top + r : top + r + 8, left : left + 64],"
                " tile[r : r + 8, :],",
            ),
        ],
        full_marks=True,
    ),
    Variant(
        "engines.tma_box",
        "no swizzle",
        [(BOX_LAYOUT, "TileLayout(S[(2, 32, 64)])")],
        says="bank conflict",
    ),
    Variant(
        "engines.tma_box",
        "counts only bytes inside the tensor",
        [("arrive(0, 2 * 32 * 64 * 2)", "arrive(0, 2 * 32 * T.min(64, columns - left) * 2)")],
        says="bytes",
    ),
    Variant(
        "engines.tma_box",
        "the swizzle spelt out",
        [(BOX_LAYOUT, "ComposeLayout(3, 3, 3, TileLayout(S[(2, 32, 64)]))")],
        full_marks=True,
    ),
    Variant("engines.tmem", "exactly n columns", [(COLUMNS, "n")], says="256 or 512 columns"),
    Variant("engines.tmem", "all of TMEM", [(COLUMNS, "512")], says="128 are enough"),
    Variant(
        "engines.tmem",
        "no wait for the store",
        [("chunk[:, :])\n            wait_for_tmem_stores()\n", "chunk[:, :])\n")],
        says="wait",
    ),
    Variant(
        "engines.tmem",
        "parked from the right",
        [
            ("(parked[:, 16 * j : 16 * j + 16],", "(parked[:, n - 16 - 16 * j : n - 16 * j],"),
            (", parked[:, 16 * j : 16 * j + 16])", ", parked[:, n - 16 - 16 * j : n - 16 * j])"),
        ],
        full_marks=True,
    ),
    Variant(
        "engines.mma",
        "no commit",
        [("                multiplied.arrive(0)\n", "")],
        says="multiplied",
    ),
    Variant(
        "engines.mma",
        "a thread barrier in place of the wait",
        [("        multiplied.wait(0, 0)\n", "        T.cuda.cta_sync()\n")],
        says="gemm_async",
    ),
    Variant(
        "engines.mma",
        "adds to fresh TMEM",
        [("Bs[:, :], accum=False", "Bs[:, :], accum=True")],
        says="gemm_async",
    ),
    Variant(
        "engines.mma",
        "the last thread issues",
        [(ISSUER, "        if warp == 3:\n            if lane == 31:\n                Tx")],
        full_marks=True,
    ),
    Variant(
        "engines.dsmem",
        "expects its own row",
        [("(size - 1) * 128 * 4", "size * 128 * 4")],
        says="bytes",
    ),
    Variant(
        "engines.dsmem",
        "no fence",
        [
            (
                "        fence_for_engines()\n        T.cuda.cta_sync()\n",
                "        T.cuda.cta_sync()\n",
            )
        ],
        says="fence",
    ),
    Variant(
        "engines.dsmem",
        "one thread waits for the CTA",
        [
            (
                "* 4)\n            received.wait(0, 0)\n",
                "* 4)\n                received.wait(0, 0)\n            T.cuda.cta_sync()\n",
            )
        ],
        full_marks=True,
    ),
    Variant(
        "engines.multicast",
        "expects only its own slice",
        [("arrive(0, 32 * 64 * 4)", "arrive(0, 32 // size * 64 * 4)")],
        says="bytes",
    ),
    Variant(
        "engines.multicast",
        "every CTA loads all of W",
        [*WHOLE_W, ("cta_mask=(1 << size) - 1,", "")],
        says="reads W 4 times",
    ),
    Variant(
        "engines.multicast",
        "rank 0 loads for all",
        [
            *WHOLE_W,
            (
                "            first = rank * (32 // size)\n",
                "        if rank == 0 and thread == 0:\n",
            ),
        ],
        full_marks=True,
    ),
]
