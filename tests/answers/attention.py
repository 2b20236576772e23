"""Wrong and alternative answers to module 5."""

from tests.answers import Variant


def wrong(step, name, says, *edits):
    return Variant(f"attention.{step}", name, edits, says=says)


def right(step, name, *edits):
    return Variant(f"attention.{step}", name, edits, full_marks=True)


PING_PONG = """        issue_values(cta, 0, values, block > 0)
        keys: T.let = next_stage(cta)
        issue_scores(cta, 0, keys)
        issue_values(cta, 1, values, block > 0)
        commit(cta.kv_consumed, values)
"""
LOCKSTEP = """        issue_values(cta, 0, values, block > 0)
        issue_values(cta, 1, values, block > 0)
        commit(cta.kv_consumed, values)
        keys: T.let = next_stage(cta)
        issue_scores(cta, 0, keys)
"""
SNAKE = "T.Select(turn % 2 == 0, cta, self.ctas() - 1 - cta)"
STRETCH = "self.stretches() - 1 - task // self.head_groups()"

VARIANTS = [
    wrong(
        "online_softmax",
        "output not corrected",
        "convert the earlier sum",
        ("output * factor[:, None] + ", "output + "),
    ),
    wrong(
        "online_softmax",
        "each block's own maximum",
        "never falls",
        ("np.maximum(reference, scores.max(axis=1))", "scores.max(axis=1)"),
    ),
    right(
        "online_softmax",
        "einsum",
        ("weights @ values\n    return r", 'np.einsum("rk,kd->rd", weights, values)\n    return r'),
        ("np.exp2(reference - raised)", "0.5 ** (raised - reference)"),
    ),
    wrong(
        "lazy_rescale",
        "moves at the threshold",
        "more than 8 above",
        ("peak > reference + threshold", "peak >= reference + threshold"),
    ),
    wrong("lazy_rescale", "all rows must move", "any of them", (".any(axis=1)", ".all(axis=1)")),
    right(
        "lazy_rescale",
        "warps from the references",
        ("moves.reshape(-1, 32).any(axis=1)", "(chosen - reference).reshape(-1, 32).max(1) > 0"),
    ),
    wrong(
        "exp2",
        "no clamp",
        "clamp them first",
        ("T.max(x[start + i], T.float32(-127))", "x[start + i]"),
    ),
    wrong(
        "exp2",
        "rounds to nearest",
        "rounded down",
        ('T.float32(ROUNDER), rounding_mode="rm"', 'T.float32(ROUNDER), rounding_mode="rn"'),
    ),
    wrong(
        "exp2",
        "the exp2 unit",
        "came from the exp2 unit",
        (
            'T.reinterpret("float32", T.reinterpret("int32", power[i]) + exponent)',
            "T.exp2(x[start + i])",
        ),
    ),
    right(
        "exp2",
        "multiplies by 2 ** n",
        (
            'T.reinterpret("float32", T.reinterpret("int32", power[i]) + exponent)',
            'power[i] * T.reinterpret("float32", exponent + (127 << 23))',
        ),
    ),
    wrong(
        "scores",
        "K times Q",
        "wrong result",
        ("w.scores, w.q, w.k, accum", "w.scores, w.k, w.q, accum"),
    ),
    wrong(
        "scores",
        "a CTA barrier for the wait",
        "race on tensor memory",
        ("w.scored.wait(0, block % 2)", "T.cuda.cta_sync()"),
    ),
    right(
        "scores",
        "issued by the last warp",
        (
            "w.warp == 0:\n        if T.cuda.elect_sync():\n            Tx",
            "w.warp == 3:\n        if T.cuda.elect_sync():\n            Tx",
        ),
    ),
    wrong(
        "softmax",
        "no maximum",
        "underflow",
        ("-peak[0] * SCALE)", "T.float32(0))"),
    ),
    wrong(
        "softmax",
        "not scaled",
        "were not scaled",
        ("T.float32(SCALE), -peak[0] * SCALE)", "T.float32(1), -peak[0])"),
    ),
    right(
        "softmax",
        "a plain loop",
        (
            "    Tx.fma(x, x, T.float32(SCALE), -peak[0] * SCALE)\n    exp2_in_place(x, 0, TILE)\n",
            "    for i in T.unroll(TILE):\n        x[i] = T.exp2((x[i] - peak[0]) * SCALE)\n",
        ),
    ),
    wrong("values", "V transposed", "transB", ("transB=True, accum=later", "accum=later")),
    wrong("values", "no barrier", "race on tensor memory", ("sync_with_tmem()\n    if", "if")),
    wrong("values", "never adds", "wrong result", ("block > 0", "False")),
    wrong("values", "one phase", "deadlock", ("lated.wait(0, block % 2)", "lated.wait(0, 0)")),
    wrong("scores", "one phase", "deadlock", ("scored.wait(0, block % 2)", "scored.wait(0, 0)")),
    right(
        "values",
        "two halves of the keys",
        (
            "Tx.gemm_async(w.output, w.weights, w.v, transB=True, accum=later, dispatch=",
            "for half in T.unroll(2):\n"
            "                keys = T.meta_var(slice(half * 64, half * 64 + 64))\n"
            "                Tx.gemm_async(w.output, w.weights[:, keys], w.v[keys, :], "
            "transB=True, accum=later or half > 0, dispatch=",
        ),
    ),
    wrong(
        "key_loop",
        "no correction",
        "correction is skipped",
        ("        if block > 0:\n            rescale_output(w, row.factor)\n", ""),
    ),
    wrong(
        "key_loop",
        "no mask",
        "padding",
        ("if block >= w.kv_len // TILE:", "if block > w.kv_len // TILE:"),
    ),
    right(
        "key_loop",
        "corrects before the weights",
        ("        if block > 0:\n            rescale_output(w, row.factor)\n", ""),
        (
            "        row.reference = raised\n",
            "        row.reference = raised\n"
            "        if block != 0:\n            rescale_output(w, row.factor)\n",
        ),
    ),
    wrong(
        "roles",
        "does not wait for the weights",
        "tensor memory",
        ("        cta.weighted.wait(0, cta.per_block.phase)\n", ""),
    ),
    wrong(
        "roles",
        "no arrival for the first block",
        "deadlock",
        ("        cta.corrected.arrive(0)\n", "            cta.corrected.arrive(0)\n"),
    ),
    right(
        "roles",
        "other budgets and warps",
        ("raise_registers(232)", "raise_registers(208)"),
        ("cta.warp == 0", "cta.warp == 3"),
    ),
    wrong(
        "ping_pong",
        "lockstep",
        "lockstep",
        (PING_PONG, LOCKSTEP),
    ),
    wrong(
        "ping_pong",
        "votes for all",
        "correction is skipped",
        (
            "return T.cuda.any_sync(0xFFFFFFFF, factor != 1)",
            "return 1 - T.cuda.any_sync(0xFFFFFFFF, factor == 1)",
        ),
    ),
    wrong(
        "ping_pong",
        "weights on the other tile's scores",
        "race on tensor memory",
        ('"weights": [64, 192]', '"weights": [128, 192]'),
    ),
    right(
        "ping_pong",
        "weights in the lower halves",
        ('"weights": [64, 192]', '"weights": [0, 128]'),
        ("factor != 1)\n", "factor < 1)\n"),
    ),
    wrong("causal", "top-left", "top-left", ("token + 1 + self.kv_len - self.q_len", "token + 1")),
    wrong(
        "causal",
        "no skipping",
        "stop each task",
        ("T.max(ceil_div(self.visible_keys(last_token), TILE), 1)", "ceil_div(self.kv_len, TILE)"),
    ),
    right(
        "causal",
        "from the last visible key",
        (
            "T.max(ceil_div(self.visible_keys(last_token), TILE), 1)",
            "T.max(self.visible_keys(last_token) - 1, 0) // TILE + 1",
        ),
    ),
    wrong(
        "grouped",
        "KV head by remainder",
        "belongs to KV head 1",
        ("head // self.heads_per_tile()", "head % self.kv_heads"),
    ),
    wrong(
        "grouped",
        "tokens interleaved",
        "which token",
        ("row % self.tokens_per_tile()", "row // self.heads_per_tile()"),
    ),
    right(
        "grouped",
        "proportions and a bit mask",
        ("head // self.heads_per_tile()", "head * self.kv_heads // self.heads"),
        ("row % self.tokens_per_tile()", "row & (self.tokens_per_tile() - 1)"),
    ),
    wrong(
        "persistent",
        "shortest first",
        "from the longest down",
        (STRETCH, "task // self.head_groups()"),
    ),
    wrong(
        "persistent",
        "turns overlap",
        "one owner",
        (f"turn * self.ctas() + {SNAKE}", "turn + cta"),
    ),
    right("persistent", "deals backwards first", ("Select(turn % 2 == 0", "Select(turn % 2 == 1")),
    right(
        "persistent",
        "groups backwards",
        (
            "return task % self.head_groups(),",
            "return (self.tasks() - 1 - task) % self.head_groups(),",
        ),
        (SNAKE, "cta + turn % 2 * (self.ctas() - 1 - 2 * cta)"),
    ),
]
