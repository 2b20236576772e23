from tests.answers import Variant

WAIT_AND_MEET = "            wgmma_wait(1)\n            T.cuda.cta_sync()\n"
LAGGED_RELEASE = "    if k > 0:\n        release(cta, cta.previous_stage())\n"
DEFERRED_SENDS = """            if turn > 0 and k < PARTS:
                for part in T.unroll(PARTS):
                    if k == part:
                        send_part(cta, turn - 1, part)
            stagger(cta, turn, k)
        finish_tile(cta, release_to_pair)
    send_tile(cta, cta.turns - 1)
"""
SENDS_AT_ONCE = "        finish_tile(cta, release_to_pair)\n        send_tile(cta, turn)\n"
LOOP_TURN = """        take_turn(cta)
        start_scores(cta)
        cta.values.wait()
        start_output(cta)
        pass_turn(cta)
"""

VARIANTS = [
    Variant(
        "hopper.wgmma",
        "descriptor without its swizzle",
        [("stride, swizzle = 1024 // 16, 1", "stride, swizzle = 1024 // 16, 0")],
    ),
    Variant(
        "hopper.wgmma",
        "no wait",
        [("panel == 0)\n        wgmma_wait(0)\n", "panel == 0)\n")],
        says="wgmma",
    ),
    Variant(
        "hopper.wgmma",
        "every panel overwrites",
        [("panel == 0)", "panel >= 0)")],
        says="wrong result",
    ),
    Variant(
        "hopper.wgmma",
        "zeroes the accumulator",
        [
            (
                "        for panel in T.unroll(k // 64):\n",
                "        Tx.fill(acc, 0.0)\n        for panel in T.unroll(k // 64):\n",
            ),
            ("panel == 0)", "panel < 0)"),
        ],
        full_marks=True,
    ),
    Variant(
        "hopper.pipeline",
        "no barrier before the refill",
        [(WAIT_AND_MEET, "            wgmma_wait(1)\n")],
        says="race",
    ),
    Variant(
        "hopper.pipeline",
        "drains every block",
        [(WAIT_AND_MEET, WAIT_AND_MEET.replace("(1)", "(0)"))],
        says="nothing queued",
    ),
    Variant(
        "hopper.pipeline",
        "phase by bit",
        [("k // STAGES % 2)", "(k >> 2) & 1)")],
        full_marks=True,
    ),
    Variant(
        "hopper.specialise",
        "releases the running stage",
        [(LAGGED_RELEASE, "    release(cta, cta.ring.stage)\n")],
    ),
    Variant(
        "hopper.specialise",
        "keeps the launch's registers",
        [("        lower_registers(40)\n", ""), ("        raise_registers(232)\n", "")],
        says="never raise their registers",
    ),
    Variant(
        "hopper.specialise",
        "another trade",
        [("lower_registers(40)", "lower_registers(24)"), ("registers(232)", "registers(240)")],
        full_marks=True,
    ),
    Variant(
        "hopper.cluster",
        "releases only to itself",
        [
            ("if cta.lane < 2:", "if cta.lane == 0:"),
            ("remote=cta.lane)", "remote=cta.rank)"),
        ],
        says="deadlock",
    ),
    Variant(
        "hopper.cluster",
        "sends each tile at once",
        [(DEFERRED_SENDS, SENDS_AT_ONCE)],
        says="next tile",
    ),
    Variant(
        "hopper.cluster",
        "one lane tells both",
        [
            (
                "    if cta.lane < 2:\n        cta.consumed.arrive(stage, remote=cta.lane)\n",
                "    if cta.lane == 0:\n        for rank in T.unroll(2):\n"
                "            cta.consumed.arrive(stage, remote=rank)\n",
            )
        ],
        full_marks=True,
    ),
    Variant(
        "hopper.attention",
        "maximum of half a row",
        [("        top = T.max(top, from_lane(top, 2))\n", "")],
        says="wrong result",
    ),
    Variant(
        "hopper.attention",
        "V not transposed",
        [("cta.dtype, transposed=True)", "cta.dtype)")],
    ),
    Variant(
        "hopper.attention",
        "exchanges in the other order",
        [
            (
                "from_lane(top, 1))\n        top = T.max(top, from_lane(top, 2))",
                "from_lane(top, 2))\n        top = T.max(top, from_lane(top, 1))",
            )
        ],
        full_marks=True,
    ),
    Variant(
        "hopper.ping_pong",
        "a query does not see itself",
        [("token + 1 if", "token if")],
        says="wrong result",
    ),
    Variant(
        "hopper.ping_pong",
        "groups interleaved",
        [("return head // (heads // kv_heads)", "return head % kv_heads")],
        says="wrong result",
    ),
    Variant(
        "hopper.ping_pong",
        "no turns",
        [
            (
                LOOP_TURN,
                "        start_scores(cta)\n        cta.values.wait()\n        start_output(cta)\n",
            )
        ],
        says="take turns",
    ),
    Variant(
        "hopper.ping_pong",
        "waits for the values first",
        [
            (
                LOOP_TURN,
                "        cta.values.wait()\n"
                + LOOP_TURN.replace("        cta.values.wait()\n", ""),
            )
        ],
        full_marks=True,
    ),
]
