"""Wrong and alternative answers for the GEMM ladder."""

from tests.answers import Variant

FENCE = '    T.ptx["fence.proxy.async.shared::cta"]()\n'


def wrong(rung, name, says, *edits):
    return Variant(f"gemm.{rung}", name, edits, says=says)


def right(rung, name, *edits):
    return Variant(f"gemm.{rung}", name, edits, full_marks=True)


VARIANTS = [
    wrong("tile", "no fence", "fence", (f"{FENCE}    cta.sync()\n", "    cta.sync()\n")),
    wrong("tile", "no wait", "MMA", ("        cta.consumed.wait(0, 0)\n", "")),
    right(
        "tile",
        "four MMAs of 16",
        (
            "            Tx.gemm_async(\n"
            "                cta.sums[:, :128], cta.A[0, :, :], cta.B[0, :, :], accum=False, "
            'dispatch="tcgen05"\n            )\n',
            "            for i in T.unroll(4):\n"
            "                Tx.gemm_async(cta.sums[:, :128], cta.A[0, :, span(i, 16)], "
            'cta.B[0, :, span(i, 16)], accum=i > 0, dispatch="tcgen05")\n',
        ),
    ),
    wrong("k_loop", "never accumulates", "only the last K block", ("accum=k > 0", "accum=False")),
    wrong("k_loop", "overwrites twice", "K block 0 was dropped", ("accum=k > 0", "accum=k > 1")),
    wrong("k_loop", "one parity", "consumed", ("wait(0, k % 2)", "wait(0, 0)")),
    right(
        "k_loop",
        "blocks backwards",
        ("m, n, k)\n        if cta.thread", "m, n, cta.blocks - 1 - k)\n        if cta.thread"),
    ),
    wrong(
        "grid",
        "every CTA sums row 0",
        "belong in tile (0, 0)",
        ("        sum_blocks(cta, A, B, m, n)", "        sum_blocks(cta, A, B, 0, n)"),
    ),
    wrong(
        "grid",
        "axes swapped",
        "out of bounds",
        ("m, n = T.cta_id([M // 128, N // 128])", "n, m = T.cta_id([M // 128, N // 128])"),
    ),
    right(
        "grid",
        "a flat grid",
        (
            "m, n = T.cta_id([M // 128, N // 128])",
            "tile = T.cta_id([M * N // 128**2])\n"
            "        m, n = tile // (N // 128), tile % (N // 128)",
        ),
    ),
    wrong("tma", "counts elements", "bytes", ("stage, 2 * 128 * 64 * 2)", "stage, 2 * 128 * 64)")),
    wrong("tma", "no fence", "fence", (f"{FENCE}    cta.sync()\n", "    cta.sync()\n")),
    right(
        "tma",
        "stores in halves",
        (
            "        Tx.copy_async(D[span(m, 128), span(n, 128)], cta.staging[0, :, :], ",
            "        for h in T.unroll(2):\n            Tx.copy_async("
            "D[span(m, 128), span(2 * n + h, 64)], cta.staging[0, :, span(h, 64)], ",
        ),
    ),
    wrong(
        "pipeline",
        "refills too soon",
        "race",
        ("        cta.consumed.wait(ring.stage, ring.phase)\n", ""),
    ),
    wrong(
        "pipeline",
        "never runs ahead",
        "take turns",
        ("min(cta.stages, cta.blocks)", "1"),
        ("if k + cta.stages < cta.blocks", "if k + 1 < cta.blocks"),
        ("m, n, k + cta.stages, feed", "m, n, k + 1, feed"),
    ),
    wrong(
        "pipeline",
        "reloads the same block",
        "summed more than once",
        ("m, n, k + cta.stages, feed", "m, n, k, feed"),
    ),
    right(
        "pipeline",
        "stages from k",
        ("cta.loaded.wait(ring.stage, ring.phase)", "cta.loaded.wait(k % 2, k // 2 % 2)"),
        ("start_mma(cta, ring.stage, k > 0)", "start_mma(cta, k % 2, k != 0)"),
        ("cta.consumed.wait(ring.stage, ring.phase)", "cta.consumed.wait(k % 2, k // 2 % 2)"),
    ),
    wrong(
        "persistent",
        "cursors restart",
        "right phase",
        (
            "            m, n = tile_at(",
            "            feed.init(0)\n            ring.init(0)\n            m, n = tile_at(",
        ),
    ),
    wrong(
        "persistent",
        "row by row",
        "plain row by row",
        ("top + within % height, within // height", "index // across, index % across"),
    ),
    wrong(
        "persistent",
        "no short group",
        "never written",
        ("T.min(group, down - top)", "group"),
    ),
    right(
        "persistent",
        "groups of columns",
        ("m, n = tile_at(index, down, across, group)", "n, m = tile_at(index, across, down, 12)"),
    ),
    wrong(
        "specialise",
        "loader starts at phase 0",
        "deadlock",
        ("feed = PipelineState(cta.stages, phase=1)", "feed = PipelineState(cta.stages, phase=0)"),
    ),
    wrong(
        "specialise",
        "frees before reading",
        "race",
        (
            "        read_sums(cta, values, 0)\n        cta.drained.arrive(0)\n",
            "        cta.drained.arrive(0)\n        read_sums(cta, values, 0)\n",
        ),
    ),
    right(
        "specialise",
        "parity from the tile count",
        ("cta.summed.wait(0, full.phase)", "cta.summed.wait(0, tiles.tile_count % 2)"),
        ("cta.drained.wait(0, free.phase)", "cta.drained.wait(0, 1 - tiles.tile_count % 2)"),
    ),
    wrong(
        "deep_ring",
        "forgets the barriers",
        "over the budget",
        ("(budget - fixed) // per_stage", "(budget - 32768) // 32768"),
    ),
    wrong(
        "deep_ring",
        "four bytes a number",
        "ring of one stage",
        ("per_stage = 2 * 128 * 64 * 2", "per_stage = 2 * 128 * 64 * 4"),
    ),
    right(
        "deep_ring",
        "searches",
        (
            "(budget - fixed) // per_stage",
            "max(s for s in range(1, 9) if fixed + s * per_stage <= budget)",
        ),
    ),
    wrong(
        "pair",
        "frees the leader's stage alone",
        "`loaded`",
        (
            "            cta.consumed.arrive(ring.stage, cta_group=2, cta_mask=0b11)",
            "            cta.consumed.arrive(ring.stage, cta_group=2)",
        ),
    ),
    wrong(
        "pair",
        "both load the same half of B",
        "holds the values that belong",
        ("span(2 * n + cta.rank, 128)", "span(2 * n, 128)"),
    ),
    right(
        "pair",
        "each CTA announces its own bytes",
        (
            "    if cta.rank == 0:\n"
            "        cta.loaded.arrive(stage, 2 * (cta.rows + 128) * 64 * 2)",
            "    cta.loaded.arrive(stage, (cta.rows + 128) * 64 * 2, remote=0)",
        ),
        (
            "        ### BEGIN SOLUTION\n        cta.loaded.init(1)",
            "        ### BEGIN SOLUTION\n        cta.loaded.init(2)",
        ),
    ),
    wrong(
        "consumers",
        "one arrival frees a stage",
        "consumed",
        ("consumed.init(2)", "consumed.init(1)"),
    ),
    wrong("consumers", "counts all four writers", "deadlock", ("init(256)", "init(512)")),
    right(
        "consumers",
        "an issuer in every other warp",
        ("elif cta.warp < 2 and", "elif cta.warp % 2 == 0 and"),
        ("pair_issuer(cta, tiles, cta.warp)", "pair_issuer(cta, tiles, cta.warp // 2)"),
    ),
    wrong(
        "overlap",
        "one slot",
        "Alternate between two accumulators",
        ("free = PipelineState(2, phase=1)", "free = PipelineState(1, phase=1)"),
        ("full = PipelineState(2, phase=0)", "full = PipelineState(1, phase=0)"),
    ),
    wrong(
        "overlap",
        "always reads slot 0",
        "columns that the MMAs wrote",
        ("full.stage * 256 + piece * 64", "piece * 64"),
    ),
    right(
        "overlap",
        "frees the slot before the last store",
        (
            "            store_piece(cta, D, values, tiles, piece)\n"
            "        cta.drained.arrive(full.stage, remote=0)\n",
            "            if piece == 3:\n"
            "                cta.drained.arrive(full.stage, remote=0)\n"
            "            store_piece(cta, D, values, tiles, piece)\n",
        ),
    ),
    wrong(
        "dynamic",
        "takes a CTA for a tile",
        "never written",
        ('"int32", first // 2', '"int32", first'),
    ),
    wrong(
        "dynamic", "counts two issuers", "deadlock", ("2 * 128 + 2 + 1 + 1", "2 * 128 + 2 + 2 + 1")
    ),
    right(
        "dynamic",
        "clamps the failed answer",
        (
            "        if first == T.uint32(NONE_LEFT):\n"
            "            self.init(self.count)\n"
            "        else:\n"
            '            self.init(T.Cast("int32", first // 2))\n',
            '        self.init(T.Cast("int32", T.min(first // 2, T.uint32(self.count))))\n',
        ),
    ),
    wrong(
        "capstone",
        "reads past the bias",
        "`bias`",
        (
            "T.min(n * 256 + half * 128 + cta.thread, bias.shape[0] - 1)",
            "n * 256 + half * 128 + cta.thread",
        ),
    ),
    wrong(
        "capstone",
        "rounds the blocks down",
        "partial K block was dropped",
        ("            K, warpgroups=2", "            K - 63, warpgroups=2"),
    ),
    wrong("capstone", "two stages", "reference", ("stages=6", "stages=2")),
    right(
        "capstone",
        "SiLU through tanh",
        ("T.ptx.ex2.approx.ftz.f32(scale, x * -log2_e)", "T.ptx.tanh.approx.f32(scale, x * 0.5)"),
        ("T.ptx.rcp.approx.ftz.f32(scale, scale + 1.0)", "scale = scale * 0.5 + 0.5"),
    ),
]
