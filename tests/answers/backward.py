from tests.answers import Variant


def wrong(name, title, old, new, says):
    return Variant(f"backward.{name}", title, [(old, new)], says=says)


def right(name, title, *edits):
    return Variant(f"backward.{name}", title, edits, full_marks=True)


DELTA = "delta = (do * out).sum(axis=1)"
WEIGHTS = "np.exp(q @ k.T * scale - lse[:, None])"
BY_COLUMN = """    Tx.mul(p, p, T.float32(SCALE))
    for part in T.unroll(4):
        Tx.copy(references[:], cta.reference[0, quarter(part)])
        Tx.sub(p[quarter(part)], p[quarter(part)], references)
"""
FUSED = """    for part in T.unroll(4):
        Tx.copy(references[:], cta.reference[0, quarter(part)])
        for j in T.unroll(QUARTER):
            p[part * QUARTER + j] = p[part * QUARTER + j] * SCALE - references[j]
"""
DIFFERENCE_FIRST = """        Tx.sub(dp, dp, deltas)
        Tx.mul(p[quarter(part)], p[quarter(part)], dp)
"""
PRODUCTS_FIRST = """        Tx.mul(dp, dp, p[quarter(part)])
        Tx.mul(deltas, deltas, p[quarter(part)])
        Tx.sub(p[quarter(part)], dp, deltas)
"""
DK = """            issue(cta.dk, cta.ds, cta.q[before, :, :], transB=True, accum=turn > 1)
            commit(cta.q_consumed, before)
"""
DQ = """            issue(cta.dq, cta.ds_shared, cta.k, transA=True, transB=True)
            commit(cta.dq_made, 0)
"""
DK_FROM_SHARED = DK.replace("cta.ds,", "cta.ds_shared,")

VARIANTS = [
    wrong("by_blocks", "the block's own delta", DELTA, "delta = (p * (do @ v.T)).sum(1)", "`out`"),
    wrong("by_blocks", "dK unscaled", "ds.T @ q * scale", "ds.T @ q", "too large by sqrt(d)"),
    wrong(
        "by_blocks",
        "a quotient of exponentials",
        WEIGHTS,
        "np.exp(q @ k.T * scale) / np.exp(lse[:, None])",
        "overflows",
    ),
    right("by_blocks", "by einsum", (DELTA, 'delta = np.einsum("qd,qd->q", do, out)')),
    wrong("preprocess", "base e", "lse * math.log2(math.e)", "lse", "base 2"),
    wrong("preprocess", "keeps -inf", "lse > -NO_WEIGHT", "lse < NO_WEIGHT", "sees no key"),
    wrong("preprocess", "no padding", "[padded // 32,", "[ceil_div(q_len, 32),", "padding"),
    wrong(
        "preprocess",
        "16-bit products",
        'T.cast(out[i], "float32") * T.cast(do[i], "float32")',
        'T.cast(out[i] * do[i], "float32")',
        "before you multiply",
    ),
    right("preprocess", "the last lane stores", ("if piece == 0:", "if piece == 7:")),
    wrong(
        "dv",
        "never accumulates",
        "cta.do, transB=True, accum=turn > 0",
        "cta.do, transB=True",
        "tile 2 alone",
    ),
    wrong(
        "dv",
        "a query to a row",
        "cta.scores, cta.k, cta.q[0, :, :])\n    read_row(p",
        "cta.scores, cta.q[0, :, :], cta.k)\n    read_row(p",
        "`dV`",
    ),
    wrong(
        "dv",
        "one quarter's references",
        "reference[0, quarter(part)]",
        "reference[0, 0:32]",
        "`dV`",
    ),
    right("dv", "fused multiply-adds", (BY_COLUMN, FUSED)),
    wrong("dk", "no delta", "        Tx.sub(dp, dp, deltas)\n", "", "never subtracted"),
    wrong(
        "dk",
        "scales twice",
        "Tx.sub(dp, dp, deltas)",
        "Tx.sub(dp, dp, deltas)\n        Tx.mul(dp, dp, T.float32(GRADIENT_SCALE))",
        "once too often",
    ),
    wrong("dk", "sums over d", "cta.q[0, :, :], transB=True,", "cta.q[0, :, :],", "`dK`"),
    right("dk", "the products first", (DIFFERENCE_FIRST, PRODUCTS_FIRST)),
    wrong(
        "dq",
        "a plain store",
        'buffer, dispatch="tma_auto", use_tma_reduce="add"',
        'buffer, dispatch="tma_auto"',
        "race",
    ),
    wrong("dq", "dS not transposed", "cta.k, transA=True,", "cta.k,", "`dQ`"),
    wrong("dq", "refills too soon", "have_read(1)", "have_read(2)", "race"),
    right("dq", "the other buffer first", ("staging[part % 2,", "staging[1 - part % 2,")),
    wrong("pipeline", "P at the start of S", '"weights": 32', '"weights": 0', "a part of its own"),
    wrong(
        "pipeline",
        "dP does not wait",
        "            wait_for(cta.dq_drained, turn % 2)\n",
        "",
        "race",
    ),
    wrong("pipeline", "dK drops a turn", "accum=turn > 1", "accum=turn > 2", "`dK`"),
    right("pipeline", "dQ first, and dK from shared memory", (DK + DQ, DQ + DK_FROM_SHARED)),
    wrong(
        "causal_grouped", "misses a block's last key", "TILE + TILE - 1", "TILE + TILE - 2", "`dV`"
    ),
    wrong(
        "causal_grouped",
        "skips a tile whose last query sees the block",
        "T.max(first_query(block * TILE), 0)",
        "T.max(first_query(block * TILE) + 1, 0)",
        "`dV`",
    ),
    wrong("causal_grouped", "no diagonal", "c < hidden", "c <= hidden", "diagonal"),
    wrong(
        "causal_grouped",
        "one head of each group",
        "group * (self.tiles() - skipped)",
        "self.tiles() - skipped",
        "`dV`",
    ),
    wrong(
        "causal_grouped", "keys past the end", "T.Select(key < kv_len, 0, q_len)", "0", "not finite"
    ),
    right(
        "causal_grouped",
        "a group's heads from the last",
        ("kv_head * group + turn % group", "kv_head * group + group - 1 - turn % group"),
    ),
]
