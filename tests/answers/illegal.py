"""Answers that give the right numbers here, and that the PTX ISA forbids."""

from tests.answers import Variant

PRODUCER = """\
        if cta.warp == 0:
            if T.cuda.elect_sync():
                producer(cta)
"""
LOWER = "        lower_registers(40)\n"
DRAIN = """\
    for _ in T.serial(STAGES, unroll=False):
        cta.consumed.wait(cta.ring.stage, cta.ring.phase)
        cta.ring.advance()
"""
COMMIT = "                multiplied.arrive(0)\n        multiplied.wait(0, 0)\n"

VARIANTS = [
    Variant(
        "hopper.specialise",
        "registers are given up after the loop",
        [(LOWER + PRODUCER, PRODUCER + LOWER)],
        says="setmaxnreg.inc waits",
        score=0,
    ),
    Variant("hopper.cluster", "no last waits", [(DRAIN, "")], says="may have exited", score=0),
    Variant(
        "memory.warp_sum",
        "a mask of eight lanes",
        [("EVERY_LANE = T.uint32(0xFFFFFFFF)", "EVERY_LANE = T.uint32(0xFF)")],
        says="member mask 0xff",
        score=0,
    ),
    Variant(
        "engines.mma",
        "another lane commits",
        [(COMMIT, f"            if lane == 1:\n{COMMIT}")],
        says="must commit too",
        score=0,
    ),
]
