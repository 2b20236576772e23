"""Rungs 1 to 12.

Cases are few, since each is built and lowered anew. Between them they have fewer blocks than
stages, a ring that wraps in mid-tile, CTAs with unequal numbers of tiles, and unequal M, N and K.
"""

from autograder.exercises.gemm import evidence
from autograder.exercises.gemm.evidence import all_of
from autograder.exercises.gemm.product import draw_shape, product_exercise, shape
from autograder.exercises.spec import Technique

CUBE = shape(4096, 4096, 4096)
_BLOCKS = "K is a multiple of 64"
_TILES = f"M and N are multiples of 128, and {_BLOCKS}"
_PAIRS = f"N is a multiple of 256, {_BLOCKS}, and there are at least 2 SMs"

_GRID = {
    "domain": _TILES,
    "cases": [shape(256, 384, 320), shape(384, 128, 64)],
    "draw": lambda random: draw_shape(random, (128, 256, 384), (128, 256, 384)),
    "timed": CUBE,
}
_PERSISTENT = {
    "domain": f"{_TILES}, on any number of SMs",
    "cases": [shape(128, 384, 320, sms=1), shape(1408, 256, 64, sms=5)],
    "draw": lambda random: draw_shape(random, (384, 640, 1152), (128, 256), (2, 3, 4)),
    "timed": CUBE,
}
# Three tiles bring a two-slot accumulator round to its first slot, and five to its first phase.
_PAIRED = {
    "domain": f"M is a multiple of 256, {_PAIRS}",
    "cases": [shape(512, 256, 448, sms=2), shape(512, 1280, 64, sms=4)],
    "draw": lambda random: draw_shape(random, (256, 768), (256, 512, 768), (2, 4)),
    "timed": CUBE,
}
_POINTS = {"result_points": 4, "speed_points": 2}

RUNGS = [
    product_exercise(
        id="gemm.tile",
        title="One tile",
        hints=(
            "Two hand-overs need care: from the threads to the tensor core, and back again. What "
            "tells the receiver, each time, that the data is there?",
            "`copy_block` is two copies, the proxy fence, then `cta.sync()`. In the kernel, one "
            "thread issues the MMA and arrives, and every thread waits.",
            "Copy `A[span(m, 128), span(k, 64)]` to `cta.A[0, :, :]`, and likewise `B` with `n`. "
            "Put `Tx.gemm_async` and `cta.consumed.arrive(0)` under `if cta.thread == 0:`, and "
            "`cta.consumed.wait(0, 0)` after it, outside the `if`.",
        ),
        domain="M = N = 128 and K = 64",
        cases=[shape(128, 128, 64)],
        draw=lambda random: shape(128, 128, 64),
        timed=shape(128, 128, 64),
        result_points=4,
    ),
    product_exercise(
        id="gemm.k_loop",
        title="The K loop",
        hints=(
            "The loop's body is rung 1. Two of its constants now depend on `k`.",
            "Only block 0 may overwrite the sums. And block `k` completes phase `k` of the "
            "barrier, which a wait names by its parity.",
            "In `for k in range(cta.blocks):`, call `copy_block`, issue the MMA with "
            "`accum=k > 0`, arrive, and have all threads call `cta.consumed.wait(0, k % 2)`.",
        ),
        domain=f"M = N = 128, and {_BLOCKS}",
        cases=[shape(128, 128, 192), shape(128, 128, 64)],
        draw=lambda random: draw_shape(random, (128,), (128,)),
        timed=shape(128, 128, 4096),
        result_points=4,
        techniques=[Technique("sums stay in TMEM", 2, evidence.sums_stay_in_tmem)],
    ),
    product_exercise(
        id="gemm.grid",
        title="A grid of tiles",
        hints=(
            "Start from rung 2's kernel. Where does it assume that its tile is (0, 0)?",
            "Launch as many CTAs as there are tiles, in two dimensions. The loads and the "
            "epilogue must both use this CTA's tile.",
            "Begin with `m, n = T.cta_id([M // 128, N // 128])`, and pass `m, n` to `sum_blocks` "
            "and `write_sums`. If tiles come out wrong, check that `copy_block` uses `m` for `A` "
            "and `n` for `B`.",
        ),
        **_GRID,
        result_points=4,
        techniques=[Technique("every SM has work", 2, evidence.fills_the_card)],
    ),
    product_exercise(
        id="gemm.tma",
        title="TMA loads and stores",
        hints=(
            "The barrier counts bytes, not elements, and both boxes report to it. On the way "
            "out, who writes the staging buffer, and who reads it?",
            "`load_block` is one arrival and two copies. `write_tile` is a copy to the staging "
            "buffer, the proxy fence, a barrier, and then one thread's store, commit and wait.",
            "Expect `2 * 128 * 64 * 2` bytes, and load `A[span(m, 128), span(k, 64)]` into "
            "`cta.A[stage, :, :]`. After `cta.sync()`, thread 0 copies `cta.staging[0, :, :]` "
            "to `D[span(m, 128), span(n, 128)]`.",
        ),
        **_GRID,
        **_POINTS,
        techniques=[
            Technique("TMA loads", 2, evidence.loads_by_tma),
            Technique("TMA stores", 2, evidence.stores_by_tma),
        ],
    ),
    product_exercise(
        id="gemm.pipeline",
        title="A software pipeline",
        hints=(
            "Write two loops: a short one that only loads, and one over all the blocks. When "
            "block `k` has been multiplied, which block should take its stage?",
            "The first loop runs `min(cta.stages, cta.blocks)` times. In the second, both waits "
            "use `ring.stage` and `ring.phase`, and every load uses `feed.stage`.",
            "For each `k`: wait on `loaded`, `start_mma(cta, ring.stage, k > 0)`, wait on "
            "`consumed`, `ring.advance()`. Then, if `k + cta.stages < cta.blocks`, load that "
            "block and `feed.advance()`.",
        ),
        **_GRID,
        **_POINTS,
        techniques=[Technique("loads run ahead", 4, evidence.loads_run_ahead)],
    ),
    product_exercise(
        id="gemm.persistent",
        title="A persistent kernel",
        hints=(
            "For the order, find the group first, then the place within it. For the loop, ask "
            "what the barriers remember when the second tile starts.",
            "A full group has `group * across` tiles. The last may have fewer rows, so work out "
            "this group's height with `T.min`. Make both cursors once, before the tile loop.",
            "With `top` the group's first row and `within = index % (group * across)`, the tile "
            "is `(top + within % height, within // height)`. Loop over "
            "`range(first, down * across, sms)`, with rung 5's three steps inside.",
        ),
        **_PERSISTENT,
        **_POINTS,
        techniques=[
            Technique(
                "persistent, in an L2-aware order",
                4,
                all_of(evidence.persistent, evidence.grouped_order),
            )
        ],
    ),
    product_exercise(
        id="gemm.specialise",
        title="Warp specialisation",
        hints=(
            "Each role is the same loop: wait for a buffer, use it, signal the other side, "
            "advance a cursor. The table says who waits on what.",
            "The issuer needs two cursors: one on the ring, advanced per block, and one on the "
            "accumulator, advanced per tile. Waits on `consumed` and `drained` start at phase 1.",
            "Loader, per block: wait `consumed`, `load_block`, advance. Issuer, per tile: wait "
            "`drained`; per block wait `loaded`, `start_mma`, advance; then arrive on `summed`. "
            "Writer: wait `summed`, `read_sums`, arrive on `drained`, `store_tile`.",
        ),
        **_PERSISTENT,
        **_POINTS,
        techniques=[Technique("a warp for each role", 4, evidence.separate_roles)],
    ),
    product_exercise(
        id="gemm.deep_ring",
        title="A deeper ring",
        hints=(
            "Some of the shared memory grows with the stages and some does not. Count bytes.",
            "A half is 2 bytes. Take the fixed part off the budget, and divide by one stage, "
            "rounding down. Leave nothing out: the barriers decide this case.",
            "A stage is `2 * 128 * 64 * 2 + 16` bytes, and the rest is `128 * 128 * 2 + 20`.",
        ),
        **_PERSISTENT,
        result_points=2,
        speed_points=2,
        techniques=[Technique("the deepest ring that fits", 2, evidence.deep_ring)],
    ),
    product_exercise(
        id="gemm.pair",
        title="Two-CTA MMA",
        hints=(
            "Go through the table of barriers. For each, ask in which CTA someone waits, and how "
            "many arrivals and bytes reach that copy.",
            "Both CTAs load, and report to the leader's `loaded`. Only the leader arrives on it, "
            "expecting all four boxes. Both of the issuer's arrivals need "
            "`cta_group=2, cta_mask=0b11`.",
            "Load rows `span(2 * m + cta.rank, cta.rows)` of `A` and `span(2 * n + cta.rank, 128)` "
            "of `B`. The leader expects `2 * (cta.rows + 128) * 64 * 2` bytes. All counts are 1 "
            "but `drained`, which is 256.",
        ),
        **_PAIRED,
        **_POINTS,
        techniques=[Technique("MMAs span two CTAs", 4, evidence.paired_mma)],
    ),
    product_exercise(
        id="gemm.consumers",
        title="Two consumers",
        hints=(
            "Start from rung 9's kernel. The workspace, one count, the number of tiles and the "
            "choice of roles change.",
            "A stage is free only when both issuers' MMAs have read it. If the fault is in your "
            "rung 9 functions, check that they use `cta.rows` and `consumer` throughout.",
            "Use `cta.consumed.init(2)` and `M // 512` tiles down. Call "
            "`pair_writer(cta, D, tiles, cta.warpgroup)` if `cta.warpgroup < 2`, and "
            "`pair_issuer(cta, tiles, cta.warp)` in the leader's warps 0 and 1.",
        ),
        domain=f"M is a multiple of 512, {_PAIRS}",
        cases=[shape(512, 512, 320, sms=2), shape(2560, 256, 64, sms=4)],
        draw=lambda random: draw_shape(random, (512, 1536), (256, 512), (2, 4)),
        timed=CUBE,
        **_POINTS,
        techniques=[Technique("two consumers share B", 4, evidence.shared_operand)],
    ),
    product_exercise(
        id="gemm.overlap",
        title="An overlapped epilogue",
        hints=(
            "The accumulator is now a ring, like the operands. Each role needs a cursor on it.",
            "Use `PipelineState(2, ...)`, advanced once per tile. Its stage picks the columns and "
            "the slot of both barriers. The role that waits for a free slot starts at phase 1.",
            "Issuer: wait `drained`, `multiply_tile(cta, ring, cta.sums[:, span(stage, 256)])`, "
            "arrive on `summed`. Writer: wait `summed`; for four pieces, `read_sums` at "
            "`stage * 256 + piece * 64` and `store_piece`; arrive on `drained`.",
        ),
        **_PAIRED,
        **_POINTS,
        techniques=[
            Technique(
                "the epilogue overlaps the next tile",
                4,
                all_of(evidence.alternating_accumulators, evidence.hidden_epilogue),
            )
        ],
    ),
    product_exercise(
        id="gemm.dynamic",
        title="Dynamic scheduling",
        hints=(
            "The answer is a buffer of one stage. The scheduler is its loader, and everyone who "
            "calls `next_tile` is a reader, the scheduler included.",
            "Decode the answer before you arrive on `read`, with `remote=0`. The id counts CTAs, "
            "and a tile has two. The scheduler's own cursor on `read` starts at phase 1.",
            "`answered` counts 1. `read` counts 256 writer threads, two loaders, one issuer and "
            "the scheduler. In `next_tile`, call `self.init(self.count)` if "
            '`first == T.uint32(NONE_LEFT)`, and else `self.init(T.Cast("int32", first // 2))`.',
        ),
        **_PAIRED,
        **_POINTS,
        techniques=[Technique("tiles come from cluster launch control", 4, evidence.steals_tiles)],
    ),
]
